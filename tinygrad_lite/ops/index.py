"""Reading and writing at positions that other tensors hold: the primitives, and gather, scatter and their kin."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, overload

import numpy as np

from ..engine.dispatch import apply
from ..engine.dtypes import float16, float32, float64
from ..engine.errors import DTypeError, OutOfRangeError, ShapeError
from ..engine.graph import Array
from ..engine.op import Kind, Op, Shape, Value
from ..engine.primitives import EXPAND, KEEP, RESHAPE, Steps, batch_steps, follow, on_a_copy, with_rank, zeros
from ..engine.promotion import TensorLike, as_int, as_operand, import_data
from ..engine.tensor import Tensor
from .arguments import axis_of, need_integer, numpy_names
from .checks import REQUIRE
from .precision import in_float32
from .shape import ALL, PERMUTE, SLICE, cat, clone, flatten, narrow, unbind

# In the three primitives below, the indices broadcast together and address the leading dimensions of x.


def _batch_indices(size: int, indices: Sequence[Value]) -> list[Value]:
    """Example i reads and writes only row i."""
    rank = max(index.ndim for index in indices)
    return [positions(size, rank - 1), *[with_rank(index, rank) for index in indices]]


def _batch_update(op: Op, size: int, x: Value, value: Value, *indices: Value, rank: int = 0, **options: Any) -> Value:
    """`rank` is that of the part of `x` that the indices address, if that is not all of it."""
    batched = _batch_indices(size, indices)
    return op(x, with_rank(value, (rank or x.ndim) - len(batched) + batched[0].ndim), *batched, **options)


def _batch_put(op: Op, size: int, x: Value, *inputs: Value, steps: Steps) -> Value:
    steps, rank = batch_steps(steps, x)
    return _batch_update(op, size, x, *inputs, rank=rank, steps=steps)


def _flat_positions(indices: Sequence[Array], shape: Shape) -> Array:
    """The positions that `indices` address, were the leading dimensions of `shape` flattened."""
    flat: Array = 0
    for dim, (index, size) in enumerate(zip(indices, shape, strict=False)):
        low, high = (index.min(), index.max()) if index.size else (0, -1)
        if low < -size or high >= size:
            raise IndexError(f"index {low if low < -size else high} is out of bounds for axis {dim} with size {size}")
        index = index.astype(np.int64, copy=False)
        index = index % size if low < 0 else index
        flat = flat * size + index if dim else index
    return flat


LONG = 4096  # terms; in a longer float32 sum the rounding errors show


def _add_at(x: Array, value: Array, *indices: Array) -> None:
    flat, rest = _flat_positions(indices, x.shape), x.shape[len(indices) :]
    value, width = np.broadcast_to(value, (*flat.shape, *rest)), math.prod(rest)
    if not x.size:
        return
    rows, flat = x.reshape(-1, width), flat.reshape(-1)
    if x.dtype == float16 or (x.dtype == float32 and flat.size > LONG):
        # One term after another, float16 stalls at 2,048 and float32 drifts. So the terms meet in float64 first.
        touched, flat = np.unique(flat, return_inverse=True) if len(rows) > flat.size else (ALL, flat)
        totals = rows[touched].astype(float64)
        _add_rows(totals, value.astype(float64), flat)
        rows[touched] = totals
    else:
        _add_rows(rows, value, flat)


def _add_rows(rows: Array, value: Array, chosen: Array) -> None:
    # np.add.at is quick only on flat arrays.
    width = rows.shape[1]
    flat = chosen if width == 1 else (chosen[:, None] * width + np.arange(width)).reshape(-1)
    np.add.at(rows.reshape(-1), flat, value.reshape(-1))


ADD_AT: Op = Op(
    "add_at",
    on_a_copy(_add_at),
    (lambda g, out, x, value, *indices: g, lambda g, out, x, value, *indices: TAKE(g, *indices)),
    Kind.LINEAR,
    promotes=(0, 2),
    update=_add_at,
    batch=_batch_update,
)


def _take(x: Array, *indices: Array) -> Array:
    if len(indices) == 1 and x.flags.c_contiguous:
        return x.take(indices[0], 0)
    found = x[indices]
    return found if found.flags.owndata and found.flags.c_contiguous else found.copy()


# An element that is read twice gets both gradients.
TAKE: Op = Op(
    "take",
    _take,
    (lambda g, out, x, *indices: ADD_AT(zeros(x.shape, like=g), g, *indices),),
    Kind.LINEAR,
    promotes=(0, 1),
    selects=True,
    adds_back=ADD_AT,
    batch=lambda op, size, x, *indices: op(x, *_batch_indices(size, indices)),
)


def _last_write(*indices: Array, shape: Shape) -> Array:
    """False for each write that a later one to the same position replaces."""
    flat = _flat_positions(indices, shape)
    order, places = np.arange(flat.size), math.prod(shape)
    if places > 16 * flat.size:  # few writes to a large tensor: number only the positions that occur
        flat, places = np.unique(flat, return_inverse=True)[1].reshape(flat.shape), flat.size
    latest = np.empty(places, np.int64)
    latest[flat.reshape(-1)] = order
    return latest[flat] == order.reshape(flat.shape)


LAST_WRITE = Op(
    "last_write",
    _last_write,
    promotes=(0, None),
    batch=lambda op, size, *indices, shape: op(*_batch_indices(size, indices), shape=(size, *shape)),
)


def _put(x: Array, value: Array, *indices: Array, steps: Steps) -> None:
    # NumPy goes through the operands in memory order, and the last write must win.
    follow(x, steps)[tuple([np.asarray(index, order="C") for index in indices])] = np.asarray(value, order="C")


def _put_value_rule(g: Value, out: Value, x: Value, value: Value, *indices: Value, steps: Steps) -> Value:
    part = follow(g, steps)
    survives = LAST_WRITE(*indices, shape=part.shape[: len(indices)])
    return KEEP(TAKE(part, *indices), RESHAPE(survives, shape=survives.shape + (1,) * (part.ndim - len(indices))))


PUT: Op = Op(
    "put",
    on_a_copy(_put),
    (
        lambda g, out, x, value, *indices, steps: PUT(g, g.dtype.type(0), *indices, steps=steps),
        _put_value_rule,
    ),
    Kind.LINEAR,
    promotes=(0, 2),
    selects=True,
    update=_put,
    batch=_batch_put,
)

NONZERO = Op("nonzero", np.argwhere, dynamic_shape=True)
REPEATS = Op("repeat_interleave", lambda counts: np.repeat(np.arange(counts.size), counts), dynamic_shape=True)
ARANGE = Op("arange", lambda size: np.arange(size), scalar="{position}")


def positions(size: int, trailing: int = 0) -> Tensor:
    """0 to size - 1, followed by `trailing` dimensions of size 1."""
    counted = apply(ARANGE, size=size)
    return apply(RESHAPE, counted, shape=(size, *[1] * trailing)) if trailing else counted


def _checked(name: str, index: Tensor) -> Tensor:
    if not isinstance(index, Tensor):
        raise DTypeError(f"{name} takes its indices as a tensor, not {type(index).__name__}; use tensor(...)")
    if math.prod(index.shape):
        need_integer(name, index)
    # Indexing counts a negative position from the end. For gather and its kin it is a mistake, as in PyTorch.
    index, message = as_operand(index, np.dtype(np.int64)), name + ": index {} is negative; count from 0"
    return apply(REQUIRE, index, index >= 0, message=message, error=OutOfRangeError)


def _grid(name: str, input: Tensor, dim: int, index: Tensor) -> list[Tensor]:
    """Indices that follow `index` along `dim`, and each element's own position along the others."""
    axis = axis_of(name, dim, input.ndim)
    pairs = enumerate(zip(index.shape, input.shape, strict=False))
    if index.ndim != input.ndim or any(size > limit for other, (size, limit) in pairs if other != axis):
        raise ShapeError(
            f"{name}: an index of shape {index.shape} does not fit a tensor of shape {input.shape}. It needs as "
            f"many dimensions, and no larger ones except in dim {dim}; .unsqueeze() adds one"
        )
    return [
        _checked(name, index) if other == axis else positions(size, index.ndim - other - 1)
        for other, size in enumerate(index.shape)
    ]


