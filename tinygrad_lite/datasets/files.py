"""Reading MNIST or Fashion-MNIST as users have it on disk: four IDX files, or Keras's `mnist.npz`."""

from __future__ import annotations

import gzip
import math
import os
import zipfile
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .digits import DataError, Digits, Splits

IDX_NAMES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")
NPZ_NAMES = ("x_train", "y_train", "x_test", "y_test")
FULL_SIZES = (60_000, 10_000)
DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile)

Named = tuple[str, NDArray[np.integer]]  # an array, and what to call it in an error


def read_mnist(path: str | os.PathLike[str]) -> Splits:
    """Read a folder with the four IDX files, gzipped or not, or Keras's `mnist.npz`."""
    path = Path(path).expanduser()
    if (path / "mnist.npz").is_file() and not any(path.glob("train-images*")):
        path /= "mnist.npz"
    try:
        if path.is_dir():
            files = [_find(path, name) for name in IDX_NAMES]
            arrays = [(str(file), _read_idx(file)) for file in files]
        else:
            arrays = _read_npz(path)
    except OSError as error:
        raise DataError(f"cannot read {error.filename or path}: {error.strerror or error}") from None
    train, test = _paired(*arrays[:2]), _paired(*arrays[2:])
    if (len(test.labels), len(train.labels)) == FULL_SIZES:
        raise DataError(f"{arrays[0][0]} has fewer images than {arrays[2][0]}: training and test are swapped")
    return Splits(train, test)


def _find(folder: Path, name: str) -> Path:
    spellings = [stem + ending for stem in (name, name.replace("-idx", ".idx")) for ending in ("", ".gz")]
    # torchvision keeps the files in MNIST/raw. Unpacking on Windows puts each in a folder of its own name.
    for place in (folder, folder / "raw", folder / "MNIST" / "raw", folder / name):
        for spelling in spellings:
            if (place / spelling).is_file():
                return place / spelling
    raise DataError(f"{folder / name} is missing (also looked for {', '.join(spellings[1:])})")


def _read_idx(file: Path) -> NDArray[np.integer]:
    """An IDX file is 0, 0, 8 (for bytes), the number of dimensions, each size in 4 bytes, and the elements."""
    content = file.read_bytes()
    if content.startswith(b"\x1f\x8b"):  # by content, because browsers unpack a download and keep its name
        try:
            content = gzip.decompress(content)
        except DAMAGE as error:
            raise DataError(f"{file} is truncated or damaged: {error}") from None
    if len(content) < 4 or content[:3] != b"\0\0\x08":
        raise DataError(f"{file} is {'not an IDX file of bytes' if content else 'empty'}")
    start = 4 + 4 * content[3]
    shape = [int.from_bytes(content[at : at + 4]) for at in range(4, start, 4)]
    expected = start + math.prod(shape)
    if len(content) != expected:
        fault = "truncated" if len(content) < expected else "too long"
        raise DataError(f"{file} is {fault}: it has {len(content):,} bytes, and its header promises {expected:,}")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def _read_npz(file: Path) -> list[Named]:
    with file.open("rb") as stream:
        if stream.read(2) != b"PK":
            raise DataError(f"{file} is not an .npz file; give mnist.npz, or the folder that holds the four IDX files")
        stream.seek(0)
        try:
            archive = np.load(stream)
            found = {name: archive[name] for name in NPZ_NAMES if name in archive}
        except (*DAMAGE, ValueError) as error:
            raise DataError(f"{file} is truncated or damaged: {error}") from None
    if missing := [name for name in NPZ_NAMES if name not in found]:
        raise DataError(f"{file} lacks {', '.join(missing)}, which Keras's mnist.npz has; unpack any other archive")
    return [(f"{name} in {file}", array) for name, array in found.items()]


def _paired(named_images: Named, named_labels: Named) -> Digits:
    (images_name, images), (labels_name, labels) = named_images, named_labels
    if images.shape[1:] not in ((28, 28), (784,), (28, 28, 1)):
        found = "labels; are two files swapped?" if images.ndim == 1 else f"the shape {images.shape}"
        raise DataError(f"{images_name} should hold images of 28 by 28, but holds {found}")
    if labels.ndim != 1:
        found = "images; are two files swapped?" if labels.ndim == 3 else f"the shape {labels.shape}"
        raise DataError(f"{labels_name} should hold labels, but holds {found}")
    if len(images) != len(labels) or not len(labels):
        raise DataError(f"{images_name} has {len(images):,} images, but {labels_name} has {len(labels):,} labels")
    for name, array, top in ((images_name, images, 255), (labels_name, labels, 9)):
        if array.dtype.kind not in "iu" or array.min() < 0 or array.max() > top:
            raise DataError(f"{name} should hold integers from 0 to {top}")
    return Digits.from_bytes(images, labels)
