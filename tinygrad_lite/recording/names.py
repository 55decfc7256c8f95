"""Finding the user's names for values, and making up the rest."""

from __future__ import annotations

import functools
import itertools
import os
import sys
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

from ..engine.tensor import Tensor
from ..nn import Module
from .places import PACKAGE
from .trace import UPDATE, Entry, EntryRole, Trace

LIBRARY = os.path.dirname(os.path.dirname(__file__)) + os.sep
# The library's own experiments are programs like any user's.
PROGRAMS = (LIBRARY + "experiments", LIBRARY + "cli")
PYTHONS_OWN = (os.path.dirname(functools.__file__), "<frozen")
OF_A_MODEL, OF_AN_OBJECT, IN_THE_LIBRARY, IN_A_CONTAINER = -1, 0.9, 500, 1000  # ranks: see Entry.call


def is_users(frame: FrameType) -> bool:
    return _is_users(frame.f_code.co_filename, str(frame.f_globals.get("__name__")))


@functools.lru_cache(maxsize=4096)
def _is_users(filename: str, module: str) -> bool:
    """Not ours, NumPy's or Python's own, such as a decorator's wrapper or what a dataclass generates."""
    if filename.startswith(LIBRARY):
        return filename.startswith(PROGRAMS)
    package = module.partition(".")[0]
    if filename == "<string>":
        return package != PACKAGE and not package.startswith("namedtuple_")
    return package != "numpy" and not (package in sys.stdlib_module_names and filename.startswith(PYTHONS_OWN))


def callers() -> list[Mapping[str, Any]]:
    """The variables of the code that called the library, nearest first."""
    frame: FrameType | None = sys._getframe()
    found: list[Mapping[str, Any]] = []
    while frame is not None and len(found) < 6:
        if is_users(frame):
            found += [dict(frame.f_locals), frame.f_globals]
        frame = frame.f_back
    return found


def name_variables(trace: Trace, variables: Mapping[str, Any], rank: float) -> None:
    for name, thing in list(variables.items()):
        if isinstance(thing, Tensor) and name[0] not in "_@." and (value := trace.find(thing)):
            value.call(name, rank)


def name_attributes(trace: Trace, owner: object) -> None:
    """An object that is no Module may hold weights too, as micrograd's Neuron does."""
    for label, item in _with_contents(getattr(owner, "__dict__", {})):
        if isinstance(item, Tensor) and (value := trace.find(item)) and value.role is EntryRole.PARAMETER:
            value.call(label, OF_AN_OBJECT)


def _with_contents(variables: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    """Each variable, and the first items of those that are containers, with a name for each."""
    for name, thing in list(variables.items()):
        yield name, thing
        if isinstance(thing, dict | list | tuple):
            for key, item in itertools.islice(thing.items() if isinstance(thing, dict) else enumerate(thing), 1000):
                yield key if isinstance(key, str) else f"{name}[{key}]", item


def name_everything(trace: Trace, namespaces: list[Mapping[str, Any]], model: Module | None) -> None:
    """Name values after the variables that hold them, and parameters and modules after their models."""
    models: dict[int, tuple[str, Module]] = {} if model is None else {id(model): ("model", model)}
    updates: dict[int, list[Entry]] = {}
    for value in trace.everything:
        if value.op is UPDATE:
            updates.setdefault(id(value.options["optimizer"]), []).append(value)
    for rank, variables in enumerate(namespaces):
        name_variables(trace, variables, rank / 100)
        # The others are private, or a notebook's history.
        public = {name: thing for name, thing in list(variables.items()) if name[0] not in "_@" and name != "Out"}
        for label, item in _with_contents(public):
            if isinstance(item, Module):
                models.setdefault(id(item), (label, item))
            elif isinstance(item, Tensor) and (source := trace.find(item)) and source.op is None:
                source.call(label, IN_A_CONTAINER)
            for update in updates.get(id(item), ()):
                update.call(label, rank)
    groups = dict.fromkeys(group for path in {value.path: 0 for value in trace.everything} for group in path)
    for group in groups:
        if group.module is not None:
            models.setdefault(id(group.module), (group.title.lower(), group.module))
    places = _name_models(trace, list(models.values()), {id(group.module) for group in groups}, model)
    for group in groups:
        group.name = places.get(id(group.module), "")
    for _, versions in trace.sources.values():  # a weight keeps its name through an update
        best = min(versions, key=lambda value: value.name_rank)
        for version in versions:
            version.call(best.name, best.name_rank)


def _name_models(trace: Trace, models: list[tuple[str, Module]], ran: set[int], given: Module | None) -> dict[int, str]:
    """Name the tensors of the outermost models that took part. Returns each module's name, by its id."""
    models = [(name, m) for name, m in models if id(m) in ran or m is given or any(map(trace.find, m.parameters()))]
    inner = {id(part) for _, model in models for part in model.modules() if part is not model}
    models = [(name, model) for name, model in models if id(model) not in inner or model is given]
    several = sum(any(True for _ in model.parameters()) for _, model in models) > 1
    places: dict[int, str] = {}
    for label, model in models:
        numbered = any(name.isdigit() for name, _ in model.named_children())  # 0.weight would read as a number
        prefix = label if numbered or (several and model is not given) else ""
        for name, module in model.named_modules(prefix=prefix):
            places.setdefault(id(module), "" if module is model and not several else name)
        for name, tensor in model.named_buffers(prefix=prefix):
            for value in trace.find_all(tensor):
                value.call(name, OF_A_MODEL)
        for name, tensor in model.named_parameters(prefix=prefix):
            for value in trace.find_all(tensor):
                value.call(name, OF_A_MODEL)
                value.role = EntryRole.PARAMETER
    return places
