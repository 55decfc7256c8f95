"""The usual slips, and how to know each from the numbers that it gives."""

from __future__ import annotations

import numpy as np

from .trials import Trial, close

SLIPS = {
    "gradient overwritten": "A value that is used twice gets a part from each use. Add the parts up: `+=`, not `=`.",
    "wrong order": "A value must pass its gradient on just once, after all its users have passed theirs to it.",
    "chain rule left out": "This is the local rate alone. Multiply it by the gradient that arrives at the op's result.",
    "broadcast not summed": "An operand that was repeated to fit gets the sum over its copies, in its own shape. "
    "Sum over the axes that were put in front, and over those that were stretched from 1.",
    "missing transpose": "Each factor gets the arriving gradient times the transpose of the other factor.",
    "factors swapped": "The other factor stays on its own side: the left one on the left, the right one on the right.",
    "only the diagonal": "Each score moves every probability in its row, not just its own.",
    "overflow": "exp(1000) is inf and exp(-1000) is 0. Subtract each row's largest score, which changes nothing.",
    "mask drawn again": "Backward must use the very mask of its own forward call. Draw it once, and keep it.",
    "mask left out": "A dropped unit changes nothing, so its gradient is 0. Multiply by the mask on the way back too.",
    "dropout unscaled": "Divide what is kept by 1 - p, forward and backward, so that its mean is as in evaluation.",
    "wrong share dropped": "Each unit, by itself, is dropped with chance `p`, and stays with chance 1 - p.",
    "one mask for all": "Draw a new random number for each unit of each sample, in each call.",
    "dropout in evaluation": "With `training=False`, return `x` as it is.",
    "gradient not cleared": "`backward` adds to `.grad`, so each step must start from zeros.",
    "step uphill": "The gradient points to where the loss grows. Subtract it.",
}


def slip_in(trial: Trial) -> str | None:
    """The slip that explains a failed trial, given that every earlier topic has passed."""
    case, topic, name = trial.case, trial.case.topic, trial.wrong
    if topic == "large" and not all(np.isfinite(each).all() for each in trial.yours.values()):
        return "overflow"
    if trial.phase == "forward" or isinstance(trial.error, NotImplementedError):
        return None
    if topic == "broadcast":
        return "broadcast not summed"
    if trial.error or trial.yours[name].shape != trial.right[name].shape:
        return None
    yours, right, values = trial.yours[name], trial.right[name], case.values()
    if topic == "reuse" and any(close(yours, part) for part in case.parts(name)):
        return "gradient overwritten"
    if topic == "order" and len(case.lines) == 2 and close(2 * yours, right):  # of h + h
        return "gradient overwritten"
    if topic == "order" or (topic == "chain" and not yours.any()):
        return "wrong order"
    if topic != "reuse" and len(case.lines) > 1 and close(yours, np.sum(case.parts(name, of=case.lines[0][0]), axis=0)):
        return "chain rule left out" if yours.any() else None
    if topic == "softmax" and close(yours, values["w"] * values["y"] * (1 - values["y"])):
        return "only the diagonal"
    if topic == "matmul" and values["a"].shape == (2, 2):
        g, other = values["w"], values["b" if name == "a" else "a"]
        pairs = [(x, y) if name == "a" else (y, x) for x in (g, g.T) for y in (other, other.T)]
        if close(yours, right.T) or any(close(yours, x @ y) for x, y in pairs):
            return "missing transpose"
        if any(close(yours, y @ x) for x, y in pairs):
            return "factors swapped"
    if topic == "dropout":
        mask, used = case.fixed["y"], yours / values["w"]
        if close(used, 1.0 * (mask != 0)):
            return "dropout unscaled"
        if (used[mask != 0] == 0).any() and used[mask == 0].any() and ((used == 0) == (mask == 0)).any():
            return "mask drawn again"
        if used.size > 4 and used.all() and 0 < np.count_nonzero(mask) < 4:
            return "mask left out"
    if topic == "two masks":
        return "mask drawn again"
    return None
