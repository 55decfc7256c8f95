"""Losses for choosing one of several classes: cross-entropy and negative log-likelihood."""

from __future__ import annotations

from typing import Any, Unpack

import numpy as np

from ..engine.dispatch import apply
from ..engine.dtypes import float16, int64
from ..engine.errors import DTypeError, OutOfRangeError, ShapeError
from ..engine.op import Kind, Op, Value, named
from ..engine.pieces import piece
from ..engine.primitives import CAST, KEEP, RESHAPE, SUM, with_rank
from ..engine.promotion import as_operand
from ..engine.tensor import Tensor
from ..ops.arguments import need_float
from ..ops.checks import REQUIRE
from ..ops.create import as_tensor
from ..ops.functions import EXP
from ..ops.index import TAKE, positions
from ..ops.reduce import LOG_SOFTMAX, MEAN, SOFTMAX
from .losses import OldReduction, Reduction, WeightedLoss, chosen_reduction, reduced, times


def _checked(labels: Value, classes: int, ignore_index: int | None) -> Value:
    ok = (labels >= 0) & (labels < classes)
    ok = ok if ignore_index is None else ok | (labels == ignore_index)
    message = f"label {{}} is out of bounds: with {classes} classes, labels go from 0 to {classes - 1}"
    return REQUIRE(labels, ok, message=message, error=OutOfRangeError)


def _column(labels: Value) -> Value:
    return RESHAPE(labels, shape=(*labels.shape, 1))


def _one_hot(labels: Value, classes: int) -> Value:
    return _column(labels) == (positions(classes) if isinstance(labels, Tensor) else np.arange(classes))


ONE_HOT = Op("one_hot", _one_hot, formula="one_hot({0})", composed=True)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """For each label, a row with 1 at that position. By default the largest label sets the rows' length."""
    if tensor.dtype.kind not in "iu":
        raise DTypeError(f"one_hot needs integer labels, not {tensor.dtype}; use .long()")
    labels = tensor.long()
    classes = int(labels.max()) + 1 if num_classes == -1 else num_classes
    return apply(ONE_HOT, _checked(labels, classes, None), classes=classes).long()


def _pick(x: Value, labels: Value) -> Value:
    if isinstance(x, Tensor):  # for the compiler, which does this in the loop that makes the row
        return SUM(KEEP(x, ONE_HOT(labels, classes=x.shape[-1])), dims=(-1,), keepdim=False)
    return x.reshape(-1, x.shape[-1])[np.arange(labels.size), labels.reshape(-1)].reshape(labels.shape)


# From each row, the element at its label.
PICK = Op(
    "pick",
    _pick,
    (lambda g, out, x, labels: KEEP(_column(g), ONE_HOT(labels, classes=x.shape[-1])),),
    Kind.LINEAR,
    promotes=(0, 1),
    selects=True,
    composed=True,
    batch=lambda op, size, x, labels: op(x, labels),
)


def _sum_of_all(x: Value, apart: int = 0) -> Value:
    """Of all but the first `apart` dimensions."""
    return SUM(x, dims=tuple(range(apart - x.ndim, 0)), keepdim=False)


def _how_many(labels: Value, counted: Value, weight: tuple[Value, ...], like: Value, apart: int = 0) -> Value:
    """What the mean divides by: the rows that count, by their weights. It is 1 if none does, so that the mean is 0."""
    if not weight and isinstance(counted, np.ndarray):  # the same in one call
        return like.dtype.type(np.count_nonzero(counted) or 1)
    shares = KEEP(TAKE(weight[0], KEEP(labels, counted)), counted) if weight else CAST(counted, dtype=like.dtype)
    total = _sum_of_all(shares, apart)
    return total + (total == 0)


