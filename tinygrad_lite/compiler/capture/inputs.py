"""Before a recorded call: turn its arguments and the state in reach into guards and program inputs.

A place counts as fixed until its value is seen to change, and the guard then asks for the very same object.
Arguments, gradients and places that have changed are loose: a tensor there needs only the same shape and dtype, a
number only the same type.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...engine.dispatch import import_data
from ...engine.dtypes import DType
from ...engine.graph import Array, Node
from ...engine.op import Op, Options
from ...engine.tensor import Tensor, copy_in, wrap
from ...engine.views import View, bare
from ...tree import leaves, tree_map
from ..program import Instruction
from ..record import Recorder
from .live import NUMBERS, Live, following_math, pinned, plain
from .script import Script
from .survey import ATTRIBUTE, Place, Survey, outline, same
from .watch import Names


@dataclass
class History:
    """What earlier calls have shown."""

    names: Names = field(default_factory=Names)
    loose: dict[Hashable, Place] = field(default_factory=dict)
    numbers: dict[str, Any] = field(default_factory=dict)  # the last number in each argument
    changing: set[str] = field(default_factory=set)
    places: dict[Hashable, tuple[Place, Any]] = field(default_factory=dict)  # as the last recording found them

    def loosen_what_changed(self) -> None:
        for identity, (place, old) in self.places.items():
            new = place.get()
            if not same(old, new) and all(_is_data(leaf) for leaf in leaves(new)) and leaves(new):
                # A list or dict that merely took another's place, like an optimizer's state, stays fixed.
                if not isinstance(new, list | dict) or isinstance(old, type(new)):
                    self.loose[identity] = place


def _is_data(value: Any) -> bool:
    return type(value) in (*NUMBERS, np.ndarray) or isinstance(value, Tensor)


@dataclass
class Entry:
    """A tensor from outside, as the call found it."""

    tensor: Tensor
    name: str  # in the script
    label: str
    fixed: bool
    value: Instruction
    node: Node | None
    is_grad: bool = False


@dataclass
class Slot:
    """A loose place, and what the function found there."""

    place: Place
    holder: str  # in the script
    name: str
    original: Any
    given: Any


class Inputs(Recorder):
    def __init__(self, function: Callable[..., Any], history: History) -> None:
        super().__init__()
        self.history, self.script, self.open = history, Script(), True
        self.survey = Survey(history.names, history.loose).start(function)
        self.entries: dict[int, Entry] = {}
        self.slots: list[Slot] = []
        self.swapped: list[tuple[Place, Any, Any]] = []
        self.sources: dict[Instruction, str] = {}  # for inputs that are not tensors: how the script gets the array
        self.containers: dict[int, tuple[Any, Any, str, str]] = {}
        self.roots: list[tuple[Any, str]] = []  # other objects in loose places
        self.imported: dict[tuple[str, DType | None], Array] = {}
        self.pinned_arrays: list[tuple[Any, Any, str]] = []
        names = history.names
        self.needs_grads = names.differentiates or bool({"grad", "_grad"} & (names.attributes | names.library))
        # `type(x)` and `x is y` would see through a stand-in.
        self.may_swap = not names.uses_global("type")

    def enter_all(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Take in the state and the arguments. Returns the arguments to call the function with."""
        for leaf in leaves((args, kwargs)):
            if not _is_data(leaf):
                self.survey.explore(leaf, f"a {type(leaf).__name__} argument")
        self.enter_surveyed()
        given = self.enter(args, "args", "argument", live=False), self.enter(kwargs, "kwargs", "argument", live=False)
        self.enter_surveyed()
        if any(type(leaf) is Live for leaf in leaves([given, [slot.given for slot in self.slots]])):
            for place, value in self.survey.places.values():
                if following_math(value) is not value:
                    self.swap(place, value, following_math(value))
        return given

    def enter_surveyed(self) -> None:
        survey, script = self.survey, self.script
        entered = {slot.place.identity for slot in self.slots}
        while True:
            tensors = [(tensor, label) for tensor, label in survey.tensors if id(tensor) not in self.entries]
            places = [p for key, (p, _) in survey.places.items() if key in survey.loose and key not in entered]
            if not tensors and not places:
                return
            entries = [self.add_tensor(tensor, script.name(tensor), label, fixed=True) for tensor, label in tensors]
            for entry in entries:
                self.enter_grad(entry)
            for place in places:
                entered.add(place.identity)
                self.enter_place(place, script.name(place.holder), live=True)

    def enter_place(self, place: Place, holder: str, live: bool) -> None:
        script, value = self.script, place.get()
        expression = f"{holder}._grad" if place.key == "_grad" and place.form == ATTRIBUTE else None
        name = script.read(expression or place.form.format(holder, script.name(place.key)))
        given = self.enter(value, name, place.label, live, is_grad=expression is not None)
        self.slots.append(Slot(place, holder, name, value, given))
        if given is not value:
            self.swap(place, value, given)

    def swap(self, place: Place, value: Any, stand_in: Any) -> None:
        self.swapped.append((place, value, stand_in))
        place.set(stand_in)

    def swap_back(self) -> None:
        self.open = False
        for place, value, stand_in in self.swapped:
            if place.get() is stand_in:
                place.set(value)
        written = [slot.place for slot in self.slots] + [place for place, _ in self.survey.places.values()]
        for place in written:
            if type(value := place.get()) in (Live, tuple) and any(type(leaf) is Live for leaf in leaves(value)):
                place.set(tree_map(plain, value))
        for container, *_ in (
            *self.survey.outlines.values(),
            *self.survey.namespaces.values(),
            *self.containers.values(),
        ):
            keys = container if isinstance(container, dict) else range(len(container) * isinstance(container, list))
            for key in [key for key in keys if type(container[key]) is Live]:
                container[key] = plain(container[key])

    def enter(self, value: Any, name: str, label: str, live: bool, is_grad: bool = False) -> Any:
        """Guard the value that the script calls `name`, and return what the function should see in its place."""
        script, changed = self.script, f"{label} changed"
        known = self.entries.get(id(value))
        if (
            known
            or id(value) in self.containers
            or (id(value) in self.survey.seen and not isinstance(value, tuple | np.ndarray))
        ):
            other = known.name if known else self.containers[id(value)][2] if id(value) in self.containers else None
            script.guard(f"{name} is not {other or script.name(value)}", changed)
        elif isinstance(value, Tensor):
            script.guard(f"{name} is None" if is_grad else f"not isinstance({name}, Tensor)", changed)
            entry = self.add_tensor(value, name, label, fixed=False)
            entry.is_grad = is_grad
            if not is_grad:
                self.enter_grad(entry)
            self.survey.visit_tensor(value, label)
            if self.history.names.attributes & vars(value).keys():
                script.guard(f"{name} is not {script.name(value)}", changed)
        elif type(value) in (list, dict) or isinstance(value, tuple):
            return self.enter_container(value, name, label, live)
        elif self.may_swap and (
            type(value) is np.ndarray or (type(value) in NUMBERS and (live or self.varies(label, value)))
        ):
            script.guard(f"type({name}) is not {script.name(type(value))}", changed)
            if type(value) is np.ndarray:
                self.guard_layout(name, value, label)
            return Live(value, name, label, self)
        else:
            self.guard_value(name, value, changed)
            self.survey.explore(value, label)
            self.roots.append((value, label))
        return value

    def varies(self, label: str, number: Any) -> bool:
        if not same(self.history.numbers.setdefault(label, number), number):
            self.history.changing.add(label)
        return label in self.history.changing

    def enter_container(self, value: Any, name: str, label: str, live: bool) -> Any:
        script, keys = self.script, list(value if isinstance(value, dict) else range(len(value)))
        shape = (
            f"tuple({name}) != {script.name(tuple(keys))}"
            if keys and isinstance(value, dict)
            else f"len({name}) != {len(keys)}"
        )
        kind = "" if name in ("args", "kwargs") else f"type({name}) is not {script.name(type(value))} or "
        script.guard(kind + shape, f"the entries of {label} changed")
        labels = [f"{label} {key}" if label == "argument" else f"{label}[{key!r}]" for key in keys]
        if isinstance(value, tuple):
            items = [self.enter(value[i], script.read(f"{name}[{i}]"), labels[i], live) for i in keys]
            if all(item is old for item, old in zip(items, value, strict=True)):
                return value
            return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
        self.containers[id(value)] = (value, outline(value), name, label)
        for key, item_label in zip(keys, labels, strict=True):
            self.enter_place(Place(value, key, item_label), name, live)
        return value

    def enter_grad(self, entry: Entry) -> None:
        if self.needs_grads and entry.tensor.dtype.kind == "f":
            self.enter_place(Place(entry.tensor, "_grad", f"{entry.label}.grad", ATTRIBUTE), entry.name, live=False)
        if self.history.names.differentiates and entry.node is not None and entry.node.notes is not None:
            hooks = entry.node.notes.hooks
            if entry.fixed:
                self.survey.explore(hooks, f"the hooks of {entry.label}")
                self.roots.append((hooks, f"the hooks of {entry.label}"))
            else:
                self.script.guard(f"{entry.name}._node and {entry.name}._node.notes.hooks", f"{entry.label} has hooks")
                if hooks:
                    self.refuse(f"{entry.label} has hooks")

    def add_tensor(self, tensor: Tensor, name: str, label: str, fixed: bool) -> Entry:
        value = self.add_input(self.own_array(tensor))
        entry = self.entries[id(tensor)] = Entry(tensor, name, label, fixed, value, tensor._node)
        return entry

    def own_array(self, tensor: Tensor) -> Array:
        """Make sure that the tensor has an array object that no other input has, and return it."""
        data = bare(tensor)._data
        if isinstance(tensor, View):
            storage = tensor._storage
            if sys.getrefcount(storage) == SOLE_VIEW and tensor._source is None:  # nothing else is left of its base
                storage.data, tensor._path = np.asarray(data), None
            # A view of everything shares the storage's array, so that a write through it can be followed.
            whole = tensor._path is None and type(storage.data) is np.ndarray and self.values.get(storage.data) is None
            tensor._hold(storage.data if whole else np.asarray(data).view(), tensor._node)
            return tensor._window
        if type(data) is not np.ndarray or self.values.get(data) is not None:
            tensor._data = np.array(data)
            if tensor._storage is not None:
                tensor._storage.data = tensor._data
        return tensor._data

    def guard_value(self, expression: str, value: Any, reason: str) -> None:
        expected = self.script.name(value.copy() if isinstance(value, np.ndarray) else value)
        self.script.guard(f"{expression} is not {expected} and not same({expression}, {expected})", reason)

    def guard_layout(self, name: str, like: Any, label: str) -> None:
        shape, dtype = self.script.name(like.shape), self.script.name(like.dtype)
        self.script.guard(
            f"{name}.shape != {shape} or {name}.dtype != {dtype}", f"the shape or dtype of {label} changed"
        )

    # What a Live asks for.

    def pin(self, live: Live) -> None:
        if self.open:
            self.guard_value(live._name, live._value, f"{live._label} changed, and Python uses its value")
            if isinstance(live._value, np.ndarray):
                self.pinned_arrays.append((live._value, live._value.copy(), live._label))

    def computed(self, function: Callable[..., Any], args: Sequence[Any], result: Any, label: str) -> Any:
        script = self.script
        names = [arg._name if type(arg) is Live else script.name(arg) for arg in args]
        name = script.read(f"{script.name(function)}({', '.join(names)})")
        if type(result) not in NUMBERS:
            self.guard_value(name, result, f"a test on {label} came out differently")
            return result
        script.guard(f"type({name}) is not {script.name(type(result))}", f"{label} changed")
        return Live(result, name, label, self)

    def tensor_from(self, live: Live, dtype: DType | None) -> Tensor:
        if not self.open:
            return import_data(live._value, dtype)
        if (live._name, dtype) not in self.imported:
            array = self.imported[live._name, dtype] = np.array(copy_in(live._value, dtype))
            source = f"quietly(np.array, {live._name}, {self.script.name(array.dtype)}, order='C')"
            self.sources[self.add_input(array)] = self.script.read(source)
        return wrap(self.imported[live._name, dtype])

    def import_data(self, data: Any, dtype: DType | None) -> Tensor:
        if type(data) is Live:
            return self.tensor_from(data, dtype)
        return super().import_data(tree_map(pinned, data), dtype)

    def apply(self, op: Op, inputs: Sequence[Tensor], options: Options) -> Tensor:
        if options and any(type(leaf) is Live for leaf in leaves(options)):
            options = tree_map(pinned, options)
        return super().apply(op, inputs, options)


def _holders_of_a_lone_storage() -> int:
    tensor = wrap(np.empty(1)).detach()
    storage = tensor._storage
    return sys.getrefcount(storage)


SOLE_VIEW = _holders_of_a_lone_storage()
