"""`x[key]` and `x[key] = value`.

Integers, slices, None and `...` pick a view. Lists, arrays and tensors then pick elements from that view.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..engine import views
from ..engine.dispatch import apply
from ..engine.dtypes import boolean, int64, uint8
from ..engine.errors import OutOfRangeError, ShapeError
from ..engine.op import Shape
from ..engine.paths import extended
from ..engine.primitives import RESHAPE, Steps, follow
from ..engine.promotion import LiveNumber, as_int, as_operand, import_data, is_array, result_dtype
from ..engine.state import WRITING, local
from ..engine.tensor import Tensor
from ..engine.writes import write
from .elementwise import masked_fill
from .index import PUT, TAKE, nonzero
from .shape import ALL, PERMUTE, SLICE, Key, broadcast_shapes


class Parsed(NamedTuple):
    basic: Key  # with a `:` wherever an index tensor stands
    axes: list[int]  # the dimensions of the view that the index tensors address
    indices: list[Tensor]
    ndim: int  # of the view

    def steps(self) -> Steps:
        """The view ops that bring the addressed dimensions to the front."""
        order = (*self.axes, *[axis for axis in range(self.ndim) if axis not in self.axes])
        sliced = any(part is not ... and part != ALL for part in self.basic)
        return (((SLICE, {"key": self.basic}),) if sliced else ()) + (
            ((PERMUTE, {"order": order}),) if list(order) != sorted(order) else ()
        )

    def final_order(self) -> Shape | None:
        """NumPy's rule: if the index tensors stand side by side, their dimensions go back to that place."""
        first, count = self.axes[0], max(index.ndim for index in self.indices)
        if first == 0 or self.axes[-1] - first >= len(self.axes):
            return None
        ndim = self.ndim - len(self.axes) + count
        return (*range(count, count + first), *range(count), *range(count + first, ndim))


def _part(part: Any) -> Any:
    """One part of a key as None, `...`, an int, a slice of ints, or a tensor."""
    if type(part) is int or part is None or part is ...:
        return part
    if isinstance(part, slice):
        return slice(*[None if end is None else as_int(end) for end in (part.start, part.stop, part.step)])
    if isinstance(part, list | tuple | range | bool | np.bool_) or is_array(part):
        part = import_data(part, None if math.prod(np.shape(part)) else int64)
    if isinstance(part, int | np.integer):
        return as_int(part)
    if not isinstance(part, Tensor) or part.dtype.kind == "f":
        what = f"a {part.dtype} tensor; use .long()" if isinstance(part, Tensor) else type(part).__name__
        raise OutOfRangeError(
            f"an index is made of integers, slices, None, ... and integer or bool tensors, not {what}"
        )
    if part.dtype == uint8:
        raise OutOfRangeError("a uint8 index is ambiguous: use .bool() for a mask, or .long() for positions")
    return part


def _parts_of(key: Any) -> tuple[Any, ...]:
    """PyTorch takes a short list that holds lists, arrays or slices for a tuple, and NumPy for one index array."""
    if not isinstance(key, list) or len(key) >= 32:
        return key if isinstance(key, tuple) else (key,)
    if any(part is None or part is ... or isinstance(part, slice) for part in key):
        return tuple(key)
    if any(isinstance(part, list | tuple | range) or getattr(part, "ndim", 0) for part in key):
        raise OutOfRangeError(
            "x[[a, b]] is ambiguous when a and b are sequences. Write x[a, b] for one element from each pair, "
            "or x[tensor([a, b])] for a table of rows"
        )
    return (key,)


def _width(part: Any) -> int:
    """How many dimensions of the tensor a part of a key covers."""
    if isinstance(part, Tensor) and part.dtype == boolean:
        return len(part.shape)
    return int(part is not None and part is not ...)


def parse(shape: Shape, key: Any, scalars_too: bool = False) -> Parsed:
    """With `scalars_too`, a 0-d tensor counts as an index tensor and not as an integer."""
    parts = [_part(part) for part in _parts_of(key)]
    spare = len(shape) - sum(map(_width, parts))
    ellipses = sum(part is ... for part in parts)
    if spare < 0 or ellipses > 1:
        raise OutOfRangeError(f"too many indices for a tensor of shape {shape}")
    basic: list[Any] = []
    axes: list[int] = []
    indices: list[Tensor] = []
    ndim = dim = 0
    for part in parts if ellipses else [*parts, ...]:
        if isinstance(part, Tensor) and (part.ndim or part.dtype == boolean or scalars_too):
            found = _positions(part, shape[dim : dim + part.ndim]) if part.dtype == boolean else [part]
            basic += [None if part.dtype == boolean and not part.ndim else ALL] * len(found)
            axes += range(ndim, ndim + len(found))
            indices += found
            ndim += len(found)
        else:  # a 0-d tensor acts as an integer; a tracer must not read it unless it has to
            basic.append(
                part if not isinstance(part, Tensor) else views.bare(part) if local.state.tracer else int(part)
            )
            ndim += spare if part is ... else int(part is None or isinstance(part, slice))
        dim += spare if part is ... else _width(part)
    return Parsed(tuple(basic), axes, indices, ndim)


