"""The type of `x.shape`."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any


class Size(tuple[int, ...]):
    """A tuple of sizes. It has a type of its own so that `Tensor(x.shape)` can differ from `Tensor((1, 2, 3))`."""

    __slots__ = ()

    @classmethod
    def _make(cls, sizes: Iterable[int]) -> Size:
        """As on a named tuple, so that whatever rebuilds those can rebuild this."""
        return cls(sizes)

    def numel(self) -> int:
        """The number of elements."""
        return math.prod(self)

    if not TYPE_CHECKING:  # the types are those of a tuple

        def __getitem__(self, key: Any) -> Any:
            found = _item(self, key)
            return Size(found) if type(key) is slice else found

        def __add__(self, other: Any) -> Any:
            joined = tuple.__add__(self, other) if isinstance(other, tuple) else NotImplemented
            return joined if joined is NotImplemented else Size(joined)

        def __radd__(self, other: Any) -> Any:
            return Size((*other, *self)) if isinstance(other, tuple) else NotImplemented

        def __mul__(self, count: Any) -> Any:
            return Size(tuple(self) * count)

        __rmul__ = __mul__


_item = tuple.__getitem__
