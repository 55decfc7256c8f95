"""When a new recording is worth its cost.

Recording and compiling a call takes as long as hundreds of eager calls. A function that always gets the same kind of
call needs it once. One whose shapes keep changing could need it for ever, so it must earn each recording: an eager call
earns a small share of its own cost, and a replay earns what it saved.

Costs are estimated from counts of ops, elements and kernels, in rough microseconds. No clock and no disk cache has a
say, so the same program makes the same decisions, and rounds its numbers alike, on every run.
"""

from __future__ import annotations

from collections.abc import Hashable

from .program import Program

PER_OP, PER_ELEMENT = 3.0, 1 / 3000  # what an eager op costs at least
RECORDING, PER_RECORDED_OP = 5_000, 150
PER_INSTRUCTION, PER_KERNEL = 400, 120_000  # to turn a program into machine code
SHARE = 0.08  # of eager's time, for a function; the pieces inside it get as much again

TICKETS = 24  # free recordings: for setting up, a learning rate that changes, evaluation mode and the like
FEW_SHAPES = 3  # such as a full batch, the short last one, and a validation batch
RECURRING, STEADY = 3, 8  # calls with the same shapes: in all, and in a row
MOST_COUNTED = 4096  # shapes


class Budget:
    def __init__(self, first_is_free: bool) -> None:
        """With `first_is_free`, one compile needs no earning even if the shapes keep changing."""
        self.balance = 0.0
        self.tickets, self.first_is_free = TICKETS, first_is_free
        self.eager_cost = 0.0  # of the cheapest call that was recorded
        self.price = 0.0  # of the latest recording, with its machine code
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
        elif recurs and (self.first_is_free or self.balance >= self.price):
            self.paying, self.first_is_free = not self.first_is_free, False
        else:
            return False
        return True

    def note_recording(self, program: Program) -> None:
        cost = PER_OP * len(program.instructions) + PER_ELEMENT * sum(
            each.size for each in program.instructions if not each.op.is_view
        )
        self.eager_cost = min(cost, self.eager_cost or cost)
        self.price = 0.0
        self.charge(RECORDING + PER_RECORDED_OP * len(program.instructions))

    def note_build(self, instructions: int, new_kernels: int) -> None:
        self.first_is_free = False
        self.charge(PER_INSTRUCTION * instructions + PER_KERNEL * new_kernels)

    def charge(self, cost: float) -> None:
        self.price += cost
        self.balance -= cost * self.paying
