"""Element types, and PyTorch's rules for the type of a result. A dtype is a plain NumPy dtype."""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

import numpy as np

from .errors import DTypeError
from .state import local

DType: TypeAlias = np.dtype[Any]

boolean: DType = np.dtype("bool")
uint8: DType = np.dtype("uint8")
int8: DType = np.dtype("int8")
int16: DType = np.dtype("int16")
int32: DType = np.dtype("int32")
int64: DType = np.dtype("int64")
float16: DType = np.dtype("float16")
float32: DType = np.dtype("float32")
float64: DType = np.dtype("float64")

SUPPORTED = (boolean, uint8, int8, int16, int32, int64, float16, float32, float64)
_SUPPORTED_BY_TYPE = {type(dtype): dtype for dtype in SUPPORTED}
CATEGORY = {"b": 0, "u": 1, "i": 1, "f": 2}  # bool < integer < float

# From a Python number to a NumPy scalar. Multiplying by 1 takes a fraction of the time of `np.float32(number)`.
TO_SCALAR = {type(dtype): dtype.type(1).__mul__ for dtype in (float32, float64)}

_default = float32


def get_default_dtype() -> DType:
    """The dtype that Python floats become."""
    chosen = local.state.float_dtype
    return _default if chosen is None else chosen


def set_default_dtype(d: DType) -> None:
    """Choose the dtype that Python floats become."""
    global _default
    if as_dtype(d).kind != "f":
        raise DTypeError(f"set_default_dtype: {d} is not a float dtype")
    _default = as_dtype(d)


def as_dtype(dtype: Any) -> DType:
    """The supported dtype that `dtype` names."""
    if type(dtype) in _SUPPORTED_BY_TYPE and dtype.isnative:
        return _SUPPORTED_BY_TYPE[type(dtype)]
    found = np.dtype(dtype).newbyteorder("=")
    if found not in SUPPORTED:
        names = ", ".join(map(str, SUPPORTED))
        raise DTypeError(f"a tensor cannot hold {found}; convert the data to one of {names}")
    return SUPPORTED[SUPPORTED.index(found)]


def dtype_of_number(number: object) -> DType:
    if isinstance(number, bool):
        return boolean
    return int64 if isinstance(number, int) else get_default_dtype()


def promote_types(type1: DType, type2: DType) -> DType:
    """The dtype that holds both. Unlike in NumPy, an integer never widens a float."""
    if CATEGORY[type1.kind] == CATEGORY[type2.kind]:
        return np.promote_types(type1, type2)
    return type1 if CATEGORY[type1.kind] > CATEGORY[type2.kind] else type2


@functools.lru_cache(maxsize=1024)
def common_dtype(ranked: tuple[tuple[int, DType], ...]) -> DType:
    """The dtype of a result, from each operand's rank and dtype.

    Rank 0 is a tensor with dimensions, 1 a 0-d tensor, 2 a NumPy array, and 3 a number. An operand of a
    later rank counts only if it is of a higher category: a float64 scalar leaves a float32 vector
    float32, but makes an integer vector float.
    """
    (rank, result), *rest = sorted(ranked, key=lambda pair: pair[0])
    for other_rank, dtype in rest:
        if other_rank == rank or CATEGORY[dtype.kind] > CATEGORY[result.kind]:
            rank, result = other_rank, promote_types(result, dtype)
    return result
