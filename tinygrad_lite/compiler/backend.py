"""Running a simplified program on given memory: as native code, or else through the NumPy interpreter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ..engine.graph import Array
from .program import Program

# Takes C-ordered arrays: the inputs, and then one to fill for each output that is not written over an input.
# Returns False, with none of the inputs changed, if an op would raise.
Runner: TypeAlias = Callable[[tuple[Array, ...]], bool]


def make_runner(program: Program, targets: Sequence[int], reused: Sequence[int], native: bool) -> Runner:
    """Output i goes into array `targets[i]`. The `reused` arrays, like the inputs, must survive a failure."""
    if native:
        from .native import Executable

        return Executable(program, targets, reused).run
    count = len(program.inputs)

    def interpret(arrays: tuple[Array, ...]) -> bool:
        try:
            with np.errstate(all="ignore"):
                results = [np.array(result) for result in program.run(arrays[:count])]
        except Exception:
            return False
        for target, result in zip(targets, results, strict=True):
            arrays[target][...] = result
        return True

    return interpret


def as_function(program: Program, native: bool) -> Callable[[Sequence[Array]], list[Array] | None]:
    """A function from the input arrays to new output arrays, or to None if an op would raise."""
    count = len(program.inputs)
    run = make_runner(program, range(count, count + len(program.outputs)), (), native)

    def function(inputs: Sequence[Array]) -> list[Array] | None:
        outputs = [np.empty(output.shape, output.dtype) for output in program.outputs]
        return outputs if run((*[np.asarray(x, order="C") for x in inputs], *outputs)) else None

    return function