def _nll(
    log_probs: Value, labels: Value, *weight: Value, ignore_index: int, reduction: str = "mean", smoothing: float = 0
) -> Value:
    labels, counted = _checked(labels, log_probs.shape[-1], ignore_index), labels != ignore_index
    safe = KEEP(labels, counted)
    logs = PICK(log_probs, safe)
    if reduction == "mean":  # dividing first, since the sum may overflow where the mean does not
        total = _how_many(labels, counted, weight, log_probs)
        weight = tuple([each / total for each in weight])
    logs = times(TAKE(weight[0], safe), logs) if weight else logs
    if smoothing:
        spread = MEAN(times(weight[0], log_probs) if weight else log_probs, dims=(-1,), keepdim=False)
        logs = spread if smoothing == 1 else (1 - smoothing) * logs + smoothing * spread
    losses = KEEP(0 - logs, counted)
    return (
        losses if reduction == "none" else _sum_of_all(losses / total if reduction == "mean" and not weight else losses)
    )


def _cross_entropy(logits: Value, *rest: Value, **options: Any) -> tuple[Value, Value]:
    log_probs = LOG_SOFTMAX(logits, dims=(-1,))
    return _nll(log_probs, *rest, **options), log_probs


def _cross_entropy_rule(
    g: Value,
    out: Value,
    logits: Value,
    labels: Value,
    *weight: Value,
    ignore_index: int,
    reduction: str = "mean",
    smoothing: float = 0,
    kept: Value = None,
) -> list[Value]:
    """Probabilities minus truth."""
    classes, counted = logits.shape[-1], labels != ignore_index
    p = SOFTMAX(logits, dims=(-1,)) if kept is None else EXP(kept)
    truth = ONE_HOT(labels, classes=classes)
    if smoothing:
        truth = named("truth", CAST(truth, dtype=logits.dtype) * (1 - smoothing) + smoothing / classes)
    if weight:
        truth = named("weighted", truth * weight[0])
        p = p * SUM(truth, dims=(-1,), keepdim=True)
    share = g / _how_many(labels, counted, weight, logits) if reduction == "mean" else g
    p = (p - truth) * share  # under the old name, which frees an array as large as the logits
    return [KEEP(p, _column(counted))]


def _batch_of_losses(
    op: Op, size: int, logits: Value, labels: Value, *weight: Value, reduction: str = "mean", **options: Any
) -> Value:
    """For `vmap`, in which each example has a mean of its own."""
    run = op.forward if logits.requires_grad else op  # the op's rule is for one loss, so several go step by step
    losses = run(logits, labels, *weight, reduction="none", **options)
    if reduction == "mean":
        counts = _how_many(labels, labels != options["ignore_index"], weight, logits, apart=1)
        losses = losses / with_rank(counts, losses.ndim)
    return _sum_of_all(losses, apart=1)


# Rows of logits, a label for each, and perhaps a constant weight for each class. The result is the mean or the sum.
CROSS_ENTROPY = Op(
    "cross_entropy",
    lambda *inputs, **options: _cross_entropy(*inputs, **options)[0],
    joint_rule=_cross_entropy_rule,
    keeping=_cross_entropy,
    counts=lambda logits, labels, *weight, ignore_index, **options: _column(labels != ignore_index),
    promotes=(0, 1),
    composed=True,
    samples=2,
    batch=_batch_of_losses,
)


def _classes_last(name: str, input: Tensor, weight: Tensor | None) -> Tensor:
    need_float(name, input)
    if input.ndim == 0:
        raise ShapeError(f"{name} takes scores of shape (batch, classes, ...) or (classes,), not a single number")
    scores = input.movedim(1, -1) if input.ndim > 2 else input
    if weight is not None and weight.shape != scores.shape[-1:]:
        raise ShapeError(f"{name}: {scores.shape[-1]} classes need one weight each, not shape {weight.shape}")
    return scores.float() if scores.dtype == float16 else scores  # which cannot count or sum a large batch


def _rounded(loss: Tensor, input: Tensor) -> Tensor:
    return loss.half() if input.dtype == float16 else loss


