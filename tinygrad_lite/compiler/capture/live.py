"""Stand-ins for Python numbers and NumPy arrays that change from call to call.

While a call is recorded, a Live takes the value's place. Arithmetic on it is added to the replay script, and an op
that meets it gets a program input. A comparison guards its outcome. Any other use pins the value: the recording
then holds for that value alone. Nothing can get at the value without passing through one of these methods.
"""

from __future__ import annotations

import copy
import functools
import math
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...engine.dtypes import DType
from ...engine.graph import Array
from ...engine.promotion import LiveNumber, copy_in, import_data
from ...engine.tensor import Tensor, wrap
from ...ops.arrays import Snapshot
from ...tree import leaves, tree_map
from ..program import Instruction
from ..record import ProgramRecorder
from .script import Script
from .strays import replace_everywhere

NUMBERS = (int, float, np.float32, np.float64, np.int32, np.int64)
ARRAYS = (np.ndarray, Snapshot)  # the second is what `.numpy()` gives
ARRAY_METHODS = ("astype", "copy", "flatten", "ravel", "reshape", "squeeze", "transpose")


class Live(LiveNumber):
    """Each type of value gets a subclass with that type's special methods and no others: see `live_class`."""

    __slots__ = ("_lives", "_label", "_name", "_value")

    def __init__(self, value: Any, name: str, label: str, lives: Lives) -> None:
        self._value, self._name, self._label, self._lives = value, name, label, lives

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._value)  # so that isinstance(lr, float) holds

    def as_tensor(self, dtype: DType | None) -> Tensor:
        return self._lives.tensor_from(self, dtype)

    def __getattr__(self, name: str) -> Any:
        if name == "item" and isinstance(self._value, np.generic):
            return lambda: follow(np.generic.item, self)
        if name in ARRAY_METHODS and isinstance(self._value, np.ndarray):
            return lambda *args, **kw: follow(
                operator.methodcaller(name, *tree_map(pinned, args), **tree_map(pinned, kw)), self
            )
        known = name in ("shape", "ndim", "size", "dtype") or not hasattr(self._value, name)  # guarded already
        return getattr(self._value if known else pinned(self), name)

    def __bool__(self) -> bool:
        return follow(bool, self)  # type: ignore[no-any-return]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(pinned(self), dtype, copy=copy or None)

    def __array_function__(self, function: Callable[..., Any], kinds: Any, args: Any, kwargs: Any) -> Any:
        if function in (np.shape, np.ndim, np.size):
            return function(*map(plain, args), **kwargs)
        return function(*tree_map(pinned, args), **tree_map(pinned, kwargs))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or any(isinstance(x, Tensor) for x in inputs):
            return getattr(ufunc, method)(*map(pinned, inputs), **tree_map(pinned, options))
        return follow(ufunc, *inputs)


class Lives:
    """The stand-ins of one recording, and what has been done with them."""

    def __init__(self, script: Script, recorder: ProgramRecorder) -> None:
        self.script, self.recorder = script, recorder
        self.open = True  # until the call ends
        self.made: list[Live] = []
        self.given: list[tuple[Any, str, str]] = []  # the value, name and label of each that did not come from another
        self.arrays: dict[tuple[str, DType | None], Array] = {}
        self.sources: dict[Instruction, str] = {}  # for each program input, the script's name for its array
        self.pinned_arrays: list[tuple[Array, Array, str]] = []

    def new(self, value: Any, name: str, label: str) -> Live:
        self.given.append((value, name, label))
        return self.stand_in(value, name, label)

    def stand_in(self, value: Any, name: str, label: str) -> Live:
        self.script.guard_type(name, type(value), label)
        if isinstance(value, np.ndarray):
            self.script.guard_layout(name, value, label)
        kind: type = type(value)
        self.made.append(live_class(kind)(value, name, label, self))
        return self.made[-1]

    def pin(self, value: Any, name: str, label: str) -> None:
        self.script.guard_value(name, value, f"{label} changed, and Python uses its value")
        if isinstance(value, np.ndarray):
            self.pinned_arrays.append((value, np.array(value, subok=True), label))

    def close(self) -> None:
        """Put the real values back, wherever the function has stored their stand-ins."""
        made, self.made, self.open = self.made, [], False
        replace_everywhere([(live, live._value) for live in made])

    def computed(self, function: Callable[..., Any], args: Sequence[Any], result: Any, label: str) -> Any:
        names = [arg._name if isinstance(arg, Live) else self.script.name(copy.deepcopy(arg)) for arg in args]
        name = self.script.read(f"{self.script.name(function)}({', '.join(names)})")
        if type(result) in (*NUMBERS, *ARRAYS):
            return self.stand_in(result, name, label)
        self.script.guard_value(name, result, f"a test on {label} came out differently")
        return result

    def tensor_from(self, live: Live, dtype: DType | None) -> Tensor:
        if not self.open:
            return import_data(live._value, dtype)
        if (live._name, dtype) not in self.arrays:
            array = self.arrays[live._name, dtype] = np.array(copy_in(live._value, dtype))
            source = f"quiet().run(array, {live._name}, {self.script.name(array.dtype)}, order='C')"
            self.sources[self.recorder.add_input(array, live._label)] = self.script.read(source)
        return wrap(self.arrays[live._name, dtype])


