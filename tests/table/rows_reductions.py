"""Rows for reductions, scans and sorting."""

import numpy as np

import tinygrad_lite as tl
from table import Case, row


def grouped(d, min_side=1):
    """An array, some of its dimensions (or None for all), and keepdim."""
    x = d.floats(d.shape(min_side=min_side))
    return x, (d.dims(x) if x.ndim and d.flag() else None), d.flag()


def along(d, **limits):
    x = d.floats(d.shape(min_dims=1, **limits))
    return x, d.dim(x)


def reduction(name, reference, min_side=1):
    @row(name)
    def _(d):
        x, dims, keep = grouped(d, min_side)
        return Case(lambda x: getattr(tl, name)(x, dims, keep), lambda x: reference(x, dims, keepdims=keep), x)


def log_sum_exp(x, dims, keepdims):
    return np.log(np.exp(x).sum(dims, keepdims=keepdims))


reduction("sum", np.sum, min_side=0)
reduction("mean", np.mean)
reduction("amax", np.max)
reduction("amin", np.min)
reduction("logsumexp", log_sum_exp)


@row("sum: integers", "count_nonzero", "any", "all")
def _(d):
    x, dims, keep = grouped(d, min_side=0)
    return Case(
        lambda x: (x.sum(dims, keep), (x > 0).sum(dims), x.count_nonzero(dims), x.any(dims, keep), x.all(dims, keep)),
        lambda x: (
            *(x.sum(dims, keepdims=keep), (x > 0).sum(dims), (x != 0).sum(dims)),
            *(x.any(dims, keepdims=keep), x.all(dims, keepdims=keep)),
        ),
        x.astype(np.int32),
    )


@row("amax: many short rows")
def _(d):
    return Case(lambda x: x.amax(1), lambda x: x.max(1), d.floats((33, d.integer(2, 3))))


@row("nansum", "nanmean")
def _(d):
    x = d.floats((3, d.integer(1, 3)))
    x[1:][d.bools(x[1:].shape)] = np.nan
    return Case(lambda x: (tl.nansum(x, 0), tl.nanmean(x, 0)), lambda x: (np.nansum(x, 0), np.nanmean(x, 0)), x)


@row("var", "std", "var_mean", "std_mean")
def _(d):
    x = d.floats(d.shape(min_dims=1, min_side=2))
    dims, keep, correction = d.dims(x), d.flag(), d.choice(1, 0)

    def reference(x):
        var, std = (f(x, dims, keepdims=keep, ddof=correction) for f in (np.var, np.std))
        return var, std, var, x.mean(dims, keepdims=keep), std, x.mean(dims, keepdims=keep)

    options = {"dim": dims, "keepdim": keep, "correction": correction}
    return Case(
        lambda x: (tl.var(x, **options), tl.std(x, **options), *tl.var_mean(x, **options), *tl.std_mean(x, **options)),
        reference,
        x,
    )


@row("norm", "linalg.vector_norm")
def _(d):
    (x, dims, keep), p = grouped(d), d.choice(2, 1, 3, 0, np.inf, -np.inf, 0.5, -1)
    return Case(
        lambda x: (tl.norm(x, p, dims, keep), tl.linalg.vector_norm(x, p, dims, keep)),
        lambda x: 2 * [np.linalg.vector_norm(x, ord=p, axis=dims, keepdims=keep)],
        x + np.sign(x) / 4,
    )


def extreme(name):
    @row(name, f"arg{name}")
    def _(d):
        (x, dim), keep = along(d), d.flag()

        def reference(x):
            value, position = getattr(x, name), getattr(x, f"arg{name}")
            return value(), value(dim, keepdims=keep), position(dim, keepdims=keep), position()

        return Case(
            lambda x: (getattr(tl, name)(x), *getattr(tl, name)(x, dim, keep), getattr(tl, f"arg{name}")(x)),
            reference,
            x,
        )


extreme("max")
extreme("min")


@row("softmax", "log_softmax")
def _(d):
    x, dim = along(d)
    return Case(
        lambda x: (tl.softmax(x, dim), tl.log_softmax(x, dim)),
        lambda x: (np.exp(x) / np.exp(x).sum(dim, keepdims=True), x - log_sum_exp(x, dim, True)),
        x,
    )


def with_zeros(d, x):
    return np.where(d.bools(x.shape) & d.flag(), 0, x)


@row("prod")
def _(d):
    (x, dim), keep = along(d, min_side=0), d.flag()
    return Case(
        lambda x: (tl.prod(x, dim, keep), tl.prod(x.cos())),
        lambda x: (x.prod(dim, keepdims=keep), np.cos(x).prod()),
        with_zeros(d, x),
    )


@row("cumsum")
def _(d):
    x, dim = along(d, min_side=0)
    return Case(lambda x: tl.cumsum(x, dim), lambda x: x.cumsum(dim), x)


@row("cumprod")
def _(d):
    x, dim = along(d, min_side=0)
    return Case(lambda x: tl.cumprod(x, dim), lambda x: x.cumprod(dim), with_zeros(d, x))


@row("cumprod: long")
def _(d):
    return Case(lambda x: tl.cumprod(x, 0), np.cumprod, d.floats((d.integer(65, 90),), 0.8, 1.2))


@row("diff")
def _(d):
    (x, dim), n = along(d), d.integer(1, 2)
    return Case(lambda x: tl.diff(x, n, dim), lambda x: np.diff(x, n, dim), x)


@row("sort", "argsort")
def _(d):
    (x, dim), sign = along(d, min_side=0), d.choice(1, -1)
    return Case(
        lambda x: (*tl.sort(x, dim, sign < 0), tl.argsort(x.round(), dim=dim, descending=sign < 0, stable=True)),
        lambda x: (
            *(sign * np.sort(sign * x, dim), np.argsort(sign * x, dim)),
            np.argsort(sign * x.round(), dim, kind="stable"),
        ),
        x,
    )


@row("topk")
def _(d):
    (x, dim), sign = along(d, max_dims=2, max_side=12), d.choice(-1, 1)
    k = min(d.choice(1, 2, 0, 5), x.shape[dim])
    return Case(
        lambda x: tl.topk(x, k, dim, sign < 0),
        lambda x: (sign * np.sort(sign * x, dim).take(range(k), dim), np.argsort(sign * x, dim).take(range(k), dim)),
        x,
    )


@row("median")
def _(d):
    x, dim = along(d)
    middle = (x.shape[dim] - 1) // 2
    return Case(
        lambda x: (tl.median(x), *tl.median(x, dim)),
        lambda x: (
            np.quantile(x, 0.5, method="lower"),
            *(np.sort(x, dim).take(middle, dim), np.argsort(x, dim).take(middle, dim)),
        ),
        x,
    )


@row("unique", "bincount")
def _(d):
    return Case(
        lambda x: (*tl.unique(x, return_inverse=True, return_counts=True), tl.bincount(x, minlength=2)),
        lambda x: (*np.unique(x, return_inverse=True, return_counts=True), np.bincount(x, minlength=2)),
        d.integers((d.integer(0, 6),), 0, 4),
        static=False,
    )


@row("sum: many short rows")
def _(d):
    keep = d.flag()
    return Case(
        lambda x: x.clamp(-1, 1).relu().sum(1, keep),
        lambda x: x.clip(0, 1).sum(1, keepdims=keep),
        d.rng.choice([-1.5, -0.5, 0.3, 0.6, 1.5], (2100, 2)),
    )
