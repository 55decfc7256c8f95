"""A file has no memory and draws no numbers. So a model must do the same on every call, or be refused.

It may still change things: fill a cache, keep its last result, count its calls. What counts is whether a later
call reads them.
"""

from __future__ import annotations

import pickle
import random
from collections.abc import Iterable, Sequence

import numpy as np

from ..engine.graph import Array
from ..nn import Module
from .batch import close
from .recording import BoundModel, ExportError


class _Unreadable:
    """Stands in for a counter. It can go on counting, and any other use of it is an error."""

    def __add__(self, step: object) -> _Unreadable:
        return self

    def __eq__(self, other: object = None) -> bool:
        raise TypeError("the counter is read")

    __radd__ = __sub__ = __add__
    __bool__ = __eq__


def _generators(things: Iterable[object]) -> bytes:
    """The state of Python's and NumPy's own generators, and of those among `things`."""
    kinds = random.Random, np.random.RandomState, np.random.Generator
    own = [thing for thing in things if isinstance(thing, kinds) and not isinstance(thing, random.SystemRandom)]
    return pickle.dumps([random.getstate(), np.random.get_state(), own])


def _numbers(things: Iterable[object]) -> dict[tuple[int, str], tuple[Module, float]]:
    modules = [thing for thing in things if isinstance(thing, Module)]
    return {(id(m), name): (m, x) for m in modules for name, x in vars(m).items() if type(x) in (int, float)}


def _refusal(cause: str) -> ExportError:
    return ExportError(
        f"the model does not do the same on every call, and a file would: {cause}. "
        "Pass state and noise in as inputs, and return the new state"
    )


def check_repeats(model: BoundModel, arrays: Sequence[Array]) -> None:
    """Call the model several times in a row. The first call may fill caches, so it need only give the same results."""

    def inputs() -> list[Array]:
        return [array.view() for array in arrays]  # a recorder tells arrays apart by their identity

    with model.restoring() as restorer:
        things = list(restorer.seen.values())
        first = model.record(inputs())
        second = model.record(inputs(), after=first)
        generators, numbers = _generators(things), _numbers(things)
        third = model.record(inputs(), after=second)
        if _generators(things) != generators:
            raise _refusal("it draws from a random generator of Python's or NumPy's")
        if second.reads_earlier_call or third.reads_earlier_call:
            raise _refusal("it reads a tensor that an earlier call worked out from its input")
        same_results = len(first.results) == len(second.results) and all(map(close, first.results, second.results))
        if not (same_results and second.revealed == third.revealed and model.graph_of(second) == model.graph_of(third)):
            raise _refusal("it reads a buffer, a weight or a number that changes from call to call")
        for (owner, name), (module, number) in _numbers(things).items():
            if number != numbers.get((owner, name), (module, number))[1]:
                vars(module)[name] = _Unreadable()
                try:
                    model.record(inputs())
                except TypeError as error:
                    raise _refusal(f"it reads {type(module).__name__}.{name}, which each call changes") from error
