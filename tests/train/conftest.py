"""A small MNIST on disk, cut from the digits in the package."""

import gzip

import numpy as np
import pytest

import tinygrad_lite as tl
from tinygrad_lite import datasets
from tinygrad_lite.datasets.files import IDX_NAMES


@pytest.fixture(scope="session")
def arrays():
    """x_train, y_train, x_test and y_test as bytes: 300 digits and 100."""
    train, test = datasets.sample_digits()
    parts = train.rows(0, 300), test.rows(0, 100)
    pairs = [((images * 255).round().reshape(-1, 28, 28), labels) for images, labels in parts]
    return [tensor.byte().numpy() for pair in pairs for tensor in pair]


@pytest.fixture
def folder(tmp_path, arrays):
    """The four gzipped IDX files."""
    (folder := tmp_path / "my data").mkdir()
    for name, array in zip(IDX_NAMES, arrays, strict=True):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        (folder / f"{name}.gz").write_bytes(gzip.compress(header + array.tobytes(), 1))
    return folder


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    """No test can reach the real mirrors, or the user's cache."""
    monkeypatch.setattr(datasets.sources, "MIRRORS", ())
    monkeypatch.setenv("TINYGRAD_LITE_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def compiled_steps(monkeypatch):
    """Make `tl.compile` strict and quick, with the NumPy interpreter, and list what it returns."""
    made = []

    def compile(function, **options):
        from tinygrad_lite.compiler import Compiled

        made.append(Compiled(function, fullgraph=True, native=False))
        return made[-1]

    monkeypatch.setitem(vars(tl), "compile", compile)
    return made
