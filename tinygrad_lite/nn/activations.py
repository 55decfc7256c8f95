"""Activation functions. With `inplace=True`, a function or a layer stores its result in its input."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar, Literal

from ..engine.dispatch import promote_and_apply
from ..engine.dtypes import DType
from ..engine.errors import DTypeError, ShapeError
from ..engine.op import Op
from ..engine.tensor import Tensor
from ..ops import activations as ops
from ..ops import elementwise, reduce
from ..ops.arguments import Device
from ..ops.functions import logaddexp, sigmoid, tanh
from ..ops.inplace import in_place
from ..ops.precision import in_float32
from . import init as initial
from .module import Module, settings
from .parameter import blank

Approximation = Literal["none", "tanh"]


@in_place
def _take(input: Tensor, result: Tensor) -> Tensor:
    return result


def stored(result: Tensor, input: Tensor, inplace: bool) -> Tensor:
    """`result`, or with `inplace` the input after it has taken those values."""
    if not inplace or result is input:
        return result
    if not isinstance(input, Tensor) or input.dtype != result.dtype:
        found = f"{input.dtype} {type(input).__name__}"
        raise DTypeError(f"inplace=True needs a {result.dtype} Tensor to write to, not this {found}; leave it out")
    return _take(input, result)


def _run(op: Op, input: Tensor, **numbers: float) -> Tensor:
    return promote_and_apply(op, (input,), {name: float(number) for name, number in numbers.items()})


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(x, 0)`."""
    return stored(elementwise.relu(input), input, inplace)


def _below_zero(input: Tensor) -> Tensor:
    return input.clamp_max(0)  # at 0 the gradient passes here and not through relu, as in PyTorch


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """x above 0, and `negative_slope * x` below."""
    return stored(_run(ops.LEAKY_RELU, input, negative_slope=negative_slope), input, inplace)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a learned slope: one in all, or one for each channel (dim 1)."""
    if weight.numel() != 1 and weight.shape != input.shape[1:2]:
        raise ShapeError(f"prelu: {weight.numel()} slopes do not fit the channels (dim 1) of shape {input.shape}")
    slopes = weight.reshape(() if weight.numel() == 1 else (-1, *[1] * (input.ndim - 2)))
    return input.relu() + _below_zero(input) * slopes


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x above 0, and `alpha * (exp(x) - 1)` below."""
    return stored(_run(ops.ELU, input, alpha=alpha), input, inplace)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x above 0, and `alpha * (exp(x / alpha) - 1)` below."""
    return stored(input.relu() + (_below_zero(input) * (1 / alpha)).expm1() * alpha, input, inplace)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, scaled so that a standard normal input keeps its mean and variance."""
    return stored(elu(input, 1.6732632423543772) * 1.0507009873554805, input, inplace)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """x above the threshold, and `value` elsewhere."""
    return stored(input.masked_fill(input <= threshold, value), input, inplace)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """x, clamped. Unlike `clamp`, it has no gradient at the two corners."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} is above max_val {max_val}")
    if isinstance(input, Tensor) and input.dtype.kind in "iu" and min_val % 1 == 0 == max_val % 1:
        return stored(input.clamp(int(min_val), int(max_val)), input, inplace)
    return stored(_run(ops.HARDTANH, input, min_val=min_val, max_val=max_val), input, inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """x, clamped between 0 and 6."""
    return stored(hardtanh(input, 0.0, 6.0), input, inplace)


@in_float32
def _gated(input: Tensor, gate: Callable[[Tensor], Tensor]) -> Tensor:
    return input * gate(input)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """A straight line from 0 at x = -3 to 1 at x = 3."""
    return stored(relu6(input + 3) / 6, input, inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * hardsigmoid(x)`."""
    return stored(_gated(input, hardsigmoid), input, inplace)


def gelu(input: Tensor, approximate: Approximation = "none") -> Tensor:
    """x times the chance that a standard normal number is below x. "tanh" approximates that chance."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")
    return _run(ops.GELU if approximate == "none" else ops.GELU_TANH, input)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * sigmoid(x)`."""
    return stored(_run(ops.SILU, input), input, inplace)


@in_float32
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, a smooth ReLU. Where `beta * x` passes the threshold, x itself."""
    smooth = logaddexp(input, 0) if beta == 1 else logaddexp(input * beta, 0) / beta
    # From 20 on the two differ by less than 3e-9, and logaddexp cannot overflow.
    return smooth if threshold >= 20 and beta == 1 else input.where(input * beta > threshold, smooth)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return stored(_gated(input, lambda x: softplus(x).tanh()), input, inplace)


def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(x))`, exact for very negative x too."""
    return -softplus(-input)


@in_float32
def softsign(input: Tensor) -> Tensor:
    """`x / (1 + |x|)`."""
    return input / (1 + input.abs())


@in_float32
def tanhshrink(input: Tensor) -> Tensor:
    """`x - tanh(x)`."""
    return input - input.tanh()


