"""Which modules and functions are running, what each was given and what it returns.

Python tells a profiler of every call and return, and that is how we listen.
"""

from __future__ import annotations

import inspect
import sys
import weakref
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

from ..engine.backward import Walk
from ..engine.state import local
from ..engine.tensor import Tensor
from ..nn import Module
from ..optim import Optimizer
from .names import IN_THE_LIBRARY, LIBRARY, is_users, name_attributes, name_variables
from .public import public_function
from .trace import Entry, EntryRole, Group, Line, entries_in

if TYPE_CHECKING:
    from .recorder import Recorder

LONGEST_LIST = 1000  # of tensors among a call's arguments; a longer list is a data set
UNTELLING = frozenset({"input", "out", "output", "result", "x"})  # what the library calls any tensor


@dataclass(slots=True)
class Level:
    """A frame of the Python stack, and where it stands."""

    frame: FrameType | None
    path: tuple[Group, ...] = ()
    user: FrameType | None = None  # the nearest frame of the user's own code
    in_library: bool = False  # below a library function, whose own calls are details
    event: Entry | None = None  # the backward() or the optimizer's step that it is part of
    group: Group | None = None  # the call that begins with this frame


class CallStack:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.trace = weakref.proxy(recorder), recorder.trace  # which holds this stack
        self.levels = [Level(None)]
        self.busy = False  # while an op runs
        self.modules: list[tuple[Group, int]] = []  # each call of a module so far, and how many it was inside
        self.position: tuple[FrameType, int] | None = None
        self.profiler: Any = None

    def start(self, running: FrameType | None = None) -> None:
        """`running` and its callers go on running while we listen, and have variables and lines to read."""
        while running is not None:
            self.levels.insert(1, Level(running, user=running if is_users(running) else None))
            running = running.f_back
        for outer, level in zip(self.levels, self.levels[1:], strict=False):
            level.user = level.user or outer.user
        self.profiler = sys.getprofile()
        sys.setprofile(self._notice)

    def stop(self) -> None:
        resume(self.profiler)
        for user in [level.user for level in self.levels]:
            self._read_names(user)
        self.levels, self.position = [Level(None)], None

    def locate(self) -> tuple[tuple[Group, ...], Line | None]:
        """The calls that the running op is part of, and the user's line."""
        level = self.levels[-1]
        if level.user is None:
            return level.path, None
        if (position := (level.user, level.user.f_lasti)) != self.position:
            self._read_names(level.user)
            self.position = position
        return level.path, Line(level.user.f_code.co_filename, level.user.f_lineno)

    def _read_names(self, frame: FrameType | None) -> None:
        if frame is not None:  # the further out a variable is, the more its name says
            name_variables(self.trace, frame.f_locals, 1 + len(self.levels[-1].path))

    def _notice(self, frame: FrameType, what: str, result: Any) -> None:
        if self.busy:
            return
        if what == "call":
            level = self._enter(frame, self.levels[-1])
            if level is not None:
                self.levels.append(level)
        elif what == "return" and self.levels[-1].frame is frame:
            self._leave(frame, result)

    def _enter(self, frame: FrameType, outer: Level) -> Level | None:
        """The level for a new frame, or None if it changes nothing."""
        code, path = frame.f_code, outer.path
        users = is_users(frame)
        user = frame if users else outer.user
        if code is Module.__call__.__code__ or code.co_name == "forward":
            module = _first_argument(frame)
            if isinstance(module, Module):
                # `__call__` calls `forward`, which may call `super().forward`: all one call.
                if code.co_name == "forward" and path and path[-1].module is module:
                    return Level(frame, path, user, False, outer.event)
                return self._call(frame, user, Group(type(module).__name__, module))
        if code.co_name == "step" and outer.event is None and isinstance(_first_argument(frame), Optimizer):
            return Level(frame, path, user, True, self.recorder.update_begins(_first_argument(frame)))
        if users:
            # `lambda: step(x, y)` is a way to hand over `step`, whose body is what the user wants to see.
            if outer.user is None or code.co_name[0] == "<" or outer.event is not None:
                return Level(frame, path, user, False, outer.event)
            return self._call(frame, user, Group(_title_of(frame)))
        if code is Walk.run.__code__:
            return self._walk(frame, outer)
        if not outer.in_library and self.is_plain() and (public := public_function(frame)):
            group = Group(public.name, library=True, function=public.function, is_method=public.is_method)
            return self._call(frame, user, group)
        # An event lasts until the library returns to the user's code.
        return Level(frame, path, user, outer.in_library, outer.event) if outer.frame is outer.user else None

    def _call(self, frame: FrameType, user: FrameType | None, group: Group) -> Level:
        outer = self.levels[-1]
        group.line = self.locate()[1]
        if group.module is not None:
            self.modules.append((group, sum(call.module is not None for call in outer.path)))
        if self.is_plain() and outer.event is None:
            variables, names = frame.f_locals, _parameter_names(frame.f_code)
            group.arguments = {name: self._described(variables.get(name.lstrip("*"))) for name in names}
        return Level(frame, (*outer.path, group), user, group.library, outer.event, group)

    def _described(self, thing: Any, depth: int = 3) -> Any:
        """An argument, with entries for its tensors. A later write to one of those cannot change it."""
        if isinstance(thing, Tensor):
            return self.recorder.entry_of(thing)
        if not isinstance(thing, list | tuple | dict):
            return thing
        if not depth or len(thing) > LONGEST_LIST:
            return ...
        if isinstance(thing, dict):
            return Keywords([(key, self._described(item, depth - 1)) for key, item in thing.items()])
        return (list if isinstance(thing, list) else tuple)([self._described(item, depth - 1) for item in thing])

    def _walk(self, frame: FrameType, outer: Level) -> Level:
        walk, seeds = (frame.f_locals[name] for name in frame.f_code.co_varnames[:2])
        if walk.create_graph or walk.targets is not None or not self.is_plain():  # its ops are part of the maths
            return Level(frame, (*outer.path, Group("backward", phase=True)), outer.user, True, outer.event)
        event = self.recorder.backward_begins([node for node, _ in seeds])
        if outer.frame is not outer.user:
            outer.event = event
        return Level(frame, outer.path, outer.user, True, event)

    def is_plain(self) -> bool:
        """Whether tensors are what they seem. Under `vmap`, each stands for a whole batch."""
        return getattr(local.state.tracer, "calls", None) is self

    def _leave(self, frame: FrameType, result: Any) -> None:
        level = self.levels[-1]
        if level.group is not None and self.is_plain() and level.event is None:
            level.group.results = tuple(entries_in(self._described(result)))
            level.group.returns_several = isinstance(result, tuple | list)
        if level.user is frame:
            self._read_names(frame)
            if level.group is not None and not isinstance(owner := level.group.arguments.get("self"), Module):
                name_attributes(self.trace, owner)
        elif level.path and level.path[-1].is_ours:
            self._read_library_names(frame, level.path[-1], result)
        self.levels.pop()

    def _read_library_names(self, frame: FrameType, group: Group, result: Any) -> None:
        """Our own names for what a layer works out on the way, such as attention's `weights`."""
        code = frame.f_code
        untelling = UNTELLING.union(code.co_varnames[: code.co_argcount])
        for name, thing in frame.f_locals.items() if code.co_filename.startswith(LIBRARY + "nn") else ():
            if isinstance(thing, Tensor) and thing is not result and name not in untelling and name[0] != "_":
                value = self.trace.find(thing)
                if value is not None and value.role is not EntryRole.MASK and group in value.path:
                    value.call(name, IN_THE_LIBRARY)


class Keywords(list[tuple[Any, Any]]):
    """A dict among a call's arguments, as its items."""


def resume(profiler: Any) -> None:
    """Put back what `sys.getprofile` gave. cProfile's is no function, and has to install itself."""
    sys.setprofile(profiler if callable(profiler) else None)
    if hasattr(profiler, "enable"):
        profiler.enable()


def _first_argument(frame: FrameType) -> Any:
    code = frame.f_code
    return frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None


def _parameter_names(code: CodeType) -> list[str]:
    """In the order of the definition, with their stars."""
    names, stars, double = inspect.getargs(code)
    positional, keywords = names[: code.co_argcount], names[code.co_argcount :]
    return [*positional, *[f"*{stars}"] * bool(stars), *keywords, *[f"**{double}"] * bool(double)]


def _title_of(frame: FrameType) -> str:
    """A function's name. An object that is called, as micrograd's Neuron is, goes by its class."""
    name = frame.f_code.co_name
    if name not in ("__call__", "__init__", "forward") or (owner := _first_argument(frame)) is None:
        return name
    return type(owner).__name__ if "." in frame.f_code.co_qualname.rpartition("<locals>.")[2] else name
