"""Which of the library's public functions a frame is running."""

from __future__ import annotations

import functools
import inspect
import sys
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from ..engine.tensor import Tensor
from ..nn import functional, init, utils
from ..ops.subscript import getitem, setitem
from .names import LIBRARY
from .places import PACKAGE

COMPOSITIONS = (LIBRARY + "nn", LIBRARY + "ops", LIBRARY + "linalg")


class Public(NamedTuple):
    function: Any
    name: str
    is_method: bool = False  # whether users can call it only as a method of Tensor


@functools.cache
def _public_functions() -> dict[CodeType, dict[Any, Public]]:
    """One factory may make several functions, such as conv1d and conv2d, from one code."""
    package = sys.modules[PACKAGE]
    found: dict[CodeType, dict[Any, Public]] = {f.__code__: {f: Public(f, f.__name__)} for f in (getitem, setitem)}
    for home in (package, functional, init, utils, utils.rnn, package.linalg, *Tensor.__mro__):
        # Of a function's names, the one in its definition goes first.
        for name, thing in sorted(vars(home).items(), key=lambda item: item[0] != getattr(item[1], "__name__", "")):
            function = inspect.unwrap(thing) if isinstance(thing, FunctionType) and name[0] != "_" else None
            if isinstance(function, FunctionType) and function.__code__.co_filename.startswith(COMPOSITIONS):
                public = Public(function, "linalg." * (home is package.linalg) + name, isinstance(home, type))
                found.setdefault(function.__code__, {}).setdefault(function, public)
    return found


def public_function(frame: FrameType) -> Public | None:
    code = frame.f_code
    for function, public in _public_functions().get(code, {}).items():
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        if all(frame.f_locals.get(variable) is cell.cell_contents for variable, cell in cells):
            return public
    return None
