"""Lending tensors' arrays to the compiler, which reads and overwrites them without running ops.

Copy on write and views must hold all the same. What that takes is here, so that only the engine knows about reference
counts and the insides of a view.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable

import numpy as np

from .graph import Array
from .paths import links, steps_of
from .primitives import Steps
from .sharing import is_shared, settle
from .state import GradMode, no_grad
from .tensor import Tensor, wrap
from .views import View, path_of, storage_of, view
from .writes import ONE_HOLDER, _let_go_of_windows, owns_array, store, write

# The flags of an array with memory of its own, in C order and writable. A vector is in Fortran order too.
_OWNED = frozenset({np.empty((2, 2)).flags.num, np.empty(2).flags.num})


def owner_of(tensor: Tensor) -> Tensor | None:
    """The plain tensor that this one is, or is a view of, unless that is gone."""
    return tensor if tensor._storage is None else tensor._storage.current_owner()


def home(tensor: Tensor) -> int:
    """The same for tensors that share writes, and for no others."""
    owner = owner_of(tensor)
    return id(tensor._storage if owner is None else owner)


def whole_of(tensor: Tensor) -> Tensor:
    """A tensor of all the values that this one shares writes with."""
    owner = owner_of(tensor)
    return wrap(storage_of(tensor).data) if owner is None else owner


def arrays_to_overwrite(tensors: Iterable[Tensor]) -> list[Array]:
    """For each plain tensor its array, in C order and seen by nothing else. Hold WRITING until they are written."""
    arrays = []
    for tensor in tensors:
        # `owns_array`, spelled out for the usual case: this runs for every parameter and moment in every step.
        if (
            tensor._storage is not None
            or sys.getrefcount(tensor._data) != ONE_HOLDER
            or tensor._data.flags.num not in _OWNED
        ):
            if not owns_array(tensor):
                _let_go_of_windows(tensor)
            store(tensor, tensor._data if owns_array(tensor) else np.array(tensor._data, order="C"), tensor._node)
        arrays.append(tensor._data)
    return arrays


def gradient_to_overwrite(tensor: Tensor) -> Tensor:
    """A tensor to fill with the next gradient: the present one, if nothing else can see it, or else a new one."""
    if sys.getrefcount(tensor._grad) == ONE_HOLDER and (grad := tensor._grad) is not None:
        plain = type(grad) is Tensor and grad._node is None and grad._storage is None
        alone = plain and sys.getrefcount(grad._data) == ONE_HOLDER and grad._data.flags.num in _OWNED  # as above
        if alone and grad._data.shape == tensor._shown.shape:
            return grad
    return wrap(np.empty(tensor.shape, tensor.dtype))


def overwrite(tensor: Tensor, array: Array) -> None:
    with no_grad():
        write(tensor, wrap(array))


def recipe_for_view(base: Tensor, part: Tensor) -> Callable[[Tensor], Tensor] | None:
    """A function that makes of another base what `part` is of this one. None if no fixed steps lead there."""
    between = list(links(path_of(part), path_of(base)))
    reaches_base = (between[-1].before if between else path_of(part)) is path_of(base)
    if not isinstance(part, View) or not reaches_base or any(link.plain_options for link in between):
        return None
    steps: Steps = steps_of(path_of(part), path_of(base))
    connected = part._source is not None and (part.requires_grad or not base.requires_grad)  # not by way of a detach

    def view_again(tensor: Tensor) -> Tensor:
        with GradMode(connected):
            for op, options in steps:
                tensor = view(op, tensor, **options)
        return tensor if connected else tensor.detach()

    return view_again


def take_node(part: Tensor, twin: Tensor) -> None:
    """Give a view the place in the graph of a tensor with the same values."""
    assert isinstance(part, View)
    part._hold(part._shown, twin._node)


class Loan:
    """One tensor, while a call is recorded. It can tell a write from `.data = ...`, which leaves the views behind."""

    def __init__(self, tensor: Tensor, is_taken: Callable[[Array], bool]) -> None:
        """Afterwards the tensor's `array` is an object that is not taken, since a tracer knows values by identity."""
        settle(tensor)
        self.tensor, self.was_shared = tensor, is_shared(tensor)
        self.array = self._set_apart(is_taken)
        self._storage = storage_of(tensor)
        self._whole = self._storage.data

    def _set_apart(self, is_taken: Callable[[Array], bool]) -> Array:
        tensor, data = self.tensor, self.tensor._shown
        if isinstance(tensor, View):
            storage = tensor._storage
            if not self.was_shared and tensor._source is None:  # nothing else is left of its base
                storage.data, storage.exported, tensor._path = np.asarray(data), None, None
            # A view of everything shares the storage's array, so that a write through it can be followed.
            whole = tensor._path is None and type(storage.data) is np.ndarray and not is_taken(storage.data)
            tensor._hold(storage.data if whole else np.asarray(data).view(), tensor._node)
        elif type(data) is not np.ndarray or is_taken(data):
            tensor._data = np.array(data)
            if tensor._storage is not None:
                tensor._storage.data = tensor._data
        return tensor._shown

    @property
    def is_rebound(self) -> bool:
        return self.tensor._storage is not self._storage

    @property
    def was_written(self) -> bool:
        """Whether the values that it had at first, and that its views of then show, have changed."""
        return self._storage.data is not self._whole

    def end(self) -> None:
        """A tensor without a storage is quicker to write to."""
        del self._storage, self._whole, self.array
        if not isinstance(self.tensor, View) and not is_shared(self.tensor):
            self.tensor._storage = None
            vars(self.tensor).pop("_exported", None)  # it counted that storage's versions
