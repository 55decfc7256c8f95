"""The programs that test_mpi_ranks.py starts on two ranks: `two_ranks.py <function>`."""

import copy
import sys

import numpy as np
import pytest

import tinygrad_lite as tl
import tinygrad_lite.distributed as dist
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn, optim
from tinygrad_lite.compiler import Compiled, CompileError, CompileWarning
from tinygrad_lite.utils.data import TensorDataset


def from_both(tensor):
    both = tl.zeros(2, *tensor.shape, dtype=tensor.dtype)
    both[rank] = tensor.detach()
    dist.all_reduce(both)
    return both


def equals_one_process(samples):
    tl.manual_seed(0)
    x, y = tl.randn(samples, 3).double(), tl.randint(2, (samples,))
    tl.manual_seed(rank)
    model = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2)).double()
    dist.replicate(model)
    alone = copy.deepcopy(model)
    ours, its = [optim.SGD(each.parameters(), lr=0.3, momentum=0.9) for each in (model, alone)]

    def differentiate(model, rows):
        model.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()

    compiled = Compiled(lambda rows: differentiate(model, rows), fullgraph=True, native=False)
    loader, orders = dist.ShardedLoader(TensorDataset(tl.arange(samples)), 4, shuffle=True), set()
    for _ in range(4):
        seen = []
        for (rows,), count in loader:
            compiled(rows)
            dist.average_gradients(model.parameters(), count)
            ours.step()
            joined = from_both(tl.bincount(rows[:count], minlength=samples)).sum(0).nonzero()[:, 0]
            differentiate(alone, joined)
            its.step()
            seen += joined.tolist()
        assert sorted(seen) == list(range(samples))
        orders.add(tuple(seen))
    assert compiled.replays and len(orders) > 1
    for mine, wanted in zip(model.parameters(), alone.parameters(), strict=True):
        np.testing.assert_allclose(mine.detach().numpy(), wanted.detach().numpy(), rtol=1e-11)
        assert tl.equal(*from_both(mine))


def missing_gradients():
    one, none, ignored = [tl.ones(2, dtype=dtype, requires_grad=True) for dtype in (tl.float16, tl.float32, tl.float64)]
    if rank:
        (one * 40_000).sum().backward()
    dist.average_gradients([one, none], 3 if rank else 1)
    assert (one.grad.tolist(), one.grad.dtype, none.grad) == ([30_000, 30_000], tl.float16, None)
    ignored.grad = tl.full_like(ignored, tl.nan if rank else 2)
    dist.average_gradients([ignored], 1 - rank)
    assert ignored.grad.tolist() == [2, 2]
    with pytest.raises(ValueError, match="0 on every rank"):
        dist.average_gradients([ignored], 0)


def buffers_and_masks():
    tl.manual_seed(0)
    model = nn.BatchNorm1d(2)
    for _ in range(1 + rank):
        model(tl.tensor([[0.0, 0.0], [2.0, 2.0]]) * (1 + rank))
    dist.replicate(model)
    assert model.num_batches_tracked == 1 and model.running_mean.tolist() == pytest.approx([0.1, 0.1])
    assert not tl.equal(*from_both(F.dropout(tl.ones(100))))


def collectives():
    for op, wanted in {"SUM": 5, "AVG": 2.5, "PRODUCT": 6, "MIN": 2, "MAX": 3}.items():
        dist.all_reduce(value := tl.tensor(2.0 + rank), dist.ReduceOp[op])
        assert value == wanted
    dist.broadcast((matrix := tl.full((2, 2), rank))[:, 0], src=1)
    assert matrix.tolist() == [[1, rank]] * 2
    with pytest.raises(RuntimeError, match="same shapes"):
        dist.all_reduce(tl.ones(2, 3) if rank else tl.ones(3, 2))
    with pytest.raises(RuntimeError, match="no gradient flows"):
        dist.all_reduce(tl.ones(2, requires_grad=True))


def never_replayed():
    def total(x):
        dist.all_reduce(doubled := x * 2)
        return doubled

    compiled = Compiled(total, native=False)
    with pytest.warns(CompileWarning):
        assert [compiled(tl.tensor(step + rank)).item() for step in range(8)] == [4 * step + 2 for step in range(8)]
    weight = tl.ones(2, requires_grad=True)
    for call in dist.barrier, lambda: dist.average_gradients([weight], 1):
        compiled = Compiled(call, fullgraph=True, native=False)
        with pytest.raises(CompileError):
            for _ in range(8):
                compiled()


def succeeds():
    equals_one_process(11)  # the last batch is shared as 2 and 1
    equals_one_process(9)  # and here as 1 and 0
    missing_gradients()
    buffers_and_masks()
    collectives()
    in_parts()
    never_replayed()


def in_parts():
    """Large tensors travel in several messages."""
    dist.PART, whole = 4, dist.PART
    values, gathered = tl.arange(10.0) * (rank + 1), [tl.zeros(10), tl.zeros(10)]
    dist.all_gather(gathered, values)
    dist.all_reduce(values)
    assert [each.tolist() for each in (*gathered, values)] == [list(range(0, 10 * n, n)) for n in (1, 2, 3)]
    dist.PART = whole


def raises():
    assert rank == 0, "out of luck"


def exits():
    if rank:
        sys.exit()


dist.init_process_group()
rank = dist.get_rank()
assert dist.get_world_size() == 2
globals()[sys.argv[1]]()
dist.barrier()
print("done")
