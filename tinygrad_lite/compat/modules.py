"""`torch.nn.modules` and each file below it: the layers again, and the private names that scripts import from there."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any

from .. import nn
from ..nn.convolution import _Conv as _ConvNd  # noqa: F401
from ..nn.losses import Loss as _Loss  # noqa: F401
from ..nn.losses import WeightedLoss as _WeightedLoss  # noqa: F401
from ..nn.normalization import _BatchNorm  # noqa: F401

__path__: list[str] = []
_FILES = (
    "activation batchnorm container conv distance dropout flatten instancenorm linear loss module normalization "
    "padding pixelshuffle pooling rnn sparse transformer upsampling utils"
)


def _ntuple(n: int) -> Callable[[Any], tuple[Any, ...]]:
    return lambda x: tuple(x) if isinstance(x, Iterable) else (x,) * n


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))


def __getattr__(name: str) -> Any:
    return sys.modules[__name__] if name in _FILES.split() else getattr(nn, name)
