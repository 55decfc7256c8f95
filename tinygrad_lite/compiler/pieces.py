"""Compiling in pieces.

A function that cannot be replayed whole runs its own Python on every call. The modules, losses and optimizer steps that
it calls are then compiled one by one, and if one of those cannot be either, the modules inside it are. An ordinary loop
around a compiled model is served too: the loss of the model's results, and the optimizer of its parameters, follow it.
"""

from __future__ import annotations

import functools
import inspect
import threading
import types
import weakref
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..engine.pieces import handover
from ..engine.state import local
from ..engine.tensor import Tensor
from ..optim import Optimizer
from .backend import Workshop
from .capture.inputs import Inputs
from .gradient import Differentiable
from .record import Cause
from .stretches import RUN_LAYER, in_stretches

if TYPE_CHECKING:
    from .compiled import Compiled

MOST_PIECES = 512  # the one unused for longest goes first
LONGEST_WAIT = 2000  # calls
LOOK_BACK = 8  # ops between a compiled model's result and its loss


class _Current(threading.local):
    pieces: Pieces | None = None  # what this thread's calls go to
    only_optimizers = False


current = _Current()
_followed: weakref.WeakValueDictionary[int, Pieces] = weakref.WeakValueDictionary()  # a plain loop may be around these


@dataclass
class Tally:
    """What became of the calls of a function."""

    calls: int = 0
    replays: int = 0
    cause: Cause | None = None  # the latest reason why one was not replayed

    def line(self, name: str) -> str:
        counts = f"{name}: {self.replays:,} of {self.calls:,} calls replayed"
        return f"{counts}; {self.cause}" if self.cause else counts


@dataclass
class Candidate:
    """A piece that has been called, and is compiled once it has waited."""

    wait: int  # calls, before it is first recorded
    tally: Tally
    owner: weakref.ref[Any] | None
    compiled: Compiled[..., Any] | None = None


def _call_method(function: Callable[..., Any], owner: weakref.ref[Any], /, *args: Any, **kwargs: Any) -> Any:
    """A piece must not keep its module or optimizer alive."""
    return function(owner(), *args, **kwargs)


def _forget(table: weakref.ref[OrderedDict[Hashable, Candidate]], key: Hashable, owner: object) -> None:
    if (pieces := table()) is not None:
        pieces.pop(key, None)


class Pieces:
    """The compiled pieces of one function or script."""

    def __init__(
        self, compile: Callable[[Callable[..., Any], str, Pieces], Compiled[..., Any]], whole: object = None
    ) -> None:
        """`whole` is the module or function that they are pieces of, and so is not tried again as one."""
        self.compile = compile
        self.whole = id(getattr(whole, "__self__", whole))
        self.whole_method = inspect.unwrap(whole.__func__) if isinstance(whole, types.MethodType) else None
        self.pieces: OrderedDict[Hashable, Candidate] = OrderedDict()
        self.instances: Counter[Hashable] = Counter()
        self.tallies: dict[str, Tally] = {}
        self.parameters: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self.workshops: weakref.WeakSet[Workshop] = weakref.WeakSet()
        handover.run = _hand_over

    def around(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], only_optimizers: bool
    ) -> Any:
        """Run a function's own Python, with the pieces that it calls compiled."""
        before = current.pieces, current.only_optimizers
        try:
            current.pieces, current.only_optimizers = self, only_optimizers
            return function(*args, **kwargs)
        finally:
            current.pieces, current.only_optimizers = before

    def call(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], kind: Hashable = None
    ) -> Any:
        """Calls of different `kind` are compiled apart."""
        plain, owner, rest = function, None, args
        if type(function) is types.MethodType:
            plain, owner = function.__func__, function.__self__
        elif args and isinstance(args[0], Optimizer):
            owner, rest = args[0], args[1:]
            if any(map(callable, (*rest, *kwargs.values()))):  # a closure is new each time, and has pieces of its own
                return function(*args, **kwargs)
        key = (plain, id(owner), kind)
        if (piece := self.pieces.get(key)) is not None:
            self.pieces.move_to_end(key)
        elif (piece := self.new_piece(key, plain, owner)) is None:
            return function(*args, **kwargs)
        piece.tally.calls += 1
        if (compiled := piece.compiled) is None:
            piece.wait -= 1
            if piece.wait >= 0:
                return function(*args, **kwargs)
            called = plain if owner is None else functools.partial(_call_method, plain, weakref.ref(owner))
            compiled = piece.compiled = self.compile(called, _name(plain, owner), self)
        replays = compiled.replays
        result = compiled(*rest, **kwargs)
        piece.tally.replays += compiled.replays - replays
        piece.tally.cause = compiled.cause
        return result

    def new_piece(self, key: Hashable, function: Callable[..., Any], owner: object) -> Candidate | None:
        is_whole = id(owner) == self.whole and self.whole_method in (None, inspect.unwrap(function))
        if (owner is not None and is_whole) or type(function) is not types.FunctionType:
            return None
        table, name = weakref.ref(self.pieces), _name(function, owner)
        # Some programs make a new module for every step. The more there have been, the longer one must prove to last.
        self.instances[name] += 1
        wait = min(self.instances[name] ** 2 // 16, LONGEST_WAIT)
        reference = None if owner is None else weakref.ref(owner, functools.partial(_forget, table, key))
        piece = self.pieces[key] = Candidate(wait, self.tallies.setdefault(name, Tally()), reference)
        if len(self.pieces) > MOST_PIECES:
            self.pieces.popitem(last=False)
        return piece

    def follow(self, parameters: Iterable[Tensor], workshop: Workshop) -> None:
        """From now on compile the optimizer of these parameters, and the loss of this workshop's results, anywhere."""
        self.parameters.update({id(parameter): parameter for parameter in parameters})
        self.workshops.add(workshop)
        if self.parameters:
            _followed[id(self)] = self

    def report(self) -> str:
        """For each kind of piece: how many calls were replayed, and the cause and line if some could not be."""
        return "\n".join(tally.line(name) for name, tally in self.tallies.items())


def _name(function: Callable[..., Any], owner: object) -> str:
    return function.__name__ if owner is None else f"{type(owner).__name__}.{function.__name__}"


def _hand_over(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    pieces = current.pieces
    if pieces is None and type(function) is not types.FunctionType:  # a module, in eager code
        return function(*args, **kwargs)
    if function is RUN_LAYER and pieces is not None and local.state.tracer is None:
        return in_stretches(pieces.call, *args)
    if pieces is None and args and _followed:
        pieces = _following(args[0])
    is_step = args and isinstance(args[0], Optimizer)
    if is_step and isinstance(local.state.tracer, Inputs):
        local.state.tracer.count_step()
    if pieces is None or (current.only_optimizers and not is_step) or local.state.tracer is not None:
        return function(*args, **kwargs)
    return pieces.call(function, args, kwargs)


def _following(subject: object) -> Pieces | None:
    """The pieces of the compiled function that this optimizer trains, or that made this input of a loss."""
    followed = filter(None, [reference() for reference in _followed.valuerefs()])  # another thread may be adding one
    if isinstance(subject, Optimizer):
        identities = [id(parameter) for group in subject.param_groups for parameter in group["params"]]
        return next((each for each in followed if any(map(each.parameters.__contains__, identities))), None)
    node = subject.grad_fn if isinstance(subject, Tensor) else None
    for _ in range(LOOK_BACK):
        if node is None:
            break
        if isinstance(maker := getattr(node.op.joint_rule, "__self__", None), Differentiable):
            return next((each for each in followed if maker.workshop in each.workshops), None)
        node = next(filter(None, node.parents), None)
    return None
