"""Watching Python run: which globals and attributes do the lines that execute mention?"""

from __future__ import annotations

import builtins
import dis
import functools
import gc
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from types import CodeType, FrameType
from typing import Any

from ...engine.backward import Walk
from ..record import Cause

PACKAGE = __name__.partition(".")[0]
CORE_PARTS = ("", "engine", "ops", "func", "autograd", "tree", "linalg", "compiler", "compat")
LIBRARY_PARTS = ("nn", "optim", "utils", "distributions")
MOST_EVENTS = 2_000_000  # lines; a function that runs more is a whole program, not a step


class Origin(Enum):
    CORE = auto()  # ops and transforms, NumPy: they read only their arguments
    LIBRARY = auto()  # layers, optimizers, generators: they also read attributes
    TOOL = auto()  # pictures, files: they have effects
    USER = auto()


@functools.cache
def origin(module: str) -> Origin:
    top, _, rest = str(module).partition(".")
    part = rest.partition(".")[0]
    if top == "numpy":
        return Origin.USER if part == "random" else Origin.CORE
    if top != PACKAGE or part == "experiments":
        return Origin.USER
    if rest.startswith("utils.tensorboard"):
        return Origin.TOOL
    if part in LIBRARY_PARTS or rest == "ops.random":
        return Origin.LIBRARY
    return Origin.CORE if part in CORE_PARTS or rest == "runner.standing_in" else Origin.TOOL


def _is_pythons(code: CodeType) -> bool:
    return (
        code.co_filename.startswith(("<frozen", os.path.dirname(os.__file__))) and "-packages" not in code.co_filename
    )


def is_standard(frame: FrameType) -> bool:
    named = str(frame.f_globals.get("__name__")).partition(".")[0] in sys.stdlib_module_names
    return named and frame.f_code.co_filename.startswith(("<", os.path.dirname(os.__file__)))


def users_line() -> tuple[str, int] | None:
    """The file and line of the user's code that is running now."""
    frame: FrameType | None = sys._getframe()
    while frame and (origin(str(frame.f_globals.get("__name__"))) is not Origin.USER or is_standard(frame)):
        frame = frame.f_back
    return None if frame is None else (frame.f_code.co_filename, frame.f_lineno)


@dataclass
class Mentions:
    """What the executed lines mention."""

    globals: dict[tuple[int, str], dict[str, Any]] = field(default_factory=dict)  # to the namespace that holds it
    attributes: set[str] = field(default_factory=set)  # in the user's code
    library: set[str] = field(default_factory=set)  # attributes and built-in functions in nn and optim
    cells: set[str] = field(default_factory=set)  # variables of enclosing functions
    modules: set[str] = field(default_factory=set)  # imported inside a function
    code: set[CodeType] = field(default_factory=set)
    lines: dict[tuple[CodeType, int], None] = field(default_factory=dict)  # of the user's code, as they first ran
    tools: dict[str, Cause] = field(default_factory=dict)  # the modules with effects that it called

    def add(self, other: Mentions) -> None:
        for name, found in vars(self).items():
            found.update(getattr(other, name))

    def covers(self, other: Mentions) -> bool:
        return all(
            set(getattr(other, name)) <= set(getattr(self, name))
            for name in ("globals", "attributes", "library", "cells", "modules")
        ) and (self.differentiates or not other.differentiates)

    def uses_global(self, *names: str) -> bool:
        return any(name in names for _, name in self.globals)

    def evidence_for(self, label: str) -> tuple[int, tuple[str, int] | None]:
        """The line that spells out most of the end of a label such as `numpy.random.rand`, and how many words of it."""
        words, best, found = re.findall(r"\w+", re.sub(r"\[.*?\]", "", label)), 0, None
        for code, number in self.lines:
            text = "." + "".join(f"{name}." for _, name in _by_line(code, code.co_firstlineno).get(number, []))
            while best < len(words) and f".{'.'.join(words[-best - 1 :])}." in text and not _is_pythons(code):
                best, found = best + 1, (code.co_filename, number)
        return best, found

    def located(self, causes: list[Cause]) -> Cause:
        """The cause that the code bears out best, with its line. A name alone may lead to more than the code used."""
        scored = [(*self.evidence_for(cause.label), cause) for cause in causes[:50]]
        _, line, cause = max(scored, key=lambda each: each[0])
        return cause._replace(line=cause.line or line)

    @property
    def differentiates(self) -> bool:
        return Walk.run.__code__ in self.code


