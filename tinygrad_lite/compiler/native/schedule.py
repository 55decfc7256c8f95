"""Scheduling: put the steps into stages, within which no thread needs anything from another.

Threads meet only between stages. Part 0 of every step goes to the first thread, part 1 to the second, and so on, and
most steps are shared out by rows. So a thread can often take its half of a batch through many steps on its own:
through a whole forward pass, or all the time steps of a recurrence. A step that needs every row, such as the gradient
of a weight, waits for the next stage and holds up nothing else.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence

from .tasks import Region, Task

Stage = list[list[Task]]  # its steps in order, each as one task for each part
LARGE = 1 << 20  # bytes that a step touches
MOST_REMEMBERED = 256  # regions of one buffer, so that the time stays linear


class Accesses:
    """For the regions of one buffer that have been read, or written: the latest stage, by region and part."""

    def __init__(self) -> None:
        self.stages: dict[tuple[int, int, int], int] = {}

    def add(self, region: Region, part: int, stage: int) -> None:
        key = (region.low, region.high, part)
        self.stages[key] = max(stage, self.stages.get(key, 0))
        if len(self.stages) > MOST_REMEMBERED:  # take it that some other thread has touched everything
            self.stages = {(0, region.buffer.size, -1): max(self.stages.values())}

    def earliest(self, region: Region, part: int) -> int:
        """A thread does its own tasks in order, but must wait a stage for another's."""
        found = self.stages.items()
        return max(
            (at + (by != part) for (low, high, by), at in found if low < region.high and region.low < high), default=0
        )


def schedule(steps: Sequence[tuple[list[Task], bool]], protected: Collection[int]) -> list[Stage]:
    """Each step comes with whether it may fail. The caller's `protected` arrays are written only after all of those."""
    accesses: dict[tuple[Hashable, bool], Accesses] = defaultdict(Accesses)
    stages: dict[int, Stage] = defaultdict(list)
    safe_from = open_from = 0
    for tasks, may_fail in steps:
        touched = [(region, part) for part, task in enumerate(tasks) for region in task.regions]
        stage = safe_from if any(region.written and region.buffer.memory in protected for region, _ in touched) else 0
        # Beside a large step a meeting costs nothing, and it is better done in order, while its data is in the cache.
        large = sum((region.high - region.low) * region.buffer.dtype.itemsize for region, _ in touched) > LARGE
        stage = max(stage, max(stages, default=0) + 1 if large else open_from)
        for region, part in touched:
            for written in (True, False) if region.written else (True,):  # reads never wait for reads
                stage = max(stage, accesses[region.buffer.memory, written].earliest(region, part))
        for region, part in touched:
            accesses[region.buffer.memory, region.written].add(region, part, stage)
        stages[stage].append(tasks)
        open_from = stage if large else open_from
        safe_from = max(safe_from, stage + 1) if may_fail else safe_from
    return [stages[number] for number in sorted(stages)]
