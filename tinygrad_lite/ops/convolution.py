"""Convolution and its two gradients. With the windows of x as the columns of a matrix, each is one product:

    conv            y = W @ columns(x)
    conv_transpose  ∂L/∂x = Wᵀ @ ∂L/∂y, and each column is added back into its window
    conv_weight     ∂L/∂W = ∂L/∂y @ columns(x)ᵀ

The gradients of any of the three are the other two. Images are (..., channels, *lengths), and weights are
(filters, channels / groups, *size). Options that are as usual are left out, and `Grid.of` fills them in.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from ..engine.graph import Array
from ..engine.op import Op, Operand, Options, Shape, Value
from ..engine.primitives import RESHAPE, SUM
from .products import MATMUL
from .shape import ALL, PERMUTE, Key
from .windows import Grid, add_into

# Inside these ops the batch comes last, and in their results memory runs along it. So copying windows, pooling and
# adding the bias are all loops over long rows, however small the image is. A "spot" is a place and a sample.


def _rotated(x: Value, count: int) -> Value:
    """Move `count` dimensions from the front to the end or, if it is negative, from the end to the front."""
    axes = tuple(range(x.ndim))
    return PERMUTE(x, order=axes[count:] + axes[:count])


def _grouped(x: Value, groups: int, batch: int) -> Value:
    """(*batch, channels, *rest) as (groups, channels / groups, *rest, *batch)."""
    x = _rotated(x, batch)
    return RESHAPE(x, shape=(groups, x.shape[0] // groups, *x.shape[1:]))


def _ungrouped(x: Value, batch: int) -> Value:
    return _rotated(RESHAPE(x, shape=(x.shape[0] * x.shape[1], *x.shape[2:])), -batch)


def _matrices(x: Value, split: int = 2) -> Value:
    """One matrix for each group. Its rows are the dimensions before `split`."""
    return RESHAPE(x, shape=(x.shape[0], math.prod(x.shape[1:split]), math.prod(x.shape[split:])))


def _blank(shape: Shape, like: Array, grid: Grid) -> Array:
    """Zeros for images of this shape and their padding, with the batch last in memory."""
    batch, lengths = shape[: -grid.rank - 1], shape[-grid.rank :]
    return _rotated(np.zeros((shape[len(batch)], *grid.padded(lengths), *batch), like.dtype), -len(batch))


def _patches(x: Value, grid: Grid, groups: int) -> Value:
    """Every window, as a view of shape (groups, channels / groups, *size, *spots)."""
    batch = x.ndim - grid.rank - 1
    if isinstance(x, Operand) or (not any(grid.before) and _rotated(x, batch).flags.c_contiguous):
        return _grouped(grid.cut(x), groups, batch)
    padded = _blank(x.shape, x, grid)  # one copy both pads x and puts the batch last
    padded[grid.interior(x.shape[-grid.rank :])] = x
    return _grouped(grid.windows(padded), groups, batch)


# The columns of a 3x3 convolution take nine times the memory of its input. So on arrays they are made and used a
# block at a time, and never leave the cache. The graph keeps none: to make them again costs no more than to read them.

BLOCK = 2**19  # elements


def _blocks(x: Value, patches: Shape, rank: int, filters: int) -> list[tuple[slice, Key, Key]]:
    """For each block its groups, its key in the patches, and its key in (groups, filters, *spots).

    There are none if one would do, or if x is no array: the compiler plans for the cache itself.
    """
    depth, sizes = math.prod(patches[1 : rank + 2]), (patches[0], *patches[rank + 2 :])
    # Each block costs a pass over the weights, and one call for each offset. It has to be worth those.
    spots = max(BLOCK // (depth + filters), 8 * filters, 4096 // patches[1])
    if isinstance(x, Operand) or math.prod(sizes) <= spots:
        return []
    level = next(level for level in range(len(sizes)) if math.prod(sizes[level + 1 :]) <= spots)
    count = math.ceil(sizes[level] / (spots // math.prod(sizes[level + 1 :])))
    step, blocks = math.ceil(sizes[level] / count), []
    for *outer, start in itertools.product(*map(range, sizes[:level]), range(0, sizes[level], step)):
        groups, *part = *[slice(i, i + 1) for i in outer], slice(start, start + step)
        blocks.append((groups, (groups, *[ALL] * (rank + 1), *part), (groups, ALL, *part)))
    return blocks


def _conv(x: Value, weight: Value, *bias: Value, groups: int = 1, **layout: Shape) -> Value:
    grid = Grid.of(weight.shape[2:], **layout)
    rank, batch = grid.rank, x.ndim - grid.rank - 1
    filters, patches = _matrices(_grouped(weight, groups, 0)), _patches(x, grid, groups)
    shape = (*filters.shape[:2], *patches.shape[rank + 2 :])
    if not (blocks := _blocks(x, patches.shape, rank, shape[1])):
        product = MATMUL(filters, _matrices(patches, rank + 2))
        return _with_bias(_ungrouped(RESHAPE(product, shape=shape), batch), rank, *bias)
    out = np.empty(shape, x.dtype)
    for some, windows, spots in blocks:
        product, target = MATMUL(filters[some], _matrices(patches[windows], rank + 2)), _matrices(out[spots])
        if bias:
            np.add(product, bias[0].reshape(groups, -1, 1)[some], out=target)
        else:
            target[...] = product
    return _ungrouped(out, batch)


def _conv_weight(x: Value, g: Value, kernel_size: Shape, groups: int = 1, **layout: Shape) -> Value:
    rank = len(kernel_size)
    patches, g = _patches(x, Grid.of(kernel_size, **layout), groups), _grouped(g, groups, g.ndim - rank - 1)
    if not (blocks := _blocks(x, patches.shape, rank, g.shape[1])):
        total = MATMUL(_matrices(g), _matrices(patches, rank + 2).mT)
    else:
        total = np.zeros((*g.shape[:2], math.prod(patches.shape[1 : rank + 2])), x.dtype)
        for some, windows, spots in blocks:
            total[some] += MATMUL(_matrices(g[spots]), _matrices(patches[windows], rank + 2).mT)
    return RESHAPE(total, shape=(groups * g.shape[1], *patches.shape[1 : rank + 2]))


def _conv_transpose(
    x: Value, weight: Value, *bias: Value, output_padding: Shape = (), groups: int = 1, **layout: Shape
) -> Value:
    """`output_padding` is less than the stride: it says which of the sizes that convolve to x's is meant."""
    grid = Grid.of(weight.shape[2:], **layout)
    rank, batch = grid.rank, x.ndim - grid.rank - 1
    lengths = tuple(map(sum, itertools.zip_longest(grid.lengths(x.shape[-rank:]), output_padding, fillvalue=0)))
    filters, images = _matrices(_grouped(weight, groups, 0)).mT, _grouped(x, groups, batch)
    shape = (groups, *weight.shape[1:], *images.shape[2:])
    if not (blocks := _blocks(x, shape, rank, images.shape[1])):
        patches = RESHAPE(MATMUL(filters, _matrices(images)), shape=shape)
        return _with_bias(grid.paste(_ungrouped(patches, batch), lengths), rank, *bias)
    if margins := _margins_as_conv(images.shape, weight.shape[1], grid):
        return _conv(x, _mirrored(weight, groups), *bias, groups=groups, padding=margins, dilation=grid.dilation)
    padded = _blank((*x.shape[:batch], groups * weight.shape[1], *lengths), x, grid)
    patches = _grouped(grid.windows(padded), groups, batch)
    for some, windows, spots in blocks:
        target = patches[windows]
        add_into(target, MATMUL(filters[some], _matrices(images[spots])).reshape(target.shape), grid.size, 2)
    return _with_bias(padded[grid.interior(lengths)], rank, *bias)


