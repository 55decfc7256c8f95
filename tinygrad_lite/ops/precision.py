"""An op whose answer fits its dtype gives it, even where a step on the way would not fit."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ..engine.dispatch import apply
from ..engine.dtypes import DType, float16, float32
from ..engine.op import Operand, Value
from ..engine.promotion import as_operand, result_dtype
from ..engine.tensor import Tensor
from ..tree import leaves, tree_map

P = ParamSpec("P")
R = TypeVar("R")


def in_float32(function: Callable[P, R]) -> Callable[P, R]:
    """Run a function of float16 tensors in float32, forward and backward, and round only its results.

    float16 ends at 65,504, and counts no further than 2,048. The function must not write to its arguments.
    """

    @functools.wraps(function)
    def widened(*args: P.args, **kwargs: P.kwargs) -> R:
        for arg in (*args, *kwargs.values()) if kwargs else args:
            if isinstance(arg, Tensor) and arg.dtype == float16:
                return _through_float32(function, args, kwargs)
        return function(*args, **kwargs)

    return widened


def _through_float32(function: Callable[..., R], args: tuple[Any, ...], kwargs: dict[str, Any]) -> R:
    tensors = [x for x in leaves((args, kwargs)) if isinstance(x, Tensor)]
    if result_dtype(function.__name__, tensors) != float16:  # another operand is wider
        return function(*args, **kwargs)
    args, kwargs = tree_map(lambda x: _converted(x, float32), (args, kwargs))
    result: R = tree_map(lambda x: _converted(x, float16), function(*args, **kwargs))
    return result


def _converted(value: Any, dtype: DType) -> Any:
    return as_operand(value, dtype) if isinstance(value, Tensor) and value.dtype.kind == "f" else value


apply_in_float32 = in_float32(apply)


def seen_finite(value: Value) -> bool:
    """Whether a composed forward can stop at this result, with no need for its slower, careful formula.

    Only an array can tell. A Tensor is being recorded, for the compiler or the export, and may later hold anything.
    """
    if isinstance(value, Operand):
        return False
    return bool(np.isfinite(value).all()) if value.ndim else math.isfinite(value)


def shrinker(count: float) -> float:
    """A factor that keeps a sum of `count` numbers from overflowing. It is a power of 2, and so rounds nothing."""
    return 0.5 ** math.ceil(count).bit_length()
