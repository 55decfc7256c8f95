"""The way from a storage to one of its views: a list of view ops, which can be taken again after a write."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .graph import Array
from .op import Kind, Op, Options, Shape
from .primitives import ASSIGN, RESHAPE, Steps, follow, zeros

LONG_PATH = 16  # steps


class Path(NamedTuple):
    """A linked list, so that adding a step copies nothing."""

    before: Path | None
    op: Op
    options: Options
    length: int
    in_order: bool = False  # True for a reshape whose elements lie in order, with no gaps
    # If the options hold a tensor, which a tracer must not read: plain ones that give the same strides.
    plain_options: Options | None = None


def extended(path: Path | None, op: Op, options: Options, in_order: bool = False) -> Path:
    return Path(path, op, options, 1 if path is None else path.length + 1, in_order)


def links(path: Path | None, start: Path | None = None) -> Iterator[Path]:
    """From the last step back to the one after `start`."""
    while path is not None and path is not start:
        yield path
        path = path.before


def steps_of(path: Path | None, start: Path | None = None) -> Steps:
    return tuple([(link.op, link.options) for link in links(path, start)][::-1])


def probe(shape: Shape, path: Path | None) -> Array:
    """An array, never filled, with the strides of the view that `path` leads to from a storage of this shape.

    What is a view must not depend on how NumPy happened to lay out a result, so the storage counts as in order.
    """
    start = next((link for link in links(path) if link.in_order), None)
    steps = [(link.op, link.plain_options or link.options) for link in links(path, start)]
    return follow(np.empty(shape if start is None else start.options["shape"], bool), tuple(steps[::-1]))


def _strided(x: Array, shape: Shape, strides: Shape, offset: int) -> Array:
    *outer, step = x.strides
    return as_strided(x[..., offset:], (*x.shape[:-1], *shape), (*outer, *[step * stride for stride in strides]))


# Element (i, j, ...) of the result is element offset + i * strides[0] + j * strides[1] + ... of a vector.
STRIDED: Op = Op(
    "strided",
    _strided,
    (lambda g, out, x, **options: ASSIGN(zeros(x.shape, like=g), g, steps=((STRIDED, options),)),),
    Kind.LINEAR,
    reads_values=False,
    selects=True,
    is_view=True,
    batch=lambda op, size, x, **options: op(x, **options),
)


def short_cut(shape: Shape, path: Path, start: Path | None) -> Steps | None:
    """Two steps that do the work of all those after `start`, where the tensor has `shape`. None if no two can.

    `h = h.view(-1); h += 1; h = h.view(1, -1)` in a loop would otherwise take ever more steps for each write.
    """
    if any(link.plain_options for link in links(path, start)):
        return None
    whole = np.empty(shape, bool)
    part = follow(whole, steps_of(path, start))
    if not part.size or _may_overlap(part):
        return None
    options = {"shape": part.shape, "strides": part.strides, "offset": part.ctypes.data - whole.ctypes.data}
    return (RESHAPE, {"shape": (whole.size,)}), (STRIDED, options)


def _may_overlap(part: Array) -> bool:
    """False if each stride steps over all that the smaller ones reach."""
    reach = 1
    for stride, size in sorted(zip(map(abs, part.strides), part.shape, strict=True)):
        if size > 1 and stride < reach:
            return True
        reach += stride * (size - 1)
    return False
