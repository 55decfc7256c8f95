"""Reading MNIST or Fashion-MNIST as users have it on disk: four IDX files, or Keras's `mnist.npz`."""

from __future__ import annotations

import gzip
import math
import os
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..engine.dtypes import float32, int64
from ..ops.create import tensor
from .digits import DataError, Digits, Splits

IDX_NAMES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")
NPZ_NAMES = ("x_train", "y_train", "x_test", "y_test")
FULL_SIZES = (60_000, 10_000)
DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile)

Named = tuple[str, NDArray[Any]]  # an array, and what to call it in an error


def read_mnist(path: str | os.PathLike[str]) -> Splits:
    """Read a folder with the four IDX files, gzipped or not, or an `.npz` like Keras's `mnist.npz`."""
    path = Path(path).expanduser()
    try:
        files = _find(path) if path.is_dir() else [path]
        arrays = _read_npz(*files) if len(files) == 1 else [(str(file), read_idx(file)) for file in files]
    except OSError as error:
        raise DataError(f"cannot read {error.filename or path}: {error.strerror or error}") from None
    train, test = _paired(*arrays[:2]), _paired(*arrays[2:])
    if (len(test.labels), len(train.labels)) == FULL_SIZES:
        raise DataError(f"{arrays[0][0]} has fewer images than {arrays[2][0]}: training and test are swapped")
    return Splits(train, test)


def _inside(folder: Path) -> dict[str, Path]:
    """What a folder holds, by name in lower case. The IDX files are listed under their usual names."""
    entries = sorted(folder.iterdir(), reverse=True) if folder.is_dir() else []
    return {entry.name.lower().removesuffix(".gz").replace(".idx", "-idx"): entry for entry in entries}


def _find(folder: Path) -> list[Path]:
    """The four IDX files, all from one place, or else one `.npz`."""
    here = _inside(folder)
    archives = [here["mnist.npz"]] if "mnist.npz" in here else [here[name] for name in here if name.endswith(".npz")]
    # torchvision keeps the files in MNIST/raw or FashionMNIST/raw.
    above = [folder, *[here[name] for name in ("mnist", "fashionmnist", "kmnist") if name in here]]
    places = [place for each in above for place in (each, _inside(each).get("raw")) if place is not None]
    place = next((place for place in places if not _inside(place).keys().isdisjoint(IDX_NAMES)), folder)
    if len(archives) == 1 and here.keys().isdisjoint(IDX_NAMES) and (place == folder or "mnist.npz" in here):
        return archives
    files = []
    for name in IDX_NAMES:
        file = _inside(place).get(name)
        if file is not None and file.is_dir():  # unpacking on Windows puts each in a folder of its own name
            file = _inside(file).get(name)
        if file is None:
            raise DataError(f"{place / name} is missing (also looked for it with .gz, and with .idx for -idx)")
        files.append(file)
    return files


def read_idx(file: Path) -> NDArray[np.integer]:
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


def _usual_name(key: str) -> str:
    """`x_train` for `X_train`, `trainX` or `train_images`, and so on."""
    words = re.sub("labels?", "y", re.sub("images?", "x", key.lower()))
    return re.sub("^(train|test)_?([xy])$", r"\2_\1", re.sub("^([xy])(?=t)", r"\1_", words))


def _read_npz(file: Path) -> list[Named]:
    with file.open("rb") as stream:
        if stream.read(2) != b"PK":
            raise DataError(f"{file} is not an .npz file; give mnist.npz, or the folder that holds the four IDX files")
        stream.seek(0)
        try:
            archive = np.load(stream)
            keys = {_usual_name(key): key for key in sorted(archive)}
            found = {name: archive[keys[name]] for name in NPZ_NAMES if name in keys}
        except (*DAMAGE, ValueError) as error:
            raise DataError(f"{file} is truncated or damaged: {error}") from None
    if missing := [name for name in NPZ_NAMES if name not in found]:
        raise DataError(f"{file} lacks {', '.join(missing)}, which Keras's mnist.npz has; unpack any other archive")
    return [(f"{keys[name]} in {file}", array) for name, array in found.items()]


def _paired(named_images: Named, named_labels: Named) -> Digits:
    (images_name, images), (labels_name, labels) = named_images, named_labels
    if images.shape[1:] not in ((28, 28), (784,), (28, 28, 1), (1, 28, 28)):
        found = "labels; are two files swapped?" if images.ndim == 1 else f"the shape {images.shape}"
        raise DataError(f"{images_name} should hold images of 28 by 28, but holds {found}")
    if labels.shape[1:] == (1,):
        labels = labels[:, 0]
    elif labels.shape[1:] == (10,) and ((labels == 1).sum(1) == 1).all() and ((labels == 0).sum(1) == 9).all():
        labels = labels.argmax(1)  # from one-hot rows
    if labels.ndim != 1:
        found = "images; are two files swapped?" if labels.ndim == 3 else f"the shape {labels.shape}"
        raise DataError(f"{labels_name} should hold labels, but holds {found}")
    if len(images) != len(labels) or not len(labels):
        raise DataError(f"{images_name} has {len(images):,} images, but {labels_name} has {len(labels):,} labels")
    if labels.dtype.kind not in "iuf" or not np.isin(labels, range(10)).all():
        raise DataError(f"{labels_name} should hold integers from 0 to 9")
    if images.dtype.kind not in "biuf" or not -255 <= float(images.min()) <= float(images.max()) <= 255:
        raise DataError(f"{images_name} should hold pixels from 0 to 255, or from 0 to 1")
    if images.min() >= 0 and images.max() > 2:  # resampling can leave scaled pixels a little above 1
        if images.max() < 64:
            raise DataError(f"the pixels in {images_name} end at {images.max()}; scale them to end at 255, or at 1")
        return Digits.from_bytes(images, labels)
    if images.dtype.kind == "i" and images.min() < -1:
        raise DataError(f"{images_name} holds negative integers; save the pixels as uint8")
    return Digits(tensor(images.reshape(-1, 784), dtype=float32), tensor(labels, dtype=int64))  # scaled already