def _at_least_1d(tensor: Tensor) -> Tensor:
    return tensor if tensor.ndim else apply(RESHAPE, tensor, shape=(1,))


def _shaped(tensor: Tensor, shape: Shape) -> Tensor:
    return tensor if tensor.shape == shape else apply(RESHAPE, tensor, shape=shape)


@numpy_names
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """`out[i][j] = input[i][index[i][j]]` for `dim=1`, and likewise for other dimensions."""
    source = _at_least_1d(input)
    if isinstance(index, Tensor) and not index.numel():
        return _shaped(flatten(input)[:0], index.shape).clone()
    return _shaped(apply(TAKE, source, *_grid("gather", source, dim, _at_least_1d(index))), index.shape)


def scatter_operands(name: str, input: Tensor, dim: int, index: Tensor, src: Any) -> list[Tensor]:
    """The values that a scatter writes, and then their indices."""
    index = _at_least_1d(index)
    if isinstance(src, Tensor) and src.dtype != input.dtype:
        raise DTypeError(f"{name}: src is {src.dtype} but the tensor is {input.dtype}; convert one with .to()")
    values = as_operand(src, input.dtype)
    if isinstance(src, Tensor) and (values := _at_least_1d(values)).shape != index.shape:
        if values.ndim != index.ndim or any(a < b for a, b in zip(values.shape, index.shape, strict=True)):
            raise ShapeError(f"{name}: src of shape {src.shape} does not cover an index of shape {index.shape}")
        values = apply(SLICE, values, key=(*map(slice, index.shape), ...))
    return [values, *_grid(name, _at_least_1d(input), dim, index)]


