"""What every source of digits returns."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..engine.dtypes import float32, int64
from ..engine.tensor import Tensor
from ..ops.create import tensor


class DataError(ValueError):
    """The data cannot be used. The message is one line, and names the file."""


class Digits(NamedTuple):
    """Float32 images of shape (n, 784) from 0 to 1, and their int64 labels."""

    images: Tensor
    labels: Tensor

    @classmethod
    def from_bytes(cls, images: NDArray[np.integer], labels: NDArray[np.integer]) -> Digits:
        """From pixels of 0 to 255."""
        return cls(tensor(images.reshape(-1, 784), dtype=float32) / 255, tensor(labels, dtype=int64))

    def rows(self, start: int | None, stop: int | None) -> Digits:
        """The digits `[start:stop]`."""
        return Digits(self.images[start:stop].clone(), self.labels[start:stop].clone())


class Splits(NamedTuple):
    """Digits to learn from, and digits to be tested on."""

    train: Digits
    test: Digits

    def holding_out(self, count: int) -> Splits:
        """Test on the last `count` training digits and train on the rest, so that tuning never sees the test set."""
        if not 0 < count < len(self.train.labels):
            raise DataError(f"cannot hold out {count:,} of {len(self.train.labels):,} training digits")
        return Splits(self.train.rows(None, -count), self.train.rows(-count, None))
