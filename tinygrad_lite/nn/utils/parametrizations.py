"""Weight normalisation and spectral normalisation.

PyTorch has each in two forms, whose parameters have different names, so weights saved from one need that one.
These are the newer forms. The older ones, in `normed.py`, use the same maths.
"""

from __future__ import annotations

from ...engine.state import no_grad
from ...engine.tensor import Tensor
from ...ops.arguments import axis_of
from ...ops.random import randn
from ...ops.reduce import vector_norm
from ..convolution import _ConvTranspose
from ..module import Module
from .parametrize import M, register_parametrization

__all__ = ["spectral_norm", "weight_norm"]


class WeightNorm(Module):
    """weight = g * v / |v|, with one length g for each index along `dim` (Salimans and Kingma, 2016)."""

    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = dim

    def length(self, v: Tensor) -> Tensor:
        if self.dim in (None, -1):  # in PyTorch, both stand for the whole tensor
            return vector_norm(v)
        axis = axis_of("weight_norm", self.dim, v.ndim)
        others = [other for other in range(v.ndim) if other != axis]
        return vector_norm(v, 2, others, keepdim=True) if others else v.abs()

    def forward(self, g: Tensor, v: Tensor) -> Tensor:
        return v * (g / self.length(v))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return self.length(weight), weight


class PowerMethod:
    """Finds a weight's largest singular value, σ = uᵀ W v, by improving the unit vectors u and v a little at a time."""

    def __init__(self, module: Module, steps: int, eps: float, dim: int | None) -> None:
        if steps < 1:
            raise ValueError(f"spectral_norm: n_power_iterations must be at least 1, not {steps}")
        outputs = 1 if isinstance(module, _ConvTranspose) else 0
        self.steps, self.eps, self.dim = steps, eps, outputs if dim is None else dim

    def matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.shape[self.dim], -1)

    def unit(self, vector: Tensor) -> Tensor:
        return vector / vector_norm(vector).clamp_min(self.eps)

    def guess(self, weight: Tensor) -> list[Tensor]:
        """A random u and v."""
        return [self.unit(randn(size, dtype=weight.dtype)) for size in self.matrix(weight).shape]

    @no_grad()
    def improve(self, matrix: Tensor, first: Tensor, second: Tensor, steps: int) -> None:
        for _ in range(steps):
            first.copy_(self.unit(matrix @ second))
            second.copy_(self.unit(matrix.t() @ first))

    def normalised(self, weight: Tensor, u: Tensor, v: Tensor) -> Tensor:
        return weight / u.dot(self.matrix(weight) @ v)


class SpectralNorm(Module):
    """weight = original / σ(original), so that the layer stretches no input (Miyato et al., 2018)."""

    _u: Tensor
    _v: Tensor

    def __init__(self, weight: Tensor, method: PowerMethod) -> None:
        super().__init__()
        self.method = method
        if weight.ndim > 1:
            for name, vector in zip(("_u", "_v"), method.guess(weight), strict=True):
                self.register_buffer(name, vector)
            method.improve(method.matrix(weight), self._u, self._v, 15)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return self.method.unit(weight)
        self.method.improve(self.method.matrix(weight), self._u, self._v, self.method.steps if self.training else 0)
        return self.method.normalised(weight, self._u, self._v)


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train a weight as lengths and directions: `parametrizations.weight.original0` and `original1`."""
    return register_parametrization(module, name, WeightNorm(dim))


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """Divide a weight by its largest singular value, whose estimate improves with each call in training."""
    method = PowerMethod(module, n_power_iterations, eps, dim)
    return register_parametrization(module, name, SpectralNorm(getattr(module, name), method))
