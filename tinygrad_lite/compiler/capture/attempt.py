"""One recorded call: run it for real, so that its effects happen once, and judge whether it can be trusted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..backend import Workshop
from ..record import Cause
from .helpers import thread_mode
from .history import History
from .inputs import Inputs
from .outputs import Outputs
from .replay import ReplayWriter, Variant
from .survey import Survey

SETTLING = 4  # calls in a row that may change Python state: an optimizer sets itself up in its first step


class Attempt:
    def __init__(self, function: Callable[..., Any], history: History, patient: bool) -> None:
        history.recordings += 1
        history.loosen_what_changed()
        self.function, self.history, self.mode = function, history, thread_mode()
        self.inputs = Inputs(function, history, patient)

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        inputs = self.inputs
        results = []  # here a result's stand-ins can be replaced
        with inputs.afterwards:
            args, kwargs = inputs.enter_all(args, kwargs)
            with inputs.active():
                with inputs.watch.active():
                    results.append(self.function(*args, **kwargs))
                if not inputs.given_up:
                    self.outputs = Outputs(inputs, results[0])
        return results[0]

    def judge(self, name: str, workshop: Workshop) -> Variant | Cause | None:
        """The recording, or why the function cannot be replayed. None if the next recording may do better."""
        inputs, history, names = self.inputs, self.history, self.inputs.watch.names
        if inputs.given_up:
            return inputs.hazard
        if inputs.watch.disturbed:
            return Cause("it starts a debugger or a tracer")
        after = Survey(self.function, names, history.loose)
        for root, label in inputs.roots:
            after.explore(root, label)
        # The state was taken in by the names of earlier calls, which must have covered this one.
        surveyed = history.names.covers(names) and after.places.keys() <= inputs.survey.places.keys()
        change = inputs.first_change() or (Cause("it changes the grad mode") if thread_mode() != self.mode else None)
        history.names.add(names)
        history.places = after.places | inputs.survey.places
        if hazard := inputs.hazard or after.hazard():
            return hazard
        history.safe_lines.update(names.lines)
        if change or not surveyed or inputs.lost_lives:
            history.unsettled += 1
            cause = names.located([change or Cause("it runs new code on every call")])
            return cause if history.unsettled > SETTLING else None
        if inputs.cause is None:
            variant = ReplayWriter(name, self.outputs, workshop).write(after, self.mode)
        return inputs.cause or variant
