"""Views: tensors that show part of another, so that a write to either is seen in both.

`x[0]`, `x.T`, `x.view(-1)`, `x.detach()` and `x.data` are views. A write may give a tensor a new array
(see writes.py), so a view cannot rely on sharing memory. It remembers the steps that lead to it from a
shared Storage, and takes them again when the storage's version has changed.
"""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import numpy as np

from .dispatch import apply
from .dtypes import DType
from .graph import Array, Node, move_grad_request
from .op import Op, Options, Shape
from .primitives import DETACH, RESHAPE, Steps, follow
from .state import enable_grad, local, no_grad
from .tensor import Tensor, wrap


class Storage:
    """What a tensor shares with its views. It holds no graph, so a detached view keeps none alive."""

    __slots__ = ("data", "locked", "owner", "readers", "version")

    def __init__(self, owner: Tensor) -> None:
        self.data = owner._data
        self.locked = owner._locked
        self.owner = weakref.ref(owner)
        self.version = 0
        # Once parts are written: the views that hold a window on `data`, and must let go before the next write.
        self.readers: weakref.WeakValueDictionary[int, View] | None = None

    def current_owner(self) -> Tensor | None:
        """The tensor that the views look into, unless it is gone or has moved on to other data."""
        owner = self.owner()
        return owner if owner is not None and owner._storage is self else None


def storage_of(tensor: Tensor) -> Storage:
    if tensor._storage is None:
        tensor._storage = Storage(tensor)
    return tensor._storage


class Path(NamedTuple):
    """The steps from a storage to a view, as a linked list, so that adding one copies nothing."""

    before: Path | None
    op: Op
    options: Options
    in_order: bool = False  # True for a reshape whose elements lie in order, with no gaps


def steps_of(path: Path | None, start: Path | None = None) -> Steps:
    steps = []
    while path is not None and path is not start:
        steps.append((path.op, path.options))
        path = path.before
    return tuple(reversed(steps))


class View(Tensor):
    __slots__ = ("_dtype", "_own_node", "_path", "_shape", "_source", "_version", "_window")
    _storage: Storage
    _source: Tensor | None  # where its gradient goes; None if it is cut off from the graph
    _made_in_no_grad = False

    def __init__(self, result: Tensor, of: Tensor, path: Path | None, connected: bool) -> None:
        self._storage, self._path, self._source = storage_of(of), path, (of if connected else None)
        self._shape, self._dtype = result._data.shape, result._data.dtype
        self._hold(result._data, result._node)

    def _hold(self, window: Array, node: Node | None) -> None:
        self._window, self._own_node, self._version = window, node, self._storage.version
        if self._storage.readers is not None:
            self._storage.readers[id(self)] = self

    @property
    def shape(self) -> Shape:
        return self._shape  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def dtype(self) -> DType:
        return self._dtype  # type: ignore[no-any-return]

    @property
    def _data(self) -> Array:
        storage = self._storage
        if self._version != storage.version:
            self._catch_up()
        # The graph may keep what it gets here. One kept row must not make each later write copy the buffer.
        if storage.readers is not None and self._window.size < storage.data.size and not local.state.tracer:
            return self._window.copy()
        return self._window

    @property
    def _node(self) -> Node | None:
        if self._version != self._storage.version:
            self._catch_up()
        return self._own_node

    @_node.setter
    def _node(self, node: Node | None) -> None:
        self._own_node, self._source = node, None

    def _catch_up(self) -> None:
        """After a write, take the steps again: for this view, and first for the views that it comes from."""
        stale: list[View] = []
        view: Tensor | None = self
        while isinstance(view, View) and view._version != self._storage.version:
            stale.append(view)
            view = view._source
        for view in reversed(stale):
            source, path, node = view._source, view._path, view._own_node
            if source is None or path is None or source._storage is not view._storage:
                with no_grad():
                    result = follow(apply(DETACH, wrap(view._storage.data)), steps_of(path))
            else:
                with enable_grad():
                    result = apply(path.op, bare(source), **path.options)
                if source._node is not (node and node.parents[0]):
                    move_grad_request(node, result._node)
                    node = result._node
            view._hold(result._data, node)


def bare(tensor: Tensor) -> Tensor:
    """The tensor as it is now, as a plain Tensor that later writes do not reach."""
    node = tensor._node
    return wrap(tensor._window if isinstance(tensor, View) else tensor._data, node)


def path_of(tensor: Tensor) -> Path | None:
    return tensor._path if isinstance(tensor, View) else None


def view(op: Op, tensor: Tensor, **options: Any) -> Tensor:
    """Run a view op. The result shares later writes with `tensor`."""
    before = path_of(tensor)
    result = apply(op, tensor if before is None else bare(tensor), **options)
    in_order = op is RESHAPE and (before is None or before.in_order)
    if op is RESHAPE and not in_order:
        try:
            in_order = layout(tensor).reshape(result.shape, copy=False).flags.c_contiguous
        except ValueError:  # as in PyTorch, a reshape is a copy if no strides can express it
            return result
    return view_along(Path(before, op, options, in_order), tensor, result)


def view_along(path: Path, tensor: Tensor, result: Tensor) -> View:
    if local.state.grad_enabled:
        return View(result, tensor, path, connected=True)
    made = View(result, tensor, path, connected=False)
    made._made_in_no_grad = True
    return made


def layout(tensor: Tensor) -> Array:
    """An array, never filled, with the strides that the tensor has when its storage is in order.

    What is a view must not depend on how NumPy happened to lay out a result.
    """
    start = path = path_of(tensor)
    while start is not None and not start.in_order:
        start = start.before
    probe = np.empty(storage_of(tensor).data.shape if start is None else start.options["shape"], bool)
    for op, options in steps_of(path, start):
        if "key" in options:  # which row a tensor picks makes no difference to strides
            options = {"key": tuple([0 if isinstance(part, Tensor) else part for part in options["key"]])}
        probe = op.forward(probe, **options)
    return probe


def detach(input: Tensor) -> Tensor:
    """The same values, cut off from the graph."""
    return View(apply(DETACH, bare(input)), input, path_of(input), connected=False)
