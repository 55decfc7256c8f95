"""What each thread is doing: whether it records gradients, inside which module, and who is watching."""

from __future__ import annotations

import contextvars
import functools
import inspect
import os
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, Protocol, TypeVar

import numpy as np

if TYPE_CHECKING:
    from .graph import Node
    from .tensor import Tensor
    from .tracers import Tracer

P = ParamSpec("P")
R = TypeVar("R")


# inf and NaN are ordinary results here, so `quiet().run(f, x)` is `f(x)` without NumPy's warnings. NumPy keeps that
# setting in a context variable, and entering a prepared context is far cheaper than `with np.errstate(...)`.
# Each call takes a copy, because a signal handler or a debugger may run an op in the middle of another.
_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")
quiet = _QUIET.copy


# Held by whatever changes a tensor or takes a view of one, so that threads lose none of each other's writes.
WRITING = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child process must not start with a lock that no thread will release
    os.register_at_fork(before=WRITING.acquire, after_in_parent=WRITING.release, after_in_child=WRITING.release)


class Scope(NamedTuple):
    """One call of a module's `forward`. The reference is weak: a module may keep its own results."""

    module: Callable[[], Any]
    outer: Scope | None


class Watcher(Protocol):
    """Told of the large events of a training loop, while no tracer is active. Each method calls `run` once."""

    def backward(self, roots: Sequence[Node], run: Callable[[], dict[Node, Tensor]]) -> None: ...

    def module(self, module: Any, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...

    def compiled(self, step: Any, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], /) -> Any: ...


class State:
    __slots__ = ("float_dtype", "grad_enabled", "reads", "scope", "tracer", "watcher")

    def __init__(self) -> None:
        self.grad_enabled = True
        self.float_dtype: np.dtype[Any] | None = None  # in place of the default dtype, inside gradcheck
        self.reads = 0  # how often Python has read a tensor's numbers, which no graph can follow
        self.scope: Scope | None = None
        self.tracer: Tracer | None = None
        self.watcher: Watcher | None = None


class _Local(threading.local):
    def __init__(self) -> None:
        self.state = State()


local = _Local()


def is_grad_enabled() -> bool:
    """Whether ops on this thread are recorded for differentiation."""
    return local.state.grad_enabled


class GradMode:
    """Turns recording on or off for a `with` block or, as a decorator, for a function."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self.before: list[bool] = []

    def __enter__(self) -> None:
        state = local.state
        self.before.append(state.grad_enabled)
        state.grad_enabled = self.enabled

    def __exit__(self, *error: object) -> None:
        local.state.grad_enabled = self.before.pop()

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        enabled = self.enabled

        def in_mode(*args: Any, **kwargs: Any) -> Any:
            with GradMode(enabled):
                return function(*args, **kwargs)

        def steps_in_mode(*args: Any, **kwargs: Any) -> Any:
            """A generator's body runs in the mode, and the code between its steps does not."""
            generator: Any = function(*args, **kwargs)
            resume, given = generator.send, None
            while True:
                try:
                    with GradMode(enabled):
                        item = resume(given)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, given = generator.send, (yield item)
                except BaseException as error:
                    resume, given = generator.throw, error

        return functools.wraps(function)(steps_in_mode if inspect.isgeneratorfunction(function) else in_mode)


class no_grad(GradMode):
    """Record nothing: `with no_grad():`, `@no_grad()` or `@no_grad`."""

    enabled = False

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        return super().__new__(cls) if function is None else cls()(function)

    def __init__(self, function: Callable[..., Any] | None = None) -> None:
        self.before = []


class enable_grad(no_grad):
    """Record again inside `no_grad`."""

    enabled = True


def inference_mode(mode: Any = True) -> Any:
    """The same as `no_grad`, unless `mode` is false."""
    return no_grad(mode) if callable(mode) else GradMode(not mode)


class set_grad_enabled(GradMode):
    """Like `no_grad` and `enable_grad`, but a plain call takes effect too."""

    def __init__(self, mode: bool) -> None:
        super().__init__(mode)
        super().__enter__()

    def __enter__(self) -> None:
        if not self.before:
            super().__enter__()

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        self.__exit__()
        return super().__call__(function)