def _labels(name: str, input: Tensor, scores: Tensor, target: Tensor) -> Tensor:
    if target.dtype.kind not in "iu":
        raise DTypeError(
            f"{name}: class labels must be integers, but the target is {target.dtype} {target.shape} for an input "
            f"of shape {input.shape}; use .long()"
        )
    if input.ndim == 1 and target.shape == (1,):
        target = target.reshape(())
    if target.shape != scores.shape[:-1]:
        raise ShapeError(
            f"{name}: an input of shape {input.shape} has its classes in dim {min(input.ndim - 1, 1)} and needs "
            f"labels of shape {scores.shape[:-1]}, not {target.shape}. For sequences, pass logits.flatten(0, 1) "
            "and labels.flatten(); for a column of labels, .squeeze(1); for one-hot rows, .float()"
        )
    return as_operand(target, int64)


@piece
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    **old: Unpack[OldReduction],
) -> Tensor:
    """Minus the log-probability that `input` gives to each label. Labels equal to `ignore_index` do not count."""
    scores, how = _classes_last("nll_loss", input, weight), chosen_reduction(reduction, old)
    labels = _labels("nll_loss", input, scores, as_tensor(target))
    weights = [] if weight is None else [as_operand(weight, scores.dtype)]
    return _rounded(_nll(scores, labels, *weights, ignore_index=ignore_index, reduction=how), input)


@piece
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    **old: Unpack[OldReduction],
) -> Tensor:
    """`nll_loss` of the log-softmax of logits. The target holds labels, or probabilities in the input's shape."""
    logits, how = _classes_last("cross_entropy", input, weight), chosen_reduction(reduction, old)
    target, classes = target if isinstance(target, Tensor) else as_tensor(target), logits.shape[-1]
    if classes < 2:
        raise ShapeError(
            f"cross_entropy: logits of shape {input.shape} have {classes} class, so the loss would always be 0. "
            "Give each class a logit, or use binary_cross_entropy_with_logits"
        )
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"cross_entropy: label_smoothing must lie between 0 and 1, not {label_smoothing}")
    weights = [] if weight is None else [as_operand(weight, logits.dtype)]
    if target.dtype.kind == "f" and target.shape == input.shape:
        if ignore_index >= 0:
            raise ValueError("cross_entropy: ignore_index needs class labels, not probabilities")
        shares = _classes_last("cross_entropy", target, None)
        shares = shares * (1 - label_smoothing) + label_smoothing / classes if label_smoothing else shares
        terms = times(shares * weights[0] if weights else shares, logits.log_softmax(-1))
        return _rounded(reduced(-terms.sum(-1), how), input)
    inputs = logits, _labels("cross_entropy", input, logits, target), *weights
    options: dict[str, Any] = {"ignore_index": ignore_index}
    if how != "mean" or label_smoothing:
        options |= {"reduction": how, "smoothing": float(label_smoothing)}
    # Step by step, a row whose own loss is left out later stays out, and the weights get a gradient.
    if how == "none" or (weights and weights[0].requires_grad):
        return _rounded(CROSS_ENTROPY.forward(*inputs, **options), input)
    return _rounded(apply(CROSS_ENTROPY, *inputs, **options), input)


class NLLLoss(WeightedLoss):
    """`functional.nll_loss` as a module."""

    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        ignore_index: int = -100,
        reduction: Reduction = "mean",
        **old: Unpack[OldReduction],
    ) -> None:
        super().__init__(weight, reduction=reduction, **old)
        self.ignore_index = ignore_index

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return nll_loss(input, target, self.weight, ignore_index=self.ignore_index, reduction=self.reduction)


class CrossEntropyLoss(WeightedLoss):
    """`functional.cross_entropy` as a module."""

    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        ignore_index: int = -100,
        reduction: Reduction = "mean",
        label_smoothing: float = 0.0,
        **old: Unpack[OldReduction],
    ) -> None:
        super().__init__(weight, reduction=reduction, **old)
        self.ignore_index, self.label_smoothing = ignore_index, label_smoothing

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )
