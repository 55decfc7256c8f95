"""Losses that compare a prediction with a target element by element."""

from __future__ import annotations

import math
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar, Unpack

from ..engine.dispatch import promote_and_apply
from ..engine.errors import ShapeError
from ..engine.op import Value
from ..engine.pieces import piece
from ..engine.primitives import KEEP
from ..engine.promotion import as_operand, result_dtype
from ..engine.tensor import Tensor
from ..ops.checks import REQUIRE
from ..ops.elementwise import ABS, CLAMP_MIN, WHERE, elementwise
from ..ops.functions import EXP, LOG, LOG1P, LOGADDEXP, SIGMOID
from ..ops.precision import in_float32
from ..ops.shape import broadcast_shapes
from .module import Module

Reduction: TypeAlias = Literal["mean", "sum", "none"]
V = TypeVar("V", bound=Value)


class OldReduction(TypedDict, total=False):
    """How older PyTorch programs spell `reduction`."""

    size_average: bool | None
    reduce: bool | None


def chosen_reduction(reduction: str, old: OldReduction, *others: str) -> str:
    if old:
        if unknown := old.keys() - OldReduction.__annotations__:
            raise TypeError(f"this loss takes no keyword argument {min(unknown)!r}")
        average, reduce = old.get("size_average"), old.get("reduce")
        if average is not None or reduce is not None:
            return "none" if reduce not in (None, True) else "mean" if average in (None, True) else "sum"
    if reduction == "elementwise_mean":  # its older name
        return "mean"
    if reduction not in ("mean", "sum", "none", *others):
        raise ValueError(f"reduction must be one of {('mean', 'sum', 'none', *others)}, not {reduction!r}")
    return reduction


def reduced(losses: Tensor, reduction: str) -> Tensor:
    return losses.mean() if reduction == "mean" else losses.sum() if reduction == "sum" else losses


def times(share: V, log: V) -> V:
    """`share * log`, where a share of 0 cancels even an infinite log."""
    product: V = share * KEEP(log, (share != 0) | (ABS(log) != math.inf))
    return product


# Binary cross-entropy. Each log stops at -100 and its slope at 1e12, so that a prediction that is certain and wrong
# has a finite loss, and a finite gradient that corrects it.


def _logs(p: Value) -> tuple[Value, Value]:
    """`log(p)` and `log(1 - p)`."""
    return CLAMP_MIN(LOG(p), -100), CLAMP_MIN(LOG1P(-p), -100)


def _binary(p: Value, target: Value) -> Value:
    yes, no = _logs(p)
    return (target - 1) * no - target * yes


def _binary_target_rule(g: Value, out: Value, p: Value, target: Value) -> Value:
    yes, no = _logs(p)
    return g * (no - yes)


BINARY_CROSS_ENTROPY = elementwise(
    "binary_cross_entropy",
    _binary,
    lambda g, out, p, target: g * ((1 - target) / CLAMP_MIN(1 - p, 1e-12) - target / CLAMP_MIN(p, 1e-12)),
    _binary_target_rule,
    floating=True,
    composed=True,
)


def _with_logits(z: Value, target: Value, *pos_weight: Value) -> Value:
    """-log(sigmoid(z)) is max(-z, 0) + log(1 + exp(-|z|)), and -log(1 - sigmoid(z)) is the same with max(z, 0)."""
    yes, no, size = target * pos_weight[0] if pos_weight else target, 1 - target, ABS(z)
    wrong, tail = WHERE(z > 0, no, yes), LOG1P(EXP(-size))
    return wrong * KEEP(size, (wrong != 0) | (size != math.inf)) + ((yes + no) * tail if pos_weight else tail)


def _error(z: Value, yes: Value, no: Value) -> Value:
    return no * SIGMOID(z) - yes * SIGMOID(-z)


# sigmoid(z) - target, in a form that keeps its digits where the two nearly cancel.
SIGMOID_ERROR = elementwise(
    "sigmoid_error",
    lambda z, target: _error(z, target, 1 - target),
    lambda g, out, z, target: g * SIGMOID(z) * SIGMOID(-z),
    lambda g, out, z, target: -g,
    formula="(sigmoid({0}) - {1})",
    composed=True,
)

