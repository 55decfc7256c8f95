"""Linear algebra, as in `torch.linalg`."""

from .ops.linalg import cholesky, det, inv, matrix_norm, norm, slogdet, solve
from .ops.reduce import vector_norm

__all__ = ["cholesky", "det", "inv", "matrix_norm", "norm", "slogdet", "solve", "vector_norm"]
