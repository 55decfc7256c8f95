"""Mixed samples: one sample's output depends on another's input.

The recorded ops run twice more, once with the batch's last sample changed and once with all the others changed.
An element that changes both times depends on two samples. None of the user's code runs, and the masks stay the same.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..engine.graph import Array
from ..engine.op import Kind
from ..engine.primitives import RESHAPE, SUM
from ..nn import Linear
from ..nn.standardize import BATCH_NORM
from ..ops.elementwise import DIV, MUL, SUB
from ..ops.reduce import LOG_SOFTMAX, MEAN, SOFTMAX
from ..recording.trace import Entry, Group, Trace, users_of
from ..viz.elements import Marks
from ..viz.figures import percent
from .report import Report, context_of, expression_of
from .scene import Scene


class Spread(NamedTuple):
    """What the two changes did to one value."""

    arrays: Sequence[Array]
    last: Marks  # the elements that depend on the last sample
    others: Marks
    scattered: Entry | None  # the reshape that tore the samples apart, if one did
    mixer: Entry | None  # the op in which two samples first met
    in_pairs: bool  # whether they met as two operands


def mixed_samples(trace: Trace, given: Sequence[Entry], results: Sequence[Entry]) -> Report | None:
    """For a call of a model. The batch is the first tensor that it was given, with the samples along axis 0 or 1."""
    if not given or not results or given[0].shape[:1] == (1,):
        return None
    batch, output = given[0], next((value for value in results if value.size > 1), results[0])
    if output.size == 1:  # it returns only its loss
        before = trace.everything[: trace.everything.index(output)]
        output = next((value for value in reversed(before) if value.node and value.op and value.size > 1), output)
    while batch.op is not None and batch.op.is_view and batch.size == batch.inputs[0].size:
        if len(batch.shape) != len(batch.inputs[0].shape):
            break
        batch = batch.inputs[0]
    found = None
    for axis, count in enumerate(batch.shape[:2]):
        flattened = len(batch.shape) > 1 and output.shape[:1] == (batch.shape[0] * batch.shape[1],)
        if count < 2 or not (count in output.shape or flattened):
            continue
        spread = _follow(trace, batch, axis, output)
        if spread is not None and spread.mixer is not None:
            found = found or (axis, spread)
            continue
        # The samples may lie along axis 1. If both axes fit, we believe that only of layers that take time first.
        apart = spread is not None and spread.last.any() and spread.others.any()
        if found is None or (apart and (count != batch.shape[0] or len(batch.shape) < 3 or _layers_of(found[1]))):
            return None
    return _report(batch, output, *found) if found and _by_accident(found[1], batch) else None


def mixed_outside_a_model(scene: Scene) -> Report | None:
    """In a softmax of the last layer's table of scores, and in plain functions of tensors."""
    layers = [value for value, parameter in scene.uses if len(parameter.shape) > 1]
    if not layers:
        return None
    scores = scene.uses[-1][0]
    data = [value for value in layers[0].inputs if not (scene.cast.models or value.node) and value.dtype.kind == "f"]
    hidden = [value for value in layers[-1].inputs if value not in scene.parameters and len(value.shape) == 2]
    shares = [user for user, _ in scene.users[scores] if user.op in (SOFTMAX, LOG_SOFTMAX) and 1 not in user.shape]
    return mixed_samples(scene.trace, data, [scores]) or mixed_samples(scene.trace, hidden, shares)


def _follow(trace: Trace, batch: Entry, axis: int, output: Entry) -> Spread | None:
    data = np.asarray(batch.data)
    last = np.arange(data.shape[axis]).reshape(-1, *[1] * (data.ndim - axis - 1)) == data.shape[axis] - 1
    last = np.broadcast_to(last, data.shape)
    arrays = np.where(last, data.take([0], axis), data), np.where(last, data, data.take([-1], axis))
    spreads = {batch: Spread(arrays, last, ~last, None, None, False)}
    waiting = Counter(operand for value in trace.everything for operand in value.inputs)
    statistics = _sizes_of_statistics(trace)
    for value in trace.everything:
        if value.op is not None and any(operand in spreads for operand in value.inputs):
            try:
                spread = _through(value, spreads)
            except Exception:  # the new numbers do not fit, say because a shape depends on them
                return None
            is_statistic = value.op in (SUM, MEAN) or value.op.kind is Kind.REDUCTION
            if not (spread.mixer is value and (value.size == 1 or is_statistic and value.size in statistics)):
                spreads[value] = spread
        if value is output:
            break
        for operand in value.inputs:
            waiting[operand] -= 1
            if not waiting[operand]:
                spreads.pop(operand, None)
    return spreads.get(output)


