"""Where values fall among others: searches, histograms and quantiles. All are made of other ops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from ..engine.dispatch import apply
from ..engine.dtypes import float32, float64, int64
from ..engine.errors import DTypeError, ShapeError
from ..engine.tensor import Tensor
from .arguments import need_float
from .checks import REQUIRE
from .create import as_tensor, linspace, ones_like, zeros
from .elementwise import lerp
from .index import gather, index_add


def searchsorted(
    sorted_sequence: Tensor,
    input: Tensor | float,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: Literal["left", "right"] | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """For each value, how many elements of the sorted row are below it or, if `right`, not above it.

    If the rows are not in order, `sorter` is their `argsort`.
    """
    if sorter is not None:
        sorted_sequence = gather(sorted_sequence, -1, sorter)
    rows = sorted_sequence
    # A Python float is rounded as the rows' own numbers were, so that it finds its equal among them.
    values = as_tensor(
        input, (rows.dtype if rows.is_floating_point() else float64) if isinstance(input, float) else None
    )
    if not rows.ndim or (rows.ndim > 1 and (rows.ndim, rows.shape[:-1]) != (values.ndim, values.shape[:-1])):
        raise ShapeError(f"searchsorted: rows of shape {rows.shape} do not fit values of shape {values.shape}")
    if side not in (None, "right", "right" if right else "left"):
        raise ValueError(f"searchsorted: side must be 'left' or 'right', and agree with right={right}, not {side!r}")
    size, count = rows.shape[-1], zeros(values.shape, dtype=int64)
    for bit in reversed(range(size.bit_length())):  # a binary search, which finds the count bit by bit
        more = count + 2**bit
        last = more.clamp_max(size) - 1
        found = rows[last] if rows.ndim == 1 else gather(rows, -1, last)
        beyond = found > values if right or side == "right" else found >= values
        count = count.where(beyond | (more > size), more)
    return count.int() if out_int32 else count


def bucketize(input: Tensor | float, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """The number of the bucket that each value falls in, given the boundaries between buckets in order."""
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


class Histogram(NamedTuple):
    hist: Tensor
    bin_edges: Tensor


def histogram(
    input: Tensor,
    bins: int | Tensor = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """How many elements fall in each bin, and the bins' edges. Each bin holds its left edge, and the last one both."""
    if input.dtype not in (float32, float64):  # float16 cannot count past 2,048
        raise DTypeError(f"a histogram needs float32 or float64, not {input.dtype}; use .float()")
    values = input.detach().flatten()
    edges = bins.detach() if isinstance(bins, Tensor) else _even_edges(values, int(bins), range)
    if edges.ndim != 1 or len(edges) < 2 or (weight is not None and weight.shape != input.shape):
        raise ShapeError(f"histogram needs one bin or more and, if any, a weight for each element of {input.shape}")
    amounts = ones_like(values) if weight is None else weight.detach().flatten()
    amounts = amounts.double().where((edges[0] <= values) & (values <= edges[-1]), 0)
    totals = index_add(amounts.new_zeros(len(edges) - 1), 0, bucketize(values, edges[1:-1], right=True), amounts)
    return Histogram((totals / totals.sum() / edges.diff() if density else totals).to(input.dtype), edges)


def _even_edges(values: Tensor, bins: int, limits: Sequence[float] | None) -> Tensor:
    low, high = limits or ((values.min().item(), values.max().item()) if len(values) else (0, 1))
    if not -math.inf < low <= high < math.inf:
        raise ValueError(f"histogram: the range from {low} to {high} must be finite and in order; give a range")
    margin = 0.5 * (low == high)
    return linspace(low - margin, high + margin, bins + 1, dtype=values.dtype)


def quantile(
    input: Tensor,
    q: float | Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: Literal["linear", "lower", "higher", "midpoint", "nearest"] = "linear",
) -> Tensor:
    """The value below which the share `q` of the elements lies. A vector of shares adds a first dimension."""
    need_float("quantile", input)
    shares = as_tensor(q, input.dtype)
    if shares.ndim > 1 or not input.numel():
        raise ShapeError(f"quantile needs some elements, and a number or vector q, not {input.shape}, {shares.shape}")
    rows = (input.flatten() if dim is None or not input.ndim else input.movedim(dim, -1)).sort(-1).values
    shares = apply(REQUIRE, shares, (shares >= 0) & (shares <= 1), message="quantile: q must be from 0 to 1, not {}")
    rank = shares.reshape(-1) * (rows.shape[-1] - 1)
    rounded = {"lower": rank.floor(), "higher": rank.ceil(), "nearest": rank.round()}
    ranks = rounded | {"linear": rank, "midpoint": (rank.floor() + rank.ceil()) / 2}
    if interpolation not in ranks:
        raise ValueError(f"quantile: interpolation must be one of {', '.join(ranks)}, not {interpolation!r}")
    rank = ranks[interpolation]
    found = lerp(rows[..., rank.floor().long()], rows[..., rank.ceil().long()], rank.frac())
    found = rows[..., -1:].where(rows[..., -1:].isnan(), found)  # NaN sorts last
    reduced = range(input.ndim) if dim is None else [dim % max(input.ndim, 1)]
    kept = [1 if axis in reduced else size for axis, size in enumerate(input.shape)] if keepdim else rows.shape[:-1]
    return found.movedim(-1, 0).reshape((*shares.shape, *kept))
