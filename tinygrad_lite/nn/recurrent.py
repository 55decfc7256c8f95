"""Recurrent layers and their cells. The maths is in through_time.py."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, Literal, TypeAlias, TypeVar

from ..engine.dispatch import apply, promote_and_apply
from ..engine.dtypes import DType
from ..engine.errors import ShapeError
from ..engine.op import Op, Shape
from ..engine.pieces import piece
from ..engine.tensor import Tensor
from ..ops.arguments import Device
from ..ops.products import linear
from ..ops.shape import SLICE, cat, stack
from . import init, through_time
from .dropout import check_options, dropout
from .module import Module
from .parameter import Parameter, blank
from .utils.rnn import PackedSequence

State: TypeAlias = Sequence[Tensor]  # (h,), or (h, c) for an LSTM
Hidden = TypeVar("Hidden", Tensor, tuple[Tensor, Tensor])  # the same, as users give and get it
Nonlinearity: TypeAlias = Literal["tanh", "relu"]
GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "LSTM": 4, "GRU": 3}
OPS = {
    "RNN_TANH": through_time.RNN_TANH,
    "RNN_RELU": through_time.RNN_RELU,
    "LSTM": through_time.LSTM,
    "GRU": through_time.GRU,
}


def at_time(steps: Tensor, time: int | slice) -> Tensor:
    """Not a view, so that a write to one result does not reach another."""
    return apply(SLICE, steps, key=(time, ...))


@piece
def over_time(op: Op, reverse: bool, *inputs: Tensor) -> Tensor:
    """Apply one of the ops of through_time.py."""
    return promote_and_apply(op, inputs, {"reverse": True} if reverse else {})


def last_state(out: Tensor, steps: int, reverse: bool) -> State:
    """From such an op's result, in which an LSTM's c follows the last h."""
    h = at_time(out, 0 if reverse else steps - 1)
    return (h, at_time(out, steps)) if len(out) > steps else (h,)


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

    def _run(self, steps: Tensor, state: State, suffix: str) -> tuple[Tensor, State]:
        """One layer in one direction over (time, batch, features): the op's result, and the last state."""
        names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")[: 4 if self.bias else 2]
        inputs, reverse = (steps, *state, *[getattr(self, name + suffix) for name in names]), "reverse" in suffix
        out = over_time(OPS[self.mode], reverse, *inputs)
        return out, last_state(out, len(steps), reverse)

    def _for_user(self, state: State) -> Any:
        return tuple(state) if self.mode == "LSTM" else state[0]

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


class _Cell(_Recurrent, Generic[Hidden]):
    _usual = {"bias": True}
    weight_ih: Parameter | Any
    weight_hh: Parameter | Any
    bias_ih: Parameter | Any
    bias_hh: Parameter | Any

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Device = None, dtype: DType | None = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self.weight_ih = self.weight_hh = self.bias_ih = self.bias_hh = None
        self._add_weights("", input_size, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Hidden | None = None) -> Hidden:
        self._check_input(input, 1, 2)
        state = self._first_state(input, hx, input.shape[:-1])
        if input.ndim == 2:
            state = self._run(input[None], state, "")[1]
        else:
            state = [part[0] for part in self._run(input[None, None], [part[None] for part in state], "")[1]]
        return self._for_user(state)  # type: ignore[no-any-return]


class RNNCell(_Cell[Tensor]):
    """One step of `RNN`."""

    _usual = {"bias": True, "nonlinearity": "tanh"}

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: Nonlinearity = "tanh",
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        self.mode, self.nonlinearity = _plain_mode(nonlinearity), nonlinearity
        super().__init__(input_size, hidden_size, bias, device, dtype)


class LSTMCell(_Cell[tuple[Tensor, Tensor]]):
    """One step of `LSTM`: the input and `(h, c)` give the next `(h, c)`."""

    mode = "LSTM"


class GRUCell(_Cell[Tensor]):
    """One step of `GRU`."""

    mode = "GRU"


