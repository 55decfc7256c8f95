"""One run: build the network, train it, and measure it on the way."""

from __future__ import annotations

import math
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import tinygrad_lite as tl

from .. import nn, optim
from ..datasets import Splits
from ..nn import functional as F
from ..utils.data import DataLoader, RandomSampler, TensorDataset
from .presets import Setup

LABELS = {"without": "without dropout", "with": "with dropout", "mistake": "common mistake"}
CURVE_SAMPLES = 10_000  # before the end, the training curve is measured on at most so many
EVALUATION_BATCH = 1_000


class Score(NamedTuple):
    """The share of samples classed correctly, and the mean cross-entropy."""

    accuracy: float
    loss: float


@dataclass
class Run:
    """A trained network, and its scores after each of `steps`."""

    model: nn.Module
    steps: list[int] = field(default_factory=list)
    train: list[Score] = field(default_factory=list)
    test: list[Score] = field(default_factory=list)
    validation: list[Score] = field(default_factory=list)  # only in a study
    mistakes: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, bool))  # for each test sample, at the end

    @property
    def diverged(self) -> bool:
        """Whether the training loss ended as NaN or inf."""
        return not math.isfinite(self.train[-1].loss)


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
    widths, p = (setup.inputs, *setup.hidden, setup.classes), setup.input_p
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


def _examine(model: nn.Module, samples: Sequence[tl.Tensor]) -> tuple[Score, NDArray[np.bool_]]:
    """The score, and which samples the model gets wrong."""
    modes, mistakes, loss = [(module, module.training) for module in model.modules()], [], 0.0
    model.eval()
    try:
        with tl.no_grad():
            for inputs, labels in zip(*[tensor.split(EVALUATION_BATCH) for tensor in samples], strict=True):
                logits = model(inputs)
                loss += F.cross_entropy(logits, labels, reduction="sum").item()
                mistakes.append(logits.argmax(1) != labels)
    finally:
        for module, mode in modes:
            module.training = mode
    wrong = tl.cat(mistakes).numpy()
    return Score(float((~wrong).mean()), loss / len(wrong)), wrong


def evaluate(model: nn.Module, digits: Sequence[tl.Tensor]) -> Score:
    """Score a model on digits, or any pair of inputs and labels, in evaluation mode. Its mode is put back."""
    return _examine(model, digits)[0]


def _training_step(setup: Setup, model: nn.Module, optimizer: optim.Optimizer) -> Callable[..., Any]:
    hidden_weights = [layer.weight for layer in model.children() if isinstance(layer, nn.Linear)][:-1]
    smoothing, max_norm = setup.label_smoothing, setup.max_norm

    def step(inputs: tl.Tensor, labels: tl.Tensor) -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(inputs), labels, label_smoothing=smoothing).backward()
        optimizer.step()
        if max_norm is not None:
            for weight in hidden_weights:
                nn.utils.max_norm_(weight, max_norm)

    return step


def fit(
    make_model: Callable[[], nn.Module],
    make_optimizer: Callable[[Iterable[tl.Tensor]], optim.Optimizer],
    setup: Setup,
    train: Sequence[tl.Tensor],
    test: Sequence[tl.Tensor],
    validation: Sequence[tl.Tensor] | None,
    *,
    seed: int,
    compiled: bool,
    label: str,
) -> Run:
    """Train any classifier for `setup.steps` steps. The seed alone fixes the first weights and the batches."""
    tl.manual_seed(seed)
    # The batches get a generator of their own, which the masks do not move.
    shuffler = tl.Generator().manual_seed(int(tl.randint(2**62, ())))
    run, steps = Run(make_model()), setup.steps
    if not run.model.training:  # as pretrained models often come
        run.model.train()
    dataset, stride = TensorDataset(*train), math.ceil(len(train[1]) / CURVE_SAMPLES)
    sample = [tensor[::stride].clone() for tensor in train]
    order = RandomSampler(dataset, setup.replacement, steps * setup.batch_size, shuffler)

    optimizer = make_optimizer(run.model.parameters())
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, steps) if setup.cosine else None
    step = _training_step(setup, run.model, optimizer)
    step = tl.compile(step) if compiled else step

    every = math.ceil(steps / setup.measurements)
    batches = DataLoader[Any](dataset, setup.batch_size, sampler=order)
    with tqdm(batches, f"{label:15}", unit="step", mininterval=0.5, disable=None) as progress:  # only on a terminal
        for done, (inputs, labels) in enumerate(progress, 1):
            step(inputs, labels)
            if schedule is not None:
                schedule.step()
            if done % every == 0 or done == steps:
                run.steps.append(done)
                run.train.append(evaluate(run.model, train if done == steps else sample))
                score, run.mistakes = _examine(run.model, test)
                run.test.append(score)
                run.validation += [] if validation is None else [evaluate(run.model, validation)]
                standing = f"accuracy: train {run.train[-1].accuracy:.1%}, test {score.accuracy:.1%}"
                progress.set_postfix_str(standing)
        if progress.disable:  # a log gets one line
            print(f"{label}: {standing}", file=sys.stderr)
    run.model.zero_grad()  # a study keeps many models
    return run


def train_network(
    setup: Setup,
    variant: str,
    train: Sequence[tl.Tensor],
    test: Sequence[tl.Tensor],
    validation: Sequence[tl.Tensor] | None,
    *,
    seed: int,
    compiled: bool,
) -> Run:
    """`fit` the setup's own network, with SGD."""
    label = (
        LABELS[variant] if validation is None else f"dropout {0 if variant == 'without' else setup.p:g}, seed {seed}"
    )
    return fit(
        lambda: network(setup, variant),
        lambda parameters: optim.SGD(parameters, lr=setup.lr, momentum=setup.momentum),
        replace(setup, steps=setup.length(variant, len(train[1]))),
        train,
        test,
        validation,
        seed=seed,
        compiled=compiled,
        label=label,
    )


def train(setup: Setup, data: Splits, variant: str = "with", seed: int = 0, compiled: bool = False) -> Run:
    """Train one variant on digits: "without", "with" or "mistake"."""
    digits = data.train.rows(0, setup.train_size)
    return train_network(setup, variant, digits, data.test, None, seed=seed, compiled=compiled)
