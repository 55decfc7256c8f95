"""The explorer's views: one for the whole, and one for the inside of each call and each turn of a loop."""

from __future__ import annotations

import math
import os
import textwrap
import unicodedata
from collections import deque
from typing import Any

from ...recording.trace import Entry, EntryRole
from ..diagram import Box, Diagram, Outlined
from ..figures import as_grid
from ..fold import Folding, unfolded
from ..naming import Namer
from ..outline import Block
from ..readings import origin_of_fault
from ..statements import Statement
from .arrays import Catalogue
from .layout import Plan, layouts_of

# In pixels, as in page.css. A box is never wider than a phone.
TITLE_LETTER, REMARK_LETTER, LINE, PADDING, CELL = 7.9, 6.7, 17, 22, 44
TITLE_LENGTH, REMARK_LENGTH = 38, 45
MOST_UNROLLED = 12  # boxes for a loop that shows all its turns in its caller's view


class Views:
    def __init__(self, outlined: Outlined, names: Namer, catalogue: Catalogue) -> None:
        self.outlined, self.names, self.catalogue = outlined, names, catalogue
        self.views: list[dict[str, Any]] = []
        self.plans: dict[Plan, int] = {}
        self.places: dict[Statement, tuple[int, int]] = {}  # the innermost view and box of each line
        self.fault = origin_of_fault(outlined.trace)
        self.waiting: deque[tuple[Block, int]] = deque()
        self._plan(outlined.root, "Overview", None)
        while self.waiting:
            self._fill(*self.waiting.popleft())

    def data(self, direction: str) -> dict[str, Any]:
        return {"views": self.views, "layouts": layouts_of(list(self.plans), direction)}

    def _plan(self, block: Block, title: str, parent: tuple[int, int] | None) -> int:
        self.views.append({"title": title, "parent": parent})
        self.waiting.append((block, len(self.views) - 1))
        return len(self.views) - 1

    def _fill(self, block: Block, number: int) -> None:
        folding = unfolded(block) if self.outlined.small and not number else _folding(block, is_top=not number)
        diagram = Diagram(self.outlined, folding, block, self.names)
        boxes = [self._box(diagram, box, (number, place)) for place, box in enumerate(diagram.boxes)]
        ends = [(diagram.ids[tail], diagram.ids[head], bool(tail.blocks)) for tail, head, _ in diagram.arrows]
        arrows = tuple([(tail, head, is_op and head - tail == 1) for tail, head, is_op in ends])
        stacked = tuple([(diagram.ids[above], diagram.ids[below]) for above, below in diagram.stacked()])
        plan = Plan(tuple([box.pop("size") for box in boxes]), arrows, stacked)
        self.views[number] |= {"boxes": boxes, "layout": self.plans.setdefault(plan, len(self.plans))}

    def _box(self, diagram: Diagram, box: Box, place: tuple[int, int]) -> dict[str, Any]:
        block, head = box.blocks[0] if box.blocks else None, box.head
        opens = block is not None and len(block.statements) > 1
        phases = [frame.group.title for frame in box.frames if frame.group and frame.group.phase]
        remarks = diagram.remarks(box) + phases + ["from outside"] * (block is None and head.op is not None)
        tucked = box.tucked[0] if block and not opens else ()
        shown = [value for value in (*box.results[0], *tucked) if value.role is not EntryRole.EVENT]
        remarks += [f"the numbers of {self.names[head]}:"] * (len(box.results[0]) > 1 and head in shown)
        calls = [box.group] if box.is_closed else [frame.group for frame in box.frames[-1:]]
        line = block.line if block else head.line
        data: dict[str, Any] = {
            "kind": _kind(box),
            "title": diagram.title(box),
            "remarks": remarks,
            "name": next((group.name for group in reversed(calls) if group and group.module is not None), ""),
            "values": [self.catalogue.value(x, place, is_home=x.op is None or block is not None) for x in shown],
            "code": str(line).replace(line.filename, os.path.basename(line.filename), 1) if line else "",
        }
        if block is not None:
            self.places |= dict.fromkeys(block.statements, place)
            if opens:
                data["opens"] = self._plan_inside(block, place)
        if self.fault is not None and box.holds(self.fault):
            data["fault"] = True
            remarks.append("NaN or inf starts here")
        return data | self._measure(data, head if shown else None)

    def _plan_inside(self, block: Block, place: tuple[int, int]) -> list[int]:
        """The view inside a call, or one for each turn of a loop."""
        if block.group is not None:
            return [self._plan(block, block.group.caption, place)]
        views = []
        for number, turn in enumerate(block.children, 1):
            call = turn.children[0]
            if len(turn.children) == 1 and call.group is not None and len(call.statements) > 1:
                views.append(self._plan(call, call.group.caption, place))
            else:
                views.append(self._plan(turn, f"turn {number:,}", place))
        return views

    def _measure(self, data: dict[str, Any], value: Entry | None) -> dict[str, Any]:
        """A box's lines of text, and its size. Rounding that up lets repeats share a layout."""
        title = _wrapped(data["title"], TITLE_LENGTH)
        remarks = [line for remark in data["remarks"] for line in _wrapped(remark, REMARK_LENGTH)]
        widths = [_length(line) * TITLE_LETTER for line in title] + [_length(line) * REMARK_LETTER for line in remarks]
        rows, grid = 0, None
        if value is not None:
            kinds = self.outlined.trace.has_numbers + (value.stored_grad is not None)
            grid = as_grid(value.data, 24) if self.outlined.small and value.shape else None
            grid = grid if grid is not None and grid.shape[1] <= 6 else None
            rows = bool(value.shape) + kinds * (1 if grid is None else len(grid))
            numbers = 110 if not value.shape or not kinds else 215 if grid is None else 42 + CELL * grid.shape[1]
            widths += [numbers, len(str(value.shape)) * REMARK_LETTER]
        width = 16 * math.ceil((max(widths, default=0) + PADDING + 30 * ("opens" in data)) / 16)
        height = LINE * (len(title) + len(remarks) + rows) + 14
        return {"lines": [title, remarks], "grid": grid is not None, "size": (width, height)}


def _folding(root: Block, is_top: bool) -> Folding:
    """A view shows one level. Only short loops open within it, and at the top the model itself."""
    opened, waiting = set(), list(root.children)
    while waiting:
        block = waiting.pop()
        group, is_most = block.group, 2 * len(block.statements) > max(len(root.statements), 2)
        is_model = is_top and group is not None and not (group.library or group.name) and is_most
        short = block.is_loop and sum(len(turn.children) for turn in block.children) <= MOST_UNROLLED
        if is_model or short or not (group or block.is_loop):
            opened.add(block)
            waiting += block.children
    return Folding(opened, rolled=False)


def _kind(box: Box) -> str:
    if not box.blocks:
        return box.head.role.value if box.head.op is None else "outside"
    if box.group is not None and box.group.kernel:
        return "kernel"
    return "layer" if box.parameters() else "result" if box.is_closed else box.head.role.value


def _length(text: str) -> int:
    return len(text) + sum(unicodedata.east_asian_width(letter) in "WF" for letter in text if letter > "\u10ff")


def _wrapped(text: str, length: int) -> list[str]:
    return [text] if len(text) <= length else textwrap.wrap(text, length, max_lines=3, placeholder=" …")
