"""Enough of `torch.backends` for a script to find out that there is no GPU."""

from . import cudnn, mps

__all__ = ["cudnn", "mps"]
