"""Tensors as other things: other dtypes, Python numbers, NumPy arrays, text, copies and pickles."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, overload

import numpy as np

from ..engine.dispatch import apply
from ..engine.dtypes import SUPPORTED, DType, as_dtype, boolean, get_default_dtype, int64
from ..engine.errors import DTypeError, OutOfRangeError, ShapeError
from ..engine.primitives import CAST, DETACH
from ..engine.promotion import as_operand, import_data
from ..engine.sharing import alias, plain_class, share
from ..engine.size import Size
from ..engine.state import local
from ..engine.tensor import Tensor
from .arguments import axis_of, check_device
from .arguments import device as Device
from .copies import attributes_of, new_leaf
from .create import tensor, zeros


def _from_sizes_or_data(data: tuple[Any, ...], dtype: DType) -> Tensor:
    if len(data) != 1 or (isinstance(data[0], int | np.integer) and not isinstance(data[0], bool)):
        return zeros(data or (0,), dtype=dtype)
    (values,) = data
    if isinstance(values, Size):
        return zeros(tuple(values), dtype=dtype)
    return Tensor(values) if isinstance(values, Tensor) and values.dtype == dtype else tensor(values, dtype=dtype)


def initialize(self: Tensor, *data: Any, requires_grad: bool = False) -> None:
    """`Tensor(data)` holds the numbers as floats, and `Tensor(2, 3)` zeros. Given a tensor, it shares its values."""
    self._node = None
    if len(data) == 1 and isinstance(data[0], Tensor):
        (share if requires_grad else alias)(self, data[0])
    else:
        self._data = _from_sizes_or_data(data, get_default_dtype())._data
    if requires_grad:
        self.requires_grad_()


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
        elif isinstance(target, bool):  # `non_blocking`, and then `copy`
            copy = copy or [each for each in targets if isinstance(each, bool)][1:] == [True]
        elif target is not None:
            dtype = target.dtype if isinstance(target, Tensor) else target
    dtype = self.dtype if dtype is None else as_dtype(dtype)
    return apply(CAST, self, dtype=dtype) if copy else as_operand(self, dtype)


_KINDS = ("Bool", "Byte", "Char", "Short", "Int", "Long", "Half", "Float", "Double")
TYPE_NAMES = {dtype: f"torch.{kind}Tensor" for dtype, kind in zip(SUPPORTED, _KINDS, strict=True)}


@overload
def as_type(self: Any) -> str: ...
@overload
def as_type(self: Any, dtype: Any) -> Tensor: ...
def as_type(self: Any, dtype: Any = None) -> Tensor | str:
    """Convert to a dtype, or to that of a class such as `FloatTensor` or of its name. With neither, that name."""
    if dtype is None:
        return TYPE_NAMES[self.dtype]
    named = [known for known, name in TYPE_NAMES.items() if isinstance(dtype, str) and dtype == name]
    return as_operand(self, named[0] if named else as_dtype(dtype))


def tensor_class(name: str, dtype: DType) -> type:
    """`FloatTensor` and its kin, which older PyTorch code uses to make tensors and to name dtypes."""

    class Typed(type):
        def __call__(cls, *data: Any) -> Tensor:
            return _from_sizes_or_data(data, dtype)

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, Tensor) and value.dtype == dtype

    return Typed(name, (), {"dtype": dtype, "__doc__": f"`{name}(data)` or `{name}(*sizes)`: a tensor of {dtype}."})


def converter(dtype: DType) -> Callable[..., Tensor]:
    def convert(self: Tensor, memory_format: object = None) -> Tensor:
        return as_operand(self, dtype)

    convert.__doc__ = f"Convert to {dtype}."
    return convert


@overload
def size(self: Any) -> Size: ...
@overload
def size(self: Any, dim: int) -> int: ...
def size(self: Tensor, dim: int | None = None) -> Size | int:
    """The shape, or one size of it."""
    if dim is not None and not self.ndim:
        raise OutOfRangeError("size: a 0-d tensor has no dimensions")
    return self.shape if dim is None else self.shape[axis_of("size", dim, self.ndim)]


def numel(input: Tensor) -> int:
    """The number of elements."""
    return math.prod(input.shape)


def is_floating_point(input: Tensor) -> bool:
    """Whether the elements are floats."""
    return input.dtype.kind == "f"


def is_complex(input: Tensor) -> bool:
    """Always False: there are no complex tensors."""
    return False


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
    return new_leaf(kind, import_data(data)._data, requires_grad)


def reduce_for_pickle(self: Tensor) -> tuple[Any, ...]:
    values = np.array(self._reveal("pickling a tensor"))
    return _rebuilt, (plain_class(self), values, self.requires_grad), attributes_of(self)


def snapshot(tensor: Tensor, why_locked: str) -> Tensor:
    """The values as they are now. It costs no copy, and a write to it raises `why_locked`."""
    result = apply(DETACH, tensor)
    result._locked = why_locked
    return result
