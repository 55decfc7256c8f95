"""Probability distributions for policies, autoencoders and flows, as in `torch.distributions`."""

from . import kl, transforms
from .continuous import Beta, Dirichlet, Exponential, Gamma, Laplace, MultivariateNormal, Normal, Uniform
from .discrete import Bernoulli, Categorical, OneHotCategorical
from .distribution import Distribution, Independent
from .kl import kl_divergence, register_kl
from .transforms import (
    AffineTransform,
    ExpTransform,
    LogNormal,
    TanhTransform,
    Transform,
    TransformedDistribution,
)

__all__ = [
    "AffineTransform", "Bernoulli", "Beta", "Categorical", "Dirichlet", "Distribution", "ExpTransform", "Exponential",
    "Gamma", "Independent", "Laplace", "LogNormal", "MultivariateNormal", "Normal", "OneHotCategorical",
    "TanhTransform", "Transform", "TransformedDistribution", "Uniform", "kl", "kl_divergence", "register_kl",
    "transforms",
]  # fmt: skip
