"""What convolution, pooling and resizing share: they work on the last 1, 2 or 3 dimensions, their `rank`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

from ..engine.errors import ShapeError
from ..engine.op import Options, Shape
from ..engine.promotion import as_int
from ..engine.tensor import Tensor
from ..ops.arguments import Ints
from ..ops.index import pad
from ..ops.windows import Grid

P = ParamSpec("P")
R = TypeVar("R")
LAYOUTS = {1: "length", 2: "height, width", 3: "depth, height, width"}


def each(name: str, size: Ints, rank: int, least: int = 1) -> Shape:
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


def check_fit(name: str, input: Tensor, grid: Grid) -> None:
    lengths = input.shape[-grid.rank :]
    if min(grid.places(lengths)) < 1:
        raise ShapeError(
            f"{name}: a window of size {grid.size} and dilation {grid.dilation} is larger than the input, {lengths}, "
            f"with padding {grid.before}; use a smaller kernel, more padding or a larger input"
        )


def unusual(**options: tuple[Any, Any]) -> Options:
    """Of options given as (value, usual value), those that an op has to be told. Formulas show only these."""
    return {name: value for name, (value, usual) in options.items() if value != usual}


def for_rank(function: Callable[Concatenate[str, int, P], R], stem: str, rank: int) -> Callable[P, R]:
    """A public function such as `conv2d`, from one whose first two arguments are that name and the rank."""
    name = f"{stem}{rank}d"

    def ranked(*args: P.args, **kwargs: P.kwargs) -> R:
        return function(name, rank, *args, **kwargs)

    signature = inspect.signature(functools.partial(function, name, rank))
    vars(ranked).update(__signature__=signature)
    ranked.__name__, ranked.__qualname__, ranked.__doc__ = name, name, function.__doc__
    return ranked
