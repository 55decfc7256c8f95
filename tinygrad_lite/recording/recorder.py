"""Running a function while noting every op, the line that asked for it and the variables that held its result."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple, TypeAlias

from ..engine.backward import Walk
from ..engine.dispatch import Tracer, tracing
from ..engine.graph import Array
from ..engine.op import Kind, Op, Options
from ..engine.primitives import DETACH, EXPAND, FULL
from ..engine.state import enable_grad, local
from ..engine.tensor import Tensor
from ..nn import Module
from .names import LIBRARY, callers, is_users, name_everything, name_variables
from .restore import Restorer, variables_of
from .trace import Entry, Group, Line, Role, Trace, read_graph

Subject: TypeAlias = Tensor | Callable[[], Tensor]

COMPOSITIONS = (LIBRARY + "nn", LIBRARY + "ops")


class Call(NamedTuple):
    """A frame of the Python stack, and where it stands."""

    frame: FrameType
    path: tuple[Group, ...]
    user: FrameType | None  # the nearest frame of the user's own code
    inside_library: bool  # below a library function, whose own calls are details


class Recorder(Tracer):
    def __init__(self, restorer: Restorer) -> None:
        self.trace, self.restorer = Trace(), restorer
        self.base: FrameType | None = None
        self.stack: list[Call] = []
        self.position: tuple[FrameType, int] | None = None
        self.made: dict[int, Entry] = {}  # every value so far, by the id of its array
        self.detached: dict[Entry, tuple[tuple[Group, ...], Line | None]] = {}
        self.reads: list[tuple[Entry, str, Line | None]] = []

    def run(self, function: Callable[[], Tensor]) -> Tensor:
        self.base = sys._getframe()
        with tracing(None), self.active(), enable_grad():
            result = function()
        self._read_names()
        self.base = self.position = None
        self.stack.clear()
        return result

    def apply(self, op: Op, inputs: Sequence[Tensor], options: Options) -> Tensor:
        result = super().apply(op, inputs, options)
        args = tuple([tensor._data for tensor in inputs])
        operands = tuple([self._operand(tensor, arg) for tensor, arg in zip(inputs, args, strict=True)])
        path, line = self._locate()
        if op is DETACH and operands[0].node is None:
            # A detached view catches up with its storage. The user's own detach came earlier.
            operands = (self.made[id(args[0])],)
            path, line = self.detached.get(operands[0], (path, line))
        elif op is DETACH:
            self.detached[operands[0]] = path, line
        value = Entry(result._data, Role.RESULT, result._node, op, operands, args, options, path, line=line)
        value.grad_enabled = local.state.grad_enabled
        if op is EXPAND and operands[0].role is Role.NUMBER:
            value = Entry(result._data, Role.NUMBER)
        elif _from_nothing(value):
            masks = any("dropout" in group.title.lower() for group in path) or result.dtype.kind == "b"
            value = Entry(result._data, Role.MASK if masks else Role.INPUT, path=path, line=line)
        self.made[id(value.data)] = self.trace.add(value)
        return result

    def _operand(self, tensor: Tensor, data: Array) -> Entry:
        if id(data) not in self.made:
            self.restorer.keep(tensor)
        value = self.trace.value_of(data, tensor._node)
        self.made.setdefault(id(data), value)
        return value

    def write(self, target: Tensor, inputs: Sequence[Tensor]) -> None:
        self.restorer.keep(target)

    def reveal(self, data: Array, how: str) -> None:
        self.reads.append((self.made.get(id(data)) or Entry(data, Role.INPUT), how, self._locate()[1]))

    def _locate(self) -> tuple[tuple[Group, ...], Line | None]:
        """The calls that the running op is part of, and the user's line."""
        frames = []
        frame: FrameType | None = sys._getframe(2)
        while frame is not None and frame is not self.base:
            frames.append(frame)
            frame = frame.f_back
        frames.reverse()
        user = next(filter(is_users, reversed(frames)), None)
        position = None if user is None else (user, user.f_lasti)
        moved = position != self.position
        if moved:
            self._read_names()  # a finished frame keeps its variables, so `return h` loses nothing
        same = 0
        while same < min(len(frames), len(self.stack)) and frames[same] is self.stack[same].frame:
            same += 1
        del self.stack[same:]
        for frame in frames[same:]:
            self.stack.append(_enter(frame, self.stack[-1] if self.stack else None))
        if moved and (self.position is None or self.position[0] is not user):
            self._read_names()
        self.position = position
        return self.stack[-1].path, None if user is None else Line(user.f_code.co_filename, user.f_lineno)

    def _read_names(self) -> None:
        for depth, call in enumerate(self.stack):
            if call.user is call.frame:
                name_variables(self.trace, call.frame.f_locals, 1 + depth)


