"""Does dropout help, and at what rate? Train at several rates with several seeds, and weigh the gain against chance."""

from __future__ import annotations

import math
import os
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tinygrad_lite as tl

from .. import nn, optim
from ..datasets import DataError, Samples
from ..datasets.tables import split_off
from .presets import Setup
from .training import Run, fit

RATES = (0.1, 0.3, 0.5)
MOST_VALIDATION = 10_000


class Gain(NamedTuple):
    """How much dropout lowered the test error, and how far chance alone can move that (a 95% interval)."""

    size: float
    noise: float

    @classmethod
    def of(cls, without: Sequence[Run], with_dropout: Sequence[Run]) -> Gain:
        """Runs with the same seed are compared sample by sample. Other seeds and other samples would both differ."""
        from scipy.special import stdtrit  # Student's t

        gains = np.array([a.mistakes * 1.0 - b.mistakes for a, b in zip(without, with_dropout, strict=True)])
        margins = [
            stdtrit(len(means) - 1, 0.975) * means.std(ddof=1) / math.sqrt(len(means))
            for means in (gains.mean(0), gains.mean(1))
            if len(means) > 1
        ]
        # One sample more allows for errors coming in whole numbers, which matters in a small test set.
        return cls(float(gains.mean()), math.hypot(*margins) + 1 / gains.shape[1])

    @property
    def within_noise(self) -> bool:
        """Whether chance could explain it."""
        return abs(self.size) <= self.noise

    def __str__(self) -> str:
        points = f"{100 * abs(self.size):.2f} ± {100 * self.noise:.2f} points (95% interval)"
        if self.within_noise:
            return f"The {'setback' if self.size < 0 else 'gain'} of {points} is within the noise."
        return f"Dropout {'helps: it lowers' if self.size > 0 else 'hurts: it raises'} the test error by {points}."


def errors(runs: Sequence[Run], part: str) -> np.ndarray[Any, Any]:
    """Each run's last error on the part "train", "validation" or "test"."""
    return np.array([1 - getattr(run, part)[-1].accuracy for run in runs])


def _standing(runs: Sequence[Run]) -> tuple[bool, float, float]:
    """Lower is better. Only the validation samples count, and their loss settles a tie."""
    loss = float(np.mean([run.validation[-1].loss for run in runs]))
    return any(run.diverged for run in runs), round(float(errors(runs, "validation").mean()), 12), loss


