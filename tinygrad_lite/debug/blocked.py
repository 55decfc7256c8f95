"""Why a gradient is zero or tiny: following the affected elements toward the loss, to the op that stops them."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from ..engine.op import Kind
from ..engine.primitives import EXPAND
from ..nn.standardize import BATCH_NORM, GROUP_NORM, INSTANCE_NORM, LAYER_NORM, RMS_NORM
from ..ops.elementwise import CLAMP_MAX, CLAMP_MIN, DIV, MAXIMUM, MINIMUM, MUL, RELU, flat
from ..ops.functions import ATAN, ERF, EXP, EXPM1, LOGADDEXP, SIGMOID, TANH
from ..ops.reduce import AMAX, AMIN, LOG_SOFTMAX, MEAN, SOFTMAX
from ..recording.health import judge_gradient
from ..recording.trace import Entry, EntryRole, Trace
from ..viz.elements import Marks, fed, is_product
from ..viz.figures import in_a_line, number, percent, rms
from .report import Report, context_of, expression_of, symbol_of
from .sizes import EXPLODING_FIX, VANISHING_FIX, most_shrinking
from .units import DEAD_FIX, SATURATED_FIX, units_of

STEEP = 1e-3  # one op that shrinks a gradient this much is to blame alone
SATURATING = (SIGMOID, TANH, SOFTMAX, ERF, ATAN, EXP, EXPM1, LOGADDEXP)
CLAMPS = (CLAMP_MIN, CLAMP_MAX, MAXIMUM, MINIMUM, AMAX, AMIN)


class Loss(NamedTuple):
    """How much of a gradient gets through one op, for the elements that the tensor in question influences."""

    factor: float
    op: Entry
    position: int
    elements: Marks  # of that input


def explain_size(trace: Trace, value: Entry, name: str) -> Report:
    grad = np.asarray(value.grad)
    size = rms([grad]) or 0.0
    verdict = judge_gradient(size, float(np.mean(trace.root.data, dtype=float))) if grad.size else "healthy"
    if verdict == "nan":
        return Report("nan", f"The gradient of {name} holds NaN or inf.", fix="explain_nan finds the cause")
    if verdict == "healthy":
        return _healthy(trace, value, name)
    factors, worst = _losses(trace, value, np.ones(value.shape, bool))
    if verdict == "exploding":
        return _gradual(factors, f"The gradient of {name} is huge (rms {number(size)}):", -1)
    lead = f"The gradient of {name} is {f'tiny (rms {number(size)})' if size else 'zero'}:"
    if value.node and value.node.notes and value.node.notes.hooks and (worst is None or worst.factor >= STEEP):
        return Report("hook", f"{lead} no op stops it, but it has a hook.", "hook", fix="check what the hook returns")
    if worst is None or (not size and worst.factor >= STEEP) or (worst.factor < STEEP and _cancels(trace, worst)):
        summary = f"{lead} its contributions cancel, so the loss does not change with it here."
        return Report("cancels", summary, fix="none, if this is a minimum or a symmetry, such as a bias before a norm")
    if worst.factor >= 0.9:
        return Report(None, f"{name} gets a gradient: {in_a_line(grad, gradient=True)}. No op holds it back.")
    return _gradual(factors, lead, 1) if worst.factor >= STEEP else _blame(worst, lead)


def _healthy(trace: Trace, value: Entry, name: str) -> Report:
    """The gradient as a whole has a good size, though much of it may be zero."""
    grad = np.asarray(value.grad)
    zeros, summary = grad == 0, f"{name} gets a gradient: {in_a_line(grad, gradient=True)}."
    worst = _losses(trace, value, zeros)[1] if zeros.any() else None
    if worst is None or worst.factor:
        return Report(None, summary)
    stopper = worst.op
    details = [f"{percent(zeros.mean())} of it is zero, stopped by {expression_of(stopper)} at {stopper.line}"]
    if stopper.op is RELU and (units := units_of(stopper, stopper.inputs[0])).too_dead():
        summary = f"Most of {name} gets no gradient: {percent(units.dead)} of the ReLUs after it are dead."
        return Report("dead relu", summary, RELU.name, stopper.line, [*context_of(stopper), *details], DEAD_FIX)
    return Report(None, summary, details=details)


def _cancels(trace: Trace, loss: Loss) -> bool:
    """Whether the op stops nothing, and it is the sum over its broadcast axes that leaves so little."""
    if loss.op.op is EXPAND or (is_product(loss.op) and loss.position == 2):  # the rule for a bias is that sum
        return True
    if loss.op.op in (BATCH_NORM, GROUP_NORM, INSTANCE_NORM, LAYER_NORM, RMS_NORM):  # their rules subtract a mean
        return loss.position > 0 or all(gain.any() for gain in loss.op.args[1:2])
    raw, summed = map(np.abs, trace.parts[loss.op, loss.position])
    return raw.shape != summed.shape and bool(summed.max() < STEEP * raw.max())


def _losses(trace: Trace, start: Entry, elements: Marks) -> tuple[list[tuple[Entry, float]], Loss | None]:
    """What each op on the way passes back, and the op that passes least."""
    influence, factors, worst = {start: elements}, [], None
    waiting = Counter(operand for user in trace.values for operand in user.inputs)
    for user in trace.values:
        for position in user.differentiable():
            marks = influence.get(user.inputs[position])
            if marks is None or (user, position) not in trace.parts or not marks.any():
                continue
            reached = fed(user, position, marks)
            influence[user] = influence.get(user, False) | reached
            if (factor := _factor(trace, user, position, marks, reached)) is not None:
                factors.append((user, factor))
                worst = min(filter(None, (worst, Loss(factor, user, position, marks))), key=_suspicion)
        for operand in user.inputs:
            waiting[operand] -= 1
            if not waiting[operand]:
                influence.pop(operand, None)
    return factors, worst


def _factor(trace: Trace, user: Entry, position: int, marks: Marks, reached: Marks) -> float | None:
    if user.op is MEAN or (user.op is DIV and user.inputs[1].role is EntryRole.NUMBER):
        return 1  # a mean is no fault
    grad = np.asarray(user.grad)
    # If the op leaves these elements out, compare with the gradient that the others get.
    arrives = np.abs(grad[reached] if reached.any() else grad).max(initial=0)
    if not arrives:
        return None
    factor = float(np.abs(np.asarray(trace.parts[user, position].summed)[marks]).max() / arrives)
    return max(factor, min(factor * marks.size, 1)) if user.size == 1 else factor  # nor is the mean inside a loss


def _suspicion(loss: Loss) -> tuple[float, bool]:
    """Of several ops that stop everything, one that only leaves elements out is the least likely mistake."""
    return loss.factor, loss.op.op is not None and loss.op.op.kind is Kind.LINEAR


def _gradual(factors: list[tuple[Entry, float]], lead: str, power: int) -> Report:
    """Many ops each shrink the gradient or, if `power` is -1, enlarge it."""
    cause, verb, fix = ("vanishing", "shrink", VANISHING_FIX) if power > 0 else ("exploding", "enlarge", EXPLODING_FIX)
    guilty = [(value, factor**power) for value, factor in factors if 0 < factor < np.inf and factor**power < 0.9]
    if not guilty:
        return Report(cause, f"{lead} it is the sum of very many contributions.", fix=fix)
    op, value, count, factor = most_shrinking(guilty)
    worst = f"the worst is {op.name}, whose {count} uses each multiply it by about {number(factor**power)}"
    summary = f"{lead} it gets there little by little, through {len(guilty)} ops that {verb} it."
    return Report(cause, summary, op.name, value.line, [*context_of(value), worst], fix)


def _all_zero_operand(value: Entry) -> Entry | None:
    return next((operand for operand in value.inputs if operand.op is not None and not operand.data.any()), None)


def _blame(loss: Loss, lead: str) -> Report:
    value, op = loss.op, loss.op.op
    assert op is not None
    inputs = np.asarray(value.inputs[loss.position].data)[loss.elements]
    low, high = number(float(inputs.min())), number(float(inputs.max()))
    span = f"{symbol_of(value.inputs[loss.position])} " + (f"is {low}" if low == high else f"lies in [{low}, {high}]")
    others = [operand for position, operand in enumerate(value.inputs) if position != loss.position]
    if op is RELU:
        cause, why = "dead relu", "a dead ReLU blocks it, because none of its inputs is above 0"
        fix = DEAD_FIX
    elif op in (SOFTMAX, LOG_SOFTMAX) and all(value.shape[dim] == 1 for dim in value.options["dims"]):
        cause, why = "flat", f"{op.name} runs over a dimension of size 1, so its result is a constant"
        fix, span = "check dim; for a single output use sigmoid, or binary_cross_entropy_with_logits", ""
    elif op is SOFTMAX and np.asarray(value.data).max(value.options["dims"]).min() < 0.99:
        cause, why = "cancels", "the loss weighs all of a softmax's results alike, and they always add up to 1"
        fix, span = "check dim, and that the loss picks out the target's probability", ""
    elif op in SATURATING:
        cause, why = "saturated", f"{op.name} is saturated, and has almost no slope this far out"
        fix = f"{SATURATED_FIX}; give a loss the logits themselves"
    elif op in CLAMPS or op.routes:
        cause, why = "clamped", f"{op.name} chooses the other value everywhere"
        fix = "widen the limits, or use a smooth function such as softplus"
    elif flat in op.rules:
        cause, why = "flat", f"{op.name} is a step function, whose slope is 0"
        fix = f"pass the gradient straight through: x + (x.{op.name}() - x).detach()"
    elif op.selects or (op is MUL and any(other.role is EntryRole.MASK for other in others)):
        cause, why = "masked", f"a mask or an index leaves it out in {op.name}"
        fix = "check the mask's sense (masked_fill fills where it is True), the indices, or dropout's p"
        span = ""
    elif op is MUL or is_product(value):
        cause, factor = "zero factor", others[0]
        why = f"it is multiplied by {symbol_of(factor)}, which is {'tiny' if loss.factor else 'zero'} there"
        fix = "check that mask or factor; weights must not all start at zero"
        while factor.op is not None and factor.op is not RELU and (earlier := _all_zero_operand(factor)):
            factor = earlier
        if factor.op is RELU:
            return _blame(Loss(0, factor, 0, np.asarray(factor.data) == 0), lead)
        span = ""
    else:
        cause, why, fix = "flat", f"{op.name} has {'almost ' * bool(loss.factor)}no slope at these values", ""
    details = [*context_of(value), f"in {expression_of(value)}" + (f", {span}" if span else "")]
    return Report(cause, f"{lead} {why}.", op.name, value.line, details, fix)
