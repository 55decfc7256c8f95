"""Activations that have no slope: dead ReLUs, and saturated sigmoids, tanhs and softmaxes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ..engine.graph import Array
from ..engine.op import Kind, Op
from ..ops.activations import HARDTANH
from ..ops.elementwise import CLAMP_MAX, MUL, RELU
from ..ops.functions import SIGMOID, TANH
from ..ops.products import LINEAR, MATMUL
from ..ops.reduce import SOFTMAX
from ..recording.trace import Entry
from ..viz.figures import number, percent
from .report import Report, context_of, listed
from .scene import Scene, size_of

FEWEST_ROWS = 16  # with fewer, a ReLU may be off by chance
SATURATED = 0.6  # the share of an activation's results that must be flat
DEAD_FIX = "lower the learning rate, check the bias and the initial weights, normalise the inputs, or use leaky_relu"
SATURATED_FIX = "scale the inputs or the initial weights down, or normalise before it"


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
