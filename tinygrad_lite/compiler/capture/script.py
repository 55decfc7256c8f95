"""The source of a replay function, built up line by line.

Objects and keys go into its namespace under made-up names, so no text of the user's ever becomes code.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple


class Miss(NamedTuple):
    """What a replay function returns, having changed nothing, when it does not apply to a call."""

    reason: str


class Script:
    def __init__(self) -> None:
        self.checks: list[str] = []  # these have no effects, and an exception in them is a miss
        self.actions: list[str] = []
        self.namespace: dict[str, Any] = {}
        self.names: dict[int, str] = {}
        self.count = 0

    def name(self, value: Any) -> str:
        """The name of an object that is the same on every call."""
        if id(value) not in self.names:
            self.names[id(value)] = f"c{len(self.names)}"
            self.namespace[self.names[id(value)]] = value
        return self.names[id(value)]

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

    def source(self) -> str:
        gone = self.name(Miss("something that it read is gone"))
        lines = ["try:", *[f"    {line}" for line in self.checks], "except Exception:", f"    return {gone}"]
        return "\n    ".join(["def replay(args, kwargs):", *lines, *self.actions])

    def function(self, **helpers: Any) -> Callable[[tuple[Any, ...], dict[str, Any]], Any]:
        source = self.source()
        self.namespace.update(helpers)
        exec(compile(source, "<replay>", "exec"), self.namespace)
        return self.namespace.pop("replay")  # type: ignore[no-any-return]
