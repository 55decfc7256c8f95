"""The `ctx` that a Function's forward fills for its backward."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..engine.tensor import Tensor
from ..tree import leaves, tree_map


class Context:
    """What `forward` leaves for `backward`: saved tensors, and any attributes."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self._constant_outputs: tuple[Tensor, ...] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `backward`, which finds them in `saved_tensors`."""
        self.saved_tensors = tensors

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        """Say that these outputs have no gradient."""
        self._constant_outputs = outputs


@dataclass(frozen=True)
class Slot:
    """Where a tensor was, and its position in a list."""

    position: int


def is_among(value: object, others: Sequence[object]) -> bool:
    return any(value is other for other in others)


class Saved:
    """A context with its tensors taken out.

    They become inputs of the node, like any op's. So later writes cannot reach them, `backward()` releases
    them, and they come back in the graph when the backward pass is itself differentiated.
    """

    def __init__(self, ctx: Context, args: Sequence[Any], tensors: list[Tensor]) -> None:
        """Each saved tensor that is not yet in `tensors` is added to it."""

        def take_out(value: Any) -> Any:
            if isinstance(value, np.ndarray):
                return value.copy()  # its owner may write to it before the backward pass
            if not isinstance(value, Tensor):
                return value
            if not is_among(value, tensors):
                tensors.append(value)
            return Slot(next(position for position, other in enumerate(tensors) if other is value))

        attributes = vars(ctx) | {"_constant_outputs": ()}
        self.attributes = tree_map(take_out, attributes)
        self.has_own_numbers = any(
            isinstance(value, np.ndarray | np.floating | float) and not is_among(value, args)
            for value in leaves(attributes)
        )

    def restored(self, tensors: Sequence[Tensor]) -> Context:
        ctx = Context(())
        vars(ctx).update(tree_map(lambda x: tensors[x.position] if isinstance(x, Slot) else x, self.attributes))
        return ctx
