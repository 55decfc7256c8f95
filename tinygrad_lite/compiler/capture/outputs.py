"""After a recorded call: what it wrote, left in loose places and returned, as program outputs and lines of script."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from types import SimpleNamespace
from typing import Any, NamedTuple

from ...engine.graph import LEAF, Node, reachable
from ...engine.lending import home, recipe_for_view, whole_of
from ...engine.sharing import is_shared, why_locked
from ...engine.tensor import Tensor, wrap
from ...engine.views import View
from ...ops.copies import attributes_of
from ...recording.places import GRADIENT, ITEM, VALUES
from ..program import Instruction
from .inputs import Borrowed, Inputs, LoosePlace, trimmings_of
from .live import Live
from .script import tuple_of


class NewTensor(NamedTuple):
    """A new tensor that outlives the call."""

    tensor: Tensor
    name: str  # in the script
    value: Instruction


class Outputs:
    def __init__(self, inputs: Inputs, result: Any) -> None:
        """This runs while the recorder is still active, since a view may need to catch up."""
        self.inputs, self.script = inputs, inputs.script
        self.written: dict[Borrowed, Instruction] = {}
        self.rebound: set[Borrowed] = set()  # by `.data = ...`
        self.written_then_rebound: set[Borrowed] = set()  # earlier views of these would have to get the write
        self.switches: list[str] = []  # the lines that turn requires_grad on or off
        for entry in inputs.entries.values():
            self.compare(entry)
        self.homes = {home(entry.tensor) for entry in inputs.entries.values()}
        self.shared: dict[int, Tensor] = {}  # for each home of several new tensors, the whole of its values
        self.kept_in_graph: set[Instruction] = set()  # views with a node of their own
        self.describe(result)
        counts = Counter(home(made.tensor) for made in self.made.values())
        self.shared = {home(x): whole_of(x) for x, _, _ in self.made.values() if counts[home(x)] > 1}
        if self.shared:
            self.describe(result)
        if self.kept_in_graph:  # views of those may have come first
            self.describe(result)

    def describe(self, result: Any) -> None:
        self.made: dict[int, NewTensor] = {}
        self.replaced_grads: dict[int, LoosePlace] = {}  # for a new gradient, the place that held an older one
        self.lines: list[str] = []  # to run once the program has
        self.views: dict[int, str] = {}
        for slot in self.inputs.slots:
            if (value := slot.place.get()) is not slot.given:
                self.assign(slot, value)
        self.lines.append(f"return {self.recipe(result)}")

    @property
    def values(self) -> list[Instruction]:
        return [*self.written.values(), *[made.value for made in self.made.values()]]

    def names(self) -> list[tuple[str, str]]:
        """What each of the values is, and whose."""
        slots = [slot.place for slot in self.inputs.slots]
        kept = {id(place.get()): ("gradient" if place.form == GRADIENT else "state", place.label) for place in slots}
        written = [("gradient" if entry.is_grad else "state", entry.label) for entry in self.written]
        names = written + [kept.get(identity, ("result", "")) for identity in self.made]
        return [(kind, label.removesuffix(".grad") if kind == "gradient" else label) for kind, label in names]

    def compare(self, entry: Borrowed) -> None:
        tensor, inputs = entry.tensor, self.inputs
        if inputs.values.get(tensor._data) is not entry.value:
            self.written[entry] = inputs.value_of(tensor)
        if entry.loan.is_rebound:
            self.rebound.add(entry)
            self.written_then_rebound.update([entry] if entry.loan.was_written else [])
            if is_shared(tensor):
                inputs.refuse(f"it makes {entry.label} share its values with another tensor")
            if entry.loan.was_written and entry.loan.was_shared:
                inputs.refuse(f"it writes to {entry.label}, which has views, and then assigns its .data")
        if (tensor.shape, tensor.dtype) != (entry.value.shape, entry.value.dtype):
            inputs.refuse(f"it changes the shape or dtype of {entry.label}")
        if trimmings_of(tensor) != entry.trimmings and (tensor.is_leaf or tensor._node is entry.node):
            inputs.refuse(f"it adds a hook or an attribute to {entry.label}, or calls retain_grad on it")
        if tensor._node is not entry.node:
            if not tensor.is_leaf or (entry.node is not None and entry.node.op is not LEAF):
                inputs.refuse(f"it writes to {entry.label} inside a graph")
            self.switches.append(f"{entry.name}.requires_grad_({tensor.requires_grad})")

    def assign(self, slot: LoosePlace, value: Any) -> None:
        place, recipe = slot.place, self.recipe(value)
        if place.form in (ITEM, GRADIENT):
            self.lines.append(f"{self.script.at(place, slot.holder)} = {recipe}")
        else:
            self.lines.append(f"{self.script.name(place.set)}({recipe})")
        if place.form == GRADIENT and slot.original is not None:
            self.replaced_grads[id(value)] = slot

    def recipe(self, value: Any) -> str:
        """An expression that makes `value` again."""
        name = self.script.name
        if isinstance(value, Live):
            return value._name
        if known := self.inputs.name_of(value):
            return known
        if isinstance(value, Tensor):
            return self.view_recipe(value) or self.tensor_recipe(value)
        if isinstance(value, VALUES):
            return name(value)
        if type(value) is tuple or (isinstance(value, tuple) and hasattr(value, "_make")):
            items = tuple_of(map(self.recipe, value))
            return items if type(value) is tuple else f"{name(type(value))}._make({items})"
        if isinstance(value, dict | list | SimpleNamespace) or dataclasses.is_dataclass(value):
            return self.object_recipe(value)
        self.inputs.refuse(f"it returns or keeps a {type(value).__name__}; use tensors, in tuples, lists or dicts")
        return "None"

    def object_recipe(self, value: Any) -> str:
        if isinstance(value, dict):
            items = "{" + "".join(f"{self.recipe(key)}: {self.recipe(item)}, " for key, item in value.items()) + "}"
        else:
            items = f"[*{tuple_of(map(self.recipe, value))}]" if isinstance(value, list) else "None"
        if type(value) in (dict, list):
            return items
        fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        attributes = {name: getattr(value, name) for name in fields if hasattr(value, name)} | getattr(
            value, "__dict__", {}
        )
        factory = self.script.name(value.default_factory) if isinstance(value, defaultdict) else "None"
        return f"instance({self.script.name(type(value))}, {items}, {self.recipe(attributes)}, {factory})"

    def view_recipe(self, tensor: Tensor) -> str | None:
        """A view of an input, or of another result, must be one again, so that later writes show in both."""
        if not isinstance(tensor, View) or (tensor.requires_grad and tensor.is_leaf) or id(tensor) in self.views:
            return self.views.get(id(tensor))
        bases = [entry.tensor for entry in self.inputs.entries.values() if home(entry.tensor) == home(tensor)]
        for base in bases or ([self.shared[home(tensor)]] if home(tensor) in self.shared else []):
            if (view_again := recipe_for_view(base, tensor)) is not None:
                again = f"{self.script.name(view_again)}({self.recipe(base)})"
                self.views[id(tensor)] = self.script.variable(again, self.lines)
                self.keep_in_graph(tensor)
                return self.views[id(tensor)]
        if bases or home(tensor) in self.shared:
            self.inputs.refuse("it returns or keeps a view that a replay could not make again; .clone() it")
        return None

    def keep_in_graph(self, view: Tensor) -> None:
        """If the call itself used the view, that gradient must pass through it too, where a hook can see it."""
        if self.inputs.history.names.differentiates or not self.is_open(view):
            return
        value = self.inputs.value_of(view)
        viewed = reachable([value], lambda each: each.inputs if each.op.is_view else ())
        if viewed & self.kept_in_graph or any(value in each.inputs for each in self.inputs.program.instructions):
            self.kept_in_graph.add(value)
            twin = self.tensor_recipe(wrap(view._data, view._node))
            self.lines.append(f"take_node({self.views[id(view)]}, {twin})")

    def tensor_recipe(self, tensor: Tensor) -> str:
        if id(tensor) not in self.made:
            made = self.made[id(tensor)] = NewTensor(tensor, f"t{len(self.made)}", self.inputs.value_of(tensor))
            if type(tensor) not in (Tensor, View):
                self.inputs.refuse(f"it makes a new {type(tensor).__name__}")
            if not isinstance(tensor, View) and home(tensor) in self.homes:
                self.inputs.refuse("it makes a new tensor that shares its values with one from outside")
            if attributes := attributes_of(tensor) | ({"_locked": why} if (why := why_locked(tensor)) else {}):
                self.lines.append(f"vars({made.name}).update({self.recipe(attributes)})")
        return self.made[id(tensor)].name

    def is_open(self, tensor: Tensor) -> bool:
        """Whether `backward()` could still run from this result."""
        if tensor.grad_fn is None:
            return False
        nodes = _inside(tensor.grad_fn, {entry.tensor._node for entry in self.inputs.entries.values()})
        if any(node.spent for node in nodes):
            return False
        watched = [node.notes for node in nodes if node.notes is not None]
        if any(notes.hooks or (notes.owner and notes.owner() is not None) for notes in watched):
            self.inputs.refuse("the graph of its result has a hook or a new leaf, and is differentiated outside")
        return True


def _inside(root: Node, outside: set[Node | None]) -> set[Node]:
    """The part of a graph that the call itself made."""
    return set(reachable([root], lambda node: () if node in outside else filter(None, node.parents))) - outside
