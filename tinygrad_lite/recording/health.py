"""When a gradient is too small or too large. The pictures' colours and every diagnosis go by this one judgement."""

from __future__ import annotations

import math
from typing import Literal, TypeAlias

Verdict: TypeAlias = Literal["zero", "vanishing", "healthy", "exploding", "nan"]

# Root mean squares. Beside a weight of 0.1, float32 rounds away a step of 0.001 * TINY, and 0.001 * HUGE replaces it.
TINY, HUGE = 1e-6, 1e3


def judge_gradient(size: float, loss: float = 1.0) -> Verdict:
    """What a gradient with this root mean square amounts to.

    A large loss excuses a large gradient, up to a point. The slope of a squared error is about the error, so targets
    in the millions, or a sum over many samples, raise it by the root of the loss. An explosion raises it by more.
    """
    if not math.isfinite(size):
        return "nan"
    if size < TINY:
        return "vanishing" if size else "zero"
    excuse = math.sqrt(abs(loss)) if 1 < abs(loss) < math.inf else 1
    return "exploding" if size > HUGE * excuse else "healthy"
