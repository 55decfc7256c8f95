"""An op whose answer fits its dtype gives it. The table checks that of every row; here are the known hard inputs."""

import numpy as np
import pytest

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn
from tinygrad_lite.compiler import Compiled
from tinygrad_lite.engine.errors import DTypeError

HALF, SINGLE, DOUBLE = tl.float16, tl.float32, tl.float64

HARD = {
    "std in float16": (tl.std, HALF, [-500, 0, 500], 500),
    "var whose sum overflows": (tl.var, SINGLE, [-1.5e19, 1.5e19] * 5, 2.5e38),
    "std whose distances overflow": (lambda x: x.std(correction=0), SINGLE, [3e38] + [-3e38] * 9, 1.8e38),
    "std of tiny numbers": (tl.std, SINGLE, [-1e-30, 0, 1e-30], 1e-30),
    "norm": (tl.norm, SINGLE, [3e20, 4e20], 5e20),
    "norm of tiny numbers": (tl.norm, SINGLE, [3e-30, 4e-30], 5e-30),
    "norm in float64": (tl.norm, DOUBLE, [3e200, 4e200], 5e200),
    "high norm": (lambda x: x.norm(50), SINGLE, [100, 1], 100),
    "negative norm": (lambda x: x.norm(-2), SINGLE, [3e-25, 4e-25], 2.4e-25),
    "norm of inf": (tl.norm, SINGLE, [np.inf, 1], np.inf),
    "mean": (tl.mean, SINGLE, [3e38, 3e38], 3e38),
    "mean in float64": (tl.mean, DOUBLE, [1.5e308, 1.7e308], 1.6e308),
    "nanmean": (tl.nanmean, SINGLE, [3e38, np.nan, 3e38], 3e38),
    "prod": (tl.prod, SINGLE, [1e30, 1e30, 1e-30, 1e-20], 1e10),
    "prod of tiny numbers": (tl.prod, DOUBLE, [1e-200, -1e-200, 1e300], -1e-100),
    "prod with a zero": (tl.prod, SINGLE, [1e30, 1e30, 0], 0),
    "cumprod": (lambda x: x.cumprod(0), HALF, [1024, 1024, 1 / 64], [1024, np.inf, 16384]),
    "normalize": (lambda x: F.normalize(x, dim=0), SINGLE, [2.4e38, 3.2e38], [0.6, 0.8]),
    "cosine": (lambda x: F.cosine_similarity(x, x.flip(0), 0), SINGLE, [3e30, 4e30], 0.96),
    "cdist": (lambda x: tl.cdist(x[None], -x[None]), SINGLE, [3e20, 4e20], [[1e21]]),
    "hypot": (lambda x: tl.hypot(*x), SINGLE, [3e30, 4e30], 5e30),
    "lerp": (lambda x: tl.lerp(*x, 0.75), SINGLE, [-3e38, 3e38], 1.5e38),
    "add with alpha": (lambda x: tl.add(*x, alpha=2), HALF, [-60000, 40000], 20000),
    "addcmul": (lambda x: tl.addcmul(*x, value=1e-10), SINGLE, [0, 1e20, 1e20], 1e30),
    "round": (lambda x: x.round(decimals=3), SINGLE, [3e38, 0.12345], [3e38, 0.123]),
    "softplus": (lambda x: F.softplus(x, beta=10), SINGLE, [3e38], [3e38]),
    "a long dot product": (lambda x: x.repeat(2**22) @ tl.ones(2**22), SINGLE, [1 + 2**-9], 2**22 + 2**13),
    "index_add": (lambda x: x[:1].index_add(0, tl.tensor([0]), x[1:], alpha=2), HALF, [-60000, 40000], [20000]),
    "normalize by a count": (lambda x: F.normalize(x, 0, 0), SINGLE, [1, 2], [0.5, 1]),
    "a long softmax": (lambda x: x.expand(131072).log_softmax(0)[0], HALF, [1], -np.log(131072)),
}


@pytest.mark.parametrize("name", HARD)
def test_hard_inputs_eager_and_replayed(name):
    function, dtype, values, expected = HARD[name]
    replayed, x = Compiled(function, fullgraph=True, native=False), tl.tensor(values, dtype=dtype)
    for _ in range(3):  # it is recorded on ordinary numbers
        replayed(tl.ones_like(x))
    assert replayed.replays
    for found in function(x), replayed(x):
        assert found.dtype == dtype
        np.testing.assert_allclose(found.numpy(), expected, rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("function", "values", "expected"),
    [
        (tl.norm, [3e20, 4e20], [0.6, 0.8]),
        (tl.norm, [3e-30, 4e-30], [0.6, 0.8]),
        (tl.norm, [0, 0], [0, 0]),
        (lambda x: x.norm(0.5), [0, 4], [0, 1]),
        (tl.std, [-1e30, 0, 1e30], [-0.5, 0, 0.5]),
        (tl.prod, [1e30, 1e30, 1e-30], [1, 1, np.inf]),
        (tl.asinh, [1e30], [1e-30]),
        (tl.acosh, [1e30], [1e-30]),
        (lambda x: tl.atan2(*x), [3e-30, 4e-30], [1.6e29, -1.2e29]),
        (lambda x: F.gelu(x, "tanh"), [-1e30, 1e30], [0, 1]),
    ],
)
def test_gradients_at_hard_inputs(function, values, expected):
    x = tl.tensor(values, dtype=SINGLE, requires_grad=True)
    function(x).sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), expected, rtol=1e-6)


