"""Special functions, by their names in `torch.special`."""

from ..ops.functions import digamma, erf, erfinv, exp2, expm1, log1p
from ..ops.functions import lgamma as gammaln
from ..ops.functions import sigmoid as expit
from ..ops.reduce import log_softmax, logsumexp, softmax

__all__ = [
    "digamma", "erf", "erfinv", "exp2", "expit", "expm1", "gammaln", "log1p", "log_softmax", "logsumexp", "softmax",
]  # fmt: skip
