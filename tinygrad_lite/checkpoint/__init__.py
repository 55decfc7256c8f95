"""`save` and `load`: nested containers of tensors and plain values in one safetensors file. Nothing is pickled.

`load` also reads PyTorch's files (`pytorch.py`), whose pickles it treats as data (`pickles.py`).
docs/checkpoints.md describes the format. Every later version must read what this one writes.
"""

from .container import CheckpointError
from .files import load, save

__all__ = ["CheckpointError", "load", "save"]
