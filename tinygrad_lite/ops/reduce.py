"""Ops that combine the elements along some dimensions: sums, extremes, spreads, norms and softmax."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..engine.dispatch import apply, as_operand
from ..engine.dtypes import DType, as_dtype, boolean, int64, uint8
from ..engine.errors import OutOfRangeError
from ..engine.graph import Array
from ..engine.op import Kind, Op, Shape, Value
from ..engine.primitives import CAST, KEEP, RESHAPE, SUM, unreduce
from ..engine.tensor import Tensor
from .arguments import Dims, dims_of, need_float, numpy_names
from .elementwise import CLAMP_MAX, CLAMP_MIN, LARGER, SMALLER, masked_fill, maximum, minimum, mul
from .functions import EXP, LOG, sqrt
from .index import gather


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


def _extreme_rule(g: Value, out: Value, x: Value, dims: Shape, keepdim: bool) -> Value:
    """The elements that tie for the extreme share its gradient evenly."""
    ties = (x == unreduce(out, x.shape, dims)) | (x != x)
    return KEEP(unreduce(g, x.shape, dims) / SUM(CAST(ties, dtype=x.dtype), dims=dims, keepdim=True), ties)


def _extreme(name: str, ufunc: np.ufunc, scalar: str) -> Op:
    def forward(x: Array, dims: Shape, keepdim: bool) -> Array:
        if dims == (-1,) and x.ndim == 2 and x.shape[1] <= 32 <= x.shape[0]:
            found = ufunc.reduce(x.T.copy(), 0)  # NumPy pays for each row, so make the short rows long
            return found[:, None] if keepdim else found
        return ufunc.reduce(x, dims, keepdims=keepdim)

    hint = "there is no element to choose along an empty dimension"
    return Op(name, forward, (_extreme_rule,), Kind.REDUCTION, scalar=scalar.format("{total}", "{0}"), hint=hint)


AMAX = _extreme("amax", np.maximum, LARGER)
AMIN = _extreme("amin", np.minimum, SMALLER)
ARGMAX = Op("argmax", lambda x, dims, keepdim: x.argmax(dims[0], keepdims=keepdim), kind=Kind.REDUCTION)
ARGMIN = Op("argmin", lambda x, dims, keepdim: x.argmin(dims[0], keepdims=keepdim), kind=Kind.REDUCTION)

# A primitive for speed: its backward passes over x once, where the chain rule would twice.
SUM_OF_SQUARES = Op(
    "sum_of_squares",
    lambda x, dims, keepdim: SUM(x * x, dims=dims, keepdim=keepdim),
    (lambda g, out, x, dims, keepdim: 2 * unreduce(g, x.shape, dims) * x,),
    Kind.REDUCTION,
    composed=True,
)


# Softmax does not change when a constant is added to a row. Subtracting the row's maximum keeps exp from
# overflowing, and makes the row's sum at least 1. A fully masked row (all -inf) is the exception: the two
# clamps give it probabilities of 0 in place of NaN, and change no other row.


def _peak(x: Value, dims: Shape) -> Value:
    return CLAMP_MIN(AMAX(x, dims=dims, keepdim=True), np.finfo(x.dtype).min)


def _total(weights: Value, dims: Shape) -> Value:
    return CLAMP_MIN(SUM(weights, dims=dims, keepdim=True), 1)


def _softmax(x: Value, dims: Shape) -> Value:
    weights = EXP(x - _peak(x, dims))
    return weights / _total(weights, dims)


def _log_softmax(x: Value, dims: Shape) -> Value:
    shifted = x - _peak(x, dims)
    return shifted - LOG(_total(EXP(shifted), dims))


def _logsumexp(x: Value, dims: Shape, keepdim: bool) -> Value:
    peak = CLAMP_MAX(_peak(x, dims), np.finfo(x.dtype).max)
    total = SUM(EXP(x - peak), dims=dims, keepdim=keepdim)
    return LOG(total) + RESHAPE(peak, shape=total.shape)


SOFTMAX = Op(
    "softmax",
    _softmax,
    (lambda g, out, x, dims: out * (g - SUM(g * out, dims=dims, keepdim=True)),),
    Kind.ROWWISE,
    composed=True,
)
LOG_SOFTMAX = Op(
    "log_softmax",
    _log_softmax,
    (lambda g, out, x, dims: g - EXP(out) * SUM(g, dims=dims, keepdim=True),),
    Kind.ROWWISE,
    composed=True,
)
LOGSUMEXP = Op(
    "logsumexp",
    _logsumexp,
    (lambda g, out, x, dims, keepdim: unreduce(g, x.shape, dims) * SOFTMAX(x, dims=dims),),
    Kind.REDUCTION,
    composed=True,
)


def converted(input: Tensor, dtype: DType | None) -> Tensor:
    return input if dtype is None else as_operand(input, as_dtype(dtype))


def accumulator(input: Tensor, dtype: DType | None) -> Tensor:
    """`input` in the dtype that sums and products use: integers and bools become int64."""
    return converted(input, int64 if dtype is None and input.dtype.kind != "f" else dtype)


def count_along(input: Tensor, dims: Shape) -> int:
    return math.prod([input.shape[dim] for dim in dims])


@numpy_names
def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The sum over `dim`, or over everything."""
    return apply(SUM, accumulator(input, dtype), dims=dims_of("sum", dim, input.ndim), keepdim=keepdim)


