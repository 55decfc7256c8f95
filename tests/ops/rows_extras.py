"""Searches, histograms and the rarer functions."""

import itertools

import numpy as np
import scipy.special
from table import Case, row

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F


@row("searchsorted", "bucketize")
def _(d):
    edges, x, side = np.sort(d.integers(d.integer(0, 9), 0, 6)), d.integers(d.shape(), -1, 7), d.choice("left", "right")
    search = d.choice(tl.searchsorted, lambda edges, x, right: tl.bucketize(x, edges, right=right))
    return Case(lambda e, x: search(e, x, right=side == "right"), lambda e, x: np.searchsorted(e, x, side), edges, x)


@row("searchsorted: rows")
def _(d):
    edges, x = np.sort(d.floats((3, d.integer(1, 6)))), d.floats((3, 4))
    return Case(tl.searchsorted, lambda e, x: (e[:, None] < x[..., None]).sum(-1), edges, x, order=0)


@row("histogram")
def _(d):
    x, bins, density = d.floats(d.shape(min_dims=1, min_side=2)), d.integer(1, 5), d.flag()
    return Case(
        lambda x: tuple(tl.histogram(x.double(), bins, density=density)),
        lambda x: np.histogram(x.astype(float), bins, density=density, weights=np.ones(x.shape)),
        x,
        dtype=tl.float64,
        order=0,
        static=False,
    )


@row("quantile")
def _(d):
    x, keep = d.floats(d.shape(min_dims=1, max_side=3)), d.flag()
    dim, q = d.choice(None, d.dim(x)), d.choice(0.3, 1.0, [0.0, 0.45, 0.8])
    method = d.choice("linear", "lower", "higher", "midpoint", "nearest")
    return Case(
        lambda x: tl.quantile(x, q, dim, keep, interpolation=method),
        lambda x: np.quantile(x, q, dim, keepdims=keep, method=method),
        x,
    )


@row("nextafter")
def _(d):
    x = d.floats(d.shape())
    return Case(lambda x: tl.nextafter(x, 5.0), lambda x: np.nextafter(x, 5.0), x)


@row("pinverse", "linalg.pinv")
def _(d):
    shape = d.choice((3, 2), (2, 3), (2, 3, 3))
    return Case(tl.pinverse, np.linalg.pinv, d.floats(shape, -0.4, 0.4) + np.eye(*shape[-2:]) * [1, 2, 3][: shape[-1]])


@row("linalg.lstsq")
def _(d):
    shape = d.choice((3, 2), (2, 3))
    a, b = d.floats(shape, -0.4, 0.4) + np.eye(*shape) * [1, 2, 3][: shape[1]], d.floats(shape[:1] + d.choice((), (2,)))
    return Case(lambda a, b: tl.linalg.lstsq(a, b).solution, lambda a, b: np.linalg.lstsq(a, b)[0], a, b)


@row("cartesian_prod")
def _(d):
    vectors = [d.floats(d.integer(1, 3)) for _ in range(d.integer(2, 3))]
    return Case(tl.cartesian_prod, lambda *vectors: np.array(list(itertools.product(*vectors))), *vectors)


@row("cross")
def _(d):
    return Case(lambda a, b: tl.cross(a, b, -1), np.cross, d.floats((2, 3)), d.floats(d.choice((2, 3), (1, 3))))


@row("unfold: of a tensor")
def _(d):
    x = d.floats(d.shape(min_dims=1, max_side=3))
    dim = d.dim(x) % x.ndim
    size, step = d.integer(1, x.shape[dim]), d.integer(1, 2)
    every = (slice(None),) * dim + (slice(None, None, step),)
    slide = np.lib.stride_tricks.sliding_window_view
    return Case(lambda x: tl.Tensor.unfold(x, dim, size, step), lambda x: slide(x, size, dim)[every], x)


def _seeded_uniform(shape):
    tl.manual_seed(7)
    return np.array(tl.rand(shape, dtype=tl.float64))


@row("gumbel_softmax")
def _(d):
    x, tau = d.floats(d.shape(min_dims=1)), d.choice(1.0, 0.7)
    dim, noise = d.dim(x), -np.log(-np.log(_seeded_uniform(x.shape)))

    def drawn(x):
        tl.manual_seed(7)
        return F.gumbel_softmax(x, tau, dim=dim)

    return Case(drawn, lambda x: scipy.special.softmax((x + noise) / tau, dim), x, static=False)


@row("resize_", "resize_as_")
def _(d):
    x, shape = d.floats(d.shape(max_side=3)), d.shape(min_dims=1, max_side=3)
    size = int(np.prod(shape))
    return Case(
        lambda x: ((x * 1).resize_(*shape), (x * 1).resize_as_(tl.zeros(shape))),
        lambda x: (np.pad(x.ravel(), (0, size))[:size].reshape(shape),) * 2,
        x,
        static=False,
    )


@row("addmm_")
def _(d):
    inputs = d.floats((2, 4)), d.floats((2, 3)), d.floats((3, 4))
    return Case(lambda c, a, b: c.clone().addmm_(a, b, beta=2), lambda c, a, b: 2 * c + a @ b, *inputs)