def _group(frame: FrameType, title: str, **details: Any) -> Group:
    code, variables = frame.f_code, frame.f_locals
    given = [variables.get(name) for name in code.co_varnames[: code.co_argcount]]
    return Group(title, arguments=tuple([thing for thing in given if isinstance(thing, Tensor)]), **details)


def _enter(frame: FrameType, outer: Call | None) -> Call:
    code = frame.f_code
    path, user, inside = outer[1:] if outer else ((), None, False)
    if code.co_name == "forward" and code.co_argcount:
        module = frame.f_locals.get(code.co_varnames[0])
        if isinstance(module, Module):
            if not path or path[-1].module is not module:  # super().forward(x) is the same call
                path = (*path, _group(frame, type(module).__name__, module=module))
            return Call(frame, path, frame if is_users(frame) else user, False)
    if is_users(frame):
        # `lambda: step(x, y)` is a way to hand over `step`, whose body is what the user wants to see.
        top = user is None or (not path and user.f_code.co_name == "<lambda>")
        return Call(
            frame, path if top or code.co_name[0] == "<" else (*path, _group(frame, code.co_name)), frame, False
        )
    if code is Walk.run.__code__:
        return Call(frame, path, user, True)  # a recorded backward pass is plain maths
    if not inside and (name := _public_name(frame)):
        return Call(frame, (*path, _group(frame, name, library=True)), user, True)
    return Call(frame, path, user, inside)


def _public_name(frame: FrameType) -> str | None:
    """The name of the library function that runs in this frame, if it is one that users call."""
    code = frame.f_code
    if not code.co_filename.startswith(COMPOSITIONS) or code.co_name[0] in "_<":
        return None
    if code.co_qualname.isidentifier():
        return code.co_name
    # One factory makes max_pool1d, max_pool2d and max_pool3d, and each remembers which it is.
    made = code.co_filename.startswith(LIBRARY + "nn") and "name" in code.co_freevars
    return frame.f_locals["name"] if made else None


def _from_nothing(value: Entry) -> bool:
    """Whether this is a new tensor, such as a mask. The ops with which the library fills one are of no interest."""
    assert value.op is not None
    if value.op is FULL or not value.inputs or (value.op.kind is Kind.RANDOM and len(value.inputs) == 1):
        return True
    call = value.path
    if value.node is not None or not call or not (call[-1].library or call[-1].is_our_layer):
        return False
    if call[-1].library and len(call) > 1 and call[-2].is_our_layer:
        call = call[:-1]
    operands = [operand for operand in value.inputs if operand.role is not Role.NUMBER]
    return bool(operands) and all(operand.op is None and operand.path[: len(call)] == call for operand in operands)


@contextmanager
def recording(function: Subject, model: Module | None = None) -> Iterator[Recorder]:
    """Run `function`. At the end of the `with` block all is as it was before."""
    if not callable(function) or isinstance(function, Module):
        raise TypeError(
            f"expected a function with no arguments that returns the loss, not {type(function).__name__}; "
            "write lambda: loss_fn(model(x), y)"
        )
    own = variables_of(function) if isinstance(function, types.FunctionType) else {}
    with Restorer(function, model) as restorer:
        recorder = Recorder(restorer)
        result = recorder.run(function)
        if not isinstance(result, Tensor):
            raise TypeError(f"the function must return the loss as a Tensor, not {type(result).__name__}")
        trace = recorder.trace
        trace.end_at(result)
        for value in trace.values:
            if value.line is not None and value.node is not None:
                value.node.spent = False  # if the function called backward(), the trace still has the arrays
        name_everything(trace, [own, *callers()], model)
        yield recorder


def trace_of(subject: Subject, model: Module | None, parts: bool = False) -> Trace:
    """The trace of a tensor or a function. With `parts`, it also has every step of the backward pass."""
    if model is not None and not isinstance(model, Module):
        raise TypeError(f"model must be an nn.Module, not {type(model).__name__}")
    if not isinstance(subject, Tensor):
        with recording(subject, model) as recorder:
            recorder.trace.walk_back(hooks=True, parts=parts)
        return recorder.trace
    trace = read_graph(subject)
    name_everything(trace, callers(), model)
    if parts:
        with Restorer():
            trace.walk_back(hooks=False, parts=True)
        if any(value.node and value.node.notes and value.node.notes.hooks for value in trace.values):
            trace.notes.append("Gradient hooks were not run. Pass a function that returns the loss to include them.")
    elif trace.root.node is not None and all(value.grad is None for value in trace.values):
        trace.notes.append("No gradients yet: call backward() first, or pass a function that returns the loss.")
    return trace
