"""What can be drawn: tensors, a function, or a stretch of running code. Each gives a trace."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeAlias

from ..engine.state import local
from ..engine.tensor import Tensor
from ..nn import Module
from .names import callers, name_everything
from .recorder import Recorder, name_results, recording, tensors_in
from .restore import Restorer
from .trace import EntryRole, Trace, read_graph

Tensors: TypeAlias = Tensor | Sequence[Any] | Mapping[Any, Any]  # nested as deeply as you like


class Recording:
    """Records a stretch of running code, for `viz.draw` or `viz.steps`. All that the code does stays done.

    Use it in a `with` block, or call `start()` and `stop()`. The picture ends at each tensor that `backward()` was
    called on, and at the results that `stop` is given. With neither, it ends at the last op.
    """

    def __init__(self, model: Module | None = None) -> None:
        self._model = model
        self._recorder: Recorder | None = None
        self._trace: Trace | None = None

    def start(self) -> Self:
        """Begin to record the ops of this thread."""
        if self._recorder is not None:
            raise RuntimeError("this recording has started already; stop() it first")
        self._recorder = recorder = Recorder(events=True)
        recorder.outer, local.state.tracer = local.state.tracer, recorder
        recorder.calls.start(sys._getframe())
        return self

    def stop(self, results: Tensors = ()) -> None:
        """Stop recording."""
        recorder, self._recorder = self._recorder, None
        if recorder is None:
            raise RuntimeError("this recording has not started")
        recorder.stop()
        local.state.tracer = recorder.outer
        ran = any(value.role is EntryRole.RESULT for value in recorder.trace.everything)
        self._trace = recorder.finish(results, callers(), self._model) if ran else None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *error: object) -> None:
        if self._recorder is not None:
            self.stop()

    def _finished(self) -> Trace:
        if self._trace is None:
            raise RuntimeError("there is nothing to show: start() the recording, run some ops, and stop() it")
        return self._trace.fork()


Subject: TypeAlias = Tensors | Callable[[], Any] | Recording


def trace_of(
    subject: Subject, model: Module | None, parts: bool = False, prepare: Callable[[Trace], None] = lambda trace: None
) -> Trace:
    """The trace of tensors, a function or a recording. With `parts`, it also has every step of the backward pass.

    `prepare` may change the trace before its gradients are worked out.
    """
    if model is not None and not isinstance(model, Module):
        raise TypeError(f"model must be an nn.Module, not {type(model).__name__}")
    if isinstance(subject, Recording):
        trace, parts = subject._finished(), True
    elif not isinstance(subject, Tensor | tuple | list | dict):
        with recording(subject, model, events=True) as recorder:
            prepare(recorder.trace)
            recorder.trace.walk_back(hooks=True, parts=True)
        return recorder.trace
    elif tensors := tensors_in(subject):
        trace = read_graph(*tensors)
        name_results(trace, subject)
        name_everything(trace, callers(), model)
    else:
        raise TypeError(f"there is no Tensor in this {type(subject).__name__}")
    prepare(trace)
    if parts:
        with Restorer():
            trace.walk_back(hooks=False, parts=True)
        if any(value.has_hooks for value in trace.values):
            trace.notes.append("Gradient hooks were not run. Pass a function that returns the loss to include them.")
    elif trace.losses and all(value.stored_grad is None for value in trace.values):
        trace.notes.append("No gradients yet: call backward() first, or pass a function that returns the loss.")
    return trace
