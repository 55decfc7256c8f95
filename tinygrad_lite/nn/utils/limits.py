"""Limits on the size of gradients (clipping) and of weights (max-norm)."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from ...engine.dtypes import float64
from ...engine.errors import ShapeError
from ...engine.state import WRITING, no_grad
from ...engine.tensor import Tensor
from ...ops.arguments import axis_of
from ...ops.checks import REQUIRE
from ...ops.create import zeros
from ...ops.reduce import vector_norm
from ...ops.shape import stack
from ..module import Module

Tensors: TypeAlias = Tensor | Iterable[Tensor] | Module
ADVICE = "No gradient was changed; debug.explain_nan finds the op where it began"


def _listed(name: str, tensors: Tensors, limit: float) -> list[Tensor]:
    """Each tensor once."""
    if not limit >= 0:
        raise ValueError(f"{name}: the limit must be 0 or more, not {limit}")
    given = (
        [tensors] if isinstance(tensors, Tensor) else tensors.parameters() if isinstance(tensors, Module) else tensors
    )
    found = list({id(tensor): tensor for tensor in given}.values())
    if not found and isinstance(tensors, Iterable) and iter(tensors) is tensors:
        raise ValueError(f"{name} got no parameters. An iterator works only once: call model.parameters() each time")
    return found


def _gradients(name: str, parameters: Tensors, limit: float) -> list[Tensor]:
    return [parameter.grad for parameter in _listed(name, parameters, limit) if parameter.grad is not None]


def _wide_norm(tensor: Tensor, order: float, dims: list[int] | None = None) -> Tensor:
    """A norm in float64. The square of any narrower float fits in it, so those need no scaling first."""
    if order == 2 and tensor.dtype != float64:
        return tensor.double().square().sum(dims, keepdim=dims is not None).sqrt()
    return vector_norm(tensor, order, dims, keepdim=dims is not None, dtype=float64)


def _total_norm(name: str, tensors: list[Tensor], norm_type: float, check: bool) -> tuple[Tensor, Tensor | float]:
    """The norm in float64, and the unit that it is counted in.

    The norm of exploding gradients, which are the ones to clip, need not fit in their own dtype. float64 has no wider
    one, so there the unit is the largest element.
    """
    tensors = [tensor for tensor in tensors if tensor.numel()]
    unit: Tensor | float = 1.0
    if float(norm_type) > 0 and any(tensor.dtype == float64 for tensor in tensors):
        unit = stack([tensor.abs().amax().double() for tensor in tensors]).amax().nan_to_num(1).clamp_min(1)
        tensors = [tensor.double() / unit for tensor in tensors]
    norms = [_wide_norm(tensor, float(norm_type)) for tensor in tensors]
    total = vector_norm(stack(norms), float(norm_type)) if norms else zeros(())
    message = f"{name}: the gradients' norm is {{}}, so they are non-finite and cannot be clipped. {ADVICE}"
    return REQUIRE(total, total.isfinite(), message=message) if check else total, unit


def _shrink(tensors: list[Tensor], factor: Tensor) -> None:
    """Multiply by a float64 factor of at most 1. It is applied in two parts, since it may be too small for float32."""
    first = factor.clamp_min(1e-30)
    narrow = first.float(), (factor / first).float()
    for tensor in tensors:
        if tensor.dtype == float64:
            tensor.mul_(factor)
        else:
            with WRITING:  # so that no other thread's write comes in between
                tensor.copy_(tensor.float() * narrow[0] * narrow[1])


@no_grad()
def get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of the tensors, taken as one long vector."""
    listed = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    total, unit = _total_norm("get_total_norm", listed, norm_type, error_if_nonfinite)
    return (total * unit).to(*listed[:1])


@no_grad()
def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = True,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients down together so that their norm is at most `max_norm`. Returns the norm before.

    A NaN or infinite gradient is an error, because scaling would spread it to every parameter.
    """
    grads = _gradients("clip_grad_norm_", parameters, max_norm)
    total, unit = _total_norm("clip_grad_norm_", grads, norm_type, error_if_nonfinite)
    _shrink(grads, (max_norm / (total + 1e-6 / unit) / unit).clamp_max(1))
    return (total * unit).to(*grads[:1])


@no_grad()
def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamp each element of the gradients between `-clip_value` and `clip_value`. A NaN is an error."""
    grads = _gradients("clip_grad_value_", parameters, clip_value)
    message = f"clip_grad_value_: a gradient holds {{}}, which cannot be clipped. {ADVICE}"
    checked = [REQUIRE(grad, ~grad.isnan(), message=message) for grad in grads]
    for grad, values in zip(grads, checked, strict=True):
        grad.copy_(values.clamp(-clip_value, clip_value))


@no_grad()
def max_norm_(parameters: Tensors, max_norm: float, dim: int = 0) -> None:
    """Shorten each unit's vector of incoming weights to at most `max_norm`. Call it after each optimizer step.

    Units lie along `dim`: the rows of a linear layer, or the filters of a convolution. Biases and other
    vectors are left alone.
    """
    weights = [tensor for tensor in _listed("max_norm_", parameters, max_norm) if tensor.ndim > 1]
    if not weights or max_norm == 0:
        raise ShapeError("max_norm_ needs a positive limit, and at least one weight with two or more dimensions")
    units = [axis_of("max_norm_", dim, weight.ndim) for weight in weights]
    for weight, axis in zip(weights, units, strict=True):
        others = [other for other in range(weight.ndim) if other != axis]
        _shrink([weight], (max_norm / _wide_norm(weight, 2, others)).clamp_max(1))
