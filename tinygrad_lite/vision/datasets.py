"""Labelled images. A sample is `(transform(image), target_transform(label))`, where the image is Pillow's."""

from __future__ import annotations

import io
import operator
import os
import pickle
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

import numpy as np
from PIL import Image

from ..compat.paths import attributes_for_paths
from ..datasets import DataError
from ..datasets.files import read_idx
from ..datasets.sources import MIRRORS, fetch
from ..ops.create import from_numpy
from ..utils.data import Dataset, default_collate
from .transforms.pipeline import can_batch, transform_batch

__all__ = ["CIFAR10", "CIFAR100", "MNIST", "FashionMNIST", "ImageFolder", "VisionDataset"]
__path__: list[str] = []  # so that imports of torchvision's files below this one look further
globals()["__getattr__"] = attributes_for_paths(__name__)  # unseen by type checkers, which should find misspellings

DIGITS = "zero one two three four five six seven eight nine"
Root: TypeAlias = str | os.PathLike[str]
SampleTransform: TypeAlias = Callable[[Any], Any] | None


class VisionDataset(Dataset[tuple[Any, Any]]):
    """The base class. It keeps the folder and the transforms."""

    classes: list[str]

    def __init__(
        self, root: Root, *, transform: SampleTransform = None, target_transform: SampleTransform = None
    ) -> None:
        self.root, self.transform, self.target_transform = os.path.expanduser(root), transform, target_transform

    def _sample(self, image: Any, label: int) -> tuple[Any, Any]:
        return image if self.transform is None else self.transform(image), self._target(label)

    def _target(self, label: int) -> Any:
        return label if self.target_transform is None else self.target_transform(label)


class _InMemory(VisionDataset):
    """Images of one size, which all lie in `data`, with their labels in `targets`. A script may replace either."""

    data: Any
    targets: Any

    def __init__(
        self,
        root: Root,
        train: bool = True,
        transform: SampleTransform = None,
        target_transform: SampleTransform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.train = train
        if download and self._missing():
            self._download()
        if missing := self._missing():
            raise DatasetNotFound(f"Dataset not found: {missing[0]} is missing. Pass download=True to fetch it")
        self._read()
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}

    def _missing(self) -> list[Path]:
        return [file for file in self._files() if not file.is_file()]

    def _files(self) -> list[Path]:
        raise NotImplementedError

    def _download(self) -> None:
        raise NotImplementedError

    def _read(self) -> None:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self._sample(Image.fromarray(np.asarray(self.data[index])), int(self.targets[index]))

    _batch_replaces = __getitem__  # a DataLoader calls `_batch`, unless a subclass has another `__getitem__`

    def _batch(self, indices: Sequence[int]) -> list[Any]:
        rows = np.fromiter(map(operator.index, indices), np.int64)
        if self.target_transform or isinstance(self.data, list) or not can_batch(self.transform):
            return list(default_collate([self[index] for index in indices]))
        labels = [self.targets[row] for row in rows] if isinstance(self.targets, list) else self.targets[rows]
        return [transform_batch(self.transform, np.asarray(self.data[rows])), from_numpy(np.array(labels, np.int64))]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.root!r}, train={self.train}) with {len(self):,} images"


class DatasetNotFound(DataError, RuntimeError):
    """A RuntimeError, as in torchvision."""


class MNIST(_InMemory):
    """Handwritten digits of 28 by 28 pixels, in `root/MNIST/raw`. By Yann LeCun, Corinna Cortes and Chris Burges."""

    mirrors: Sequence[str] = MIRRORS
    resources: Sequence[tuple[str, str]] = (  # each file with its MD5
        ("train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
        ("train-labels-idx1-ubyte.gz", "d53e105ee54ea40749a09fcbcd1e9432"),
        ("t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3"),
        ("t10k-labels-idx1-ubyte.gz", "ec29112dd5afa0611ce80d1b7f02629c"),
    )
    classes = [f"{n} - {name}" for n, name in enumerate(DIGITS.split())]

    @property
    def raw_folder(self) -> str:
        """Where the files are."""
        return os.path.join(self.root, type(self).__name__, "raw")

    def _file(self, name: str) -> Path:
        packed = Path(self.raw_folder, name)
        return packed.with_suffix("") if packed.with_suffix("").is_file() else packed

    def _files(self) -> list[Path]:
        return [self._file(name) for name, _ in (self.resources[:2] if self.train else self.resources[2:])]

    def _download(self) -> None:
        for name, md5 in self.resources:  # both splits: scripts often ask for a download only once
            if not self._file(name).is_file():
                fetch(self.mirrors, name, f"md5:{md5}", Path(self.raw_folder))

    def _read(self) -> None:
        images, labels = map(read_idx, files := self._files())
        if images.ndim != 3 or labels.shape != images.shape[:1]:
            raise DataError(f"{files[0]} holds the shape {images.shape}, which does not fit labels of {labels.shape}")
        self.data, self.targets = from_numpy(images), from_numpy(labels).long()

    # Older names, which many tutorials use.
    train_data = test_data = property(lambda self: self.data)
    train_labels = test_labels = property(lambda self: self.targets)


class FashionMNIST(MNIST):
    """Clothes in MNIST's format, in `root/FashionMNIST/raw`. By Han Xiao, Kashif Rasul and Roland Vollgraf."""

    mirrors = ("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",)
    resources = (
        ("train-images-idx3-ubyte.gz", "8d4fb7e6c68d591d4c3dfef9ec88bf0d"),
        ("train-labels-idx1-ubyte.gz", "25c81989df183df01b3e8a0aad5dffbe"),
        ("t10k-images-idx3-ubyte.gz", "bef4ecab320f06d8554ea6380940ec79"),
        ("t10k-labels-idx1-ubyte.gz", "bb300cfdad3c16e7a12a480ee83cd310"),
    )
    classes = ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]


