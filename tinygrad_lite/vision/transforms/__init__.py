"""Steps that prepare an image, as in `torchvision.transforms`. Random ones draw from the default generator."""

from ...compat.paths import attributes_for_paths
from . import functional
from .augment import (
    ColorJitter,
    GaussianBlur,
    RandomAffine,
    RandomApply,
    RandomCrop,
    RandomErasing,
    RandomGrayscale,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomRotation,
    RandomVerticalFlip,
)
from .functional import InterpolationMode
from .pipeline import (
    CenterCrop,
    Compose,
    Grayscale,
    Lambda,
    Normalize,
    Pad,
    PILToTensor,
    Resize,
    ToDtype,
    ToImage,
    ToPILImage,
    ToTensor,
)

__all__ = [
    "CenterCrop", "ColorJitter", "Compose", "GaussianBlur", "Grayscale", "InterpolationMode", "Lambda", "Normalize",
    "PILToTensor", "Pad", "RandomAffine", "RandomApply", "RandomCrop", "RandomErasing", "RandomGrayscale",
    "RandomHorizontalFlip", "RandomResizedCrop", "RandomRotation", "RandomVerticalFlip", "Resize", "ToDtype", "ToImage",
    "ToPILImage", "ToTensor", "functional",
]  # fmt: skip
globals()["__getattr__"] = attributes_for_paths(__name__)  # unseen by type checkers, which should find misspellings
