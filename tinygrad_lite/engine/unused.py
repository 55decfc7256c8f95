"""What is left out stays out.

In `where(x > 0, x.log(), 0)` the element x = 0 is left out, so its gradient is 0. But the chain rule goes on
to multiply that 0 by the log's derivative, 1/0, and gets NaN. Treating every 0 * inf as 0 would be wrong as
well: in `x.sqrt() ** 2` that zero is a coincidence, and the true derivative is 1.

So the backward pass tracks which zeros come from a selection. Beside a gradient it may carry `uses`: how
often each element was used. Uses flow back through the same rules as gradients do wherever an op only moves
or picks elements, and pass straight through elementwise ops, whose gradient is then set to 0 where uses is 0.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from .graph import Node
from .op import Kind, Value
from .primitives import EXPAND, SUM, sum_to, unreduce
from .state import no_grad
from .tensor import wrap
from .totals import Parents, Totals, add_to, pass_back

PASSES_USES = (Kind.ELEMENTWISE, Kind.LINEAR, Kind.REDUCTION, Kind.ROWWISE)
LOOK_AHEAD = 16


def used_elements(uses: Totals, node: Node) -> Value:
    """Where the gradients that the node's rules give count. None if they count everywhere."""
    return _spread(node, uses[node]) != 0 if node in uses and _can_spoil_zeros(node) else None


def pass_uses(uses: Totals, node: Node, parents: Parents, new: Collection[Node], on_tensors: bool) -> None:
    """Tell the parents which of their elements `node` used. `new` are those that have no other user so far."""
    if node.op.kind not in PASSES_USES or not (node in uses or node.op.selects) or not _worth_tracking(node):
        for used_in_full in filter(None, (node, *parents)):
            uses.pop(used_in_full, None)
        return
    # A parent with another user, and no entry in `uses`, is already used in full.
    parents = [parent if parent in uses or parent in new else None for parent in parents]
    with no_grad():
        if node not in uses:
            uses[node] = EXPAND(wrap(np.float32(1)) if on_tensors else np.float32(1), shape=node.out.shape)
        if _only_moves(node):
            pass_back(uses, node, parents)
            return
        spread = _spread(node, uses.pop(node))
        for parent, arg in zip(parents, node.args, strict=False):
            if parent is not None:
                add_to(uses, parent, sum_to(spread, arg.shape))


def _only_moves(node: Node) -> bool:
    """Whether the op's rules only move, pick and add. Then they also say where uses go."""
    return node.op.kind is Kind.LINEAR or node.op.selects


def _can_spoil_zeros(node: Node) -> bool:
    """Whether the op's rules multiply the gradient by something, which may be inf or NaN."""
    return node.op.kind in PASSES_USES and node.op.reads_values and not _only_moves(node)


def _spread(node: Node, uses: Value) -> Value:
    """An input element is used if anything that depends on it is."""
    if node.op.kind is Kind.ELEMENTWISE:
        return uses
    shape, dims = node.args[0].shape, node.options["dims"]
    if node.op.kind is Kind.ROWWISE:
        uses = SUM(uses, dims=dims, keepdim=True)
    return EXPAND(unreduce(uses, shape, dims), shape=shape)


def _worth_tracking(node: Node) -> bool:
    """Whether uses could matter behind `node`. Behind most selections lies a product or a leaf, and they cannot."""
    stack = list(filter(None, node.parents))
    for _ in range(LOOK_AHEAD):
        if not stack:
            return False
        node = stack.pop()
        if _can_spoil_zeros(node):
            return True
        if node.op.kind in PASSES_USES:
            stack += filter(None, node.parents)
    return bool(stack)
