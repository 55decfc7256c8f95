"""The transforms that draw random numbers, so that a model never sees quite the same image twice."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image

from ...engine.dtypes import float64
from ...engine.errors import ShapeError
from ...engine.tensor import Tensor
from ...ops.arguments import Ints
from ...ops.random import rand, randint, randn, randperm
from . import functional as F
from .functional import AnyImage, Fill, InterpolationMode
from .pipeline import Compose

TRIES = 10  # at drawing a rectangle that fits


def _uniform(low: float = 0, high: float = 1) -> float:
    return low + (high - low) * float(rand((), dtype=float64))


def _span(limits: Fill, middle: float = 0) -> Sequence[float]:
    """A range as it is, or one number as the range that far to both sides."""
    return limits if isinstance(limits, Sequence) else (middle - limits, middle + limits)


def _corner(room: Sequence[int], size: Sequence[int]) -> tuple[int, int]:
    """Where a rectangle begins, among all the places where it fits."""
    rows, columns = room[0] - size[0] + 1, room[1] - size[1] + 1
    return divmod(int(randint(rows * columns, ())), columns)


def _rectangle(room: Sequence[int], scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int] | None:
    """Height and width of a rectangle with a share of the area in `scale`, and width over height in `ratio`."""
    for _ in range(TRIES):
        area, shape = math.prod(room) * _uniform(*scale), math.exp(_uniform(*map(math.log, ratio)))
        height, width = round(math.sqrt(area / shape)), round(math.sqrt(area * shape))
        if 0 < height <= room[0] and 0 < width <= room[1]:
            return height, width
    return None


@dataclass(eq=False)
class RandomApply:
    """With the probability `p`, all of the transforms."""

    transforms: Sequence[Callable[[Any], Any]]
    p: float = 0.5

    def __call__(self, img: Any) -> Any:
        return Compose(self.transforms)(img) if _uniform() < self.p else img


@dataclass(eq=False)
class RandomHorizontalFlip:
    """With the probability `p`, swap left and right."""

    p: float = 0.5

    def __call__(self, img: AnyImage) -> AnyImage:
        return F.hflip(img) if _uniform() < self.p else img


@dataclass(eq=False)
class RandomVerticalFlip:
    """With the probability `p`, swap top and bottom."""

    p: float = 0.5

    def __call__(self, img: AnyImage) -> AnyImage:
        return F.vflip(img) if _uniform() < self.p else img


@dataclass(eq=False)
class RandomGrayscale:
    """With the probability `p`, take the colour away."""

    p: float = 0.1

    def __call__(self, img: AnyImage) -> AnyImage:
        channels = len(img.getbands()) if isinstance(img, Image.Image) else img.shape[-3]
        return F.rgb_to_grayscale(img, channels) if _uniform() < self.p else img


@dataclass(eq=False)
class RandomCrop:
    """A rectangle of this size from anywhere in the image, after padding."""

    size: Ints
    padding: Ints | None = None
    pad_if_needed: bool = False
    fill: Fill = 0
    padding_mode: str = "constant"

    def __call__(self, img: AnyImage) -> AnyImage:
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        size = F.pair(self.size)
        lacking = [max(want - have, 0) for want, have in zip(size, F.size_of(img), strict=True)]
        if any(lacking) and not self.pad_if_needed:
            raise ShapeError(f"RandomCrop: {size} does not fit in an image of {F.size_of(img)}; see pad_if_needed")
        if any(lacking):
            img = F.pad(img, lacking[::-1], self.fill, self.padding_mode)
        return F.crop(img, *_corner(F.size_of(img), size), *size)


@dataclass(eq=False)
class RandomResizedCrop:
    """A rectangle with a share of the area in `scale` and proportions in `ratio`, resized to `size`."""

    size: Ints
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: int = InterpolationMode.BILINEAR
    antialias: bool | None = True

    def __call__(self, img: AnyImage) -> AnyImage:
        height, width = room = F.size_of(img)
        if size := _rectangle(room, self.scale, self.ratio):
            part = F.crop(img, *_corner(room, size), *size)
        else:  # the largest one that the proportions allow
            size = min(height, round(width / min(self.ratio))), min(width, round(height * max(self.ratio)))
            part = F.crop(img, (height - size[0]) // 2, (width - size[1]) // 2, *size)
        return F.resize(part, F.pair(self.size), self.interpolation, antialias=self.antialias)


@dataclass(eq=False)
class RandomErasing:
    """With the probability `p`, fill a rectangle of a tensor with `value`: numbers, or "random" for noise."""

    p: float = 0.5
    scale: Sequence[float] = (0.02, 0.33)
    ratio: Sequence[float] = (0.3, 3.3)
    value: Fill | str = 0
    inplace: bool = False

    def __call__(self, img: Tensor) -> Tensor:
        if not isinstance(img, Tensor):
            raise TypeError(f"RandomErasing takes a tensor, not a {type(img).__name__}; put it after ToTensor")
        room = F.size_of(img)
        if _uniform() < self.p and (size := _rectangle(room, self.scale, [1 / ratio for ratio in self.ratio])):
            img = img if self.inplace else img.clone()
            filling = randn(img.shape[-3], *size) if self.value == "random" else img.new_tensor(self.value)
            F.crop(img, *_corner(room, size), *size).copy_(filling.view(-1, 1, 1) if filling.ndim == 1 else filling)
        return img


@dataclass(eq=False)
class RandomRotation:
    """Turn by an angle in a range of degrees, or up to so many either way."""

    degrees: Fill
    interpolation: int = InterpolationMode.NEAREST
    expand: bool = False
    center: tuple[float, float] | None = None
    fill: Fill = 0

    def __call__(self, img: AnyImage) -> AnyImage:
        return F.rotate(img, _uniform(*_span(self.degrees)), self.interpolation, self.expand, self.center, self.fill)


@dataclass(eq=False)
class RandomAffine:
    """Turn, move, scale and shear the image. `translate` gives the largest shares of its width and height."""

    degrees: Fill
    translate: Sequence[float] | None = None
    scale: Sequence[float] | None = None
    shear: Fill | None = None
    interpolation: int = InterpolationMode.NEAREST
    fill: Fill = 0

    def __call__(self, img: AnyImage) -> AnyImage:
        sides = zip(self.translate or (0, 0), F.size_of(img)[::-1], strict=True)
        moves = [round(_uniform(*_span(share * side))) for share, side in sides]
        shears = [*_span(self.shear or 0), 0, 0]
        angle, scale = _uniform(*_span(self.degrees)), _uniform(*self.scale or (1, 1))
        shear = _uniform(*shears[:2]), _uniform(*shears[2:4])
        return F.affine(img, angle, moves, scale, shear, self.interpolation, self.fill)


@dataclass(eq=False)
class GaussianBlur:
    """Blur with this `sigma`, or with one from this range."""

    kernel_size: Ints
    sigma: Fill = (0.1, 2.0)

    def __call__(self, img: AnyImage) -> AnyImage:
        sigma = _uniform(*self.sigma) if isinstance(self.sigma, Sequence) else self.sigma
        return F.gaussian_blur(img, self.kernel_size, sigma)


@dataclass(eq=False)
class ColorJitter:
    """Change four qualities of the image, in a random order. Each has a range, or a largest change."""

    brightness: Fill = 0
    contrast: Fill = 0
    saturation: Fill = 0
    hue: Fill = 0

    def __call__(self, img: AnyImage) -> AnyImage:
        adjust: Any = F.adjust_brightness, F.adjust_contrast, F.adjust_saturation, F.adjust_hue
        limits = self.brightness, self.contrast, self.saturation, self.hue
        for which in randperm(4).tolist():
            if limits[which]:
                is_factor = adjust[which] is not F.adjust_hue
                low, high = _span(limits[which], 1 if is_factor else 0)
                img = adjust[which](img, _uniform(max(low, 0) if is_factor else low, high))
        return img
