"""The names that generated kernels use.

The C library's exp, log and tanh take one number at a time, and a call to one keeps a loop from being vectorised.
These float32 versions are plain arithmetic without branches. They are right to a few units in the last place, and
at 0, inf and NaN.
"""

# ruff: noqa: F401
# mypy: allow-untyped-decorators

from __future__ import annotations

import math
from collections.abc import Callable
from math import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cos,
    cosh,
    erf,
    exp,
    expm1,
    inf,
    log,
    log1p,
    log10,
    nan,
    pow,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
)
from typing import Any

import numba
from numba import boolean, float32, float64, int8, int16, int32, int64, uint8, uint64
from numpy import ceil, floor, log2, rint, trunc

from ...ops import random
from .intrinsics import (
    bits_of,
    call,
    exchange,
    from_bits,
    multiply_add,
    no_aliases,
    opaque,
    pause,
    peek,
    poke,
    run_task,
    running_amax,
    running_amin,
    running_sum,
    scratch,
    select,
    tile,
)
from .tasks import MOST_ARRAYS, TASK

WORDS = MOST_ARRAYS + 4

if tuple(map(int, numba.__version__.split(".")[:2])) < (0, 63):
    raise ImportError(f"Numba {numba.__version__} is too old; 0.63 is needed")
if vars(numba.config)["DISABLE_JIT"]:
    raise ImportError("NUMBA_DISABLE_JIT is set")

inlined = numba.njit(forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


def pointers_to(*kinds: Any) -> Callable[..., Any]:
    """Compile a kernel that takes `start`, `stop` and one pointer of each type. None stands for a plain address."""
    arguments = [int64 if kind is None else numba.types.CPointer(kind) for kind in kinds]
    return numba.cfunc(int64(int64, int64, *arguments), error_model="numpy")  # type: ignore[no-any-return]


scramble, uniform_at = inlined(random.scramble), inlined(random.uniform_at)


@inlined
def run_chain(task: int) -> Any:
    """Run tasks until one fails or a row of zeros ends them."""
    failed = 0
    while peek(task) != 0 and failed == 0:
        failed = run_task(task, WORDS)
        task += TASK
    return failed


@inlined
def in_range(index: int, low: int, size: int) -> Any:
    """The index counted from the front, or -1 if it is out of range."""
    return select((index < low) | (index >= size), -1, select(index < 0, index + size, int64(index)))


LOG_2_HIGH = 0.693359375  # so few bits that its multiples are exact
LOG_2_LOW = math.log(2) - LOG_2_HIGH
ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float32's lowest bits


@inlined
def _split_exp(x: Any) -> tuple[Any, Any]:
    """n and q with exp(x) = 2ⁿ (1 + q). What is left of x is under 0.35, where seven Taylor terms are enough."""
    shifted = multiply_add(x, float32(1 / math.log(2)), float32(ROUNDER))
    n = shifted - float32(ROUNDER)
    r = multiply_add(n, float32(-LOG_2_LOW), multiply_add(n, float32(-LOG_2_HIGH), x))
    p = multiply_add(multiply_add(r, float32(1 / 5040), float32(1 / 720)), r, float32(1 / 120))
    p = multiply_add(multiply_add(multiply_add(p, r, float32(1 / 24)), r, float32(1 / 6)), r, float32(1 / 2))
    return int32(bits_of(shifted) - bits_of(float32(ROUNDER))), multiply_add(p, r * r, r)


@inlined
def _two_to(n: Any) -> Any:
    return from_bits(int32((n + 127) << 23))


@inlined
def exp32(x: Any) -> Any:
    vanishes = x < float32(-104)
    n, q = _split_exp(select(vanishes, float32(0), select(x > float32(89), float32(89), x)))
    half = int32(n >> 1)  # in two factors, since 2ⁿ itself may not be a float32
    return select(vanishes, float32(0), (float32(1) + q) * _two_to(half) * _two_to(int32(n - half)))


@inlined
def expm132(x: Any) -> Any:
    n, q = _split_exp(select(x < float32(-20), float32(-20), select(x > float32(89), float32(89), x)))
    half = _two_to(int32(n - 1))
    return select(abs(x) < float32(1e-20), x, float32(2) * multiply_add(half, q, half - float32(0.5)))


@inlined
def tanh32(x: Any) -> Any:
    """(e²ˣ - 1) / (e²ˣ + 1), with e²ˣ - 1 computed so that it keeps its digits near 0."""
    n, q = _split_exp(float32(2) * select(abs(x) > float32(10), float32(10), abs(x)))
    grown = multiply_add(_two_to(n), q, _two_to(n) - float32(1))
    return math.copysign(grown / (grown + float32(2)), x)


@inlined
def log32(x: Any) -> Any:
    """With x = 2ⁿ m and m near 1, log m = 2 atanh((m - 1) / (m + 1)), whose series is short."""
    denormal = x < float32(2.0**-126)
    bits = bits_of(select(denormal, x * float32(2.0**23), x))
    n = int32(int32(bits - bits_of(float32(math.sqrt(0.5)))) >> 23)
    m = from_bits(int32(bits - (n << 23)))
    s = (m - float32(1)) / (m + float32(1))
    z = s * s
    p = multiply_add(
        multiply_add(multiply_add(z, float32(2 / 9), float32(2 / 7)), z, float32(2 / 5)), z, float32(2 / 3)
    )
    power = float32(n) - select(denormal, float32(23), float32(0))
    small = multiply_add(power, float32(LOG_2_LOW), multiply_add(p * z, s, s + s))
    usual = select(x < float32(inf), multiply_add(power, float32(LOG_2_HIGH), small), x)
    return select(x > float32(0), usual, select(x == float32(0), float32(-inf), float32(nan)))


@inlined
def log1p32(x: Any) -> Any:
    """log(1 + x), corrected by what the addition rounded away."""
    u = float32(1) + x
    return log32(u) + select((u > float32(0)) & (u < float32(inf)), (x - (u - float32(1))) / u, float32(0))


# Near 0, Taylor's series. Further out, a least-squares fit of atanh(erf x) / x on [0, 4]. Both are polynomials in x².
ERF_NEAR = tuple(2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(8, -1, -1))
ERF_FAR = (1.4820553e-07, -5.77043412e-06, 8.8194323e-05, -6.21045442e-04, -1.90685144e-04, 0.102768723, 1.12837929)


@inlined
def _polynomial(coefficients: tuple[float, ...], z: Any) -> Any:
    total = float32(0)
    for coefficient in coefficients:
        total = multiply_add(total, z, float32(coefficient))
    return total


@inlined
def erf32(x: Any) -> Any:
    z = select(abs(x) > float32(4), float32(16), x * x)
    return select(z < float32(0.6), x * _polynomial(ERF_NEAR, z), tanh32(x * _polynomial(ERF_FAR, z)))
