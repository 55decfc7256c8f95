"""A compiled function. On each call it replays a recording that applies, records a new one, or runs in pieces."""

from __future__ import annotations

import collections
import functools
import importlib.util
import sys
import types
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, Self, TypedDict, TypeVar, Unpack, overload

from ..engine.state import local
from ..nn import Module
from .backend import Workshop
from .budget import Budget
from .capture.attempt import Attempt
from .capture.history import History
from .capture.replay import Variant
from .capture.script import Miss
from .capture.watch import can_watch, users_line
from .errors import CompileError, CompileWarning
from .modules import twin_of
from .pieces import Pieces, Tally, current
from .program import Instruction, Program
from .record import Cause
from .shelf import MOST_ALIKE, Shelf, shapes_of
from .simplify import is_work

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R")
M = TypeVar("M", bound=Module)

FEWEST_OPS = 5  # in a piece; fewer take no longer than the checks before a replay
TOO_SMALL = Cause("it is too small to gain")
SHAPES_VARY = Cause("its shapes keep changing, and each is compiled only once that has been earned")


class Compiled(Generic[P, R]):
    """What `compile` makes of a function."""

    def __init__(self, fn: Callable[P, R], *, fullgraph: bool = False, native: bool | None = None) -> None:
        if not callable(fn):
            raise TypeError(f"compile takes a function or a module, not {type(fn).__name__}")
        functools.update_wrapper(self, fn, updated=())
        self.__name__: str = getattr(fn, "__name__", type(fn).__name__)
        self.__wrapped__, self.fullgraph = fn, fullgraph
        #: Whether replays run as Numba kernels. Without Numba, NumPy interprets the recorded program.
        self.native = _has_numba() if native is None else native
        #: How many calls were replayed whole.
        self.replays = 0
        #: Why each of the latest recordings was needed.
        self.reasons: collections.deque[str] = collections.deque(maxlen=100)
        #: The latest reason why a call could not be replayed whole, if there has been one.
        self.cause: Cause | None = None
        self._workshop = Workshop(self.native, Budget(), breaks_up=self.native or native is not None)
        self._shelf, self._history = Shelf(), History()
        self._pieces: Callable[[], Pieces | None] = functools.cache(functools.partial(_pieces_of, fn, native))
        self._is_piece = False
        self._misses = self._failures = self._unused = 0
        self._pauses: collections.Counter[str] = collections.Counter()  # calls to go, by the reason for the miss

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        state = local.state
        if state.tracer is not None:
            return self.__wrapped__(*args, **kwargs)
        if state.watcher is not None:
            return state.watcher.compiled(self, self._call, args, kwargs)  # type: ignore[no-any-return]
        return self._call(args, kwargs)  # type: ignore[no-any-return]

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        turn = self._workshop.turn
        try:
            if self.cause is not TOO_SMALL and turn.setdefault(None, kwargs) is kwargs:
                variant, result = self._shelf.replay(args, kwargs)
                if variant is not None:
                    self.replays += 1
                    self._workshop.budget.balance += variant.estimate.saved
                    self._history.unsettled = self._unused = 0
                    return result
                if self._should_record(result, shapes_of(args, kwargs)):
                    return self._record(args, kwargs)
        finally:
            if None in turn and turn[None] is kwargs:
                del turn[None]
        self._misses += 1
        return self._in_pieces(self.__wrapped__, args, kwargs)

    def _in_pieces(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (pieces := self._pieces()) is None:
            return function(*args, **kwargs)
        # What keeps a function from being worth compiling would keep the modules inside it, too.
        return pieces.around(function, args, kwargs, only_optimizers=self.cause in (TOO_SMALL, SHAPES_VARY))

    def _should_record(self, miss: Miss, shapes: Any) -> bool:
        budget, varied = self._workshop.budget, self._workshop.budget.shapes_vary
        budget.note_miss(shapes)
        if budget.shapes_vary and not varied and not self.fullgraph:
            self._shelf.drop_unused()  # they were free on the hope that these would be the only shapes
        if self._pauses[miss.reason]:
            self._pauses[miss.reason] -= 1
            return False
        if not self.fullgraph and not budget.allows_recording():
            self.cause = self.cause or (SHAPES_VARY if budget.shapes_vary else Cause(miss.reason))
            return False
        self.reasons.append(miss.reason)
        return True

    def _record(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._misses += 1
        if not can_watch():
            result = self.__wrapped__(*args, **kwargs)
            self._cannot_replay(Cause("Python's lines cannot be watched here, as at a debugger's prompt"))
            return result
        shapes, attempt = shapes_of(args, kwargs), Attempt(self.__wrapped__, self._history, patient=self.fullgraph)
        result = self._in_pieces(attempt.run, args, kwargs)  # the pieces take over if the recording is given up
        self._workshop.budget.note_recording(len(attempt.inputs.program.instructions))
        try:
            outcome = attempt.judge(self.__name__, self._workshop)
        except Exception as error:  # the call itself is done, and its result must not be lost
            outcome = Cause(f"its recording could not be analysed ({error!r})")
        if (pieces := self._pieces()) is not None:
            pieces.follow(attempt.inputs.trained(), self._workshop)
        if isinstance(outcome, Variant):
            self._keep(outcome, shapes)
        elif outcome is not None:
            self._cannot_replay(outcome)
        return result

    def _keep(self, variant: Variant, shapes: Any) -> None:
        if self._is_piece and sum(map(is_work, variant.program.instructions)) < FEWEST_OPS and not self.replays:
            self.cause = TOO_SMALL
            return
        self._workshop.budget.note_estimate(variant.estimate)
        if self._failures == 1 and self.cause is not SHAPES_VARY:  # that was a set-up step
            self.cause = None
        self._shelf.add(variant, shapes)
        self._history.unsettled, self._unused = 0, self._unused + 1
        if self._unused > (MOST_ALIKE + 8 if self.fullgraph else MOST_ALIKE):
            self._cannot_replay(Cause(f"it needs a new recording on every call: {self.reasons[-1]}"))

    def _cannot_replay(self, cause: Cause) -> None:
        self.cause = cause
        if self.fullgraph:
            raise CompileError(f"{self.__name__} cannot be replayed: {cause}")
        self._failures += 1  # one may be a set-up step, which prints or reads a value only once
        if self._failures > 1:
            self._pauses[self.reasons[-1]] = 4 ** min(self._failures, 7)  # recording is slow, so try ever less often
        if self._failures == 2 and not self._is_piece:
            message = f"{self.__name__} cannot be replayed whole: {cause.what}. Such calls run in pieces; see .report()"
            warnings.warn_explicit(message, CompileWarning, *(cause.line or users_line() or (__file__, 0)))

    def report(self) -> str:
        """What was replayed whole, what ran in pieces, and the line that was the cause. `print` it."""
        whole, pieces = Tally(self.replays + self._misses, self.replays, self.cause), self._pieces()
        return "\n  ".join([whole.line(self.__name__), *(pieces.report().splitlines() if pieces else ())])

    @property
    def program(self) -> Program:
        """The simplified ops of the latest recording. `print` it."""
        return self._latest().program

    @property
    def output_names(self) -> list[tuple[str, str]]:
        """For each output of `program`: whether it is "state", a "gradient" or a "result", and whose."""
        return self._latest().output_names

    @property
    def kernels(self) -> list[list[Instruction]]:
        """The instructions of `program` that each kernel fuses."""
        from .native.fuse import fused_instructions

        return fused_instructions(self.program)

    @property
    def source(self) -> str:
        """The code generated for the latest recording: the Python that guards and calls it, and its kernels."""
        from .native.listing import describe

        return f"{self._latest().source}\n\n\n{describe(self.program)}"

    def _latest(self) -> Variant:
        if self._shelf.latest is None:
            why = f": {self.cause}" if self.cause else " yet; call it three times first"
            raise RuntimeError(f"{self.__name__} has no recording{why}")
        return self._shelf.latest

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: Compiled[Concatenate[Any, Rest], R], instance: object, owner: type | None = None
    ) -> Compiled[Rest, R]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if getattr(sys.modules.get(self.__module__), self.__name__, None) is self:  # as after `@compile`
            return str(self.__name__)
        return functools.partial(Compiled, fullgraph=self.fullgraph, native=self.native), (self.__wrapped__,)


@functools.cache
def _has_numba() -> bool:
    return importlib.util.find_spec("numba") is not None


def _pieces_of(whole: object, native: bool | None) -> Pieces | None:
    """Without Numba, pieces would gain nothing."""
    return Pieces(functools.partial(_piece, native), whole) if native is not None or _has_numba() else None


def _piece(native: bool | None, function: Callable[..., Any], name: str, pieces: Pieces) -> Compiled[..., Any]:
    piece = Compiled(function, native=native)
    piece.__name__, piece._pieces, piece._is_piece = name, weakref.ref(pieces), True
    return piece


@contextmanager
def in_pieces(*, native: bool | None = None) -> Iterator[Pieces]:
    """Inside the block, compile every module, loss and optimizer step that this thread calls.

    It gives an object whose `report()` says what became of them.
    """
    before, pieces = (current.pieces, current.only_optimizers), Pieces(functools.partial(_piece, native))
    try:
        if native is not None or _has_numba():
            current.pieces, current.only_optimizers = pieces, False
        yield pieces
    finally:
        current.pieces, current.only_optimizers = before


class Hints(TypedDict, total=False):
    """PyTorch's arguments. `disable=True` leaves the function as it is, and the others make no difference."""

    backend: object
    mode: str | None
    dynamic: bool | None
    options: dict[str, Any] | None
    disable: bool


class Decorator(Protocol):
    @overload
    def __call__(self, fn: M, /) -> M: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, fn: Callable[P, R], /) -> Compiled[P, R]: ...


