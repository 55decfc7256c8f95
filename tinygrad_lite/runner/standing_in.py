"""Making a package of ours answer to another name."""

from __future__ import annotations

import importlib
import importlib.util
import re
import sys
from typing import Any

from ..compat.paths import Aliases


def _numbers(version: object) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", str(version))))


class Version(str):
    """The version whose interface is offered. As PyTorch's does, it compares by number: 2.13 is above "2.8"."""

    def __lt__(self, other: object) -> bool:
        return _numbers(self) < _numbers(other)

    def __gt__(self, other: object) -> bool:
        return _numbers(self) > _numbers(other)

    def __le__(self, other: object) -> bool:
        return not self > other

    def __ge__(self, other: object) -> bool:
        return not self < other


def stand_in(namespace: dict[str, Any], home: str, version: Version) -> None:
    """Make the module with these globals offer all that the package `home` does, and all its modules."""
    package, prefix = importlib.import_module(home), namespace["__name__"] + "."

    def home_of(name: str) -> str | None:
        if not name.startswith(prefix):
            return None
        ours = f"{home}.{name.removeprefix(prefix)}"
        return ours if importlib.util.find_spec(ours) else None

    def look_up(name: str) -> Any:
        namespace[name] = getattr(package, name)
        return namespace[name]

    namespace.update(__getattr__=look_up, __dir__=package.__dir__, __all__=package.__all__)
    namespace.update(__path__=[], __version__=version)
    sys.meta_path.insert(0, Aliases(home_of))
