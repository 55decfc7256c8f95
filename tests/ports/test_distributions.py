"""Each distribution's samples, density, moments, entropy and divergence must agree with each other."""

import math

import pytest

import tinygrad_lite as tl
from tinygrad_lite import distributions as D
from tinygrad_lite.compiler import Compiled

# Each is made from a positive vector of three.
FAMILIES = {
    "Normal": lambda a: D.Normal(a - 1, a),
    "Uniform": lambda a: D.Uniform(-a, 2 * a),
    "Gamma": lambda a: D.Gamma(a, a.flip(0)),
    "Beta": lambda a: D.Beta(a, 2.0),
    "Dirichlet": D.Dirichlet,
    "MultivariateNormal": lambda a: D.MultivariateNormal(a, a.diag() + 0.5),
    "Independent": lambda a: D.Independent(D.Normal(a, a), 1),
    "Bernoulli": lambda a: D.Bernoulli(a / 4),
    "Bernoulli of logits": lambda a: D.Bernoulli(logits=a - 1),
    "OneHotCategorical": D.OneHotCategorical,
}


def near(draws, expected):
    """The mean of the draws is within five standard errors of what is expected."""
    return bool(((draws.mean(0) - expected).abs() <= 5 * draws.std(0) / math.sqrt(len(draws)) + 1e-9).all())


@pytest.mark.parametrize("name", FAMILIES)
def test_samples_agree_with_the_formulas(name):
    tl.manual_seed(0)
    a = tl.tensor([0.7, 1.5, 2.5], dtype=tl.float64, requires_grad=True)
    p, q = FAMILIES[name](a), FAMILIES[name](a + 0.4)
    x = p.sample((10_000,))
    assert x.shape[1:] == p.batch_shape + p.event_shape and not x.requires_grad
    assert near(x, p.mean) and near((x - p.mean) ** 2, p.variance) and near(-p.log_prob(x), p.entropy())
    assert near(p.log_prob(x) - q.log_prob(x), D.kl_divergence(p, q))
    if p.has_rsample:
        (expected,) = tl.autograd.grad((p.variance + p.mean**2).sum(), a, retain_graph=True)
        (got,) = tl.autograd.grad(p.rsample((10_000,)).square().mean(0).sum(), a)
        assert tl.allclose(got, expected, rtol=0.1, atol=0.003)


def test_a_squashed_normal_has_a_finite_density_where_tanh_saturates():
    class Tanh(D.Transform):
        _call, _inverse = staticmethod(tl.tanh), staticmethod(tl.atanh)

        def log_abs_det_jacobian(self, x, y):
            return -2 * x.cosh().log()

    base = D.Normal(tl.tensor([0.0, 30.0]), 1.0)
    squashed = D.TransformedDistribution(base, [Tanh(cache_size=1), D.AffineTransform(1, -2, cache_size=1)])
    assert squashed.log_prob(squashed.rsample()).isfinite().all()
    assert squashed.log_prob(tl.ones(2))[0].item() == pytest.approx(-math.log(2 * math.sqrt(2 * math.pi)))


def test_certain_and_impossible_choices():
    logits = tl.tensor([0.0, -math.inf, 0.0], requires_grad=True)
    masked, even = D.Categorical(logits=logits), D.Categorical(tl.ones(3))
    divergence = D.kl_divergence(masked, even)
    (divergence + masked.entropy()).backward()
    assert divergence.item() == pytest.approx(math.log(1.5)) and logits.grad.isfinite().all()
    assert D.kl_divergence(even, masked) == math.inf
    assert D.Bernoulli(logits=tl.tensor([math.inf, -math.inf])).log_prob(tl.ones(2)).tolist() == [0, -math.inf]
    thin = D.Beta(tl.full((2000,), 0.01), 0.01)
    assert thin.log_prob(thin.sample()).isfinite().all()


@pytest.mark.parametrize(
    "bad",
    [
        lambda: D.Categorical(logits=tl.tensor([0, math.nan])),
        lambda: D.Categorical(logits=tl.tensor([0, math.inf])),
        lambda: D.Categorical(logits=tl.full((2,), -math.inf)),
        lambda: D.Categorical(tl.tensor([1, math.nan])),
        lambda: D.Categorical(tl.ones(2)).log_prob(tl.tensor(0.5)),
        lambda: D.Categorical(tl.ones(2)).log_prob(tl.tensor(-1)),
        lambda: D.Normal(math.nan, 1),
        lambda: D.Bernoulli(1.5),
        lambda: D.Bernoulli(0.5).log_prob(tl.tensor(0.3)),
        lambda: D.Uniform(1, 1),
        lambda: D.Uniform(0, 1).log_prob(tl.tensor(2.0)),
        lambda: D.Beta(1, 1).log_prob(tl.tensor(1.5)),
        lambda: D.MultivariateNormal(tl.zeros(2), tl.tensor([[1, 0.5], [0, 1]])),
        lambda: D.MultivariateNormal(tl.zeros(2), scale_tril=tl.ones(2, 2)),
    ],
)
def test_bad_parameters_and_values_are_value_errors(bad):
    with pytest.raises(ValueError, match="but found"):
        bad()


def test_without_checks_grey_pixels_have_a_log_prob():
    assert D.Bernoulli(0.5, validate_args=False).log_prob(tl.tensor(0.3)).item() == pytest.approx(-math.log(2))


@pytest.mark.parametrize("name", FAMILIES)
def test_they_replay(name):
    def step(a):
        p = FAMILIES[name](a)
        return p.log_prob(p.sample())

    compiled, a = Compiled(step, fullgraph=True, native=False), tl.tensor([0.7, 1.5, 2.5])
    for seed in range(5):
        tl.manual_seed(seed)
        expected = step(a)
        tl.manual_seed(seed)
        assert tl.allclose(compiled(a), expected, atol=1e-5)
    assert compiled.replays


@pytest.mark.parametrize("family", [D.Dirichlet, D.OneHotCategorical, lambda a: D.MultivariateNormal(a, a.diag())])
@pytest.mark.parametrize("value", [1.0, [1.0], [0.0, 1.0]])
def test_a_vector_of_another_length_has_no_log_prob(family, value):
    with pytest.raises(ValueError, match=r"must end in .*3"):
        family(tl.ones(3)).log_prob(tl.tensor(value))
