"""Linear algebra, as in `torch.linalg`."""

from .ops.factors import eigh, eigvalsh, pinv, qr, svd, svdvals
from .ops.linalg import cholesky, det, inv, lstsq, matrix_norm, norm, slogdet, solve, solve_triangular
from .ops.reduce import vector_norm

__all__ = [
    "cholesky", "det", "eigh", "eigvalsh", "inv", "lstsq", "matrix_norm", "norm", "pinv", "qr", "slogdet", "solve",
    "solve_triangular", "svd", "svdvals", "vector_norm",
]  # fmt: skip
