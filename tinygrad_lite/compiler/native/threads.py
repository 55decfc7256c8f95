"""How many threads to use."""

from __future__ import annotations

import functools
import os
from typing import Any

from ...ops import cores

MOST_THREADS = 8  # small models gain nothing from more
LIMITS = ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def libraries() -> list[Any]:
    """NumPy's BLAS, and the one that kernels call."""
    return cores.libraries("scipy.linalg.cython_blas")


@functools.cache
def thread_count() -> int:
    """As many as BLAS would use, so that OMP_NUM_THREADS and its kin hold here too."""
    asked = [os.environ.get(name, "").partition(",")[0].strip() for name in LIMITS]
    limits = [each.num_threads for each in libraries()] or [int(text) for text in asked if text.isdigit()]
    return int(min([MOST_THREADS, os.cpu_count() or 1, *filter(None, limits)]))
