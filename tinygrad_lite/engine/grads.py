"""`loss.backward()`: where a backward pass starts, and how its results get into `.grad`."""

from __future__ import annotations

from collections.abc import Sequence

from .backward import Walk
from .dispatch import apply
from .errors import ShapeError
from .graph import Node
from .primitives import CLONE, EXPAND
from .promotion import as_operand
from .state import WRITING, GradMode, local
from .tensor import Tensor, wrap
from .writes import announce_write, write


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


def accumulate(found: dict[Node, Tensor], create_graph: bool) -> None:
    """Add each gradient to the `.grad` of the tensor that watches its node."""
    pairs = []
    for node, grad in found.items():
        owner = node.notes.owner() if node.notes and node.notes.owner else None
        if owner is not None and owner._node is node:
            if grad._data.shape != owner._shown.shape:
                raise ShapeError(f"a tensor changed shape from {grad.shape} to {owner.shape} before backward")
            pairs.append((owner, grad))
    traced = local.state.tracer is not None
    with WRITING, GradMode(create_graph):
        for owner, grad in pairs:
            if traced:
                announce_write(owner, grad)
            if grad._data.dtype is not owner._shown.dtype:
                grad = as_operand(grad, owner.dtype)
            if owner._grad is None:
                owner._grad = apply(CLONE, grad) if traced or grad._node or grad._data.base is not None else grad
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

    def run() -> dict[Node, Tensor]:
        accumulate(found := walk.run(seeds), create_graph)
        return found

    state = local.state
    if state.watcher is None or state.tracer is not None:
        run()
    else:
        state.watcher.backward([node for node, _ in seeds], run)
