"""Dropout is `x * mask`, and nothing more.

It has no derivative rule of its own. The mask is a random constant that carries the scale, so the rule of
multiplication sends `g * mask` back: a dropped unit gets no gradient, and a kept one gets it scaled.
"""

from __future__ import annotations

from ..engine.dtypes import DType, float32
from ..engine.errors import ShapeError
from ..engine.op import Shape
from ..engine.promotion import as_operand
from ..engine.state import local
from ..engine.tensor import Tensor
from ..ops.arguments import axis_of, need_float
from ..ops.random import rand, randn
from .activations import stored
from .module import Module, settings
from .monte_carlo import called_in_mc_dropout

MASKS = ("bernoulli", "exact", "gaussian")


def check_options(p: float, mask: str = "bernoulli", scale: str = "train") -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout: p is the share of units to drop, between 0 and 1, not {p}")
    if mask not in MASKS:
        raise ValueError(f"dropout: mask must be one of {MASKS}, not {mask!r}")
    if scale not in ("train", "eval"):
        raise ValueError(f"dropout: scale must be 'train' or 'eval', not {scale!r}")
    if mask == "gaussian" and scale == "eval":
        raise ValueError("dropout: a gaussian mask has mean 1, so there is nothing to rescale; leave scale='train'")
    if mask == "gaussian" and p == 1:
        raise ValueError("dropout: a gaussian mask has variance p / (1 - p), which is infinite for p=1")


def is_dropping(training: bool | None) -> bool:
    """Whether a dropout that is given this `training` draws a mask. None stands for the running module's mode."""
    if training is None:
        scope = local.state.scope
        module = None if scope is None else scope.module()
        training = module is None or module.training
    return bool(training or called_in_mc_dropout())


def _count(shape: Shape, dim: int) -> int:
    axis = axis_of("dropout", dim, len(shape))
    return shape[axis] if shape else 1


def _share_kept(shape: Shape, p: float, mask: str, dim: int) -> float:
    units = _count(shape, dim) if mask == "exact" else 0
    return (units - round(p * units)) / units if units else 1 - p


def _noise(shape: Shape, dtype: DType, p: float, mask: str, dim: int) -> Tensor:
    """The mask before scaling."""
    if mask == "gaussian":
        spread: float = (p / (1 - p)) ** 0.5
        return randn(shape, dtype=dtype) * spread + 1
    chance = rand(shape, dtype=float32)
    if mask == "bernoulli":
        return as_operand(chance >= p, dtype)
    # Sorting random numbers deals each unit a different ticket from 0 to n - 1. The lowest tickets lose.
    return as_operand(chance.argsort(dim) >= round(p * _count(shape, dim)), dtype)


def _drop(input: Tensor, shape: Shape, p: float, training: bool | None, mask: str, scale: str, dim: int) -> Tensor:
    """`input` times a mask of the given shape, which broadcasts to the input's."""
    check_options(p, mask, scale)
    kept = _share_kept(shape, p, mask, dim)
    if p == 0:
        return input
    if not is_dropping(training):
        return input * kept if scale == "eval" else input
    need_float("dropout", input)
    noise = _noise(shape, input.dtype, p, mask, dim)
    if scale == "train" and mask != "gaussian" and kept > 0:
        noise = noise * (1 / kept)
    out = input * noise
    if out._node is not None:
        out._node.annotate().labels[1] = "dropout mask"
    return out


def dropout(
    input: Tensor,
    p: float = 0.5,
    training: bool | None = None,
    inplace: bool = False,
    *,
    mask: str = "bernoulli",
    scale: str = "train",
    dim: int = -1,
) -> Tensor:
    """Drop the share `p` of the units at random.

    `mask` is "bernoulli" (each unit independently), "exact" (`round(p * n)` of the n units along `dim`) or
    "gaussian" (multiply by noise with mean 1 and the same variance). `scale` says when the mean is put right:
    "train" divides by the share kept in training, and "eval" multiplies by it in evaluation.
    Without `training`, it follows the module whose `forward` is running, and is active outside one.
    """
    return stored(_drop(input, input.shape, p, training, mask, scale, dim), input, inplace)


def dropout1d(
    input: Tensor,
    p: float = 0.5,
    training: bool | None = None,
    inplace: bool = False,
    *,
    mask: str = "bernoulli",
    scale: str = "train",
) -> Tensor:
    """`dropout` of whole channels of (batch, channels, length) or (channels, length)."""
    if input.ndim not in (2, 3):
        raise ShapeError(f"dropout1d takes (batch, channels, length) or (channels, length), not shape {input.shape}")
    return stored(_drop(input, (*input.shape[:-1], 1), p, training, mask, scale, -2), input, inplace)


def dropout2d(
    input: Tensor,
    p: float = 0.5,
    training: bool | None = None,
    inplace: bool = False,
    *,
    mask: str = "bernoulli",
    scale: str = "train",
) -> Tensor:
    """`dropout` of whole channels of images. As in PyTorch, the first two dimensions are batch and channel."""
    channels = input.shape[:2] + (1,) * (input.ndim - 2)
    return stored(_drop(input, channels, p, training, mask, scale, min(input.ndim - 1, 1)), input, inplace)


class _Dropout(Module):
    def __init__(self, p: float = 0.5, inplace: bool = False, *, mask: str = "bernoulli", scale: str = "train") -> None:
        super().__init__()
        check_options(p, mask, scale)
        self.p, self.inplace, self.mask, self.scale = p, inplace, mask, scale

    def extra_repr(self) -> str:
        defaults = {"mask": "bernoulli", "scale": "train", "dim": -1}
        changed = [f", {name}={vars(self)[name]!r}" for name, v in defaults.items() if vars(self).get(name, v) != v]
        return settings(self, "p", "inplace") + "".join(changed)


class Dropout(_Dropout):
    """Multiplies by a random mask in training. `functional.dropout` describes the options."""

    def __init__(
        self, p: float = 0.5, inplace: bool = False, *, mask: str = "bernoulli", scale: str = "train", dim: int = -1
    ) -> None:
        super().__init__(p, inplace, mask=mask, scale=scale)
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p, self.training, self.inplace, mask=self.mask, scale=self.scale, dim=self.dim)


class Dropout1d(_Dropout):
    """Drops whole channels of (batch, channels, length) or (channels, length)."""

    def forward(self, input: Tensor) -> Tensor:
        return dropout1d(input, self.p, self.training, self.inplace, mask=self.mask, scale=self.scale)


class Dropout2d(_Dropout):
    """Drops whole channels of (batch, channels, height, width)."""

    def forward(self, input: Tensor) -> Tensor:
        return dropout2d(input, self.p, self.training, self.inplace, mask=self.mask, scale=self.scale)
