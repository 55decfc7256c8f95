"""Many images as one."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import IO, Any

from ..engine.errors import ShapeError
from ..engine.tensor import Tensor
from ..ops.index import pad
from ..ops.shape import stack
from .transforms.functional import to_pil_image

__all__ = ["make_grid", "save_image"]


def make_grid(
    tensor: Tensor | Sequence[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """A batch (N, C, H, W) as one colour image, with `nrow` images in each row.

    `normalize` stretches `value_range` to 0 to 1. By default that is the range of the batch, or of each image.
    """
    images = (stack(tensor) if isinstance(tensor, Sequence) else tensor).detach()
    if not 2 <= images.ndim <= 4 or nrow < 1:
        raise ShapeError(f"make_grid takes images (N, C, H, W) and nrow > 0, not {images.shape} and {nrow}")
    images = images.reshape((1,) * (4 - images.ndim) + images.shape)
    images = images.repeat(1, 3 if images.shape[1] == 1 else 1, 1, 1)
    if normalize:
        dims = (1, 2, 3) if scale_each else (0, 1, 2, 3)
        low, high = (
            map(images.new_tensor, value_range) if value_range else (images.amin(dims, True), images.amax(dims, True))
        )
        images = (images.clamp(low, high) - low) / (high - low).clamp_min(1e-5)
    if len(images) == 1:
        return images[0]
    columns = min(nrow, len(images))
    cells = pad(images, (padding, 0, padding, 0, 0, 0, 0, -len(images) % columns), value=pad_value)
    grid = cells.unflatten(0, (-1, columns)).permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)
    return pad(grid, (0, padding, 0, padding), value=pad_value).clone()


def save_image(
    tensor: Tensor | Sequence[Tensor], fp: str | os.PathLike[str] | IO[bytes], format: str | None = None, **options: Any
) -> None:
    """Save `make_grid(tensor, **options)`, whose values are from 0 to 1, as an image file."""
    to_pil_image((make_grid(tensor, **options) * 255.0 + 0.5).clamp(0, 255).byte()).save(fp, format)
