"""Densities, entropies, divergences and moments, with their shapes and gradients."""

import numpy as np
import pytest

import tinygrad_lite as tl

torch = pytest.importorskip("torch")

# `a` is positive, of shape (2, 3), and `m` a positive definite matrix.
MADE = [
    "D.Normal(a[0], a[:, :1])",
    "D.Uniform(-a, a[0])",
    "D.Gamma(a, a[1])",
    "D.Beta(a, a[0] + 1)",
    "D.Dirichlet(a)",
    "D.Bernoulli(a / 5)",
    "D.Bernoulli(logits=a - 1)",
    "D.Categorical(a)",
    "D.Categorical(logits=a)",
    "D.OneHotCategorical(logits=a)",
    "D.MultivariateNormal(a, m * a.sum())",
    "D.MultivariateNormal(a[0], precision_matrix=m * a[:, :1, None])",
    "D.MultivariateNormal(a, scale_tril=(m + a[0]).tril())",
    "D.Independent(D.Normal(a, a), 2)",
    "D.TransformedDistribution(D.Independent(D.Normal(a, a / 4), 1), [D.AffineTransform(1, -a)])",
]


@pytest.mark.parametrize("made", MADE)
def test_distribution(made):
    results, x = [], None
    for library in (tl, torch):
        tl.manual_seed(0)
        D, m = library.distributions, library.tensor(np.eye(3) + 0.3)
        a = library.tensor(np.random.default_rng(0).uniform(0.5, 2, (2, 3)), requires_grad=True)
        p, q = (eval(made, {"D": D, "a": each, "m": m}) for each in (a, a * 1.5))
        x = np.array(p.sample((4,))) if x is None else x
        values = [p.log_prob(library.tensor(x))]
        values += [] if "Transformed" in made else [p.entropy(), D.kl_divergence(p, q)]
        values += [] if "Transformed" in made or "D.Categorical" in made else [p.mean, p.variance]
        sum(value.sin().sum() for value in values).backward()
        results.append([tuple(p.batch_shape), tuple(p.event_shape), *[v.detach().numpy() for v in (*values, a.grad)]])
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-9, strict=True)
