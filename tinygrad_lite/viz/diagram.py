"""Folded boxes with their titles and arrows. `dot.py` and `text.py` write them out."""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

from ..engine.graph import SMALL
from ..recording.names import Names
from ..recording.trace import Entry, Group, Role, Trace, held
from .faults import find_fault
from .figures import few, in_a_line, rms
from .fold import Box, Folder, Loop
from .statements import Statements

MOST_NAMES = 4


class Arrow(NamedTuple):
    tail: Box
    head: Box
    carried: bool  # from one repetition to a later one


class Diagram:
    def __init__(self, trace: Trace, depth: int | None = None, every_op: bool = False) -> None:
        if depth is not None and (not isinstance(depth, int) or depth < 0):
            raise ValueError(f"depth must be None or a whole number from 0 up, not {depth!r}")
        self.trace, self.statements = trace, Statements(trace, exact=every_op)
        self.boxes = Folder(self.statements, every_op).fold(depth)
        self.ids = {box: position for position, box in enumerate(self.boxes)}
        self.twin_of = {value: twin for box in self.boxes for twin in (box, *box.twins) for value in twin.members}
        self.box_of = {value: box for box in self.boxes for twin in (box, *box.twins) for value in twin.members}
        self.arrows, self.exports = self._connect()
        for box in self.boxes:
            if box.twins and box.head.op is not None:  # a variable is left holding the last repetition's value
                box.head.name = box.head.name or box.twins[-1].head.name
        shown = [value for box in self.boxes for value in self.outputs(box)]
        self.for_steps = every_op and trace.has_numbers  # where formulas tell every value apart
        self.names = Names(self.statements.heads if self.for_steps else shown, trace.root)
        if not self.for_steps:
            self._share_names()
        self.sizes = Counter(group for box in self.boxes if box.head.op is not None for group in box.path)
        self.framed = self._framed()
        fault = find_fault(trace)
        self.fault = None if fault is None else self.box_of[self.statements.head_for(fault.origin.value)]
        folded = any(box.twins or (box.group and not box.group.library) for box in self.boxes)
        large = any(value.data.size > 1000 for value in trace.values)
        self.largest_grid = SMALL // 4 if large or (folded and len(self.boxes) > 8) else SMALL

    def _connect(self) -> tuple[list[Arrow], set[Entry]]:
        arrows: dict[Arrow, None] = {}
        exports = {self.trace.root}
        for value in self.statements.heads:
            head, user = self.box_of[value], self.twin_of[value]
            for operand in self.statements.operands(value):
                tail, maker = self.box_of[operand], self.twin_of[operand]
                if maker is not user:
                    exports.add(operand)
                    carried = operand.op is not None and bool(tail.twins) and self.ids[tail] >= self.ids[head]
                    arrows[Arrow(tail, head, carried and maker.turn != user.turn)] = None
        return list(arrows), exports

    def _framed(self) -> set[Group]:
        """The groups that get a frame. A layer of one op says its name in its box, and the whole model needs none."""
        ops = [box for box in self.boxes if box.head.op is not None]
        sizes = self.sizes
        framed = {group for group, size in sizes.items() if size > 1 and (group.name or group.module is None)}
        for path in {box.path for box in ops}:
            for level, loop in enumerate(path):
                if isinstance(loop, Loop):  # one frame does for a loop and the blocks that have the same boxes
                    same = [group for group in path if sizes[group] == sizes[loop] and not isinstance(group, Loop)]
                    framed -= set(same)
                    loop.name = next((group.caption for group in same if group in path[level:]), "")
        return framed | {group for group in sizes if isinstance(group, Loop) or group.kernel}

    def _share_names(self) -> None:
        """Values that the picture does not tell apart go by one name: later repetitions, and the pieces of a split."""
        for box in self.boxes:
            name = self.names[self.outputs(box)[0]]
            for value in self._exported(box) if box.group and box.group.library else ():
                self.names.setdefault(value, name)
            for twin in box.twins:
                for value, original in zip(reversed(twin.members), reversed(box.members), strict=False):
                    if value in self.exports:
                        self.names[value] = self.names[original]

    def _exported(self, box: Box) -> list[Entry]:
        return [value for value in box.members if value in self.exports] or [box.head]

    def outputs(self, box: Box) -> list[Entry]:
        """The values that a box is named after. It shows the last one's numbers."""
        exported = self._exported(box)
        return exported if len(exported) <= MOST_NAMES else exported[-1:]

    def title(self, box: Box) -> str:
        if box.group is None:
            return self.statements.line(box.head, self.names)
        if box.head.op is None:
            return box.group.title
        used = [o for value in box.members for o in self.statements.operands(value) if self.twin_of[o] is not box]
        passed = box.group.passed
        in_order = [head for value in passed for head in self.statements.heads_behind(value) if head in used]
        arguments = list(dict.fromkeys(self.names[value] for value in (*in_order, *used)))
        arguments[MOST_NAMES:] = ["…"] * (len(arguments) > MOST_NAMES)
        results = ["…"] * (len(self._exported(box)) > MOST_NAMES) + [self.names[value] for value in self.outputs(box)]
        return f"{', '.join(results)} = {box.group.title}({', '.join(arguments)})"

    def subtitle(self, box: Box) -> str:
        """What a folded box holds."""
        if box.head.op is None:
            return box.group.name if box.group else ""
        if box.group is None or box.group.library:
            layer = next((group for group in reversed(box.path) if not group.library), None)
            alone = layer is not None and layer.name and layer not in self.framed and self.sizes[layer] == 1
            return layer.caption if layer and alone else ""
        count = sum(value.data.size for value in _parameters(box))
        ops = few(value.op.name for value in box.members if value.op) if box.group.module is None else ""
        return " · ".join(filter(None, [box.group.name or ops, f"{count:,} parameters" if count else ""]))

    def gradient_sizes(self, box: Box) -> list[float | None]:
        return [rms([self.outputs(twin)[-1].grad]) for twin in _sample([box, *box.twins])]

    def span(self, box: Box) -> str:
        """A repeated scalar's first and last value."""
        ends = [self.outputs(twin)[-1].data for twin in (box, box.twins[-1])]
        return " … ".join(map(in_a_line, ends)) if all(held(end) and not end.ndim for end in ends) else ""

    def parameter_gradient_sizes(self, box: Box) -> list[float | None]:
        return [rms(weight.grad for weight in _parameters(twin)) for twin in _sample([box, *box.twins])]


def _parameters(box: Box) -> list[Entry]:
    return [value for value in box.members if value.role is Role.PARAMETER]


def _sample(twins: list[Box]) -> list[Box]:
    """Enough of the repetitions to show a trend, with the first and the last."""
    return [*twins[: -1 : math.ceil(len(twins) / 100)], twins[-1]]
