"""Ops that combine the elements along some dimensions: sums, extremes, spreads, norms and softmax."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any, NamedTuple, overload

import numpy as np

from ..engine.dispatch import apply
from ..engine.dtypes import DType, as_dtype, boolean, float64, int64, uint8
from ..engine.errors import OutOfRangeError
from ..engine.graph import Array
from ..engine.op import Kind, Op, Operand, Shape, Value, named
from ..engine.primitives import CAST, EXPAND, KEEP, RESHAPE, SUM, unreduce
from ..engine.promotion import as_operand
from ..engine.tensor import Tensor
from .arguments import Dims, dims_of, need_float, numpy_names
from .elementwise import ABS, CLAMP_MAX, CLAMP_MIN, ISFINITE, LARGER, SIGN, SMALLER, WHERE, maximum, minimum
from .functions import EXP, LOG, POWER
from .index import gather
from .precision import apply_in_float32, seen_finite, shrinker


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
        if dims == (-1,) and x.ndim and x.size > 32 * x.shape[-1] > 0 and x.flags.c_contiguous:
            found = ufunc.reduceat(x.ravel(), np.arange(0, x.size, x.shape[-1]))  # this pays less for each
            return found.reshape(x.shape[:-1] + (1,) * keepdim)
        return ufunc.reduce(x, dims, keepdims=keepdim)

    hint = "there is no element to choose along an empty dimension"
    return Op(name, forward, (_extreme_rule,), Kind.REDUCTION, scalar=scalar.format("{total}", "{0}"), hint=hint)


AMAX = _extreme("amax", np.maximum, LARGER)
AMIN = _extreme("amin", np.minimum, SMALLER)
ARGMAX = Op("argmax", lambda x, dims, keepdim: x.argmax(dims[0], keepdims=keepdim), kind=Kind.REDUCTION)
ARGMIN = Op("argmin", lambda x, dims, keepdim: x.argmin(dims[0], keepdims=keepdim), kind=Kind.REDUCTION)


def _power_sum(x: Value, power: float, dims: Shape, keepdim: bool) -> Value:
    return SUM(x if power == 1 else POWER(x, exponent=power), dims=dims, keepdim=keepdim)


def _average(x: Value, power: int, count: float, dims: Shape, keepdim: bool) -> Value:
    """`sum(x ** power) / count`. A sum that overflows is taken again: in float64, or else of smaller numbers."""
    plain = _power_sum(x, power, dims, keepdim) / count
    if seen_finite(plain):
        return plain
    if x.dtype != float64:
        return CAST(_power_sum(CAST(x, dtype=float64), power, dims, keepdim) / count, dtype=x.dtype)
    factor = shrinker(count ** (1 / power))
    return WHERE(ISFINITE(plain), plain, _power_sum(x * factor, power, dims, keepdim) / (count * factor**power))


MEAN = Op(
    "mean",
    lambda x, dims, keepdim: _average(x, 1, count_along(x, dims), dims, keepdim),
    (lambda g, out, x, dims, keepdim: EXPAND(unreduce(g / (count_along(x, dims) or 1), x.shape, dims), shape=x.shape),),
    Kind.LINEAR,
    reads_values=False,
    composed=True,
)


def _norm(x: Value, dims: Shape, keepdim: bool, ord: float, count: float = 1) -> Value:
    """`(sum(|x| ** ord) / count) ** (1 / ord)`.

    The powers of 3e20 overflow float32, and those of 3e-30 vanish. Its squares all fit in float64. Otherwise x is
    first divided by its leading element.
    """

    def norm(x: Value) -> tuple[Value, Value]:
        total = _power_sum(x if ord == 2 else ABS(x), ord, dims, keepdim) / count
        return POWER(total, exponent=1 / ord), total

    limits = np.finfo(x.dtype)
    if not isinstance(x, Operand):
        plain, total = norm(x)
        if seen_finite(total + 1 / (total * limits.eps)):  # neither too large nor too small
            return plain
    if ord == 2 and x.dtype != float64:
        return CAST(norm(CAST(x, dtype=float64))[0], dtype=x.dtype)
    leading = (AMAX if ord > 0 else AMIN)(ABS(x), dims=dims, keepdim=True)
    unit = CLAMP_MAX(CLAMP_MIN(leading, limits.tiny), limits.max)
    in_units = norm(x / unit)[0]
    return in_units * RESHAPE(unit, shape=in_units.shape)


def _norm_rule(g: Value, out: Value, x: Value, dims: Shape, keepdim: bool, ord: float, count: float = 1) -> Value:
    """At the kink where the norm is 0, and for other norms than the usual where an element is, the gradient is 0."""
    g, out = unreduce(g if count == 1 else g / count, x.shape, dims), unreduce(out, x.shape, dims)
    g, share = KEEP(g, out != 0), x / (out + (out == 0))
    return g * share if ord == 2 else g * KEEP(SIGN(x) * POWER(ABS(share), exponent=ord - 1), x != 0)


NORM = Op("norm", _norm, (_norm_rule,), Kind.REDUCTION, composed=True)


def freedom(x: Value, dims: Shape, correction: float) -> float:
    """What the variance divides by."""
    return builtins.max(count_along(x, dims) - correction, 0)


def _centred(x: Value, dims: Shape) -> Value:
    return named("centred", x - MEAN(x, dims=dims, keepdim=True))


def _var_rule(g: Value, out: Value, x: Value, dims: Shape, keepdim: bool, correction: float) -> Value:
    return 2 * unreduce(g, x.shape, dims) / freedom(x, dims, correction) * _centred(x, dims)


VAR = Op(
    "var",
    lambda x, dims, keepdim, correction: _average(_centred(x, dims), 2, freedom(x, dims, correction), dims, keepdim),
    (_var_rule,),
    Kind.REDUCTION,
    composed=True,
)

# Half of a distance from the mean cannot overflow.
STD = Op(
    "std",
    lambda x, dims, keepdim, correction: (
        2 * _norm(_centred(x / 2, dims), dims, keepdim, 2, freedom(x, dims, correction))
    ),
    (
        lambda g, out, x, dims, keepdim, correction: _norm_rule(
            g, out / 2, _centred(x / 2, dims), dims, keepdim, 2, freedom(x, dims, correction)
        ),
    ),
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


def count_along(input: Value, dims: Shape) -> int:
    return math.prod(map(input.shape.__getitem__, dims))


@numpy_names
def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The sum over `dim`, or over everything."""
    return apply(SUM, accumulator(input, dtype), dims=dims_of("sum", dim, input.ndim), keepdim=keepdim)


