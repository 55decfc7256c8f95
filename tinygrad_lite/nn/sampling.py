"""A draw from a few choices that gradients can pass through."""

from __future__ import annotations

from ..engine.dtypes import float64
from ..engine.tensor import Tensor
from ..ops.arguments import need_float
from ..ops.create import zeros_like
from ..ops.random import rand_like


def gumbel_softmax(
    logits: Tensor, tau: float | Tensor = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """A soft draw from `softmax(logits)`, the closer to one-hot the smaller `tau` is. `eps` has no effect.

    With `hard` the result is one-hot, and its gradient is that of the soft draw.
    """
    need_float("gumbel_softmax", logits)
    if not isinstance(tau, Tensor) and not tau > 0:
        raise ValueError(f"gumbel_softmax: tau must be above 0, not {tau}")
    # With this noise added, each logit is the largest with just the probability that softmax gives it.
    noise = -(-rand_like(logits, dtype=float64).clamp_min(1e-300).log()).log()
    soft = ((logits + noise) / tau).softmax(dim).to(logits.dtype)
    return zeros_like(soft).scatter(dim, soft.argmax(dim, True), 1.0) + (soft - soft.detach()) if hard else soft
