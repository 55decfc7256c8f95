"""Convolution as functions and layers. They check their arguments, and leave the maths to `ops/convolution.py`."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, TypeAlias, get_args

from ..engine.dispatch import promote_and_apply
from ..engine.dtypes import DType
from ..engine.errors import DTypeError, ShapeError
from ..engine.op import Options, Shape
from ..engine.promotion import as_int
from ..engine.tensor import Tensor
from ..ops.arguments import Device, Ints
from ..ops.convolution import CONV, CONV_TRANSPOSE
from ..ops.create import as_tensor
from ..ops.precision import in_float32
from ..ops.windows import Grid
from . import init
from .module import Module, settings
from .parameter import Parameter, blank
from .sizes import check_fit, check_layout, each, for_rank, padded, unusual

PaddingMode: TypeAlias = Literal["zeros", "reflect", "replicate", "circular"]


def _check(name: str, rank: int, input: Tensor, weight: Tensor, groups: int, transposed: bool) -> None:
    check_layout(name, input, rank)
    if input.is_floating_point() != weight.is_floating_point():
        raise DTypeError(
            f"{name}: the input is {input.dtype} but the weight {weight.dtype}; use .float(), and scale pixels"
        )
    if weight.ndim != rank + 2 or 0 in weight.shape or groups < 1 or len(weight) % groups:
        raise ShapeError(f"{name}: a weight of shape {weight.shape} is not {rank + 2}-d in {groups} equal groups")
    wanted = len(weight) if transposed else weight.shape[1] * groups
    if input.shape[-rank - 1] != wanted:
        raise ShapeError(
            f"{name}: a weight of shape {weight.shape} with groups={groups} needs {wanted} input channels, but the "
            f"input of shape {input.shape} has {input.shape[-rank - 1]}. Channels come right after the batch: "
            "change in_channels, or .permute() or .unsqueeze(1) the input"
        )


def _operands(name: str, input: Tensor, weight: Tensor, bias: Tensor | None, channels: int) -> tuple[Tensor, ...]:
    if bias is None:
        return input, weight
    if bias.is_floating_point() != weight.is_floating_point():
        raise DTypeError(f"{name}: the bias is {bias.dtype} but the weight {weight.dtype}")
    if bias.shape != (channels,):
        raise ShapeError(f"{name}: {channels} output channels need one bias each, not shape {bias.shape}")
    return input, weight, bias


def _grid(size: Shape, stride: Ints, padding: Ints | str, dilation: Ints) -> Grid:
    rank = len(size)
    margins = each("padding", 0 if isinstance(padding, str) else padding, rank, least=0)
    grid = Grid.of(size, each("stride", stride, rank), margins, each("dilation", dilation, rank))
    if not isinstance(padding, str) or padding == "valid":
        return grid
    if padding != "same" or max(grid.stride) > 1:
        raise ShapeError(f"padding is numbers, 'valid' or (with stride 1) 'same', not {padding!r} with stride {stride}")
    return grid._replace(before=tuple([(n - 1) // 2 for n in grid.spans]), after=tuple([n // 2 for n in grid.spans]))


def _options(grid: Grid, groups: int) -> Options:
    zeros, ones = (0,) * grid.rank, (1,) * grid.rank
    return unusual(
        stride=(grid.stride, ones), padding=(grid.before, zeros), dilation=(grid.dilation, ones), groups=(groups, 1)
    )


@in_float32
def _conv(
    name: str,
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """Slide filters of shape (out_channels, in_channels / groups, *kernel_size) over the input."""
    _check(name, rank, input := as_tensor(input), weight, groups := as_int(groups), transposed=False)
    grid = _grid(weight.shape[2:], stride, padding, dilation)
    check_fit(name, input, grid)
    if grid.after != grid.before:  # "same", with an even kernel
        input = padded(input, (0,) * rank, tuple(map(operator.sub, grid.after, grid.before)))
    return promote_and_apply(CONV, _operands(name, input, weight, bias, len(weight)), _options(grid, groups))


@in_float32
def _conv_transpose(
    name: str,
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Tensor:
    """The transpose of a convolution, for a weight of shape (in_channels, out_channels / groups, *kernel_size)."""
    _check(name, rank, input := as_tensor(input), weight, groups := as_int(groups), transposed=True)
    grid = _grid(weight.shape[2:], stride, each("padding", padding, rank, least=0), dilation)
    extra, zeros = each("output_padding", output_padding, rank, least=0), (0,) * rank
    if any(more >= max(step, gap) for more, step, gap in zip(extra, grid.stride, grid.dilation, strict=True)):
        raise ShapeError(
            f"{name}: output_padding {extra} must be less than stride {grid.stride} or dilation {grid.dilation}"
        )
    if min(map(operator.add, grid.lengths(input.shape[-rank:]), extra)) < 1:
        raise ShapeError(f"{name}: padding {grid.before} leaves nothing of the result for shape {input.shape}")
    # A whole stride of output padding is the same as one more input element, a zero.
    strides, extra = zip(*map(divmod, extra, grid.stride), strict=True)
    operands = _operands(name, padded(input, zeros, strides), weight, bias, groups * weight.shape[1])
    return promote_and_apply(CONV_TRANSPOSE, operands, _options(grid, groups) | unusual(output_padding=(extra, zeros)))


conv1d = for_rank(_conv, "conv", 1)
conv2d = for_rank(_conv, "conv", 2)
conv3d = for_rank(_conv, "conv", 3)
conv_transpose1d = for_rank(_conv_transpose, "conv_transpose", 1)
conv_transpose2d = for_rank(_conv_transpose, "conv_transpose", 2)
conv_transpose3d = for_rank(_conv_transpose, "conv_transpose", 3)


@in_float32
def unfold(input: Tensor, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1) -> Tensor:
    """Each window of the images as one column: (batch, channels * kernel height * kernel width, windows)."""
    check_layout("unfold", input, 2)
    grid = _grid(each("kernel_size", kernel_size, 2), stride, each("padding", padding, 2, least=0), dilation)
    check_fit("unfold", input, grid)
    patches: Tensor = grid.cut(input)
    return patches.flatten(-2).flatten(-4, -2).clone()


@in_float32
def fold(
    input: Tensor, output_size: Ints, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
) -> Tensor:
    """The transpose of `unfold`: add each column back into its window, in images of `output_size`."""
    grid = _grid(each("kernel_size", kernel_size, 2), stride, each("padding", padding, 2, least=0), dilation)
    lengths, area = each("output_size", output_size, 2), math.prod(grid.size)
    places = grid.places(lengths)
    if input.ndim not in (2, 3) or min(places) < 1 or input.shape[-2] % area or input.shape[-1] != math.prod(places):
        raise ShapeError(
            f"fold: images of {lengths} have {places} windows of {grid.size}, so the input must be "
            f"(batch, channels * {area}, {math.prod(places)}), not {input.shape}"
        )
    images: Tensor = grid.paste(input.reshape(*input.shape[:-2], input.shape[-2] // area, *grid.size, *places), lengths)
    return images


class Unfold(Module):
    """`functional.unfold` as a module."""

    def __init__(self, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1) -> None:
        super().__init__()
        self.kernel_size, self.dilation, self.padding, self.stride = kernel_size, dilation, padding, stride

    def forward(self, input: Tensor) -> Tensor:
        return unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)

    def extra_repr(self) -> str:
        return settings(self, "kernel_size", "dilation", "padding", "stride")


class Fold(Module):
    """`functional.fold` as a module."""

    def __init__(
        self, output_size: Ints, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.kernel_size, self.dilation, self.padding, self.stride = kernel_size, dilation, padding, stride

    def forward(self, input: Tensor) -> Tensor:
        return fold(input, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride)

    def extra_repr(self) -> str:
        return settings(self, "output_size", "kernel_size", "dilation", "padding", "stride")


class _Conv(Module):
    _rank: ClassVar[int]
    transposed: ClassVar[bool] = False
    padding: Shape | str

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: PaddingMode = "zeros",
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"groups={groups} must divide in_channels={in_channels} and out_channels={out_channels}")
        modes = ("zeros",) if self.transposed else get_args(PaddingMode)
        if padding_mode not in modes:
            raise ValueError(f"padding_mode must be one of {modes}, not {padding_mode!r}")
        rank = self._rank
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = each("kernel_size", kernel_size, rank)
        grid = _grid(self.kernel_size, stride, padding, dilation)
        self.stride, self.dilation = grid.stride, grid.dilation
        self.padding, self.padding_mode = padding if isinstance(padding, str) else grid.before, padding_mode
        self.output_padding = (0,) * rank
        rows, columns = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        self.weight = blank(rows, columns // groups, *self.kernel_size, device=device, dtype=dtype)
        self.bias: Parameter | Any = blank(out_channels, dtype=dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new starting values."""
        init._by_fan_in(math.prod(self.weight.shape[1:]), self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            grid = _grid(self.kernel_size, self.stride, padding, self.dilation)
            input, padding = padded(input, grid.before, grid.after, self.padding_mode), "valid"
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
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Ints = 1,
        padding_mode: PaddingMode = "zeros",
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
            least = _grid(self.kernel_size, self.stride, self.padding, self.dilation).lengths(input.shape[-rank:])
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
