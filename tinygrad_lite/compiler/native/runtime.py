"""The native loop that runs a table of tasks, and the threads that help it.

There is one pool. BLAS is held to one thread while a program runs, and our threads share out products as they do
loops; two pools would fight over the cores. A stage's other parts are posted in mailboxes. Whatever no helper has
taken when the caller finishes its own part, the caller takes back, so a sleeping or busy helper delays nothing and
the results never depend on who ran what.
"""

from __future__ import annotations

import atexit
import ctypes
import functools
import math
import os
import sys
import threading
from collections.abc import Callable

import numpy as np

from ...ops.cores import cores, hold_to_one_thread, let_go
from .buffers import aligned
from .cache import address_of_kernel
from .memory import address_of, fields_at
from .threads import libraries

MAILBOX = 128  # bytes; its first word is EMPTY, TAKEN, FAILED or a task's address, its second whether the helper sleeps
EMPTY, TAKEN, FAILED = 0, 1, 2
PATIENCE = 20_000  # turns that a helper waits before it sleeps: some hundred microseconds

# A stage has, for each thread, the address of a chain of tasks or else 0.
PLAN = np.dtype([(name, np.int64) for name in ("patch_count", "patches", "stage_count", "stages", "threads")])
# A patch writes into a task's `word` the address of one of the caller's arrays, plus an offset.
PATCH = np.dtype([(name, np.int64) for name in ("word", "array", "offset")])
# Where CPython keeps a tuple's items, and NumPy the address of an array's data. `driver` checks both.
ITEMS, DATA = tuple.__basicsize__, object.__basicsize__

_PLAN, _PATCH = fields_at("plan", PLAN), fields_at("patch", PATCH)
DRIVER = f"""
@pointers_to(None)
def kernel(plan, arrays, boxes):
    for number in range(peek({_PLAN.patch_count})):
        patch = peek({_PLAN.patches}) + {PATCH.itemsize} * number
        array = peek(arrays + {ITEMS} + 8 * peek({_PATCH.array}))
        address = peek(array + {DATA}) + peek({_PATCH.offset})
        if peek(peek({_PATCH.word})) != address:
            poke(peek({_PATCH.word}), address)
    threads = peek({_PLAN.threads})
    for number in range(peek({_PLAN.stage_count})):
        stage = peek({_PLAN.stages}) + 8 * threads * number
        for part in range(1, threads):
            if peek(stage + 8 * part):
                poke(boxes + {MAILBOX} * part, peek(stage + 8 * part))
        failed = run_chain(peek(stage))
        for part in range(1, threads):
            box, chain = boxes + {MAILBOX} * part, peek(stage + 8 * part)
            if chain:
                if exchange(box, chain, {EMPTY}):
                    failed |= run_chain(chain)
                while peek(box) == {TAKEN}:
                    pause()
                failed |= peek(box)
        if failed:
            return 0
    return 1
"""

HELPER = f"""
@pointers_to()
def kernel(box, patience):
    waited = 0
    while waited < patience:
        task = peek(box)
        if task > {FAILED} and exchange(box, task, {TAKEN}):
            poke(box, select(run_chain(task) != 0, {FAILED}, {EMPTY}))
            waited = 0
        waited += 1 + pause()
    return poke(box + 8, 1)
"""


def check_layout() -> None:
    """The driver reads Python's objects directly. Make sure that they lie as it expects, before it does."""

    def word(holder: object, offset: int) -> int:
        return ctypes.c_int64.from_address(id(holder) + offset).value

    arrays = (np.empty(1), np.empty(2)[1:])
    usual = sys.implementation.name == "cpython" and sys.byteorder == "little" and sys.maxsize == 2**63 - 1
    if not usual or any(
        word(arrays, ITEMS + 8 * i) != id(x) or word(x, DATA) != address_of(x) for i, x in enumerate(arrays)
    ):
        raise ImportError("this Python or NumPy lays out its objects in a way that the runtime does not know")


@functools.cache
def driver() -> Callable[[int, object, int], int]:
    check_layout()
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.py_object, ctypes.c_int64)(address_of_kernel(DRIVER))


class Pool:
    def __init__(self, threads: int) -> None:
        self.words = aligned(2 * MAILBOX * threads).view(np.int64)
        self.address = address_of(self.words)
        self.unheard = self.address + MAILBOX * threads  # mailboxes that no helper looks into
        self.lock = threading.Lock()  # one program at a time has the helpers
        self.flags = self.words.data
        self.serve = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)(address_of_kernel(HELPER))
        self.open = True
        self.alarms = [(part * MAILBOX // 8 + 1, threading.Semaphore(0)) for part in range(1, threads)]
        self.helpers = [
            threading.Thread(target=self.help, args=alarm, name="tinygrad_lite", daemon=True) for alarm in self.alarms
        ]
        self.started = threading.Semaphore(0)
        counts = hold_to_one_thread(libraries())
        try:
            for helper in self.helpers:
                helper.start()
                self.started.acquire()
        finally:
            let_go(counts)
        atexit.register(self.close)

    def help(self, flag: int, alarm: threading.Semaphore) -> None:
        hold_to_one_thread(libraries())  # this changes only limits that hold for one thread, since the others are at 1
        self.started.release()
        while self.open:
            self.serve(self.address + 8 * (flag - 1), PATIENCE)
            alarm.acquire()

    def wake(self) -> None:
        for flag, alarm in self.alarms:
            if self.flags[flag]:
                self.flags[flag] = 0
                alarm.release()

    def close(self) -> None:
        """No helper may still be in a kernel when Python frees it."""
        self.open = False
        for (_, alarm), helper in zip(self.alarms, self.helpers, strict=True):
            alarm.release()
            helper.join(timeout=1)


class Trials:
    """Whether helpers pay. On a short step that depends on the moment: on what else is running, and on whether the
    cores share a cache. So now and then a few calls are timed each way. The results are the same.
    """

    PERIOD, HELPED, ALONE = 256, 8, 4  # calls
    SURELY = 2e-3  # seconds; a step this long is always shared

    def __init__(self) -> None:
        self.calls, self.latest = 0, 0.0
        self.fastest = {True: math.inf, False: math.inf}

    def wants_help(self) -> bool:
        phase = self.calls % self.PERIOD
        if self.latest > self.SURELY:
            return True
        if cores.are_spinning():  # among eager products, a third busy thread would make them stall
            return False
        if phase == 0:
            self.fastest = {True: math.inf, False: math.inf}
        return phase < self.HELPED if phase < self.HELPED + self.ALONE else self.fastest[True] < self.fastest[False]

    def note(self, helped: bool, seconds: float) -> None:
        if self.calls % self.PERIOD < self.HELPED + self.ALONE:
            self.fastest[helped] = min(self.fastest[helped], seconds)
        self.calls, self.latest = self.calls + 1, seconds


pool = functools.cache(Pool)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)
