"""Random numbers: their distributions, and that a seed or a saved state repeats them."""

import copy

import numpy as np
import pytest
from scipy import special, stats

import tinygrad_lite as tl
from tinygrad_lite.ops.random import normal_from

N = 40_000
UNLIKELY = 1e-4  # the seed is fixed, so a test that passes once always does

DRAWS = [
    lambda g: tl.rand(5, generator=g),
    lambda g: tl.randn(5, generator=g),
    lambda g: tl.randint(1000, (5,), generator=g),
    lambda g: tl.randperm(20, generator=g),
    lambda g: tl.bernoulli(tl.full((40,), 0.5), generator=g),
    lambda g: tl.multinomial(tl.ones(20), 10, generator=g),
]


@pytest.mark.parametrize("draw", DRAWS)
def test_a_seed_or_a_state_repeats_the_numbers(draw):
    tl.manual_seed(7)
    first, state, second = draw(None), tl.get_rng_state(), draw(None)
    own = tl.Generator().manual_seed(7)
    assert tl.equal(draw(own), first) and not tl.equal(first, second) and tl.initial_seed() == 7
    assert tl.equal(draw(copy.deepcopy(own)), second) and tl.equal(draw(own), second)
    tl.set_rng_state(state)
    assert tl.equal(draw(None), second)


@pytest.mark.parametrize(
    ("draw", "distribution"),
    [
        (lambda: tl.rand(N), stats.uniform()),
        (lambda: tl.rand(N, dtype=tl.float64), stats.uniform()),
        (lambda: tl.stack([tl.rand(()) for _ in range(1000)]), stats.uniform()),
        (lambda: tl.empty(N).uniform_(-1, 3), stats.uniform(-1, 4)),
        (lambda: tl.randn(N), stats.norm()),
        (lambda: tl.empty(N).normal_(2, 3), stats.norm(2, 3)),
    ],
)
def test_continuous_distributions(draw, distribution):
    assert stats.kstest(draw().numpy(), distribution.cdf).pvalue > UNLIKELY


WEIGHTS = tl.tensor([1.0, 0, 2, 7])


@pytest.mark.parametrize(
    ("draw", "shares"),
    [
        (lambda: tl.randint(2, 6, (N,)) - 2, [0.25] * 4),
        (lambda: tl.bernoulli(tl.full((N,), 0.3)).long(), [0.7, 0.3]),
        (lambda: tl.multinomial(WEIGHTS, N, True), [0.1, 0, 0.2, 0.7]),
        (lambda: tl.multinomial(tl.stack([WEIGHTS.flip(0), WEIGHTS]), N, True)[1], [0.1, 0, 0.2, 0.7]),
        (lambda: tl.multinomial(WEIGHTS.expand(N, 4), 2)[:, 0], [0.1, 0, 0.2, 0.7]),
        # The second of two draws, summed over what the first took away.
        (lambda: tl.multinomial(tl.tensor([1.0, 1, 2]).expand(N, 3), 2)[:, 1], [1 / 3] * 3),
    ],
)
def test_discrete_distributions(draw, shares):
    counts, shares = np.bincount(draw().numpy()), np.array(shares)
    assert not counts[shares == 0].any()
    assert stats.chisquare(counts[shares > 0], N * shares[shares > 0]).pvalue > UNLIKELY


def test_neighbouring_elements_draws_and_seeds_are_unrelated():
    first, second = tl.rand(N), tl.rand(N)
    other = tl.rand(N, generator=tl.Generator().manual_seed(1))
    correlations = np.corrcoef([first, first.roll(1), first.roll(256), second, other]) - np.eye(5)
    assert np.abs(correlations).max() < 4 / N**0.5


def test_float16_never_rounds_up_to_1():
    assert tl.rand(N, dtype=tl.float16).max() < 1


@pytest.mark.parametrize(
    "call",
    [
        lambda: tl.bernoulli(tl.tensor([1.5])),
        lambda: tl.multinomial(WEIGHTS, 4),
        lambda: tl.multinomial(-WEIGHTS, 1),
        lambda: tl.randint(3, 3, (1,)),
        lambda: tl.rand(2, dtype=tl.int64),
        lambda: tl.ones(1, requires_grad=True).normal_(),
    ],
)
def test_a_refused_draw_leaves_the_generator_where_it_was(call):
    state = tl.get_rng_state()
    with pytest.raises(RuntimeError):
        call()
    assert tl.get_rng_state() == state


def test_many_normal_numbers_follow_the_normal_distribution():
    shares = np.concatenate([np.arange(5000), np.arange(0, 2**24, 101), 2**24 - 1 - np.arange(5000)]) / 2**24
    np.testing.assert_allclose(normal_from(shares.astype(np.float32)), special.ndtri(shares + 2**-25), rtol=3e-6)
    z = tl.randn(2, 200_000).double().numpy()
    assert stats.kstest(z.ravel(), "norm").pvalue > 1e-3 and abs(np.corrcoef(z)[0, 1]) < 0.01
