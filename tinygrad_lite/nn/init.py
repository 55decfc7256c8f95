"""Starting values for weights. Each function fills a tensor in place, outside the graph, and returns it."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from ..engine.dtypes import float64
from ..engine.errors import ShapeError
from ..engine.state import no_grad
from ..engine.tensor import Tensor
from ..ops.create import eye
from ..ops.random import Generator, held_between, rand, randn

Fan = Literal["fan_in", "fan_out"]
_LINEAR = ("linear", "sigmoid", *[f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)])
_GAINS = dict.fromkeys(_LINEAR, 1.0) | {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on the weights' spread that makes up for what the activation takes from the signal's."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain knows 'leaky_relu' and {list(_GAINS)}, not {nonlinearity!r}")
    return _GAINS[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """How many inputs each output sums, and how many outputs each input reaches."""
    if tensor.ndim < 2:
        raise ShapeError(f"fan-in and fan-out need a weight with two or more dimensions, not shape {tensor.shape}")
    window = math.prod(tensor.shape[2:])
    return tensor.shape[1] * window, tensor.shape[0] * window


@no_grad()
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Uniform from `a` to `b`."""
    return tensor.uniform_(a, b, generator=generator)


@no_grad()
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Normal with this mean and standard deviation."""
    return tensor.normal_(mean, std, generator=generator)


@no_grad()
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Normal, but only the part between the values `a` and `b`."""
    from scipy.special import ndtr, ndtri

    if not (a < b and std > 0):
        raise ValueError(f"trunc_normal_ needs a < b and std > 0, not a={a}, b={b} and std={std}")
    side = -std if a > mean else std  # the distribution function is accurate in its lower tail, so mirror into that
    low, high = ndtr((a - mean) / side), ndtr((b - mean) / side)
    shares = low + (high - low) * rand(tensor.shape, generator=generator, dtype=float64).numpy()
    largest = float(np.finfo(tensor.dtype).max)
    return tensor.copy_(
        np.clip(mean + side * ndtri(shares), *held_between(max(a, -largest), min(b, largest), tensor.dtype))
    )


@no_grad()
def constant_(tensor: Tensor, val: float) -> Tensor:
    """One value everywhere."""
    return tensor.fill_(val)


def ones_(tensor: Tensor) -> Tensor:
    """1 everywhere."""
    return constant_(tensor, 1)


def zeros_(tensor: Tensor) -> Tensor:
    """0 everywhere."""
    return constant_(tensor, 0)


@no_grad()
def eye_(tensor: Tensor) -> Tensor:
    """The identity matrix."""
    if tensor.ndim != 2:
        raise ShapeError(f"eye_ takes a matrix, not shape {tensor.shape}")
    return tensor.copy_(eye(*tensor.shape))


@no_grad()
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """The weight of a convolution that passes on as many of its input channels as it can, unchanged."""
    if tensor.ndim < 3 or len(tensor) % groups:
        raise ShapeError(f"dirac_ takes the weight of a convolution with {groups} groups, not shape {tensor.shape}")
    centre = [size // 2 for size in tensor.shape[2:]]
    tensor.zero_()[:, :, *centre] = eye(len(tensor) // groups, tensor.shape[1]).repeat(groups, 1)
    return tensor


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def _calculate_correct_fan(tensor: Tensor, mode: Fan) -> int:
    if mode not in ("fan_in", "fan_out"):
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return _calculate_fan_in_and_fan_out(tensor)[mode == "fan_out"]


def _kaiming_std(tensor: Tensor, a: float, mode: Fan, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, a) / math.sqrt(max(_calculate_correct_fan(tensor, mode), 1))


def _uniform_with_std(tensor: Tensor, std: float, generator: Generator | None) -> Tensor:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std, generator)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Uniform with variance `gain² * 2 / (fan_in + fan_out)`."""
    return _uniform_with_std(tensor, _xavier_std(tensor, gain), generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Normal with variance `gain² * 2 / (fan_in + fan_out)`."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: Fan = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Uniform with variance `gain² / fan`. `a` is the slope of the leaky ReLU."""
    return _uniform_with_std(tensor, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: Fan = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Normal with variance `gain² / fan`."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


@no_grad()
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """A random matrix with orthonormal rows or columns. Dimensions after the first count as one."""
    rows, columns = len(tensor), _calculate_fan_in_and_fan_out(tensor)[0]
    q, r = np.linalg.qr(randn(max(rows, columns), min(rows, columns), generator=generator, dtype=float64).numpy())
    q = q * np.sign(np.diagonal(r))  # without this, QR's choice of signs would favour some matrices
    return tensor.copy_(gain * (q.T if rows < columns else q).reshape(tensor.shape))


# The spellings of older PyTorch code.
uniform, normal, constant, orthogonal = uniform_, normal_, constant_, orthogonal_
xavier_uniform, xavier_normal = xavier_uniform_, xavier_normal_
kaiming_uniform, kaiming_normal = kaiming_uniform_, kaiming_normal_


def _by_fan_in(fan_in: int, *tensors: Tensor | None) -> None:
    """The default of linear, convolutional and recurrent layers: uniform within ±1/√fan_in."""
    bound = 1 / math.sqrt(fan_in) if fan_in else 0.0
    for tensor in tensors:
        if tensor is not None:
            uniform_(tensor, -bound, bound)
