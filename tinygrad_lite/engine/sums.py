"""Adding up an array quickly and accurately. Read `total(x, dims, keepdim)` as `x.sum(dims, keepdims=keepdim)`."""

from __future__ import annotations

import contextvars
import functools
import math
from typing import Any

import numpy as np

from .graph import Array
from .op import Shape

LONG = 4096  # terms; in a longer float32 sum the rounding errors show, unless they are added pairwise

_reduce: Any = np.add.reduce
_NOTICING_OVERFLOW = contextvars.Context()
_NOTICING_OVERFLOW.run(np.seterr, all="ignore", over="raise")


def total(x: Array, dims: Shape, keepdim: bool) -> Array:
    kind = x.dtype.char
    if kind == "f":
        short = x.ndim == 1 == len(dims) and x.size <= LONG
        try:
            run = _NOTICING_OVERFLOW.copy().run
            return run(_reduce, x, dims, None, None, keepdim) if short else run(_in_float32, x, dims, keepdim)
        except FloatingPointError:  # 3e38 + 3e38 - 3e38 fits, though a step on the way does not
            return _in_float64(x, dims, keepdim)
    if kind == "d" and (found := _by_product(x, dims, keepdim)) is not None:
        return found
    return _in_float64(x, dims, keepdim) if kind == "e" else _reduce(x, dims, x.dtype, keepdims=keepdim)


def _in_float64(x: Array, dims: Shape, keepdim: bool) -> Array:
    return _reduce(x, dims, np.float64, keepdims=keepdim).astype(x.dtype)


def _in_float32(x: Array, dims: Shape, keepdim: bool) -> Array:
    if (found := _by_product(x, dims, keepdim)) is not None:
        return found
    if x.size > LONG and math.prod([x.shape[dim] for dim in dims]) > LONG:
        # NumPy adds pairwise only along contiguous memory. Across it, errors grow with the count of terms.
        runs = _contiguous_among(x, dims)
        length = math.prod([x.shape[dim] for dim in runs])
        return _in_float64(_along(x, runs, length) if length > 16 else x, dims, keepdim)
    return _reduce(x, dims, keepdims=keepdim)


def _along(x: Array, runs: Shape, length: int) -> Array:
    """Sums of contiguous stretches. Cut into blocks, as dot products with ones, they take a third of the time."""
    if (block := math.gcd(length, 1024)) < 128 or x.size < 16 * LONG:
        return _reduce(x, runs, keepdims=True)
    others = [dim for dim in range(-x.ndim, 0) if dim not in runs]
    blocks = x.transpose(*others, *runs[::-1]).reshape(*[x.shape[dim] for dim in others], -1, block)
    return np.expand_dims(_reduce(np.vecdot(blocks, _ones(block, x.dtype)), -1), runs)


def _contiguous_among(x: Array, dims: Shape) -> Shape:
    """Those of `dims` that together make up stretches of contiguous memory."""
    found, stride = [], x.itemsize
    for dim in sorted(dims, key=lambda dim: abs(x.strides[dim])):
        if x.strides[dim] == stride or x.shape[dim] == 1:
            found.append(dim)
            stride *= x.shape[dim]
    return tuple(found)


@functools.lru_cache(maxsize=64)
def _ones(count: int, dtype: Any) -> Array:
    return np.ones(count, dtype)


def _by_product(x: Array, dims: Shape, keepdim: bool) -> Array | None:
    """NumPy pays for each row, however short. As a product with ones, BLAS does it several times as fast."""
    shape = x.shape
    if len(dims) != 1 or len(shape) < 2 or not 0 < shape[dims[0]] <= LONG or not x.flags.c_contiguous:
        return None
    if dims[0] == -1:
        found = x.reshape(-1, shape[-1]).dot(_ones(shape[-1], x.dtype))
        return found.reshape(shape[:-1] + (1,) if keepdim else shape[:-1])
    if len(shape) == 2:
        found = _ones(shape[0], x.dtype).dot(x)
        return found[None] if keepdim else found
    return None
