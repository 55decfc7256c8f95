"""The API reference: a line `::: tinygrad_lite.nn` in a page becomes that module's signatures and docstrings.

It reads the live objects. Many functions and most of Tensor's methods are made by factories, and tools that read the
source text do not see them.
"""

import inspect
import pkgutil
import re
import textwrap
from pathlib import Path

from links import ROOT

from tinygrad_lite import Tensor

DIRECTIVE = re.compile(r"^::: (\S+)$", re.MULTILINE)
WIDTH = 80


def expand(markdown):
    return DIRECTIVE.sub(lambda line: "\n\n".join(_section(line[1])), markdown)


def public_names(module):
    """`__all__`, or else the functions and classes that the module defines or, like a package, gathers."""
    if hasattr(module, "__all__"):
        return module.__all__
    gathers = hasattr(module, "__path__") or module.__name__ == "tinygrad_lite.nn.functional"
    home = "tinygrad_lite" if gathers else module.__name__
    return [
        name
        for name, member in vars(module).items()
        if not name.startswith("_") and callable(member) and getattr(member, "__module__", "").startswith(home)
    ]


def _section(path):
    subject = pkgutil.resolve_name(path)
    if inspect.ismodule(subject):
        for name in sorted(public_names(subject), key=str.lower):
            member = getattr(subject, name)
            if callable(member) and member is not Tensor:  # it has its own page
                yield from _entry(f"{path}.{name}", member, 3)
    else:
        yield from _entry(path, subject, 2 if subject is Tensor else 3)


def _entry(path, member, level, method=False):
    name = path.rpartition(".")[2]
    yield f"{'#' * level} `{name}` {{#{path}}}"
    if callable(member):
        called = name if method else path.replace("tinygrad_lite.nn.functional", "F").replace("tinygrad_lite", "tl")
        yield f"```py\n{_signature(called, member)}\n```"
    # A method without a docstring, such as `forward`, must not borrow its base class's.
    yield f"{inspect.cleandoc(member.__doc__ or '')} {_source_link(member)}"
    if inspect.isclass(member):
        for attribute, value in _members(member):
            yield from _entry(f"{path}.{attribute}", value, level + 1, method=True)


def _members(cls):
    """Its own public methods and properties, and those of private base classes, which have no entry."""
    owners = [base for base in cls.__mro__ if base is cls or base.__name__.startswith("_")]
    for name in sorted({name for owner in owners for name in vars(owner) if not name.startswith("_")}):
        value = getattr(cls, name)
        wanted = value.__doc__ or name == "forward"
        if (inspect.isroutine(value) and wanted) or isinstance(value, property):
            yield name, value


def _signature(name, function):
    """As a caller writes it: without `self` or annotations."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # an exception class
        return name
    parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    return name + _wrapped(str(inspect.Signature(parameters)), WIDTH - len(name))


def _wrapped(arguments, room):
    arguments = re.sub(r"<(?:function|class) '?([\w.]+)[^>]*>", r"\1", arguments)
    if len(arguments) <= room:
        return arguments
    return "(\n" + textwrap.fill(arguments[1:-1], WIDTH, initial_indent="    ", subsequent_indent="    ") + "\n)"


def _source_link(member):
    member = inspect.unwrap(member.fget if isinstance(member, property) else member)
    # What a factory made would lead to the factory, which says nothing about this function.
    if inspect.isfunction(member) and "<locals>" not in member.__code__.co_qualname:
        name, file = member.__code__.co_qualname, Path(member.__code__.co_filename)
    elif inspect.isclass(member) and hasattr(inspect.getmodule(member), member.__qualname__):
        name, file = member.__qualname__, Path(inspect.getfile(member))
    else:
        return ""
    if not file.is_relative_to(ROOT / "tinygrad_lite") or "<" in name:
        return ""
    return f"\n\n<small>[`{name}` in `{file.name}`](../../{file.relative_to(ROOT).as_posix()})</small>"
