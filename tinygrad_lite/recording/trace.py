"""A trace: every value in a computation, with what pictures and reports want to know about it.

It is a copy of the engine's graph, so nothing that is done to it can change a user's gradients.
"""

from __future__ import annotations

import copy
import linecache
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from ..engine.backward import Walk
from ..engine.dtypes import DType
from ..engine.graph import LEAF, Array, Node, Released, reachable
from ..engine.identity import ArrayMap
from ..engine.op import Op, Options, Shape
from ..engine.state import Scope
from ..engine.tensor import Tensor, wrap
from ..engine.tracers import tracing
from ..engine.views import View
from .places import PACKAGE
from .revisions import Revision, Stored, rebuilt, revised, sparse, standalone

PHASES = ("forward", "backward", "update")  # of a training step, in order
# What a training step does besides its forward pass. Each is one entry, which has no numbers.
BACKWARD, UPDATE = Op("backward", lambda: None), Op("update", lambda optimizer, changed: None)


class EntryRole(Enum):
    INPUT = "input"
    PARAMETER = "parameter"
    MASK = "mask"
    NUMBER = "number"  # a literal, written into the formula that uses it
    RESULT = "result"
    EVENT = "event"  # a BACKWARD or an UPDATE


class Line(NamedTuple):
    """A line of the user's program."""

    filename: str
    lineno: int

    def __str__(self) -> str:
        code = linecache.getline(self.filename, self.lineno).strip()
        return f"{self.filename}:{self.lineno}" + (f": {code}" if code else "")


@dataclass(eq=False, slots=True)
class Group:
    """One call of a module or a function. Its ops can fold into one box."""

    title: str
    module: Any = None
    library: bool = False  # one of our own functions, such as cross_entropy
    function: Any = None  # that function
    is_method: bool = False  # whether it is written x.view(…), and not view(x, …)
    kernel: bool = False  # ops that the compiler fused
    phase: bool = False  # the forward pass, the backward pass or the update
    name: str = ""  # a module's place in its model
    line: Line | None = None  # where it was called
    arguments: dict[str, Any] = field(default_factory=dict)  # as they were at the call, with entries for tensors
    results: tuple[Entry, ...] = ()  # the tensors that it returned, in order
    returns_several: bool = False  # in a tuple or a list, even if that holds only one

    @property
    def caption(self) -> str:
        return f"{self.name}: {self.title}" if self.name else self.title

    @property
    def is_our_layer(self) -> bool:
        """Whether it runs a `forward` of ours."""
        forward = getattr(type(self.module), "forward", None)
        return getattr(forward, "__module__", "").startswith(f"{PACKAGE}.nn.")

    @property
    def is_ours(self) -> bool:
        """Whether it is one of our functions or layers."""
        return self.library or self.is_our_layer

    @property
    def passed(self) -> list[Entry]:
        """The tensors among its arguments, in order."""
        return list(entries_in(list(self.arguments.values())))


def entries_in(thing: object) -> Iterator[Entry]:
    if isinstance(thing, Entry):
        yield thing
    elif isinstance(thing, list | tuple):
        for item in thing:
            yield from entries_in(item)


@dataclass(eq=False, slots=True, repr=False)
class Entry:
    """`data = op(*args, **options)`, where `inputs` are the values that gave `args`. A source has no op."""

    stored: Stored
    role: EntryRole
    node: Node | None = None
    op: Op | None = None
    inputs: tuple[Entry, ...] = ()
    stored_args: tuple[Stored, ...] = ()
    options: Options = field(default_factory=dict)
    path: tuple[Group, ...] = ()
    name: str = ""
    name_rank: float = np.inf  # of several names, the one with the lowest rank is used
    stored_grad: Stored = None
    line: Line | None = None
    grad_enabled: bool = True
    after: tuple[Entry, ...] = ()  # what else it depends on, with no op between: the update of a weight that it reads

    @property
    def data(self) -> Array:
        return rebuilt(self.stored)

    @property
    def args(self) -> tuple[Array, ...]:
        return tuple(map(rebuilt, self.stored_args))

    @property
    def grad(self) -> Array | None:
        return rebuilt(self.stored_grad)

    @property
    def shape(self) -> Shape:
        return self.stored.shape  # type: ignore[no-any-return]

    @property
    def size(self) -> int:
        return self.stored.size  # type: ignore[no-any-return]

    @property
    def dtype(self) -> DType:
        return self.stored.dtype  # type: ignore[no-any-return]

    @property
    def has_hooks(self) -> bool:
        return bool(self.node and self.node.notes and self.node.notes.hooks)

    @property
    def is_in_our_call(self) -> bool:
        """Whether one of our functions or layers made it, and not the user's own code."""
        return bool(self.path) and self.path[-1].is_ours

    def differentiable(self) -> list[int]:
        """The positions of the inputs that this op sends a gradient to."""
        parents = self.node.parents if self.node else ()
        return [position for position, parent in enumerate(parents) if parent is not None]

    def call(self, name: str, rank: float) -> None:
        if rank < self.name_rank:
            self.name, self.name_rank = name, rank
            if self.role is EntryRole.NUMBER:
                self.role = EntryRole.INPUT

    def __repr__(self) -> str:
        return f"<{self.name or self.role.value} {self.shape}{f' = {self.op.name}' if self.op else ''}>"


