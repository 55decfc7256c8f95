"""The graph: one Node for each op that ran on a tensor that needs a gradient.

A node points to the nodes of its inputs and never to a later one, so the graph has no cycles and is freed
with its last tensor. It holds arrays, not Tensors, and an array that a node holds never changes.
"""

from __future__ import annotations

import itertools
import math
import operator
import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from .dtypes import DType
from .op import Kind, Op, Options, Shape
from .state import Scope

if TYPE_CHECKING:
    from .tensor import Tensor

Array: TypeAlias = Any  # a NumPy array or, for speed, the NumPy scalar that stands for a 0-d one

Parents: TypeAlias = Sequence["Node | None"]  # None for an input whose gradient is not wanted
Item = TypeVar("Item")

SMALL = 64  # arrays up to this size outlive backward(), so that a picture can still print them

LEAF = Op("leaf", lambda: None, reads_values=False)
_ELEMENTWISE = Kind.ELEMENTWISE

# Counts down, so that the newest node sorts first. An op's inputs always exist before it does,
# which makes this a ready-made order for the backward pass.
next_order = itertools.count(0, -1).__next__


class Released:
    """Stands in for a large array that the graph no longer holds."""

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape, self.dtype = shape, dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def copy_if_small(array: Array) -> Array:
    """What a picture needs of an array, without holding on to its memory."""
    return array.copy() if array.size <= SMALL else Released(array.shape, array.dtype)


@dataclass(slots=True)
class Notes:
    """What only a few nodes have."""

    owner: weakref.ref[Tensor] | None = None  # the tensor whose `.grad` collects this node's gradient
    hooks: list[Callable[[Tensor], Tensor | None]] = field(default_factory=list)
    labels: dict[int, str] = field(default_factory=dict)  # names for constant inputs, by position


class Node:
    """`out = op(*args, **options)`. `parents[i]` made `args[i]`, or is None if that needs no gradient."""

    __slots__ = ("args", "grad", "kept", "notes", "op", "options", "order", "out", "parents", "scope", "spent")

    def __init__(
        self,
        op: Op,
        args: tuple[Array, ...],
        parents: tuple[Node | None, ...],
        out: Array,
        options: Options,
        scope: Scope | None,
    ) -> None:
        self.op = op
        self.args = args
        self.parents = parents
        self.out = out
        self.options = options
        self.scope = scope
        self.order = next_order()
        self.grad: Array | None = None  # from the last backward pass, if small
        self.kept: Any = None  # what the forward worked out on the way, for the rule
        self.notes: Notes | None = None
        self.spent = False

    def annotate(self) -> Notes:
        if self.notes is None:
            self.notes = Notes()
        return self.notes

    def release(self) -> None:
        """Let go of the large arrays, once the gradient has passed through."""
        self.spent = self.op.reads_values
        if self.out.size > SMALL:
            self.out = Released(self.out.shape, self.out.dtype)
        elif self.op.kind is _ELEMENTWISE:  # then no input is larger
            return
        self.kept = None
        self.args = tuple([arg if arg.size <= SMALL else Released(arg.shape, arg.dtype) for arg in self.args])

    def spent_error(self) -> RuntimeError:
        return RuntimeError(
            f"backward has already passed through this graph (at {self.op.name}) and released its saved "
            "values. Compute the loss again, .detach() what is carried over from the last step, or pass "
            "retain_graph=True the first time"
        )

    def __repr__(self) -> str:
        return f"<{self.op.name}>"


def leaf_node(tensor: Tensor) -> Node:
    """The node where gradients end. It has no value: that is in the `args` of the nodes that use it."""
    node = Node(LEAF, (), (), Released(tensor.shape, tensor.dtype), {}, None)
    node.annotate().owner = weakref.ref(tensor)
    return node


def move_grad_request(old: Node | None, new: Node | None) -> None:
    """After `retain_grad()` and a write, `.grad` belongs to the tensor's newest value."""
    if old is not None and new is not None and old.notes is not None and old.op is not LEAF:
        new.annotate().owner, old.notes.owner = old.notes.owner, None


def reachable(roots: Iterable[Item], before: Callable[[Item], Iterable[Item | None]]) -> set[Item]:
    """The roots and all that they depend on, in any graph where `before(item)` gives the items that it uses."""
    seen = set(roots)
    stack = list(seen)
    while stack:
        for earlier in before(stack.pop()):
            if earlier is not None and earlier not in seen:
                seen.add(earlier)
                stack.append(earlier)
    return seen


def ancestors(*roots: Node) -> list[Node]:
    """The roots and every node that they depend on, oldest first."""
    return sorted(reachable(roots, operator.attrgetter("parents")), key=operator.attrgetter("order"), reverse=True)


def leading_to(targets: Collection[Node], roots: Sequence[Node]) -> set[Node]:
    """The targets, and the nodes between them and the roots."""
    wanted = set(targets)
    for node in ancestors(*roots):
        if not wanted.isdisjoint(node.parents):
            wanted.add(node)
    return wanted
