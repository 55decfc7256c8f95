"""A compiled module that is still the module: it can be trained, saved, switched to eval and put inside another."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..nn import Module

FROM_COMPILED: tuple[str, ...] = ("__wrapped__", "fullgraph", "native", "replays", "reasons", "cause", "report")
FROM_COMPILED += ("program", "output_names", "kernels", "source")


def twin_of(module: Module, compile: Callable[[Module], Any]) -> Module:
    """An object of the module's class that shares all its attributes, and differs only in how it is called."""
    compiled = compile(module)

    def look_up(self: Module, name: str) -> Any:
        return getattr(compiled if name in FROM_COMPILED else module, name)

    members = {
        "__module__": __name__,
        "__call__": compiled.__call__,
        "__getattr__": look_up,
        "__reduce_ex__": lambda self, protocol: (twin_of, (module, compile)),  # a copy is compiled anew
    }
    twin: Module = object.__new__(type(type(module).__name__, (type(module),), members))
    object.__setattr__(twin, "__dict__", vars(module))
    return twin