@dataclass(repr=False)
class Study:
    """The runs without dropout and those at each rate, one for each seed. Print it for the table and the verdict."""

    without: list[Run]
    by_rate: dict[float, list[Run]]
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def rate(self) -> float:
        """The rate that did best on the validation samples."""
        return min(self.by_rate, key=lambda rate: _standing(self.by_rate[rate]))

    @property
    def gain(self) -> Gain:
        """What that rate gained on the test samples."""
        return Gain.of(self.without, self.by_rate[self.rate])

    @property
    def diverged(self) -> bool:
        """Whether a run that the gain rests on diverged."""
        return any(run.diverged for run in (*self.without, *self.by_rate[self.rate]))

    @property
    def verdict(self) -> str:
        """The answer, in words."""
        if self.diverged:
            return "Training diverged, so there is nothing to compare. Try a lower learning rate."
        error = _standing(self.by_rate[self.rate])[1]
        tied = sum(_standing(runs)[1] == error for runs in (self.without, *self.by_rate.values())) > 1
        lines = [f"On the validation samples, the best rate is {self.rate:g}." + " Its loss settled a tie." * tied]
        if _standing(self.without) <= _standing(self.by_rate[self.rate]):
            lines = [f"On the validation samples, no rate beat training without dropout. The nearest is {self.rate:g}."]
        before, after = (errors(runs, "test").mean() for runs in (self.without, self.by_rate[self.rate]))
        lines += [f"Test error: {before:.2%} without dropout, {after:.2%} at that rate.", str(self.gain)]
        if self.gain.within_noise:
            lines.append("This study does not show that dropout helps.")
        if len(self.without) == 1:
            lines.append("With one seed, the difference between seeds is not measured.")
        return "\n".join(lines)

    def __repr__(self) -> str:
        lines = [f"{'dropout':8}{'train error':>17}{'validation error':>19}{'test error':>19}"]
        for name, runs in {"none": self.without, **{f"{p:g}": runs for p, runs in self.by_rate.items()}}.items():
            cells = [_spread(errors(runs, part)) for part in ("train", "validation", "test")]
            lines.append(f"{name:8}{cells[0]:>17}{cells[1]:>19}{cells[2]:>19}")
            lines[-1] += "  diverged" * any(run.diverged for run in runs)
        if len(self.without) > 1:
            lines.append(f"Means over {len(self.without)} seeds, ± their standard deviation.")
        return "\n".join([*lines, "", self.verdict])

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `results.json`, `rates.png` and `curves.png`."""
        from . import report  # matplotlib takes a while to load

        folder = Path(folder).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        report.save_study(self, folder)


def _spread(values: np.ndarray[Any, Any]) -> str:
    return f"{values.mean():.2%}" + (f" ± {values.std(ddof=1):.2%}" if len(values) > 1 else "")


def compare(run: Callable[[float | None, int], Run], rates: Iterable[float], seeds: range, **settings: Any) -> Study:
    """`run(rate, seed)` for every pair, where the rate None stands for no dropout. The random state is put back."""
    rates, random_state = sorted(set(rates)), tl.get_rng_state()
    try:
        without = [run(None, seed) for seed in seeds]
        by_rate = {rate: [run(rate, seed) for seed in seeds] for rate in rates}
    finally:
        tl.set_rng_state(random_state)
    return Study(without, by_rate, settings | {"seeds": list(seeds)})


def held_out(data: Sequence[tl.Tensor], seed: int) -> tuple[Samples, Samples]:
    """The samples to train on, and a fifth for validation."""
    inputs, labels = data
    if len(labels) < 5:
        raise DataError(f"a study needs at least 5 training samples, to hold a fifth out; there are {len(labels)}")
    kept, taken = map(tl.tensor, split_off(labels.numpy(), min(1 / 5, MOST_VALIDATION / len(labels)), seed))
    return Samples(inputs[kept], labels[kept]), Samples(inputs[taken], labels[taken])


def _samples(name: str, pair: Sequence[Any]) -> Samples:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(f"study: {name} must be a pair (inputs, labels) of tensors or arrays")
    inputs, labels = (each.detach() if isinstance(each, tl.Tensor) else tl.tensor(np.asarray(each)) for each in pair)
    if labels.ndim != 1 or labels.is_floating_point() or not 0 < len(labels) == len(inputs) or labels.min() < 0:
        raise ValueError(
            f"study: {name} needs one class number, an integer from 0, for each of its {len(inputs)} inputs, "
            f"not {labels.dtype} labels of shape {labels.shape}"
        )
    if inputs.is_floating_point() and not isinstance(pair[0], tl.Tensor):  # NumPy's floats are float64
        inputs = inputs.to(tl.get_default_dtype())
    if not inputs.isfinite().all():
        raise ValueError(f"study: the inputs in {name} hold NaN or inf; fill the gaps first")
    return Samples(inputs, labels.long())


def study(
    make_model: Callable[[float], nn.Module],
    train: Sequence[Any],
    test: Sequence[Any],
    *,
    validation: Sequence[Any] | None = None,
    rates: Iterable[float] = RATES,
    seeds: int = 3,
    seed: int = 0,
    steps: int = 1000,
    batch_size: int = 64,
    lr: float = 1e-3,
    optimizer: Callable[..., optim.Optimizer] = optim.Adam,
    compiled: bool = False,
) -> Study:
    """Find out whether dropout helps a classifier, and at what rate.

    `make_model(p)` builds a new model that returns logits, with no dropout for `p=0`. Each set of samples is a pair
    (inputs, labels). Without `validation`, a fifth of `train` is held out. Each run takes `steps` steps of
    `optimizer(parameters, lr=lr)` on the cross-entropy, while the learning rate falls along half a cosine wave.
    """
    if isinstance(make_model, nn.Module):
        raise TypeError("study needs a new model for each run: give it a function, such as lambda p: Net(dropout=p)")
    rates = [float(rate) for rate in rates if rate != 0]
    if not rates or not all(0 < rate < 1 for rate in rates) or min(seeds, steps, batch_size) < 1:
        raise ValueError("study needs rates between 0 and 1, and positive counts of seeds, steps and batch_size")
    fitted, tested = _samples("train", train), _samples("test", test)
    fitted, checked = held_out(fitted, seed) if validation is None else (fitted, _samples("validation", validation))
    setup, used = Setup((), steps, batch_size, measurements=10), weakref.WeakSet[nn.Module]()

    def new_model(rate: float) -> nn.Module:
        if (model := make_model(rate)) in used:
            raise ValueError("study: make_model returned a model that is trained already; it must build a new one")
        used.add(model)
        return model

    def run(rate: float | None, seed: int) -> Run:
        return fit(
            lambda: new_model(rate or 0.0),
            lambda parameters: optimizer(parameters, lr=lr),
            setup,
            fitted,
            tested,
            checked,
            seed=seed,
            compiled=compiled,
            label=f"dropout {rate or 0:g}, seed {seed}",
        )

    name = getattr(optimizer, "__name__", repr(optimizer))
    return compare(run, rates, range(seed, seed + seeds), steps=steps, batch_size=batch_size, lr=lr, optimizer=name)
