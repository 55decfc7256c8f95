"""Finding the user's names for values, and making up the rest."""

from __future__ import annotations

import itertools
import os
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

from ..engine.tensor import Tensor
from ..nn import Module
from .trace import UPDATE, Entry, EntryRole, Trace, held

LIBRARY = os.path.dirname(os.path.dirname(__file__)) + os.sep
# The library's own experiments are programs like any user's.
PROGRAMS = (LIBRARY + "experiments", LIBRARY + "cli")
SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
OF_A_MODEL, IN_THE_LIBRARY, IN_A_CONTAINER = -1, 500, 1000  # ranks: see Entry.call


def is_users(frame: FrameType) -> bool:
    filename = frame.f_code.co_filename
    return not filename.startswith(LIBRARY) or filename.startswith(PROGRAMS)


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


def _contents(name: str, thing: object) -> Iterator[tuple[str, object]]:
    if isinstance(thing, dict):
        yield from ((key if isinstance(key, str) else f"{name}[{key}]", item) for key, item in thing.items())
    elif isinstance(thing, list | tuple):
        yield from ((f"{name}[{position}]", item) for position, item in enumerate(thing))


def name_everything(trace: Trace, namespaces: list[Mapping[str, Any]], model: Module | None) -> None:
    """Name values after the variables that hold them, and parameters and modules after their models."""
    models: dict[int, tuple[str, Module]] = {} if model is None else {id(model): ("model", model)}
    updates: dict[int, list[Entry]] = {}
    for value in trace.everything:
        if value.op is UPDATE:
            updates.setdefault(id(value.options["optimizer"]), []).append(value)
    for rank, variables in enumerate(namespaces):
        name_variables(trace, variables, rank / 100)
        for name, thing in list(variables.items()):
            if name[0] in "_@" or name == "Out":  # a notebook's history
                continue
            for label, item in itertools.chain([(name, thing)], itertools.islice(_contents(name, thing), 1000)):
                if isinstance(item, Module):
                    models.setdefault(id(item), (label, item))
                elif isinstance(item, Tensor) and (value := trace.find(item)) and value.op is None:
                    value.call(label, IN_A_CONTAINER)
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


class Names(dict[Entry, str]):
    """A different name for each of the values that one picture shows: h₁ and h₂ if both were called h."""

    def __init__(self, shown: list[Entry], root: Entry) -> None:
        self.root = root
        self.uses = Counter(map(self._stem, shown))
        self.taken = set(self.uses)
        self.counts: Counter[str] = Counter()
        for value in shown:
            self[value]

    def _stem(self, value: Entry) -> str:
        if value.name:
            return value.name
        if value is self.root:
            return "out" if value.shape else "loss"
        if value.role is EntryRole.INPUT and held(value.data) and value.data.dtype.kind == "f" and not value.data.any():
            return "zeros"
        if value.role is EntryRole.INPUT and value.data.dtype.kind in "iu":
            return "index"
        return (
            "t"
            if value.role is EntryRole.RESULT
            else "param"
            if value.role is EntryRole.PARAMETER
            else value.role.value
        )

    def __missing__(self, value: Entry) -> str:
        name = stem = self._stem(value)
        alone = self.uses[stem] == 1 or (value.name and stem not in self.taken)
        if alone and not self.counts[stem] and (value.name or stem != "t"):
            self.counts[stem] = 1
        else:
            while name == stem or name in self.taken:
                self.counts[stem] += 1
                name = stem + str(self.counts[stem]).translate(SUBSCRIPTS)
        self.taken.add(name)
        self[value] = name
        return name
