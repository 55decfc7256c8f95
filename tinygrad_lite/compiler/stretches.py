"""Recurrent layers on sequences of any length.

A recording unrolls time, so each length would need its own. Where lengths vary, a layer runs instead as stretches of a
few fixed lengths, each starting from the state that the last one left. Those recordings serve every sequence.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..engine.op import Op
from ..engine.state import is_grad_enabled
from ..engine.tensor import Tensor
from ..nn.recurrent import at_time, last_state, over_time
from ..ops.shape import cat

LENGTHS = (16, 4)  # the few steps that are left over run eagerly
RUN_LAYER: Callable[..., Tensor] = over_time.__wrapped__  # type: ignore[attr-defined]


def _cuts(steps: int) -> list[slice]:
    cuts, start = [], 0
    while start < steps:
        length = next((length for length in LENGTHS if start + length <= steps), steps - start)
        cuts.append(slice(start, start := start + length))
    return cuts


def _may_spoil_gradients(steps: Tensor) -> bool:
    """A stretch uses all of the state before it, so padding with NaN would count even if it is left out later."""
    return is_grad_enabled() and not np.isfinite(steps._data).all()


def in_stretches(as_piece: Callable[..., Tensor], op: Op, reverse: bool, steps: Tensor, *inputs: Tensor) -> Tensor:
    """`over_time(op, reverse, steps, *inputs)`. `as_piece` is `Pieces.call`."""
    if len(steps) < min(LENGTHS) or not isinstance(steps, Tensor) or _may_spoil_gradients(steps):
        return RUN_LAYER(op, reverse, steps, *inputs)
    order, parts = -1 if reverse else 1, []
    for cut in _cuts(len(steps))[::order]:
        length, args = cut.stop - cut.start, (op, reverse, at_time(steps, cut), *inputs)
        kind = op, reverse, length, steps.shape[-1]
        out = as_piece(RUN_LAYER, args, {}, kind) if length in LENGTHS else RUN_LAYER(*args)
        state = last_state(out, length, reverse)
        parts.append(out if len(out) == length else at_time(out, slice(length)))
        inputs = (*state, *inputs[len(state) :])
    return cat([*parts[::order], *[c[None] for c in state[1:]]])
