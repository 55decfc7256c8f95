"""Sliding windows: with a product they make a convolution, and with a reduction, pooling."""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..engine.graph import Array
from ..engine.op import Kind, Op, Operand, Options, Shape, Value
from ..engine.primitives import EXPAND
from .elementwise import WHERE
from .index import TAKE
from .shape import CAT, PERMUTE, SLICE


def _windows(x: Array, size: Shape, stride: Shape, dilation: Shape) -> Array:
    rank = len(size)
    lengths, steps = x.shape[-rank:], x.strides[-rank:]
    counts = [(lengths[i] - dilation[i] * (size[i] - 1) - 1) // stride[i] + 1 for i in range(rank)]
    within, between = ([step * gap for step, gap in zip(steps, gaps, strict=True)] for gaps in (dilation, stride))
    return as_strided(x, (*x.shape[:-rank], *size, *counts), (*x.strides[:-rank], *within, *between))


def add_into(windows: Array, patches: Array, size: Shape, first: int) -> None:
    """`windows += patches`, where the windows overlap in memory. Their offsets are the dimensions from `first` on."""
    places = windows.shape[first + len(size) :][: len(size)]
    # No two elements overlap at one offset, nor in one window. So loop over whichever there are fewer of.
    loop, first = (size, first) if math.prod(size) <= math.prod(places) else (places, first + len(size))
    for position in itertools.product(*map(range, loop)):
        key = (*[slice(None)] * first, *position)
        part = windows[key]
        part += patches[key]


def _overlap_add(x: Array, lengths: Shape, stride: Shape, dilation: Shape) -> Array:
    rank = len(lengths)
    size = x.shape[-2 * rank : -rank]
    corner = x[(..., *[0] * rank, *[slice(None)] * rank)]
    out = np.zeros_like(corner, shape=(*x.shape[: -2 * rank], *lengths))  # with the windows' layout in memory
    add_into(_windows(out, size, stride, dilation), x, size, x.ndim - 2 * rank)
    return out


# Each is the other's transpose.
WINDOWS: Op = Op(
    "windows",
    _windows,
    (lambda g, out, x, size, **gaps: OVERLAP_ADD(g, lengths=x.shape[-len(size) :], **gaps),),
    Kind.LINEAR,
    reads_values=False,
)
OVERLAP_ADD: Op = Op(
    "overlap_add",
    _overlap_add,
    (lambda g, out, x, lengths, **gaps: WINDOWS(g, size=x.shape[-2 * len(lengths) : -len(lengths)], **gaps),),
    Kind.LINEAR,
    reads_values=False,
)


class Grid(NamedTuple):
    """Where the windows lie on an image. Each field has one number for each of the image's dimensions."""

    size: Shape
    stride: Shape
    dilation: Shape
    before: Shape  # the padding at the start
    after: Shape  # and at the end

    @staticmethod
    def of(size: Shape, stride: Shape = (), padding: Shape = (), dilation: Shape = ()) -> Grid:
        """From the options of an op, which leave out what is as usual."""
        zeros, ones = (0,) * len(size), (1,) * len(size)
        return Grid(size, stride or ones, dilation or ones, padding or zeros, padding or zeros)

    @staticmethod
    def among(size: Shape, options: Options) -> Grid:
        """`of`, from all the options of a convolution."""
        return Grid.of(size, *[options.get(name, ()) for name in ("stride", "padding", "dilation")])

    @property
    def rank(self) -> int:
        return len(self.size)

    @property
    def spans(self) -> Shape:
        """How far a window reaches, from its first element to its last."""
        return tuple([gap * (width - 1) + 1 for width, gap in zip(self.size, self.dilation, strict=True)])

    def padded(self, lengths: Shape) -> Shape:
        return tuple(map(sum, zip(lengths, self.before, self.after, strict=True)))

    def places(self, lengths: Shape) -> Shape:
        """How many windows fit along each dimension."""
        parts = zip(self.padded(lengths), self.spans, self.stride, strict=True)
        return tuple([(length - span) // step + 1 for length, span, step in parts])

    def lengths(self, places: Shape) -> Shape:
        """The smallest image that has so many windows."""
        parts = zip(places, self.stride, self.spans, self.before, self.after, strict=True)
        return tuple([(count - 1) * step + span - before - after for count, step, span, before, after in parts])

    def interior(self, lengths: Shape) -> tuple[Any, ...]:
        """The key that finds the image within its padding."""
        return (..., *[slice(start, start + length) for start, length in zip(self.before, lengths, strict=True)])

    def pad(self, x: Value, fill: float) -> Value:
        if not any(self.before + self.after):
            return x
        if not isinstance(x, Operand):  # in one step, and with x's layout in memory
            out = np.full_like(x, fill, shape=x.shape[: -self.rank] + self.padded(x.shape[-self.rank :]))
            out[self.interior(x.shape[-self.rank :])] = x
            return out
        for dim in range(-1, -self.rank - 1, -1):
            if self.before[dim] or self.after[dim]:
                x = CAT(_edge(x, dim, self.before[dim], fill), x, _edge(x, dim, self.after[dim], fill), dim=dim)
        return x

    def windows(self, padded: Value) -> Value:
        return WINDOWS(padded, size=self.size, stride=self.stride, dilation=self.dilation)

    def cut(self, x: Value, fill: float = 0) -> Value:
        """(..., *lengths) to all its windows, (..., *size, *places)."""
        return self.windows(self.pad(x, fill))

    def paste(self, patches: Value, lengths: Shape) -> Value:
        """The transpose of `cut`: add each window back into its place."""
        padded = OVERLAP_ADD(patches, lengths=self.padded(lengths), stride=self.stride, dilation=self.dilation)
        return SLICE(padded, key=self.interior(lengths)) if any(self.before + self.after) else padded


def _edge(x: Value, dim: int, width: int, fill: float) -> Value:
    return x._apply(EXPAND, (x.dtype.type(fill),), {"shape": (*x.shape[:dim], width, *x.shape[dim:][1:])})


def gathered(x: Value, axis: int, table: Array, real: Array | None = None, fill: float = 0) -> Value:
    """Windows that lie anywhere along `axis`. The table of their positions takes that dimension's place in x.
    Where `real` is False they hold `fill`.
    """
    others = [other for other in range(x.ndim) if other != axis]
    others = others[1:] + others[:1]  # the batch last in memory, as convolution has it
    taken = TAKE(PERMUTE(x, order=(axis, *others)), _constant(table, like=x))
    if real is not None and not real.all():
        taken = WHERE(_constant(real.reshape(real.shape + (1,) * len(others)), like=x), taken, x.dtype.type(fill))
    places = [axis] * table.ndim + others
    return PERMUTE(taken, order=tuple(sorted(range(taken.ndim), key=places.__getitem__)))


def _constant(array: Array, like: Value) -> Value:
    """Integers or bools as the same sort of value (array, Tensor or symbol) as `like`."""
    return like._apply(EXPAND, (array,), {"shape": array.shape}) if isinstance(like, Operand) else array
