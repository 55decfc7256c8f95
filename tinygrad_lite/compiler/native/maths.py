"""Elementary functions that become vector code.

The C library's take one number at a time, and a call to one keeps a loop from being vectorised. These are plain
arithmetic without branches. They are right to a few units in the last place, and at 0, inf and NaN.
"""

# mypy: allow-untyped-decorators

from __future__ import annotations

import math
from decimal import Decimal
from math import inf, nan, pi
from typing import Any

import numpy as np
from numba import float32, float64, int32, int64

from .intrinsics import bits_of, from_bits, inlined, multiply_add, select

LOG_2_HIGH = 0.693359375  # so few bits that its multiples are exact
LOG_2_LOW = float(Decimal(2).ln() - Decimal(LOG_2_HIGH))


@inlined
def _polynomial(coefficients: tuple[Any, ...], z: Any) -> Any:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = multiply_add(total, z, coefficient)
    return total


def _exponentials(real: Any, integer: Any, exp_terms: int, log_terms: int) -> dict[str, Any]:
    """exp and its kin, for one type of float and the integer of its size."""
    about = np.finfo(real.name)
    digits, bias, tiny, as_real = about.nmant, about.maxexp - 1, about.tiny, about.dtype.type
    rounder = 1.5 * 2**digits  # adding it leaves the nearest integer in the lowest bits
    highest, lowest = math.ceil(math.log(about.max)), math.floor(math.log(about.smallest_subnormal)) - 1
    exp_series = tuple([as_real(1 / math.factorial(n)) for n in range(exp_terms, 1, -1)])
    log_series = tuple([as_real(2 / (2 * n + 1)) for n in range(log_terms, 0, -1)])

    @inlined
    def split(x: Any) -> tuple[Any, Any]:
        """n and q with exp(x) = 2ⁿ (1 + q). What is left of x is under 0.35, where Taylor's series is short."""
        shifted = multiply_add(x, real(1 / math.log(2)), real(rounder))
        n = shifted - real(rounder)
        r = multiply_add(n, real(-LOG_2_LOW), multiply_add(n, real(-LOG_2_HIGH), x))
        return int32(bits_of(shifted) - bits_of(real(rounder))), multiply_add(_polynomial(exp_series, r), r * r, r)

    @inlined
    def two_to(n: Any) -> Any:
        return from_bits(integer((n + bias) << digits))

    @inlined
    def exp(x: Any) -> Any:
        vanishes = x < real(lowest)
        n, q = split(select(vanishes, real(0), select(x > real(highest), real(highest), x)))
        half = int32(n >> 1)  # in two factors, since 2ⁿ itself may be out of range
        return select(vanishes, real(0), (real(1) + q) * two_to(half) * two_to(int32(n - half)))

    @inlined
    def expm1(x: Any) -> Any:
        n, q = split(select(x < real(-40), real(-40), select(x > real(highest), real(highest), x)))
        half = two_to(int32(n - 1))
        return select(abs(x) < real(1e-20), x, real(2) * multiply_add(half, q, half - real(0.5)))

    @inlined
    def tanh(x: Any) -> Any:
        """(e²ˣ - 1) / (e²ˣ + 1), with e²ˣ - 1 computed so that it keeps its digits near 0."""
        n, q = split(real(2) * select(abs(x) > real(20), real(20), abs(x)))
        grown = multiply_add(two_to(n), q, two_to(n) - real(1))
        return math.copysign(grown / (grown + real(2)), x)

    @inlined
    def log(x: Any) -> Any:
        """With x = 2ⁿ (1 + f) and s = f / (2 + f), log(1 + f) = 2 atanh s, whose series starts with 2s = f - sf."""
        denormal = x < tiny
        bits = bits_of(select(denormal, x * real(2.0**digits), x))
        n = int32(integer(bits - bits_of(real(math.sqrt(0.5)))) >> digits)
        f = from_bits(integer(bits - (n << digits))) - real(1)
        s = f / (f + real(2))
        power = real(n) - select(denormal, real(digits), real(0))
        small = multiply_add(s, multiply_add(_polynomial(log_series, s * s), s * s, -f), power * real(LOG_2_LOW)) + f
        usual = select(x < real(inf), multiply_add(power, real(LOG_2_HIGH), small), x)
        return select(x > real(0), usual, select(x == real(0), real(-inf), real(nan)))

    @inlined
    def log1p(x: Any) -> Any:
        """log(1 + x), corrected by what the addition rounded away."""
        u = real(1) + x
        return log(u) + select((u > real(0)) & (u < real(inf)), (x - (u - real(1))) / u, real(0))

    return {f"{function.__name__}_{real.name}": function for function in (exp, expm1, tanh, log, log1p)}


VECTOR_FUNCTIONS = _exponentials(float32, int32, 7, 4) | _exponentials(float64, int64, 13, 10)
_tanh = VECTOR_FUNCTIONS["tanh_float32"]

# Near 0, Taylor's series. Further out, a least-squares fit of atanh(erf x) / x on [0, 4]. Both are polynomials in x².
ERF_NEAR = tuple(2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(8, -1, -1))
ERF_FAR = (1.4820553e-07, -5.77043412e-06, 8.8194323e-05, -6.21045442e-04, -1.90685144e-04, 0.102768723, 1.12837929)


_NEAR, _FAR = (tuple(map(np.float32, each)) for each in (ERF_NEAR, ERF_FAR))


@inlined
def erf(x: Any) -> Any:
    z = select(abs(x) > float32(4), float32(16), x * x)
    return select(z < float32(0.6), x * _polynomial(_NEAR, z), _tanh(x * _polynomial(_FAR, z)))


# Angles are in float32, and are worked on in float64. 1 / 2π comes in pieces of 28 bits, whose products with a float32
# are exact. So the whole turns can be dropped from each, and even 1e38 keeps its fraction of a turn.
TURN_BITS = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E410  # 2¹⁹² / 2π
TURN = tuple([(TURN_BITS >> 192 - 28 * n) % 2**28 / 2 ** (28 * n) for n in range(1, 6)])
TURN_REST = TURN_BITS % 2**52 / 2**192
SINE = tuple([(-1) ** n * (2 * pi) ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(6, -1, -1)])


@inlined
def _turns(x: Any) -> Any:
    """How far round the circle the angle |x| points, between -1/2 and 1/2."""
    size, turns = abs(float64(x)), 0.0
    for piece in TURN:
        turns = multiply_add(size, piece, turns)
        turns -= np.rint(turns)
    return multiply_add(size, TURN_REST, turns)


@inlined
def _sine(turns: Any) -> Any:
    """Up to a quarter of a turn."""
    return turns * _polynomial(SINE, turns * turns)


@inlined
def sin(x: Any) -> Any:
    turns = _turns(x)
    nearest = select(abs(turns) > 0.25, math.copysign(0.5, turns) - turns, turns)
    return float32(_sine(nearest)) * math.copysign(float32(1), x)


@inlined
def cos(x: Any) -> Any:
    return float32(_sine(0.25 - abs(_turns(x))))


VECTOR_FUNCTIONS |= {f"{function.__name__}_float32": function for function in (erf, sin, cos)}
