"""Tasks: one thread's share of a step, and the memory that it touches."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from .memory import Allocation, Ref

LONGEST_ROW = 4096  # a row's intermediates must fit in the fastest cache
MOST_ARRAYS = 24  # a kernel takes each as an argument, and perhaps two tables of sizes
TASK = 256  # bytes in the runtime's table: the kernel's address, start, stop and the arrays, in whole cache lines


class Region(NamedTuple):
    """The elements from `low` up to `high` of a buffer, some of which are read or written."""

    buffer: Allocation
    low: int
    high: int
    written: bool


class Task(NamedTuple):
    source: str  # of the kernel
    start: int
    stop: int
    arguments: list[Ref]
    regions: list[Region]


def region_of(ref: Ref, written: bool) -> Region:
    reaches = [(size - 1) * stride for size, stride in zip(ref.shape, ref.strides, strict=True)]
    low, high = sum(reach for reach in reaches if reach < 0), sum(reach for reach in reaches if reach > 0)
    return Region(ref.buffer, ref.offset + low, ref.offset + high + 1, written)


def narrowed(region: Region, stride: int, length: int, part: range) -> Region:
    """What is left of a region when a dimension with this stride and length is cut down to `part`."""
    front, back = part.start * abs(stride), (length - part.stop) * abs(stride)
    front, back = (front, back) if stride > 0 else (back, front)
    return region._replace(low=region.low + front, high=region.high - back)


def shares(length: int, parts: int) -> list[range]:
    """Equal ranges, cut at whole vectors where there are enough. Some are empty if there is too little."""
    unit = 16 if length >= 256 * parts else 1
    edges = [-(-length * part // (parts * unit)) * unit for part in range(parts)] + [length]
    return list(itertools.starmap(range, itertools.pairwise(edges)))
