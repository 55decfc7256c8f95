"""Resizing, one dimension at a time: each new element is a weighted sum of a few old ones, its "taps".

That is a product with a sparse matrix, so the gradient is the product with its transpose.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from ..engine.graph import Array
from ..engine.op import Kind, Op, Shape, Value
from ..engine.primitives import SUM
from .windows import gathered


class Taps(NamedTuple):
    """A sparse matrix. Each field has a row for each new element."""

    positions: Array
    weights: Array
    real: Array  # False for the entries that only fill a short row

    def times(self, x: Value, dim: int) -> Value:
        if self.positions.shape[1] == 1 and self.real.all() and (self.weights == 1).all():
            return gathered(x, x.ndim + dim, self.positions[:, 0])
        terms = gathered(x, x.ndim + dim, self.positions, self.real)
        if (self.weights != 1).any():
            terms = terms * self.weights.astype(x.dtype).reshape(self.weights.shape + (1,) * (-dim - 1))
        return SUM(terms, dims=(dim,), keepdim=False)

    def transposed(self, length: int) -> Taps:
        """For each of `length` old elements, the new ones that use it."""
        users, positions, weights = self.real.nonzero()[0], self.positions[self.real], self.weights[self.real]
        order, counts = positions.argsort(kind="stable"), np.bincount(positions, minlength=length)
        real = np.arange(counts.max()) < counts[:, None]
        flipped = Taps(np.zeros(real.shape, np.int64), np.ones(real.shape), real)
        flipped.positions[real], flipped.weights[real] = users[order], weights[order]
        return flipped


def _cubic(t: Array, a: float) -> Array:
    """Keys's cubic kernel at the distance t."""
    return np.where(t < 1, ((a + 2) * t - (a + 3)) * t * t + 1, a * (t - 1) * (t - 2) ** 2 * (t < 2))


@functools.lru_cache(maxsize=64)
def _taps(
    length: int, count: int, factor: float, mode: str = "nearest", align_corners: bool = False, antialias: bool = False
) -> Taps:
    """From `length` elements to `count`. A factor of 0 stands for their ratio."""
    step, numbers = 1 / factor if factor else length / count, np.arange(count)[:, None]
    if mode.startswith("nearest"):  # in float32, to round as PyTorch does
        places = (numbers + 0.5 * (mode == "nearest-exact")).astype(np.float32) * np.float32(step)
        return Taps(np.minimum(places.astype(np.int64), length - 1), np.ones((count, 1)), np.ones((count, 1), bool))
    if align_corners:
        step = (length - 1) / (count - 1) if count > 1 else 0
    places = numbers * step if align_corners and not antialias else (numbers + 0.5) * step - 0.5
    stretch = max(step, 1) if antialias else 1  # a wider kernel blurs away the detail that a smaller image cannot hold
    reach = math.ceil(stretch * (2 if mode == "bicubic" else 1))
    positions = np.floor(places).astype(np.int64) + np.arange(1 - reach, reach + 1)
    distances = np.abs(positions - places) / stretch
    weights = _cubic(distances, -0.5 if antialias else -0.75) if mode == "bicubic" else np.maximum(1 - distances, 0)
    if antialias:  # nothing lies beyond the edge; otherwise the edge goes on
        weights *= (positions >= 0) & (positions < length)
        weights /= weights.sum(1, keepdims=True)
    return Taps(positions.clip(0, length - 1), weights, np.ones(weights.shape, bool))


def _matrices(lengths: Shape, size: Shape, scale_factor: tuple[float, ...] = (), **how: Any) -> dict[int, Taps]:
    """For each dimension that changes, last first, so that the result's memory runs along its rows."""
    factors = scale_factor or (0,) * len(size)
    changing = [dim for dim in range(-1, -len(size) - 1, -1) if lengths[dim] != size[dim] or factors[dim]]
    return {dim: _taps(lengths[dim], size[dim], factors[dim], **how) for dim in changing}


def _interpolate(x: Value, size: Shape, **how: Any) -> Value:
    for dim, taps in _matrices(x.shape, size, **how).items():
        x = taps.times(x, dim)
    return x


def _transpose(g: Value, lengths: Shape, **how: Any) -> Value:
    for dim, taps in reversed(_matrices(lengths, g.shape[-len(lengths) :], **how).items()):
        g = taps.transposed(lengths[dim]).times(g, dim)
    return g


def _resizing(name: str, kind: Kind) -> tuple[Op, Op]:
    """An op and its transpose."""

    def rule(g: Value, out: Value, x: Value, size: Shape, **how: Any) -> Value:
        return transpose(g, lengths=x.shape[-len(size) :], **how)

    def transpose_rule(g: Value, out: Value, x: Value, lengths: Shape, **how: Any) -> Value:
        return op(g, size=x.shape[-len(lengths) :], **how)

    op = Op(name, _interpolate, (rule,), kind, composed=True, reads_values=False)
    transpose = Op(f"{name}_transpose", _transpose, (transpose_rule,), kind, composed=True, reads_values=False)
    return op, transpose


INTERPOLATE, INTERPOLATE_TRANSPOSE = _resizing("interpolate", Kind.LINEAR)
# Some cubic weights are negative. They would cancel in the counts of engine/unused.py, which pass any linear op.
CUBIC, CUBIC_TRANSPOSE = _resizing("cubic_interpolate", Kind.OTHER)
