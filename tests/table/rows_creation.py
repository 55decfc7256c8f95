"""Rows for the functions that make tensors. For the random ones, a row checks what every draw must satisfy;
`test_random_numbers.py` checks their distributions."""

import numpy as np

import tinygrad_lite as tl
from table import Case, row


@row("tensor", "as_tensor", "from_numpy", "from_dlpack", "new_tensor")
def _(d):
    data = d.floats(d.shape()).astype(np.float32)
    return Case(
        lambda: (tl.tensor(data.tolist()), tl.as_tensor(data), tl.from_numpy(data), tl.ones(1).new_tensor(data)),
        lambda: 4 * [data],
    )


@row("zeros", "ones", "full", "eye")
def _(d):
    shape, n, m = d.shape(min_side=0), d.integer(0, 3), d.integer(0, 3)
    return Case(
        lambda: (tl.zeros(shape), tl.ones(shape), tl.full(shape, 2.5), tl.full(shape, 7), tl.eye(n, m)),
        lambda: (np.zeros(shape), np.ones(shape), np.full(shape, 2.5), np.full(shape, 7), np.eye(n, m)),
    )


@row("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full")
def _(d):
    return Case(
        lambda x: (
            *(tl.zeros_like(x), tl.ones_like(x), tl.full_like(x, 3)),
            *(x.new_zeros(2), x.new_ones(2), x.new_full((2,), 3)),
        ),
        lambda x: [np.full(shape, value, x.dtype) for shape in (x.shape, 2) for value in (0, 1, 3)],
        d.floats(d.shape()).astype(d.choice(np.float64, np.int32)),
    )


@row("arange", "linspace", "logspace")
def _(d):
    start, count, step = d.integer(-3, 3), d.integer(0, 5), d.choice(1, -2, 0.25)
    end = start + count * step
    return Case(
        lambda: (tl.arange(count), tl.arange(start, end, step), tl.linspace(start, 2, count), tl.logspace(0, 2, count)),
        lambda: (np.arange(count), np.arange(start, end, step), np.linspace(start, 2, count), np.logspace(0, 2, count)),
    )


@row("meshgrid")
def _(d):
    indexing = d.choice("ij", "xy")
    return Case(
        lambda *xs: tl.meshgrid(*xs, indexing=indexing),
        lambda *xs: np.meshgrid(*xs, indexing=indexing),
        *[d.floats(size) for size in d.shape(min_dims=1)],
    )


@row("rand", "rand_like", "uniform_")
def _(d):
    return Case(
        lambda x: [u.floor() for u in (tl.rand(x.shape, dtype=x.dtype), tl.rand_like(x), x.clone().uniform_(3, 4))],
        lambda x: (0 * x, 0 * x, 0 * x + 3),
        d.floats(d.shape()),
    )


@row("randn", "randn_like", "normal", "normal_")
def _(d):
    def draws(x):
        many = tl.randn(3000).abs().max().expand(x.shape)
        return tl.randn(x.shape), many, tl.randn_like(x), tl.normal(x, 0.5), x.clone().normal_()

    return Case(
        lambda x: [z.abs() < 7 for z in draws(x)],
        lambda x: 5 * [np.full(x.shape, True)],
        d.floats(d.shape()),
    )


@row("randint", "randint_like", "random_", "randperm")
def _(d):
    n = d.integer(0, 5)
    return Case(
        lambda x: (
            *(tl.randint(4, 8, x.shape) // 4, tl.randint_like(x, 4) // 4, x.clone().random_(4, 8) // 4),
            tl.randperm(n).sort().values,
        ),
        lambda x: (0 * x + 1, 0 * x, 0 * x + 1, np.arange(n)),
        d.integers(d.shape(), 0, 2),
    )


@row("bernoulli", "bernoulli_", "multinomial")
def _(d):
    def function(hot):
        p = hot.float()
        return tl.bernoulli(p), p.clone().bernoulli_(1.0), tl.multinomial(p, 2, True), tl.multinomial(p, 1)

    return Case(
        function,
        lambda hot: (hot * 1.0, np.ones(hot.shape), hot.argmax(1)[:, None].repeat(2, 1), hot.argmax(1)[:, None]),
        np.eye(3, dtype=int)[d.integers(d.integer(1, 3), 0, 3)],
    )
