"""The explorer: a computation as one offline page, put together from the files beside this one.

The browser lays nothing out. `views.py` makes a small diagram for the inside of each call and each turn of a loop,
`layout.py` has Graphviz place the boxes, `story.py` lists the steps, and `arrays.py` packs the numbers.
"""

from __future__ import annotations

import html
import json
import os
from importlib import resources
from pathlib import Path
from string import Template

from ..chain import Chain
from ..picture import RendererMissing
from .arrays import Catalogue
from .story import story_of
from .views import Views

FILES = ("page.html", "page.css", "tensors.js", "camera.js", "page.js")
MOST_STEPS = 10_000


class Explorer:
    """A page to open modules, step through both passes and inspect tensors. A notebook shows it inline."""

    def __init__(self, chain: Chain, direction: str | None = None) -> None:
        self._chain, self._direction = chain, direction

    def html(self) -> str:
        """The page, in one piece that needs no network."""
        chain = self._chain
        if (count := max(len(chain.steps), len(chain.outlined.statements))) > MOST_STEPS:
            raise ValueError(
                f"{count:,} steps are too many for a page (the limit is {MOST_STEPS:,}). "
                "Iterate over them, save them as .txt, or draw a picture"
            )
        catalogue = Catalogue(chain)
        views = Views(chain.outlined, chain.names, catalogue)
        data = {"frames": story_of(chain, views, catalogue), "notes": chain.trace.notes}
        data |= views.data(self._direction or "TB") | catalogue.data()
        markup, style, *scripts = (resources.files(__name__).joinpath(name).read_text("utf-8") for name in FILES)
        packed = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")  # no name can end it
        return Template(markup).substitute(style=style, script="\n".join(scripts), data=packed)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the page."""
        Path(path).write_text(self.html(), encoding="utf-8")
        return Path(path)

    def _repr_html_(self) -> str | None:
        """In a frame of its own, the page's styles and keys leave the notebook's alone."""
        try:
            page = html.escape(self.html())
        except (RendererMissing, ValueError):
            return None  # the notebook shows the text
        style = "width:100%;height:680px;border:0"
        return f'<iframe title="Explorer" srcdoc="{page}" sandbox="allow-scripts" style="{style}"></iframe>'
