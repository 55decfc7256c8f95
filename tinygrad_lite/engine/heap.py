"""Keeping a training step's memory for the next step.

A step frees tens of megabytes. glibc hands the free end of its heap back to the system at once, and the next step then
pays a page fault for every 4 KB, which can be half of its time. So we hold one small block just above the room that a
step needs. No setting of `malloc` changes, and what other code takes beyond that room goes back when it is freed.
"""

from __future__ import annotations

import ctypes
import sys

from .state import WRITING

BLOCK = 120 << 10  # bytes; glibc would map a larger block by itself, away from the heap
LEAST, MOST = 8 << 20, 256 << 20

_room, _lid, _passes = -1, None, 0

if sys.platform == "linux":
    _libc = ctypes.CDLL(None)
    _libc.malloc.restype = _libc.sbrk.restype = ctypes.c_void_p
    _libc.free.argtypes = [ctypes.c_void_p]
    _CEILING = (_libc.sbrk(ctypes.c_ssize_t(0)) or 0) + MOST  # a block further up would hold others' memory too


def keep_room(gradient_bytes: int) -> None:
    """Called after a backward pass. Values, temporaries and updates take a few times as much as its gradients did."""
    global _room, _lid, _passes
    _passes += 1
    # Things that stay, such as a library that is imported late, fill the room. So make it again at ever longer gaps.
    due = _passes >= 16 and _passes.bit_count() == 1
    if (min(3 * gradient_bytes, MOST) <= _room and not due) or sys.platform != "linux":
        return
    with WRITING:
        _room = min(max(4 * gradient_bytes, LEAST, _room), MOST)
        _libc.free(_lid)
        blocks = [_libc.malloc(BLOCK) or 0 for _ in range(_room // BLOCK)]  # none is ever filled
        _lid = max([block for block in blocks if block < _CEILING], default=None)
        for block in blocks:
            if block != _lid:
                _libc.free(block)
