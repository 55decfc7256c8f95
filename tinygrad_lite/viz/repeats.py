"""Finding the stretches of a sequence that say the same thing again and again."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

LONGEST_PERIOD = 256


class Run(NamedTuple):
    start: int
    period: int
    times: int

    @property
    def end(self) -> int:
        return self.start + self.period * self.times

    @property
    def saving(self) -> int:
        return self.period * (self.times - 1)


def find_runs(sequence: Iterable[Hashable], least_saving: int) -> list[Run]:
    """Runs that do not overlap, with those that save most first."""
    codes: dict[Hashable, int] = {}
    items = np.array([codes.setdefault(item, len(codes)) for item in sequence])
    found = []
    for period in range(1, min(LONGEST_PERIOD, len(items) // 2) + 1):
        # A run is a stretch in which each item equals the one a period later.
        edges = np.flatnonzero(np.diff(items[period:] == items[:-period], prepend=False, append=False))
        starts, times = edges[::2], (edges[1::2] - edges[::2]) // period + 1
        worthwhile = period * (times - 1) >= least_saving
        found += [Run(int(s), period, int(n)) for s, n in zip(starts[worthwhile], times[worthwhile], strict=True)]
    free, chosen = np.ones(len(items), bool), []
    for run in sorted(found, key=lambda run: (-run.saving, run.period, run.start)):
        if free[run.start : run.end].all():
            free[run.start : run.end] = False
            chosen.append(run)
    return chosen
