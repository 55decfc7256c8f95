"""Matrix products on cores that other programs use too.

BLAS shares out a product among threads that spin while they wait for each other. If one of them has lost its core, a
product of 0.1 ms takes several milliseconds. So after many such stalls, products run on one thread for a while. They
add up their terms in the same blocks as BLAS's threads do, so the results never depend on how busy the machine is.
Where no blocks give the same bits, as with OpenBLAS's float32 kernels for AVX2, a product stays shared.
"""

from __future__ import annotations

import functools
import importlib
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import numpy as np

from ..engine.graph import Array

# Multiplications. No BLAS starts threads for fewer, and with more the threads gain even if they stall.
MAY_STALL = range(1 << 19, 1 << 28)
STALL = 1e-3  # seconds, beyond three times the product's best
TOLERATED, PATIENCE = 0.25, 0.04  # the share of the time that may go on stalls, and the seconds beyond that
PAUSES = (0.25, 4.0)  # the fewest and the most seconds on one thread, before the others get another chance
SPIN = 0.05  # seconds, at least, before an idle thread of OpenBLAS's sleeps
BLOCKS = (448, 384, 320, 256, 512)  # terms that OpenBLAS adds up at a time, on one processor or another
MOST_KINDS = 1024


@functools.cache
def libraries(user: str = "numpy") -> list[Any]:
    """Controls for the BLAS libraries that are loaded once the module `user` is. Apple's Accelerate has none."""
    import threadpoolctl

    importlib.import_module(user)
    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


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


def _alone(a: Array, b: Array, block: int) -> Array:
    """`a @ b` on one thread, in whole blocks of terms and then two halves of what is left."""
    counts, terms, start, total = hold_to_one_thread(libraries()), a.shape[-1], 0, None
    try:
        while left := terms - start:
            cut = slice(start, start := start + (left if left <= block else min(block, (left + 1) // 2)))
            part = a[..., cut] @ b[..., cut, :]
            total = part if total is None else np.add(total, part, out=total)
        return total
    finally:
        let_go(counts)


def _faithful_block(a: Array, b: Array) -> int:
    """The block with which one thread gives the very bits of all, tried on random numbers. 0 if there is none."""
    rng, a, b = np.random.default_rng(0), np.empty_like(a), np.empty_like(b)
    a[...], b[...] = rng.normal(size=a.shape), rng.normal(size=b.shape)
    shared, terms = a @ b, a.shape[-1]
    blocks = [terms, *[block for block in BLOCKS if block < terms]]
    return next((block for block in blocks if np.array_equal(_alone(a, b, block), shared)), 0)


class Cores:
    def __init__(self) -> None:
        self.fastest: dict[Hashable, float] = {}  # these two by the operands' layout
        self.blocks: dict[Hashable, int] = {}
        self.lost, self.pause = 0.0, PAUSES[0]
        self.last_shared = self.last_stall = self.alone_until = -np.inf

    def product(self, a: Array, b: Array) -> Array:
        kind, start = (a.shape, a.strides, b.shape, b.strides), perf_counter()
        # Only the main thread steps back. Two that took turns at BLAS's one count would undo each other.
        if start < self.alone_until and threading.current_thread() is threading.main_thread():
            if kind not in self.blocks:
                self.blocks[kind] = _faithful_block(a, b)
            return _alone(a, b, self.blocks[kind]) if self.blocks[kind] else a @ b
        result, self.last_shared = a @ b, start
        took, best = perf_counter() - start, self.fastest.get(kind, np.inf)
        if took < best:
            if len(self.fastest) > MOST_KINDS:
                self.fastest, self.blocks = {}, {}
            self.fastest[kind] = took
        elif took > 3 * best + STALL:
            self.note_stall(start, took)
        return result

    @contextmanager
    def on_one_thread(self) -> Iterator[None]:
        """Products in this block leave no thread of BLAS's spinning."""
        counts, last_shared = hold_to_one_thread(libraries()), self.last_shared
        try:
            yield
        finally:
            let_go(counts)
            self.last_shared = last_shared

    def are_spinning(self) -> bool:
        """Whether BLAS's threads still hold the other cores, waiting for the next product."""
        return perf_counter() - self.last_shared < SPIN

    def note_stall(self, start: float, took: float) -> None:
        """An idle machine has hiccups too. Only stalls that go on taking a good share of the time count."""
        self.lost = max(self.lost - TOLERATED * (start - self.last_stall), 0) + min(took, PATIENCE / 4)
        self.last_stall = start + took
        if self.lost > PATIENCE:
            still_busy = start - self.alone_until < PAUSES[0]
            self.pause = min(2 * self.pause, PAUSES[1]) if still_busy else PAUSES[0]
            self.lost, self.alone_until = 0.0, self.last_stall + self.pause


cores = Cores()