@numpy_names
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The average over `dim`, or over everything."""
    input = converted(input, dtype)
    need_float("mean", input)
    if input.dtype.itemsize == 2:  # the sum could overflow where the mean does not
        return mean(input.float(), dim, keepdim).half()
    dims = dims_of("mean", dim, input.ndim)
    return apply(SUM, input, dims=dims, keepdim=keepdim) / count_along(input, dims)


@numpy_names
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The variance: squared distances from the mean, summed and divided by their count less `correction`."""
    need_float("var", input)
    if input.dtype.itemsize == 2:
        return var(input.float(), dim, unbiased, keepdim, correction=correction).half()
    if isinstance(dim, bool):  # PyTorch's var(input, unbiased)
        return var(input, None, dim)
    dims = dims_of("var", dim, input.ndim)
    freedom = builtins.max(count_along(input, dims) - (int(unbiased) if correction is None else correction), 0)
    return apply(SUM_OF_SQUARES, input - mean(input, dim, keepdim=True), dims=dims, keepdim=keepdim) / freedom


def root(total: Tensor, p: float = 2) -> Tensor:
    """`total ** (1 / p)`, with a gradient of 0, not NaN, at the kink where everything is 0."""
    if p < 0:
        return masked_fill(total ** (1 / p), total == 0, math.inf)
    moved = total + (total == 0)  # to 1, where the root is smooth; the last factor brings it back
    return mul(sqrt(moved) if p == 2 else moved ** (1 / p), total != 0)


@numpy_names
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The standard deviation, the square root of `var`."""
    return root(var(input, dim, unbiased, keepdim, correction=correction))


@numpy_names
def amax(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """The largest element along `dim`. Ties share the gradient."""
    return apply(AMAX, input, dims=dims_of("amax", dim, input.ndim), keepdim=keepdim)


@numpy_names
def amin(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """The smallest element along `dim`. Ties share the gradient."""
    return apply(AMIN, input, dims=dims_of("amin", dim, input.ndim), keepdim=keepdim)


def _position(op: Op, input: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    dims = dims_of(op.name, dim, input.ndim)
    if count_along(input, dims) == 0:
        raise OutOfRangeError(f"{op.name}: there is no element to choose along dim {dim} of shape {input.shape}")
    if len(dims) == 1:
        return apply(op, input, dims=dims, keepdim=keepdim)
    found = apply(op, input.flatten(), dims=(-1,), keepdim=False)
    return apply(RESHAPE, found, shape=(1,) * input.ndim) if keepdim else found


@numpy_names
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first largest element along `dim`, or in the flattened tensor."""
    return _position(ARGMAX, input, dim, keepdim)