def has_lives(tree: Any) -> bool:
    return any(isinstance(leaf, Live) for leaf in leaves(tree))


def pinned(value: Any) -> Any:
    """The real value, for a use that the replay cannot repeat."""
    if not isinstance(value, Live):
        return value
    if value._lives.open:
        value._lives.pin(value._value, value._name, value._label)
    return value._value


def plain(value: Any) -> Any:
    return value._value if isinstance(value, Live) else value


def _is_operand(value: Any) -> bool:
    """A number, an array of numbers, or a key that picks a fixed part of one."""
    if type(value) is tuple:
        return all(type(part) not in ARRAYS and _is_operand(part) for part in value)
    if type(value) is slice:
        return _is_operand((value.start, value.stop, value.step))
    return type(value) in (*NUMBERS, bool, type(None), type(...)) or (
        type(value) in ARRAYS and not value.dtype.hasobject
    )


def follow(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, done again by the replay if it is arithmetic on numbers or arrays."""
    live = next((arg for arg in args if isinstance(arg, Live)), None)
    values = list(map(plain, args))
    if live is None or not live._lives.open or not all(map(_is_operand, values)):
        return function(*map(pinned, args))
    try:
        result = function(*values)
    except Exception:
        list(map(pinned, args))
        raise
    return live._lives.computed(function, args, result, live._label)


def _arithmetic(function: Callable[..., Any], swapped: bool) -> Callable[..., Any]:
    def method(self: Live, *others: Any) -> Any:
        if others and isinstance(others[0], Tensor):
            return NotImplemented
        return follow(function, *others, self) if swapped else follow(function, self, *others)

    return method


def _pinning(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: function(*map(pinned, args))


OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor", "lshift", "rshift")
COMPARISONS_AND_SIGNS = ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert")
PINNING: tuple[Any, ...] = (float, int, complex, hash, repr, str, format, iter, operator.index, operator.contains)


@functools.cache
def live_class(kind: type) -> type[Live]:
    """Python asks an object's class whether it is iterable, hashable or an index, and must get the value's answer."""
    methods: dict[str, Any] = {"len": lambda self: len(self._value), "rdivmod": _arithmetic(divmod, swapped=True)}
    for name in OPERATORS:
        methods[name] = _arithmetic(getattr(operator, f"__{name}__"), swapped=False)
        methods[f"r{name}"] = _arithmetic(getattr(operator, f"__{name}__"), swapped=True)
        methods[f"i{name}"] = _pinning(getattr(operator, f"__i{name}__"))  # it changes an array
    followed = [getattr(operator, name) for name in COMPARISONS_AND_SIGNS]
    for function in (*followed, operator.getitem, round, divmod, math.floor, math.ceil, math.trunc):
        methods[function.__name__] = _arithmetic(function, swapped=False)
    methods |= {function.__name__: _pinning(function) for function in (*PINNING, operator.setitem)}
    methods["dlpack"] = lambda self, **options: pinned(self).__dlpack__(**options)
    own = {f"__{name}__": method for name, method in methods.items() if _defines(kind, f"__{name}__")}
    return type("Live", (Live,), {"__slots__": (), "__module__": __name__, **own})


def _defines(kind: type, method: str) -> bool:
    return next((vars(base)[method] for base in kind.__mro__ if method in vars(base)), None) is not None


def following_math(value: Any) -> Any:
    """`math`, or one of its functions, in a form that takes Lives, as Adam's `math.sqrt(1 - beta ** step)` needs."""
    if value is math:
        return types.SimpleNamespace(**{name: following_math(member) for name, member in vars(math).items()})
    if isinstance(value, types.BuiltinFunctionType) and value.__self__ is math:
        return functools.wraps(value)(lambda *args, **kw: value(*args, **kw) if kw else follow(value, *args))
    return value
