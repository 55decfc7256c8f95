"""Convolutions without copying their windows. Each of the three is a product whose elements tables point to:

    out[row + column] = Σ left[row + term] * right[column + term]

                    left     right    a row is     a column is        the terms are
    conv            weight   image    a filter     a spot             channels and taps
    conv_transpose  weight   image    a channel    a spot             filters and taps
    conv_weight     ∂L/∂y    image    a filter     a channel's tap    spots

A spot is a place and a sample. Images have the batch last in memory, and vectors run along the spots. So any number
of channels fills them, and the weights are used as they lie. `intrinsics.tile` keeps a few rows by a few columns in
registers. All sizes are in the tables, so a handful of kernels serves every layer.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import binding

from ...engine.graph import Array
from ...ops.convolution import CONV, CONV_TRANSPOSE, CONV_WEIGHT
from ..simplify import grid_of, spots_in_a_row
from .blas import WORTH_SHARING
from .memory import Ref, constant_ref
from .steps import Convolution
from .tasks import Task, region_of, shares

MOST_POINTERS = 10  # a tile's rows and columns each need an integer register
TERMS_AT_ONCE, TILES_AT_ONCE = 64, 96  # so that what is read again is still in the first, and the second, cache

# A block of tiles: where its three arrays start, its parts of the table, and whether it adds to what is there.
KERNEL = """
@pointers_to(None, None, None, int64, None)
def kernel(start, stop, left, right, out, blocks, table):
    no_aliases()
    for at in range(10 * start, 10 * stop, 10):
        arrays = (left + blocks[at], right + blocks[at + 1], out + blocks[at + 2])
        for {outer}:
            for {inner}:
                entries = (table + row, table + column, table + blocks[at + 7], table + blocks[at + 8])
                tile(arrays, entries, blocks[at + 9], {dtype}(0), {lanes}, {rows}, {columns}, {dots}, {ragged})
    return 0
"""
ENTRY = 24  # bytes: two offsets, and how many of a vector's lanes the vector before it has covered


@functools.cache
def registers() -> tuple[int, int]:
    """How many vector registers the processor has, and the bytes in each."""
    features = binding.get_host_cpu_features()
    if features.get("avx512f"):
        return 32, 64
    return (16, 32 if features.get("avx") else 16) if "sse2" in features else (32, 16)


class Axis(NamedTuple):
    """A dimension that two arrays share: where each of its positions lies in the one and in the other."""

    first: Array
    second: Array


class Tables(NamedTuple):
    rows: Sequence[Axis]  # of left and out
    columns: Sequence[Axis]  # of right and out
    terms: Sequence[Axis]  # of left and right


def _along(ref: Ref, dim: int, count: int, step: int = 1, start: int = 0) -> Array:
    return (start + step * np.arange(count)) * ref.strides[dim]


def _batch(a: Ref, b: Ref, rank: int) -> list[Axis]:
    return [Axis(_along(a, dim, size), _along(b, dim, size)) for dim, size in enumerate(a.shape[: -rank - 1])]


def _forward(step: Convolution, weight: Ref, x: Ref, y: Ref) -> Tables:
    """y[filter, place] = Σ weight[filter, channel, tap] * x[channel, place * stride + tap * dilation]"""
    grid, filters, channels = grid_of(step.instruction), weight.shape[0] // step.groups, weight.shape[1]
    dims, depth = range(-grid.rank, 0), -grid.rank - 1
    places = [Axis(_along(x, d, y.shape[d], grid.stride[d]), _along(y, d, y.shape[d])) for d in dims]
    taps = [Axis(_along(weight, d, grid.size[d]), _along(x, d, grid.size[d], grid.dilation[d])) for d in dims]
    return Tables(
        [Axis(_along(weight, 0, filters), _along(y, depth, filters))],
        [*places, *_batch(x, y, grid.rank)],
        [Axis(_along(weight, 1, channels), _along(x, depth, channels)), *taps],
    )


def _transposed(step: Convolution, weight: Ref, y: Ref, x: Ref) -> Iterator[Tables]:
    """The places of x that are a stride apart are reached by the same taps, so each such set is one product."""
    grid, filters, channels = grid_of(step.instruction), weight.shape[0] // step.groups, weight.shape[1]
    dims, depth = range(-grid.rank, 0), -grid.rank - 1
    for starts in itertools.product(*[range(min(grid.stride[d], x.shape[d])) for d in dims]):
        places, taps = [], []
        for d in dims:
            count = len(range(starts[d], x.shape[d], grid.stride[d]))
            places.append(Axis(_along(y, d, count), _along(x, d, count, grid.stride[d], starts[d])))
            reach = starts[d] + grid.before[d] - grid.dilation[d] * np.arange(grid.size[d])
            place, missed = divmod(reach, grid.stride[d])
            taps.append(Axis(_along(weight, d, grid.size[d])[missed == 0], place[missed == 0] * y.strides[d]))
        yield Tables(
            [Axis(_along(weight, 1, channels), _along(x, depth, channels))],
            [*places, *_batch(y, x, grid.rank)],
            [Axis(_along(weight, 0, filters), _along(y, depth, filters)), *taps],
        )


def _products(step: Convolution) -> tuple[Ref, Ref, list[Tables]]:
    (image, other), (out,), op = step.reads, step.writes, step.instruction.op
    if op is CONV:
        return other, image, [_forward(step, other, image, out)]
    if op is CONV_TRANSPOSE:
        return other, image, list(_transposed(step, other, image, out))
    filters, spots, taps = ([Axis(b, a) for a, b in axes] for axes in _forward(step, out, image, other))
    return other, image, [Tables(filters, taps, spots)]


def _entries(axes: Sequence[Axis], run: int = 1, lanes: int = 1) -> Array:
    """Every position, or every vector of runs that are contiguous. A run's last vector overlaps the one before."""
    wanted = np.arange(0, run, lanes)
    starts, inner = np.minimum(wanted, run - lanes), 1
    while inner < run:
        inner, axes = inner * len(axes[-1].first), axes[:-1]
    offsets = [functools.reduce(np.add.outer, [*[axis[side] for axis in axes], starts]) for side in (0, 1)]
    return np.stack(np.broadcast_arrays(*offsets, wanted - starts), -1).reshape(-1, 3)


