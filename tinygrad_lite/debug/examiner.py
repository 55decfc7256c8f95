"""What a watched run knows: it takes the steps that are sampled, and keeps the curves and the findings."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from ..nn import Parameter
from ..recording.health import TINY
from ..recording.recorder import Recorder
from ..recording.trace import Entry
from .curves import Curve, overfitting
from .gradient import why_missing
from .listener import users_line
from .mistakes import broadcast, double_softmax
from .mixing import mixed_outside_a_model, mixed_samples
from .modes import Modes
from .nan import nan_of
from .report import Report, roots_first
from .scene import BLOWN_UP, Cast, Scene, owner_of
from .sizes import Sizes
from .units import FEWEST_ROWS, SATURATED, Units, dead_relu, relus, saturated
from .updates import Updates

# These come and go in a healthy run. They count once two samples of a layer in a row show them, or the only one.
PASSING = ("dead relu", "saturated", "vanishing")


class Examiner:
    def __init__(self, cast: Cast) -> None:
        self.cast, self.updates, self.modes = cast, Updates(cast), Modes(cast)
        self.steps = self.samples = self.sampled = 0  # two counts, and the step of the last sample
        self.loss = Curve()
        self.logged: dict[str, Curve] = {}
        self.results: dict[str, Curve] = {}  # these three by layer
        self.gradients: dict[str, Curve] = {}
        self.dead: dict[str, Curve] = {}
        self.found: dict[str | None, Report] = {}
        self.forgetting: Report | None = None
        self.sightings: Counter[str | None] = Counter()
        self.few_rows: dict[str, tuple[Units, ...]] = {}

    def count(self, loss: float) -> None:
        self.steps += 1
        self.loss.add(self.steps, loss)

    def count_earlier(self, losses: list[float]) -> None:
        """Steps that went unheard, with NaN for a loss that is not known."""
        known = [loss for loss in losses if not math.isnan(loss)]
        if known and self.steps == 1:
            self.loss.first, self.loss.peak = known[0], max(self.loss.peak, *known)
        self.steps += len(losses)

    def examine(self, scene: Scene) -> None:
        self.samples, self.sampled = self.samples + 1, self.steps
        self.modes.learn(scene)
        sizes, units = Sizes(scene), self._pooled(relus(scene))
        for leaf, uses in scene.uses_of.items():  # a tensor that is made anew for each step is never met twice
            # Where bare tensors meet no data, one of them is the data, as in a loss on the slope at x.
            weight = isinstance(owner := owner_of(leaf), Parameter) or not scene.parameters.keys() >= {*uses[0].inputs}
            if weight and owner in self.updates.met and sizes.grads.get(leaf, 0) > 10 * TINY:
                self.updates.first_uses[owner] = uses[0].line
        self._plot(self.results, sizes.results.items())
        self._plot(self.gradients, sizes.by_layer().items())
        self._plot(self.dead, [(layer, each.dead) for layer, each in units.items()])
        for cause, find in (("double softmax", double_softmax), ("broadcast", broadcast)):
            self.keep(None if cause in self.found else find(scene))
        self.keep(mixed_outside_a_model(scene) if self.samples == 1 else None)
        if "nan" not in self.found and self.keep(nan_of(scene)):
            return
        # A model that learns large targets must grow large, and its gradients with it.
        self.keep(None if BLOWN_UP < self.loss.first > scene.loss / 2 and self.samples > 1 else sizes.exploding())
        # Flat activations that come with training are mostly how a model says that it is sure.
        learnt = self._has_learnt(0.5)
        if self.samples == 1 and (report := sizes.forgetting()):
            self.forgetting = replace(report, step=self.steps)
        from_the_start = not learnt and (self.samples == 1 or "saturated" in self.found)
        solved = self.samples > 1 and 0 <= scene.loss < self.loss.first / 10 < 1
        flat = None if solved else saturated(scene, SATURATED if from_the_start else 0.95)
        passing = [dead_relu(units, 0.9 if learnt else 0), flat]
        for cause, report in zip(PASSING, [*passing, None if learnt else sizes.vanishing()], strict=True):
            if report is None and self.sightings[cause] == 1 and self.found[cause].layer in sizes.by_layer():
                del self.found[cause], self.sightings[cause]
            self.sightings[cause] += self.keep(report)

    def unconfirmed(self) -> bool:
        """Whether something that may pass has been seen just once."""
        return 1 in self.sightings.values()

    def _has_learnt(self, share: float) -> bool:
        return self.loss.ends()[1] < share * self.loss.first

    def examine_call(self, recorder: Recorder, given: list[Entry]) -> None:
        """One recorded call of a model."""
        trace = recorder.trace
        self.cast.name_layers(trace)
        self.keep(mixed_samples(trace, given, trace.results))
        reached = trace.reached()
        for parameter in [p for p in self.updates.ungraded if p.requires_grad][:1]:
            if (value := trace.find(parameter)) is not None and value not in reached:
                self.updates.cuts[parameter] = why_missing(recorder, parameter, self.cast.parameters[parameter])

    def _pooled(self, layers: dict[str, Units]) -> dict[str, Units]:
        """With small batches, the rows of several samples count together."""
        for layer, units in layers.items():
            if units.rows < FEWEST_ROWS:
                earlier = [each for each in self.few_rows.get(layer, ()) if each.alive.shape == units.alive.shape]
                kept = (*earlier, replace(units, value=None))[-FEWEST_ROWS:]  # type: ignore[arg-type]
                self.few_rows[layer] = kept
                for each in kept[:-1]:
                    units.alive, units.rows = units.alive | each.alive, units.rows + each.rows
        return layers

    def _plot(self, curves: dict[str, Curve], values: Iterable[tuple[str, float]]) -> None:
        for layer, value in values:
            curves.setdefault(layer, Curve()).add(self.steps, value)

    def keep(self, report: Report | None) -> bool:
        """The first report of each cause stays."""
        if report is not None:
            self.found.setdefault(report.cause, replace(report, step=self.steps, where=report.where or users_line()))
        return report is not None

    def findings(self, ended: bool) -> list[Report]:
        updates = self.updates
        found = {
            cause: report
            for cause, report in self.found.items()
            if cause not in PASSING or self.sightings[cause] > 1 or self.samples == 1
        }
        rate = updates.learning_rate(self.loss, self.steps, starved=not found.keys().isdisjoint(PASSING))
        over_time = [
            None if "vanishing" in found or self._has_learnt(0.9) else self.forgetting,  # the last steps may be enough
            updates.stale or rate,  # gradients that pile up make large updates at any rate
            updates.not_trained(self.steps, ended),
            self.modes.finding(self.steps),
            overfitting(self.logged, self.loss),
        ]
        return roots_first([*found.values(), *filter(None, over_time)])
