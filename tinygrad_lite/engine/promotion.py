"""Bringing an op's operands to one dtype. They may be tensors, NumPy arrays and numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import dispatch  # as a module, because it imports this one
from .dtypes import DType, as_dtype, common_dtype, dtype_of_number, float16, float32, float64, get_default_dtype, int64
from .errors import DTypeError
from .graph import Array
from .op import Op
from .primitives import CAST
from .state import local, quiet
from .tensor import Tensor, wrap

TensorLike: TypeAlias = Tensor | float | NDArray[Any] | np.number[Any] | np.bool_


def promoted(op: Op, operands: Sequence[Any]) -> tuple[Sequence[Tensor], DType | None]:
    """The operands as tensors of the dtype that `op` works in. Then the result's dtype, if that is a narrower one."""
    start, stop = op.promotes
    chosen = operands[start:stop]
    shared = _shared_dtype(chosen)
    if shared is not None and (not op.floating or (shared.kind == "f" and shared.itemsize > 2)):
        return operands, None
    dtype = result_dtype(op.name, chosen)
    if op.floating and dtype.kind != "f":
        dtype = get_default_dtype()
    working = _working_dtype(op, dtype, chosen) if dtype.itemsize < 8 and dtype is not float32 else dtype
    if working is float16 and op.widens and any(map(_holds_another_dtype, chosen)):  # a comparison
        return [_rounded_if_it_fits(operand) for operand in chosen], None
    inputs = list(operands)
    inputs[start:stop] = [as_operand(operand, working) for operand in chosen]
    return inputs, None if working is dtype else dtype


def _working_dtype(op: Op, dtype: DType, operands: Sequence[Any]) -> DType:
    """A wider dtype where an operand or a step on the way may not fit: `half * 1e5`, `pixels + -1`, `pixels < 256`."""
    if dtype == float16 and (op.floating or (op.widens and op.rules)):
        return float32
    if not op.widens or dtype.kind == "b":
        return dtype
    return dtype if all(_fits(operand, dtype) for operand in operands) else float64 if dtype.kind == "f" else int64


def _fits(operand: Any, dtype: DType) -> bool:
    """A comparison with floats may round its number, so that a tensor equals what it was made from."""
    if dtype.kind == "f":
        size: Any = abs(operand) if isinstance(operand, int | float | np.number) else 0
        return not np.finfo(dtype).max.item() < size < math.inf
    if isinstance(operand, int | np.integer):
        return bool(np.iinfo(dtype).min <= operand <= np.iinfo(dtype).max)
    return not isinstance(operand, Tensor) or bool(np.can_cast(operand.dtype, dtype))  # a 0-d tensor may be wider


def _holds_another_dtype(operand: Any) -> bool:
    return (isinstance(operand, Tensor) or is_array(operand)) and operand.dtype != float16


def _rounded_if_it_fits(operand: Any) -> Tensor:
    """What `_fits` decides for a number, element by element: rounding to float16 must not turn 1e5 into inf."""
    wide = as_operand(operand, float64)
    rounded = as_operand(as_operand(wide, float16), float64)
    return rounded.where(rounded.isfinite(), wide)


def _shared_dtype(operands: Sequence[Any]) -> DType | None:
    """The dtype of operands that are all tensors of one dtype, as they usually are."""
    shared = None
    for operand in operands:
        if not isinstance(operand, Tensor):
            return None
        dtype = operand._shown.dtype
        if shared is not None and dtype is not shared:
            return None
        shared = dtype
    return shared


def result_dtype(name: str, operands: Sequence[Any]) -> DType:
    shared = _shared_dtype(operands)
    return common_dtype(tuple([_ranked(name, operand) for operand in operands])) if shared is None else shared


def _ranked(name: str, operand: Any) -> tuple[int, DType]:
    if isinstance(operand, Tensor):
        return (0 if operand.ndim else 1), operand.dtype
    if is_array(operand) and (operand := as_array(operand)).dtype.kind in "biuf":
        return (2 if operand.dtype.kind == "f" else 0), operand.dtype
    number = operand.item() if isinstance(operand, np.generic) else operand
    if not isinstance(number, int | float):
        raise DTypeError(
            f"{name} takes tensors, NumPy arrays and numbers, not {type(operand).__name__}; "
            "tensor(...) converts a list of numbers, and stack(...) a list of tensors"
        )
    return 3, dtype_of_number(number)


def as_operand(operand: Any, dtype: DType) -> Tensor:
    if isinstance(operand, Tensor):
        return operand if operand.dtype == dtype else dispatch.apply(CAST, operand, dtype=dtype)
    if isinstance(operand, LiveNumber):
        return operand.as_tensor(dtype)
    if type(operand) is not float and is_array(operand):
        return import_data(operand, dtype)
    number = operand.item() if isinstance(operand, np.generic) else operand
    if not isinstance(number, int | float):
        raise DTypeError(f"expected a tensor or a number, not {type(operand).__name__}; tensor(...) converts a list")
    try:
        return wrap(quiet().run(dtype.type, number))
    except (OverflowError, ValueError):
        raise DTypeError(f"{operand} does not fit in {dtype}; convert the tensor to a wider dtype") from None


def is_array(data: object) -> bool:
    """True for NumPy's arrays, and for those of other libraries, such as PyTorch's tensors."""
    return hasattr(type(data), "__dlpack__") and not isinstance(data, Tensor)


def as_array(data: Any) -> Array:
    """PyTorch gives NumPy neither a tensor with a gradient nor bfloat16."""
    if isinstance(data, np.ndarray):
        return data
    if hasattr(data, "detach"):
        data = data.detach().float() if "bfloat16" in str(data.dtype) else data.detach()
    return np.asarray(data)


def import_data(data: Any, dtype: DType | None = None) -> Tensor:
    """A tensor with a copy of a user's numbers."""
    tracer = local.state.tracer
    data = as_array(data) if is_array(data) else data
    return wrap(copy_in(data, dtype)) if tracer is None else tracer.import_data(data, dtype)


def copy_in(data: Any, dtype: DType | None = None) -> Array:
    """A private copy of a user's numbers. Python floats get the default dtype; NumPy's keep their own."""
    array = np.asarray(data)
    if dtype is None:
        dtype = get_default_dtype() if array.dtype == float64 and not _chose_float64(data) else array.dtype
    if array.dtype.kind not in "biuf":
        raise DTypeError(f"a tensor holds real numbers, and this {type(data).__name__} holds {array.dtype}")
    dtype = as_dtype(dtype)
    if dtype.kind in "iu" and dtype != array.dtype and array.size and not hasattr(data, "dtype"):
        limits = np.iinfo(dtype)
        if not limits.min <= array.min() <= array.max() <= limits.max:
            raise DTypeError(f"numbers from {array.min()} to {array.max()} do not fit in {dtype}")
    return quiet().run(array.astype, dtype, order="C")


def _chose_float64(data: Any) -> bool:
    """Whether the data are float64 by choice, and not just because Python's floats are."""
    if isinstance(data, list | tuple):  # a list that starts with a plain number is taken to hold only those
        return bool(data) and type(data[0]) not in (int, float) and any(map(_chose_float64, data))
    return hasattr(data, "dtype") and np.asarray(data).dtype == float64


class LiveNumber:
    """A Python number that a tracer follows, such as a learning rate under `compile`."""

    __slots__ = ()

    def as_tensor(self, dtype: DType) -> Tensor:
        raise NotImplementedError


def as_int(number: Any) -> int:
    """A size, a dimension or a position as a plain int."""
    return number if type(number) is int else operator.index(number)
