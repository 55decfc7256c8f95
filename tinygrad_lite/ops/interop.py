"""What happens when one of NumPy's functions meets a tensor.

Operators and the common elementwise functions run ours, and stay in the graph. The rest get the tensor as an
array, which is an error if that would lose a gradient.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..engine.tensor import Tensor
from ..tree import tree_map
from . import elementwise as ew
from . import functions as fn
from .products import matmul

UFUNCS: dict[np.ufunc, Callable[..., Tensor]] = {
    np.add: ew.plus, np.subtract: ew.minus, np.multiply: ew.mul, np.divide: ew.true_divide, np.power: fn.pow,
    np.floor_divide: ew.floor_divide, np.remainder: ew.remainder, np.matmul: matmul,
    np.equal: ew.eq, np.not_equal: ew.ne, np.less: ew.lt, np.less_equal: ew.le, np.greater: ew.gt,
    np.greater_equal: ew.ge, np.bitwise_and: ew.bitwise_and, np.bitwise_or: ew.bitwise_or,
    np.bitwise_xor: ew.bitwise_xor, np.maximum: ew.maximum, np.minimum: ew.minimum, np.absolute: ew.abs,
    np.exp: fn.exp, np.log: fn.log, np.sqrt: fn.sqrt, np.sin: fn.sin, np.cos: fn.cos, np.tanh: fn.tanh,
}  # fmt: skip


def _as_arrays(arguments: Any) -> Any:
    return tree_map(lambda x: x.numpy() if isinstance(x, Tensor) else x, arguments)


def array_ufunc(self: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if ufunc in UFUNCS and method == "__call__" and not options:
        return UFUNCS[ufunc](*inputs)
    if any(isinstance(out, Tensor) for out in (inputs[:1] if method == "at" else options.get("out", ()))):
        raise TypeError("NumPy cannot write into a tensor; use .copy_() or .index_add_()")
    return getattr(ufunc, method)(*_as_arrays(inputs), **_as_arrays(options))


def array_function(self: Tensor, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """Without this, `np.var(x)` would call `x.var()`, whose arguments and defaults are PyTorch's."""
    if function in (np.shape, np.ndim, np.size):
        return function(np.broadcast_to(0, self.shape), *args[1:], **kwargs)
    return function._implementation(*_as_arrays(args), **_as_arrays(kwargs))
