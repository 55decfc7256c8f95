"""Which steps of a training loop get a close look, and the little that is done on all the others."""

from __future__ import annotations

import copy
import functools
import math
import warnings
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..engine.graph import Node
from ..engine.state import local
from ..engine.tensor import Tensor
from ..nn import Module
from ..recording.recorder import Recorder, tensors_in
from ..recording.restore import Restorer
from .examiner import Examiner
from .listener import Backward, Call, Lines, Listener, Saved, save_graph, trace_of_saved, users_line
from .rehearsals import Journal, Piece, Rehearsal, live_nodes, longest_journal, stand_ins_for
from .report import Report
from .scene import Scene, key_of, size_of, tensor_of

LONGEST_GAP = 500  # steps between samples. Before that, each gap is half of the steps so far
LONGEST_JOURNAL = 128  # compiled steps between checkpoints. Both grow by as much as compiling speeds a step up
JUMP = 10  # a loss or a gradient this many times larger than any before gets a close look at once
WHOLE = 1 << 16  # a larger gradient is probed for NaN, and not read in full
MOST_RECORDED = 6  # calls of a compiled function that are kept for a rehearsal, until it first replays


@dataclass
class Habits:
    """What we have learnt of one compiled function."""

    known: bool = False
    trains: bool = False  # whether it calls backward()
    returns_loss: bool = False
    models: list[Module] = field(default_factory=list)  # that it calls, if it does not train
    unseen: list[tuple[Any, ...]] = field(default_factory=list)  # calls to rehearse, with the state before each
    patience: int = MOST_RECORDED


