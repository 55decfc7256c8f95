"""The transforms as functions. An image is Pillow's or, unless a function says otherwise, a tensor (..., C, H, W)."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, TypeAlias, TypeVar

import numpy as np
from PIL import Image, ImageEnhance

from ...engine.dtypes import get_default_dtype, uint8
from ...engine.errors import DTypeError, ShapeError
from ...engine.tensor import Tensor
from ...nn.resizing import interpolate
from ...ops import index
from ...ops.arguments import Ints
from ...ops.create import as_tensor, from_numpy

AnyImage = TypeVar("AnyImage", Image.Image, Tensor)
Fill: TypeAlias = float | Sequence[float]


class InterpolationMode(IntEnum):
    """How values between pixels are found. The numbers are Pillow's, so its constants serve too."""

    NEAREST, LANCZOS, BILINEAR, BICUBIC, BOX, HAMMING = range(6)


def pair(size: Ints) -> tuple[int, int]:
    """Height and width, from both or from one number."""
    sizes = list(size) if isinstance(size, Sequence) else [size]
    if len(sizes) not in (1, 2):
        raise ValueError(f"a size is one number, or a height and a width, not {size}")
    return int(sizes[0]), int(sizes[-1])


def size_of(img: object) -> tuple[int, int]:
    """Height and width."""
    if isinstance(img, Image.Image):
        return img.height, img.width
    if not isinstance(img, Tensor) or img.ndim < 2:
        raise TypeError(f"expected a Pillow image or a tensor (..., H, W), not {type(img).__name__}; use ToPILImage")
    return img.shape[-2], img.shape[-1]


def _need_pillow(name: str, img: object) -> None:
    if not isinstance(img, Image.Image):
        raise TypeError(f"{name} takes a Pillow image, not a {type(img).__name__}; put it before ToTensor")


# Between Pillow and tensors


def channels_first(pixels: np.ndarray[Any, Any]) -> Tensor:
    """A batch of images (N, H, W) or (N, H, W, C) as a tensor (N, C, H, W)."""
    if pixels.ndim not in (3, 4):
        raise ShapeError(f"an image has the shape (H, W) or (H, W, C), not {pixels.shape[1:]}")
    return from_numpy(pixels[:, None] if pixels.ndim == 3 else pixels.transpose(0, 3, 1, 2))


