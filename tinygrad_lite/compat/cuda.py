"""Enough of `torch.cuda` for a script to find out that there is no GPU."""

from . import amp
from .absent import NO_GPU, absent

__all__ = [
    "OutOfMemoryError", "amp", "device_count", "empty_cache", "is_available", "is_bf16_supported", "manual_seed",
    "manual_seed_all", "max_memory_allocated", "max_memory_reserved", "memory_allocated", "memory_reserved",
    "synchronize",
]  # fmt: skip
__path__: list[str] = []  # so that `import tinygrad_lite.cuda.amp` looks further


class OutOfMemoryError(RuntimeError):
    """Never raised."""


def is_available() -> bool:
    """Always False: tinygrad_lite runs on the CPU."""
    return False


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Always False."""
    return False


def device_count() -> int:
    """Always 0."""
    return 0


def memory_allocated(device: object = None) -> int:
    """Always 0."""
    return 0


def manual_seed(seed: int) -> None:
    """Nothing to do. `tinygrad_lite.manual_seed` seeds the only generator."""


def empty_cache() -> None:
    """Nothing to do."""


def synchronize(device: object = None) -> None:
    """Nothing to wait for: an op has finished when it returns."""


manual_seed_all = manual_seed
max_memory_allocated = memory_reserved = max_memory_reserved = memory_allocated
FloatTensor, LongTensor, ByteTensor = (absent(f"cuda.{kind}Tensor", NO_GPU) for kind in ("Float", "Long", "Byte"))
current_device, set_device = absent("cuda.current_device", NO_GPU), absent("cuda.set_device", NO_GPU)
get_device_name = absent("cuda.get_device_name", NO_GPU)
