"""The chain rule for an op that reads or writes a part of a tensor, in time proportional to that part.

The plain rule for `x[i]` gives a gradient as large as x, so a loop over the rows would take quadratic time.
Here the row's gradient goes straight into its place in x's total.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .graph import Node, Parents
from .op import Op, Value
from .primitives import sum_to, zeros
from .state import local
from .tensor import Tensor, as_tensors, wrap
from .writes import update

if TYPE_CHECKING:
    from .backward import Totals


def pass_back_part(totals: Totals, node: Node, parents: Parents) -> bool:
    """Move the node's total to the parents. False, with nothing done, if the op's plain rules are as cheap."""
    op, whole = node.op, parents[0]
    if whole is not None and op.adds_back:
        _pass_back_read(totals, node, whole, op.adds_back)
    elif whole is not None and op.update and op.selects:
        _pass_back_write(totals, node, whole, parents[1])
    return node not in totals.sums


def _pass_back_read(totals: Totals, node: Node, whole: Node, add_back: Op) -> None:
    """`part = whole[...]`: add the part's total into its place."""
    total = totals.sums.pop(node)
    if whole not in totals.sums:
        totals.add(whole, zeros(node.args[0].shape, like=total))
    _in_place(totals, whole, add_back, total, *_values(node, like=total)[2:], **node.options)


def _pass_back_write(totals: Totals, node: Node, whole: Node, value: Node | None) -> None:
    """`whole[...] = value`: that part of the total goes to the value, and the rest to the whole as it was."""
    if value is not None:
        totals.add(value, _copy_of_part(totals.sums[node], node))
    indices = _values(node, like=totals.sums[node])[3:]
    _in_place(totals, node, node.op, zeros((), like=totals.sums[node]), *indices, **node.options)
    totals.add(whole, totals.sums.pop(node))


def _copy_of_part(total: Value, node: Node) -> Value:
    """A copy, because a window on the total would keep it from changing in place."""
    rule: Any = node.op.rules[1]
    part = rule(total, *_values(node, like=total), **node.options)
    if not isinstance(part, Tensor):
        part = part.copy()
    elif local.state.tracer is None:
        part = wrap(part._data.copy(), part._node)
    return sum_to(part, node.args[1].shape)


def _in_place(totals: Totals, node: Node, op: Op, *inputs: Value, **options: Any) -> None:
    total = _new_tensor(totals.sums.pop(node))
    update(total, op, *map(_new_tensor, inputs), **options)
    totals.sums[node] = total if totals.on_tensors else total._data


def _new_tensor(value: Value) -> Tensor:
    return wrap(value._data, value._node) if isinstance(value, Tensor) else wrap(value)


def _values(node: Node, like: Value) -> tuple[Value, ...]:
    return as_tensors(node) if isinstance(like, Tensor) else (node.out, *node.args)
