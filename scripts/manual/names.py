"""What is public: the names in the reference, their members and their arguments.

It reads the live objects. Many functions and most of Tensor's methods are made by factories, and tools that read the
source text do not see them.
"""

import enum
import functools
import importlib
import inspect
import re
import sys
from pathlib import Path

from links import DOCS, ROOT, definitions

PACKAGE = "tinygrad_lite"
SOURCES = sorted((ROOT / PACKAGE).rglob("*.py"))
# In a page of docs/api, this heading and its paragraph, if it has one, are followed by the module's entries.
HEADING = re.compile(r"^## `tl((?:\.\w+)*)`$(?:\n\n\w.*(?:\n.+)*)?", re.MULTILINE)
PROPERTIES = (property, functools.cached_property)
HELPERS = {"channels_first", "own_parameter", "pair", "scaled", "size_of"}  # shared between files, but not for users


@functools.cache
def find(name):
    """The object with this name below the package: `optim.Adam`."""
    owner, _, key = name.rpartition(".")
    if name and hasattr(find(owner), key):  # first, since `debug.check` is a function and also a file
        return getattr(find(owner), key)
    return importlib.import_module(f"{PACKAGE}.{name}".rstrip("."))


def entries(name):
    """The names that the section on a module or a class lists."""
    module = find(name)
    if inspect.isclass(module):
        return [name]
    listed = getattr(module, "__all__", None) or [
        key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__
    ]
    names = [f"{name}.{key}".lstrip(".") for key in sorted(set(listed) - HELPERS, key=lambda key: (key.lower(), key))]
    return [each for each in names if "._" not in each and each != "Tensor" and _is_ours(find(each))]


def _is_ours(value):
    return callable(value) and getattr(value, "__module__", "").startswith(PACKAGE)


@functools.cache
def members(name):
    """A class's methods and properties, with those of its bases that have no entry."""
    cls = find(name)
    if not inspect.isclass(cls):
        return []
    listed = {find(each) for each in sections_entries()} - {cls}
    elsewhere = {base for each in cls.__mro__ if each in listed for base in each.__mro__}
    owners = [base for base in cls.__mro__ if base not in elsewhere and _is_ours(base)]
    keys = {key for owner in owners for key in vars(owner) if not key.startswith("_")}
    return [f"{name}.{key}" for key in sorted(keys) if _is_worth_listing(cls, key)]


def _is_worth_listing(cls, key):
    value = getattr(cls, key)
    if isinstance(value, PROPERTIES):
        return bool(value.__doc__)
    if not inspect.isroutine(value):
        return False
    takes_several = key == "forward" and len(inspect.signature(value).parameters) > 2  # one input needs no saying
    return bool(value.__doc__) or takes_several


@functools.cache
def sections_entries():
    pages = sorted((DOCS / "api").glob("*.md"))
    sections = [name for page in pages for name in HEADING.findall(page.read_text(encoding="utf-8"))]
    return [name for section in sections for name in entries(section.lstrip("."))]


def everything():
    return [each for name in sections_entries() for each in (name, *members(name))]


def is_method(name):
    return inspect.isclass(find(name.rpartition(".")[0]))


def kind(name):
    if isinstance(find(name), PROPERTIES):
        return "property"
    return "class" if inspect.isclass(find(name)) else "method" if is_method(name) else "function"


@functools.cache
def signature(name):
    """As a caller writes it: without `self` or annotations. None for a property or an exception."""
    if isinstance(find(name), enum.EnumType):
        return inspect.Signature()
    try:
        parameters = list(inspect.signature(find(name)).parameters.values())
    except (TypeError, ValueError):
        return None
    owner, _, key = name.rpartition(".")
    if is_method(name) and not isinstance(inspect.getattr_static(find(owner), key), staticmethod | classmethod):
        parameters = parameters[1:] if parameters[0].kind != parameters[0].VAR_POSITIONAL else parameters
    return inspect.Signature([each.replace(annotation=each.empty) for each in parameters if each.name[0] != "_"])


def arguments(name):
    """Their names, with the stars."""
    return [str(each).partition("=")[0] for each in (signature(name) or inspect.Signature()).parameters.values()]


def docstring(name):
    """Its own: a method such as `forward` must not borrow its base class's."""
    return inspect.cleandoc(find(name).__doc__ or "")


def definition(name):
    """The file and the line to read about it. For what a factory made, that is where the factory was called."""
    value = find(name)
    if id(value) in _top_level():
        return _top_level()[id(value)]
    code = getattr(inspect.unwrap(getattr(value, "fget", None) or getattr(value, "func", value)), "__code__", None)
    if code and Path(code.co_filename) in SOURCES:
        return Path(code.co_filename), code.co_firstlineno
    return definition(name.rpartition(".")[0]) if is_method(name) else (Path(inspect.getfile(value)), 1)


@functools.cache
def _top_level():
    """Where each object is made, by its id. A definition wins over a second name for it."""
    sections_entries()  # imports the modules
    modules = [vars(module) for key, module in sorted(sys.modules.items()) if key.startswith(PACKAGE)]
    found = [
        (getattr(module[key], "__name__", None) == key, not is_alias, id(module[key]), Path(module["__file__"]), line)
        for module in modules
        if Path(module.get("__file__", "")) in SOURCES
        for key, line, is_alias in definitions(Path(module["__file__"]))
        if key in module
    ]
    return {made: (path, line) for _, _, made, path, line in sorted(found, key=lambda each: (each[1], each[0]))}