@dataclass(eq=False, slots=True)
class Part:
    """What one op sent to one input: the rule's result, and that summed over the broadcast axes."""

    stored_raw: Stored
    stored_sum: Stored

    @property
    def raw(self) -> Array:
        return rebuilt(self.stored_raw)

    @property
    def summed(self) -> Array:
        return rebuilt(self.stored_sum)

    def __iter__(self) -> Iterator[Array]:
        return iter((self.raw, self.summed))


def held(array: Stored) -> bool:
    return array is not None and not isinstance(array, Released)


class Trace:
    def __init__(self) -> None:
        self.everything: list[Entry] = []  # oldest first
        self.values: list[Entry] = []  # those that the results depend on
        self.results: list[Entry] = []
        self.losses: list[Entry] = []  # the results from which the backward pass starts
        self.parts: dict[tuple[Entry, int], Part] = {}
        self.notes: list[str] = []
        self.has_numbers = True  # a compiled program has only shapes
        # Whether `values` has all that a layer returned. The last turn of a loop then looks like the others.
        self.whole_calls = False
        self.by_node: dict[Node, Entry] = {}
        self.by_array: dict[int, Entry] = {}  # a value keeps its array alive, so the id stays its own
        self.by_revised_array: ArrayMap[Entry] = ArrayMap()  # but a Revision does not
        self.sources: dict[int, tuple[Tensor, list[Entry]]] = {}  # by a tensor's id: the sources that it has held
        self.copied: list[Entry] = []  # the values from a graph that was made before the recording
        self.paths: dict[int, tuple[Scope, tuple[Group, ...]]] = {}

    def __del__(self) -> None:
        """A call and its results refer to each other, which would keep their arrays until Python looks for cycles."""
        self.by_revised_array.clear()
        for path in {value.path for value in self.everything}:
            for group in path:
                group.results = ()

    @property
    def root(self) -> Entry:
        """The loss, or the last of several."""
        return (self.losses or self.results)[-1]

    def fork(self) -> Trace:
        """The same results, with entries and groups of its own to change. The arrays are shared."""
        twin, groups = Trace(), {group for value in self.values for group in value.path}
        copies: dict[Any, Any] = {thing: copy.copy(thing) for thing in (*self.values, *groups)}

        def copied(thing: Any) -> Any:
            if isinstance(thing, list | tuple):
                return type(thing)(map(copied, thing))
            return copies.get(thing, thing) if isinstance(thing, Entry | Group) else thing

        for value in map(copied, self.values):
            value.inputs, value.after, value.path = copied((value.inputs, value.after, value.path))
            twin.everything.append(value)
        for group in map(copied, groups):
            group.results = copied(group.results)
            group.arguments = {name: copied(argument) for name, argument in group.arguments.items()}
        twin.results, twin.losses, twin.copied = copied((self.results, self.losses, self.copied))
        twin.whole_calls = self.whole_calls
        twin.prune()
        return twin

    def add(self, value: Entry, array: Array = None) -> Entry:
        """`array` is needed only if the value is stored as a Revision."""
        self.everything.append(value)
        if value.node is not None:
            self.by_node[value.node] = value
        elif isinstance(value.stored, Revision):
            self.by_revised_array[array] = value
        else:
            self.by_array[id(value.stored)] = value
        return value

    def holding(self, data: Array) -> Entry | None:
        """The value without a node whose array this is."""
        return self.by_array.get(id(data)) or self.by_revised_array.get(data)

    def find(self, tensor: Tensor) -> Entry | None:
        """The value that a tensor holds. Unlike reading a view, this runs no op."""
        node, data = (tensor._own_node, tensor._window) if isinstance(tensor, View) else (tensor._node, tensor._data)
        return self.holding(data) if node is None else self.by_node.get(node)

    def find_all(self, tensor: Tensor) -> list[Entry]:
        """The same for a parameter or a buffer, which has one value before an update and another after it."""
        now = self.find(tensor)
        return self.sources[id(tensor)][1] if id(tensor) in self.sources else [now] if now else []

    def value_of(self, data: Array, node: Node | None) -> Entry:
        """The value for an operand, which is copied from the engine's graph if it is new."""
        if node is None:
            return self.holding(data) or self.add(Entry(data, _role_of_constant(data)))
        if node not in self.by_node:
            for ancestor in self._unknown_ancestors(node):
                self._copy(ancestor)
        value = self.by_node[node]
        if not held(value.stored):
            value.stored = data
        return value

    def _unknown_ancestors(self, node: Node) -> list[Node]:
        """Oldest first. The search stops at what the trace has, so each node is searched once in all."""
        found = reachable([node], lambda child: [parent for parent in child.parents if parent not in self.by_node])
        return sorted(found, key=lambda node: -node.order)

    def _copy(self, node: Node) -> None:
        if node.op is LEAF:
            self.add(Entry(node.out, EntryRole.PARAMETER, node))
            return
        parents = node.parents + (None,) * (len(node.args) - len(node.parents))
        inputs = tuple(map(self.value_of, node.args, parents))
        out = node.out
        if node.op.is_view and not held(out) and held(inputs[0].stored):  # the graph keeps no large view
            out = node.op.forward(inputs[0].data, **node.options)
        value = Entry(out, EntryRole.RESULT, node, node.op, inputs, node.args, node.options, self._path(node.scope))
        self.copied.append(self.add(value))

    def _path(self, scope: Scope | None) -> tuple[Group, ...]:
        if scope is None:
            return ()
        if id(scope) not in self.paths:
            module = scope.module()
            group = Group("module" if module is None else type(module).__name__, module)
            self.paths[id(scope)] = scope, (*self._path(scope.outer), group)
        return self.paths[id(scope)][1]

    def end_at(self, *tensors: Tensor, losses: Iterable[Entry] = ()) -> None:
        """Make these and the losses the results or, with neither, the last op.

        Unless told, the losses are the single numbers among the results, or else all.
        """
        losses = list(dict.fromkeys(losses))
        ends = [*[self.value_of(t._data, t._node) for t in tensors], *losses]
        self.results = list(dict.fromkeys(ends)) or [x for x in self.everything if x.role is EntryRole.RESULT][-1:]
        connected = [value for value in self.results if value.node is not None]
        self.losses = losses or [value for value in connected if not value.shape] or connected
        for value in self.everything:
            _leave_out_plumbing(value)
        for value in self.results:
            value.role = EntryRole.INPUT if value.role is EntryRole.NUMBER else value.role
        self.prune()

    def prune(self) -> None:
        """Find the values that the results and the events depend on."""
        events = [value for value in self.everything if value.role is EntryRole.EVENT]
        wanted = _behind([*self.results, *events])
        if self.whole_calls:
            calls = {group for path in {value.path for value in wanted} for group in path}
            wanted = _behind(wanted.union(*[group.results for group in calls if group.is_ours]))
        self.values = [value for value in self.everything if value in wanted]
        self.by_node.update({value.node: value for value in reversed(self.values) if value.node is not None})

    def reached(self) -> set[Entry]:
        """The values that a gradient arrives at. One behind a .detach() is in the trace, but gets none."""
        return reachable(self.losses, lambda value: [value.inputs[position] for position in value.differentiable()])

    def walk_back(self, hooks: bool, parts: bool) -> bool:
        """Run the engine's backward pass on a copy of the graph, if the graph still has what that needs."""
        spent = [value for value in self.copied if value.node is not None and value.node.spent]
        if not self.losses or not all(held(array) for value in spent for array in (value.stored, *value.stored_args)):
            return False
        copies: dict[Entry, Node] = {}
        for value in self.values:
            if (node := value.node) is not None:
                parents = tuple([p and copies.get(x) for p, x in zip(node.parents, value.inputs, strict=False)])
                out, *args = map(_for_the_engine, (value.stored, *value.stored_args))
                copies[value] = Node(node.op, tuple(args), parents, out, node.options, None)
                copies[value].notes = node.notes if hooks else None
        keeper = _GradientKeeper({node: value for value, node in copies.items()}, self.parts if parts else {})
        targets = {node for node in copies.values() if node.op is LEAF or node.op.opaque}  # the keeper sees the rest
        seeds = [(copies[loss], wrap(np.ones(loss.shape, loss.dtype))) for loss in self.losses]
        with tracing(None):
            for node, grad in Walk(targets, True, False, keeper.observe).run(seeds).items():
                keeper.values[node].stored_grad = grad._data
        if any(loss.size != 1 for loss in self.losses):
            self.notes.append("The result is not one number, so the gradients are those of its sum.")
        elif len({*self.losses, *[value for value in self.results if value.node and not value.shape]}) > 1:
            names = {loss.name: 0 for loss in self.losses if loss.name}
            total = " + ".join(names) if len(names) == len(self.losses) else "the sum of the losses"
            self.notes.append(f"The gradients are those of {total}.")
        return True


