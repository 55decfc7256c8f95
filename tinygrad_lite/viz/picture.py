"""A picture: DOT, and the ways to save and show it."""

from __future__ import annotations

import os
import re
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .console import printable

if TYPE_CHECKING:
    from .page import Explorer

FORMATS = ("svg", "png", "pdf")
MOST_BOXES = 2000
_LOADING_FONTS = threading.Lock()


class RendererMissing(RuntimeError):
    """There is no Graphviz to lay a picture out. Saving it as .dot still works."""


@cache
def _load_fonts(pygraphviz: Any) -> None:
    """The wheel's old Fontconfig complains, once, of newer syntax in the system's files. All else is passed on."""
    with _LOADING_FONTS, tempfile.TemporaryFile() as said, open(os.dup(2), "wb") as stderr:
        os.dup2(said.fileno(), 2)
        try:
            pygraphviz.AGraph(string="digraph { a }").draw(format="png", prog="dot")
        finally:
            os.dup2(stderr.fileno(), 2)
            said.seek(0)
            stderr.writelines(line for line in said if not re.match(rb'Fontconfig \w+: (".*", )?line \d+', line))


def run_graphviz(sources: list[str], format: str, engine: str = "dot") -> bytes:
    """Lay out graphs, and give what Graphviz writes for one after the other."""
    if shutil.which("dot"):
        import graphviz

        return bytes(graphviz.pipe(engine, format, "".join(sources).encode(), quiet=True))
    try:
        import pygraphviz
    except ImportError as error:
        raise RendererMissing(
            f"drawing needs Graphviz: run `pip install pygraphviz`, or install your system's graphviz package ({error})"
        ) from None
    if sys.platform == "linux":
        _load_fonts(pygraphviz)
    return b"".join(pygraphviz.AGraph(string=source).draw(format=format, prog=engine) for source in sources)


class Picture:
    """A drawing. `.source` is its DOT, `str()` its text, and a notebook shows it inline."""

    def __init__(
        self,
        source: str | Callable[[], str],
        text: str | Callable[[], str],
        boxes: int = 0,
        engine: str = "dot",
        explorer: Callable[[], Explorer] | None = None,
    ) -> None:
        self._source, self._text, self._boxes, self._engine, self._explorer = source, text, boxes, engine, explorer

    @cached_property
    def source(self) -> str:
        """The DOT."""
        return self._source if isinstance(self._source, str) else self._source()

    def explorer(self) -> Explorer:
        """The same computation as a page to click through. A notebook shows it inline."""
        if self._explorer is None:
            raise ValueError("this picture has no explorer; save it as .svg, .png, .pdf or .dot")
        return self._explorer()

    def render(self, format: str = "svg") -> bytes:
        """The picture as the contents of an "svg", "png" or "pdf" file."""
        if format not in FORMATS:
            raise ValueError(f"cannot render {format!r}; the formats are {', '.join(FORMATS)}")
        if self._boxes > MOST_BOXES:
            raise ValueError(
                f"{self._boxes:,} boxes are too many to lay out (the limit is {MOST_BOXES:,}). "
                "Use a smaller depth, or save the picture as .dot"
            )
        # Twice the usual resolution keeps a PNG's small print sharp.
        source = self.source.replace("{", "{ dpi=144", 1) if format == "png" else self.source
        return run_graphviz([source], format, self._engine)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the picture as .svg, .png, .pdf or .dot, or its explorer as .html, by the file's extension."""
        path = Path(path)
        format = path.suffix[1:].lower()
        if format in ("html", "htm"):
            return self.explorer().save(path)
        if format not in (*FORMATS, "dot", "gv"):
            raise ValueError(f"cannot tell the format of {path.name!r}; use .svg, .png, .pdf, .dot or .html")
        contents = self.render(format) if format in FORMATS else self.source.encode()
        path.write_bytes(contents)
        return path

    def __str__(self) -> str:
        return printable(self._text if isinstance(self._text, str) else self._text())

    __repr__ = __str__

    def _repr_svg_(self) -> str | None:
        try:
            return self.render("svg").decode()
        except (RendererMissing, ValueError):
            return None  # the notebook shows the text
