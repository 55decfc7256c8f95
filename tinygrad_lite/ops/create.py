"""Making tensors: from data, filled with one value, or counting."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

import numpy as np

from ..engine.dispatch import apply
from ..engine.dtypes import DType, as_dtype, float64, get_default_dtype, int64
from ..engine.errors import DTypeError, ShapeError
from ..engine.graph import Array
from ..engine.op import Shape
from ..engine.primitives import DETACH, FULL
from ..engine.promotion import as_operand, import_data, result_dtype
from ..engine.tensor import Tensor
from .arguments import Device, Ints, check_device, ints_of
from .index import positions
from .reduce import converted
from .shape import broadcast_tensors, reshape


class Creation(TypedDict, total=False):
    """The keywords that every function that makes a tensor takes."""

    dtype: DType | None
    device: Device
    requires_grad: bool
    pin_memory: bool
    memory_format: object


def chosen_dtype(options: Creation, default: DType | None = None) -> DType:
    """Check the keywords, and return the dtype that they ask for."""
    for name in options.keys() - Creation.__optional_keys__:
        raise TypeError(f"unsupported argument {name!r}")
    check_device(options.get("device"))
    dtype = options.get("dtype")
    return as_dtype(dtype) if dtype is not None else get_default_dtype() if default is None else default


def finish(tensor: Tensor, options: Creation) -> Tensor:
    return tensor.requires_grad_() if options.get("requires_grad") else tensor


def shape_of(sizes: Sequence[Ints], size: Sequence[int] | None = None) -> Shape:
    shape = ints_of(sizes if size is None else size)
    if min(shape, default=0) < 0:
        raise ShapeError(f"a tensor cannot have the negative size in {shape}")
    return shape


def like(input: Tensor, options: Creation) -> Creation:
    return options | {"dtype": chosen_dtype(options, input.dtype)}


def tensor(data: Any, **options: Unpack[Creation]) -> Tensor:
    """A new tensor with a copy of `data`: a number, nested lists, a NumPy array or a tensor."""
    dtype = chosen_dtype(options) if options else None
    dtype = None if options.get("dtype") is None else dtype
    if isinstance(data, Tensor):
        return finish(converted(apply(DETACH, data), dtype), options)
    try:
        return finish(import_data(data, dtype), options)
    except ValueError as error:
        raise ShapeError(f"tensor: the nested lists must have equal lengths ({error})") from None


def as_tensor(data: Any, dtype: DType | None = None, device: Device = None) -> Tensor:
    """Like `tensor`, but a tensor stays itself, and in its graph."""
    check_device(device)
    return converted(data, dtype) if isinstance(data, Tensor) else tensor(data, dtype=dtype)


def from_numpy(ndarray: np.ndarray[Any, Any]) -> Tensor:
    """A tensor with a copy of the array, so that later writes to either leave the other alone."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy takes a NumPy array, not {type(ndarray).__name__}; use tensor(...)")
    return import_data(ndarray)


def from_dlpack(source: Any) -> Tensor:
    """A tensor with a copy of another library's array."""
    return import_data(np.from_dlpack(source))


def full(size: Sequence[int], fill_value: float | Tensor, **options: Unpack[Creation]) -> Tensor:
    """A tensor filled with one value."""
    value = as_operand(fill_value, chosen_dtype(options, result_dtype("full", (fill_value,))))
    if value.ndim:
        raise ShapeError(f"full takes one value, not a tensor of shape {value.shape}; use .expand()")
    return finish(apply(FULL, value, shape=shape_of([size])), options)


def zeros(*sizes: Ints, size: Sequence[int] | None = None, **options: Unpack[Creation]) -> Tensor:
    """A tensor of zeros."""
    return full(shape_of(sizes, size), 0.0, **options)


def ones(*sizes: Ints, size: Sequence[int] | None = None, **options: Unpack[Creation]) -> Tensor:
    """A tensor of ones."""
    return full(shape_of(sizes, size), 1.0, **options)


def full_like(input: Tensor, fill_value: float | Tensor, **options: Unpack[Creation]) -> Tensor:
    """`full` with the shape and dtype of `input`."""
    return full(input.shape, fill_value, **like(input, options))


def zeros_like(input: Tensor, **options: Unpack[Creation]) -> Tensor:
    """Zeros with the shape and dtype of `input`."""
    return full_like(input, 0, **options)


def ones_like(input: Tensor, **options: Unpack[Creation]) -> Tensor:
    """Ones with the shape and dtype of `input`."""
    return full_like(input, 1, **options)


