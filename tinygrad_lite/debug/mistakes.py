"""Mistakes that the shape of the graph gives away, whatever the numbers."""

from __future__ import annotations

import numpy as np

from ..engine.op import Kind, Op
from ..engine.primitives import CAST, CLONE, SUM
from ..nn.classification import CROSS_ENTROPY
from ..nn.losses import BINARY_CROSS_ENTROPY_WITH_LOGITS
from ..ops.elementwise import MUL, NEG
from ..ops.functions import EXP, SIGMOID
from ..ops.reduce import LOG_SOFTMAX, LOGSUMEXP, MEAN, SOFTMAX
from ..recording.trace import Entry, EntryRole
from ..viz.figures import number
from .report import Report, context_of
from .scene import Scene, base_of, op_meant

# For each op that makes probabilities, the ops that take logits and so should never be given its result.
TAKE_LOGITS: dict[Op, tuple[Op, ...]] = {
    SOFTMAX: (SOFTMAX, LOG_SOFTMAX, LOGSUMEXP, EXP, CROSS_ENTROPY, SIGMOID, BINARY_CROSS_ENTROPY_WITH_LOGITS),
    SIGMOID: (CROSS_ENTROPY, LOG_SOFTMAX, SIGMOID, BINARY_CROSS_ENTROPY_WITH_LOGITS),
}


def double_softmax(scene: Scene) -> Report | None:
    """Probabilities that go into a function of logits."""
    for first in scene.trace.values:
        if (kind := op_meant(first)) in TAKE_LOGITS and first.node and (second := _takes_as_logits(scene, first, kind)):
            assert first.op is not None and second.op is not None
            scene.name_values()
            name = next((group.title for group in second.path if group.library), second.op.name)
            low, high = (number(float(end(first.data))) for end in (np.min, np.max))
            details = [
                *context_of(first),
                f"{first.name or 'it'} lies in [{low}, {high}], so the model can never be confident",
                f"{name} takes it for logits" + (f" at {second.line}" if second.line else ""),
            ]
            summary = f"The result of {kind.name} goes into {name}, which turns it into probabilities again."
            fix = f"give {name} the logits themselves, and use {kind.name} only where you need probabilities"
            return Report("double softmax", summary, first.op.name, first.line, details, fix, scene.layer_of(first))
    return None


def _takes_as_logits(scene: Scene, probabilities: Entry, kind: Op) -> Entry | None:
    waiting = [probabilities]
    while waiting:
        for user, position in scene.users[waiting.pop()]:
            if user.op in TAKE_LOGITS[kind] and position == 0:
                return user
            if _hands_on(user, position):
                waiting.append(user)
    return None


def _hands_on(value: Entry, position: int) -> bool:
    """Whether the op only moves, picks or drops elements of this input."""
    op = value.op
    assert op is not None
    dropout = op is MUL and value.inputs[1 - position].role is EntryRole.MASK
    return dropout or op in (CAST, CLONE, NEG) or op.is_view or op.selects or op.adds_back is not None


def broadcast(scene: Scene) -> Report | None:
    """Shapes such as (32, 1) and (32,) that were meant to pair off, and whose table of all pairs is only summed.

    Pairs on purpose look different: the axis is added just before, the table meets another full table, as the
    squares in a distance meet the products, or it is searched for a minimum or multiplied by a matrix.
    """
    tables: dict[Entry, Entry] = {}  # each value that is made of accidental pairs alone, and where they began
    for value in scene.trace.values:
        if value.op is None:
            continue
        full = [operand for operand in value.inputs if operand.size == value.size]
        if value.op.kind is Kind.ELEMENTWISE and _pairs_by_accident(value):
            tables[value] = value
        elif (value.op.kind is Kind.ELEMENTWISE or value.op.is_view) and full and all(v in tables for v in full):
            tables[value] = tables[full[0]]
    used_as_table = {
        start
        for value, start in tables.items()
        if any(user not in tables and not _sums(user) for user, _ in scene.users[value])
    }
    for value, start in tables.items():
        summed = value is scene.trace.root or any(_sums(user) for user, _ in scene.users[value])
        if summed and value.node is not None and start not in used_as_table:
            return _broadcast_report(scene, start)
    return None


def _sums(value: Entry) -> bool:
    assert value.op is not None
    return value.op in (SUM, MEAN) or (value.op.kind is Kind.REDUCTION and value.size == 1)


def _column_and_row(value: Entry) -> list[Entry]:
    return sorted((v for v in value.inputs if v.role is not EntryRole.NUMBER), key=lambda operand: -len(operand.shape))


def _pairs_by_accident(value: Entry) -> bool:
    operands = _column_and_row(value)
    if len(operands) != 2:
        return False
    column, row = operands
    alike = [size for size in column.shape if size != 1] == [size for size in row.shape if size != 1]
    if not alike or len(column.shape) == len(row.shape) or value.size <= column.size:
        return False
    if base_of(column) is base_of(row):
        return False
    # `x[:, None] - y` asks for pairs. But a target's extra axis may have been added long before, for another loss.
    given_an_axis = column.op is not None and column.op.is_view and len(column.inputs[0].shape) < len(column.shape)
    return not given_an_axis or (column.node is None and row.node is not None)


def _called(scene: Scene, value: Entry) -> str:
    return value.name or (f"what comes from {layer}" if (layer := scene.layer_of(value)) else "the other")


def _broadcast_report(scene: Scene, value: Entry) -> Report:
    assert value.op is not None
    scene.name_values()
    column, row = _column_and_row(value)
    summary = (
        f"{value.op.name} broadcasts {column.shape} against {row.shape} to {value.shape}, "
        "so every sample is paired with every other."
    )
    details = [
        *context_of(value),
        f"{_called(scene, column)} has shape {column.shape}, and {_called(scene, row)} has {row.shape}",
        f"the loss adds up {value.size:,} pairs in place of {column.size:,}",
    ]
    fix = "give both the same shape, with .squeeze(-1) or .view_as(). If you do want all pairs, give each a new axis"
    return Report("broadcast", summary, value.op.name, value.line, details, fix, scene.layer_of(value))
