"""Arithmetic, comparisons and selection, element by element.

Operands broadcast. A rule returns a gradient in the result's shape, and the engine sums it to the input's.
"""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable
from typing import Any, Literal, overload

import numpy as np

from ..engine.dispatch import apply, binary, promote_and_apply, unary
from ..engine.dtypes import DType, boolean
from ..engine.errors import DTypeError, ShapeError
from ..engine.graph import Array
from ..engine.op import Kind, Op, Rule, Value
from ..engine.primitives import ADD, KEEP, zeros
from ..engine.promotion import TensorLike, as_operand, result_dtype
from ..engine.tensor import Tensor
from .checks import REQUIRE
from .precision import in_float32, seen_finite


def elementwise(name: str, forward: Callable[..., Any], *rules: Rule | None, **details: Any) -> Op:
    return Op(name, forward, rules, Kind.ELEMENTWISE, **details)


def infix(name: str, forward: Callable[..., Any], sign: str, *rules: Rule, **details: Any) -> Op:
    """An op that Python writes as `a <sign> b`."""
    text = f"{{0}} {sign} {{1}}"
    return elementwise(name, forward, *rules, formula=text, scalar=text, widens=True, **details)


def flat(g: Value, out: Value, *inputs: Value, **options: Any) -> Value:
    """The rule of a step function."""
    return zeros(g.shape, like=g)


NEG = elementwise("neg", operator.neg, lambda g, out, x: -g, formula="-{0}", scalar="-{0}", reads_values=False)
SUB = infix("sub", operator.sub, "-", lambda g, out, a, b: g, lambda g, out, a, b: -g, reads_values=False)
MUL = infix("mul", operator.mul, "*", lambda g, out, a, b: g * b, lambda g, out, a, b: g * a)
DIV = infix("div", operator.truediv, "/", lambda g, out, a, b: g / b, lambda g, out, a, b: -g * out / b, floating=True)

EQ = infix("eq", operator.eq, "==")
NE = infix("ne", operator.ne, "!=")
LT = infix("lt", operator.lt, "<")
LE = infix("le", operator.le, "<=")
GT = infix("gt", operator.gt, ">")
GE = infix("ge", operator.ge, ">=")
AND = infix("bitwise_and", operator.and_, "&")
OR = infix("bitwise_or", operator.or_, "|")
XOR = infix("bitwise_xor", operator.xor, "^")
NOT = elementwise("bitwise_not", operator.invert, formula="~{0}", scalar="~{0}")
ISFINITE = elementwise("isfinite", np.isfinite, scalar="{0} - {0} == 0")

WHERE = elementwise(
    "where",
    np.where,
    None,
    lambda g, out, condition, a, b: KEEP(g, condition),
    lambda g, out, condition, a, b: KEEP(g, ~condition),
    scalar="{1} if {0} else {2}",
    promotes=(1, None),
    selects=True,
)


def _at_least(x: Array, low: Array) -> Array:
    # With one bound for many floats, `clip` is several times as fast as `maximum`.
    return x.clip(low, np.inf) if x.size > 4096 and x.dtype.kind == "f" and not np.ndim(low) else np.maximum(x, low)


def _at_most(x: Array, high: Array) -> Array:
    return x.clip(-np.inf, high) if x.size > 4096 and x.dtype.kind == "f" and not np.ndim(high) else np.minimum(x, high)


def _relu(x: Array) -> Array:
    if x.ndim == 0:  # on one number, a NumPy function costs far more than the work
        return x.dtype.type(0) if x <= 0 else x
    return _at_least(x, x.dtype.type(0))


RELU = elementwise(
    "relu",
    _relu,
    lambda g, out, x: KEEP(g, out != 0),
    scalar="zero if {0} <= zero else {0}",
)

LARGER = "{0} if ({0} > {1}) | ({0} != {0}) else {1}"  # NaN wins, as in NumPy
SMALLER = "{0} if ({0} < {1}) | ({0} != {0}) else {1}"


def _share(g: Value, loses: Value, ties: Value) -> Value:
    return WHERE(ties, g / 2, KEEP(g, ~loses))


