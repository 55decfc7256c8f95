"""Gradients on request, ops of your own, and checks against numerical differences, as in `torch.autograd`."""

from . import functional
from .check import GradcheckError, gradcheck, gradgradcheck
from .function import Function
from .gradients import Variable, backward, grad

__all__ = ["Function", "GradcheckError", "Variable", "backward", "functional", "grad", "gradcheck", "gradgradcheck"]
