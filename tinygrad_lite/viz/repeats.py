"""Finding the stretches of a sequence that say the same thing again and again."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

LONGEST_PERIOD = 256


class Run(NamedTuple):
    """A stretch in which each item equals the one a period later. It may end in the middle of a period."""

    start: int
    period: int
    length: int


def find_runs(sequence: Iterable[Hashable], weights: Sequence[int], least_saving: int) -> list[Run]:
    """Runs that do not overlap. Those that save most go first: a run saves the weight of all but its first period."""
    codes: dict[Hashable, int] = {}
    items = np.array([codes.setdefault(item, len(codes)) for item in sequence])
    before = np.concatenate([[0], np.cumsum(weights)])  # the weight before each item
    found: list[tuple[int, int, int, int]] = []
    for period in range(1, min(LONGEST_PERIOD, len(items) // 2) + 1) if len(codes) < len(items) else ():
        edges = np.flatnonzero(np.diff(items[period:] == items[:-period], prepend=False, append=False))
        starts, lengths = edges[::2], edges[1::2] - edges[::2] + period
        savings = (lengths // period - 1) * (before[starts + period] - before[starts])
        worthwhile = savings >= least_saving
        found += zip(
            -savings[worthwhile], [period] * worthwhile.sum(), starts[worthwhile], lengths[worthwhile], strict=True
        )
    free, chosen = np.ones(len(items), bool), []
    for _, period, start, length in sorted(found):
        unused = np.flatnonzero(free[start : start + length])  # a neighbour may have taken its ends
        if len(unused) >= 2 * period and unused[-1] - unused[0] == len(unused) - 1:
            free[start + unused] = False
            chosen.append(Run(int(start + unused[0]), period, len(unused)))
    return chosen
