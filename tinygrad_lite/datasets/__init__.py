"""Handwritten digits: 5,000 that come with the package, and all of MNIST from files or by download."""

from .digits import DataError, Digits, Splits
from .files import read_mnist
from .sources import download_mnist, mnist, sample_digits

__all__ = ["DataError", "Digits", "Splits", "download_mnist", "mnist", "read_mnist", "sample_digits"]
