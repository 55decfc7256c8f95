"""Compare dropout's three masks and two scalings over several seeds, on the digits that come with the package."""

import argparse
import statistics
from dataclasses import replace
from typing import Any

import matplotlib.pyplot as plt

from tinygrad_lite import datasets, experiments

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, default=5)
parser.add_argument("--steps", type=int, default=2000)
parser.add_argument("--out", default="dropout_masks.png")
args = parser.parse_args()

# A Gaussian mask has mean 1, so it has no second scaling.
KINDS: dict[str, dict[str, Any]] = {
    "no dropout": {"p": 0.0, "input_p": 0.0},
    "bernoulli, scale=train": {"mask": "bernoulli", "scale": "train"},
    "bernoulli, scale=eval": {"mask": "bernoulli", "scale": "eval"},
    "exact, scale=train": {"mask": "exact", "scale": "train"},
    "exact, scale=eval": {"mask": "exact", "scale": "eval"},
    "gaussian": {"mask": "gaussian"},
}
data = datasets.sample_digits()
figure, axes = plt.subplots(figsize=(7, 3.5), layout="constrained")

for name, changes in KINDS.items():
    setup = replace(experiments.PRESETS["quick"], steps=args.steps, epochs=None, measurements=1, **changes)
    runs = [experiments.train(setup, data, seed=seed, compiled=True) for seed in range(args.seeds)]
    errors = [100 * (1 - run.test[-1].accuracy) for run in runs]
    print(f"{name:22}  test error {statistics.mean(errors):5.2f}% (from {min(errors):.2f} to {max(errors):.2f})")
    axes.scatter(errors, [name] * len(errors), color="tab:blue", alpha=0.5)
    axes.scatter(statistics.mean(errors), name, color="black", marker="|", s=300)

axes.set(xlabel="test error (%): each seed, and the mean", ylim=(len(KINDS) - 0.5, -0.5))
axes.grid(axis="x", alpha=0.3)
figure.savefig(args.out)
print("wrote", args.out)
