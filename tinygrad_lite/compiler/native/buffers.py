"""Where the buffers live. Results go straight into the caller's arrays, and scratch space is planned and reused."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from ...engine.graph import Array
from .fuse import ends_the_loop
from .lower import Lowering
from .memory import Allocation, address_of, new_ref
from .schedule import Stage
from .steps import Loop, LoweredStep
from .tasks import Task

LINE = 64  # bytes in a cache line


def place_outputs(lowering: Lowering, targets: Sequence[int], reused: Sequence[int]) -> None:
    """Make output i end up in the caller's array `targets[i]`: computed there if that is safe, or else copied."""
    steps, count = lowering.steps, len(lowering.inputs)
    # An output that is just a view of an input must be taken before any input is overwritten.
    overwritten = set(targets) & set(range(count))
    pairs = [
        (lowering.copied(ref) if ref.buffer.external in overwritten else ref, target)
        for ref, target in zip(lowering.outputs, targets, strict=True)
        if not (ref.buffer.external == target and ref.is_whole)  # written in place already
    ]
    first_write = {ref.buffer: i for i, step in reversed(list(enumerate(steps))) for ref in step.writes}
    last_read = {ref.buffer: i for i, step in enumerate(steps) for ref in step.reads}
    last_risk = max((i for i, step in enumerate(steps) if step.may_fail), default=-1)
    copies = []
    for ref, target in pairs:
        direct = ref.buffer.is_scratch and ref.is_whole and ref.buffer in first_write
        if direct and (target < count or target in reused):
            written = first_write[ref.buffer]
            old = lowering.inputs[target].buffer if target < count else None
            read = last_read.get(old, -1) if old else -1
            direct = written > last_risk and (
                read < written or (read == written and _in_step(steps[read], old, ref.buffer))
            )
        if direct:
            ref.buffer.external = target
        else:
            copies.append((ref, new_ref(ref.shape, ref.buffer.dtype, external=target)))
    for source, target_ref in copies:
        lowering.copy(source, target_ref)


def _in_step(step: LoweredStep, old: Allocation | None, new: Allocation) -> bool:
    """Whether the step reads each element of `old` only just before it writes that element of `new`."""
    if not isinstance(step, Loop) or step.row_shape or any(ref.buffer is old for ref in step.sources.values()):
        return False
    members = [member for member, ref in step.stores.items() if ref.buffer is new]
    result = step.stores[members[0]]
    reads = [ref for ref in step.loads.values() if ref.buffer is old]
    return not any(map(ends_the_loop, members)) and all((x.strides, x.offset) == (result.strides, 0) for x in reads)


def plan_scratch(stages: Sequence[Stage], blocks: dict[int, list[Array]]) -> None:
    """A buffer takes the memory that the last finished buffer of its size left, which is still in the cache.

    Within a stage the threads run apart, so there it can only take over from a buffer that they shared out alike.
    New memory comes from `blocks`, which all the recordings of a function share.
    """
    steps = [step for stage in stages for step in stage]
    used = [
        list(dict.fromkeys(r.buffer for task in step for r in task.regions if r.buffer.is_scratch)) for step in steps
    ]
    last_use = {buffer: i for i, buffers in enumerate(used) for buffer in buffers}
    patterns, ends = _sharing_patterns(steps), set(itertools.accumulate(map(len, stages)))
    free: dict[int, list[Array]] = defaultdict(list)
    just_freed: dict[tuple[int, Hashable], list[Array]] = defaultdict(list)
    taken: Counter[int] = Counter()

    def fresh(size: int) -> Array:
        room = 1 << size.bit_length() if size & (size - 1) else size  # pages that are never touched cost nothing
        if taken[room] == len(blocks[room]):
            blocks[room].append(aligned(room))
        taken[room] += 1
        return blocks[room][taken[room] - 1][:size]

    for i, buffers in enumerate(used):
        for buffer in buffers:
            if buffer.array is None:
                size = buffer.size * buffer.dtype.itemsize
                buffer.array = (
                    (just_freed[size, patterns[buffer]] or free[size] or [fresh(size)]).pop().view(buffer.dtype)
                )
        for buffer in buffers:
            if last_use[buffer] == i and buffer.array is not None:
                just_freed[buffer.array.nbytes, patterns[buffer]].append(buffer.array.view(np.uint8))
        while i + 1 in ends and just_freed:
            (size, _), freed = just_freed.popitem()
            free[size] += freed


def _sharing_patterns(steps: Sequence[list[Task]]) -> dict[Allocation, Hashable]:
    """For each buffer, the bytes that each thread touches; or, if they overlap, something that matches no other."""
    spans: dict[Allocation, dict[int, tuple[int, int]]] = defaultdict(dict)
    for part, task in ((part, task) for step in steps for part, task in enumerate(step)):
        for buffer, low, high, _ in task.regions:
            low, high = low * buffer.dtype.itemsize, high * buffer.dtype.itemsize
            lowest, highest = spans[buffer].get(part, (low, high))
            spans[buffer][part] = min(low, lowest), max(high, highest)

    def apart(ranges: Iterable[tuple[int, int]]) -> bool:
        return all(first[1] <= second[0] for first, second in itertools.pairwise(sorted(ranges)))

    return {buffer: frozenset(found.items()) if apart(found.values()) else buffer for buffer, found in spans.items()}


def aligned(size: int) -> Array:
    """Bytes that start on a cache line, and share their last one with nothing."""
    block = np.zeros(size + 2 * LINE, np.uint8)
    start = -address_of(block) % LINE
    return block[start : start + size]
