"""A trace: every value in a computation, with what pictures and reports want to know about it.

It is a copy of the engine's graph, so nothing that is done to it can change a user's gradients.
"""

from __future__ import annotations

import linecache
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from ..engine.backward import Walk
from ..engine.dispatch import tracing
from ..engine.graph import LEAF, Array, Node, Released, ancestors
from ..engine.op import Op, Options, Shape
from ..engine.state import Scope
from ..engine.tensor import Tensor, wrap
from ..engine.views import View

LAYERS = __name__.partition(".")[0] + ".nn."


class Role(Enum):
    INPUT = "input"
    PARAMETER = "parameter"
    MASK = "mask"
    NUMBER = "number"  # a literal, written into the formula that uses it
    RESULT = "result"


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
    kernel: bool = False  # ops that the compiler fused
    name: str = ""  # a module's place in its model
    arguments: tuple[Any, ...] = ()  # what it was called with, if known

    @property
    def caption(self) -> str:
        return f"{self.name}: {self.title}" if self.name else self.title

    @property
    def is_our_layer(self) -> bool:
        return type(self.module).__module__.startswith(LAYERS)


@dataclass(eq=False, slots=True)
class Entry:
    """`data = op(*args, **options)`, where `inputs` are the values that gave `args`. A source has no op."""

    data: Array
    role: Role
    node: Node | None = None
    op: Op | None = None
    inputs: tuple[Entry, ...] = ()
    args: tuple[Array, ...] = ()
    options: Options = field(default_factory=dict)
    path: tuple[Group, ...] = ()
    name: str = ""
    name_rank: float = np.inf  # of several names, the one with the lowest rank is used
    grad: Array | None = None
    line: Line | None = None
    grad_enabled: bool = True

    @property
    def shape(self) -> Shape:
        return self.data.shape  # type: ignore[no-any-return]

    def differentiable(self) -> list[int]:
        """The positions of the inputs that this op sends a gradient to."""
        parents = self.node.parents if self.node else ()
        return [position for position, parent in enumerate(parents) if parent is not None]

    def call(self, name: str, rank: float) -> None:
        if rank < self.name_rank:
            self.name, self.name_rank = name, rank
            if self.role is Role.NUMBER:
                self.role = Role.INPUT


class Part(NamedTuple):
    """What one op sent to one input: the rule's result, and that summed over the broadcast axes."""

    raw: Array
    summed: Array


def held(array: Array | None) -> bool:
    return array is not None and not isinstance(array, Released)


