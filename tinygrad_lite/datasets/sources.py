"""Where digits come from."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import numpy as np

from .digits import DataError, Digits, Splits
from .files import read_mnist

MIRRORS = ("https://ossci-datasets.s3.amazonaws.com/mnist/", "https://storage.googleapis.com/cvdf-datasets/mnist/")
CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}


def sample_digits() -> Splits:
    """The 5,000 MNIST digits in the package: 1,000 to train on and 4,000 to test on. See NOTICE.md for credit."""
    with (resources.files(__package__) / "digits.npz").open("rb") as stream:
        arrays = np.load(stream)
        return Splits(*[Digits.from_bytes(arrays[f"x_{part}"], arrays[f"y_{part}"]) for part in ("train", "test")])


def fetch(mirrors: Sequence[str], name: str, checksum: str, folder: Path, unpack: bool = False) -> None:
    """Download a file from the first mirror that has it. It appears only once it fits `checksum`, such as "md5:..."."""
    import pooch

    fault, unpacker = "there is no mirror", pooch.Untar(extract_dir=".") if unpack else None
    for mirror in mirrors:
        try:
            pooch.retrieve(mirror + name, checksum, name, folder, unpacker, progressbar=sys.stderr.isatty())
            return
        except ValueError:
            fault = f"its {checksum.partition(':')[0].upper()} checksum is wrong"
        except OSError as error:
            fault = " ".join(str(error).split())
    raise DataError(f"cannot download {name} to {folder}: {fault}")


def download_mnist() -> Path:
    """Fetch MNIST (12 MB) into the user's cache, or the folder $TINYGRAD_LITE_CACHE, unless it is there already."""
    import pooch

    folder = Path(os.environ.get("TINYGRAD_LITE_CACHE") or pooch.os_cache("tinygrad_lite")).expanduser() / "mnist"
    for name, checksum in CHECKSUMS.items():
        fetch(MIRRORS, name, f"sha256:{checksum}", folder)
    return folder


def mnist(path: str | os.PathLike[str] | None = None, download: bool = False) -> Splits:
    """The digits at `path`; or all of MNIST, if `download`; or else the 5,000 in the package."""
    if path is not None and download:
        raise DataError("give a path or ask for a download, not both")
    if path is None and not download:
        return sample_digits()
    return read_mnist(download_mnist() if path is None else path)
