"""`vmap`: write a function for one example, and run it on a whole batch at once.

The function runs once, on the first example. Each time it applies an op to a value that differs between
examples, a tracer applies that op to the whole batch as well. The example supplies the shapes (and the graph,
if the function differentiates), and the batch supplies the results.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..engine.dispatch import apply
from ..engine.errors import ShapeError
from ..engine.graph import Array
from ..engine.identity import ArrayMap
from ..engine.op import Kind, Op, Options
from ..engine.primitives import DETACH, EXPAND, SUM, with_rank
from ..engine.state import enable_grad, is_grad_enabled, local
from ..engine.tensor import Tensor
from ..engine.tracers import Tracer, evaluate_apart, tracing
from ..engine.writes import write
from ..ops.index import positions
from ..ops.random import KEY
from ..ops.shape import SLICE
from ..tree import leaves, tree_map


class Batching(Tracer):
    def __init__(self, size: int, randomness: str) -> None:
        self.size, self.randomness = size, randomness
        self.batches: ArrayMap[Tensor] = ArrayMap()  # from an example's values to the whole batch
        self.made_here: ArrayMap[bool] = ArrayMap()

    def example_of(self, batch: Tensor) -> Tensor:
        with enable_grad():
            if self.size:
                example = evaluate_apart(SLICE, (batch,), {"key": (0, ...)})
            else:
                example = evaluate_apart(SUM, (batch,), {"dims": (-batch.ndim,), "keepdim": False})
        self.batches[example._data] = batch
        return example

    def repeated(self, tensor: Tensor) -> Tensor:
        return apply(EXPAND, tensor, shape=(self.size, *tensor.shape))

    def apply(self, op: Op, inputs: Sequence[Tensor], options: Options) -> Tensor:
        batches = [self.batches.get(tensor._data) for tensor in inputs]
        if op.kind is Kind.RANDOM:
            batches[0] = self.keys(op, inputs[0], batches[0])
        if all(batch is None for batch in batches):
            result = super().apply(op, inputs, options)
            self.made_here[result._data] = True
            return result
        if op.dynamic_shape:
            raise ShapeError(f"vmap: the shape of {op.name} (or of a mask index) differs between examples; use where")
        whole = all(batch is None for batch in batches[op.samples :]) if op.samples else op.batch is not None
        if op.composed and op.kind is Kind.OTHER and not whole:
            return op.forward(*inputs, **options)  # type: ignore[no-any-return]
        state = local.state
        before, state.tracer = state.tracer, self.outer  # `with tracing(...)`, which would take as long as a small op
        try:
            batch = self.apply_to_batch(op, inputs, batches, options)
        finally:
            state.tracer = before
        example = evaluate_apart(op, inputs, options)
        self.batches[example._data] = batch
        return example

    def apply_to_batch(
        self, op: Op, inputs: Sequence[Tensor], batches: Sequence[Tensor | None], options: Options
    ) -> Tensor:
        pairs = list(zip(inputs, batches, strict=True))
        if op.batch is not None or op.samples:
            count = op.samples or len(inputs)
            full = [*[self.repeated(x) if batch is None else batch for x, batch in pairs[:count]], *inputs[count:]]
            return apply(op, *full, **options) if op.batch is None else op.batch(op, self.size, *full, **options)
        # Any other op counts dimensions from the end and broadcasts, so it is enough to line the batches up.
        rank = 1 + max([tensor.ndim for tensor in inputs])
        return apply(op, *[tensor if batch is None else with_rank(batch, rank) for tensor, batch in pairs], **options)

    def keys(self, op: Op, key: Tensor, batch: Tensor | None) -> Tensor | None:
        """A key for each example, or None if they share one."""
        if self.randomness == "error":
            raise RuntimeError(
                "vmap: the function draws random numbers (dropout does too). Say whether the examples get "
                "randomness='different' or randomness='same', or call .eval() on the model"
            )
        if self.randomness == "same":
            return batch
        with tracing(self.outer):
            base = self.repeated(key) if batch is None else batch
            return apply(KEY, base + with_rank(positions(self.size), base.ndim))

    def reveal(self, data: Array, how: str) -> None:
        if self.batches.get(data) is not None:
            raise RuntimeError(
                f"vmap: {how} reads a value that differs between examples; use where or other tensor ops"
            )

    def write(self, target: Tensor, inputs: Sequence[Tensor]) -> None:
        whole = target._data if target._storage is None else target._storage.data
        batch = self.batches.get(whole)
        if batch is not None and batch.requires_grad and not (is_grad_enabled() and target.requires_grad):
            raise RuntimeError(
                "vmap: a write under no_grad or through .data would cut the batch from its graph; "
                "write x = x + (new - x).detach()"
            )
        shared = batch is None and not self.made_here.get(whole)
        if shared and any(self.batches.get(tensor._data) is not None for tensor in inputs):
            raise RuntimeError(
                "vmap: cannot write a value for each example into one tensor from outside (as batch norm in "
                "training does, or .backward()). Return the value; for gradients use func.grad"
            )

    def result_for(self, example: Any, dim: int | None) -> Any:
        if not isinstance(example, Tensor):
            return example
        batch = self.batches.get(example._data)
        if dim is None:
            if batch is not None:
                raise ValueError("vmap: out_dims is None for a result that differs between examples")
            return example
        if batch is None:
            batch = self.repeated(example)
        elif batch.requires_grad and not example.requires_grad:
            batch = apply(DETACH, batch)
        return batch.movedim(0, dim) if dim else batch


def _batch_first(argument: Any, dim: int | None) -> Any:
    if dim is None:
        return None
    if not isinstance(argument, Tensor) or argument.ndim == 0:
        what = "a 0-d tensor" if isinstance(argument, Tensor) else type(argument).__name__
        raise ValueError(f"vmap cannot map over {what}; give that argument None in in_dims")
    return argument.movedim(dim, 0)


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """`func` applied to each slice of its arguments along `in_dims`, with the results stacked along `out_dims`.

    None in `in_dims` passes an argument whole. `chunk_size` is accepted; the batch always runs as one.
    """
    if randomness not in ("error", "different", "same"):
        raise ValueError(f"vmap: randomness must be 'error', 'different' or 'same', not {randomness!r}")

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        batches = tree_map(_batch_first, args, in_dims)
        sizes = {len(batch) for batch in leaves(batches) if batch is not None}
        if len(sizes) != 1:
            raise ShapeError(f"vmap needs arguments with one batch size along in_dims, not {sorted(sizes)}")
        tracer = Batching(sizes.pop(), randomness)
        examples = tree_map(lambda whole, batch: whole if batch is None else tracer.example_of(batch), args, batches)
        given = [
            (x, x._data, batch) for x, batch in zip(leaves(examples), leaves(batches), strict=True) if batch is not None
        ]
        try:
            with tracer.active():
                results = func(*examples, **kwargs)
                results = tree_map(lambda x: x.clone() if isinstance(x, Tensor) else x, results)
            for example, before, batch in given:
                if example._data is not before:  # the function wrote to its argument
                    write(batch, tracer.result_for(example, 0))
            return tree_map(tracer.result_for, results, out_dims)
        finally:
            tracer.batches.clear()
            tracer.made_here.clear()

    return mapped
