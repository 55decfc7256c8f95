"""`gradcheck`: compare the gradients of the backward pass with central differences."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..engine.dtypes import float64
from ..engine.graph import Array
from ..engine.state import enable_grad, local
from ..engine.tensor import Tensor, wrap
from ..engine.views import View
from ..engine.writes import store
from ..ops.random import Generator, get_rng_state, randn_like, set_rng_state
from ..tree import leaves
from .gradients import as_list, grad


class GradcheckError(RuntimeError):
    """A gradient differs from the numerical one."""


@contextmanager
def _in_float64(inputs: Sequence[Any]) -> Iterator[list[Any]]:
    """In float32, rounding would swamp the differences.

    Leaves are converted in place and put back, so that a function may also reach them through its model.
    """
    saved = [
        (x, x._data)
        for x in inputs
        if isinstance(x, Tensor) and x.requires_grad and x.is_leaf and not isinstance(x, View)
    ]
    state = local.state
    before, state.float_dtype = state.float_dtype, float64
    try:
        for leaf, data in saved:
            store(leaf, np.array(data, np.float64), leaf._node)
        yield [x if any(x is leaf for leaf, _ in saved) else _wide_copy(x) for x in inputs]
    finally:
        state.float_dtype = before
        for leaf, data in saved:
            store(leaf, data, leaf._node)


def _wide_copy(x: Any) -> Any:
    if not isinstance(x, Tensor) or x.dtype.kind != "f":
        return x
    return wrap(np.array(x._data, np.float64)).requires_grad_(x.requires_grad)


def _floats(result: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(result) if isinstance(leaf, Tensor) and leaf.dtype.kind == "f"]


def _numerical(run: Callable[[], list[Tensor]], x: Tensor, eps: float) -> Array:
    """Row j: how all the outputs change with element j of x, by (f(x + eps) - f(x - eps)) / 2 eps."""
    start, rows = x._data, []
    for element in np.ndindex(x.shape):
        ends = []
        for step in (eps, -eps):
            moved = np.array(start)
            moved[element] += step
            store(x, moved, x._node)
            ends.append(np.concatenate([np.ravel(out._data) for out in run()]))
        # An output that stays the same has derivative 0, even if it is infinite.
        rows.append(np.where(ends[0] == ends[1], 0, (ends[0] - ends[1]) / (2 * eps)))
    store(x, start, x._node)
    return np.array(rows)


def _analytical(outputs: Sequence[Tensor], xs: Sequence[Tensor]) -> list[Array]:
    """The same table for each input, from one backward pass for each output element."""
    tables = [np.zeros((x.numel(), sum(out.numel() for out in outputs))) for x in xs]
    elements = ((out, element) for out in outputs for element in np.ndindex(out.shape))
    for column, (out, element) in enumerate(elements):
        if out.requires_grad:
            unit = np.zeros(out.shape, out.dtype)
            unit[element] = 1
            for table, found in zip(tables, grad(out, xs, wrap(unit), True, materialize_grads=True), strict=True):
                table[:, column] = np.ravel(found._data)
    return tables


def _mismatch(func: Callable[..., Any], inputs: Sequence[Any], eps: float, atol: float, rtol: float) -> str | None:
    checked = {i: x for i, x in enumerate(inputs) if isinstance(x, Tensor) and x.requires_grad}
    if not checked:
        raise ValueError("gradcheck needs at least one input with requires_grad=True")
    random_state = get_rng_state()

    def run() -> list[Tensor]:
        set_rng_state(random_state)  # the same dropout mask each time
        return _floats(func(*inputs))

    outputs = run()
    if not outputs:
        raise ValueError("gradcheck needs a function that returns float tensors")
    places = [(number, element) for number, out in enumerate(outputs) for element in np.ndindex(out.shape)]
    for (position, x), computed in zip(checked.items(), _analytical(outputs, list(checked.values())), strict=True):
        measured = _numerical(run, x, eps).reshape(computed.shape)
        wrong = np.argwhere(~np.isclose(computed, measured, rtol, atol))
        if len(wrong):
            row, column = wrong[0]
            element = list(map(int, np.unravel_index(row, x.shape)))
            return (
                f"the gradient of output {places[column][0]}, element {list(places[column][1])}, with respect to "
                f"input {position}, element {element} (value {np.ravel(x._data)[row]:.6g}): backward gives "
                f"{computed[row, column]:.6g}, but central differences give {measured[row, column]:.6g}. "
                f"{len(wrong)} of {computed.size} entries differ."
            )
    return None


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Check every derivative of `func(*inputs)` with respect to the inputs that require a gradient.

    It works in float64, with the same random numbers in each run, and leaves the inputs as they were.
    """
    random_state = get_rng_state()
    try:
        with _in_float64(as_list(inputs)) as wide, enable_grad(), np.errstate(all="ignore"):
            problem = _mismatch(func, wide, eps, atol, rtol)
    finally:
        set_rng_state(random_state)
    if problem and raise_exception:
        raise GradcheckError(f"gradcheck failed for {problem}")
    return problem is None


def gradgradcheck(func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, **options: Any) -> bool:
    """Check the second derivatives: `gradcheck` of the function that returns the first ones.

    In an error, the inputs after those of `func` are the `grad_outputs`.
    """
    inputs = as_list(inputs)
    if grad_outputs is None:
        random_state, generator = get_rng_state(), Generator()
        grad_outputs = [randn_like(out, generator=generator, requires_grad=True) for out in _floats(func(*inputs))]
        set_rng_state(random_state)

    def first_derivatives(*values: Any) -> tuple[Tensor, ...]:
        args, weights = values[: len(inputs)], values[len(inputs) :]
        pairs = [pair for pair in zip(_floats(func(*args)), weights, strict=True) if pair[0].requires_grad]
        xs = [x for x in args if isinstance(x, Tensor) and x.requires_grad]
        return grad([out for out, _ in pairs], xs, [g for _, g in pairs], create_graph=True, materialize_grads=True)

    return gradcheck(first_derivatives, [*inputs, *as_list(grad_outputs)], **options)
