"""Reverse-mode differentiation: walk the graph from the result to the leaves, applying the chain rule.

A node's gradient is the sum of what its users send back. Users are always newer than what they use, so
taking the newest waiting node each time means that its sum is complete.
"""

from __future__ import annotations

import threading
from collections.abc import Collection, Sequence
from heapq import heappop, heappush
from typing import Any

import numpy as np

from .dispatch import apply, as_operand
from .errors import ShapeError
from .graph import LEAF, SMALL, Node, ancestors
from .primitives import CLONE, EXPAND, sum_to
from .state import GradMode, local
from .tensor import Tensor, wrap
from .totals import Observer, Totals, add_to, pass_back
from .unused import pass_uses, used_elements
from .writes import announce_write, write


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
        self.observer = observer
        # The rules run on plain arrays, unless this pass must itself be recorded.
        self.on_tensors = create_graph or local.state.tracer is not None
        self.waiting: list[tuple[int, Node]] = []  # a heap, with the newest node on top
        self.grads: Totals = {}
        self.uses: Totals = {}  # only for nodes with elements that were left out: see unused.py
        self.found: dict[Node, Tensor] = {}
        self.wanted: set[Node] | None = None

    def run(self, seeds: Sequence[tuple[Node, Tensor]]) -> dict[Node, Tensor]:
        """Start from the given gradients of the given nodes."""
        if self.targets is not None:
            self.wanted = leading_to(self.targets, [node for node, _ in seeds])
        usual = not self.on_tensors and self.observer is None and self.targets is None
        waiting, uses = self.waiting, self.uses
        with GradMode(self.create_graph), np.errstate(all="ignore"):
            for node, seed in seeds:
                if node not in self.grads:
                    heappush(waiting, (node.order, node))
                add_to(self.grads, node, seed if self.on_tensors else seed._data)
            while waiting:
                node = heappop(waiting)[1]
                op = node.op
                if usual and not (node.notes or node.spent or op.selects or op.joint_rule or node in uses):
                    self.visit(node)
                elif op is LEAF:
                    self.report(node)
                    del self.grads[node]
                else:
                    self.visit_with_care(node)
        return self.found

    def visit(self, node: Node) -> None:
        """Apply the chain rule at one node, whose own gradient is complete. This is the whole backward pass."""
        grads, args, options = self.grads, node.args, node.options
        grad = grads.pop(node)
        node.grad = grad if grad.size <= SMALL else None
        values = (grad, node.out) + args
        for position, parent in enumerate(node.parents):
            if parent is None:
                continue
            rule: Any = node.op.rules[position]
            part = rule(*values, **options) if options else rule(*values)
            if part.shape != args[position].shape:
                part = sum_to(part, args[position].shape)
            if parent in grads:
                grads[parent] = grads[parent] + part
                self.uses.pop(parent, None)
            else:
                grads[parent] = part
                heappush(self.waiting, (parent.order, parent))
        if not self.retain_graph:
            node.release()

    def visit_with_care(self, node: Node) -> None:
        """The same for any node: one that somebody watches, that leaves elements out, or whose step is recorded."""
        grads, uses = self.grads, self.uses
        self.report(node)
        parents = node.parents
        if self.wanted is not None:
            parents = tuple([parent if parent in self.wanted else None for parent in parents])
        if not any(parents):
            del grads[node]
            uses.pop(node, None)
            return
        node.check_not_spent()
        new = {parent for parent in parents if parent is not None and parent not in grads}
        pass_back(grads, node, parents, used_elements(uses, node), self.observer)
        new = {parent for parent in new if parent in grads}  # a Function may give an input no gradient
        for parent in new:
            heappush(self.waiting, (parent.order, parent))
        if uses or node.op.selects:
            pass_uses(uses, node, parents, new, self.on_tensors)
        if not self.retain_graph:
            node.release()

    def report(self, node: Node) -> None:
        """Run the node's hooks, and keep its gradient if somebody asked for it."""
        notes, grad = node.notes, self.grads[node]
        data, maker = (grad._data, grad._node) if self.on_tensors else (grad, None)
        if notes is not None and notes.hooks:
            for hook in list(notes.hooks):
                grad = _checked(hook(given := wrap(data, maker)), given)
                data, maker = grad._data, grad._node
            self.grads[node] = wrap(data, maker) if self.on_tensors else data
            self.uses.pop(node, None)  # a hook may put something where the zeros were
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


def leading_to(targets: Collection[Node], roots: Sequence[Node]) -> set[Node]:
    """The targets, and the nodes between them and the roots."""
    wanted = set(targets)
    for node in ancestors(*roots):
        if not wanted.isdisjoint(node.parents):
            wanted.add(node)
    return wanted


def seed_for(output: Tensor, gradient: Tensor | None, caller: str) -> tuple[Node, Tensor]:
    """Where a backward pass starts, and with what. The gradient of a loss with respect to itself is 1."""
    node = output._recorded(caller)
    if gradient is None:
        if output._data.size != 1:
            raise ShapeError(
                f"{caller} needs a single number to differentiate, but the shape is {output.shape}. "
                "Reduce it with .sum() or .mean(), or pass a gradient of that shape"
            )
        one = wrap(output.dtype.type(1))
        return node, apply(EXPAND, one, shape=output.shape) if output.ndim else one
    if not isinstance(gradient, Tensor):
        raise TypeError(f"{caller}: the gradient must be a Tensor, not {type(gradient).__name__}; use tensor(...)")
    if gradient.shape != output.shape:
        raise ShapeError(f"{caller}: the gradient has shape {gradient.shape}, but the tensor {output.shape}")
    return node, as_operand(gradient, output.dtype)


_ACCUMULATING = threading.RLock()  # threads that share parameters must not lose each other's gradients


def accumulate(found: dict[Node, Tensor], create_graph: bool) -> None:
    """Add each gradient to the `.grad` of the tensor that watches its node."""
    pairs = []
    for node, grad in found.items():
        owner = node.notes.owner() if node.notes and node.notes.owner else None
        if owner is not None and owner._node is node:
            if grad._data.shape != owner.shape:
                raise ShapeError(f"a tensor changed shape from {grad.shape} to {owner.shape} before backward")
            pairs.append((owner, grad))
    traced = local.state.tracer is not None
    with _ACCUMULATING, GradMode(create_graph):
        for owner, grad in pairs:
            if traced:
                announce_write(owner, grad)
            if grad._data.dtype is not owner.dtype:
                grad = as_operand(grad, owner.dtype)
            if owner._grad is None:
                owner._grad = apply(CLONE, grad) if traced or grad._node else grad
            elif create_graph:
                owner._grad = owner._grad + grad
            else:
                write(owner._grad, owner._grad + grad)


def backward(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensor | Sequence[Tensor] | None = None,
) -> None:
    """Add the gradient of this tensor to the `.grad` of every leaf that it depends on, or of `inputs`."""
    run_backward([seed_for(self, gradient, "backward")], retain_graph, create_graph, inputs)


def run_backward(
    seeds: Sequence[tuple[Node, Tensor]],
    retain_graph: bool | None,
    create_graph: bool,
    inputs: Tensor | Sequence[Tensor] | None,
) -> None:
    targets = None
    if inputs is not None:
        inputs = [inputs] if isinstance(inputs, Tensor) else list(inputs)
        targets = {tensor._recorded("backward") for tensor in inputs}
        for tensor in inputs:
            tensor.retain_grad()
    walk = Walk(targets, create_graph if retain_graph is None else retain_graph, create_graph)
    accumulate(walk.run(seeds), create_graph)
