"""A Sphinx extension: autodoc's entries for the public names, with their arguments, examples and source links."""

import re

import meanings
import names
import sources
from links import DOCS
from myst_parser.parsers.sphinx_ import MystParser
from sphinx.util.docutils import SphinxDirective, new_document


class Markdown(SphinxDirective):
    """Docstrings are in Markdown, and autodoc expects reStructuredText."""

    has_content = True

    def run(self):
        document = new_document(self.get_source_info()[0], self.state.document.settings)
        MystParser().parse("\n".join(self.content), document)
        return document.children


def add_entries(app, docname, source):
    def section(heading):
        lines = [line for name in names.entries(heading[1].lstrip(".")) for line in _directives(name)]
        return "\n".join([heading[0], "", "```{eval-rst}", *lines, "```"])

    if docname.startswith("api/"):
        source[0] = names.HEADING.sub(section, source[0])
        for data in (meanings.GLOSSARY, meanings.EXAMPLES, *names.SOURCES):
            app.env.note_dependency(data)


def _directives(name):
    module, _, key = f"{names.PACKAGE}.{name}".rpartition(".")
    yield from (f".. currentmodule:: {module}", f".. auto{names.kind(name)}:: {key}", "")
    for member in names.members(name):
        yield from (f"   .. auto{names.kind(member)}:: {member.rpartition('.')[2]}", "")


def _below_package(path):
    return path.removeprefix(f"{names.PACKAGE}.")


def plain_signature(app, kind, path, *rest):
    signature = names.signature(_below_package(path))
    if signature is not None:
        return re.sub(r"<(?:function |class ')?([\w.]+)[^>]*>", r"\1", str(signature)), None
    return None


def describe(app, kind, path, member, options, lines):
    name = _below_package(path)
    arguments = [f"- {label}: {meaning}" for label, meaning in meanings.listed(name)]
    formula, example = meanings.examples().get(name, ("", ""))
    text = "\n\n".join([meanings.description(name), formula, "\n".join(arguments), example]).strip()
    lines[:] = [".. markdown::", "", *(f"   {line}" for line in text.splitlines()), ""] if text else []


def source_link(domain, entry):
    path, line = names.definition(_below_package(f"{entry['module']}.{entry['fullname']}"))
    return sources.address(path, line, DOCS / "api")


def setup(app):
    app.config.linkcode_resolve = source_link
    app.add_directive("markdown", Markdown)
    app.connect("source-read", add_entries)
    app.connect("autodoc-process-signature", plain_signature)
    app.connect("autodoc-process-docstring", describe)
    return {"parallel_read_safe": True}
