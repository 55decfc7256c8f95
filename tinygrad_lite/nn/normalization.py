"""Layers that bring a group of elements to mean 0 and variance 1. They differ in what a group is."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ..engine.dispatch import promote_and_apply
from ..engine.dtypes import DType, float32, int64
from ..engine.errors import ShapeError
from ..engine.op import Op, Shape
from ..engine.state import no_grad
from ..engine.tensor import Tensor
from ..ops.arguments import Device, Ints, ints_of, need_float
from ..ops.create import as_tensor, ones, zeros
from . import init
from .module import Module, settings
from .parameter import Parameter, blank
from .standardize import BATCH_NORM, FROZEN_BATCH_NORM, GROUP_NORM, INSTANCE_NORM, LAYER_NORM, RMS_NORM, standardized


def _wide(name: str, input: Tensor) -> Tensor:
    """Squares overflow in float16."""
    need_float(name, input := as_tensor(input))
    return input.to(float32) if input.dtype.itemsize == 2 else input


def _check_fit(name: str, input: Tensor, shape: Shape, **tensors: Tensor | None) -> None:
    for what, tensor in tensors.items():
        if tensor is not None and tensor.shape != shape:
            raise ShapeError(f"{name}: an input of shape {input.shape} needs a {what} of {shape}, not {tensor.shape}")


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> list[Tensor]:
    """An op's last inputs: none, the weight, or both."""
    if bias is None:
        return [] if weight is None else [weight]
    return [x.new_ones(bias.shape) if weight is None else weight, bias]


def _by_channel(x: Tensor, *tensors: Tensor) -> list[Tensor]:
    """Vectors with one element for each channel, lined up with dim 1 of x."""
    return [each.reshape(-1, *[1] * (x.ndim - 2)) if x.ndim > 2 else each for each in tensors]


def _last_dims(name: str, input: Tensor, normalized_shape: Ints, **tensors: Tensor | None) -> Shape:
    shape = ints_of([normalized_shape])
    if not shape or input.shape[-len(shape) :] != shape:
        raise ShapeError(f"{name}: the input's shape, {input.shape}, must end in normalized_shape, {shape}")
    _check_fit(name, input, shape, **tensors)
    return tuple(range(-len(shape), 0))


def layer_norm(
    input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Standardize each sample over its last dimensions, then scale and shift."""
    dims, x = _last_dims("layer_norm", input, normalized_shape, weight=weight, bias=bias), _wide("layer_norm", input)
    return promote_and_apply(LAYER_NORM, (x, *_affine(x, weight, bias)), {"dims": dims, "eps": float(eps)}).to(
        input.dtype
    )


def rms_norm(input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    """Divide each sample by the root of its mean square over its last dimensions, then scale."""
    dims, x = _last_dims("rms_norm", input, normalized_shape, weight=weight), _wide("rms_norm", input)
    eps = float(np.finfo(x.dtype).eps) if eps is None else eps
    return promote_and_apply(RMS_NORM, (x, *_affine(x, weight, None)), {"dims": dims, "eps": float(eps)}).to(
        input.dtype
    )


def _channels(name: str, input: Tensor, **tensors: Tensor | None) -> int:
    if input.ndim < 2:
        raise ShapeError(f"{name} takes (batch, channels, ...), not shape {input.shape}")
    _check_fit(name, input, input.shape[1:2], **tensors)
    return input.shape[1]


def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Standardize each sample over each group of channels, then scale and shift each channel."""
    if num_groups < 1 or _channels("group_norm", input, weight=weight, bias=bias) % num_groups:
        raise ShapeError(f"group_norm: {num_groups} groups do not divide the channels (dim 1) of shape {input.shape}")
    shape = num_groups, input.shape[1] // num_groups
    x = _wide("group_norm", input).reshape(len(input), *shape, math.prod(input.shape[2:]))
    affine = [each.reshape(*shape, 1) for each in _affine(x, weight, bias)]
    out = promote_and_apply(GROUP_NORM, (x, *affine), {"dims": (-2, -1), "eps": float(eps)})
    return out.reshape(input.shape).to(input.dtype)


def _statistics(out: Tensor, x: Tensor, dims: Shape, eps: float) -> tuple[Tensor, Tensor]:
    """The mean and the variance with which `out` was made from x. The graph has them, if it was recorded."""
    found = (out.grad_fn and out.grad_fn.kept) or standardized(x, dims, eps)
    return as_tensor(found.mean), as_tensor(found.variance)


def _channel_norm(
    op: Op,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    measure: bool,
    momentum: float | Tensor,
    eps: float,
) -> Tensor:
    """Batch or instance norm, by the input's own statistics if `measure`, and otherwise by the running ones."""
    name = op.name
    _channels(name, input, running_mean=running_mean, running_var=running_var, weight=weight, bias=bias)
    x = _wide(name, input)
    running = [each for each in (running_mean, running_var) if each is not None]
    if len(running) == 1 or not (running or measure):
        raise ShapeError(f"{name} needs both running_mean and running_var or, in training, neither")
    if not eps >= 0 or (measure and eps == 0 and op is BATCH_NORM):
        raise ValueError(f"{name}: eps must be positive, not {eps}")
    affine = _by_channel(x, *_affine(x, weight, bias))
    if not measure:
        inputs = x, *_by_channel(x, *running), *affine
        return promote_and_apply(FROZEN_BATCH_NORM, inputs, {"eps": float(eps)}).to(input.dtype)
    dims = (*[-x.ndim] * (op is BATCH_NORM), *range(2 - x.ndim, 0))
    count = math.prod([x.shape[dim] for dim in dims])
    if count == 1:
        advice = ". Call .eval() to predict, or give the DataLoader drop_last=True" * (op is BATCH_NORM)
        raise ValueError(
            f"{name}: training needs more than 1 value per channel, but the input has shape {input.shape}{advice}"
        )
    out = promote_and_apply(op, (x, *affine), {"dims": dims, "eps": float(eps)})
    if running and x.numel():
        with no_grad():
            mean, variance = _statistics(out, x, dims, float(eps))
            for old, new in zip(running, (mean, variance * (count / (count - 1))), strict=True):
                old.lerp_((new.mean(0) if len(new) > 1 else new).flatten(), momentum)
    return out.to(input.dtype)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardize each channel: in training over the batch, updating the running statistics; otherwise by those."""
    return _channel_norm(BATCH_NORM, input, running_mean, running_var, weight, bias, training, momentum, eps)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`batch_norm` with each sample as a batch of its own."""
    return _channel_norm(INSTANCE_NORM, input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps)


class _Norm(Module):
    def __init__(self, shape: Shape, eps: Any, weight: bool, bias: bool, device: Device, dtype: DType | None) -> None:
        super().__init__()
        self.eps = eps
        self.weight: Parameter | Any = blank(*shape, device=device, dtype=dtype) if weight else None
        self.bias: Parameter | Any = blank(*shape, dtype=dtype) if weight and bias else None
        _Norm.reset_parameters(self)

    def reset_parameters(self) -> None:
        """Go back to a scale of 1 and a shift of 0."""
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)

    def _bias_setting(self) -> str:
        return f"bias={self.bias is not None}"


