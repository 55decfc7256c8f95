"""Dropout and batch norm that are left in training mode during validation."""

from __future__ import annotations

from collections import Counter
from typing import Any

from ..engine.tensor import Tensor
from ..nn import BatchNorm1d, BatchNorm2d, BatchNorm3d, Dropout, Module, MultiheadAttention
from ..nn.monte_carlo import in_mc_dropout
from ..recording.trace import Entry, EntryRole, Line, Trace
from ..tree import leaves
from .listener import users_line
from .report import Report, listed
from .scene import Cast, Scene, key_of, modules_of

OURS = Module.__module__.rpartition(".")[0]
MONTE_CARLO = 3  # so many passes over the same input are on purpose
MOST_INPUTS = 1024  # that are remembered


class Modes:
    """It looks at each pause: the calls of a model since the last backward pass."""

    def __init__(self, cast: Cast) -> None:
        self.cast = cast
        self.dropping: set[int] = set()  # the modules whose own forward was seen to use dropout
        self.stubborn: set[int] = set()  # those that still do after eval(), and their models
        self.judged: set[int] = set()  # the models whose results go into the loss, unlike a GAN's generator's
        self.logs_validation = False
        self.logged: Report | None = None  # from a pause that ended in a logged validation score
        self.guessed: Report | None = None  # from one that only looks like validation
        self.guesses = self.calls = 0
        # In this pause:
        self.step = 0
        self.last: tuple[Module, Line | None] | None = None  # the last call in training mode
        self.idle: tuple[Module, Line | None] | None = None  # the last of those under no_grad
        self.evaluated = False
        self.inputs: Counter[object] = Counter()
        self.unconfirmed: Report | None = None

    def learn(self, scene: Scene) -> None:
        self.dropping |= _dropping_in(scene.trace.values)
        self.judged.update(key_of(module) for value, _ in scene.uses[-1:] for module in modules_of(value))

    def may_ignore_eval(self, model: Module) -> bool:
        """Whether it calls the dropout function itself, which may have been told to stay active."""
        return any(key_of(m) in self.dropping and not type(m).__module__.startswith(OURS) for m in model.modules())

    def recorded(self, model: Module, trace: Trace) -> None:
        if not model.training and not in_mc_dropout(model) and (dropping := _dropping_in(trace.everything)):
            self.stubborn |= dropping | {key_of(model)}

    def called(self, module: Module, args: tuple[Any, ...], grad_enabled: bool, step: int) -> None:
        self.calls += 1
        if step != self.step and grad_enabled and module.training and self.idle is None and not self.inputs:
            self.step, self.last, self.unconfirmed, self.evaluated = step, (module, None), None, False
            return  # in short, for the usual call: the first of a training step
        self._move_to(step)
        self.logged, self.unconfirmed = self.logged or self.unconfirmed, None
        if not (module.training or key_of(module) in self.stubborn) or in_mc_dropout(module):
            self.evaluated = True
            return
        if (self.last or not grad_enabled) and len(self.inputs) < MOST_INPUTS:
            self.inputs[_fingerprint(module, args)] += 1
        self.last = module, None if grad_enabled else users_line()
        self.idle = self.idle if grad_enabled else self.last

    def _move_to(self, step: int) -> None:
        """If there has been a backward pass, the pause is over."""
        if step != self.step:
            if self.idle is not None and (report := self._guess()):
                self.guessed, self.guesses = report, self.guesses + 1
            self.last = self.idle = self.unconfirmed = None
            self.step, self.evaluated = step, False
            self.inputs.clear()

    def validated(self, step: int) -> None:
        """A validation score is logged. If the last call has a graph, it may yet turn out to be a training step."""
        self._move_to(step)
        self.logs_validation = True
        if self.last is not None and self.logged is None and not self._on_purpose():
            self.unconfirmed = self._report(*(self.idle or (self.last[0], users_line())))
            self.logged = self.unconfirmed if self.idle else None

    def finding(self, steps: int) -> Report | None:
        self._move_to(steps)
        if self.logs_validation:
            return self.logged or self.unconfirmed
        # A pass under no_grad on most steps makes targets or picks actions, and is part of the training.
        return (self.guessed or self._guess()) if self.guesses <= steps / 2 else None

    def _on_purpose(self) -> bool:
        return self.evaluated or max(self.inputs.values(), default=0) >= MONTE_CARLO

    def _guess(self) -> Report | None:
        if self.idle is None or self.logs_validation or key_of(self.idle[0]) not in self.judged or self._on_purpose():
            return None
        return self.guessed or self._report(*self.idle)

    def _report(self, model: Module, line: Line | None) -> Report | None:
        active = {self.cast.name_of(m): effect for m in model.modules() if (effect := self._effect(m))}
        if not active:
            return None
        summary = "The model is validated in training mode, so its scores are noisy and worse than they should be."
        details = [
            f"{effect}: {listed(name for name in active if active[name] == effect)}"
            for effect in dict.fromkeys(active.values())
        ]
        fix = "call model.eval() before validating and model.train() after. To sample masks, use nn.utils.mc_dropout"
        return Report("training mode", summary, None, line, details, fix, next(iter(active)), self.step)

    def _effect(self, module: Module) -> str | None:
        if key_of(module) in self.stubborn & self.dropping:
            return "dropout ignores eval(), unless you pass it training=self.training"
        if not module.training:
            return None
        if isinstance(module, BatchNorm1d | BatchNorm2d | BatchNorm3d) and module.track_running_stats:
            return "batch norm uses the validation batch's statistics, and learns them"
        drops = any(kind.__module__ == Dropout.__module__ for kind in type(module).__mro__) and vars(module).get("p")
        if drops or key_of(module) in self.dropping or (isinstance(module, MultiheadAttention) and module.dropout):
            return "dropout is active"
        return None


def _dropping_in(values: list[Entry]) -> set[int]:
    """The modules whose own forward multiplies by a dropout mask."""
    masked = [v for v in values if any(each.role is EntryRole.MASK and each.dtype.kind == "f" for each in v.inputs)]
    return {key_of(module) for value in masked for module in modules_of(value)[-1:]}


def _fingerprint(module: Module, args: tuple[Any, ...]) -> object:
    """A few numbers from all over the first tensor."""
    data = next((leaf._data for leaf in leaves(args) if isinstance(leaf, Tensor)), None)
    return id(module) if data is None else hash((id(module), data.shape, data.flat[:: data.size // 251 | 1].tobytes()))
