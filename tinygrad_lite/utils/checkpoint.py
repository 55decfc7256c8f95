"""Less memory for more time: forget a function's inner values, and compute them again in the backward pass.

The function's graph is replaced by one node. Its parents are the graph's "sources": the older nodes that it
used, be they of arguments, of parameters or of anything else that the function can reach.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from ..autograd import Function
from ..engine.backward import Walk
from ..engine.dispatch import apply
from ..engine.graph import Node, next_order
from ..engine.primitives import CLONE
from ..engine.state import enable_grad, is_grad_enabled, local
from ..engine.tensor import Tensor, wrap
from ..engine.views import bare
from ..ops.checks import REQUIRE
from ..ops.random import get_rng_state, set_rng_state
from ..tree import leaves, tree_map

__all__ = ["checkpoint", "checkpoint_sequential"]
R = TypeVar("R")
Stage = Callable[[Any], Any]

DIFFERS = (
    "checkpoint: the function gave another result in the backward pass, so its gradient would be wrong. Between "
    "the two runs, change no weights, modes or other state that it reads, and draw only from the default generator"
)


def checkpoint(
    function: Callable[..., R],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> R:
    """`function(*args, **kwargs)`, which runs again in the backward pass, with the same dropout masks.

    `use_reentrant` and `preserve_rng_state` have no effect. Pictures, `vmap` and `compile` see a plain call.
    """
    if not is_grad_enabled() or local.state.tracer is not None:
        return function(*args, **kwargs)
    rerun = _Rerun(function, (args, kwargs))
    start = next_order()
    result = function(*args, **kwargs)
    outputs = _made_since(start, result)
    sources = _inner_and_sources(start, outputs)[1]
    if not sources:
        return result
    joined = _Checkpoint.apply(rerun, [output.detach() for output in outputs], *sources.values())
    replaced = {id(old): new for old, new in zip(outputs, joined, strict=True)}
    rerun.sources = sources
    return tree_map(lambda x: replaced.get(id(x), x), result)  # type: ignore[no-any-return]


def checkpoint_sequential(functions: Iterable[Stage], segments: int, input: Any, **options: Any) -> Any:
    """Run layers in turn, cut into segments of which all but the last are checkpoints."""
    layers = list(functions)
    if not 0 < segments <= len(layers):
        raise ValueError(f"checkpoint_sequential: {len(layers)} layers cannot make {segments} segments")
    size = len(layers) // segments
    for start in range(0, size * (segments - 1), size):
        input = checkpoint(_in_turn, layers[start : start + size], input, **options)
    return _in_turn(layers[size * (segments - 1) :], input)


def _in_turn(layers: Sequence[Stage], x: Any) -> Any:
    for layer in layers:
        x = layer(x)
    return x


def _made_since(start: int, result: Any) -> list[Tensor]:
    """The results that have a new node. Newer nodes have smaller numbers."""
    nodes = [(x, x._node) for x in leaves(result) if isinstance(x, Tensor) and not x.is_leaf]
    return [x for x, node in nodes if node is not None and node.order < start]


def _inner_and_sources(start: int, outputs: Sequence[Tensor]) -> tuple[set[Node], dict[Node, Tensor]]:
    """The new nodes behind the outputs, and for each source a tensor that has its node and shape but no memory."""
    waiting = [output._recorded("checkpoint") for output in outputs]
    inner, sources = set(waiting), {}
    while waiting:
        node = waiting.pop()
        for parent, arg in zip(node.parents, node.args, strict=False):
            if parent is not None and parent.order > start:
                sources[parent] = wrap(np.broadcast_to(arg.dtype.type(0), arg.shape), parent)
            elif parent is not None and parent not in inner:
                inner.add(parent)
                waiting.append(parent)
    return inner, sources


def _as_now(arguments: Any) -> Any:
    return tree_map(lambda x: bare(x) if isinstance(x, Tensor) else x, arguments)


class _Rerun:
    """All that it takes to make one call again."""

    sources: dict[Node, Tensor]

    def __init__(self, function: Callable[..., Any], arguments: Any) -> None:
        self.function, self.arguments = function, _as_now(arguments)
        self.random_state, self.scope = get_rng_state(), local.state.scope
        self.module = self.scope and self.scope.module()  # a scope alone would not keep it alive

    def run(self) -> Any:
        args, kwargs = _as_now(self.arguments)
        random_state, scope = get_rng_state(), local.state.scope
        set_rng_state(self.random_state)
        local.state.scope = self.scope  # `F.dropout` follows the mode of the module that is running
        try:
            return self.function(*args, **kwargs)
        finally:
            set_rng_state(random_state)
            local.state.scope = scope

    def pull_back(self, first_outputs: Sequence[Tensor], grads: Sequence[Tensor]) -> list[Tensor | None]:
        with enable_grad():
            # One source may depend on another. The walk must stop at each, so it ends at copies of them.
            ends = {node: apply(CLONE, source)._recorded("checkpoint") for node, source in self.sources.items()}
            start = next_order()
            outputs = _made_since(start, self.run())
        inner, sources = _inner_and_sources(start, outputs)
        if sources.keys() != ends.keys() or [x.shape for x in outputs] != [x.shape for x in first_outputs]:
            raise RuntimeError(DIFFERS)
        for new, old in zip(outputs, first_outputs, strict=True):
            apply(REQUIRE, new, (new == old) | (new.isnan() & old.isnan()), message=DIFFERS)
        for node in inner:
            node.parents = tuple([parent and ends.get(parent, parent) for parent in node.parents])
        with enable_grad():
            # What was left out later on arrives as 0. It must be left out here too, or an infinite slope makes it NaN.
            pairs = [(x if g.requires_grad else x.where(g != 0, 0), g) for x, g in zip(outputs, grads, strict=True)]
        seeds = [(output._recorded("checkpoint"), grad) for output, grad in pairs]
        found = Walk(set(ends.values()), is_grad_enabled(), is_grad_enabled()).run(seeds)
        return [found.get(end) for end in ends.values()]


class _Checkpoint(Function):
    @staticmethod
    def forward(ctx: Any, rerun: _Rerun, outputs: list[Tensor], *sources: Tensor) -> tuple[Tensor, ...]:
        ctx.rerun = rerun
        ctx.save_for_backward(*outputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.rerun.pull_back(ctx.saved_tensors, grads)