class RNNBase(_Recurrent, Generic[Hidden]):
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

    def _sweep(self, blocks: list[Tensor], state: State, suffix: str) -> tuple[list[Tensor], State]:
        """One layer in one direction. A block holds successive times at which the same sequences are running."""
        order, outputs = -1 if "reverse" in suffix else 1, []
        for block in blocks[::order]:
            steps, running = block.shape[:2]
            whole = running == len(state[0])
            out, new = self._run(block, state if whole else [part[:running] for part in state], suffix)
            if self.proj_size:
                new = (linear(new[0], getattr(self, "weight_hr" + suffix)), new[1])
                out = new[0][None]
            outputs.append(out if len(out) == steps else at_time(out, slice(steps)))
            # Sequences that are too short for this block keep their state.
            state = new if whole else [cat([part, old[running:]]) for part, old in zip(new, state, strict=True)]
        return outputs[::order], state

    def _layers(self, blocks: list[Tensor], first: State) -> tuple[list[Tensor], State]:
        last: list[State] = []
        if self.proj_size:  # the projection comes between one step and the next
            blocks = [step for block in blocks for step in block.split(1)]
        for layer in range(self.num_layers):
            inputs = [dropout(block, self.dropout, self.training) for block in blocks] if layer else blocks
            directions = []
            for suffix in self._suffixes(layer):
                outputs, state = self._sweep(inputs, [part[len(last)] for part in first], suffix)
                directions.append(outputs)
                last.append(state)
            blocks = [cat(pair, -1) for pair in zip(*directions, strict=True)] if self.bidirectional else directions[0]
        return blocks, [stack(parts) for parts in zip(*last, strict=True)]

    def _packed(self, input: PackedSequence, hx: Any, sweeps: int) -> tuple[Any, State]:
        self._check_input(input.data, 2)
        shapes = [(len(list(times)), size) for size, times in itertools.groupby(input.batch_sizes.tolist())]
        state = self._first_state(input.data, hx, (sweeps, shapes[0][1]))
        if input.sorted_indices is not None:
            state = [part[:, input.sorted_indices] for part in state]
        rows = input.data.split([steps * size for steps, size in shapes])
        blocks, state = self._layers([part.unflatten(0, s) for part, s in zip(rows, shapes, strict=True)], state)
        if input.unsorted_indices is not None:
            state = [part[:, input.unsorted_indices] for part in state]
        return input._replace(data=cat([block.flatten(0, 1) for block in blocks])), state

    def _padded(self, input: Tensor, hx: Any, sweeps: int) -> tuple[Any, State]:
        self._check_input(input, 2, 3)
        swap, alone = self.batch_first and input.ndim == 3, input.ndim == 2
        steps: Tensor = input.transpose(0, 1) if swap else input
        if not len(steps):
            raise ShapeError(f"{type(self).__name__}: the input of shape {input.shape} has no time steps")
        state = self._first_state(input, hx, (sweeps, *steps.shape[1:-1]))
        if alone:  # one sequence without a batch
            steps, state = steps[:, None], [part[:, None] for part in state]
        blocks, state = self._layers([steps], state)
        output = cat(blocks) if len(blocks) > 1 else blocks[0]
        if alone:
            return output[:, 0], [part[:, 0] for part in state]
        return output.transpose(0, 1) if swap else output, state

    def forward(self, input: Tensor | PackedSequence, hx: Hidden | None = None) -> tuple[Tensor | Any, Hidden]:
        sweeps = self.num_layers * (2 if self.bidirectional else 1)
        packed = isinstance(input, PackedSequence)
        output, state = (self._packed if packed else self._padded)(input, hx, sweeps)  # type: ignore[arg-type]
        return output, self._for_user(state)


class RNN(RNNBase[Tensor]):
    """`h = tanh(W x + U h)` at each time step, or the same with ReLU."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: Nonlinearity = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        self.mode, self.nonlinearity = _plain_mode(nonlinearity), nonlinearity
        sizes = input_size, hidden_size, num_layers
        super().__init__(*sizes, bias, batch_first, dropout, bidirectional, device=device, dtype=dtype)


class LSTM(RNNBase[tuple[Tensor, Tensor]]):
    """Long short-term memory. Its state is the pair `(h, c)`; its gates are in the order i, f, g, o."""

    mode = "LSTM"


class GRU(RNNBase[Tensor]):
    """Gated recurrent units, with gates in the order r, z, n."""

    mode = "GRU"
