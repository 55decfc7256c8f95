"""Distributions over real numbers and vectors. All have `rsample`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..engine.dispatch import apply
from ..engine.errors import ShapeError
from ..engine.graph import Array
from ..engine.op import Kind, Op, Shape
from ..engine.tensor import Tensor
from ..nn.losses import times
from ..ops.functions import erfinv
from ..ops.linalg import cholesky, inv
from ..ops.random import draw, from_numpy_generator, rand, randn
from ..ops.shape import broadcast_shapes, stack
from .distribution import Distribution, broadcast_all

LOG_2PI = math.log(2 * math.pi)


class _Continuous(Distribution):
    has_rsample = True

    def _positive(self, name: str, value: Tensor) -> Tensor:
        return self._checked(value, value > 0, f"{name} must be above 0")

    def _number(self, name: str, value: Tensor) -> Tensor:
        return self._checked(value, ~value.isnan(), f"{name} cannot be NaN")


class Normal(_Continuous):
    """Independent normal numbers with mean `loc` and standard deviation `scale`."""

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        loc, scale = broadcast_all(loc, scale)
        super().__init__(loc.shape, (), validate_args)
        self.loc, self.scale = self._number("loc", loc), self._positive("scale", scale)

    def _standardized(self, value: Tensor) -> Tensor:
        return (self._number("a value", value) - self.loc) / self.scale

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + self.scale * randn(self._extended_shape(sample_shape), dtype=self.loc.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        return -(self._standardized(value) ** 2 + LOG_2PI) / 2 - self.scale.log()

    def entropy(self) -> Tensor:
        return self.scale.log() + (LOG_2PI + 1) / 2

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a number below `value`."""
        return (1 + (self._standardized(value) / math.sqrt(2)).erf()) / 2

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        return self.loc + self.scale * math.sqrt(2) * erfinv(2 * value - 1)

    mean = mode = property(lambda self: self.loc)
    stddev = property(lambda self: self.scale)
    variance = property(lambda self: self.scale**2)


class Uniform(_Continuous):
    """Numbers from `low` up to but without `high`."""

    def __init__(self, low: Tensor | float, high: Tensor | float, validate_args: bool | None = None) -> None:
        low, self.high = broadcast_all(low, high)
        super().__init__(low.shape, (), validate_args)
        self.low = self._checked(low, low < self.high, "low must be below high")

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        value = self.low + (self.high - self.low) * rand(self._extended_shape(sample_shape), dtype=self.low.dtype)
        return value.where(value < self.high, self.low)  # rounding can reach `high`

    def log_prob(self, value: Tensor) -> Tensor:
        value = value.expand(broadcast_shapes(value.shape, self.batch_shape))
        value = self._checked(value, (self.low <= value) & (value <= self.high), "a value must be from low to high")
        return (-self.entropy()).where((self.low <= value) & (value < self.high), -math.inf)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()

    mean = property(lambda self: (self.low + self.high) / 2)
    variance = property(lambda self: (self.high - self.low) ** 2 / 12)


