"""Checking values without reading them in Python, so that `compile` and `vmap` can follow."""

from __future__ import annotations

import numpy as np

from ..engine.graph import Array
from ..engine.op import Kind, Op


class BadValueError(RuntimeError):
    """A tensor holds a value that the function cannot take."""


def _require(x: Array, ok: Array, message: str, error: type[Exception] = BadValueError) -> Array:
    if np.count_nonzero(ok) != ok.size:
        raise error(message.format(np.broadcast_to(x, ok.shape)[~ok].flat[0]))
    return x


# x itself if `ok` holds everywhere. Otherwise an error, with the first bad value in the message's `{}`.
REQUIRE = Op(
    "require",
    _require,
    (lambda g, out, x, ok, **options: g, None),
    Kind.ELEMENTWISE,
    checks=True,
    formula="{0}",
    scalar="require({0}, {1})",
    promotes=(0, 1),
)
