"""Fusion: gather instructions into groups that run as one loop, so that their intermediates stay in registers.

A group loops over one shape, its space. It may reduce short rows (the last dimensions) and go on to use the result,
as softmax and layer norm do. Any other reduction, and any write, is complete only when the loop ends, so nothing in
the same group can use it.
"""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field

from ...engine.op import Shape
from ...engine.primitives import CONSTANT
from ...ops.windows import WINDOWS
from ..large import IN_PLACE
from ..program import Instruction, Program
from ..simplify import is_reduction, is_view
from .forms import GATHER, UNSET, WRITE, has_kernel
from .prepare import prepare
from .tasks import LONGEST_ROW, MOST_ARRAYS

MOST_MEMBERS = 150  # Numba's compile time grows faster than a function's length


def is_literal(value: Instruction) -> bool:
    return value.op is CONSTANT and not value.shape


def space_of(instruction: Instruction) -> Shape:
    if instruction.op is WRITE:
        return instruction.options["space"]  # type: ignore[no-any-return]
    return instruction.inputs[0].shape if is_reduction(instruction) else instruction.shape


def reduces_rows(instruction: Instruction) -> bool:
    if not is_reduction(instruction):
        return False
    x = instruction.inputs[0]
    first = next((axis for axis, size in enumerate(x.shape) if size != instruction.shape[axis]), 0)
    return max(instruction.shape[first:]) == 1 and x.size // instruction.size <= LONGEST_ROW


def ends_the_loop(instruction: Instruction) -> bool:
    return instruction.op is WRITE or (is_reduction(instruction) and not reduces_rows(instruction))


def from_memory(instruction: Instruction) -> tuple[Instruction, ...]:
    """The inputs that an instruction reaches into, which must be complete beforehand."""
    return instruction.inputs[:1] if instruction.op in (GATHER, WRITE) else ()


@dataclass(eq=False)
class Cluster:
    position: int  # groups run in this order
    members: list[Instruction]
    space: Shape | None  # None for a product or a call out, which stand alone
    row_shape: Shape | None = None  # of the values that there is one of for each row
    alone: bool = False
    needs: set[Instruction] = field(default_factory=set)  # values that must be in memory before it starts


class Fuser:
    def __init__(self, program: Program) -> None:
        self.program, self.users = program, program.users()
        self.outputs = set(program.outputs)
        self.groups: dict[Instruction, Cluster] = {}
        self.source: dict[Instruction, Instruction] = {}  # for a view, the value that it looks into
        self.readers: dict[Instruction, list[Instruction]] = {}  # of a value, directly or through views
        self.barriers = [position for position, each in enumerate(program.instructions) if each.op is IN_PLACE]
        for position, each in enumerate(program.instructions):
            if is_view(each):
                self.source[each] = self.source.get(each.inputs[0], each.inputs[0])
            elif each.op not in (CONSTANT, UNSET):
                self.groups[each] = self.new_group(position, each)
                for value in each.inputs:
                    self.readers.setdefault(self.source.get(value, value), []).append(each)

    def new_group(self, position: int, instruction: Instruction) -> Cluster:
        if not has_kernel(instruction):
            return Cluster(position, [instruction], None, alone=True)
        group = Cluster(position, [instruction], space_of(instruction))
        group.needs = {self.source[x] for x in instruction.inputs if x in self.source} | {*from_memory(instruction)}
        group.needs |= {x for x in instruction.inputs if x in self.groups and ends_the_loop(x)}
        if instruction.op is WRITE and instruction.options["first"]:
            group.needs.discard(instruction.inputs[0])  # writes to different parts can share a loop
        elif instruction.op is WRITE:  # one that may hit an element twice would keep a loop from being vectorised
            group.alone = len(instruction.inputs) > 2 or any(op is WINDOWS for op, _ in instruction.options["steps"])
        elif reduces_rows(instruction):
            group.row_shape = instruction.shape
        elif not is_reduction(instruction) and instruction.op is not GATHER:
            for x in instruction.inputs:  # arithmetic on a row's result belongs with that row
                if x in self.groups and self.groups[x].row_shape == instruction.shape == x.shape:
                    group.space, group.row_shape = self.groups[x].space, x.shape
        return group

    def run(self) -> list[Cluster]:
        for instruction in reversed(self.program.instructions):
            if instruction in self.groups and instruction in self.readers and instruction.op is not WRITE:
                self.sink(instruction)
        for group in self.in_order():
            self.hoist(group)
        order = {instruction: position for position, instruction in enumerate(self.program.instructions)}
        for group in self.in_order():
            group.members.sort(key=order.__getitem__)
        return self.in_order()

    def in_order(self) -> list[Cluster]:
        return sorted(set(self.groups.values()), key=lambda group: group.position)

    def sink(self, instruction: Instruction) -> None:
        """Compute a value in the loop of its first reader."""
        first = min((self.groups[reader] for reader in self.readers[instruction]), key=lambda group: group.position)
        self.merge(self.groups[instruction], first)

    def hoist(self, group: Cluster) -> None:
        """Join the loop that makes this group's last input, or a later one that reads the same large array."""
        inputs = {self.source.get(x, x) for member in group.members for x in member.inputs}
        makers = {self.groups[x] for x in inputs if x in self.groups} - {group}
        ready = max((maker.position for maker in makers), default=-1)
        large = [x for x in inputs if x.shape == group.space and x.size > 1]
        siblings = {self.groups[reader] for x in large for reader in self.readers[x][:8]}
        for other in sorted(makers | siblings, key=lambda other: other.position):
            if ready <= other.position < group.position and self.merge(group, other):
                return

    def merge(self, group: Cluster, into: Cluster) -> bool:
        if group.alone or into.alone or group.space != into.space:
            return False
        if bisect(self.barriers, group.position) != bisect(self.barriers, into.position):
            return False  # what reads an array must stay on its side of a write to it
        members, needs = {*group.members, *into.members}, group.needs | into.needs
        if len({group.row_shape, into.row_shape} - {None}) > 1 or not needs.isdisjoint(members):
            return False
        if len(members) > MOST_MEMBERS or len({*self.loads(members), *self.stores(members)}) > MOST_ARRAYS:
            return False
        into.members += group.members
        into.needs, into.row_shape = needs, into.row_shape or group.row_shape
        self.groups.update(dict.fromkeys(group.members, into))
        return True

    def loads(self, members: set[Instruction]) -> Iterator[object]:
        for member in members:
            yield from (x for x in member.inputs if x not in members and not is_literal(x))
            if member.op is GATHER:
                yield member, "source"

    def stores(self, members: set[Instruction]) -> Iterator[Instruction]:
        for member in members:
            if member in self.outputs or ends_the_loop(member) or not members.issuperset(self.users[member]):
                yield member


def fused_instructions(program: Program) -> list[list[Instruction]]:
    """For pictures: the instructions of `program` that each kernel computes."""
    origins: dict[Instruction, Instruction] = {}
    groups = [group for group in Fuser(prepare(program, origins)).run() if group.space is not None]
    kernels = [list(dict.fromkeys(origins[each] for each in group.members if each in origins)) for group in groups]
    return [kernel for kernel in kernels if kernel]
