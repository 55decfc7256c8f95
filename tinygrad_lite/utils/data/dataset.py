"""Collections of samples, and ways to split and join them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any, Generic, TypeVar

from ...engine.errors import ShapeError
from ...engine.tensor import Tensor
from ...ops.create import as_tensor
from ...ops.random import Generator, randperm

T = TypeVar("T", covariant=True)


class Dataset(Generic[T]):
    """Samples by number. A subclass defines `__getitem__` and `__len__`."""

    def __getitem__(self, index: Any) -> T:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __add__(self, other: Dataset[T]) -> ConcatDataset[T]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[T]):
    """A stream of samples. A subclass defines `__iter__`."""

    def __iter__(self) -> Iterator[T]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample `i` is row `i` of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        if not tensors or not all(hasattr(tensor, "detach") for tensor in tensors):
            kinds = ", ".join(type(tensor).__name__ for tensor in tensors) or "nothing"
            raise TypeError(f"TensorDataset takes tensors, not {kinds}; use tensor(...)")
        tensors = tuple(map(as_tensor, tensors))  # they may be PyTorch's
        if not tensors[0].ndim or any(tensor.shape[:1] != tensors[0].shape[:1] for tensor in tensors):
            shapes = " and ".join(str(tensor.shape) for tensor in tensors)
            raise ShapeError(f"TensorDataset needs one row per sample in every tensor, not the shapes {shapes}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple([tensor[index] for tensor in self.tensors])

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[T]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[T], indices: Sequence[int] | Tensor) -> None:
        self.dataset = dataset
        self.indices: Any = indices.tolist() if isinstance(indices, Tensor) else indices

    def __getitem__(self, index: Any) -> T:
        return self.dataset[[self.indices[i] for i in index] if isinstance(index, list) else self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[T]):
    """Several datasets, one after another."""

    def __init__(self, datasets: Iterable[Dataset[T]]) -> None:
        self.datasets: list[Any] = list(datasets)

    def __getitem__(self, index: int) -> T:
        position = range(len(self))[index]
        for dataset in self.datasets:
            if position < len(dataset):
                break
            position -= len(dataset)
        sample: T = dataset[position]
        return sample

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


def random_split(dataset: Any, lengths: Sequence[float], generator: Generator | None = None) -> list[Subset[Any]]:
    """Deal the samples into subsets, given their sizes or fractions that add up to 1."""
    total = len(dataset)
    counts = [int(length) for length in lengths]
    in_fractions = math.isclose(sum(lengths), 1) and min(lengths) >= 0
    if in_fractions:
        counts = [math.floor(total * fraction) for fraction in lengths]
        for spare in range(total - sum(counts)):
            counts[spare % len(counts)] += 1
    elif sum(lengths) != total or not all(isinstance(length, Integral) and length >= 0 for length in lengths):
        raise ValueError(f"random_split: {list(lengths)} must be sizes that add up to {total}, or fractions of 1")
    order = randperm(total, generator=generator).tolist()
    ends = itertools.accumulate(counts)
    return [Subset(dataset, order[end - count : end]) for count, end in zip(counts, ends, strict=True)]
