"""Running a model once, to get a program of ops that ONNX has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..compiler.program import Instruction, constant, depended_on
from ..compiler.record import ProgramRecorder
from ..engine.dispatch import record
from ..engine.graph import Array
from ..engine.op import Kind, Op, Options
from ..engine.state import is_grad_enabled, no_grad
from ..engine.tensor import Tensor, wrap
from ..engine.tracers import Tracer
from ..nn import Module
from ..recording.restore import Restorer
from ..tree import leaves, rebuild
from .graph import ARITHMETIC, TRANSLATIONS, Graph
from .layers import stays_whole
from .rewrites import REWRITES


class ExportError(RuntimeError):
    """The model cannot be written as an ONNX graph that gives the same results."""


class ExportRecorder(ProgramRecorder):
    """Whatever does not come from the inputs, such as a weight, is a constant."""

    def __init__(self, arrays: Sequence[Array], earlier: ExportRecorder | None = None) -> None:
        """`earlier` recorded the call before this one."""
        super().__init__()
        self.variable = set(map(self.add_input, arrays))  # the values that depend on the inputs
        self.earlier = earlier
        self.carried: set[Instruction] = set()  # the constants that depend on the earlier call's inputs
        self.read: list[Instruction] = []  # the values that went into Python, or into an op that ONNX lacks
        self.revealed: list[bytes] = []  # and what Python saw
        self.results: list[Array] = []

    def is_variable(self, data: Array) -> bool:
        return self.values.get(data) in self.variable

    @property
    def reads_earlier_call(self) -> bool:
        return not self.carried.isdisjoint(depended_on([*self.program.outputs, *self.read]))

    def refuse(self, problem: str, for_good: bool = False) -> None:
        """What stops a replay need not stop an export."""

    def value_of(self, tensor: Tensor) -> Instruction:
        data = tensor._data
        value = self.values.get(data)
        if value is None:
            value = constant(data)
            self.program.instructions.append(value)
            if isinstance(data, np.ndarray):
                self.values[data] = value
            if self.earlier is not None and self.earlier.is_variable(data):
                self.carried.add(value)
        return value

    def apply(self, op: Op, inputs: Sequence[Tensor], options: Options) -> Tensor:
        whole = stays_whole(op, inputs, options)
        if not whole and (op.composed or op in REWRITES):
            with no_grad():
                out = REWRITES.get(op, op.forward)(*inputs, **options)._data
            args = tuple([tensor._data for tensor in inputs])  # a gradient still follows the op's own rules
            return wrap(out, record(op, args, inputs, out, options) if is_grad_enabled() else None)
        if op.kind is Kind.RANDOM:
            raise ExportError(
                f"the random op {op.name} cannot be exported. Pass the noise in as an input; "
                "if it is dropout in a function, call .eval() on the modules that the function uses"
            )
        variable = any(self.is_variable(tensor._data) for tensor in inputs)
        if not whole and op not in ARITHMETIC and op not in TRANSLATIONS:
            if not variable:
                self.read += map(self.value_of, inputs)
                return Tracer.apply(self, op, inputs, options)  # its result will be a constant
            why = ": its shape (like that of x[mask]) depends on values. Use where()" if op.dynamic_shape else ""
            raise ExportError(f"the op {op.name} cannot be exported to ONNX{why}")
        result = super().apply(op, inputs, options)
        if variable:
            self.variable.add(self.program.instructions[-1])
        return result

    def reveal(self, data: Array, how: str) -> None:
        if self.is_variable(data):
            raise ExportError(
                f"the model reads a value that depends on its input in Python ({how}), so the file would hold "
                "the example's value for good. Use tensor ops, and where() in place of `if`"
            )
        self.read.append(self.value_of(wrap(data)))
        self.revealed.append(data.tobytes())


@dataclass
class BoundModel:
    """A model and its arguments. The tensors among them, in order, are the graph's inputs."""

    model: Any
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    names: list[str]

    def restoring(self) -> Restorer:
        """A block after which whatever the model changed is put back."""
        return Restorer(self.model, getattr(self.model, "forward", None), self.arguments)

    def run(self, arrays: Sequence[Array]) -> list[Tensor]:
        """The tensors that the model returns in evaluation mode."""
        supply = map(wrap, arrays)
        given = [next(supply) if isinstance(leaf, Tensor) else leaf for leaf in leaves(self.arguments)]
        args, kwargs = rebuild(self.arguments, given)
        if isinstance(self.model, Module):
            self.model.eval()
        with no_grad():
            results = [leaf for leaf in leaves(self.model(*args, **kwargs)) if leaf is not None]
        if not results or not all(isinstance(leaf, Tensor) for leaf in results):
            kinds = ", ".join(type(leaf).__name__ for leaf in results) or "nothing"
            raise ExportError(f"the model must return tensors, or tuples, lists or dicts of them, not {kinds}")
        return [wrap(result._data) for result in results]

    def record(self, arrays: Sequence[Array], after: ExportRecorder | None = None) -> ExportRecorder:
        recorder = ExportRecorder(arrays, after)
        with recorder.active():
            results = self.run(arrays)
            recorder.program.outputs = list(map(recorder.value_of, results))
        recorder.results = [result._data for result in results]
        return recorder

    def graph_of(self, recorder: ExportRecorder) -> Graph:
        model = self.model
        members = [*model.named_parameters(), *model.named_buffers()] if isinstance(model, Module) else []
        weights = {id(tensor._data): f"model.{name}" for name, tensor in members}
        return Graph(recorder.program.pruned(), self.names, weights)

    def graph(self, arrays: Sequence[Array]) -> Graph:
        with self.restoring():
            recorder = self.record(arrays)
        return self.graph_of(recorder)
