"""Ops that rearrange elements without changing them. Most give views."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..engine import views
from ..engine.dispatch import apply, promote_and_apply
from ..engine.errors import OutOfRangeError, ShapeError
from ..engine.graph import Array
from ..engine.op import Kind, Op, Shape, Value
from ..engine.primitives import ASSIGN, CLONE, EXPAND, RESHAPE, on_a_copy, with_rank, zeros
from ..engine.promotion import as_int
from ..engine.tensor import Tensor
from .arguments import Dims, Ints, axis_of, dims_of, ints_of, numpy_names

Key = tuple[Any, ...]  # a basic NumPy index: integers, slices, None and ...
ALL = slice(None)


def along(dim: int, part: int | slice) -> Key:
    """The key that takes `part` along `dim`, which is counted from the end."""
    return (..., part, *[ALL] * (-dim - 1))


def _inverse(order: Shape) -> Shape:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


PERMUTE: Op = Op(
    "permute",
    lambda x, order: x.transpose(order),
    (lambda g, out, x, order: PERMUTE(g, order=_inverse(order)),),
    Kind.LINEAR,
    reads_values=False,
    is_view=True,
    batch=lambda op, size, x, order: op(x, order=(0, *[axis + 1 for axis in order])),
)


def _add_slice(x: Array, value: Array, key: Key) -> None:
    x[key] += value


def _batch_add_slice(op: Op, size: int, x: Value, value: Value, key: Key) -> Value:
    key = (ALL, *key)
    return op(x, with_rank(value, np.empty(x.shape, bool)[key].ndim), key=key)


ADD_SLICE: Op = Op(
    "add_slice",
    on_a_copy(_add_slice),
    (lambda g, out, x, value, key: g, lambda g, out, x, value, key: SLICE(g, key=key)),
    Kind.LINEAR,
    reads_values=False,
    update=_add_slice,
    batch=_batch_add_slice,
)

# The key always holds a `...`, so that NumPy returns a view even of a single element.
SLICE: Op = Op(
    "slice",
    lambda x, key: x[key],
    (lambda g, out, x, key: ADD_SLICE(zeros(x.shape, like=g), g, key=key),),
    Kind.LINEAR,
    reads_values=False,
    selects=True,
    is_view=True,
    adds_back=ADD_SLICE,
    batch=lambda op, size, x, key: op(x, key=(ALL, *key)),
)


def _diagonal(x: Array) -> Array:
    *outer, row, column = x.strides
    return as_strided(x, (*x.shape[:-2], min(x.shape[-2:])), (*outer, row + column))


DIAGONAL: Op = Op(
    "diagonal",
    _diagonal,
    (lambda g, out, x: ASSIGN(zeros(x.shape, like=g), g, steps=((DIAGONAL, {}),)),),
    Kind.LINEAR,
    reads_values=False,
    selects=True,
    is_view=True,
    batch=lambda op, size, x: op(x),
)


def _cat_rule(g: Value, out: Value, *parts: Value, dim: int) -> list[Value]:
    edges = itertools.accumulate([part.shape[dim] for part in parts], initial=0)
    return [SLICE(g, key=along(dim, slice(start, end))) for start, end in itertools.pairwise(edges)]


CAT = Op(
    "cat",
    lambda *parts, dim: np.concatenate(parts, dim),
    kind=Kind.LINEAR,
    joint_rule=_cat_rule,
    reads_values=False,
    batch=lambda op, size, *parts, dim: op(*parts, dim=dim),
)


def clone(input: Tensor, *, memory_format: object = None) -> Tensor:
    """A copy that stays in the graph."""
    return apply(CLONE, input)


def reshape(input: Tensor, *sizes: Ints, shape: Sequence[int] | None = None) -> Tensor:
    """The same elements in a new shape. One size may be -1, for "the rest"."""
    wanted = ints_of(sizes if shape is None else shape)
    count, known = math.prod(input.shape), math.prod([size for size in wanted if size != -1])
    found = wanted
    if known and wanted.count(-1) == 1:
        found = tuple([count // known if size == -1 else size for size in wanted])
    if math.prod(found) != count or min(found, default=0) < 0:
        raise ShapeError(f"reshape: the {count} elements of shape {input.shape} cannot fill shape {wanted}")
    return views.view(RESHAPE, input, shape=found)


def view(input: Tensor, *shape: Ints, size: Sequence[int] | None = None) -> Tensor:
    """Like `reshape`. Where PyTorch asks for `.contiguous()` first, this gives a copy that refuses writes."""
    result = reshape(input, *shape, shape=size)
    if not isinstance(result, views.View):
        result._locked = "this .view() had to copy, so a write would be lost; use .contiguous().view(...)"
    return result


def is_contiguous(input: Tensor) -> bool:
    """Whether the elements are in order, with no gaps. Only a view can be otherwise."""
    return views.path_of(input) is None or bool(views.layout(input).flags.c_contiguous)


def contiguous(input: Tensor, memory_format: object = None) -> Tensor:
    """The tensor itself if its elements are in order, and otherwise a copy."""
    return input if is_contiguous(input) else clone(input)


def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """`input` in the shape of `other`."""
    return reshape(input, other.shape)


@numpy_names
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dimensions from `start_dim` to `end_dim` into one."""
    shape = input.shape
    start, end = axis_of("flatten", start_dim, len(shape)), axis_of("flatten", end_dim, len(shape))
    if start > end:
        raise ShapeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    return reshape(input, (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Split one dimension into several."""
    axis = axis_of("unflatten", dim, input.ndim)
    return reshape(input, (*input.shape[:axis], *sizes, *input.shape[axis + 1 :]))


@numpy_names
def squeeze(input: Tensor, dim: Dims = None) -> Tensor:
    """Drop the dimensions of size 1, or those of them in `dim`."""
    dims = () if isinstance(dim, Sequence) and not dim else dims_of("squeeze", dim, input.ndim)
    kept = [size for dim, size in enumerate(input.shape, -input.ndim) if size != 1 or dim not in dims]
    return views.view(RESHAPE, input, shape=tuple(kept))


@numpy_names
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Insert a dimension of size 1."""
    axis = axis_of("unsqueeze", dim, input.ndim + 1)
    return views.view(RESHAPE, input, shape=(*input.shape[:axis], 1, *input.shape[axis:]))


def permute(input: Tensor, *order: Ints, dims: Sequence[int] | None = None) -> Tensor:
    """Put the dimensions in the given order."""
    axes = tuple([axis_of("permute", dim, input.ndim) for dim in ints_of(order if dims is None else dims)])
    if sorted(axes) != list(range(input.ndim)):
        raise ShapeError(f"permute: {axes} must name each dimension of shape {input.shape} once")
    return views.view(PERMUTE, input, order=axes)


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Swap two dimensions."""
    swap = {
        (a := axis_of("transpose", dim0, input.ndim)): (b := axis_of("transpose", dim1, input.ndim)),
        b: a,
    }
    return views.view(PERMUTE, input, order=tuple([swap.get(axis, axis) for axis in range(input.ndim)]))


def t(input: Tensor) -> Tensor:
    """The transpose of a matrix."""
    if input.ndim > 2:
        raise ShapeError(f"t() takes a matrix, not shape {input.shape}; use .mT or .transpose(dim0, dim1)")
    return transpose(input, 0, -1)


def movedim(input: Tensor, source: Ints, destination: Ints) -> Tensor:
    """Move dimensions to new positions. The others keep their order."""
    old, new = ([axis_of("movedim", dim, input.ndim) for dim in ints_of([dims])] for dims in (source, destination))
    if len(old) != len(new) or len(set(new)) != len(new):
        raise ShapeError(f"movedim: {source} and {destination} must name as many different dimensions")
    order = [axis for axis in range(input.ndim) if axis not in old]
    for position, axis in sorted(zip(new, old, strict=True)):
        order.insert(position, axis)
    return permute(input, order[: input.ndim])


def expand(input: Tensor, *sizes: Ints, size: Sequence[int] | None = None) -> Tensor:
    """Broadcast to a larger shape, without copying. A size of -1 keeps that dimension as it is."""
    wanted = ints_of(sizes if size is None else size)
    added = len(wanted) - input.ndim
    fits = added >= 0 and min(wanted[:added], default=0) >= 0
    pairs = list(zip(input.shape, wanted[added:], strict=False))
    if not fits or any(new < -1 or (old != 1 and new not in (old, -1)) for old, new in pairs):
        raise ShapeError(f"expand: shape {input.shape} does not broadcast to {wanted}; only a size of 1 can grow")
    shape = (*wanted[:added], *[old if new == -1 else new for old, new in pairs])
    return views.view(RESHAPE if math.prod(shape) == math.prod(input.shape) else EXPAND, input, shape=shape)


def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """`input` broadcast to the shape of `other`."""
    return expand(input, other.shape)


def broadcast_shapes(*shapes: Ints) -> Shape:
    """The shape that all these broadcast to."""
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ShapeError(f"shapes {' and '.join(map(str, shapes))} do not broadcast") from None


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """The tensors, each broadcast to their common shape."""
    shape = broadcast_shapes(*[tensor.shape for tensor in tensors])
    return tuple([expand(tensor, shape) for tensor in tensors])


def repeat(input: Tensor, *repeats: Ints) -> Tensor:
    """Lay copies of the whole tensor side by side, so many along each dimension."""
    counts = ints_of(repeats)
    if len(counts) < input.ndim or min(counts, default=0) < 0:
        raise ShapeError(f"repeat: shape {input.shape} needs a count, 0 or more, for each dimension, not {counts}")
    pairs = list(zip(counts, (1,) * (len(counts) - input.ndim) + input.shape, strict=True))
    spaced = apply(RESHAPE, input, shape=tuple([each for _, size in pairs for each in (1, size)]))
    copies = apply(EXPAND, spaced, shape=tuple(itertools.chain(*pairs)))
    result = apply(RESHAPE, copies, shape=tuple([count * size for count, size in pairs]))
    return apply(CLONE, result) if result.numel() == input.numel() else result  # or it would keep the input's base


def tile(input: Tensor, *dims: Ints) -> Tensor:
    """Like `repeat`, with a count of 1 for the leading dimensions that are not given."""
    counts = ints_of(dims)
    return repeat(input, (1,) * (input.ndim - len(counts)) + counts)


def _listed(name: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    if isinstance(tensors, Tensor) or not all(isinstance(tensor, Tensor) for tensor in tensors):
        raise TypeError(f"{name} takes a list of tensors, as in {name}([a, b])")
    if not tensors:
        raise ShapeError(f"{name} needs at least one tensor")
    return list(tensors)


@numpy_names
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors along a dimension that they have."""
    parts = _listed("cat", tensors)
    first = next((part for part in parts if part.shape != (0,)), parts[0])
    if first.ndim == 0:
        raise ShapeError("cat cannot join 0-d tensors; use stack")
    axis = 0 if first.shape == (0,) else axis_of("cat", dim, first.ndim)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    # As in PyTorch, `tensor([])` joins anything.
    parts = [reshape(part, (*before, 0, *after)) if part.shape == (0,) else part for part in parts]
    for part in parts:
        if (part.ndim, part.shape[:axis], part.shape[axis + 1 :]) != (first.ndim, before, after):
            raise ShapeError(f"cat: shapes {first.shape} and {part.shape} must agree everywhere but in dim {dim}")
    return promote_and_apply(CAT, parts, {"dim": axis - first.ndim})


@numpy_names
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dimension."""
    parts = _listed("stack", tensors)
    shape = parts[0].shape
    for part in parts:
        if part.shape != shape:
            raise ShapeError(f"stack: shapes {shape} and {part.shape} differ; cat joins along an existing dim")
    axis = axis_of("stack", dim, len(shape) + 1)
    raised = [apply(RESHAPE, part, shape=(*shape[:axis], 1, *shape[axis:])) for part in parts]
    return promote_and_apply(CAT, raised, {"dim": axis - len(shape) - 1})


def _existing_dim(name: str, input: Tensor, dim: int) -> int:
    if input.ndim == 0:
        raise OutOfRangeError(f"{name}: a 0-d tensor has no dimensions")
    return axis_of(name, dim, input.ndim) - input.ndim


def select(input: Tensor, dim: int, index: int) -> Tensor:
    """The slice at `index` along `dim`, without that dimension."""
    return views.view(SLICE, input, key=along(_existing_dim("select", input, dim), as_int(index)))


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`length` slices along `dim`, from `start` on."""
    dim, start, length = _existing_dim("narrow", input, dim), as_int(start), as_int(length)
    size = input.shape[dim]
    first = start + size if start < 0 else start
    if first < 0 or length < 0 or first + length > size:
        raise OutOfRangeError(f"narrow: {length} elements from {start} on do not fit in a dimension of {size}")
    return views.view(SLICE, input, key=along(dim, slice(first, first + length)))


@numpy_names
def split(tensor: Tensor, split_size_or_sections: Ints, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut into pieces of one size (the last may be smaller), or of the listed sizes."""
    total = tensor.shape[_existing_dim("split", tensor, dim)]
    sizes = ints_of([split_size_or_sections])
    if not isinstance(split_size_or_sections, Sequence) and sizes[0] > 0:
        sizes = tuple([min(sizes[0], total - start) for start in range(0, total or 1, sizes[0])])
    if sum(sizes) != total:
        raise ShapeError(f"split: sizes {sizes} do not add up to {total}, dim {dim} of shape {tensor.shape}")
    starts = itertools.accumulate(sizes, initial=0)
    return tuple([narrow(tensor, dim, start, size) for start, size in zip(starts, sizes, strict=False)])


@numpy_names
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut into at most `chunks` pieces of one size; the last may be smaller."""
    if chunks <= 0:
        raise ShapeError(f"chunk needs a positive number of chunks, not {chunks}")
    total = input.shape[_existing_dim("chunk", input, dim)]
    return split(input, -(-total // chunks) if total else [0] * chunks, dim)


@numpy_names
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """All the slices along `dim`."""
    return tuple([select(input, dim, index) for index in range(input.shape[_existing_dim("unbind", input, dim)])])


def reverse(x: Value, dims: Shape) -> Value:
    """`flip` for rules, which count dimensions from the end."""
    steps = [slice(None, None, -1) if dim in dims else ALL for dim in range(min(dims, default=0), 0)]
    return SLICE(x, key=(..., *steps))


def flip(input: Tensor, *order: Ints, dims: Sequence[int] | None = None) -> Tensor:
    """A copy in reverse order along `dims`."""
    listed = ints_of(order if dims is None else dims)
    return clone(reverse(input, dims_of("flip", listed, input.ndim) if listed else ()))


def roll(input: Tensor, shifts: Ints, dims: Dims = None) -> Tensor:
    """Shift along `dims`, with what falls off the end coming back at the start."""
    if dims is None or dims == ():
        return apply(RESHAPE, roll(flatten(input), shifts, 0), shape=input.shape)
    amounts, axes = ints_of([shifts]), ints_of([dims])
    if len(amounts) != len(axes):
        raise ShapeError(f"roll needs one shift for each dim, not shifts={shifts} and dims={dims}")
    for shift, dim in zip(amounts, axes, strict=True):
        size = input.shape[_existing_dim("roll", input, dim)]
        moved = shift % size if size else 0
        input = cat(split(input, [size - moved, moved], dim)[::-1], dim)
    return input


def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """The diagonal of dimensions `dim1` and `dim2`, as a new last one. A positive offset goes above it."""
    if axis_of("diagonal", dim1, input.ndim) == axis_of("diagonal", dim2, input.ndim):
        raise ShapeError(f"diagonal needs two different dimensions of shape {input.shape}, not {dim1} and {dim2}")
    corner = (..., slice(max(-offset, 0), None), slice(max(offset, 0), None))
    matrices = movedim(input, (dim1, dim2), (-2, -1))
    return views.view(DIAGONAL, views.view(SLICE, matrices, key=corner) if offset else matrices)


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices with the last dimension of `input` on a diagonal."""
    size = input.shape[_existing_dim("diag_embed", input, -1)] + abs(offset)
    result: Tensor = input.new_zeros((*input.shape[:-1], size, size))
    diagonal(result, offset, -2, -1).copy_(input)
    return result if (dim1, dim2) == (-2, -1) else clone(movedim(result, (-2, -1), (dim1, dim2)))


def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A matrix from a vector on its diagonal, or the diagonal of a matrix."""
    if input.ndim not in (1, 2):
        raise ShapeError(f"diag takes a vector or a matrix, not shape {input.shape}; see diagonal and diag_embed")
    return diag_embed(input, diagonal) if input.ndim == 1 else clone(input.diagonal(diagonal))
