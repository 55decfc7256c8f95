"""Which elements of an op's inputs go into which elements of its result.

The ops' own forwards and rules answer that, when they are run on marks in place of numbers.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from ..engine.graph import Array
from ..engine.op import Kind
from ..engine.primitives import sum_to, unreduce
from ..ops.convolution import CONV, CONV_TRANSPOSE
from ..ops.products import LINEAR
from ..recording.revisions import rebuilt
from ..recording.trace import Entry

Index: TypeAlias = tuple[int, ...]
Marks: TypeAlias = Any  # an array of bools


def first(marks: Marks) -> Index:
    return tuple([int(i) for i in np.unravel_index(np.argmax(marks), np.shape(marks))])


def only(index: Index, value: Entry) -> Marks:
    marks = np.zeros(value.shape, bool)
    marks[index] = True
    return marks


def is_product(value: Entry) -> bool:
    """Whether the op multiplies its first two inputs, and perhaps adds a third."""
    return value.op is not None and (value.op.kind is Kind.BILINEAR or value.op in (LINEAR, CONV, CONV_TRANSPOSE))


def _moves_elements(value: Entry, position: int) -> bool:
    """Whether the op is linear in this input, or selects from it. Marks then pass through as numbers do."""
    op = value.op
    assert op is not None
    differentiable = op.joint_rule or (position < len(op.rules) and op.rules[position])
    linear = op.kind is Kind.LINEAR or is_product(value) or op.selects or op.routes
    return bool(linear and differentiable and value.stored_args[position].dtype.kind == "f")


def _ones(value: Entry) -> list[Array]:
    """The operands with 1 for every float. Indices and conditions stay."""
    return [np.ones(arg.shape, np.float32) if arg.dtype.kind == "f" else rebuilt(arg) for arg in value.stored_args]


def feeding(value: Entry, position: int, marks: Marks) -> Marks:
    """The elements of an input that go into the marked elements of the result."""
    op, shape = value.op, value.stored_args[position].shape
    assert op is not None
    weights = np.asarray(marks, np.float32)
    if _moves_elements(value, position):
        rule: Any = op.joint_rule or op.rules[position]
        values = (value.data, *value.args) if op.routes else (weights, *_ones(value))  # a route depends on the numbers
        part = rule(weights, *values, **value.options)
        weights = part[position] if op.joint_rule else part
    elif op.kind is Kind.ROWWISE:
        weights = weights.sum(value.options["dims"], keepdims=True)
    elif op.kind is Kind.REDUCTION:
        weights = unreduce(weights, shape, value.options["dims"])
    elif op.kind is not Kind.ELEMENTWISE:
        return np.full(shape, np.any(marks))
    return sum_to(weights, shape) != 0


def fed(value: Entry, position: int, marks: Marks) -> Marks:
    """The elements of the result that the marked elements of an input go into."""
    op = value.op
    assert op is not None
    if op.kind is Kind.ELEMENTWISE:
        return np.broadcast_to(marks, value.shape)
    if _moves_elements(value, position):
        args = _ones(value)
        args[position] = np.where(marks, np.float32(np.nan), np.float32(1))  # NaN stains all that it touches
        with np.errstate(all="ignore"):
            return np.isnan(op.forward(*args, **value.options))
    if op.kind in (Kind.ROWWISE, Kind.REDUCTION):
        rows = np.any(marks, value.options["dims"], keepdims=True)
        return np.broadcast_to(rows, value.shape) if op.kind is Kind.ROWWISE else np.reshape(rows, value.shape)
    return np.full(value.shape, np.any(marks))
