"""Images, as in torchvision: datasets in its folder layout, transforms on Pillow, grids, and ResNets."""

from . import datasets, io, models, transforms, utils

__all__ = ["datasets", "io", "models", "transforms", "utils"]
