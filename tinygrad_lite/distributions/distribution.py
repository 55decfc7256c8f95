"""What all distributions share.

A sample has the shape `sample_shape + batch_shape + event_shape`: so many draws, from so many separate
distributions, each of which gives a number (an empty `event_shape`) or a vector.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..engine.dispatch import apply
from ..engine.dtypes import get_default_dtype
from ..engine.errors import ShapeError
from ..engine.op import Shape
from ..engine.size import Size
from ..engine.state import no_grad
from ..engine.tensor import Tensor
from ..ops.checks import REQUIRE, BadValueError
from ..ops.create import as_tensor
from ..ops.shape import broadcast_tensors


class InvalidValueError(BadValueError, ValueError):
    """A parameter or a sample is outside its range. It is a ValueError, as in PyTorch."""


class Distribution:
    """The base class. Parameters and samples are checked, unless `validate_args` is false."""

    has_rsample = False
    _validate_args = True

    def __init__(
        self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = (), validate_args: bool | None = None
    ) -> None:
        self.batch_shape: Shape = Size(batch_shape)
        self.event_shape: Shape = Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Turn the checks on or off, for distributions that are not given `validate_args`."""
        Distribution._validate_args = value

    def _checked(self, value: Tensor, ok: Tensor, rule: str) -> Tensor:
        """`value`, which must be `ok`. The check is an op, so `compile` and `vmap` follow it."""
        if not self._validate_args:
            return value
        message = f"{type(self).__name__}: {rule}, but found {{}}"
        return apply(REQUIRE, value, ok.expand(value.shape), message=message, error=InvalidValueError)

    def _need_event_shape(self, value: Tensor) -> None:
        """A vector of another length would broadcast, or be read as if it had this one."""
        if value.shape[-1:] != self.event_shape:
            raise ShapeError(f"{type(self).__name__}: a value of shape {value.shape} must end in {self.event_shape}")

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Shape:
        return (*sample_shape, *self.batch_shape, *self.event_shape)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws without a gradient."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws written as a function of the parameters and of noise, so that gradients reach the parameters."""
        raise NotImplementedError(f"{type(self).__name__} has no rsample; use sample(), and differentiate log_prob")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of each value's probability, or of the density there."""
        raise NotImplementedError(f"{type(self).__name__} has no log_prob")

    def entropy(self) -> Tensor:
        """The mean of -log_prob."""
        raise NotImplementedError(f"{type(self).__name__} has no formula for its entropy; average -log_prob of samples")

    @property
    def mean(self) -> Tensor:
        """The mean of each element."""
        raise NotImplementedError(f"{type(self).__name__} has no formula for its mean")

    @property
    def variance(self) -> Tensor:
        """The variance of each element."""
        raise NotImplementedError(f"{type(self).__name__} has no formula for its variance")

    @property
    def stddev(self) -> Tensor:
        """The square root of the variance."""
        return self.variance.sqrt()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={self.batch_shape}, event_shape={self.event_shape})"


def broadcast_all(*values: Tensor | float) -> tuple[Tensor, ...]:
    """Tensors or numbers as float tensors of one shape. Numbers take the dtype of the first float tensor."""
    floats = [value.dtype for value in values if isinstance(value, Tensor) and value.is_floating_point()]
    dtype = floats[0] if floats else get_default_dtype()
    kept = [x if isinstance(x, Tensor) and x.is_floating_point() else as_tensor(x, dtype=dtype) for x in values]
    return broadcast_tensors(*kept)


def sum_last(x: Tensor, count: int) -> Tensor:
    """The sum over the last `count` dimensions, which may be none."""
    return x.sum(tuple(range(-count, 0))) if count else x


class Independent(Distribution):
    """Takes the last dimensions of another distribution's batch as one event, so their log-probabilities add up."""

    def __init__(
        self, base_distribution: Distribution, reinterpreted_batch_ndims: int, validate_args: bool | None = None
    ) -> None:
        batch, event = base_distribution.batch_shape, base_distribution.event_shape
        if not 0 <= reinterpreted_batch_ndims <= len(batch):
            raise ShapeError(f"Independent: a batch of shape {batch} has no {reinterpreted_batch_ndims} dimensions")
        kept = len(batch) - reinterpreted_batch_ndims
        super().__init__(batch[:kept], batch[kept:] + event, validate_args)
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, reinterpreted_batch_ndims
        self.has_rsample = base_distribution.has_rsample

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return sum_last(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return sum_last(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    mean = property(lambda self: self.base_dist.mean)
    mode = property(lambda self: self.base_dist.mode)
    variance = property(lambda self: self.base_dist.variance)
