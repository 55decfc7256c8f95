"""Settings that PyTorch scripts often begin with, and that change nothing here."""


def set_num_threads(count: int, /) -> None:
    """No effect. NumPy takes its number of threads from `OMP_NUM_THREADS` when it is imported."""


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """No effect: there are no others."""


def set_float32_matmul_precision(precision: str) -> None:
    """No effect: products always use all of float32."""
