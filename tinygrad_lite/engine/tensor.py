"""The Tensor: an array, and the node of the graph that made it.

Its operators and most of its methods are ops, and are listed in `ops/methods.py`.
"""

from __future__ import annotations

import itertools
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

from .dtypes import DType
from .errors import DTypeError, ShapeError
from .graph import LEAF, Array, Node, Released, leaf_node
from .op import Op, Operand
from .size import Size
from .state import local

if TYPE_CHECKING:
    from ..ops.methods import Methods
    from .views import Storage
else:
    Methods = Operand

# Room for being a view (see views.py).
VIEW_SLOTS = ("_dtype", "_own_node", "_path", "_shape", "_source", "_version", "_viewed", "_window")
_data_of = operator.attrgetter("_data")


class Tensor(Methods):
    """An array that records what is done with it. `tinygrad_lite.tensor` makes one."""

    __slots__ = ("__dict__", "__weakref__", "_data", "_node", *VIEW_SLOTS)
    _data: Array
    _node: Node | None  # None if the tensor needs no gradient

    # Few tensors differ from these defaults, so making one costs only the two slots above.
    _grad: Tensor | None = None
    _leaf: Node | None = None  # kept while frozen, so that hooks survive
    _storage: Storage | None = None  # shared with views, once there are any
    _locked: str | None = None  # if set, the error that a write raises
    _exported: Any = None  # the copy that `.numpy()` hands out

    if TYPE_CHECKING:

        @property
        def _shown(self) -> Array: ...

    @property
    def shape(self) -> Size:
        """The size of each dimension, as a tuple."""
        return Size(self._data.shape)

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return self._data.ndim  # type: ignore[no-any-return]

    @property
    def dtype(self) -> DType:
        """The type of the elements, as a NumPy dtype."""
        return self._data.dtype  # type: ignore[no-any-return]

    @property
    def is_leaf(self) -> bool:
        """Whether no recorded op made this tensor. Gradients collect in the leaves."""
        return self._node is None or self._node.op is LEAF

    @property
    def grad_fn(self) -> Node | None:
        """The node of the op that made this tensor."""
        return None if self.is_leaf else self._node

    @property
    def requires_grad(self) -> bool:
        """Whether ops on this tensor are recorded, so that a gradient can reach it."""
        return self._node is not None

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self.requires_grad_(requires_grad)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Start or stop collecting a gradient for this tensor."""
        if requires_grad == self.requires_grad:
            return self
        if not self.is_leaf:
            raise RuntimeError("requires_grad can be turned off only for a leaf; use .detach() for a result")
        if requires_grad and self.dtype.kind != "f":
            raise DTypeError(f"only float tensors can require a gradient, not {self.dtype}; use .float()")
        if requires_grad and self._leaf is None:
            self._leaf = leaf_node(self)
        self._node = self._leaf if requires_grad else None
        if self._storage is not None and hasattr(self, "_viewed"):  # its views join or leave the graph with it
            self._storage.version += 1
        return self

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward()` has sent here."""
        return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is not None and not isinstance(grad, Tensor):
            raise TypeError(f"grad must be a Tensor or None, not {type(grad).__name__}")
        if grad is not None and (grad.shape, grad.dtype) != (self.shape, self.dtype):
            raise ShapeError(
                f"a gradient of shape {grad.shape} and dtype {grad.dtype} does not fit "
                f"a tensor of shape {self.shape} and dtype {self.dtype}"
            )
        self._grad = grad

    @grad.deleter
    def grad(self) -> None:
        self._grad = None

    def retain_grad(self) -> None:
        """Fill `.grad` in `backward()`, although this tensor is not a leaf."""
        self._recorded("retain_grad").annotate().owner = weakref.ref(self)

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        """Call `hook(gradient)` in each backward pass. A tensor that it returns replaces the gradient."""
        hooks = self._recorded("register_hook").annotate().hooks
        hooks.append(hook)
        return RemovableHandle(hooks, hook)

    def _recorded(self, caller: str) -> Node:
        if self._node is None:
            raise RuntimeError(
                f"{caller}: this tensor does not require a gradient. Make an input with requires_grad=True, "
                "and look for a no_grad(), .detach(), .item() or integer result on the way from it"
            )
        return self._node

    def _reveal(self, how: str) -> Array:
        """The values, for Python to read. `compile` and `vmap` cannot follow them there, and must know."""
        tracer, data = local.state.tracer, self._shown
        while tracer is not None:
            tracer.reveal(data, how)
            tracer = tracer.outer
        return data


# The array, for a reader that will not keep it. It is another name for `_data`, but cheaper for a view.
Tensor._shown = vars(Tensor)["_data"]  # type: ignore[method-assign]


def wrap(data: Array, node: Node | None = None) -> Tensor:
    """A Tensor around an array that nobody will write to."""
    tensor: Tensor = object.__new__(Tensor)
    tensor._data = data
    tensor._node = node
    return tensor


def as_tensors(node: Node) -> tuple[Any, ...]:
    """The node's result and inputs as Tensors in the graph, so that a rule that runs on them is recorded."""
    pairs = itertools.zip_longest((node.out, *node.args), (node, *node.parents))
    return tuple([data if isinstance(data, Released) else wrap(data, maker) for data, maker in pairs])


def arrays_of(op: Op, inputs: Sequence[Tensor]) -> tuple[Array, ...]:
    try:
        if op.touches_part:
            return (inputs[0]._shown, *map(_data_of, inputs[1:]))
        return tuple(map(_data_of, inputs))
    except AttributeError:
        kinds = " and ".join(type(input).__name__ for input in inputs)
        raise DTypeError(f"{op.name} takes tensors, not {kinds}; convert with tensor(...)") from None


class RemovableHandle:
    """Takes a hook off again, on `remove()` or at the end of a `with` block."""

    def __init__(self, hooks: list[Any], hook: object) -> None:
        self.hooks, self.hook = hooks, hook

    def remove(self) -> None:
        if self.hook in self.hooks:
            self.hooks.remove(self.hook)
        self.hooks = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()
