"""Enough of `torch.accelerator` for a script to find out that there is none."""

from .cuda import device_count, is_available

__all__ = ["current_accelerator", "device_count", "is_available"]


def current_accelerator(check_available: bool = False) -> None:
    """Always None."""
