"""Rows for the ops that work element by element."""

import math
import operator
import statistics

import numpy as np

import tinygrad_lite as tl
from table import Case, row


def each(function):
    """A function of Python's `math`, on arrays."""
    return np.vectorize(function, otypes=[float])


def digamma(x):
    """The asymptotic series at x + 20, brought back by ψ(x + 1) = ψ(x) + 1/x."""
    y = x + 20
    series = np.log(y) - 1 / (2 * y) - 1 / (12 * y**2) + 1 / (120 * y**4) - 1 / (252 * y**6)
    return series - sum(1 / (x + k) for k in range(20))


erfinv = each(lambda x: statistics.NormalDist().inv_cdf((x + 1) / 2) / math.sqrt(2))

ANY, POSITIVE, UNIT = (-2, 2), (0.3, 3), (-0.9, 0.9)

UNARY = {
    "abs": (np.abs, ANY), "acos": (np.arccos, UNIT), "acosh": (np.arccosh, (1.2, 3)), "asin": (np.arcsin, UNIT),
    "asinh": (np.arcsinh, ANY), "atan": (np.arctan, ANY), "atanh": (np.arctanh, UNIT), "ceil": (np.ceil, ANY),
    "clone": (np.copy, ANY), "cos": (np.cos, ANY), "cosh": (np.cosh, ANY), "digamma": (digamma, POSITIVE),
    "erf": (each(math.erf), ANY), "exp": (np.exp, ANY), "exp2": (np.exp2, ANY), "expm1": (np.expm1, ANY),
    "floor": (np.floor, ANY), "frac": (lambda x: np.modf(x)[0], ANY), "lgamma": (each(math.lgamma), POSITIVE),
    "log": (np.log, POSITIVE), "log10": (np.log10, POSITIVE), "log1p": (np.log1p, UNIT),
    "log2": (np.log2, POSITIVE), "neg": (np.negative, ANY), "reciprocal": (np.reciprocal, POSITIVE),
    "relu": (lambda x: x * (x > 0), ANY), "round": (np.round, ANY), "rsqrt": (lambda x: x**-0.5, POSITIVE),
    "sigmoid": (lambda x: (1 + np.tanh(x / 2)) / 2, ANY), "sign": (np.sign, ANY), "sin": (np.sin, ANY),
    "sinh": (np.sinh, ANY), "sqrt": (np.sqrt, POSITIVE), "square": (np.square, ANY), "tan": (np.tan, UNIT),
    "tanh": (np.tanh, ANY), "trunc": (np.trunc, ANY), "erfinv": (erfinv, UNIT),
}  # fmt: skip

BINARY = {
    "add": (np.add, ANY, ANY), "sub": (np.subtract, ANY, ANY), "mul": (np.multiply, ANY, ANY),
    "div": (np.divide, ANY, POSITIVE), "true_divide": (np.divide, ANY, POSITIVE), "pow": (np.power, POSITIVE, ANY),
    "remainder": (np.remainder, ANY, (0.3, 1)), "fmod": (np.fmod, ANY, (0.3, 1)),
    "floor_divide": (np.floor_divide, ANY, POSITIVE), "atan2": (np.arctan2, ANY, POSITIVE),
    "logaddexp": (np.logaddexp, ANY, ANY), "maximum": (np.maximum, ANY, ANY), "minimum": (np.minimum, ANY, ANY),
    "clamp_min": (np.maximum, ANY, ANY), "clamp_max": (np.minimum, ANY, ANY), "hypot": (np.hypot, ANY, POSITIVE),
}  # fmt: skip

ON_INTEGERS = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater,
    "ge": np.greater_equal, "bitwise_and": np.bitwise_and, "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor, "logical_and": np.logical_and, "logical_or": np.logical_or,
    "logical_xor": np.logical_xor,
}  # fmt: skip


def shapes(d, count):
    shape = d.shape(min_side=0)
    return [d.broadcastable(shape) for _ in range(count)]


def unary(name, reference, domain):
    row(name)(lambda d: Case(lambda x: getattr(tl, name)(x), reference, d.floats(d.shape(min_side=0), *domain)))


