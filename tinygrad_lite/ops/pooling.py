"""Pooling cuts an image into windows and reduces each. Its gradient, "unpooling", pastes windows back.

The kinds of pooling differ only in where their windows lie: side by side, on any grid, or adapted to a result's size.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..engine.graph import Array
from ..engine.op import Kind, Op, Operand, Shape, Value
from ..engine.primitives import CAST, EXPAND, KEEP, RESHAPE, SUM
from .elementwise import MAXIMUM
from .precision import seen_finite, shrinker
from .reduce import AMAX
from .shape import ALL, SLICE
from .windows import Grid, gathered


class Tiles:
    """Windows side by side, which a reshape cuts out: (..., rows, height, columns, width)."""

    def __init__(self, lengths: Shape, size: Shape, places: Shape) -> None:
        self.lengths, self.size, self.places, self.rank = lengths, size, places, len(size)
        self.dims = tuple(range(1 - 2 * self.rank, 0, 2))  # those that run within a window
        self.ragged = False  # whether some windows reach past what belongs to them

    def arranged(self, size: Shape, places: Shape) -> Shape:
        """The last dimensions of what `cut` gives."""
        return tuple(itertools.chain(*zip(places, size, strict=True)))

    def cut(self, x: Value, fill: float) -> Value:
        """Every window. `fill` stands in for the elements that one lacks."""
        return RESHAPE(x, shape=x.shape[: -self.rank] + self.arranged(self.size, self.places))

    def paste(self, patches: Value) -> Value:
        """The transpose of `cut`."""
        return RESHAPE(patches, shape=patches.shape[: -2 * self.rank] + self.lengths)

    def real(self) -> Array:
        """For the windows of one image, False where `fill` would stand."""
        return self.cut(np.ones(self.lengths, bool), False)

    def beside(self, pooled: Value) -> Value:
        """One number for each window, shaped to broadcast against the windows."""
        return RESHAPE(pooled, shape=pooled.shape[: -self.rank] + self.arranged((1,) * self.rank, self.places))

    def pooled(self, reduced: Value) -> Value:
        """The inverse of `beside`."""
        return RESHAPE(reduced, shape=reduced.shape[: -2 * self.rank] + self.places)


class Sliding(Tiles):
    """Windows on a grid, which may overlap: (..., height, width, rows, columns)."""

    def __init__(self, lengths: Shape, grid: Grid) -> None:
        super().__init__(lengths, grid.size, grid.places(lengths))
        self.grid, self.dims, self.ragged = grid, tuple(range(-2 * self.rank, -self.rank)), any(grid.after)

    def arranged(self, size: Shape, places: Shape) -> Shape:
        return size + places

    def cut(self, x: Value, fill: float) -> Value:
        return self.grid.cut(x, fill)

    def paste(self, patches: Value) -> Value:
        return self.grid.paste(patches, self.lengths)


class Bins(Tiles):
    """Windows that cover the image as evenly as whole elements can. Neighbours may share one."""

    def __init__(self, lengths: Shape, output_size: Shape) -> None:
        self.bins = list(map(_bins, lengths, output_size))
        super().__init__(lengths, tuple([members.shape[1] for members, _ in self.bins]), output_size)
        self.ragged = True

    def cut(self, x: Value, fill: float) -> Value:
        for axis, (members, real) in reversed(list(enumerate(self.bins, x.ndim - self.rank))):
            x = gathered(x, axis, members, real, fill)
        return x

    def paste(self, patches: Value) -> Value:
        """Each element gathers its copies. The bins that hold them are those of the opposite resizing."""
        for axis, (members, _) in enumerate(self.bins, patches.ndim - 2 * self.rank):
            length = int(members[-1, -1]) + 1
            holders, real = _bins(len(members), length)
            copies = holders * members.shape[1] + np.arange(length)[:, None] - members[holders, 0]
            flat = RESHAPE(patches, shape=(*patches.shape[:axis], members.size, *patches.shape[axis + 2 :]))
            patches = SUM(gathered(flat, axis, copies, real, 0), dims=(axis - flat.ndim,), keepdim=False)
        return patches


def _bins(length: int, count: int) -> tuple[Array, Array]:
    """A row of positions for each bin, and which of them are its own. A short bin repeats its last."""
    numbers = np.arange(count)[:, None]
    starts, ends = numbers * length // count, -(-(numbers + 1) * length // count)
    members = starts + np.arange((ends - starts).max())
    return np.minimum(members, ends - 1), members < ends


def pooling_grid(
    lengths: Shape, kernel_size: Shape, stride: Shape = (), ceil_mode: bool = False, **layout: Shape
) -> Grid:
    """The stride is the kernel's size unless it is given. `ceil_mode` adds padding for one more window."""
    grid = Grid.of(kernel_size, stride or kernel_size, **layout)
    if not ceil_mode:
        return grid
    after = []
    for length, span, step, margin in zip(lengths, grid.spans, grid.stride, grid.after, strict=True):
        more = margin + (span - length - 2 * margin) % step
        after.append(more if more < span else margin)  # the window must start inside the image
    return grid._replace(after=tuple(after))


