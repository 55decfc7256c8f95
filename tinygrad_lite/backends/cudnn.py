"""Switches that scripts set for NVIDIA's library. They have no effect."""

from ..cuda import is_available

__all__ = ["benchmark", "deterministic", "enabled", "is_available"]

benchmark = deterministic = enabled = False
