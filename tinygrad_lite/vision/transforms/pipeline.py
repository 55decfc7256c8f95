"""The transforms that draw no random numbers. Each keeps the arguments of a function in `functional`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from ...engine.dtypes import DType, uint8
from ...engine.errors import DTypeError
from ...engine.tensor import Tensor
from ...ops.arguments import Ints
from ...utils.data import default_collate
from . import functional as F
from .functional import AnyImage, Fill, InterpolationMode


@dataclass(eq=False)
class Compose:
    """Several transforms, one after another."""

    transforms: Sequence[Callable[[Any], Any]]

    def __call__(self, img: Any) -> Any:
        for transform in self.transforms:
            img = transform(img)
        return img


@dataclass(eq=False)
class Lambda:
    """Any function as a transform."""

    lambd: Callable[[Any], Any]

    def __call__(self, img: Any) -> Any:
        return self.lambd(img)


@dataclass(eq=False)
class ToTensor:
    """Pillow's image or an array (H, W, C) as a tensor (C, H, W). Bytes become floats from 0 to 1."""

    def __call__(self, pic: Image.Image | np.ndarray[Any, Any]) -> Tensor:
        return F.to_tensor(pic)


@dataclass(eq=False)
class PILToTensor:
    """The same, but bytes stay bytes, and a tensor stays itself. `ToImage` is its newer name."""

    def __call__(self, pic: Image.Image | np.ndarray[Any, Any] | Tensor) -> Tensor:
        return pic if isinstance(pic, Tensor) else F.pil_to_tensor(pic)


ToImage = PILToTensor


@dataclass(eq=False)
class ToDtype:
    """Convert a tensor. With `scale`, bytes become floats from 0 to 1."""

    dtype: DType
    scale: bool = False

    def __call__(self, img: Tensor) -> Tensor:
        if not self.scale or img.dtype == self.dtype or img.dtype.kind == self.dtype.kind == "f":
            return img.to(self.dtype)
        if img.dtype != uint8 or self.dtype.kind != "f":
            raise DTypeError(f"ToDtype scales only from uint8 to a float, not from {img.dtype} to {self.dtype}")
        return img.to(self.dtype) / 255


@dataclass(eq=False)
class ToPILImage:
    """The reverse of `ToTensor`."""

    mode: str | None = None

    def __call__(self, pic: Tensor | np.ndarray[Any, Any]) -> Image.Image:
        return F.to_pil_image(pic, self.mode)


@dataclass(eq=False)
class Normalize:
    """`(tensor - mean) / std`, channel by channel."""

    mean: Fill | Tensor
    std: Fill | Tensor
    inplace: bool = False

    def __call__(self, tensor: Tensor) -> Tensor:
        return F.normalize(tensor, self.mean, self.std, self.inplace)


@dataclass(eq=False)
class Resize:
    """Resize to a height and a width. One number is the shorter side, and keeps the proportions."""

    size: Ints
    interpolation: int = InterpolationMode.BILINEAR
    max_size: int | None = None
    antialias: bool | None = True

    def __call__(self, img: AnyImage) -> AnyImage:
        return F.resize(img, self.size, self.interpolation, self.max_size, self.antialias)


@dataclass(eq=False)
class CenterCrop:
    """The middle of the image."""

    size: Ints

    def __call__(self, img: AnyImage) -> AnyImage:
        return F.center_crop(img, self.size)


@dataclass(eq=False)
class Pad:
    """Add a border, as `functional.pad` does."""

    padding: Ints
    fill: Fill = 0
    padding_mode: str = "constant"

    def __call__(self, img: AnyImage) -> AnyImage:
        return F.pad(img, self.padding, self.fill, self.padding_mode)


@dataclass(eq=False)
class Grayscale:
    """The brightness, in one channel or in three equal ones."""

    num_output_channels: int = 1

    def __call__(self, img: AnyImage) -> AnyImage:
        return F.rgb_to_grayscale(img, self.num_output_channels)


# Most of an epoch's time would go into making one small tensor after another. But the usual last steps
# treat all pixels alike, so they give the same result when they run once, on the whole batch.


def _steps(transform: Any) -> list[Any]:
    if type(transform) is not Compose:
        return [transform]
    return [step for part in transform.transforms for step in _steps(part)]


def _split(transform: Any) -> tuple[list[Any], list[Any]]:
    """The steps for each image, and the steps after those that treat all pixels alike."""
    first = _steps(transform)
    last: list[Any] = []
    while first and type(first[-1]) in (Normalize, ToDtype):
        last.insert(0, first.pop())
    return first, last


def can_batch(transform: Any) -> bool:
    """Whether the transform ends by making a tensor, and then at most scales it."""
    first, _ = _split(transform)
    return bool(first) and type(first[-1]) in (ToTensor, PILToTensor)


def transform_batch(transform: Any, pixels: np.ndarray[Any, Any]) -> Tensor:
    """What transforming each image (H, W) or (H, W, C) and stacking the results would give."""
    (*on_pillow, convert), last = _split(transform)
    if on_pillow or pixels.dtype != uint8:
        prepare = Compose(on_pillow)
        batch = default_collate([PILToTensor()(prepare(Image.fromarray(image))) for image in pixels])
    else:
        batch = F.channels_first(pixels)
    return Compose(last)(F.scaled(batch) if type(convert) is ToTensor else batch)  # type: ignore[no-any-return]
