"""Going into an op: one that is `composed` gives way to the ops of its forward, which have rules of their own."""

from __future__ import annotations

from collections.abc import Collection

from ..engine.dispatch import evaluate
from ..engine.op import Kind, Op, Options
from ..engine.state import enable_grad
from ..engine.tensor import Tensor, wrap
from ..recording.names import IN_THE_LIBRARY
from ..recording.trace import Entry, EntryRole, Group, Trace, held
from .formulas import Symbol, parts_of, plainly


def forward_of(op: Op, operands: list[Symbol], options: Options) -> Symbol | None:
    """The formula that defines an op, if other ops define it."""
    if not op.composed or op.opaque or op.kind is Kind.ELEMENTWISE:
        return None
    try:
        symbol = op.forward(*operands, **options)
    except (AttributeError, TypeError):  # it takes only arrays and Tensors, so it stays one step
        return None
    return symbol if isinstance(symbol, Symbol) and symbol.made is not None else None


def open_ops(trace: Trace, only: Collection[Entry] | None = None) -> bool:
    """Go one level further into every op that has an inside. Returns whether any had.

    The inside of `only` these becomes part of the layer that ran them. Otherwise it is a call of the op.
    """
    everything, wanted, count = [], set(trace.values if only is None else only), len(trace.everything)
    for value in trace.everything:
        if value in wanted and value.op and value.node and all(map(held, value.stored_args)):
            everything += _inside(value, as_call=only is None)
        everything.append(value)
    trace.everything = everything
    trace.prune()
    return len(everything) > count


def _inside(value: Entry, as_call: bool) -> list[Entry]:
    """The new values. `value` itself becomes the last op of its forward."""
    assert value.op is not None and value.node is not None
    operands = [Symbol("operand", arg.shape, arg.dtype) for arg in value.stored_args]
    with plainly():
        symbol = forward_of(value.op, operands, value.options)
    if symbol is None:
        return []
    in_a_call = not as_call or (value.path and value.path[-1].library)
    path = value.path if in_a_call else (*value.path, Group(value.op.name, library=True, line=value.line))
    pairs = zip(operands, value.inputs, value.args, strict=True)
    found: dict[int, tuple[Entry, Tensor]] = {id(x): (entry, wrap(arg, entry.node)) for x, entry, arg in pairs}
    new = []
    for part in parts_of(symbol):
        if part.is_constant:
            role = EntryRole.NUMBER if part.size == 1 or not any(part.known.strides) else EntryRole.INPUT
            entry, tensor = Entry(part.known, role, path=path), wrap(part.known)
        elif part.made is not None:
            op, inputs, options = part.made
            entries, tensors = zip(*[found[id(operand)] for operand in inputs], strict=True)
            with enable_grad():
                tensor = evaluate(op, tensors, options)
            args = tuple([each._data for each in tensors])
            entry = Entry(
                tensor._data, EntryRole.RESULT, tensor._node, op, entries, args, options, path, line=value.line
            )
            if part.label:
                entry.call(part.label, IN_THE_LIBRARY)
        else:
            continue
        found[id(part)] = entry, tensor
        new.append(entry)
    last = new.pop()
    if last.node is None:
        return []
    last.node.notes = value.node.notes
    value.node, value.op, value.options, value.path = last.node, last.op, last.options, path
    value.inputs, value.stored_args = last.inputs, last.stored_args
    return new
