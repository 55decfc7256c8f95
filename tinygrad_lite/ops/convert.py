"""Tensors as other things: other dtypes, Python numbers, NumPy arrays, text, copies and pickles."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..engine.dispatch import apply, as_operand, import_data
from ..engine.dtypes import DType, as_dtype, boolean, get_default_dtype, int64
from ..engine.errors import DTypeError, OutOfRangeError, ShapeError
from ..engine.primitives import CAST, DETACH
from ..engine.state import is_grad_enabled, local
from ..engine.tensor import Tensor
from ..engine.views import View
from .arguments import axis_of, check_device
from .arguments import device as Device
from .create import tensor, zeros


class Sizes(tuple[int, ...]):
    """What `x.size()` returns: a tuple that `Tensor(...)` can tell from data."""

    @classmethod
    def _make(cls, sizes: tuple[int, ...]) -> Sizes:
        """As on a named tuple, so that `compile` can build one again."""
        return cls(sizes)

    def numel(self) -> int:
        return math.prod(self)


def _from_sizes_or_data(data: tuple[Any, ...], dtype: DType) -> Tensor:
    if all(type(size) is int for size in data):
        return zeros(data or (0,), dtype=dtype)
    (values,) = data
    if isinstance(values, Sizes):
        return zeros(tuple(values), dtype=dtype)
    if isinstance(values, tuple) and all(type(size) is int for size in values):  # such as `x.shape`
        raise TypeError(f"{values} could be sizes or data; pass x.size() or *sizes for the one, a list for the other")
    return tensor(values, dtype=dtype)


def initialize(self: Tensor, *data: Any, requires_grad: bool = False) -> None:
    """`Tensor(data)` holds the numbers as floats, and `Tensor(2, 3)` zeros. A tensor keeps its dtype."""
    dtype = data[0].dtype if data and isinstance(data[0], Tensor) else get_default_dtype()
    self._data, self._node = _from_sizes_or_data(data, dtype)._data, None
    self.requires_grad_(requires_grad)


def new(self: Tensor, *data: Any) -> Tensor:
    """`new(data)` or `new(*sizes)`: numbers or zeros of this tensor's dtype."""
    return _from_sizes_or_data(data, self.dtype)


def to(
    self: Tensor,
    *targets: Any,
    dtype: DType | None = None,
    device: Any = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: object = None,
) -> Tensor:
    """Convert to a dtype, or to that of another tensor. The only device is "cpu"."""
    check_device(device)
    for target in targets:
        if isinstance(target, str | Device):
            check_device(target)
        elif target is not None and not isinstance(target, bool):
            dtype = target.dtype if isinstance(target, Tensor) else target
    dtype = self.dtype if dtype is None else as_dtype(dtype)
    return apply(CAST, self, dtype=dtype) if copy else as_operand(self, dtype)


def as_type(self: Tensor, dtype: Any) -> Tensor:
    """Convert to a dtype, or to that of a class such as `FloatTensor`."""
    return as_operand(self, as_dtype(dtype))


def tensor_class(name: str, dtype: DType) -> type:
    """`FloatTensor` and its kin, which older PyTorch code uses to make tensors and to name dtypes."""

    class Typed(type):
        def __call__(cls, *data: Any) -> Tensor:
            return _from_sizes_or_data(data, dtype)

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, Tensor) and value.dtype == dtype

    return Typed(name, (), {"dtype": dtype, "__doc__": f"`{name}(data)` or `{name}(*sizes)`: a tensor of {dtype}."})


def converter(dtype: DType) -> Callable[[Tensor], Tensor]:
    def convert(self: Tensor, memory_format: object = None) -> Tensor:
        return as_operand(self, dtype)

    convert.__doc__ = f"Convert to {dtype}."
    return convert


def size(self: Tensor, dim: int | None = None) -> Any:
    """The shape, or one size of it."""
    if dim is not None and not self.ndim:
        raise OutOfRangeError("size: a 0-d tensor has no dimensions")
    return Sizes(self.shape) if dim is None else self.shape[axis_of("size", dim, self.ndim)]


def numel(input: Tensor) -> int:
    """The number of elements."""
    return math.prod(input.shape)


def is_floating_point(input: Tensor) -> bool:
    """Whether the elements are floats."""
    return input.dtype.kind == "f"


def is_tensor(obj: object) -> bool:
    """Whether `obj` is a Tensor."""
    return isinstance(obj, Tensor)


def length(self: Tensor) -> int:
    if not self.shape:
        raise TypeError("a 0-d tensor has no length and cannot be iterated; .item() gives its number")
    return self.shape[0]


