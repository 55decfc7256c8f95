"""Which steps get a close look: the first ones, then ever fewer, and fewer still where a look is dear.

Costs are estimated from counts, in rough microseconds. No clock has a say, so a run gives the same findings each time.
"""

from __future__ import annotations

import math
from collections import deque

from ..nn.through_time import RECURRENT
from ..recording.trace import Trace

LONGEST_GAP = 499  # steps, if looks are cheap. Before that, each gap is about as long as the run so far
LONGEST_STRETCH = 7  # times the run so far, however dear they are
FREE, SHARE = 10_000, 0.01  # what looks may cost: a moment that nobody notices, and a share of the run
# For each value in the graph, for each of its elements, and for each time step of a recurrent layer.
EAGER, REPLAY, EXAMINING, UNDOING = (10, 3e-3, 60), (0.5, 5e-4, 5), (40, 5e-4, 100), (80, 3e-4, 0)


class Pace:
    def __init__(self) -> None:
        self.next_look = 1
        self.step = self.look = 1.0  # what one costs
        self.spent = 0.0
        self.next_glance = 1  # at the loss alone, which costs next to nothing
        self.losses: deque[float] = deque(maxlen=4)
        self.best = math.inf  # the lowest level that so many losses in a row have stayed under
        self.quiet_until = 0

    def glance(self, steps: int, loss: float, first: float) -> None:
        """A loss that has gone back up, and stays there, brings the next look forward to the next step."""
        self.next_glance = steps + min(steps // 64 + 4, 64)
        self.losses.append(loss)
        if len(self.losses) < 4:
            return
        best = self.best = min(self.best, max(self.losses))
        # It has doubled or lost half of its progress, and by more than a loss near 0 or at its start wavers.
        margin = max(min(abs(best), (first - best) / 2), 0.3 * abs(best), 0.02 * abs(first))
        if min(self.losses) > best + margin and steps >= self.quiet_until:
            self.next_look, self.best, self.quiet_until = steps + 1, math.inf, steps + steps // 2

    def note_look(self, trace: Trace, rehearsed: bool) -> None:
        """A compiled step is `rehearsed`: it runs once more, eagerly, and that is undone."""
        values, elements = len(trace.values), sum(value.size for value in trace.values)
        inside = sum(value.shape[0] for value in trace.values if value.op in RECURRENT)  # time steps

        def cost(*rates: tuple[float, float, float]) -> float:
            return sum(a * values + b * elements + c * inside for a, b, c in rates)

        self.step = cost(REPLAY if rehearsed else EAGER)
        self.look = cost(EXAMINING, EAGER, UNDOING) if rehearsed else cost(EXAMINING)
        self.spent += self.look

    def plan(self, steps: int, soon: bool) -> None:
        """After a look that was due or saw something new. The next is `soon` if it must confirm that."""
        gap = min(steps - 2, LONGEST_GAP)
        if soon:  # at the same one of two or three turns
            gap = min(gap | 1, 6 * (gap // 60 + 1))
        elif steps > 1:  # only the second step can show a gradient that is left over
            affordable = (self.spent + self.look - FREE) / (SHARE * self.step) - steps
            in_proportion = self.look / (SHARE * self.step) if gap == LONGEST_GAP else 0
            gap = max(gap, int(min(max(affordable, in_proportion), LONGEST_STRETCH * steps)))
            gap |= 1  # odd, or a GAN would show only one of its turns
        self.next_look = steps + max(gap, 1)
