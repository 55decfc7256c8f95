"""Rarer functions that PyTorch programs call. All but `nextafter` are a few lines of other ops."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..engine.dispatch import promote_and_apply
from ..engine.errors import ShapeError
from ..engine.promotion import TensorLike
from ..engine.tensor import Tensor
from .arguments import axis_of
from .create import meshgrid
from .elementwise import elementwise
from .factors import pinv
from .index import positions
from .shape import broadcast_tensors, cat, stack

# As in PyTorch, the result follows the first input.
NEXTAFTER = elementwise("nextafter", np.nextafter, lambda g, out, x, toward: g * (x != toward), None, floating=True)


def nextafter(input: Tensor, other: TensorLike) -> Tensor:
    """The float next to each element, on the side of `other`."""
    return promote_and_apply(NEXTAFTER, [input, other], {})


def is_complex(input: Tensor) -> bool:
    """Always False: there are no complex tensors."""
    return False


def resize(input: Tensor, *shape: Any) -> Tensor:
    """The elements in order, in a shape of any size. Those that do not fit are dropped, and new ones are 0."""
    blank = input.new_zeros(*shape)
    return cat([input.flatten(), blank.flatten()])[: blank.numel()].reshape(blank.shape).clone()


def resize_as_(self: Tensor, other: Tensor) -> Tensor:
    """`resize_` to the shape of `other`."""
    return self.resize_(other.shape)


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
