"""The names that generated kernels use."""

# ruff: noqa: F401
# mypy: allow-untyped-decorators

from __future__ import annotations

from collections.abc import Callable
from math import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cosh,
    erf,
    inf,
    log10,
    nan,
    pow,
    sinh,
    sqrt,
)
from typing import Any

import numba
from numba import boolean, float32, float64, int8, int16, int32, int64, uint8, uint64
from numpy import ceil, floor, log2, rint, trunc

from ...ops import random
from .intrinsics import (
    call,
    exchange,
    inlined,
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
from .maths import VECTOR_FUNCTIONS
from .tasks import MOST_ARRAYS, TASK

WORDS = MOST_ARRAYS + 4

if tuple(map(int, numba.__version__.split(".")[:2])) < (0, 63):
    raise ImportError(f"Numba {numba.__version__} is too old; 0.63 is needed")
if vars(numba.config)["DISABLE_JIT"]:
    raise ImportError("NUMBA_DISABLE_JIT is set")

globals().update(VECTOR_FUNCTIONS)


def pointers_to(*kinds: Any) -> Callable[..., Any]:
    """Compile a kernel that takes `start`, `stop` and one pointer of each type. None stands for a plain address."""
    arguments = [int64 if kind is None else numba.types.CPointer(kind) for kind in kinds]
    return numba.cfunc(int64(int64, int64, *arguments), error_model="numpy")  # type: ignore[no-any-return]


scramble, uniform_at, normal_from = map(inlined, (random.scramble, random.uniform_at, random.normal_from))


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
