"""MkDocs hooks. They fill in the API reference, and add a page for each file outside docs/ that a page links to."""

import os
from pathlib import Path

import reference
from links import DOCS, LINK, ROOT, line_of
from mkdocs.structure.files import File
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import TextLexer, find_lexer_class_for_filename


def on_files(files, config):
    linked = set()
    for file in files.documentation_pages():
        file.content_string = _relinked(reference.expand(file.content_string), (DOCS / file.src_uri).parent, linked)
    for path in sorted(linked):
        files.append(File.generated(config, _page_of(path), content=_listing(path)))
    return files


def _page_of(path):
    return f"source/{path.relative_to(ROOT).as_posix().lstrip('.')}.md"


def _relinked(markdown, folder, linked):
    def relink(link):
        if not link["target"]:
            return link[0]
        path = (folder / link["target"]).resolve()
        if path.is_relative_to(DOCS) or not path.is_file():  # MkDocs checks these
            return link[0]
        linked.add(path)
        target = Path(os.path.relpath(DOCS / _page_of(path), folder)).as_posix()
        anchor = f"#L-{line_of(link['name'], path)}" if link["name"] else ""
        return f"[{link['text']}]({target}{anchor})"

    return LINK.sub(relink, markdown)


def _listing(path):
    lexer = find_lexer_class_for_filename(path.name) or TextLexer
    formatter = HtmlFormatter(cssclass="highlight source", linespans="L", wrapcode=True)
    code = highlight(path.read_text(encoding="utf-8"), lexer(stripnl=False), formatter)
    settings = "---\nhide: [navigation, toc, footer]\nsearch: {exclude: true}\n---"
    return f"{settings}\n\n# `{path.relative_to(ROOT).as_posix()}`\n\n{code}"
