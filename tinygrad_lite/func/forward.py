"""Forward mode: `jvp` pushes a change of the inputs (a tangent) through the graph, oldest node first.

There is no second table of derivatives. How a tangent passes an op follows from the op's kind.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ..engine.backward import Totals, Walk
from ..engine.dispatch import apply
from ..engine.errors import ShapeError
from ..engine.graph import Node, ancestors
from ..engine.op import Kind
from ..engine.primitives import EXPAND, SUM
from ..engine.promotion import as_operand
from ..engine.state import GradMode, enable_grad, is_grad_enabled
from ..engine.tensor import Tensor, as_tensors, wrap
from ..tree import rebuild, tree_map
from .reverse import Recorded, tensors_in


def _filled(like: Any, value: int) -> Tensor:
    return apply(EXPAND, wrap(like.dtype.type(value)), shape=like.shape)


def _push(node: Node, tangents: Sequence[Tensor | None]) -> Tensor:
    """The tangent of a node's result, from those of its inputs (None for an input that does not change)."""
    op, options = node.op, node.options
    out, *inputs = as_tensors(node)
    changing = [(position, tangent) for position, tangent in enumerate(tangents) if tangent is not None]
    if op.kind is Kind.LINEAR or (op.kind is Kind.ELEMENTWISE and not op.reads_values):
        # A linear op is its own derivative. Constants do not change, and indices stay as they are.
        moved = [_filled(x, 0) if t is None else t for x, t in zip(inputs, tangents, strict=False)]
        return apply(op, *moved, *inputs[len(moved) :], **options)
    if op.kind is Kind.ELEMENTWISE:
        # The Jacobian is diagonal, so it is its own transpose: the reverse rule serves forward too.
        parts = [op.rules[position](t, out, *inputs, **options) for position, t in changing]  # type: ignore[misc]
    elif op.kind is Kind.BILINEAR:
        parts = [op(*inputs[:position], t, *inputs[position + 1 :], **options) for position, t in changing]
    elif op.kind is Kind.REDUCTION:
        # The reverse rule spreads a gradient of 1 as each element's weight in its group.
        weights = op.rules[0](_filled(out, 1), out, *inputs, **options)  # type: ignore[misc]
        parts = [SUM(weights * tangents[0], dims=options["dims"], keepdim=options["keepdim"])]
    else:
        return _transposed_rule(node, tangents)
    total: Tensor = functools.reduce(operator.add, parts)
    return total if total.shape == out.shape else apply(EXPAND, total, shape=out.shape)


def _transposed_rule(node: Node, tangents: Sequence[Tensor | None]) -> Tensor:
    """The reverse rule is linear in the gradient: g ↦ Jᵀg. Differentiating that gives t ↦ Jt."""
    g = _filled(node.out, 0).requires_grad_()
    changing = [None if tangent is None else parent for parent, tangent in zip(node.parents, tangents, strict=True)]
    parts: dict[int, Tensor] = {}
    totals = Totals(on_tensors=True, observer=lambda _, position, grad, part, summed: parts.update({position: summed}))
    totals.add(node, g)
    with enable_grad():
        totals.pass_back(node, changing)
    seeds = [(part._node, tangents[i]) for i, part in parts.items() if part._node is not None]
    target = g._recorded("jvp")
    found = Walk({target}, retain_graph=True, create_graph=is_grad_enabled()).run(seeds)  # type: ignore[arg-type]
    return found[target] if found else _filled(node.out, 0)


def push_forward(run: Recorded, given: Sequence[Tensor]) -> list[Tensor]:
    tangents: dict[Node | None, Tensor] = {}
    for variable, node, tangent in zip(run.variables, run.nodes, given, strict=True):
        if tangent.shape != variable.shape:
            raise ShapeError(f"jvp: a tangent of shape {tangent.shape} does not fit its primal, {variable.shape}")
        tangents[node] = as_operand(tangent, variable.dtype)
    with GradMode(is_grad_enabled() and (run.nested or any(tangent.requires_grad for tangent in given))):
        for node in ancestors(*[output._node for output in run.outputs if output._node]):
            if node not in tangents and any(parent in tangents for parent in node.parents):
                if node.spent:
                    raise node.spent_error()
                tangents[node] = _push(node, [tangents.get(parent) for parent in node.parents])
    return [tangents[out._node].clone() if out._node in tangents else out.new_zeros(out.shape) for out in run.outputs]


def jvp(
    func: Callable[..., Any], primals: tuple[Any, ...], tangents: tuple[Any, ...], *, has_aux: bool = False
) -> tuple[Any, ...]:
    """`func(*primals)`, and how fast it changes as the primals move along `tangents`."""
    if not isinstance(primals, tuple) or not isinstance(tangents, tuple):
        raise TypeError("jvp takes tuples of primals and tangents, as in jvp(f, (x,), (t,))")
    given = tensors_in(tree_map(lambda _, tangent: tangent, primals, tangents), "tangents")
    run = Recorded(func, primals, has_aux)
    results = run.for_caller(run.output), rebuild(run.output, push_forward(run, given))
    return (*results, run.for_caller(run.aux)) if has_aux else results
