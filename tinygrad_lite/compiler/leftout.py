"""What is left out stays out (see engine/unused.py), also across the one node that stands for a compiled call.

Elements that are left out after the call reach its rule as `used`. For those that the call itself leaves out of an
input, its backward pass finds a mask at a probe, and a gate in the outer graph tells the engine.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable

from ..engine.graph import Array, Node, copy_if_small, reachable
from ..engine.op import Kind, Op, Value
from ..engine.tensor import Tensor, wrap
from ..engine.unused import PASSES_USES
from .program import Instruction

Masks = dict[int, Value]  # for each source of a gradient, which of its elements were used


def _note_used(g: Value, out: Value, x: Value, masks: Masks, source: int, used: Value = None) -> list[Value]:
    if used is not None:
        masks[source] = used
    return [g]


PROBE = Op("probe", lambda x: x, (), Kind.ELEMENTWISE, joint_rule=_note_used, takes_used=True, reads_values=False)
GATE = Op(
    "clone",
    lambda x, masks, source: x,
    (lambda g, out, x, masks, source: g,),
    Kind.ELEMENTWISE,
    counts=lambda x, masks, source: masks[source],
    reads_values=False,
)


def probed(variable: Tensor, masks: Masks, source: int) -> Tensor:
    """The same tensor. A backward pass through it notes in `masks` which elements were used, unless all were."""
    data = variable._data
    return wrap(data, Node(PROBE, (data,), (variable._node,), data, {"masks": masks, "source": source}, None))


def gated(maker: Node, array: Array, masks: Masks, source: int) -> Node:
    """A node after `maker` that counts as used only what `masks` says by the time that a gradient arrives."""
    array = copy_if_small(array)
    return Node(GATE, (array,), (maker,), array, {"masks": masks, "source": source}, None)


def passes_uses(op: Op) -> bool:
    return op.kind in PASSES_USES or op.routes


def reached_by_uses(starts: Iterable[Instruction], is_source: Callable[[Instruction], bool]) -> set[Instruction]:
    """The values that hear of it if elements of `starts` are left out."""

    def before(value: Instruction) -> Iterable[Instruction]:
        return itertools.compress(value.inputs, value.tracked) if passes_uses(value.op) and not is_source(value) else ()

    return reachable(starts, before)
