"""The native loop that runs a table of steps, and the threads that help it.

There is one pool. BLAS is held to one thread while a program runs, and our threads share out products as they do
loops; two pools would fight over the cores. A step's other parts are posted in mailboxes. Whatever no helper has
taken when the caller finishes its own part, the caller takes back, so a sleeping or busy helper delays nothing and
the results never depend on who ran what.
"""

from __future__ import annotations

import atexit
import ctypes
import functools
import os
import threading
from collections.abc import Callable

import numpy as np

from .buffers import aligned
from .cache import address_of_kernel
from .fuse import MOST_ARRAYS
from .memory import address_of

TASK_WORDS = 3 + MOST_ARRAYS + 5  # the kernel, start, stop and the arrays, filled up to whole cache lines
TASK = 8 * TASK_WORDS
MAILBOX = 128  # bytes; its first word is EMPTY, TAKEN, FAILED or a task's address, its second whether the helper sleeps
EMPTY, TAKEN, FAILED = 0, 1, 2
PATIENCE = 20_000  # turns that a helper waits before it sleeps: some hundred microseconds

# A plan is: the count of patches, their address, the count of steps, their address, and the mailboxes' address.
# A patch puts the address of one of the caller's arrays into a task. A step is its first task and how many it has.
DRIVER = f"""
@pointers_to()
def kernel(plan, arrays):
    for patch in range(peek(plan + 8), peek(plan + 8) + 24 * peek(plan), 24):
        array = peek(arrays + {tuple.__basicsize__} + 8 * peek(patch + 8))
        address = peek(array + {object.__basicsize__}) + peek(patch + 16)
        if peek(peek(patch)) != address:
            poke(peek(patch), address)
    boxes = peek(plan + 32)
    for step in range(peek(plan + 24), peek(plan + 24) + 16 * peek(plan + 16), 16):
        task, parts = peek(step), peek(step + 8)
        for part in range(1, parts):
            poke(boxes + {MAILBOX} * part, task + {TASK} * part)
        failed = run_task(task, {MOST_ARRAYS + 2})
        for part in range(1, parts):
            box = boxes + {MAILBOX} * part
            if exchange(box, task + {TASK} * part, {EMPTY}):
                failed |= run_task(task + {TASK} * part, {MOST_ARRAYS + 2})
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
            poke(box, select(run_task(task, {MOST_ARRAYS + 2}) != 0, {FAILED}, {EMPTY}))
            waited = 0
        waited += 1 + pause()
    return poke(box + 8, 1)
"""


@functools.cache
def driver() -> Callable[[int, object], int]:
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.py_object)(address_of_kernel(DRIVER))


class Mailboxes:
    def __init__(self, threads: int) -> None:
        self.words = aligned(MAILBOX * threads).view(np.int64)
        self.address = address_of(self.words)


class Pool(Mailboxes):
    def __init__(self, threads: int) -> None:
        super().__init__(threads)
        self.lock = threading.Lock()  # one program at a time has the helpers
        self.flags = self.words.data
        self.serve = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)(address_of_kernel(HELPER))
        self.open = True
        self.alarms = [(part * MAILBOX // 8 + 1, threading.Semaphore(0)) for part in range(1, threads)]
        self.helpers = [
            threading.Thread(target=self.help, args=alarm, name="tinygrad_lite", daemon=True) for alarm in self.alarms
        ]
        for helper in self.helpers:
            helper.start()
        atexit.register(self.close)

    def help(self, flag: int, alarm: threading.Semaphore) -> None:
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


pool = functools.cache(Pool)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)
