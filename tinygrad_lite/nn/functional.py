"""The layers and losses as plain functions, usually imported as `F`."""

# ruff: noqa: F401
# mypy: implicit-reexport

from ..ops.functions import sigmoid, tanh
from ..ops.index import pad
from ..ops.products import linear
from .activations import (
    celu,
    elu,
    gelu,
    glu,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    log_softmax,
    logsigmoid,
    mish,
    prelu,
    relu,
    relu6,
    selu,
    silu,
    softmax,
    softmin,
    softplus,
    softsign,
    tanhshrink,
)
from .classification import cross_entropy, nll_loss, one_hot
from .dropout import dropout, dropout1d, dropout2d
from .losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    huber_loss,
    kl_div,
    l1_loss,
    mse_loss,
    smooth_l1_loss,
)
