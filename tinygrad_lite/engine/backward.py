"""Reverse-mode differentiation: walk the graph from the result to the leaves, applying the chain rule.

A node's gradient is the sum of what its users send back. Users are always newer than what they use, so
taking the newest waiting node each time means that its sum is complete.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from heapq import heappop, heappush
from typing import Any, TypeAlias

import numpy as np

from .dispatch import apply, as_operand
from .errors import ShapeError
from .graph import SMALL, Array, Node, Released, ancestors
from .op import Op, Shape, Value
from .primitives import CLONE, EXPAND, KEEP, sum_to
from .state import GradMode, local, no_grad
from .tensor import Tensor, wrap
from .unused import PASSES_USES, moves_uses, spread_uses, worth_tracking
from .writes import announce_write, update, write

# observer(node, position of the input, the node's gradient, the rule's result, that summed to the input's shape)
Observer: TypeAlias = Callable[[Node, int, Value, Value, Value], None]
Totals: TypeAlias = dict[Node, Value]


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
        self.waiting: list[tuple[int, Node]] = []
        self.grads: Totals = {}
        self.uses: Totals = {}  # only for nodes with elements that were left out: see unused.py
        self.found: dict[Node, Tensor] = {}
        self.wanted: set[Node] | None = None

    def run(self, seeds: Sequence[tuple[Node, Tensor]]) -> dict[Node, Tensor]:
        if self.targets is not None:
            self.wanted = leading_to(self.targets, [node for node, _ in seeds])
        with GradMode(self.create_graph), np.errstate(all="ignore"):
            for node, seed in seeds:
                self.send(node, seed if self.on_tensors else seed._data)
            while self.waiting:
                self.visit(heappop(self.waiting)[1])
        return self.found

    def require_targets(self, seeds: Sequence[tuple[Node, Tensor]], targets: Sequence[Node]) -> None:
        reached = set(ancestors(*[node for node, _ in seeds]))
        for position, target in enumerate(targets):
            if target not in reached:
                raise RuntimeError(
                    f"grad: the outputs do not depend on input {position}. Look for a .detach() or no_grad() "
                    "between them, or pass allow_unused=True to get None for it"
                )

    def visit(self, node: Node) -> None:
        """Apply the chain rule at one node, whose own gradient is complete."""
        if node.notes is not None or self.targets is not None:
            self.report(node)
        grad = self.grads[node]
        data = grad._data if self.on_tensors else grad
        node.grad = data if data.size <= SMALL else None
        parents = node.parents
        if self.wanted is not None:
            parents = tuple([parent if parent in self.wanted else None for parent in parents])
        if not any(parents):
            return self.forget(node)
        if node.spent:
            node.check_not_spent()
        op = node.op
        if op.selects or op.joint_rule or self.observer or node in self.uses:
            del grad, data  # so that a large gradient can be changed in place
            self.visit_with_care(node, parents)
        else:
            del self.grads[node]
            values = self.values_of(node)
            for rule, parent, arg in zip(op.rules, parents, node.args, strict=False):
                if parent is not None:
                    part = rule(grad, *values, **node.options)  # type: ignore[misc]
                    self.send(parent, part if part.shape == arg.shape else sum_to(part, arg.shape))
        if not self.retain_graph:
            node.release()
        return None

    def send(self, node: Node, part: Value) -> None:
        """Add to the gradient of `node`, from a user that used every element of it."""
        if node in self.grads:
            self.grads[node] = self.grads[node] + part
            self.uses.pop(node, None)
        else:
            self.grads[node] = part
            heappush(self.waiting, (node.order, node))

    def values_of(self, node: Node) -> tuple[Value, ...]:
        return as_tensors(node) if self.on_tensors else (node.out, *node.args)

    def report(self, node: Node) -> None:
        """Run the node's hooks, and keep its gradient if somebody asked for it."""
        grad = self.grads[node] if self.on_tensors else wrap(self.grads[node])
        notes = node.notes
        if notes is not None and notes.hooks:
            for hook in list(notes.hooks):
                grad = _checked(hook(given := wrap(grad._data, grad._node)), given)
            self.grads[node] = grad if self.on_tensors else grad._data
            self.uses.pop(node, None)  # a hook may put something where the zeros were
        if (notes is not None and notes.owner is not None) if self.targets is None else node in self.targets:
            self.found[node] = wrap(grad._data, grad._node if self.create_graph else None)

    def forget(self, node: Node) -> None:
        del self.grads[node]
        self.uses.pop(node, None)

    # The rest of the class is the same step for the less usual nodes: those that leave elements out,
    # that touch only part of a large tensor, or that somebody is watching.

    def visit_with_care(self, node: Node, parents: Sequence[Node | None]) -> None:
        op = node.op
        tracked = op.kind in PASSES_USES and (node in self.uses or op.selects) and worth_tracking(node)
        new = {parent for parent in parents if parent is not None and parent not in self.grads}
        used = None
        if node in self.uses and op.kind in PASSES_USES and op.reads_values and not moves_uses(node):
            used = spread_uses(node, self.uses[node]) != 0
        self.pass_back(self.grads, node, parents, used)
        for parent in new:
            if parent in self.grads:
                heappush(self.waiting, (parent.order, parent))
        if tracked:
            # A parent that has a gradient but no uses is already used in full.
            partly_used = [p if p in self.uses or (p in new and p in self.grads) else None for p in parents]
            with no_grad():
                self.pass_uses(node, partly_used)
        else:
            for used_in_full in (node, *parents):
                self.uses.pop(used_in_full, None)  # type: ignore[arg-type]

    def pass_uses(self, node: Node, parents: Sequence[Node | None]) -> None:
        if node not in self.uses:
            self.uses[node] = self.filled(node.out.shape, node.out.dtype.type(1))
        if moves_uses(node):
            self.pass_back(self.uses, node, parents, None)
            return
        uses = spread_uses(node, self.uses.pop(node))
        for parent, arg in zip(parents, node.args, strict=False):
            if parent is not None:
                _add(self.uses, parent, sum_to(uses, arg.shape))

    def pass_back(self, totals: Totals, node: Node, parents: Sequence[Node | None], used: Value) -> None:
        """Move `totals[node]` to the parents through the op's rules, keeping only the elements in `used`."""
        op, values = node.op, self.values_of(node)
        observer = self.observer if totals is self.grads else None
        first = parents[0]
        # Rules that touch part of a large tensor would cost its whole size each. These two cost the part.
        if op.adds_back and first is not None and not observer:
            if first not in totals:
                totals[first] = self.filled(values[1].shape, values[1].dtype.type(0))
            self.update(totals, first, op.adds_back, totals.pop(node), *values[2:], **node.options)
            return
        in_place = op.update and op.selects and first is not None and not observer
        skipped = [None, *parents[1:]] if in_place else parents
        for position, parent, part in parts_of(node, skipped, totals[node], values):
            part = part if used is None else KEEP(part, used)
            summed = sum_to(part, node.args[position].shape)
            if observer:
                observer(node, position, totals[node], part, summed)
            _add(totals, parent, summed.copy() if in_place and not self.on_tensors else summed)
        part = summed = None
        if in_place and first is not None:
            self.update(totals, node, op, self.filled((), node.out.dtype.type(0)), *values[3:], **node.options)
            _add(totals, first, totals[node])
        del totals[node]

    def update(self, totals: Totals, node: Node, op: Op, *inputs: Value, **options: Any) -> None:
        total = _handle(totals.pop(node))
        update(total, op, *map(_handle, inputs), **options)
        totals[node] = total if self.on_tensors else total._data

    def filled(self, shape: Shape, value: Array) -> Value:
        return EXPAND(wrap(value) if self.on_tensors else value, shape=shape)


