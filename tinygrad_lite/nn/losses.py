"""Losses that compare a prediction with a target element by element."""

from __future__ import annotations

from ..engine.dispatch import as_operand, result_dtype
from ..engine.errors import ShapeError
from ..engine.primitives import KEEP
from ..engine.tensor import Tensor
from ..ops.checks import REQUIRE
from ..ops.functions import logaddexp
from ..ops.shape import broadcast_shapes
from .module import Module


def check_reduction(reduction: str, *others: str) -> None:
    if reduction not in ("mean", "sum", "none", *others):
        raise ValueError(f"reduction must be one of {('mean', 'sum', 'none', *others)}, not {reduction!r}")


def reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction == "mean":
        return losses.mean()
    check_reduction(reduction)
    return losses.sum() if reduction == "sum" else losses


def times(share: Tensor, log: Tensor) -> Tensor:
    """`share * log`, where a share of 0 cancels even an infinite log."""
    return share * KEEP(log, (share != 0) | ~log.isinf())  # type: ignore[no-any-return]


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


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean", weight: Tensor | None = None) -> Tensor:
    """The squared error."""
    return _weighted_mean("mse_loss", (input - _matching("mse_loss", input, target)) ** 2, weight, reduction)


def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean", weight: Tensor | None = None) -> Tensor:
    """The absolute error."""
    return _weighted_mean("l1_loss", (input - _matching("l1_loss", input, target)).abs(), weight, reduction)


def _huber(error: Tensor, delta: float) -> Tensor:
    near = error.clamp(-delta, delta)
    return near * (error - 0.5 * near)


def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Half the squared error up to `delta`, and a straight line beyond."""
    if not delta > 0:
        raise ValueError(f"huber_loss: delta must be positive, not {delta}")
    return _weighted("huber_loss", _huber(input - _matching("huber_loss", input, target), delta), weight, reduction)


def smooth_l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    """The absolute error, with its corner rounded off within `beta`."""
    if not beta >= 0:
        raise ValueError(f"smooth_l1_loss: beta cannot be negative, as {beta} is")
    error = input - _matching("smooth_l1_loss", input, target)
    return reduced(_huber(error, beta) / beta if beta else error.abs(), reduction)


def _probabilities(x: Tensor, what: str, advice: str) -> Tensor:
    message = f"binary_cross_entropy: the {what} must lie between 0 and 1, but holds {{}}; {advice}"
    return REQUIRE(x, (x >= 0) & (x <= 1), message=message)  # type: ignore[no-any-return]


def _floored(log: Tensor, p: Tensor) -> Tensor:
    """`log`, which is the log of `p`, but at least -100 and with a slope of at most 1e12.

    So a prediction that is certain and wrong has a finite loss, and a finite gradient that corrects it.
    """
    steep = p < 1e-12
    line = (p - p.detach()) * 1e12 + log.detach().clamp_min(-100)
    return line.where(steep, log)


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """`-target * log(input) - (1 - target) * log(1 - input)`, for probabilities. Each log stops at -100."""
    if input.dtype.itemsize == 2:
        return binary_cross_entropy(input.float(), target, weight, reduction=reduction).half()
    truth = _probabilities(_matching("binary_cross_entropy", input, target), "target", "use labels 0 and 1")
    p = _probabilities(input, "input", "for logits, use binary_cross_entropy_with_logits")
    losses = (truth - 1) * _floored((-p).log1p(), 1 - p) - truth * _floored(p.log(), p)
    return _weighted("binary_cross_entropy", losses, weight, reduction)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, exact for any logit. `pos_weight` scales the positive term."""
    name = "binary_cross_entropy_with_logits"
    truth = _matching(name, input, target)
    positive = truth if pos_weight is None else truth * _weight(name, pos_weight, truth)
    # -log(sigmoid(x)) is log(1 + exp(-x)), and -log(1 - sigmoid(x)) is log(1 + exp(x)).
    losses = times(positive, logaddexp(-input, 0)) + times(1 - truth, logaddexp(input, 0))
    return _weighted(name, losses, weight, reduction)


def kl_div(input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """`target * (log(target) - input)`, for log-probabilities `input`.

    The Kullback-Leibler divergence is `reduction="batchmean"`; "mean" also divides by the number of classes.
    """
    check_reduction(reduction, "batchmean")
    target = _matching("kl_div", input, target)
    p, log_p = (target.exp(), target) if log_target else (target, target.log())
    losses: Tensor = p * KEEP(log_p - input, (p != 0) | input.isnan())  # 0 * log(0) is 0
    if reduction == "batchmean":
        return losses.sum() / len(input) if input.ndim else losses
    return reduced(losses, reduction)


class Loss(Module):
    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__()
        check_reduction(reduction)
        self.reduction = reduction


class WeightedLoss(Loss):
    weight: Tensor | None

    def __init__(self, weight: Tensor | None = None, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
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

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction=reduction)
        self.delta = delta

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return huber_loss(input, target, self.reduction, self.delta)


class SmoothL1Loss(Loss):
    """`functional.smooth_l1_loss` as a module."""

    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__(reduction=reduction)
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
        self, weight: Tensor | None = None, *, reduction: str = "mean", pos_weight: Tensor | None = None
    ) -> None:
        super().__init__(weight, reduction=reduction)
        self.register_buffer("pos_weight", pos_weight)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(
            input, target, self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )


class KLDivLoss(Loss):
    """`functional.kl_div` as a module."""

    def __init__(self, *, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__()
        check_reduction(reduction, "batchmean")
        self.reduction, self.log_target = reduction, log_target

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return kl_div(input, target, reduction=self.reduction, log_target=self.log_target)
