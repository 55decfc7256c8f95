"""Data-parallel training on MPI. More than one process needs the `mpi` extra.

Every rank (process) holds the same model and sees its own share of each batch. If the loss is a mean over samples,
the whole batch's gradient is the mean of the ranks' gradients, weighted by their shares. All ranks step with that
gradient, so their models stay equal.
"""

from __future__ import annotations

import atexit
import enum
import functools
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from .engine.dtypes import float32, int64
from .engine.graph import Array
from .engine.state import is_grad_enabled, no_grad
from .engine.tensor import Tensor
from .nn import Module
from .ops.create import tensor as make_tensor
from .ops.random import Generator, get_rng_state, manual_seed
from .utils.data import BatchSampler, DataLoader, RandomSampler

PART = 2**27  # elements in one message, whose size MPI counts in a 32-bit integer
BACKENDS = (None, "mpi", "gloo", "nccl")  # MPI does the work of them all
LAUNCHER_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "WORLD_SIZE")  # set by MPICH, Open MPI and torchrun
HOW_TO_START = "Several need pip install 'tinygrad-lite[mpi]' and an MPI, and are started with its mpiexec"
_job = SimpleNamespace(initialized=False)


class ReduceOp(enum.Enum):
    """How `all_reduce` combines the ranks' values."""

    SUM, AVG, PRODUCT, MIN, MAX = "SUM", "AVG", "PROD", "MIN", "MAX"


def _mpi() -> Any:
    from mpi4py import MPI

    return MPI


@functools.cache
def _world() -> Any:
    """All the ranks. From the first call on, one that fails or leaves early ends the job."""
    try:
        world, report = _mpi().COMM_WORLD.Dup(), sys.excepthook
    except (ImportError, RuntimeError):  # no mpi4py, or no MPI for it to load
        world = SimpleNamespace(rank=0, size=1, allgather=lambda mine: [mine])
    for name in LAUNCHER_SIZES:
        if world.size == 1 and os.environ.get(name, "1") not in ("", "1"):
            raise RuntimeError(f"{name} is {os.environ[name]}, but this process has found no others. {HOW_TO_START}")

    def fail(*error: Any) -> NoReturn:
        try:
            print(f"rank {world.rank} failed, which ends the job:", file=sys.stderr)
            report(*error)
            sys.stdout.flush()
            sys.stderr.flush()
            time.sleep(0.2)  # mpiexec drops the output that it has not passed on yet
        finally:
            world.Abort(1)
        raise SystemExit(1)

    def leave() -> None:
        try:
            if not _mpi().Is_finalized():
                _meet("the end of the program")
        except RuntimeError as error:
            fail(RuntimeError, error, None)

    if world.size > 1:
        sys.excepthook = fail
        atexit.register(leave)
    return world


def _meet(place: str, tensors: Iterable[Tensor] = ()) -> Any:
    """Check that all ranks have come to the same call. Otherwise MPI would hang, or mix up their data."""
    layout = [(tensor.shape, tensor.dtype.name) for tensor in tensors]
    mine = f"{place} ({len(layout)} tensors, layout {zlib.crc32(repr(layout).encode()):08x})" if layout else place
    places = _world().allgather(mine)
    for rank, other in enumerate(places):
        if other != places[0]:
            raise RuntimeError(
                f"rank 0 is at {places[0]}, but rank {rank} is at {other}. "
                "All ranks must make the same calls in the same order, with the same shapes and dtypes"
            )
    return _world()


def _parts(values: Array) -> list[Array]:
    """Views that cover a contiguous array, each small enough to send. A process on its own sends nothing."""
    flat = values.reshape(-1)
    return [flat[start : start + PART] for start in range(0, flat.size, PART)] if _world().size > 1 else []


def _combine(values: Array, op: str = "SUM") -> None:
    for part in _parts(values):
        _world().Allreduce(_mpi().IN_PLACE, part, getattr(_mpi(), op))


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: object = None,
    world_size: int = -1,
    rank: int = -1,
    *,
    device_id: object = None,
) -> None:
    """Join the job. Call it first: from here on, an error on one rank ends them all.

    `mpiexec` decides the ranks, so `world_size` and `rank` are only checked, and the other options change nothing.
    """
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {BACKENDS}, not {backend!r}")
    world = _world()
    if world_size not in (-1, world.size) or rank not in (-1, world.rank):
        raise RuntimeError(f"this is rank {world.rank} of {world.size}, not {rank} of {world_size}. {HOW_TO_START}")
    _job.initialized = True


def destroy_process_group() -> None:
    """Leave the job. MPI itself stops when the program ends."""
    _job.initialized = False


def is_available() -> bool:
    """True: one process needs no MPI."""
    return True


def is_nccl_available() -> bool:
    """Always False: the ranks talk through MPI."""
    return False


def is_initialized() -> bool:
    """Whether `init_process_group` has been called, and `destroy_process_group` has not since."""
    return bool(_job.initialized)


def get_rank() -> int:
    """This process's number, from 0."""
    return int(_world().rank)


def get_world_size() -> int:
    """The number of processes. It is 1 without `mpiexec`."""
    return int(_world().size)


def barrier() -> None:
    """Wait for all the other ranks."""
    _meet("barrier")


