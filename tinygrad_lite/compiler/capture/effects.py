"""After a recorded call: check that it can be replayed, and finish the script that does so.

What the call returned, wrote into tensors and left in loose places becomes the program's outputs.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ...engine.dtypes import get_default_dtype
from ...engine.graph import LEAF, Array, Node, Released
from ...engine.op import Op
from ...engine.primitives import Steps
from ...engine.state import GradMode, local, no_grad
from ...engine.tensor import Tensor, wrap
from ...engine.views import View, path_of, steps_of, view
from ...engine.writes import store, write
from ...tree import leaves
from ..backend import Runner, make_runner
from ..gradient import Differentiable
from ..program import Instruction, Program, depended_on
from ..simplify import simplify
from .inputs import Entry, Inputs
from .live import Live
from .survey import ITEM, MISSING, VALUES, Survey, outline, same


def thread_mode() -> tuple[Any, ...]:
    """What ops and functional dropout read from the thread."""
    state = local.state
    module = state.scope and state.scope.module()
    return state.grad_enabled, get_default_dtype(), None if module is None else module.training


def first_change(inputs: Inputs, after: Survey, mode: tuple[Any, ...]) -> str | None:
    """What the call changed, beyond the loose places, or reached for the first time."""
    before = inputs.survey
    for identity, (place, value) in before.places.items():
        if identity not in before.loose and not same(place.get(), value):
            return f"it changes {place.label}"
    for container, old, *_, label in (*before.outlines.values(), *inputs.containers.values()):
        if not same(outline(container), old):
            return f"it adds to or takes from {label}"
    for namespace, size, label in before.namespaces.values():
        if len(namespace) != size:
            return f"it adds or deletes an attribute of {label}"
    for array, old, label in (*before.arrays, *inputs.pinned_arrays):
        if not same(array, old):
            return f"it writes to the NumPy array {label}"
    if thread_mode() != mode:
        return "it changes the grad mode or the default dtype"
    return next(
        (f"it reaches {place.label}" for key, (place, _) in after.places.items() if key not in before.places), None
    )


def home(tensor: Tensor) -> int:
    """The same for tensors that share writes."""
    storage = tensor._storage
    if storage is None:
        return id(tensor)
    return id(storage if (owner := storage.owner()) is None else owner)


def writable(tensor: Tensor) -> Array:
    """Give the tensor an array that nothing else can see, with the same values."""
    store(tensor, np.array(tensor._data, order="C"), tensor._node)
    return tensor._data


def put_back(tensor: Tensor, array: Array) -> None:
    with no_grad():
        write(tensor, wrap(array))


def view_again(tensor: Tensor, steps: Steps, connected: bool) -> Tensor:
    with GradMode(connected):
        for op, options in steps:
            tensor = view(op, tensor, **options)
    return tensor if connected else tensor.detach()


def _count_of_one_holder() -> int:
    holder = wrap(np.empty(1))
    array = holder._data
    return sys.getrefcount(array)


ALONE = _count_of_one_holder()  # what the script counts for an object in one attribute and one variable


class Replay:
    """One recording, with the function that repeats it."""

    def __init__(self, name: str, inputs: Inputs, native: bool) -> None:
        self.name, self.inputs, self.script, self.native = name, inputs, inputs.script, native
        self.made: dict[int, tuple[Tensor, str, Instruction]] = {}  # new tensors that outlive the call
        self.finish: list[str] = []

    def describe_effects(self, result: Any) -> None:
        """Runs while the recorder is still active, since a view may need to catch up."""
        inputs, script = self.inputs, self.script
        self.written = [
            (entry, inputs.value_of(entry.tensor)) for entry in inputs.entries.values() if _changed(entry, inputs)
        ]
        for entry in inputs.entries.values():
            node = entry.tensor._node
            if node is not entry.node and not (entry.tensor.is_leaf and (entry.node is None or entry.node.op is LEAF)):
                inputs.refuse(f"it writes to {entry.label} inside a graph")
            elif node is not entry.node:
                self.finish.append(f"{entry.name}.requires_grad_({node is not None})")
            if (entry.tensor.shape, entry.tensor.dtype) != (entry.value.shape, entry.value.dtype):
                inputs.refuse(f"it changes the shape or dtype of {entry.label}")
        self.new_grads = {}
        for slot in inputs.slots:
            if (value := slot.place.get()) is not slot.given:
                recipe = self.recipe(value)
                if slot.place.key == "_grad" and slot.place.form != ITEM:
                    self.finish.append(f"{slot.holder}._grad = {recipe}")
                    if slot.original is not None and id(value) in self.made:
                        self.new_grads[id(value)] = slot
                elif slot.place.form == ITEM:
                    self.finish.append(f"{slot.holder}[{script.name(slot.place.key)}] = {recipe}")
                else:
                    self.finish.append(f"{script.name(slot.place.set)}({recipe})")
        self.finish.append(f"return {self.recipe(result)}")

    def recipe(self, value: Any) -> str:
        """An expression that makes `value` again."""
        inputs, script = self.inputs, self.script
        if type(value) is Live:
            return value._name
        if isinstance(value, Tensor):
            return self.tensor_recipe(value)
        if id(value) in inputs.containers:
            return inputs.containers[id(value)][2]
        if isinstance(value, VALUES) or id(value) in inputs.survey.seen:
            return script.name(value)
        if dataclasses.is_dataclass(value) and hasattr(value, "__dict__"):
            return self.built(f"instance({script.name(type(value))}, {self.recipe(dict(vars(value)))})")
        if not isinstance(value, tuple | list | dict):
            inputs.refuse(f"it returns or keeps a {type(value).__name__}; use tensors, in tuples, lists or dicts")
            return "None"
        if isinstance(value, dict):
            items = "{" + "".join(f"{self.recipe(key)}: {self.recipe(item)}, " for key, item in value.items()) + "}"
        else:
            items = "(" + "".join(f"{self.recipe(item)}, " for item in value) + ")"
        star = "*" if hasattr(value, "_fields") else ""
        return items if type(value) in (tuple, dict) else self.built(f"{script.name(type(value))}({star}{items})")

    def built(self, expression: str) -> str:
        return self.script.variable(expression, self.finish)

    def tensor_recipe(self, tensor: Tensor) -> str:
        inputs = self.inputs
        if id(tensor) in inputs.entries:
            return inputs.entries[id(tensor)].name
        if isinstance(tensor, View) and not (tensor.requires_grad and tensor.is_leaf):
            for entry in inputs.entries.values():
                if (
                    entry.tensor._storage is tensor._storage
                    and (steps := _steps_between(entry.tensor, tensor)) is not None
                ):
                    return self.built(
                        f"view_again({entry.name}, {self.script.name(steps)}, {tensor._source is not None})"
                    )
        if id(tensor) not in self.made:
            name = f"t{len(self.made)}"
            self.made[id(tensor)] = (tensor, name, inputs.value_of(tensor))
            if type(tensor) not in (Tensor, View):
                inputs.refuse(f"it makes a new {type(tensor).__name__}")
            if tensor._grad is not None:
                self.finish.append(f"{name}._grad = {self.recipe(tensor._grad)}")
        return self.made[id(tensor)][1]

    def build(self, survey: Survey, mode: tuple[Any, ...]) -> None:
        """Write the guards and the actions. Afterwards `inputs.problem` says whether they can be used."""
        inputs, script = self.inputs, self.script
        outputs = [value for _, value in self.written] + [value for _, _, value in self.made.values()]
        recorded = Program(inputs.program.inputs, inputs.program.instructions, outputs)
        self.program = simplify(recorded)
        in_graph = [i for i, (tensor, _, _) in enumerate(self.made.values(), len(self.written)) if self.is_open(tensor)]
        kept = depended_on(
            [*recorded.outputs, *recorded.instructions]
            if in_graph
            else self.program.instructions + self.program.outputs
        )
        used = kept | {entry.value for entry, _ in self.written}
        recorded.inputs = self.program.inputs = [value for value in recorded.inputs if value in used]
        later, script.checks = script.checks, []
        script.guard(f"thread_mode() != {script.name(mode)}", "the grad mode or the calling module's mode changed")
        script.checks.append("quietly = local.state.quietly" if inputs.sources else "pass")
        self.guard_state(survey)
        script.checks += later
        arrays = self.guard_tensors(used, survey.names.differentiates)
        if in_graph:
            self.run_in_graph(recorded, arrays, in_graph)
        else:
            self.run_in_place(arrays, used)
        script.actions += self.finish

    def is_open(self, tensor: Tensor) -> bool:
        """Whether `backward()` could still run from this result."""
        if tensor.is_leaf or tensor._node is None:
            return False
        outside = {entry.node for entry in self.inputs.entries.values()}
        nodes = [node for node in _between(tensor._node, outside) if node not in outside]
        if any(node.spent for node in nodes):
            return False
        if any(
            node.notes and (node.notes.hooks or (node.notes.owner and node.notes.owner() is not None)) for node in nodes
        ):
            self.inputs.refuse("a result's graph has a hook or a new leaf, and is differentiated outside")
        return True

    def guard_state(self, survey: Survey) -> None:
        script, guard = self.script, self.script.guard
        for container, old, label in survey.outlines.values():
            name = script.name(container)
            fails = (
                name
                if not old
                else f"len({name}) != {old}"
                if isinstance(old, int)
                else f"tuple({name}) != {script.name(old)}"
            )
            guard(fails, f"the entries of {label} changed")
        for namespace, size, label in survey.namespaces.values():
            guard(f"len({script.name(namespace)}) != {size}", f"the attributes of {label} changed")
        for identity, (place, value) in survey.places.items():
            if identity not in survey.loose:
                read = place.form.format(script.name(place.holder), script.name(place.key))
                if place.get() is MISSING:
                    read = f"{script.name(place.get)}()"
                if isinstance(value, np.ndarray):
                    guard(f"{read} is not {script.name(value)}", f"{place.label} changed")
                else:
                    self.inputs.guard_value(read, value, f"{place.label} changed")
        for array, old, label in survey.arrays:
            guard(f"not same({script.name(array)}, {script.name(old)})", f"{label} changed")

    def guard_tensors(self, used: set[Instruction], differentiates: bool) -> dict[Instruction, str]:
        """Guard each tensor's shape, dtype and place in the graph. Returns the script's name for each array."""
        inputs, script = self.inputs, self.script
        arrays = dict(inputs.sources)
        entries = [entry for entry in inputs.entries.values() if entry.value in used or not entry.is_grad]
        for entry in entries:
            name, node = entry.name, entry.node
            arrays[entry.value] = script.read(f"{name}._data")
            inputs.guard_layout(arrays[entry.value], entry.value, entry.label)
            if node is None or (entry.fixed and node.op is LEAF):
                fails = f"{name}._node is not {script.name(node)}"
            else:
                fails = f"{name}._node is None or {name}.is_leaf != {node.op is LEAF}"
                if differentiates and node.op is not LEAF:
                    inputs.refuse(f"it differentiates, and {entry.label} comes from a graph outside it")
            script.guard(fails, f"whether {entry.label} requires a gradient changed")
        self.guard_aliases(entries)
        return arrays

    def guard_aliases(self, entries: list[Entry]) -> None:
        """The program reads all its inputs first and writes last, so what it changes must be no other input."""
        script = self.script
        written = [entry for entry, _ in self.written]
        homes = [home(entry.tensor) for entry in entries]
        for entry in written:
            if homes.count(home(entry.tensor)) > 1:
                self.inputs.refuse(f"it writes to {entry.label}, and also uses a view of it from outside")
        for entry in written:
            if not entry.fixed or isinstance(entry.tensor, View):
                script.guard(f"{entry.name}._locked or {entry.name}._storage and {entry.name}._storage.locked", "")
        loose = [entry for entry in entries if not entry.fixed]
        changed = {id(entry) for entry in written} | {
            id(entry) for entry in loose if entry.tensor.requires_grad and entry.tensor.is_leaf
        }
        if any(id(entry) in changed for entry in loose):
            others = "".join(f"{entry.name}, " for entry in entries if id(entry) not in changed)
            ours = "".join(f"{entry.name}, " for entry in entries if id(entry) in changed)
            script.guard(f"overlap(({ours}), ({others}))", "two of its tensors are now one")
        elif written:
            taken = script.name({home(entry.tensor) for entry in written})
            for entry in loose:
                key = f"(home({entry.name}) if {entry.name}._storage else id({entry.name}))"
                script.guard(f"{key} in {taken}", f"{entry.label} is now a tensor that the function writes to")

    def run_in_place(self, arrays: dict[Instruction, str], used: set[Instruction]) -> None:
        """Written tensors and gradients keep their memory, as long as nothing else can see it."""
        script, act = self.script, self.script.actions.append
        in_place = {entry.value: entry for entry, _ in self.written if not isinstance(entry.tensor, View)}
        names, targets, reused, after = [], [], [], []
        for value in self.program.inputs:
            array = arrays[value]
            if value in in_place:
                owner = in_place[value].name
                act(f"if holders({array}) != ALONE + ({owner}._storage is not None) or not owned({array}.flags.num):")
                act(f"    {array} = writable({owner})")
                after.append(f"if {owner}._storage: {owner}._storage.version += 1")
                if not in_place[value].fixed:
                    script.guard(f"isinstance({owner}, View)", f"{in_place[value].label} is now a view")
            names.append(array if value in in_place else f"asarray({array}, None, 'C')")
        for entry, value in self.written:
            targets.append(self.program.inputs.index(entry.value) if entry.value in in_place else len(names))
            if entry.value not in in_place:
                names.append(script.make(self.empty(value)))
                after.append(f"put_back({entry.name}, {names[-1]})")
        for key, (tensor, name, value) in self.made.items():
            slot = self.new_grads.get(key)
            old = slot and self.inputs.entries[id(slot.original)]
            targets.append(len(names))
            if slot and old and old.is_grad and old.value not in used and not tensor.requires_grad:
                reused.append(len(names))
                names.append(script.make(f"{slot.name}._data"))
                alone = f"holders({slot.name}) == ALONE == holders({names[-1]}) and owned({names[-1]}.flags.num)"
                act(f"if {alone} and {slot.name}._node is None: {name} = {slot.name}")
                act(f"else: {name} = wrap({names[-1]} := {self.empty(value)})")
            else:
                names.append(script.make(self.empty(value)))
                act(f"{name} = wrap({names[-1]})")
            after += self.graph_state(tensor, name)
        act(script.miss_if(f"not run(({''.join(f'{name}, ' for name in names)}))", "an op raises"))
        script.actions += after
        program, native, namespace = self.program, self.native, script.namespace

        def first_run(arrays: tuple[Array, ...]) -> bool:  # a recording that is never replayed is never compiled
            run: Runner = make_runner(program, targets, reused, native)
            namespace["run"] = run
            return run(arrays)

        namespace["run"] = first_run

    def run_in_graph(self, recorded: Program, arrays: dict[Instruction, str], in_graph: list[int]) -> None:
        script = self.script
        owners = {entry.value: entry for entry in self.inputs.entries.values() if entry.node is not None}
        wanted = [i for i, value in enumerate(recorded.inputs) if value in owners]
        run = script.name(Differentiable(self.name, recorded, wanted, in_graph, self.native))
        parents = "".join(f"{owners[v].name}._node, " if v in owners else "None, " for v in recorded.inputs)
        results = script.make(f"{run}(({''.join(f'{arrays[v]}, ' for v in recorded.inputs)}), ({parents}))")
        script.actions.append(script.miss_if(f"{results} is None", "an op raises"))
        for i, (entry, _) in enumerate(self.written):
            script.actions.append(f"put_back({entry.name}, {results}[{i}]._data)")
        for i, (tensor, name, _) in enumerate(self.made.values(), len(self.written)):
            script.actions += [f"{name} = {results}[{i}]", *([] if i in in_graph else self.graph_state(tensor, name))]

    def empty(self, value: Instruction) -> str:
        return f"empty({self.script.name(value.shape)}, {self.script.name(value.dtype)})"

    def graph_state(self, tensor: Tensor, name: str) -> list[str]:
        """A result that `backward()` has been through still requires a gradient, and refuses a second pass."""
        if tensor.is_leaf:
            return [f"{name}.requires_grad_()"] if tensor.requires_grad else []
        out = Released(tensor.shape, tensor.dtype)
        origin = Node(LEAF, (), (), out, {}, None)
        spent = Node(Op(self.name, lambda: None), (out,), (origin,), out, {}, None)
        spent.spent = True
        return [f"{name}._node = {self.script.name(spent)}"]

    def function(self) -> Callable[[tuple[Any, ...], dict[str, Any]], Any]:
        return self.script.function(**HELPERS)


def _changed(entry: Entry, inputs: Inputs) -> bool:
    return inputs.values.get(entry.tensor._data) is not entry.value


def _between(root: Node, outside: set[Node | None]) -> set[Node]:
    seen, stack = {root}, [root]
    while stack:
        if (node := stack.pop()) not in outside:
            fresh = {parent for parent in node.parents if parent is not None} - seen
            seen |= fresh
            stack += fresh
    return seen


def _steps_between(base: Tensor, part: Tensor) -> Steps | None:
    path = path_of(part)
    while path is not None and path is not path_of(base):
        path = path.before
    steps = steps_of(path_of(part), path)
    fixed = not any(isinstance(leaf, Tensor) for _, options in steps for leaf in leaves(options))
    return steps if path is path_of(base) and fixed else None


def overlap(changed: tuple[Tensor, ...], others: tuple[Tensor, ...]) -> bool:
    homes = set(map(home, changed))
    return len(homes) < len(changed) or not homes.isdisjoint(map(home, others))


def instance(kind: type, attributes: dict[str, Any]) -> Any:
    made: Any = object.__new__(kind)
    vars(made).update(attributes)
    return made


# An array of its own, in C order and writable; one with a single row or element is in Fortran order too.
OWNED = frozenset({np.empty((2, 2)).flags.num, np.empty(2).flags.num})
HELPERS = {
    "np": np, "asarray": np.asarray, "empty": np.empty, "holders": sys.getrefcount, "owned": OWNED.__contains__,
    "ALONE": ALONE, "Tensor": Tensor, "View": View, "local": local, "wrap": wrap, "same": same, "home": home,
    **{function.__name__: function for function in (thread_mode, writable, put_back, view_again, overlap, instance)},
}  # fmt: skip