def _tile_size(rows: int, columns: int) -> tuple[int, int]:
    """The fewest cycles. Under eight sums leave the processor waiting, and a load costs about half of one."""
    sizes = [(r, c) for r in range(1, 7) for c in range(1, MOST_POINTERS + 1 - r) if r * c + min(r, c) < registers()[0]]
    return min(
        sizes, key=lambda s: (-(-rows // s[0]) * -(-columns // s[1]) * (2 * max(math.prod(s), 8) + sum(s)), s[1])
    )


def tasks(step: Convolution, threads: int) -> Iterator[Task]:
    (left, right, products), (out,) = _products(step), step.writes
    dots, size, run = step.instruction.op is CONV_WEIGHT, out.buffer.dtype.itemsize, spots_in_a_row(step.instruction)
    lanes = min(registers()[1] // size, 1 << run.bit_length() - 1)
    vectors = [(), (), (run, lanes)] if dots else [(), (run, lanes), ()]
    found = [[_entries(axes, *cut) for axes, cut in zip(each, vectors, strict=True)] for each in products]
    tile = (*_tile_size(*map(len, found[0][:2])), 1)
    work = step.groups * lanes * sum(math.prod(map(len, entries)) for entries in found)
    parts = threads if work >= WORTH_SHARING else 1
    table: list[Array] = []
    blocks: list[list[list[int]]] = [[] for _ in range(parts)]
    for entries in found:
        ranges = []
        for each, unit in zip(entries, tile, strict=True):  # a short last tile repeats its last entry
            at = ENTRY * sum(map(len, table))
            table.append(np.concatenate([each, *[each[-1:]] * (-len(each) % unit)]) * (size, size, 1))
            ranges.append(range(at, at + ENTRY * len(table[-1]), ENTRY * unit))
        for part, block in _blocks([range(step.groups), *ranges[:2]], ranges[2], parts, dots):
            blocks[part].append(block)
    loops = [f"row in range(blocks[at + 3], blocks[at + 4], {ENTRY * tile[0]})"]
    loops.insert(dots, f"column in range(blocks[at + 5], blocks[at + 6], {ENTRY * tile[1]})")
    source = KERNEL.format(
        outer=loops[0], inner=loops[1], dtype=out.buffer.dtype, lanes=lanes, rows=tile[0], columns=tile[1],
        dots=dots, ragged=dots and run % lanes > 0,
    )  # fmt: skip
    depth = -grid_of(step.instruction).rank - 1  # the channels of an image, and the weight's are those before them
    dims = (depth, depth, 0) if dots else (0, depth, depth)
    gaps = [size * r.strides[d] * r.shape[d] // step.groups for r, d in zip((left, right, out), dims, strict=True)]
    regions, whole = [region_of(ref, ref is out) for ref in (left, right, out)], constant_ref(np.concatenate(table))
    for mine in filter(None, blocks):
        listed = constant_ref(np.array(mine) * [*gaps, *[1] * 7])
        yield Task(source, 0, len(mine), [left, right, out, listed, whole], regions)


def _blocks(sides: list[range], terms: range, parts: int, dots: bool) -> Iterator[tuple[int, list[int]]]:
    """Each thread's blocks. They share the groups, the rows or the columns: the first that divides nearly evenly."""
    order = (0, 1, 2) if dots or len(sides[1]) > len(sides[2]) else (0, 2, 1)
    shared = min(order, key=lambda side: max(-len(sides[side]) % parts / len(sides[side]), 0.07))
    for part, cut in enumerate(shares(len(sides[shared]), parts)):
        groups, rows, columns = [side[cut.start : cut.stop] if i == shared else side for i, side in enumerate(sides)]
        pieces = (_pieces(terms, TERMS_AT_ONCE), _pieces(columns, TILES_AT_ONCE)) if dots else ([terms], [columns])
        for group, some, across in itertools.product(groups, *pieces):
            edges = [edge for each in (rows, across, some) for edge in (each.start, each.stop)]
            yield part, [group, group, group, *edges, some.start > terms.start]


def _pieces(whole: range, length: int) -> list[range]:
    return [whole[start : start + length] for start in range(0, len(whole), length)]
