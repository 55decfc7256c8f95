"""Linear systems, inverses, determinants and matrix norms. Leading dimensions are batches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..engine.dispatch import apply, promote_and_apply
from ..engine.dtypes import DType
from ..engine.errors import ShapeError
from ..engine.graph import Array
from ..engine.op import Op, Value
from ..engine.primitives import RESHAPE, SUM
from ..engine.tensor import Tensor
from .arguments import Dims, dims_of, need_float, numpy_names
from .precision import in_float32
from .reduce import converted, vector_norm

SINGULAR = "the matrix is singular; adding a small multiple of eye(n) makes it invertible"


def _per_matrix(x: Value) -> Value:
    return RESHAPE(x, shape=(*x.shape, 1, 1))


# From A X = B:  dA X + A dX = dB.
SOLVE: Op = Op(
    "solve",
    np.linalg.solve,
    (lambda g, out, a, b: -SOLVE(a.mT, g) @ out.mT, lambda g, out, a, b: SOLVE(a.mT, g)),
    hint=SINGULAR,
)
INV = Op("inv", np.linalg.inv, (lambda g, out, a: -out.mT @ g @ out.mT,), hint=SINGULAR)
LOGABSDET = Op("logabsdet", lambda a: np.linalg.slogdet(a)[1], (lambda g, out, a: _per_matrix(g) * INV(a).mT,))
DET_SIGN = Op("det_sign", lambda a: np.linalg.slogdet(a)[0])


def _cofactors(a: Array) -> Array:
    """det(A) inv(A).T, which stays finite for a singular matrix."""
    determinant = np.linalg.det(a)
    if determinant.all():
        return determinant[..., None, None] * np.linalg.inv(a).mT
    u, singular_values, vt = np.linalg.svd(a)
    others = np.where(np.eye(a.shape[-1], dtype=bool), 1, singular_values[..., None, :]).prod(-1)
    return np.linalg.det(u @ vt)[..., None, None] * (u * others[..., None, :]) @ vt


def _cofactors_rule(g: Value, out: Value, a: Value) -> Value:
    inverse = INV(a).mT
    return SUM(g * out, dims=(-2, -1), keepdim=True) * inverse - out @ g.mT @ inverse


COFACTORS = Op("cofactors", _cofactors, (_cofactors_rule,))
DET = Op("det", np.linalg.det, (lambda g, out, a: _per_matrix(g) * COFACTORS(a),))


def _cholesky_rule(g: Value, out: Value, a: Value) -> Value:
    # From A = L Lᵀ: the lower triangle of Lᵀ g, with half its diagonal, between L⁻ᵀ and L⁻¹. Only a
    # symmetric change of A has a meaning, so the gradient is made symmetric.
    size = a.shape[-1]
    lower = (out.mT @ g) * (np.tri(size, dtype=a.dtype) - np.eye(size, dtype=a.dtype) / 2)
    grad = SOLVE(out.mT, SOLVE(out.mT, lower).mT)
    return (grad + grad.mT) / 2


CHOLESKY = Op("cholesky", np.linalg.cholesky, (_cholesky_rule,), hint="the matrix is not positive definite")


def _weighted_vectors(weights: Array, a: Array) -> Array:
    u, _, vt = np.linalg.svd(a, full_matrices=False)
    return (u * weights[..., None, :]) @ vt


def _along_vectors(g: Array, a: Array) -> Array:
    u, _, vt = np.linalg.svd(a, full_matrices=False)
    return ((u.mT @ g) * vt).sum(-1)


def _first_order_only(*values: Value) -> Value:
    raise NotImplementedError("the spectral and nuclear norms have first derivatives only")


# Singular value i changes by uᵢᵀ dA vᵢ. ALONG_VECTORS is that map, and WEIGHTED_VECTORS its transpose.
ALONG_VECTORS: Op = Op(
    "along_singular_vectors", _along_vectors, (lambda g, out, x, a: WEIGHTED_VECTORS(g, a), _first_order_only)
)
WEIGHTED_VECTORS: Op = Op(
    "weighted_singular_vectors",
    _weighted_vectors,
    (lambda g, out, x, a: ALONG_VECTORS(g, a), _first_order_only),
    batch=lambda op, size, weights, a: op(weights, a),
)
SVDVALS = Op("svdvals", lambda a: np.linalg.svd(a, compute_uv=False), (lambda g, out, a: WEIGHTED_VECTORS(g, a),))


def _square(name: str, a: Tensor) -> Tensor:
    need_float(name, a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ShapeError(f"{name} takes square matrices, not shape {a.shape}")
    return a


@in_float32
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """X such that `A @ X = B`, or `X @ A = B` if not `left`. B holds vectors or matrices."""
    _square("solve", A)
    vectors = B.ndim == 1 or B.shape == A.shape[:-1]
    if B.ndim == 0 or B.shape[-1 if vectors or not left else -2] != A.shape[-1] or (vectors and not left):
        raise ShapeError(f"solve: a right-hand side of shape {B.shape} does not fit a matrix of shape {A.shape}")
    if vectors:
        return promote_and_apply(SOLVE, (A, B.unsqueeze(-1))).squeeze(-1)
    return promote_and_apply(SOLVE, (A, B)) if left else promote_and_apply(SOLVE, (A.mT, B.mT)).mT


@in_float32
def inv(A: Tensor) -> Tensor:
    """The inverse."""
    return apply(INV, _square("inv", A))


@in_float32
def det(A: Tensor) -> Tensor:
    """The determinant."""
    return apply(DET, _square("det", A))


class SignAndLog(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


@in_float32
def slogdet(A: Tensor) -> SignAndLog:
    """The determinant's sign and the log of its size, which does not overflow."""
    return SignAndLog(apply(DET_SIGN, _square("slogdet", A)), apply(LOGABSDET, A))


