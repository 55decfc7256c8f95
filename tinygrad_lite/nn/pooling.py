"""Pooling as functions and layers. They check their arguments, and leave the maths to `ops/pooling.py`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, Protocol, TypeAlias, overload

from ..engine.dispatch import apply
from ..engine.errors import ShapeError
from ..engine.op import Op, Options, Shape
from ..engine.promotion import as_int
from ..engine.tensor import Tensor
from ..ops.arguments import Ints, ints_of, need_float
from ..ops.index import positions
from ..ops.pooling import (
    ADAPTIVE_AVG_POOL,
    ADAPTIVE_MAX_PICK,
    ADAPTIVE_MAX_POOL,
    AVG_POOL,
    MAX_PICK,
    MAX_POOL,
    pooling_grid,
)
from ..ops.precision import in_float32
from .module import Module, settings
from .sizes import check_fit, check_layout, each, for_rank, unusual

OutputSize: TypeAlias = int | Sequence[int | None]


def _options(
    name: str, rank: int, input: Tensor, size: Ints, stride: Ints | None, padding: Ints, dilation: Ints, ceil: bool
) -> Options:
    check_layout(name, input, rank)
    size, padding = each("kernel_size", size, rank), each("padding", padding, rank, least=0)
    stride = size if stride is None or (isinstance(stride, Sequence) and not stride) else each("stride", stride, rank)
    if any(2 * margin > width for margin, width in zip(padding, size, strict=True)):
        raise ShapeError(f"{name}: padding {padding} can be at most half of kernel_size {size}")
    options: Options = {"kernel_size": size}
    options |= unusual(
        stride=(stride, size),
        padding=(padding, (0,) * rank),
        dilation=(each("dilation", dilation, rank), (1,) * rank),
        ceil_mode=(bool(ceil), False),
    )
    check_fit(name, input, pooling_grid(input.shape[-rank:], **options))
    return options


def _with_indices(pick: Op, rank: int, input: Tensor, values: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
    """The maxima, and the position of each in its own flattened image."""
    numbers = positions(math.prod(input.shape[-rank:])).reshape(input.shape[-rank:]).expand(input.shape)
    return values, apply(pick, numbers, input, values, **options)


def _max_pool(
    name: str,
    rank: int,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest element of each window. At a tie, the first gets the gradient."""
    options = _options(name, rank, input, kernel_size, stride, padding, dilation, ceil_mode)
    values = _pooled(MAX_POOL, input, options)
    return _with_indices(MAX_PICK, rank, input, values, **options) if return_indices else values


@in_float32
def _pooled(op: Op, input: Tensor, options: Options) -> Tensor:
    """Even a maximum needs float32, for the sum of the gradients where windows overlap."""
    return apply(op, input, **options)


