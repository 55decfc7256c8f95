"""Reading the arguments that many ops share: dimensions, sizes and devices."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeAlias, TypedDict, TypeVar, Unpack, cast, overload

from ..engine.dtypes import DType
from ..engine.errors import DTypeError, OutOfRangeError, ShapeError
from ..engine.op import Shape
from ..engine.promotion import as_int
from ..engine.tensor import Tensor

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
Dims: TypeAlias = int | Sequence[int] | None
Ints: TypeAlias = int | Sequence[int]


def axis_of(name: str, dim: int, ndim: int) -> int:
    """`dim` counted from the front. As in PyTorch, a 0-d tensor accepts 0 and -1."""
    dim, count = as_int(dim), max(ndim, 1)
    if not -count <= dim < count:
        raise OutOfRangeError(f"{name}: dim {dim} is out of range for a {ndim}-d tensor; use {-count} to {count - 1}")
    return dim % count


def dims_of(name: str, dim: Dims, ndim: int) -> Shape:
    """The dimensions counted from the end, in order, as primitives take them. None means all."""
    if type(dim) is int and -ndim <= dim < ndim:
        return (dim % ndim - ndim,)
    listed = () if dim is None else dim if isinstance(dim, Sequence) else (dim,)
    if not listed:
        return tuple(range(-ndim, 0))
    dims = sorted({axis_of(name, each, ndim) - ndim for each in listed})
    if len(dims) < len(listed):
        raise ShapeError(f"{name}: dim={dim} names a dimension twice")
    return tuple(dims) if ndim else ()


def ints_of(sizes: Sequence[Any]) -> Shape:
    """Both `f(2, 3)` and `f((2, 3))` as `(2, 3)`."""
    if len(sizes) == 1 and type(sizes[0]) is not int and isinstance(sizes[0], tuple | Sequence):
        sizes = sizes[0]
    return tuple(map(operator.index, sizes))


def need_float(name: str, input: Tensor) -> None:
    if input.dtype.kind != "f":
        raise DTypeError(f"{name} needs a float tensor, not {input.dtype}; use .float()")


def need_square(name: str, input: Tensor) -> Tensor:
    need_float(name, input)
    if input.ndim < 2 or input.shape[-1] != input.shape[-2]:
        raise ShapeError(f"{name} takes square matrices, not shape {input.shape}")
    return input


def need_integer(name: str, index: Tensor) -> None:
    if index.dtype.kind != "i":
        raise DTypeError(f"{name} needs integer indices, not {index.dtype}; use .long()")


class TakesNumpyNames(Protocol[P, R_co]):
    """For type checkers: a function that is called as its signature says, or with `axis=` or `keepdims=`."""

    __name__: str

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    @overload
    def __call__(self, *args: Any, axis: Dims, keepdims: bool = ..., **kwargs: Unpack[BesideAxis]) -> R_co: ...
    @overload
    def __call__(self, *args: Any, keepdims: bool, dim: Dims = ...) -> R_co: ...

    # As a method, it gets the tensor as its first argument.
    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(
        self: TakesNumpyNames[Concatenate[Any, Q], R], instance: object, owner: type
    ) -> TakesNumpyNames[Q, R]: ...


class BesideAxis(TypedDict, total=False):
    """The other keywords of the functions that take an `axis`."""

    keepdim: bool
    dtype: DType | None
    unbiased: bool
    correction: float | None
    p: float | str | None
    ord: float | str | None
    k: int
    largest: bool
    sorted: bool
    descending: bool
    stable: bool
    index: Tensor


def numpy_names(function: Callable[P, R]) -> TakesNumpyNames[P, R]:
    """Also accept `axis=` and `keepdims=`, as PyTorch does, and explain a first argument that is no tensor."""

    @functools.wraps(function)
    def renamed(*args: P.args, **kwargs: P.kwargs) -> R:
        if "axis" in kwargs:
            kwargs["dim"] = kwargs.pop("axis")
        if "keepdims" in kwargs:
            kwargs["keepdim"] = kwargs.pop("keepdims")
        try:
            return function(*args, **kwargs)
        except AttributeError:
            if args and not isinstance(args[0], Tensor):
                got = type(args[0]).__name__
                raise DTypeError(f"{function.__name__} takes a tensor, not {got}; convert with tensor(...)") from None
            raise

    return cast(TakesNumpyNames[P, R], renamed)


@dataclass(frozen=True, init=False)
class device:
    """Where a tensor lives. Any device can be named, but only the CPU can be used."""

    type: str = "cpu"
    index: int | None = None

    def __init__(self, type: str | device = "cpu", index: int | None = None) -> None:
        name, _, number = str(type).partition(":")
        if not name.isalpha() or not (number or "0").isdigit():
            raise RuntimeError(f"{type!r} does not name a device, as 'cpu' does")
        object.__setattr__(self, "type", name)
        object.__setattr__(self, "index", None if name == "cpu" else int(number) if number else index)

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"


Device: TypeAlias = str | device | None


def check_device(where: Device) -> None:
    if where is not None and str(where) not in ("cpu", "cpu:0"):
        raise RuntimeError(f"tinygrad_lite runs on the CPU only, not on {str(where)!r}; use device='cpu'")