def _on_a_grid(shape: Shape, kernel_size: Shape, **options: Any) -> Tiles:
    lengths = shape[-len(kernel_size) :]
    grid = pooling_grid(lengths, kernel_size, **options)
    places = grid.places(lengths)
    tiled = grid.stride == grid.size == grid.spans and not any(grid.after) and grid.lengths(places) == lengths
    return Tiles(lengths, kernel_size, places) if tiled else Sliding(lengths, grid)


def _in_bins(shape: Shape, output_size: Shape) -> Tiles:
    return Bins(shape[-len(output_size) :], output_size)


FEW = 16  # up to this many elements in a window, one elementwise op for each beats a reduction


def _offsets(patches: Value, dims: Shape) -> Iterator[Value]:
    """The first element of every window, then the second, and so on, each with size 1 along `dims`."""
    for offset in itertools.product(*[range(patches.shape[dim]) for dim in dims]):
        at = {dim: slice(step, step + 1) for dim, step in zip(dims, offset, strict=True)}
        yield SLICE(patches, key=(..., *[at.get(dim, ALL) for dim in range(dims[0], 0)]))


def _largest(patches: Value, windows: Tiles) -> Value:
    if math.prod(windows.size) <= FEW:
        return functools.reduce(MAXIMUM, _offsets(patches, windows.dims))
    return AMAX(patches, dims=windows.dims, keepdim=True)


def _total(patches: Value, windows: Tiles) -> Value:
    if math.prod(windows.size) <= FEW and not isinstance(patches, Operand):
        return functools.reduce(operator.add, _offsets(patches, windows.dims))
    return SUM(patches, dims=windows.dims, keepdim=True)


def _lowest(x: Value) -> float:
    return -math.inf if x.dtype.kind == "f" else 0 if x.dtype.kind == "b" else np.iinfo(x.dtype).min


def _winners(x: Value, pooled: Value, windows: Tiles) -> Value:
    """True for one element of each window: the first that is its maximum, or NaN.

    Count the window's elements down to 1. Of those that equal the maximum, the highest count wins.
    """
    count, patches = math.prod(windows.size), windows.cut(x, _lowest(x))
    counts = np.arange(count, 0, -1, dtype=np.uint8 if count < 256 else np.int32)
    counts = counts.reshape(windows.arranged(windows.size, (1,) * windows.rank))
    claims = CAST((patches == windows.beside(pooled)) | (patches != patches), dtype=counts.dtype)
    claims = claims * (counts * windows.real() if windows.ragged else counts)  # padding never wins
    return claims == _largest(claims, windows)


def _same_for_a_batch(op: Op, size: int, *inputs: Value, **options: Any) -> Value:
    return op(*inputs, **options)


def _max_pooling(prefix: str, find_windows: Callable[..., Tiles]) -> tuple[Op, Op, Op]:
    """`y = pool(x)` picks one element of each window. `unpool(g, x, y)` puts g where those were, and `pick(h, x, y)`
    takes the same elements of h.
    """

    def pool(x: Value, **options: Any) -> Value:
        windows = find_windows(x.shape, **options)
        return windows.pooled(_largest(windows.cut(x, _lowest(x)), windows))

    def unpool(g: Value, x: Value, y: Value, **options: Any) -> Value:
        windows = find_windows(x.shape, **options)
        return windows.paste(KEEP(windows.beside(g), _winners(x, y, windows)))

    def pick(h: Value, x: Value, y: Value, **options: Any) -> Value:
        windows = find_windows(x.shape, **options)
        return windows.pooled(_total(KEEP(windows.cut(h, 0), _winners(x, y, windows)), windows))

    def op(forward: Callable[..., Value], rule: Callable[..., Value], kind: Kind, **more: Any) -> Op:
        name = f"{prefix}max_{forward.__name__}"
        return Op(name, forward, (rule,), kind, composed=True, batch=_same_for_a_batch, promotes=(0, 1), **more)

    unpooling: Op = op(unpool, lambda g, out, h, x, y, **options: picking(g, x, y, **options), Kind.LINEAR)
    picking: Op = op(pick, lambda g, out, h, x, y, **options: unpooling(g, x, y, **options), Kind.LINEAR)
    pooling = op(pool, lambda g, out, x, **options: unpooling(g, x, out, **options), Kind.OTHER, routes=True)
    return pooling, unpooling, picking