@numpy_names
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first smallest element along `dim`, or in the flattened tensor."""
    return _position(ARGMIN, input, dim, keepdim)


def _chosen(find: Callable[..., Tensor], input: Tensor, dim: Any, keepdim: bool) -> ValuesAndIndices:
    indices = find(input, dim, keepdim=True)
    values = gather(input, dim, indices)
    return ValuesAndIndices(*[found if keepdim else found.squeeze(dim) for found in (values, indices)])


@numpy_names
def max(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The largest element; or `(values, indices)` along `dim`; or, given a second tensor, `maximum`."""
    if isinstance(second := dim if other is None else other, Tensor):
        return maximum(input, second)
    return amax(input, (), keepdim) if dim is None else _chosen(argmax, input, dim, keepdim)


@numpy_names
def min(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The smallest element; or `(values, indices)` along `dim`; or, given a second tensor, `minimum`."""
    if isinstance(second := dim if other is None else other, Tensor):
        return minimum(input, second)
    return amin(input, (), keepdim) if dim is None else _chosen(argmin, input, dim, keepdim)


@numpy_names
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """How many elements are not zero."""
    return sum(as_operand(input, boolean), dim)


def _like_mask(truth: Tensor, input: Tensor) -> Tensor:
    """As in PyTorch, where uint8 once stood for bool, a uint8 question gets a uint8 answer."""
    return as_operand(truth, uint8) if input.dtype == uint8 else truth


@numpy_names
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether any element along `dim` is true."""
    dims = () if dim == () else dims_of("any", dim, input.ndim)
    found = apply(SUM, as_operand(input, boolean), dims=dims, keepdim=keepdim)  # for bools, + is "or"
    return _like_mask(found, input)


@numpy_names
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether every element along `dim` is true."""
    return _like_mask(~any(~as_operand(input, boolean), dim, keepdim), input)


@numpy_names
def vector_norm(
    x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """`sum(|x| ** ord) ** (1 / ord)`, with the usual limits for 0 and ±inf."""
    x = converted(x, dtype)
    need_float("norm", x)
    if x.dtype.itemsize == 2:
        return vector_norm(x.float(), ord, dim, keepdim).half()
    if ord == 2:
        return root(apply(SUM_OF_SQUARES, x, dims=dims_of("norm", dim, x.ndim), keepdim=keepdim))
    if ord == math.inf and not x.numel():
        return sum(x, dim, keepdim)
    if math.isinf(ord):
        return (amax if ord > 0 else amin)(x.abs(), dim, keepdim)
    if ord in (0, 1):
        return sum(x.abs() if ord else x.abs().sign(), dim, keepdim)
    return root(sum(masked_fill(x.abs() ** ord, x == 0, 0 if ord > 0 else math.inf), dim, keepdim), ord)


def _rowwise(op: Op, input: Tensor, dim: int, dtype: DType | None) -> Tensor:
    input = converted(input, dtype)
    need_float(op.name, input)
    if dim is None:
        raise TypeError(f"{op.name} needs dim, the dimension whose probabilities add up to 1; often dim=-1")
    dims = dims_of(op.name, dim, input.ndim)
    return apply(op, input, dims=dims) if count_along(input, dims) else input.clone()


@numpy_names
def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """`exp(input)`, scaled to add up to 1 along `dim`. A row that is all -inf gives zeros."""
    return _rowwise(SOFTMAX, input, dim, dtype)


@numpy_names
def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """The log of `softmax`, accurate even for very small probabilities."""
    return _rowwise(LOG_SOFTMAX, input, dim, dtype)


@numpy_names
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))` along `dim`, without overflow."""
    input, dims = (input if input.dtype.kind == "f" else input / 1), dims_of("logsumexp", dim, input.ndim)
    if count_along(input, dims) == 0:
        return sum(input, dim, keepdim) - math.inf
    return apply(LOGSUMEXP, input, dims=dims, keepdim=keepdim)