def new_full(input: Tensor, size: Sequence[int], fill_value: float | Tensor, **options: Unpack[Creation]) -> Tensor:
    """`full` with the dtype of `input`."""
    return full(size, fill_value, **like(input, options))


def new_zeros(input: Tensor, *sizes: Ints, size: Sequence[int] | None = None, **options: Unpack[Creation]) -> Tensor:
    """`zeros` with the dtype of `input`."""
    return zeros(*sizes, size=size, **like(input, options))


def new_ones(input: Tensor, *sizes: Ints, size: Sequence[int] | None = None, **options: Unpack[Creation]) -> Tensor:
    """`ones` with the dtype of `input`."""
    return ones(*sizes, size=size, **like(input, options))


def new_tensor(input: Tensor, data: Any, **options: Unpack[Creation]) -> Tensor:
    """`tensor` with the dtype of `input`."""
    return tensor(data, **like(input, options))


# Leftover memory would make runs differ, so "empty" tensors hold zeros.
empty, empty_like, new_empty = zeros, zeros_like, new_zeros


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, Tensor | np.generic) else value


def _whole(number: float) -> float:
    """As in PyTorch, a range of integers drops the fractions of its arguments first."""
    return int(number) if math.isfinite(number) else number


def arange(start: float = 0, end: float | None = None, step: float = 1, **options: Unpack[Creation]) -> Tensor:
    """`start`, `start + step`, ... up to but without `end`. With one argument, from 0 up to it."""
    start, end, step = map(_number, (0, start, step) if end is None else (start, end, step))
    assert end is not None
    dtype = chosen_dtype(options, int64 if all(isinstance(n, int) for n in (start, end, step)) else None)
    if dtype == int64:
        start, end, step = map(_whole, (start, end, step))
    if step == 0 or not math.isfinite(end - start) or (end - start) / step < 0:
        raise ShapeError(f"arange: steps of {step} do not lead from {start} to {end}")
    whole = all(isinstance(number, int) for number in (start, end, step))
    counted = positions(int(-((start - end) // step)) if whole else math.ceil((end - start) / step))
    if dtype.kind != "f":
        start, step = _whole(start), _whole(step)
    if start != 0 or step != 1:
        counted = converted(counted, int64 if whole else float64) * step + start
    return finish(converted(counted, dtype), options)


def _spaced(start: float, end: float, steps: int, dtype: DType) -> Array:
    if steps < 0:
        raise ShapeError(f"steps cannot be negative, as {steps} is")
    ends = [float(_number(number)) for number in (start, end)]
    first, last = ends if dtype.kind == "f" else map(_whole, ends)
    return np.linspace(first / 2, last / 2, steps) * 2  # in halves, the distance cannot overflow


def linspace(start: float, end: float, steps: int, **options: Unpack[Creation]) -> Tensor:
    """`steps` evenly spaced values, from `start` to `end` inclusive."""
    dtype = chosen_dtype(options)
    return finish(import_data(_spaced(start, end, steps, dtype).tolist(), dtype), options)


def logspace(start: float, end: float, steps: int, base: float = 10.0, **options: Unpack[Creation]) -> Tensor:
    """`base` to each of the powers in `linspace(start, end, steps)`."""
    dtype = chosen_dtype(options)
    return finish(converted(base ** import_data(_spaced(start, end, steps, dtype).tolist(), float64), dtype), options)


def eye(n: int, m: int | None = None, **options: Unpack[Creation]) -> Tensor:
    """Ones on the diagonal and zeros elsewhere."""
    rows, columns = shape_of([n, n if m is None else m])
    return finish(converted(positions(rows, 1) == positions(columns), chosen_dtype(options)), options)


def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Coordinate grids from vectors. "ij" keeps their order; "xy" swaps the first two, as plots do."""
    vectors = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], Sequence) else tensors
    if indexing not in (None, "ij", "xy") or any(vector.ndim > 1 for vector in vectors):
        raise ShapeError("meshgrid takes vectors, and indexing='ij' or 'xy'")
    if len({vector.dtype for vector in vectors}) > 1:
        raise DTypeError(f"meshgrid takes one dtype, not {[str(vector.dtype) for vector in vectors]}")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shapes = [
        [vector.numel() if other == axis else 1 for other in range(len(axes))]
        for vector, axis in zip(vectors, axes, strict=True)
    ]
    return broadcast_tensors(*map(reshape, vectors, shapes))
