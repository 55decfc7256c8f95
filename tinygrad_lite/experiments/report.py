"""What an experiment leaves behind: a table, the numbers, the curves and the graph."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from .. import nn, viz
from ..engine.tensor import Tensor
from ..nn import functional as F
from ..tree import tree_map
from ..viz.picture import RendererMissing
from .comparison import Gain, Study, errors
from .training import LABELS, Run

Variants = dict[str, list[Run]]  # for "without", "with" and perhaps "mistake": one run for each seed
COLOURS = {"without": "#d55e00", "with": "#0072b2", "mistake": "#777777"}


def table(runs: dict[str, Run]) -> str:
    """The last scores of each run, and what dropout changed."""
    lines = [f"{'':15}  train accuracy  test accuracy  test loss"]
    for variant, run in runs.items():
        train, test = run.train[-1], run.test[-1]
        lines.append(f"{LABELS[variant]:15}  {train.accuracy:14.2%}  {test.accuracy:13.2%}  {test.loss:9.3f}")
    before, after = (1 - runs[variant].test[-1].accuracy for variant in ("without", "with"))
    lines += ["", f"Test error: {before:.2%} without dropout, {after:.2%} with it."]
    if (gain := Gain.of([runs["without"]], [runs["with"]])).within_noise:
        lines.append(str(gain))
    if "mistake" in runs:
        lines.append("The common mistake keeps the share of units that it should drop, and never rescales.")
    lines += [
        f"The run labelled {LABELS[variant]!r} diverged: its loss is not finite. Try a lower --lr or --p."
        for variant, run in runs.items()
        if not math.isfinite(run.test[-1].loss)
    ]
    return "\n".join(lines)


def _curves(runs: Sequence[Run]) -> dict[str, Any]:
    """The steps, and the mean over the runs of each score after them."""
    curves: dict[str, Any] = {"steps": runs[0].steps}
    for part in ("train", "validation", "test") if runs[0].validation else ("train", "test"):
        accuracy, loss = np.mean([getattr(run, part) for run in runs], 0).T.tolist()
        curves |= {f"{part}_accuracy": accuracy, f"{part}_loss": loss}
    return curves


def _summary(runs: Sequence[Run]) -> dict[str, Any]:
    """The last scores, as means; each seed's test accuracy; and the curves."""
    curves, accuracies = _curves(runs), [run.test[-1].accuracy for run in runs]
    last = {name: values[-1] for name, values in curves.items() if name != "steps"}
    spread = float(np.std(accuracies, ddof=1)) if len(runs) > 1 else None
    return last | {"test_accuracy_std": spread, "test_accuracies": accuracies, "curves": curves}


def results(variants: Variants, settings: dict[str, Any]) -> dict[str, Any]:
    """What `results.json` says of each variant."""
    found = {}
    for variant, runs in variants.items():
        own = {"steps": runs[0].steps[-1]} | ({"p": 0.0, "input_p": 0.0} if variant == "without" else {})
        found[variant] = _summary(runs) | {"settings": settings | own}
    return found


def save_json(content: dict[str, Any], path: Path) -> None:
    """JSON has no NaN, so a loss that diverged is null."""
    content = tree_map(lambda value: None if isinstance(value, float) and not math.isfinite(value) else value, content)
    path.write_text(json.dumps(content, indent=2) + "\n")


def save_study(study: Study, folder: Path) -> None:
    """The numbers and both pictures. "with" stands for the rate that did best on the validation samples."""
    variants, gain = {"without": study.without, "with": study.by_rate[study.rate]}, study.gain
    findings = {
        "rate": study.rate,
        "gain": gain.size,
        "noise": gain.noise,
        "within_noise": gain.within_noise,
        "verdict": study.verdict,
        "rates": [{"p": p} | _summary(runs) for p, runs in study.by_rate.items()],
    }
    save_json(results(variants, study.settings | {"p": study.rate}) | {"study": findings}, folder / "results.json")
    save_curves(variants, folder / "curves.png")
    save_rates(study, folder / "rates.png")


def _tidy(axes: Axes) -> None:
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)


def save_rates(study: Study, path: Path) -> None:
    """Plot error against rate."""
    figure = Figure(figsize=(7.5, 4.8), layout="constrained")
    axes = figure.subplots()
    # The rate 0 is among the others if it drops inputs. Then no dropout at all lies to the left of it.
    none = -max(max(study.by_rate) / 4, 0.1) if 0 in study.by_rate else 0
    points = {none: study.without, **study.by_rate}
    for part, colour, shift in (("train", "#999999", 0), ("validation", "#009e73", -1), ("test", "#0072b2", 1)):
        found = np.array([errors(runs, part) for runs in points.values()])
        places = np.array(list(points)) + shift * (max(points) - none) / 150
        spread = found.std(1, ddof=1) if found.shape[1] > 1 else None
        axes.errorbar(places, found.mean(1), spread, color=colour, marker="o", capsize=3, label=part)
    axes.axvline(study.rate, color="black", linestyle=":", label="best rate on validation")
    axes.set_xticks(list(points), ["none", *[f"{rate:g}" for rate in study.by_rate]])
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    seeds = f" (mean ± standard deviation of {len(study.without)} seeds)" * (len(study.without) > 1)
    inputs = f" (and {study.settings['input_p']:g} on the input)" if study.settings.get("input_p") else ""
    axes.set(xlabel=f"dropout rate{inputs}", ylabel=f"error{seeds}")
    axes.set_title("Training diverged" if study.diverged else str(study.gain), fontsize=11)
    _tidy(axes)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=110)


def save_curves(variants: Variants, path: Path) -> None:
    """Plot accuracy and loss side by side, as means over the seeds."""
    figure = Figure(figsize=(11, 4.4), layout="constrained")
    accuracy, loss = figure.subplots(1, 2)
    for variant, runs in variants.items():
        curves = _curves(runs)
        for part, line in (("test", "-"), ("train", "--")):
            style = {"color": COLOURS[variant], "linestyle": line, "marker": ".", "markevery": [-1]}
            accuracy.plot(curves["steps"], curves[f"{part}_accuracy"], label=f"{LABELS[variant]}, {part}", **style)
            loss.plot(curves["steps"], curves[f"{part}_loss"], **style)
    accuracy.yaxis.set_major_formatter(PercentFormatter(1))
    for axes, title in ((accuracy, "Accuracy"), (loss, "Loss (cross-entropy)")):
        axes.set(title=title, xlabel="training step")
        axes.set_xlim(left=0)
        _tidy(axes)
    figure.legend(loc="outside lower center", ncols=len(variants), frameon=False)
    figure.savefig(path, dpi=110)


def save_graph(model: nn.Module, batch: Sequence[Tensor], path: Path, are_images: bool) -> Path:
    """Draw one forward and backward pass. Returns the file, which holds DOT if there is no renderer."""
    # The picture calls each tensor by the name of its variable.
    if are_images:
        images, labels = batch
        picture = viz.draw(lambda: F.cross_entropy(model(images), labels), model=model)
    else:
        rows, labels = batch
        picture = viz.draw(lambda: F.cross_entropy(model(rows), labels), model=model)
    try:
        return picture.save(path)
    except RendererMissing as advice:
        print(f"Saving the graph as DOT, because {advice}")
        return picture.save(path.with_suffix(".dot"))
