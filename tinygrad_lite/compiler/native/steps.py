"""The steps that a program is lowered to: loops, matrix products, convolutions, and calls out to NumPy."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from ...engine.op import Shape
from ..program import Instruction
from .forms import is_check, takes_angle
from .memory import Ref


@dataclass(eq=False)
class Loop:
    members: list[Instruction]
    space: Shape
    order: Shape  # of the dimensions, from the outermost loop to the innermost
    row_shape: Shape | None = None
    parts: int = 1  # threads take equal shares of the outermost loop
    loads: dict[Instruction, Ref] = field(default_factory=dict)
    sources: dict[Instruction, Ref] = field(default_factory=dict)  # what each gather reaches into
    stores: dict[Instruction, Ref] = field(default_factory=dict)
    # For a sum over the outermost loop each part has totals of its own, this many elements apart.
    spacing: dict[Instruction, int] = field(default_factory=dict)

    @property
    def reads(self) -> list[Ref]:
        return [*self.loads.values(), *self.sources.values()]

    @property
    def writes(self) -> list[Ref]:
        return list(self.stores.values())

    @property
    def may_fail(self) -> bool:
        return any(is_check(member) or takes_angle(member) for member in self.members)

    @property
    def outermost(self) -> int | None:
        """The dimension that the parts share out."""
        shape = self.row_shape or self.space
        return next((axis for axis in self.order if shape[axis] > 1), None)

    @property
    def size(self) -> int:
        return math.prod(self.space)


@dataclass(eq=False)
class Product:
    reads: list[Ref]
    writes: list[Ref]
    may_fail: bool = False


@dataclass(eq=False)
class Convolution:
    instruction: Instruction
    reads: list[Ref]  # the image, with its padding in place, and the weight or the gradient
    writes: list[Ref]
    may_fail: bool = False

    @property
    def groups(self) -> int:
        return int(self.instruction.options.get("groups", 1))


@dataclass(eq=False)
class CallOut:
    instruction: Instruction
    reads: list[Ref]
    writes: list[Ref]
    may_fail: bool = True


LoweredStep = Loop | Product | Convolution | CallOut
