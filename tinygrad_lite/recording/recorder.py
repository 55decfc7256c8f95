"""Running code while noting every op, the line that asked for it and the variables that held its result."""

from __future__ import annotations

import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from ..engine.graph import LEAF, Array, Node
from ..engine.identity import ArrayMap
from ..engine.op import Kind, Op, Options
from ..engine.primitives import DETACH, EXPAND, FULL
from ..engine.state import enable_grad, local
from ..engine.tensor import Tensor
from ..engine.tracers import Tracer, tracing
from ..engine.views import top_of
from ..nn import Dropout, Module
from ..optim import Optimizer
from ..tree import leaves
from .calls import CallStack
from .names import IN_A_CONTAINER, callers, name_everything
from .restore import Restorer, variables_of
from .revisions import Rearranged, Revision, revised
from .trace import BACKWARD, UPDATE, Entry, EntryRole, Group, Line, Trace, held


class Recorder(Tracer):
    def __init__(self, restorer: Restorer | None = None, events: bool = False) -> None:
        """With `events`, each backward() and each step of an optimizer is an entry of the trace."""
        self.trace, self.restorer, self.with_events = Trace(), restorer, events
        self.calls = CallStack(self)
        self.made: ArrayMap[Entry] = ArrayMap()  # every result so far, and the event for an array that one made
        self.detached: dict[Entry, tuple[tuple[Group, ...], Line | None]] = {}
        self.reads: list[tuple[Entry, str, Line | None]] = []
        self.losses: list[Entry] = []  # what backward() was called on
        self.causes: dict[Entry, Entry] = {}  # for a source such as an updated weight, what made it
        self.backward_behind: dict[Entry, Entry] = {}  # for a value made from gradients, as by clipping: their event

    def run(self, function: Callable[[], Any]) -> Any:
        with tracing(None), self.active(), enable_grad():
            self.calls.start()
            try:
                return function()
            finally:
                self.stop()

    def stop(self) -> None:
        self.calls.stop()
        self.made.clear()

    def apply(self, op: Op, inputs: Sequence[Tensor], options: Options) -> Tensor:
        calls = self.calls
        was_busy, calls.busy = calls.busy, True
        try:
            result = super().apply(op, inputs, options)
            event = calls.levels[-1].event
            if event is None or local.state.grad_enabled:
                self._note(op, inputs, options, result)
            else:
                self.made[result._data] = event
            return result
        finally:
            calls.busy = was_busy

    def _note(self, op: Op, inputs: Sequence[Tensor], options: Options, result: Tensor) -> None:
        args = tuple([tensor._data for tensor in inputs])
        operands = tuple(map(self.entry_of, inputs))
        path, line = self.calls.locate()
        if op is DETACH and operands[0].node is None:
            # A detached view catches up with its storage. The user's own detach came earlier.
            maker = self.made.get(args[0])
            operands = (maker if maker and maker.role is not EntryRole.EVENT else operands[0],)
            path, line = self.detached.get(operands[0], (path, line))
        elif op is DETACH:
            self.detached[operands[0]] = path, line
        value = Entry(result._data, EntryRole.RESULT, result._node, op, operands, args, options, path, line=line)
        value.grad_enabled = local.state.grad_enabled
        value.after = tuple([self.causes[operand] for operand in operands if operand in self.causes])
        if op is EXPAND and operands[0].role is EntryRole.NUMBER:
            value = Entry(result._data, EntryRole.NUMBER)
        elif _from_nothing(value):
            masks = any(map(is_dropout, path[-1:])) or result.dtype.kind == "b"
            value = Entry(result._data, EntryRole.MASK if masks else EntryRole.INPUT, path=path, line=line)
        elif op.update or op.is_view or op.adds_back:
            _hold_only_the_part(value, result)
        for source in (*value.after, *operands) if self.losses else ():
            if event := source if source.op is BACKWARD else self.backward_behind.get(source):
                self.backward_behind[value] = event
        self.made[result._data] = self.trace.add(value, result._data)

    def entry_of(self, tensor: Tensor) -> Entry:
        data, node, trace = tensor._data, tensor._node, self.trace
        value, maker = trace.value_of(data, node), self.made.get(data)
        if maker is value:
            return value
        if self.restorer is not None and maker is None:
            self.restorer.keep(tensor)
        if node is not None and node.op is LEAF and _differ(value.stored, data):  # a weight, after an update
            value = trace.add(Entry(data, EntryRole.PARAMETER, node))
            if maker is not None and self.with_events:
                self.causes[value] = maker
        elif maker is not None and maker.role is EntryRole.EVENT and self.with_events and value.op is None:
            self.causes[value] = maker
            value.call("grad" if maker.op is BACKWARD else "updated", 2 * IN_A_CONTAINER)
        if value.op is None and value.role is not EntryRole.NUMBER:
            versions = trace.sources.setdefault(id(tensor), (tensor, []))[1]
            versions += [value] * (value not in versions[-1:])
        if maker is None and isinstance(data, np.ndarray):
            self.made[data] = value
        return value

    def write(self, target: Tensor, inputs: Sequence[Tensor]) -> None:
        if self.restorer is not None:
            self.restorer.keep(top_of(target))  # not each row that is written to, which would keep a version each

    def reveal(self, data: Array, how: str) -> None:
        value = self.made.get(data) or self.trace.holding(data) or Entry(data, EntryRole.INPUT)
        self.reads.append((value, how, self.calls.locate()[1]))

    def backward_begins(self, roots: list[Node]) -> Entry:
        losses = [self.trace.value_of(node.out, node) for node in roots]
        self.losses += losses
        return self._event(BACKWARD, losses)

    def update_begins(self, optimizer: Optimizer) -> Entry:
        grads = [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
        makers = [maker for grad in grads if (maker := self.made.get(grad._data))]
        events = dict.fromkeys(self.backward_behind.get(maker, maker) for maker in makers)
        changed = any(maker.op is not BACKWARD for maker in makers if maker.op)
        return self._event(UPDATE, [x for x in events if x.op is BACKWARD], optimizer=optimizer, changed=changed)

    def _event(self, op: Op, after: list[Entry], **options: Any) -> Entry:
        path, line = self.calls.locate()
        event = Entry(np.empty(0), EntryRole.EVENT, None, op, (), (), options, path, line=line, after=tuple(after))
        return self.trace.add(event) if self.with_events else event

    def finish(self, result: Any, variables: list[Mapping[str, Any]], model: Module | None) -> Trace:
        """End the trace at the tensors in `result`, and at what backward() was called on."""
        self.trace.whole_calls = self.with_events
        self.trace.end_at(*tensors_in(result), losses=self.losses if self.with_events else ())
        name_results(self.trace, result)
        name_everything(self.trace, variables, model)
        return self.trace


def is_dropout(group: Group) -> bool:
    """Whether this is a call of any kind of dropout."""
    return getattr(group.function or type(group.module), "__module__", None) == Dropout.__module__


def _differ(before: Array, now: Array) -> bool:
    return before is not now and held(before) and held(now) and not np.array_equal(before, now, equal_nan=True)


def _hold_only_the_part(value: Entry, result: Tensor) -> None:
    """For an op that reads or writes a part of a tensor: keep no more versions of the whole alive than needed."""
    assert value.op is not None
    whole, before = value.inputs[0], value.stored_args[0]
    if value.op.update and held(whole.stored):
        value.stored = revised(value.stored, before, whole.stored)
    if isinstance(whole.stored, Revision):
        value.stored_args = (whole.stored, *value.stored_args[1:])
        if value.op.is_view and value.size < whole.size:
            value.stored = result._data = result._data.copy()
        elif value.op.is_view:
            value.stored = Rearranged(whole.stored, partial(value.op.forward, **value.options), value.stored)


def _from_nothing(value: Entry) -> bool:
    """Whether this is a new tensor, such as a mask. The ops with which the library fills one are of no interest."""
    assert value.op is not None
    if value.op is FULL or not value.inputs or (value.op.kind is Kind.RANDOM and len(value.inputs) == 1):
        return True
    if value.node is not None or not value.is_in_our_call:
        return False
    call = value.path
    if call[-1].library and len(call) > 1 and call[-2].is_our_layer:
        call = call[:-1]
    operands = [operand for operand in value.inputs if operand.role is not EntryRole.NUMBER]
    return bool(operands) and all(operand.op is None and operand.path[: len(call)] == call for operand in operands)


def tensors_in(result: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(result) if isinstance(leaf, Tensor)]


def name_results(trace: Trace, result: Any) -> None:
    """The keys of a dict of results, and the fields of a named tuple, are their names."""
    named = result._asdict() if hasattr(result, "_asdict") else result if isinstance(result, dict) else {}
    for key, tensor in named.items():
        if isinstance(tensor, Tensor) and (value := trace.find(tensor)):
            value.call(str(key), -0.5 if value.op else IN_A_CONTAINER)


@contextmanager
def recording(function: Any, model: Module | None = None, events: bool = False) -> Iterator[Recorder]:
    """Run `function`. At the end of the `with` block all is as it was before."""
    if not callable(function) or isinstance(function, Module):
        raise TypeError(
            f"expected a function with no arguments that returns the loss, not {type(function).__name__}; "
            "write lambda: loss_fn(model(x), y)"
        )
    own = variables_of(function) if isinstance(function, types.FunctionType) else {}
    with Restorer(function, model) as restorer:
        recorder = Recorder(restorer, events)
        result = recorder.run(function)
        if not (isinstance(result, Tensor) or (events and (tensors_in(result) or recorder.losses))):
            several = ", or a tuple, list or dict with tensors in it" if events else ""
            raise TypeError(f"the function must return the loss as a Tensor{several}, not {type(result).__name__}")
        recorder.finish(result, [own, *callers()], model)
        yield recorder