BINARY_CROSS_ENTROPY_WITH_LOGITS = elementwise(
    "binary_cross_entropy_with_logits",
    _with_logits,
    lambda g, out, z, t, *w: g * (_error(z, t * w[0], 1 - t) if w else SIGMOID_ERROR(z, t)),
    lambda g, out, z, t, *w: g * ((w[0] - 1) * LOGADDEXP(-z, z.dtype.type(0)) - z if w else -z),
    lambda g, out, z, t, w: g * t * LOGADDEXP(-z, z.dtype.type(0)),
    floating=True,
    composed=True,
)


def _matching(name: str, input: Tensor, target: Tensor) -> Tensor:
    """The target as a tensor, after making sure that it pairs off with the input one to one."""
    target = as_operand(target, result_dtype(name, (input, target)))
    short, long = sorted((input.shape, target.shape), key=len)
    if (1,) * (len(long) - len(short)) + short != long:
        raise ShapeError(
            f"{name}: the input has shape {input.shape} but the target {target.shape}. Broadcasting would pair "
            "predictions with the wrong targets; match them with .squeeze(-1), .unsqueeze(-1) or .expand_as()"
        )
    return target


def _weight(name: str, weight: Tensor, losses: Tensor) -> Tensor:
    if broadcast_shapes(weight.shape, losses.shape) != losses.shape:
        raise ShapeError(f"{name}: a weight of shape {weight.shape} does not fit an input of shape {losses.shape}")
    return as_operand(weight, losses.dtype)


