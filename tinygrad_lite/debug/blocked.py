"""Why a gradient is zero or tiny: following the affected elements toward the loss, to the op that stops them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..engine.op import Kind
from ..engine.primitives import EXPAND
from ..ops.elementwise import DIV, MUL, flat
from ..recording.trace import Entry, EntryRole, Trace
from ..viz.elements import Marks, fed
from ..viz.figures import in_a_line, number, percent, rms
from .report import Report, context_of, expression_of, symbol_of

TINY = 1e-6  # a gradient this much smaller than the loss's own has vanished
STEEP = 1e-3  # one op that shrinks it this much is to blame alone
SATURATING = ("sigmoid", "tanh", "softmax", "erf", "atan", "exp", "expm1", "logaddexp")
CLAMPS = ("clamp_min", "clamp_max", "maximum", "minimum", "amax", "amin", "larger")


class Loss(NamedTuple):
    """How much of a gradient gets through one op, for the elements that the tensor in question influences."""

    factor: float
    op: Entry
    position: int
    elements: Marks  # of that input


def explain_size(trace: Trace, value: Entry, name: str) -> Report:
    grad = np.asarray(value.grad)
    if not np.isfinite(grad).all():
        return Report("nan", f"The gradient of {name} holds NaN or inf.", fix="explain_nan finds the cause")
    size, zeros = rms([grad]) or 0.0, grad == 0
    if size >= TINY or not grad.size:
        worst = min(_losses(trace, value, zeros), key=lambda loss: loss.factor, default=None) if zeros.any() else None
        details = []
        if worst is not None and worst.factor == 0:
            details = [
                f"{percent(zeros.mean())} of it is zero, stopped by {expression_of(worst.op)} at {worst.op.line}"
            ]
        return Report(None, f"{name} gets a gradient: {in_a_line(grad, gradient=True)}.", details=details)
    lead = f"The gradient of {name} is {f'tiny (rms {number(size)})' if size else 'zero'}:"
    losses = _losses(trace, value, np.ones(value.shape, bool))
    # Of several ops that stop everything, one that only leaves elements out is the least likely mistake.
    worst = min(losses, key=lambda loss: (loss.factor, loss.op.op and loss.op.op.kind is Kind.LINEAR), default=None)
    if value.node and value.node.notes and value.node.notes.hooks and (worst is None or worst.factor >= STEEP):
        return Report("hook", f"{lead} no op stops it, but it has a hook.", "hook", fix="check what the hook returns")
    if worst is None or (not size and worst.factor >= STEEP) or (worst.factor < STEEP and _cancels(trace, worst)):
        summary = f"{lead} its contributions cancel, so the loss does not change with it here."
        return Report("cancels", summary, fix="none, if this is a minimum or a symmetry, such as a bias before a norm")
    if worst.factor >= 0.9:
        return Report(None, f"{name} gets a gradient: {in_a_line(grad, gradient=True)}. No op holds it back.")
    if worst.factor >= STEEP:
        return _vanishing(worst, losses, lead)
    return _blame(worst, lead)


def _cancels(trace: Trace, loss: Loss) -> bool:
    """Whether the op stops nothing, and it is the sum over its broadcast axes that leaves so little."""
    op = loss.op.op
    if op is EXPAND or (op is not None and op.name == "linear" and loss.position == 2):  # the rule is that sum
        return True
    raw, summed = map(np.abs, trace.parts[loss.op, loss.position])
    return raw.shape != summed.shape and bool(summed.max() < STEEP * raw.max())


def _losses(trace: Trace, start: Entry, elements: Marks) -> list[Loss]:
    influence, losses = {start: elements}, []
    for user in trace.values:
        for position in user.differentiable():
            marks, part = influence.get(user.inputs[position]), trace.parts.get((user, position))
            if marks is None or part is None or not marks.any():
                continue
            reached = fed(user, position, marks)
            influence[user] = influence.get(user, False) | reached
            # If the op leaves these elements out, compare with the gradient that the others get.
            arrives = np.abs(np.asarray(user.grad)[reached] if reached.any() else user.grad).max(initial=0)  # type: ignore[arg-type]
            if arrives and not (user.op is DIV and user.inputs[1].role is EntryRole.NUMBER):  # a mean is no fault
                losses.append(
                    Loss(float(np.abs(np.asarray(part.summed)[marks]).max() / arrives), user, position, marks)
                )
    return losses


def _vanishing(worst: Loss, losses: list[Loss], lead: str) -> Report:
    assert worst.op.op is not None
    shrinking = sum(loss.factor < 0.9 for loss in losses)
    summary = f"{lead} it vanishes little by little, through {shrinking} ops that shrink it."
    details = [*context_of(worst.op), f"the worst is {worst.op.op.name}, which passes on {number(worst.factor)} of it"]
    fix = "use ReLU, residual connections, normalisation or larger initial weights (nn.init.kaiming_normal_)"
    return Report("vanishing", summary, worst.op.op.name, worst.op.line, details, fix)


def _all_zero_operand(value: Entry) -> Entry | None:
    return next((operand for operand in value.inputs if operand.op is not None and not operand.data.any()), None)


def _blame(loss: Loss, lead: str) -> Report:
    value, op = loss.op, loss.op.op
    assert op is not None
    inputs = np.asarray(value.inputs[loss.position].data)[loss.elements]
    low, high = number(float(inputs.min())), number(float(inputs.max()))
    span = f"{symbol_of(value.inputs[loss.position])} " + (f"is {low}" if low == high else f"lies in [{low}, {high}]")
    others = [operand for position, operand in enumerate(value.inputs) if position != loss.position]
    if op.name == "relu":
        cause, why = "dead relu", "a dead ReLU blocks it, because none of its inputs is above 0"
        fix = "lower the learning rate, check the bias and the initial weights, or use leaky_relu"
    elif op.name in ("softmax", "log_softmax") and all(value.shape[dim] == 1 for dim in value.options["dims"]):
        cause, why = "flat", f"{op.name} runs over a dimension of size 1, so its result is a constant"
        fix, span = "check dim; for a single output use sigmoid, or binary_cross_entropy_with_logits", ""
    elif op.name == "softmax" and np.asarray(value.data).max(value.options["dims"]).min() < 0.99:
        cause, why = "cancels", "the loss weighs all of a softmax's results alike, and they always add up to 1"
        fix, span = "check dim, and that the loss picks out the target's probability", ""
    elif op.name in SATURATING:
        cause, why = "saturated", f"{op.name} is saturated, and has almost no slope this far out"
        fix = "scale the inputs or weights down, or normalise before it; give a loss the logits themselves"
    elif op.name in CLAMPS:
        cause, why = "clamped", f"{op.name} chooses the other value everywhere"
        fix = "widen the limits, or use a smooth function such as softplus"
    elif flat in op.rules:
        cause, why = "flat", f"{op.name} is a step function, whose slope is 0"
        fix = f"pass the gradient straight through: x + (x.{op.name}() - x).detach()"
    elif op.selects or (op is MUL and any(other.role is EntryRole.MASK for other in others)):
        cause, why = "masked", f"a mask or an index leaves it out in {op.name}"
        fix = "check the mask's sense (masked_fill fills where it is True), the indices, or dropout's p"
        span = ""
    elif op is MUL or op.kind is Kind.BILINEAR or op.name == "linear":
        factor = others[0]
        cause, why = (
            "zero factor",
            f"it is multiplied by {symbol_of(factor)}, which is {'tiny' if loss.factor else 'zero'} there",
        )
        fix = "check that mask or factor; weights must not all start at zero"
        while factor.op is not None and factor.op.name != "relu" and (earlier := _all_zero_operand(factor)):
            factor = earlier
        if factor.op is not None and factor.op.name == "relu":
            return _blame(Loss(0, factor, 0, np.asarray(factor.data) == 0), lead)
        span = ""
    else:
        cause, why, fix = "flat", f"{op.name} has {'almost ' * bool(loss.factor)}no slope at these values", ""
    details = [*context_of(value), f"in {expression_of(value)}" + (f", {span}" if span else "")]
    return Report(cause, f"{lead} {why}.", op.name, value.line, details, fix)
