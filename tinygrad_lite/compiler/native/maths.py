"""Elementary functions that become vector code.

The C library's take one number at a time, and a call to one keeps a loop from being vectorised. These are plain
arithmetic without branches. They are right to a few units in the last place, and at 0, inf and NaN.
"""

# mypy: allow-untyped-decorators

from __future__ import annotations

import math
from decimal import Decimal
from fractions import Fraction
from math import inf, nan
from typing import Any

import numpy as np
from numba import float32, float64, int32, int64

from .intrinsics import bits_of, exact_multiply_add, from_bits, inlined, multiply_add, select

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


VECTOR_FUNCTIONS["erf_float32"] = erf

PI = Fraction("3.141592653589793238462643383279502884197169399375105820974944")


def _circular(real: Any, terms: int) -> dict[str, Any]:
    """sin, cos and tan. They hold unless `too_far(x)`, and then the kernel leaves the work to NumPy."""
    about = np.finfo(real.name)
    as_real, rounder, farthest = about.dtype.type, 1.5 * 2**about.nmant, 2.0 ** (about.nmant - 3)
    quarter: tuple[Any, ...] = ()  # π/2 as a sum of three floats
    for _ in range(3):
        quarter += (as_real(PI / 2 - sum(Fraction(float(part)) for part in quarter)),)
    sine_series = tuple([as_real((-1) ** n / math.factorial(2 * n + 1)) for n in range(terms, 0, -1)])
    cosine_series = tuple([as_real((-1) ** n / math.factorial(2 * n)) for n in range(terms + 1, -1, -1)])

    @inlined
    def split(x: Any) -> tuple[Any, Any, Any]:
        """n, sin r and cos r, with x = nπ/2 + r. The lowest bits of n are enough."""
        shifted = multiply_add(x, real(2 / math.pi), real(rounder))
        n, r = shifted - real(rounder), x
        for part in quarter:
            r = exact_multiply_add(-n, part, r)
        sine = multiply_add(_polynomial(sine_series, r * r), r * r * r, r)
        return bits_of(shifted), select(x == real(0), x, sine), _polynomial(cosine_series, r * r)

    @inlined
    def turned(n: Any, sine: Any, cosine: Any) -> Any:
        """The sine, n quarters of a turn further on."""
        size = select(int32(n & 1) != int32(0), cosine, sine)
        return select(int32(n & 2) != int32(0), -size, size)

    @inlined
    def sin(x: Any) -> Any:
        return turned(*split(x))

    @inlined
    def cos(x: Any) -> Any:
        n, sine, cosine = split(x)
        return turned(n + 1, sine, cosine)

    @inlined
    def tan(x: Any) -> Any:
        n, sine, cosine = split(x)
        return turned(n, sine, cosine) / turned(n + 1, sine, cosine)

    @inlined
    def too_far(x: Any) -> Any:
        return abs(x) > real(farthest)

    return {f"{function.__name__}_{real.name}": function for function in (sin, cos, tan, too_far)}


VECTOR_FUNCTIONS |= _circular(float32, 4) | _circular(float64, 8)
