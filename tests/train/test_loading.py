"""Datasets, samplers and the DataLoader."""

import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_lite as tl
from tinygrad_lite.utils import data
from tinygrad_lite.utils.data import DataLoader, TensorDataset, default_collate, random_split


def numbers(count):
    return TensorDataset(tl.arange(count * 2.0).reshape(count, 2), tl.arange(count))


def labels_of(loader):
    return [labels.tolist() for _, labels in loader]


@given(st.integers(1, 30), st.integers(1, 12), st.booleans(), st.booleans())
def test_an_epoch_has_each_sample_once_beside_its_label(count, size, shuffle, drop_last):
    loader = DataLoader(numbers(count), size, shuffle, drop_last=drop_last, num_workers=2, pin_memory=True)
    batches = list(loader)
    seen = [label for _, labels in batches for label in labels.tolist()]
    assert len(batches) == len(loader)
    assert len(set(seen)) == len(seen) == (count // size * size if drop_last else count)
    assert all(tl.equal(rows[:, 0], labels * 2.0) for rows, labels in batches)
    assert shuffle or seen == sorted(seen)


def test_shuffling_follows_the_seed_and_changes_each_epoch():
    def two_epochs(generator=None):
        loader = DataLoader(numbers(20), 20, shuffle=True, generator=generator)
        return labels_of(loader), labels_of(loader)

    first, second = two_epochs()
    state = tl.get_rng_state()
    assert first != second
    assert two_epochs(tl.Generator().manual_seed(0)) == (first, second)
    assert tl.get_rng_state() == state


def test_a_batch_of_a_split_takes_one_indexing_call_per_tensor(monkeypatch):
    inner = random_split(random_split(numbers(100), [80, 20])[0], [0.5, 0.5])[1]
    expected = [inner[position][1].item() for position in range(40)]
    calls, getitem = [], tl.Tensor.__getitem__
    monkeypatch.setattr(tl.Tensor, "__getitem__", lambda self, key: calls.append(key) or getitem(self, key))
    assert labels_of(DataLoader(inner, 40)) == [expected]
    assert len(calls) == 2


def test_a_subclass_with_its_own_getitem_gets_one_index_at_a_time():
    class Centred(TensorDataset):
        def __getitem__(self, index):
            row, label = super().__getitem__(index)
            return row - row.mean(), label

    [(rows, _)] = DataLoader(data.Subset(Centred(*numbers(5).tensors), tl.tensor([0, 4])), 2)
    assert rows.tolist() == [[-0.5, 0.5]] * 2


def test_a_write_to_a_batch_leaves_the_dataset_alone():
    dataset = numbers(3)
    for rows, _ in DataLoader(dataset, 3):
        rows.zero_()
    assert dataset[2][0].tolist() == [4, 5]


def test_collating_keeps_the_structure():
    Pair = collections.namedtuple("Pair", "x y")
    samples = [{"pair": Pair(np.ones(2, "f4"), i), "name": f"n{i}", "weight": [1, 0.1][i]} for i in range(2)]
    batch = default_collate(samples)
    assert (batch["pair"].x.shape, batch["pair"].x.dtype, batch["pair"].y.dtype) == ((2, 2), tl.float32, tl.int64)
    assert (batch["name"], batch["weight"].tolist()) == (["n0", "n1"], [1, 0.1])


def test_other_datasets_and_ways_to_batch():
    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter(range(5))

    assert [batch.tolist() for batch in DataLoader(Stream(), 2)] == [[0, 1], [2, 3], [4]]
    assert [batch.tolist() for batch in DataLoader(tl.arange(3), 2)] == [[0, 1], [2]]
    assert list(DataLoader("abc", 2, collate_fn="".join)) == ["ab", "c"]
    assert [row.shape for row in DataLoader(np.ones((2, 3)), batch_size=None)] == [(3,), (3,)]
    assert labels_of(DataLoader(numbers(2) + numbers(3), 9)) == [[0, 1, 0, 1, 2]]
    assert labels_of(DataLoader(numbers(5), 2, sampler=np.array([4, 1], "u1"))) == [[4, 1]]
    assert labels_of(DataLoader(numbers(5), batch_sampler=[[4, 0], [1]])) == [[4, 0], [1]]


def test_samplers():
    passes = list(data.RandomSampler(range(10), num_samples=25))
    assert (len(passes), sorted(passes[:10]), sorted(passes[10:20])) == (25, list(range(10)), list(range(10)))
    assert 550 < len(set(data.RandomSampler(range(1000), replacement=True))) < 700  # 1 - 1/e of them
    assert sorted(data.SubsetRandomSampler([7, 3, 5])) == [3, 5, 7]
    counts = collections.Counter(data.WeightedRandomSampler([0, 1, 3], 4000))
    assert (counts[0], counts[2]) == (0, pytest.approx(3000, abs=120))


@pytest.mark.parametrize(("lengths", "sizes"), [([7, 3], [7, 3]), ([0.35, 0.35, 0.3], [4, 3, 3]), ([1.0], [10])])
def test_random_split_deals_every_sample_once(lengths, sizes):
    parts = random_split(range(10), lengths)
    assert [len(part) for part in parts] == sizes
    assert sorted(sample for part in parts for sample in part) == list(range(10))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: TensorDataset(tl.ones(3), tl.ones(4)), r"\(3,\) and \(4,\)"),
        (lambda: TensorDataset(np.ones(3)), r"use tensor\("),
        (lambda: DataLoader(numbers(3), 0), "positive integer"),
        (lambda: DataLoader(numbers(3), 1.5), "positive integer"),
        (lambda: DataLoader(numbers(3), shuffle=True, sampler=[0]), "give one"),
        (lambda: DataLoader(numbers(3), 2, batch_sampler=[[0]]), "cuts the batches"),
        (lambda: DataLoader(numbers(0), shuffle=True), "empty"),
        (lambda: random_split(range(10), [5, 4]), "add up to 10"),
        (lambda: random_split(range(10), [12, -2]), "add up to 10"),
        (lambda: default_collate([tl.ones(2), tl.ones(3)]), "pad them"),
        (lambda: default_collate([(1, 2), (1,)]), "pad them"),
        (lambda: default_collate([None]), "NoneType"),
    ],
)
def test_misuse(misuse, message):
    with pytest.raises((TypeError, ValueError), match=message):
        misuse()
