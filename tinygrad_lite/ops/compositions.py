"""Everyday functions that are a few lines of other ops, and so need no derivative of their own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, overload

from ..engine.dtypes import DType, float32
from ..engine.errors import DTypeError, OutOfRangeError, ShapeError
from ..engine.tensor import Tensor
from . import linalg
from .arguments import Dims, axis_of, dims_of, need_integer, numpy_names
from .create import meshgrid, ones_like, zeros
from .elementwise import isnan, masked_fill
from .index import gather, index_add, nonzero, pad, positions, scatter
from .precision import in_float32, shrinker
from .products import matmul, mm
from .reduce import ValuesAndIndices, std, var, vector_norm
from .scan import argsort
from .shape import broadcast_shapes, broadcast_tensors, cat, flatten, narrow, stack


def ravel(input: Tensor) -> Tensor:
    """All the elements as a vector."""
    return flatten(input)


def _at_least(ndim: int, tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.reshape((1,) * (ndim - tensor.ndim) + tensor.shape) for tensor in tensors]


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join vectors end to end, or matrices side by side."""
    return cat(_at_least(1, tensors), int(any(tensor.ndim > 1 for tensor in tensors[:1])))


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join vectors or matrices, each below the last."""
    return cat(_at_least(2, tensors))


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """Every way to pick one element from each vector, one to a row."""
    return stack(meshgrid(*tensors), -1).flatten(0, -2) if len(tensors) > 1 else tensors[0]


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


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where `mask` is true."""
    if mask.dtype.kind != "b":
        raise DTypeError(f"masked_select needs a bool mask, not {mask.dtype}; compare, as in `mask != 0`")
    values, chosen = broadcast_tensors(input, mask)
    return values[chosen]


def argwhere(input: Tensor) -> Tensor:
    """The position of each non-zero element, one to a row."""
    return nonzero(input)


def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, with the other dimensions broadcast."""
    if dim is None or input.ndim == 0:
        return gather(flatten(input), 0, flatten(indices)).reshape(-1 if dim is None else ())
    axis = axis_of("take_along_dim", dim, input.ndim)
    shape = broadcast_shapes(*[(*x.shape[:axis], 1, *x.shape[axis + 1 :]) for x in (input, indices)])
    sizes = (*shape[:axis], -1, *shape[axis + 1 :])
    return gather(input.expand(sizes), axis, indices.where(indices >= 0, indices + input.shape[axis]).expand(sizes))


def var_mean(
    input: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> tuple[Tensor, Tensor]:
    """`var` and `mean`."""
    centre = input.mean(None if isinstance(dim, bool) else dim, keepdim)
    return var(input, dim, unbiased, keepdim, correction=correction), centre


def std_mean(
    input: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> tuple[Tensor, Tensor]:
    """`std` and `mean`."""
    centre = input.mean(None if isinstance(dim, bool) else dim, keepdim)
    return std(input, dim, unbiased, keepdim, correction=correction), centre


@numpy_names
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The sum of the elements that are not NaN."""
    return masked_fill(input, isnan(input), 0).sum(dim, keepdim)


