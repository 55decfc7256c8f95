"""The table of Tensor's operators and methods. Each is a function from another file of `ops/`."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import numpy as np

from ..engine import dtypes, grads, views
from ..engine.dispatch import promote_and_apply
from ..engine.op import Op, Operand, Options
from ..engine.promotion import TensorLike
from ..engine.tensor import Tensor, wrap
from . import (
    arguments,
    arrays,
    convert,
    copies,
    create,
    factors,
    index,
    inplace,
    interop,
    linalg,
    products,
    random,
    reduce,
    scan,
    shape,
    statistics,
    subscript,
)
from . import compositions as more
from . import elementwise as ew
from . import functions as fn
from .inplace import in_place

Binary = Callable[[Any, Any], Tensor]


def _swapped(function: Binary) -> Callable[[Any, TensorLike], Tensor]:
    return lambda self, other: function(other, self)


def _comparison(function: Binary) -> Callable[[Any, object], Tensor]:
    """`x == None` is False, as for any object."""
    known = (Tensor, int, float, np.ndarray, np.generic, list)
    return lambda self, other: function(self, other) if isinstance(other, known) else NotImplemented


class Methods(Operand):
    """Type checkers see this as Tensor's base class. At run time its contents are copied to Tensor."""

    if TYPE_CHECKING:  # without a `def`, mypy takes `Tensor(...)` and `isinstance(x, Tensor)` for Any

        def __init__(self, *data: Any, requires_grad: builtins.bool = False) -> None: ...
    else:
        __init__ = convert.initialize

    backward, detach = grads.backward, views.detach

    __add__, __radd__, __iadd__ = ew.plus, _swapped(ew.plus), in_place(ew.plus)
    __sub__, __rsub__, __isub__ = ew.minus, _swapped(ew.minus), in_place(ew.minus)
    __mul__, __rmul__, __imul__ = ew.mul, _swapped(ew.mul), in_place(ew.mul)
    __truediv__, __rtruediv__ = ew.true_divide, _swapped(ew.true_divide)
    __floordiv__, __rfloordiv__ = ew.floor_divide, _swapped(ew.floor_divide)
    __itruediv__, __ifloordiv__ = in_place(ew.div), in_place(ew.floor_divide)
    __mod__, __rmod__, __imod__ = ew.remainder, _swapped(ew.remainder), in_place(ew.remainder)
    __pow__, __rpow__, __ipow__ = fn.pow, _swapped(fn.pow), in_place(fn.pow)
    __matmul__, __rmatmul__ = products.matmul, _swapped(products.matmul)
    __and__, __rand__, __iand__ = ew.bitwise_and, _swapped(ew.bitwise_and), in_place(ew.bitwise_and)
    __or__, __ror__, __ior__ = ew.bitwise_or, _swapped(ew.bitwise_or), in_place(ew.bitwise_or)
    __xor__, __rxor__, __ixor__ = ew.bitwise_xor, _swapped(ew.bitwise_xor), in_place(ew.bitwise_xor)
    __neg__, __abs__, __invert__ = ew.neg, ew.abs, ew.bitwise_not
    __eq__: ClassVar[Callable[[Any, object], Tensor]] = _comparison(ew.eq)  # type: ignore[assignment]
    __ne__: ClassVar[Callable[[Any, object], Tensor]] = _comparison(ew.ne)  # type: ignore[assignment]
    __hash__ = object.__hash__
    __lt__, __le__, __gt__, __ge__ = ew.lt, ew.le, ew.gt, ew.ge
    __getitem__, __setitem__ = subscript.getitem, subscript.setitem
    __len__, __iter__, __bool__, __index__ = convert.length, convert.iterate, convert.truth, convert.index
    __repr__, __format__ = convert.represent, convert.formatted
    __array__, __array_ufunc__, __dlpack__ = arrays.for_numpy, interop.array_ufunc, arrays.dlpack
    __array_function__ = interop.array_function
    __reduce__, __copy__, __deepcopy__ = convert.reduce_for_pickle, copies.shallow_copy, copies.deepcopy

    add, sub, mul, div, true_divide = ew.add, ew.sub, ew.mul, ew.div, ew.true_divide
    floor_divide, remainder, fmod, neg, abs = ew.floor_divide, ew.remainder, ew.fmod, ew.neg, ew.abs
    sign, relu, floor, ceil, trunc, round = ew.sign, ew.relu, ew.floor, ew.ceil, ew.trunc, ew.round
    frac, square, reciprocal, addcmul, addcdiv = ew.frac, ew.square, ew.reciprocal, ew.addcmul, ew.addcdiv
    lerp, maximum, minimum, clamp, clamp_min = ew.lerp, ew.maximum, ew.minimum, ew.clamp, ew.clamp_min
    clamp_max, masked_fill, nan_to_num, eq, ne = ew.clamp_max, ew.masked_fill, ew.nan_to_num, ew.eq, ew.ne
    lt, le, gt, ge, bitwise_and, bitwise_or = ew.lt, ew.le, ew.gt, ew.ge, ew.bitwise_and, ew.bitwise_or
    bitwise_xor, bitwise_not, logical_and = ew.bitwise_xor, ew.bitwise_not, ew.logical_and
    logical_or, logical_xor, logical_not, isnan = ew.logical_or, ew.logical_xor, ew.logical_not, ew.isnan
    isinf, isfinite, isclose, allclose, equal = ew.isinf, ew.isfinite, ew.isclose, ew.allclose, ew.equal

    pow, exp, exp2, expm1, log, log1p, log2 = fn.pow, fn.exp, fn.exp2, fn.expm1, fn.log, fn.log1p, fn.log2
    log10, sqrt, rsqrt, sin, cos, tan, asin = fn.log10, fn.sqrt, fn.rsqrt, fn.sin, fn.cos, fn.tan, fn.asin
    acos, atan, atan2, sinh, cosh, tanh = fn.acos, fn.atan, fn.atan2, fn.sinh, fn.cosh, fn.tanh
    asinh, acosh, atanh, erf, lgamma, digamma = fn.asinh, fn.acosh, fn.atanh, fn.erf, fn.lgamma, fn.digamma
    sigmoid, logaddexp, hypot, erfinv = fn.sigmoid, fn.logaddexp, fn.hypot, fn.erfinv

    sum, mean, var, std, amax = reduce.sum, reduce.mean, reduce.var, reduce.std, reduce.amax
    amin, argmax, argmin, max, min = reduce.amin, reduce.argmax, reduce.argmin, reduce.max, reduce.min
    all, any, count_nonzero, norm = reduce.all, reduce.any, reduce.count_nonzero, more.norm
    softmax, log_softmax, logsumexp = reduce.softmax, reduce.log_softmax, reduce.logsumexp

    cumsum, cumprod, prod, sort, argsort = scan.cumsum, scan.cumprod, scan.prod, scan.sort, scan.argsort
    topk = scan.topk

    clone, reshape, flatten, unflatten = shape.clone, shape.reshape, shape.flatten, shape.unflatten
    squeeze, unsqueeze, permute, transpose = shape.squeeze, shape.unsqueeze, shape.permute, shape.transpose
    t, movedim, tile, select, narrow = shape.t, shape.movedim, shape.tile, shape.select, shape.narrow
    split, chunk, unbind, flip, roll = shape.split, shape.chunk, shape.unbind, shape.flip, shape.roll
    diagonal, diag, diag_embed, view = shape.diagonal, shape.diag, shape.diag_embed, shape.view
    contiguous, reshape_as, expand = shape.contiguous, shape.reshape_as, shape.expand
    expand_as, repeat = shape.expand_as, shape.repeat

    gather, scatter, scatter_add = index.gather, index.scatter, index.scatter_add
    index_select, index_add, nonzero = index.index_select, index.index_add, index.nonzero
    repeat_interleave, tril, triu = index.repeat_interleave, index.tril, index.triu

    matmul, mm, mv, bmm, dot = products.matmul, products.mm, products.mv, products.bmm, products.dot
    outer, trace = products.outer, products.trace

    ravel, masked_select, argwhere, take_along_dim = more.ravel, more.masked_select, more.argwhere, more.take_along_dim
    nansum, nanmean, median, diff, addmm = more.nansum, more.nanmean, more.median, more.diff, more.addmm
    bincount, unique = more.bincount, more.unique

    histogram, quantile, nextafter = statistics.histogram, statistics.quantile, ew.nextafter
    is_complex, cross, unfold = convert.is_complex, more.cross, more.unfold

    bernoulli, multinomial = random.bernoulli, random.multinomial

    numel, is_floating_point, to, size = convert.numel, convert.is_floating_point, convert.to, convert.size
    item, tolist, numpy = convert.item, convert.tolist, arrays.numpy

    new_tensor, new_full, new_zeros = create.new_tensor, create.new_full, create.new_zeros
    new_ones, new_empty, new = create.new_ones, create.new_empty, convert.new

    copy_, fill_, zero_, fill_diagonal_ = inplace.copy_, inplace.fill_, inplace.zero_, inplace.fill_diagonal_
    uniform_, normal_, bernoulli_ = inplace.uniform_, inplace.normal_, inplace.bernoulli_
    detach_, random_, scatter_, scatter_add_ = inplace.detach_, inplace.random_, inplace.scatter_, inplace.scatter_add_
    index_add_, index_copy_, index_fill_ = inplace.index_add_, inplace.index_copy_, inplace.index_fill_
    index_copy, index_fill = inplace.index_copy, inplace.index_fill

    add_, sub_, mul_, div_ = in_place(add), in_place(sub), in_place(mul), in_place(div)
    remainder_, neg_, abs_, relu_ = in_place(remainder), in_place(neg), in_place(abs), in_place(relu)
    floor_, ceil_, round_ = in_place(floor), in_place(ceil), in_place(round)
    reciprocal_, addcmul_, addcdiv_ = in_place(reciprocal), in_place(addcmul), in_place(addcdiv)
    lerp_, clamp_, clamp_min_ = in_place(lerp), in_place(clamp), in_place(clamp_min)
    clamp_max_, masked_fill_, nan_to_num_ = in_place(clamp_max), in_place(masked_fill), in_place(nan_to_num)
    pow_, exp_, log_, sqrt_ = in_place(pow), in_place(exp), in_place(log), in_place(sqrt)
    sigmoid_, tanh_, tril_, triu_ = in_place(sigmoid), in_place(tanh), in_place(tril), in_place(triu)
    sign_, trunc_, square_, rsqrt_ = in_place(sign), in_place(trunc), in_place(square), in_place(rsqrt)
    sin_, cos_, log1p_, expm1_ = in_place(sin), in_place(cos), in_place(log1p), in_place(expm1)
    fmod_, floor_divide_, erf_, erfinv_ = in_place(fmod), in_place(floor_divide), in_place(erf), in_place(erfinv)
    tan_, asin_, acos_, atan_, atan2_ = in_place(tan), in_place(asin), in_place(acos), in_place(atan), in_place(atan2)
    sinh_, cosh_, asinh_, acosh_ = in_place(sinh), in_place(cosh), in_place(asinh), in_place(acosh)
    atanh_, exp2_, log2_, log10_ = in_place(atanh), in_place(exp2), in_place(log2), in_place(log10)
    lgamma_, digamma_, hypot_, addmm_ = in_place(lgamma), in_place(digamma), in_place(hypot), in_place(addmm)
    squeeze_, unsqueeze_ = inplace.reshaping(squeeze), inplace.reshaping(unsqueeze)
    transpose_, t_ = inplace.reshaping(transpose), inplace.reshaping(t)
    resize, resize_, resize_as_ = reshape, inplace.reshaping(inplace.resize), inplace.resize_as_

    clip, clip_, view_as, broadcast_to, nelement = clamp, clamp_, reshape_as, expand, numel
    multiply, divide, subtract, swapaxes, is_contiguous = mul, div, sub, transpose, shape.is_contiguous
    moveaxis, swapdims, pinverse, ger = movedim, transpose, factors.pinv, outer
    negative, absolute, arcsin, arccos, arctan, arctan2 = neg, abs, asin, acos, atan, atan2
    det, slogdet, logdet, inverse = linalg.det, linalg.slogdet, linalg.logdet, linalg.inv
    device, is_cpu = arguments.device(), True
    is_cuda = is_mps = is_xpu = is_meta = is_sparse = False

    def _apply(self, op: Op, operands: Sequence[Any], options: Options) -> Tensor:
        # In a rule, a NumPy scalar is a constant that already has the right dtype.
        return promote_and_apply(op, [wrap(x) if isinstance(x, np.generic) else x for x in operands], options)

    def __pos__(self: Any) -> Tensor:
        return self  # type: ignore[no-any-return]

    def __float__(self: Any) -> builtins.float:
        return builtins.float(self.item())

    def __int__(self: Any) -> builtins.int:
        return builtins.int(self.item())

    def __contains__(self: Any, value: TensorLike) -> builtins.bool:
        return builtins.bool((self == value).any())

    def __dlpack_device__(self) -> tuple[builtins.int, builtins.int]:
        return (1, 0)  # DLPack's code for the CPU

    @property
    def data(self: Any) -> Tensor:
        """The values without the graph: `.detach()`, but it can be assigned to."""
        return views.detach(self)

    @data.setter
    def data(self: Any, value: Tensor) -> None:
        inplace.set_data(self, value)

    @property
    def T(self: Any) -> Tensor:
        """The dimensions in reverse order."""
        return shape.permute(self, range(self.ndim)[::-1])

    @property
    def mT(self: Any) -> Tensor:
        """The last two dimensions swapped."""
        return shape.transpose(self, -2, -1)

    def dim(self: Any) -> builtins.int:
        """The number of dimensions."""
        return len(self.shape)

    ndimension = dim

    def element_size(self: Any) -> builtins.int:
        """The bytes that one element takes."""
        return builtins.int(self.dtype.itemsize)

    @property
    def nbytes(self: Any) -> builtins.int:
        """The bytes that the elements take."""
        return builtins.int(self.numel() * self.element_size())

    def where(self: Any, condition: Tensor, other: TensorLike) -> Tensor:
        """This tensor where the condition holds, and `other` elsewhere."""
        return ew.where(condition, self, other)

    def cpu(self: Any) -> Tensor:
        """The tensor itself."""
        return convert.to(self, "cpu")

    def get_device(self) -> builtins.int:
        """-1, which means the CPU."""
        return -1

    def pin_memory(self: Any) -> Tensor:
        """The tensor itself: there is no device to pin it for."""
        return convert.to(self, "cpu")

    def to_sparse(self) -> NoReturn:
        """An error: every tensor is dense."""
        raise NotImplementedError("tinygrad_lite has no sparse tensors; keep this one dense")

    def cuda(self: Any, device: object = None, non_blocking: builtins.bool = False) -> Tensor:
        """An error: there is only the CPU."""
        return convert.to(self, "cuda")

    type, type_as = convert.as_type, convert.to
    half, float, double = map(convert.converter, (dtypes.float16, dtypes.float32, dtypes.float64))
    char, short = map(convert.converter, (dtypes.int8, dtypes.int16))
    byte, int, long, bool = map(convert.converter, (dtypes.uint8, dtypes.int32, dtypes.int64, dtypes.boolean))


# The list above tells type checkers of the functions of calculus. A new one works without it.
for _name in fn.PUBLIC:
    setattr(Tensor, _name, getattr(fn, _name))
    setattr(Tensor, f"{_name}_", in_place(getattr(fn, _name)))

for _name, _member in vars(Methods).items():
    if _name not in ("__module__", "__doc__", "__dict__", "__weakref__", "__annotations__"):
        setattr(Tensor, _name, _member)
