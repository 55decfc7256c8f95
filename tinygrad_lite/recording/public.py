"""Which of the library's public functions a frame is running."""

from __future__ import annotations

import functools
import inspect
import sys
from types import CodeType, FrameType, FunctionType

from ..engine.tensor import Tensor
from ..nn import functional, init, utils
from ..ops.subscript import getitem, setitem
from .names import LIBRARY

COMPOSITIONS = (LIBRARY + "nn", LIBRARY + "ops", LIBRARY + "linalg")


@functools.cache
def _public_functions() -> dict[CodeType, dict[FunctionType, str]]:
    """Each with the name that users know. One factory may make several, such as conv1d and conv2d, from one code."""
    package = sys.modules[__name__.partition(".")[0]]
    found: dict[CodeType, dict[FunctionType, str]] = {getitem.__code__: {getitem: "getitem"}}  # type: ignore[dict-item]
    found[setitem.__code__] = {setitem: "setitem"}  # type: ignore[dict-item]
    for home in (package, functional, *Tensor.__mro__, init, utils, utils.rnn, package.linalg):
        for name, thing in list(vars(home).items()):
            function = inspect.unwrap(thing) if isinstance(thing, FunctionType) and name[0] != "_" else None
            if isinstance(function, FunctionType) and function.__code__.co_filename.startswith(COMPOSITIONS):
                names = found.setdefault(function.__code__, {})
                if function not in names or (name == function.__name__ and home is not package.linalg):
                    names[function] = f"linalg.{name}" if home is package.linalg else name
    return found


def public_function(frame: FrameType) -> tuple[FunctionType, str] | None:
    code = frame.f_code
    for function, name in _public_functions().get(code, {}).items():
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        if all(frame.f_locals.get(variable) is cell.cell_contents for variable, cell in cells):
            return function, name
    return None
