"""What convolution, pooling and resizing share: they work on the last 1, 2 or 3 dimensions, their `rank`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ..engine.dispatch import as_int
from ..engine.errors import ShapeError
from ..engine.op import Shape
from ..engine.tensor import Tensor
from ..ops.arguments import Size
from ..ops.index import pad

F = TypeVar("F", bound=Callable[..., Any])
LAYOUTS = {1: "length", 2: "height, width", 3: "depth, height, width"}


def each(name: str, size: Size, rank: int, least: int = 1) -> Shape:
    """One int for each dimension, from one for all."""
    sizes = tuple([as_int(one) for one in (size if isinstance(size, Sequence) else (size,))])
    if len(sizes) not in (1, rank) or min(sizes) < least:
        raise ShapeError(f"{name} must be one int or {rank}, each at least {least}, not {size}")
    return sizes if len(sizes) == rank else sizes * rank


def check_layout(name: str, input: Tensor, rank: int) -> None:
    if not isinstance(input, Tensor):
        raise TypeError(f"{name} takes a Tensor, not {type(input).__name__}; use tensor(...)")
    if input.ndim not in (rank + 1, rank + 2) or 0 in input.shape[-rank - 1 :]:
        raise ShapeError(
            f"{name} takes (batch, channels, {LAYOUTS[rank]}), with or without the batch, not shape {input.shape}; "
            ".unsqueeze() or .reshape() can add dimensions"
        )


def padded(input: Tensor, before: Shape, after: Shape, mode: str = "constant", value: float | None = None) -> Tensor:
    """`pad`, with the amounts in the order of the dimensions."""
    amounts = [amount for pair in zip(before[::-1], after[::-1], strict=True) for amount in pair]
    return pad(input, amounts, mode, value) if any(amounts) else input


def spans(size: Shape, dilation: Shape) -> Shape:
    """How far a window reaches, from its first element to its last."""
    return tuple([gap * (width - 1) + 1 for width, gap in zip(size, dilation, strict=True)])


def called(name: str, function: F) -> F:
    """Give its public name to a function that was made for one rank."""
    function.__name__ = function.__qualname__ = name
    return function
