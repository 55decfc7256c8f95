"""Enough of `torch.cuda` for a script to find out that there is no GPU."""


def is_available() -> bool:
    """Always False: tinygrad_lite runs on the CPU."""
    return False


def device_count() -> int:
    """Always 0."""
    return 0


def manual_seed(seed: int) -> None:
    """Nothing to do. `tinygrad_lite.manual_seed` seeds the only generator."""


manual_seed_all = manual_seed


def empty_cache() -> None:
    """Nothing to do."""
