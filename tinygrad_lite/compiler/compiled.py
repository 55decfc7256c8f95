"""A compiled function. On each call it replays a recording that applies, or runs the function and records it."""

from __future__ import annotations

import collections
import functools
import importlib.util
import sys
import threading
import types
import warnings
from collections.abc import Callable
from typing import Any

from ..engine.state import local
from ..nn import Module
from .capture.helpers import thread_mode
from .capture.history import History
from .capture.inputs import Inputs
from .capture.outputs import Outputs
from .capture.replay import ReplayWriter, Variant
from .capture.script import Miss
from .capture.survey import Survey
from .modules import twin_of
from .program import Instruction, Program

MOST_VARIANTS = 16  # recordings that are kept; the one unused for longest goes first
MOST_UNUSED = 24  # recordings in a row without a replay, before it stops trying so hard
SETTLING = 4  # calls in a row that may change Python state: an optimizer sets itself up in its first step


class CompileError(RuntimeError):
    """With `fullgraph=True`: the function cannot be replayed."""


class CompileWarning(UserWarning):
    """The function cannot be replayed, and runs eagerly."""


class Compiled:
    """What `compile` makes of a function."""

    def __init__(self, fn: Callable[..., Any], *, fullgraph: bool = False, native: bool | None = None) -> None:
        if not callable(fn):
            raise TypeError(f"compile takes a function or a module, not {type(fn).__name__}")
        functools.update_wrapper(self, fn, updated=())
        self.__name__ = getattr(fn, "__name__", type(fn).__name__)
        self.__wrapped__, self.fullgraph = fn, fullgraph
        #: Whether replays run as Numba kernels. Without Numba, NumPy interprets the recorded program.
        self.native = importlib.util.find_spec("numba") is not None if native is None else native
        #: How many calls were replayed.
        self.replays = 0
        #: Why each of the latest recordings was needed.
        self.reasons: collections.deque[str] = collections.deque(maxlen=100)
        self._variants: list[Variant] = []
        self._history = History()
        self._busy = threading.Lock()  # the variants' buffers serve one call at a time
        self._failures = self._changes = self._unused = 0
        self._pauses: collections.Counter[str] = collections.Counter()  # eager calls to go, by reason for the miss

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if local.state.tracer is not None or not self._busy.acquire(False):
            return self.__wrapped__(*args, **kwargs)
        try:
            reason = None
            for variant in self._variants:
                result = variant.replay(args, kwargs)
                if type(result) is not Miss:
                    self.replays += 1
                    self._changes = self._unused = 0
                    if reason is not None:
                        self._variants.remove(variant)
                        self._variants.insert(0, variant)
                    return result
                reason = reason or result.reason
            reason = reason or "there is no recording yet"
            if self._pauses[reason]:
                self._pauses[reason] -= 1
                return self.__wrapped__(*args, **kwargs)
            self.reasons.append(reason)
            return self._record(args, kwargs)
        finally:
            self._busy.release()

    def _record(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run the function for real, so that its effects happen once, and keep the recording if it can be trusted."""
        self._history.loosen_what_changed()
        inputs, mode = Inputs(self.__wrapped__, self._history), thread_mode()
        results = []  # here a result's stand-ins can be replaced
        with inputs.afterwards:
            args, kwargs = inputs.enter_all(args, kwargs)
            with inputs.active():
                with inputs.watch.active():
                    results.append(self.__wrapped__(*args, **kwargs))
                outputs = Outputs(inputs, results[0])
        try:
            problem = self._judge(outputs, mode)
        except Exception as error:  # the call itself is done, and its result must not be lost
            problem = f"its recording could not be analysed ({error!r})"
        if problem:
            self._cannot_replay(problem)
        return results[0]

    def _judge(self, outputs: Outputs, mode: tuple[Any, ...]) -> str | None:
        """Keep the recording, or learn from it for the next one, or return why the function cannot be replayed."""
        inputs, history, names = outputs.inputs, self._history, outputs.inputs.watch.names
        after = Survey(self.__wrapped__, names, history.loose)
        for root, label in inputs.roots:
            after.explore(root, label)
        # The state was taken in by the names of earlier calls, which must have covered this one.
        surveyed = (
            not inputs.abandoned and history.names.covers(names) and after.places.keys() <= inputs.survey.places.keys()
        )
        change = inputs.first_change() or ("it changes the grad mode" if thread_mode() != mode else None)
        history.names.add(names)
        history.places = after.places | inputs.survey.places
        history.opaque |= inputs.found_opaque
        if inputs.found_opaque:
            return None
        if hazard := after.hazard or inputs.hazard or after.unexplained():
            return hazard
        history.safe_lines |= names.lines
        if change or not surveyed:
            self._changes += 1
            return change or "it runs new code on every call" if self._changes > SETTLING else None
        if not inputs.problem:
            variant = ReplayWriter(self.__name__, outputs, self.native).write(after, mode)
        if inputs.problem:
            return inputs.problem
        self._variants = [variant, *self._variants[: MOST_VARIANTS - 1]]
        self._changes, self._unused = 0, self._unused + 1
        return f"it needs a new recording on every call: {self.reasons[-1]}" if self._unused > MOST_UNUSED else None

    def _cannot_replay(self, cause: str) -> None:
        message = f"{self.__name__} cannot be replayed: {cause}"
        if self.fullgraph:
            raise CompileError(message)
        self._failures += 1  # one may be a set-up step, which prints or reads a value only once
        if self._failures > 1:
            self._pauses[self.reasons[-1]] = 2 ** min(self._failures, 12)  # recording is slow, so try ever less often
        if self._failures == 2:
            warnings.warn(f"{message}. Such calls run eagerly.", CompileWarning, stacklevel=4)

    @property
    def program(self) -> Program:
        """The simplified ops of the latest recording. `print` it."""
        return self._latest().program

    @property
    def kernels(self) -> list[list[Instruction]]:
        """The instructions of `program` that each kernel fuses."""
        from .native.fuse import fused_instructions

        return fused_instructions(self.program)

    @property
    def source(self) -> str:
        """The code generated for the latest recording: the Python that guards and calls it, and its kernels."""
        from .native import describe

        return f"{self._latest().source}\n\n\n{describe(self.program)}"

    def _latest(self) -> Variant:
        if not self._variants:
            raise RuntimeError(f"{self.__name__} has no recording yet; call it three times first")
        return self._variants[0]

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if getattr(sys.modules.get(self.__module__), self.__name__, None) is self:  # as after `@compile`
            return str(self.__name__)
        return functools.partial(Compiled, fullgraph=self.fullgraph, native=self.native), (self.__wrapped__,)


def compile(fn: Callable[..., Any] | None = None, *, fullgraph: bool = False) -> Any:
    """`fn`, several times as fast, with the same results. It takes a whole training step, or any part of one.

    The first calls run eagerly and are recorded. A function that cannot be replayed keeps running eagerly, with
    one warning that names the cause; with `fullgraph=True` it raises CompileError.
    """
    if fn is None:
        return functools.partial(compile, fullgraph=fullgraph)
    make = functools.partial(Compiled, fullgraph=fullgraph)
    return twin_of(fn, make) if isinstance(fn, Module) else make(fn)
