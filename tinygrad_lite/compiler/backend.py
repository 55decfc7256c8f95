"""Running a simplified program on given memory: as native code, or else through the NumPy interpreter."""

from __future__ import annotations

import itertools
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from ..engine.graph import Array
from ..engine.op import Shape
from . import large
from .budget import Budget
from .errors import CompileWarning
from .native.forms import takes_angle
from .native.sizes import Sources
from .program import Program

ArrayTuple: TypeAlias = tuple[Array, ...]
MOST_LAYOUTS = 4  # of one program's large inputs; in any other they are copied


class Workshop:
    """What the recordings of one function share: scratch memory, kernels, and the budget for more."""

    unusable: ClassVar[bool] = False  # whether Numba has been found not to work in this process

    def __init__(self, native: bool, budget: Budget, breaks_up: bool) -> None:
        """Only kernels gain if composed ops are broken up. NumPy runs an op's own forward faster."""
        self.breaks_up = breaks_up and not Workshop.unusable
        self.native, self.budget = native, budget
        self.blocks: dict[int, list[Array]] = defaultdict(list)  # by size
        self.sources = Sources()
        # The scratch memory serves one call at a time: the one that finds its own token here after `setdefault`.
        # Unlike a lock's `acquire`, that can stand inside the `try`, so Ctrl-C cannot leave it taken.
        self.turn: dict[None, object] = {}
        self.has_warned = False


class Runner:
    """`run` takes the inputs, and then an array to fill for each output that is not written over an input.

    All are in C order, except the `partly_read` inputs. It returns False, with none of the inputs changed, if an op
    would raise. Nothing is compiled before the first run.
    """

    def __init__(
        self,
        program: Program,
        workshop: Workshop,
        targets: Sequence[int],
        reused: Sequence[int] = (),
        moments: Collection[int] = (),
    ) -> None:
        """Output i goes into array `targets[i]`. The `reused` arrays, like the inputs, must survive a failure.

        The `moments` are an optimizer's running averages, in which a denormal number may be replaced by 0.
        """
        self.program, self.workshop = program, workshop
        self.targets, self.reused, self.moments = targets, reused, moments
        self.partly_read = [i for i in large.partly_read(program) if i not in targets]
        self.built: dict[Hashable, Callable[[ArrayTuple], bool]] = {}  # by the strides of the inputs with gaps
        self.direct: Callable[[ArrayTuple], bool] | None = None

    def run(self, arrays: ArrayTuple) -> bool:
        given, gaps = list(arrays), {}
        for i in self.partly_read:
            if (strides := large.strides_of(arrays[i])) is not None:
                gaps[i] = strides
        if tuple(gaps.items()) not in self.built and len(self.built) >= MOST_LAYOUTS:
            gaps = {}
        for i in self.partly_read:
            given[i] = large.span_of(arrays[i], gaps[i]) if i in gaps else np.asarray(arrays[i], order="C")
        if (key := tuple(gaps.items())) not in self.built:
            self.built[key] = self.build(gaps)
            self.direct = None if self.partly_read else self.built[key]  # the same as `run`, but quicker
        return self.built[key](tuple(given))

    def build(self, gaps: dict[int, Shape]) -> Callable[[ArrayTuple], bool]:
        program = large.on_spans(self.program, gaps) if gaps else self.program
        run = self.writing_in_place(program)
        if not any(map(takes_angle, program.instructions)):
            return run
        interpret = _interpreter(program, self.targets)
        return lambda arrays: run(arrays) or interpret(arrays)

    def writing_in_place(self, program: Program) -> Callable[[ArrayTuple], bool]:
        if not (writes := large.small_writes(program, self.targets)):
            return self.translate(program)
        log = large.UndoLog()
        run = self.translate(large.writing_in_place(program, writes, log))

        def run_or_undo(arrays: ArrayTuple) -> bool:
            try:
                if done := run(arrays):
                    log.old_parts.clear()
                return done
            finally:
                log.undo()

        return run_or_undo

    def translate(self, program: Program) -> Callable[[ArrayTuple], bool]:
        """A failure to compile must never fail the call."""
        workshop, known = self.workshop, self.workshop.sources.count
        try:
            if workshop.native and not Workshop.unusable:
                from .native.executable import Executable

                workshop.sources.shapes_seen = len(workshop.budget.counts)
                workshop.sources.sizes_vary = workshop.budget.shapes_vary
                return Executable(
                    program, self.targets, self.reused, self.moments, workshop.blocks, workshop.sources
                ).run
        except Exception as error:
            Workshop.unusable = isinstance(error, ImportError)
            if not workshop.has_warned:
                workshop.has_warned = True
                advice = "reinstall tinygrad-lite[jit]" if Workshop.unusable else "please report this"
                message = f"no machine code could be made ({error!r}), so NumPy runs the recording, slowly; {advice}"
                warnings.warn(message, CompileWarning, stacklevel=1)
        finally:
            workshop.budget.note_build(workshop.sources.count - known)
        return _interpreter(program, self.targets)


def _interpreter(program: Program, targets: Sequence[int]) -> Callable[[ArrayTuple], bool]:
    count = len(program.inputs)

    def interpret(arrays: ArrayTuple) -> bool:
        given = set(map(id, arrays))
        try:
            with np.errstate(all="ignore"):
                pairs = zip(targets, program.run(arrays[:count]), strict=True)
                # A result that looks into an input must be copied before that is overwritten.
                results = {
                    target: result if result.base is None and id(result) not in given else result.copy()
                    for target, result in pairs
                    if result is not arrays[target]
                }
        except Exception:
            return False
        for target, result in results.items():
            arrays[target][...] = result
        return True

    return interpret


def as_function(program: Program, workshop: Workshop) -> Callable[[Sequence[Array]], list[Array] | None]:
    """A function from the input arrays to new output arrays, or to None if an op would raise."""
    count, layouts = len(program.inputs), [(output.shape, output.dtype) for output in program.outputs]
    runner = Runner(program, workshop, range(count, count + len(layouts)))
    orders: list[Any] = [None if i in runner.partly_read else "C" for i in range(count)]

    def function(inputs: Sequence[Array]) -> list[Array] | None:
        outputs = [np.empty(shape, dtype) for shape, dtype in layouts]
        arrays = (*map(np.asarray, inputs, itertools.repeat(None), orders), *outputs)
        return outputs if (runner.direct or runner.run)(arrays) else None

    return function
