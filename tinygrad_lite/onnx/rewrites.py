"""The ops that ONNX lacks, written with ops that it has."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..engine.op import Op, Shape, Value
from ..engine.paths import STRIDED
from ..engine.primitives import ASSIGN, EXPAND, FULL, KEEP, RESHAPE, Steps, follow, zeros
from ..ops import elementwise as basic
from ..ops import functions, index, scan, shape
from ..ops.checks import REQUIRE
from ..ops.elementwise import where
from ..ops.index import TAKE, positions
from ..ops.windows import OVERLAP_ADD, WINDOWS


def _scatter(x: Value, values: Value, places: Value, reduction: str) -> Value:
    return index.ADD_AT(x, values, places) if reduction == "add" else index.PUT(x, values, places, steps=())


# All three inputs are vectors. Every write becomes this one op.
SCATTER = Op("scatter", _scatter, promotes=(0, 2))


def _write(x: Value, value: Value, reduction: str, read: Callable[[Value], Value]) -> Value:
    """Number the elements of x. Reading the numbers tells where a write to the same part goes."""
    places = read(positions(x.numel()).reshape(x.shape))
    value = EXPAND(value, shape=places.shape)
    return RESHAPE(SCATTER(x.flatten(), value.flatten(), places.flatten(), reduction=reduction), shape=x.shape)


def _put(x: Value, value: Value, *indices: Value, steps: Steps) -> Value:
    return _write(x, value, "none", lambda numbers: TAKE(follow(numbers, steps), *indices))


def _overlap_add(x: Value, lengths: Shape, **gaps: Shape) -> Value:
    rank = len(lengths)
    image, size = zeros((*x.shape[: -2 * rank], *lengths), like=x), x.shape[-2 * rank : -rank]
    return _write(image, x, "add", lambda numbers: WINDOWS(numbers, size=size, **gaps))


def _diagonal(x: Value) -> Value:
    rows, columns = x.shape[-2:]
    return x.flatten(-2)[..., :: columns + 1][..., : min(rows, columns)]


def _strided(x: Value, shape: Shape, strides: Shape, offset: int) -> Value:
    places = positions(1).reshape(()) + offset
    for size, stride in zip(shape, strides, strict=True):
        places = places[..., None] + positions(size) * stride
    return x[..., places]


def _require(x: Value, ok: Value, **message: Any) -> Value:
    """ONNX cannot raise an error, but a runtime does when an index is out of range."""
    return TAKE(x[None], (~ok).sum())


def _log1p(x: Value) -> Value:
    rounded = 1 + x  # the last factor makes up for this rounding
    return where((rounded == 1) | (x == math.inf), x, rounded.log() * (x / (rounded - 1)))


def _atan2(y: Value, x: Value) -> Value:
    angle = where((x == 0) & (y == 0), 0, where(x.abs() == y.abs(), 1, y / x).abs().atan())
    angle = where(x + 1 / x < 0, math.pi - angle, angle)  # the reciprocal tells -0.0 from 0.0
    return where(y + 1 / y < 0, -angle, angle)


def _remainder(a: Value, b: Value) -> Value:
    rest = basic.FMOD(a, b)
    return where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


def _floor_divide(a: Value, b: Value) -> Value:
    rest = basic.FMOD(a, b)
    whole = QUOTIENT(a - rest, b).round()
    whole = where((rest != 0) & ((rest < 0) != (b < 0)), whole - 1, whole)
    return where(b == 0, a / b, whole) if a.is_floating_point() else whole


# Division that keeps the dtype, for when it leaves no remainder.
QUOTIENT = Op("quotient", lambda a, b: a / b if a.dtype.kind == "f" else a // b)


def _nan_to_num(x: Value, nan: float, posinf: float | None, neginf: float | None) -> Value:
    largest = float(np.finfo(x.dtype).max)
    finite = where(x == math.inf, largest if posinf is None else posinf, x)
    return where(x != x, nan, where(x == -math.inf, -largest if neginf is None else neginf, finite))


REWRITES: dict[Op, Callable[..., Value]] = {
    FULL: lambda value, shape: EXPAND(value, shape=shape),
    KEEP: lambda x, condition: basic.WHERE(condition, x, zeros((), like=x)),
    ASSIGN: lambda x, value, steps: _write(x, value, "none", lambda numbers: follow(numbers, steps)),
    shape.ADD_SLICE: lambda x, value, key: _write(x, value, "add", lambda numbers: shape.SLICE(numbers, key=key)),
    index.ADD_AT: lambda x, value, *indices: _write(x, value, "add", lambda numbers: TAKE(numbers, *indices)),
    index.PUT: _put,
    OVERLAP_ADD: _overlap_add,
    shape.DIAGONAL: _diagonal,
    STRIDED: _strided,
    REQUIRE: _require,
    scan.ARGSORT: lambda x, descending: scan.TOP(x, k=x.shape[-1], descending=descending),
    basic.NE: lambda a, b: ~(a == b),
    basic.ISFINITE: lambda x: x.abs() < math.inf if x.is_floating_point() else x == x,
    basic.SIGN: lambda x: ((x > 0).int() - (x < 0).int()).to(x.dtype),
    basic.TRUNC: lambda x: where(x < 0, x.ceil(), x.floor()),
    basic.REMAINDER: _remainder,
    basic.FLOOR_DIVIDE: _floor_divide,
    basic.NAN_TO_NUM: _nan_to_num,
    functions.EXPM1: lambda x: (x / 2).tanh() * (x.exp() + 1),  # which, unlike exp(x) - 1, is accurate near 0
    functions.LOG1P: _log1p,
    functions.LOG2: lambda x: x.log() / math.log(2),
    functions.LOG10: lambda x: x.log() / math.log(10),
    functions.ATAN2: _atan2,
}
