"""Folded boxes with their titles and arrows, as DOT and as text."""

from __future__ import annotations

import math
import textwrap
from collections import Counter
from typing import Any, NamedTuple

from ..engine.graph import SMALL
from . import labels
from .faults import find_fault
from .figures import as_grid, in_a_line, number, rms
from .fold import Box, Folder, Loop
from .labels import GREY, RED, cell, font, table
from .names import Names
from .picture import Picture
from .statements import Statements
from .trace import Group, Role, Trace, Value, held

FONT = "Helvetica,Arial,sans-serif"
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
        self.names = Names(self.statements.heads if every_op else shown, trace.root)
        if not every_op:
            self._share_names()
        self.sizes = Counter(group for box in self.boxes if box.head.op is not None for group in box.path)
        self.framed = self._framed()
        fault = find_fault(trace)
        self.fault = None if fault is None else self.box_of[self.statements.head_for(fault.origin.value)]
        folded = any(box.twins or (box.group and not box.group.library) for box in self.boxes)
        large = any(value.data.size > 1000 for value in trace.values)
        self.largest_grid = 4 if large or (folded and len(self.boxes) > 8) else SMALL

    def _connect(self) -> tuple[list[Arrow], set[Value]]:
        arrows: dict[Arrow, None] = {}
        exports = {self.trace.root}
        for value in self.statements.heads:
            head, user = self.box_of[value], self.twin_of[value]
            for operand in self.statements.operands(value):
                tail, maker = self.box_of[operand], self.twin_of[operand]
                if maker is not user:
                    exports.add(operand)
                    carried = operand.op is not None and bool(tail.twins) and self.ids[tail] >= self.ids[head]
                    arrows[Arrow(tail, head, carried)] = None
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
                    loop.name = next((_caption(group) for group in same if group in path[level:]), "")
        return framed | {group for group in sizes if isinstance(group, Loop) or group.kernel}

    def _share_names(self) -> None:
        """Values that the picture does not tell apart go by one name: later repetitions, and the pieces of a split."""
        for box in self.boxes:
            for value in box.members:
                if value in self.exports and value not in self.names:
                    self.names[value] = self.names[self.outputs(box)[0]]
            for twin in box.twins:
                for value, original in zip(reversed(twin.members), reversed(box.members), strict=False):
                    if value in self.exports:
                        self.names[value] = self.names[original]

    def _exported(self, box: Box) -> list[Value]:
        return [value for value in box.members if value in self.exports] or [box.head]

    def outputs(self, box: Box) -> list[Value]:
        """The values that a box is named after. It shows the last one's numbers."""
        exported = self._exported(box)
        return exported if len(exported) <= MOST_NAMES else exported[-1:]

    def title(self, box: Box) -> str:
        if box.group is None:
            return self.statements.line(box.head, self.names)
        if box.head.op is None:
            return box.group.title
        used = [o for value in box.members for o in self.statements.operands(value) if self.twin_of[o] is not box]
        passed = [value for value in map(self.trace.find, box.group.arguments) if value is not None]
        in_order = [head for value in passed for head in self.statements.heads_behind(value) if head in used]
        arguments = list(dict.fromkeys(self.names[value] for value in (*in_order, *used)))
        arguments[MOST_NAMES:] = ["…"] * (len(arguments) > MOST_NAMES)
        results = ["…"] * (len(self._exported(box)) > MOST_NAMES) + [self.names[value] for value in self.outputs(box)]
        return f"{', '.join(results)} = {box.group.title}({', '.join(arguments)})"

    def subtitle(self, box: Box) -> str:
        """What a folded box holds."""
        if box.head.op is None:
            return ""
        if box.group is None or box.group.library:
            layer = next((group for group in reversed(box.path) if not group.library), None)
            alone = layer is not None and layer.name and layer not in self.framed and self.sizes[layer] == 1
            return _caption(layer) if layer and alone else ""
        count = sum(value.data.size for value in _parameters(box))
        ops = Counter(value.op.name for value in box.members if value.op)
        if box.group.module is None:
            facts = [", ".join([name for name, _ in ops.most_common(4)] + ["…"] * (len(ops) > 4))]
        else:
            facts = [box.group.name]
        return " · ".join(filter(None, [*facts, f"{count:,} parameters" if count else ""]))

    def gradient_sizes(self, box: Box) -> list[float | None]:
        return [rms([self.outputs(twin)[-1].grad]) for twin in _sample([box, *box.twins])]

    def _span(self, box: Box) -> str:
        """A repeated scalar's first and last value."""
        ends = [self.outputs(twin)[-1].data for twin in (box, box.twins[-1])]
        return " … ".join(map(in_a_line, ends)) if all(held(end) and not end.ndim for end in ends) else ""

    def label(self, box: Box) -> str:
        value, key = self.outputs(box)[-1], self.ids[box]
        lines = textwrap.wrap(self.title(box), 52, break_long_words=False, break_on_hyphens=False) or [""]
        title = "<BR/>".join(font(line, size=12, bold=True) for line in lines)
        shape = font(f"  {value.shape}", GREY, 10) if value.shape else ""
        rows = [[cell(title + shape, colspan=labels.COLUMNS, cellpadding=2)]]
        if subtitle := self.subtitle(box):
            rows.append([cell(font(subtitle, GREY, 9), colspan=labels.COLUMNS)])
        if box is self.fault:
            rows.append([cell(font("NaN or inf starts here", RED, 10, bold=True), colspan=labels.COLUMNS)])
        if box.group is not None and value.op is None:
            return table(rows, padding=1)
        if box.twins and (span := self._span(box)):
            rows.append(labels.row("value", labels.strip(span, labels.tint(labels.BLUE, 0.5)), f"value-{key}"))
        elif self.trace.has_numbers:
            rows.append(labels.row("value", labels.value_block(value.data, self.largest_grid), f"value-{key}"))
        if value.grad is not None and box.twins:
            rows.append(labels.row("grad", labels.series_block(self.gradient_sizes(box)), f"grad-{key}"))
        elif value.grad is not None:
            rows.append(labels.row("grad", labels.gradient_block(value.grad, self.largest_grid), f"grad-{key}"))
        sizes = [rms(weight.grad for weight in _parameters(twin)) for twin in _sample([box, *box.twins])]
        if box.group is not None and sizes[0] is not None:
            block = labels.strip(f"rms {number(sizes[0])}", labels.heat(sizes[0]))
            rows.append(labels.row("param grad", labels.series_block(sizes) if box.twins else block, f"weights-{key}"))
        return table(rows)

    def _direction(self) -> str:
        """Left to right reads best, until the graph is too long for a page."""
        ranks = dict.fromkeys(self.boxes, 1)
        for arrow in sorted(self.arrows, key=lambda arrow: self.ids[arrow.head]):
            if not arrow.carried:
                ranks[arrow.head] = max(ranks[arrow.head], ranks[arrow.tail] + 1)
        scalars = all(box.head.data.size == 1 for box in self.boxes)
        return (
            "LR"
            if max(ranks.values()) <= (11 if self.statements.exact and self.trace.has_numbers else 9 if scalars else 7)
            else "TB"
        )

    def _legend(self) -> str:
        roles = [role for role in labels.FILLS if any(_role(box) is role for box in self.boxes)]
        coloured = [
            box
            for box in self.boxes
            if any(value.grad is not None for value in box.members)
            and (box.twins or as_grid(box.head.data, self.largest_grid) is None)
        ]
        notes = list(self.trace.notes)
        if any(box.twins for box in coloured):
            notes.insert(0, "A repeated box shows its first values, and its gradient's size from first to last.")
        return labels.legend(roles, bool(coloured), notes)

    def dot(self) -> str:
        import graphviz

        graph = graphviz.Digraph()
        graph.attr(rankdir=self._direction(), fontname=FONT, nodesep="0.22", ranksep="0.3", pad="0.15", newrank="true")
        graph.attr("node", shape="box", fontname=FONT, margin="0.07,0.04", height="0.3")
        graph.attr("edge", color=GREY, arrowsize="0.7", fontname=FONT)
        self._add_boxes(graph, self.boxes, 0)
        for tail, head, carried in self.arrows:
            ends = self.ids[tail], self.ids[head]
            style: dict[str, str] = {"id": "arrow-{}-{}".format(*ends)}
            if carried:  # written backwards, so that the layout sees no cycle
                style |= {"style": "dashed", "dir": "back", "color": labels.VALUE_INK}
                ends = ends[::-1]
            elif tail.head.op is not None:
                style["weight"] = "4"  # keeps the main path straight
            graph.edge(*[f"n{end}" for end in ends], **style)
        graph.attr(label=f"<{self._legend()}>")
        return str(graph.source)

    def _add_boxes(self, graph: Any, boxes: list[Box], level: int) -> None:
        frames: dict[Group, list[Box]] = {}
        for box in boxes:
            if len(box.path) > level:
                frames.setdefault(box.path[level], []).append(box)
            else:
                self._add_box(graph, box)
        for group, inside in frames.items():
            if group not in self.framed:
                self._add_boxes(graph, inside, level + 1)
                continue
            with graph.subgraph(name=f"cluster_{self.ids[inside[0]]}_{level}") as frame:
                frame.attr(labeljust="r" if isinstance(group, Loop) else "l", margin="8", **_frame_style(group))
                self._add_boxes(frame, inside, level + 1)

    def _add_box(self, graph: Any, box: Box) -> None:
        role = _role(box)
        style = {"style": labels.STYLES.get(role, "filled,rounded"), "color": labels.BORDERS[role]}
        if box is self.fault:
            style |= {"color": RED, "penwidth": "2.5"}
        key = self.ids[box]
        graph.node(f"n{key}", f"<{self.label(box)}>", id=f"box-{key}", fillcolor=labels.FILLS[role], **style)

    def _reading_order(self) -> list[Box]:
        """Each source comes just before the first op that uses it, or before the loop that this op is in."""
        starts = {group: self.ids[box] for box in reversed(self.boxes) if box.head.op for group in box.path}
        places = dict(self.ids)
        for tail, head, _ in sorted(self.arrows, key=lambda arrow: -self.ids[arrow.head]):
            if tail.head.op is None:
                loops = [group for group in head.path if isinstance(group, Loop) and group not in tail.path]
                places[tail] = starts[loops[0]] if loops else self.ids[head]
        return sorted(self.boxes, key=lambda box: (places[box], box.head.op is not None, len(box.path)))

    def text(self) -> str:
        rows = [("", "shape", "value", "grad")]
        loops: list[Group] = []
        for box in self._reading_order():
            frames = [group for group in box.path if isinstance(group, Loop) or group.kernel]
            rows += [("  " * i + group.title + ":", "", "", "") for i, group in enumerate(frames) if group not in loops]
            loops, value = loops + frames, self.outputs(box)[-1]
            grad = "" if value.grad is None else in_a_line(value.grad, gradient=True)
            if box.twins and (sizes := self.gradient_sizes(box))[0] is not None and sizes[-1] is not None:
                grad = f"rms {number(sizes[0])} first, {number(sizes[-1])} last"
            title = "  " * len(frames) + self.title(box) + ("  <- NaN or inf starts here" if box is self.fault else "")
            numbers = (box.twins and self._span(box)) or (in_a_line(value.data) if self.trace.has_numbers else "")
            rows.append((title, str(value.shape), numbers, grad))
        columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
        padded = [[text.ljust(min(max(map(len, column)), 56)) for text in column] for column in columns]
        return "\n".join(["  ".join(row).rstrip() for row in zip(*padded, strict=True)] + self.trace.notes)

    def picture(self) -> Picture:
        return Picture(self.dot(), self.text(), len(self.boxes))


def _role(box: Box) -> Role:
    return box.head.role


def _parameters(box: Box) -> list[Value]:
    return [value for value in box.members if value.role is Role.PARAMETER]


def _sample(twins: list[Box]) -> list[Box]:
    """Enough of the repetitions to show a trend, with the first and the last."""
    return [*twins[: -1 : math.ceil(len(twins) / 100)], twins[-1]]


def _caption(group: Group) -> str:
    return f"{group.name}: {group.title}" if group.name else group.title


def _frame_style(group: Group) -> dict[str, str]:
    if isinstance(group, Loop):
        caption = font(f"{group.name}  ", GREY, 10) + font(group.title, labels.VALUE_INK, 18, bold=True)
        return {"label": f"<{caption}>", "style": "rounded,dashed", "color": labels.VALUE_INK, "bgcolor": "#f6f9fe"}
    ink, border, fill = (labels.VALUE_INK, labels.BLUE, "#eaf2fd") if group.kernel else (GREY, "#d5d9e0", "#fafafb")
    caption = font(_caption(group), ink, 10, bold=group.kernel)
    return {"label": f"<{caption}>", "style": "rounded", "color": border, "bgcolor": fill}