def _avg_pool(
    name: str,
    rank: int,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window."""
    options = _options(name, rank, input, kernel_size, stride, padding, 1, ceil_mode)
    need_float(name, input)
    if divisor_override == 0:
        raise ShapeError(f"{name}: divisor_override cannot be 0")
    divisor = as_int(divisor_override or 0)
    options |= unusual(count_include_pad=(bool(count_include_pad), True), divisor_override=(divisor, 0))
    return _pooled(AVG_POOL, input, options)


def _wanted(name: str, rank: int, input: Tensor, output_size: OutputSize) -> Shape:
    check_layout(name, input, rank)
    sizes = output_size if isinstance(output_size, Sequence) else [output_size] * rank
    if len(sizes) != rank:
        raise ShapeError(f"{name} cannot turn the last {rank} dimensions of {input.shape} into {output_size}")
    return each("output_size", [input.shape[i - rank] if size is None else size for i, size in enumerate(sizes)], rank)


def _even_windows(input: Tensor, wanted: Shape) -> Shape | None:
    """The window size, if plain pooling gives the wanted result."""
    lengths = input.shape[-len(wanted) :]
    return None if any(map(operator.mod, lengths, wanted)) else tuple(map(operator.floordiv, lengths, wanted))


def _adaptive_avg_pool(name: str, rank: int, input: Tensor, output_size: OutputSize) -> Tensor:
    """Average pooling, with the windows chosen to give this size. None keeps a dimension's size."""
    wanted = _wanted(name, rank, input, output_size)
    if size := _even_windows(input, wanted):
        return _avg_pool(name, rank, input, size)
    need_float(name, input)
    return _pooled(ADAPTIVE_AVG_POOL, input, {"output_size": wanted})


def _adaptive_max_pool(
    name: str, rank: int, input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """Max pooling, with the windows chosen to give this size. None keeps a dimension's size."""
    wanted = _wanted(name, rank, input, output_size)
    if size := _even_windows(input, wanted):
        return _max_pool(name, rank, input, size, return_indices=return_indices)
    values = _pooled(ADAPTIVE_MAX_POOL, input, {"output_size": wanted})
    return _with_indices(ADAPTIVE_MAX_PICK, rank, input, values, output_size=wanted) if return_indices else values


# For type checkers: what max pooling returns depends on `return_indices`.


class _MaxPooling(Protocol):
    @overload
    def __call__(
        self,
        input: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        return_indices: Literal[False] = False,
    ) -> Tensor: ...

    @overload
    def __call__(
        self,
        input: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        return_indices: bool = ...,
    ) -> Any: ...


class _AdaptiveMaxPooling(Protocol):
    @overload
    def __call__(self, input: Tensor, output_size: OutputSize, return_indices: Literal[False] = False) -> Tensor: ...

    @overload
    def __call__(self, input: Tensor, output_size: OutputSize, return_indices: bool) -> Any: ...


max_pool1d: _MaxPooling = for_rank(_max_pool, "max_pool", 1)
max_pool2d: _MaxPooling = for_rank(_max_pool, "max_pool", 2)
max_pool3d: _MaxPooling = for_rank(_max_pool, "max_pool", 3)
avg_pool1d = for_rank(_avg_pool, "avg_pool", 1)
avg_pool2d = for_rank(_avg_pool, "avg_pool", 2)
avg_pool3d = for_rank(_avg_pool, "avg_pool", 3)
adaptive_max_pool1d: _AdaptiveMaxPooling = for_rank(_adaptive_max_pool, "adaptive_max_pool", 1)
adaptive_max_pool2d: _AdaptiveMaxPooling = for_rank(_adaptive_max_pool, "adaptive_max_pool", 2)
adaptive_max_pool3d: _AdaptiveMaxPooling = for_rank(_adaptive_max_pool, "adaptive_max_pool", 3)
adaptive_avg_pool1d = for_rank(_adaptive_avg_pool, "adaptive_avg_pool", 1)
adaptive_avg_pool2d = for_rank(_adaptive_avg_pool, "adaptive_avg_pool", 2)
adaptive_avg_pool3d = for_rank(_adaptive_avg_pool, "adaptive_avg_pool", 3)


class _Pool(Module):
    _function: ClassVar[Callable[..., Tensor]]

    def __init_subclass__(cls, function: Callable[..., Any] | None = None) -> None:
        super().__init_subclass__()
        if function is not None:
            cls._function = function


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, kernel_size if stride is None else stride, padding
        self.dilation, self.return_indices, self.ceil_mode = dilation, return_indices, ceil_mode

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(
            input, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode, self.return_indices
        )

    def extra_repr(self) -> str:
        return settings(self, "kernel_size", "stride", "padding", "dilation", "ceil_mode")


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, kernel_size if stride is None else stride, padding
        self.ceil_mode, self.count_include_pad, self.divisor_override = ceil_mode, count_include_pad, divisor_override

    def forward(self, input: Tensor) -> Tensor:
        edges = (self.padding, self.ceil_mode, self.count_include_pad)
        return type(self)._function(input, self.kernel_size, self.stride, *edges, self.divisor_override)

    def extra_repr(self) -> str:
        return settings(self, "kernel_size", "stride", "padding")


class _AdaptiveAvgPool(_Pool):
    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, self.output_size)

    def extra_repr(self) -> str:
        return settings(self, "output_size")


class _AdaptiveMaxPool(_AdaptiveAvgPool):
    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__(output_size)
        self.return_indices = return_indices

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, self.output_size, self.return_indices)


class MaxPool1d(_MaxPool, function=max_pool1d):
    """The largest element of each window of (batch, channels, length)."""


class MaxPool2d(_MaxPool, function=max_pool2d):
    """The largest element of each window of (batch, channels, height, width)."""


class MaxPool3d(_MaxPool, function=max_pool3d):
    """The largest element of each window of (batch, channels, depth, height, width)."""


class AvgPool1d(_AvgPool, function=avg_pool1d):
    """The mean of each window of (batch, channels, length)."""

    def extra_repr(self) -> str:
        names = ("kernel_size", "stride", "padding")
        return ", ".join(f"{name}={ints_of([getattr(self, name)])}" for name in names)


class AvgPool2d(_AvgPool, function=avg_pool2d):
    """The mean of each window of (batch, channels, height, width)."""


class AvgPool3d(_AvgPool, function=avg_pool3d):
    """The mean of each window of (batch, channels, depth, height, width)."""


class AdaptiveMaxPool1d(_AdaptiveMaxPool, function=adaptive_max_pool1d):
    """Max pooling to a given size, over (batch, channels, length)."""


class AdaptiveMaxPool2d(_AdaptiveMaxPool, function=adaptive_max_pool2d):
    """Max pooling to a given size, over (batch, channels, height, width)."""


class AdaptiveMaxPool3d(_AdaptiveMaxPool, function=adaptive_max_pool3d):
    """Max pooling to a given size, over (batch, channels, depth, height, width)."""


class AdaptiveAvgPool1d(_AdaptiveAvgPool, function=adaptive_avg_pool1d):
    """Average pooling to a given size, over (batch, channels, length)."""


class AdaptiveAvgPool2d(_AdaptiveAvgPool, function=adaptive_avg_pool2d):
    """Average pooling to a given size, over (batch, channels, height, width)."""


class AdaptiveAvgPool3d(_AdaptiveAvgPool, function=adaptive_avg_pool3d):
    """Average pooling to a given size, over (batch, channels, depth, height, width)."""