def _weighted(name: str, losses: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    return reduced(losses if weight is None else losses * _weight(name, weight, losses), reduction)


def _weighted_mean(name: str, losses: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    """Like `_weighted`, but the mean divides by the sum of the weights."""
    if weight is None or reduction != "mean":
        return _weighted(name, losses, weight, reduction)
    return _weighted(name, losses, weight, "sum") / _weight(name, weight, losses).expand_as(losses).sum()


@piece
@in_float32
def mse_loss(
    input: Tensor,
    target: Tensor,
    *,
    reduction: Reduction = "mean",
    weight: Tensor | None = None,
    **old: Unpack[OldReduction],
) -> Tensor:
    """The squared error."""
    error = input - _matching("mse_loss", input, target)
    return _weighted_mean("mse_loss", error**2, weight, chosen_reduction(reduction, old))


@piece
@in_float32
def l1_loss(
    input: Tensor,
    target: Tensor,
    *,
    reduction: Reduction = "mean",
    weight: Tensor | None = None,
    **old: Unpack[OldReduction],
) -> Tensor:
    """The absolute error."""
    error = input - _matching("l1_loss", input, target)
    return _weighted_mean("l1_loss", error.abs(), weight, chosen_reduction(reduction, old))


@piece
@in_float32
def huber_loss(
    input: Tensor, target: Tensor, reduction: Reduction = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Half the squared error up to `delta`, and a straight line beyond."""
    if not delta > 0:
        raise ValueError(f"huber_loss: delta must be positive, not {delta}")
    error = input - _matching("huber_loss", input, target)
    near = error.clamp(-delta, delta)
    return _weighted("huber_loss", near * (error - 0.5 * near), weight, chosen_reduction(reduction, {}))


@piece
@in_float32
def smooth_l1_loss(
    input: Tensor, target: Tensor, *, reduction: Reduction = "mean", beta: float = 1.0, **old: Unpack[OldReduction]
) -> Tensor:
    """The absolute error, with its corner rounded off within `beta`."""
    if not beta >= 0:
        raise ValueError(f"smooth_l1_loss: beta cannot be negative, as {beta} is")
    error = input - _matching("smooth_l1_loss", input, target)
    losses = (near := error.clamp(-beta, beta)) / beta * (error - 0.5 * near) if beta else error.abs()
    return reduced(losses, chosen_reduction(reduction, old))


def _probabilities(x: Tensor, what: str, advice: str) -> Tensor:
    message = f"binary_cross_entropy: the {what} must lie between 0 and 1, but holds {{}}; {advice}"
    return REQUIRE(x, (x >= 0) & (x <= 1), message=message)  # type: ignore[no-any-return]


@piece
@in_float32
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: Reduction = "mean",
    **old: Unpack[OldReduction],
) -> Tensor:
    """`-target * log(input) - (1 - target) * log(1 - input)`, for probabilities. Each log stops at -100."""
    truth = _probabilities(_matching("binary_cross_entropy", input, target), "target", "use labels 0 and 1")
    p = _probabilities(input, "input", "for logits, use binary_cross_entropy_with_logits")
    losses = promote_and_apply(BINARY_CROSS_ENTROPY, (p, truth))
    return _weighted("binary_cross_entropy", losses, weight, chosen_reduction(reduction, old))


@piece
@in_float32
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: Reduction = "mean",
    pos_weight: Tensor | None = None,
    **old: Unpack[OldReduction],
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, exact for any logit. `pos_weight` scales the positive term."""
    name = "binary_cross_entropy_with_logits"
    truth = _matching(name, input, target)
    scale = [] if pos_weight is None else [_weight(name, pos_weight, truth)]
    losses = promote_and_apply(BINARY_CROSS_ENTROPY_WITH_LOGITS, (input, truth, *scale))
    return _weighted(name, losses, weight, chosen_reduction(reduction, old))


@piece
@in_float32
def kl_div(
    input: Tensor,
    target: Tensor,
    *,
    reduction: Reduction | Literal["batchmean"] = "mean",
    log_target: bool = False,
    **old: Unpack[OldReduction],
) -> Tensor:
    """`target * (log(target) - input)`, for log-probabilities `input`.

    The Kullback-Leibler divergence is `reduction="batchmean"`; "mean" also divides by the number of classes.
    """
    how, target = chosen_reduction(reduction, old, "batchmean"), _matching("kl_div", input, target)
    p, log_p = (target.exp(), target) if log_target else (target, target.log())
    losses: Tensor = p * KEEP(log_p - input, (p != 0) | input.isnan())  # 0 * log(0) is 0
    if how == "batchmean" and input.ndim:
        return (losses / len(input)).sum()
    return reduced(losses, how)


class Loss(Module):
    def __init__(self, *, reduction: Reduction = "mean", **old: Unpack[OldReduction]) -> None:
        super().__init__()
        self.reduction: Any = chosen_reduction(reduction, old)


class WeightedLoss(Loss):
    weight: Tensor | None

    def __init__(
        self, weight: Tensor | None = None, *, reduction: Reduction = "mean", **old: Unpack[OldReduction]
    ) -> None:
        super().__init__(reduction=reduction, **old)
        self.register_buffer("weight", weight)


class MSELoss(Loss):
    """`functional.mse_loss` as a module."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return mse_loss(input, target, reduction=self.reduction)


class L1Loss(Loss):
    """`functional.l1_loss` as a module."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return l1_loss(input, target, reduction=self.reduction)


class HuberLoss(Loss):
    """`functional.huber_loss` as a module."""

    def __init__(self, reduction: Reduction = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction=reduction)
        self.delta = delta

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return huber_loss(input, target, self.reduction, self.delta)


class SmoothL1Loss(Loss):
    """`functional.smooth_l1_loss` as a module."""

    def __init__(self, *, reduction: Reduction = "mean", beta: float = 1.0, **old: Unpack[OldReduction]) -> None:
        super().__init__(reduction=reduction, **old)
        self.beta = beta

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return smooth_l1_loss(input, target, reduction=self.reduction, beta=self.beta)


class BCELoss(WeightedLoss):
    """`functional.binary_cross_entropy` as a module."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return binary_cross_entropy(input, target, self.weight, reduction=self.reduction)


class BCEWithLogitsLoss(WeightedLoss):
    """`functional.binary_cross_entropy_with_logits` as a module."""

    pos_weight: Tensor | None

    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        reduction: Reduction = "mean",
        pos_weight: Tensor | None = None,
        **old: Unpack[OldReduction],
    ) -> None:
        super().__init__(weight, reduction=reduction, **old)
        self.register_buffer("pos_weight", pos_weight)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(
            input, target, self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )


class KLDivLoss(Loss):
    """`functional.kl_div` as a module."""

    def __init__(
        self,
        *,
        reduction: Reduction | Literal["batchmean"] = "mean",
        log_target: bool = False,
        **old: Unpack[OldReduction],
    ) -> None:
        super().__init__()
        self.reduction, self.log_target = chosen_reduction(reduction, old, "batchmean"), log_target

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return kl_div(input, target, reduction=self.reduction, log_target=self.log_target)
