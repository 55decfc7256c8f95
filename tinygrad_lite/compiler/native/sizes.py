"""Sizes as arguments, so that recordings for different shapes can share their kernels.

A kernel runs best with its lengths and strides in its text, but then each new shape compiles it again. So codegen marks
the numbers that a shape can change. Once the shapes do change, the kernel reads them from a table. Layers that differ
only in numbers that matter little, outside the innermost loop, share a kernel from the start.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeAlias

from .tasks import LONGEST_ROW

MARKED = re.compile(r"«(.*?)»")
MOST_FIXED = 8  # kernels that differ only in their numbers, even if the function's shapes never change
# LLVM unrolls an inner loop of such a length, and then vectorises across rows, which is several times as slow.
WOULD_UNROLL = range(8, 33)
LONG, WHOLE_VECTORS = 512, 64  # a loop this long, or a multiple of this, spends little time on its last elements

Pattern: TypeAlias = tuple[str | None, ...]  # a kernel's numbers, with None for those that come from the tables


def marked(number: float) -> str:
    return f"«{number!r}»"


def vital(number: int | str) -> str:
    """A marked number that makes the innermost loop faster if it is known."""
    return f"«+{number}»"


def innermost(length: int) -> str:
    """The marked length of an innermost loop."""
    is_long = length >= LONG or length % WHOLE_VECTORS == 0
    return marked(length) if is_long else vital(f"opaque({length})" if length in WOULD_UNROLL else length)


def room_for(length: int) -> str:
    """The marked length of a row's scratch space. It must be a constant, so where it may vary it is the most."""
    return vital(f"+{length}")


def _value(text: str) -> float:
    digits = text.lstrip("+").removeprefix("opaque(").removesuffix(")")
    return int(digits) if digits.lstrip("+-").isdigit() else float(digits)


class Kernel(NamedTuple):
    source: str
    integers: list[float]  # the tables that it takes after its arrays, if either has an entry
    floats: list[float]


class Sources:
    """The kernels of one compiled function."""

    def __init__(self) -> None:
        self.patterns: dict[str, list[Pattern]] = defaultdict(list)  # by the text around the numbers
        self.count = 0
        self.shapes_seen = 1  # by the function
        self.sizes_vary = False

    def kernels(self, texts: Sequence[str]) -> list[Kernel]:
        """For all the loops of a program."""
        parsed = {text: _parsed(text) for text in texts}
        common: dict[Hashable, Pattern] = {}
        for around, numbers, vitals in parsed.values():
            common[around, vitals] = _shared(common.get((around, vitals), numbers), numbers)
        found = {
            text: _written_out(text, self.pattern(self.patterns[around], common[around, vitals]))
            for text, (around, _, vitals) in parsed.items()
        }
        return [found[text] for text in texts]

    def pattern(self, known: list[Pattern], numbers: Pattern) -> Pattern:
        wider = [_shared(old, numbers) for old in known]
        pattern = next((old for old, new in zip(known, wider, strict=True) if old == new), None)
        if pattern is None:
            if self.sizes_vary:  # which will differ next cannot be known, and one more compile costs too much
                pattern = (None,) * len(numbers)
            else:
                widens = len(known) >= (MOST_FIXED if self.shapes_seen < 2 else 1)
                pattern = min(wider, key=lambda each: each.count(None)) if widens else numbers
            known.append(pattern)
            self.count += 1
        return pattern


def _parsed(text: str) -> tuple[str, Pattern, Pattern]:
    """The text around the numbers, the numbers, and the vital ones."""
    numbers = tuple(MARKED.findall(text))
    around = MARKED.sub(lambda found: type(_value(found[1])).__name__, text)
    return around, numbers, tuple([number for number in numbers if number.startswith("+")])


def _shared(first: Pattern, second: Pattern) -> Pattern:
    return tuple([a if a == b else None for a, b in zip(first, second, strict=True)])


def _written_out(text: str, pattern: Pattern) -> Kernel:
    tables: dict[str, list[float]] = {"integers": [], "floats": []}
    reads: list[str] = []
    fixed = iter(pattern)

    def number(found: re.Match[str]) -> str:
        if next(fixed) is not None:
            return found[1].lstrip("+")
        if found[1].startswith("++"):
            return str(LONGEST_ROW)
        value = _value(found[1])
        table = "integers" if isinstance(value, int) else "floats"
        reads.append(f"    n{len(reads)} = {table}[{len(tables[table])}]")
        tables[table].append(value)
        return f"n{len(reads) - 1}"

    types, names, *body = MARKED.sub(number, text).split("\n")
    if reads:
        types, names = f"{types[:-1]}, int64, float64)", f"{names[:-2]}, integers, floats):"
    return Kernel("\n".join([types, names, *reads, *body]), tables["integers"], tables["floats"])
