"""What an experiment leaves behind: a table, the numbers, the curves and the graph."""

from __future__ import annotations

import json
import math
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from .. import nn, viz
from ..datasets import Digits
from ..nn import functional as F
from ..viz.picture import RendererMissing
from .training import LABELS, Run

COLOURS = {"without": "#d55e00", "with": "#0072b2", "mistake": "#777777"}


def table(runs: dict[str, Run]) -> str:
    """The last scores of each run, and what dropout changed."""
    lines = [f"{'':15}  train accuracy  test accuracy  test loss"]
    for variant, run in runs.items():
        train, test = run.train[-1], run.test[-1]
        lines.append(f"{LABELS[variant]:15}  {train.accuracy:14.2%}  {test.accuracy:13.2%}  {test.loss:9.3f}")
    before, after = (1 - runs[variant].test[-1].accuracy for variant in ("without", "with"))
    lines += ["", f"Test error: {before:.2%} without dropout, {after:.2%} with it."]
    if "mistake" in runs:
        lines.append("The common mistake keeps the share of units that it should drop, and never rescales.")
    lines += [
        f"The run labelled {LABELS[variant]!r} diverged: its loss is not finite. Try a lower --p."
        for variant, run in runs.items()
        if not math.isfinite(run.test[-1].loss)
    ]
    return "\n".join(lines)


def save_results(runs: dict[str, Run], path: Path) -> None:
    """Write the last scores as JSON. It has no NaN, so a loss that diverged is null."""
    results = {
        variant: {
            "train_accuracy": run.train[-1].accuracy,
            "test_accuracy": run.test[-1].accuracy,
            "test_loss": run.test[-1].loss if math.isfinite(run.test[-1].loss) else None,
        }
        for variant, run in runs.items()
    }
    path.write_text(json.dumps(results, indent=2) + "\n")


def save_curves(runs: dict[str, Run], path: Path) -> None:
    """Plot accuracy and loss side by side."""
    figure = Figure(figsize=(11, 4.4), layout="constrained")
    accuracy, loss = figure.subplots(1, 2)
    for variant, run in runs.items():
        for part, scores, line in (("test", run.test, "-"), ("train", run.train, "--")):
            style = {"color": COLOURS[variant], "linestyle": line, "marker": ".", "markevery": [-1]}
            accuracy.plot(run.steps, [score.accuracy for score in scores], label=f"{LABELS[variant]}, {part}", **style)
            loss.plot(run.steps, [score.loss for score in scores], **style)
    accuracy.yaxis.set_major_formatter(PercentFormatter(1))
    for axes, title in ((accuracy, "Accuracy"), (loss, "Loss (cross-entropy)")):
        axes.set(title=title, xlabel="training step")
        axes.set_xlim(left=0)
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(runs), frameon=False)
    figure.savefig(path, dpi=110)


def save_graph(model: nn.Module, digits: Digits, path: Path) -> Path:
    """Draw one forward and backward pass. Returns the file, which holds DOT if there is no renderer."""
    images, labels = digits
    picture = viz.draw(lambda: F.cross_entropy(model(images), labels), model=model)
    try:
        return picture.save(path)
    except RendererMissing as advice:
        print(f"Saving the graph as DOT, because {advice}")
        return picture.save(path.with_suffix(".dot"))
