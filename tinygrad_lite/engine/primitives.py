"""The ops that the engine itself needs, to add up gradients, undo broadcasting and follow writes.

All the others are in `ops/`. Dimensions are counted from the end (-1 is the last), so that an op means the
same when `vmap` puts a batch dimension in front.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .graph import Array
from .op import Kind, Op, Operand, Options, Shape, Value
from .sums import total

Steps: TypeAlias = tuple[tuple[Op, Options], ...]  # view ops that lead from a tensor to a part of it


def _unchanged(g: Value, *values: Value, **options: Any) -> Value:
    return g


def compact(x: Array) -> Array:
    """The array itself or, if it is a window that would keep much more memory alive, a copy."""
    base = x.base
    if base is None:
        return x
    while (further := getattr(base, "base", None)) is not None:
        base = further
    return x.copy() if getattr(base, "nbytes", 0) > 1.25 * x.nbytes else x


CONSTANT = Op("constant", lambda value: value.view())
DETACH = Op("detach", compact, (), Kind.ELEMENTWISE, scalar="{0}")
# Arrays are copied only when one is written to, so a clone can start out with the same one.
CLONE = Op("clone", compact, (_unchanged,), Kind.ELEMENTWISE, scalar="{0}", reads_values=False)

ADD = Op(
    "add",
    operator.add,
    (lambda g, out, a, b: g, lambda g, out, a, b: g),
    Kind.ELEMENTWISE,
    formula="{0} + {1}",
    scalar="{0} + {1}",
    widens=True,
    reads_values=False,
)

CAST: Op = Op(
    "cast",
    lambda x, dtype: x.astype(dtype),
    (lambda g, out, x, dtype: CAST(g, dtype=x.dtype),),
    Kind.ELEMENTWISE,
    scalar="{0}",
    reads_values=False,
)

_BITS = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}


def _keep(x: Array, condition: Array) -> Array:
    if x.ndim == 0 == condition.ndim:  # on one number, a NumPy function costs far more than the work
        return x if condition else x.dtype.type(0)
    # `x * condition` would turn inf into NaN, and np.where stalls on a condition that it cannot predict.
    # Multiplying the bits as integers has neither fault.
    bits = x.view(_BITS[x.itemsize])
    if condition.ndim > 2 and condition.shape == np.broadcast_shapes(x.shape, condition.shape):
        # The condition has the forward pass's layout in memory, which the rest of the backward pass should get too.
        return np.multiply(bits, condition, out=np.empty_like(condition, bits.dtype)).view(x.dtype)
    return np.multiply(bits, condition).view(x.dtype)


# x where the condition holds, and exactly 0 elsewhere, whatever x is there.
KEEP: Op = Op(
    "keep",
    _keep,
    (lambda g, out, x, condition: KEEP(g, condition), None),
    Kind.ELEMENTWISE,
    formula="where({1}, {0}, 0)",
    scalar="{0} if {1} else zero",
    promotes=(0, 1),
    selects=True,
)


def with_rank(batch: Value, rank: int) -> Value:
    """Insert 1s behind the batch dimension, where broadcasting would put them for a single example."""
    ones = (1,) * (rank - batch.ndim)
    return RESHAPE(batch, shape=(batch.shape[0], *ones, *batch.shape[1:])) if ones else batch


def _batch_shape(op: Op, size: int, x: Value, shape: Shape) -> Value:
    return op(with_rank(x, len(shape) + 1) if op is EXPAND else x, shape=(size, *shape))


RESHAPE: Op = Op(
    "reshape",
    lambda x, shape: x.reshape(shape),
    (lambda g, out, x, shape: RESHAPE(g, shape=x.shape),),
    Kind.LINEAR,
    reads_values=False,
    is_view=True,
    batch=_batch_shape,
)


def _expand(x: Array, shape: Shape) -> Array:
    if x.ndim == 0:  # every backward pass from a sum or a mean starts here, and this is much quicker
        return np.ndarray(shape, x.dtype, x.tobytes(), strides=(0,) * len(shape))
    return np.broadcast_to(x, shape)


# Broadcasting. Its rule has nothing to do, because the engine sums every gradient to its input's shape.
EXPAND = Op("expand", _expand, (_unchanged,), Kind.LINEAR, reads_values=False, is_view=True, batch=_batch_shape)

FULL = Op(
    "full",
    lambda value, shape: np.full(shape, value),
    scalar="{0}",
    batch=lambda op, size, value, shape: DETACH(EXPAND(with_rank(value, len(shape) + 1), shape=(size, *shape))),
)


def unreduce(g: Value, shape: Shape, dims: Shape) -> Value:
    """The result of a reduction, with a 1 for each reduced dimension, so that it broadcasts to `shape`."""
    kept = list(shape)
    for dim in dims:
        kept[dim] = 1
    return g if g.ndim in (0, len(shape)) else RESHAPE(g, shape=tuple(kept))


SUM = Op(
    "sum",
    total,
    (lambda g, out, x, dims, keepdim: EXPAND(unreduce(g, x.shape, dims), shape=x.shape),),
    Kind.LINEAR,
    scalar="{total} + {0}",
    reads_values=False,
)


def sum_to(g: Value, shape: Shape) -> Value:
    """Undo broadcasting: an element that was used many times gets the sum of its copies' gradients."""
    if (extra := g.ndim - len(shape)) > 0:
        if 1 in shape and type(g) is np.ndarray:  # the same as below, in one pass
            return sum_to(g, (1,) * extra + shape).reshape(shape)
        g = SUM(g, dims=tuple(range(-g.ndim, -len(shape))), keepdim=False)
    if g.shape == shape:
        return g
    stretched = tuple([dim for dim in range(-g.ndim, 0) if shape[dim] == 1 and g.shape[dim] != 1])
    g = SUM(g, dims=stretched, keepdim=True) if stretched else g
    return g if g.shape == shape else EXPAND(g, shape=shape)