@pytest.mark.parametrize("rows", [2, 10**6])
@pytest.mark.parametrize(("dtype", "count", "term"), [(HALF, 5000, 1), (SINGLE, 10**5, 0.1)])
def test_many_terms_added_at_one_position(dtype, count, term, rows):
    index, terms = tl.ones(count, dtype=tl.int64), tl.full((count,), term, dtype=dtype)
    table = tl.zeros(rows, dtype=dtype, requires_grad=True)
    table[index].backward(terms)
    for found in table.scatter_add(0, index, terms), table.detach().clone().index_add_(0, index, terms), table.grad:
        assert found[:2].tolist() == [0, count * term]


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [(SINGLE, 1000, 1001), (HALF, 1000, 1001), (HALF, 0.1, 0.3), (DOUBLE, 2.0**50, 2.0**50 + 1), (SINGLE, -3e38, 3e38)],
)
def test_a_draw_stays_inside_its_range(dtype, low, high):
    draws = tl.empty(200_000, dtype=dtype).uniform_(low, high).double()
    assert low <= draws.min() and draws.max() < high
    assert abs(((draws - low) / (high - low) < 0.5).double().mean() - 0.5) < 0.01
    draws = nn.init.trunc_normal_(tl.empty(20_000, dtype=dtype), low, high - low, low, high).double()
    assert low <= draws.min() and draws.max() <= high


def test_integers_that_a_dtype_would_round_are_not_drawn():
    assert tl.randint(2040, 2049, (500,), dtype=HALF).unique().tolist() == list(range(2040, 2049))
    for draw in (
        lambda: tl.randint(4096, (3,), dtype=HALF),
        lambda: tl.randint(2**25, (3,), dtype=SINGLE),
        lambda: tl.randint(3, (3,), dtype=tl.bool),
        lambda: tl.randperm(300, dtype=tl.uint8),
        lambda: tl.empty(3, dtype=HALF).uniform_(0, 1e5),
    ):
        with pytest.raises(DTypeError, match="fit"):
            draw()


def test_distances_that_overflow_or_round():
    assert tl.isclose(tl.tensor(60000, dtype=HALF), tl.tensor(-60000, dtype=HALF), rtol=3)
    assert not tl.isclose(tl.tensor(2**40), tl.tensor(2**40 + 1000), rtol=0, atol=1)
    assert tl.linspace(-1e308, 1e308, 3, dtype=DOUBLE).tolist() == [-1e308, 0, 1e308]
    assert tl.normal(-60000, 25000, (1000,), dtype=HALF).max().isfinite()


def test_weights_whose_sum_overflows():
    assert set(tl.multinomial(tl.tensor([1e308, 0, 1e308], dtype=DOUBLE), 100, True).tolist()) == {0, 2}


@pytest.mark.parametrize("limit", [int, tl.tensor])
def test_a_limit_that_the_dtype_cannot_hold(limit):
    x = tl.tensor([0, 100, 255], dtype=tl.uint8)
    high, low = limit(300), limit(-1)
    for found in x.clamp(low, high), x.clone().clamp_(max=high), tl.minimum(high, x), x.maximum(low), x.fmod(high):
        assert found.dtype == tl.uint8 and found.tolist() == [0, 100, 255]
    for impossible in lambda: x.clamp(min=high), lambda: tl.minimum(x, low), lambda: x.masked_fill(x > 0, high):
        with pytest.raises((DTypeError, RuntimeError), match="does not fit in uint8"):
            impossible()


@pytest.mark.parametrize("dtype", [HALF, SINGLE, DOUBLE])
@pytest.mark.parametrize("number", [0.1, 0.3, 0.7])
def test_a_search_finds_the_number_that_an_edge_was_made_from(number, dtype):
    edges = tl.tensor([number, 1], dtype=dtype)
    assert (tl.searchsorted(edges, number).item(), tl.bucketize(number, edges, right=True).item()) == (0, 1)


@pytest.mark.parametrize(
    "large", [1e5, tl.tensor(1e5), tl.tensor([100_000]), np.array([1e5]), tl.tensor(1e300, dtype=DOUBLE)]
)
def test_float16_compared_with_what_it_cannot_hold(large):
    def compare(x):
        return tl.stack([x > large, x == large, tl.ge(large, x), x == tl.tensor(0.1)])

    x, compiled = tl.tensor([np.inf, 65504, 0.1], dtype=HALF), Compiled(compare, fullgraph=True, native=False)
    for function in (compare, compiled, compiled, compiled):
        assert function(x).tolist() == [[1, 0, 0], [0, 0, 0], [0, 1, 1], [0, 0, 1]]
