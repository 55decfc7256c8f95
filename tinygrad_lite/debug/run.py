"""`watch`: what the user holds of a watched training loop."""

from __future__ import annotations

import html
import os
import sys
import time
from pathlib import Path
from typing import Any, Self, SupportsFloat

from ..nn import Module
from .curves import Curve, is_validation
from .examiner import Examiner
from .listener import listeners, users_line
from .page import page_of
from .replays import CompiledWatcher
from .report import Report
from .scene import Cast, Optimizers

SHOWING = 0.02  # the share of the time that may go on drawing in a notebook


class Run:
    """A watched training loop. `watch` makes one."""

    def __init__(self, model: Module | None, optimizer: Optimizers) -> None:
        self._examiner = Examiner(Cast(model, optimizer))
        self._watcher, self._open = CompiledWatcher(self._examiner, self._refresh), False
        self._display: Any = None  # IPython's handle on the live page
        self._next_showing = 0.0

    def __enter__(self) -> Self:
        if self._open:
            raise RuntimeError("this run is being watched already; leave its `with` block first")
        self._watcher.__enter__()
        self._open = True
        ipython = sys.modules.get("IPython")
        if ipython is not None and hasattr(ipython.get_ipython(), "kernel"):
            from IPython.display import display

            self._display, self._next_showing = display(self, display_id=True), time.monotonic() + 2
        return self

    def __exit__(self, *error: object) -> None:
        self._watcher.__exit__()
        self._open = False
        self._next_showing = 0
        self._refresh()
        self._display = None

    def _refresh(self) -> None:
        """Draw the notebook's page again, unless that was done only a moment ago."""
        if self._display is not None and (start := time.monotonic()) >= self._next_showing:
            self._next_showing = float("inf")
            self._display.update(self)
            self._next_showing = start + max((time.monotonic() - start) / SHOWING, 2)

    def log(self, **values: SupportsFloat) -> None:
        """Add numbers to the curves of these names. A name with `val` or `test` in it is a validation score."""
        examiner, numbers = self._examiner, {name: _as_number(name, value) for name, value in values.items()}
        for name, number in numbers.items():
            if name not in examiner.logged:
                examiner.logged[name] = Curve(users_line())
            examiner.logged[name].add(examiner.steps, number)
        if any(map(is_validation, numbers)):
            examiner.modes.validated(examiner.steps)
        self._refresh()

    @property
    def steps(self) -> int:
        """How many backward passes there have been."""
        return self._examiner.steps

    @property
    def findings(self) -> list[Report]:
        """What is wrong so far, each cause before its symptoms. It is empty if all is well."""
        if self._open:
            self._watcher.catch_up()
        return self._examiner.findings(ended=not self._open)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the findings and the curves as one offline .html page, or the findings alone as .txt."""
        path = Path(path)
        if path.suffix.lower() not in (".html", ".htm", ".txt"):
            raise ValueError(f"cannot tell the format of {str(path)!r}; end the name in .html or .txt")
        text = f"{self}\n" if path.suffix.lower() == ".txt" else page_of(self._examiner, self.findings)
        path.write_text(text, encoding="utf-8")
        return path

    def __str__(self) -> str:
        if findings := self.findings:
            return "\n\n".join(map(str, findings))
        return f"Nothing looks wrong in {self.steps:,} steps." if self.steps else "No backward pass has been seen."

    __repr__ = __str__

    def _repr_html_(self) -> str:
        page = html.escape(page_of(self._examiner, self.findings))
        return f'<iframe srcdoc="{page}" sandbox="" style="width:100%;height:760px;border:0"></iframe>'


def _as_number(name: str, value: Any) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value + 0)
    except (TypeError, ValueError, RuntimeError):
        what = f"shape {value.shape}; take its .mean()" if hasattr(value, "shape") else f"a {type(value).__name__}"
        raise TypeError(f"log takes one number for each name, but {name} is {what}") from None


def watch(model: Module | None = None, optimizer: Optimizers = None) -> Run:
    """`with watch(model, optimizer) as run:` around a training loop, eager or compiled. It changes no result.

    Without `model`, it watches all that the backward passes go through.
    """
    return Run(model, optimizer)


def watching() -> Run | None:
    """The innermost run that is being watched on this thread."""
    watchers = [listener for listener in listeners() if isinstance(listener, CompiledWatcher)]
    return watchers[0].after_sample.__self__ if watchers else None  # type: ignore[attr-defined]
