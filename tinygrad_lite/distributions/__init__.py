"""Probability distributions for policies, autoencoders and flows, as in `torch.distributions`."""

from ..compat.paths import attributes_for_paths
from . import kl, transforms
from .continuous import Beta, Dirichlet, Gamma, MultivariateNormal, Normal, Uniform
from .discrete import Bernoulli, Categorical, OneHotCategorical
from .distribution import Distribution, Independent
from .kl import kl_divergence, register_kl
from .transforms import AffineTransform, Transform, TransformedDistribution

__all__ = [
    "AffineTransform", "Bernoulli", "Beta", "Categorical", "Dirichlet", "Distribution", "Gamma", "Independent",
    "MultivariateNormal", "Normal", "OneHotCategorical", "Transform", "TransformedDistribution",
    "Uniform", "kl", "kl_divergence", "register_kl", "transforms",
]  # fmt: skip
globals()["__getattr__"] = attributes_for_paths(__name__)  # unseen by type checkers, which should find misspellings
