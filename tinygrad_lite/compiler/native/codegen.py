"""Writing a loop as Python source for Numba.

    def kernel(start, stop, p0, p1, p2):
        no_aliases()
        for i0 in range(start, stop):
            for i1 in range(50):
                v0 = p0[i0 * 50 + i1]
                v1 = p1[i1]
                v2 = v0 + v1
                p2[i0 * 50 + i1] = v2
        return 0

The source holds no addresses, and not the length of the outermost loop. So the layers of a model, the steps of a
recurrence and all the parameters of an optimizer get the same text, which is compiled once.
"""

from __future__ import annotations

import ast
import functools
import math
import re
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from ...engine.dtypes import DType, float32, float64, int64
from ...engine.graph import Array
from ...engine.op import Shape
from ...engine.primitives import ADD, CAST, SUM
from ...ops.elementwise import MUL, SUB
from ...ops.index import ARANGE
from ...ops.random import STREAMS
from ...ops.reduce import AMAX
from ..program import Instruction
from ..simplify import functions_called, is_reduction
from .forms import CHECK, GATHER, VECTORISED, WRITE, is_check, takes_angle
from .fuse import ends_the_loop, from_memory, is_literal
from .memory import Ref, constant_ref, dense
from .sizes import WOULD_UNROLL, Kernel, innermost, marked, room_for, vital
from .steps import Loop
from .tasks import Task, narrowed, region_of, shares


def type_name(dtype: DType) -> str:
    return "boolean" if dtype.kind == "b" else dtype.name


def in_memory(dtype: DType) -> str:
    return "uint8" if dtype.kind == "b" else dtype.name


def fetched(place: str, dtype: DType) -> str:
    return f"({place} != 0)" if dtype.kind == "b" else place


def assignment(place: str, value: str, dtype: DType) -> str:
    return f"{place} = uint8({value})" if dtype.kind == "b" else f"{place} = {value}"


def literal(value: Array, dtype: DType) -> str:
    return f"{type_name(dtype)}({np.asarray(value, dtype).item()!r})"  # Numba would widen a bare 0.5 to float64


def marked_literal(value: Array, dtype: DType) -> str:
    """A number in the program, such as the count in a mean, may come from a shape."""
    return (
        literal(value, dtype) if dtype.kind == "b" else f"{type_name(dtype)}({marked(np.asarray(value, dtype).item())})"
    )


class _Selects(ast.NodeTransformer):
    """`a if c else b` as `select(c, a, b)`: without a branch, the loop vectorises."""

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        return ast.Call(ast.Name("select"), [node.test, node.body, node.orelse], [])


@functools.cache
def _template(scalar: str, dtype: DType) -> str:
    names = re.sub(r"\{(\w+)\}", r"__\1__", scalar)
    text = re.sub(r"__(\w+?)__", r"{\1}", ast.unparse(_Selects().visit(ast.parse(names))))
    text = re.sub(r"\bzero\b", literal(0, dtype), text)
    return re.sub(r"\w+(?=\()", lambda f: f"{f[0]}_{dtype}" if f[0] in VECTORISED.get(dtype, ()) else f[0], text)


