"""`explain_nan`: where a NaN or an inf came from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..engine.tensor import Tensor
from ..ops.elementwise import DIV
from ..ops.functions import ACOS, ACOSH, ASIN, ATAN2, ATANH, EXP, LOG, LOG1P, LOG2, LOG10, POW, POWER, SQRT
from ..ops.reduce import STD, VAR
from ..recording.recorder import recording
from ..recording.trace import Entry, EntryRole, Trace, users_of
from ..viz.elements import Index, first
from ..viz.faults import Element, Fault, bad, find_fault, operands_at
from ..viz.figures import number
from ..viz.formulas import Symbol, derivatives
from .listener import refill_buffers
from .report import Report, context_of, expression_of, symbol_of
from .scene import Scene

POSITIVE = "keep the argument above 0 with .clamp(min=1e-12)"
LOGS = f"{POSITIVE}. For probabilities, work on the logits: log_softmax, logsigmoid or cross_entropy"
UNIT = "keep the argument strictly between -1 and 1 with .clamp(-1 + 1e-6, 1 - 1e-6)"
POWERS = "a fractional power needs a positive base, and a negative power a non-zero one; clamp it, or add an epsilon"
TOO_LARGE = (
    "the numbers have grown too large for their dtype. Lower the learning rate, clip gradients or scale the inputs"
)
FORWARD_FIXES = {
    **dict.fromkeys([LOG, LOG2, LOG10], LOGS),
    **dict.fromkeys([ASIN, ACOS, ATANH], UNIT),
    **dict.fromkeys([POW, POWER], POWERS),
    LOG1P: "keep the argument above -1",
    ACOSH: "keep the argument at 1 or more with .clamp(min=1)",
    SQRT: "rounding can push a value below 0; use .clamp(min=1e-12) first",
    EXP: "subtract the maximum first, or use softmax, logsumexp, sigmoid or softplus, which cannot overflow",
    DIV: "add a small epsilon to the divisor, or leave those elements out with where",
}
BACKWARD_FIXES = {
    **FORWARD_FIXES,
    SQRT: "the slope of sqrt is infinite at 0. Use (x + 1e-12).sqrt(), or .norm(), whose gradient at 0 is 0",
    ATAN2: "the angle has no slope at the origin; keep away from (0, 0)",
}
TOO_FEW = "a mean needs one element, and std and var need two. Look for an empty selection or a batch of one"
MEETS_INF = "inf - inf, inf / inf and 0 * inf are NaN. Select with where or masked_fill in place of arithmetic on inf"


def explain_nan(fn: Callable[[], Tensor]) -> Report:
    """Run `fn()`, which returns a loss, forward and backward, and find the op behind a NaN or an inf.

    Only what reaches the loss or a leaf's gradient counts, so a mask of -inf is not blamed.
    """
    with recording(fn) as recorder:
        trace = recorder.trace
        walked = not bad(trace.root.data).any() and trace.walk_back(hooks=True, parts=True)
    return _nan_in(trace) or Report(None, f"No NaN or inf reaches the loss{' or any gradient' if walked else ''}.")


def nan_of(scene: Scene, found: bool = False) -> Report | None:
    """The same report, as a finding. `found` says that a gradient outside the scene is known to be bad."""
    trace = scene.trace
    in_loss = bad(trace.root.data).any()
    if not (found or in_loss or any(bad(grad).any() for grad in scene.grads.values())):
        return None
    refill_buffers(trace)
    if not in_loss:
        scene.walk_back(parts=True)
    scene.name_values()
    report = _nan_in(trace) or Report("nan", "A gradient is not finite, but no op is to blame.", fix="check your hooks")
    spoiled = next((value for value in scene.source if bad(value.data).any()), trace.root)
    return replace(report, cause="nan", layer=scene.layer_of(spoiled) or None)


def _nan_in(trace: Trace) -> Report | None:
    """The diagnosis of a trace. If its loss is finite, it must have been walked back, with its parts."""
    fault = find_fault(trace)
    if fault is None:
        return None
    if fault.position is not None:
        return _derivative(trace, fault, fault.position)
    if not bad(fault.origin.value.data)[fault.origin.at]:
        return _overflowing_sum(trace, fault)
    return _source(trace, fault) if fault.origin.value.op is None else _forward(trace, fault)


def _at(index: Index) -> str:
    return f"[{', '.join(map(str, index))}]" if index else ""


def _symptom(trace: Trace, fault: Fault) -> str:
    victim = fault.victim
    in_loss = victim is trace.root and bad(victim.data).any()
    array = np.asarray(victim.data if in_loss else victim.grad)
    shown = number(float(array[first(bad(array))]))
    if in_loss:
        return f"The loss {'holds' if victim.shape else 'is'} {shown}"
    return f"The loss is finite, but the gradient of {victim.name or 'a leaf'} holds {shown}"


def _operands(element: Element) -> list[str]:
    """The numbers that went into one element. Of many, the largest tells most."""
    lines = []
    for operand, array, used in operands_at(element):
        if operand.role is not EntryRole.NUMBER and used.any():
            sizes = np.where(used, np.nan_to_num(np.abs(array.astype(float)), nan=np.inf, posinf=np.inf), -1)
            index, count = first(sizes), np.count_nonzero(used)
            symbol = symbol_of(operand)
            name = symbol.bound() + _at(index) if index else symbol.text
            lines.append(f"{name} = {number(array[index].item())}" + f", the largest of {count:,}" * int(count > 1))
    return list(dict.fromkeys(lines))


def _how_many(array: object) -> list[str]:
    marks = bad(array)
    return [f"{np.count_nonzero(marks):,} of {marks.size:,} elements are affected"] if marks.size > 1 else []


def _forward(trace: Trace, fault: Fault) -> Report:
    value, index = fault.origin
    assert value.op is not None
    name, result = value.op.name, number(np.asarray(value.data)[index].item())
    numbers = np.concatenate([array[used].astype(float) for _, array, used in operands_at(fault.origin)])
    fix = FORWARD_FIXES.get(value.op, TOO_LARGE)
    if not np.isfinite(numbers).all():
        fix = MEETS_INF if result == "NaN" else "an infinite constant reaches the loss; leave those elements out"
    elif not numbers.size or value.op in (VAR, STD) and numbers.size <= value.options["correction"]:
        fix = TOO_FEW
    elif value.op is not EXP and result != "NaN" and (numbers > 0).all():
        fix = TOO_LARGE
    where = f" at {_at(index)}" if index else ""
    details = [f"{expression_of(value)} = {result}{where}", *_operands(fault.origin), *_how_many(value.data)]
    summary = f"{_symptom(trace, fault)}. It starts in {name}, in the forward pass."
    return Report("forward", summary, name, value.line, [*context_of(value), *details], fix)


def _source(trace: Trace, fault: Fault) -> Report:
    value, index = fault.origin
    name = value.name or f"an unnamed {value.role.value}"
    line = value.line or next((user.line for user, _ in users_of(trace.values)[value]), None)
    fix = "clean the data, with nan_to_num or by dropping those rows"
    if value.role is EntryRole.PARAMETER:
        fix = "an earlier update spoiled it. Run explain_nan on that step; lower the learning rate or clip gradients"
    details = [f"{name}{_at(index)} = {number(np.asarray(value.data)[index].item())}", *_how_many(value.data)]
    summary = f"{_symptom(trace, fault)}. No op made it: it was already in {name}."
    return Report("input", summary, "input", line, details, fix)


def _derivative(trace: Trace, fault: Fault, position: int) -> Report:
    value, index = fault.origin
    assert value.op is not None
    incoming = Symbol("g", value.shape, value.dtype)
    args = [symbol_of(operand) for operand in value.inputs]
    result = symbol_of(value) if value.name else expression_of(value)
    (rule,) = derivatives(value.op, [position], incoming, result, args, value.options)
    details = [
        f"the rule sends back {rule}, where g{_at(index)} = {number(np.asarray(value.grad)[index].item())}",
        *_operands(fault.origin),
        *_how_many(trace.parts[value, position].summed),
    ]
    summary = f"{_symptom(trace, fault)}. It starts in the derivative of {value.op.name}, in the backward pass."
    fix = BACKWARD_FIXES.get(value.op, TOO_LARGE)
    if value.op.opaque:
        fix = f"check {value.op.name}.backward at these values; autograd.gradcheck can help"
    return Report("backward", summary, value.op.name, value.line, [*context_of(value), *details], fix)


def _overflowing_sum(trace: Trace, fault: Fault) -> Report:
    value: Entry = fault.origin.value
    hooked = value.node is not None and value.node.notes is not None and bool(value.node.notes.hooks)
    what = "a hook on" if hooked else "the sum of the contributions to"
    summary = f"{_symptom(trace, fault)}. It starts in {what} the gradient of {symbol_of(value)}."
    return Report("backward", summary, "hook" if hooked else "add", value.line, fix="" if hooked else TOO_LARGE)
