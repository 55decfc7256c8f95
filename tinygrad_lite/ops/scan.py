"""Ops that run along one dimension in order: running sums and products, products, and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..engine.dispatch import apply
from ..engine.dtypes import DType
from ..engine.errors import OutOfRangeError
from ..engine.graph import Array
from ..engine.op import Kind, Op, Value
from ..engine.primitives import RESHAPE, zeros
from ..engine.promotion import as_int
from ..engine.tensor import Tensor
from .arguments import axis_of, numpy_names
from .index import gather
from .precision import apply_in_float32, in_float32
from .reduce import ValuesAndIndices, accumulator
from .shape import CAT, SLICE, clone, flatten, reverse, transpose, unsqueeze

# The primitives work along the last dimension.


def _backwards(x: Value) -> Value:
    return reverse(x, (-1,))


def _delayed(x: Value, first: int) -> Value:
    """[first, x0, x1, ...], as long as x."""
    joined = CAT(zeros((*x.shape[:-1], 1), like=x) + first, x, dim=-1)
    return SLICE(joined, key=(..., slice(x.shape[-1])))


def _cumsum(x: Array) -> Array:
    # A running sum cannot be added pairwise, so it needs the wider accumulator to stay accurate.
    return np.cumsum(x, -1, np.float64 if x.dtype.kind == "f" else x.dtype).astype(x.dtype, copy=False)


# x[i] is part of every sum from i on.
CUMSUM: Op = Op(
    "cumsum", _cumsum, (lambda g, out, x: _backwards(CUMSUM(_backwards(g))),), Kind.LINEAR, reads_values=False
)


def _recurrence(a: Array, b: Array) -> Array:
    """Python steps through one block, for all blocks at once, and then carries values from block to block."""
    *outer, length = np.broadcast_shapes(a.shape, b.shape)
    block = math.isqrt(length) if length > max(64, math.prod(outer)) else max(length, 1)
    count = -(-length // block)
    a, y = [np.broadcast_to(x, (*outer, length)) for x in (a, b)]
    a, y = [np.pad(x, [(0, 0)] * len(outer) + [(0, count * block - length)]) for x in (a, y)]
    a, y = [np.moveaxis(x.reshape(*outer, count, block), -1, 0).copy() for x in (a, y)]
    for i in range(1, block):
        y[i] += a[i] * y[i - 1]
        a[i] *= a[i - 1]
    if count > 1:
        carried = _recurrence(a[-1], y[-1])[..., :-1]
        y[..., 1:] += np.where(carried == 0, 0, a[..., 1:] * carried)
    return np.moveaxis(y, 0, -1).reshape(*outer, count * block)[..., :length]


def _carried_back(g: Value, a: Value) -> Value:
    """The full gradient of each y[i]: its own, plus that of y[i + 1] times a[i + 1]."""
    return _backwards(RECURRENCE(_delayed(_backwards(a), 0), _backwards(g)))


# y[i] = a[i] * y[i - 1] + b[i]. Its derivative is another recurrence, with no division, so the derivatives of
# products that are built on it are right at zeros too, at every order.
RECURRENCE: Op = Op(
    "recurrence",
    _recurrence,
    (lambda g, out, a, b: _carried_back(g, a) * _delayed(out, 0), lambda g, out, a, b: _carried_back(g, a)),
)


def _running_products(x: Array) -> tuple[Array, Array]:
    """Each running product as a number near 1 and a power of 2, in which form none can overflow or vanish."""
    sizes = np.log2(np.abs(x), dtype=np.float64)
    powers = np.rint(np.cumsum(np.where(np.isfinite(sizes), sizes, 0), -1)).astype(np.int64)
    return np.cumprod(np.ldexp(x, -np.diff(powers, prepend=0)), -1), powers


def _in_range(plain: Callable[[Array], Array], careful: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """A product can leave the dtype's range on the way and still end inside it, as 1e30 * 1e30 * 1e-40 does."""

    def forward(x: Array) -> Array:
        try:
            with np.errstate(over="raise", under="raise"):
                return plain(x)
        except FloatingPointError:
            return careful(x)

    return forward


def _careful_cumprod(x: Array) -> Array:
    return np.ldexp(*_running_products(x))


CUMPROD = Op(
    "cumprod",
    _in_range(lambda x: np.cumprod(x, -1, x.dtype), _careful_cumprod),
    (lambda g, out, x: _carried_back(g, x) * _delayed(out, 1),),
)


def _before(x: Value) -> Value:
    """For each element, the product of those before it."""
    return _delayed(CUMPROD(x), 1)


def _others(x: Array) -> Array:
    return np.multiply.reduce(x, -1, keepdims=True) / x if x.all() and np.isfinite(x).all() else _careful_others(x)


