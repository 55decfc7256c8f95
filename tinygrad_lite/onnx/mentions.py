"""The numbers that a model's code mentions. If it singles out a batch size, that is very likely one of them."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any

from ..nn import Module
from ..recording.restore import PACKAGE, variables_of

LIBRARIES = {PACKAGE, "numpy", *sys.stdlib_module_names}
LONGEST = 256  # a longer list or dict is data, and no list of sizes


def _is_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in LIBRARIES


def _parts(thing: Any) -> Iterator[Any]:
    """What code can get from `thing` without naming an attribute."""
    if isinstance(thing, types.CodeType):
        yield from thing.co_consts
    elif isinstance(thing, types.FunctionType):
        yield getattr(thing, "__wrapped__", None)
        if not _is_library(thing.__globals__.get("__name__")):
            yield from (thing.__code__, thing.__defaults__, thing.__kwdefaults__, *variables_of(thing).values())
    elif isinstance(thing, types.MethodType):
        yield from (thing.__self__, thing.__func__)
    elif isinstance(thing, staticmethod | classmethod):
        yield thing.__func__
    elif isinstance(thing, property):
        yield thing.fget
    elif isinstance(thing, functools.partial):
        yield from (thing.func, thing.args, thing.keywords)
    elif isinstance(thing, range):
        yield from (thing.start, thing.stop)
    elif isinstance(thing, list | tuple | set | frozenset | dict) and len(thing) <= LONGEST:
        yield from (*thing, *thing.values()) if isinstance(thing, dict) else thing
    elif isinstance(thing, Module):
        yield from thing.children()


def _attributes(thing: Any, names: set[str]) -> Iterator[Any]:
    """Its attributes of these names, with the methods that they override. No code of the user's is run."""
    if isinstance(thing, types.ModuleType) and _is_library(thing.__name__):
        return
    for holder in (thing, *(thing if isinstance(thing, type) else type(thing)).__mro__):
        namespace = getattr(holder, "__dict__", {})
        for name in names.intersection(namespace):
            is_slot = inspect.ismemberdescriptor(namespace[name]) and not isinstance(thing, type)
            yield getattr(thing, name, None) if is_slot else namespace[name]


def mentioned_numbers(*roots: object) -> set[int]:
    """The whole numbers in the code that the roots can run, and in the variables and attributes that it names."""
    found: dict[int, Any] = {}
    names, waiting = {"forward", "__call__"}, list(roots)
    while waiting:
        while waiting:
            if id(thing := waiting.pop()) not in found:
                found[id(thing)] = thing
                names.update(thing.co_names if isinstance(thing, types.CodeType) else ())
                waiting += _parts(thing)
        holders = [thing for thing in found.values() if not isinstance(thing, str | int | float | types.CodeType)]
        waiting = [part for thing in holders for part in _attributes(thing, names) if id(part) not in found]
    return {int(x) for x in found.values() if type(x) is int or (type(x) is float and x.is_integer())}
