"""Before a recorded call: make program inputs of its arguments and of the state in reach.

A place counts as fixed until its value is seen to change, and a later call must then find the very same object there.
Arguments, gradients and places that have changed are loose: a tensor there needs only the same shape and dtype, and a
number only the same type.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from types import FrameType, SimpleNamespace
from typing import Any

import numpy as np

from ...engine.dtypes import DType
from ...engine.graph import Node
from ...engine.lending import Loan
from ...engine.op import Op, Options
from ...engine.state import is_grad_enabled, local
from ...engine.tensor import Tensor
from ...engine.tracers import Tracer
from ...engine.views import View
from ...nn import Module
from ...recording.places import GRADIENT, VALUES, Outline, Place, items_of
from ...tree import leaves, tree_map
from ..program import Instruction
from ..record import Cause, ProgramRecorder
from .history import History, is_data
from .live import NUMBERS, Live, Lives, following_math, has_lives, pinned, plain
from .script import Script
from .survey import Survey, first_change_in, has_lasting_graph, public_names
from .watch import Watch, users_line

MOST_OPS = 40_000  # a function that runs more is a whole program, not a step
MOST_STEPS = 16  # of optimizers, in a function's first call, which may well be its only one


@dataclass(eq=False)
class Borrowed:
    """A tensor from outside, as the call found it."""

    tensor: Tensor
    name: str  # in the script
    label: str
    fixed: bool
    value: Instruction
    node: Node | None
    kind: type[Tensor]
    loan: Loan
    is_grad: bool = False
    trimmings: tuple[Any, ...] = ()


@dataclass
class LoosePlace:
    """A loose place, and what the function found there."""

    place: Place
    holder: str  # in the script
    name: str
    original: Any
    given: Any


class Inputs(ProgramRecorder):
    def __init__(self, function: Callable[..., Any], history: History, patient: bool) -> None:
        """Unless `patient`, it stops recording as soon as that is in vain, and the rest of the call runs freely."""
        super().__init__()
        self.history, self.script, self.watch = history, Script(), Watch(self.before_line, self.too_long)
        self.patient, self.given_up = patient, False
        self.steps = 0
        self.cause: Cause | None = None  # `problem`, with its line
        self.hazard: Cause | None = None  # the first reason why no recording could stand for the function
        self.survey = Survey(function, history.names, history.loose)
        self.lives = Lives(self.script, self)
        self.entries: dict[int, Borrowed] = {}
        self.slots: list[LoosePlace] = []
        self.containers: dict[int, tuple[str, Outline]] = {}  # the lists and dicts in loose places, with their names
        self.batches: dict[int, str] = {}
        self.roots: list[tuple[Any, str]] = []  # the other objects in loose places
        self.lost_lives = False
        self.afterwards = ExitStack()  # undoes what was done to the user's objects for the recording
        names = history.names
        self.needs_grads = names.differentiates or bool({"grad", "_grad"} & (names.attributes | names.library))
        self.may_swap = not names.uses_global("type")  # which would see through a stand-in

    def enter_all(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Take in the state and the arguments. Returns the arguments to call the function with."""
        self.afterwards.callback(self.lives.close)
        for leaf in leaves((args, kwargs)):
            if not (is_data(leaf) or is_batch(leaf)) or (isinstance(leaf, Tensor) and self.must_be_fixed(leaf)):
                self.add_root(leaf, f"a {type(leaf).__name__} argument")
        self.enter_surveyed()
        given = self.enter_items(args, "args", "argument"), self.enter_items(kwargs, "kwargs", "argument")
        self.enter_surveyed()
        for place, value in self.survey.places.values() if self.lives.made else ():
            if (stand_in := following_math(value)) is not value:
                self.swap(place, stand_in)
        return given

    def must_be_fixed(self, tensor: Tensor) -> bool:
        """An argument that brings more than its numbers: attributes, hooks, or a graph for `backward()` to reuse."""
        hooks = tensor._node is not None and tensor._node.notes is not None and tensor._node.notes.hooks
        reused = self.history.names.differentiates and (has_lasting_graph(tensor) or (tensor.is_leaf and hooks))
        return bool(reused or any(map(self.survey.wanted, public_names(tensor))))

    def add_root(self, value: Any, label: str) -> None:
        self.survey.explore(value, label)
        self.roots.append((value, label))

    def enter_surveyed(self) -> None:
        survey, entered = self.survey, {slot.place.identity for slot in self.slots}
        while True:
            tensors = [(tensor, label) for tensor, label in survey.tensors if id(tensor) not in self.entries]
            places = [p for key, (p, _) in survey.places.items() if key in survey.loose and key not in entered]
            if not tensors and not places:
                return
            for entry in [self.add_tensor(t, self.script.name(t), label, fixed=True) for t, label in tensors]:
                self.enter_grad(entry)
            for place in places:
                entered.add(place.identity)
                self.enter_place(place, self.script.name(place.holder), has_changed=True)

    def enter_grad(self, entry: Borrowed) -> None:
        if self.needs_grads and entry.tensor.dtype.kind == "f":
            self.enter_place(Place(entry.tensor, "_grad", f"{entry.label}.grad", GRADIENT), entry.name)

    def enter_place(self, place: Place, holder: str, has_changed: bool = False) -> None:
        value, name = place.get(), self.script.read(self.script.at(place, holder))
        if place.form == GRADIENT and value is not None and id(value) not in self.entries:
            self.script.guard(f"{name} is None", f"{place.label} is now None")
            self.add_tensor(value, name, place.label, fixed=False).is_grad = True
            given = value
        else:
            given = self.enter(value, name, place.label, has_changed)
        self.slots.append(LoosePlace(place, holder, name, value, given))
        self.swap(place, given)

    def enter(self, value: Any, name: str, label: str, has_changed: bool) -> Any:
        """Guard the value that the script calls `name`, and return what the function should see in its place."""
        script = self.script
        if known := self.name_of(value):
            script.guard(f"{name} is not {known}", f"{label} is another object")
        elif isinstance(value, Tensor):
            kinds = (Tensor, View) if type(value) in (Tensor, View) else (type(value),)
            script.guard(f"type({name}) not in {script.name(kinds)}", f"the type of {label} changed")
            self.enter_grad(self.add_tensor(value, name, label, fixed=False))
            if self.must_be_fixed(value) and value.is_leaf:
                self.refuse(f"{label} is replaced between calls, and has hooks or attributes")
        elif type(value) in (list, dict) or isinstance(value, tuple):
            script.guard_type(name, type(value), label)
            return self.enter_items(value, name, label, has_changed)
        elif is_batch(value):
            script.guard_type(name, type(value), label)
            self.add_root(type(value), label)
            self.batches[id(value)] = name
            self.enter_items(vars(value), script.read(f"vars({name})"), label, has_changed)
        elif (
            self.may_swap
            and is_data(value)
            and (has_changed or type(value) not in NUMBERS or self.history.varies(label, value))
        ):
            return self.lives.new(value, name, label)
        else:
            script.guard_value(name, value, f"{label} changed")
            self.add_root(value, label)
        return value

    def name_of(self, value: Any) -> str | None:
        """The script's name for an object that was met before."""
        if id(value) in self.entries:
            return self.entries[id(value)].name
        if id(value) in self.containers:
            return self.containers[id(value)][0]
        if id(value) in self.batches:
            return self.batches[id(value)]
        known = id(value) in self.survey.seen and not isinstance(value, (tuple, np.ndarray, *VALUES))
        return self.script.name(value) if known else None

    def enter_items(self, container: Any, name: str, label: str, has_changed: bool = False) -> Any:
        outline = Outline.of(container, label, count_only=isinstance(container, tuple))
        self.script.guard_outline(name, outline)
        places = items_of(container, label)
        if name in ("args", "kwargs"):
            places = [place._replace(label=f"argument {place.key}") for place in places]
        if not isinstance(container, tuple):
            self.containers[id(container)] = (name, outline)
            for place in places:
                self.enter_place(place, name, has_changed)
            return container
        items = [self.enter(p.get(), self.script.read(f"{name}[{p.key}]"), p.label, has_changed) for p in places]
        if not has_lives(items):
            return container
        return getattr(container, "_make", tuple)(items)

    def add_tensor(self, tensor: Tensor, name: str, label: str, fixed: bool) -> Borrowed:
        loan = Loan(tensor, lambda array: self.values.get(array) is not None)
        self.afterwards.callback(loan.end)
        value = self.add_input(loan.array, label)
        entry = self.entries[id(tensor)] = Borrowed(tensor, name, label, fixed, value, tensor._node, type(tensor), loan)
        if not tensor.is_leaf and not (fixed and has_lasting_graph(tensor)):
            problem = f"it differentiates through {label}, which comes from a graph outside it"
            self.afterwards.enter_context(tensor.register_hook(lambda grad: self.refuse(problem)))
        entry.trimmings = trimmings_of(tensor)
        return entry

    def swap(self, place: Place, stand_in: Any) -> None:
        """Put a stand-in into a place while the call is recorded."""
        original = place.get()
        if stand_in is not original:
            place.set(stand_in)
            self.afterwards.callback(lambda: place.get() is stand_in and place.set(original))

    def before_line(self, frame: FrameType) -> None:
        """Code that has not run before may hand a number to C code, such as json's, which takes no stand-in."""
        if self.lives.given and (frame.f_code, frame.f_lineno) not in self.history.safe_lines:
            self.lives.close()
            self.lost_lives = True
            frame.f_locals.update({name: plain(value) for name, value in frame.f_locals.items()})

    def trained(self) -> list[Tensor]:
        """The leaves in reach that a gradient could go to. A first call, which knows no names yet, finds none."""
        return [x for x, _ in self.survey.tensors if x.requires_grad and x.is_leaf] if is_grad_enabled() else []

    def first_change(self) -> Cause | None:
        outlines = [outline for _, outline in self.containers.values()]
        return self.survey.first_change() or first_change_in(self.lives.pinned_arrays, outlines)

    def refuse(self, problem: str, for_good: bool = False) -> None:
        super().refuse(problem)
        if self.cause is None or (for_good and self.hazard is None):
            self.cause = Cause(problem, line=users_line() if self.watch.watching else None)
            self.hazard = self.cause if for_good else None

    def too_long(self) -> None:
        if not self.patient:
            self.refuse("it is too long to record", for_good=True)
            self.give_up()

    def count_step(self) -> None:
        self.steps += 1
        if self.steps > MOST_STEPS and self.history.recordings == 1:
            self.too_long()

    def give_up(self) -> None:
        """Let the rest of the call run as if nothing were being recorded."""
        if local.state.tracer is self:
            local.state.tracer = None
        if not self.given_up:
            self.given_up = True
            if not (self.lives.given and self.history.safe_lines):  # else variables may still hold stand-ins
                self.watch.stop()
            self.afterwards.close()

    # As a tracer.

    def apply(self, op: Op, inputs: Sequence[Tensor], options: Options) -> Tensor:
        if len(self.program.instructions) > MOST_OPS:
            self.too_long()
        if self.hazard and not self.patient:
            self.give_up()
        pin = options and self.lives.given and has_lives(options)
        options = tree_map(pinned, options) if pin else options
        self.watch.muted = True  # whatever Python an op runs, a replay runs too
        try:
            return Tracer.apply(self, op, inputs, options) if self.given_up else super().apply(op, inputs, options)
        finally:
            self.watch.muted = not self.watch.watching

    def import_data(self, data: Any, dtype: DType | None) -> Tensor:
        return data.as_tensor(dtype) if isinstance(data, Live) else super().import_data(tree_map(pinned, data), dtype)


def trimmings_of(tensor: Tensor) -> tuple[Any, ...]:
    """What can be added to a tensor besides its numbers: attributes, hooks, and a request to keep its gradient."""
    notes = tensor._node and tensor._node.notes
    return public_names(tensor), tuple(notes.hooks) if notes else (), bool(notes and notes.owner and not tensor.is_leaf)


def is_batch(value: Any) -> bool:
    """Whether it is a record of tensors, which counts like a dict of them."""
    is_record = dataclasses.is_dataclass(value) or type(value) is SimpleNamespace
    plain_object = is_record and not isinstance(value, type | Module) and hasattr(value, "__dict__")
    return plain_object and any(isinstance(member, Tensor) for member in vars(value).values())
