"""Buffers, and references into them: an offset and one stride for each dimension, as in NumPy."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np

from ...engine.dtypes import DType
from ...engine.graph import Array
from ...engine.op import Op, Options, Shape
from ...engine.primitives import EXPAND
from ..simplify import compact


@dataclass(eq=False)
class Allocation:
    size: int
    dtype: DType
    external: int | None = None  # its position among the arrays that each call passes in
    array: Array | None = None  # otherwise its memory: a constant's values, or scratch space once planned

    @property
    def memory(self) -> Hashable:
        """Equal for buffers that are one array, as an input and the output written over it are."""
        return self if self.external is None else self.external

    @property
    def is_scratch(self) -> bool:
        return self.external is None and self.array is None


@dataclass(frozen=True)
class Ref:
    buffer: Allocation
    shape: Shape
    strides: Shape  # in elements; 0 along a dimension of size 1
    offset: int = 0

    @property
    def is_whole(self) -> bool:
        """Whether it covers its buffer, in C order."""
        return self.offset == 0 and math.prod(self.shape) == self.buffer.size and self.strides == dense(self.shape)

    @property
    def order(self) -> Shape:
        """The dimensions from the largest stride to the smallest. Those without a stride keep their place."""
        moving = [axis for axis, stride in enumerate(self.strides) if stride]
        ranked = iter(sorted(moving, key=lambda axis: -abs(self.strides[axis])))
        return tuple([next(ranked) if stride else axis for axis, stride in enumerate(self.strides)])

    def broadcast_to(self, shape: Shape) -> Ref:
        return replace(self, shape=shape, strides=(0,) * (len(shape) - len(self.shape)) + self.strides)

    def over(self, memory: Array) -> Array:
        """The NumPy array that this reference describes, if `memory` is the buffer's."""
        size = memory.itemsize
        if 0 in self.shape:
            return np.empty(self.shape, memory.dtype)
        return np.ndarray(self.shape, memory.dtype, memory, self.offset * size, [size * step for step in self.strides])

    def viewed(self, op: Op, options: Options) -> Ref | None:
        """After a view op, or None if it has to copy. NumPy works it out, on memory that is never touched."""
        if op is EXPAND:
            return self.broadcast_to(options["shape"])
        memory = np.empty(self.buffer.size, np.int8)
        result = op.forward(self.over(memory), **options)
        if result.size and not np.may_share_memory(result, memory):
            return None
        strides = tuple([stride if size > 1 else 0 for size, stride in zip(result.shape, result.strides, strict=True)])
        return Ref(self.buffer, result.shape, strides, address_of(result) - address_of(memory) if result.size else 0)


def address_of(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def fields_at(address: str, record: DType) -> SimpleNamespace:
    """For a kernel's source: the address of each field of the record at this address."""
    return SimpleNamespace(**{name: f"{address} + {offset}" for name, (_, offset, *_) in (record.fields or {}).items()})


def dense(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """The strides that leave no gaps, with the dimensions in `order` from outermost to innermost."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step if shape[axis] > 1 else 0
        step *= shape[axis]
    return tuple(strides)


def new_ref(shape: Shape, dtype: DType, order: Sequence[int] | None = None, external: int | None = None) -> Ref:
    return Ref(Allocation(math.prod(shape), dtype, external), shape, dense(shape, order))


def constant_ref(value: Array) -> Ref:
    values = np.array(compact(value), order="C")
    return Ref(Allocation(values.size, values.dtype, array=values), value.shape, dense(values.shape))
