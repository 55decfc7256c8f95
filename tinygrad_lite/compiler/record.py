"""Recording: run a function eagerly, and write down each op that it applies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..engine.graph import Array
from ..engine.identity import ArrayMap
from ..engine.op import Op, Options
from ..engine.state import is_grad_enabled
from ..engine.tensor import Tensor, wrap
from ..engine.tracers import Tracer, tracing
from .program import INPUT, Instruction, Program, constant


class Cause(NamedTuple):
    """Why a call cannot be replayed."""

    what: str
    label: str = ""  # the thing at fault, as the user's code would spell it
    line: tuple[str, int] | None = None  # a file and a line number

    def __str__(self) -> str:
        return f"{self.what} ({self.line[0]}:{self.line[1]})" if self.line else self.what


class ProgramRecorder(Tracer):
    """An array never changes under a tracer, so its identity names the instruction that made it."""

    def __init__(self) -> None:
        self.program = Program()
        self.values: ArrayMap[Instruction] = ArrayMap()
        self.problem: str | None = None  # the first reason why this recording cannot stand for the function

    def refuse(self, problem: str, for_good: bool = False) -> None:
        """`for_good` if no later recording could, either."""
        self.problem = self.problem or problem

    def add_input(self, array: Array, name: str | None = None) -> Instruction:
        value = self.values[array] = Instruction(INPUT, (), {"name": name} if name else {}, array.shape, array.dtype)
        self.program.inputs.append(value)
        return value

    def value_of(self, tensor: Tensor) -> Instruction:
        data = tensor._data
        value = self.values.get(data)
        if value is None:
            if not isinstance(data, np.generic):  # a NumPy scalar is a number from the function's text
                self.refuse("it uses a graph, or writes to a view, that was made outside it")
            value = constant(data)
            self.program.instructions.append(value)
        return value

    def apply(self, op: Op, inputs: Sequence[Tensor], options: Options) -> Tensor:
        values = tuple(map(self.value_of, inputs))
        try:
            result = super().apply(op, inputs, options)
        except Exception:
            self.refuse(f"it catches an error from {op.name}", for_good=True)
            raise
        if op.dynamic_shape:
            self.refuse(f"the shape of {op.name} (or of a mask index) depends on values", for_good=True)
        tracked = tuple([is_grad_enabled() and tensor._node is not None for tensor in inputs])
        instruction = Instruction(op, values, options, result.shape, result.dtype, tracked)
        self.program.instructions.append(instruction)
        self.values[result._data] = instruction
        return result

    def reveal(self, data: Array, how: str) -> None:
        self.refuse(f"it reads a tensor's value in Python ({how})", for_good=True)


def trace(function: Callable[..., Sequence[Tensor]], examples: Sequence[Any]) -> Program:
    """The program of a pure function from tensors to a list of tensors, run on arrays like `examples`."""
    recorder = ProgramRecorder()
    tensors = [wrap(np.asarray(example).view()) for example in examples]
    for tensor in tensors:
        recorder.add_input(tensor._data)
    with tracing(recorder):
        recorder.program.outputs = [recorder.value_of(result) for result in function(*tensors)]
    if recorder.problem:
        raise RuntimeError(f"the function cannot be recorded: {recorder.problem}")
    return recorder.program