@in_float32
def logdet(A: Tensor) -> Tensor:
    """The log of the determinant: NaN if that is negative."""
    sign, logabsdet = slogdet(A)
    return logabsdet + sign.log()


@in_float32
def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular L with `L @ L.mT = A`, or its transpose, for a symmetric positive definite A."""
    return apply(CHOLESKY, _square("cholesky", A).mT).mT if upper else apply(CHOLESKY, _square("cholesky", A))


@in_float32
def matrix_norm(
    A: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """The Frobenius ("fro") or nuclear ("nuc") norm, or the one that the vector norm ±1, ±2 or ±inf induces."""
    A = converted(A, dtype)
    need_float("matrix_norm", A)
    dims = dims_of("matrix_norm", dim, A.ndim)
    if len(dims) != 2 or ord not in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise ShapeError(f"matrix_norm: there is no norm {ord!r} over dim={dim} of shape {A.shape}")
    if ord == "fro":
        return vector_norm(A, 2, dim, keepdim)
    matrices = A.movedim(dim, (-2, -1))
    sizes = apply(SVDVALS, matrices) if ord in ("nuc", 2, -2) else matrices.abs().sum(-2 if ord in (1, -1) else -1)
    result = (
        sizes.sum(-1) if isinstance(ord, str) or not sizes.numel() else sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    )
    return result.reshape([1 if d in dims else size for d, size in enumerate(A.shape, -A.ndim)]) if keepdim else result


@numpy_names
def norm(
    A: Tensor,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """A vector norm over one dimension, or a matrix norm over two."""
    count = len(dims_of("linalg.norm", dim, A.ndim))
    if ord is not None and count == 2:
        return matrix_norm(A, ord, dim if isinstance(dim, Sequence) else (-2, -1), keepdim, dtype=dtype)
    if isinstance(ord, str) or (count > 2 and (ord is not None or dim is not None)):
        raise ShapeError(f"linalg.norm: there is no norm {ord!r} over dim={dim} of shape {A.shape}")
    return vector_norm(A, 2 if ord is None else ord, dim, keepdim, dtype=dtype)
