"""Utilities: `data` loads batches, `checkpoint` trades time for memory, and `tensorboard` writes logs."""

import importlib
from typing import TYPE_CHECKING, Any

from . import data

__all__ = ["checkpoint", "data", "tensorboard"]

if TYPE_CHECKING:
    from . import checkpoint, tensorboard
else:

    def __getattr__(name: str) -> Any:
        if name in __all__:
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
