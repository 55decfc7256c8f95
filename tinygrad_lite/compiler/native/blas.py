"""Matrix products, as tasks that call the BLAS that SciPy ships."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...engine.dtypes import DType, float32
from ...engine.graph import Array
from .memory import Ref, constant_ref, fields_at
from .steps import Product
from .tasks import Region, Task, shares
from .threads import libraries

WORTH_SHARING = 100_000  # multiplications
FITS_IN_CACHE = 65_536  # elements
WOULD_THREAD = 200_000  # multiplications; below this no BLAS starts threads of its own

# On these processors OpenBLAS multiplies small matrices in place. Larger ones it first copies into blocks, which
# for a thin product takes longer than the arithmetic. So a thin product is cut into tiles within these limits.
SMALL_KERNELS = {"SkylakeX", "Cooperlake", "SapphireRapids"}
SMALL = 1_000_000  # multiplications
SMALL_DOTS = 1200  # results, when both operands run along the summed dimension
THIN = 256

# Fortran takes everything by address. An integer has 64 bits, with the low ones first, so that it reads the same to
# a BLAS with 32-bit integers. a, b and c say how far on each matrix is. beta is 1 to add to c and 0 to overwrite it.
_FIELDS = ("a", "b", "c", "a_flag", "b_flag", "m", "n", "k", "a_step", "b_step", "c_step", "beta")
GEMM_CALL = np.dtype([(name, "<i8") for name in _FIELDS])
_AT = fields_at("at", GEMM_CALL)
GEMM = f"""
@pointers_to(None, None, None, None, None, None)
def kernel(start, stop, a, b, c, calls, one, gemm):
    for at in range(calls + {GEMM_CALL.itemsize} * start, calls + {GEMM_CALL.itemsize} * stop, {GEMM_CALL.itemsize}):
        call(peek(gemm), ({_AT.a_flag}, {_AT.b_flag}, {_AT.m}, {_AT.n}, {_AT.k}, one,
                          a + peek({_AT.a}), {_AT.a_step}, b + peek({_AT.b}), {_AT.b_step},
                          {_AT.beta}, c + peek({_AT.c}), {_AT.c_step}))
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


def _has_small_kernels() -> bool:
    return bool(libraries()) and all(getattr(each, "architecture", None) in SMALL_KERNELS for each in libraries())


def may_start_threads(task: Task) -> bool:
    """Whether BLAS must be told not to, which takes a few microseconds. Its small kernels never do."""
    if task.source is not GEMM:
        return False
    call = task.arguments[3].buffer.array.view(GEMM_CALL).flat[0]  # type: ignore[union-attr]  # the first is the largest
    a_flag, b_flag, m, n, k = call[["a_flag", "b_flag", "m", "n", "k"]].item()
    fits = m * n <= SMALL_DOTS or (chr(a_flag), chr(b_flag)) != ("T", "N")
    return bool(m * n * k > (SMALL if fits and min(m, n) > 1 and _has_small_kernels() else WOULD_THREAD))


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


def worth_transposing(rows: int, inner: int, columns: int) -> bool:
    """Whether to copy a right operand that is stored by columns, as a layer's weight is, given all the rows that it
    multiplies. Short dot products are the slowest form for BLAS.
    """
    return rows >= 100 and inner <= THIN and inner * columns <= 4 * THIN * rows


