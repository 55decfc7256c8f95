"""One backward pass for all the results of a compiled call.

Each result has a node, which passes its gradient to the inputs and to the results that it was computed from. So two
heads would each go back through their trunk, and a result would go through every layer below it again, by way of the
residual connections. But all who use a result are newer than the call. So when the walk reaches the first of its nodes,
the gradients from outside are complete, and unless somebody watches those in between, one pass can take them all.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..engine.backward import Totals
from ..engine.graph import SMALL, Array, Node, reachable
from .leftout import GATE

# In place of the gradient of a result that has been dealt with. The walk still comes by, to release the node.
DONE = np.zeros(SMALL + 1, bool)


class Company(NamedTuple):
    others: list[Node]  # the call's other nodes that this walk will reach
    makers: dict[int, Node]  # of the inputs, by position

    def take_seeds(self, totals: Totals) -> dict[int, tuple[Array, ...]]:
        """By result: the gradient from outside, and perhaps which of its elements were used."""
        seeds = {}
        for node in self.others:
            counts = totals.counts.pop(node, None)
            if node in totals.sums:
                used = () if counts is None or not node.op.takes_used else (counts != 0,)
                seeds[node.options["output"]], totals.sums[node] = (totals.sums[node], *used), DONE
            else:
                totals.add(node, DONE)
        return seeds

    def hand_on(self, totals: Totals, grads: dict[int, Array]) -> None:
        for position, grad in grads.items():
            totals.counts.pop(self.makers[position], None)
            totals.add(self.makers[position], grad)


def company_of(node: Node, totals: Totals, inputs: int) -> Company | None:
    """None if the node is alone, or must go on its own: to serve a hook, or to tell an input what was left out."""

    def results_before(each: Node) -> list[Node | None]:
        return [x.parents[0] if x and x.op is GATE else x for x in each.parents[inputs:]]

    call = node.options["call"]
    # A gate waits only in a second derivative. It may yet send a result a gradient from outside.
    waiting = [each for each in totals.sums if each.op is GATE or each.options.get("call") is call]
    nodes = reachable([node, *waiting], results_before)
    others = list(nodes - {node})
    makers = {i: maker for each in nodes for i, maker in enumerate(each.parents[:inputs]) if maker}
    gated = any(maker and maker.op is GATE for each in nodes for maker in each.parents[:inputs])
    alone = not others or gated or any(x.notes or x.spent or x.op is GATE for x in others)
    return None if alone else Company(others, makers)
