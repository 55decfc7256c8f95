"""`torch.multiprocessing` is Python's own module. Tensors travel between processes as copies."""

from multiprocessing import *  # noqa: F403

from .absent import absent

spawn = absent("multiprocessing.spawn", "start the processes with mpiexec, and use tinygrad_lite.distributed")


def set_sharing_strategy(new_strategy: str) -> None:
    """No effect."""
