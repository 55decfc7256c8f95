"""Images, as in torchvision: datasets in its folder layout, transforms on Pillow, grids, and ResNets."""

from . import datasets, models, transforms, utils

__all__ = ["datasets", "models", "transforms", "utils"]