def binary(name, reference, *domains):
    @row(name)
    def _(d):
        inputs = [d.floats(shape, *domain) for shape, domain in zip(shapes(d, 2), domains, strict=True)]
        return Case(lambda a, b: getattr(tl, name)(a, b), reference, *inputs)


def on_integers(name, reference):
    @row(name)
    def _(d):
        return Case(lambda a, b: getattr(tl, name)(a, b), reference, *[d.integers(s, -2, 3) for s in shapes(d, 2)])


def with_number(function):
    @row(f"operator {function.__name__}")
    def _(d):
        number = d.choice(1.5, 2, 3, 1, 0.5, 7)

        def both_ways(x):
            return function(x, number), function(number, x)

        return Case(both_ways, both_ways, d.floats(d.shape(), *POSITIVE))


def in_place(name, reference, *domains):
    @row(f"{name}_")
    def _(d):
        shape = d.shape()
        inputs = [d.floats(d.broadcastable(shape) if i else shape, *domain) for i, domain in enumerate(domains)]
        return Case(lambda x, *others: getattr(x.clone(), f"{name}_")(*others), reference, *inputs)


for name, details in UNARY.items():
    unary(name, *details)
for name, details in BINARY.items():
    binary(name, *details)
for name, details in (UNARY | BINARY).items():
    if hasattr(tl.Tensor, f"{name}_"):
        in_place(name, *details)
for name, reference in ON_INTEGERS.items():
    on_integers(name, reference)
for function in operator.add, operator.sub, operator.mul, operator.truediv, operator.pow, operator.mod:
    with_number(function)


@row("pow: fixed exponents")
def _(d):
    def powers(x):
        return [x**exponent for exponent in (0, 1, 2, 3, 4, 0.5, -0.5, 1.5, -1, -1.5, -2, 1.7)]

    return Case(powers, powers, d.floats(d.shape(), 0.5, 2))


@row("integer arithmetic")
def _(d):
    def arithmetic(a, b):
        return a + b, a - 2, a * b, a / b, a // b, a % b, a**2, -a, abs(a), a * 0.5

    left, right = shapes(d, 2)
    return Case(arithmetic, arithmetic, d.integers(left, -9, 9), d.integers(right, 1, 5) * d.choice(1, -1))