@numpy_names
@in_float32
def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The average of the elements that are not NaN."""
    total, count, factor = nansum(input, dim, keepdim), (~isnan(input)).sum(dim, keepdim), shrinker(input.numel())
    return (total / count).where(total.isfinite(), nansum(input * factor, dim, keepdim) / count / factor)


@overload
def median(input: Tensor) -> Tensor: ...
@overload
def median(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@overload
def median(input: Tensor, *, axis: int, keepdim: bool = False, keepdims: bool = False) -> ValuesAndIndices: ...
@numpy_names
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle element, the lower of two; or `(values, indices)` along `dim`. NaN if any element is."""
    if dim is None:
        return median(flatten(input), 0).values
    size = (input.shape or (1,))[axis_of("median", dim, input.ndim)]
    if size == 0:
        raise OutOfRangeError(f"median: there is no element to choose along dim {dim} of shape {input.shape}")
    order = argsort(input, dim)
    middle = narrow(order, dim, (size - 1) // 2, 1) if input.ndim else order
    indices = isnan(input).argmax(dim, True).where(isnan(input).any(dim, True), middle)
    return ValuesAndIndices(*[x if keepdim else x.squeeze(dim) for x in (gather(input, dim, indices), indices)])


@in_float32
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """Each element along `dim` minus the one before it, `n` times over."""
    if n < 0:
        raise ValueError(f"diff: n cannot be negative, as {n} is")
    input = cat([part for part in (prepend, input, append) if part is not None and (n or part is input)], dim)
    for _ in range(min(n, size := input.size(dim))):
        size -= 1
        later, earlier = narrow(input, dim, 1, size), narrow(input, dim, 0, size)
        input = later ^ earlier if input.dtype.kind == "b" else later - earlier
    return input


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2, ... occurs in a vector, or the sum of its weights."""
    index = input.long() if input.dtype.kind == "u" else input
    need_integer("bincount", index)
    amounts = ones_like(index.long()) if weights is None else weights if weights.dtype == float32 else weights.double()
    size = max(int(index.max()) + 1 if index.numel() else 0, minlength)
    return index_add(zeros(size, dtype=amounts.dtype), 0, index, amounts)


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The different values (or slices along `dim`), in order; on request, where each went and how many did."""
    items = flatten(input.detach()) if dim is None else input.detach().movedim(dim, 0)
    rows, order = items.reshape(len(items), math.prod(items.shape[1:])), positions(len(items))
    for column in reversed(rows.unbind(1)):  # each sort is stable, so the first column decides
        order = order[argsort(column[order])]
    first = pad((rows[order[1:]] != rows[order[:-1]]).any(1), (min(len(rows), 1), 0), value=True)
    groups, values = first.cumsum(0) - 1, items[order[first]].movedim(0, dim or 0)
    inverse = scatter(groups, 0, order, groups).reshape(input.shape if dim is None else -1)
    extras = [inverse] * return_inverse + [bincount(groups)] * return_counts
    return (values, *extras) if extras else values


@numpy_names
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """The `p`-norm of the elements along `dim`, taken as one vector; or with "nuc" the nuclear norm."""
    if isinstance(p, str) and p != "fro":
        return linalg.norm(input, p, dim, keepdim, dtype=dtype)
    return vector_norm(input, 2 if p is None or isinstance(p, str) else p, dim, keepdim, dtype=dtype)


@in_float32
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)`."""
    product = mm(mat1, mat2) * alpha
    return product + input.expand(product.shape) * beta if beta else product


def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] = 2) -> Tensor:
    """Sum products over the last `dims` dimensions of `a` and the first of `b`, or over two lists of them."""
    left, right = (range(-dims, 0), range(dims)) if isinstance(dims, int) else dims
    a, b = a.movedim(left, range(-len(left), 0)), b.movedim(right, range(len(right)))
    rows, inner, columns = a.shape[: a.ndim - len(left)], b.shape[: len(right)], b.shape[len(right) :]
    if a.shape[len(rows) :] != inner:
        raise ShapeError(f"tensordot: the sizes to sum over differ: {a.shape[len(rows) :]} and {inner}")
    n, k, m = map(math.prod, (rows, inner, columns))
    return matmul(a.reshape(n, k), b.reshape(k, m)).reshape(rows + columns)


def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross product of 3-vectors along `dim`, by default the only dimension of size 3."""
    a, b = broadcast_tensors(input, other)
    dims = [axis for axis, size in enumerate(a.shape) if size == 3] if dim is None else [dim]
    if len(dims) != 1 or a.size(dims[0]) != 3:
        raise ShapeError(f"cross: give a dim of size 3 in the shape {a.shape}")
    u, v = a.unbind(dims[0]), b.unbind(dims[0])
    return stack([u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2] for i in range(3)], dims[0])


@in_float32
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str | None = None) -> Tensor:
    """The distance from each row of `x1` to each row of `x2`. It always subtracts, whatever `compute_mode` says."""
    dims_of("cdist", (-2, -1), min(x1.ndim, x2.ndim))
    if x1.shape[-1] != x2.shape[-1]:
        raise ShapeError(f"cdist: the rows of shapes {x1.shape} and {x2.shape} must be equally long")
    return vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)
