"""Reading images at positions that a network chooses, as a spatial transformer does. Both edges are at ±1."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

from ..engine.errors import ShapeError
from ..engine.tensor import Tensor
from ..ops.arguments import ints_of, need_float
from ..ops.index import positions
from ..ops.precision import in_float32
from ..ops.shape import stack

Sampling: TypeAlias = Literal["bilinear", "nearest"]
Outside: TypeAlias = Literal["zeros", "border", "reflection"]


@in_float32
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """For images of `size`, each pixel's (x, y, 1) times its sample's 2x3 matrix: (batch, height, width, 2)."""
    need_float("affine_grid", theta)
    size = ints_of(size)
    if len(size) != 4 or theta.shape != (size[0], 2, 3):
        raise ShapeError(f"affine_grid takes (batch, 2, 3) and the size of 2-d images, not {theta.shape} and {size}")
    y, x = [(2 * positions(n).to(theta.dtype) + 1 - n) / max(n - bool(align_corners), 1) for n in size[2:]]
    pixels = stack([x.expand(size[2:]), y[:, None].expand(size[2:]), x.new_ones(size[2:])], -1)
    return pixels @ theta.mT[:, None]


def _in_pixels(place: Tensor, length: int, outside: str, align_corners: bool) -> Tensor:
    """-1 is the centre of the first pixel with `align_corners`, and otherwise its outer edge."""
    if outside == "reflection":
        place = 1 - ((place + 1) % 4 - 2).abs()
    place = (place * (length - align_corners) + (length - 1)) / 2
    if outside == "zeros":
        return place
    return place.where((place > 0) & (place < length - 1), place.detach().clamp(0, length - 1))


def _neighbours(place: Tensor, mode: str) -> list[tuple[Tensor, Tensor]]:
    """The pixels to read along one dimension, and their shares."""
    if mode == "nearest":
        return [(place.round(), place.round() * 0 + 1)]  # so that the grid gets a gradient, of zeros
    low = place.detach().floor()
    return [(low, low + 1 - place), (low + 1, place - low)]


@in_float32
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: Sampling = "bilinear",
    padding_mode: Outside = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """The values of 2-d images at the (x, y) positions in `grid`, which is (batch, rows, columns, 2)."""
    need_float("grid_sample", input)
    if mode not in get_args(Sampling) or padding_mode not in get_args(Outside):
        raise ValueError(f"grid_sample: mode is one of {get_args(Sampling)}, and padding_mode of {get_args(Outside)}")
    if input.ndim == 5:
        raise NotImplementedError("grid_sample takes images, not volumes")
    if (input.ndim, grid.ndim) != (4, 4) or grid.shape[::3] != (len(input), 2) or 0 in input.shape[2:]:
        raise ShapeError(
            "grid_sample takes (batch, channels, height, width) and (batch, rows, columns, 2), "
            f"not {input.shape} and {grid.shape}"
        )
    height, width = input.shape[2:]
    ys, xs = [
        _neighbours(_in_pixels(grid[..., axis], length, padding_mode, bool(align_corners)), mode)
        for axis, length in ((1, height), (0, width))
    ]
    pixels, samples, terms = input.permute(0, 2, 3, 1), positions(len(input), 2), []
    for (y, y_share), (x, x_share) in itertools.product(ys, xs):
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        values = pixels[samples, y.where(inside, 0).long(), x.where(inside, 0).long()]
        terms.append((values.permute(3, 0, 1, 2) * (y_share * x_share)).where(inside, 0))
    return sum(terms[1:], terms[0]).transpose(0, 1).clone()
