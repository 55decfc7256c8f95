"""The two distributions that policies and autoencoders draw from, as in `torch.distributions`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .engine.dispatch import apply
from .engine.dtypes import get_default_dtype
from .engine.op import Shape
from .engine.state import no_grad
from .engine.tensor import Tensor
from .ops.checks import REQUIRE
from .ops.create import as_tensor
from .ops.random import multinomial, randn
from .ops.shape import broadcast_shapes, broadcast_tensors

__all__ = ["Categorical", "Normal"]


class Categorical:
    """One of the positions along the last dimension, given their weights (`probs`) or log-weights (`logits`)."""

    def __init__(self, probs: Tensor | None = None, logits: Tensor | None = None) -> None:
        if probs is not None and logits is None:
            total = probs.sum(-1, keepdim=True)
            message = "Categorical: probs must be at least 0 and not all 0, but hold {}; or pass logits="
            self.probs = apply(REQUIRE, probs, (probs >= 0) & (total > 0), message=message) / total
            self.logits = self.probs.log()
        elif logits is not None and probs is None:
            self.probs, self.logits = logits.softmax(-1), logits.log_softmax(-1)
        else:
            raise ValueError("Categorical takes either probs or logits")
        self.batch_shape: Shape = self.probs.shape[:-1]

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Positions, of shape `sample_shape + batch_shape`."""
        rows = self.probs.detach().reshape(-1, self.probs.shape[-1])
        drawn = multinomial(rows, math.prod(sample_shape), replacement=True)
        return drawn.T.reshape((*sample_shape, *self.batch_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of each position's probability."""
        shape = broadcast_shapes(value.shape, self.batch_shape)
        return self.logits.expand(*shape, -1).gather(-1, value.long().expand(shape).unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        """-sum(p log p), to which an impossible position adds 0."""
        return -(self.probs * self.logits.masked_fill(self.probs == 0, 0)).sum(-1)


class Normal:
    """Independent normal numbers with mean `loc` and standard deviation `scale`."""

    def __init__(self, loc: Tensor | float, scale: Tensor | float) -> None:
        floats = (x.dtype for x in (loc, scale) if isinstance(x, Tensor) and x.is_floating_point())
        dtype = next(floats, get_default_dtype())
        scale = as_tensor(scale, dtype=dtype)
        scale = apply(REQUIRE, scale, scale > 0, message="Normal: scale must be above 0, but holds {}")
        self.loc, self.scale = self.mean, self.stddev = broadcast_tensors(as_tensor(loc, dtype=dtype), scale)
        self.batch_shape: Shape = self.loc.shape

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """A sample written as `loc + scale * noise`, so that gradients reach both."""
        return self.loc + self.scale * randn((*sample_shape, *self.batch_shape), dtype=self.loc.dtype)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Numbers of shape `sample_shape + batch_shape`, without a gradient."""
        with no_grad():
            return self.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density at each value."""
        return -(((value - self.loc) / self.scale) ** 2 + math.log(2 * math.pi)) / 2 - self.scale.log()

    def entropy(self) -> Tensor:
        """log(scale * sqrt(2 pi e))."""
        return self.scale.log() + math.log(2 * math.pi * math.e) / 2
