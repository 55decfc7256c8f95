"""A compiled function's program as a trace: shapes without numbers, and a group for each fused kernel."""

from __future__ import annotations

import inspect
import re
from typing import Any

from ..engine.graph import Released
from ..engine.primitives import CONSTANT
from ..recording.trace import Entry, Group, Role, Trace


def is_compiled(subject: object) -> bool:
    return hasattr(type(subject), "program") and hasattr(type(subject), "kernels")


def _as_written(label: str, function: Any) -> str:
    """The compiler's "argument 0" or "argument scale" by the name that it has in the function."""
    parameters = inspect.signature(function).parameters.values()
    positional = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    names = {str(position): name for position, name in enumerate(positional)}
    label = re.sub(r"^argument (\d+)", lambda found: names.get(found[1], f"args[{found[1]}]"), label)
    return label.removeprefix("argument ")


def read_program(compiled: Any) -> Trace:
    program, kernels = compiled.program, compiled.kernels
    trace = Trace()
    trace.has_numbers = False
    paths = {}
    for number, kernel in enumerate(kernels, 1):
        paths.update(dict.fromkeys(kernel, (Group(f"kernel {number}", kernel=True),)))
    used = {*program.outputs, *[operand for instruction in program.instructions for operand in instruction.inputs]}
    values: dict[Any, Entry] = {}
    for instruction in (*[each for each in program.inputs if each in used], *program.instructions):
        data = Released(instruction.shape, instruction.dtype)
        if instruction.op is CONSTANT:
            value = Entry(instruction.options["value"], Role.INPUT if instruction.shape else Role.NUMBER)
            value.name = "constant"
        elif instruction in program.inputs:
            value = Entry(data, Role.INPUT, name=_as_written(instruction.options.get("name", "in"), compiled))
        else:
            inputs = tuple([values[operand] for operand in instruction.inputs])
            value = Entry(data, Role.RESULT, None, instruction.op, inputs, options=instruction.options)
            value.path = paths.get(instruction, ())
        values[instruction] = value
        trace.values.append(value)
    for output in program.outputs:
        values[output].call("out", 0)
    if not trace.values:
        raise ValueError("this compiled function runs no op, so there is nothing to draw")
    trace.everything, trace.results = trace.values, trace.values[-1:]
    trace.notes.append(f"{len(program.instructions):,} instructions; {len(kernels):,} kernels")
    return trace