class Trace:
    def __init__(self) -> None:
        self.everything: list[Entry] = []  # oldest first
        self.values: list[Entry] = []  # those that the root depends on
        self.parts: dict[tuple[Entry, int], Part] = {}
        self.notes: list[str] = []
        self.has_numbers = True  # a compiled program has only shapes
        self.by_node: dict[Node, Entry] = {}
        self.by_array: dict[int, Entry] = {}  # a value keeps its array alive, so the id stays its own
        self.paths: dict[int, tuple[Scope, tuple[Group, ...]]] = {}

    @property
    def root(self) -> Entry:
        return self.values[-1]

    def add(self, value: Entry) -> Entry:
        self.everything.append(value)
        if value.node is None:
            self.by_array[id(value.data)] = value
        else:
            self.by_node[value.node] = value
        return value

    def find(self, tensor: Tensor) -> Entry | None:
        """The value that a tensor holds. Unlike reading a view, this runs no op."""
        node, data = (tensor._own_node, tensor._window) if isinstance(tensor, View) else (tensor._node, tensor._data)
        return self.by_array.get(id(data)) if node is None else self.by_node.get(node)

    def value_of(self, data: Array, node: Node | None) -> Entry:
        """The value for an operand, which is copied from the engine's graph if it is new."""
        if node is None:
            return self.by_array.get(id(data)) or self.add(Entry(data, _role_of_constant(data)))
        if node not in self.by_node:
            for ancestor in ancestors(node):
                if ancestor not in self.by_node:
                    self._copy(ancestor)
        value = self.by_node[node]
        if not held(value.data):
            value.data = data
        return value

    def _copy(self, node: Node) -> None:
        if node.op is LEAF:
            self.add(Entry(node.out, Role.PARAMETER, node))
            return
        parents = node.parents + (None,) * (len(node.args) - len(node.parents))
        inputs = tuple(map(self.value_of, node.args, parents))
        out = node.out
        if node.op.is_view and not held(out) and held(inputs[0].data):  # the graph keeps no large view
            out = node.op.forward(inputs[0].data, **node.options)
        self.add(Entry(out, Role.RESULT, node, node.op, inputs, node.args, node.options, self._path(node.scope)))

    def _path(self, scope: Scope | None) -> tuple[Group, ...]:
        if scope is None:
            return ()
        if id(scope) not in self.paths:
            module = scope.module()
            group = Group("module" if module is None else type(module).__name__, module)
            self.paths[id(scope)] = scope, (*self._path(scope.outer), group)
        return self.paths[id(scope)][1]

    def end_at(self, tensor: Tensor) -> None:
        """Make `tensor` the root."""
        root = self.value_of(tensor._data, tensor._node)
        for value in self.everything:
            if value.op is not None and value.op.opaque:  # its first operand is only what its forward returned
                value.inputs = (Entry(value.args[0], Role.NUMBER), *value.inputs[1:])
            if value.op is not None and value.op.checks:  # a check: what it tests is no part of the maths
                value.inputs = (value.inputs[0], *[Entry(arg, Role.NUMBER) for arg in value.args[1:]])
            if value.node and value.node.notes:
                for position, label in value.node.notes.labels.items():
                    value.inputs[position].role = Role.MASK
                    value.inputs[position].call(label.split()[-1], 1e6)
        wanted = {root}
        for value in reversed(self.everything):
            if value in wanted:
                wanted.update(value.inputs)
        root.role = Role.INPUT if root.role is Role.NUMBER else root.role
        self.values = [value for value in self.everything if value in wanted]

    def reached(self) -> set[Entry]:
        """The values that a gradient arrives at. One behind a .detach() is in the trace, but gets none."""
        reached = {self.root}
        for value in reversed(self.values):
            if value in reached:
                reached.update(value.inputs[position] for position in value.differentiable())
        return reached

    def walk_back(self, hooks: bool, parts: bool) -> bool:
        """Run the engine's backward pass on a copy of the graph, if the graph still has what that needs."""
        copies: dict[Node | None, Node] = {}
        values: dict[Node, Entry] = {}
        for value in self.values:
            if (node := value.node) is not None:
                if node.spent and not all(map(held, (value.data, *value.args))):
                    return False
                parents = tuple([copies.get(parent) for parent in node.parents])
                copies[node] = copy = Node(node.op, value.args, parents, value.data, node.options, None)
                copy.notes = node.notes if hooks else None
                values[copy] = value
        if self.root.node is None:
            return False

        def observe(node: Node, position: int, grad: Array, raw: Array, summed: Array) -> None:
            self.parts[values[node], position] = Part(raw, summed)

        seed = wrap(np.ones(self.root.shape, self.root.data.dtype))
        with tracing(None):
            walk = Walk(values, retain_graph=True, observer=observe if parts else None)
            for node, grad in walk.run([(copies[self.root.node], seed)]).items():
                values[node].grad = grad._data
        if seed._data.size != 1:
            self.notes.append("The result is not one number, so the gradients are those of its sum.")
        return True


def _role_of_constant(data: Array) -> Role:
    if data.ndim == 0 or (held(data) and data.size > 1 and not any(data.strides)):
        return Role.NUMBER
    return Role.MASK if data.dtype.kind == "b" else Role.INPUT


def users_of(values: Iterable[Entry]) -> dict[Entry, list[tuple[Entry, int]]]:
    """For each value, the ops that use it, and as which operand."""
    users: dict[Entry, list[tuple[Entry, int]]] = {}
    for value in values:
        users.setdefault(value, [])
        for position, operand in enumerate(value.inputs):
            users.setdefault(operand, []).append((value, position))
    return users


def read_graph(tensor: Tensor) -> Trace:
    """The trace of what a tensor's graph still holds."""
    trace = Trace()
    trace.end_at(tensor)
    root = tensor._node
    # A leaf may keep a gradient from another graph. It belongs here only if backward has passed the root.
    passed = root is not None and (root.grad is not None or root.spent or root.op is LEAF)
    for value in trace.values:
        if (node := value.node) is None:
            continue
        owner = node.notes.owner() if node.notes and node.notes.owner else None
        if passed:
            value.grad = node.grad if node.grad is not None or owner is None else getattr(owner.grad, "_data", None)
        elif owner is not None and not held(value.data):
            value.data = owner._data
    if root is None:
        trace.notes.append("This tensor needs no gradient, so it has no graph. Pass a function to see its ops.")
    elif not all(held(value.data) for value in trace.values) and passed:
        trace.notes.append("backward() released the large arrays. Pass a function that returns the loss to see all.")
    return trace
