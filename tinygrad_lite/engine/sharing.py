"""Making a tensor that already exists share another's values: `x.data = y`, `Parameter(y)`, `copy.copy(y)`.

A storage has one owner, which is a plain tensor and so is quickest to read and write, and any number of views.
One of the two tensors must therefore become a view. It does so in place, by a change of class.
"""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

from .dispatch import apply
from .graph import Array, Node
from .paths import Path
from .primitives import CLONE, DETACH, RESHAPE
from .state import WRITING, local
from .tensor import Tensor, wrap
from .views import Storage, View, detach, path_of, storage_of, view

_OWN_DATA: Any = vars(Tensor)["_data"]  # the slots that View's properties hide
_OWN_NODE: Any = vars(Tensor)["_node"]
_WHAT_IS_SHOWN = ("_path", "_source", "_shape", "_dtype", "_made_in_no_grad")


@functools.cache
def _as_view(kind: Any) -> Any:
    """The class of a view that is also a Parameter, say."""
    if kind is Tensor:
        return View
    return type(kind.__name__, (kind, View), {"__slots__": (), "__module__": kind.__module__, "_plain_class": kind})


def plain_class(tensor: Tensor) -> type[Tensor]:
    """The tensor's class, were it not a view."""
    return getattr(tensor, "_plain_class", Tensor) if isinstance(tensor, View) else type(tensor)


def _forget(tensor: Tensor) -> None:
    for name in ("_made_in_no_grad", "_exported"):
        vars(tensor).pop(name, None)


def _become_view(tensor: Any, storage: Storage, path: Path | None, data: Array, node: Node | None) -> None:
    _OWN_DATA.__set__(tensor, None)
    _OWN_NODE.__set__(tensor, None)
    kind: Any = plain_class(tensor)
    tensor.__class__ = _as_view(kind)
    _forget(tensor)
    tensor._look(storage, path, None, wrap(data, node))


def _become_plain(tensor: Any, storage: Storage | None, data: Array, node: Node | None) -> None:
    if isinstance(tensor, View):
        if tensor._storage.readers is not None:
            tensor._storage.readers.pop(id(tensor), None)
        tensor._window = tensor._own_node = tensor._source = tensor._path = None
        _forget(tensor)
        kind: Any = plain_class(tensor)
        tensor.__class__ = kind
    tensor._data, tensor._node = data, node
    if tensor._storage is not storage:
        tensor._storage = storage


def share(tensor: Tensor, source: Tensor) -> None:
    """From now on `tensor` has the values of `source`, and a write to either shows in both. Each keeps its node."""
    with WRITING:
        node = tensor._node
        if why_locked(source):  # its values can never change, and the tensor's must be able to
            _become_plain(tensor, None, apply(DETACH, source)._data, node)
            return
        shown = detach(source)
        storage, path = storage_of(shown), path_of(shown)
        owner = storage.current_owner()
        if path is not None or (owner is not None and owner is not tensor and type(owner) is not Tensor):
            _become_view(tensor, storage, path, shown._shown, node)
            return
        if owner is not None and owner is not tensor:  # most often a temporary, which is about to go
            _become_view(owner, storage, None, owner._data, owner._node)
        _become_plain(tensor, storage, shown._shown, node)
        storage.owner = weakref.ref(tensor)
        if storage.data is not tensor._data:
            storage.replace(tensor._data)


def alias(tensor: Any, source: Tensor) -> None:
    """Like `share`, but `tensor` becomes a view in the graph of `source`, so that gradients follow writes to either."""
    with WRITING:
        if why_locked(source):
            copy = apply(CLONE, source)
            _become_plain(tensor, None, copy._data, copy._node)
            return
        shown: Any = view(RESHAPE, source, shape=tuple(source.shape))
        _become_view(tensor, shown._storage, shown._path, shown._shown, shown._node)
        tensor._source, tensor._made_in_no_grad = shown._source, shown._made_in_no_grad


def why_locked(tensor: Tensor) -> str | None:
    """The error that a write to the tensor raises, if it does."""
    return tensor._locked or (None if tensor._storage is None else tensor._storage.locked)


def _sharers(tensor: Tensor) -> int:
    return sys.getrefcount(tensor._storage)


def _sharers_when_alone() -> int:
    storage_of(tensor := wrap(None))
    return _sharers(tensor)


_ALONE = _sharers_when_alone()


def is_shared(tensor: Tensor) -> bool:
    """Whether a write to the tensor could show in another that is still alive."""
    return tensor._storage is not None and _sharers(tensor) > _ALONE


def settle(tensor: Tensor) -> None:
    """`Parameter(w.t())` is a view of w. Once nothing else is left of w, it can be a plain Parameter again."""
    if type(tensor) is not View and isinstance(tensor, View) and not is_shared(tensor) and local.state.tracer is None:
        _become_plain(tensor, None, DETACH.forward(tensor._shown), tensor._node)


def remember(tensor: Tensor) -> Callable[[], None]:
    """A function that puts back the tensor's values, its node and what it shares. This costs no copy."""
    storage = tensor._storage
    whole, owner = (tensor._data, weakref.ref(tensor)) if storage is None else (storage.data, storage.owner)
    fields = {name: getattr(tensor, name) for name in _WHAT_IS_SHOWN} if isinstance(tensor, View) else {}
    node = tensor._own_node if isinstance(tensor, View) else tensor._node

    def put_back() -> None:
        with WRITING:
            if storage is not None:
                storage.owner = owner
                if storage.data is not whole or (not fields and tensor._node is not node):
                    storage.replace(whole)
            if storage is not None and fields:
                _become_view(tensor, storage, None, whole, node)
                for name, value in (fields | {"_version": -1}).items():
                    setattr(tensor, name, value)
            elif (
                storage is not None or isinstance(tensor, View) or tensor._data is not whole or tensor._node is not node
            ):
                _become_plain(tensor, storage, whole, node)

    return put_back
