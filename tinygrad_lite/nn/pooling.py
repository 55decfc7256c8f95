"""Pooling is a reduction over every window of the input."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from ..engine.dispatch import apply
from ..engine.dtypes import uint8
from ..engine.errors import ShapeError
from ..engine.op import Kind, Op, Shape, Value
from ..engine.primitives import CAST, KEEP, RESHAPE
from ..engine.tensor import Tensor
from ..ops.arguments import Size, ints_of, need_float
from ..ops.elementwise import MAXIMUM
from ..ops.index import positions
from ..ops.shape import ALL, SLICE, cat
from ..ops.windows import windows
from .module import Module, settings
from .sizes import called, check_layout, each, padded, spans

OutputSize: TypeAlias = int | Sequence[int | None]


class _Grid(NamedTuple):
    """Where the windows lie."""

    size: Shape
    stride: Shape
    dilation: Shape
    padding: Shape
    overhang: Shape  # how far `ceil_mode` lets the last window reach past the padding

    def tiles(self, input: Tensor) -> bool:
        """Whether every element is in exactly one window."""
        even = not any(length % width for length, width in zip(input.shape[::-1], self.size[::-1], strict=False))
        return even and self.stride == self.size and max(self.dilation) == 1 and not any(self.padding)

    def windows(self, input: Tensor, value: float) -> Tensor:
        after = tuple([margin + more for margin, more in zip(self.padding, self.overhang, strict=True)])
        return windows(padded(input, self.padding, after, value=value), self.size, self.stride, self.dilation)


def _grid(
    name: str, rank: int, input: Tensor, size: Size, stride: Size | None, padding: Size, dilation: Size, ceil: bool
) -> _Grid:
    check_layout(name, input, rank)
    size, dilation = each("kernel_size", size, rank), each("dilation", dilation, rank)
    stride = size if stride is None or (isinstance(stride, Sequence) and not stride) else each("stride", stride, rank)
    padding = each("padding", padding, rank, least=0)
    if any(2 * margin > width for margin, width in zip(padding, size, strict=True)):
        raise ShapeError(f"{name}: padding {padding} can be at most half of kernel_size {size}")
    overhang = []
    for length, span, step, margin in zip(input.shape[-rank:], spans(size, dilation), stride, padding, strict=True):
        more = (span - length - 2 * margin) % step
        overhang.append(more if ceil and margin + more < span else 0)  # the window must start inside the input
    return _Grid(size, stride, dilation, padding, tuple(overhang))


def _offsets(x: Value, dims: Shape) -> Iterator[Value]:
    """The first element of every window, then the second, and so on, each with size 1 along `dims`."""
    for offset in itertools.product(*[range(x.shape[dim]) for dim in dims]):
        at = {dim: slice(step, step + 1) for dim, step in zip(dims, offset, strict=True)}
        yield SLICE(x, key=(..., *[at.get(dim, ALL) for dim in range(dims[0], 0)]))


def _first_largest_rule(g: Value, out: Value, x: Value, dims: Shape, keepdim: bool) -> Value:
    """Count each window's elements down to 1. Of those that equal the maximum, the highest count wins."""
    shape = [x.shape[dim] if dim in dims else 1 for dim in range(dims[0], 0)]
    counts = np.arange(math.prod(shape), 0, -1, dtype=np.uint8).reshape(shape)
    claims = CAST((x == out) | (x != x), dtype=uint8) * counts
    return KEEP(g, claims == FIRST_LARGEST(claims, dims=dims, keepdim=True))


# `amax` for small windows, but the whole gradient goes to one element: the first of a tie.
FIRST_LARGEST: Op = Op(
    "max_pool",
    lambda x, dims, keepdim: functools.reduce(MAXIMUM, _offsets(x, dims)),
    (_first_largest_rule,),
    Kind.REDUCTION,
    composed=True,
)
FEW = 16  # up to this many elements in a window, one elementwise op for each beats a search


