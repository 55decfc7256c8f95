"""A program as tables for the runtime: each stretch of steps between two calls out is one native call."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ...engine.graph import Array
from ..program import Program
from . import blas, runtime
from .buffers import aligned, place_outputs, plan_scratch
from .cache import address_of_kernel
from .codegen import Writer
from .lower import Lowering
from .memory import Ref, address_of
from .steps import CallOut, Loop, Product, Step

Arrays = tuple[Array, ...]
Task = tuple[str, int, int, list[Ref]]  # a kernel's source, its start and stop, and its arrays


class Executable:
    def __init__(self, program: Program, targets: Sequence[int], reused: Sequence[int]) -> None:
        self.threads = blas.thread_count()
        lowering = Lowering(program, self.threads)
        place_outputs(lowering, targets, reused)
        plan_scratch(lowering.steps)
        self.steps = lowering.steps
        self.carried = {target for target in targets if target < len(program.inputs)}
        self.own_boxes = runtime.Mailboxes(self.threads)  # nobody listens to these
        self.stretches: list[Stretch] = []
        self.stages: list[Callable[[Arrays], object]] = []
        for calls_out, steps in itertools.groupby(self.steps, lambda step: isinstance(step, CallOut)):
            if calls_out:
                self.stages += [_call_out(step) for step in steps if isinstance(step, CallOut)]
            else:
                self.stretches.append(Stretch(list(map(self.tasks, steps)), self.own_boxes))
                self.stages.append(self.stretches[-1].run)
        products = [step for step in self.steps if isinstance(step, Product)]
        self.limited = (
            blas.libraries() if any(blas.multiplications(p) > blas.BLAS_WOULD_THREAD for p in products) else []
        )
        shared = self.threads > 1 and (self.limited or any(stretch.is_shared for stretch in self.stretches))
        self.run: Callable[[Arrays], bool] = self.run_with_helpers if shared else self.run_alone
        if not shared and len(self.stages) == 1:
            self.run = self.stages[0]  # type: ignore[assignment]

    def tasks(self, step: Step) -> list[Task]:
        if isinstance(step, Product):
            return [(blas.GEMM, *task) for task in blas.tasks(step, self.threads)]
        assert isinstance(step, Loop)
        kernel = Writer(step, self.carried).write()
        cuts = blas.shares(kernel.length, step.parts)
        cuts += [(0, 0)] * (step.parts - len(cuts))  # a part without work still clears its totals
        return [
            (kernel.source, *cut, [replace(ref, offset=ref.offset + part * gap) for ref, gap in kernel.arguments])
            for part, cut in enumerate(cuts)
        ]

    def run_alone(self, arrays: Arrays) -> bool:
        for stage in self.stages:  # noqa: SIM110 (a generator would cost more than a small step takes)
            if not stage(arrays):
                return False
        return True

    def run_with_helpers(self, arrays: Arrays) -> bool:
        pool = runtime.pool(self.threads)
        with pool.lock:
            pool.wake()
            for stretch in self.stretches:
                stretch.plan[4] = pool.address
            counts = [library.get_num_threads() for library in self.limited]
            try:
                for library in self.limited:
                    library.set_num_threads(1)
                return self.run_alone(arrays)
            finally:
                for library, count in zip(self.limited, counts, strict=True):
                    library.set_num_threads(count)


class Stretch:
    """Consecutive native steps, as the plan that `runtime.DRIVER` reads."""

    def __init__(self, steps: list[list[Task]], boxes: runtime.Mailboxes) -> None:
        tasks = [task for step in steps for task in step]
        table = aligned(runtime.TASK * len(tasks)).view(np.int64).reshape(len(tasks), -1)
        base, patches = address_of(table), []
        for row, (source, start, stop, refs) in enumerate(tasks):
            table[row, :3] = address_of_kernel(source), start, stop
            for column, ref in enumerate(refs, 3):
                offset = ref.offset * ref.buffer.dtype.itemsize
                if ref.buffer.external is None:
                    table[row, column] = address_of(ref.buffer.array) + offset
                else:
                    patches.append((base + runtime.TASK * row + 8 * column, ref.buffer.external, offset))
        firsts = itertools.accumulate(map(len, steps), initial=0)
        listed = np.array(
            [(base + runtime.TASK * first, len(step)) for first, step in zip(firsts, steps, strict=False)]
        )
        patched = np.array(patches, np.int64)
        plan = np.array([len(patches), address_of(patched), len(steps), address_of(listed), boxes.address], np.int64)
        self.plan, self.is_shared = plan.data, len(tasks) > len(steps)
        self.address, self.driver = address_of(plan), runtime.driver()
        self.memory = (table, listed, patched, tasks, boxes)  # everything that the plan points into

    def run(self, arrays: Arrays) -> int:
        return self.driver(self.address, arrays)


def _call_out(step: CallOut) -> Callable[[Arrays], bool]:
    forward, options = step.instruction.op.forward, step.instruction.options
    refs = [*step.reads, *step.writes]
    fixed = [None if ref.buffer.external is not None else ref.over(ref.buffer.array) for ref in refs]

    def run(arrays: Arrays) -> bool:
        *inputs, result = [
            array if ref.buffer.external is None else ref.over(arrays[ref.buffer.external])
            for ref, array in zip(refs, fixed, strict=True)
        ]
        try:
            with np.errstate(all="ignore"):
                result[...] = forward(*inputs, **options)  # type: ignore[index]
        except Exception:
            return False
        return True

    return run


def describe(program: Program) -> str:
    """The steps in order, each new kernel with its source."""
    lines: list[str] = []
    numbers: dict[str, int] = {}
    for step in Lowering(program, blas.thread_count()).steps:
        if isinstance(step, Loop):
            source = Writer(step, set()).write().source
            known = source in numbers
            lines.append(f"# kernel {numbers.setdefault(source, len(numbers))} over {step.space}")
            lines += [] if known else [source]
        elif isinstance(step, Product):
            lines.append(f"# BLAS: {step.reads[0].shape} @ {step.reads[1].shape}")
        else:
            lines.append(f"# NumPy: {step.instruction.op.name}")
    return "\n".join(lines)