def iterate(self: Tensor) -> Iterator[Tensor]:
    return map(self.__getitem__, range(length(self)))


def _single(tensor: Tensor, how: str, advice: str) -> Any:
    data = tensor._reveal(how)
    if data.size != 1:
        raise ShapeError(f"{how} needs a tensor with one element, not shape {data.shape}; {advice}")
    return data.item()


def item(self: Tensor) -> Any:
    """The only element, as a Python number."""
    local.state.reads += 1
    return _single(self, ".item()", "use .tolist(), or reduce it first")


def truth(self: Tensor) -> bool:
    return bool(_single(self, "a branch on a tensor", "use .any() or .all()"))


def index(self: Tensor) -> int:
    if self.dtype.kind == "f" or numel(self) != 1:
        raise DTypeError(f"only one integer can be an index or a size, not a {self.dtype} tensor of shape {self.shape}")
    return int(item(self))


def tolist(self: Tensor) -> Any:
    """The elements as nested lists."""
    local.state.reads += 1
    return self._reveal(".tolist()").tolist()


LARGEST_COPY = 1 << 22  # bytes


def numpy(self: Tensor, *, force: bool = False) -> np.ndarray[Any, Any]:
    """The values now, as a read-only array. `.numpy().copy()` gives one to write to."""
    if self.requires_grad and is_grad_enabled() and not force:
        raise RuntimeError(
            "NumPy cannot carry this tensor's gradient. Use tinygrad_lite's own functions (stack, to make one "
            "tensor of several), or .detach() first if no gradient is wanted"
        )
    local.state.reads += 1
    data = np.asarray(self._reveal(".numpy()"))
    # `np.add.at` and `torch.from_numpy` ignore "read-only". A copy is proof against them, and cheap up to here.
    data = data.copy() if data.nbytes <= LARGEST_COPY else data
    # Through a read-only buffer, so that not even `flags.writeable = True` opens it.
    return np.asarray(data.data.toreadonly())


def as_array(self: Tensor, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
    return np.array(numpy(self), dtype, copy=copy)


def dlpack(self: Tensor, **options: Any) -> Any:
    return numpy(self).copy().__dlpack__(**options)  # a copy: most consumers ignore "read-only"


def represent(self: Tensor) -> str:
    data = np.asarray(self._reveal("printing a tensor"))
    parts = [np.array2string(data, precision=4, separator=", ", prefix="tensor(", floatmode="maxprec_equal")]
    if data.size == 0 and data.ndim > 1:
        parts.append(f"size={data.shape}")
    if data.dtype not in (get_default_dtype(), int64, boolean):
        parts.append(f"dtype={data.dtype}")
    if self.requires_grad:
        parts.append("requires_grad=True" if self.is_leaf else f"grad_fn={self.grad_fn}")
    return f"tensor({', '.join(parts)})"


def formatted(self: Tensor, spec: str) -> str:
    return format(item(self), spec) if spec or not self.ndim else repr(self)


def _rebuilt(kind: type[Tensor], data: np.ndarray[Any, Any], requires_grad: bool) -> Tensor:
    tensor = object.__new__(kind)
    tensor._data, tensor._node = import_data(data)._data, None
    return tensor.requires_grad_(requires_grad)


_NOT_COPIED = ("_leaf", "_storage", "_locked", "_made_in_no_grad")


def _kind_and_attributes(tensor: Tensor) -> tuple[type[Tensor], dict[str, Any]]:
    own = {name: value for name, value in vars(tensor).items() if name not in _NOT_COPIED}
    return (Tensor if isinstance(tensor, View) else type(tensor)), own


def reduce_for_pickle(self: Tensor) -> tuple[Any, ...]:
    kind, attributes = _kind_and_attributes(self)
    return _rebuilt, (kind, np.array(self._reveal("pickling a tensor")), self.requires_grad), attributes


def deepcopy(self: Tensor, memo: dict[int, Any]) -> Tensor:
    if not self.is_leaf:
        raise RuntimeError("deepcopy would cut this tensor from its graph; use .clone(), or .detach() it first")
    kind, attributes = _kind_and_attributes(self)
    memo[id(self)] = result = object.__new__(kind)
    result._data, result._node = apply(DETACH, self)._data, None
    vars(result).update(copy.deepcopy(attributes, memo))
    return result.requires_grad_(self.requires_grad)


def snapshot(tensor: Tensor, why_locked: str) -> Tensor:
    """The values as they are now. It costs no copy, and a write to it raises `why_locked`."""
    result = apply(DETACH, tensor)
    result._locked = why_locked
    return result
