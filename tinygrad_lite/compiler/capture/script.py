"""The source of a replay function, built up line by line.

Objects and keys go into its namespace under made-up names, so no text of the user's ever becomes code.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from ...recording.places import ATTRIBUTE, Outline, Place

ReplayFunction = Callable[[tuple[Any, ...], dict[str, Any]], Any]
DOTTED = ("cell_contents", "__code__", "__defaults__", "forward", "step")  # `x.name` is quicker than `getattr`


class Miss(NamedTuple):
    """What a replay function returns, having changed nothing, when it does not apply to a call."""

    reason: str


def tuple_of(expressions: Iterable[str]) -> str:
    return "(" + "".join(f"{expression}, " for expression in expressions) + ")"


@functools.lru_cache(maxsize=16)
def _code_of(source: str) -> CodeType:
    """Recordings for other shapes mostly have the same text."""
    return next(each for each in compile(source, "<replay>", "exec").co_consts if isinstance(each, CodeType))


class Script:
    def __init__(self) -> None:
        self.checks: list[str] = []  # these have no effects, and an exception in them is a miss
        self.actions: list[str] = []
        self.namespace: dict[str, Any] = {}
        self.names: dict[int, str] = {}
        self.count = 0
        self.in_c_order: set[str] = set()  # the variables that are known to be

    def name(self, value: Any) -> str:
        """The name of an object that is the same on every call."""
        if value is None or isinstance(value, bool):
            return str(value)
        if id(value) not in self.names:
            self.names[id(value)] = f"c{len(self.names)}"
            self.namespace[self.names[id(value)]] = value
        return self.names[id(value)]

    def at(self, place: Place, holder: str | None = None) -> str:
        if place.form == ATTRIBUTE and place.key in DOTTED:
            return f"{holder or self.name(place.holder)}.{place.key}"
        return place.form.format(holder or self.name(place.holder), self.name(place.key))

    def variable(self, expression: str, lines: list[str]) -> str:
        self.count += 1
        lines.append(f"v{self.count} = {expression}")
        return f"v{self.count}"

    def read(self, expression: str) -> str:
        return self.variable(expression, self.checks)

    def make(self, expression: str) -> str:
        return self.variable(expression, self.actions)

    def miss_if(self, condition: str, reason: str) -> str:
        return f"if {condition}: return {self.name(Miss(reason))}"

    def guard(self, fails: str, reason: str) -> None:
        self.checks.append(self.miss_if(fails, reason))

    def guard_value(self, expression: str, value: Any, reason: str) -> None:
        expected = self.name(np.array(value, subok=True) if isinstance(value, np.ndarray) else value)
        self.guard(f"{expression} is not {expected} and not same({expression}, {expected})", reason)

    def guard_type(self, expression: str, kind: type, label: str) -> None:
        self.guard(f"type({expression}) is not {self.name(kind)}", f"the type of {label} changed")

    def guard_layout(self, expression: str, like: Any, label: str) -> None:
        shape, dtype = self.name(like.shape), self.name(like.dtype)
        fails = f"{expression}.shape != {shape} or {expression}.dtype is not {dtype} and {expression}.dtype != {dtype}"
        self.guard(fails, f"the shape or dtype of {label} changed")

    def guard_lasting_layout(self, variable: str, like: Any, label: str) -> None:
        """For an array that is mostly the one of the last call, and then needs no look. Afterwards it is in C order."""
        last, first = self.name([lambda: None]), len(self.checks)
        self.guard_layout(variable, like, label)
        looks = [*self.checks[first:], f"{variable} = asarray({variable}, None, 'C')", f"{last}[0] = ref({variable})"]
        self.checks[first:] = [f"if {variable} is not {last}[0]():", *[f"    {line}" for line in looks]]
        self.in_c_order.add(variable)

    def guard_outline(self, expression: str, outline: Outline) -> None:
        entries = outline.entries
        fails = (
            f"len({expression}) != {entries}"
            if isinstance(entries, int)
            else f"tuple({expression}) != {self.name(entries)}"
        )
        self.guard(fails if entries else expression, f"{outline.label} gained or lost an entry")

    def finish(self, helpers: dict[str, Any]) -> tuple[ReplayFunction, str]:
        gone = self.name(Miss("something that it read is gone"))
        lines = ["try:", *[f"    {line}" for line in self.checks], "except Exception:", f"    return {gone}"]
        source = "\n    ".join(["def replay(args, kwargs):", *lines, *self.actions])
        self.namespace.update(helpers)
        # Each recording gets a copy of the code, since Python tunes that to the namespace that it runs in.
        replay = FunctionType(_code_of(source).replace(), self.namespace)
        return replay, re.sub(r"(?m)(?<=: return )c\d+$", self.spelled_out, source)

    def spelled_out(self, name: re.Match[str]) -> str:
        """For a reader, the reason of a miss in place of its name. This text is never run."""
        return repr(self.namespace[name[0]])
