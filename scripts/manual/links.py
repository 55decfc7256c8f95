"""Links from a page into the source. A link whose text is "`Walk.visit` in `backward.py`" leads to that definition."""

import ast
import functools
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"

# Code comes first, so that `f[i](x)` is not taken for a link.
LINK = re.compile(
    r"^```.*?^```$|`[^`\n]*`|\[(?P<text>(?:`(?P<name>[\w.]+)` in )?[^\]]*)\]\((?P<target>[^)#:\s]+)[^):\s]*\)",
    re.MULTILINE | re.DOTALL,
)

_parsed = functools.cache(ast.parse)


def line_of(name, path):
    """The line where a function, a class, a method or a constant is defined."""
    node = _parsed(path.read_text(encoding="utf-8"))
    for part in name.split("."):
        node = next((child for child in node.body if part in _names_made_by(child)), None)
        if node is None:
            raise LookupError(f"{path.relative_to(ROOT)} does not define {name}")
    return node.lineno


def definitions(path):
    """Each name at the top level of a file, its line, and whether it is only a second name for something."""
    for statement in _parsed(path.read_text(encoding="utf-8")).body:
        for name in _names_made_by(statement):
            yield name, statement.lineno, isinstance(getattr(statement, "value", None), ast.Name | ast.Attribute)


def _names_made_by(statement):
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.AnnAssign(target=ast.Name(id=name)):
            return [name]
        case ast.Assign(targets=targets):
            return [node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)]
    return []
