"""The program in the few forms that kernels know: compute, reduce, gather, write, and view."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

import numpy as np

from ...engine.dtypes import float16, float32, int64
from ...engine.op import Kind, Op, Shape
from ...engine.primitives import ASSIGN, CONSTANT, Steps, follow
from ...ops.index import ADD_AT, NON_NEGATIVE, PUT, TAKE
from ...ops.products import MATMUL
from ...ops.random import UNIFORM
from ...ops.shape import ADD_SLICE, CAT, SLICE, along
from ...ops.windows import OVERLAP_ADD, WINDOWS
from ..program import Instruction, Program
from ..simplify import Builder, may_raise


def _only_in_kernels(*inputs: object, **options: object) -> None:
    raise NotImplementedError("this op exists only inside kernels")


# Refuses an index outside [low, size), and counts a negative one from the end.
CHECK = Op("check_index", _only_in_kernels, scalar="in_range({0}, {low}, {size})")
# x at checked indices, which broadcast against the result.
GATHER = Op("gather", _only_in_kernels, kind=Kind.LINEAR)
# `follow(base, steps)[indices] = value`, or `+=`, in a loop over `space`. The result is the changed base.
WRITE = Op("write", _only_in_kernels, kind=Kind.LINEAR)
UNSET = Op("unset", _only_in_kernels, kind=Kind.LINEAR)  # memory that writes will fill completely

# Scalar functions that become vector code, and those that the C library computes one element at a time.
VECTORISED = {"exp", "expm1", "log", "log1p", "tanh", "erf"}  # in float32
FLOAT_ONLY = {"sqrt", "floor", "ceil", "trunc", "rint"}
FROM_LIBM = VECTORISED | {"log2", "log10", "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh",
                          "asinh", "acosh", "atanh", "pow"}  # fmt: skip
ANY_DTYPE = {"abs", "int", "scramble", "uniform_at", "in_range", "require"}
WORTH_A_CALL = 2048  # elements; beyond this NumPy's vector code beats the C library, even at the cost of a call out


def is_check(instruction: Instruction) -> bool:
    """`require(x, ok)` in a scalar form is x, and makes the step fail unless ok."""
    return instruction.op is CHECK or str(instruction.op.scalar).startswith("require(")


def is_view(instruction: Instruction) -> bool:
    return instruction.op.is_view or instruction.op is WINDOWS


def _native_types(instruction: Instruction) -> bool:
    return all(value.size and value.dtype != float16 for value in (instruction, *instruction.inputs))


def is_product(instruction: Instruction) -> bool:
    return instruction.op is MATMUL and instruction.dtype.kind == "f" and _native_types(instruction)


def has_kernel(instruction: Instruction) -> bool:
    if instruction.op in (GATHER, WRITE):
        return True
    if instruction.op.scalar is None or instruction.op is NON_NEGATIVE or not _native_types(instruction):
        return False
    calls = set(re.findall(r"([\w.]+)\(", instruction.op.scalar)) - ANY_DTYPE
    if calls and instruction.dtype.kind != "f":
        return False
    slow = calls - FLOAT_ONLY - (VECTORISED if instruction.dtype == float32 else set())
    return not slow or (slow <= FROM_LIBM and instruction.size <= WORTH_A_CALL)


def prepare(program: Program, origins: dict[Instruction, Instruction] | None = None) -> Program:
    """`origins`, if given, is told which instruction of `program` each new one stands for."""
    builder = Preparer()

    def translate(old: Instruction, inputs: list[Instruction]) -> Instruction:
        new = builder.translate(old, inputs)
        if origins is not None:
            origins.setdefault(new, old)
        return new

    outputs = program.run(program.inputs, translate)
    prepared = Program(program.inputs, builder.instructions, outputs)
    return recompute_cheap_values(prepared).pruned(keep=lambda each: is_check(each) or may_raise(each))


class Preparer(Builder):
    def folded(self, new: Instruction) -> Instruction | None:
        if new.op is CHECK and new.inputs[0].op is CONSTANT:  # it passed when it was recorded
            return self.constant(new.inputs[0].options["value"].astype(int64) % new.options["size"])
        return None if new.op.forward is _only_in_kernels else super().folded(new)

    def translate(self, old: Instruction, inputs: list[Instruction]) -> Instruction:
        op, options = old.op, old.options
        if not inputs or not _native_types(old):
            return self.copy(old, inputs)
        x = inputs[0]
        if op is NON_NEGATIVE:
            return self.emit(CHECK, inputs, {"low": 0, "size": 2**62}, old.shape, int64)
        if op is UNIFORM:
            return self.copy(old, [self.followed_by_ones(x, len(options["shape"]))])
        if op is TAKE:
            return self.emit(GATHER, [x, *self.checked(inputs[1:], x.shape)], {}, old.shape, old.dtype)
        if op in (ASSIGN, PUT, ADD_AT):
            return self.write(x, inputs[1], options.get("steps", ()), inputs[2:], add=op is ADD_AT)
        if op is ADD_SLICE:
            return self.write(x, inputs[1], ((SLICE, options),), add=True)
        if op is OVERLAP_ADD:
            rank = len(options["lengths"])
            gaps = {"size": x.shape[-2 * rank : -rank], "stride": options["stride"], "dilation": options["dilation"]}
            zeros = self.constant(np.broadcast_to(old.dtype.type(0), old.shape))
            return self.write(zeros, x, ((WINDOWS, gaps),), add=True)
        return self.joined(old, inputs) if op is CAT else self.copy(old, inputs)

    def followed_by_ones(self, x: Instruction, count: int) -> Instruction:
        return self.reshape(x, x.shape + (1,) * count) if x.shape else x

    def checked(self, indices: Sequence[Instruction], shape: Shape) -> list[Instruction]:
        found = []
        for index, size in zip(indices, shape, strict=False):
            low = -size
            if index.op is CHECK and index.options["low"] == 0:  # one check can do for both
                index, low = index.inputs[0], 0
            index = self.emit(CHECK, [index], {"low": low, "size": size}, index.shape, int64)
            found.append(self.followed_by_ones(index, len(shape) - len(indices)))
        return found

    def write(
        self,
        base: Instruction,
        value: Instruction,
        steps: Steps,
        indices: Sequence[Instruction] = (),
        add: bool = False,
    ) -> Instruction:
        part = follow(np.empty(base.shape, bool), steps).shape
        if 0 in part:
            return base
        space = (*np.broadcast_shapes(*[index.shape for index in indices]), *part[len(indices) :])
        inputs = (base, self.unbroadcast(value), *self.checked(indices, part))
        self.instructions.append(
            Instruction(WRITE, inputs, {"steps": steps, "add": add, "space": space}, base.shape, base.dtype)
        )
        return self.instructions[-1]

    def joined(self, old: Instruction, parts: list[Instruction]) -> Instruction:
        """Each part is written into its place, the largest first, since that one chooses the layout."""
        dim = old.options["dim"]
        edges = itertools.pairwise(itertools.accumulate([part.shape[dim] for part in parts], initial=0))
        result = Instruction(UNSET, (), {}, old.shape, old.dtype)
        self.instructions.append(result)
        for part, edge in sorted(
            zip(parts, edges, strict=True), key=lambda pair: (pair[0].op is CONSTANT, -pair[0].size)
        ):
            result = self.write(result, part, ((SLICE, {"key": along(dim, slice(*edge))}),))
        return result


LONGEST_RECOMPUTATION = 6  # instructions


def recompute_cheap_values(program: Program) -> Program:
    """Memory is slower than arithmetic. The backward pass reads many values that are simple functions of one other
    array (`1 + tanh(u)`, `x * x`), so they are computed again where they are needed, and need not be stored.
    """
    users = program.users()
    stored = {value for value, found in users.items() if not all(map(has_kernel, found))} | set(program.outputs)
    depth: dict[Instruction, int] = {}
    stretch_of: dict[Instruction, int] = {}  # products cut the program into stretches, and no kernel spans two
    again: dict[tuple[Instruction, int], Instruction] = {}
    instructions: list[Instruction] = []
    stretch = 0

    def nearby(value: Instruction, like: Instruction) -> Instruction:
        if value not in depth or stretch_of[value] == stretch or value.size < like.size:
            return value
        if (value, stretch) not in again:
            inputs = tuple([nearby(x, value) for x in value.inputs])
            again[value, stretch] = Instruction(value.op, inputs, value.options, value.shape, value.dtype)
            instructions.append(again[value, stretch])
        return again[value, stretch]

    for each in program.instructions:
        stretch += is_product(each)
        cheap = each.op.kind is Kind.ELEMENTWISE and has_kernel(each) and "(" not in str(each.op.scalar)
        large = {x for x in each.inputs if x.size == each.size}
        roots = {_root(x, depth) for x in large}
        steps = 1 + sum(depth.get(x, 0) for x in large)
        if cheap and each not in stored and len(roots) == 1 and steps <= LONGEST_RECOMPUTATION:
            if roots.pop().dtype.itemsize <= each.dtype.itemsize and each.size > 1:
                depth[each], stretch_of[each] = steps, stretch
        if each.op.kind is Kind.ELEMENTWISE and has_kernel(each):
            each.inputs = tuple([nearby(x, each) for x in each.inputs])
        instructions.append(each)
    return Program(program.inputs, instructions, program.outputs)


def _root(value: Instruction, depth: dict[Instruction, int]) -> Instruction:
    """The array that a cheap value is a function of."""
    while value in depth:
        value = max(value.inputs, key=lambda x: x.size)
    return value
