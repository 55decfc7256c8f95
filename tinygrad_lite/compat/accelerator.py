"""Enough of `torch.accelerator` for a script to find out that there is none."""

from ..ops.arguments import device
from .cuda import device_count, is_available

__all__ = ["current_accelerator", "device_count", "is_available"]


def current_accelerator(check_available: bool = False) -> device | None:
    """Always None."""
    return None
