"""Powers, exponentials, trigonometry and the other functions of calculus, element by element."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..engine.dispatch import TensorLike, apply, as_operand, binary, promote_and_apply, result_dtype, unary
from ..engine.graph import Array
from ..engine.op import Op, Rule, Value
from ..engine.primitives import KEEP, zeros
from ..engine.tensor import Tensor
from .elementwise import ABS, ISFINITE, MAXIMUM, elementwise


def function(name: str, forward: Callable[..., Any], *rules: Rule, **details: Any) -> Op:
    """A function of real numbers. Kernels call the scalar function of the same name."""
    arguments = ", ".join(f"{{{position}}}" for position in range(len(rules)))
    details.setdefault("scalar", None if details.get("composed") else f"{name}({arguments})")
    return elementwise(name, forward, *rules, floating=True, **details)


def _from_scipy(name: str) -> Callable[..., Array]:
    def forward(x: Array, **options: int) -> Array:
        import scipy.special

        return np.asarray(getattr(scipy.special, name)(*options.values(), x), x.dtype)

    return forward


EXP = function("exp", np.exp, lambda g, out, x: g * out)
EXPM1 = function("expm1", np.expm1, lambda g, out, x: g * EXP(x))
LOG = function("log", np.log, lambda g, out, x: g / x)
LOG1P = function("log1p", np.log1p, lambda g, out, x: g / (1 + x))
LOG2 = function("log2", np.log2, lambda g, out, x: g / (x * math.log(2)))
LOG10 = function("log10", np.log10, lambda g, out, x: g / (x * math.log(10)))
SQRT = function("sqrt", np.sqrt, lambda g, out, x: g / (2 * out))

SIN: Op = function("sin", np.sin, lambda g, out, x: g * COS(x))
COS: Op = function("cos", np.cos, lambda g, out, x: -g * SIN(x))
TAN = function("tan", np.tan, lambda g, out, x: g * (1 + out * out))
ASIN = function("asin", np.arcsin, lambda g, out, x: g / SQRT(1 - x * x))
ACOS = function("acos", np.arccos, lambda g, out, x: -g / SQRT(1 - x * x))
ATAN = function("atan", np.arctan, lambda g, out, x: g / (1 + x * x))


def _squared_radius(y: Value, x: Value) -> Value:
    """1 in place of 0 at the origin, which gives the angle a gradient of 0 there."""
    squares = x * x + y * y
    return squares + (squares == 0)


ATAN2 = function(
    "atan2",
    np.arctan2,
    lambda g, out, y, x: g * x / _squared_radius(y, x),
    lambda g, out, y, x: -g * y / _squared_radius(y, x),
)

SINH: Op = function("sinh", np.sinh, lambda g, out, x: g * COSH(x))
COSH: Op = function("cosh", np.cosh, lambda g, out, x: g * SINH(x))
TANH = function("tanh", np.tanh, lambda g, out, x: g * (1 - out * out))
ASINH = function("asinh", np.arcsinh, lambda g, out, x: g / SQRT(x * x + 1))
ACOSH = function("acosh", np.arccosh, lambda g, out, x: g / SQRT(x * x - 1))
ATANH = function("atanh", np.arctanh, lambda g, out, x: g / (1 - x * x))

ERF = function("erf", _from_scipy("erf"), lambda g, out, x: g * (2 / math.sqrt(math.pi)) * EXP(-x * x))


def _lgamma(x: Array) -> Array:
    return _from_scipy("gammaln")(np.where(np.isinf(x), np.inf, x))  # SciPy would give -inf for -inf


LGAMMA = function("lgamma", _lgamma, lambda g, out, x: g * DIGAMMA(x), scalar=None)
DIGAMMA: Op = function("digamma", _from_scipy("digamma"), lambda g, out, x: g * POLYGAMMA(x, n=1), scalar=None)
POLYGAMMA: Op = function(
    "polygamma", _from_scipy("polygamma"), lambda g, out, x, n: g * POLYGAMMA(x, n=n + 1), scalar=None
)

# A primitive because of its rule: the chain rule through the forward would give inf / inf for a very negative x.
SIGMOID = function("sigmoid", lambda x: 1 / (1 + EXP(-x)), lambda g, out, x: g * out * (1 - out), composed=True)


def _gap(a: Value, b: Value) -> Value:
    """a - b, but 0 for two equal infinities."""
    return KEEP(a - b, (a != b) | ISFINITE(a))


LOGADDEXP = function(
    "logaddexp",
    lambda a, b: MAXIMUM(a, b) + LOG1P(EXP(-ABS(_gap(a, b)))),
    lambda g, out, a, b: g * SIGMOID(_gap(a, b)),
    lambda g, out, a, b: g * SIGMOID(_gap(b, a)),
    composed=True,
)

# 0 ** 0 is 1 along either axis, so both derivatives are 0 there, where the formulas alone give 0 * inf.
POW: Op = elementwise(
    "pow",
    np.power,
    lambda g, out, a, b: g * b * POW(a, KEEP(b - 1, (a != 0) | (b != 0))),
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
    return g * (exponent * POWER(x, exponent=exponent - 1)) if exponent else zeros(g.shape, like=g)


POWER: Op = function("power", _power, _power_rule, formula="{0} ** {exponent}", composed=True)

exp, expm1, sqrt = unary(EXP), unary(EXPM1), unary(SQRT)
log, log1p, log2, log10 = unary(LOG), unary(LOG1P), unary(LOG2), unary(LOG10)
sin, cos, tan, asin, acos, atan = unary(SIN), unary(COS), unary(TAN), unary(ASIN), unary(ACOS), unary(ATAN)
sinh, cosh, tanh = unary(SINH), unary(COSH), unary(TANH)
asinh, acosh, atanh = unary(ASINH), unary(ACOSH), unary(ATANH)
erf, lgamma, digamma, sigmoid = unary(ERF), unary(LGAMMA), unary(DIGAMMA), unary(SIGMOID)
atan2, logaddexp = binary(ATAN2), binary(LOGADDEXP)


def pow(input: TensorLike, exponent: TensorLike) -> Tensor:
    """`input ** exponent`."""
    if type(exponent) in (int, float) and isinstance(input, Tensor) and input.dtype.kind == "f":
        return apply(POWER, input, exponent=exponent)
    return as_operand(promote_and_apply(POW, (input, exponent)), result_dtype("pow", (input, exponent)))


def rsqrt(input: Tensor) -> Tensor:
    """`1 / sqrt(input)`."""
    return promote_and_apply(POWER, (input,), {"exponent": -0.5})


def exp2(input: Tensor) -> Tensor:
    """`2 ** input`."""
    return pow(2.0, input)