def _scatter(name: str, op: Op, input: Tensor, dim: int, index: Tensor, src: Any, **options: Any) -> Tensor:
    if not math.prod(index.shape):
        return clone(input)
    operands = scatter_operands(name, input, dim, index, src)
    return _shaped(apply(op, _at_least_1d(input), *operands, **options), input.shape)


def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: TensorLike | None = None,
    *,
    value: float | None = None,
    reduce: str | None = None,
) -> Tensor:
    """A copy with `out[i][index[i][j]] = src[i][j]` for `dim=1`. The last write to a position wins."""
    op = scatter_op(reduce)
    return _scatter(
        "scatter", op, input, dim, index, value if src is None else src, **({} if reduce else {"steps": ()})
    )


def scatter_op(reduce: str | None) -> Op:
    if reduce not in (None, "add"):
        raise ValueError(f"scatter: reduce must be None or 'add', not {reduce!r}")
    return ADD_AT if reduce else PUT


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """A copy with `out[i][index[i][j]] += src[i][j]` for `dim=1`."""
    return _scatter("scatter_add", ADD_AT, input, dim, index, src)


def _vector(name: str, index: Tensor) -> Tensor:
    if index.ndim > 1:
        raise ShapeError(f"{name} takes a vector of indices, not shape {index.shape}; use x[index] or gather")
    return _checked(name, _at_least_1d(index))


def _swapped(tensor: Tensor, axis: int) -> Tensor:
    """`tensor` with `axis` and the first dimension exchanged."""
    order = tuple([{0: axis, axis: 0}.get(other, other) for other in range(tensor.ndim)])
    return apply(PERMUTE, tensor, order=order) if axis else tensor


