"""Watching compiled calls. A sampled step is rehearsed, and any other only gets a line in the journal."""

from __future__ import annotations

import copy
import functools
import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..engine.state import local
from ..engine.tensor import Tensor
from ..nn import Module
from ..ops.random import default_generator
from ..recording.restore import Restorer
from ..tree import leaves
from .examiner import Examiner
from .listener import Call
from .rehearsals import Journal, Piece, live_nodes, longest_journal
from .report import Report
from .scene import key_of, size_of
from .watcher import JUMP, Watcher, as_number

CHECKPOINTS = 50  # the steps between two cost this many times what a look does
MOST_RECORDED = 6  # calls of a function that are kept for a rehearsal, until it first replays


@dataclass
class Habits:
    """What we have learnt of one compiled function."""

    known: bool = False
    trains: bool = False  # whether it calls backward()
    heard: bool = False  # whether it has done so while running as Python
    returns_loss: bool = False
    models: list[Module] = field(default_factory=list)  # that it calls, if it does not train
    unseen: list[tuple[Any, ...]] = field(default_factory=list)  # calls to rehearse, with the state before each
    losses: list[float] = field(default_factory=list)  # what those returned
    patience: int = MOST_RECORDED


class CompiledWatcher(Watcher):
    def __init__(self, examiner: Examiner, after_sample: Callable[[], None]) -> None:
        super().__init__(examiner, after_sample)
        self.habits: weakref.WeakKeyDictionary[Any, Habits] = weakref.WeakKeyDictionary()
        self.steppers: dict[Any, Habits] = {}  # the functions that train
        self.journal = Journal()

    def __enter__(self) -> CompiledWatcher:
        self.lines.note(self.examiner.steps + 1 >= self.pace.next_look)
        return super().__enter__()

    def __exit__(self, *error: object) -> None:
        try:
            self.catch_up()
        finally:
            super().__exit__()
            self.lines.note(False)
            self.pieces.clear()

    def compiled(self, compiled: Any, run: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.outer is not None:
            run = functools.partial(self.outer.compiled, compiled, run)
        steps = self.examiner.steps
        if compiled in self.steppers and (steps < self.journal.last or self._begin_journal(args, kwargs)):
            # All that most steps cost. Between two, drawing a batch moves the generator on and a schedule the rates.
            journal = self.journal
            lines = journal.calls
            lines += compiled, kwargs or None, int(default_generator.counter._data), len(args)
            lines += args
            for group in journal.groups:
                lines.append(group["lr"])
            result = run(args, kwargs)
            self.examiner.steps = steps = steps + 1
            if steps >= self.pace.next_glance:
                self._glance(steps, result)
            return result
        self.compiles = True
        habits = self.habits.get(compiled) or self.habits.setdefault(compiled, Habits())
        function, replays, calls = compiled.__wrapped__, compiled.replays, self.modes.calls
        if habits.known and not habits.trains:  # a model, a loss or an update, or a function that validates
            result = run(args, kwargs)
        else:
            result = self._close_call(compiled, habits, run, args, kwargs)
        if self.examiner.steps == steps:
            nodes = live_nodes(result)
            if compiled.replays > replays and any(nodes):
                self.pieces.append(Piece(function, args, kwargs, nodes))
            if self.modes.calls == calls and local.state.scope is None:  # we did not hear what it called
                for model in [function] if isinstance(function, Module) else habits.models:
                    if key_of(model) in self.cast.modules:
                        if not model.training and (key_of(model), False) not in self.recorded:
                            self._rehearse_evaluation(model, function, args, kwargs)
                        self.modes.called(model, args, any(nodes), steps)
        return result

    def _rehearse_evaluation(self, model: Module, function: Any, args: tuple[Any, ...], kwargs: Any) -> None:
        """Once, and only if its dropout may ignore eval()."""
        if self.modes.may_ignore_eval(model):
            with self.rehearsal.undone(function, args, kwargs):
                function(*args, **kwargs)
        self.recorded.add((key_of(model), False))

    def _glance(self, steps: int, result: object) -> None:
        loss = self.examiner.loss.first  # if we cannot tell, it is no sign of anything
        if all(habits.returns_loss for habits in self.steppers.values()):
            self.journal.losses.append((steps, loss := _loss_in(result)))
        self.pace.glance(steps, loss, self.examiner.loss.first)
        if abs(loss) > self.loss_limit:
            self.pace.next_look, self.loss_limit = steps + 1, JUMP * abs(loss)
        self.journal.last = min(self.journal.last, self.pace.next_look - 1)

    def _begin_journal(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Unless this step is to be rehearsed."""
        earlier = next(self.journal.steps(), ())[1:3]
        self.catch_up()
        steps = self.examiner.steps
        if steps + 1 >= self.pace.next_look or (self.updates.held and steps < self.updates.since + 8):
            return False
        self.updates.let_go()
        self.lines.note(False)
        cheap_from = int(CHECKPOINTS * self.pace.look / self.pace.step)  # any longer, and a NaN takes long to find
        length = min(longest_journal((args, kwargs), earlier), cheap_from)
        last = min(steps + length, self.pace.next_look - 1)
        self.journal = Journal([each.__wrapped__ for each in self.steppers], self.cast.optimizers, steps, last)
        return True

    def _close_call(self, compiled: Any, habits: Habits, run: Call, args: tuple[Any, ...], kwargs: Any) -> Any:
        """A call that may be a training step, and may need a rehearsal."""
        examiner, function = self.examiner, compiled.__wrapped__
        steps, replays, calls = examiner.steps, compiled.replays, self.modes.calls
        start = Restorer(function, args, kwargs) if habits.known or habits.patience > 0 else None
        if not steps and not self.updates.held:
            self.updates.hold(1, None)  # if it turns out never to replay, this is all that we learn of its first step
        result = run(args, kwargs)
        replayed = compiled.replays > replays
        habits.patience = 1 if replayed else habits.patience - 1
        if examiner.steps > steps:  # it ran as Python, and we heard it. So the calls that were recorded were steps too
            habits.heard = True
            examiner.count_earlier(habits.losses)
        elif (habits.known or habits.heard) and not replayed and self.modes.calls == calls:
            examiner.steps += 1
            self.updates.let_go()  # we cannot tell whether it zeroed the gradients
        elif start is not None and (replayed or not (habits.known or habits.heard)):
            habits.unseen.append((function, args, kwargs, start))
            habits.losses.append(_loss_in(result))
            if not (replayed or self._spoiled()):  # after a NaN, there is no harm in a line that prints twice
                return result
            self._rehearse(compiled, habits)
        habits.unseen, habits.losses = [], []
        return result

    def _rehearse(self, compiled: Any, habits: Habits) -> None:
        examiner = self.examiner
        steps = examiner.steps
        if not steps:
            self.updates.let_go()
        self.rehearsal.modules.clear()
        for function, args, kwargs, start in habits.unseen:
            self.lines.note(True)
            with self.rehearsal.undone(function, args, kwargs):
                start.close()
                function(*args, **kwargs)
                self.updates.look_at_parameters(examiner.steps)
        # The replay's weights differ from the rehearsal's in their last bits, which is no update.
        self.updates.held = {parameter: parameter._data for parameter in self.updates.held}
        if not habits.known:
            habits.known, habits.trains, habits.models = True, examiner.steps > steps, list(self.rehearsal.modules)
        if habits.trains:
            self.steppers[compiled] = habits
            habits.returns_loss = math.isclose(habits.losses[-1], examiner.loss.last, rel_tol=1e-3)
            self.after_sample()

    def catch_up(self) -> None:
        """Look at what has happened since the last event: the journal's steps, and the latest update."""
        examiner, journal = self.examiner, self.journal
        self.journal = Journal()
        losses = journal.losses
        for step, loss in losses:
            examiner.loss.add(step, loss)
        spoiled = journal.calls and (self._spoiled() or not all(math.isfinite(loss) for _, loss in losses))
        if spoiled and "nan" not in examiner.found:
            self._find_nan(journal)
        self.updates.look_at_parameters(examiner.steps)

    def _spoiled(self) -> bool:
        return not all(math.isfinite(size_of(parameter._data)) for parameter in self.cast.parameters)

    def _find_nan(self, journal: Journal) -> None:
        examiner = self.examiner
        steps, loss = examiner.steps, examiner.loss

        def before(step: int) -> bool:
            examiner.steps = step
            self.lines.note(True)
            return "nan" not in examiner.found

        examiner.loss = copy.deepcopy(loss)  # these steps are on the curve already
        journal.run_again(self.rehearsal, before)
        examiner.steps, examiner.loss = steps, loss
        count = steps - journal.step
        summary = f"A NaN or inf arose in the last {count:,} compiled steps, but not when they ran again."
        examiner.keep(Report("nan", summary, fix="watch the loop without compile, to see the step itself"))


def _loss_in(result: object) -> float:
    """The result, or the first single number among several results. NaN if there is none."""
    for each in leaves(result):
        if isinstance(each, Tensor) and not each.ndim:
            return as_number(each._data[()])
        if isinstance(each, float):
            return each
    return math.nan
