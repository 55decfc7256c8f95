"""Spelling indexing, joining and overlapping sums as the checks, gathers and writes that kernels know."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ...engine.dtypes import float32, float64, int64
from ...engine.graph import Array
from ...engine.op import Op, Shape
from ...engine.primitives import ADD, ASSIGN, CAST, CONSTANT, Steps, follow
from ...engine.tensor import Tensor
from ...ops.convolution import CONV_TRANSPOSE
from ...ops.create import arange
from ...ops.index import ADD_AT, PUT, TAKE
from ...ops.random import STREAMS
from ...ops.reduce import AMAX, AMIN, ARGMAX, ARGMIN
from ...ops.shape import ADD_SLICE, CAT, SLICE, along
from ...ops.windows import OVERLAP_ADD, WINDOWS, Grid
from ..program import Instruction, Program
from ..simplify import Builder, grid_of, is_all, is_direct, may_raise
from .forms import CHECK, GATHER, UNSET, WRITE, has_native_types, is_check
from .recompute import recompute_cheap_values

LONG_SUM = 4096  # terms


def prepare(program: Program, origins: dict[Instruction, Instruction] | None = None) -> Program:
    """`origins`, if given, is told which instruction of `program` each new one stands for."""
    builder = Preparer(program)

    def translate(old: Instruction, inputs: list[Instruction]) -> Instruction:
        new = builder.translate(old, inputs)
        if origins is not None:
            origins.setdefault(new, old)
        return new

    outputs = program.run(program.inputs, translate)
    prepared = Program(program.inputs, builder.instructions, outputs)
    return recompute_cheap_values(prepared).pruned(keep=lambda each: is_check(each) or may_raise(each))


class Preparer(Builder):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self.uses = Counter([*program.outputs, *[x for each in program.instructions for x in each.inputs]])
        # For zeros that only a chain of sums has touched: the chain's first write, and which elements are set.
        self.untouched: dict[Instruction, tuple[Instruction, Array]] = {}
        self.interiors: dict[Instruction, Instruction] = {}  # a padded image need not be stored once more
        self.paddings: dict[tuple[Instruction, Shape, Shape], Instruction] = {}

    def folded(self, new: Instruction) -> Instruction | None:
        if new.op is CHECK and new.inputs[0].op is CONSTANT:  # it passed when it was recorded
            return self.constant(new.inputs[0].options["value"].astype(int64) % new.options["size"])
        return None if new.op in (CHECK, GATHER) else super().folded(new)

    def translate(self, old: Instruction, inputs: list[Instruction]) -> Instruction:
        op, options = old.op, old.options
        if not inputs or not has_native_types(old):
            return self.copy(old, inputs)
        x = inputs[0]
        if op in STREAMS:
            return self.copy(old, [self.followed_by_ones(x, len(options["shape"]))])
        if op is TAKE:
            return self.emit(GATHER, [x, *self.checked(inputs[1:], x.shape)], {}, old.shape, old.dtype)
        if op is ADD_AT and old.dtype == float32 and _may_add_up_many(old):
            wide = [self.emit(CAST, [each], {"dtype": float64}, each.shape, float64) for each in inputs[:2]]
            total = self.write(wide[0], wide[1], (), inputs[2:], add=True)
            return self.emit(CAST, [total], {"dtype": float32}, old.shape, float32)
        if op in (ASSIGN, PUT, ADD_AT):
            return self.write(x, inputs[1], options.get("steps", ()), inputs[2:], add=op is ADD_AT)
        if op is ADD_SLICE:
            return self.added(x, inputs[1], ((SLICE, options),), private=self.uses[old.inputs[0]] == 1)
        if op is OVERLAP_ADD:
            rank = len(options["lengths"])
            gaps = {"size": x.shape[-2 * rank : -rank], "stride": options["stride"], "dilation": options["dilation"]}
            zeros = self.constant(np.broadcast_to(old.dtype.type(0), old.shape))
            return self.added(zeros, x, ((WINDOWS, gaps),), private=False)
        if op in (ARGMAX, ARGMIN) and x.shape:
            return self.traced(_first_extreme, inputs, options | {"extreme": AMAX if op is ARGMAX else AMIN})
        if is_direct(old):
            return self.convolved(old, *inputs)
        return self.joined(old, inputs) if op is CAT else self.copy(old, inputs)

    def convolved(self, old: Instruction, x: Instruction, other: Instruction, *bias: Instruction) -> Instruction:
        """The padding is written by the loop that makes x, and the bias is added by the one that uses the result."""
        grid = grid_of(old)
        margins, options = grid, old.options | {"padding": ()}
        if old.op is CONV_TRANSPOSE:  # x needs every place whose window would touch the result
            sides = list(zip(grid.spans, grid.stride, grid.before, old.shape[-grid.rank :], strict=True))
            before = [max(span - 1 - margin, 0) // step for span, step, margin, _ in sides]
            places = [(length - 1 + margin) // step + 1 for _, step, margin, length in sides]
            after = [max(needed - length, 0) for needed, length in zip(places, x.shape[-grid.rank :], strict=True)]
            margins = grid._replace(before=tuple(before), after=tuple(after))
            options["padding"] = tuple(np.add(grid.before, np.multiply(grid.stride, before)).tolist())
        other = self.interiors.get(other, other)
        result = Instruction(old.op, (self.padded(x, margins), other), options, old.shape, old.dtype)
        self.instructions.append(result)
        if not bias:
            return result
        return self.emit(ADD, (result, self.followed_by_ones(bias[0], grid.rank)), {}, old.shape, old.dtype)

    def padded(self, x: Instruction, grid: Grid) -> Instruction:
        key, lengths = (x, grid.before, grid.after), x.shape[-grid.rank :]
        if any(grid.before + grid.after) and key not in self.paddings:
            zeros = self.constant(np.broadcast_to(x.dtype.type(0), x.shape[: -grid.rank] + grid.padded(lengths)))
            inside = {"key": grid.interior(lengths)}
            self.paddings[key] = self.write(zeros, x, ((SLICE, inside),), first=True)
            self.interiors[x] = self.emit(SLICE, [self.paddings[key]], inside, x.shape, x.dtype)
        return self.paddings.get(key) or self.interiors.get(x, x)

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
        self, base: Instruction, value: Instruction, steps: Steps, indices: Sequence[Instruction] = (), **how: bool
    ) -> Instruction:
        part = follow(np.empty(base.shape, bool), steps).shape
        if 0 in part:
            return base
        space = (*np.broadcast_shapes(*[index.shape for index in indices]), *part[len(indices) :])
        inputs = (base, self.unbroadcast(value), *self.checked(indices, part))
        options = {"steps": steps, "space": space, "add": False, "first": False} | how
        self.instructions.append(Instruction(WRITE, inputs, options, base.shape, base.dtype))
        return self.instructions[-1]

    def unset(self, like: Instruction) -> Instruction:
        return Instruction(UNSET, (), {}, like.shape, like.dtype)

    def added(self, base: Instruction, value: Instruction, steps: Steps, private: bool) -> Instruction:
        """The gradients of slices are added into zeros. Where they do not overlap, they can simply be written, and
        if together they cover everything, the zeros need not be.
        """
        start, written = self.untouched.pop(base, (None, None)) if private else (None, None)
        if start is None and is_all(base, 0):
            written = np.zeros(base.shape, bool)
        if written is None or not _mark(written, steps):
            return self.write(base, value, steps, add=True)
        result = self.write(base, value, steps, first=True)
        start = start or result
        self.untouched[result] = (start, written)
        if result is not base and written.all():
            start.inputs = (self.unset(base), *start.inputs[1:])
            self.instructions.insert(0, start.inputs[0])
        return result

    def joined(self, old: Instruction, parts: list[Instruction]) -> Instruction:
        """Each part is written into its place, the largest first, since that one chooses the layout."""
        dim = old.options["dim"]
        edges = itertools.pairwise(itertools.accumulate([part.shape[dim] for part in parts], initial=0))
        self.instructions.append(result := self.unset(old))
        for part, edge in sorted(
            zip(parts, edges, strict=True), key=lambda pair: (pair[0].op is CONSTANT, -pair[0].size)
        ):
            result = self.write(result, part, ((SLICE, {"key": along(dim, slice(*edge))}),), first=True)
        return result


def _first_extreme(x: Tensor, extreme: Op, dims: Shape, keepdim: bool) -> Tensor:
    """`argmax` or `argmin` as two reductions. NaN wins."""
    (dim,), length = dims, x.shape[dims[0]]
    positions = arange(length).reshape(length, *[1] * (-1 - dim))
    return positions.where((x == extreme(x, dims=dims, keepdim=True)) | (x != x), length).amin(dim, keepdim)


def _may_add_up_many(add_at: Instruction) -> bool:
    """Whether one element may get so many terms that float32 would lose their digits."""
    return math.prod(np.broadcast_shapes(*[index.shape for index in add_at.inputs[2:]])) > LONG_SUM


def _mark(written: Array, steps: Steps) -> bool:
    """Set a part of the mask. Returns whether each element of the part was a new one."""
    part, (op, _) = follow(written, steps), steps[0]
    if part.any():
        return False
    part[...] = True
    return op is not WINDOWS or np.count_nonzero(written) == part.size  # windows may overlap each other
