"""Numbers over time in bounded memory, and what the curves of the losses say."""

from __future__ import annotations

import functools
import math
import re
import statistics
from collections.abc import Mapping, Sequence

from ..recording.trace import Line
from ..viz.figures import number
from .report import Report

MOST_POINTS = 512


class Curve:
    """Each point is the mean of a stretch of numbers. When there are too many, neighbours merge in pairs."""

    __slots__ = ("_count", "_done", "_step", "_stretch", "_total", "first", "last", "line", "peak")

    def __init__(self, line: Line | None = None) -> None:
        self.line = line  # where the user logs it
        self.first, self.last, self.peak = math.nan, math.nan, -math.inf
        self._done: list[tuple[float, float]] = []
        self._stretch, self._count, self._total, self._step = 1, 0, 0.0, 0.0

    def add(self, step: int, value: float) -> None:
        self.last, self.peak = value, value if value > self.peak else self.peak
        self._total += value
        self._step += step
        self._count += 1
        if self._count < self._stretch:
            return
        if not self._done:
            self.first = self.last
        self._done.append((self._step / self._count, self._total / self._count))
        self._count, self._total, self._step = 0, 0.0, 0.0
        if len(self._done) == MOST_POINTS:
            pairs = zip(self._done[::2], self._done[1::2], strict=True)
            self._done = [((s + t) / 2, (a + b) / 2) for (s, a), (t, b) in pairs]
            self._stretch *= 2

    @property
    def points(self) -> list[tuple[float, float]]:
        """Steps and values."""
        return self._done + ([(self._step / self._count, self._total / self._count)] if self._count else [])

    def ends(self) -> tuple[float, float]:
        """The typical value in its first fifth, and in its last."""
        values = [value for _, value in self.points if math.isfinite(value)] or [math.nan]
        fifth = max(len(values) // 5, 1)
        return statistics.median(values[:fifth]), statistics.median(values[-fifth:])


@functools.lru_cache(maxsize=256)
def is_validation(name: str) -> bool:
    return bool(re.search(r"(^|[^a-z])(val|valid|validation|test|eval|dev)([^a-z]|loss|acc|$)", name.lower()))


def is_loss(name: str) -> bool:
    return bool(re.search("loss|mse|mae|nll|err|cost|entropy|ppl|perplexity", name.lower()))


def _typical(points: list[tuple[float, float]], positions: Sequence[int]) -> float:
    return statistics.median([points[at][1] for at in positions] or [math.nan])


def overfitting(logged: Mapping[str, Curve], own_loss: Curve) -> Report | None:
    """A validation loss that has turned up by more than its noise, while the training loss has gone on down."""
    training = next((curve for name, curve in logged.items() if is_loss(name) and not is_validation(name)), None)
    for name, curve in logged.items():
        points = curve.points
        values = [value for _, value in points]
        if not is_validation(name) or len(values) < 5 or not all(map(math.isfinite, values)):
            continue
        # A bare `valid` is a loss if it first fell, from about the training loss. An accuracy would rise.
        start = (training or own_loss).first
        if not (is_loss(name) or (name.isalpha() and min(values) < 0.9 * values[0] < 2 * start)):
            continue
        width = max(len(values) // 10, 3)
        smooth = [statistics.median(values[max(end - width, 0) : end]) for end in range(1, len(values) + 1)]
        # A second difference takes out the trend. Its median size is 1.65 times the noise.
        noise = statistics.median(abs(a - 2 * b + c) for a, b, c in zip(values, values[1:], values[2:], strict=False))
        best, now = min(smooth), smooth[-1]
        if now - best <= max(0.1 * abs(best), 2 * noise, 0.02 * (smooth[0] - best)):
            continue
        turn = values.index(min(values[: smooth.index(best) + 1]))
        own = (training or own_loss).points
        nearest = sorted(range(len(own)), key=lambda at: (abs(own[at][0] - points[turn][0]), abs(at - turn)))
        then, since = (_typical(own, some[: len(own) // 10 + 1]) for some in (nearest, range(len(own))[::-1]))
        if not since < then:
            continue
        summary = f"The model overfits: {name} has risen from {number(values[turn])} to {number(values[-1])}."
        details = [f"meanwhile the training loss fell from {number(then)} to {number(since)}"]
        fix = "keep the weights from that step, or add dropout, weight decay or data, or make the model smaller"
        return Report("overfitting", summary, None, curve.line, details, fix, step=round(points[turn][0]))
    return None
