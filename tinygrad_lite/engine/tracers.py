"""Tracers see every op as it runs. `vmap`, `compile`, the export and the pictures are tracers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from .dispatch import evaluate
from .dtypes import DType
from .graph import Array
from .op import Op, Options
from .primitives import CONSTANT
from .promotion import copy_in
from .state import local
from .tensor import Tensor


def evaluate_apart(op: Op, inputs: Sequence[Tensor], options: Options) -> Tensor:
    """Run an op unseen by any tracer. The result is an array object of its own, even if it has an input's values."""
    result = evaluate(op, inputs, options)
    out = result._data
    if result._node is not None:
        result._node.kept = None  # the tracer has not seen how that was computed
    if type(out) is not np.ndarray or id(out) in [id(tensor._shown) for tensor in inputs]:
        result._data = np.asarray(out).view()
        if result._node is not None and result._node.out is out:
            result._node.out = result._data
    return result


class Tracer:
    """Sees every op that runs inside `with tracer.active():`.

    While one is active, every result is an array object of its own and no array is changed in place,
    so a tracer can tell values apart by their identity.
    """

    outer: Tracer | None = None

    @contextmanager
    def active(self) -> Iterator[None]:
        self.outer = local.state.tracer
        with tracing(self):
            yield

    def apply(self, op: Op, inputs: Sequence[Tensor], options: Options) -> Tensor:
        if self.outer is None:
            return evaluate_apart(op, inputs, options)
        with tracing(self.outer):
            return self.outer.apply(op, inputs, options)

    def import_data(self, data: Any, dtype: DType | None) -> Tensor:
        if self.outer is not None and isinstance(data, np.ndarray):
            with tracing(self.outer):
                return self.outer.import_data(data, dtype)
        return self.apply(CONSTANT, (), {"value": copy_in(data, dtype)})

    def reveal(self, data: Array, how: str) -> None:
        """Python is about to read these values."""

    def write(self, target: Tensor, inputs: Sequence[Tensor]) -> None:
        """Something made from `inputs` is about to be written into `target`."""


@contextmanager
def tracing(tracer: Tracer | None) -> Iterator[None]:
    state = local.state
    before, state.tracer = state.tracer, tracer
    try:
        yield
    finally:
        state.tracer = before