# At a tie `maximum` and `minimum` split the gradient evenly, and the clamps give it all to x.
MAXIMUM = elementwise(
    "maximum",
    np.maximum,
    lambda g, out, a, b: _share(g, a < b, a == b),
    lambda g, out, a, b: _share(g, b < a, a == b),
    scalar=LARGER,
)
MINIMUM = elementwise(
    "minimum",
    np.minimum,
    lambda g, out, a, b: _share(g, a > b, a == b),
    lambda g, out, a, b: _share(g, b > a, a == b),
    scalar=SMALLER,
)
CLAMP_MIN = elementwise(
    "clamp_min",
    _at_least,
    lambda g, out, x, low: KEEP(g, x >= low),
    lambda g, out, x, low: KEEP(g, x < low),
    scalar=LARGER,
)
CLAMP_MAX = elementwise(
    "clamp_max",
    _at_most,
    lambda g, out, x, high: KEEP(g, x <= high),
    lambda g, out, x, high: KEEP(g, x > high),
    scalar=SMALLER,
)


NAN_TO_NUM = elementwise("nan_to_num", np.nan_to_num, lambda g, out, x, **_: KEEP(g, ISFINITE(x)), selects=True)
# As in PyTorch, the result follows the first input.
NEXTAFTER = elementwise("nextafter", np.nextafter, lambda g, out, x, toward: g * (x != toward), None, floating=True)


