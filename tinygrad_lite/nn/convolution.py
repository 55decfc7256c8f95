"""Convolution is a matrix product of the filters with every window of the input."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import ClassVar

from ..engine.dispatch import apply
from ..engine.dtypes import DType
from ..engine.errors import DTypeError, ShapeError
from ..engine.op import Shape
from ..engine.tensor import Tensor
from ..ops.arguments import Device, Size
from ..ops.create import as_tensor
from ..ops.shape import PERMUTE
from ..ops.windows import overlap_add, windows
from . import init
from .module import Module
from .parameter import blank
from .sizes import called, check_layout, each, padded, spans


def _batch_last(x: Tensor, count: int) -> Tensor:
    """Move the `count` (0 or 1) leading dimensions to the end. Memory runs along the batch from here on, so that
    copying windows, pooling and adding the bias are all loops over long rows, however small the image is.
    """
    return apply(PERMUTE, x, order=(*range(count, x.ndim), *range(count)))


def _batch_first(x: Tensor, count: int) -> Tensor:
    return _batch_last(x, (x.ndim - count) % x.ndim)


def _correlate(images: Tensor, weight: Tensor, stride: Shape, dilation: Shape, groups: int) -> Tensor:
    """(..., channels, *lengths), already padded, and (filters, channels / groups, *size) to (..., filters, *places)."""
    rank, depth = len(stride), math.prod(weight.shape[1:])
    batch = images.shape[: -rank - 1]
    ordered = _batch_last(images, len(batch))
    images = _batch_first(ordered.flatten().reshape(ordered.shape), len(batch))  # one copy now, not one for each offset
    patches = _batch_last(windows(images, weight.shape[2:], stride, dilation), len(batch))
    spots = patches.shape[rank + 1 :]  # the places, and then the batch
    product = weight.reshape(groups, len(weight) // groups, depth) @ patches.reshape(groups, depth, math.prod(spots))
    return _batch_first(product.reshape(len(weight), *spots), len(batch))


def _spread(images: Tensor, weight: Tensor, stride: Shape, dilation: Shape, groups: int) -> Tensor:
    """The transpose of `_correlate`: each input element adds its own multiple of the filters to the result."""
    rank, size, share = len(stride), weight.shape[2:], len(weight) // groups
    batch, places = images.shape[: -rank - 1], images.shape[-rank:]
    filters = weight.reshape(groups, share, math.prod(weight.shape[1:]))
    product = filters.mT @ _batch_last(images, len(batch)).reshape(groups, share, math.prod(places + batch))
    patches = _batch_first(product.reshape(groups * weight.shape[1], *size, *places, *batch), len(batch))
    return overlap_add(patches, _covered(places, size, stride, dilation), stride, dilation)


def _covered(places: Shape, size: Shape, stride: Shape, dilation: Shape) -> Shape:
    return tuple([(n - 1) * step + span for n, step, span in zip(places, stride, spans(size, dilation), strict=True)])


def _check(name: str, rank: int, input: Tensor, weight: Tensor, groups: int, transposed: bool) -> None:
    check_layout(name, input, rank)
    if input.is_floating_point() != weight.is_floating_point():
        raise DTypeError(
            f"{name}: the input is {input.dtype} but the weight {weight.dtype}; use .float(), and scale pixels"
        )
    if weight.ndim != rank + 2 or groups < 1 or len(weight) % groups:
        raise ShapeError(f"{name}: a weight of shape {weight.shape} is not {rank + 2}-d in {groups} equal groups")
    wanted = len(weight) if transposed else weight.shape[1] * groups
    if input.shape[-rank - 1] != wanted:
        raise ShapeError(
            f"{name}: a weight of shape {weight.shape} with groups={groups} needs {wanted} input channels, but the "
            f"input of shape {input.shape} has {input.shape[-rank - 1]}. Channels come right after the batch: "
            "change in_channels, or .permute() or .unsqueeze(1) the input"
        )


def _with_bias(name: str, rank: int, out: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return out
    if bias.is_floating_point() != out.is_floating_point():
        raise DTypeError(f"{name}: the bias is {bias.dtype} but the input and weight {out.dtype}")
    if bias.shape != (out.shape[-rank - 1],):
        raise ShapeError(f"{name}: {out.shape[-rank - 1]} output channels need one bias each, not shape {bias.shape}")
    return out + bias.reshape(-1, *[1] * rank)


def _margins(padding: Size | str, size: Shape, stride: Shape, dilation: Shape) -> tuple[Shape, Shape]:
    """The padding before and after each dimension."""
    if not isinstance(padding, str) or padding == "valid":
        amounts = each("padding", 0 if isinstance(padding, str) else padding, len(size), least=0)
        return amounts, amounts
    if padding != "same" or max(stride) > 1:
        raise ShapeError(f"padding is numbers, 'valid' or (with stride 1) 'same', not {padding!r} with stride {stride}")
    reach = spans(size, dilation)
    return tuple([(span - 1) // 2 for span in reach]), tuple([span // 2 for span in reach])


def _conv(rank: int) -> Callable[..., Tensor]:
    name = f"conv{rank}d"

    def conv(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
    ) -> Tensor:
        """Slide filters of shape (out_channels, in_channels / groups, *kernel_size) over the input."""
        _check(name, rank, input := as_tensor(input), weight, groups, transposed=False)
        steps, gaps = each("stride", stride, rank), each("dilation", dilation, rank)
        images = padded(input, *_margins(padding, weight.shape[2:], steps, gaps))
        return _with_bias(name, rank, _correlate(images, weight, steps, gaps, groups), bias)

    return called(name, conv)


def _conv_transpose(rank: int) -> Callable[..., Tensor]:
    name = f"conv_transpose{rank}d"

    def conv_transpose(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        dilation: Size = 1,
    ) -> Tensor:
        """The transpose of a convolution, for a weight of shape (in_channels, out_channels / groups, *kernel_size)."""
        _check(name, rank, input := as_tensor(input), weight, groups, transposed=True)
        steps, gaps = each("stride", stride, rank), each("dilation", dilation, rank)
        cut, extra = each("padding", padding, rank, least=0), each("output_padding", output_padding, rank, least=0)
        if any(more >= max(step, gap) for more, step, gap in zip(extra, steps, gaps, strict=True)):
            raise ShapeError(f"{name}: output_padding {extra} must be less than stride {steps} or dilation {gaps}")
        full = _spread(input, weight, steps, gaps, groups)
        after = tuple([more - less for more, less in zip(extra, cut, strict=True)])
        if any(length + end <= less for length, end, less in zip(full.shape[-rank:], after, cut, strict=True)):
            raise ShapeError(f"{name}: padding {cut} leaves nothing of a result of size {full.shape[-rank:]}")
        return _with_bias(name, rank, padded(full, tuple([-less for less in cut]), after), bias)

    return called(name, conv_transpose)


conv1d, conv2d, conv3d = _conv(1), _conv(2), _conv(3)
conv_transpose1d, conv_transpose2d, conv_transpose3d = _conv_transpose(1), _conv_transpose(2), _conv_transpose(3)


def unfold(input: Tensor, kernel_size: Size, dilation: Size = 1, padding: Size = 0, stride: Size = 1) -> Tensor:
    """Each window of the images as one column: (batch, channels * kernel height * kernel width, windows)."""
    check_layout("unfold", input, 2)
    margin, size = each("padding", padding, 2, least=0), each("kernel_size", kernel_size, 2)
    patches = windows(padded(input, margin, margin), size, each("stride", stride, 2), each("dilation", dilation, 2))
    return patches.flatten(-2).flatten(-4, -2).clone()


class _Conv(Module):
    _rank: ClassVar[int]
    transposed: ClassVar[bool] = False
    padding: Shape | str

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"groups={groups} must divide in_channels={in_channels} and out_channels={out_channels}")
        modes = ("zeros",) if self.transposed else ("zeros", "reflect", "replicate", "circular")
        if padding_mode not in modes:
            raise ValueError(f"padding_mode must be one of {modes}, not {padding_mode!r}")
        rank = self._rank
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = each("kernel_size", kernel_size, rank)
        self.stride, self.dilation = each("stride", stride, rank), each("dilation", dilation, rank)
        margin, _ = _margins(padding, self.kernel_size, self.stride, self.dilation)
        self.padding, self.padding_mode = padding if isinstance(padding, str) else margin, padding_mode
        self.output_padding = (0,) * rank
        rows, columns = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        self.weight = blank(rows, columns // groups, *self.kernel_size, device=device, dtype=dtype)
        self.bias = blank(out_channels, dtype=dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new starting values."""
        init._by_fan_in(math.prod(self.weight.shape[1:]), self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            margins = _margins(padding, self.kernel_size, self.stride, self.dilation)
            input, padding = padded(input, *margins, self.padding_mode), "valid"
        conv = (conv1d, conv2d, conv3d)[self._rank - 1]
        return conv(input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._rank, (1,) * self._rank
        usual = {"kernel_size": None, "stride": None, "padding": zeros, "dilation": ones, "output_padding": zeros}
        usual |= {"groups": 1, "bias": True, "padding_mode": "zeros"}  # type: ignore[dict-item]
        actual = vars(self) | {"bias": self.bias is not None}
        shown = [f"{name}={actual[name]}" for name, value in usual.items() if actual[name] != value]
        return ", ".join([str(self.in_channels), str(self.out_channels), *shown])


class _ConvTranspose(_Conv):
    transposed = True
    padding: Shape

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Size = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        cut = each("padding", padding, self._rank, least=0)
        super().__init__(
            in_channels, out_channels, kernel_size, stride, cut, dilation, groups, bias, padding_mode, device, dtype
        )
        self.output_padding = each("output_padding", output_padding, self._rank, least=0)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        rank, extra = self._rank, self.output_padding
        if output_size is not None:
            full = _covered(input.shape[-rank:], self.kernel_size, self.stride, self.dilation)
            least = [length - 2 * cut for length, cut in zip(full, self.padding, strict=True)]
            extra = tuple([wanted - length for wanted, length in zip(output_size[-rank:], least, strict=True)])
            if any(not 0 <= more < step for more, step in zip(extra, self.stride, strict=True)):
                raise ShapeError(f"output_size {output_size} must be {least} plus less than the stride, {self.stride}")
        conv = (conv_transpose1d, conv_transpose2d, conv_transpose3d)[rank - 1]
        return conv(input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation)


class Conv1d(_Conv):
    """Convolution over (batch, channels, length)."""

    _rank = 1


class Conv2d(_Conv):
    """Convolution over (batch, channels, height, width)."""

    _rank = 2


class Conv3d(_Conv):
    """Convolution over (batch, channels, depth, height, width)."""

    _rank = 3


class ConvTranspose1d(_ConvTranspose):
    """The transpose of `Conv1d`. A stride makes the result longer."""

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """The transpose of `Conv2d`. A stride makes the result larger."""

    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    """The transpose of `Conv3d`. A stride makes the result larger."""

    _rank = 3
