"""From samples to batches."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from ...engine.dtypes import float64
from ...engine.errors import ShapeError
from ...engine.tensor import Tensor
from ...ops.create import as_tensor, tensor
from ...ops.random import Generator
from ...ops.shape import stack
from ...tree import tree_map
from .dataset import IterableDataset, Subset, TensorDataset
from .sampler import BatchSampler, RandomSampler, SequentialSampler

if TYPE_CHECKING:  # a default, so that `DataLoader(...)` needs no annotation; typing has them from Python 3.13
    import typing_extensions

    T = typing_extensions.TypeVar("T", covariant=True, default=Any)
else:
    T = TypeVar("T", covariant=True)


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack a list of samples. Tuples, lists and dicts are stacked field by field, and text stays a list."""
    first = batch[0]
    if isinstance(first, str | bytes):
        return list(batch)
    if hasattr(first, "__dlpack__"):  # a tensor or an array, of any library
        if len(shapes := {tuple(np.shape(sample)) for sample in batch}) > 1:
            raise ShapeError(f"samples of the shapes {sorted(shapes)[:3]} cannot be stacked; pad them in a collate_fn")
        return stack([as_tensor(sample) for sample in batch])
    if isinstance(first, np.generic | int | float):
        return tensor(batch, dtype=float64 if any(type(number) is float for number in batch) else None)
    if not isinstance(first, Mapping | Sequence):
        advice = "add ToTensor() to the transforms" if type(first).__module__.startswith("PIL") else "give a collate_fn"
        raise TypeError(f"a batch is made of tensors, arrays, numbers and text, not {type(first).__name__}; {advice}")
    if any(len(sample) != len(first) for sample in batch):
        raise ShapeError("the samples of a batch differ in length; pad them in a collate_fn")
    if isinstance(first, Mapping):
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    fields = [default_collate(field) for field in zip(*batch, strict=True)]
    return type(first)(*fields) if hasattr(first, "_fields") else fields


def _samples(dataset: Any, indices: Sequence[Any]) -> Any:
    """The samples at these indices, from one call if the dataset has `__getitems__`."""
    if getattr(dataset, "__getitems__", None):
        return dataset.__getitems__(indices)
    if type(dataset).__getitem__ is Subset.__getitem__:
        return _samples(dataset.dataset, [dataset.indices[index] for index in indices])
    return [dataset[index] for index in indices]


def _take(dataset: Any, indices: Sequence[Any]) -> Any:
    """A whole batch. The library's datasets make one at once, unless a subclass has its own `__getitem__`."""
    getitem = type(dataset).__getitem__
    if getattr(dataset, "__getitems__", None):
        return default_collate(_samples(dataset, indices))
    if getitem is Subset.__getitem__:
        return _take(dataset.dataset, [dataset.indices[index] for index in indices])
    if getitem is TensorDataset.__getitem__ or isinstance(dataset, Tensor):
        rows = dataset[tensor(np.fromiter(map(operator.index, indices), np.int64))]
        return rows if isinstance(dataset, Tensor) else list(rows)
    if getitem is getattr(type(dataset), "_batch_replaces", None):
        return dataset._batch(indices)
    return default_collate(_samples(dataset, indices))


def get_worker_info() -> None:
    """Always None: samples are loaded in the main process."""


class DataLoader(Generic[T]):
    """Iterates over a dataset in batches, in this process: the arguments about workers change nothing."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Sequence[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        *,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        generator: Generator | None = None,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        multiprocessing_context: object = None,
    ) -> None:
        self.streams = isinstance(dataset, IterableDataset)
        if bool(shuffle) + (sampler is not None) + (batch_sampler is not None) + self.streams > 1:
            raise ValueError("shuffle, sampler, batch_sampler and an IterableDataset each fix the order; give one")
        if (batch_sampler is not None and batch_size != 1) or (drop_last and (batch_sampler or batch_size is None)):
            raise ValueError("batch_size and drop_last apply only when the loader cuts the batches itself")
        if self.streams:
            sampler = dataset  # it yields samples, where a sampler yields their indices
        elif sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_sampler is None and batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.collate_fn, self.num_workers = collate_fn, num_workers
        self.sampler: Any = sampler
        self.batch_sampler: Any = batch_sampler

    def __iter__(self) -> Iterator[Any]:
        if self.batch_sampler is None:
            samples = self.sampler if self.streams else (self.dataset[index] for index in self.sampler)
            return map(self.collate_fn or _unbatched, samples)
        if self.streams:
            return map(self.collate_fn or default_collate, self.batch_sampler)
        if self.collate_fn is None:
            return (_take(self.dataset, indices) for indices in self.batch_sampler)
        return (self.collate_fn(_samples(self.dataset, indices)) for indices in self.batch_sampler)

    def __len__(self) -> int:
        return len(self.sampler if self.batch_sampler is None else self.batch_sampler)


def _unbatched(sample: Any) -> Any:
    return tree_map(lambda x: as_tensor(x) if hasattr(x, "__dlpack__") or isinstance(x, np.number) else x, sample)
