"""A program as tables for the runtime: each stretch of steps between two calls out is one native call."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from ...engine.graph import Array
from ...ops.cores import hold_to_one_thread, let_go
from ..backend import ArrayTuple
from ..program import Program
from . import blas, direct, runtime, threads
from .buffers import aligned, place_outputs, plan_scratch
from .cache import address_of_kernel, load_all
from .codegen import Writer
from .lower import Lowering
from .memory import address_of
from .schedule import Stage, schedule
from .sizes import Sources
from .steps import CallOut, Convolution, Loop, LoweredStep, Product
from .tasks import TASK, Task, region_of


class Executable:
    def __init__(
        self,
        program: Program,
        targets: Sequence[int],
        reused: Sequence[int],
        moments: Collection[int],
        blocks: dict[int, list[Array]],
        sources: Sources,
    ) -> None:
        """The arguments are those of `backend.Runner`, and its workshop's memory and kernels."""
        runtime.driver()
        self.threads = threads.thread_count()
        lowering = Lowering(program, self.threads)
        place_outputs(lowering, targets, reused)
        writers = [Writer(step, moments) for step in lowering.steps if isinstance(step, Loop)]
        kernels = sources.kernels([writer.source() for writer in writers])
        loops = {writer.loop: writer.tasks(kernel) for writer, kernel in zip(writers, kernels, strict=True)}
        carried = {target for target in targets if target < len(program.inputs)}
        parts: list[tuple[CallOut | None, list[Stage]]] = []
        for calls_out, run in itertools.groupby(lowering.steps, lambda step: isinstance(step, CallOut)):
            if calls_out:
                parts += [(step, [[self.tasks(step, loops)]]) for step in run if isinstance(step, CallOut)]
            else:
                listed = [(self.tasks(step, loops), step.may_fail) for step in run]
                parts.append((None, schedule(listed, protected={*carried, *reused})))
        plan_scratch([stage for _, stages in parts for stage in stages], blocks)
        steps = [step for _, stages in parts for stage in stages for step in stage]
        load_all(step[0].source for step in steps if step[0].source)
        self.parts = [_call_out(step) if step else Stretch(stages, self.threads).run for step, stages in parts]
        self.limited = threads.libraries() if any(blas.may_start_threads(step[0]) for step in steps) else []
        self.trials = runtime.Trials()
        shared = any(len(step) > 1 for step in steps)
        alone: Any = self.parts[0] if len(self.parts) == 1 else self.run_alone
        self.run: Callable[[ArrayTuple], bool] = self.run_with_helpers if shared else alone

    def tasks(self, step: LoweredStep, loops: dict[Loop, list[Task]]) -> list[Task]:
        if isinstance(step, Product):
            return list(blas.tasks(step, self.threads))
        if isinstance(step, Convolution):
            return list(direct.tasks(step, self.threads))
        if isinstance(step, Loop):
            return loops[step]
        regions = [region_of(ref, ref in step.writes) for ref in (*step.reads, *step.writes)]
        return [Task("", 0, 0, [], regions)]

    def run_alone(self, arrays: ArrayTuple, mailboxes: int = 0) -> bool:
        for part in self.parts:  # noqa: SIM110 (a generator would cost more than a small step takes)
            if not part(arrays, mailboxes):
                return False
        return True

    def run_with_helpers(self, arrays: ArrayTuple) -> bool:
        pool = runtime.pool(self.threads)
        with pool.lock:
            if helped := self.trials.wants_help():
                pool.wake()
            counts = hold_to_one_thread(self.limited)
            start = time.perf_counter()
            try:
                return self.run_alone(arrays, pool.address if helped else pool.unheard)
            finally:
                let_go(counts)
                self.trials.note(helped, time.perf_counter() - start)


class Stretch:
    """Consecutive stages, as the plan that `runtime.DRIVER` reads."""

    def __init__(self, stages: list[Stage], threads: int) -> None:
        chains = [[step[part] for step in stage if part < len(step)] for stage in stages for part in range(threads)]
        rows = [task for chain in chains if chain for task in (*chain, None)]  # a row of zeros ends each chain
        table = aligned(TASK * len(rows)).view(np.int64).reshape(len(rows), -1)
        base, patches = address_of(table), []
        for row, task in enumerate(rows):
            if task is None:
                continue
            table[row, :3] = address_of_kernel(task.source), task.start, task.stop
            for column, ref in enumerate(task.arguments, 3):
                offset = ref.offset * ref.buffer.dtype.itemsize
                if ref.buffer.external is None:
                    table[row, column] = address_of(ref.buffer.array) + offset
                else:
                    patches.append((base + TASK * row + 8 * column, ref.buffer.external, offset))
        firsts = itertools.accumulate([len(chain) + bool(chain) for chain in chains], initial=0)
        starts = np.array([bool(chain) * (base + TASK * at) for chain, at in zip(chains, firsts, strict=False)])
        patched = np.array(patches, runtime.PATCH)
        plan = np.array((len(patches), address_of(patched), len(stages), address_of(starts), threads), runtime.PLAN)
        self.address, self.driver = address_of(plan), runtime.driver()
        self.memory = (plan, table, starts, patched, rows)  # everything that the plan points into

    def run(self, arrays: ArrayTuple, mailboxes: int = 0) -> object:
        return self.driver(self.address, arrays, mailboxes)


def _call_out(step: CallOut) -> Callable[[ArrayTuple, int], object]:
    forward, options = step.instruction.op.forward, step.instruction.options
    refs = [*step.reads, *step.writes]
    fixed = [None if ref.buffer.external is not None else ref.over(ref.buffer.array) for ref in refs]

    def run(arrays: ArrayTuple, mailboxes: int = 0) -> bool:
        given = [
            array if ref.buffer.external is None else ref.over(arrays[ref.buffer.external])
            for ref, array in zip(refs, fixed, strict=True)
        ]
        try:
            with np.errstate(all="ignore"):
                result = forward(*given[: len(step.reads)], **options)
                if step.writes:
                    np.copyto(given[-1], result, casting="unsafe")  # type: ignore[arg-type]
        except Exception:
            return False
        return True

    return run
