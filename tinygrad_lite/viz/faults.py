"""Following a NaN or an inf, one element at a time, back to the op that made it.

The first op with a non-finite result is often innocent: an attention mask is full of -inf on purpose.
Only what reaches the bad element counts.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..engine.graph import Array
from ..engine.op import Kind
from ..recording.trace import Entry, EntryRole, Trace, held, users_of
from .elements import Index, Marks, fed, feeding, first, only


class Element(NamedTuple):
    value: Entry
    at: Index


class Fault(NamedTuple):
    origin: Element  # the op to blame and an element of its result, or a source that was bad from the start
    victim: Entry  # where it shows: the loss, or a leaf whose gradient is bad
    position: int | None = None  # if a derivative is to blame, the input that it is for


def bad(array: Array | None) -> Marks:
    return ~np.isfinite(array) if held(array) else np.False_  # type: ignore[arg-type]


def find_fault(trace: Trace) -> Fault | None:
    root = trace.root
    if bad(root.data).any():
        if not all(held(value.stored) and all(map(held, value.stored_args[1:])) for value in trace.values):
            return None
        return Fault(_forward_origin(Element(root, first(bad(root.data)))), root)
    leaf = next((value for value in trace.values if value.op is None and bad(value.grad).any()), None)
    return None if leaf is None or not trace.parts else _backward_origin(trace, leaf)


def operands_at(element: Element) -> list[tuple[Entry, Array, Marks]]:
    """For each input of the op: its value, its array, and which of its elements went into this one."""
    value, marks = element.value, only(element.at, element.value)
    arrays = [arg if held(arg) else operand.data for operand, arg in zip(value.inputs, value.args, strict=True)]
    return [(value.inputs[i], np.asarray(array), feeding(value, i, marks)) for i, array in enumerate(arrays)]


def _worst_operand(element: Element, zeros: bool = False) -> Element | None:
    operands = operands_at(element)
    tests: list[Any] = [np.isnan, np.isposinf, np.isneginf, np.logical_not]
    for test in tests if zeros else tests[:-1]:
        # Prefer a computed value to a constant, which somebody wrote on purpose.
        for operand, array, used in sorted(operands, key=lambda operand: operand[0].op is None):
            if array.dtype.kind == "f" and (found := used & test(array)).any():
                return Element(operand, first(found))
    return None


def _number(element: Element) -> float:
    return float(np.asarray(element.value.data)[element.at])


def _forward_origin(element: Element) -> Element:
    trail = [element]
    while (earlier := _worst_operand(trail[-1])) is not None:
        trail.append(earlier)
    origin = trail[-1]
    if origin.value.op is not None:
        return _overflow_behind_zero(origin) or origin
    is_data = origin.value.role is not EntryRole.NUMBER and origin.value.line is None
    if is_data and _number(origin) != -np.inf or len(trail) == 1:
        return origin
    # An inf that was written on purpose, as in a mask: blame the op that could not cope with it.
    turned = [step for step in trail[:-1] if np.isnan(_number(step))]
    if turned:
        return turned[-1]
    changed = [step for step in trail[:-1] if not _only_carries(step.value)]
    return changed[-1] if changed else origin if is_data else trail[-2]


def _only_carries(value: Entry) -> bool:
    return value.op is not None and (value.op.selects or not value.op.reads_values)


def _overflow_behind_zero(element: Element) -> Element | None:
    """In log(1 / exp(1000)) the log gets a finite 0, but the exp is to blame."""
    earlier = _worst_operand(element, zeros=True)
    while earlier is not None and _number(earlier) == 0:
        op = earlier.value.op
        if op is not None and op.kind is Kind.ROWWISE:
            return None
        earlier = _worst_operand(earlier, zeros=True)
    while earlier is not None and (before := _worst_operand(earlier)) is not None:
        earlier = before
    overflowed = earlier is not None and earlier.value.op is not None and _worst_operand(earlier, zeros=True) is None
    return earlier if overflowed else None


def _backward_origin(trace: Trace, leaf: Entry) -> Fault:
    users = users_of(trace.values)
    value, at = leaf, first(bad(leaf.grad))
    while True:
        use = next((use for use in users[value] if use in trace.parts and bad(trace.parts[use].summed)[at]), None)
        if use is None:  # finite contributions that overflow in their sum
            return Fault(Element(value, at), leaf)
        user, position = use
        reached = fed(user, position, only(at, value))
        assert user.op is not None
        if user.op.kind is Kind.ELEMENTWISE and (narrower := reached & bad(trace.parts[use].raw)).any():
            reached = narrower
        if not (inherited := reached & bad(user.grad)).any():
            break
        value, at = user, first(inherited)
    culprit = Element(user, first(reached))
    # The derivative may only have met a value that went wrong in the forward pass, and was hidden there.
    if not np.isfinite(_number(culprit)) or _worst_operand(culprit) is not None:
        return Fault(_forward_origin(culprit), leaf)
    return Fault(culprit, leaf, position)