def _values(name: str, tensor: Tensor) -> Array:
    """A copy to send. Reading it tells `compile` that the function cannot be replayed."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} takes a tensor, not {type(tensor).__name__}; convert with tensor(...)")
    if tensor.requires_grad and is_grad_enabled():
        raise RuntimeError(f"no gradient flows through {name}; give it tensor.detach(), or call it under no_grad()")
    return np.array(tensor.detach().numpy(), order="C")


def broadcast(tensor: Tensor, src: int = 0) -> None:
    """Overwrite `tensor` with its values on rank `src`."""
    values = _values("broadcast", tensor)
    if src not in range(get_world_size()):
        raise ValueError(f"broadcast: there is no rank {src} among {get_world_size()}")
    world = _meet(f"broadcast from {src}", [tensor])
    for part in _parts(values):
        world.Bcast(part.view(np.uint8), src)
    tensor.copy_(make_tensor(values))


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM) -> None:
    """Overwrite `tensor` with its sum, or another `op`, over all ranks."""
    values = _values("all_reduce", tensor)
    if op is ReduceOp.AVG and tensor.dtype.kind != "f":
        raise TypeError(f"an average does not fit in {tensor.dtype}; use .float()")
    values = values.astype(np.promote_types(values.dtype, float32) if tensor.dtype.kind == "f" else int64)
    world = _meet(f"all_reduce {op.name}", [tensor])
    _combine(values, "SUM" if op is ReduceOp.AVG else op.value)
    tensor.copy_(make_tensor(values / world.size if op is ReduceOp.AVG else values))


def all_gather(tensor_list: list[Tensor], tensor: Tensor) -> None:
    """Overwrite each tensor in the list with the values that `tensor` has on the rank of that number."""
    if [(each.shape, each.dtype) for each in tensor_list] != [(tensor.shape, tensor.dtype)] * get_world_size():
        raise ValueError(f"all_gather needs a list of {get_world_size()} tensors with the shape and dtype of its own")
    tensor_list[get_rank()].copy_(make_tensor(_values("all_gather", tensor)))
    for rank, each in enumerate(tensor_list):
        broadcast(each, rank)


@no_grad()
def replicate(model: Module) -> None:
    """Give every rank the parameters and buffers of rank 0, and random numbers (so dropout masks) of its own."""
    tensors = [*model.parameters(), *model.buffers()]
    _meet("replicate", tensors)
    for tensor in tensors:
        broadcast(tensor)
    if get_rank():
        manual_seed(int(get_rng_state()) + get_rank())


@no_grad()
def average_gradients(parameters: Iterable[Tensor], weight: float) -> None:
    """Replace each `.grad` by its weighted mean over the ranks, in one all-reduce.

    `weight` is the number of samples that this rank's loss is a mean of. With 0 its gradients are ignored.
    A missing gradient counts as zeros, and stays None only if it is missing on every rank.
    """
    trained, weight = [parameter for parameter in parameters if parameter.requires_grad], float(weight)
    if not trained:
        raise ValueError("average_gradients got no parameter that requires a gradient; call model.parameters() anew")
    if not 0 <= weight < np.inf:
        raise ValueError(f"average_gradients: weight is this rank's number of samples, and cannot be {weight}")
    # The message: all the gradients, then for each parameter whether it has one, then the weight.
    edges = np.cumsum([0, *[parameter.numel() for parameter in trained]])
    message = np.zeros(edges[-1] + len(trained) + 1, np.result_type(float32, *{each.dtype for each in trained}))
    *parts, present = np.split(message[:-1], edges[1:])
    for i, parameter in enumerate(trained):
        if weight and parameter.grad is not None:
            parts[i][:], present[i] = _values("average_gradients", parameter.grad).reshape(-1), 1
    message[-1] = 1
    message *= weight
    _meet("average_gradients", trained)
    _combine(message)
    if not message[-1]:
        raise ValueError("average_gradients: the weight is 0 on every rank, so there is nothing to average")
    for parameter, part, used in zip(trained, parts, present, strict=True):
        mean = (part / message[-1]).reshape(parameter.shape)
        parameter.grad = make_tensor(mean, dtype=parameter.dtype) if used else None


class ShardedLoader:
    """Yields `(batch, count)`: this rank's share of each batch of `batch_size`, and the number of samples in it.

    Each sample counts once in an epoch, and all ranks take the same number of steps. If a batch has no sample left
    for a rank, the rank gets the whole of it as a stand-in, with a count of 0.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        shuffle: bool = False,
        *,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
        seed: int = 0,
    ) -> None:
        self.dataset, self.collate_fn, self.seed, self.epoch = dataset, collate_fn, seed, 0
        self.generator = Generator()  # of its own, because the ranks must all shuffle alike
        order = RandomSampler(dataset, generator=self.generator) if shuffle else range(len(dataset))
        self.batches = BatchSampler(order, batch_size, drop_last)
        self.plan = f"{len(dataset)} samples in batches of {batch_size}" + (f", seed {seed}" if shuffle else "")

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's order, as when resuming. Passes count up from 0 by themselves."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[tuple[Any, int]]:
        world = _meet(f"epoch {self.epoch} of {self.plan}")
        self.generator.manual_seed((self.seed << 32) + self.epoch)
        self.epoch += 1
        shares = [(batch[world.rank :: world.size], batch) for batch in self.batches]
        loader: DataLoader[Any] = DataLoader(
            self.dataset, batch_sampler=[share or batch for share, batch in shares], collate_fn=self.collate_fn
        )
        return zip(loader, [len(share) for share, _ in shares], strict=True)

    def __len__(self) -> int:
        return len(self.batches)
