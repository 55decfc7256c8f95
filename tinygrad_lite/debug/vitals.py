"""How each layer is doing in one pass: the size of its results and its gradient, and its dead or saturated units."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..engine.graph import Array
from ..engine.op import Kind, Op
from ..ops.activations import HARDTANH
from ..ops.elementwise import CLAMP_MAX, MUL, RELU
from ..ops.functions import SIGMOID, TANH
from ..ops.products import LINEAR, MATMUL
from ..ops.reduce import SOFTMAX
from ..recording.health import judge_gradient
from ..recording.trace import Entry
from ..viz.figures import number, percent
from .report import Report, context_of, listed
from .scene import Scene, layer_name, size_of

FEWEST_ROWS = 16  # with fewer, a ReLU may be off by chance
SATURATED = 0.6  # the share of an activation's results that must be flat
FADED = 1e-3  # how little of the gradient must be left at the first layer
FORGOTTEN = 1e-12  # and at the first time step
SPROUTED = 300  # how much larger than the last layer's a gradient must be to explode while it is not yet huge
DEAD_FIX = "lower the learning rate, check the bias and the initial weights, normalise the inputs, or use leaky_relu"
SATURATED_FIX = "scale the inputs or the initial weights down, or normalise before it"
VANISHING_FIX = "use ReLU, residual connections, normalisation or larger initial weights (nn.init.kaiming_normal_)"
EXPLODING_FIX = (
    "use smaller initial weights (nn.init.orthogonal_ for a recurrence), scale the inputs, add normalisation, "
    "or clip with nn.utils.clip_grad_norm_"
)


@dataclass
class Units:
    """The ReLUs after one layer."""

    value: Entry
    alive: Array  # for each unit, whether any row has switched it on
    rows: int

    @property
    def dead(self) -> float:
        return 1 - float(self.alive.mean())

    def too_dead(self) -> bool:
        """Half of a healthy layer may be off for a whole batch, and more if it is narrow."""
        return self.rows >= FEWEST_ROWS and self.dead >= min(1, max(0.75, 0.5 + 1.4 / math.sqrt(self.alive.size)))


def units_of(relu: Entry, maker: Entry | None) -> Units:
    """Units lie along the last axis, except for the channels that a convolution or a batch norm makes."""
    data = np.atleast_2d(relu.data)
    channels = data.ndim > 2 and maker is not None and maker.op not in (LINEAR, MATMUL) and _has_channels(maker)
    axis = 1 if channels else data.ndim - 1
    others = tuple([other for other in range(data.ndim) if other != axis])
    alive = data.max(others, initial=0) != 0 if relu.op is RELU else (data != 0).any(others)  # ReLU6 is a hardtanh
    return Units(relu, alive, data.size // max(alive.size, 1))


def _has_channels(maker: Entry) -> bool:
    modules = [group.module for group in maker.path if group.module is not None][-1:]
    return len(maker.shape) > 3 or any(hasattr(m, "out_channels") or hasattr(m, "num_features") for m in modules)


def _is_hidden(scene: Scene, value: Entry) -> bool:
    """Whether an activation belongs to a layer. A hinge loss is flat on purpose, and so is a confident output."""
    return bool(scene.layer_of(value)) and value in scene.learns and value.size > 0


def relus(scene: Scene) -> dict[str, Units]:
    """By layer. One that runs many times, as in a recurrence, has a unit alive if it ever is."""
    found: dict[str, Units] = {}
    for value in scene.trace.values:
        if value.op not in (RELU, HARDTANH) or not scene.layer_of(value) or not value.size:
            continue
        maker = scene.source[value][0]
        leaky = any(user.op is CLAMP_MAX for user, _ in scene.users[value.inputs[0]])
        if not leaky and (_is_hidden(scene, value) or value.inputs[0] is maker):
            units = units_of(value, maker)
            first = found.setdefault(scene.layer_of(value), units)
            if first is not units and first.alive.shape == units.alive.shape:
                first.alive, first.rows = first.alive | units.alive, first.rows + units.rows
    return found


def dead_relu(layers: dict[str, Units], least: float = 0) -> Report | None:
    dead = {layer: units for layer, units in layers.items() if units.too_dead() and units.dead >= least}
    if not dead:
        return None
    (layer, units), *others = dead.items()
    count, inputs = units.alive.size, units.value.inputs[0].data
    summary = f"{count - np.count_nonzero(units.alive)} of the {count} ReLUs after {layer} are dead, and learn nothing."
    details = [
        *context_of(units.value),
        f"they are 0 for all of {units.rows:,} rows; the inputs are {number(float(np.mean(inputs)))} on average",
        *([f"so are most of those after {listed(name for name, _ in others)}"] if others else []),
    ]
    return Report("dead relu", summary, RELU.name, units.value.line, details, DEAD_FIX, layer)


def _flat_share(value: Entry) -> float:
    """The share of the results that have under 2% of the activation's steepest slope."""
    data = np.asarray(value.data)
    if value.op is SOFTMAX:
        return float(np.mean(data.max(value.options["dims"]) > 0.99))
    return float(np.mean(np.abs(data if value.op is TANH else 2 * data - 1) > 0.99))