@numpy_names
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` at the positions in the vector `index`."""
    axis = axis_of("index_select", dim, input.ndim)
    result = _swapped(apply(TAKE, _swapped(_at_least_1d(input), axis), _vector("index_select", index)), axis)
    return result if input.ndim else _shaped(result, ())


def slice_indices(name: str, input: Tensor, dim: int, index: Tensor, source: Tensor | None) -> list[Tensor]:
    """The indices of whole slices along `dim`, checked to match `source`."""
    axis, index, shape = axis_of(name, dim, input.ndim), _vector(name, index), input.shape or (1,)
    wanted = (*shape[:axis], len(index), *shape[axis + 1 :])
    if source is not None and ((source.shape or (1,)) != wanted or source.dtype != input.dtype):
        raise ShapeError(f"{name}: source must be {input.dtype} {wanted}, not {source.dtype} {source.shape}")
    return [*[positions(size, axis - other) for other, size in enumerate(shape[:axis])], index]


def scaled(source: Tensor, alpha: float | None) -> Tensor:
    return _at_least_1d(source if alpha is None else as_operand(source * alpha, source.dtype))


@in_float32
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float | None = None) -> Tensor:
    """A copy with slice i of `source` along `dim`, times `alpha`, added to slice `index[i]`."""
    indices = slice_indices("index_add", input, dim, index, source)
    return _shaped(apply(ADD_AT, _at_least_1d(input), scaled(source, alpha), *indices), input.shape)


@overload
def nonzero(input: Tensor, *, as_tuple: Literal[False] = False) -> Tensor: ...
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The positions of the non-zero elements: one row each, or with `as_tuple` one vector per dimension."""
    return unbind(apply(NONZERO, _at_least_1d(input)), 1) if as_tuple else apply(NONZERO, input)


def repeat_interleave(
    input: Tensor,
    repeats: int | Tensor | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Repeat each slice along `dim`, or each element, `repeats` times. A vector gives each its own count."""
    if repeats is None:
        return apply(REPEATS, _vector("repeat_interleave", input))
    if dim is None:
        input, dim = flatten(input), 0
    axis, shape = axis_of("repeat_interleave", dim, input.ndim), input.shape
    if isinstance(repeats, Tensor):
        counts = _vector("repeat_interleave", repeats).expand(shape[axis])
        return index_select(input, axis, apply(REPEATS, counts))
    count, before, after = as_int(repeats), shape[: axis + 1], shape[axis + 1 :]
    spaced = _shaped(input, (*before, 1, *after))
    # NumPy copies a few long columns much faster than many short rows.
    few = 0 < count <= 4
    copies = cat([spaced] * count, axis + 1) if few else apply(EXPAND, spaced, shape=(*before, count, *after))
    return apply(RESHAPE, copies, shape=(*shape[:axis], shape[axis] * count, *after))


def _above(name: str, input: Tensor) -> Tensor:
    """For each element of the last two dimensions, how far above the diagonal it is."""
    if input.ndim < 2:
        raise ShapeError(f"{name} takes matrices, not shape {input.shape}")
    return positions(input.shape[-1]) - positions(input.shape[-2], 1)


def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zeros above the given diagonal."""
    return apply(KEEP, input, _above("tril", input) <= diagonal)


def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zeros below the given diagonal."""
    return apply(KEEP, input, _above("triu", input) >= diagonal)


PAD_MODES: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Add `pad = (left, right, top, bottom, ...)` elements, starting at the last dimension. Negative removes."""
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise ShapeError(f"pad takes two amounts for each of the last dimensions of {input.shape}, not {pad}")
    if mode != "constant" and (mode not in PAD_MODES or value):
        raise ValueError(f"pad: mode must be 'constant', or one of {list(PAD_MODES)} with no value, not {mode!r}")
    result = input
    for dim, before, after in zip(range(-1, -input.ndim - 1, -1), pad[::2], pad[1::2], strict=False):
        if mode == "circular":  # it wraps around what is left, where the other modes look at the whole
            result, before, after = _shrink(result, dim, before, after), max(before, 0), max(after, 0)
        if before > 0 or after > 0:
            result = _grow(result, dim, max(before, 0), max(after, 0), mode, value or 0)
        result = _shrink(result, dim, before, after)
    return clone(input) if result is input else result


def _shrink(input: Tensor, dim: int, before: int, after: int) -> Tensor:
    start, size = max(-before, 0), input.shape[dim] + min(before, 0) + min(after, 0)
    return input if size == input.shape[dim] else clone(narrow(input, dim, start, size))


def _grow(input: Tensor, dim: int, before: int, after: int, mode: str, value: float) -> Tensor:
    size = input.shape[dim]
    if mode == "constant":
        outer, inner = input.shape[:dim], input.shape[dim:][1:]
        edges = [apply(EXPAND, as_operand(value, input.dtype), shape=(*outer, n, *inner)) for n in (before, after)]
        return cat([edges[0], input, edges[1]], dim)
    if mode != "replicate" and max(before, after) > size - (mode == "reflect"):
        raise ShapeError(f"pad: mode {mode!r} cannot add {max(before, after)} elements to a dimension of {size}")
    return index_select(input, dim, import_data(np.pad(np.arange(size), (before, after), PAD_MODES[mode]).tolist()))
