"""What is left out stays out.

In `where(x > 0, x.log(), 0)` the element x = 0 is left out, so its gradient is 0. But the chain rule goes on
to multiply that 0 by the log's derivative, 1/0, and gets NaN. Treating every 0 * inf as 0 would be wrong as
well: in `x.sqrt() ** 2` that zero is a coincidence, and the true derivative is 1.

So the backward pass tracks which zeros come from a selection. Beside a gradient it may carry `uses`: how
often each element was used. Uses flow back through the same rules as gradients do wherever an op only moves
or picks elements, and pass straight through elementwise ops, whose gradient is then set to 0 where uses is 0.
"""

from __future__ import annotations

from .graph import Node
from .op import Kind, Value
from .primitives import EXPAND, SUM, unreduce

PASSES_USES = (Kind.ELEMENTWISE, Kind.LINEAR, Kind.REDUCTION, Kind.ROWWISE)
LOOK_AHEAD = 16


def worth_tracking(node: Node) -> bool:
    """Whether uses could matter behind `node`. Behind most selections lies a product or a leaf, and they cannot."""
    stack = [parent for parent in node.parents if parent is not None]
    for _ in range(LOOK_AHEAD):
        if not stack:
            return False
        op = (node := stack.pop()).op
        if op.kind in PASSES_USES:
            if op.kind is not Kind.LINEAR and op.reads_values and not op.selects:
                return True
            stack += [parent for parent in node.parents if parent is not None]
    return bool(stack)


def moves_uses(node: Node) -> bool:
    """Whether the op's own rules say where uses go, because they only move, pick and add."""
    return node.op.kind is Kind.LINEAR or node.op.selects


def spread_uses(node: Node, uses: Value) -> Value:
    """For any other op: an input element is used if anything that depends on it is."""
    if node.op.kind is Kind.ELEMENTWISE:
        return uses
    shape, dims = node.args[0].shape, node.options["dims"]
    if node.op.kind is Kind.ROWWISE:
        uses = SUM(uses, dims=dims, keepdim=True)
    return EXPAND(unreduce(uses, shape, dims), shape=shape)