class Watcher(Listener):
    def __init__(self, examiner: Examiner, run: Any) -> None:
        self.examiner, self.cast, self.updates, self.modes = examiner, examiner.cast, examiner.updates, examiner.modes
        self.run = run
        self.lines, self.rehearsal = Lines(), Rehearsal(self.backward, self.module)
        self.next_sample = 1
        self.usual_loss = self.usual_squares = 0.0  # the largest so far
        self.in_backward = False
        self.tested: set[int] = set()  # the models that were tested for mixed samples
        self.last_loss, self.called = math.nan, deque[Module](maxlen=16)
        self.habits: weakref.WeakKeyDictionary[Any, Habits] = weakref.WeakKeyDictionary()
        self.pieces: deque[Piece] = deque(maxlen=16)
        self.steppers: dict[Any, Habits] = {}  # the compiled functions that train
        self.journal: Journal | None = None
        self.losses: list[Any] = []  # what the journal's steps returned
        self.quiet_until = 0  # the last step for which a compiled step needs only a line in the journal
        self.speed_up = 1.0

    def start(self) -> None:
        self.__enter__()
        self.lines.note(True)

    def stop(self) -> None:
        try:
            self.catch_up()
        finally:
            self.__exit__()
            self.lines.note(False)
            self.journal, self.quiet_until = None, 0
            for kept in (self.pieces, self.called, self.habits, self.steppers):
                kept.clear()

    def is_rehearsing(self) -> bool:
        return isinstance(local.state.watcher, Rehearsal)

    # Eager steps

    def backward(self, roots: Sequence[Node], run: Backward) -> None:
        examiner, updates = self.examiner, self.updates
        if self.outer is not None and not self.is_rehearsing():
            run = functools.partial(self.pass_backward, roots, run)
        if self.in_backward:  # as when a Function runs a pass of its own
            run()
            return
        due = examiner.steps + 1 >= self.next_sample
        if due or updates.held:
            updates.look_at_parameters(examiner.steps)
            updates.look_at_gradients()
        saved, loss = save_graph(roots), _number(roots[0].out)
        self.in_backward = True
        try:
            found = run()
        finally:
            self.in_backward = False
        self.modes.backward(examiner.steps)
        if self.cast.model is None or any(tensor_of(node) in self.cast.parameters for node in found):
            self._count(loss)
            squares = _squares(found)
            if due or not (squares <= JUMP**2 * self.usual_squares and loss <= JUMP * self.usual_loss):
                with harmless():
                    self._sample(roots, saved, found, due)
            if due:
                gap = examiner.steps if self.is_rehearsing() and examiner.steps > 8 else examiner.steps // 2
                self.next_sample = examiner.steps + max(min(gap, int(LONGEST_GAP * self.speed_up)), 1)
            self.usual_loss, self.usual_squares = max(self.usual_loss, abs(loss)), max(self.usual_squares, squares)
            if updates.ungraded:
                updates.note_gradients()
            if examiner.steps + 1 >= self.next_sample:
                self.lines.note(True)
        self.pieces.clear()

    def _count(self, loss: float) -> None:
        examiner = self.examiner
        examiner.steps += 1
        examiner.loss.add(examiner.steps, loss)
        self.last_loss = loss
        if loss > examiner.peak:
            examiner.peak = loss

    def _sample(self, roots: Sequence[Node], saved: Saved, found: dict[Node, Tensor], due: bool) -> None:
        examiner = self.examiner
        if "nan" in examiner.found and not due:
            return
        self.lines.note(bool(self.pieces))
        trace = trace_of_saved(roots, saved, stand_ins_for(self.pieces, saved, self.rehearsal))
        self.lines.note(False)
        self.lines.give_to(trace)
        grads = {owner: grad._data for node, grad in found.items() if (owner := tensor_of(node)) is not None}
        scene = Scene(trace, self.cast, grads)
        examiner.examine(scene)
        self.updates.hold(examiner.steps, users_line())
        if self.is_rehearsing():  # an op costs as much in Python as thousands of elements do in a kernel
            self.speed_up = 1 + min(5000 * len(saved) / (1 + sum(value.size for value in trace.values)), 4) * 10
        if not self.is_rehearsing():
            self.run.refresh()

    def module(self, module: Any, run: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.outer is not None and not self.is_rehearsing():
            run = functools.partial(self.outer.module, module, run)
        key = key_of(module)
        if key not in self.cast.modules or self.in_backward:
            return run(args, kwargs)
        grad_enabled = local.state.grad_enabled
        self.called.append(module)
        if self.is_rehearsing():
            # Nothing that it does will last, so this is the time for a tracer.
            return (
                self._test(module, run, args, kwargs) if grad_enabled and key not in self.tested else run(args, kwargs)
            )
        self.modes.called(module, args, users_line(), grad_enabled)
        # A tracer would keep compiled layers from replaying. After the first step we know whether there are any.
        if key in self.tested or not grad_enabled or not self.examiner.steps:
            return run(args, kwargs)
        if not self.habits:
            return self._test(module, run, args, kwargs)
        with self.rehearsal.undone(module, args, kwargs):
            self._test(module, run, args, kwargs)
        return run(args, kwargs)

    def _test(self, module: Module, run: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Make the call under a tracer, which also sees the ops that need no gradient."""
        self.tested.add(key_of(module))
        recorder = Recorder()
        given = [recorder.entry_of(tensor) for tensor in tensors_in((args, kwargs))[:1]]
        result = recorder.run(lambda: run(args, kwargs))
        if tensors_in(result):
            with harmless():
                recorder.finish(result, [], self.cast.model)
                self.examiner.examine_call(recorder, given)
        return result

    # Compiled steps

    def compiled(self, compiled: Any, run: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.outer is not None:
            run = functools.partial(self.outer.compiled, compiled, run)
        if self.examiner.steps < self.quiet_until and compiled in self.steppers:
            return self._quiet_call(compiled, run, args, kwargs)
        habits = self.habits.get(compiled) or self.habits.setdefault(compiled, Habits())
        function, replays, calls = compiled.__wrapped__, compiled.replays, self.modes.calls
        if habits.known and not habits.trains:  # a model, a loss or an update, or a function that validates
            result = run(args, kwargs)
        else:
            result = self._close_call(compiled, habits, run, args, kwargs)
        if not habits.trains:
            nodes = live_nodes(result)
            if compiled.replays > replays and any(nodes):
                self.pieces.append(Piece(function, args, kwargs, nodes))
            if self.modes.calls == calls and local.state.scope is None:  # we did not hear what it called
                for model in [function] if isinstance(function, Module) else habits.models:
                    self.modes.called(model, args, users_line(), any(nodes))
        return result

    def _quiet_call(self, compiled: Any, run: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Nearly every compiled training step."""
        steps = self.examiner.steps
        self.journal.note(compiled.__wrapped__, args, kwargs)  # type: ignore[union-attr]
        result = run(args, kwargs)
        self.examiner.steps = steps + 1
        self.losses.append(result._data if self.steppers[compiled].returns_loss and type(result) is Tensor else None)
        return result

    def _close_call(self, compiled: Any, habits: Habits, run: Call, args: tuple[Any, ...], kwargs: Any) -> Any:
        """A call that may be a training step, and may need a rehearsal."""
        examiner, function = self.examiner, compiled.__wrapped__
        if habits.trains:
            self.catch_up()
        steps, replays = examiner.steps, compiled.replays
        wanted = steps + 1 >= self.next_sample or self.updates.held if habits.known else habits.patience > 0
        start = Restorer(function, args, kwargs) if wanted else None
        if habits.trains and start is None:
            self.journal = Journal([each.__wrapped__ for each in self.steppers], self.cast.optimizers, steps)
            length = longest_journal((args, kwargs), int(LONGEST_JOURNAL * self.speed_up))
            self.quiet_until = min(steps + length, self.next_sample - 1)
            self.lines.note(False)
            self.modes.backward(steps)
            return self._quiet_call(compiled, run, args, kwargs)
        result = run(args, kwargs)
        replayed = compiled.replays > replays
        if examiner.steps > steps:  # it ran as Python, and we heard it
            habits.unseen.clear()
        elif start is not None:
            habits.unseen.append((function, args, kwargs, start))
        habits.patience = 1 if replayed else habits.patience - 1
        if habits.unseen and (replayed or habits.trains):
            self._rehearse(compiled, habits, result)
        elif habits.patience <= 0:
            habits.unseen.clear()
        return result

    def _rehearse(self, compiled: Any, habits: Habits, result: Any) -> None:
        steps, calls = self.examiner.steps, habits.unseen
        habits.unseen = []
        self.called.clear()
        for call in calls:
            self.lines.note(True)
            self.rehearsal.run(*call)
        if not habits.known:
            habits.known, habits.trains, habits.models = True, self.examiner.steps > steps, list(self.called)
        if habits.trains:
            self.steppers[compiled] = habits
            is_number = type(result) is Tensor and not result.ndim
            habits.returns_loss = is_number and math.isclose(_number(result._data), self.last_loss, rel_tol=1e-3)
            self.run.refresh()

    def catch_up(self) -> None:
        """Look at what has happened since the last event: compiled steps, and the latest update."""
        examiner, journal = self.examiner, self.journal
        self.journal, self.quiet_until = None, 0
        losses, self.losses = self.losses, []
        if journal is not None:
            for position in range(0, len(losses), len(losses) // 16 + 1):
                if losses[position] is not None:
                    examiner.loss.add(journal.step + position + 1, loss := _number(losses[position]))
                    examiner.peak = max(examiner.peak, loss)
            spoiled = losses and losses[-1] is not None and not math.isfinite(losses[-1])
            if "nan" not in examiner.found and (spoiled or self._spoiled()):
                self._find_nan(journal)
        self.updates.look_at_parameters(examiner.steps)

    def _spoiled(self) -> bool:
        return not all(math.isfinite(size_of(parameter._data)) for parameter in self.cast.parameters)

    def _find_nan(self, journal: Journal) -> None:
        examiner = self.examiner
        steps, loss = examiner.steps, examiner.loss

        def before(step: int) -> bool:
            examiner.steps = step
            return "nan" not in examiner.found

        examiner.loss = copy.deepcopy(loss)  # these steps are on the curve already
        journal.run_again(self.rehearsal, before)
        examiner.steps, examiner.loss = steps, loss
        summary = (
            f"A NaN or an inf arose in the last {len(journal.calls):,} compiled steps, but not when they ran again."
        )
        examiner.keep(Report("nan", summary, fix="watch the loop without compile, to see the step itself"))


@contextmanager
def harmless() -> Iterator[None]:
    """A model that we cannot make sense of must still train."""
    try:
        with np.errstate(all="ignore"):
            yield
    except Exception as error:
        warnings.warn(f"debug.watch could not examine this step ({error!r})", RuntimeWarning, stacklevel=2)


def _number(loss: Any) -> float:
    return float(loss) if not loss.ndim else float(np.mean(loss, dtype=float)) if isinstance(loss, np.ndarray) else 0.0


def _squares(found: dict[Node, Tensor]) -> float:
    """Not finite if a gradient is not. A NaN on its way to a matrix spoils whole rows or columns, so two will do."""
    total = 0.0
    for grad in found.values():
        data = grad._data
        if data.size > WHOLE and data.ndim > 1:
            data = np.concatenate([data[0].ravel(), data[(slice(None), *[0] * (data.ndim - 1))]])
        total += float(np.vdot(data, data))
    return total
