"""Simplification: the same results from fewer and plainer instructions.

Composed ops are broken up, constants are folded, work that stands twice is done once, and what no output
needs is dropped. No rewrite changes a value by more than rounding, not even inf or NaN.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from ..engine.dtypes import DType, float32, float64
from ..engine.graph import Array
from ..engine.op import Kind, Op, Options, Shape
from ..engine.primitives import ADD, CAST, CLONE, CONSTANT, DETACH, EXPAND, FULL, KEEP, RESHAPE, SUM
from ..engine.state import no_grad, quiet
from ..ops.convolution import CONV, CONV_TRANSPOSE, CONV_WEIGHT
from ..ops.elementwise import DIV, MUL
from ..ops.index import ADD_AT, PUT, TAKE
from ..ops.products import MATMUL
from ..ops.reduce import AMAX, AMIN
from ..ops.shape import ADD_SLICE, PERMUTE, SLICE
from ..ops.windows import WINDOWS, Grid
from .program import Instruction, Program, constant
from .record import trace

CONVOLUTIONS = (CONV, CONV_TRANSPOSE, CONV_WEIGHT)
VECTOR, FEW_FILTERS = 16, 64


def simplify(program: Program, break_up: bool = True) -> Program:
    builder = Builder(break_up)
    outputs = program.run(program.inputs, builder.copy)
    return Program(program.inputs, builder.instructions, outputs).pruned(keep=may_raise)


def is_reduction(instruction: Instruction) -> bool:
    """Whether its `scalar` folds elements into a total. Other reductions are composed of these, or call out."""
    return instruction.op in (SUM, AMAX, AMIN)


def is_view(instruction: Instruction) -> bool:
    return instruction.op.is_view or instruction.op is WINDOWS


def is_work(instruction: Instruction) -> bool:
    return instruction.op is not CONSTANT and not is_view(instruction)


def grid_of(convolution: Instruction) -> Grid:
    options = convolution.options
    size = options.get("kernel_size") or convolution.inputs[1].shape[2:]
    return Grid.among(size, options)


def spots_in_a_row(convolution: Instruction) -> int:
    """How many windows lie side by side in memory, with the batch last: the batch, or a row of batches."""
    grid, shape = grid_of(convolution), (convolution.inputs[1] if convolution.op is CONV_WEIGHT else convolution).shape
    return math.prod(shape[: -grid.rank - 1]) * (shape[-1] if grid.stride[-1] == 1 else 1)


def is_direct(instruction: Instruction) -> bool:
    """Whether it is a convolution that native/direct.py runs whole. Without windows it is a matrix product.

    With many filters, copying the windows costs little, and BLAS wins unless the vectors are nearly full.
    """
    if instruction.op not in CONVOLUTIONS or instruction.dtype not in (float32, float64):
        return False
    grid, spots = grid_of(instruction), spots_in_a_row(instruction)
    if max(grid.size + grid.stride) == 1 or not all(x.size for x in (instruction, *instruction.inputs)):
        return False
    weight = instruction if instruction.op is CONV_WEIGHT else instruction.inputs[1]
    if weight.shape[0] // instruction.options.get("groups", 1) <= FEW_FILTERS:
        return spots >= VECTOR // 2
    return spots >= VECTOR and -spots % VECTOR <= spots // 3


@functools.lru_cache(maxsize=1024)
def functions_called(op: Op) -> set[str]:
    """The functions in the source of its scalar form. Plain arithmetic has none."""
    return set(re.findall(r"([\w.]+)\(", op.scalar or ""))


def may_raise(instruction: Instruction) -> bool:
    """Such an op stays even if its result is not used, because eager code would get its error."""
    op = instruction.op
    plain = op.scalar or op.kind in (Kind.LINEAR, Kind.BILINEAR, Kind.REDUCTION) or op in (CONSTANT, *CONVOLUTIONS)
    return op in (TAKE, ADD_AT, PUT) or op.checks or not plain


def frozen(option: Any) -> Any:
    """Options as a dict key. The type is part of it, since 1, 1.0 and True are equal."""
    if isinstance(option, dict):
        return frozen(tuple(option.items()))
    if isinstance(option, tuple | list):
        return tuple(map(frozen, option))
    if isinstance(option, np.ndarray | np.generic):
        return (option.shape, option.dtype, compact(option).shape, compact(option).tobytes())
    return (type(option), repr(option) if isinstance(option, slice | float) else option)


def compact(array: Array) -> Array:
    """A broadcast array without its repeats."""
    array = np.asarray(array)
    return array[(*[slice(None) if stride else slice(1) for stride in array.strides], ...)]


def is_all(value: Instruction, number: float) -> bool:
    return value.op is CONSTANT and bool((compact(value.options["value"]) == number).all())


def without_ones(shape: Shape) -> Shape:
    return tuple([size for size in shape if size != 1])


class Builder:
    """Makes instructions, each already simplified against those before it."""

    def __init__(self, break_up: bool = True) -> None:
        self.break_up = break_up
        self.instructions: list[Instruction] = []
        self.known: dict[Hashable, Instruction] = {}
        self.compositions: dict[Hashable, Program] = {}

    def copy(self, old: Instruction, inputs: Sequence[Instruction]) -> Instruction:
        return self.emit(old.op, inputs, old.options, old.shape, old.dtype)

    def emit(self, op: Op, inputs: Sequence[Instruction], options: Options, shape: Shape, dtype: DType) -> Instruction:
        new = Instruction(op, tuple(inputs), options, shape, dtype)
        for rewrite in (self.broken_up, self.folded, self.shortened, self.moved_inward):
            if (simpler := rewrite(new)) is not None:
                return simpler
        key = (op, new.inputs, frozen(options), shape)
        if key not in self.known:
            self.known[key] = new
            self.instructions.append(new)
        return self.known[key]

    def constant(self, value: Array) -> Instruction:
        return self.copy(constant(value), ())

    def reshape(self, x: Instruction, shape: Shape) -> Instruction:
        return self.emit(RESHAPE, (x,), {"shape": shape}, shape, x.dtype)

    def expand(self, x: Instruction, shape: Shape) -> Instruction:
        return self.emit(EXPAND, (x,), {"shape": shape}, shape, x.dtype)

    def permute(self, x: Instruction, order: Shape) -> Instruction:
        return self.emit(PERMUTE, (x,), {"order": order}, tuple([x.shape[axis] for axis in order]), x.dtype)

    def traced(self, function: Callable[..., Any], inputs: Sequence[Instruction], options: Options) -> Instruction:
        """The instructions of a function of tensors."""
        key = (function, tuple([(x.shape, x.dtype) for x in inputs]), frozen(options))
        if key not in self.compositions:
            examples = [np.broadcast_to(x.dtype.type(0), x.shape) for x in inputs]
            with no_grad():
                self.compositions[key] = trace(lambda *xs: [function(*xs, **options)], examples)
        return self.compositions[key].run(inputs, self.copy)[0]  # type: ignore[no-any-return]

    def broken_up(self, new: Instruction) -> Instruction | None:
        """A composed op as the ops of its forward; a reduction as one that keeps its dimensions."""
        op, options = new.op, new.options
        if op.composed and self.break_up and not is_direct(new):
            return self.traced(op.forward, new.inputs, options)
        if is_reduction(new) and not options["keepdim"]:
            x, dims = new.inputs[0], options["dims"]
            kept = tuple([1 if dim in dims else size for dim, size in enumerate(x.shape, -x.ndim)])
            return self.reshape(self.emit(op, (x,), options | {"keepdim": True}, kept, new.dtype), new.shape)
        return self.expand(new.inputs[0], new.shape) if op is FULL else None

    def folded(self, new: Instruction) -> Instruction | None:
        """An op on constants, computed now."""
        if new.op is CONSTANT or any(x.op is not CONSTANT for x in new.inputs):
            return None
        arrays = [x.options["value"] for x in new.inputs]
        if new.op.kind is Kind.ELEMENTWISE:
            arrays = list(map(compact, arrays))
        return self.constant(np.broadcast_to(quiet().run(new.op.forward, *arrays, **new.options), new.shape))

    def shortened(self, new: Instruction) -> Instruction | None:
        """An op that does nothing, or two that amount to one."""
        if not new.inputs:
            return None
        op, x, last = new.op, new.inputs[0], new.inputs[-1]
        if op in (CLONE, DETACH) or (op is CAST and x.dtype == new.dtype):
            return x
        if x.shape == new.shape and (op in (RESHAPE, EXPAND) or is_reduction(new)):
            return x
        if op is RESHAPE and x.op is RESHAPE:
            return self.reshape(x.inputs[0], new.shape)
        if op is EXPAND and x.op is EXPAND:
            return self.expand(x.inputs[0], new.shape)
        if op is PERMUTE:
            return self.shortened_permute(x, new.options["order"])
        if op is SUM and x.op is RESHAPE and x.inputs[0].op is SUM:
            return self.one_sum(new, x.inputs[0])
        if op is SLICE and x.op is ADD_SLICE:
            return self.row_of_sum(new, x)
        if op in (MUL, DIV, KEEP) and is_all(last, 1):
            return self.expand(x, new.shape)
        if op is MUL and is_all(x, 1):
            return self.expand(last, new.shape)
        if op is MATMUL and x.shape[-1] == 1:
            return self.emit(MUL, new.inputs, {}, new.shape, new.dtype)
        if op is MATMUL and x.ndim > last.ndim == 2 and x.size:  # one large product in place of many small ones
            rows = self.reshape(x, (x.size // x.shape[-1], x.shape[-1]))
            return self.reshape(self.emit(op, (rows, last), {}, (rows.shape[0], new.shape[-1]), new.dtype), new.shape)
        return None

    def shortened_permute(self, x: Instruction, order: Shape) -> Instruction | None:
        if list(order) == sorted(order):
            return x
        if x.op is PERMUTE:
            return self.permute(x.inputs[0], tuple([x.options["order"][axis] for axis in order]))
        return None

    def one_sum(self, new: Instruction, first: Instruction) -> Instruction | None:
        """Undoing a broadcast sums the leading dimensions and then the stretched ones. One pass can do both."""
        if first.shape != (1,) * (first.ndim - new.ndim) + new.inputs[0].shape or new.ndim > first.ndim:
            return None
        options = {"dims": tuple(sorted({*first.options["dims"], *new.options["dims"]})), "keepdim": True}
        shape = (1,) * (first.ndim - new.ndim) + new.shape
        return self.reshape(self.emit(SUM, first.inputs, options, shape, new.dtype), new.shape)

    def row_of_sum(self, new: Instruction, total: Instruction) -> Instruction | None:
        """One row of zeros that have had rows added to them, once or twice, is the sum of what that row got."""
        (base, value), key, added = total.inputs, new.options["key"], total.options["key"]
        by_rows = key[1:] == added[1:] == (...,) and type(key[0]) is int and type(added[0]) in (int, slice)
        if not by_rows or not is_all(base.inputs[0] if base.op is ADD_SLICE else base, 0):
            return None

        def row_of(x: Instruction, index: int) -> Instruction:
            return self.emit(SLICE, (x,), {"key": (index, ...)}, new.shape, new.dtype)

        row, rows = range(base.shape[0])[key[0]], range(base.shape[0])[added[0]]
        before = row_of(base, row)
        if row not in ([rows] if isinstance(rows, int) else rows):
            return before
        if not isinstance(rows, int):
            value = row_of(self.expand(value, (len(rows), *new.shape)), rows.index(row))
        part = self.expand(value, new.shape)
        return part if is_all(before, 0) else self.emit(ADD, (before, part), {}, new.shape, new.dtype)

    def moved_inward(self, new: Instruction) -> Instruction | None:
        """Do elementwise work before a broadcast or a squeeze: there is less of it, and it fuses with its source."""
        if new.op.kind is not Kind.ELEMENTWISE:
            return None
        inputs = [self.unbroadcast(x) for x in new.inputs]
        if any(inner is not x for inner, x in zip(inputs, new.inputs, strict=True)):
            shape = np.broadcast_shapes(*[x.shape for x in inputs])
            return self.expand(self.emit(new.op, inputs, new.options, shape, new.dtype), new.shape)
        arrays = [x for x in inputs if x.shape]
        if arrays and all(x.op is RESHAPE and x.shape == new.shape for x in arrays):
            shapes = {x.inputs[0].shape for x in arrays}
            shape = shapes.pop()
            if not shapes and shape[-1:] == (1,) and without_ones(shape) == without_ones(new.shape):
                inputs = [x.inputs[0] if x.shape else x for x in inputs]
                return self.reshape(self.emit(new.op, inputs, new.options, shape, new.dtype), new.shape)
        return None

    def unbroadcast(self, x: Instruction) -> Instruction:
        if x.op is CONSTANT and x.shape and x.size:
            small = compact(x.options["value"])
            return self.constant(small.reshape(()) if small.size == 1 else small) if small.size < max(x.size, 2) else x
        return x.inputs[0] if x.op is EXPAND else x
