"""Stand-ins for Python numbers and NumPy arrays that change from call to call.

While a call is recorded, a Live takes the value's place. Arithmetic on it is added to the replay script, and an op
that meets it gets a program input. A comparison guards its outcome. Any other use pins the value: the recording
then holds for that value alone. Nothing can get at the value without passing through one of these methods.
"""

from __future__ import annotations

import functools
import math
import operator
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ...engine.dispatch import LiveNumber
from ...engine.dtypes import DType
from ...engine.tensor import Tensor
from ...tree import tree_map

if TYPE_CHECKING:
    from .inputs import Inputs

NUMBERS = (int, float, np.float32, np.float64, np.int32, np.int64)


class Live(LiveNumber):
    __slots__ = ("_inputs", "_label", "_name", "_value")

    def __init__(self, value: Any, name: str, label: str, inputs: Inputs) -> None:
        self._value, self._name, self._label, self._inputs = value, name, label, inputs

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._value)  # so that isinstance(lr, float) holds

    def as_tensor(self, dtype: DType | None) -> Tensor:
        return self._inputs.tensor_from(self, dtype)

    def __getattr__(self, name: str) -> Any:
        if name == "item" and isinstance(self._value, np.generic):
            return lambda: follow(np.generic.item, self)
        known = name in ("shape", "ndim", "size", "dtype")  # guarded already
        return getattr(self._value if known else pinned(self), name)

    def __len__(self) -> int:
        return len(self._value)

    def __bool__(self) -> bool:
        return follow(bool, self)  # type: ignore[no-any-return]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(pinned(self), dtype, copy=copy or None)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or any(isinstance(x, Tensor) for x in inputs):
            return getattr(ufunc, method)(*map(pinned, inputs), **tree_map(pinned, options))
        return follow(ufunc, *inputs)


def pinned(value: Any) -> Any:
    """The real value, for a use that the replay cannot repeat."""
    if type(value) is not Live:
        return value
    value._inputs.pin(value)
    return value._value


def plain(value: Any) -> Any:
    return value._value if type(value) is Live else value


def follow(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, done again by the replay if it is arithmetic on numbers."""
    live = next((arg for arg in args if type(arg) is Live), None)
    values = list(map(plain, args))
    if live is None or not live._inputs.open or any(type(value) not in (*NUMBERS, bool) for value in values):
        return function(*map(pinned, args))
    try:
        result = function(*values)
    except Exception:
        list(map(pinned, args))
        raise
    return live._inputs.computed(function, args, result, live._label)


def _arithmetic(function: Callable[..., Any], swapped: bool) -> Callable[..., Any]:
    def method(self: Live, *others: Any) -> Any:
        if others and isinstance(others[0], Tensor):
            return NotImplemented
        return follow(function, *others, self) if swapped else follow(function, self, *others)

    return method


def _pinning(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: function(*map(pinned, args))


for _name in (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
):
    _function = getattr(operator, f"__{_name}__")
    setattr(Live, f"__{_name}__", _arithmetic(_function, swapped=False))
    setattr(Live, f"__r{_name}__", _arithmetic(_function, swapped=True))
    _in_place = getattr(operator, f"__i{_name}__")  # for an array, `x += 1` must reach the caller's
    setattr(Live, f"__i{_name}__", _arithmetic(_in_place, swapped=False))
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert"):
    setattr(Live, f"__{_name}__", _arithmetic(getattr(operator, _name), swapped=False))
for _function in (round, divmod, math.floor, math.ceil, math.trunc):
    setattr(Live, f"__{_function.__name__}__", _arithmetic(_function, swapped=False))
for _function in (float, int, hash, repr, str, format, iter, operator.index, operator.getitem, operator.setitem):
    setattr(Live, f"__{_function.__name__}__", _pinning(_function))


def following_math(value: Any) -> Any:
    """`math`, or one of its functions, in a form that takes Lives, as Adam's `math.sqrt(1 - beta ** step)` needs."""
    if value is math:
        return types.SimpleNamespace(**{name: following_math(member) for name, member in vars(math).items()})
    if isinstance(value, types.BuiltinFunctionType) and value.__self__ is math:
        return functools.wraps(value)(lambda *args, **kw: value(*args, **kw) if kw else follow(value, *args))
    return value
