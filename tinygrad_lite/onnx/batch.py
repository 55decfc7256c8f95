"""A free batch dimension.

To a model the batch size is a plain int, so a recording holds for one size only. But recordings at three sizes
show how each number in them grows with it, as a + b·n + c·n². That rule then has to predict the recordings at
other sizes, up to a very large one.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..engine.dtypes import DType, int64
from ..engine.graph import Array
from ..engine.identity import ArrayMap
from ..engine.op import Op, Options, Shape
from ..engine.primitives import CONSTANT
from ..engine.tensor import Tensor
from ..engine.tracers import Tracer
from .graph import Graph, equal
from .mentions import computed_numbers, mentioned_numbers
from .recording import BoundModel, ExportError

FITTED = (5, 6, 7)
TRIED = (1, 2, 3, 4, 8, 16, 33)
LARGE = (65_536, 16_384, 4_096, 1_024, 256, 64)  # the first at which no tensor has more than 2³⁰ elements


def fit(values: Sequence[Any]) -> Array:
    """The whole coefficients (a, b, c) of the parabola through the values at the FITTED sizes."""
    with np.errstate(all="ignore"):  # whether it does go through them is checked later
        n, (first, second, third) = FITTED[0], np.array(values).astype(int64)
        c = (third - 2 * second + first) // 2
        b = second - first - (2 * n + 1) * c
        return np.array([first - b * n - c * n * n, b, c])


def at(rule: Array, n: int) -> Array:
    return rule[0] + n * (rule[1] + n * rule[2])


def refusal(cause: str) -> ExportError:
    return ExportError(
        f"the batch size cannot be left free: {cause}. If the batch is not the first dimension of every input, "
        "say where it is with dynamic_axes={'input': [1]}; dynamic_axes={} exports for the example's size only"
    )


class Shapes(Tracer):
    """Notes the shape and dtype of every result."""

    def __init__(self) -> None:
        self.seen: list[tuple[Op, Shape, DType]] = []

    def apply(self, op: Op, inputs: Sequence[Tensor], options: Options) -> Tensor:
        result = super().apply(op, inputs, options)
        self.seen.append((op, result.shape, result.dtype))
        return result


class DryRun(Tracer):
    """Answers each op on the batch with zeros of the expected shape, so that any size costs the same."""

    def __init__(self, arrays: Sequence[Array], expected: Iterable[tuple[Op, Shape, DType, bool]]) -> None:
        self.expected = iter(expected)
        self.blank: ArrayMap[bool] = ArrayMap()
        for array in arrays:
            self.blank[array] = True

    def apply(self, op: Op, inputs: Sequence[Tensor], options: Options) -> Tensor:
        expected, shape, dtype, grows = next(self.expected, (None, (), int64, False))
        if op is not expected:
            raise ExportError(f"it runs {op.name} out of turn")
        blank = (grows and op is not CONSTANT) or any(self.blank.get(tensor._data) for tensor in inputs)
        if blank and not op.is_view:
            zeros = np.broadcast_to(dtype.type(0), shape)
            op = dataclasses.replace(op, forward=lambda *args, **options: zeros, keeping=None)
        result = super().apply(op, inputs, options)
        self.blank[result._data] = blank
        return result


class FreeBatch:
    """A graph, and the rules for those of its constants that depend on the batch size."""

    def __init__(self, model: BoundModel, examples: Sequence[Array], axes: Sequence[Shape]) -> None:
        """`axes` are the dimensions of each example that have the batch size."""
        self.model, self.examples, self.axes = model, examples, axes
        self.recorded(FITTED[0])  # a weight that is a view may have to catch up the first time, which takes ops
        self.graphs, seen = zip(*map(self.recorded, FITTED), strict=True)
        self.graph: Graph = self.graphs[0]
        steps = [[(op, len(shape), dtype) for op, shape, dtype in each] for each in seen]
        if any(each != steps[0] for each in steps) or any(graph.nodes != self.graph.nodes for graph in self.graphs):
            raise refusal("the model runs other ops at other sizes, as a loop over the samples does")
        self.steps = [(*same[0][::2], fit([shape for _, shape, _ in same])) for same in zip(*seen, strict=True)]
        self.rules: dict[str, Array] = {}
        for name, value in self.graph.constants.items():
            values = [graph.constants.get(name, value) for graph in self.graphs]
            if any(other.shape != value.shape for other in values):
                raise refusal("the model builds a table that grows with the batch; make it with arange() or full()")
            if not all(equal(value, other) for other in values):
                self.rules[name] = fit(values)
        if not all(map(self.predicts, self.graphs, FITTED)):
            raise refusal("the model computes a number such as 1 / n or n // 2 from the size n, or strides along it")

    def batch(self, n: int) -> list[Array]:
        """The examples' rows, repeated or cut to n."""
        arrays = []
        for array, axes in zip(self.examples, self.axes, strict=True):
            for axis in axes:
                array = array.take(np.arange(n), axis, mode="wrap")
            arrays.append(array.view())
        return arrays

    def recorded(self, n: int) -> tuple[Graph, list[tuple[Op, Shape, DType]]]:
        try:
            with (shapes := Shapes()).active():
                return self.model.graph(self.batch(n)), shapes.seen
        except Exception as error:
            raise refusal(f"with a batch of {n} the model fails ({error})") from error

    def predicts(self, graph: Graph, n: int) -> bool:
        ours = self.graph
        with np.errstate(over="ignore"):
            grown = {name: at(rule, n).astype(ours.constants[name].dtype) for name, rule in self.rules.items()}
        return ours.matches(graph, ours.constants | grown)

    def shapes_at(self, n: int) -> list[list[int]]:
        pairs = zip(self.examples, self.axes, strict=True)
        return [[n if i in axes else size for i, size in enumerate(array.shape)] for array, axes in pairs]

    def holds_at(self, n: int) -> bool:
        arrays = [np.broadcast_to(x.dtype.type(0), to) for x, to in zip(self.examples, self.shapes_at(n), strict=True)]
        expected = [(op, tuple(at(rule, n).tolist()), dtype, rule[1:].any()) for op, dtype, rule in self.steps]
        try:
            with DryRun(arrays, expected).active():
                return self.predicts(self.model.graph(arrays), n)
        except Exception:  # it went another way, and the shapes no longer fitted
            return False

    def check(self, example_size: int, evaluate: Callable[[list[Array]], list[Array]]) -> None:
        """Refuse unless the rules hold at other sizes. `evaluate` runs the finished graph."""
        large = next((n for n in LARGE if self.largest_at(n) <= 2**30), LARGE[-1])
        if not self.holds_at(large):
            raise refusal(f"the model treats a batch of {large:,} differently from a small one")
        # Code often takes a short cut when a size is 1, or equals another. Then the results must decide.
        for n in sorted({*TRIED, example_size, *self.suspects()}):
            can_run = n <= max(*TRIED, example_size) or self.largest_at(n) <= 2**24
            if not self.holds_at(n) and not (can_run and self.agrees_at(n, evaluate)):
                raise refusal(f"the model treats a batch of {n:,} differently from others")

    def largest_at(self, n: int) -> int:
        """The most elements in one tensor."""
        sizes = [math.prod(at(rule, n).tolist()) for *_, rule in self.steps]
        return max([*sizes, *map(math.prod, self.shapes_at(n))])

    def suspects(self) -> set[int]:
        """Where a branch such as `n == 100`, `64 < n < 128` or `x.numel() == 300` could begin."""
        numbers = mentioned_numbers(self.model.model, self.model.arguments)
        with self.model.restoring():
            numbers |= computed_numbers(lambda: self.model.run(self.batch(FITTED[0])))
        per_sample = {1, *map(math.prod, self.shapes_at(1))} - {0}
        sizes = {number // size + more for number in numbers for size in per_sample for more in (0, 1)}
        return {n for n in sizes if 0 < n <= 2**24 and self.largest_at(n) <= 2**30}

    def agrees_at(self, n: int, evaluate: Callable[[list[Array]], list[Array]]) -> bool:
        rows, rng = self.batch(n), np.random.default_rng(0)
        noise = [np.asarray(rng.random(x.shape), x.dtype) if x.dtype.kind == "f" else x for x in rows]
        for arrays in rows, noise:  # the example may be all zeros, on which much agrees
            try:
                with self.model.restoring():
                    wanted = [result.numpy() for result in self.model.run(arrays)]
            except Exception:  # the model itself has no answer here
                continue
            try:
                found = evaluate(arrays)
            except Exception:
                return False
            if len(found) != len(wanted) or not all(map(close, found, wanted)):
                return False
        return True


def close(found: Array, wanted: Array) -> bool:
    """Equal to rounding. `.squeeze()` drops a batch dimension of 1, where the graph keeps it."""
    found, wanted = np.squeeze(found), np.squeeze(wanted)
    tolerance = np.finfo(wanted.dtype).eps ** 0.5 if wanted.dtype.kind == "f" else 0
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    return found.shape == wanted.shape and np.allclose(found, wanted, 0, tolerance * scale, equal_nan=True)
