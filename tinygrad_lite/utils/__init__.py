"""Utilities: `data` loads batches."""

from . import data

__all__ = ["data"]
