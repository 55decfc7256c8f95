"""The DataLoader gives the batches that PyTorch's gives."""

import numpy as np
import pytest

import tinygrad_lite as tl
from tinygrad_lite.tree import tree_map

torch = pytest.importorskip("torch")

ROWS = np.arange(21, dtype="f4").reshape(7, 3)
DATASETS = {
    "tensors": lambda lib: lib.utils.data.TensorDataset(lib.tensor(ROWS), lib.arange(7)),
    "subset": lambda lib: lib.utils.data.Subset(DATASETS["tensors"](lib), [6, 1, 1, -2]),
    "joined": lambda lib: DATASETS["tensors"](lib) + DATASETS["subset"](lib),
    "bare tensor": lambda lib: lib.tensor(ROWS),
    "bare array": lambda lib: ROWS,
    "records": lambda lib: [{"x": row, "y": [i, i / 2, i > 3, row[0]], "id": str(i)} for i, row in enumerate(ROWS)],
}


def plain(value):
    return (str(value.dtype).removeprefix("torch."), value.tolist()) if hasattr(value, "dtype") else value


@pytest.mark.parametrize("name", DATASETS)
@pytest.mark.parametrize("options", [{}, {"batch_size": 3}, {"batch_size": 3, "drop_last": True}, {"sampler": [3, 0]}])
def test_batches(name, options):
    ours, theirs = (lib.utils.data.DataLoader(DATASETS[name](lib), **options) for lib in (tl, torch))
    assert len(ours) == len(theirs)
    assert tree_map(plain, list(ours)) == tree_map(plain, list(theirs))


@pytest.mark.parametrize("lengths", [[0.8, 0.2], [0.3, 0.3, 0.4], [20, 3]])
def test_split_sizes(lengths):
    ours, theirs = (list(map(len, lib.utils.data.random_split(range(23), lengths))) for lib in (tl, torch))
    assert ours == theirs
