"""Finding a script's first training step while it runs, and drawing it.

The step begins at the first call of a module with gradients on. It ends after an optimizer's step or when the same line
calls `backward()` again, as in a script that updates its weights by hand or adds up gradients.
"""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .. import viz
from ..engine.state import is_grad_enabled, local
from ..engine.tensor import Tensor
from ..nn import Module
from ..optim import Optimizer

# A policy may act for a long time before it learns. After so many calls the recording starts afresh, to bound memory.
MOST_CALLS = 100


class FirstStep:
    """Saves the picture of the first training step from now on, as soon as that step is over, and calls `then`."""

    def __init__(self, path: Path, then: Callable[[], None]) -> None:
        self.path, self.thread, self.done = path, threading.current_thread(), False
        self.recording: viz.Recording | None = None
        self.tracer: object = None  # the recording's
        self.calls = 0
        self.backward_lines: set[tuple[str, int]] = set()
        self.patches = ExitStack()
        self.patches.callback(then)
        self.patch(Module, "__call__", before=self.module_called)
        self.patch(Tensor, "backward", before=self.backward_called)
        self.patch(Optimizer, "__init__", after=lambda it: self.patch(type(it), "step", after=self.stepped))

    def patch(
        self, owner: type, name: str, before: Callable[[Any], object] = id, after: Callable[[Any], object] = id
    ) -> None:
        """Be told of each call of a method, on this thread, until the step is over."""
        method = getattr(owner, name)

        @functools.wraps(method)
        def noticed(self_: Any, /, *args: Any, **kwargs: Any) -> Any:
            if self.done or threading.current_thread() is not self.thread:
                return method(self_, *args, **kwargs)
            before(self_)
            result = method(self_, *args, **kwargs)
            after(self_)
            return result

        if name in vars(owner):
            self.patches.callback(setattr, owner, name, method)
        else:
            self.patches.callback(delattr, owner, name)
        setattr(owner, name, noticed)

    def is_outermost(self) -> bool:
        """A recording cannot start or stop inside a module, or inside `vmap` or a compiled function."""
        return local.state.scope is None and local.state.tracer is self.tracer

    def start(self) -> None:
        if self.recording is not None:
            self.recording.stop()
        self.recording, self.calls = viz.Recording().start(), 0
        self.tracer = local.state.tracer

    def module_called(self, module: Module) -> None:
        if self.is_outermost() and not self.backward_lines:
            self.calls += 1
            if is_grad_enabled() if self.recording is None else self.calls > MOST_CALLS:
                self.start()

    def backward_called(self, loss: Tensor) -> None:
        if not self.is_outermost():
            return
        caller = sys._getframe(2)
        if (line := (caller.f_code.co_filename, caller.f_lineno)) in self.backward_lines:
            self.finish()
        elif self.recording is None:  # a script without modules: the graph behind its loss is the picture
            self.start()
        self.backward_lines.add(line)

    def stepped(self, optimizer: Optimizer) -> None:
        if self.backward_lines and self.is_outermost():
            self.finish()

    def finish(self) -> None:
        if self.done:
            return
        self.done = True
        self.patches.close()
        if self.recording is None:
            print(
                "tinygrad-lite: nothing was drawn, because the script computed nothing with gradients", file=sys.stderr
            )
            return
        try:
            self.recording.stop()
            viz.draw(self.recording).save(self.path)
            print(f"tinygrad-lite: saved the first step as {self.path}", file=sys.stderr)
        except (OSError, RuntimeError, ValueError) as error:  # the script's own run must go on
            print(f"tinygrad-lite: nothing was drawn: {error}", file=sys.stderr)
        self.recording = None
