"""Which steps of a training loop get a close look, and the little that is done on all the others."""

from __future__ import annotations

import functools
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..engine.graph import Node
from ..engine.state import local
from ..engine.tensor import Tensor
from ..nn import Module
from ..nn.through_time import RECURRENT
from ..ops.products import LINEAR, MATMUL
from ..recording.recorder import Recorder, tensors_in
from ..recording.trace import held
from .examiner import Examiner
from .listener import Backward, Call, Lines, Listener, Saved, save_graph, trace_of_saved, users_line
from .pacing import Pace
from .rehearsals import Piece, Rehearsal, stand_ins_for
from .scene import Scene, key_of, tensor_of

JUMP = 10  # a loss or a gradient this many times larger than any before gets a close look at once
FEW = 2048  # elements
PRODUCTS = (LINEAR, MATMUL, *RECURRENT)


class Watcher(Listener):
    """For eager steps. replays.py adds the compiled ones."""

    def __init__(self, examiner: Examiner, after_sample: Callable[[], None]) -> None:
        self.examiner, self.cast, self.updates, self.modes = examiner, examiner.cast, examiner.updates, examiner.modes
        self.after_sample = after_sample
        self.lines, self.rehearsal = Lines(), Rehearsal(self.backward, self.module)
        self.pace = Pace()
        self.loss_limit = self.squares_limit = 0.0
        self.in_products: set[Node | None] = set()
        self.in_backward = False
        self.recorded: set[tuple[int, bool]] = set()  # the models and modes in which one call has run under a tracer
        self.compiles = False  # whether any compiled function has been called
        self.pieces: deque[Piece] = deque(maxlen=64)  # since the last backward pass

    def backward(self, roots: Sequence[Node], run: Backward) -> None:
        examiner, updates = self.examiner, self.updates
        if self.outer is not None and not self.rehearsal.running:
            run = functools.partial(self.pass_backward, roots, run)
        if self.in_backward:  # as when a Function runs a pass of its own
            run()
            return
        due = examiner.steps + 1 >= self.pace.next_look
        saved, loss = save_graph(roots), as_number(roots[0].out)
        if due or updates.held:
            updates.look_at_parameters(examiner.steps)
            updates.look_at_gradients({tensor_of(parent) for node in saved for parent in node.parents if parent})
        self.in_backward = True
        try:
            found = run()
        finally:
            self.in_backward = False
        if self.cast.model is None or not self.cast.parameters.keys().isdisjoint(map(tensor_of, found)):
            examiner.count(loss)
            squares = _squares(found, self.in_products)
            if due or not (squares <= self.squares_limit and abs(loss) <= self.loss_limit):  # a NaN fails too
                self.loss_limit = max(self.loss_limit, JUMP * abs(loss))
                self.squares_limit = max(self.squares_limit, JUMP**2 * squares)
                if due or "nan" not in examiner.found:
                    self._sample(roots, saved, found, due)
            if examiner.steps >= self.pace.next_glance:
                self.pace.glance(examiner.steps, loss, examiner.loss.first)
            if updates.ungraded:
                updates.ungraded = [parameter for parameter in updates.ungraded if parameter.grad is None]
            if examiner.steps + 1 >= self.pace.next_look:
                self.lines.note(True)
        elif not examiner.steps:
            updates.astray, updates.line = updates.astray + 1, users_line()
        if self.pieces:
            self.pieces.clear()

    def _sample(self, roots: Sequence[Node], saved: Saved, found: dict[Node, Tensor], due: bool) -> None:
        steps, unconfirmed = self.examiner.steps, self.examiner.unconfirmed()
        with _harmless():
            self.lines.note(bool(self.pieces))
            trace = trace_of_saved(roots, saved, stand_ins_for(self.pieces, saved, self.rehearsal))
            self.lines.note(False)
            self.lines.give_to(trace)
            grads = {owner: grad._data for node, grad in found.items() if (owner := tensor_of(node)) is not None}
            self.examiner.examine(scene := Scene(trace, self.cast, grads))
            self.in_products = _in_products(scene)
            self.updates.hold(steps, users_line())
            self.pace.note_look(trace, rehearsed=self.rehearsal.running or bool(self.pieces))
        if due or self.examiner.unconfirmed() > unconfirmed:
            self.pace.plan(steps, soon=self.examiner.unconfirmed())
        if not self.rehearsal.running:
            self.after_sample()

    def module(self, module: Any, run: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.outer is not None and not self.rehearsal.running:
            run = functools.partial(self.outer.module, module, run)
        if (key := key_of(module)) not in self.cast.modules or self.in_backward:
            return run(args, kwargs)
        known = (key, module.training) in self.recorded
        result = run(args, kwargs) if known else self._first_call(module, run, args, kwargs)
        if self.rehearsal.running:
            self.rehearsal.modules.append(module)
        else:
            self.modes.called(module, args, local.state.grad_enabled, self.examiner.steps)
        return result

    def _first_call(self, module: Module, run: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A tracer would keep compiled layers from replaying. After the first step we know whether there are any."""
        if not self.examiner.steps or (module.training and not local.state.grad_enabled):
            return run(args, kwargs)
        if not local.state.grad_enabled and not self.modes.may_ignore_eval(module):
            self.recorded.add((key_of(module), False))
            return run(args, kwargs)
        if not self.compiles:
            return self._record(module, run, args, kwargs)
        with self.rehearsal.undone(module, args, kwargs):
            self._record(module, run, args, kwargs)
        return run(args, kwargs)

    def _record(self, module: Module, run: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Make the call under a tracer, which also sees the ops that need no gradient."""
        self.recorded.add((key_of(module), module.training))
        recorder = Recorder()
        given = [recorder.entry_of(tensor) for tensor in tensors_in((args, kwargs))[:1]]
        result = recorder.run(lambda: run(args, kwargs))
        if tensors_in(result):
            with _harmless():
                recorder.finish(result, [], self.cast.model)
                self.modes.recorded(module, recorder.trace)
                if local.state.grad_enabled:
                    self.examiner.examine_call(recorder, given)
        return result


@contextmanager
def _harmless() -> Iterator[None]:
    """A model that we cannot make sense of must still train."""
    try:
        with np.errstate(all="ignore"):
            yield
    except Exception as error:
        warnings.warn(f"debug.watch could not examine this step ({error!r})", RuntimeWarning, stacklevel=2)


def as_number(loss: Any) -> float:
    """0 for a loss that the graph does not hold, such as a leaf."""
    if isinstance(loss, np.floating):
        return float(loss)
    return float(np.mean(loss, dtype=float)) if held(loss) and loss.size else 0.0


def _in_products(scene: Scene) -> set[Node | None]:
    """The matrices that only products use, so that a NaN on its way to one spoils whole rows or columns."""
    alone = {leaf for leaf, uses in scene.uses_of.items() if all(use.op in PRODUCTS for use in uses)}
    return {leaf.node for leaf in alone if len(leaf.shape) > 1}


def _squares(found: dict[Node, Tensor], in_products: set[Node | None]) -> float:
    """Not finite if a gradient is not. For a matrix in a product, one row and one column will do."""
    total, small = 0.0, []
    for node, grad in found.items():
        if (data := grad._data).size <= FEW:  # one call for all of these
            small.append(data)
        elif node in in_products:
            small += data[0], data[(slice(None), *[0] * (data.ndim - 1))]
        else:
            total += float(np.vdot(flat := data.ravel("K"), flat))  # unlike `dot`, it never warns
    return total + float(np.vdot(flat := np.concatenate(small, None), flat)) if small else total
