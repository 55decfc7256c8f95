"""Powers, exponentials, trigonometry and the other functions of calculus, element by element.

To add one, write it with `function`, as HYPOT is, and pass it to `public`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ..engine.dispatch import apply, binary, promote_and_apply, unary
from ..engine.graph import Array
from ..engine.op import Op, Rule, Value
from ..engine.primitives import KEEP
from ..engine.promotion import TensorLike, as_operand, result_dtype
from ..engine.tensor import Tensor
from .elementwise import ABS, ISFINITE, MAXIMUM, MINIMUM, WHERE, elementwise, flat
from .precision import in_float32

_Public = TypeVar("_Public", bound=Callable[..., Tensor])
PUBLIC: list[str] = []
# Checkers cannot see the list grow. Without one they export every name here, so import none that the package has.
if not TYPE_CHECKING:
    __all__ = PUBLIC


def public(function: _Public) -> _Public:
    """Make it `tinygrad_lite.name(x)`, `x.name()` and, in place, `x.name_()`."""
    PUBLIC.append(function.__name__)
    return function


def function(name: str, forward: Callable[..., Value], *rules: Rule, **details: Any) -> Op:
    """A function of real numbers. Its forward uses other ops, which gives it a kernel and a form in ONNX."""
    return elementwise(name, forward, *rules, floating=True, composed=True, **details)


def basic(name: str, forward: Callable[..., Array], *rules: Rule, **details: Any) -> Op:
    """One that other ops cannot express. Its forward is NumPy's, and kernels call the scalar function of its name."""
    arguments = ", ".join(f"{{{position}}}" for position in range(len(rules)))
    return elementwise(name, forward, *rules, floating=True, **{"scalar": f"{name}({arguments})", **details})


def _from_scipy(name: str) -> Callable[..., Array]:
    def forward(x: Array, **options: int) -> Array:
        import scipy.special

        return np.asarray(getattr(scipy.special, name)(*options.values(), x), x.dtype)

    return forward


EXP = basic("exp", np.exp, lambda g, out, x: g * out)
EXPM1 = basic("expm1", np.expm1, lambda g, out, x: g * EXP(x))
LOG = basic("log", np.log, lambda g, out, x: g / x)
LOG1P = basic("log1p", np.log1p, lambda g, out, x: g / (1 + x))
LOG2 = basic("log2", np.log2, lambda g, out, x: g / (x * math.log(2)))
LOG10 = basic("log10", np.log10, lambda g, out, x: g / (x * math.log(10)))
SQRT = basic("sqrt", np.sqrt, lambda g, out, x: g / (2 * out))

SIN: Op = basic("sin", np.sin, lambda g, out, x: g * COS(x))
COS: Op = basic("cos", np.cos, lambda g, out, x: -g * SIN(x))
TAN = basic("tan", np.tan, lambda g, out, x: g * (1 + out * out))
ASIN = basic("asin", np.arcsin, lambda g, out, x: g / SQRT(1 - x * x))
ACOS = basic("acos", np.arccos, lambda g, out, x: -g / SQRT(1 - x * x))
ATAN = basic("atan", np.arctan, lambda g, out, x: g / (1 + x * x))


def _hypot(a: Value, b: Value) -> Value:
    """√(a² + b²), without the squares, which could overflow."""
    large, small = MAXIMUM(ABS(a), ABS(b)), MINIMUM(ABS(a), ABS(b))
    ratio = WHERE(small == large, small.dtype.type(1), small / large)
    return large * SQRT(1 + ratio * ratio)


def _per_radius(x: Value, radius: Value) -> Value:
    """`x / radius`, but 0 at the origin."""
    return x / (radius + (radius == 0))


HYPOT = function(
    "hypot", _hypot, lambda g, out, a, b: g * _per_radius(a, out), lambda g, out, a, b: g * _per_radius(b, out)
)


def _per_squared_radius(x: Value, y: Value) -> Value:
    radius = HYPOT(x, y)
    return _per_radius(_per_radius(x, radius), radius)


ATAN2 = basic(
    "atan2",
    np.arctan2,
    lambda g, out, y, x: g * _per_squared_radius(x, y),
    lambda g, out, y, x: -g * _per_squared_radius(y, x),
)

SINH: Op = basic("sinh", np.sinh, lambda g, out, x: g * COSH(x))
COSH: Op = basic("cosh", np.cosh, lambda g, out, x: g * SINH(x))
TANH = basic("tanh", np.tanh, lambda g, out, x: g * (1 - out * out))
ASINH = basic("asinh", np.arcsinh, lambda g, out, x: g / HYPOT(x, x.dtype.type(1)))
ACOSH = basic("acosh", np.arccosh, lambda g, out, x: g / (SQRT(x - 1) * SQRT(x + 1)))
ATANH = basic("atanh", np.arctanh, lambda g, out, x: g / (1 - x * x))