class LayerNorm(_Norm):
    """`functional.layer_norm` with a learned scale and shift."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(shape := ints_of([normalized_shape]), eps, elementwise_affine, bias, device, dtype)
        self.normalized_shape, self.elementwise_affine = shape, elementwise_affine

    def forward(self, input: Tensor) -> Tensor:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {settings(self, 'eps', 'elementwise_affine')}, {self._bias_setting()}"


class RMSNorm(_Norm):
    """`functional.rms_norm` with a learned scale."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(shape := ints_of([normalized_shape]), eps, elementwise_affine, False, device, dtype)
        self.normalized_shape, self.elementwise_affine = shape, elementwise_affine

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {settings(self, 'eps', 'elementwise_affine')}"


class GroupNorm(_Norm):
    """`functional.group_norm` with a learned scale and shift."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Device = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(f"GroupNorm: num_groups={num_groups} must divide num_channels={num_channels}")
        super().__init__((num_channels,), eps, affine, bias, device, dtype)
        self.num_groups, self.num_channels, self.affine = num_groups, num_channels, affine

    def forward(self, input: Tensor) -> Tensor:
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}, {settings(self, 'eps', 'affine')}, {self._bias_setting()}"


class _BatchNorm(_Norm):
    _ranks: ClassVar[tuple[int, ...]]
    running_mean: Any
    running_var: Any
    num_batches_tracked: Any

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__((num_features,), eps, affine, bias, device, dtype)
        self.num_features, self.momentum = num_features, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        mean, variance = zeros(num_features, dtype=dtype), ones(num_features, dtype=dtype)
        buffers = {"running_mean": mean, "running_var": variance, "num_batches_tracked": zeros((), dtype=int64)}
        for name, start in buffers.items():
            self.register_buffer(name, start if track_running_stats else None)

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far."""
        if self.running_mean is not None:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        """Go back to the starting statistics, scale and shift."""
        super().reset_parameters()
        self.reset_running_stats()

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise ShapeError(f"{type(self).__name__} takes {ranks} dimensions, not shape {input.shape}")
        mean, variance = self.running_mean, self.running_var
        if mean is not None and not self.training:
            return batch_norm(input, mean, variance, self.weight, self.bias, False, eps=self.eps)
        if mean is None or not self.track_running_stats:
            return batch_norm(input, None, None, self.weight, self.bias, True, eps=self.eps)
        # Without a momentum, every batch so far has the same share.
        share = 1 / (self.num_batches_tracked + 1).to(mean.dtype) if self.momentum is None else self.momentum
        out = batch_norm(input, mean, variance, self.weight, self.bias, True, share, self.eps)
        self.num_batches_tracked.add_(1)
        return out

    def extra_repr(self) -> str:
        shown = settings(self, "eps", "momentum", "affine"), self._bias_setting(), settings(self, "track_running_stats")
        return ", ".join([str(self.num_features), *shown])


class BatchNorm1d(_BatchNorm):
    """Batch normalization of (batch, channels) or (batch, channels, length)."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Batch normalization of (batch, channels, height, width)."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Batch normalization of (batch, channels, depth, height, width)."""

    _ranks = (5,)


class _InstanceNorm(_BatchNorm):
    """Batch norm with each sample as a batch of its own."""

    _spatial: ClassVar[int]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Device = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        name, spatial = type(self).__name__, self._spatial
        if input.ndim - spatial not in (1, 2) or input.shape[-spatial - 1] != self.num_features:
            raise ShapeError(f"{name} takes {self.num_features} channels of {spatial}-d data, not shape {input.shape}")
        batch = input if input.ndim - spatial == 2 else input[None]
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        measure = self.training or self.running_mean is None
        out = instance_norm(batch, *tensors, measure, self.momentum or 0.0, self.eps)
        return out if batch is input else out[0]


class InstanceNorm1d(_InstanceNorm):
    """Standardize each channel of each sample of (batch, channels, length)."""

    _spatial = 1


class InstanceNorm2d(_InstanceNorm):
    """Standardize each channel of each sample of (batch, channels, height, width)."""

    _spatial = 2


class InstanceNorm3d(_InstanceNorm):
    """Standardize each channel of each sample of (batch, channels, depth, height, width)."""

    _spatial = 3
