"""Sliding windows: with a product they make a convolution, and with a reduction, pooling."""

from __future__ import annotations

import itertools

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..engine.dispatch import apply
from ..engine.errors import ShapeError
from ..engine.graph import Array
from ..engine.op import Kind, Op, Shape
from ..engine.tensor import Tensor


def _windows(x: Array, size: Shape, stride: Shape, dilation: Shape) -> Array:
    rank = len(size)
    lengths, steps = x.shape[-rank:], x.strides[-rank:]
    counts = [(lengths[i] - dilation[i] * (size[i] - 1) - 1) // stride[i] + 1 for i in range(rank)]
    within, between = ([step * gap for step, gap in zip(steps, gaps, strict=True)] for gaps in (dilation, stride))
    return as_strided(x, (*x.shape[:-rank], *size, *counts), (*x.strides[:-rank], *within, *between))


def _overlap_add(x: Array, lengths: Shape, stride: Shape, dilation: Shape) -> Array:
    rank = len(lengths)
    size = x.shape[-2 * rank : -rank]
    corner = x[(..., *[0] * rank, *[slice(None)] * rank)]
    out = np.zeros_like(corner, shape=(*x.shape[: -2 * rank], *lengths))  # with the windows' layout in memory
    places = _windows(out, size, stride, dilation)
    for offset in itertools.product(*map(range, size)):  # at one offset, no two windows overlap
        key = (..., *offset, *[slice(None)] * rank)
        places[key] += x[key]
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


def windows(input: Tensor, size: Shape, stride: Shape, dilation: Shape) -> Tensor:
    """All windows over the last dimensions: shape (..., H, W) gives (..., *size, rows, columns)."""
    lengths = input.shape[-len(size) :]
    if input.ndim < len(size) or min(*size, *stride, *dilation) < 1:
        raise ShapeError(f"windows: size {size}, stride {stride} and dilation {dilation} do not fit {input.shape}")
    if any(gap * (width - 1) >= length for length, width, gap in zip(lengths, size, dilation, strict=True)):
        raise ShapeError(f"a window of size {size} and dilation {dilation} is larger than the input, {lengths}")
    return apply(WINDOWS, input, size=size, stride=stride, dilation=dilation)


def overlap_add(input: Tensor, lengths: Shape, stride: Shape, dilation: Shape) -> Tensor:
    """The transpose of `windows`: add each window back into its place in an image of the given lengths."""
    return apply(OVERLAP_ADD, input, lengths=lengths, stride=stride, dilation=dilation)
