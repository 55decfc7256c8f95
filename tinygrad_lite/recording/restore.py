"""Undoing what a function did to tensors, models, optimizers and generators.

The engine never changes an array that somebody else holds, so remembering a tensor costs no copy.
"""

from __future__ import annotations

import functools
import random
import types
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from ..engine.tensor import Tensor
from ..engine.views import Storage, View
from ..engine.writes import store
from ..ops.random import default_generator

PACKAGE = __name__.partition(".")[0]
STATEFUL = tuple(f"{PACKAGE}.{part}" for part in ("nn", "optim", "ops.random", "utils"))
CONTAINERS = (list, dict, set)
PLAIN = (str, bytes, int, float, type(None), np.ndarray, np.generic, types.FrameType)


def _names_in(code: types.CodeType) -> list[str]:
    nested = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return [*code.co_names, *[name for inner in nested for name in _names_in(inner)]]


def variables_of(function: types.FunctionType) -> dict[str, Any]:
    """The globals and closure variables that a function mentions."""
    found = {name: function.__globals__[name] for name in _names_in(function.__code__) if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents
    return found


def _mentioned_by(function: types.FunctionType) -> Iterator[Any]:
    """Its variables, and what it looks up on their modules and classes: `config.model`, `trainer.step`."""
    names = _names_in(function.__code__)
    for thing in variables_of(function).values():
        yield thing
        holders = [thing] if isinstance(thing, types.ModuleType | type) else type(thing).__mro__
        yield from (vars(holder).get(name) for holder in holders for name in names)


def _is_stateful(thing: object) -> bool:
    return any(kind.__module__.startswith(STATEFUL) for kind in type(thing).__mro__)


def _neighbours(thing: Any) -> Iterator[Any]:
    if isinstance(thing, types.FunctionType):
        yield from (*_mentioned_by(thing), thing.__defaults__, thing.__kwdefaults__)
    elif isinstance(thing, types.MethodType):
        yield from (thing.__self__, thing.__func__)
    elif isinstance(thing, functools.partial):
        yield from (thing.func, thing.args, thing.keywords)
    elif isinstance(thing, dict):
        yield from thing.values()
    elif isinstance(thing, list | tuple | set):
        yield from thing
    elif not isinstance(thing, types.ModuleType | type | Tensor):
        yield from getattr(thing, "__dict__", {}).values()


class Restorer(ExitStack):
    """At the end of its `with` block, puts back everything that it was asked to keep."""

    def __init__(self, *roots: object) -> None:
        super().__init__()
        self.seen: dict[int, object] = {}
        self.callback(random.setstate, random.getstate())
        self.callback(np.random.set_state, np.random.get_state())
        # `.grad = None` and `.eval()` run no op, so no tracer hears of them. Look ahead at all within reach.
        waiting = [(root, False) for root in (*roots, default_generator)]
        while waiting:
            thing, owned = waiting.pop()
            if isinstance(thing, Tensor):
                self.keep(thing)
            elif not isinstance(thing, PLAIN) and self._is_new(thing):
                if isinstance(thing, np.random.Generator):
                    self.callback(setattr, thing.bit_generator, "state", thing.bit_generator.state)
                elif _is_stateful(thing) and hasattr(thing, "__dict__"):
                    self.callback(_refiller(vars(thing)))
                elif owned and isinstance(thing, CONTAINERS):
                    self.callback(_refiller(thing))
                owns = _is_stateful(thing) or (owned and isinstance(thing, (*CONTAINERS, tuple)))
                waiting += [(neighbour, owns) for neighbour in _neighbours(thing)]

    def _is_new(self, thing: object) -> bool:
        if id(thing) in self.seen:
            return False
        self.seen[id(thing)] = thing
        return True

    def keep(self, tensor: Tensor | None) -> None:
        """Remember a tensor's values, its place in the graph and its gradient, unless that is already done."""
        if tensor is None or not self._is_new(tensor):
            return
        self.callback(_refill_grad, tensor, tensor._grad)
        self.keep(tensor._grad)
        if tensor._leaf is not None:
            self.callback(setattr, tensor._leaf, "grad", tensor._leaf.grad)
        if not isinstance(tensor, View):
            self.callback(_refill_tensor, tensor, tensor._data, tensor._node)
        elif self._is_new(storage := tensor._storage):
            self.callback(_refill_storage, storage, storage.data)
            self.keep(storage.owner())


def _refiller(container: Any) -> Callable[[], None]:
    contents = container.copy()

    def refill() -> None:
        container.clear()
        (container.extend if isinstance(container, list) else container.update)(contents)

    return refill


def _refill_grad(tensor: Tensor, grad: Tensor | None) -> None:
    if tensor._grad is not grad:
        tensor._grad = grad


def _refill_tensor(tensor: Tensor, data: Any, node: Any) -> None:
    if tensor._data is not data or tensor._node is not node:
        store(tensor, data, node)


def _refill_storage(storage: Storage, data: Any) -> None:
    if storage.data is not data:
        storage.data = data
        storage.version += 1