def _activations(scene: Scene) -> Iterator[Entry]:
    for value in scene.trace.values:
        if value.op not in (TANH, SIGMOID, SOFTMAX) or not _is_hidden(scene, value):
            continue
        if value.op is SOFTMAX:
            if math.prod(value.shape[dim] for dim in value.options["dims"]) > 3:
                yield value
        elif not _gates_its_input(scene, value):
            yield value


def _gates_its_input(scene: Scene, value: Entry) -> bool:
    """As in a GELU that is written out: the result, shifted and scaled, multiplies the input, which keeps a slope."""

    def elementwise(values: Iterable[Entry]) -> list[Entry]:
        return [each for each in values if each.op is not None and each.op.kind is Kind.ELEMENTWISE]

    before, after = {value.inputs[0]}, {value}
    for _ in range(4):
        before |= {operand for each in elementwise(before) for operand in each.inputs if operand.node}
        after |= set(elementwise(user for each in after for user, _ in scene.users[each]))
    return any(each.op is MUL and not before.isdisjoint(each.inputs) for each in after)


def saturated(scene: Scene, least: float = SATURATED) -> Report | None:
    groups: dict[tuple[str, Op | None], list[Entry]] = defaultdict(list)
    for value in _activations(scene):
        groups[scene.layer_of(value), value.op].append(value)
    shares = {key: float(np.mean([_flat_share(value) for value in values])) for key, values in groups.items()}
    flat = [key for key, share in shares.items() if share >= least and sum(v.size for v in groups[key]) >= 32]
    if not flat:
        return None
    (layer, op), value = flat[0], groups[flat[0]][-1]
    assert op is not None
    inputs = np.asarray(value.inputs[0].data)
    summary = (
        f"The {op.name} after {layer} is saturated: {percent(shares[flat[0]])} of its results have almost no slope."
    )
    details = [*context_of(value), f"its inputs have rms {number(size_of(inputs[np.isfinite(inputs)]))}"]
    details += [f"so are those after {listed(name for name, _ in flat[1:])}"] if flat[1:] else []
    fix = "divide attention's scores by the root of the head's size, or " * (op is SOFTMAX) + SATURATED_FIX
    return Report("saturated", summary, op.name, value.line, details, fix, layer)


