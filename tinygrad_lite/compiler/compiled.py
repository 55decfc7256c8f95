"""A compiled function. On each call it replays a recording that applies, or runs the function and records it."""

from __future__ import annotations

import collections
import functools
import importlib.util
import threading
import types
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..engine.state import local
from ..tree import leaves, tree_map
from .capture.effects import Replay, first_change, thread_mode
from .capture.inputs import History, Inputs
from .capture.live import Live, plain
from .capture.script import Miss
from .capture.survey import Survey
from .capture.watch import Watch
from .program import Instruction, Program

MOST_VARIANTS = 16  # recordings that are kept; the one unused for longest goes first
MOST_UNUSED = 24  # recordings in a row without a replay, before it stops trying so hard
SETTLING = 4  # calls in a row that may change Python state: an optimizer sets itself up in its first step


class CompileError(RuntimeError):
    """With `fullgraph=True`: the function cannot be replayed."""


class CompileWarning(UserWarning):
    """The function cannot be replayed, and runs eagerly."""


@dataclass
class Variant:
    replay: Callable[[tuple[Any, ...], dict[str, Any]], Any]
    program: Program
    source: str


class Compiled:
    """What `compile` returns. Attributes that it lacks, such as a model's `parameters`, are the function's."""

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
        self._warned = False
        self._failures = self._changes = self._unused = self._pause = 0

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
            if self._pause:
                self._pause -= 1
                return self.__wrapped__(*args, **kwargs)
            self.reasons.append(reason or "there is no recording yet")
            return self._record(args, kwargs)
        finally:
            self._busy.release()

    def _record(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run the function for real, so that its effects happen once, and keep the recording if it can be trusted."""
        function, history, mode = self.__wrapped__, self._history, thread_mode()
        history.loosen_what_changed()
        inputs, watch = Inputs(function, history), Watch()
        replay = Replay(self.__name__, inputs, self.native)
        try:
            args, kwargs = inputs.enter_all(args, kwargs)
            with inputs.active():
                with watch.active():
                    result = function(*args, **kwargs)
                hazard = inputs.problem
                replay.describe_effects(result)
        finally:
            inputs.swap_back()
        after = Survey(watch.names, history.loose).start(function)
        for root, label in inputs.roots:
            after.explore(root, label)
        understood = history.names.covers(watch.names)
        history.names.add(watch.names)
        change = first_change(inputs, after, mode)
        history.places = after.places | inputs.survey.places
        if after.hazard or (hazard and "made outside" not in hazard):
            self._cannot_replay(after.hazard or hazard, patience=1)
        elif change or not understood:
            self._changes += 1
            if self._changes > SETTLING:
                self._cannot_replay(change or "it runs new code on every call")
        else:
            self._keep(replay, after, mode)
        return tree_map(plain, result) if any(type(leaf) is Live for leaf in leaves(result)) else result

    def _keep(self, replay: Replay, survey: Survey, mode: tuple[Any, ...]) -> None:
        if not replay.inputs.problem:
            replay.build(survey, mode)
        if replay.inputs.problem:
            return self._cannot_replay(replay.inputs.problem)
        self._variants = [Variant(replay.function(), replay.program, replay.script.source()), *self._variants]
        del self._variants[MOST_VARIANTS:]
        self._changes = 0
        self._unused += 1
        if self._unused > MOST_UNUSED:
            self._cannot_replay(f"it needs a new recording on every call: {self.reasons[-1]}")
        return None

    def _cannot_replay(self, cause: str | None, patience: int = 0) -> None:
        """Recording is slow, so wait twice as long each time before trying again."""
        message = f"{self.__name__} cannot be replayed: {cause}"
        if self.fullgraph:
            raise CompileError(message)
        self._failures += 1
        if self._failures > patience:
            self._pause = 2 ** min(self._failures, 12)
            if not self._warned:
                self._warned = True
                warnings.warn(f"{message}. It runs eagerly.", CompileWarning, stacklevel=4 if patience else 5)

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

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)


def compile(fn: Callable[..., Any] | None = None, *, fullgraph: bool = False) -> Any:
    """`fn`, several times as fast, with the same results. It takes a whole training step, or any part of one.

    The first calls run eagerly and are recorded. A function that cannot be replayed keeps running eagerly, with
    one warning that names the cause; with `fullgraph=True` it raises CompileError.
    """
    return functools.partial(compile, fullgraph=fullgraph) if fn is None else Compiled(fn, fullgraph=fullgraph)
