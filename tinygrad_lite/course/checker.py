"""`check`: try a stage of a student's engine, and say what is wrong with it."""

from __future__ import annotations

import html
import itertools
import re
import textwrap
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..viz import Picture
from .cases import Case, cases
from .slips import SLIPS, slip_in
from .trials import Trial, close, written

LIBRARIES = tuple(str(Path(file).parent) for file in (__file__, np.__file__))


@dataclass(repr=False)
class Verdict:
    """True if the stage passes. If not, it has the `finding` and, where known, the `slip` and the failing case."""

    stage: int
    finding: str = ""
    slip: str | None = None
    trial: Trial | None = None

    def __bool__(self) -> bool:
        return not self.finding

    @property
    def headline(self) -> str:
        return f"Stage {self.stage} passes." if self else f"Stage {self.stage} fails: {self.slip or self.finding}."

    @property
    def picture(self) -> Picture | None:
        """The graph of the smallest failing case."""
        return Picture(self.trial.dot(), self.trial.code) if self.trial else None

    def _sentences(self) -> list[str]:
        return [self.headline] + ([f"Here {self.finding}.", SLIPS[self.slip]] if self.slip else [])

    def __repr__(self) -> str:
        case = ["The smallest case that shows it:", textwrap.indent(self.trial.code(), "    ")] if self.trial else []
        return "\n".join(self._sentences() + case)

    def _repr_html_(self) -> str:
        first, *rest = [re.sub("`(.+?)`", r"<code>\1</code>", html.escape(each)) for each in self._sentences()]
        page = f"<p><b>{first}</b></p>" + "".join(f"<p>{each}</p>" for each in rest)
        if self.trial and (picture := self.picture):
            svg = picture._repr_svg_() or ""
            page += (
                f'<p>The smallest case that shows it:</p><div style="overflow-x:auto">{svg[svg.find("<svg") :]}</div>'
            )
            page += f"<pre>{html.escape(self.trial.code())}</pre>"
        return f'<div style="border-left:4px solid {"seagreen" if self else "firebrick"};padding-left:1em">{page}</div>'


def check(stage: int, work: dict[str, Any]) -> Verdict:
    """Check stage 1 to 5 of the course. `work` holds what the student has defined: in a notebook, `globals()`."""
    if stage not in range(1, 6):
        raise ValueError(f"the stages are 1 to 5, not {stage!r}")
    trials = (Trial(case, work, "Value" if stage == 1 else "Tensor") for case in cases(stage))
    for _, group in itertools.groupby(trials, lambda trial: (trial.case.topic, trial.case.lines[0][1] == "entropy")):
        if failed := [trial for trial in group if trial.wrong or trial.error]:
            # The very smallest may only crash, where the next has numbers that tell why.
            trial = next(filter(slip_in, failed), failed[0])
            return Verdict(stage, _difference(trial), slip_in(trial), trial)
    try:
        verdict = _steps(stage, work) if stage >= 4 else Verdict(stage)
        return _masks(work) if verdict and stage == 5 else verdict
    except Exception as error:
        return Verdict(stage, explained(error))


def explained(error: Exception) -> str:
    """An error, with the student's line that raised it."""
    frames = [each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith(LIBRARIES)]
    frame = next((each for each in reversed(frames) if each.filename != "<string>"), None)
    if frame and isinstance(error, NotImplementedError):
        return f"`{frame.name}` is not written yet"
    return (
        f"`{frame.line or frame.name}` raised " if frame else ""
    ) + f"{type(error).__name__}: {str(error).strip(' .')}"


def _difference(trial: Trial) -> str:
    if trial.error:
        return explained(trial.error)
    yours, right = trial.yours[trial.wrong], trial.right[trial.wrong]
    what, source = ("grad", "nudging gives") if trial.phase == "backward" else ("data", "it should be")
    if yours.shape != right.shape:
        return f"`{trial.wrong}.{what}` has shape {yours.shape}, but it should have shape {right.shape}"
    return " ".join(f"`{trial.wrong}.{what}` is {written(yours)}, but {source} {written(right)}".split())


def _steps(stage: int, work: dict[str, Any]) -> Verdict:
    """Three calls of `step` must be three steps of gradient descent."""
    case = Case("step", [["z", "mul", "a", "b"], ["L", "sum", "z"]], {"a": np.array([1.5]), "b": np.array([-0.5])})
    weights = [work["Tensor"](value.copy()) for value in case.inputs.values()]  # `step` may replace its elements
    piled = dict.fromkeys(case.inputs, 0.0)
    for count in (1, 2, 3):
        before, slopes = case.inputs, {name: case.parts(name)[0] for name in case.inputs}
        case.inputs = {name: before[name] - 0.1 * slopes[name] for name in before}
        work["step"](weights, (weights[0] * weights[1]).sum(), 0.1)
        for name, weight in zip(before, weights, strict=True):
            piled[name] += slopes[name]
            if not close(weight.data, case.inputs[name]):
                moves = {"step uphill": -slopes[name], "gradient not cleared": piled[name]}
                slip = next((key for key, move in moves.items() if close(weight.data, before[name] - 0.1 * move)), None)
                moved = f"from {written(before[name])} to {written(weight.data)}, not to {written(case.inputs[name])}"
                return Verdict(stage, f"step {count} on `(a * b).sum()` at rate 0.1 takes `{name}` {moved}", slip)
    return Verdict(stage)


def _masks(work: dict[str, Any]) -> Verdict:
    """What no gradient shows: how many units dropout drops, and how it scales the rest."""
    for p in (0.6, 0.2, 0.0):
        ones = [work["Tensor"](np.ones((200, 200))) for _ in range(3)]
        first, second, idle = [work["dropout"](x, p, training=i < 2).data for i, x in enumerate(ones)]
        kept, it = first != 0, f"dropout of ones with p = {p}"
        if not any(close(idle, np.full_like(idle, level)) for level in (1, 1 - p)):  # the paper scales in evaluation
            return Verdict(5, f"{it} changes them in evaluation", "dropout in evaluation")
        if 0 < kept.mean() < 1 and any(map(np.all, (kept == kept[:1], kept == kept[:, :1], first == second))):
            return Verdict(5, f"{it} repeats its mask", "one mask for all")
        if abs(kept.mean() - (1 - p)) > 0.02:  # eight standard deviations
            return Verdict(5, f"{it} drops {1 - kept.mean():.0%} of them", "wrong share dropped")
        if not close(first * (1 - p), kept * idle):
            case = Case(
                "dropout", [["y", "dropout", "a"], ["L", "sum", "y"]], {"a": np.ones(6)}, scale=idle.max() / 0.4
            )
            trials = (Trial(case, work, "Tensor") for _ in range(20 if p == 0.6 else 0))  # until a unit is kept
            means = f"{it} has mean {first.mean():.2f} in training, but {idle.mean():.2f} in evaluation"
            return Verdict(5, means, "dropout unscaled", next((each for each in trials if each.wrong), None))
    return Verdict(5)