def _behind(values: Iterable[Entry]) -> set[Entry]:
    return reachable(values, lambda value: value.inputs + value.after)


def _for_the_engine(stored: Stored) -> Array:
    """Only the ops that read or write a part are given Revisions, and their rules need no more than the shape."""
    return Released(stored.shape, stored.dtype) if isinstance(stored, Revision) else stored


class _GradientKeeper:
    """Keeps what the walk sends back. Where an op touches only a part, that takes only the part's memory."""

    def __init__(self, values: dict[Node, Entry], parts: dict[tuple[Entry, int], Part]) -> None:
        self.values, self.parts = values, parts
        self.sent: dict[Entry, tuple[Array, Stored]] = {}  # what a version of a buffer got from the next one

    def observe(self, node: Node, position: int, grad: Array, raw: Array, summed: Array) -> None:
        value, op = self.values[node], node.op
        if value.stored_grad is None:
            alone = sparse(standalone(grad)) if op.is_view else standalone(grad)
            value.stored_grad = revised(grad, *self.sent.pop(value)) if value in self.sent else alone
        if op.update and position == 0:
            raw = revised(summed, grad, value.stored_grad)
            self.sent[value.inputs[0]], summed = (summed, raw), raw
        elif (op.adds_back or (op.is_view and raw is summed)) and position == 0:
            raw = summed = sparse(summed)
        else:
            raw, summed = (standalone(raw),) * 2 if raw is summed else (standalone(raw), standalone(summed))
        self.parts[value, position] = Part(raw, summed)


