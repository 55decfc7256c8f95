"""The chain rule in general: moving a node's running total to its parents, whatever the op.

`Walk.visit` is the same step for the usual case. This one also runs on Tensors, leaves out unused elements,
and changes a large total in place when an op touched only part of its input.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, TypeAlias

from .graph import Node, Released
from .op import Op, Value
from .primitives import KEEP, sum_to, zeros
from .state import local
from .tensor import Tensor, wrap
from .writes import update

Totals: TypeAlias = dict[Node, Value]  # all arrays, or all Tensors
Parents: TypeAlias = Sequence[Node | None]  # None for an input whose gradient is not wanted
# observer(node, position of the input, the node's gradient, the rule's result, that summed to the input's shape)
Observer: TypeAlias = Callable[[Node, int, Value, Value, Value], None]


def as_tensors(node: Node) -> tuple[Value, ...]:
    """The node's result and inputs as Tensors in the graph, so that a rule that runs on them is recorded."""
    pairs = zip_longest((node.out, *node.args), (node, *node.parents))
    return tuple([data if isinstance(data, Released) else wrap(data, maker) for data, maker in pairs])


def parts_of(node: Node, parents: Parents, grad: Value) -> Iterator[tuple[int, Node, Value]]:
    """Run the op's rules: the position, node and gradient of each input that gets one."""
    op, values = node.op, _values(node, like=grad)
    joint = op.joint_rule(grad, *values, **node.options) if op.joint_rule else None
    for position, parent in enumerate(parents):
        if parent is not None:
            part = op.rules[position](grad, *values, **node.options) if joint is None else joint[position]  # type: ignore[misc]
            if part is not None:
                yield position, parent, part


def add_to(totals: Totals, node: Node, part: Value) -> None:
    totals[node] = totals[node] + part if node in totals else part


def pass_back(
    totals: Totals, node: Node, parents: Parents, used: Value = None, observer: Observer | None = None
) -> None:
    """Move `totals[node]` to the parents, keeping only the elements where `used` is true."""
    op, whole = node.op, parents[0]
    if whole is not None and observer is None:
        # In a loop over rows, these ops' first rule would cost the whole tensor each time. These cost the row.
        if op.adds_back:
            return _pass_back_read(totals, node, whole, op.adds_back)
        if op.update and op.selects:
            return _pass_back_write(totals, node, whole, parents)
    total = totals.pop(node)
    for position, parent, part in parts_of(node, parents, total):
        part = part if used is None else KEEP(part, used)
        summed = sum_to(part, node.args[position].shape)
        if observer:
            observer(node, position, total, part, summed)
        add_to(totals, parent, summed)
    return None


def _pass_back_read(totals: Totals, node: Node, whole: Node, add_back: Op) -> None:
    """`part = whole[...]`: add the part's total into its place."""
    total = totals.pop(node)
    if whole not in totals:
        totals[whole] = zeros(node.args[0].shape, like=total)
    _in_place(totals, whole, add_back, total, *_values(node, like=total)[2:], **node.options)


def _pass_back_write(totals: Totals, node: Node, whole: Node, parents: Parents) -> None:
    """`whole[...] = value`: that part of the total goes to the value, and the rest to the whole as it was."""
    if parents[1] is not None:
        add_to(totals, parents[1], _copy_of_part(totals[node], node, parents[1]))
    indices = _values(node, like=totals[node])[3:]
    _in_place(totals, node, node.op, zeros((), like=totals[node]), *indices, **node.options)
    add_to(totals, whole, totals.pop(node))


def _copy_of_part(total: Value, node: Node, value: Node) -> Value:
    """A copy, because a window on the total would keep it from changing in place."""
    ((_, _, part),) = parts_of(node, (None, value), total)
    if not isinstance(part, Tensor):
        part = part.copy()
    elif local.state.tracer is None:
        part = wrap(part._data.copy(), part._node)
    return sum_to(part, node.args[1].shape)


def _in_place(totals: Totals, node: Node, op: Op, *inputs: Value, **options: Any) -> None:
    on_tensors = isinstance(totals[node], Tensor)
    total = _new_tensor(totals.pop(node))
    update(total, op, *map(_new_tensor, inputs), **options)
    totals[node] = total if on_tensors else total._data


def _new_tensor(value: Value) -> Tensor:
    return wrap(value._data, value._node) if isinstance(value, Tensor) else wrap(value)


def _values(node: Node, like: Value) -> tuple[Value, ...]:
    return as_tensors(node) if isinstance(like, Tensor) else (node.out, *node.args)