class MultivariateNormal(_Continuous):
    """Normal vectors, given one of: their covariance, its inverse, or its Cholesky factor `scale_tril`."""

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = [each for each in (covariance_matrix, precision_matrix, scale_tril) if each is not None]
        if len(given) != 1:
            raise ValueError("MultivariateNormal takes one of covariance_matrix, precision_matrix and scale_tril")
        matrix, event = given[0], loc.shape[-1:]
        if not event or matrix.shape[-2:] != event * 2:
            raise ShapeError(f"MultivariateNormal: a matrix of shape {matrix.shape} does not fit a loc of {loc.shape}")
        super().__init__(broadcast_shapes(loc.shape[:-1], matrix.shape[:-2]), event, validate_args)
        self.loc = self._number("loc", loc).expand(self._extended_shape())
        if scale_tril is None:
            matrix = self._checked(matrix, matrix.isclose(matrix.mT, atol=1e-6), "the matrix must be symmetric")
            self._root = cholesky(matrix if precision_matrix is None else inv(matrix))
        else:
            self._root = self._checked(matrix, matrix == matrix.tril(), "scale_tril must be lower triangular").tril()
        # Half the logarithm of the covariance's determinant.
        self._log_scale = self._positive("the diagonal", self._root.diagonal(0, -2, -1)).log().sum(-1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = randn(*self._extended_shape(sample_shape), 1, dtype=self.loc.dtype)
        return self.loc + (self._root @ noise).squeeze(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        self._need_event_shape(value)
        noise = inv(self._root) @ (self._number("a value", value) - self.loc).unsqueeze(-1)
        return -(noise**2 + LOG_2PI).sum((-2, -1)) / 2 - self._log_scale

    def entropy(self) -> Tensor:
        return (self._log_scale + self.event_shape[0] * (LOG_2PI + 1) / 2).expand(self.batch_shape)

    scale_tril = property(lambda self: self._root.expand(*self.loc.shape, -1))
    covariance_matrix = property(lambda self: self.scale_tril @ self.scale_tril.mT)
    precision_matrix = property(lambda self: inv(self.covariance_matrix))
    mean = mode = property(lambda self: self.loc)
    variance = property(lambda self: (self.scale_tril**2).sum(-1))


def _gamma_slope(shape: Array, x: Array) -> Array:
    """How fast a gamma number x moves with its shape parameter while its rank F(x) stays the same.

    F's inverse has no formula for that derivative, so this takes central differences in float64, of the logarithm,
    which is smooth even for tiny x, and from the nearer tail, where the rank has all its digits.
    """
    from scipy import special

    a, at = shape.astype(np.float64), x.astype(np.float64)
    below, above, step = special.gammainc(a, at), special.gammaincc(a, at), 1e-5 * np.minimum(a, np.sqrt(a))
    up, down = (
        np.where(below < above, special.gammaincinv(b, below), special.gammainccinv(b, above))
        for b in (a + step, a - step)
    )
    return np.asarray(np.where(down > 0, at * np.log(up / down) / (2 * step), 0), x.dtype)


def _once(*values: object) -> None:
    raise NotImplementedError("a sample of Gamma, Beta or Dirichlet can be differentiated only once")


GAMMA = from_numpy_generator("gamma", lambda rng, shape: np.asarray(rng.standard_gamma(shape), shape.dtype))
GAMMA_SLOPE = Op("gamma_slope", _gamma_slope, (_once, _once), Kind.ELEMENTWISE)
# A gamma number, as a function of its shape parameter.
GAMMA_SAMPLE = Op("gamma_sample", lambda a, x: x, (lambda g, out, a, x: g * GAMMA_SLOPE(a, x), None), Kind.ELEMENTWISE)


def _standard_gamma(concentration: Tensor, shape: Shape) -> Tensor:
    """Gamma numbers of rate 1, in float64: for a small concentration, most would round to 0 in float32."""
    concentration = concentration.double().expand(shape)
    drawn = draw(GAMMA, None, concentration.detach()).clamp_min(float(np.finfo(np.float64).tiny))
    return apply(GAMMA_SAMPLE, concentration, drawn)


class Gamma(_Continuous):
    """Positive numbers with a density in proportion to x^(concentration - 1) exp(-rate x)."""

    def __init__(self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None) -> None:
        concentration, rate = broadcast_all(concentration, rate)
        super().__init__(rate.shape, (), validate_args)
        self.concentration, self.rate = self._positive("concentration", concentration), self._positive("rate", rate)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        drawn = _standard_gamma(self.concentration, self._extended_shape(sample_shape)) / self.rate
        return drawn.to(self.rate.dtype).clamp_min(float(np.finfo(self.rate.dtype).tiny))

    def log_prob(self, value: Tensor) -> Tensor:
        a, value = self.concentration, self._checked(value, value >= 0, "a value must be at least 0")
        return a * self.rate.log() + times(a - 1, value.log()) - self.rate * value - a.lgamma()

    def entropy(self) -> Tensor:
        a = self.concentration
        return a - self.rate.log() + a.lgamma() + (1 - a) * a.digamma()

    mean = property(lambda self: self.concentration / self.rate)
    variance = property(lambda self: self.concentration / self.rate**2)


class Dirichlet(_Continuous):
    """Vectors of shares that add up to 1, with a density in proportion to the product of x^(concentration - 1)."""

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if not concentration.ndim:
            raise ShapeError("Dirichlet needs a vector of concentrations, not a single number")
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)
        self.concentration = self._positive("concentration", *broadcast_all(concentration))
        self._total = self.concentration.sum(-1, keepdim=True)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        parts = _standard_gamma(self.concentration, self._extended_shape(sample_shape))
        limits = np.finfo(self.concentration.dtype)  # the density at 0 or 1 may be infinite
        shares = parts.log().softmax(-1).to(self.concentration.dtype)
        return shares.clamp(float(limits.tiny), 1 - float(limits.epsneg))

    def _log_normalizer(self) -> Tensor:
        return self.concentration.lgamma().sum(-1) - self._total.lgamma().squeeze(-1)

    def _mean_log(self) -> Tensor:
        return self.concentration.digamma() - self._total.digamma()

    def log_prob(self, value: Tensor) -> Tensor:
        self._need_event_shape(value)
        ok = (value >= 0) & ((value.sum(-1, keepdim=True) - 1).abs() < 1e-5)
        value = self._checked(value, ok, "shares must be from 0 to 1, and add up to 1")
        return times(self.concentration - 1, value.log()).sum(-1) - self._log_normalizer()

    def entropy(self) -> Tensor:
        return self._log_normalizer() - ((self.concentration - 1) * self._mean_log()).sum(-1)

    mean = property(lambda self: self.concentration / self._total)
    variance = property(lambda self: self.mean * (1 - self.mean) / (self._total + 1))


class Beta(_Continuous):
    """Numbers between 0 and 1: the first share of a `Dirichlet` with two."""

    def __init__(
        self, concentration1: Tensor | float, concentration0: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.concentration1, self.concentration0 = both = broadcast_all(concentration1, concentration0)
        self._dirichlet = Dirichlet(stack(both, -1), validate_args)
        super().__init__(self._dirichlet.batch_shape, (), validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        return self._dirichlet.log_prob(stack([value, 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()

    mean = property(lambda self: self._dirichlet.mean[..., 0])
    variance = property(lambda self: self._dirichlet.variance[..., 0])
