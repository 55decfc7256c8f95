"""Making images larger or smaller: interpolation and padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from ..engine.dtypes import float32, float64
from ..engine.errors import ShapeError
from ..engine.tensor import Tensor
from ..ops.arguments import Size, need_float
from ..ops.index import pad, positions
from .module import Module
from .sizes import each

LINEAR_MODES = {"linear": 1, "bilinear": 2, "trilinear": 3}
MODES = ("nearest", "nearest-exact", *LINEAR_MODES)
# Where the sizes have one of these ratios, PyTorch goes by them and not by the exact `scale_factor`.
EXACT_RATIOS = {"nearest": (1, 2), "nearest-exact": ()}


def _nearest(input: Tensor, dim: int, count: int, step: float, centred: bool) -> Tensor:
    length = input.shape[dim]
    if count % length == 0 and step == length / count:
        return input.repeat_interleave(count // length, dim)
    places = (positions(count).to(float32) + 0.5 * centred) * step  # in float32, to round as PyTorch does
    return input.index_select(dim, places.long().clamp_max(length - 1))


def _linear(input: Tensor, dim: int, count: int, step: float, align_corners: bool) -> Tensor:
    last, counted = input.shape[dim] - 1, positions(count).to(float64)
    places = (counted * (last / max(count - 1, 1)) if align_corners else (counted + 0.5) * step - 0.5).clamp(0, last)
    left = places.long()
    share = (places - left).to(input.dtype).reshape(count, *[1] * (-dim - 1))
    return input.index_select(dim, left) * (1 - share) + input.index_select(dim, (left + 1).clamp_max(last)) * share


def interpolate(
    input: Tensor,
    size: Size | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Tensor:
    """Resize the dimensions after (batch, channels), to `size` or by `scale_factor`."""
    lengths, rank = input.shape[2:], input.ndim - 2
    if mode not in MODES:
        raise ValueError(f"interpolate: mode must be one of {MODES}, not {mode!r}")
    if not 1 <= rank <= 3 or LINEAR_MODES.get(mode, rank) != rank or 0 in lengths:
        raise ShapeError(f"interpolate: mode {mode!r} does not fit shape {input.shape}, read as (batch, channels, ...)")
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate takes either size or scale_factor")
    if align_corners is not None and mode not in LINEAR_MODES:
        raise ValueError(f"interpolate: align_corners has no meaning for mode {mode!r}")
    factors: Sequence[Any] = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * rank
    if len(size if isinstance(size, Sequence) else factors) != rank:
        raise ShapeError(f"interpolate: shape {input.shape} has {rank} dimensions to resize, not {size or factors}")
    if size is None:
        size = [int(length * factor) for length, factor in zip(lengths, factors, strict=True)]
    for dim, count in enumerate(each("size", size, rank), -rank):
        step = lengths[dim] / count if factors[dim] is None or recompute_scale_factor else 1 / factors[dim]
        if count / lengths[dim] in EXACT_RATIOS.get(mode, (1,)):
            step = lengths[dim] / count
        if mode in LINEAR_MODES:
            need_float("interpolate", input)
            input = _linear(input, dim, count, step, bool(align_corners))
        else:
            input = _nearest(input, dim, count, step, centred=mode == "nearest-exact")
    return input


class Upsample(Module):
    """`functional.interpolate` as a module."""

    def __init__(
        self,
        size: Size | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        self.size, self.mode, self.align_corners = size, mode, align_corners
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

    def __init__(self, size: Size | None = None, scale_factor: float | Sequence[float] | None = None) -> None:
        super().__init__(size, scale_factor)


class _Pad2d(Module):
    _mode: ClassVar[str]

    def __init__(self, padding: Size) -> None:
        super().__init__()
        self.padding = tuple(padding) if isinstance(padding, Sequence) else (padding,) * 4

    def forward(self, input: Tensor) -> Tensor:
        return pad(input, self.padding, self._mode)

    def extra_repr(self) -> str:
        return str(self.padding)


class ZeroPad2d(_Pad2d):
    """Adds zeros: the same number all round, or (left, right, top, bottom)."""

    _mode = "constant"


class ReflectionPad2d(_Pad2d):
    """Pads with the mirror image of the edge."""

    _mode = "reflect"


class ReplicationPad2d(_Pad2d):
    """Pads with copies of the outermost pixels."""

    _mode = "replicate"