def parts_of(
    node: Node, parents: Sequence[Node | None], grad: Value, values: Sequence[Value]
) -> Iterable[tuple[int, Node, Value]]:
    op = node.op
    joint = op.joint_rule(grad, *values, **node.options) if op.joint_rule else None
    for position, parent in enumerate(parents):
        if parent is not None:
            rule = op.rules[position] if joint is None else None
            part = rule(grad, *values, **node.options) if rule else joint and joint[position]
            if part is not None:
                yield position, parent, part


def _add(totals: Totals, node: Node, part: Value) -> None:
    totals[node] = totals[node] + part if node in totals else part


def _handle(value: Value) -> Tensor:
    return wrap(value._data, value._node) if isinstance(value, Tensor) else wrap(value)


def _checked(result: Tensor | None, given: Tensor) -> Tensor:
    if result is not None and (result.shape, result.dtype) != (given.shape, given.dtype):
        raise ShapeError(
            f"a hook turned a gradient of {given.dtype} {given.shape} into {result.dtype} {result.shape}; "
            "return the same shape and dtype, or None"
        )
    return given if result is None else result


def as_tensors(node: Node) -> tuple[Value, ...]:
    """The node's result and inputs as Tensors in the graph, so that a rule that runs on them is recorded."""
    nodes = (node, *node.parents, *[None] * (len(node.args) - len(node.parents)))
    pairs = zip((node.out, *node.args), nodes, strict=True)
    return tuple([data if isinstance(data, Released) else wrap(data, maker) for data, maker in pairs])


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
    if gradient.shape != output.shape:
        raise ShapeError(f"{caller}: the gradient has shape {gradient.shape}, but the tensor {output.shape}")
    return node, as_operand(gradient, output.dtype)


def accumulate(found: dict[Node, Tensor], create_graph: bool) -> None:
    """Add each gradient to the `.grad` of the tensor that watches its node."""
    with GradMode(create_graph):
        for node, grad in found.items():
            owner = node.notes.owner() if node.notes and node.notes.owner else None
            if owner is None or owner._node is not node:
                continue
            if grad.shape != owner.shape:
                raise ShapeError(f"a tensor changed shape from {grad.shape} to {owner.shape} before backward")
            announce_write(owner, grad)
            grad = as_operand(grad, owner.dtype)
            if owner._grad is None:
                owner._grad = apply(CLONE, grad) if local.state.tracer or grad._node else wrap(grad._data)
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
