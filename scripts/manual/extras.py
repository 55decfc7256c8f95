"""A Sphinx extension: the sidebar, formulas that need no script, and the course's notebooks and explorers."""

import contextlib
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from docutils import nodes
from latex2mathml.converter import convert
from links import DOCS, ROOT
from pages import save_notebook

CHAPTERS = sorted((DOCS / "course").glob("0*.md"))


def add_contents(app, docname, source):
    if docname == "index":
        for caption, pages in app.config.contents.items():
            lines = ["", "```{toctree}", ":hidden:", ":glob:", f":caption: {caption}", *pages.split(), "```", ""]
            source[0] += "\n".join(lines)


def inline_formula(writer, node):
    writer.body.append(convert(node.astext()))
    raise nodes.SkipNode


def block_formula(writer, node):
    writer.body.append(f'<div class="math">{convert(node.astext(), display="block")}</div>')
    raise nodes.SkipNode


def offer_notebook(app, docname, source):
    page = DOCS / f"{docname}.md"
    if page in CHAPTERS:
        link = f'<p><a href="{page.stem}.ipynb" download>This chapter as a notebook</a></p>'
        source[0] = source[0].replace("\n", f"\n\n{link}\n", 1)


def save_notebooks(app, error):
    for chapter in CHAPTERS if error is None else ():
        (app.outdir / "course" / f"{chapter.stem}.ipynb").unlink(missing_ok=True)
        with contextlib.redirect_stdout(None):
            save_notebook(chapter, app.outdir / "course")


def save_explorers(app, error):
    """Run the chapters that link to explorers, each in a process of its own."""

    def run(chapter):
        command = [sys.executable, ROOT / "scripts/manual/pages.py", "--live", app.outdir / "course", chapter]
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)

    if error is None and app.config.explorers:
        chapters = [page for page in CHAPTERS if 'href="live/' in page.read_text("utf-8")]
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(run, chapters))


def setup(app):
    app.add_config_value("contents", {}, "env")
    app.add_config_value("explorers", True, "")  # `-D explorers=0` saves their time
    app.add_html_math_renderer("mathml", (inline_formula, None), (block_formula, None))
    app.connect("source-read", add_contents)
    app.connect("source-read", offer_notebook)
    app.connect("build-finished", save_notebooks)
    app.connect("build-finished", save_explorers)
    return {"parallel_read_safe": True}
