"""Rows for the ops that rearrange, pick and write elements."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

import tinygrad_lite as tl
from table import Case, row
from tinygrad_lite.engine.paths import STRIDED


def array(d, min_dims=1, **limits):
    return d.floats(d.shape(min_dims, **limits))


def same_code(function, *inputs, **details):
    """For code that NumPy runs as it is."""
    return Case(function, function, *inputs, **details)


@row("reshape", "view", "reshape_as", "contiguous", "ravel")
def _(d):
    x = array(d, 0, min_side=0)
    shape = tuple(d.draw(st.permutations((*x.shape, 1))))
    return Case(
        lambda x: (tl.reshape(x, shape), x.view(shape).reshape_as(x), x.transpose(0, -1).contiguous().ravel()),
        lambda x: (x.reshape(shape), x, (x.swapaxes(0, -1) if x.ndim else x).ravel()),
        x,
    )


@row("flatten", "unflatten")
def _(d):
    x = array(d, 2)
    return Case(
        lambda x: (tl.flatten(x), x.flatten(1), tl.unflatten(x.flatten(0, 1), 0, (-1, x.shape[1]))),
        lambda x: (x.ravel(), x.reshape(len(x), -1), x),
        x,
    )


@row("squeeze", "unsqueeze")
def _(d):
    x = array(d, 0, max_side=2)
    dim = d.integer(-x.ndim - 1, x.ndim)
    return Case(
        lambda x: (tl.squeeze(x), tl.unsqueeze(x, dim), x.unsqueeze(dim).squeeze(dim)),
        lambda x: (x.squeeze(), np.expand_dims(x, dim), x),
        x,
    )


@row("permute", "transpose", "movedim")
def _(d):
    x = array(d, min_side=0)
    order, a, b = d.draw(st.permutations(range(x.ndim))), d.dim(x), d.dim(x)
    return Case(
        lambda x: (tl.permute(x, order), tl.transpose(x, a, b), tl.movedim(x, a, b)),
        lambda x: (x.transpose(order), x.swapaxes(a, b), np.moveaxis(x, a, b)),
        x,
    )


@row("permute: a cycle")
def _(d):
    return Case(lambda x: x.permute(1, 2, 0), lambda x: x.transpose(1, 2, 0), array(d, 3))


@row("t")
def _(d):
    return Case(lambda x: (tl.t(x), x.T, x.mT), lambda x: (x.T, x.T, x.T), array(d, 2, max_dims=2))


@row("expand", "expand_as", "broadcast_tensors")
def _(d):
    shape = d.shape(min_side=0)
    return Case(
        lambda x, y: (x.expand(shape), x.expand_as(y), *tl.broadcast_tensors(x, y)),
        lambda x, y: [*3 * [np.broadcast_to(x, shape)], y],
        *(d.floats(d.broadcastable(shape)), d.floats(shape)),
    )


@row("repeat", "tile")
def _(d):
    x = array(d, 0, max_dims=2)
    counts = d.shape(max(x.ndim, 1), 3, min_side=0, max_side=2)
    return Case(lambda x: (x.repeat(counts), tl.tile(x, (2,))), lambda x: (np.tile(x, counts), np.tile(x, 2)), x)


@row("repeat_interleave")
def _(d):
    x, count = array(d), d.choice(2, 5, 0)
    dim = d.choice(d.dim(x), None)
    return Case(lambda x: tl.repeat_interleave(x, count, dim), lambda x: x.repeat(count, dim), x)


@row("repeat_interleave: counts")
def _(d):
    x = array(d)
    dim = d.dim(x)
    counts = d.integers(x.shape[dim], 0, 3)
    return Case(lambda x, n: tl.repeat_interleave(x, n, dim), lambda x, n: x.repeat(n, dim), x, counts, static=False)


@row("cat")
def _(d):
    x = array(d)
    dim = d.dim(x)
    y = d.floats(x.take([0] * d.choice(1, 3, 0), dim).shape)
    return Case(lambda x, y: tl.cat([x, y, x], dim), lambda x, y: np.concatenate([x, y, x], dim), x, y)


@row("stack", "hstack", "vstack")
def _(d):
    x = array(d, 0, min_side=0)
    dim = d.integer(-x.ndim - 1, x.ndim)
    return Case(
        lambda *xs: (tl.stack(xs, dim), tl.hstack(xs), tl.vstack(xs)),
        lambda *xs: (np.stack(xs, dim), np.hstack(xs), np.vstack(xs)),
        *(x, d.floats(x.shape)),
    )


@row("split", "chunk", "unbind")
def _(d):
    x, size = array(d, max_side=3), d.integer(1, 3)
    dim = d.dim(x)
    total = x.shape[dim]
    return Case(
        lambda x: (*tl.split(x, size, dim), *tl.chunk(x, 2, dim), *tl.unbind(x, dim)),
        lambda x: (
            *np.split(x, range(size, total, size), dim),
            *np.array_split(x, min(total, 2), dim),
            *np.moveaxis(x, dim, 0),
        ),
        x,
    )


@row("select", "narrow")
def _(d):
    x = array(d)
    dim = d.dim(x)
    start = d.integer(0, x.shape[dim] - 1)
    stop = d.integer(start, x.shape[dim])
    return Case(
        lambda x: (tl.select(x, dim, start), tl.narrow(x, dim, start, stop - start)),
        lambda x: (x.take(start, dim), x.take(np.arange(start, stop), dim)),
        x,
    )


@row("flip", "roll")
def _(d):
    x = array(d)
    dims = d.dims(x)
    shifts = tuple(d.integer(-5, 5) for _ in dims)
    return Case(
        lambda x: (tl.flip(x, dims), tl.roll(x, shifts, dims), tl.roll(x, 1)),
        lambda x: (np.flip(x, dims), np.roll(x, shifts, dims), np.roll(x, 1)),
        x,
    )


@row("pad")
def _(d):
    x, amounts = array(d, 3, min_side=3), [d.choice(1, 0, 2) for _ in range(4)]
    mode, numpy_mode = d.choice(("constant",) * 2, ("reflect",) * 2, ("replicate", "edge"), ("circular", "wrap"))
    return Case(
        lambda x: (tl.pad(x, amounts, mode), tl.pad(x, (-1, 1), value=7)),
        lambda x: (
            np.pad(x, [(0, 0), amounts[2:], amounts[:2]], numpy_mode),
            np.pad(x[..., 1:], [(0, 0), (0, 0), (0, 1)], constant_values=7),
        ),
        x,
    )


@row("tril", "triu", "tril_", "triu_")
def _(d):
    k = d.integer(-2, 2)
    return Case(
        lambda x: (tl.tril(x, k), tl.triu(x, k), x.clone().tril_(k), x.clone().triu_(k)),
        lambda x: 2 * (np.tril(x, k), np.triu(x, k)),
        array(d, 2),
    )


@row("diagonal")
def _(d):
    x, k = array(d, 2), d.integer(-2, 2)
    a, b = d.draw(st.permutations(range(x.ndim)))[:2]
    return same_code(lambda x: x.diagonal(k, a, b), x)


@row("diag", "diag_embed")
def _(d):
    k = d.integer(-1, 1)
    return Case(
        lambda x: (tl.diag(x, k), tl.diag(x[0], k), tl.diag_embed(x, k)),
        lambda x: (np.diag(x, k), np.diag(x[0], k), np.stack([np.diag(line, k) for line in x])),
        array(d, 2, max_dims=2, max_side=3),
    )


def basic_key(d, x):
    return d.draw(basic_indices(x.shape, allow_newaxis=True, max_dims=4))


def advanced_key(d, x):
    """Index arrays that broadcast together, among slices and None, with at least one array."""
    common, first = d.shape(1, 2), d.integer(0, x.ndim - 1)
    key = []
    for axis, size in enumerate(x.shape):
        index = d.integers(common if axis == first else common[-1:], -size, size)
        key += [index] if axis == first else d.choice([slice(None)], [index], [slice(None, None, 2), None])
    return key


def with_arrays(key, arrays):
    supply = iter(arrays)
    return tuple(next(supply) if isinstance(part, np.ndarray) else part for part in key)


def arrays_in(key):
    return [part for part in key if isinstance(part, np.ndarray)]


def assigned(x, key, value):
    result = x * 1 if hasattr(x, "clone") else np.array(x)
    result[key] = value
    return result


@row("x[basic]")
def _(d):
    x = array(d, 0)
    key = basic_key(d, x)
    return same_code(lambda x: x[key], x)


@row("x[arrays]")
def _(d):
    x = array(d)
    key = advanced_key(d, x)
    return same_code(lambda x, *arrays: x[with_arrays(key, arrays)], x, *arrays_in(key))


@row("x[0-d tensor]")
def _(d):
    x = array(d, 2)
    return same_code(lambda x, i: (x[i], x[:, i], x[i, [0, 0]]), x, d.integers((), -1, 1))


@row("x[mask]", "masked_select", "nonzero", "argwhere")
def _(d):
    x = array(d)
    return Case(
        lambda x, mask: (x[mask], tl.masked_select(x, x > 0), tl.nonzero(mask), tl.argwhere(x), *tl.where(mask)),
        lambda x, mask: (x[mask], x[x > 0], np.argwhere(mask), np.argwhere(x), *np.where(mask)),
        *(x, d.bools(x.shape[: d.integer(1, x.ndim)])),
        static=False,
    )


@row("x[basic] = y")
def _(d):
    x = array(d, 0)
    key = basic_key(d, x)
    return same_code(lambda x, y: assigned(x, key, y), x, d.floats(d.broadcastable(x[key].shape)))


@row("x[arrays] = y")
def _(d):
    x = array(d)
    key = advanced_key(d, x)
    y = d.floats(d.broadcastable(x[tuple(key)].shape))
    return same_code(lambda x, y, *arrays: assigned(x, with_arrays(key, arrays), y), x, y, *arrays_in(key))


@row("x[mask] = y")
def _(d):
    x = array(d)
    mask = d.bools(x.shape[: d.integer(1, x.ndim)])
    y = d.floats(d.broadcastable(x[mask].shape))
    return same_code(lambda x, y, mask: assigned(x, mask, y), x, y, mask, static=False)


@row("writes through views")
def _(d):
    def function(x, y):
        z = x * 2
        column = z.T[0]
        z.reshape(-1)[1::2] += y
        z[0] *= x[-1]
        return z, column

    return same_code(function, array(d, 2, max_dims=2), d.floats(()))


@row("a write through a long chain of views")
def _(d):
    def function(x, y):
        part = z = x * 2
        for _ in range(10):
            part = part.reshape(1, -1)[0]
        part[::2] *= y
        return z, part

    return same_code(function, array(d, 2, max_dims=2), d.floats(()))


@row("the primitive that stands for a long chain of views")
def _(d):
    return Case(
        lambda x: STRIDED(x, offset=1, shape=(2, 2), strides=(1, 3)),
        lambda x: x[..., np.array([[1, 4], [2, 5]])],
        d.floats((*d.shape(max_dims=1), 6)),
    )


@row("copy_", "fill_", "zero_", "fill_diagonal_")
def _(d):
    x = array(d, 2, max_dims=2)
    return Case(
        lambda x, y: (x.clone().copy_(y), x.clone().fill_(y.sum()), x.clone().zero_(), x.clone().fill_diagonal_(5)),
        lambda x, y: (0 * x + y, 0 * x + y.sum(), 0 * x, np.where(np.eye(*x.shape), 5, x)),
        *(x, d.floats(d.broadcastable(x.shape))),
    )


def indexed(d):
    """An array, a dimension, and an index for gather or scatter."""
    x = array(d)
    dim = d.dim(x)
    shape = [d.choice(3, 1) if axis == dim % x.ndim else d.choice(size, 1) for axis, size in enumerate(x.shape)]
    return x, dim, d.integers(shape, 0, x.shape[dim])


def places(index, dim):
    key = list(np.indices(index.shape))
    key[dim] = index
    return tuple(key)


def added(x, key, value):
    np.add.at(x := x.copy(), key, value)
    return x


@row("gather")
def _(d):
    x, dim, index = indexed(d)
    return Case(lambda x, index: tl.gather(x, dim, index), lambda x, index: x[places(index, dim)], x, index)


@row("take_along_dim")
def _(d):
    x = array(d)
    dim = d.dim(x)
    index = d.integers([d.choice(size, 1) for size in x.shape], 0, x.shape[dim])
    return Case(lambda x, i: tl.take_along_dim(x, i, dim), lambda x, i: np.take_along_axis(x, i, dim), x, index)


@row("scatter", "scatter_")
def _(d):
    x, dim, index = indexed(d)
    return Case(
        lambda x, i, y: (tl.scatter(x, dim, i, y), x.clone().scatter_(dim, i, y), x.clone().scatter_(dim, i, 1.5)),
        lambda x, i, y: [assigned(x, places(i, dim), value) for value in (y, y, 1.5)],
        *(x, index, d.floats(index.shape)),
    )


@row("scatter_add", "scatter_add_")
def _(d):
    x, dim, index = indexed(d)
    return Case(
        lambda x, i, y: (tl.scatter_add(x, dim, i, y), x.clone().scatter_add_(dim, i, y)),
        lambda x, i, y: 2 * [added(x, places(i, dim), y)],
        *(x, index, d.floats(index.shape)),
    )


@row("index_select", "index_add", "index_add_", "index_fill", "index_fill_")
def _(d):
    x = array(d)
    dim = d.dim(x)
    index, before = d.integers(d.choice(3, 1, 0), 0, x.shape[dim]), (slice(None),) * (dim % x.ndim)
    return Case(
        lambda x, i, y: (
            tl.index_select(x, dim, i),
            *(tl.index_add(x, dim, i, y, alpha=2), x.clone().index_add_(dim, i, y, alpha=2)),
            *(tl.index_fill(x, dim, i, 3), x.clone().index_fill_(dim, i, 3)),
        ),
        lambda x, i, y: (x.take(i, dim), *2 * [added(x, (*before, i), 2 * y)], *2 * [assigned(x, (*before, i), 3)]),
        *(x, index, d.floats(x.take(index, dim).shape)),
    )


@row("index_copy", "index_copy_")
def _(d):
    x = array(d)
    dim = d.dim(x)
    index, before = d.rng.permutation(x.shape[dim])[:2], (slice(None),) * (dim % x.ndim)
    return Case(
        lambda x, i, y: (tl.index_copy(x, dim, i, y), x.clone().index_copy_(dim, i, y)),
        lambda x, i, y: 2 * [assigned(x, (*before, i), y)],
        *(x, index, d.floats(x.take(index, dim).shape)),
    )
