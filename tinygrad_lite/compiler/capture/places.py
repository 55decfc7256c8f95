"""Places where Python keeps values: an item of a list or dict, an attribute, a variable of an enclosing function."""

from __future__ import annotations

import collections
import enum
import re
import types
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

MISSING = object()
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
        elif self.form != CLASS_ATTRIBUTE:
            object.__setattr__(self.holder, self.key, value)
        elif value is MISSING:
            delattr(self.holder, self.key)
        else:
            setattr(self.holder, self.key, value)


def items_of(container: Any, label: str) -> list[Place]:
    keys = container if isinstance(container, dict) else range(len(container))
    return [Place(container, key, f"{label}[{repr(key) if isinstance(key, str | int) else '...'}]") for key in keys]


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
