"""Lengths of vectors, and angles and distances between them."""

from __future__ import annotations

from ..engine.tensor import Tensor
from ..ops.arguments import Dims
from ..ops.precision import in_float32, shrinker
from ..ops.shape import broadcast_tensors
from .module import Module


@in_float32
def normalize(input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> Tensor:
    """Divide by the `p`-norm along `dim`, or by `eps` where that is larger."""
    factor = shrinker(input.numel()) if p else 1  # the norm may not fit the dtype, though the result does
    smaller = input * factor
    return smaller / smaller.norm(p, dim, keepdim=True).clamp_min(eps * factor)


@in_float32
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. The inputs broadcast."""
    if x1.shape != x2.shape:
        x1, x2 = broadcast_tensors(x1, x2)
    return (normalize(x1, 2, dim, eps) * normalize(x2, 2, dim, eps)).sum(dim)


@in_float32
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last dimension."""
    return (x1 - x2 + eps).norm(p, -1, keepdim)


class CosineSimilarity(Module):
    """`functional.cosine_similarity` as a module."""

    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        super().__init__()
        self.dim, self.eps = dim, eps

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return cosine_similarity(x1, x2, self.dim, self.eps)
