"""The ops behind the normalization layers: `y = x̂ * weight + bias`, where `x̂ = (x - mean) / sqrt(variance + eps)`.

They differ only in which elements share a mean and a variance: those along `dims`. The weight and the bias are
optional, and broadcast to x.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..engine.dtypes import float64
from ..engine.op import Kind, Op, Shape, Value, named
from ..engine.primitives import CAST, SUM, with_rank
from ..engine.tensor import Tensor
from ..ops.elementwise import elementwise
from ..ops.functions import SQRT
from ..ops.precision import seen_finite
from ..ops.reduce import MEAN


class Standardized(NamedTuple):
    x: Value
    mean: Value
    variance: Value
    deviation: Value  # sqrt(variance + eps)


def _mean(x: Value, dims: Shape) -> Value:
    return SUM(x, dims=dims, keepdim=True) / math.prod([x.shape[dim] for dim in dims])


def _spread(centred: Value, dims: Shape, eps: float) -> tuple[Value, Value]:
    """The variance and the deviation. Squares that float32 cannot hold, such as that of 3e20, are taken in float64."""
    if not isinstance(centred, Tensor):  # which may be recorded, and later hold anything
        variance = named("variance", _mean(centred * centred, dims))
        deviation = named("σ", SQRT(variance + eps))
        if not isinstance(deviation, np.ndarray) or seen_finite(variance / deviation):
            return variance, deviation
    wide = CAST(centred, dtype=float64)
    variance = _mean(wide * wide, dims)
    return CAST(variance, dtype=centred.dtype), CAST(SQRT(variance + eps), dtype=centred.dtype)


def standardized(x: Value, dims: Shape, eps: float, centre: bool = True) -> Standardized:
    """Centring first keeps the variance exact beside a large mean."""
    mean = named("mean", MEAN(x, dims=dims, keepdim=True)) if centre else None
    centred = x - mean if centre else x
    variance, deviation = _spread(centred, dims, eps)
    return Standardized(named("x̂", centred * (1 / deviation)), mean, variance, deviation)


def _affine(x: Value, weight: Value = None, bias: Value = None) -> Value:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _norm(name: str, centre: bool = True) -> Op:
    def keeping(x: Value, *affine: Value, dims: Shape, eps: float) -> tuple[Value, Standardized]:
        found = standardized(x, dims, eps, centre)
        return _affine(found.x, *affine), found

    def rule(g: Value, out: Value, x: Value, *affine: Value, dims: Shape, eps: float, kept: Any = None) -> list[Value]:
        """x̂ cannot leave mean 0 and variance 1, so its gradient loses the parts that would change those."""
        x_hat, _, _, deviation = kept or standardized(x, dims, eps, centre)
        to_weight = g * x_hat
        # A weight that is the same throughout a group, as in batch norm, can wait until the end.
        varies = bool(affine) and any(affine[0].shape[dim] != 1 for dim in dims if -dim <= affine[0].ndim)
        h = named("ĝ", g * affine[0]) if varies else g
        free = (h - _mean(h, dims) if centre else h) - x_hat * _mean(h * x_hat if varies else to_weight, dims)
        to_x = free * ((affine[0] if affine and not varies else 1) / deviation)
        return [to_x, to_weight, g][: 1 + len(affine)]

    return Op(
        name,
        lambda *inputs, **options: keeping(*inputs, **options)[0],
        kind=Kind.ROWWISE,
        joint_rule=rule,
        keeping=keeping,
        floating=True,
        composed=True,
        batch=lambda op, size, x, *affine, **options: op(x, *[with_rank(v, x.ndim) for v in affine], **options),
    )


BATCH_NORM = _norm("batch_norm")  # (batch, channels, ...), along all but the channels
INSTANCE_NORM = _norm("instance_norm")  # the same, along what follows the channels
GROUP_NORM = _norm("group_norm")  # (batch, groups, channels of a group, the rest), along the last two
LAYER_NORM = _norm("layer_norm")  # along the last dimensions
RMS_NORM = _norm("rms_norm", centre=False)  # the same, with the mean taken as 0


def _gain(variance: Value, affine: tuple[Value, ...], eps: float) -> Value:
    return (affine[0] if affine else 1) / SQRT(variance + eps)


# In evaluation the mean and the variance are given, so each element is on its own: (x, mean, variance, weight, bias).
FROZEN_BATCH_NORM = elementwise(
    "frozen_batch_norm",
    lambda x, mean, var, *affine, eps: _affine(x - mean, _gain(var, affine, eps), *affine[1:]),
    lambda g, out, x, mean, var, *affine, eps: g * _gain(var, affine, eps),
    lambda g, out, x, mean, var, *affine, eps: -g * _gain(var, affine, eps),
    lambda g, out, x, mean, var, *affine, eps: g * (mean - x) * (_gain(var, affine, eps) / (2 * (var + eps))),
    lambda g, out, x, mean, var, *affine, eps: g * named("x̂", (x - mean) / SQRT(var + eps)),
    lambda g, out, *inputs, eps: g,
    floating=True,
    composed=True,
)
