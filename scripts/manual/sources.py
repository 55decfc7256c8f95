"""A Sphinx extension: a page for each file outside docs/ that a page or an entry links to."""

import os
import re
from pathlib import Path

from docutils import nodes
from links import DOCS, LINK, ROOT, line_of
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import TextLexer, find_lexer_class_for_filename
from sphinx.util import logging

SOURCE_PAGE = re.compile(r"(?:\.\./)*source/(?P<path>[^#]+)\.html")


def address(path, line, folder):
    """From a page in `folder` to the file's page. A leading dot, which servers hide, becomes an underscore."""
    page = DOCS / "source" / re.sub(r"^\.", "_", path.relative_to(ROOT).as_posix())
    return Path(os.path.relpath(page, folder)).as_posix() + ".html" + (f"#L-{line}" if line else "")


def relink(app, docname, source):
    folder = (DOCS / docname).parent

    def to_page(link):
        path = (folder / (link["target"] or ".")).resolve()
        if (path.is_relative_to(DOCS) and path.suffix in (".md", ".png", ".svg")) or not path.is_file():
            return link[0]  # Sphinx checks these
        try:
            line = link["name"] and line_of(link["name"], path)
        except LookupError as error:
            logging.getLogger(__name__).warning(str(error), location=docname)
            line = None
        return f"[{link['text']}]({address(path, line, folder)}){{.external}}"

    source[0] = LINK.sub(to_page, source[0])


def pages(app):
    links = [link for name in app.env.found_docs for link in app.env.get_doctree(name).findall(nodes.reference)]
    for name in sorted({found["path"] for link in links if (found := SOURCE_PAGE.match(link.get("refuri", "")))}):
        path = re.sub(r"^_", ".", name)
        lexer = find_lexer_class_for_filename(path) or TextLexer
        formatter = HtmlFormatter(cssclass="highlight source", linespans="L")
        code = highlight((ROOT / path).read_text(encoding="utf-8"), lexer(stripnl=False), formatter)
        yield f"source/{name}", {"title": path, "body": f"<h2>{path}</h2>{code}"}, "page.html"


def setup(app):
    app.connect("source-read", relink)
    app.connect("html-collect-pages", pages)
    return {"parallel_read_safe": True}
