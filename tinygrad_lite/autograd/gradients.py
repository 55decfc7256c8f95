"""`grad` and `backward`: one backward pass from several outputs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeAlias

from ..engine.backward import Walk
from ..engine.grads import run_backward, seed_for
from ..engine.graph import Node, ancestors
from ..engine.tensor import Tensor

Tensors: TypeAlias = Tensor | Iterable[Tensor]
Gradients: TypeAlias = Tensor | Iterable[Tensor | None] | None


def as_list(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _seeds(outputs: Tensors, gradients: Gradients, caller: str) -> list[tuple[Node, Tensor]]:
    outputs = as_list(outputs)
    given = [None] * len(outputs) if gradients is None else as_list(gradients)
    if len(given) != len(outputs):
        raise ValueError(f"{caller}: {len(outputs)} outputs need as many gradients, not {len(given)}")
    return [seed_for(output, gradient, caller) for output, gradient in zip(outputs, given, strict=True)]


def _require_reached(seeds: list[tuple[Node, Tensor]], targets: list[Node]) -> None:
    reached = set(ancestors(*[node for node, _ in seeds]))
    for position, target in enumerate(targets):
        if target not in reached:
            raise RuntimeError(
                f"grad: the outputs do not depend on input {position}. Look for a .detach() or no_grad() "
                "between them, or pass allow_unused=True to get None for it"
            )


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradient of `outputs` with respect to each of `inputs`. No `.grad` changes.

    With `create_graph=True` the gradients are in a graph themselves, and can be differentiated again.
    """
    inputs = as_list(inputs)
    nodes = [tensor._recorded(f"grad, input {position}") for position, tensor in enumerate(inputs)]
    seeds = _seeds(outputs, grad_outputs, "grad")
    walk = Walk(set(nodes), create_graph if retain_graph is None else retain_graph, create_graph)
    if not (allow_unused or materialize_grads):
        _require_reached(seeds, nodes)
    found = walk.run(seeds)
    return tuple(
        found[node] if node in found else None if allow_unused and not materialize_grads else x.new_zeros(x.shape)
        for node, x in zip(nodes, inputs, strict=True)
    )


def backward(
    tensors: Tensors,
    grad_tensors: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """`Tensor.backward` for several outputs at once."""
    wanted = None if inputs is None else as_list(inputs)
    run_backward(_seeds(tensors, grad_tensors, "backward"), retain_graph, create_graph, wanted)


def Variable(data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Tensor:
    """`data.detach().requires_grad_(requires_grad)`, as older scripts write it. `volatile` has no effect."""
    if not isinstance(data, Tensor):
        raise TypeError(f"Variable takes a Tensor, not {type(data).__name__}; use tensor(...)")
    variable: Tensor = data.detach()
    return variable.requires_grad_(requires_grad)