def _careful_others(x: Array) -> Array:
    before, after = _running_products(_delayed(x, 1)), _running_products(_delayed(_backwards(x), 1))
    return np.ldexp(before[0] * _backwards(after[0]), before[1] + _backwards(after[1]))


def _others_rule(g: Value, out: Value, x: Value) -> Value:
    def earlier(g: Value, x: Value) -> Value:  # the terms in which the element of g comes first
        return _delayed(RECURRENCE(x, g * _before(x)), 0) * _backwards(_before(_backwards(x)))

    return earlier(g, x) + _backwards(earlier(_backwards(g), _backwards(x)))


PRODUCT_OF_OTHERS = Op("product_of_others", _in_range(_others, _careful_others), (_others_rule,))
PROD = Op(
    "prod",
    _in_range(lambda x: np.multiply.reduce(x, -1, x.dtype), lambda x: _careful_cumprod(x)[..., -1].copy()),
    (lambda g, out, x: RESHAPE(g, shape=(*g.shape, 1)) * PRODUCT_OF_OTHERS(x),),
)


def _argsort(x: Array, descending: bool) -> Array:
    """Equal elements keep their order, and NaN counts as the largest."""
    if descending:
        return x.shape[-1] - 1 - _argsort(x[..., ::-1], False)[..., ::-1]
    if x.shape[-1] < 256 or x.itemsize < 4:
        return np.argsort(x, kind="stable")
    # NumPy's unstable sort is several times as fast. A second one, of integers, puts the ties in order.
    order = np.argsort(x)
    values = np.take_along_axis(x, order, -1)
    rises = (values[..., 1:] != values[..., :-1]) & (values[..., :-1] == values[..., :-1])
    if rises.all():
        return order
    order[..., 1:] += np.cumsum(rises, -1) << 32
    return np.sort(order) & 0xFFFFFFFF


def _top(x: Array, k: int, descending: bool) -> Array:
    """The first k of `_argsort`, without sorting the rest."""
    size = x.shape[-1]
    if not 0 < 4 * k <= size:
        return _argsort(x, descending)[..., :k].copy()
    rows = x.reshape(-1, size)
    cut = size - k if descending else k - 1
    chosen = np.sort(np.argpartition(rows, cut)[:, slice(cut, None) if descending else slice(k)])
    chosen = np.take_along_axis(chosen, _argsort(np.take_along_axis(rows, chosen, -1), descending), -1)
    last = np.take_along_axis(rows, chosen[:, -1:], -1)
    # Where elements tie for the last place, the partition may not have chosen the earliest.
    tied = np.count_nonzero(~(rows < last) if descending else ~(rows > last), -1) > k
    chosen[tied] = _argsort(rows[tied], descending)[:, :k]
    return chosen.reshape(*x.shape[:-1], k)


ARGSORT = Op("argsort", _argsort)
TOP = Op("topk", _top)


def _along(op: Op, input: Tensor, dim: int, **options: int) -> Tensor:
    if axis_of(op.name, dim, input.ndim) == input.ndim - 1:
        return apply(op, input, **options)
    if input.ndim == 0:
        return apply(RESHAPE, apply(op, flatten(input), **options), shape=())
    return clone(transpose(apply(op, transpose(input, dim, -1), **options), dim, -1))


@numpy_names
def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running sum along `dim`."""
    return _along(CUMSUM, accumulator(input, dtype), dim)


@numpy_names
def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running product along `dim`."""
    return in_float32(_along)(CUMPROD, accumulator(input, dtype), dim)


@numpy_names
def prod(input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The product along `dim`, or of everything."""
    input = accumulator(input, dtype)
    if dim is None or input.ndim == 0:
        axis_of("prod", dim or 0, input.ndim)
        result = apply_in_float32(PROD, flatten(input))
        return apply(RESHAPE, result, shape=(1,) * input.ndim) if keepdim else result
    result = apply_in_float32(PROD, input.movedim(dim, -1))
    return unsqueeze(result, dim) if keepdim else result


@numpy_names
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    """The positions that sort `input` along `dim`. The sort is always stable."""
    return _along(ARGSORT, input, dim, descending=descending)


@numpy_names
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> ValuesAndIndices:
    """The elements in order along `dim`, and where they came from. The sort is always stable."""
    indices = argsort(input, dim, descending)
    return ValuesAndIndices(gather(input, dim, indices), indices)


@numpy_names
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> ValuesAndIndices:
    """The `k` largest (or smallest) elements along `dim`, in order, and where they came from."""
    size = (input.shape or (1,))[axis_of("topk", dim, input.ndim)]
    if not 0 <= k <= size:
        raise OutOfRangeError(f"topk: k={k} does not fit dim {dim} of shape {input.shape}")
    indices = _along(TOP, input, dim, k=as_int(k) if input.ndim else 1, descending=largest)
    return ValuesAndIndices(gather(input, dim, indices), indices)
