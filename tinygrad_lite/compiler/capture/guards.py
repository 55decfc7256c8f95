"""The checks that a call must pass for a recording to stand for it."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from ...engine.graph import LEAF
from ...engine.lending import home
from ...engine.views import View
from ...recording.places import ITEM, MISSING, Place
from .inputs import Borrowed, Inputs
from .script import Script, tuple_of
from .survey import Survey, public_names


def guard_state(script: Script, survey: Survey, mode: tuple[Any, ...]) -> None:
    """Everything fixed is as it was. These checks go first, since the others follow paths through it."""
    later, script.checks = script.checks, []
    script.guard(f"thread_mode() != {script.name(mode)}", "the grad mode, or the calling module's mode, changed")
    for outline in survey.outlines:
        script.guard_outline(script.name(outline.container), outline)
    for identity, (place, value) in survey.places.items():
        if identity not in survey.loose:
            _guard_place(script, place, value)
    for array, old, label in survey.arrays:
        script.guard(f"not same({script.name(array)}, {script.name(old)})", f"{label} changed")
    script.checks += later


def _guard_place(script: Script, place: Place, value: Any) -> None:
    reason = f"{place.label} changed"
    if value is MISSING and place.form == ITEM:
        script.guard(f"{script.name(place.key)} in {script.name(place.holder)}", reason)
    elif value is MISSING:
        script.guard(f"{script.name(place.get)}() is not {script.name(MISSING)}", reason)
    elif isinstance(value, np.ndarray):  # its contents have a guard of their own
        script.guard(f"{script.at(place)} is not {script.name(value)}", reason)
    else:
        script.guard_value(script.at(place), value, reason)


def guard_tensor(script: Script, entry: Borrowed) -> str:
    """It has the same shape, dtype and place in the graph. Returns the script's name for its array."""
    name, node = entry.name, entry.node
    array = script.read(f"{name}._shown" if issubclass(entry.kind, View) else f"{name}._data")
    lasts = entry.fixed and not issubclass(entry.kind, View) and entry.tensor._shown.flags.c_contiguous
    (script.guard_lasting_layout if lasts else script.guard_layout)(array, entry.value, entry.label)
    if node is None or entry.fixed:
        fails = f"{name}._node is not {script.name(node)}"
    elif node.op is LEAF:
        fails = f"{name}._node is None or not {name}.is_leaf or {name}._node.notes.hooks"
    else:
        fails = f"{name}.is_leaf"
    script.guard(fails, f"whether {entry.label} requires a gradient changed")
    return array


def guard_aliases(inputs: Inputs, entries: list[Borrowed], written: Collection[Borrowed]) -> None:
    """The program reads all its inputs first and writes last, so what it changes must be no other input."""
    script = inputs.script
    homes = [home(entry.tensor) for entry in entries]
    for entry in written:
        if homes.count(home(entry.tensor)) > 1:
            inputs.refuse(f"it writes to {entry.label}, and also uses a view of it from outside")
        if not entry.fixed:
            script.guard(f"why_locked({entry.name})", f"{entry.label} is read-only")
    # After `a.data = b.data`, one of the two is a view. So fixed tensors that are still plain cannot share writes.
    for entry in entries if written else ():
        if entry.fixed or entry in written:
            script.guard_type(entry.name, entry.kind, entry.label)
    loose = [entry for entry in entries if not entry.fixed or (written and issubclass(entry.kind, View))]
    if "is" in inputs.history.names.attributes:
        identities = tuple_of(f"id({entry.name})" for entry in entries)
        script.guard(f"len(set({identities})) < {len(entries)}", "two of its tensors are now one")
    for entry in [entry for entry in entries if not entry.fixed] if inputs.survey.by_any_name else ():
        script.guard(f"{script.name(public_names)}({entry.name})", f"{entry.label} has attributes")
    # A leaf's gradient is written too.
    changed = {*written, *[entry for entry in loose if entry.tensor.requires_grad and entry.tensor.is_leaf]}
    if not changed.isdisjoint(loose):
        ours, others = ([e.name for e in entries if (e in changed) == wanted] for wanted in (True, False))
        script.guard(f"overlap({tuple_of(ours)}, {tuple_of(others)})", "two of its tensors are now one")
    elif written:
        taken = script.name({home(entry.tensor) for entry in written})
        for entry in loose:
            script.guard(f"home({entry.name}) in {taken}", f"{entry.label} is now a tensor that the function writes to")
