"""The recurrent ops. Each is one layer in one direction, and its rule is backpropagation through time.

The inputs are x (time, batch, features), the first h and for an LSTM the first c (batch, units), `weight_ih`,
`weight_hh`, and both biases or neither. The result is h at each time. An LSTM's has one more entry, the last c.

What does not depend on the state is done for all times in one product: the input's share of the gates, and the
gradients of x and of the weights.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..engine.op import Op, Value, named
from ..engine.primitives import KEEP, RESHAPE, SUM
from ..ops.elementwise import RELU
from ..ops.functions import SIGMOID, TANH
from ..ops.products import LINEAR, product
from ..ops.shape import CAT, SLICE

Values: TypeAlias = Sequence[Value]


class Cell(NamedTuple):
    """One step and its derivative. A state is `(h,)`, or `(h, c)`."""

    # (the input's share of the gates, h's share, the state) -> the next state, and what `back` needs
    step: Callable[[Value, Value, Values], tuple[Values, Values]]
    # (the next state's gradients, what `step` kept) -> the gradients of the two shares, and the state's direct ones
    back: Callable[[Values, Values], tuple[Value, Value, Values]]
    states: int = 1
    adds_shares: bool = True  # whether only the sum of the two shares matters


def _columns(x: Value, start: int, stop: int) -> Value:
    return x[..., start:stop] if type(x) is np.ndarray else SLICE(x, key=(..., slice(start, stop)))


def _plain(activation: Op, back: Callable[[Value, Value], Value]) -> Cell:
    def step(from_input: Value, from_hidden: Value, state: Values) -> tuple[Values, Values]:
        h = named("h", activation(from_input + from_hidden))
        return (h,), (h,)

    def step_back(grads: Values, kept: Values) -> tuple[Value, Value, Values]:
        delta = named("δ", back(grads[0], kept[0]))
        return delta, delta, (None,)

    return Cell(step, step_back)


def _lstm_step(from_input: Value, from_hidden: Value, state: Values) -> tuple[Values, Values]:
    """The forget gate f keeps old memory, the input gate i admits the candidate g, and the output gate o shows it."""
    a, old, n = named("a", from_input + from_hidden), state[1], state[1].shape[-1]
    i = named("i", SIGMOID(_columns(a, 0, n)))
    f = named("f", SIGMOID(_columns(a, n, 2 * n)))
    g = named("g", TANH(_columns(a, 2 * n, 3 * n)))
    o = named("o", SIGMOID(_columns(a, 3 * n, 4 * n)))
    c = named("c", f * old + i * g)
    squashed = TANH(c)
    return (named("h", o * squashed), c), (i, f, g, o, old, squashed)


def _lstm_back(grads: Values, kept: Values) -> tuple[Value, Value, Values]:
    i, f, g, o, old, squashed = kept
    shown = grads[0] * o
    dc = named("δc", grads[1] + shown * (1 - squashed * squashed))
    admitted, carried = dc * i, dc * f
    gates = admitted * g * (1 - i), carried * old * (1 - f), admitted * (1 - g * g), shown * squashed * (1 - o)
    delta = named("δ", CAT(*gates, dim=-1))
    return delta, delta, (None, carried)


def _gru_step(from_input: Value, from_hidden: Value, state: Values) -> tuple[Values, Values]:
    """The reset gate r lets the old state into the candidate n, and the update gate z keeps that state in its place."""
    size = state[0].shape[-1]
    gates = named("gates", SIGMOID(_columns(from_input, 0, 2 * size) + _columns(from_hidden, 0, 2 * size)))
    r, z = named("r", _columns(gates, 0, size)), named("z", _columns(gates, size, 2 * size))
    recalled = r * _columns(from_hidden, 2 * size, 3 * size)
    n = named("n", TANH(_columns(from_input, 2 * size, 3 * size) + recalled))
    held = z * (state[0] - n)
    return (named("h", n + held),), (r, z, n, recalled, held)


def _gru_back(grads: Values, kept: Values) -> tuple[Value, Value, Values]:
    r, z, n, recalled, held = kept
    renewed = grads[0] * (1 - z)
    dn = named("δn", renewed * (1 - n * n))
    dr, dz = named("δr", dn * recalled * (1 - r)), named("δz", renewed * held)
    return CAT(dr, dz, dn, dim=-1), CAT(dr, dz, dn * r, dim=-1), (grads[0] * z,)


def _at(x: Value, time: int | slice) -> Value:
    return x[time] if type(x) is np.ndarray else SLICE(x, key=(time, ...))


def _joined(parts: Values) -> Value:
    """Matrices, each below the last."""
    return CAT(*parts, dim=-2) if len(parts) > 1 else parts[0]


def _rows(x: Value) -> Value:
    return RESHAPE(x, shape=(x.shape[0] * x.shape[1], x.shape[2]))


def _times(x: Value, reverse: bool) -> range:
    return range(x.shape[0])[:: -1 if reverse else 1]


def _sweep(cell: Cell, x: Value, inputs: Values, reverse: bool) -> tuple[Value, dict[int, Values]]:
    """The result, and what each step kept."""
    state, (w_ih, w_hh, *biases) = inputs[: cell.states], inputs[cell.states :]
    if biases and cell.adds_shares:
        biases = [biases[0] + biases[1]]
    steps, across = x.shape[0], w_hh.mT
    if type(across) is np.ndarray and steps * x.shape[1] >= 256:  # BLAS is quicker with rows that are contiguous
        across = across.copy()
    from_input = named("u", LINEAR(x if steps > 1 else _rows(x), w_ih, *biases[:1]))
    outputs, kept = [None] * steps, {}
    for t in _times(x, reverse):
        from_hidden = product(state[0], across) + biases[1] if biases[1:] else product(state[0], across)
        state, kept[t] = cell.step(_at(from_input, t) if steps > 1 else from_input, from_hidden, state)
        outputs[t] = state[0]
    parts = [*outputs, *state[1:]]
    return RESHAPE(_joined(parts), shape=(len(parts), *state[0].shape)), kept


class _OnDemand(Sequence[Value]):
    """A joint rule's gradients, of which only those that are asked for are computed."""

    def __init__(self, recipes: Sequence[Callable[[], Value]]) -> None:
        self.recipes = recipes

    def __len__(self) -> int:
        return len(self.recipes)

    def __getitem__(self, position: Any) -> Value:
        return self.recipes[position]()


