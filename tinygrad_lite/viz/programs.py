"""A compiled function's program as a trace: shapes without numbers, in phases, with a group for each fused kernel."""

from __future__ import annotations

import graphlib
import inspect
import re
from typing import Any

from ..engine.graph import Released, reachable
from ..engine.primitives import CONSTANT
from ..recording.trace import PHASES, Entry, EntryRole, Group, Trace
from .figures import counted

OUTPUT_KINDS = ("result", "gradient", "state")  # what each of the PHASES is needed for


def is_compiled(subject: object) -> bool:
    return hasattr(type(subject), "program") and hasattr(type(subject), "kernels")


def _as_written(label: str, function: Any) -> str:
    """The compiler's "argument 0" or "argument scale" by the name that it has in the function."""
    parameters = inspect.signature(function).parameters.values()
    positional = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    names = {str(position): name for position, name in enumerate(positional)}
    label = re.sub(r"^argument (\d+)", lambda found: names.get(found[1], f"args[{found[1]}]"), label)
    return re.sub(r".*\[\.\.\.\]\['(\w+)'\]$", r"\1", label).removeprefix("argument ")  # opt.state[...]['exp_avg']


def _paths(program: Any, kernels: list[list[Any]], kinds: list[str]) -> dict[Any, tuple[Group, ...]]:
    """An instruction belongs to the first phase that needs it, and a kernel to the phase of its first instruction."""
    phases: dict[Any, tuple[Group, ...]] = {}
    for kind, title in zip(OUTPUT_KINDS, PHASES, strict=True) if "gradient" in kinds else ():
        outputs = [output for output, each in zip(program.outputs, kinds, strict=True) if each == kind]
        needed = reachable(outputs, lambda instruction: instruction.inputs)
        phases = dict.fromkeys(needed, (Group(title, phase=True),)) | phases
    paths = dict(phases)
    for number, kernel in enumerate(kernels, 1):
        spanned = list(dict.fromkeys(phase for instruction in kernel for phase in phases.get(instruction, ())))
        spanned.sort(key=lambda phase: PHASES.index(phase.title))
        shared = " and ".join(phase.title for phase in spanned) if len(spanned) > 1 else ""
        paths |= dict.fromkeys(kernel, (*spanned[:1], Group(f"kernel {number}", kernel=True, name=shared)))
    return paths


def _in_running_order(program: Any, kernels: list[list[Any]]) -> list[Any]:
    """The instructions, with those of each kernel together."""
    place = {instruction: number for number, instruction in enumerate(program.instructions)}
    units = {instruction: (instruction,) for instruction in place}
    for kernel in kernels:
        units |= dict.fromkeys(kernel, tuple(sorted(kernel, key=place.__getitem__)))
    needs = {
        unit: [units[x] for each in unit for x in each.inputs if units.get(x, unit) is not unit]
        for unit in units.values()
    }
    return list(dict.fromkeys(each for unit in graphlib.TopologicalSorter(needs).static_order() for each in unit))


def read_program(compiled: Any) -> Trace:
    program, kernels, outputs = compiled.program, compiled.kernels, compiled.output_names
    trace = Trace()
    trace.has_numbers = False
    paths = _paths(program, kernels, [kind for kind, _ in outputs])
    used = {*program.outputs, *[operand for instruction in program.instructions for operand in instruction.inputs]}
    values: dict[Any, Entry] = {}
    for instruction in [each for each in program.inputs if each in used]:
        label = instruction.options.get("name", "in")
        role = EntryRole.INPUT if label.startswith("argument") else EntryRole.PARAMETER
        values[instruction] = Entry(Released(instruction.shape, instruction.dtype), role)
        values[instruction].call(_as_written(label, compiled), 0)
    for instruction in _in_running_order(program, kernels):
        if instruction.op is CONSTANT:
            value = Entry(instruction.options["value"], EntryRole.INPUT if instruction.shape else EntryRole.NUMBER)
            value.name = "constant"
        else:
            inputs = tuple([values[operand] for operand in instruction.inputs])
            value = Entry(
                Released(instruction.shape, instruction.dtype), EntryRole.RESULT, None, instruction.op, inputs
            )
            value.options, value.path = instruction.options, paths.get(instruction, ())
        values[instruction] = value
    for output, (kind, name) in zip(program.outputs, outputs, strict=True):
        name = _as_written(name, compiled)
        values[output].call({"state": f"{name}′", "gradient": f"{name}.grad"}.get(kind, name) if name else "out", 0)
    if not values:
        raise ValueError("this compiled function runs no op, so there is nothing to draw")
    trace.everything = trace.values = list(values.values())
    trace.results = [values[output] for output in program.outputs] or trace.values[-1:]
    sizes = f"{counted(len(program.instructions), 'instruction')}; {counted(len(kernels), 'kernel')}"
    trace.notes.append(sizes + "; x′ is the new value of x" * any(kind == "state" for kind, _ in outputs))
    return trace
