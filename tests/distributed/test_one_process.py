"""A program that is written for several processes runs as one, where there is no MPI."""

import sys

import pytest

import tinygrad_lite as tl
import tinygrad_lite.distributed as dist


@pytest.fixture(autouse=True)
def no_mpi(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.setattr(dist, "_world", dist._world.__wrapped__)


def test_every_call_works():
    dist.init_process_group("gloo", init_method="env://", world_size=1, rank=0)
    assert (dist.is_initialized(), dist.get_rank(), dist.get_world_size()) == (True, 0, 1)
    model, values, gathered = tl.nn.Linear(1, 1), tl.tensor([3.0]), [tl.zeros(1)]
    dist.replicate(model)
    for (x,), count in dist.ShardedLoader(tl.utils.data.TensorDataset(values[None]), 4):
        model(x).sum().backward()
        dist.average_gradients(model.parameters(), count)
    dist.all_reduce(values, dist.ReduceOp.AVG)
    dist.all_gather(gathered, values)
    dist.barrier()
    dist.destroy_process_group()
    assert (model.weight.grad.item(), gathered[0].item(), dist.is_initialized()) == (3, 3, False)


def test_one_of_several_never_carries_on_alone(monkeypatch):
    with pytest.raises(RuntimeError, match="mpiexec"):
        dist.init_process_group(world_size=2, rank=0)
    monkeypatch.setenv("PMI_SIZE", "2")
    with pytest.raises(RuntimeError, match=r"tinygrad-lite\[mpi\]"):
        dist.init_process_group()
