"""Handwritten digits (5,000 in the package, and all of MNIST from files or by download), and tables in CSV files."""

from .digits import DataError, Digits, Splits
from .files import read_mnist
from .sources import download_mnist, mnist, sample_digits
from .tables import Samples, Table, read_table

__all__ = [
    "DataError",
    "Digits",
    "Samples",
    "Splits",
    "Table",
    "download_mnist",
    "mnist",
    "read_mnist",
    "read_table",
    "sample_digits",
]
