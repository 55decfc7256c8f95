"""One run: build the network, train it, and measure it on the way."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tqdm import tqdm

import tinygrad_lite as tl

from .. import nn, optim
from ..datasets import Digits, Splits
from ..nn import functional as F
from ..utils.data import DataLoader, RandomSampler, TensorDataset
from .presets import Setup

LABELS = {"without": "without dropout", "with": "with dropout", "mistake": "common mistake"}
CURVE_DIGITS = 10_000  # before the end, the training curve is measured on at most so many
EVALUATION_BATCH = 1_000


class Score(NamedTuple):
    """The share of digits read correctly, and the mean cross-entropy."""

    accuracy: float
    loss: float


@dataclass
class Run:
    """A trained network, and its scores after each of `steps`."""

    model: nn.Module
    steps: list[int] = field(default_factory=list)
    train: list[Score] = field(default_factory=list)
    test: list[Score] = field(default_factory=list)


class MistakenDropout(nn.Module):
    """Dropout with two common slips: `p` is taken for the share to keep, and nothing is ever rescaled."""

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p

    def forward(self, x: tl.Tensor) -> tl.Tensor:
        return F.dropout(x, 1 - self.p, mask="exact", scale="eval") if self.training else x


def network(setup: Setup, variant: str = "with") -> nn.Module:
    """The layers. Dropout has no weights, so one seed gives every variant the same start."""
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    widths, p = (784, *setup.hidden, 10), setup.input_p
    for number in range(1, len(widths)):
        if number > 1:
            layers[f"relu{number - 1}"], p = nn.ReLU(), setup.p
        if p > 0 and variant != "without":
            dropout = nn.Dropout(p, mask=setup.mask, scale=setup.scale)
            layers[f"dropout{number - 1}"] = MistakenDropout(p) if variant == "mistake" else dropout
        layers[f"linear{number}"] = linear = nn.Linear(widths[number - 1], widths[number])
        if setup.init_std is not None and linear.bias is not None:
            nn.init.normal_(linear.weight, std=setup.init_std)
            nn.init.zeros_(linear.bias)
    return nn.Sequential(layers)


def evaluate(model: nn.Module, digits: Digits) -> Score:
    """Score a model in evaluation mode, and put its mode back."""
    was_training, correct, loss = model.training, 0, 0.0
    model.eval()
    with tl.no_grad():
        for images, labels in zip(*[tensor.split(EVALUATION_BATCH) for tensor in digits], strict=True):
            logits = model(images)
            correct += (logits.argmax(1) == labels).sum().item()
            loss += F.cross_entropy(logits, labels, reduction="sum").item()
    model.train(was_training)
    return Score(correct / len(digits.labels), loss / len(digits.labels))


def _training_step(setup: Setup, model: nn.Module, optimizer: optim.Optimizer) -> Callable[..., Any]:
    hidden_weights = [layer.weight for layer in model.children() if isinstance(layer, nn.Linear)][:-1]
    smoothing, max_norm = setup.label_smoothing, setup.max_norm

    def step(images: tl.Tensor, labels: tl.Tensor) -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(images), labels, label_smoothing=smoothing).backward()
        optimizer.step()
        if max_norm is not None:
            for weight in hidden_weights:
                nn.utils.max_norm_(weight, max_norm)

    return step


def train(setup: Setup, data: Splits, variant: str = "with", seed: int = 0, compiled: bool = False) -> Run:
    """Train one variant: "without", "with" or "mistake". The seed alone fixes the first weights and the batches."""
    tl.manual_seed(seed)
    # The batches get a generator of their own, which the masks do not move.
    shuffler = tl.Generator().manual_seed(tl.randint(2**62, ()).item())
    run = Run(network(setup, variant))
    digits = data.train.rows(0, setup.train_size)
    dataset, sample = TensorDataset(*digits), digits.rows(0, CURVE_DIGITS)
    steps = setup.length(variant, len(dataset))
    order = RandomSampler(dataset, setup.replacement, steps * setup.batch_size, shuffler)

    optimizer = optim.SGD(run.model.parameters(), lr=setup.lr, momentum=setup.momentum)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, steps) if setup.cosine else None
    step = _training_step(setup, run.model, optimizer)
    step = tl.compile(step) if compiled else step

    every = math.ceil(steps / setup.measurements)
    batches = DataLoader[Any](dataset, setup.batch_size, sampler=order)
    with tqdm(batches, f"{LABELS[variant]:15}", unit="step", mininterval=0.5) as progress:
        for done, (images, labels) in enumerate(progress, 1):
            step(images, labels)
            if schedule is not None:
                schedule.step()
            if done % every == 0 or done == steps:
                run.steps.append(done)
                run.train.append(evaluate(run.model, digits if done == steps else sample))
                run.test.append(evaluate(run.model, data.test))
                progress.set_postfix_str(f"train {run.train[-1].accuracy:.1%}, test {run.test[-1].accuracy:.1%}")
    return run
