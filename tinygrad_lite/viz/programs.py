"""A compiled function's program as a trace: shapes without numbers, and a group for each fused kernel."""

from __future__ import annotations

from typing import Any

from ..engine.graph import Released
from ..engine.primitives import CONSTANT
from .trace import Group, Role, Trace, Value


def is_compiled(subject: object) -> bool:
    return hasattr(type(subject), "program") and hasattr(type(subject), "kernels")


def read_program(compiled: Any) -> Trace:
    program, kernels = compiled.program, compiled.kernels
    trace = Trace()
    trace.has_numbers = False
    paths = {}
    for number, kernel in enumerate(kernels, 1):
        paths.update(dict.fromkeys(kernel, (Group(f"kernel {number}", kernel=True),)))
    used = {*program.outputs, *[operand for instruction in program.instructions for operand in instruction.inputs]}
    values: dict[Any, Value] = {}
    for instruction in (*[each for each in program.inputs if each in used], *program.instructions):
        data = Released(instruction.shape, instruction.dtype)
        if instruction.op is CONSTANT:
            value = Value(instruction.options["value"], Role.INPUT if instruction.shape else Role.NUMBER)
            value.name = "constant"
        elif instruction in program.inputs:
            value = Value(data, Role.INPUT, name=instruction.options.get("name", "in"))
        else:
            inputs = tuple([values[operand] for operand in instruction.inputs])
            value = Value(data, Role.RESULT, None, instruction.op, inputs, options=instruction.options)
            value.path = paths.get(instruction, ())
        values[instruction] = value
        trace.values.append(value)
    for output in program.outputs:
        values[output].call("out", 0)
    if not trace.values:
        raise ValueError("this compiled function runs no op, so there is nothing to draw")
    trace.everything = trace.values
    trace.notes.append(f"{len(program.instructions):,} instructions; {len(kernels):,} kernels")
    return trace
