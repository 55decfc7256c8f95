"""What Python state an object holds.

A place is where Python keeps a value: an item of a list or dict, an attribute, a variable of an enclosing function.
The compiler checks that the places in a function's reach are unchanged, and `restore.py` puts them back.
"""

from __future__ import annotations

import collections
import enum
import functools
import re
import sys
import types
import weakref
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

PACKAGE = __name__.partition(".")[0]
MISSING = object()
CONTAINERS = (dict, list, set, collections.deque)
VALUES: tuple[type, ...] = (type(None), bool, int, float, complex, str, bytes, range, slice, type(...))
VALUES += (np.generic, np.dtype, enum.Enum, re.Pattern)

# How Python reads a place, from its holder and its key.
ITEM, ATTRIBUTE, CLASS_ATTRIBUTE, GRADIENT = "{}[{}]", "getattr({}, {})", "vars({})[{}]", "{}._grad"
COMPUTED = "{1}({0})"  # the key is a function of the holder


class Place(NamedTuple):
    holder: Any
    key: Any
    label: str  # for messages
    form: str = ITEM

    @property
    def identity(self) -> Hashable:
        return id(self.holder), self.key if isinstance(self.key, str | int) else id(self.key)

    def get(self) -> Any:
        try:
            if self.form == COMPUTED:
                return self.key(self.holder)
            if self.form in (ATTRIBUTE, GRADIENT):
                return getattr(self.holder, self.key)
            holder = vars(self.holder) if self.form == CLASS_ATTRIBUTE else self.holder
            return holder.get(self.key, MISSING) if isinstance(holder, dict) else holder[self.key]
        except (AttributeError, LookupError, ValueError):
            return MISSING

    def set(self, value: Any) -> None:
        if self.form == ITEM:
            self.holder[self.key] = value
        elif value is MISSING:
            object.__delattr__(self.holder, self.key)
        else:
            (setattr if self.form == CLASS_ATTRIBUTE else object.__setattr__)(self.holder, self.key, value)


def items_of(container: Any, label: str) -> list[Place]:
    keys = container if isinstance(container, dict) else range(len(container))
    return [Place(container, key, f"{label}[{repr(key) if isinstance(key, str | int) else '...'}]") for key in keys]


def namespace_of(value: Any) -> dict[str, Any] | None:
    """The object's `__dict__`, found without running any code of its own."""
    return object.__getattribute__(value, "__dict__") if type(value).__dictoffset__ else None


def slots_of(value: Any, label: str) -> list[Place]:
    """Its slots, set or not."""
    kind: Any = type(value)
    return [Place(value, name, f"{label}.{name}", ATTRIBUTE) for name in _slot_names(kind)]


@functools.lru_cache(maxsize=1024)
def _slot_names(kind: Any) -> list[str]:
    members = [pair for base in kind.__mro__ if "__slots__" in vars(base) for pair in vars(base).items()]
    return [name for name, member in members if isinstance(member, types.MemberDescriptorType)]


def attributes_of(value: Any, label: str) -> list[Place]:
    """Its slots, and the entries of its `__dict__`."""
    namespace = namespace_of(value)
    return slots_of(value, label) + [Place(namespace, name, f"{label}.{name}") for name in list(namespace or ())]


def cells_of(function: types.FunctionType) -> list[Place]:
    """The variables of enclosing functions that it uses, each labelled with its name."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return [Place(cell, "cell_contents", name, ATTRIBUTE) for name, cell in cells]


def wrapped_by(value: Any) -> list[Any] | None:
    """What a method, a partial or another of Python's fixed wrappers holds. None for anything else."""
    if isinstance(value, types.MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    return [value()] if isinstance(value, weakref.ref) else None


def is_installed(module: str) -> bool:
    """Whether the module of this name is part of Python or of a package, and so not the user's own."""
    path = getattr(sys.modules.get(module), "__file__", None) or ""
    return module.partition(".")[0] in sys.stdlib_module_names or "-packages" in path


def same(a: Any, b: Any) -> bool:
    """Whether nothing could tell the two apart. 1, 1.0 and True differ, and so do 0.0 and -0.0."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, np.ndarray):
        return (a.shape, a.dtype) == (b.shape, b.dtype) and a.tobytes() == b.tobytes()
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, types.MethodType):
        return a.__self__ is b.__self__ and a.__func__ is b.__func__
    return isinstance(a, VALUES) and repr(a) == repr(b)


class Outline(NamedTuple):
    """Enough of a container to see that it has gained, lost or reordered entries."""

    container: Any
    label: str
    entries: int | tuple[Any, ...]

    @classmethod
    def of(cls, container: Any, label: str, count_only: bool = False) -> Outline:
        counted = count_only or isinstance(container, list | collections.deque)
        return cls(container, label, len(container) if counted else tuple(container))

    @property
    def has_changed(self) -> bool:
        return not same(self.entries, Outline.of(self.container, "", isinstance(self.entries, int)).entries)
