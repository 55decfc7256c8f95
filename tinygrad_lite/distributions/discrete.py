"""Distributions over a few choices."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..engine.errors import ShapeError
from ..engine.tensor import Tensor
from ..nn.activations import logsigmoid
from ..nn.classification import one_hot
from ..nn.losses import times
from ..ops.random import multinomial, rand
from ..ops.shape import broadcast_shapes
from .distribution import Distribution, broadcast_all


def _given(name: str, probs: Tensor | float | None, logits: Tensor | float | None) -> Tensor:
    given = [each for each in (probs, logits) if each is not None]
    if len(given) != 1:
        raise ValueError(f"{name} takes either probs or logits")
    return broadcast_all(*given)[0]


class Categorical(Distribution):
    """One of the positions along the last dimension, given their weights (`probs`) or log-weights (`logits`)."""

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        given = _given("Categorical", probs, logits)
        if not given.ndim:
            raise ShapeError("Categorical needs a dimension to choose along, not a single number")
        super().__init__(given.shape[:-1], (), validate_args)
        if logits is None:
            total = given.sum(-1, keepdim=True)
            ok = (given >= 0) & (total > 0) & total.isfinite()
            self.probs = self._checked(given, ok, "probs must be finite, at least 0 and not all 0") / total
            self.logits = self.probs.log()
        else:
            ok = (given < math.inf) & (given != -math.inf).any(-1, keepdim=True)
            given = self._checked(given, ok, "logits cannot be NaN, inf or all -inf")
            self.probs, self.logits = given.softmax(-1), given.log_softmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        rows = self.probs.detach().reshape(-1, self.probs.shape[-1])
        drawn = multinomial(rows, math.prod(sample_shape), replacement=True)
        return drawn.T.reshape(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        ok = (value == value.long()) & (value >= 0) & (value < self.probs.shape[-1])
        value = self._checked(value, ok, f"a position must be a whole number from 0 to {self.probs.shape[-1] - 1}")
        shape = broadcast_shapes(value.shape, self.batch_shape)
        return self.logits.expand(*shape, -1).gather(-1, value.long().expand(shape).unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        return -times(self.probs, self.logits).sum(-1)

    mode = property(lambda self: self.probs.argmax(-1))


class OneHotCategorical(Distribution):
    """`Categorical`, with each choice as a vector of zeros and a single 1."""

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        self._categorical = Categorical(probs, logits, validate_args)
        self.probs, self.logits = self._categorical.probs, self._categorical.logits
        super().__init__(self.probs.shape[:-1], self.probs.shape[-1:], validate_args)

    def _one_hot(self, positions: Tensor) -> Tensor:
        return one_hot(positions, *self.event_shape).to(self.probs.dtype)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._one_hot(self._categorical.sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._need_event_shape(value)
        ok = ((value == 0) | (value == 1)) & (value.sum(-1, keepdim=True) == 1)
        return self._categorical.log_prob(self._checked(value, ok, "a value must be zeros and a single 1").argmax(-1))

    def entropy(self) -> Tensor:
        return self._categorical.entropy()

    mean = property(lambda self: self.probs)
    mode = property(lambda self: self._one_hot(self._categorical.mode))
    variance = property(lambda self: self.probs * (1 - self.probs))


class Bernoulli(Distribution):
    """1 with the probability `probs`, which is `sigmoid(logits)`, and otherwise 0."""

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = _given("Bernoulli", probs, logits)
        super().__init__(given.shape, (), validate_args)
        if logits is None:
            self.probs = self._checked(given, (given >= 0) & (given <= 1), "probs must be from 0 to 1")
            # A sigmoid rounds to 0 or 1 early. As in PyTorch, the logarithms stay finite there.
            eps = float(np.finfo(given.dtype).eps)
            inside = self.probs.clamp(eps, 1 - eps)
            self.logits = inside.log() - (-inside).log1p()
        else:
            self.logits = self._checked(given, ~given.isnan(), "logits cannot be NaN")
            self.probs = self.logits.sigmoid()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        dtype = self.probs.dtype
        return (rand(self._extended_shape(sample_shape), dtype=dtype) < self.probs).to(dtype)

    def _expected_log_prob(self, chance: Tensor) -> Tensor:
        """The mean of `log_prob` over values that are 1 with this chance."""
        return times(chance, logsigmoid(self.logits)) + times(1 - chance, logsigmoid(-self.logits))

    def log_prob(self, value: Tensor) -> Tensor:
        value = value.to(self.probs.dtype)
        return self._expected_log_prob(self._checked(value, (value == 0) | (value == 1), "a value must be 0 or 1"))

    def entropy(self) -> Tensor:
        return -self._expected_log_prob(self.probs)

    mean = property(lambda self: self.probs)
    variance = property(lambda self: self.probs * (1 - self.probs))