@row("div: rounded")
def _(d):
    left, right = shapes(d, 2)
    return Case(
        lambda a, b: (tl.div(a, b, rounding_mode="floor"), tl.div(a, b, rounding_mode="trunc")),
        lambda a, b: (a // b, np.trunc(a / b).astype(int)),
        d.integers(left, -9, 9),
        d.integers(right, 1, 5) * d.choice(1, -1),
    )


@row("round: decimals")
def _(d):
    decimals = d.choice(1, -1)
    return Case(lambda x: tl.round(x, decimals=decimals), lambda x: x.round(decimals), d.floats(d.shape(), -30, 30))


@row("addcmul", "addcdiv", "addcmul_", "addcdiv_", "lerp", "lerp_")
def _(d):
    shape = d.shape()
    return Case(
        lambda a, b, c: [
            *(tl.addcmul(a, b, c, value=3), tl.addcdiv(a, b, c, value=3), tl.lerp(a, b, c), tl.sub(a, b, alpha=3)),
            *(a.clone().addcmul_(b, c), a.clone().addcdiv_(b, c), a.clone().lerp_(b, 0.3), tl.add(a, b, alpha=3)),
        ],
        lambda a, b, c: [
            *(a + 3 * b * c, a + 3 * b / c, (1 - c) * a + c * b, a - 3 * b),
            *(a + b * c, a + b / c, 0.7 * a + 0.3 * b, a + 3 * b),
        ],
        d.floats(shape),
        d.floats(d.broadcastable(shape)),
        d.floats(d.broadcastable(shape), *POSITIVE),
    )


@row("add: the old order of arguments")
def _(d):
    shape = d.shape()
    return Case(
        lambda a, b: [a.add(3, b), a.clone().sub_(3, b), a.addcmul(3, a, b), a.clone().addcdiv_(3, a, b)],
        lambda a, b: [a + 3 * b, a - 3 * b, a + 3 * a * b, a + 3 * a / b],
        *(d.floats(shape), d.floats(shape, *POSITIVE)),
    )


@row("clamp", "clamp_")
def _(d):
    shape = d.shape()
    return Case(
        lambda x, low, high: (tl.clamp(x, low, high), x.clone().clamp_(-1, 1), tl.clamp(x, max=0.5)),
        lambda x, low, high: (np.clip(x, low, high), np.clip(x, -1, 1), np.minimum(x, 0.5)),
        *[d.floats(each) for each in (shape, d.broadcastable(shape), d.broadcastable(shape))],
    )


@row("where")
def _(d):
    condition, left, right = shapes(d, 3)
    return Case(
        lambda c, a, b: (tl.where(c, a, b), a.where(c, b.exp()), tl.where(c, 2.0, b)),
        lambda c, a, b: (np.where(c, a, b), np.where(c, a, np.exp(b)), np.where(c, 2, b)),
        *(d.bools(condition), d.floats(left), d.floats(right)),
    )


@row("masked_fill", "masked_fill_")
def _(d):
    shape = d.shape()
    return Case(
        lambda x, mask, value: (tl.masked_fill(x, mask, value), x.clone().masked_fill_(mask, 3)),
        lambda x, mask, value: (np.where(mask, value, x), np.where(mask, 3, x)),
        *(d.floats(shape), d.bools(d.broadcastable(shape)), d.floats(())),
    )


def with_special_values(d):
    x = d.floats(d.shape())
    return np.choose(d.integers(x.shape, 0, 5), [np.nan, np.inf, -np.inf, x, x])


@row("isnan", "isinf", "isfinite")
def _(d):
    return Case(
        lambda x: (tl.isnan(x), tl.isinf(x), tl.isfinite(x)),
        lambda x: (np.isnan(x), np.isinf(x), np.isfinite(x)),
        with_special_values(d),
    )


@row("nan_to_num", "nan_to_num_")
def _(d):
    return Case(
        lambda x: (tl.nan_to_num(x, 1, 2, 3), x.clone().nan_to_num_(posinf=2, neginf=3)),
        lambda x: (np.nan_to_num(x, True, 1, 2, 3), np.nan_to_num(x, True, 0, 2, 3)),
        with_special_values(d),
    )


@row("isclose")
def _(d):
    x, equal_nan = with_special_values(d), d.flag()
    return Case(
        lambda a, b: tl.isclose(a, b, 0.1, 0.2, equal_nan),
        lambda a, b: np.isclose(a, b, 0.1, 0.2, equal_nan),
        *(x, x + d.floats(x.shape, -0.6, 0.6)),
    )


@row("logical_not", "bitwise_not")
def _(d):
    return Case(
        lambda x: (tl.logical_not(x), tl.bitwise_not(x), ~(x > 0)),
        lambda x: (x == 0, -x - 1, x <= 0),
        d.integers(d.shape(), -2, 3),
    )


@row("to", "double")
def _(d):
    return Case(lambda x: (x.to(tl.float64), x.double()), lambda x: (x, x), d.floats(d.shape()), dtype=tl.float64)


@row("to: a copy")
def _(d):
    return Case(lambda x: x.to(x.dtype, copy=True), np.copy, d.floats(d.shape()))


@row("half", "float")
def _(d):
    reference = operator.methodcaller("astype", "f2")
    return Case(lambda x: x.float().half(), reference, d.floats(d.shape()), dtype=tl.float16, order=0)


@row("long", "int", "short", "char", "byte", "bool")
def _(d):
    return Case(
        lambda x: (x.long(), x.int(), x.byte(), x.floor().bool()),
        lambda x: (x.astype("i8"), x.astype("i4"), x.astype("u1"), x >= 1),
        d.floats(d.shape(), 0, 4),
    )


@row("detach", "detach_")
def _(d):
    return Case(lambda x: (tl.detach(x), x.data, x.clone().detach_()), lambda x: (x, x, x), d.floats(()), order=0)


@row("div: floats toward zero")
def _(d):
    inputs = d.floats(d.shape()), d.floats((), 0.3, 1)
    return Case(lambda a, b: tl.div(a, b, rounding_mode="trunc"), lambda a, b: np.trunc(a / b), *inputs)
