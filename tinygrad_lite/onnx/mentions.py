"""The numbers that a model mentions or works out. If it singles out a batch size, that is very likely one of them."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import sys
import textwrap
import types
from collections.abc import Callable, Iterator
from typing import Any

from ..nn import Module
from ..recording.calls import resume
from ..recording.places import PACKAGE, wrapped_by
from ..recording.restore import variables_of

LIBRARIES = {PACKAGE, "numpy", *sys.stdlib_module_names}
LONGEST = 256  # a longer list or dict is data, and no list of sizes


def _is_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in LIBRARIES


def _parts(thing: Any) -> Iterator[Any]:
    """What code can get from `thing` without naming an attribute."""
    if isinstance(thing, types.CodeType):
        yield from thing.co_consts
    elif isinstance(thing, types.FunctionType):
        yield getattr(thing, "__wrapped__", None)
        if not _is_library(thing.__globals__.get("__name__")):
            yield from (thing.__code__, thing.__defaults__, thing.__kwdefaults__, *variables_of(thing).values())
    elif (wrapped := wrapped_by(thing)) is not None:
        yield from wrapped
    elif isinstance(thing, range):
        yield from (thing.start, thing.stop)
    elif isinstance(thing, list | tuple | set | frozenset | dict) and len(thing) <= LONGEST:
        yield from (*thing, *thing.values()) if isinstance(thing, dict) else thing
    elif isinstance(thing, Module):
        yield from thing.children()


def _attributes(thing: Any, names: set[str]) -> Iterator[Any]:
    """Its attributes of these names, with the methods that they override. No code of the user's is run."""
    if isinstance(thing, types.ModuleType) and _is_library(thing.__name__):
        return
    for holder in (thing, *(thing if isinstance(thing, type) else type(thing)).__mro__):
        namespace = getattr(holder, "__dict__", {})
        for name in names.intersection(namespace):
            is_slot = inspect.ismemberdescriptor(namespace[name]) and not isinstance(thing, type)
            yield getattr(thing, name, None) if is_slot else namespace[name]


def mentioned_numbers(*roots: object) -> set[int]:
    """The whole numbers in the code that the roots can run, and in the variables and attributes that it names."""
    found: dict[int, Any] = {}
    names, waiting = {"forward", "__call__"}, list(roots)
    while waiting:
        while waiting:
            if id(thing := waiting.pop()) not in found:
                found[id(thing)] = thing
                names.update(thing.co_names if isinstance(thing, types.CodeType) else ())
                waiting += _parts(thing)
        holders = [thing for thing in found.values() if not isinstance(thing, str | int | float | types.CodeType)]
        waiting = [part for thing in holders for part in _attributes(thing, names) if id(part) not in found]
    return {int(x) for x in found.values() if type(x) is int or (type(x) is float and x.is_integer())}


def computed_numbers(run: Callable[[], object]) -> set[int]:
    """The whole numbers that the user's code works out in `run()`: in variables, results and sides of comparisons."""
    found: set[int] = set()

    def on_event(frame: types.FrameType, event: str, result: Any) -> None:
        if event == "return" and not _is_library(frame.f_globals.get("__name__")):
            values = [result, *frame.f_locals.values()]
            for side in _compared_sums(frame.f_code):
                with contextlib.suppress(Exception):  # its line may not have run
                    values.append(eval(side, frame.f_globals, frame.f_locals))
            found.update(value for value in values if type(value) is int)

    before = sys.getprofile()
    sys.setprofile(on_event)
    try:
        with contextlib.suppress(Exception):
            run()
    finally:
        resume(before)
    return found


@functools.lru_cache(maxsize=256)
def _compared_sums(code: types.CodeType) -> list[types.CodeType]:
    """The arithmetic inside the function's comparisons, such as `2 * self.k`, if it calls nothing but `len`."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(code)))
    except (OSError, SyntaxError):
        return []
    inside = [part for node in ast.walk(tree) if isinstance(node, ast.Compare) for part in ast.walk(node)]
    return [
        compile(ast.Expression(part), code.co_filename, "eval")
        for part in inside
        if isinstance(part, ast.BinOp | ast.Call)
        and all(ast.unparse(call.func) == "len" for call in ast.walk(part) if isinstance(call, ast.Call))
    ]