@numpy_names
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The average over `dim`, or over everything."""
    input = converted(input, dtype)
    need_float("mean", input)
    return apply_in_float32(MEAN, input, dims=dims_of("mean", dim, input.ndim), keepdim=keepdim)


def _spread(op: Op, input: Tensor, dim: Dims, unbiased: bool, keepdim: bool, correction: float | None) -> Tensor:
    need_float(op.name, input)
    if isinstance(dim, bool):  # PyTorch's var(input, unbiased)
        return _spread(op, input, None, dim, keepdim, correction)
    dims, correction = dims_of(op.name, dim, input.ndim), int(unbiased) if correction is None else correction
    return apply_in_float32(op if input.numel() else VAR, input, dims=dims, keepdim=keepdim, correction=correction)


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
    return _spread(VAR, input, dim, unbiased, keepdim, correction)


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
    return _spread(STD, input, dim, unbiased, keepdim, correction)


@numpy_names
def amax(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """The largest element along `dim`. Ties share the gradient."""
    return apply_in_float32(AMAX, input, dims=dims_of("amax", dim, input.ndim), keepdim=keepdim)


@numpy_names
def amin(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """The smallest element along `dim`. Ties share the gradient."""
    return apply_in_float32(AMIN, input, dims=dims_of("amin", dim, input.ndim), keepdim=keepdim)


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


@overload
def max(input: Tensor, other: Tensor = ..., /) -> Tensor: ...
@overload
def max(input: Tensor, *, other: Tensor) -> Tensor: ...
@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@overload
def max(input: Tensor, *, axis: int, keepdim: bool = False, keepdims: bool = False) -> ValuesAndIndices: ...
@numpy_names
def max(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The largest element; or `(values, indices)` along `dim`; or, given a second tensor, `maximum`."""
    if isinstance(second := dim if other is None else other, Tensor):
        return maximum(input, second)
    return amax(input, (), keepdim) if dim is None else _chosen(argmax, input, dim, keepdim)


@overload
def min(input: Tensor, other: Tensor = ..., /) -> Tensor: ...
@overload
def min(input: Tensor, *, other: Tensor) -> Tensor: ...
@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@overload
def min(input: Tensor, *, axis: int, keepdim: bool = False, keepdims: bool = False) -> ValuesAndIndices: ...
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
    dims = dims_of("norm", dim, x.ndim)
    if count_along(x, dims) == 0 and ord != -math.inf:
        return sum(x, dim, keepdim) + (math.inf if ord < 0 else 0)
    if math.isinf(ord):
        return (amax if ord > 0 else amin)(x.abs(), dim, keepdim)
    if ord in (0, 1):
        return sum(x.abs() if ord else x.abs().sign(), dim, keepdim)
    return apply_in_float32(NORM, x, dims=dims, keepdim=keepdim, ord=ord if type(ord) is int else float(ord))


def _rowwise(op: Op, input: Tensor, dim: int, dtype: DType | None) -> Tensor:
    input = converted(input, dtype)
    need_float(op.name, input)
    if dim is None:
        raise TypeError(f"{op.name} needs dim, the dimension whose probabilities add up to 1; often dim=-1")
    dims = dims_of(op.name, dim, input.ndim)
    return apply_in_float32(op, input, dims=dims) if count_along(input, dims) else input.clone()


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
    return apply_in_float32(LOGSUMEXP, input, dims=dims, keepdim=keepdim)