@overload
def compile(fn: M, *, fullgraph: bool = False, **hints: Unpack[Hints]) -> M: ...  # type: ignore[overload-overlap]
@overload
def compile(fn: Callable[P, R], *, fullgraph: bool = False, **hints: Unpack[Hints]) -> Compiled[P, R]: ...
@overload
def compile(fn: None = None, *, fullgraph: bool = False, **hints: Unpack[Hints]) -> Decorator: ...
def compile(fn: Callable[..., Any] | None = None, *, fullgraph: bool = False, **hints: Unpack[Hints]) -> Any:
    """`fn`, several times as fast, with the same results. It takes a module, a training step, or a whole loop.

    The first calls run eagerly and are recorded. If a function cannot be replayed whole, the modules, losses and
    optimizer steps that it calls are compiled one by one, and one warning names the cause; with `fullgraph=True` it
    raises CompileError.
    """
    for name in hints.keys() - Hints.__optional_keys__:
        raise TypeError(f"compile got an unexpected argument {name!r}")
    if fn is None:
        return functools.partial(compile, fullgraph=fullgraph, **hints)
    if hints.get("disable"):
        return fn
    make = functools.partial(Compiled, fullgraph=fullgraph)
    return twin_of(fn, make) if isinstance(fn, Module) else make(fn)
