"""The size of each layer's results and gradient in one pass, and whether the gradient explodes or vanishes."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any

from ..engine.op import Op
from ..nn.through_time import RNN_RELU, RNN_TANH
from ..ops.elementwise import MUL
from ..recording.health import judge_gradient
from ..recording.trace import Entry
from ..viz.figures import number
from .report import Report, context_of
from .scene import Scene, layer_name, size_of

# How little of the gradient must be left at the first layer. Adam and its kin make up for much, by rescaling it.
FADED, FADED_FOR_ADAM = 1e-4, 1e-6
FORGOTTEN = 1e-12  # the same, at the first time step
SPROUTED = 300  # how much larger than the last layer's a gradient must be to explode while it is not yet huge
VANISHING_FIX = "use ReLU, residual connections, normalisation or larger initial weights (nn.init.kaiming_normal_)"
EXPLODING_FIX = (
    "use smaller initial weights (nn.init.orthogonal_ for a recurrence), scale the inputs, add normalisation, "
    "or clip with nn.utils.clip_grad_norm_"
)


class Sizes:
    """Root mean squares: of each parameter's gradient, in the order of use, and of each layer's result."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.grads = {parameter: size_of(grad) for parameter, grad in scene.grads.items()}
        # Biases and gains say little, and one before a norm has no gradient at all.
        self.weights = [p for p in scene.uses_of if p in self.grads and len(p.shape) > 1]
        last_use = {layer_name(scene.parameters[parameter]): value for value, parameter in scene.uses}
        self.results = {layer: size_of(value.data) for layer, value in last_use.items() if layer}

    def by_layer(self) -> dict[str, float]:
        found: dict[str, float] = {}
        for parameter in (*self.weights, *self.grads):
            found.setdefault(layer_name(self.scene.parameters[parameter]), self.grads[parameter])
        return found

    def exploding(self) -> Report | None:
        scene, sizes = self.scene, {p: size for p, size in self.grads.items() if p in self.scene.uses_of}
        if not sizes:
            return None
        worst = max(sizes, key=sizes.__getitem__)
        size, name, value = sizes[worst], scene.parameters[worst], scene.uses_of[worst][0]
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
        left = max(map(_length, scene.uses_of[self.weights[0]])) / _length(last) if _length(last) else 1
        if left >= (FADED_FOR_ADAM if scene.cast.rescales() else FADED):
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
        scene = self.scene
        if any(value.op is MUL and len(value.differentiable()) > 1 for value in scene.learns):
            return None
        for weight in self.weights:
            if not (left := self._left_at_the_start(steps := scene.uses_of[weight])) < FORGOTTEN:
                continue
            layer = layer_name(scene.parameters[weight])
            summary = f"The gradient vanishes back through time in {layer}, so the early steps teach it nothing."
            details = [*context_of(steps[0]), f"{number(left)} of it gets back to the first step"]
            fix = "use an LSTM or a GRU, or start the recurrent weights with nn.init.orthogonal_"
            return Report("vanishing", summary, None, steps[0].line, details, fix, layer)
        return None

    def _left_at_the_start(self, uses: list[Entry]) -> float:
        """For the uses of one weight: a layer that is one op, or else the steps of a recurrence."""
        first, op = uses[0], uses[0].op
        whole = op in (RNN_TANH, RNN_RELU) and first.shape[0] > 1
        if not whole and not (len(uses) >= 8 and any(value in self.scene.source for value in uses[-1].inputs)):
            return 1
        self.scene.walk_back()
        if not (most := max(map(_length, uses))):
            return 1
        if not whole:
            return max(map(_length, uses[:2])) / most
        to_first_state = op.joint_rule(first.grad, first.data, *first.args, **first.options)[1]  # type: ignore[union-attr,misc]
        return size_of(to_first_state) * math.sqrt(to_first_state.size) / most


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