def _start_of(reduction: Instruction, dtype: DType) -> str:
    """The value that changes no total."""
    if reduction.op is SUM or dtype.kind == "b":
        return literal(reduction.op not in (SUM, AMAX), dtype)
    low, high = (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return literal(low if reduction.op is AMAX else high, dtype)


def _combined(reduction: Instruction, total: str, value: str, dtype: DType) -> str:
    if dtype.kind == "f":  # these tell LLVM that the order is free, so that it can keep a vector of totals
        value = value if dtype == reduction.dtype else f"{dtype.name}({value})"
        return f"running_{reduction.op.name}({total}, {value})"
    return f"{type_name(dtype)}({_template(str(reduction.op.scalar), dtype).format(value, total=total)})"


class Writer:
    def __init__(self, loop: Loop, moments: Collection[int]) -> None:
        """`moments` are the caller's arrays that hold an optimizer's state."""
        self.loop, self.moments = loop, moments
        self.lines: list[str] = []
        self.depth = 1
        self.names: dict[Instruction, str] = {}
        self.arguments: dict[Hashable, tuple[str, Ref, int]] = {}
        self.strides = self.all_strides()
        self.outer, self.inner = self.merged_axes()

    def all_strides(self) -> dict[Hashable, Shape]:
        """For each thing that moves through memory with the loop, its stride along each dimension of the space."""
        loop, rank = self.loop, len(self.loop.space)
        found: dict[Hashable, Shape] = {("load", x): ref.strides for x, ref in loop.loads.items()}
        for kind, refs in (("source", loop.sources), ("store", loop.stores)):
            for member, ref in refs.items():
                indexed = (
                    len(member.inputs) - (1 if kind == "source" else 2) if kind == "source" or member.op is WRITE else 0
                )
                found[kind, member] = ref.strides[indexed:]
        for member in loop.members:
            if member.op in (ARANGE, *STREAMS):
                found["position", member] = dense(member.options.get("shape", member.shape))
        return {key: (0,) * (rank - len(strides)) + strides for key, strides in found.items()}

    def merged_axes(self) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
        """The loops outside and inside a row, as (axis, length). Neighbours that every array runs through merge."""
        space, rows = self.loop.space, self.loop.row_shape or self.loop.space
        nests: tuple[list[tuple[int, int]], list[tuple[int, int]]] = ([], [])
        for axis in self.loop.order:
            if space[axis] > 1:
                nest, length = nests[rows[axis] == 1], space[axis]
                if nest and all(s[nest[-1][0]] == s[axis] * length for s in self.strides.values()):
                    length *= nest.pop()[1]
                nest.append((axis, length))
        return nests

    def tasks(self, kernel: Kernel) -> list[Task]:
        """The kernel's calls: one for each thread's share of the outermost loop."""
        loop, (source, integers, floats) = self.loop, kernel
        tables = [np.array([*integers, 0], int64), np.array([*floats, 0], float64)] if integers or floats else []
        axis, length = self.outer[0] if self.outer else (-1, 1)
        # Cut between rows if there are enough, as the products before and after do.
        rows = 1 if loop.outermost is None else loop.space[loop.outermost]
        width = length // rows if rows >= 8 * loop.parts or rows % loop.parts == 0 else 1
        found = []
        for part, share in enumerate(shares(length // width, loop.parts)):
            cut = range(share.start * width, share.stop * width)
            regions = [region_of(ref, written=False) for ref in loop.sources.values()]
            for kind, refs in (("load", loop.loads), ("store", loop.stores)):
                for value, ref in refs.items():
                    moved = replace(ref, offset=ref.offset + part * loop.spacing.get(value, 0) * (kind == "store"))
                    stride = self.strides[kind, value][axis] if self.outer else 0
                    regions.append(narrowed(region_of(moved, kind == "store"), stride, length, cut))
            arguments = [replace(ref, offset=ref.offset + part * gap) for _, ref, gap in self.arguments.values()]
            found.append(Task(source, cut.start, cut.stop, [*arguments, *map(constant_ref, tables)], regions))
        return found

    def source(self) -> str:
        """With its sizes marked, for `Sources.kernels`."""
        loop = self.loop
        for member in loop.members:
            if is_reduction(member) and ends_the_loop(member):
                self.clear_totals(member)
        if loop.row_shape is not None:
            with self.nest(self.outer or [(-1, 1)], 0):
                self.write_rows()
        elif len(self.outer) < 2:
            self.write_pass(loop.members, self.outer or [(-1, 1)], 0)
        else:
            with self.nest(self.outer[:-1], 0):
                self.write_pass(loop.members, self.outer[-1:], len(self.outer) - 1)
        names = "".join(f", {name}" for name, _, _ in self.arguments.values())
        types = ", ".join(in_memory(ref.buffer.dtype) for _, ref, _ in self.arguments.values())
        head = [f"@pointers_to({types})", f"def kernel(start, stop{names}):", "    no_aliases()"]
        body = (
            ["    failed = False", *self.lines, "    return failed"] if loop.may_fail else [*self.lines, "    return 0"]
        )
        return "\n".join(head + body) + "\n"

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    @contextmanager
    def nest(self, loops: Sequence[tuple[int, int]], first: int) -> Iterator[None]:
        for number, (_, length) in enumerate(loops, first):
            is_innermost = number == len(self.outer or [0]) + len(self.inner) - 1
            count = innermost(length) if is_innermost else marked(length)
            self.line(f"for i{number} in range({count if number else 'start, stop'}):")
            self.depth += 1
        yield
        self.depth -= len(loops)

    def name(self, value: Instruction) -> str:
        return self.names.setdefault(value, f"v{len(self.names)}")

    def offset(self, strides: Shape, *extra: str) -> str:
        loops = [*(self.outer or [(-1, 1)]), *self.inner]
        moving = [(number, strides[axis]) for number, (axis, _) in enumerate(loops) if axis >= 0 and strides[axis]]
        vectorised = len(loops) - (2 if loops[-1][1] < WOULD_UNROLL.start else 1)  # a very short loop is unrolled
        steps = [f"i{n}" if s == 1 else f"i{n} * {vital(s) if n >= vectorised else marked(s)}" for n, s in moving]
        return " + ".join([*steps, *extra]) or "0"

    def pointer(self, ref: Ref, spacing: int = 0) -> str:
        return self.arguments.setdefault((ref.buffer.memory, ref.offset), (f"p{len(self.arguments)}", ref, spacing))[0]

    def element(self, kind: str, member: Instruction, ref: Ref, indices: Sequence[str] = ()) -> str:
        jumps = [f"{index} * {marked(stride)}" for index, stride in zip(indices, ref.strides, strict=False)]
        pointer = self.pointer(ref, self.loop.spacing.get(member, 0) if kind == "store" else 0)
        return f"{pointer}[{self.offset(self.strides[kind, member], *jumps)}]"

    def clear_totals(self, reduction: Instruction) -> None:
        ref = self.loop.stores[reduction]
        step = ref.strides[self.outer[0][0]] if self.outer else 0
        self.line(
            f"for j in range({f'start * {marked(step)}, stop * {marked(step)}' if step else marked(reduction.size)}):"
        )
        totals, dtype = self.pointer(ref, self.loop.spacing.get(reduction, 0)), ref.buffer.dtype
        self.line("    " + assignment(f"{totals}[j]", _start_of(reduction, dtype), dtype))

    def write_rows(self) -> None:
        """A row takes one pass for each reduction that waits for another. Values for a later pass wait in scratch."""
        loop = self.loop
        passes: dict[Instruction, int] = {}
        for member in loop.members:
            passes[member] = max((passes[x] + is_reduction(x) for x in member.inputs if x in passes), default=0)
        per_row = {m for m in loop.members if m.shape == loop.row_shape and m.op is not WRITE and not is_reduction(m)}
        waiting = [
            x for m in loop.members for x in m.inputs
            if x in passes and x not in per_row and not is_reduction(x) and passes[x] < passes[m]
        ]  # fmt: skip
        length = math.prod(length for _, length in self.inner)
        for value in dict.fromkeys(waiting):
            self.lines.insert(
                0, f"    row_{self.name(value)} = scratch({in_memory(value.dtype)}(0), {room_for(length)})"
            )
        for number in range(max(passes.values()) + 1):
            now = [member for member in loop.members if passes[member] == number]
            self.write_body([member for member in now if member in per_row], {}, set())
            if now := [member for member in now if member not in per_row]:
                self.write_pass(now, self.inner, max(len(self.outer), 1), set(waiting))

    def write_pass(
        self,
        members: list[Instruction],
        loops: list[tuple[int, int]],
        first: int,
        waiting: set[Instruction] | None = None,
    ) -> None:
        """The innermost loops. A total that stays put while they turn is kept in a register."""
        stores, totals = self.loop.stores, {}
        for member in filter(is_reduction, members):
            if not ends_the_loop(member) or not any(axis >= 0 and stores[member].strides[axis] for axis, _ in loops):
                totals[member] = stores[member].buffer.dtype if ends_the_loop(member) else member.dtype
                self.line(f"{self.name(member)} = {_start_of(member, totals[member])}")
        with self.nest(loops, first):
            self.write_body(members, totals, waiting or set())
        for member, dtype in totals.items():
            if member in stores:
                place, total = self.element("store", member, stores[member]), self.name(member)
                if ends_the_loop(member):
                    total = _combined(member, fetched(place, dtype), total, dtype)
                self.line(assignment(place, total, dtype))

    def write_body(
        self, members: list[Instruction], totals: dict[Instruction, DType], waiting: set[Instruction]
    ) -> None:
        loop, ready = self.loop, set(members)
        in_row = self.offset(
            dense(tuple([s if r == 1 else 1 for s, r in zip(loop.space, loop.row_shape or loop.space, strict=True)]))
        )
        stores = []  # they come last, so that an array can be updated in place
        for member in members:
            inputs = member.inputs[len(from_memory(member)) :]
            for x in inputs:
                if x not in ready and (x in loop.loads or x in waiting):
                    ready.add(x)
                    place = (
                        self.element("load", x, loop.loads[x]) if x in loop.loads else f"row_{self.name(x)}[{in_row}]"
                    )
                    self.line(f"{self.name(x)} = {fetched(place, x.dtype)}")
            operands = [marked_literal(x.options["value"], x.dtype) if is_literal(x) else self.name(x) for x in inputs]
            if member in totals:
                self.line(f"{self.name(member)} = {_combined(member, self.name(member), operands[0], totals[member])}")
            elif ends_the_loop(member):
                stores.append(self.accumulated(member, operands))
            else:
                self.compute(member, operands)
                if member in waiting:
                    stores.append(assignment(f"row_{self.name(member)}[{in_row}]", self.name(member), member.dtype))
                if member in loop.stores:
                    stores.append(
                        assignment(
                            self.element("store", member, loop.stores[member]), self.stored(member), member.dtype
                        )
                    )
        for store in stores:
            self.line(store)

    def compute(self, member: Instruction, operands: list[str]) -> None:
        name = self.name(member)
        if member.op is GATHER:
            place = self.element("source", member, self.loop.sources[member], operands)
            return self.line(f"{name} = {fetched(place, member.dtype)}")
        if is_check(member) and member.op is not CHECK:  # x itself, if its condition holds
            self.line(f"failed |= ~{operands[1]}")
            return self.line(f"{name} = {operands[0]}")
        if takes_angle(member):
            self.line(f"failed |= too_far_{member.dtype}({operands[0]})")
        if member.dtype == int64 and member.op in (ADD, SUB, MUL):  # LLVM assumes that a signed one never overflows
            operands = [f"uint64({operand})" for operand in operands]
        position = self.offset(self.strides.get(("position", member), (0,) * len(self.loop.space)))
        options = {name: marked(x) for name, x in member.options.items()} if member.op is CHECK else member.options
        text = _template(str(member.op.scalar), member.dtype).format(*operands, **{"position": position, **options})
        exact = (
            member.dtype in (float32, float64) and member.op is not CAST and "int" not in functions_called(member.op)
        )
        self.line(f"{name} = {text if exact else f'{type_name(member.dtype)}({text})'}")
        if member.op is CHECK:  # the loop goes on with index 0, and the step fails at its end
            self.line(f"failed |= {name} < 0")
            self.line(f"{name} = select({name} < 0, 0, {name})")
        return None

    def stored(self, member: Instruction) -> str:
        # An optimizer's moments decay, and would end up denormal for ever, which many processors are slow at.
        decays = member.dtype.kind == "f" and self.loop.stores[member].buffer.external in self.moments
        tiny = literal(np.finfo(member.dtype).tiny, member.dtype) if decays else ""
        name = self.name(member)
        return f"select(abs({name}) < {tiny}, {literal(0, member.dtype)}, {name})" if decays else name

    def accumulated(self, member: Instruction, operands: list[str]) -> str:
        ref = self.loop.stores[member]
        place = self.element("store", member, ref, operands[1:])
        value, dtype = operands[0], ref.buffer.dtype
        if member.op is not WRITE:
            value = _combined(member, fetched(place, dtype), value, dtype)
        elif member.options["add"]:
            value = f"{type_name(dtype)}({place} + {value})"
        return assignment(place, value, dtype)