@functools.lru_cache(maxsize=1024)
def _by_line(code: CodeType, first_line: int) -> dict[int | None, list[tuple[str, str]]]:
    lines: dict[int | None, list[tuple[str, str]]] = {}
    for instruction in dis.get_instructions(code):
        found = lines.setdefault(instruction.positions and instruction.positions.lineno, [])
        if instruction.opcode in dis.hasname or instruction.opname.endswith("_DEREF"):
            found.append((instruction.opname, instruction.argval))
        elif instruction.opname == "IS_OP":
            found.append(("LOAD_ATTR", "is"))
        elif instruction.opname == "MATCH_CLASS":  # a pattern reads attributes without naming them here
            found.append(("LOAD_ATTR", "getattr"))
        if isinstance(instruction.argval, str) and instruction.argval.startswith(
            "__array"
        ):  # a stand-in for a number has such methods, and shows them
            found.append(("LOAD_GLOBAL", "type"))
    return lines


class Watch:
    def __init__(self, before_line: Callable[[FrameType], None], too_long: Callable[[], None]) -> None:
        """`before_line` is called the first time that each line of the user's code runs."""
        self.names, self.before_line, self.too_long = Mentions(), before_line, too_long
        self.seen: set[tuple[int, int, int]] = set()
        self.muted = False  # inside an op or an import
        self.events = 0
        self.watching = self.disturbed = False

    @contextmanager
    def active(self) -> Iterator[None]:
        self.before = sys.gettrace(), gc.isenabled()
        try:
            self.watching = True
            gc.disable()  # it would run other people's finalizers in the middle of the function
            sys.settrace(self.on_call)
            yield
        finally:
            self.stop()

    def stop(self) -> None:
        if not self.watching:
            return
        (tracer, collecting), self.watching, self.muted = self.before, False, True
        self.disturbed = sys.gettrace() != self.on_call  # as by a debugger, which must stay
        if not self.disturbed or sys.gettrace() is None:
            sys.settrace(tracer)
        if collecting:
            gc.enable()

    def on_call(self, frame: FrameType, event: str, arg: Any) -> Callable[..., Any] | None:
        module = str(frame.f_globals.get("__name__"))
        if self.muted:
            return None
        if module.startswith(("importlib", "_frozen_importlib")):  # an import happens once, and is not part of a step
            if frame.f_code.co_name == "import_module" and frame.f_back and frame.f_back.f_trace == self.on_user_line:
                self.names.modules.add(str(frame.f_locals["name"]))
            self.muted = True
            return self.on_import
        source, caller = origin(module), frame.f_back
        if is_standard(frame) and not (caller and caller.f_trace == self.on_user_line):
            return None  # the standard library, working for us
        self.names.code.add(frame.f_code)
        if source is Origin.TOOL:
            self.names.tools.setdefault(module, Cause(f"it calls {module}", line=users_line()))
        return (
            self.on_user_line if source is Origin.USER else self.on_library_line if source is Origin.LIBRARY else None
        )

    def on_import(self, frame: FrameType, event: str, arg: Any) -> Callable[..., Any]:
        self.muted = event != "return"
        return self.on_import

    def new_names(self, frame: FrameType) -> list[tuple[str, str]]:
        code = frame.f_code
        key = (id(code), id(frame.f_globals), frame.f_lineno)
        if key in self.seen:
            return []
        self.seen.add(key)
        return _by_line(code, code.co_firstlineno).get(frame.f_lineno, [])

    def on_library_line(self, frame: FrameType, event: str, arg: Any) -> Callable[..., Any]:
        for opname, name in self.new_names(frame):
            if opname.endswith(("_ATTR", "_METHOD")) or name in vars(builtins):
                self.names.library.add(name)
        return self.on_library_line

    def on_user_line(self, frame: FrameType, event: str, arg: Any) -> Callable[..., Any]:
        self.events += 1
        if self.events == MOST_EVENTS:
            self.too_long()
        if event == "line" and (frame.f_code, frame.f_lineno) not in self.names.lines:
            self.names.lines[frame.f_code, frame.f_lineno] = None
            self.before_line(frame)
        for opname, name in self.new_names(frame):
            if opname == "IMPORT_NAME":  # absolute, or relative to any enclosing package
                parts = str(frame.f_globals.get("__package__") or "").split(".")
                self.names.modules |= {".".join(filter(None, [*parts[:n], name])) for n in range(len(parts) + 1)}
            elif opname.endswith("_DEREF"):
                self.names.cells.add(name)
            elif opname.endswith(("_GLOBAL", "_GLOBALS", "_NAME")):
                self.names.globals[id(frame.f_globals), name] = frame.f_globals
            else:
                self.names.attributes.add(name)
        return self.on_user_line


PROBE = compile("(lambda cell: lambda: (cell.real, abs, cell is None))(1)()", "<probe>", "exec")


def can_watch() -> bool:
    """Whether a watch sees what it must. It sees nothing at a debugger's prompt, and a later Python may hide names."""
    watch = Watch(lambda frame: None, lambda: None)
    with watch.active():
        exec(PROBE, {"__name__": "probe"})
    return watch.names.attributes >= {"real", "is"} and "cell" in watch.names.cells and watch.names.uses_global("abs")
