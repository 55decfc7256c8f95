"""Losses for choosing one of several classes: cross-entropy and negative log-likelihood."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..engine.dispatch import apply, as_operand
from ..engine.dtypes import int64
from ..engine.errors import DTypeError, OutOfRangeError, ShapeError
from ..engine.graph import Node
from ..engine.op import Op, Value
from ..engine.primitives import CAST, KEEP, RESHAPE, SUM
from ..engine.tensor import Tensor
from ..engine.unused import PASSES_USES
from ..ops.arguments import need_float
from ..ops.checks import REQUIRE
from ..ops.create import as_tensor
from ..ops.index import positions
from ..ops.reduce import LOG_SOFTMAX, SOFTMAX
from .losses import WeightedLoss, reduced, times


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


def _how_many(counted: Value, like: Value) -> Value:
    """At least 1, so that the mean of no rows is 0."""
    count = SUM(CAST(counted, dtype=like.dtype), dims=(-1,), keepdim=False)
    return count + (count == 0)


def _cross_entropy(logits: Value, labels: Value, ignore_index: int) -> Value:
    classes, counted = logits.shape[-1], labels != ignore_index
    chosen = ONE_HOT(_checked(labels, classes, ignore_index), classes=classes)
    if 0 <= ignore_index < classes:
        chosen = chosen & _column(counted)
    total = SUM(KEEP(LOG_SOFTMAX(logits, dims=(-1,)), chosen), dims=(-2, -1), keepdim=False)
    return (0 - total) / _how_many(counted, logits)


def _cross_entropy_rule(g: Value, out: Value, logits: Value, labels: Value, ignore_index: int) -> Value:
    counted = labels != ignore_index
    error = SOFTMAX(logits, dims=(-1,)) - ONE_HOT(labels, classes=logits.shape[-1])
    return KEEP(error * (g / _how_many(counted, logits)), _column(counted))


# The usual case (rows of logits, a label each, the mean) as one op: for speed, and so that a picture shows
# one box whose gradient is the familiar "probabilities minus truth".
CROSS_ENTROPY = Op("cross_entropy", _cross_entropy, (_cross_entropy_rule, None), promotes=(0, 1), composed=True)


def _must_know_unused_rows(maker: Node | None) -> bool:
    """Whether the logits come from ops that could turn an ignored row's zero gradient into NaN (see unused.py)."""
    while maker is not None and maker.op.is_view:
        maker = maker.parents[0]
    return maker is not None and maker.op.kind in PASSES_USES


def _classes_last(name: str, input: Tensor, weight: Tensor | None) -> Tensor:
    need_float(name, input)
    if input.ndim == 0:
        raise ShapeError(f"{name} takes scores of shape (batch, classes, ...) or (classes,), not a single number")
    scores = input.movedim(1, -1) if input.ndim > 2 else input
    if weight is not None and weight.shape != scores.shape[-1:]:
        raise ShapeError(f"{name}: {scores.shape[-1]} classes need one weight each, not shape {weight.shape}")
    return scores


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


def _nll(
    log_probs: Tensor, labels: Tensor, weight: Tensor | None, ignore_index: int, reduction: str, smoothing: float = 0
) -> Tensor:
    classes, counted = log_probs.shape[-1], labels != ignore_index
    safe = KEEP(_checked(labels, classes, ignore_index), counted)
    losses = -log_probs.gather(-1, safe.unsqueeze(-1)).squeeze(-1)
    shares = KEEP(log_probs.new_ones(()) if weight is None else weight[safe[None]][0], counted)
    if weight is not None:
        losses = times(shares, losses)
    if smoothing:
        spread = -(log_probs if weight is None else times(weight, log_probs)).mean(-1)
        losses = spread if smoothing == 1 else (1 - smoothing) * losses + smoothing * spread
    losses = KEEP(losses, counted)
    if reduction != "mean":
        return reduced(losses, reduction)
    total: Tensor = shares.sum()
    return reduced(losses, "sum") / (total + total.eq(0))  # if nothing counts, the mean is 0


def _widened(function: Any, input: Tensor, *args: Any, **options: Any) -> Tensor:
    """float16 cannot count or sum a large batch."""
    return function(input.float(), *args, **options).half()  # type: ignore[no-any-return]


def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """Minus the log-probability that `input` gives to each label. Labels equal to `ignore_index` do not count."""
    scores = _classes_last("nll_loss", input, weight)
    if input.dtype.itemsize == 2:
        return _widened(nll_loss, input, target, weight, ignore_index=ignore_index, reduction=reduction)
    labels = _labels("nll_loss", input, scores, as_tensor(target))
    return _nll(scores, labels, None if weight is None else as_operand(weight, input.dtype), ignore_index, reduction)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`nll_loss` of the log-softmax of logits. The target holds labels, or probabilities in the input's shape."""
    logits = _classes_last("cross_entropy", input, weight)
    target, classes = target if isinstance(target, Tensor) else as_tensor(target), logits.shape[-1]
    if classes < 2:
        raise ShapeError(
            f"cross_entropy: logits of shape {input.shape} have {classes} class, so the loss would always be 0. "
            "Give each class a logit, or use binary_cross_entropy_with_logits"
        )
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"cross_entropy: label_smoothing must lie between 0 and 1, not {label_smoothing}")
    if input.dtype.itemsize == 2:
        options = {"ignore_index": ignore_index, "reduction": reduction, "label_smoothing": label_smoothing}
        return _widened(cross_entropy, input, target, weight, **options)
    weight = None if weight is None else as_operand(weight, input.dtype)
    if target.dtype.kind == "f" and target.shape == input.shape:
        if ignore_index >= 0:
            raise ValueError("cross_entropy: ignore_index needs class labels, not probabilities")
        shares = _classes_last("cross_entropy", target, None)
        shares = shares * (1 - label_smoothing) + label_smoothing / classes if label_smoothing else shares
        shares = shares if weight is None else shares * weight
        return reduced(-times(shares, logits.log_softmax(-1)).sum(-1), reduction)
    labels = _labels("cross_entropy", input, logits, target)
    if logits.ndim != 2 or weight is not None or label_smoothing or reduction != "mean":
        return _nll(logits.log_softmax(-1), labels, weight, ignore_index, reduction, label_smoothing)
    if _must_know_unused_rows(logits._node):
        logits = KEEP(logits, _column(labels != ignore_index))
    return apply(CROSS_ENTROPY, logits, labels, ignore_index=ignore_index)


class NLLLoss(WeightedLoss):
    """`functional.nll_loss` as a module."""

    def __init__(self, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean") -> None:
        super().__init__(weight, reduction=reduction)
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
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(weight, reduction=reduction)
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
