"""Keeping freed memory for the next step.

A training step frees tens of megabytes. glibc hands them back to the system at once, and the next step then pays a
page fault for every 4 KB, which can be half of its time. Other C libraries do not, and are left alone.
"""

import ctypes
import os
import sys

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
KEPT, LARGEST_ON_THE_HEAP = 256 << 20, 32 << 20  # bytes


def keep_freed_memory() -> None:
    chosen_by_user = any(name.startswith("MALLOC_") or name == "GLIBC_TUNABLES" for name in os.environ)
    if sys.platform == "linux" and not chosen_by_user and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(M_MMAP_THRESHOLD, LARGEST_ON_THE_HEAP)
        mallopt(M_TRIM_THRESHOLD, KEPT)
