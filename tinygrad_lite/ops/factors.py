"""A matrix as a product of simpler ones: QR, eigenvectors and singular vectors. Leading dimensions are batches."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from ..engine.dispatch import apply
from ..engine.errors import ShapeError
from ..engine.graph import Array
from ..engine.op import Op, Value
from ..engine.primitives import RESHAPE
from ..engine.tensor import Tensor
from .arguments import need_float, need_square
from .precision import in_float32
from .shape import SLICE, cat

SINGULAR = "the matrix is singular; adding a small multiple of eye(n) makes it invertible"

# From A X = B:  dA X + A dX = dB.
SOLVE: Op = Op(
    "solve",
    np.linalg.solve,
    (lambda g, out, a, b: -SOLVE(a.mT, g) @ out.mT, lambda g, out, a, b: SOLVE(a.mT, g)),
    hint=SINGULAR,
)


def _as_row(x: Value) -> Value:
    """Multiplying by it scales the columns of a matrix."""
    return RESHAPE(x, shape=(*x.shape[:-1], 1, x.shape[-1]))


def _lower(x: Value, diagonal: int = 0) -> Value:
    return x * np.tri(x.shape[-1], k=diagonal, dtype=x.dtype)


def _per_gap(x: Value, values: Value) -> Value:
    """x[i, j] / (values[j] - values[i]). Where x is 0, as on the diagonal, a gap of 0 does no harm."""
    gaps = _as_row(values) - _as_row(values).mT
    return x / (gaps + ((gaps == 0) & (x == 0)))


def _q_rule(g: Value, q: Value, a: Value) -> Value:
    # From A = Q R: Qᵀ dQ is antisymmetric, and dR R⁻¹ upper triangular.
    inner = g.mT @ q
    return SOLVE(q.mT @ a, (g - q @ (_lower(inner) + _lower(inner, -1).mT)).mT).mT


def _eigenvectors_rule(g: Value, v: Value, a: Value) -> Value:
    # Each eigenvector turns toward every other one, and the more so the closer their eigenvalues are.
    turn = v.mT @ g
    return v @ _per_gap((turn - turn.mT) / 2, EIGENVALUES(a)) @ v.mT


def _singular_vectors(a: Array) -> Array:
    u, _, vt = np.linalg.svd(a, full_matrices=False)
    return np.concatenate([u, vt.mT], -2)


def _u_and_v(both: Value, a: Value) -> tuple[Value, Value]:
    rows = a.shape[-2]
    return SLICE(both, key=(..., slice(rows), slice(None))), SLICE(both, key=(..., slice(rows, None), slice(None)))


def _singular_vectors_rule(g: Value, out: Value, a: Value) -> Value:
    # The left and right vectors are the eigenvectors of A Aᵀ and Aᵀ A, whose eigenvalues are s².
    (u, v), (for_u, for_v), s = _u_and_v(out, a), _u_and_v(g, a), SVDVALS(a)
    left, right, row = u.mT @ for_u, v.mT @ for_v, _as_row(s)
    turns, sums = (left - left.mT) * row + row.mT * (right - right.mT), row + row.mT
    grad = u @ _per_gap(turns / (sums + (sums == 0)), s) @ v.mT  # the gaps of s², without the squares
    if a.shape[-2] > a.shape[-1]:  # the longer vectors can also turn out of the space that they span
        return grad + (for_u - u @ left) / row @ v.mT
    return grad + u @ ((for_v - v @ right) / row).mT if a.shape[-2] < a.shape[-1] else grad


def _singular_values_rule(g: Value, out: Value, a: Value) -> Value:
    u, v = _u_and_v(SINGULAR_VECTORS(a), a)
    return (u * _as_row(g)) @ v.mT


def _eigenvalues_rule(g: Value, out: Value, a: Value) -> Value:
    v = EIGENVECTORS(a)
    return (v * _as_row(g)) @ v.mT


ORTHONORMAL = Op("orthonormal", lambda a: np.linalg.qr(a)[0], (_q_rule,), hint=SINGULAR)
# More columns, which make orthonormal ones into a square matrix. They are a free choice, and have no gradient.
COMPLEMENT = Op("complement", lambda a: np.linalg.qr(a, "complete")[0][..., a.shape[-1] :])
EIGENVALUES = Op("eigvalsh", np.linalg.eigvalsh, (_eigenvalues_rule,))
EIGENVECTORS = Op("eigenvectors", lambda a: np.linalg.eigh(a)[1], (_eigenvectors_rule,))
SVDVALS = Op("svdvals", np.linalg.svdvals, (_singular_values_rule,))
SINGULAR_VECTORS = Op("singular_vectors", _singular_vectors, (_singular_vectors_rule,))  # U on top of V


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


class Eigen(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def _matrices(name: str, a: Tensor) -> Tensor:
    need_float(name, a)
    if a.ndim < 2:
        raise ShapeError(f"{name} takes matrices, not shape {a.shape}")
    return a


def _completed(columns: Tensor, source: Tensor) -> Tensor:
    return cat([columns, apply(COMPLEMENT, source)], -1) if columns.shape[-2] > columns.shape[-1] else columns


@in_float32
def qr(A: Tensor, mode: Literal["reduced", "complete"] = "reduced") -> QR:
    """Q with orthonormal columns (square if "complete") and an upper triangular R, with `Q @ R = A`."""
    if mode not in ("reduced", "complete"):
        raise ValueError(f"qr: mode must be 'reduced' or 'complete', not {mode!r}")
    q = apply(ORTHONORMAL, _matrices("qr", A)[..., : A.shape[-2]])
    q = _completed(q, A) if mode == "complete" else q
    return QR(q, (q.mT @ A).triu())


def _lower_half(name: str, A: Tensor, half: str) -> Tensor:
    if half.upper() not in ("L", "U"):
        raise ValueError(f"{name}: UPLO must be 'L' or 'U', not {half!r}")
    return need_square(name, A) if half.upper() == "L" else need_square(name, A).mT


@in_float32
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of a symmetric matrix, from the smallest. Only its lower ("L") or upper half is read."""
    return apply(EIGENVALUES, _lower_half("eigvalsh", A, UPLO))


