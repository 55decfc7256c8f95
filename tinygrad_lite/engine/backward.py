"""Reverse-mode differentiation: walk the graph from the result to the leaves, applying the chain rule.

A node's gradient is the sum of what its users send back. Users are always newer than what they use, so
taking the newest waiting node each time means that its sum is complete.

`backward()`, `grad`, `gradcheck`, the transforms and `viz.steps` all run `Walk.run`, and so `Totals.pass_back`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from heapq import heappop, heappush
from typing import Any, TypeAlias

import numpy as np

from .errors import ShapeError
from .graph import SMALL, Node, Parents, leading_to
from .heap import keep_room
from .op import Value
from .primitives import KEEP, sum_to
from .rows import pass_back_part
from .state import GradMode, local
from .tensor import Tensor, as_tensors, wrap
from .unused import Uses

# observer(node, position of the input, the node's gradient, the rule's result, that summed to the input's shape)
Observer: TypeAlias = Callable[[Node, int, Value, Value, Value], None]


class Totals:
    """The gradient so far of each node that the pass has reached: all arrays or, if `on_tensors`, all Tensors."""

    def __init__(self, on_tensors: bool, observer: Observer | None = None) -> None:
        self.on_tensors, self.observer = on_tensors, observer
        self.sums: dict[Node, Value] = {}
        self.waiting: list[tuple[int, Node]] = []  # a heap of those nodes, with the newest on top
        self.counts: dict[Node, Value] = {}  # of uses (see unused.py)

    def add(self, node: Node, part: Value) -> None:
        if node in self.sums:
            self.sums[node] = self.sums[node] + part
        else:
            self.sums[node] = part
            heappush(self.waiting, (node.order, node))

    def pass_back(self, node: Node, parents: Parents, used: Value = None) -> None:
        """The chain rule at one node: turn its gradient into a part for each parent, and add that to the parent's sum.

        Only the elements where `used` is true count (see unused.py).
        """
        op, args, options = node.op, node.args, node.options
        if op.touches_part and self.observer is None and pass_back_part(self, node, parents):
            return  # the same result, at the cost of the part and not of the whole (see rows.py)
        grad = self.sums.pop(node)
        values = (grad, *as_tensors(node)) if self.on_tensors else (grad, node.out) + args
        if op.joint_rule:
            parts, used = self.joint_parts(node, parents, values, used), None if op.takes_used else used
        for position, parent in enumerate(parents):
            if parent is None:
                continue
            if not op.joint_rule:
                rule: Any = op.rules[position]
                part = rule(*values, **options) if options else rule(*values)
            elif (part := parts[position]) is None:
                continue
            if used is not None:
                part = KEEP(part, used)
            shape = args[position].shape
            summed = part if part.shape == shape else sum_to(part, shape)
            self.add(parent, summed)
            if self.observer:
                self.observer(node, position, grad, part, summed)

    def joint_parts(self, node: Node, parents: Parents, values: Sequence[Value], used: Value) -> Sequence[Value]:
        """The gradients of all inputs, from one rule. It gets what else its op's contract asks for."""
        assert node.op.joint_rule is not None
        more = {"used": used} if node.op.takes_used and used is not None else {}
        if node.kept is not None and not self.on_tensors:
            more["kept"] = node.kept
        if node.op.takes_walk and parents is node.parents and not (self.on_tensors or self.observer):
            more["walk"] = self, node
        return node.op.joint_rule(*values, **node.options, **more)


class Walk:
    """One backward pass. It finds the gradients of `targets`, or else of every node that a tensor watches."""

    def __init__(
        self,
        targets: Collection[Node] | None = None,
        retain_graph: bool = False,
        create_graph: bool = False,
        observer: Observer | None = None,
    ) -> None:
        self.targets, self.retain_graph, self.create_graph = targets, retain_graph, create_graph
        # The rules run on plain arrays, unless this pass must itself be recorded.
        self.on_tensors = create_graph or local.state.tracer is not None
        self.grads = Totals(self.on_tensors, observer)
        self.uses = Uses(Totals(self.on_tensors))
        self.grads.counts = self.uses.counts
        self.bytes = 0  # of all the gradients (see heap.py)
        self.found: dict[Node, Tensor] = {}

    def run(self, seeds: Sequence[tuple[Node, Tensor]]) -> dict[Node, Tensor]:
        """Start from the given gradients of the given nodes."""
        grads, sums, waiting, counts = self.grads, self.grads.sums, self.grads.waiting, self.uses.counts
        wanted = None if self.targets is None else leading_to(self.targets, [node for node, _ in seeds])
        watch_all = self.on_tensors or wanted is not None
        with GradMode(self.create_graph), np.errstate(all="ignore"):
            for node, seed in seeds:
                grads.add(node, seed if self.on_tensors else seed._data)
            while waiting:
                node = heappop(waiting)[1]
                parents: Parents = node.parents
                if node.notes or watch_all:
                    self.report(node)
                    parents = parents if wanted is None else [each if each in wanted else None for each in parents]
                    if not any(parents):  # the end of a path, such as a leaf
                        del sums[node]
                        counts.pop(node, None)
                        continue
                elif sums[node].size <= SMALL:
                    node.grad = sums[node]
                elif not node.op.touches_part:
                    self.bytes += sums[node].nbytes
                if node.spent:
                    raise node.spent_error()
                used = self.uses.pass_on(node, parents, sums) if counts or node.op.leaves_out else None
                grads.pass_back(node, parents, used)
                if not self.retain_graph:
                    node.release()
        keep_room(self.bytes)
        return self.found

    def report(self, node: Node) -> None:
        """Run the node's hooks, and keep its gradient if somebody asked for it."""
        notes, grad = node.notes, self.grads.sums[node]
        data, maker = (grad._data, grad._node) if self.on_tensors else (grad, None)
        if notes is not None and notes.hooks:
            for hook in list(notes.hooks):
                grad = _checked(hook(given := wrap(data, maker)), given)
                data, maker = grad._data, grad._node
            self.grads.sums[node] = wrap(data, maker) if self.on_tensors else data
            self.uses.counts.pop(node, None)  # a hook may put something where the zeros were
        self.bytes += 0 if node.op.touches_part else data.nbytes
        node.grad = data if data.size <= SMALL else None
        if (notes is not None and notes.owner is not None) if self.targets is None else node in self.targets:
            self.found[node] = wrap(data, maker if self.create_graph else None)


def _checked(result: Tensor | None, given: Tensor) -> Tensor:
    if result is not None and (result.shape, result.dtype) != (given.shape, given.dtype):
        raise ShapeError(
            f"a hook turned a gradient of {given.dtype} {given.shape} into {result.dtype} {result.shape}; "
            "return the same shape and dtype, or None"
        )
    return given if result is None else result