@in_float32
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second half."""
    if input.size(dim) % 2:
        raise ShapeError(f"glu halves dim {dim}, which is odd in shape {input.shape}")
    values, gates = input.chunk(2, dim)
    return values * gates.sigmoid()


def _softmax_dim(name: str, input: Tensor, dim: int | None) -> int:
    if dim is None and input.ndim > 2:
        raise TypeError(f"{name} of shape {input.shape} needs dim, along which probabilities add up to 1")
    return -1 if dim is None else dim


def softmax(input: Tensor, dim: int | None = None, *, dtype: DType | None = None) -> Tensor:
    """Probabilities from logits along `dim`, which only a vector or a batch of rows may leave out."""
    return reduce.softmax(input, _softmax_dim("softmax", input, dim), dtype)


def log_softmax(input: Tensor, dim: int | None = None, *, dtype: DType | None = None) -> Tensor:
    """The log of `softmax`, accurate even for very small probabilities."""
    return reduce.log_softmax(input, _softmax_dim("log_softmax", input, dim), dtype)


def softmin(input: Tensor, dim: int | None = None, *, dtype: DType | None = None) -> Tensor:
    """`softmax(-x)`."""
    return softmax(-input, dim, dtype=dtype)


class _Activation(Module):
    """Calls `_function`. A layer with settings reads each by its name, which is how `compile` notices a change."""

    _function: ClassVar[Callable[..., Tensor]]
    _in_repr: ClassVar[tuple[str, ...]] = ()
    inplace = False

    def __init_subclass__(cls, function: Callable[..., Tensor] | None = None) -> None:
        super().__init_subclass__()
        if function is not None:
            cls._function = staticmethod(function)

    def forward(self, input: Tensor) -> Tensor:
        result = self._function(input)
        return stored(result, input, True) if self.inplace else result

    def extra_repr(self) -> str:
        return settings(self, *self._in_repr, *(["inplace"] if self.inplace else []))


class _WithInplace(_Activation):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        if isinstance(inplace, Tensor):
            raise TypeError(f"this makes a layer, which then takes the tensor: write {type(self).__name__}()(x)")
        self.inplace = inplace


class _WithAlpha(_WithInplace):
    _in_repr = ("alpha",)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha

    def forward(self, input: Tensor) -> Tensor:
        return self._function(input, self.alpha, self.inplace)


class _AlongDim(_Activation):
    _in_repr = ("dim",)

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return self._function(input, self.dim)


class ReLU(_WithInplace, function=elementwise.relu):
    """`max(x, 0)`."""


class ReLU6(_WithInplace, function=relu6):
    """x, clamped between 0 and 6."""


class SELU(_WithInplace, function=selu):
    """`functional.selu` as a module."""


class SiLU(_WithInplace, function=silu):
    """`x * sigmoid(x)`."""


class Mish(_WithInplace, function=mish):
    """`x * tanh(softplus(x))`."""


class Hardsigmoid(_WithInplace, function=hardsigmoid):
    """`functional.hardsigmoid` as a module."""


class Hardswish(_WithInplace, function=hardswish):
    """`x * hardsigmoid(x)`."""


class Sigmoid(_Activation, function=sigmoid):
    """`1 / (1 + exp(-x))`."""


class LogSigmoid(_Activation, function=logsigmoid):
    """`log(sigmoid(x))`."""


class Tanh(_Activation, function=tanh):
    """The hyperbolic tangent."""


class Softsign(_Activation, function=softsign):
    """`x / (1 + |x|)`."""


class Tanhshrink(_Activation, function=tanhshrink):
    """`x - tanh(x)`."""


class ELU(_WithAlpha, function=elu):
    """`functional.elu` as a module."""


class CELU(_WithAlpha, function=celu):
    """`functional.celu` as a module."""


class Softmax(_AlongDim, function=softmax):
    """Probabilities from logits along `dim`."""


class LogSoftmax(_AlongDim, function=log_softmax):
    """Log-probabilities from logits along `dim`."""


class Softmin(_AlongDim, function=softmin):
    """`softmax(-x)`."""


class GLU(_AlongDim, function=glu):
    """`functional.glu` as a module."""

    def __init__(self, dim: int = -1) -> None:
        super().__init__(dim)


class LeakyReLU(_WithInplace):
    """x above 0, and `negative_slope * x` below."""

    _in_repr = ("negative_slope",)

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.negative_slope = negative_slope

    def forward(self, input: Tensor) -> Tensor:
        return leaky_relu(input, self.negative_slope, self.inplace)


class Hardtanh(_WithInplace):
    """x, clamped."""

    _in_repr = ("min_val", "max_val")

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.min_val, self.max_val = min_val, max_val

    def forward(self, input: Tensor) -> Tensor:
        return hardtanh(input, self.min_val, self.max_val, self.inplace)


class Threshold(_WithInplace):
    """x above the threshold, and `value` elsewhere."""

    _in_repr = ("threshold", "value")

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.threshold, self.value = threshold, value

    def forward(self, input: Tensor) -> Tensor:
        return threshold(input, self.threshold, self.value, self.inplace)


class Softplus(_Activation):
    """`functional.softplus` as a module."""

    _in_repr = ("beta", "threshold")

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta, self.threshold = beta, threshold

    def forward(self, input: Tensor) -> Tensor:
        return softplus(input, self.beta, self.threshold)


class GELU(Module):
    """`functional.gelu` as a module."""

    def __init__(self, approximate: Approximation = "none") -> None:
        super().__init__()
        self.approximate: Approximation = approximate

    def forward(self, input: Tensor) -> Tensor:
        return gelu(input, self.approximate)

    def extra_repr(self) -> str:
        return f"approximate={self.approximate!r}"


class PReLU(Module):
    """A leaky ReLU that learns its slope: one in all, or one for each channel."""

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: Device = None, dtype: DType | None = None
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = blank(num_parameters, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Go back to the starting slope."""
        initial.constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return prelu(input, self.weight)

    def extra_repr(self) -> str:
        return settings(self, "num_parameters")