def _positions(mask: Tensor, covered: Shape) -> list[Tensor]:
    if mask.shape != covered:
        raise OutOfRangeError(f"a mask of shape {mask.shape} does not match the dimensions that it covers, {covered}")
    return list(nonzero(mask, as_tuple=True))


def _slice(input: Tensor, key: Key) -> Tensor:
    traced = [position for position, part in enumerate(key) if isinstance(part, Tensor)]
    if not traced:
        return views.view(SLICE, input, key=key)
    # Take the elements in a way that the tracer can follow. Only a write through the view reads the index.
    as_vectors = tuple([part[None] if isinstance(part, Tensor) else part for part in key])
    parsed = parse(input.shape, as_vectors)
    taken = apply(TAKE, follow(input, parsed.steps()), *[key[position] for position in traced])
    plain = tuple([0 if isinstance(part, Tensor) else part for part in key])  # any row has the same strides
    path = extended(views.path_of(input), SLICE, {"key": key})._replace(plain_options={"key": plain})
    return views.view_along(path, input, taken)


def getitem(input: Tensor, key: Any) -> Tensor:
    if type(key) is int:
        return views.view(SLICE, input, key=(key, ...))
    if isinstance(key, Tensor) and key.dtype == int64 and key.ndim and input.ndim:
        return apply(TAKE, input, key)
    if type(key) is slice and input.ndim:
        return views.view(SLICE, input, key=(_part(key), ...))
    if isinstance(key, Tensor) and key.dtype == boolean and key.ndim > 1 and key.shape == input.shape:
        input, key = input.flatten(), key.flatten()  # one list of positions in place of one for each dimension
    parsed = parse(input.shape, key)
    if not parsed.indices:
        return _slice(input, parsed.basic)
    if any(isinstance(part, Tensor) for part in parsed.basic):
        input, parsed = _slice(input, parsed.basic), parsed._replace(basic=())
    taken = apply(TAKE, follow(input, parsed.steps()), *parsed.indices)
    order = parsed.final_order()
    return taken if order is None else apply(PERMUTE, taken, order=order)


def setitem(input: Tensor, key: Any, value: Any) -> None:
    if type(key) is int and isinstance(value, Tensor) and value.dtype is input.dtype and input.shape:
        write(input, fitted(value, input.shape[1:]), ((SLICE, {"key": (key, ...)}),))
        return
    if isinstance(value, list | tuple):
        value = import_data(value, input.dtype)
    result_dtype("assignment", (value,))  # refuses what is not a number
    value = as_operand(value, input.dtype)
    if isinstance(key, Tensor) and key.dtype == boolean and key.shape == input.shape and value.ndim == 0:
        with WRITING:
            write(input, masked_fill(input, key, value))  # the same, without a shape that depends on values
        return
    # Under `compile`, a position that changes between calls is an input, like a 0-d tensor.
    key = tuple([x.as_tensor(int64) if isinstance(x, LiveNumber) and isinstance(x, int) else x for x in _parts_of(key)])
    parsed = parse(input.shape, key)
    if not parsed.indices and any(isinstance(part, Tensor) for part in parsed.basic):
        parsed = parse(input.shape, key, scalars_too=True)  # a tracer can follow this without reading the position
    elif any(isinstance(part, Tensor) for part in parsed.basic):
        key = tuple([int(part) if isinstance(part, Tensor) else part for part in parsed.basic])
        parsed = parsed._replace(basic=key)
    try:
        part = follow(np.broadcast_to(False, input.shape), parsed.steps()).shape
    except IndexError as error:
        raise OutOfRangeError(f"assignment to a tensor of shape {input.shape}: {error}") from None
    if not parsed.indices:
        write(input, fitted(value, part), parsed.steps() or whole(input))
        return
    picked = (*broadcast_shapes(*[index.shape for index in parsed.indices]), *part[len(parsed.indices) :])
    order = parsed.final_order()
    value = fitted(value, picked if order is None else tuple([picked[axis] for axis in order]))
    if order is not None and value.ndim:
        value = apply(RESHAPE, value, shape=(1,) * (len(order) - value.ndim) + value.shape)
        value = apply(PERMUTE, value, order=tuple(np.argsort(order).tolist()))
    write(input, value, parsed.steps(), PUT, tuple(parsed.indices))


def whole(input: Tensor) -> Steps:
    """The steps for overwriting everything. In a graph, what is overwritten stays there, with a gradient of 0."""
    return ((SLICE, {"key": (...,)}),) if local.state.grad_enabled and input.requires_grad else ()


def fitted(value: Tensor, shape: Shape) -> Tensor:
    """`value` without spare leading 1s, checked to broadcast to `shape`."""
    if value.shape == shape:
        return value
    spare = max(value.ndim - len(shape), 0)
    limits = (*[1] * spare, *shape)[::-1]
    if any(size not in (1, limit) for size, limit in zip(value.shape[::-1], limits, strict=False)):
        raise ShapeError(f"cannot write values of shape {value.shape} into a place of shape {shape}")
    return apply(RESHAPE, value, shape=value.shape[spare:]) if spare else value