ERF = basic("erf", _from_scipy("erf"), lambda g, out, x: g * (2 / math.sqrt(math.pi)) * EXP(-x * x))
ERFINV = basic(
    "erfinv", _from_scipy("erfinv"), lambda g, out, x: g * (math.sqrt(math.pi) / 2) * EXP(out * out), scalar=None
)


def _lgamma(x: Array) -> Array:
    return _from_scipy("gammaln")(np.where(np.isinf(x), np.inf, x))  # SciPy would give -inf for -inf


LGAMMA = basic("lgamma", _lgamma, lambda g, out, x: g * DIGAMMA(x), scalar=None)
DIGAMMA: Op = basic("digamma", _from_scipy("digamma"), lambda g, out, x: g * POLYGAMMA(x, n=1), scalar=None)
POLYGAMMA: Op = basic(
    "polygamma", _from_scipy("polygamma"), lambda g, out, x, n: g * POLYGAMMA(x, n=n + 1), scalar=None
)

# A primitive because of its rule: the chain rule through the forward would give inf / inf for a very negative x.
SIGMOID = function("sigmoid", lambda x: 1 / (1 + EXP(-x)), lambda g, out, x: g * out * (1 - out))


def _gap(a: Value, b: Value) -> Value:
    """a - b, but 0 for two equal infinities."""
    return KEEP(a - b, (a != b) | ISFINITE(a))


LOGADDEXP = function(
    "logaddexp",
    lambda a, b: MAXIMUM(a, b) + LOG1P(EXP(-ABS(_gap(a, b)))),
    lambda g, out, a, b: g * SIGMOID(_gap(a, b)),
    lambda g, out, a, b: g * SIGMOID(_gap(b, a)),
)

# 0 ** 0 is 1 along either axis, so both derivatives are 0 there, where the formulas alone give 0 * inf.
POW: Op = elementwise(
    "pow",
    np.power,
    lambda g, out, a, b: g * (b * POW(a, KEEP(b - 1, (a != 0) | (b != 0)))),
    lambda g, out, a, b: g * out * LOG(a + ((a == 0) & (b >= 0))),
    formula="{0} ** {1}",
    widens=True,
    scalar="pow({0}, {1})",
    hint="an integer cannot be raised to a negative power; use .float()",
)


def _power(x: Value, exponent: float) -> Value:
    """The common powers, many times as fast as the general one."""
    if exponent in (1, 2, 3):
        return x if exponent == 1 else x * x if exponent == 2 else x * x * x
    if exponent in (0.5, 1.5):
        return SQRT(x) if exponent == 0.5 else x * SQRT(x)
    if exponent in (-0.5, -1, -1.5, -2):
        return 1 / _power(x, -exponent)
    return POW(x, x.dtype.type(exponent))


def _power_rule(g: Value, out: Value, x: Value, exponent: float) -> Value:
    return g * (exponent * POWER(x, exponent=exponent - 1)) if exponent else flat(g, out)


POWER: Op = function("power", _power, _power_rule, formula="{0} ** {exponent}")

exp, expm1, sqrt = public(unary(EXP)), public(unary(EXPM1)), public(unary(SQRT))
log, log1p, log2, log10 = public(unary(LOG)), public(unary(LOG1P)), public(unary(LOG2)), public(unary(LOG10))
sin, cos, tan = public(unary(SIN)), public(unary(COS)), public(unary(TAN))
asin, acos, atan = public(unary(ASIN)), public(unary(ACOS)), public(unary(ATAN))
sinh, cosh, tanh = public(unary(SINH)), public(unary(COSH)), public(unary(TANH))
asinh, acosh, atanh = public(unary(ASINH)), public(unary(ACOSH)), public(unary(ATANH))
erf, erfinv, sigmoid = public(unary(ERF)), public(unary(ERFINV)), public(unary(SIGMOID))
lgamma, digamma = public(unary(LGAMMA)), public(unary(DIGAMMA))
atan2, hypot, logaddexp = public(binary(ATAN2)), public(binary(HYPOT)), public(binary(LOGADDEXP))


@public
@in_float32
def pow(input: TensorLike, exponent: TensorLike) -> Tensor:
    """`input ** exponent`."""
    if type(exponent) in (int, float) and isinstance(input, Tensor) and input.dtype.kind == "f":
        return apply(POWER, input, exponent=exponent)
    return as_operand(promote_and_apply(POW, (input, exponent)), result_dtype("pow", (input, exponent)))


@public
def rsqrt(input: Tensor) -> Tensor:
    """`1 / sqrt(input)`."""
    return promote_and_apply(POWER, (input,), {"exponent": -0.5})


@public
def exp2(input: Tensor) -> Tensor:
    """`2 ** input`."""
    return pow(2.0, input)
