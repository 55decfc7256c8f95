"""Gradients on request, ops of your own, and checks against numerical differences, as in `torch.autograd`."""

import importlib
from typing import TYPE_CHECKING, Any

from . import functional
from .check import GradcheckError, gradcheck, gradgradcheck
from .function import Function
from .gradients import Variable, backward, grad

__all__ = ["Function", "GradcheckError", "Variable", "backward", "functional", "grad", "gradcheck", "gradgradcheck"]

# Built on `debug`, which lies above this package and loads on first use.
_FROM_DEBUG = ("detect_anomaly", "is_anomaly_enabled", "set_detect_anomaly")
if TYPE_CHECKING:
    from ..debug.anomaly import detect_anomaly as detect_anomaly
    from ..debug.anomaly import is_anomaly_enabled as is_anomaly_enabled
    from ..debug.anomaly import set_detect_anomaly as set_detect_anomaly
else:

    def __getattr__(name: str) -> Any:
        if name not in _FROM_DEBUG:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module("..debug.anomaly", __name__), name)
