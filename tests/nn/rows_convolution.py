"""Rows for convolution, pooling and resizing. The references are the definitions, written as loops."""

import math

import numpy as np
from table import Case, row

import tinygrad_lite.nn.functional as F


def window_at(place, size, stride, dilation):
    parts = zip(place, size, stride, dilation, strict=True)
    return (..., *[slice(i * step, i * step + gap * (width - 1) + 1, gap) for i, width, step, gap in parts])


def over_windows(x, reduce, size, stride, padding, dilation, fill=0):
    """`reduce` of each window, stacked behind the dimensions that it leaves."""
    x = np.pad(x, [(0, 0), (0, 0), *[(margin, margin) for margin in padding]], constant_values=fill)
    parts = zip(x.shape[2:], size, stride, dilation, strict=True)
    places = [(length - gap * (width - 1) - 1) // step + 1 for length, width, step, gap in parts]
    found = np.stack([reduce(x[window_at(place, size, stride, dilation)]) for place in np.ndindex(*places)], -1)
    return found.reshape(*found.shape[:-1], *places)


def geometry(d, channels=2):
    rank = d.choice(2, 1, 3)
    size, stride, dilation = ([d.choice(2, 1, *[3] * (rank < 3)) for _ in range(rank)] for _ in range(3))
    padding = [d.integer(0, width // 2) for width in size]
    lengths = [gap * (width - 1) + 1 + d.choice(2, 0, 1) for width, gap in zip(size, dilation, strict=True)]
    return d.floats((d.choice(2, 1), channels, *lengths)), rank, size, stride, padding, dilation


def full_weight(weight, groups):
    """Groups are a weight that is zero outside blocks on the diagonal."""
    full = np.zeros((len(weight), weight.shape[1] * groups, *weight.shape[2:]))
    for index, filters in enumerate(weight):
        start = index // (len(weight) // groups) * weight.shape[1]
        full[index, start : start + weight.shape[1]] = filters
    return full


@row("convolution", "F.conv2d", "F.conv1d", "F.conv3d")
def _(d):
    groups = d.choice(1, 2)
    x, rank, size, *steps = geometry(d, 2 * groups)

    def reference(x, weight, bias):
        full = full_weight(weight, groups).reshape(4, -1)
        return over_windows(x, lambda patch: patch.reshape(len(x), -1) @ full.T + bias, size, *steps)

    conv = getattr(F, f"conv{rank}d")
    return Case(lambda *args: conv(*args, *steps, groups), reference, x, d.floats((4, 2, *size)), d.floats(4))


@row("convolution: transposed", "F.conv_transpose2d", "F.conv_transpose1d", "F.conv_transpose3d")
def _(d):
    groups = d.choice(1, 2)
    x, rank, size, stride, padding, dilation = geometry(d)
    extra = [d.integer(0, step - 1) for step in stride]

    def reference(x, weight, bias):
        parts = zip(x.shape[2:], stride, size, dilation, extra, strict=True)
        out = np.zeros((len(x), 2 * groups, *[(n - 1) * s + g * (k - 1) + 1 + e for n, s, k, g, e in parts]))
        for place in np.ndindex(x.shape[2:]):
            out[window_at(place, size, stride, dilation)] += np.tensordot(
                x[..., *place], full_weight(weight, groups), 1
            )
        return out[..., *[slice(cut, -cut or None) for cut in padding]] + bias.reshape(-1, *[1] * rank)

    conv, options = getattr(F, f"conv_transpose{rank}d"), (stride, padding, extra, groups, dilation)
    return Case(lambda *args: conv(*args, *options), reference, x, d.floats((2, 2, *size)), d.floats(2 * groups))


def per_channel(reduce):
    return lambda patch: reduce(patch.reshape(*patch.shape[:2], -1), -1)


@row("max pooling", "F.max_pool2d", "F.max_pool1d", "F.max_pool3d")
def _(d):
    x, rank, *options = geometry(d)
    pool = getattr(F, f"max_pool{rank}d")
    return Case(lambda x: pool(x, *options), lambda x: over_windows(x, per_channel(np.max), *options, -np.inf), x)


@row("max pooling: tiles and large windows")
def _(d):
    side = d.choice(2, 5)
    options = [(side, side), (side, side), (0, 0), (1, 1)]
    x = d.floats((2, 2, side * d.integer(1, 2), 2 * side))
    return Case(lambda x: F.max_pool2d(x, side), lambda x: over_windows(x, per_channel(np.max), *options), x)


@row("average pooling", "F.avg_pool2d", "F.avg_pool1d", "F.avg_pool3d")
def _(d):
    x, rank, *options, _ = geometry(d)
    pool, with_padding = getattr(F, f"avg_pool{rank}d"), d.flag()
    return Case(
        lambda x: pool(x, *options, count_include_pad=with_padding),
        lambda x: over_windows(x, per_channel(np.nanmean), *options, [1] * rank, 0 if with_padding else np.nan),
        x,
    )


@row("columns", "F.unfold")
def _(d):
    def reference(x):
        return over_windows(x, lambda patch: patch.reshape(2, -1), (2, 3), (2, 2), (1, 1), (1, 1)).reshape(2, 12, -1)

    return Case(lambda x: F.unfold(x, (2, 3), 1, 1, 2), reference, d.floats((2, 2, *d.shape(2, 2))))


def add_adaptive(kind, reduce):
    @row(f"adaptive {kind} pooling", *[f"F.adaptive_{kind}_pool{rank}d" for rank in (2, 1, 3)])
    def _(d):
        x = d.floats((1, 2, *d.shape(1, 3, max_side=5)))
        size, pool = tuple(d.choice(3, 1, 2) for _ in x.shape[2:]), getattr(F, f"adaptive_{kind}_pool{x.ndim - 2}d")

        def reference(x):
            out = np.empty((1, 2, *size))
            for place in np.ndindex(size):
                parts = zip(place, x.shape[2:], size, strict=True)
                bins = [slice(math.floor(i * n / m), math.ceil((i + 1) * n / m)) for i, n, m in parts]
                out[..., *place] = per_channel(reduce)(x[..., *bins])
            return out

        return Case(lambda x: pool(x, size), reference, x)


add_adaptive("max", np.max)
add_adaptive("avg", np.mean)


@row("resizing", "F.interpolate")
def _(d):
    x, size = d.floats((1, 2, *d.shape(2, 2))), (d.choice(4, 1, 2), d.choice(8, 1, 2))
    rows, columns = (np.arange(count) * length // count for count, length in zip(size, x.shape[2:], strict=True))
    return Case(lambda x: F.interpolate(x, size), lambda x: x[..., rows[:, None], columns], x)


@row("resizing: linear")
def _(d):
    x, size, corners = d.floats((1, 2, d.integer(2, 4))), d.integer(2, 7), d.flag()
    length = x.shape[-1]
    places = np.linspace(0, length - 1, size) if corners else (np.arange(size) + 0.5) * length / size - 0.5
    return Case(
        lambda x: F.interpolate(x, size, mode="linear", align_corners=corners),
        lambda x: np.apply_along_axis(lambda line: np.interp(places, range(length), line), -1, x),
        x,
    )


@row("resizing: cubic")
def _(d):
    x, size = d.floats((1, 2, 1, d.integer(2, 5))), d.integer(2, 7)
    length = x.shape[-1]

    def reference(x):
        out = np.zeros((1, 2, 1, size))
        for i in range(size):
            place = (i + 0.5) * length / size - 0.5
            for j in range(math.floor(place) - 1, math.floor(place) + 3):
                t = abs(place - j)
                weight = 1.25 * t**3 - 2.25 * t**2 + 1 if t < 1 else -0.75 * (t - 1) * (t - 2) ** 2
                out[..., i] += weight * x[..., min(max(j, 0), length - 1)]
        return out

    return Case(lambda x: F.interpolate(x, (1, size), mode="bicubic"), reference, x)


@row("max pooling: indices")
def _(d):
    """Three elements in two bins are windows of two, one apart."""

    def reference(x):
        indices = np.stack([x[..., :2].argmax(-1), x[..., 1:].argmax(-1) + 1], -1)
        return (np.take_along_axis(x, indices, -1), indices) * 2

    def both(x):
        return *F.max_pool1d(x, 2, 1, return_indices=True), *F.adaptive_max_pool1d(x, 2, return_indices=True)

    return Case(both, reference, d.floats((*d.shape(1, 2), 3)))


@row("columns: folded", "F.fold")
def _(d):
    def reference(x):
        out = np.zeros((2, 1, 5, 6))
        for column, place in enumerate(np.ndindex(4, 2)):
            out[window_at(place, (2, 3), (1, 2), (1, 1))] += x[..., column].reshape(2, 1, 2, 3)
        return out[..., 1:-1, 1:-1]

    return Case(lambda x: F.fold(x, (3, 4), (2, 3), 1, 1, (1, 2)), reference, d.floats((2, 6, 8)), extremes=False)


@row("F.pixel_shuffle", "F.pixel_unshuffle")
def _(d):
    r, (height, width) = d.choice(2, 3, 1), d.shape(2, 2, max_side=3)

    def reference(x):
        out = np.empty((2, 2, height * r, width * r))
        for i, j in np.ndindex(r, r):
            out[..., i::r, j::r] = x[:, i * r + j :: r * r]
        return out, x

    x = d.floats((2, 2 * r * r, height, width))
    return Case(lambda x: (y := F.pixel_shuffle(x, r), F.pixel_unshuffle(y, r)), reference, x)


@row("F.grid_sample", "F.affine_grid")
def _(d):
    """A pixel's share falls in a straight line, to 0 at its neighbours."""
    x, theta = d.floats((2, 2, 3, 4)), d.floats((2, 2, 3), -1, 1)

    def reference(x, theta):
        pixels = np.stack([*np.meshgrid([-1, 0, 1], [-1, 1]), np.ones((2, 3))])
        across, down = np.einsum("nij,jrc->inrc", theta, pixels)[..., None]
        shares = [np.maximum(1 - abs((at + 1) * (n - 1) / 2 - np.arange(n)), 0) for at, n in ((down, 3), (across, 4))]
        return np.einsum("nkhw,nrch,nrcw->nkrc", x, *shares)

    def warped(x, theta):
        return F.grid_sample(x, F.affine_grid(theta, (2, 2, 2, 3), align_corners=True), align_corners=True)

    return Case(warped, reference, x, theta, extremes=False)
