"""Arrays that differ little from another are kept as the difference.

A buffer that is filled row by row has as many versions as rows, and so has its gradient. Keeping each in full would
take memory in proportion to the square of the buffer's size.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ..engine.graph import SMALL, Array

Stored: TypeAlias = Any  # an array, a Revision, or the engine's Released


class Revision:
    """`base`, with `values` at the flat positions `where`."""

    __slots__ = ("base", "changed", "dtype", "ndim", "shape", "size", "values", "where")

    def __init__(self, base: Stored, where: Array, values: Array) -> None:
        self.base, self.where, self.values = base, where, values
        self.shape, self.dtype, self.ndim, self.size = base.shape, base.dtype, base.ndim, base.size
        self.changed: int = where.size + 1 + (base.changed if isinstance(base, Revision) else 0)


class Rearranged(Revision):
    """A view of all of a Revision, such as its transpose. `rearrange` makes it from that version's array."""

    __slots__ = ("rearrange",)

    def __init__(self, base: Revision, rearrange: Callable[[Array], Array], like: Array) -> None:
        self.base, self.rearrange, self.changed = base, rearrange, base.changed
        self.shape, self.dtype, self.ndim, self.size = like.shape, like.dtype, like.ndim, like.size


def rebuilt(stored: Stored) -> Array:
    """The array that `stored` stands for."""
    if not isinstance(stored, Revision):
        return stored
    chain = []
    while isinstance(stored, Revision):
        chain.append(stored)
        stored = stored.base
    array = np.array(stored, order="C")
    for revision in reversed(chain):
        if isinstance(revision, Rearranged):
            array = np.array(revision.rearrange(array), order="C")
        else:
            array.reshape(-1)[revision.where] = revision.values
    return array


def revised(array: Array, earlier: Array, stored: Stored = None) -> Stored:
    """`array` as a change to `earlier`, which is kept as `stored`; or in full, once the changes have added up."""
    if array.size <= SMALL or (array.shape, array.dtype) != (earlier.shape, earlier.dtype):
        return array
    bits = f"u{array.itemsize}"  # so that a NaN equals itself
    where = np.flatnonzero(array.view(bits) != earlier.view(bits))
    revision = Revision(earlier if stored is None else stored, where, array.flat[where])
    return revision if revision.changed < array.size // 4 else array


def sparse(array: Array) -> Stored:
    """An array that may be nearly all zeros."""
    return revised(array, np.broadcast_to(array.dtype.type(0), array.shape))


def standalone(array: Array) -> Array:
    """A copy of a small window, which would keep all of a large array alive."""
    return array.copy() if isinstance(array.base, np.ndarray) and array.base.size > 4 * array.size else array