def _even(length: int, most: int, unit: int) -> int:
    """The size of equal pieces of at most `most`, in whole units."""
    most = max(most // unit * unit, 1)
    return length if length <= most else -(-length // -(-length // most) // unit) * unit


def _tile(m: int, n: int, k: int, dots: bool) -> tuple[int, int, int]:
    """In Fortran's terms: vectors run along m, or along k for `dots`."""
    if min(m, n) > THIN or not _has_small_kernels():
        return m, n, k
    if dots:
        if k < 128 or min(m, n) > 64:
            return m, n, k
        n = _even(n, 32, 4)
        m = _even(m, SMALL_DOTS // n, 4)
        return m, n, _even(k, SMALL // (m * n), 16)
    k, n = _even(k, max(128, SMALL // (m * n), min(512, SMALL // (64 * n))), 1), _even(n, 128, 1)
    return _even(m, max(64, SMALL // (n * k)), 64), _even(n, SMALL // (min(m, 64) * k), 1), k


def _calls(a: Ref, b: Ref, c: Ref, rows: range, columns: range) -> Array:
    """The calls for one block of one matrix of the result, with offsets in elements."""
    (a_flag, a_step), (b_flag, b_step), (_, c_step) = map(_as_fortran, (a, b, c))
    inner = a.shape[-1]
    m, n, k = _tile(len(rows), len(columns), inner, dots=(a_flag, b_flag) == ("T", "N"))
    tiles = list(itertools.product(range(0, inner, k), rows[::m], columns[::n]))
    calls = []
    for p, i, j in tiles:
        starts = [x * ref.strides[-2] + y * ref.strides[-1] for ref, x, y in ((a, i, p), (b, p, j), (c, i, j))]
        sizes = min(m, rows.stop - i), min(n, columns.stop - j), min(k, inner - p)
        beta = int.from_bytes(c.buffer.dtype.type(p > 0).tobytes(), "little")
        calls.append((*starts, ord(a_flag), ord(b_flag), *sizes, a_step, b_step, c_step, beta))
    return np.array(calls, GEMM_CALL)


def tasks(product: Product, threads: int) -> Iterator[Task]:
    """Threads share out the batch if there is one. Otherwise they take the result's outer dimension, as the loops
    before and after do, unless each would then read all of a large operand.
    """
    (c,) = product.writes
    a, b = (ref.broadcast_to((*c.shape[:-2], *ref.shape[-2:])) for ref in product.reads)
    if _as_fortran(c)[0] == "T":  # (ab)ᵀ = bᵀaᵀ
        a, b, c = _transposed(b), _transposed(a), _transposed(c)
    # A BLAS that cannot be held to one thread, such as Apple's, shares out the product itself.
    parts = threads if multiplications(product) >= WORTH_SHARING and libraries() else 1
    matrices = np.indices((1, *c.shape[:-2])).reshape(len(c.shape) - 1, -1)[1:]
    offsets = matrices.T @ np.array([ref.strides[:-2] for ref in (a, b, c)], np.int64).T
    sides = [range(len(offsets)), range(c.shape[-2]), range(c.shape[-1])]
    by_columns = a.shape[-2] * a.shape[-1] <= max(FITS_IN_CACHE, b.shape[-2] * b.shape[-1]) and c.shape[-1] >= parts
    shared = 0 if len(offsets) >= parts else 2 if by_columns else 1
    constants = [constant_ref(np.array(x)) for x in (c.buffer.dtype.type(1), np.int64(_gemm_address(c.buffer.dtype)))]
    for cut in filter(None, shares(len(sides[shared]), parts)):
        batch, rows, columns = [cut if axis == shared else side for axis, side in enumerate(sides)]
        calls = np.repeat(_calls(a, b, c, rows, columns)[None], len(batch), 0)
        for name, starts in zip("abc", offsets[batch].T, strict=True):
            calls[name] = (calls[name] + starts[:, None]) * c.buffer.dtype.itemsize
        inner = range(a.shape[-1])
        blocks = zip((a, b, c), offsets[batch].T, (rows, inner, rows), (inner, columns, columns), strict=True)
        regions = [_region(*block, written=block[0] is c) for block in blocks]
        yield Task(GEMM, 0, calls.size, [a, b, c, constant_ref(calls.view(np.int64)), *constants], regions)


def _region(ref: Ref, offsets: Array, rows: range, columns: range, written: bool) -> Region:
    """The memory of one block in each of the matrices at these offsets."""
    down, across = ref.strides[-2:]
    first, last = rows[0] * down + columns[0] * across, rows[-1] * down + columns[-1] * across
    return Region(
        ref.buffer, ref.offset + int(offsets.min()) + first, ref.offset + int(offsets.max()) + last + 1, written
    )
