"""Making images larger or smaller: interpolation, trading channels for pixels, and padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Literal, TypeAlias, get_args

from ..engine.dispatch import apply
from ..engine.errors import ShapeError
from ..engine.op import Shape
from ..engine.promotion import as_int
from ..engine.tensor import Tensor
from ..ops.arguments import Ints, need_float
from ..ops.index import pad
from ..ops.interpolation import CUBIC, INTERPOLATE
from ..ops.precision import in_float32
from .module import Module, settings
from .pooling import adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d
from .sizes import each, unusual

Mode: TypeAlias = Literal["nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic", "area"]
Factors: TypeAlias = float | Sequence[float]
RANKS = {"linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2}  # of the modes that mix neighbours


def _check_mode(shape: Shape, mode: str, align_corners: bool | None, antialias: bool) -> None:
    rank = len(shape) - 2
    if mode not in get_args(Mode):
        raise ValueError(f"interpolate: mode must be one of {get_args(Mode)}, not {mode!r}")
    if not 1 <= rank <= 3 or RANKS.get(mode, rank) != rank or 0 in shape[2:]:
        raise ShapeError(f"interpolate: mode {mode!r} does not fit shape {shape}, read as (batch, channels, ...)")
    if align_corners is not None and mode not in RANKS:
        raise ValueError(f"interpolate: align_corners has no meaning for mode {mode!r}")
    if antialias and RANKS.get(mode) != 2:
        raise ValueError(f"interpolate: antialias needs the mode 'bilinear' or 'bicubic', not {mode!r}")


def _ignored_ratios(mode: str, size: Shape, antialias: bool) -> Shape:
    """Where the new size is one of these multiples of the old, PyTorch goes by that and not by `scale_factor`."""
    if mode == "nearest" and len(size) == 2 and sum(size) <= 128:
        return 1, 2
    return (1,) if mode.endswith("linear") or antialias else ()


@in_float32
def interpolate(
    input: Tensor,
    size: Ints | None = None,
    scale_factor: Factors | None = None,
    mode: Mode = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the dimensions after (batch, channels), to `size` or by `scale_factor`."""
    _check_mode(input.shape, mode, align_corners, antialias)
    lengths, rank = input.shape[2:], input.ndim - 2
    given = size if scale_factor is None else scale_factor
    if given is None or not (size is None or scale_factor is None):
        raise ValueError("interpolate takes either size or scale_factor")
    amounts = given if isinstance(given, Sequence) else [given] * rank
    if len(amounts) != rank:
        raise ShapeError(f"interpolate: shape {input.shape} has {rank} dimensions to resize, not {given}")
    factors = [float(amount) for amount in amounts] if size is None else []
    size = each("size", [int(n * f) for n, f in zip(lengths, factors, strict=True)] if size is None else size, rank)
    if mode == "area":
        return (adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d)[rank - 1](input, size)
    if mode in RANKS:
        need_float("interpolate", input)
    # A factor matters only where the size had to be rounded.
    ignored, scales = _ignored_ratios(mode, size, antialias), [0.0] * rank
    for dim, factor in enumerate([] if recompute_scale_factor or align_corners else factors):
        scales[dim] = 0.0 if size[dim] / lengths[dim] in (factor, *ignored) else factor
    options = unusual(
        mode=(mode, "nearest"),
        align_corners=(bool(align_corners), False),
        antialias=(bool(antialias), False),
        scale_factor=(tuple(scales), (0,) * rank),
    )
    return apply(CUBIC if mode == "bicubic" else INTERPOLATE, input, size=size, **options)


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Each r² channels become one, of r x r times the pixels: (..., C·r², H, W) gives (..., C, H·r, W·r)."""
    r = as_int(upscale_factor)
    if input.ndim < 3 or r < 1 or input.shape[-3] % r**2:
        raise ShapeError(f"pixel_shuffle by {r} takes (..., a multiple of {r}², height, width), not {input.shape}")
    *batch, channels, height, width = input.shape
    blocks = input.reshape(*batch, channels // r**2, r, r, height, width).movedim((-4, -3), (-3, -1))
    return blocks.reshape(*batch, channels // r**2, height * r, width * r).clone()


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`: (..., C, H·r, W·r) gives (..., C·r², H, W)."""
    r = as_int(downscale_factor)
    if input.ndim < 3 or r < 1 or input.shape[-2] % r or input.shape[-1] % r:
        raise ShapeError(f"pixel_unshuffle by {r} takes (..., channels, and two multiples of {r}), not {input.shape}")
    *batch, channels, height, width = input.shape
    blocks = input.reshape(*batch, channels, height // r, r, width // r, r).movedim((-3, -1), (-4, -3))
    return blocks.reshape(*batch, channels * r**2, height // r, width // r).clone()


class Upsample(Module):
    """`functional.interpolate` as a module."""

    def __init__(
        self,
        size: Ints | None = None,
        scale_factor: Factors | None = None,
        mode: Mode = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        self.size, self.align_corners = size, align_corners
        self.mode: Mode = mode
        self.scale_factor = float(scale_factor) if isinstance(scale_factor, int) else scale_factor
        self.recompute_scale_factor = recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        return interpolate(
            input, self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor
        )

    def extra_repr(self) -> str:
        amount = f"size={self.size}" if self.scale_factor is None else f"scale_factor={self.scale_factor}"
        return f"{amount}, mode={self.mode!r}"


class UpsamplingNearest2d(Upsample):
    """`Upsample` that repeats pixels."""

    def __init__(self, size: Ints | None = None, scale_factor: Factors | None = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    """`Upsample` that mixes the four nearest pixels, with `align_corners=True`."""

    def __init__(self, size: Ints | None = None, scale_factor: Factors | None = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)


class PixelShuffle(Module):
    """`functional.pixel_shuffle` as a module."""

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return pixel_shuffle(input, self.upscale_factor)

    def extra_repr(self) -> str:
        return settings(self, "upscale_factor")


class PixelUnshuffle(Module):
    """`functional.pixel_unshuffle` as a module."""

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = downscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return pixel_unshuffle(input, self.downscale_factor)

    def extra_repr(self) -> str:
        return settings(self, "downscale_factor")


class _Pad(Module):
    _rank: ClassVar[int] = 2
    mode, value = "constant", 0.0

    def __init__(self, padding: Ints) -> None:
        super().__init__()
        self.padding = tuple(padding) if isinstance(padding, Sequence) else (padding,) * 2 * self._rank

    def forward(self, input: Tensor) -> Tensor:
        return pad(input, self.padding, self.mode, self.value)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ConstantPad(_Pad):
    def __init__(self, padding: Ints, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def extra_repr(self) -> str:
        return settings(self, "padding", "value")


class ZeroPad2d(_Pad):
    """Adds zeros: the same number all round, or (left, right, top, bottom)."""


class ConstantPad1d(_ConstantPad):
    """Pads the last dimension with `value`: the same number at both ends, or (left, right)."""

    _rank = 1


class ConstantPad2d(_ConstantPad):
    """Pads with `value`."""


class ReflectionPad1d(_Pad):
    """Pads the last dimension with the mirror image of its ends."""

    _rank, mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pads with the mirror image of the edge."""

    mode = "reflect"


class ReplicationPad1d(_Pad):
    """Pads the last dimension with copies of its ends."""

    _rank, mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pads with copies of the outermost pixels."""

    mode = "replicate"
