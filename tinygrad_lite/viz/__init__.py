"""Pictures of computations. They read graphs and never change them."""

from .drawing import draw
from .picture import Picture, RendererMissing

__all__ = ["Picture", "RendererMissing", "draw"]