@np.errstate(all="ignore")
def _through(value: Entry, spreads: dict[Entry, Spread]) -> Spread:
    op, given = value.op, [spreads[operand] for operand in value.inputs if operand in spreads]
    assert op is not None
    arrays = []
    for which, changed in enumerate((given[0].last, given[0].others)):
        pairs = zip(value.inputs, value.args, strict=True)
        args = [spreads[operand].arrays[which] if operand in spreads else arg for operand, arg in pairs]
        result = np.asarray(op.forward(*args, **value.options)).reshape(value.shape)
        # A batch norm mixes on purpose, so only what a sample does to its own result counts.
        arrays.append(np.where(changed, result, value.data) if op is BATCH_NORM else result)
    if op.kind is Kind.ELEMENTWISE and len(given) == 1 and given[0].last.shape == value.shape:
        return given[0]._replace(arrays=arrays)  # no samples can meet here
    last, others = _changes(arrays, np.asarray(value.data))
    scattered = next((spread.scattered for spread in given if spread.scattered), None)
    if scattered is None and op is RESHAPE and _scatters(value):
        scattered = value
    if not (last & others).any():
        return Spread(arrays, last, others, scattered, None, False)
    earlier = next((spread for spread in given if spread.mixer), None)
    if earlier is not None:
        return earlier._replace(arrays=arrays, last=last, others=others)
    return Spread(arrays, last, others, scattered, value, len(given) > 1)


def _changes(arrays: Sequence[Array], old: Array) -> list[Marks]:
    if old.dtype.kind != "f":
        return [new != old for new in arrays]
    largest = max(old.max(initial=0), -old.min(initial=0))
    if not np.isfinite(largest):
        largest = np.abs(old[np.isfinite(old)]).max(initial=0)
    # The same numbers in another memory layout may be added up in another order.
    return [np.abs(new - old) > 300 * np.finfo(old.dtype).eps * largest for new in arrays]


def _scatters(reshape: Entry) -> bool:
    """Whether a reshape stands where a transpose was needed: it does more than to split axes or to join them."""
    before, after = (set(np.cumprod((1, *value.shape)).tolist()) for value in (reshape.inputs[0], reshape))
    first, second = min(before - {1}, default=1), min(after - {1}, default=1)
    return not (first in after or second in before)


def _sizes_of_statistics(trace: Trace) -> set[int]:
    """The sizes of the means in each `(x - mean) / deviation`. Over the batch, that is a batch norm written out."""
    users, sizes = users_of(trace.everything), set()

    def products(value: Entry) -> list[Entry]:
        return [user for user, _ in users[value] if user.op in (MUL, DIV)]

    for value in trace.everything:
        if value.op is SUB and (size := value.inputs[1].size) < value.size:
            scaled = products(value) + [later for product in products(value) for later in products(product)]
            if any(operand.size == size for product in scaled for operand in product.inputs):
                sizes.add(size)
    return sizes


def _layers_of(spread: Spread) -> list[Group]:
    """The library's layers with weights in which the samples met."""
    path = spread.mixer.path if spread.mixer else ()
    return [group for group in path if group.is_our_layer and any(True for _ in group.module.parameters(False))]


def _by_accident(spread: Spread, batch: Entry) -> bool:
    """Graphs and pairwise scores mix rows on purpose, with products and indices. So does a lone sequence."""
    mixer = spread.mixer
    assert mixer is not None and mixer.op is not None
    if spread.scattered is not None:
        return True
    if batch.shape[1:2] == (1,) and len(batch.shape) < 4:  # it may be one sequence, with time first
        return False
    if (layers := _layers_of(spread)) and layers[-1].passed:
        shape = layers[-1].passed[0].shape
        if len(shape) > 2 or isinstance(layers[-1].module, Linear):  # which would have a weight for each sample
            return bool(min(shape[:2]) > 1)
    return len(mixer.inputs) == 1 or mixer.op.kind in (Kind.ROWWISE, Kind.REDUCTION)


def _report(batch: Entry, output: Entry, axis: int, spread: Spread) -> Report:
    mixer, culprit = spread.mixer, spread.scattered or spread.mixer
    assert mixer is not None and mixer.op is not None and culprit is not None and culprit.op is not None
    layer = next((group.name for value in (culprit, mixer) for group in value.path[::-1] if group.name), None)
    details = [
        *context_of(culprit),
        f"of the {batch.shape[axis]} samples along dim {axis} of {batch.shape}, the last alone changes "
        f"{percent(spread.last.mean())} of the output, {output.shape}",
    ]
    if culprit is mixer:
        shape = mixer.inputs[0].shape
        why = f"{mixer.op.name} runs across the samples"
        details.append(f"they meet in {expression_of(mixer, 0)}, whose operand has shape {shape}")
        fix = "check dim. Recurrent and attention layers take (time, batch, features), unless batch_first=True"
    else:
        why = f"a reshape from {culprit.inputs[0].shape} to {culprit.shape} tears the samples apart"
        details.append(f"they meet in {mixer.op.name}" + (f" at {mixer.line}" if mixer.line else ""))
        fix = "reshape and view keep the elements in their order; swap axes with transpose or permute"
    summary = f"One sample's output depends on another's input: {why}."
    return Report("mixed samples", summary, culprit.op.name, culprit.line, details, fix, layer)
