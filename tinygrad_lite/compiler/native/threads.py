"""How many threads to use, and holding BLAS to one while ours share out the work."""

from __future__ import annotations

import functools
import importlib
import os
from typing import Any

MOST_THREADS = 8  # small models gain nothing from more
LIMITS = ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


@functools.cache
def libraries() -> list[Any]:
    """Controls for the thread counts of the BLAS libraries in this process. Apple's Accelerate has none."""
    import threadpoolctl

    importlib.import_module("scipy.linalg.cython_blas")  # the one that kernels call must be loaded to be found
    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


@functools.cache
def thread_count() -> int:
    """As many as BLAS would use, so that OMP_NUM_THREADS and its kin hold here too."""
    asked = [os.environ.get(name, "").partition(",")[0].strip() for name in LIMITS]
    limits = [each.num_threads for each in libraries()] or [int(text) for text in asked if text.isdigit()]
    return int(min([MOST_THREADS, os.cpu_count() or 1, *filter(None, limits)]))


def _set_count(library: Any, count: int) -> None:
    """threadpoolctl lets only the thread that first set OpenBLAS's count set it again, until that claim is cleared."""
    clear = getattr(library, "clear_controlling_thread", lambda force: None)
    clear(force=True)
    library.set_num_threads(count)
    clear(force=False)


def hold_to_one_thread(controls: list[Any]) -> list[tuple[Any, int]]:
    """Returns what `let_go` needs. Some libraries keep one count for the process, and some one for each thread."""
    counts = [(library, count) for library in controls if (count := library.get_num_threads()) != 1]
    for library, _ in counts:
        _set_count(library, 1)
    return counts


def let_go(counts: list[tuple[Any, int]]) -> None:
    for library, count in counts:
        _set_count(library, count)
