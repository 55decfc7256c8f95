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
from .arguments import Dims, dims_of, need_float, need_square, numpy_names
from .create import eye
from .factors import SINGULAR, SOLVE, SVDVALS, pinv
from .precision import in_float32
from .reduce import converted, vector_norm


def _per_matrix(x: Value) -> Value:
    return RESHAPE(x, shape=(*x.shape, 1, 1))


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


@in_float32
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """X such that `A @ X = B`, or `X @ A = B` if not `left`. B holds vectors or matrices."""
    need_square("solve", A)
    vectors = B.ndim == 1 or B.shape == A.shape[:-1]
    if B.ndim == 0 or B.shape[-1 if vectors or not left else -2] != A.shape[-1] or (vectors and not left):
        raise ShapeError(f"solve: a right-hand side of shape {B.shape} does not fit a matrix of shape {A.shape}")
    if vectors:
        return promote_and_apply(SOLVE, (A, B.unsqueeze(-1))).squeeze(-1)
    return promote_and_apply(SOLVE, (A, B)) if left else promote_and_apply(SOLVE, (A.mT, B.mT)).mT


def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    """`solve` for matrices B, reading one half of A only, and with `unitriangular` taking its diagonal for ones."""
    skip = int(unitriangular)
    half = need_square("solve_triangular", A).triu(skip) if upper else need_square("solve_triangular", A).tril(-skip)
    half = half + eye(A.shape[-1], dtype=A.dtype) if unitriangular else half
    return solve(half, B[(None,) * (A.ndim - B.ndim)], left=left)


class LeastSquares(NamedTuple):
    solution: Tensor


def lstsq(A: Tensor, B: Tensor, rcond: float | None = None) -> LeastSquares:
    """The X that brings `A @ X` closest to `B`, and of several the shortest, as `.solution`."""
    vectors = B.shape == A.shape[:-1]
    return LeastSquares((pinv(A, rcond) @ B.unsqueeze(-1)).squeeze(-1) if vectors else pinv(A, rcond) @ B)


@in_float32
def inv(A: Tensor) -> Tensor:
    """The inverse."""
    return apply(INV, need_square("inv", A))


@in_float32
def det(A: Tensor) -> Tensor:
    """The determinant."""
    return apply(DET, need_square("det", A))


class SignAndLog(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


@in_float32
def slogdet(A: Tensor) -> SignAndLog:
    """The determinant's sign and the log of its size, which does not overflow."""
    return SignAndLog(apply(DET_SIGN, need_square("slogdet", A)), apply(LOGABSDET, A))


@in_float32
def logdet(A: Tensor) -> Tensor:
    """The log of the determinant: NaN if that is negative."""
    sign, logabsdet = slogdet(A)
    return logabsdet + sign.log()


@in_float32
def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular L with `L @ L.mT = A`, or its transpose, for a symmetric positive definite A."""
    return apply(CHOLESKY, need_square("cholesky", A).mT).mT if upper else apply(CHOLESKY, need_square("cholesky", A))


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