def _margins_as_conv(images: Shape, channels_out: int, grid: Grid) -> Shape | None:
    """With stride 1 the transpose is itself a convolution, with this padding. That copies the input's windows where
    the transpose adds up the result's, so it is the quicker way unless the input has many more channels, or
    too few spots to pay for mirroring the weights.
    """
    margins = tuple([span - 1 - margin for span, margin in zip(grid.spans, grid.before, strict=True)])
    quicker = images[1] < 2 * channels_out and math.prod(images[2:]) > 32 * images[1]
    return margins if quicker and max(grid.stride) == 1 and min(margins) >= 0 else None


def _mirrored(weight: Array, groups: int) -> Array:
    """Each filter back to front, and with inputs and outputs exchanged."""
    return _ungrouped(_grouped(np.flip(weight, tuple(range(2, weight.ndim))), groups, 0).swapaxes(1, 2), 0)


def _with_bias(y: Value, rank: int, *bias: Value) -> Value:
    return y + RESHAPE(bias[0], shape=(*bias[0].shape, *[1] * rank)) if bias else y


def _back_to(x: Value, size: Shape, g: Value, weight: Value, options: Options) -> Value:
    """The transposed convolution of g that has x's shape. A stride may have left x's last elements out."""
    grid = Grid.among(size, options)
    pairs = zip(x.shape[-grid.rank :], grid.lengths(g.shape[-grid.rank :]), strict=True)
    left_out = tuple([length - covered for length, covered in pairs])
    return CONV_TRANSPOSE(g, weight, **options, **({"output_padding": left_out} if any(left_out) else {}))


def _bias_rule(g: Value, out: Value, x: Value, weight: Value, bias: Value, **options: Any) -> Value:
    """One bias serves every sample and every place."""
    return SUM(g, dims=tuple([dim for dim in range(-g.ndim, 0) if dim != 1 - weight.ndim]), keepdim=False)


CONV: Op = Op(
    "conv",
    _conv,
    (
        lambda g, out, x, weight, *bias, **options: _back_to(x, weight.shape[2:], g, weight, options),
        lambda g, out, x, weight, *bias, **options: CONV_WEIGHT(x, g, kernel_size=weight.shape[2:], **options),
        _bias_rule,
    ),
    composed=True,
    samples=1,
)
CONV_TRANSPOSE: Op = Op(
    "conv_transpose",
    _conv_transpose,
    (
        lambda g, out, x, weight, *bias, output_padding=(), **options: CONV(g, weight, **options),
        lambda g, out, x, weight, *bias, output_padding=(), **options: CONV_WEIGHT(
            g, x, kernel_size=weight.shape[2:], **options
        ),
        _bias_rule,
    ),
    composed=True,
    samples=1,
)
CONV_WEIGHT: Op = Op(
    "conv_weight",
    _conv_weight,
    (
        lambda g, out, x, y, kernel_size, **options: _back_to(x, kernel_size, y, g, options),
        lambda g, out, x, y, kernel_size, **options: CONV(x, g, **options),
    ),
    composed=True,
)
