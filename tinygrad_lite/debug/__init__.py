"""Answers to "why NaN?" and "why no gradient?". Each runs a function once, and puts back all that it changed."""

from .gradient import explain_grad
from .nan import explain_nan
from .report import Report

__all__ = ["Report", "explain_grad", "explain_nan"]