class _Inert:
    """Stands for any object in a pickle, and only keeps what it is given. For an array, that ends in its bytes."""

    def __init__(self, *args: Any) -> None:
        self.state = args

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _DataOnly(pickle.Unpickler):
    """CIFAR comes as pickles, which can name any function. Here none of them is called."""

    def find_class(self, module: str, name: str) -> type:
        return _Inert


class CIFAR10(_InMemory):
    """Colour photographs of 32 by 32 pixels in 10 classes, in `root/cifar-10-batches-py`. By Alex Krizhevsky."""

    url = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
    tgz_md5 = "c58f30108f718f92721af3b95e74349a"
    base_folder = "cifar-10-batches-py"
    _parts: ClassVar = {True: [f"data_batch_{n}" for n in range(1, 6)], False: ["test_batch"]}
    _meta, _kind = "batches.meta", ""

    def _files(self) -> list[Path]:
        return [Path(self.root, self.base_folder, name) for name in (self._meta, *self._parts[bool(self.train)])]

    def _download(self) -> None:
        place, _, name = self.url.rpartition("/")
        fetch([f"{place}/"], name, f"md5:{self.tgz_md5}", Path(self.root), unpack=True)

    def _read(self) -> None:
        images, self.targets = [], []
        for file in self._files():
            content = io.BytesIO(file.read_bytes())
            try:
                entries = _DataOnly(content, encoding="latin1").load()
                if file.name == self._meta:
                    self.classes = list(entries[f"{self._kind}label_names"])
                    continue
                pixels, labels = entries["data"].state[-1], entries[f"{self._kind}labels"]
                pixels = pixels.encode("latin1") if isinstance(pixels, str) else pixels  # Python 2 wrote them
                images.append(np.frombuffer(pixels, np.uint8).reshape(len(labels), 3, 32, 32))
                self.targets += map(int, labels)
            except Exception as error:  # a damaged pickle can raise nearly anything
                raise DataError(
                    f"{file} is damaged, or not from CIFAR ({error!r}); delete it and download it"
                ) from None
        self.data = np.concatenate(images).transpose(0, 2, 3, 1)


class CIFAR100(CIFAR10):
    """The same in 100 classes, in `root/cifar-100-python`."""

    url = "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz"
    tgz_md5 = "eb9058c3a382ffc7106e4002c42a8d85"
    base_folder = "cifar-100-python"
    _parts: ClassVar = {True: ["train"], False: ["test"]}
    _meta, _kind = "meta", "fine_"


IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


def default_loader(path: str) -> Image.Image:
    try:
        with Image.open(path) as image:
            deep = image.mode.startswith("I;16")  # Pillow would clip 16-bit greys, to nearly all white
            return (Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if deep else image).convert("RGB")
    except OSError as error:
        raise OSError(f"cannot read the image {path}: {error}") from None


def _is_image(path: str) -> bool:
    return path.lower().endswith(IMG_EXTENSIONS)


def _without_litter(names: Iterable[str]) -> list[str]:
    """In order, and without what Jupyter and macOS leave in a folder: copies of images, and files named like them."""
    return sorted(name for name in names if not name.startswith(("._", ".ipynb_checkpoints", "__MACOSX")))


def _files_below(top: str) -> list[str]:
    found = {}
    for folder, folders, files in os.walk(top, followlinks=True):
        folders[:], found[folder] = _without_litter(folders), _without_litter(files)
    return [os.path.join(folder, file) for folder in sorted(found) for file in found[folder]]


class ImageFolder(VisionDataset):
    """The images below `root`, labelled by the folder in `root` that holds them, in alphabetical order."""

    def __init__(
        self,
        root: Root,
        transform: SampleTransform = None,
        target_transform: SampleTransform = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.loader = loader
        self.classes = _without_litter(entry.name for entry in os.scandir(self.root) if entry.is_dir())
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        if not self.classes:
            raise FileNotFoundError(f"{self.root} holds no folders; put each class's images in a folder of its own")
        self.samples: list[tuple[str, int]] = []
        for name, label in self.class_to_idx.items():
            paths = _files_below(os.path.join(self.root, name))
            found = [(path, label) for path in paths if (is_valid_file or _is_image)(path)]
            if not found and not allow_empty:
                raise FileNotFoundError(f"the folder {name!r} in {self.root} counts as a class, but holds no images")
            self.samples += found
        self.imgs, self.targets = self.samples, [label for _, label in self.samples]

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, label = self.samples[index]
        return self._sample(self.loader(path), label)
