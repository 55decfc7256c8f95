"""Running an optimizer's elementwise formula as one piece of work, and not op by op."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..engine.graph import Array
from ..engine.state import local, quiet
from ..engine.tensor import Tensor, wrap

BLOCK = 1 << 15  # elements; the temporaries of this many stay in the processor's cache


def formula(function: Callable[..., Any]) -> Callable[..., Tensor]:
    """For a function that uses only operators. Its tensors are like the first, or else single numbers.

    Like a derivative rule, it then runs on Tensors when a tracer is listening, and on their arrays when not.
    """

    @functools.wraps(function)
    def run(*operands: Any) -> Tensor:
        state, like = local.state, operands[0]._data
        if state.tracer is not None or state.grad_enabled:
            return function(*operands)  # type: ignore[no-any-return]
        values = [x if type(x) is float else _plain(x, like) for x in operands]
        out = quiet().run(function, *values) if like.size <= 2 * BLOCK else quiet().run(_in_blocks, function, values)
        return wrap(out if out.dtype is like.dtype else out.astype(like.dtype))

    return run


def _plain(operand: Any, like: Array) -> Any:
    """A Python number leaves the dtype of an array alone, as a 0-d tensor does."""
    data = operand._data if isinstance(operand, Tensor) else np.asarray(operand)
    if data.ndim and data.shape != like.shape:  # such as lr=tensor([0.1])
        data = data.reshape(())
    return data if data.dtype is like.dtype or data.ndim else data.item()


def _in_blocks(function: Callable[..., Array], values: list[Any]) -> Array:
    like = values[0]
    out = np.empty(like.shape, like.dtype)
    flat = [(value.reshape(-1), True) if np.ndim(value) else (value, False) for value in values]
    for start in range(0, like.size, BLOCK):
        block = slice(start, start + BLOCK)
        out.reshape(-1)[block] = function(*[value[block] if is_array else value for value, is_array in flat])
    return out
