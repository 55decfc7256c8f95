"""The settings of an experiment, and the three that have names."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Setup:
    """A ReLU network, and how to train it with SGD."""

    hidden: tuple[int, ...]
    steps: int
    batch_size: int = 100
    train_size: int | None = None  # use only the first so many training digits
    epochs: int | None = None  # stop sooner than `steps` on a small training set
    replacement: bool = False  # draw batches with replacement, not epoch by epoch

    p: float = 0.5  # the share of hidden units dropped
    input_p: float = 0.2  # the share of inputs dropped
    mask: str = "bernoulli"
    scale: str = "train"

    lr: float = 0.05
    momentum: float = 0.9
    cosine: bool = True  # let the learning rate fall to 0 along half a cosine wave
    init_std: float | None = None  # normal weights and zero biases, in place of nn.Linear's own
    max_norm: float | None = None  # the limit on the length of each hidden unit's incoming weights
    label_smoothing: float = 0.0

    steps_without: int | None = None  # stop the run without dropout sooner, since it has learnt all it can
    with_mistake: bool = False  # add a run with a mask that is inverted and not rescaled
    measurements: int = 20  # points on each curve

    inputs: int = 784
    classes: int = 10

    def length(self, variant: str, train_size: int) -> int:
        """The number of steps of one run."""
        steps = self.steps
        if self.epochs is not None:
            steps = min(steps, math.ceil(self.epochs * train_size / self.batch_size))
        return min(steps, self.steps_without or steps) if variant == "without" else steps


FOR_TABLES = Setup(hidden=(128, 128), steps=3_000, batch_size=64, epochs=200, input_p=0.0, lr=0.02, measurements=10)
PRESETS = {
    # 200 epochs of the 1,000 digits in the package, or 30 of all 60,000.
    "quick": Setup(hidden=(256, 256), steps=18_000, epochs=200),
    "small": Setup(
        hidden=(50,),
        steps=6_000,
        train_size=300,
        replacement=True,
        p=0.3,
        input_p=0.0,
        mask="exact",
        lr=0.01,
        momentum=0.0,
        cosine=False,
        init_std=0.01,
        with_mistake=True,
    ),
    # The network of Srivastava et al. (2014). scripts/tune_paper.py compares settings on held-out digits.
    "paper": Setup(
        hidden=(1024, 1024, 1024),
        steps=60_000,
        batch_size=200,
        lr=0.1,
        max_norm=2.0,
        steps_without=6_000,
        measurements=12,
    ),
}