@in_float32
def eigh(A: Tensor, UPLO: str = "L") -> Eigen:
    """`eigvalsh`, and an eigenvector for each value, as columns. Their signs are arbitrary."""
    return Eigen(eigvalsh(A, UPLO), apply(EIGENVECTORS, _lower_half("eigh", A, UPLO)))


@in_float32
def svdvals(A: Tensor) -> Tensor:
    """The singular values, from the largest."""
    return apply(SVDVALS, _matrices("svdvals", A))


@in_float32
def svd(A: Tensor, full_matrices: bool = True) -> SVD:
    """`A = U @ diag(S) @ Vh`, with U and Vh square if `full_matrices`. The signs of their vectors are arbitrary."""
    u, v = _u_and_v(apply(SINGULAR_VECTORS, _matrices("svd", A)), A)
    u, v = (_completed(u, u), _completed(v, v)) if full_matrices else (u, v)
    return SVD(u.clone(), svdvals(A), v.mT.clone())


def _pinv_rule(g: Value, p: Value, a: Value, rtol: float) -> Value:
    # The rule of the inverse, and a term each for what A P and P A lack of the identity. A way through the singular
    # vectors would fail where two values are equal.
    left, right = g.mT @ p @ p.mT, p.mT @ p @ g.mT
    return (left - a @ (p @ left)) + (right - right @ p @ a) - p.mT @ g @ p.mT


PINV = Op("pinv", lambda a, rtol: np.linalg.pinv(a, rtol), (_pinv_rule,))


@in_float32
def pinv(A: Tensor, rcond: float | None = None, *, rtol: float | None = None) -> Tensor:
    """The pseudo-inverse. Singular values below `rtol` (or `rcond`) times the largest count as 0."""
    usual = float(np.finfo(_matrices("pinv", A).dtype).eps) * max(A.shape[-2:])
    return apply(PINV, A, rtol=next(float(cut) for cut in (rtol, rcond, usual) if cut is not None))