def _leave_out_plumbing(value: Entry) -> None:
    if value.op is not None and value.op.opaque:  # its first operand is only what its forward returned
        value.inputs = (Entry(value.stored_args[0], EntryRole.NUMBER), *value.inputs[1:])
    if value.op is not None and value.op.checks:  # what a check tests is no part of the maths
        value.inputs = (value.inputs[0], *[Entry(arg, EntryRole.NUMBER) for arg in value.stored_args[1:]])
    if value.node and value.node.notes:
        for position, label in value.node.notes.labels.items():
            value.inputs[position].role = EntryRole.MASK
            value.inputs[position].call(label.split()[-1], 1e6)


def _role_of_constant(data: Array) -> EntryRole:
    if data.ndim == 0 or (held(data) and data.size > 1 and not any(data.strides)):
        return EntryRole.NUMBER
    return EntryRole.MASK if data.dtype.kind == "b" else EntryRole.INPUT


def users_of(values: Iterable[Entry]) -> dict[Entry, list[tuple[Entry, int]]]:
    """For each value, the ops that use it, and as which operand."""
    users: dict[Entry, list[tuple[Entry, int]]] = {}
    for value in values:
        users.setdefault(value, [])
        for position, operand in enumerate(value.inputs):
            users.setdefault(operand, []).append((value, position))
    return users


def read_graph(*tensors: Tensor) -> Trace:
    """The trace of what the tensors' graph still holds."""
    trace = Trace()
    trace.end_at(*tensors)
    roots = [value.node for value in trace.results if value.node is not None]
    # A leaf may keep a gradient from another graph. It belongs here only if backward has passed a root.
    passed = any(root.grad is not None or root.spent or root.op is LEAF for root in roots)
    for value in trace.values:
        if (node := value.node) is None:
            continue
        owner = node.notes.owner() if node.notes and node.notes.owner else None
        if passed:
            value.stored_grad = node.grad
            if node.grad is None and owner is not None and owner.grad is not None:
                value.stored_grad = owner.grad._data
        elif owner is not None and not held(value.stored):
            value.stored = owner._data
    if not roots:
        trace.notes.append("This tensor needs no gradient, so it has no graph. Pass a function to see its ops.")
    elif not all(held(value.stored) for value in trace.values) and passed:
        trace.notes.append("backward() released the large arrays. Pass a function that returns the loss to see all.")
    return trace
