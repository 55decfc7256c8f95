"""What happens to the parameters between backward passes.

The optimizer is not asked. An array that we hold never changes, so comparing it with a parameter's present one shows
each update, be it an optimizer's, a compiled step's or one written by hand.
"""

from __future__ import annotations

import math
import statistics
from collections import deque
from typing import NamedTuple

import numpy as np

from ..engine.graph import Array
from ..engine.tensor import Tensor
from ..nn import Parameter
from ..recording.trace import Line
from ..viz.figures import number
from .curves import Curve
from .report import Report, listed
from .scene import Cast, layer_name, size_of

LONGEST_WAIT = 256  # backward passes for which to look out for an update
FEWEST_STEPS = 3  # before a parameter that stays put is a finding
# An update's size beside its weights'. About 1e-3 is usual.
WILD, LARGE, SMALL = 0.3, 0.1, 5e-5


class Update(NamedTuple):
    ratio: float  # the median over the layers
    largest: float
    layer: str  # with the largest ratio
    step: int


def _differs(before: Array, now: Array) -> bool:
    return before is not now and not np.array_equal(before, now)


def _holds_gradient(parameter: Tensor) -> bool:
    return (grad := parameter.grad) is not None and bool(grad._data.flat[:64].any() or grad._data.any())


class Updates:
    def __init__(self, cast: Cast) -> None:
        self.cast = cast
        self.ratios: dict[str, Curve] = {}
        self.recent: deque[Update] = deque(maxlen=5)
        self.first: Update | None = None
        self.first_wild: Update | None = None
        self.ever_sizable = False
        self.small_since = math.inf  # the step from which every update that was seen has been small
        self.stale: Report | None = None
        self.met: set[Tensor] = set()
        self.unmoved: dict[Tensor, Array] = {}  # with their first values
        self.ungraded: list[Tensor] = []  # those that no gradient has reached yet
        self.cuts: dict[Tensor, Report] = {}  # why, if a recorded call showed it
        self.first_uses: dict[Tensor, Line | None] = {}  # of those whose gradient was large enough to move them
        self.count = self.discarded = 0  # updates seen, and gradients that were zeroed with none
        self.astray = 0  # backward passes that did not reach the model
        self.line: Line | None = None  # of the latest sampled backward()
        # While we look out for an update:
        self.held: dict[Tensor, Array] = {}
        self.reused: dict[Tensor, bool] = {}  # for those that have moved: whether backward() then found the gradient
        self.leftover = False  # whether the last backward pass added to a gradient
        self.since = 0

    def hold(self, step: int, line: Line | None) -> None:
        """After a sampled backward pass."""
        new = [parameter for parameter in self.cast.parameters if parameter not in self.met]
        self.met.update(new)
        self.unmoved |= {parameter: parameter._data for parameter in new}
        self.ungraded += new
        self.held = {parameter: parameter._data for parameter in self.cast.parameters if parameter.requires_grad}
        self.since, self.line = step, line

    def look_at_parameters(self, step: int) -> None:
        """At any time, but not twice in the course of one update."""
        self.unmoved = {p: first for p, first in self.unmoved.items() if not _differs(first, p._data)}
        moved = [parameter for parameter, before in self.held.items() if _differs(before, parameter._data)]
        if moved:
            self._measure(moved, step)
            stale = [parameter for parameter in moved if self.reused.get(parameter)]
            self.stale = self.stale or (self._stale_report(stale, step) if stale else None)
            self.held |= {parameter: parameter._data for parameter in moved}
            self.reused |= dict.fromkeys(moved, False)
        if (moved and not self.leftover) or self.stale and moved or step > self.since + LONGEST_WAIT:
            self.let_go()

    def let_go(self) -> None:
        self.held, self.reused = {}, {}

    def look_at_gradients(self, reached: set[Tensor | None]) -> None:
        """Just before a backward pass. A GAN's generator leaves gradients in its critic, but they are zeroed unused."""
        holding = {parameter for parameter in self.cast.parameters if _holds_gradient(parameter)}
        self.discarded += bool(self.held and not holding and not self.count)
        if self.reused:
            self.reused = {p: was or p in reached for p, was in self.reused.items() if p in holding}
            self.held = self.held if self.reused else {}
        self.leftover = bool(holding)

    def _measure(self, moved: list[Tensor], step: int) -> None:
        ratios: dict[str, float] = {}
        for parameter in [parameter for parameter in moved if parameter.ndim > 1] or moved:
            before, layer = self.held[parameter], layer_name(self.cast.parameters[parameter])
            if layer not in ratios and before.shape == parameter.shape and 0 < (size := size_of(before)) < math.inf:
                with np.errstate(all="ignore"):
                    ratios[layer] = size_of(parameter._data - before) / size
        self.count += 1
        ratios = {layer: ratio for layer, ratio in ratios.items() if not math.isnan(ratio)}
        if not ratios:
            return
        for layer, ratio in ratios.items():
            self.ratios.setdefault(layer, Curve()).add(step, ratio)
        layer = max(ratios, key=ratios.__getitem__)
        update = Update(statistics.median(ratios.values()), ratios[layer], layer, step)
        self.recent.append(update)
        self.first, self.ever_sizable = self.first or update, self.ever_sizable or update.largest >= SMALL
        self.small_since = min(self.small_since, step) if update.largest < SMALL else math.inf
        # A leap in mid-run is seen some steps late, when the weights have grown and so the ratio has fallen.
        leapt = update.ratio > max(LARGE, 20 * self.first.ratio) and self.first.largest > SMALL
        self.first_wild = self.first_wild or (update if update.ratio > WILD or leapt else None)

    def _stale_report(self, stale: list[Tensor], step: int) -> Report:
        names = [self.cast.parameters[parameter] for parameter in stale]
        summary = "Gradients are not zeroed between updates, so each update also repeats all those before it."
        details = [f"backward() added to a gradient that had already been applied, in {listed(names)}"]
        fix = "call optimizer.zero_grad() after each optimizer.step(), or before backward()"
        return Report("stale gradient", summary, "backward", self.line, details, fix, layer_name(names[0]), step)

    def learning_rate(self, loss: Curve, steps: int, starved: bool) -> Report | None:
        """The size of the updates accuses, and the loss must bear it out: Adam's first steps are large, and fine.

        Layers that are `starved` of gradient show the harm of large updates, and explain small ones.
        """
        (early, late), first, peak = loss.ends(), abs(loss.first), loss.peak
        wild, usual = self.first_wild, sorted(self.recent)[len(self.recent) // 2] if self.recent else None
        # A loss that can be negative, as a policy gradient's, does not measure progress.
        stuck = steps >= 20 and 0 < 0.9 * first <= late and not any(value < 0 for _, value in loss.points)
        blew_up = peak > 100 * first > 0
        # RMSprop starts with a leap, and if the loss then falls far, no harm was done.
        harmed = stuck or (peak > 3 * first > 0 and not late < first / 4)
        if wild and (blew_up or harmed + starved + (wild.ratio > 1) >= 2):
            return self._rate_report(wild, "large", f"the loss went from {number(loss.first)} up to {number(peak)}")
        if usual and usual.ratio > LARGE and (blew_up or (stuck and late > 1.1 * first)):
            return self._rate_report(usual, "large", f"the loss has gone from {number(loss.first)} to {number(late)}")
        # A schedule may take the rate away long before the end. At a minimum, no gradient is left to follow.
        spent = self.small_since < steps / 2 and max(self._rates(), default=1) < 1e-6
        small = (spent or not self.ever_sizable) and self.first_uses and not starved
        if small and self.first and steps >= 10 and not late < early - 0.05 * abs(early):
            latest = self.recent[-1]  # if that was early on, a warm-up has not got far
            growth = min((1 + latest.step / max(self.first.step, 1)) / 2, 3)
            warming_up = latest.largest > growth * self.first.largest
            evidence = f"in {steps:,} steps the loss has gone from {number(early)} to {number(late)}"
            return None if warming_up else self._rate_report(latest, "small", evidence)
        return None

    def _rates(self) -> list[float]:
        return [float(rate) for p, rate in self.cast.rates().items() if p in self.cast.parameters and rate is not None]

    def _rate_report(self, update: Update, size: str, evidence: str) -> Report:
        summary = (
            f"The updates are too {size} for the weights: one step changes {update.layer} "
            f"by {number(update.largest)} times its size, where about 0.001 is usual."
        )
        return self._blame_rate(summary, "lower" if size == "large" else "raise", [evidence], update.layer, update.step)

    def _blame_rate(self, summary: str, way: str, details: list[str], layer: str | None, step: int) -> Report:
        now = f", which is {number(max(rates))}," if (rates := self._rates()) else ""
        place = self.cast.place_of_optimizer(layer) or self.line
        fix = f"{way} the learning rate{now} by a factor of 10 at a time"
        return Report("learning rate", summary, None, place, details, fix, layer, step)

    def not_trained(self, steps: int, ended: bool) -> Report | None:
        cast, rates = self.cast, self.cast.rates()
        if not steps and self.astray >= FEWEST_STEPS:
            summary = f"None of {self.astray:,} backward passes has reached the model."
            fix = "look for a loss that is made anew from numbers, or for a .detach(); debug.check finds the line"
            return Report("not trained", summary, None, self.line, (), fix)
        if steps < FEWEST_STEPS or not (self.count > 1 or self.discarded > 1 or ended and not self.count):
            return None
        still = [parameter for parameter in self.unmoved if parameter.requires_grad]
        if cast.model is None and self.count:  # a model that only judges another, or is set aside, was not asked about
            idle = [model for model in cast.models if all(p in self.unmoved for p in model.parameters())]
            aside = {parameter for model in idle for parameter in model.parameters()}
            still = [parameter for parameter in still if parameter not in aside]
        ungraded = {parameter for parameter in self.ungraded if isinstance(parameter, Parameter)}
        graded = [parameter for parameter in still if parameter not in ungraded]
        if outside := [p for p in graded if p not in rates and p in self.first_uses and (rates or self.count)]:
            return left_out(cast, outside, self.first_uses[outside[0]] or self.line)
        if self.first_uses and graded and not self.count and len(self.unmoved) == len(self.met):
            summary = f"No parameter has changed in {steps:,} backward passes, although they get gradients."
            if max(self._rates(), default=1) < 1e-6:
                return self._blame_rate(summary, "raise", [], None, 1)
            fix = "call optimizer.step() after backward() and before zero_grad(); by hand, write w -= lr * w.grad"
            return Report("not trained", summary, None, self.line, (), fix, step=1)
        # With neither a gradient nor an optimizer, a parameter rests on purpose, as a teacher's does.
        if missed := [p for p in still if p in ungraded and (p in rates or not rates)]:
            names = [cast.parameters[parameter] for parameter in missed]
            summary = f"No gradient has reached {listed(names)} in {steps:,} backward passes."
            if cut := self.cuts.get(missed[0]):
                details = [cut.summary, *cut.details]
                return Report("not trained", summary, cut.op, cut.where, details, cut.fix, layer_name(names[0]))
            fix = (
                "look for a layer that forward never calls, or a .detach(), no_grad() or .item() after it; "
                "debug.explain_grad finds the line. If it is meant to rest, call .requires_grad_(False)"
            )
            return Report("not trained", summary, None, self.line, (), fix, layer_name(names[0]))
        return None


def left_out(cast: Cast, parameters: list[Tensor], line: Line | None) -> Report:
    names = [cast.parameters[parameter] for parameter in parameters]
    summary = f"No optimizer moves {listed(names)}, although gradients arrive there."
    fix = "give the optimizer model.parameters(), after the last layer is added or replaced"
    if parameters[0] in cast.unregistered:
        fix = "model.parameters() misses them: make each an nn.Parameter, and an attribute of its module"
    fix += ". If they are meant to stay, call .requires_grad_(False), which also saves time"
    return Report("not trained", summary, None, line, (), fix, layer_name(names[0]))
