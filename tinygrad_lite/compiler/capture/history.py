"""What the earlier calls of a compiled function have shown."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from ...engine.tensor import Tensor
from ...recording.places import COMPUTED, Place, same
from ...tree import leaves
from .live import ARRAYS, NUMBERS
from .watch import Mentions


def is_data(value: Any) -> bool:
    return type(value) in (*NUMBERS, *ARRAYS) or isinstance(value, Tensor)


@dataclass
class History:
    names: Mentions = field(default_factory=Mentions)
    places: dict[Hashable, tuple[Place, Any]] = field(default_factory=dict)  # as the last recording found them
    loose: dict[Hashable, Place] = field(default_factory=dict)  # those whose data has been seen to change
    safe_lines: set[tuple[CodeType, int]] = field(default_factory=set)  # those that ran in calls without a hazard
    numbers: dict[str, Any] = field(default_factory=dict)  # the first number in each argument
    varying: set[str] = field(default_factory=set)  # the arguments that have had another since

    recordings: int = 0
    unsettled: int = 0  # recordings in a row that changed Python state, or ran new code

    def loosen_what_changed(self) -> None:
        self.loose = {identity: place for identity, place in self.loose.items() if identity in self.places}
        for identity, (place, old) in self.places.items():
            new = place.get()
            if same(old, new) or (isinstance(new, list | dict) and type(old) is not type(new)):
                continue
            if place.form != COMPUTED and (found := leaves(new)) and all(map(is_data, found)):
                self.loose[identity] = place

    def varies(self, label: str, number: Any) -> bool:
        if not same(self.numbers.setdefault(label, number), number):
            self.varying.add(label)
        return label in self.varying
