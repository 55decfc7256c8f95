"""When a new recording is worth its cost.

Recording and compiling a call takes as long as hundreds of eager calls. A function that always gets the same kind of
call needs it once. One whose shapes keep changing could need it for ever, so it must earn each recording: an eager call
earns a small share of its own cost, and a replay earns what it saved.

Costs are estimated from counts of ops, elements and kernels, in rough microseconds. No clock and no disk cache has a
say, so the same program makes the same decisions, and rounds its numbers alike, on every run.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from ..nn.through_time import RECURRENT
from .program import Program
from .simplify import is_work

# What eager code takes, at least: for an op, for each of the instructions that it breaks up into, and for an element.
PER_OP, PER_PART, PER_ELEMENT = 4.0, 0.5, 1 / 4000
WITH_BACKWARD = 2.5  # times the forward pass alone
RECORDING, PER_RECORDED_OP = 3_000, 40
PER_INSTRUCTION, PER_KERNEL = 80, 90_000  # to turn a program into machine code
SHARE = 0.15  # of eager's time

TICKETS = 24  # free recordings: for setting up, a learning rate that changes, evaluation mode and the like
FEW_SHAPES = 4  # such as the full batches and the short last ones, of training and of validation
RECURRING, STEADY = 3, 8  # calls with the same shapes: in all, and in a row
MOST_COUNTED = 4096  # shapes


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
        saved = times * (PER_OP * len(recorded.instructions) + PER_PART * len(parts))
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
        self.counts: dict[Hashable, int] = {}  # of the calls that missed, by their shapes
        self.shapes_vary = False
        self.shapes: Hashable = None
        self.streak = 0

    def note_miss(self, shapes: Hashable) -> None:
        if len(self.counts) > MOST_COUNTED:
            self.counts.clear()
        self.counts[shapes] = self.counts.get(shapes, 0) + 1
        self.shapes_vary = self.shapes_vary or len(self.counts) > FEW_SHAPES
        self.shapes, self.streak = shapes, self.streak + 1 if shapes == self.shapes else 1
        self.balance += SHARE * self.eager_cost

    def allows_recording(self) -> bool:
        """For the call that just missed."""
        tickets = TICKETS // 4 if self.shapes_vary else 1
        recurs = not self.shapes_vary or self.counts[self.shapes] >= RECURRING
        if self.tickets >= tickets and (not self.shapes_vary or self.streak >= STEADY):
            self.tickets -= tickets
            self.paying = False
        elif recurs and self.balance >= self.price:
            self.paying = True
        else:
            return False
        return True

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
