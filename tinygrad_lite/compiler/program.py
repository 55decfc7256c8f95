"""A recorded function: a flat list of instructions, each one op on earlier results. It prints, and it runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..engine.dtypes import DType
from ..engine.graph import Array, reachable
from ..engine.op import Op, Options, Shape
from ..engine.primitives import CONSTANT

INPUT = Op("input", lambda: None)


@dataclass(eq=False, slots=True, repr=False)
class Instruction:
    """One op, which also stands for its result."""

    op: Op
    inputs: tuple[Instruction, ...]
    options: Options
    shape: Shape
    dtype: DType
    tracked: tuple[bool, ...] = ()  # for each input, whether a gradient flows back to it

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)


def constant(value: Array) -> Instruction:
    return Instruction(CONSTANT, (), {"value": value}, value.shape, value.dtype)


@dataclass(eq=False)
class Program:
    inputs: list[Instruction] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    outputs: list[Instruction] = field(default_factory=list)

    def run(self, inputs: Sequence[Any], step: Callable[[Instruction, list[Any]], Any] | None = None) -> list[Any]:
        """The interpreter: each op's NumPy forward in turn, or `step(instruction, its inputs)`."""
        values = dict(zip(self.inputs, inputs, strict=True))
        last_use = {value: user for user in self.instructions for value in user.inputs}
        kept = set(self.outputs)
        for instruction in self.instructions:
            args = [values[value] for value in instruction.inputs]
            if step is None:
                values[instruction] = instruction.op.forward(*args, **instruction.options)
            else:
                values[instruction] = step(instruction, args)
            for value in instruction.inputs:
                if last_use[value] is instruction and value not in kept:
                    values.pop(value, None)
        return [values[output] for output in self.outputs]

    def pruned(self, keep: Callable[[Instruction], bool] = lambda instruction: False) -> Program:
        """The program without the instructions that no output, and nothing in `keep`, needs."""
        needed = depended_on([*self.outputs, *filter(keep, self.instructions)])
        return Program(self.inputs, [each for each in self.instructions if each in needed], self.outputs)

    def users(self) -> dict[Instruction, list[Instruction]]:
        found: dict[Instruction, list[Instruction]] = {value: [] for value in (*self.inputs, *self.instructions)}
        for instruction in self.instructions:
            for value in instruction.inputs:
                found[value].append(instruction)
        return found

    def __str__(self) -> str:
        names = {value: f"v{number}" for number, value in enumerate((*self.inputs, *self.instructions))}
        lines = []
        for value, name in names.items():
            parts = [names[each] for each in value.inputs] + [f"{k}={_brief(v)}" for k, v in value.options.items()]
            lines.append(f"{name}: {value.dtype}{list(value.shape)} = {value.op.name}({', '.join(parts)})")
        return "\n".join([*lines, f"return {', '.join(names[output] for output in self.outputs)}"])


def _brief(option: Any) -> str:
    return "[...]" if getattr(option, "ndim", 0) else "..." if callable(option) else str(option)


def depended_on(roots: Iterable[Instruction]) -> set[Instruction]:
    return set(reachable(roots, lambda value: value.inputs))
