"""Large inputs of which a program touches only a part. Such a replay must cost the part, as eager code does."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..engine.graph import Array
from ..engine.op import Kind, Op, Shape
from ..engine.paths import STRIDED
from ..engine.primitives import ASSIGN, follow
from ..ops.index import ADD_AT, PUT, TAKE
from .program import INPUT, Instruction, Program
from .simplify import is_view

LARGE = 16_384  # elements; a smaller array is copied in the time that it takes to avoid the copy
PART_WRITES = (ASSIGN, PUT, ADD_AT)


COPY = Op("copy", np.array, kind=Kind.ELEMENTWISE, scalar="{0}")
# `update`, done on the very memory of the first input, which nothing may read afterwards.
IN_PLACE = Op("in_place", lambda x, *args, update: update(x, *args))


def partly_read(program: Program) -> list[int]:
    """The positions of the large inputs of which only rows or slices are read."""
    read: dict[Instruction, int] = defaultdict(int, {output: output.size for output in program.outputs})
    for each in reversed(program.instructions):
        for position, x in enumerate(each.inputs):
            read[x] += (
                x.size if position else read[each] if each.op.is_view else each.size if each.op is TAKE else x.size
            )
    return [i for i, x in enumerate(program.inputs) if x.size >= LARGE and 4 * read[x] <= x.size]


def _extent(shape: Shape, strides: Shape) -> int:
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def strides_of(array: Array) -> Shape | None:
    """In elements, if the array has gaps and `span_of` can describe it."""
    if array.flags.c_contiguous or any(stride < 0 or stride % array.itemsize for stride in array.strides):
        return None
    return tuple([stride // array.itemsize for stride in array.strides])


def span_of(array: Array, strides: Shape) -> Array:
    """All the memory from the array's first element to its last, as a vector."""
    return np.lib.stride_tricks.as_strided(array, (_extent(array.shape, strides),), (array.itemsize,))


def on_spans(program: Program, strides: dict[int, Shape]) -> Program:
    """The program, taking the span of each input that has these strides."""
    inputs, given, instructions = list(program.inputs), list(program.inputs), []
    for i, steps in strides.items():
        x = inputs[i]
        inputs[i] = Instruction(INPUT, (), x.options, (_extent(x.shape, steps),), x.dtype)
        given[i] = Instruction(
            STRIDED, (inputs[i],), {"shape": x.shape, "strides": steps, "offset": 0}, x.shape, x.dtype
        )
        instructions.append(given[i])

    def copy(old: Instruction, operands: list[Instruction]) -> Instruction:
        instructions.append(replace(old, inputs=tuple(operands)))
        return instructions[-1]

    outputs = program.run(given, copy)
    return Program(inputs, instructions, outputs)


class UndoLog:
    """Changes arrays in place, and can change them back: a replay that fails must leave its inputs as they were."""

    def __init__(self) -> None:
        self.old_parts: list[tuple[Array, Any, Array]] = []

    def in_place(self, write: Instruction, inputs: Sequence[Instruction]) -> Instruction:
        change, options = write.op.update, write.options
        assert change is not None

        def update(x: Array, value: Array, *indices: Array) -> Array:
            part, key = follow(x, options.get("steps", ())), (*map(np.array, indices), ...)
            self.old_parts.append((part, key, part[key].copy()))
            change(x, value, *indices, **options)
            return x

        return Instruction(IN_PLACE, tuple(inputs), {"update": update}, write.shape, write.dtype)

    def undo(self) -> None:
        while self.old_parts:
            part, key, old = self.old_parts.pop()
            part[key] = old


def _written_size(write: Instruction) -> int:
    part, indices = follow(np.empty(write.shape, bool), write.options.get("steps", ())), write.inputs[2:]
    return math.prod(np.broadcast_shapes(*[index.shape for index in indices])) * math.prod(part.shape[len(indices) :])


def small_writes(program: Program, targets: Sequence[int]) -> set[Instruction]:
    """The writes that lead from a large input to the output that replaces it, if together they change little."""
    found: set[Instruction] = set()
    for value, target in zip(program.outputs, targets, strict=True):
        chain = []
        while value.op in PART_WRITES:
            chain.append(value)
            value = value.inputs[0]
        replaces_it = target < len(program.inputs) and value is program.inputs[target]
        if replaces_it and sum(max(LARGE, 4 * _written_size(write)) for write in chain) <= value.size:
            found.update(chain)
    return found


def writing_in_place(program: Program, writes: set[Instruction], log: UndoLog) -> Program:
    """Whatever is still needed of an array's old values is copied before the write."""
    last_use = {x: at for at, each in enumerate(program.instructions) for x in each.inputs[each in writes :]}
    last_use |= dict.fromkeys(program.outputs, len(program.instructions))
    new = {x: x for x in program.inputs}
    windows = {x: [x] for x in program.inputs}  # for each value, all the values that look into the same memory
    instructions = []
    for at, each in enumerate(program.instructions):
        if each in writes:
            base = new[each.inputs[0]]
            for x in windows[each.inputs[0]]:
                if last_use.get(x, -1) >= at:
                    new[x] = Instruction(COPY, (new[x],), {}, x.shape, x.dtype)
                    instructions.append(new[x])
            new[each] = log.in_place(each, [base, *[new[x] for x in each.inputs[1:]]])
        else:
            new[each] = replace(each, inputs=tuple([new[x] for x in each.inputs]))
        instructions.append(new[each])
        windows[each] = windows[each.inputs[0]] if is_view(each) else []
        windows[each].append(each)
    return Program(program.inputs, instructions, [new[output] for output in program.outputs])
