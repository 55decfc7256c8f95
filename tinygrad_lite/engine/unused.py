"""What is left out stays out.

In `where(x > 0, x.log(), 0)` the element x = 0 is left out, so its gradient is 0. But the chain rule goes on
to multiply that 0 by the log's derivative, 1/0, and gets NaN. Treating every 0 * inf as 0 would be wrong as
well: in `x.sqrt() ** 2` that zero is a coincidence, and the true derivative is 1.

So the backward pass tracks which zeros come from a selection. Beside a gradient it may carry `uses`: how
often each element was used. Uses flow back through the same rules as gradients do wherever an op only moves
or picks elements, and pass straight through elementwise ops, whose gradient is then set to 0 where uses is 0.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

import numpy as np

from .graph import Node, Parents
from .op import Kind, Value
from .primitives import CAST, EXPAND, SUM, sum_to, unreduce
from .state import no_grad
from .tensor import as_tensors, wrap

if TYPE_CHECKING:
    from .backward import Totals

PASSES_USES = (Kind.ELEMENTWISE, Kind.LINEAR, Kind.REDUCTION, Kind.ROWWISE)
LOOK_AHEAD = 16
COUNT = np.float32(1)


class Uses:
    """The counts of one backward pass. A node has an entry only while some of its elements may be unused."""

    def __init__(self, totals: Totals) -> None:
        self.totals, self.counts, self.on_tensors = totals, totals.sums, totals.on_tensors

    def pass_on(self, node: Node, parents: Parents, reached: Collection[Node]) -> Value:
        """Tell the parents which of their elements `node` used. `reached` are the nodes that have other users.

        Returns where the gradients that the node's rules give count, or None if they count everywhere.
        """
        counts, op = self.counts, node.op
        used = _spread(node, counts[node]) != 0 if node in counts and _can_spoil_zeros(node) else None
        passes = op.counts or ((op.kind in PASSES_USES or op.routes) and (op.selects or node in counts))
        if passes and worth_tracking(node.parents):
            # A parent with another user, and no entry in `counts`, is already used in full.
            with no_grad():
                self._count(node, [p if p in counts or p not in reached else None for p in parents])
        else:
            for used_in_full in filter(None, (node, *parents)):
                counts.pop(used_in_full, None)
        return used

    def _count(self, node: Node, parents: Parents) -> None:
        counts, op = self.counts, node.op
        if op.counts:
            counts.pop(node, None)
            inputs = as_tensors(node)[1:] if self.on_tensors else node.args
            spread = EXPAND(CAST(op.counts(*inputs, **node.options), dtype=COUNT.dtype), shape=node.args[0].shape)
            for other in filter(None, parents[1:]):
                counts.pop(other, None)
            parents = parents[:1]
        else:
            if node not in counts:
                counts[node] = EXPAND(wrap(COUNT) if self.on_tensors else COUNT, shape=node.out.shape)
            if _only_moves(node):
                self.totals.pass_back(node, parents)
                return
            spread = _spread(node, counts.pop(node))
        for parent, arg in zip(parents, node.args, strict=False):
            if parent is not None:
                self.totals.add(parent, sum_to(spread, arg.shape))


def _only_moves(node: Node) -> bool:
    """Whether the op's rules only move, pick and add. Then they also say where uses go."""
    return node.op.kind is Kind.LINEAR or node.op.selects or node.op.routes


def _can_spoil_zeros(node: Node) -> bool:
    """Whether the op's rules multiply the gradient by something, which may be inf or NaN."""
    return node.op.takes_used or (node.op.kind in PASSES_USES and node.op.reads_values and not _only_moves(node))


def _spread(node: Node, uses: Value) -> Value:
    """An input element is used if anything that depends on it is."""
    if node.op.kind is Kind.ELEMENTWISE or node.op.takes_used:
        return uses
    shape, dims = node.args[0].shape, node.options["dims"]
    if node.op.kind is Kind.ROWWISE:
        uses = SUM(uses, dims=dims, keepdim=True)
    return EXPAND(unreduce(uses, shape, dims), shape=shape)


def worth_tracking(nodes: Iterable[Node | None]) -> bool:
    """Whether uses could matter at or behind `nodes`. Behind most selections lies a product or a leaf, where not."""
    stack = list(filter(None, nodes))
    for _ in range(LOOK_AHEAD):
        if not stack:
            return False
        node = stack.pop()
        if _can_spoil_zeros(node):
            return True
        if node.op.kind in PASSES_USES or node.op.routes:
            stack += filter(None, node.parents)
    return bool(stack)