class Sizes:
    """Root mean squares: of each parameter's gradient, in the order of use, and of each layer's result."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.grads = {parameter: size_of(grad) for parameter, grad in scene.grads.items()}
        # Biases and gains say little, and one before a norm has no gradient at all.
        ordered = [p for value, _ in scene.uses for p in _leaves(scene, value) if p in self.grads and len(p.shape) > 1]
        self.weights = list(dict.fromkeys(ordered))
        self.first_use = {p: value for value, _ in reversed(scene.uses) for p in _leaves(scene, value)}
        last_use = {layer_name(scene.parameters[parameter]): value for value, parameter in scene.uses}
        self.results = {layer: size_of(value.data) for layer, value in last_use.items() if layer}

    def by_layer(self) -> dict[str, float]:
        found: dict[str, float] = {}
        for parameter in (*self.weights, *self.grads):
            found.setdefault(layer_name(self.scene.parameters[parameter]), self.grads[parameter])
        return found

    def exploding(self) -> Report | None:
        scene, sizes = self.scene, {p: size for p, size in self.grads.items() if p in self.first_use}
        if not sizes:
            return None
        worst = max(sizes, key=sizes.__getitem__)
        size, name, value = sizes[worst], scene.parameters[worst], self.first_use[worst]
        excuse = scene.excuse()
        last = self.grads[self.weights[-1]] if self.weights else size
        sprouts = size > SPROUTED * last > 0 and judge_gradient(100 * size, excuse) == "exploding"
        if judge_gradient(size, excuse) != "exploding" and not sprouts:
            return None
        assert value.op is not None
        details = [*context_of(value), f"the loss is {number(scene.loss)}", *self._across("gradients", self.by_layer())]
        details += self._across("results", self.results)
        summary = f"The gradient of {name} explodes: its rms is {number(size)}."
        return Report("exploding", summary, value.op.name, value.line, details, EXPLODING_FIX, layer_name(name))

    def _across(self, what: str, sizes: dict[str, float]) -> list[str]:
        ends = [layer_name(self.scene.parameters[p]) for p in self.weights[:1] + self.weights[-1:]]
        if len(set(ends)) < 2 or not all(end in sizes for end in ends):
            return []
        return [f"the {what} have rms " + " and ".join(f"{number(sizes[end])} in {end}" for end in ends)]

    def vanishing(self) -> Report | None:
        """The first layer's gradient is tiny, and not because the loss has none left to give."""
        scene = self.scene
        if not self.weights or judge_gradient(size := self.grads[self.weights[0]]) != "vanishing":
            return None
        scene.walk_back()
        name, last = scene.parameters[self.weights[0]], scene.uses[-1][0]
        uses = [value for value, _ in scene.uses if self.weights[0] in _leaves(scene, value)]
        left = max(map(_length, uses)) / _length(last) if _length(last) else 1
        if left >= FADED:
            return None
        between = [v for v in scene.trace.values if v in scene.learns or v is last]
        shrinks = [(v, _length(v.inputs[v.differentiable()[0]]) / _length(v)) for v in between if _passes(scene, v)]
        op, value, count, factor = most_shrinking(shrinks) if shrinks else (last.op, last, 1, left)
        assert op is not None
        summary = f"The gradient vanishes on its way to {layer_name(name)}: its rms there is {number(size)}."
        details = [
            *context_of(value),
            f"{number(left)} of the last layer's gradient gets there",
            f"it passes {op.name} {count} time{'s' * (count > 1)}, which lets through about {number(factor)} each time",
            *self._across("gradients", self.by_layer()),
        ]
        return Report("vanishing", summary, op.name, value.line, details, VANISHING_FIX, layer_name(name))

    def forgetting(self) -> Report | None:
        """The gradient vanishes on its way back through time. A recurrence with gates can learn to keep it."""
        scene, uses = self.scene, defaultdict(list)
        for value, parameter in scene.uses:
            uses[parameter].append(value)
        for weight in self.weights:
            steps = uses[weight]
            if len(steps) < 8 or not any(v in scene.source for v in steps[-1].inputs):
                continue
            if any(v.op is MUL and len(v.differentiable()) > 1 for v in scene.source if v in scene.learns):
                return None
            scene.walk_back()
            lengths, name = list(map(_length, steps)), scene.parameters[weight]
            if max(lengths[:2]) < FORGOTTEN * max(lengths):
                summary = f"The gradient vanishes back through time in {layer_name(name)}: early steps teach nothing."
                details = [
                    *context_of(steps[0]),
                    f"{number(lengths[1] / max(lengths))} of it is left after {len(steps)} steps",
                ]
                fix = f"use an LSTM or a GRU, or start {name} with nn.init.orthogonal_"
                return Report("vanishing", summary, None, steps[0].line, details, fix, layer_name(name))
        return None


def _leaves(scene: Scene, value: Entry) -> Iterator[Entry]:
    """The parameters that an op uses."""
    for operand in value.inputs:
        if operand in scene.parameters:
            while operand.op is not None:
                operand = operand.inputs[0]
            yield operand


def _length(value: Entry) -> float:
    """The Euclidean length of a value's gradient."""
    return 0.0 if value.grad is None else size_of(value.grad) * math.sqrt(value.grad.size)


def _passes(scene: Scene, value: Entry) -> bool:
    """Whether a gradient comes into this op, and goes on to an earlier op."""
    inputs = [value.inputs[position] for position in value.differentiable()] if value.op else []
    return bool(inputs) and inputs[0] not in scene.parameters and _length(value) > 0 and _length(inputs[0]) > 0


def most_shrinking(factors: list[tuple[Entry, float]]) -> tuple[Any, Entry, int, float]:
    """Of values and what each passes back: the op that takes most in all, its worst use, how many, their mean."""
    by_op: dict[Op | None, list[tuple[Entry, float]]] = defaultdict(list)
    for value, factor in factors:
        by_op[value.op].append((value, math.log(factor)))
    op, uses = min(by_op.items(), key=lambda pair: sum(log for _, log in pair[1]))
    return op, min(uses, key=lambda use: use[1])[0], len(uses), math.exp(sum(log for _, log in uses) / len(uses))