MAX_POOL, MAX_UNPOOL, MAX_PICK = _max_pooling("", _on_a_grid)
ADAPTIVE_MAX_POOL, ADAPTIVE_MAX_UNPOOL, ADAPTIVE_MAX_PICK = _max_pooling("adaptive_", _in_bins)


def averages_on_a_grid(
    shape: Shape, kernel_size: Shape, count_include_pad: bool = True, divisor_override: int = 0, **options: Any
) -> tuple[Tiles, Any]:
    """The windows, and what the sum of each is divided by."""
    lengths = shape[-len(kernel_size) :]
    grid = pooling_grid(lengths, kernel_size, **options)
    # To paste one number into many small tiles, a reshape would copy it one element at a time.
    whole = kernel_size == lengths and not any(grid.after)
    windows = Tiles(lengths, lengths, (1,) * grid.rank) if whole else Sliding(lengths, grid)
    if divisor_override or not windows.ragged or (count_include_pad and grid.after == grid.before):
        return windows, divisor_override or math.prod(kernel_size)
    if not count_include_pad:
        return windows, _counts(windows)
    # The padding counts as part of the image, but what `ceil_mode` adds to it does not.
    overhang = grid._replace(before=(0,) * grid.rank, after=tuple(map(operator.sub, grid.after, grid.before)))
    return windows, _counts(Sliding(grid._replace(after=grid.before).padded(lengths), overhang))


def _averages_in_bins(shape: Shape, output_size: Shape) -> tuple[Tiles, Any]:
    return (windows := _in_bins(shape, output_size)), _counts(windows)


def _counts(windows: Tiles) -> Array:
    return windows.real().sum(windows.dims)


def _divided(x: Value, divisor: Any) -> Value:
    return x / (divisor.astype(x.dtype) if isinstance(divisor, np.ndarray) else divisor)


def _average_pooling(prefix: str, find_windows: Callable[..., tuple[Tiles, Any]]) -> tuple[Op, Op]:
    """`pool(x)` takes the mean of each window. Its transpose `unpool(g)` shares each g evenly over its window."""

    def pool(x: Value, **options: Any) -> Value:
        windows, divisor = find_windows(x.shape, **options)
        patches = windows.cut(x, 0)
        if seen_finite(total := _total(patches, windows)):
            return _divided(windows.pooled(total), divisor)
        factor = shrinker(math.prod(windows.size))  # the sum may overflow where the mean does not
        return _divided(windows.pooled(_total(patches * factor, windows)), divisor * factor)

    def unpool(g: Value, lengths: Shape, **options: Any) -> Value:
        windows, divisor = find_windows(lengths, **options)
        shape = g.shape[: -windows.rank] + windows.arranged(windows.size, windows.places)
        return windows.paste(EXPAND(windows.beside(_divided(g, divisor)), shape=shape))

    def pool_rule(g: Value, out: Value, x: Value, **options: Any) -> Value:
        return unpooling(g, **options, lengths=find_windows(x.shape, **options)[0].lengths)

    def op(forward: Callable[..., Value], rule: Callable[..., Value]) -> Op:
        return Op(f"{prefix}avg_{forward.__name__}", forward, (rule,), Kind.LINEAR, composed=True, reads_values=False)

    pooling: Op = op(pool, pool_rule)
    unpooling: Op = op(unpool, lambda g, out, x, lengths, **options: pooling(g, **options))
    return pooling, unpooling


AVG_POOL, AVG_UNPOOL = _average_pooling("", averages_on_a_grid)
ADAPTIVE_AVG_POOL, ADAPTIVE_AVG_UNPOOL = _average_pooling("adaptive_", _averages_in_bins)
