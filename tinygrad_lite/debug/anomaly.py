"""PyTorch's anomaly detection: a backward pass that meets a NaN raises, here with `explain_nan`'s diagnosis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ..engine.graph import Node
from .listener import Backward, Call, Lines, Listener, listeners, save_graph, trace_of_saved
from .nan import nan_of
from .scene import Cast, Scene


class Detector(Listener):
    def __init__(self, check_nan: bool) -> None:
        self.check_nan, self.lines = check_nan, Lines()

    def backward(self, roots: Sequence[Node], run: Backward) -> None:
        saved = save_graph(roots)
        found = self.pass_backward(roots, run)
        if self.check_nan and any(np.isnan(grad._data).any() for grad in found.values()):
            trace = trace_of_saved(roots, saved)
            self.lines.give_to(trace)
            report = nan_of(Scene(trace, Cast(None, None), {}), found=True)
            raise RuntimeError(f"backward() returned nan values. {report}")

    def compiled(self, compiled: Any, run: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return compiled.__wrapped__(*args, **kwargs)  # a replay has no ops to blame


def _detector() -> Detector | None:
    return next((listener for listener in listeners() if isinstance(listener, Detector)), None)


def is_anomaly_enabled() -> bool:
    """Whether anomaly detection is on in this thread."""
    return _detector() is not None


def _switch(mode: bool, check_nan: bool) -> tuple[bool, bool]:
    """Returns the settings that it replaces."""
    old = _detector()
    if old is not None:
        old.lines.note(False)
        old.__exit__()
    if mode:
        Detector(check_nan).__enter__().lines.note(True)
    return old is not None, old is None or old.check_nan


class detect_anomaly:
    """In this `with` block, a `backward()` that gives a NaN gradient raises an error that names the op and the line."""

    def __init__(self, check_nan: bool = True) -> None:
        self.check_nan, self.before = check_nan, (False, True)

    def __enter__(self) -> Self:
        self.before = _switch(True, self.check_nan)
        return self

    def __exit__(self, *error: object) -> None:
        _switch(*self.before)


class set_detect_anomaly(detect_anomaly):
    """Like `detect_anomaly`, but a plain call takes effect too."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self.before = _switch(mode, check_nan)

    def __enter__(self) -> Self:
        return self
