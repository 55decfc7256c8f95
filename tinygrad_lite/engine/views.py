"""Views: tensors that show part of another, so that a write to either is seen in both.

`x[0]`, `x.T`, `x.view(-1)`, `x.detach()` and `x.data` are views. A write may give a tensor a new array
(see writes.py), so a view cannot rely on sharing memory. It remembers the steps that lead to it from a
shared Storage (see paths.py), and takes them again when the storage's version has changed.
"""

from __future__ import annotations

import weakref
from typing import Any

from .dispatch import apply
from .dtypes import DType
from .graph import SMALL, Array, Node, move_grad_request
from .op import Op
from .paths import LONG_PATH, Path, extended, probe, short_cut, steps_of
from .primitives import DETACH, RESHAPE, follow
from .size import Size
from .state import WRITING, enable_grad, local, no_grad
from .tensor import Tensor, wrap

_new = object.__new__


class Storage:
    """What a tensor shares with its views. It holds no graph, so a detached view keeps none alive."""

    __slots__ = ("data", "exported", "locked", "owner", "readers", "version")

    def __init__(self, owner: Tensor) -> None:
        self.data = owner._data
        self.locked = owner._locked
        self.owner = weakref.ref(owner)
        self.version = 0
        # Once parts are written: the views that hold a window on `data`, and must let go before the next write.
        self.readers: weakref.WeakValueDictionary[int, View] | None = None
        self.exported: Any = None  # the copy that `.numpy()` hands out

    def current_owner(self) -> Tensor | None:
        """The tensor that the views look into, unless it is gone or has moved on to other data."""
        owner = self.owner()
        return owner if owner is not None and owner._storage is self and not isinstance(owner, View) else None

    def replace(self, data: Array) -> None:
        self.data, self.exported = data, None
        self.version += 1


def storage_of(tensor: Tensor) -> Storage:
    with WRITING:
        if tensor._storage is None:
            tensor._storage = Storage(tensor)
        return tensor._storage


class View(Tensor):
    __slots__ = ()  # Tensor has them, so that any tensor can become a view (see sharing.py)
    _storage: Storage
    _shape: Size
    _path: Path | None  # None for a view of everything
    _source: Tensor | None  # where its gradient goes; None if it is cut off from the graph
    _made_in_no_grad = False

    def _look(self, storage: Storage, path: Path | None, source: Tensor | None, result: Tensor) -> None:
        """Show what `path` leads to, which for now is `result`."""
        self._storage, self._path, self._source = storage, path, source
        window = result._data
        self._shape, self._dtype = Size(window.shape), window.dtype
        self._hold(window, result._node)

    def _hold(self, window: Array, node: Node | None) -> None:
        self._window, self._own_node = window, node
        self._version = self._storage.version
        if self._storage.readers is not None:
            self._storage.readers[id(self)] = self

    @property
    def shape(self) -> Size:
        return self._shape

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def dtype(self) -> DType:
        return self._dtype  # type: ignore[no-any-return]

    @property
    def _shown(self) -> Array:
        # In this order, or another thread could catch up in between, and leave us an old window.
        if self._version != self._storage.version or (window := self._window) is None:
            with WRITING:
                self._catch_up()
                return self._window
        return window

    @property
    def _data(self) -> Array:
        window, storage = self._shown, self._storage
        if window.size < storage.data.size and (storage.readers is not None or window.size <= SMALL):
            # The graph may keep what it gets here, and a small array for good. One kept row must neither hold
            # the whole buffer nor make each later write copy it.
            state = local.state
            if state.grad_enabled and state.tracer is None:
                return window.copy()
        return window

    @property
    def _node(self) -> Node | None:
        if self._version != self._storage.version:
            with WRITING:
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
            view = source_of(view)
        for view in reversed(stale):
            source, path, node = source_of(view), view._path, view._own_node
            if source is None or path is None:
                with no_grad():
                    result = follow(_cut_off(view._storage.data), steps_of(path))
            else:
                with enable_grad():
                    result = apply(path.op, source, **path.options)
                if source._node is not (node and node.parents[0]):
                    move_grad_request(node, result._node)
                    node = result._node
            view._hold(result._data, node)


def source_of(tensor: Tensor) -> Tensor | None:
    """The tensor one step before a view, if the view is in its graph and it has not moved on to other data."""
    if not isinstance(tensor, View) or (source := tensor._source) is None or tensor._path is None:
        return None
    return source if source._storage is tensor._storage and path_of(source) is tensor._path.before else None


def top_of(tensor: Tensor) -> Tensor:
    """The first of the tensors that lead to this one. A write to a view changes that tensor's node."""
    while (source := source_of(tensor)) is not None:
        tensor = source
    return tensor


def bare(tensor: Tensor) -> Tensor:
    """The tensor as it is now, as a plain Tensor that later writes do not reach."""
    node = tensor._node
    return wrap(tensor._shown, node)


def path_of(tensor: Tensor) -> Path | None:
    return tensor._path if isinstance(tensor, View) else None


def layout(tensor: Tensor) -> Array:
    """An array, never filled, with the strides that the tensor has when its storage is in order."""
    return probe(tensor.shape if tensor._storage is None else tensor._storage.data.shape, path_of(tensor))


def view(op: Op, tensor: Tensor, **options: Any) -> Tensor:
    """Run a view op. The result shares later writes with `tensor`."""
    with WRITING:
        before = path_of(tensor)
        result = apply(op, tensor, **options)
        in_order = op is RESHAPE and (before is None or before.in_order)
        if op is RESHAPE and not in_order:
            try:
                in_order = layout(tensor).reshape(result.shape, copy=False).flags.c_contiguous
            except ValueError:  # as in PyTorch, a reshape is a copy if no strides can express it
                return result
        return view_along(extended(before, op, options, in_order), tensor, result)


def view_along(path: Path, tensor: Tensor, result: Tensor) -> View:
    connected = local.state.grad_enabled
    made: View = _new(View)
    made._look(tensor._storage or storage_of(tensor), path, tensor if connected else None, result)
    if connected:
        tensor._viewed = True  # type: ignore[attr-defined]
    else:
        made._made_in_no_grad = True
    if path.length >= LONG_PATH and path.length.bit_count() == 1:  # ever more rarely, if it cannot be done
        _shorten(made)
    return made


def _shorten(made: View) -> None:
    """Replace a long path by a short one that leads to the same elements, from the same graph."""
    top = top_of(made)
    start, shape = (None, made._storage.data.shape) if top is made else (path_of(top), top.shape)
    if local.state.tracer is not None or (start is not None and not layout(top).flags.c_contiguous):
        return
    assert made._path is not None
    if start is not None and made._path.length - start.length <= 2:
        return
    if steps := short_cut(shape, made._path, start):
        (flatten, flat), (stride, strides) = steps
        if top is made:
            made._path = extended(extended(None, flatten, flat, in_order=True), stride, strides)
        else:
            made._source = view(flatten, top, **flat)
            made._path = extended(path_of(made._source), stride, strides)


def _cut_off(data: Array) -> Tensor:
    """A tracer must see where the gradient stops. Without one, there is nothing to do."""
    return wrap(data) if local.state.tracer is None else apply(DETACH, wrap(data))


def detach(input: Tensor) -> Tensor:
    """The same values, cut off from the graph."""
    with WRITING:
        path = path_of(input)
        result = wrap(input._shown) if local.state.tracer is None else apply(DETACH, bare(input))
        made: View = _new(View)
        made._look(storage_of(input), path, None, result)
        if path is not None and path.length >= LONG_PATH:
            _shorten(made)
        return made
