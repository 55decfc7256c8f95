"""Matrix products, as tasks that call the BLAS that SciPy ships."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ...engine.dtypes import DType, float32
from .memory import Ref, constant_ref
from .steps import Product

MOST_THREADS = 8  # small models gain nothing from more
WORTH_SHARING = 400_000  # multiplications
BLAS_WOULD_THREAD = 200_000  # multiplications; below this no BLAS starts threads of its own

# Fortran takes everything by address. `sizes` holds the two transpose flags, m, n, k and the three row lengths as
# int32s; `batch` holds BLAS's address and then, for each matrix of the batch, how far on a, b and c are.
GEMM = """
@pointers_to(None, None, None, None, None, None, None)
def kernel(start, stop, a, b, c, sizes, one, zero, batch):
    for at in range(batch + 8 + 24 * start, batch + 8 + 24 * stop, 24):
        call(peek(batch), (sizes, sizes + 4, sizes + 8, sizes + 12, sizes + 16, one, a + peek(at), sizes + 20,
                           b + peek(at + 8), sizes + 24, zero, c + peek(at + 16), sizes + 28))
    return 0
"""


@functools.cache
def _gemm_address(dtype: DType) -> int:
    from scipy.linalg import cython_blas

    capsule = cython_blas.__pyx_capi__["sgemm" if dtype == float32 else "dgemm"]
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return int(pointer(capsule, name(capsule)))


@functools.cache
def libraries() -> list[Any]:
    """Controls for the thread counts of the BLAS libraries in this process."""
    import threadpoolctl

    _gemm_address(float32)
    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


@functools.cache
def thread_count() -> int:
    """As many as BLAS would use, so that OMP_NUM_THREADS and its kin hold here too."""
    return int(min([MOST_THREADS, os.cpu_count() or 1, *[library.num_threads for library in libraries()]]))


def multiplications(product: Product) -> int:
    return product.writes[0].buffer.size * product.reads[0].shape[-1]


def _transposed(ref: Ref) -> Ref:
    shape, strides = ((*x[:-2], x[-1], x[-2]) for x in (ref.shape, ref.strides))
    return replace(ref, shape=shape, strides=strides)


def _as_fortran(ref: Ref) -> tuple[str, int]:
    """Fortran stores columns one after another. A matrix stored by rows is the transpose of such a one."""
    (rows, columns), (down, across) = ref.shape[-2:], ref.strides[-2:]
    if (rows == 1 or down == 1) and (columns == 1 or across >= rows):
        return "N", max(across, rows)
    return "T", max(down, columns)


def _part(ref: Ref, dim: int, start: int, stop: int) -> Ref:
    shape = list(ref.shape)
    shape[dim] = stop - start
    return replace(ref, shape=tuple(shape), offset=ref.offset + start * ref.strides[dim])


def shares(length: int, parts: int) -> list[tuple[int, int]]:
    """Equal ranges, cut at whole vectors where there are enough."""
    unit = 16 if length >= 64 * parts else 1
    edges = [round(length * part / parts / unit) * unit for part in range(parts)] + [length]
    return [(start, stop) for start, stop in zip(edges, edges[1:], strict=False) if start < stop]


def tasks(product: Product, threads: int) -> Iterator[tuple[int, int, list[Ref]]]:
    """Threads share out the batch if there is one, and otherwise the longer side of the result."""
    (c,) = product.writes
    a, b = (ref.broadcast_to((*c.shape[:-2], *ref.shape[-2:])) for ref in product.reads)
    if _as_fortran(c)[0] == "T":  # (ab)ᵀ = bᵀaᵀ
        a, b, c = _transposed(b), _transposed(a), _transposed(c)
    parts = threads if multiplications(product) >= WORTH_SHARING else 1
    grid = np.indices(c.shape[:-2]).reshape(len(c.shape) - 2, -1) if len(c.shape) > 2 else np.zeros((0, 1), int)
    offsets = np.array([ref.strides[:-2] for ref in (a, b, c)], int) @ grid * c.buffer.dtype.itemsize
    batch = constant_ref(np.array([_gemm_address(c.buffer.dtype), *offsets.T.ravel()], np.int64))
    count, (rows, columns) = grid.shape[1], c.shape[-2:]
    if count >= parts:
        pieces = [(start, stop, a, b, c) for start, stop in shares(count, parts)]
    elif rows > columns:
        pieces = [(0, count, _part(a, -2, *cut), b, _part(c, -2, *cut)) for cut in shares(rows, parts)]
    else:
        pieces = [(0, count, a, _part(b, -1, *cut), _part(c, -1, *cut)) for cut in shares(columns, parts)]
    (a_flag, a_step), (b_flag, b_step), (_, c_step) = map(_as_fortran, (a, b, c))
    one, zero = (constant_ref(np.array(number, c.buffer.dtype)) for number in (1, 0))
    for start, stop, left, right, result in pieces:
        sizes = [ord(a_flag), ord(b_flag), *result.shape[-2:], a.shape[-1], a_step, b_step, c_step]
        yield start, stop, [left, right, result, constant_ref(np.array(sizes, np.int32)), one, zero, batch]
