"""Activations that have no slope: dead ReLUs, and saturated sigmoids, tanhs and softmaxes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ..engine.graph import Array
from ..engine.op import Kind, Op
from ..engine.state import enable_grad
from ..engine.tensor import wrap
from ..nn.attention import ATTENTION, ATTENTION_WEIGHTS
from ..nn.standardize import BATCH_NORM, FROZEN_BATCH_NORM, GROUP_NORM, INSTANCE_NORM
from ..nn.through_time import GRU, LSTM, RECURRENT, RNN_RELU, RNN_TANH
from ..ops.activations import HARDTANH
from ..ops.convolution import CONV, CONV_TRANSPOSE
from ..ops.elementwise import CLAMP_MAX, CLAMP_MIN, MAXIMUM, MUL, RELU
from ..ops.functions import SIGMOID, TANH
from ..ops.reduce import SOFTMAX
from ..recording.trace import Entry, read_graph
from ..viz.figures import number, percent
from .report import Report, context_of, listed
from .scene import Scene, op_meant, size_of

FEWEST_ROWS = 16  # with fewer, a ReLU may be off by chance
SATURATED = 0.6  # the share of an activation's results that must be flat
FIRST_TIMES = 12  # so many steps of a recurrent layer stand for all
HIDDEN_IN: dict[Op | None, tuple[Op, ...]] = {
    RNN_RELU: (RELU,),
    **dict.fromkeys([RNN_TANH, LSTM, GRU], (TANH, SIGMOID)),
    **dict.fromkeys([ATTENTION, ATTENTION_WEIGHTS], (SOFTMAX,)),
}
MAKE_CHANNELS = (CONV, CONV_TRANSPOSE, BATCH_NORM, FROZEN_BATCH_NORM, INSTANCE_NORM, GROUP_NORM)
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
    axis = 1 if data.ndim > 2 and maker is not None and maker.op in MAKE_CHANNELS else data.ndim - 1
    others = tuple([other for other in range(data.ndim) if other != axis])
    alive = (data.max(others, initial=0) != 0) | (relu.op is HARDTANH and data.min(others, initial=0) != 0)
    return Units(relu, alive, data.size // max(alive.size, 1))


def _activations(scene: Scene, ops: tuple[Op, ...]) -> Iterator[tuple[str, Entry]]:
    """Those that belong to a layer, with its name. A hinge loss is flat on purpose, and so is a confident output."""
    for value, (maker, _) in scene.source.items():
        if not (layer := scene.layer_of(value)) or not value.size:
            continue
        if any(op in ops for op in HIDDEN_IN.get(value.op, ())):
            yield from ((layer, inner) for inner in _inside(value) if inner.op in ops)
        hidden = value in scene.learns or (value.op is RELU and value.inputs[0] is maker)
        if op_meant(value) in ops and hidden and not _keeps_a_slope(scene, value):
            yield layer, value


def _inside(value: Entry) -> list[Entry]:
    """The ops that a composed op is made of."""
    assert value.op is not None
    first, *others = value.args
    args = [first[:FIRST_TIMES] if value.op in RECURRENT else first, *others]
    with enable_grad():
        inner = read_graph(value.op.forward(*[wrap(arg).requires_grad_() for arg in args], **value.options))
    for each in inner.values:
        each.path, each.line = value.path, value.line
    return inner.values


def _keeps_a_slope(scene: Scene, value: Entry) -> bool:
    """As in a PReLU, which has another half, or a GELU that is written out, which multiplies by its own input."""
    if value.op in (RELU, CLAMP_MIN, MAXIMUM):
        return any(user.op is CLAMP_MAX for user, _ in scene.users[value.inputs[0]])

    def elementwise(values: Iterable[Entry]) -> list[Entry]:
        return [each for each in values if each.op is not None and each.op.kind is Kind.ELEMENTWISE]

    before, after = {value.inputs[0]}, {value}
    for _ in range(4):
        before |= {operand for each in elementwise(before) for operand in each.inputs if operand.node}
        after |= set(elementwise(user for each in after for user, _ in scene.users[each]))
    return any(each.op is MUL and not before.isdisjoint(each.inputs) for each in after)


def relus(scene: Scene) -> dict[str, Units]:
    """By layer. One that runs many times, as in a recurrence, has a unit alive if it ever is."""
    found: dict[str, Units] = {}
    for layer, value in _activations(scene, (RELU, HARDTANH, CLAMP_MIN, MAXIMUM)):  # ReLU6 is a hardtanh
        units = units_of(value, scene.source.get(value, (None,))[0])
        first = found.setdefault(layer, units)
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
    if op_meant(value) is SOFTMAX:  # at most one result in each row is that large
        return float(np.sum(data > 0.99) / max(np.sum(data), 1))
    return float(np.mean(np.abs(data if value.op is TANH else 2 * data - 1) > 0.99))


def saturated(scene: Scene, least: float = SATURATED) -> Report | None:
    groups: dict[tuple[str, Op | None], list[Entry]] = defaultdict(list)
    for layer, value in _activations(scene, (TANH, SIGMOID, SOFTMAX)):
        if value.op is not SOFTMAX or math.prod(value.shape[dim] for dim in value.options["dims"]) > 3:
            groups[layer, op_meant(value)].append(value)
    shares = {key: float(np.mean([_flat_share(value) for value in values])) for key, values in groups.items()}
    flat = [key for key, share in shares.items() if share >= least and sum(v.size for v in groups[key]) >= 32]
    if not flat:
        return None
    (layer, op), value = flat[0], groups[flat[0]][-1]
    assert op is not None
    inputs = np.asarray((value.inputs[0] if value.op is op else scene.source[value][0]).data)
    summary = (
        f"The {op.name} after {layer} is saturated: {percent(shares[flat[0]])} of its results have almost no slope."
    )
    details = [*context_of(value), f"its inputs have rms {number(size_of(inputs[np.isfinite(inputs)]))}"]
    details += [f"so are those after {listed(name for name, _ in flat[1:])}"] if flat[1:] else []
    fix = "divide attention's scores by the root of the head's size, or " * (op is SOFTMAX) + SATURATED_FIX
    return Report("saturated", summary, op.name, value.line, details, fix, layer)
