"""Enough of `torch.cuda` for a script to find out that there is no GPU."""


def is_available() -> bool:
    """Always False: tinygrad_lite runs on the CPU."""
    return False
