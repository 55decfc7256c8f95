"""Settings that PyTorch scripts often begin with, most of which change nothing here."""

from ..engine.dtypes import as_dtype, set_default_dtype
from ..ops.arguments import Device, check_device
from ..ops.convert import TYPE_NAMES


def set_num_threads(count: int, /) -> None:
    """No effect. NumPy takes its number of threads from `OMP_NUM_THREADS` when it is imported."""


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """No effect: there are no others."""


def set_float32_matmul_precision(precision: str) -> None:
    """No effect: products always use all of float32."""


def get_num_threads() -> int:
    """Always 1: an op runs on the thread that calls it, though BLAS may use more."""
    return 1


def set_default_device(device: Device) -> None:
    """No effect for the CPU, and an error for any other device."""
    check_device(device)


def set_default_tensor_type(kind: type | str, /) -> None:
    """`set_default_dtype`, given a class such as `DoubleTensor`, or its name."""
    set_default_dtype(as_dtype({name: dtype for dtype, name in TYPE_NAMES.items()}.get(str(kind), kind)))


def set_printoptions(
    precision: int | None = None,
    threshold: int | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """No effect. Tensors print with four decimals, and otherwise as `numpy.set_printoptions` says."""


set_num_interop_threads = set_num_threads