def follow(x: Value, steps: Steps) -> Value:
    """The part of `x` that the view ops lead to."""
    for op, options in steps:
        x = op(x, **options)
    return x


def on_a_copy(update: Callable[..., None]) -> Callable[..., Array]:
    """The forward of an op that is defined by what it does in place."""

    def forward(x: Array, *args: Array, **options: Any) -> Array:
        out = np.array(x, order="C")
        update(out, *args, **options)
        return out

    return forward


def zeros(shape: Shape, like: Value) -> Value:
    """Zeros that take no memory, of the same dtype and sort (array, Tensor or symbol) as `like`."""
    zero = like.dtype.type(0)
    return like._apply(EXPAND, (zero,), {"shape": shape}) if isinstance(like, Operand) else _expand(zero, shape)


def _assign(x: Array, value: Array, steps: Steps) -> None:
    follow(x, steps)[...] = value


def batch_steps(steps: Steps, x: Value) -> tuple[Steps, int]:
    """The same steps for a batch `x`, and the rank of the part that they lead to."""
    batched: list[tuple[Op, Options]] = []
    for step, options in steps:  # ask each view op which options it would use
        assert step.batch is not None
        step.batch(lambda _, step=step, **changed: batched.append((step, changed)), x.shape[0], x, **options)
    return tuple(batched), follow(np.empty(x.shape, bool), tuple(batched)).ndim


def _batch_part(op: Op, size: int, x: Value, value: Value, steps: Steps) -> Value:
    steps, rank = batch_steps(steps, x)
    return op(x, with_rank(value, rank), steps=steps)


# x with one part replaced. The old values of that part no longer matter, so their gradient is 0.
ASSIGN: Op = Op(
    "assign",
    on_a_copy(_assign),
    (
        lambda g, out, x, value, steps: ASSIGN(g, g.dtype.type(0), steps=steps),
        lambda g, out, x, value, steps: follow(g, steps),
    ),
    Kind.LINEAR,
    reads_values=False,
    selects=True,
    update=_assign,
    batch=_batch_part,
)