def _pixels(pic: Image.Image | np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    if not isinstance(pic, Image.Image | np.ndarray):
        raise TypeError(f"expected a Pillow image or a NumPy array, not a {type(pic).__name__}")
    pixels = np.asarray(pic.convert("L") if isinstance(pic, Image.Image) and pic.mode == "1" else pic)
    return pixels.astype(np.int32) if pixels.dtype.kind == "u" and pixels.itemsize == 2 else pixels


def pil_to_tensor(pic: Image.Image | np.ndarray[Any, Any]) -> Tensor:
    """The pixels as they are, in the shape (C, H, W)."""
    return channels_first(_pixels(pic)[None])[0].clone()


def scaled(image: Tensor) -> Tensor:
    """Bytes as floats from 0 to 1. Any other dtype stays."""
    return image.to(get_default_dtype()) / 255 if image.dtype == uint8 else image


def to_tensor(pic: Image.Image | np.ndarray[Any, Any]) -> Tensor:
    """An image (H, W) or (H, W, C) as a tensor (C, H, W). Bytes become floats from 0 to 1."""
    return scaled(pil_to_tensor(pic))


def to_pil_image(pic: Tensor | np.ndarray[Any, Any], mode: str | None = None) -> Image.Image:
    """A tensor (C, H, W) or an array (H, W, C) as Pillow's image. Floats from 0 to 1 become bytes."""
    if pic.ndim not in (2, 3):
        raise ShapeError(f"to_pil_image takes one image, not the shape {pic.shape}")
    pixels = np.asarray(pic.detach().movedim(0, -1 if pic.ndim == 3 else 0) if isinstance(pic, Tensor) else pic)
    if pixels.dtype.kind == "f" and mode != "F":
        pixels = (pixels.clip(0, 1) * 255).astype(np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    return image if mode in (None, image.mode) else Image.frombytes(mode, image.size, image.tobytes())


def normalize(tensor: Tensor, mean: Fill | Tensor, std: Fill | Tensor, inplace: bool = False) -> Tensor:
    """`(tensor - mean) / std`, with one mean and one deviation for all channels, or one for each."""
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        raise DTypeError(f"normalize takes a float tensor, not {type(tensor).__name__}; put it after ToTensor")
    shift, scale = (as_tensor(x, tensor.dtype) for x in (mean, std))
    shift, scale = (x.reshape(-1, 1, 1) if x.ndim < 2 else x for x in (shift, scale))
    if tensor.ndim < 3 or {len(shift), len(scale)} - {1, tensor.shape[-3]}:
        raise ShapeError(f"normalize: {len(shift)} means and {len(scale)} deviations do not fit {tensor.shape}")
    if not np.all(np.asarray(std)):
        raise ValueError("normalize: std cannot be 0")
    result = (tensor - shift) / scale
    return tensor.copy_(result) if inplace else result


# Geometry


@functools.lru_cache(16)
def _resampling(old: int, new: int, interpolation: int) -> np.ndarray[Any, Any]:
    """Resizing a row is a product with a matrix. Resizing the rows of the identity gives that matrix."""
    return np.asarray(Image.fromarray(np.eye(old, dtype=np.float32)).resize((new, old), interpolation))


def resize(
    img: AnyImage,
    size: Ints,
    interpolation: int = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> AnyImage:
    """Resize to a height and a width. One number is the shorter side, and keeps the proportions."""
    (height, width), (rows, columns) = size_of(img), pair(size)
    if not isinstance(size, Sequence) or len(size) == 1:
        short, long = rows, int(rows * max(height, width) / min(height, width))
        if max_size is not None and long > max_size:
            short, long = int(max_size * short / long), max_size
        rows, columns = (long, short) if width <= height else (short, long)
    if isinstance(img, Image.Image):
        return img.resize((columns, rows), int(interpolation))
    values = img if img.is_floating_point() else img.float()
    if antialias and interpolation != InterpolationMode.NEAREST:
        down, across = (_resampling(*sizes, int(interpolation)) for sizes in ((height, rows), (width, columns)))
        values = as_tensor(down.T, values.dtype) @ values @ as_tensor(across, values.dtype)
    else:
        mode: Any = InterpolationMode(interpolation).name.lower()
        values = interpolate(values.reshape(-1, 1, height, width), (rows, columns), mode=mode)
    values = values.reshape(*img.shape[:-2], rows, columns)
    if img.is_floating_point():
        return values
    return (values.clamp(0, 255) if img.dtype == uint8 else values).round().to(img.dtype)


def _colour(img: Image.Image, fill: Fill) -> Any:
    values = list(fill) if isinstance(fill, Sequence) else [fill] * len(img.getbands())
    values = values if img.mode == "F" else [int(value) for value in values]
    return values[0] if len(values) == 1 else tuple(values)


def pad(img: AnyImage, padding: Ints, fill: Fill = 0, padding_mode: str = "constant") -> AnyImage:
    """Add a border: one width for all sides, (left and right, top and bottom), or (left, top, right, bottom)."""
    widths = list(padding) if isinstance(padding, Sequence) else [padding]
    if len(widths) not in (1, 2, 4) or padding_mode not in ("constant", "edge", "reflect", "symmetric"):
        raise ValueError(f"pad takes 1, 2 or 4 widths, and constant, edge, reflect or symmetric, not {padding_mode!r}")
    (left, top, right, bottom), (height, width) = (widths * 4)[:4], size_of(img)
    if padding_mode == "constant" and isinstance(img, Tensor):
        return index.pad(img, (left, right, top, bottom), value=fill)  # type: ignore[arg-type]
    if padding_mode == "constant":
        canvas: Any = img.crop((-left, -top, width + right, height + bottom))  # type: ignore[attr-defined]
        canvas.paste(_colour(canvas, fill), (0, 0, *canvas.size))
        canvas.paste(img, (left, top))
        return canvas  # type: ignore[no-any-return]
    # For each row and column of the result, the one that it copies.
    sides = (height, (top, bottom)), (width, (left, right))
    rows, columns = (np.pad(np.arange(size), margins, padding_mode) for size, margins in sides)  # type: ignore
    if isinstance(img, Tensor):
        return img[..., rows[:, None], columns]
    padded = img.resize((len(columns), len(rows)), Image.Resampling.NEAREST)  # with the same mode and palette
    padded.frombytes(Image.fromarray(np.asarray(img)[rows[:, None], columns]).tobytes())
    return padded


def crop(img: AnyImage, top: int, left: int, height: int, width: int) -> AnyImage:
    """A rectangle of the image. What lies outside is 0."""
    rows, columns = size_of(img)
    if isinstance(img, Image.Image):
        return img.crop((left, top, left + width, top + height))
    if min(top, left, rows - top - height, columns - left - width) < 0:
        margins = [max(0, side) for side in (-left, -top, left + width - columns, top + height - rows)]
        img, top, left = pad(img, margins), max(top, 0), max(left, 0)
    return img[..., top : top + height, left : left + width]


def center_crop(img: AnyImage, output_size: Ints) -> AnyImage:
    """The middle of the image."""
    spare = [have - want for have, want in zip(size_of(img), pair(output_size), strict=True)]
    top, left = (round(count / 2) if count >= 0 else -(-count // 2) for count in spare)
    return crop(img, top, left, *pair(output_size))


def hflip(img: AnyImage) -> AnyImage:
    """Swap left and right."""
    return img.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if isinstance(img, Image.Image) else img.flip(-1)


def vflip(img: AnyImage) -> AnyImage:
    """Swap top and bottom."""
    return img.transpose(Image.Transpose.FLIP_TOP_BOTTOM) if isinstance(img, Image.Image) else img.flip(-2)


def _warped(img: AnyImage, interpolation: int, fill: Fill, warp: Callable[..., Image.Image]) -> AnyImage:
    """Pillow moves the pixels. For a tensor it moves their positions, and those pick the values."""
    if isinstance(img, Image.Image):
        return warp(img, resample=Image.Resampling(interpolation), fillcolor=_colour(img, fill))
    if interpolation != InterpolationMode.NEAREST:
        _need_pillow("turning with interpolation", img)
    # Pillow finds the nearest pixel in fixed point, and may miss it. Interpolated positions are exact.
    moved = [
        warp(Image.fromarray(ramp), resample=Image.Resampling.BILINEAR, fillcolor=-1)
        for ramp in np.indices(size_of(img), np.float32)
    ]
    rows, columns = from_numpy(np.array(moved)).round().long()
    return img[..., rows, columns].where(rows >= 0, img.new_tensor(fill).reshape(-1, 1, 1))


def rotate(
    img: AnyImage,
    angle: float,
    interpolation: int = InterpolationMode.NEAREST,
    expand: bool = False,
    center: tuple[float, float] | None = None,
    fill: Fill = 0,
) -> AnyImage:
    """Turn anticlockwise, by degrees."""
    return _warped(
        img, interpolation, fill, functools.partial(Image.Image.rotate, angle=angle, expand=expand, center=center)
    )


def affine(
    img: AnyImage,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: Fill,
    interpolation: int = InterpolationMode.NEAREST,
    fill: Fill = 0,
) -> AnyImage:
    """Shear, turn clockwise and scale about the middle, and then move. Angles are in degrees."""
    size = size_of(img)[::-1]
    turn, x, y = np.radians([angle, *([*shear, 0] if isinstance(shear, Sequence) else [shear, 0])[:2]])
    rotation = np.array([[math.cos(turn), -math.sin(turn)], [math.sin(turn), math.cos(turn)]])
    matrix = scale * rotation @ [[1, 0], [-math.tan(y), 1]] @ [[1, -math.tan(x)], [0, 1]]
    back, middle = np.linalg.inv(matrix), np.divide(size, 2)  # Pillow asks where each new pixel comes from
    rows = np.column_stack([back, middle - back @ (middle + translate)]).ravel().tolist()
    return _warped(
        img, interpolation, fill, lambda pic, **how: pic.transform(size, Image.Transform.AFFINE, rows, **how)
    )


def gaussian_blur(img: AnyImage, kernel_size: Ints, sigma: Fill) -> AnyImage:
    """Average each pixel with its neighbours, weighted by a bell curve. Both arguments give the width first."""
    if isinstance(img, Image.Image):
        return to_pil_image(gaussian_blur(pil_to_tensor(img), kernel_size, sigma), img.mode)
    sizes, sigmas = pair(kernel_size), np.broadcast_to(sigma, 2)
    if any(size < 1 or size % 2 == 0 for size in sizes) or min(sigmas) <= 0:
        raise ValueError(f"a blur needs odd sizes and a positive sigma, not {kernel_size} and {sigma}")
    values = pad(img if img.is_floating_point() else img.float(), (sizes[0] // 2, sizes[1] // 2), 0, "reflect")
    for size, spread in zip(sizes, sigmas, strict=True):  # along the rows and then, transposed, along the columns
        weights = as_tensor(-(((np.arange(size) - size // 2) / spread) ** 2) / 2, values.dtype).softmax(0)
        values = (values.unfold(-1, size, 1) @ weights).mT
    return values if img.is_floating_point() else values.round().to(img.dtype)


# Colour


def rgb_to_grayscale(img: AnyImage, num_output_channels: int = 1) -> AnyImage:
    """The brightness, in one channel or in three equal ones."""
    if num_output_channels not in (1, 3):
        raise ValueError(f"a grey image has 1 or 3 channels, not {num_output_channels}")
    if isinstance(img, Image.Image):
        return img.convert("L").convert("L" if num_output_channels == 1 else "RGB")
    if img.shape[-3] != 1:
        red, green, blue = img.split(1, -3)
        img = (0.2989 * red + 0.587 * green + 0.114 * blue).to(img.dtype)
    return img.repeat_interleave(num_output_channels, -3)


def _blend(img: Tensor, plain: Tensor | float, factor: float) -> Tensor:
    return (factor * img + (1 - factor) * plain).clamp(0, 1 if img.is_floating_point() else 255).to(img.dtype)


def adjust_brightness(img: AnyImage, brightness_factor: float) -> AnyImage:
    """Blend with black. A factor of 1 changes nothing."""
    if isinstance(img, Image.Image):
        return ImageEnhance.Brightness(img).enhance(brightness_factor)
    return _blend(img, 0.0, brightness_factor)


def adjust_contrast(img: AnyImage, contrast_factor: float) -> AnyImage:
    """Blend with the image's mean grey."""
    if isinstance(img, Image.Image):
        return ImageEnhance.Contrast(img).enhance(contrast_factor)
    return _blend(img, (rgb_to_grayscale(img) * 1.0).mean((-3, -2, -1), True), contrast_factor)


def adjust_saturation(img: AnyImage, saturation_factor: float) -> AnyImage:
    """Blend with the image's grey version."""
    if isinstance(img, Image.Image):
        return ImageEnhance.Color(img).enhance(saturation_factor)
    return _blend(img, rgb_to_grayscale(img), saturation_factor)


def adjust_hue(img: Image.Image, hue_factor: float) -> Image.Image:
    """Move the colours of Pillow's image round the colour wheel, by a share of a turn."""
    _need_pillow("adjust_hue", img)
    if len(img.getbands()) == 1:
        return img
    hue, *others = img.convert("HSV").split()
    return Image.merge("HSV", [hue.point(lambda h: (h + int(hue_factor * 255)) % 256), *others]).convert(img.mode)