def _largest(input: Tensor, grid: _Grid, lowest: float) -> Tensor:
    """The maximum of each window."""
    rank, size = len(grid.size), grid.size
    if not 1 < math.prod(size) <= FEW:
        return _flat(grid.windows(input, lowest), rank).max(-rank - 1).values  # type: ignore[no-any-return]
    if grid.tiles(input):  # then a reshape cuts the image into its windows
        pairs = [(length // width, width) for length, width in zip(input.shape[-rank:], size, strict=True)]
        patches = apply(RESHAPE, input, shape=(*input.shape[:-rank], *itertools.chain(*pairs)))
        dims = tuple(range(1 - 2 * rank, 0, 2))
    else:
        patches, dims = grid.windows(input, lowest), tuple(range(-2 * rank, -rank))
    return apply(FIRST_LARGEST, patches, dims=dims, keepdim=True).squeeze(dims)


def _flat(patches: Tensor, rank: int) -> Tensor:
    return patches.flatten(-2 * rank, -rank - 1)


def _numbered(input: Tensor, rank: int) -> Tensor:
    """For each element, its position in its own flattened image."""
    return positions(math.prod(input.shape[-rank:])).reshape(input.shape[-rank:]).expand(input.shape)


def _max_pool(rank: int) -> Callable[..., Any]:
    name = f"max_pool{rank}d"

    def max_pool(
        input: Tensor,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """The largest element of each window. At a tie, the first gets the gradient."""
        grid = _grid(name, rank, input, kernel_size, stride, padding, dilation, ceil_mode)
        lowest = -math.inf if input.dtype.kind == "f" else np.iinfo(input.dtype).min
        if not return_indices:
            return _largest(input, grid, lowest)
        values, offsets = _flat(grid.windows(input, lowest), rank).max(-rank - 1, keepdim=True)
        indices = _flat(grid.windows(_numbered(input, rank), 0), rank).gather(-rank - 1, offsets)
        return values.squeeze(-rank - 1), indices.squeeze(-rank - 1)

    return called(name, max_pool)


def _total(patches: Tensor, rank: int) -> Tensor:
    """(..., *size, *places) to the sum of each window, (..., *places)."""
    return patches.sum(tuple(range(-2 * rank, -rank)))


def _avg_pool(rank: int) -> Callable[..., Tensor]:
    name = f"avg_pool{rank}d"

    def avg_pool(
        input: Tensor,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        """The mean of each window."""
        need_float(name, input)
        if divisor_override == 0:
            raise ShapeError(f"{name}: divisor_override cannot be 0")
        grid = _grid(name, rank, input, kernel_size, stride, padding, 1, ceil_mode)
        totals = _total(grid.windows(input, 0), rank)
        if divisor_override or not (any(grid.overhang) or (any(grid.padding) and not count_include_pad)):
            return totals / (divisor_override or math.prod(grid.size))
        counted = padded(input.new_ones(input.shape[-rank:]), grid.padding, grid.padding, value=int(count_include_pad))
        return totals / _total(grid._replace(padding=(0,) * rank).windows(counted, 0), rank)

    return called(name, avg_pool)


def _wanted(name: str, rank: int, input: Tensor, output_size: OutputSize) -> Shape:
    check_layout(name, input, rank)
    sizes = output_size if isinstance(output_size, Sequence) else [output_size] * rank
    if len(sizes) != rank:
        raise ShapeError(f"{name} cannot turn the last {rank} dimensions of {input.shape} into {output_size}")
    return each("output_size", [input.shape[i - rank] if size is None else size for i, size in enumerate(sizes)], rank)


def _bins(input: Tensor, dim: int, count: int) -> list[Tensor]:
    """`count` stretches that cover `dim` as evenly as whole elements can. Neighbours may share one."""
    length = input.shape[dim]
    edges = [(i * length // count, -(-(i + 1) * length // count)) for i in range(count)]
    return [input.narrow(dim, start, end - start) for start, end in edges]


def _even_windows(input: Tensor, wanted: Shape) -> Shape | None:
    """The window size, if plain pooling gives the wanted result."""
    pairs = list(zip(input.shape[-len(wanted) :], wanted, strict=True))
    return None if any(length % count for length, count in pairs) else tuple([n // count for n, count in pairs])


def _adaptive_avg_pool(rank: int) -> Callable[..., Tensor]:
    name, avg_pool = f"adaptive_avg_pool{rank}d", _avg_pool(rank)

    def adaptive_avg_pool(input: Tensor, output_size: OutputSize) -> Tensor:
        """Average pooling, with the windows chosen to give this size. None keeps a dimension's size."""
        wanted = _wanted(name, rank, input, output_size)
        if max(wanted) == 1:
            return input.mean(tuple(range(-rank, 0)), keepdim=True)
        if size := _even_windows(input, wanted):
            return avg_pool(input, size)
        for dim, count in enumerate(wanted, -rank):
            input = cat([part.mean(dim, keepdim=True) for part in _bins(input, dim, count)], dim)
        return input

    return called(name, adaptive_avg_pool)


def _adaptive_max_pool(rank: int) -> Callable[..., Any]:
    name, max_pool = f"adaptive_max_pool{rank}d", _max_pool(rank)

    def adaptive_max_pool(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
        """Max pooling, with the windows chosen to give this size. None keeps a dimension's size."""
        wanted = _wanted(name, rank, input, output_size)
        if size := _even_windows(input, wanted):
            return max_pool(input, size, return_indices=return_indices)
        indices = _numbered(input, rank)
        for dim in range(-1, -rank - 1, -1):  # along rows first, so that a tie goes to the first in reading order
            found = [part.max(dim, keepdim=True) for part in _bins(input, dim, wanted[dim])]
            pairs = zip(_bins(indices, dim, wanted[dim]), found, strict=True)
            indices = cat([part.gather(dim, best.indices) for part, best in pairs], dim)
            input = cat([best.values for best in found], dim)
        return (input, indices) if return_indices else input

    return called(name, adaptive_max_pool)


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, (1, 2, 3))
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, (1, 2, 3))


class _Pool(Module):
    _function: ClassVar[Any]

    def __init_subclass__(cls, function: Callable[..., Any] | None = None) -> None:
        super().__init_subclass__()
        if function is not None:
            cls._function = staticmethod(function)


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, kernel_size if stride is None else stride, padding
        self.dilation, self.return_indices, self.ceil_mode = dilation, return_indices, ceil_mode

    def forward(self, input: Tensor) -> Any:
        return self._function(
            input, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode, self.return_indices
        )

    def extra_repr(self) -> str:
        return settings(self, "kernel_size", "stride", "padding", "dilation", "ceil_mode")


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, kernel_size if stride is None else stride, padding
        self.ceil_mode, self.count_include_pad, self.divisor_override = ceil_mode, count_include_pad, divisor_override

    def forward(self, input: Tensor) -> Any:
        edges = (self.padding, self.ceil_mode, self.count_include_pad)
        return self._function(input, self.kernel_size, self.stride, *edges, self.divisor_override)

    def extra_repr(self) -> str:
        return settings(self, "kernel_size", "stride", "padding")


class _AdaptiveAvgPool(_Pool):
    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Any:
        return self._function(input, self.output_size)

    def extra_repr(self) -> str:
        return settings(self, "output_size")


class _AdaptiveMaxPool(_AdaptiveAvgPool):
    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__(output_size)
        self.return_indices = return_indices

    def forward(self, input: Tensor) -> Any:
        return self._function(input, self.output_size, self.return_indices)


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
