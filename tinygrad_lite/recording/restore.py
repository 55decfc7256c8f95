"""Undoing what a function did to tensors, models, optimizers and generators.

The engine never changes an array that somebody else holds, so remembering a tensor costs no copy.
"""

from __future__ import annotations

import argparse
import functools
import random
import types
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from enum import Enum, auto
from typing import Any

import numpy as np

from ..engine.lending import owner_of
from ..engine.sharing import remember
from ..engine.tensor import Tensor
from ..ops.random import default_generator
from .places import (
    CONTAINERS,
    MISSING,
    PACKAGE,
    VALUES,
    Place,
    cells_of,
    is_installed,
    items_of,
    namespace_of,
    slots_of,
    wrapped_by,
)

STATEFUL = tuple(f"{PACKAGE}.{part}" for part in ("nn", "optim", "ops.random", "utils"))
PLAIN = (*VALUES, np.ndarray, types.FrameType, types.ModuleType, type)


@functools.lru_cache(maxsize=1024)
def _names_in(code: types.CodeType) -> tuple[str, ...]:
    nested = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return tuple(dict.fromkeys([*code.co_names, *[name for inner in nested for name in _names_in(inner)]]))


def _variable_places(function: types.FunctionType) -> list[Place]:
    names = [name for name in _names_in(function.__code__) if name in function.__globals__]
    return [*[Place(function.__globals__, name, name) for name in names], *cells_of(function)]


def variables_of(function: types.FunctionType) -> dict[str, Any]:
    """The globals and closure variables that a function mentions."""
    return {place.label: value for place in _variable_places(function) if (value := place.get()) is not MISSING}


def _mentioned_by(function: types.FunctionType) -> Iterator[Any]:
    """Its variables, and what it looks up on their modules and classes: `config.model`, `trainer.step`."""
    names = _names_in(function.__code__)
    for thing in variables_of(function).values():
        yield thing
        holders = [thing] if isinstance(thing, types.ModuleType | type) else type(thing).__mro__
        yield from (vars(holder).get(name) for holder in holders for name in names)


@functools.lru_cache(maxsize=1024)
def _is_the_scripts(module: str) -> bool:
    """Whether the user wrote this module. An installed one may have models to draw, but its state is its own affair."""
    return module.partition(".")[0] != PACKAGE and not is_installed(module)


class Held(Enum):
    AS_STATE = auto()  # by a model, an optimizer or an object of the user's: all of it is put back
    BY_SCRIPT = auto()  # in the user's variables: tensors and numbers are put back
    BY_OTHERS = auto()  # by another package: only searched for tensors


def _how_it_holds(thing: object, held: Held) -> Held:
    """How a thing holds its contents, given how it is held itself."""
    if isinstance(thing, types.FunctionType):
        return Held.BY_SCRIPT if _is_the_scripts(str(thing.__globals__.get("__name__"))) else Held.BY_OTHERS
    modules = [str(kind.__module__) for kind in type(thing).__mro__]
    ours = any(module.startswith(STATEFUL) for module in modules)
    if ours or _is_the_scripts(modules[0]) or isinstance(thing, types.SimpleNamespace | argparse.Namespace):
        return Held.AS_STATE
    return held if isinstance(thing, (*CONTAINERS, tuple)) else Held.BY_OTHERS


def _neighbours(thing: Any) -> Iterator[Any]:
    if isinstance(thing, types.FunctionType):
        is_own = _is_the_scripts(str(thing.__globals__.get("__name__")))
        yield from _mentioned_by(thing) if is_own else [place.get() for place in cells_of(thing)]
        yield from (thing.__defaults__, thing.__kwdefaults__, vars(thing).get("__wrapped__"))
        return
    if not _is_the_scripts(str(type(thing).__module__)) and "__wrapped__" in (namespace := namespace_of(thing) or {}):
        yield namespace["__wrapped__"]  # a compiled function's recordings lead to nothing more
        return
    if isinstance(thing, (*CONTAINERS, tuple)):
        yield from list(thing.values() if isinstance(thing, dict) else thing)
    yield from wrapped_by(thing) or ()
    yield from (place.get() for place in slots_of(thing, ""))
    yield from list((namespace_of(thing) or {}).values())
    for kind in type(thing).__mro__:  # its methods may use globals
        yield from vars(kind).values() if _is_the_scripts(str(kind.__module__)) else ()


class Restorer(ExitStack):
    """At the end of its `with` block, puts back everything that it was asked to keep."""

    def __init__(self, *roots: object) -> None:
        super().__init__()
        self.seen: dict[int, object] = {}
        self.callback(random.setstate, random.getstate())
        self.callback(np.random.set_state, np.random.get_state())
        # `.grad = None` and `.eval()` run no op, so no tracer hears of them. Look ahead at all within reach.
        waiting = [(root, Held.BY_SCRIPT) for root in (*roots, default_generator)]
        while waiting:
            thing, held = waiting.pop()
            if isinstance(thing, Tensor):
                self.keep(thing)
            elif not isinstance(thing, PLAIN) and self._is_new(thing):
                held = _how_it_holds(thing, held)
                self._keep_generator(thing)
                if held is Held.AS_STATE:
                    self._keep_contents(thing)
                elif held is Held.BY_SCRIPT:
                    self._keep_numbers(thing)
                waiting += [(neighbour, held) for neighbour in _neighbours(thing) if type(neighbour) not in VALUES]

    def _keep_generator(self, thing: object) -> None:
        if isinstance(thing, np.random.Generator):
            self.callback(setattr, thing.bit_generator, "state", thing.bit_generator.state)
        elif isinstance(thing, np.random.RandomState):
            self.callback(thing.set_state, thing.get_state())
        elif type(thing) is random.Random:
            self.callback(thing.setstate, thing.getstate())

    def _keep_contents(self, thing: object) -> None:
        for container in (thing, namespace_of(thing)):
            if isinstance(container, CONTAINERS):
                self.callback(_refiller(container))
        for place in slots_of(thing, ""):
            self.callback(_put_back, place, place.get())

    def _keep_numbers(self, thing: Any) -> None:
        """Of a script's own variables and lists, those that hold tensors or numbers. What it logs, it keeps."""
        is_function = isinstance(thing, types.FunctionType)
        places = (
            _variable_places(thing) if is_function else items_of(thing, "") if isinstance(thing, list | dict) else []
        )
        for place in places:
            value = place.get()
            if any(isinstance(part, Tensor | int | float) for part in (value if type(value) is tuple else [value])):
                self.callback(_put_back, place, value)

    def _is_new(self, thing: object) -> bool:
        if id(thing) in self.seen:
            return False
        self.seen[id(thing)] = thing
        return True

    def keep(self, tensor: Tensor | None) -> None:
        """Remember a tensor's values, its place in the graph and its gradient, unless that is already done."""
        if tensor is None or not self._is_new(tensor):
            return
        self.callback(setattr, tensor, "_grad", tensor._grad)
        self.keep(tensor._grad)
        if tensor._leaf is not None:
            self.callback(setattr, tensor._leaf, "grad", tensor._leaf.grad)
        self.callback(remember(tensor))
        self.keep(owner_of(tensor))


def _refiller(container: Any) -> Callable[[], None]:
    contents = list(container.items() if isinstance(container, dict) else container)

    def refill() -> None:
        container.clear()
        if isinstance(container, dict):
            for key, value in contents:
                container[key] = value
        else:
            (container.update if isinstance(container, set) else container.extend)(contents)

    return refill


def _put_back(place: Place, value: Any) -> None:
    now = place.get()
    if now is not value and not (now is MISSING and isinstance(place.holder, list)):
        place.set(value)
