"""Computing cheap values again instead of storing them.

Memory is slower than arithmetic. The backward pass reads many values that are simple functions of one other array
(`1 + tanh(u)`, `x * x`, a mask times its scale). Each is computed again where it is needed, and so is never stored.
"""

from __future__ import annotations

from ...engine.op import Kind
from ...ops.elementwise import DIV
from ..large import IN_PLACE, LARGE
from ..program import Instruction, Program
from ..simplify import functions_called, is_direct, is_reduction
from .forms import has_kernel, is_product

LONGEST = 6  # instructions


def _is_elementwise(instruction: Instruction) -> bool:
    return instruction.op.kind is Kind.ELEMENTWISE and has_kernel(instruction)


def _ends_a_stretch(instruction: Instruction) -> bool:
    """A product, or a total over a large batch, as in batch norm."""
    if is_reduction(instruction):
        return instruction.shape[0] == 1 and instruction.inputs[0].size >= LARGE
    return is_product(instruction) or is_direct(instruction)


class Recomputer:
    def __init__(self, program: Program) -> None:
        users = program.users()
        self.stored = {value for value, found in users.items() if not all(map(has_kernel, found))} | {*program.outputs}
        self.instructions: list[Instruction] = []
        self.stretch = 0  # no kernel spans two
        self.cheap: dict[Instruction, tuple[Instruction, int, int]] = {}  # its array, its length and its stretch
        self.again: dict[tuple[Instruction, int], Instruction] = {}
        for instruction in program.instructions:
            self.stretch += _ends_a_stretch(instruction)
            if instruction.op is IN_PLACE:  # the arrays that they came from may be gone
                self.cheap.clear()
            if _is_elementwise(instruction):
                self.note_if_cheap(instruction)
                instruction.inputs = tuple([self.nearby(x, instruction) for x in instruction.inputs])
            self.instructions.append(instruction)

    def note_if_cheap(self, value: Instruction) -> None:
        sources = [self.cheap.get(x, (x, 0, 0)) for x in set(value.inputs) if x.size == value.size]
        arrays, length = {array for array, _, _ in sources}, 1 + sum(length for _, length, _ in sources)
        if len(arrays) != 1 or length > LONGEST or value in self.stored or functions_called(value.op):
            return
        if value.op is DIV and value.inputs[1].size == value.size:
            return
        if value.size > 1 and (array := arrays.pop()).dtype.itemsize <= value.dtype.itemsize:
            self.cheap[value] = (array, length, self.stretch)

    def nearby(self, value: Instruction, user: Instruction) -> Instruction:
        if value not in self.cheap or self.cheap[value][2] == self.stretch or value.size < user.size:
            return value
        if (value, self.stretch) not in self.again:
            inputs = tuple([self.nearby(x, value) for x in value.inputs])
            self.instructions.append(Instruction(value.op, inputs, value.options, value.shape, value.dtype))
            self.again[value, self.stretch] = self.instructions[-1]
        return self.again[value, self.stretch]


def recompute_cheap_values(program: Program) -> Program:
    return Program(program.inputs, Recomputer(program).instructions, program.outputs)
