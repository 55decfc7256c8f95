"""A picture: DOT, and the ways to save and show it."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

FORMATS = ("svg", "png", "pdf")
MOST_BOXES = 2000


class RendererMissing(RuntimeError):
    """There is no Graphviz to lay a picture out. Saving it as .dot still works."""


class Picture:
    """A drawing. `.source` is its DOT, `str()` its text, and a notebook shows it inline."""

    def __init__(self, source: str, text: str, boxes: int = 0, engine: str = "dot") -> None:
        self.source, self._text, self._boxes, self._engine = source, text, boxes, engine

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
        if shutil.which("dot"):
            import graphviz

            return bytes(graphviz.pipe(self._engine, format, source.encode()))
        try:
            import pygraphviz
        except ImportError as error:
            raise RendererMissing(
                "drawing needs Graphviz: run `pip install pygraphviz`, or install your system's graphviz package "
                f"({error})"
            ) from None
        return bytes(pygraphviz.AGraph(string=source).draw(format=format, prog=self._engine))

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the picture as .svg, .png, .pdf or .dot, by the file's extension."""
        path = Path(path)
        format = path.suffix[1:].lower()
        if format not in (*FORMATS, "dot", "gv"):
            raise ValueError(f"cannot tell the format of {str(path)!r}; end the name in .svg, .png, .pdf or .dot")
        contents = self.render(format) if format in FORMATS else self.source.encode()
        path.write_bytes(contents)
        return path

    def __str__(self) -> str:
        return self._text

    __repr__ = __str__

    def _repr_svg_(self) -> str | None:
        try:
            return self.render("svg").decode()
        except (RendererMissing, ValueError):
            return None  # the notebook shows the text
