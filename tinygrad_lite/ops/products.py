"""Matrix products."""

from __future__ import annotations

import functools
import math

import numpy as np

from ..engine.dispatch import apply, promote_and_apply
from ..engine.dtypes import float16, float32, float64
from ..engine.errors import DTypeError, ShapeError
from ..engine.graph import Array
from ..engine.op import Kind, Op, Value
from ..engine.primitives import RESHAPE
from ..engine.promotion import TensorLike, as_operand, result_dtype
from ..engine.tensor import Tensor
from .cores import MAY_STALL, cores
from .precision import in_float32
from .shape import diagonal

LONG = 2**16  # terms


def product(a: Value, b: Value) -> Value:
    """`a @ b`. Large arrays look out for other programs that use the same cores."""
    large = type(a) is np.ndarray is type(b) and a.size * b.shape[-1] in MAY_STALL
    return cores.product(a, b) if large and a.dtype.kind == "f" else a @ b


def _matmul(a: Array, b: Array) -> Array:
    if a.dtype == float16:  # which BLAS does not have
        return _matmul(a.astype(float32), b.astype(float32)).astype(float16)
    if a.shape[-1] > LONG and a.dtype == float32:  # BLAS adds term after term, so its errors grow with their count
        cuts = range(0, a.shape[-1], LONG)
        parts = (_matmul(a[..., cut : cut + LONG], b[..., cut : cut + LONG, :]).astype(float64) for cut in cuts)
        return functools.reduce(np.add, parts).astype(float32)
    if a.shape[-1] == 1 == b.shape[-2]:  # an outer product, which NumPy does not hand to BLAS
        return a * b
    if a.ndim > 2 == b.ndim:  # one large product in place of many small ones
        return _times(a, b)
    # Nor does it hand over a matrix with gaps or repeats in its memory.
    return product(*[x if x.itemsize in x.strides[-2:] and all(x.strides[-2:]) else x.copy() for x in (a, b)])


# Both inputs have at least two dimensions; the leading ones broadcast.
MATMUL: Op = Op(
    "matmul",
    _matmul,
    (lambda g, out, a, b: MATMUL(g, b.mT), lambda g, out, a, b: MATMUL(a.mT, g)),
    Kind.BILINEAR,
    formula="{0} @ {1}",
    hint="the leading (batch) dimensions must broadcast",
)


def _rows(x: Value) -> Value:
    """All the leading dimensions as one, so that a single product covers them."""
    return x if x.ndim == 2 else RESHAPE(x, shape=(math.prod(x.shape[:-1]), x.shape[-1]))


def _times(x: Value, matrix: Value) -> Value:
    if x.ndim == 2:
        return product(x, matrix)
    return RESHAPE(product(_rows(x), matrix), shape=(*x.shape[:-1], matrix.shape[-1]))


def _linear(x: Value, weight: Value, *bias: Value) -> Value:
    y = _times(x, weight.mT)
    return y + bias[0] if bias else y


# A primitive for speed, and so that a layer is one box in a picture.
LINEAR = Op(
    "linear",
    _linear,
    (
        lambda g, out, x, weight, *bias: _times(g, weight),
        lambda g, out, x, weight, *bias: product(_rows(g).mT, _rows(x)),
        lambda g, out, x, weight, *bias: g,
    ),
    composed=True,
    samples=1,
)


@in_float32
def _half_linear(*operands: Tensor) -> Tensor:
    return promote_and_apply(LINEAR, operands)


def _sizes(x: Value) -> Value:
    """The shape as a plain tuple, which is quicker to make and to slice than a Size."""
    return (x._shown if isinstance(x, Tensor) else x).shape


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`, for a weight of shape (out_features, in_features)."""
    sizes = _sizes(weight)
    if len(sizes) != 2 or (bias is not None and _sizes(bias) != sizes[:1]):
        y = matmul(input, weight.t())
        return y if bias is None else y + bias
    if isinstance(input, (list, tuple, float)):
        raise DTypeError(f"linear takes a tensor, not {type(input).__name__}; convert with tensor(...)")
    if _sizes(input)[-1:] != sizes[1:]:
        raise ShapeError(
            f"linear: the input has shape {input.shape}, but a weight of shape {weight.shape} needs "
            f"{weight.shape[1]} features in the last dimension; change in_features, or .flatten(1) the input"
        )
    operands = (input, weight) if bias is None else (input, weight, bias)
    return _half_linear(*operands) if weight.dtype == float16 else promote_and_apply(LINEAR, operands)


def matmul(input: TensorLike, other: TensorLike) -> Tensor:
    """`input @ other`. A vector acts as a row on the left and a column on the right; batches broadcast."""
    dtype = result_dtype("matmul", (input, other))
    a, b = as_operand(input, dtype), as_operand(other, dtype)
    left, right = a.shape, b.shape
    if not left or not right or left[-1] != right[-2:][0]:
        raise ShapeError(
            f"matmul: shapes {left} and {right} do not fit. The columns of the first must match the rows of the "
            "second; one may need a transpose (.mT), or use * to multiply element by element"
        )
    if len(right) == 1:
        return _without(matmul(a, apply(RESHAPE, b, shape=(*right, 1))), -1)
    if len(left) == 1:
        return _without(matmul(apply(RESHAPE, a, shape=(1, *left)), b), -2)
    if len(left) > len(right) == 2:
        return apply(RESHAPE, apply(MATMUL, _rows(a), b), shape=(*left[:-1], right[-1]))
    return apply(MATMUL, a, b)


def _without(tensor: Tensor, dim: int) -> Tensor:
    return apply(RESHAPE, tensor, shape=tensor.shape[:dim] + tensor.shape[dim:][1:])


def _need_ranks(name: str, input: Tensor, other: Tensor, *ranks: int) -> None:
    if (input.ndim, other.ndim) != ranks or input.shape[:-2] != other.shape[:-2]:
        raise ShapeError(
            f"{name} takes a {ranks[0]}-d and a {ranks[1]}-d tensor with no broadcasting, not shapes "
            f"{input.shape} and {other.shape}; matmul takes any"
        )


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    _need_ranks("mm", input, mat2, 2, 2)
    return matmul(input, mat2)


def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    _need_ranks("mv", input, vec, 2, 1)
    return matmul(input, vec)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two equally long batches of matrices."""
    _need_ranks("bmm", input, mat2, 3, 3)
    return matmul(input, mat2)


def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The inner product of two vectors."""
    _need_ranks("dot", input, tensor, 1, 1)
    return matmul(input, tensor)


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of all products `input[i] * vec2[j]`."""
    _need_ranks("outer", input, vec2, 1, 1)
    return matmul(input[:, None], vec2[None])


def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if input.ndim != 2:
        raise ShapeError(f"trace takes a matrix, not shape {input.shape}; for a batch, sum .diagonal(0, -2, -1)")
    return diagonal(input).sum()
