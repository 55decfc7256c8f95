"""Image files as tensors."""

import os

from PIL import Image

from ..engine.tensor import Tensor
from .transforms.functional import pil_to_tensor

__all__ = ["read_image"]


def read_image(path: str | os.PathLike[str]) -> Tensor:
    """The file's pixels as they are stored, in the shape (C, H, W)."""
    with Image.open(path) as image:
        return pil_to_tensor(image)
