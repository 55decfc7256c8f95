"""Recurrent layers and their cells.

Each kind is one step function, from the input's share of the gates and the old state to the new state.
That share does not depend on the state, so a layer computes it for all time steps in one product.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

from ..engine.dtypes import DType
from ..engine.errors import ShapeError
from ..engine.op import Shape
from ..engine.tensor import Tensor
from ..ops.arguments import Device
from ..ops.products import linear
from ..ops.shape import cat, stack
from . import init
from .dropout import check_options, dropout
from .module import Module
from .parameter import blank
from .utils.rnn import PackedSequence

State: TypeAlias = Sequence[Tensor]  # (h,), or (h, c) for an LSTM
GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "LSTM": 4, "GRU": 3}


def _lstm_step(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    admit, forget, candidate, show = (from_input + from_hidden).chunk(4, -1)
    memory = forget.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
    return show.sigmoid() * memory.tanh(), memory


def _gru_step(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    gates = 2 * state[0].shape[-1]
    reset, keep = (from_input[..., :gates] + from_hidden[..., :gates]).sigmoid().chunk(2, -1)
    candidate = (from_input[..., gates:] + reset * from_hidden[..., gates:]).tanh()
    return (candidate.lerp(state[0], keep),)


def _step(mode: str, from_input: Tensor, state: State, weight: Tensor, bias: Tensor | None) -> State:
    from_hidden = linear(state[0], weight, bias)
    if mode in ("LSTM", "GRU"):
        return (_lstm_step if mode == "LSTM" else _gru_step)(from_input, from_hidden, state)
    total = from_input + from_hidden
    return (total.tanh() if mode == "RNN_TANH" else total.relu(),)


def _plain_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"nonlinearity must be 'tanh' or 'relu', not {nonlinearity!r}")
    return f"RNN_{nonlinearity.upper()}"


class _Recurrent(Module):
    mode: str
    proj_size = 0
    _usual: ClassVar[dict[str, Any]]  # the settings that `repr` shows only if they differ

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        if min(input_size, hidden_size) < 1:
            raise ValueError(f"input_size and hidden_size must be positive, not {input_size} and {hidden_size}")
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias

    def _add_weights(self, suffix: str, inputs: int, device: Device, dtype: DType | None) -> None:
        rows = GATES[self.mode] * self.hidden_size
        shapes: dict[str, Shape] = {"weight_ih": (rows, inputs), "weight_hh": (rows, self._state_sizes()[0])}
        if self.bias:
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
        if self.proj_size:
            shapes["weight_hr"] = (self.proj_size, self.hidden_size)
        for name, shape in shapes.items():
            setattr(self, name + suffix, blank(*shape, device=device, dtype=dtype))

    def _weights(self, name: str) -> tuple[Tensor, Tensor | None]:
        return getattr(self, f"weight_{name}"), getattr(self, f"bias_{name}") if self.bias else None

    def _state_sizes(self) -> Shape:
        return (self.proj_size or self.hidden_size, self.hidden_size)[: 2 if self.mode == "LSTM" else 1]

    def _check_input(self, input: Tensor, *ranks: int) -> None:
        if input.ndim not in ranks or input.shape[-1] != self.input_size:
            raise ShapeError(
                f"{type(self).__name__} takes {' or '.join(map(str, ranks))} dimensions, the last of size "
                f"input_size={self.input_size}, not shape {input.shape}"
            )

    def _first_state(self, input: Tensor, hx: Any, leading: Shape) -> State:
        shapes = [(*leading, size) for size in self._state_sizes()]
        if hx is None:
            return [input.new_zeros(shape) for shape in shapes]
        state = list(hx) if isinstance(hx, Sequence) else [hx]
        if [part.shape for part in state] != shapes:
            raise ShapeError(
                f"{type(self).__name__}: this input needs a hidden state of shape {' and '.join(map(str, shapes))}, "
                f"not {' and '.join(str(part.shape) for part in state)}. batch_first does not apply to the state"
            )
        return state

    def reset_parameters(self) -> None:
        """Draw new starting values."""
        init._by_fan_in(self.hidden_size, *self.parameters())

    def extra_repr(self) -> str:
        shown = [f"{name}={getattr(self, name)}" for name, value in self._usual.items() if getattr(self, name) != value]
        return ", ".join([str(self.input_size), str(self.hidden_size), *shown])


class _Cell(_Recurrent):
    _usual = {"bias": True}

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Device = None, dtype: DType | None = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self.weight_ih = self.weight_hh = self.bias_ih = self.bias_hh = None
        self._add_weights("", input_size, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        self._check_input(input, 1, 2)
        state = self._first_state(input, hx, input.shape[:-1])
        state = _step(self.mode, linear(input, *self._weights("ih")), state, *self._weights("hh"))
        return state if self.mode == "LSTM" else state[0]


class RNNCell(_Cell):
    """One step of `RNN`."""

    _usual = {"bias": True, "nonlinearity": "tanh"}

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        self.mode, self.nonlinearity = _plain_mode(nonlinearity), nonlinearity
        super().__init__(input_size, hidden_size, bias, device, dtype)


class LSTMCell(_Cell):
    """One step of `LSTM`: the input and `(h, c)` give the next `(h, c)`."""

    mode = "LSTM"


class GRUCell(_Cell):
    """One step of `GRU`."""

    mode = "GRU"


class RNNBase(_Recurrent):
    """What `RNN`, `LSTM` and `GRU` share. A call returns the last layer's outputs and every layer's last state."""

    _usual = {"proj_size": 0, "num_layers": 1, "bias": True, "batch_first": False, "dropout": 0, "bidirectional": False}

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        check_options(dropout)
        if num_layers < 1:
            raise ValueError(f"num_layers must be positive, not {num_layers}")
        if proj_size and (self.mode != "LSTM" or not 0 < proj_size < hidden_size):
            raise ValueError(f"only an LSTM takes proj_size, which must be less than hidden_size={hidden_size}")
        self.num_layers, self.batch_first, self.dropout = num_layers, batch_first, float(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size
        for layer in range(num_layers):
            suffixes = self._suffixes(layer)
            for suffix in suffixes:
                self._add_weights(
                    suffix, len(suffixes) * self._state_sizes()[0] if layer else input_size, device, dtype
                )
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    def flatten_parameters(self) -> None:
        """Does nothing: it is a hint for GPUs."""

    def _sweep(self, rows: Tensor, sizes: list[int], state: State, suffix: str) -> tuple[Tensor, State]:
        """One layer in one direction. `rows` holds the steps one after another, `sizes[t]` rows for step t."""
        order = -1 if suffix.endswith("reverse") else 1
        weight, bias = self._weights("hh" + suffix)
        outputs = []
        for from_input in linear(rows, *self._weights("ih" + suffix)).split(sizes)[::order]:
            running = len(from_input)
            whole = running == len(state[0])
            new = _step(self.mode, from_input, state if whole else [part[:running] for part in state], weight, bias)
            if self.proj_size:
                new = (linear(new[0], getattr(self, "weight_hr" + suffix)), new[1])
            outputs.append(new[0])
            # Sequences that are too short for this step keep their state.
            state = new if whole else [cat([part, old[running:]]) for part, old in zip(new, state, strict=True)]
        return cat(outputs[::order]), state

    def _layers(self, rows: Tensor, sizes: list[int], first: State) -> tuple[Tensor, State]:
        last: list[State] = []
        for layer in range(self.num_layers):
            inputs, outputs = dropout(rows, self.dropout, self.training) if layer else rows, []
            for suffix in self._suffixes(layer):
                output, state = self._sweep(inputs, sizes, [part[len(last)] for part in first], suffix)
                outputs.append(output)
                last.append(state)
            rows = cat(outputs, -1) if self.bidirectional else outputs[0]
        return rows, [stack(parts) for parts in zip(*last, strict=True)]

    def _packed(self, input: PackedSequence, hx: Any, sweeps: int) -> tuple[Any, State]:
        self._check_input(input.data, 2)
        sizes = input.batch_sizes.tolist()
        state = self._first_state(input.data, hx, (sweeps, sizes[0]))
        if input.sorted_indices is not None:
            state = [part[:, input.sorted_indices] for part in state]
        rows, state = self._layers(input.data, sizes, state)
        if input.unsorted_indices is not None:
            state = [part[:, input.unsorted_indices] for part in state]
        return input._replace(data=rows), state

    def _padded(self, input: Tensor, hx: Any, sweeps: int) -> tuple[Any, State]:
        self._check_input(input, 2, 3)
        swap = self.batch_first and input.ndim == 3
        steps = input.transpose(0, 1) if swap else input
        if not len(steps):
            raise ShapeError(f"{type(self).__name__}: the input of shape {input.shape} has no time steps")
        state = self._first_state(input, hx, (sweeps, *steps.shape[1:-1]))
        if input.ndim == 2:  # one sequence without a batch
            rows, state = self._layers(steps, [1] * len(steps), [part.unsqueeze(1) for part in state])
            return rows, [part.squeeze(1) for part in state]
        rows, state = self._layers(steps.flatten(0, 1), [steps.shape[1]] * len(steps), state)
        output = rows.unflatten(0, steps.shape[:2])
        return output.transpose(0, 1) if swap else output, state

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        sweeps = self.num_layers * (2 if self.bidirectional else 1)
        packed = isinstance(input, PackedSequence)
        output, state = (self._packed if packed else self._padded)(input, hx, sweeps)  # type: ignore[arg-type]
        return output, tuple(state) if self.mode == "LSTM" else state[0]


class RNN(RNNBase):
    """`h = tanh(W x + U h)` at each time step, or the same with ReLU."""

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, nonlinearity: str = "tanh", *args: Any, **kw: Any
    ) -> None:
        self.mode, self.nonlinearity = _plain_mode(nonlinearity), nonlinearity
        super().__init__(input_size, hidden_size, num_layers, *args, **kw)


class LSTM(RNNBase):
    """Long short-term memory. Its state is the pair `(h, c)`; its gates are in the order i, f, g, o."""

    mode = "LSTM"


class GRU(RNNBase):
    """Gated recurrent units, with gates in the order r, z, n."""

    mode = "GRU"
