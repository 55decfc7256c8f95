"""Second names for modules: PyTorch's import paths, for things that live elsewhere here."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType

# Both sides are below `tinygrad_lite`.
HOMES = {
    "accelerator": "compat.accelerator",
    "backends": "compat.backends",
    "backends.cudnn": "compat.backends:cudnn",
    "backends.mps": "compat.backends:mps",
    "cuda": "compat.cuda",
}


class Aliases:
    """An import hook. Where `home_of(name)` gives another name, the import yields that very object, not a copy."""

    def __init__(self, home_of: Callable[[str], str | None]) -> None:
        self.home_of = home_of

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        home = self.home_of(name)
        return None if home is None else ModuleSpec(name, self, loader_state=home)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes an empty module, which `exec_module` replaces."""

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        sys.modules[module.__name__] = resolve_name(module.__spec__.loader_state)


def _home_of(name: str) -> str | None:
    package, _, path = name.partition(".")
    return f"{package}.{HOMES[path]}" if package == "tinygrad_lite" and path in HOMES else None


sys.meta_path.insert(0, Aliases(_home_of))
