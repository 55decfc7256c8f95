"""When a new recording is worth its cost.

Recording and compiling a call takes as long as hundreds of eager calls. A function that always gets the same kind of
call needs it once. One whose shapes keep changing could need it for ever, so it must earn each recording: an eager call
earns a small share of its own cost, and a replay earns what it saved.

Costs are estimated from counts of ops, elements and kernels, in rough microseconds. No clock and no disk cache has a
say, so the same program makes the same decisions, and rounds its numbers alike, on every run.
"""

from __future__ import annotations

from itertools import islice
from typing import NamedTuple, TypeAlias

from ..engine.op import Kind, Shape
from ..engine.primitives import CONSTANT
from ..nn.through_time import RECURRENT
from .program import Instruction, Program
from .simplify import is_work

# What eager code takes, at least: for an op, for each further instruction that it breaks up into, and for an element.
PER_LAYER, PER_OP, PER_ARITHMETIC, PER_PART, PER_ELEMENT = 10.0, 4.0, 0.8, 0.8, 1 / 4000
WITH_BACKWARD = 2.5  # times the forward pass alone
RECORDING, PER_RECORDED_OP = 2_000, 60
PER_INSTRUCTION, PER_KERNEL = 65, 120_000  # to turn a program into machine code
SHARE, PER_MISS = 0.15, 4  # of eager's time, less what it takes to find that no recording applies

TICKETS = 24  # free recordings: for setting up, a learning rate that changes, evaluation mode and the like
FEW_SHAPES = 4  # such as the full batches and the short last ones, of training and of validation
RECURRING, STEADY = 3, 8  # calls with the same shapes: in all, and in a row
MOST_COUNTED = 4096  # shapes
DEGENERATE = 8  # new kernels, about, that a size of 1 takes

Shapes: TypeAlias = tuple[Shape, ...]


def _cost_in_python(instruction: Instruction) -> float:
    op = instruction.op
    return PER_ARITHMETIC if op.kind is Kind.ELEMENTWISE or op is CONSTANT else PER_LAYER if op.composed else PER_OP


class Estimate(NamedTuple):
    eager: float  # the cost of an eager call
    saved: float  # the part of it that is Python's, and that a replay surely saves
    build: float  # the cost of making it machine code, if its kernels exist

    @classmethod
    def of(cls, recorded: Program, simplified: Program, with_backward: bool) -> Estimate:
        times, parts = WITH_BACKWARD if with_backward else 1, simplified.instructions
        build = times * PER_INSTRUCTION * len(parts)
        is_stretch = len(recorded.instructions) == 1
        if any(each.op in RECURRENT for each in recorded.instructions) and not is_stretch:
            parts = recorded.instructions  # its time steps are compiled even without this recording: see stretches.py
        further = max(len(parts) - len(recorded.instructions), 0)
        saved = times * (sum(map(_cost_in_python, recorded.instructions)) + PER_PART * further)
        elements = sum(each.size for each in parts if is_work(each))
        return cls(saved + times * PER_ELEMENT * elements, saved, build)


class Budget:
    def __init__(self) -> None:
        self.balance = 0.0
        self.tickets = TICKETS
        self.free_builds = 2  # the first compile, of a forward and a backward half, needs no earning
        self.eager_cost = 0.0  # of a typical call
        self.price = 0.0  # of the latest recording. The next will seldom need new kernels, so those are left out
        self.paying = False  # whether that one is paid for from the balance
        self.counts: dict[Shapes, int] = {}  # of the calls that missed, by their shapes
        self.shapes_vary = False
        self.shapes: Shapes = ()
        self.streak = 0

    def note_miss(self, shapes: Shapes) -> None:
        if len(self.counts) > MOST_COUNTED:
            self.counts.clear()
        self.counts[shapes] = self.counts.get(shapes, 0) + 1
        self.shapes_vary = self.shapes_vary or len(self.counts) > FEW_SHAPES
        self.shapes, self.streak = shapes, self.streak + 1 if shapes == self.shapes else 1
        self.balance += max(SHARE * self.eager_cost - PER_MISS, 0)

    def allows_recording(self) -> bool:
        """For the call that just missed."""
        tickets = TICKETS // 4 if self.shapes_vary else 1
        recurs = not self.shapes_vary or self.counts[self.shapes] >= RECURRING
        if self.tickets >= tickets and (not self.shapes_vary or self.streak >= STEADY):
            self.tickets -= tickets
            self.paying = False
        elif recurs and self.balance >= self.price:
            if self.is_degenerate() and self.balance < DEGENERATE * PER_KERNEL:
                return False
            self.paying = True
        else:
            return False
        return True

    def is_degenerate(self) -> bool:
        """Whether a size that is mostly larger is 1 now. A loop then vanishes, so most kernels would be new."""
        ones = [sum(shape.count(1) for shape in shapes) for shapes in (self.shapes, *islice(self.counts, FEW_SHAPES))]
        return self.shapes_vary and ones[0] > min(ones)

    def note_recording(self, ops: int) -> None:
        self.price = 0.0
        self.charge(RECORDING + PER_RECORDED_OP * ops)

    def note_estimate(self, estimate: Estimate) -> None:
        self.eager_cost = (estimate.eager + 3 * (self.eager_cost or estimate.eager)) / 4
        self.charge(estimate.build)

    def note_build(self, new_kernels: int) -> None:
        self.free_builds -= 1
        if self.free_builds < 0 and (self.paying or self.shapes_vary):
            self.balance -= PER_KERNEL * new_kernels

    def charge(self, cost: float) -> None:
        self.price += cost
        self.balance -= cost * self.paying
