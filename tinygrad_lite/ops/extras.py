"""Rarer functions that PyTorch programs call. All but `nextafter` are a few lines of other ops."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..engine.dispatch import TensorLike, as_operand, promote_and_apply, result_dtype
from ..engine.dtypes import float64
from ..engine.errors import DTypeError, ShapeError
from ..engine.tensor import Tensor
from ..engine.writes import check_write
from .arguments import axis_of
from .create import meshgrid
from .elementwise import elementwise
from .factors import pinv
from .index import positions
from .products import bmm
from .random import Generator, rand_like
from .shape import broadcast_tensors, stack

# As in PyTorch, the result follows the first input.
NEXTAFTER = elementwise("nextafter", np.nextafter, lambda g, out, x, toward: g * (x != toward), None, floating=True)


def nextafter(input: Tensor, other: TensorLike) -> Tensor:
    """The float next to each element, on the side of `other`."""
    return promote_and_apply(NEXTAFTER, [input, other], {})


def is_complex(input: Tensor) -> bool:
    """Always False: there are no complex tensors."""
    return False


def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`, after clamping to [eps, 1 - eps]."""
    p = input if eps is None else input.clamp(eps, 1 - eps)
    return (p / (1 - p)).log()


def xlogy(input: Tensor | float, other: Tensor | float) -> Tensor:
    """`input * log(other)`, and 0 where `input` is 0."""
    dtype = result_dtype("xlogy", (input, other, 1.0))
    x, y = as_operand(input, dtype), as_operand(other, dtype)
    return x * y.where((x != 0) | y.isnan() | ((y > 0) & y.isfinite()), 1).log()


def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * (batch1 @ batch2)`."""
    if not input.is_floating_point():
        if beta % 1 or alpha % 1:
            raise DTypeError(f"baddbmm: beta={beta} and alpha={alpha} must be whole for {input.dtype}; use .float()")
        beta, alpha = int(beta), int(alpha)
    product = bmm(batch1, batch2) * alpha
    return product + input.expand(product.shape) * beta if beta else product


def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm of the difference."""
    return (input - other).norm(p)


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """Every way to pick one element from each vector, one to a row."""
    return stack(meshgrid(*tensors), -1).flatten(0, -2) if len(tensors) > 1 else tensors[0]


def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross product of 3-vectors along `dim`, by default the only dimension of size 3."""
    a, b = broadcast_tensors(input, other)
    dims = [axis for axis, size in enumerate(a.shape) if size == 3] if dim is None else [dim]
    if len(dims) != 1 or a.size(dims[0]) != 3:
        raise ShapeError(f"cross: give a dim of size 3 in the shape {a.shape}")
    u, v = a.unbind(dims[0]), b.unbind(dims[0])
    return stack([u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2] for i in range(3)], dims[0])


class LeastSquares(NamedTuple):
    solution: Tensor


def lstsq(A: Tensor, B: Tensor, rcond: float | None = None) -> LeastSquares:
    """The X that brings `A @ X` closest to `B`, and of several the shortest, as `.solution`."""
    vectors = B.shape == A.shape[:-1]
    return LeastSquares((pinv(A, rcond) @ B.unsqueeze(-1)).squeeze(-1) if vectors else pinv(A, rcond) @ B)


def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """The slices of this `size` along a dimension, `step` apart. Each lies along a new last dimension."""
    axis, rows = axis_of("unfold", dimension, input.ndim), input.reshape(input.shape or (1,))
    if not 0 <= size <= rows.shape[axis] or step < 1:
        raise ShapeError(f"unfold: slices of {size}, {step} apart, do not fit dimension {dimension} of {input.shape}")
    index = positions((rows.shape[axis] - size) // step + 1, 1) * step + positions(size)
    slices = rows.movedim(axis, -1)[..., index].movedim(-2, axis)
    result = (slices if input.ndim else slices[0]).clone()
    result._locked = "unfold gives a copy, so a write here would not reach its input; write there, or to a .clone()"
    return result


def exponential_(self: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with waiting times whose rate is `lambd`. None is 0, so their logarithms are finite."""
    if not lambd > 0:
        raise ValueError(f"exponential_: lambd must be above 0, not {lambd}")
    check_write(self)
    waits = -(-rand_like(self, generator=generator, dtype=float64)).log1p() / lambd
    return self.copy_(waits.clamp_min(float(np.finfo(self.dtype).tiny)))
