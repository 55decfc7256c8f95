"""`steps`: the backward pass, one application of the chain rule at a time."""

from __future__ import annotations

import os
from pathlib import Path

from ..nn import Module
from ..recording.subjects import Subject, trace_of
from ..recording.trace import EntryRole, Trace
from .chain import Chain, Step
from .console import printable
from .diagram import Diagram, Outlined
from .drawing import check_depth, picture_of
from .figures import in_a_line
from .fold import to_fit
from .opening import open_ops
from .page import Explorer
from .picture import FORMATS
from .statements import line_of


class Steps(list[Step]):
    """The steps of a backward pass. It prints as text, and saves and shows in a notebook as the explorer."""

    def __init__(self, trace: Trace, open_library: bool = False) -> None:
        if not trace.losses:
            raise RuntimeError(
                "steps: the loss does not require a gradient, so there is no backward pass. Make an input with "
                "requires_grad=True; tinygrad_lite.debug.explain_grad finds a stray .detach() or no_grad()"
            )
        self._chain = Chain(Outlined(trace, open_library))
        super().__init__(self._chain.steps)

    def _text(self) -> str:
        outlined, trace, names = self._chain.outlined, self._chain.trace, self._chain.names
        heads = {*outlined.readers, *[line.head for line in outlined.statements]}
        shown = [value for value in trace.values if value in heads and value.role is not EntryRole.EVENT]
        lines = [(names[x] if x.op is None else line_of(outlined.statement_of[x], names), x) for x in shown]
        width = min(max(len(line) for line, _ in lines), 60)
        forward = [f"    {line:{width}}  {'=' if x.op is None else '→'} {in_a_line(x.data)}" for line, x in lines]
        backward = [f"{number}. {step.text()}" for number, step in enumerate(self, 1)]
        return "\n\n".join(["\n".join(["Forward", *forward]), self._chain.opening(), *backward, *trace.notes])

    def __str__(self) -> str:
        return printable(self._text())

    __repr__ = __str__

    @property
    def latex(self) -> str:
        """Every step's formula, for math mode."""
        return "\\begin{gathered}" + " \\\\[1ex] ".join(step.latex for step in self) + "\\end{gathered}"

    def explorer(self) -> Explorer:
        return Explorer(self._chain)

    def html(self) -> str:
        """The explorer, as one page that needs no network."""
        return self.explorer().html()

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the explorer (.html), the text (.txt), the formulas (.tex) or the picture (.svg, .png, .pdf, .dot)."""
        path = Path(path)
        format = path.suffix[1:].lower()
        if format in (*FORMATS, "dot", "gv"):
            outlined = self._chain.outlined
            return picture_of(Diagram(outlined, to_fit(outlined.root), names=self._chain.names)).save(path)
        if format in ("html", "htm"):
            return self.explorer().save(path)
        if format not in ("txt", "tex"):
            raise ValueError(f"cannot tell the format of {path.name!r}; use .html, .txt, .tex, .svg, .png, .pdf, .dot")
        contents = self._text() + "\n" if format == "txt" else "".join(f"\\[ {step.latex} \\]\n" for step in self)
        path.write_text(contents, encoding="utf-8", errors="backslashreplace")
        return path

    def _repr_html_(self) -> str | None:
        return self.explorer()._repr_html_()


def steps(loss: Subject, *, model: Module | None = None, depth: int | None = None) -> Steps:
    """The backward pass from a loss, or from a function with no arguments that returns one. Nothing changes.

    There is one step for each input of a layer or a function. `depth=1` goes into those, to the ops that define them,
    and each further level into the ops that define these.
    """
    check_depth(depth)

    def go_in(trace: Trace) -> None:
        for _ in range(depth or 0):
            if not open_ops(trace):
                break

    return Steps(trace_of(loss, model, parts=True, prepare=go_in), open_library=bool(depth))
