"""A dict keyed by the identity of arrays, which is how tracers tell values apart."""

from __future__ import annotations

import weakref
from typing import Generic, TypeVar

from .graph import Array

V = TypeVar("V")


class ArrayMap(Generic[V]):
    """It keeps no array alive: an entry goes when its array does."""

    def __init__(self) -> None:
        self.entries: dict[int, tuple[weakref.ref[Array], V]] = {}

    def __setitem__(self, array: Array, value: V) -> None:
        key, entries = id(array), self.entries
        entries[key] = (weakref.ref(array, lambda _: entries.pop(key, None)), value)

    def get(self, array: Array) -> V | None:
        entry = self.entries.get(id(array))
        return None if entry is None else entry[1]

    def clear(self) -> None:
        self.entries.clear()
