"""Distributions made by passing another's samples through invertible functions."""

from __future__ import annotations

from collections.abc import Sequence

from ..engine.tensor import Tensor
from ..ops.create import as_tensor
from ..ops.shape import broadcast_shapes
from .distribution import Distribution, sum_last


class Transform:
    """An invertible function of each element. A subclass defines `_call`, `_inverse` and `log_abs_det_jacobian`.

    With `cache_size=1` the inverse of the latest result is its very input, even where the function saturates.
    """

    def __init__(self, cache_size: int = 0) -> None:
        self._cache_size = cache_size
        self._latest: tuple[Tensor, Tensor] | None = None

    def __call__(self, x: Tensor) -> Tensor:
        y = self._call(x)
        if self._cache_size:
            self._latest = x, y
        return y

    def inv(self, y: Tensor) -> Tensor:
        """The x that gives `y`."""
        return self._latest[0] if self._latest is not None and self._latest[1] is y else self._inverse(y)

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """log |dy/dx|."""
        raise NotImplementedError


class AffineTransform(Transform):
    """y = loc + scale * x."""

    def __init__(self, loc: Tensor | float, scale: Tensor | float, *, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale

    def _call(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return as_tensor(self.scale, dtype=x.dtype).abs().log().expand(broadcast_shapes(x.shape, y.shape))


class TransformedDistribution(Distribution):
    """The distribution of `base_distribution`'s samples after each of the transforms in turn."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(base_distribution.batch_shape, base_distribution.event_shape, validate_args)
        self.base_dist, self.has_rsample = base_distribution, base_distribution.has_rsample
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        x = drawn = (self.base_dist.rsample if self.has_rsample else self.base_dist.sample)(sample_shape)
        for transform in self.transforms:
            x = transform(x)
        if x.shape != drawn.shape:  # the new elements would all share one draw
            raise ValueError(f"the transforms broadcast samples to {x.shape}; give the base distribution that shape")
        return x

    def log_prob(self, value: Tensor) -> Tensor:
        """The density at the value's origin, thinned by as much as the transforms stretch."""
        stretch: Tensor | float = 0.0
        for transform in reversed(self.transforms):
            origin = transform.inv(value)
            stretch = stretch + sum_last(transform.log_abs_det_jacobian(origin, value), len(self.event_shape))
            value = origin
        return self.base_dist.log_prob(value) - stretch