def _sweep_back(
    cell: Cell, g: Value, kept: dict[int, Values], w_hh: Value, times: range
) -> tuple[Value, Value, Values]:
    """The gradients of the gates' two shares, in rows for all times, and those of the first state."""
    steps = len(times)
    to_input, to_hidden = [None] * steps, [None] * steps
    grads: Values = [None, _at(g, steps)] if cell.states == 2 else [None]
    for t in reversed(times):
        dh = _at(g, t) if grads[0] is None else named("δh", _at(g, t) + grads[0])
        to_input[t], to_hidden[t], (direct, *others) = cell.back((dh, *grads[1:]), kept[t])
        through_gates = product(to_hidden[t], w_hh)
        grads = [through_gates if direct is None else through_gates + direct, *others]
    all_input = named("Δ", _joined(to_input))
    return all_input, all_input if cell.adds_shares else named("Δh", _joined(to_hidden)), grads


def _before(h0: Value, out: Value, steps: int, reverse: bool) -> Value:
    """The h that each step started from, in rows."""
    if steps == 1:
        return h0
    if reverse:
        return _joined([_rows(_at(out, slice(1, steps))), h0])
    return _joined([h0, _rows(_at(out, slice(steps - 1)))])


def _mattering(used: Value, times: range) -> Values | None:
    """For each time, the sequences with a result that is used then or later. None if that is seen to be all."""
    rows, steps = SUM(used, dims=(-1,), keepdim=True), len(times)  # for bools, + is "or"
    later = _at(rows, times[-1]) | _at(rows, steps) if rows.shape[0] > steps else _at(rows, times[-1])
    if isinstance(later, np.ndarray) and later.all():
        return None
    found = [later] * steps
    for t in reversed(times[:-1]):
        found[t] = later = later | _at(rows, t)
    return found


def _layer(name: str, cell: Cell) -> Op:
    def keeping(x: Value, *inputs: Value, reverse: bool = False) -> tuple[Value, dict[int, Values]]:
        return _sweep(cell, x, inputs, reverse)

    def rule(
        g: Value, out: Value, x: Value, *inputs: Value, reverse: bool = False, kept: Any = None, used: Value = None
    ) -> Values:
        (w_ih, w_hh, *biases), times = inputs[cell.states :], _times(x, reverse)
        kept, rows = (
            kept or _sweep(cell, x, inputs, reverse)[1],
            [_rows(x), _before(inputs[0], out, len(times), reverse)],
        )
        if used is not None and (matters := _mattering(used, times)):  # a NaN in what is left out must go no further
            kept = {t: [KEEP(value, matters[t]) for value in values] for t, values in kept.items()}
            rows = [KEEP(each, _joined(matters)) for each in rows]
        to_input, to_hidden, to_state = _sweep_back(cell, g, kept, w_hh, times)
        recipes: list[Any] = [
            lambda: RESHAPE(product(to_input, w_ih), shape=x.shape),
            *[lambda part=part: part for part in to_state],
            lambda: product(to_input.mT, rows[0]),
            lambda: product(to_hidden.mT, rows[1]),
        ]
        return _OnDemand([*recipes, lambda: to_input, lambda: to_hidden] if biases else recipes)

    return Op(
        name,
        lambda *inputs, **options: keeping(*inputs, **options)[0],
        joint_rule=rule,
        keeping=keeping,
        takes_used=True,
        floating=True,
        composed=True,
    )


RNN_TANH = _layer("rnn_tanh", _plain(TANH, lambda dh, h: dh * (1 - h * h)))
RNN_RELU = _layer("rnn_relu", _plain(RELU, lambda dh, h: KEEP(dh, h != 0)))
LSTM = _layer("lstm", Cell(_lstm_step, _lstm_back, states=2))
GRU = _layer("gru", Cell(_gru_step, _gru_back, adds_shares=False))
RECURRENT = (RNN_TANH, RNN_RELU, LSTM, GRU)
