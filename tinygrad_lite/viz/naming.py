"""A different name for each of the values that one picture shows."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from ..recording.trace import Entry, EntryRole, Trace, held
from .notation import SUBSCRIPTS
from .statements import Statement, is_named_by_user

SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


class Namer(dict[Entry, str]):
    """h₁ and h₂ if both were called h, and t₁, t₂ for results that no variable held."""

    def __init__(self, trace: Trace, shown: Iterable[Entry], loss: str = "loss") -> None:
        shown = [value for value in dict.fromkeys(shown) if value.role is not EntryRole.EVENT]
        self.ends = {value: "out" if value.shape else loss for value in trace.results}
        self.uses = Counter(map(self._stem, shown))
        self.own_uses = Counter(value.name for value in shown if is_named_by_user(value))  # these come first
        self.taken = set(self.uses)
        self.counts: Counter[str] = Counter()
        self.plain: set[str] = set()  # the stems that are names as they are
        for value in shown:
            self[value]

    def _stem(self, value: Entry) -> str:
        if value.name or value in self.ends:
            return value.name or self.ends[value]
        if value.role is EntryRole.INPUT and value.dtype.kind == "f" and held(value.stored):
            masked = np.isneginf(value.data)
            if (masked | (value.data == 0)).all():
                return "mask" if masked.any() else "zeros"
        if value.role is EntryRole.INPUT and value.dtype.kind in "iu":
            return "index"
        return {EntryRole.RESULT: "t", EntryRole.PARAMETER: "param"}.get(value.role, value.role.value)

    def __missing__(self, value: Entry) -> str:
        name = stem = self._stem(value)
        uses = self.own_uses if is_named_by_user(value) else self.uses
        alone = (uses[stem] == 1 or stem not in self.taken) and stem not in self.plain and (value.name or stem != "t")
        while not alone and (name == stem or name in self.taken):
            self.counts[stem] += 1
            name = stem + str(self.counts[stem]).translate(SUBSCRIPTS)
        self.plain.update([stem] if alone else [])
        self.taken.add(name)
        self[value] = name
        return name


def every_name(trace: Trace, statements: list[Statement]) -> Namer:
    """The names for formulas, which tell every value apart."""
    shown = {*trace.results, *[value for line in statements for value in (line.head, *line.operands)]}
    free = len(trace.losses) == 1 and not any(value.name == "L" for value in shown)
    return Namer(trace, [value for value in trace.values if value in shown], "L" if free else "loss")


def in_turn(name: str, turn: int) -> str:
    """`h⁽³⁾`, which is h in the third repetition."""
    return f"{name}⁽{str(turn).translate(SUPERSCRIPTS)}⁾"


def name_range(names: Sequence[str]) -> str:
    """`layers.0…11.norm` for the twelve names from `layers.0.norm` to `layers.11.norm`."""
    names = list(dict.fromkeys(names))
    if len(names) == 1:
        return names[0]
    pieces = [re.split(r"(\d+)", name) for name in names]
    if len({tuple(piece[::2]) for piece in pieces}) == 1:
        columns = list(zip(*pieces, strict=True))
        if all(list(map(int, c)) == list(range(int(c[0]), int(c[0]) + len(c))) for c in columns if len(set(c)) > 1):
            return "".join(c[0] if len(set(c)) == 1 else f"{c[0]}…{c[-1]}" for c in columns)
    return ", ".join(names if len(names) <= 3 else [names[0], "…", names[-1]])