def _unless_whole(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda x: function(x) if x.dtype.kind == "f" else x


def _sign(x: Array) -> Array:
    return ((x > 0).view(np.int8) - (x < 0).view(np.int8)).astype(x.dtype)  # np.sign would keep a NaN


SIGN = elementwise("sign", _sign, flat, scalar="int({0} > 0) - int({0} < 0)")
ABS = elementwise("abs", np.abs, lambda g, out, x: g * SIGN(x), scalar="abs({0})")
FLOOR = elementwise("floor", _unless_whole(np.floor), flat, scalar="floor({0})")
CEIL = elementwise("ceil", _unless_whole(np.ceil), flat, scalar="ceil({0})")
TRUNC = elementwise("trunc", _unless_whole(np.trunc), flat, scalar="trunc({0})")
ROUND = elementwise("round", _unless_whole(np.rint), flat, scalar="rint({0})")


def _dividing(function: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    def forward(a: Array, b: Array) -> Array:
        if b.dtype.kind != "f" and not b.all():
            raise ZeroDivisionError("integer division by zero")
        return function(a, b)

    return forward


FLOOR_DIVIDE = elementwise("floor_divide", _dividing(np.floor_divide), flat, flat, formula="{0} // {1}", widens=True)
TRUNC_DIVIDE = elementwise("trunc_divide", lambda a, b: TRUNC(a / b), flat, flat, composed=True)
REMAINDER = elementwise(
    "remainder",
    _dividing(np.remainder),
    lambda g, out, a, b: g,
    lambda g, out, a, b: -g * (a // b),
    formula="{0} % {1}",
    widens=True,
)
FMOD = elementwise(
    "fmod", _dividing(np.fmod), lambda g, out, a, b: g, lambda g, out, a, b: -g * ROUND((a - out) / b), widens=True
)


def _lerp(a: Value, b: Value, weight: Value) -> Value:
    gap = b - a
    near = a + gap * weight  # exact where a equals b, but the gap can overflow
    return near if seen_finite(gap) else WHERE(ISFINITE(gap), near, a * (1 - weight) + b * weight)


LERP = elementwise(
    "lerp",
    _lerp,
    lambda g, out, a, b, weight: g * (1 - weight),
    lambda g, out, a, b, weight: g * weight,
    lambda g, out, a, b, weight: g * (b - a),
    floating=True,
    composed=True,
)

plus, minus, mul, true_divide = binary(ADD), binary(SUB), binary(MUL), binary(DIV)
eq, ne, lt, le, gt, ge = binary(EQ), binary(NE), binary(LT), binary(LE), binary(GT), binary(GE)
bitwise_and, bitwise_or, bitwise_xor = binary(AND), binary(OR), binary(XOR)
_larger, _smaller = binary(MAXIMUM), binary(MINIMUM)
floor_divide, remainder, fmod = binary(FLOOR_DIVIDE), binary(REMAINDER), binary(FMOD)
neg, abs, sign, relu, isfinite = unary(NEG), unary(ABS), unary(SIGN), unary(RELU), unary(ISFINITE)
floor, ceil, trunc = unary(FLOOR), unary(CEIL), unary(TRUNC)


@in_float32
def _with_scaled(combine: Callable[..., Tensor], input: TensorLike, alpha: Any, other: TensorLike) -> Tensor:
    return combine(input, other * alpha)


def add(input: TensorLike, other: TensorLike, *old: Tensor, alpha: float | None = None) -> Tensor:
    """`input + alpha * other`. Older PyTorch code writes `add(input, alpha, other)`."""
    if old:
        return _with_scaled(plus, input, other, *old)
    return plus(input, other) if alpha is None else _with_scaled(plus, input, alpha, other)


def sub(input: TensorLike, other: TensorLike, *old: Tensor, alpha: float | None = None) -> Tensor:
    """`input - alpha * other`."""
    if old:
        return _with_scaled(minus, input, other, *old)
    return minus(input, other) if alpha is None else _with_scaled(minus, input, alpha, other)


def div(input: TensorLike, other: TensorLike, *, rounding_mode: Literal["floor", "trunc"] | None = None) -> Tensor:
    """`input / other`, or that rounded down ("floor") or toward zero ("trunc")."""
    if rounding_mode is None:
        return true_divide(input, other)
    if rounding_mode == "floor":
        return floor_divide(input, other)
    if rounding_mode != "trunc":
        raise ValueError(f"div: rounding_mode must be None, 'floor' or 'trunc', not {rounding_mode!r}")
    if result_dtype("div", (input, other)).kind == "f":
        return promote_and_apply(TRUNC_DIVIDE, (input, other))
    return floor_divide(minus(input, fmod(input, other)), other)


@in_float32
def addcmul(input: Tensor, tensor1: TensorLike, tensor2: Tensor, *old: Tensor, value: float | None = None) -> Tensor:
    """`input + value * tensor1 * tensor2`. Older PyTorch code writes `addcmul(input, value, tensor1, tensor2)`."""
    return plus(input, mul(*_scaled_pair(value, tensor1, tensor2, *old)))


@in_float32
def addcdiv(input: Tensor, tensor1: TensorLike, tensor2: Tensor, *old: Tensor, value: float | None = None) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    return plus(input, true_divide(*_scaled_pair(value, tensor1, tensor2, *old)))


def _scaled_pair(value: float | None, *given: TensorLike) -> tuple[TensorLike, TensorLike]:
    """The last two operands, with the value already in the first, since a small one may keep their product in range."""
    if len(given) == 2 and value is None:
        return given
    factor, first, second = given if value is None else (value, *given)
    return mul(first, factor), second


def lerp(input: Tensor, end: Tensor, weight: TensorLike) -> Tensor:
    """The point `weight` of the way from `input` to `end`."""
    return promote_and_apply(LERP, (input, end, weight))


def square(input: Tensor) -> Tensor:
    """`input * input`."""
    return input**2


def reciprocal(input: Tensor) -> Tensor:
    """`1 / input`."""
    return true_divide(1, input)


@in_float32
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """The nearest value with that many decimals. Halves go to the even neighbour."""
    if decimals == 0:
        return apply(ROUND, input)
    scale = 10.0 ** max(decimals, -decimals)
    if decimals < 0:
        return round(input / scale) * scale
    scaled = input * scale  # if that overflows, the number has no such decimals to round
    return where(isfinite(scaled), round(scaled) / scale, input.detach())


def frac(input: Tensor) -> Tensor:
    """The part after the decimal point, with the sign of `input`."""
    return input - trunc(input)


def nextafter(input: Tensor, other: TensorLike) -> Tensor:
    """The float next to each element, on the side of `other`."""
    return promote_and_apply(NEXTAFTER, (input, other))


def clamp(input: Tensor, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
    """`input`, raised to at least `min` and then lowered to at most `max`."""
    if min is None and max is None:
        raise ValueError("clamp needs min, max or both")
    raised = input if min is None else clamp_min(input, min)
    return raised if max is None else clamp_max(raised, max)


def clamp_min(input: Tensor, min: TensorLike) -> Tensor:
    """`input`, raised to at least `min`."""
    return promote_and_apply(CLAMP_MIN, (input, _limit(min, input, is_upper=False)))


def clamp_max(input: Tensor, max: TensorLike) -> Tensor:
    """`input`, lowered to at most `max`."""
    return promote_and_apply(CLAMP_MAX, (input, _limit(max, input, is_upper=True)))


def maximum(input: TensorLike, other: TensorLike) -> Tensor:
    """The larger of the two, element by element."""
    return _larger(_limit(input, other, is_upper=False), _limit(other, input, is_upper=False))


def minimum(input: TensorLike, other: TensorLike) -> Tensor:
    """The smaller of the two, element by element."""
    return _smaller(_limit(input, other, is_upper=True), _limit(other, input, is_upper=True))


def _limit(limit: TensorLike, input: TensorLike, is_upper: bool) -> TensorLike:
    """A single integer takes the dtype of the tensor that it limits, and must not wrap around on the way.

    For uint8, "at most 300" is "at most 255". "At least 300" has no answer.
    """
    if not isinstance(input, Tensor) or input.dtype.kind not in "iu":
        return limit
    dtype = result_dtype("clamp", (input, limit))
    if dtype.kind == "f":
        return limit
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if isinstance(limit, int | np.integer):
        return builtins.min(int(limit), high) if is_upper else builtins.max(int(limit), low)
    if not isinstance(limit, Tensor) or np.can_cast(limit.dtype, dtype):
        return limit
    return _fitting(_smaller(limit.long(), high) if is_upper else _larger(limit.long(), low), dtype)


def _fitting(value: TensorLike, dtype: DType) -> Tensor:
    """`value` in another dtype. An integer that does not fit is an error, where a plain conversion would wrap it."""
    if (
        isinstance(value, Tensor)
        and {value.dtype.kind, dtype.kind} <= {"i", "u"}
        and not np.can_cast(value.dtype, dtype)
    ):
        fits = (value >= np.iinfo(dtype).min) & (value <= np.iinfo(dtype).max)
        value = apply(
            REQUIRE, value, fits, message=f"{{}} does not fit in {dtype}; convert the tensor to a wider dtype"
        )
    return as_operand(value, dtype)


def _condition(name: str, condition: TensorLike) -> Tensor:
    dtype = result_dtype(name, (condition,))
    if dtype != boolean:
        raise DTypeError(f"{name} needs a bool condition, not {dtype}; compare, as in `mask != 0`")
    return as_operand(condition, boolean)


@overload
def where(condition: TensorLike) -> tuple[Tensor, ...]: ...
@overload
def where(condition: TensorLike, input: TensorLike, other: TensorLike) -> Tensor: ...
def where(condition: TensorLike, input: TensorLike | None = None, other: TensorLike | None = None) -> Any:
    """`input` where the condition holds, `other` elsewhere. What is not chosen gets no gradient at all.

    With only a condition, the indices at which it holds.
    """
    if input is None and other is None:
        return as_operand(condition, boolean).nonzero(as_tuple=True)
    return promote_and_apply(WHERE, (_condition("where", condition), input, other))


def masked_fill(input: Tensor, mask: TensorLike, value: TensorLike) -> Tensor:
    """`input` with `value` wherever `mask` is true."""
    if isinstance(value, Tensor) and value.ndim:
        raise ShapeError(f"masked_fill takes one value, not a tensor of shape {value.shape}; use where")
    return apply(WHERE, _condition("masked_fill", mask), _fitting(value, input.dtype), input)


def bitwise_not(input: Tensor) -> Tensor:
    """`~input`."""
    return apply(NOT, input)


def logical_not(input: Tensor) -> Tensor:
    """True where `input` is zero."""
    return bitwise_not(as_operand(input, boolean))


def logical_and(input: Tensor, other: Tensor) -> Tensor:
    """True where both are non-zero."""
    return bitwise_and(as_operand(input, boolean), as_operand(other, boolean))


def logical_or(input: Tensor, other: Tensor) -> Tensor:
    """True where either is non-zero."""
    return bitwise_or(as_operand(input, boolean), as_operand(other, boolean))


def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    """True where exactly one is non-zero."""
    return bitwise_xor(as_operand(input, boolean), as_operand(other, boolean))


def isnan(input: Tensor) -> Tensor:
    """True where `input` is NaN, the only value that differs from itself."""
    return ne(input, input)


def isinf(input: Tensor) -> Tensor:
    """True where `input` is inf or -inf."""
    return eq(abs(input), float("inf"))


def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """`input` with NaN, inf and -inf replaced; by default with 0 and the dtype's largest and smallest values."""
    if input.dtype.kind != "f":
        return input.clone()
    return apply(NAN_TO_NUM, input, nan=0.0 if nan is None else nan, posinf=posinf, neginf=neginf)


@in_float32
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """True where `|input - other| <= atol + rtol * |other|`."""
    if rtol < 0 or atol < 0:
        raise ValueError(f"isclose: tolerances cannot be negative, as in rtol={rtol}, atol={atol}")
    gap = abs(minus(input if input.dtype.kind == "f" else input.double(), other))
    close = eq(input, other) | (isfinite(gap) & le(gap, atol + rtol * abs(other)))
    return close | (isnan(input) & isnan(other)) if equal_nan else close


def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the two have the same shape and elements."""
    return input.shape == other.shape and bool(eq(input, other).all())
