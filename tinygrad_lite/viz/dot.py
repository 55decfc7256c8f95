"""A diagram as DOT."""

from __future__ import annotations

import itertools
import textwrap
from collections import Counter
from typing import Any

from ..engine.graph import SMALL
from ..recording.trace import PHASES, EntryRole, held
from . import labels, readings
from .diagram import Box, Diagram, Frame, caption_of
from .figures import as_grid, number
from .labels import FONT, GREY, RED, cell, font, table

DIRECTIONS = ("TB", "LR", "BT", "RL")
MOST_UNSEEN = 200


def dot_of(diagram: Diagram, direction: str | None = None) -> str:
    return _Writer(diagram, direction or best_direction(diagram)).source()


def best_direction(diagram: Diagram) -> str:
    """Left to right reads best, until the graph is too long for a page."""
    scalars = all(box.head.size == 1 for box in diagram.boxes)
    return "LR" if max(diagram.ranks().values()) <= (9 if scalars else 7 if diagram.outlined.small else 5) else "TB"


def wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False, max_lines=4, placeholder=" …")


class _Writer:
    def __init__(self, diagram: Diagram, direction: str) -> None:
        self.diagram, self.direction = diagram, direction
        self.fault = readings.faulty_box(diagram)
        self.loss = readings.loss_of(diagram.trace)
        self.sizes = Counter(frame for box in diagram.boxes if box.blocks for frame in box.frames)
        folded = any(len(box.results) > 1 or box.is_closed for box in diagram.boxes) and len(diagram.boxes) > 8
        crowded = len(diagram.boxes) > 16 and any(box.head.shape for box in diagram.boxes)
        self.compact = folded or crowded or any(value.size > 1000 for value in diagram.trace.values)
        self.largest_grid = SMALL // 8 if self.compact else SMALL
        self.across = direction in ("LR", "RL")
        self.width = 30 if self.across and self.compact else 60

    def source(self) -> str:
        import graphviz

        diagram, graph = self.diagram, graphviz.Digraph()
        graph.attr(rankdir=self.direction, fontname=FONT, nodesep="0.22", ranksep="0.26", pad="0.15", newrank="true")
        graph.attr("node", shape="box", fontname=FONT, margin="0.07,0.04", height="0.3")
        graph.attr("edge", color=GREY, arrowsize="0.7", fontname=FONT)
        self._add_boxes(graph, diagram.boxes, 0)
        for tail, head, carried in diagram.arrows:
            ends = diagram.ids[tail], diagram.ids[head]
            style: dict[str, str] = {"id": "arrow-{}-{}".format(*ends)}
            if carried:
                style |= {"style": "dashed", "color": labels.VALUE_INK}
                if ends[0] > ends[1]:  # written backwards, so that the layout sees no cycle
                    style["dir"], ends = "back", ends[::-1]
            elif EntryRole.EVENT in (tail.head.role, head.head.role):
                style |= {"color": labels.GRAD_INK, "penwidth": "1.4"}
            elif ends[1] - ends[0] == 1 and tail.blocks:
                style["weight"] = "8"  # keeps the main path straight, so that a skip connection goes around it
            graph.edge(*[f"n{end}" for end in ends], **style)
        pull = "4" if diagram.trace.has_numbers else "0"
        for before, after in self._between_phases() or diagram.stacked() * (not self.across):
            graph.edge(f"n{diagram.ids[before]}", f"n{diagram.ids[after]}", style="invis", weight=pull)
        graph.attr(label=f"<{self._legend()}>")
        return str(graph.source)

    def _between_phases(self) -> list[tuple[Box, Box]]:
        """Unseen arrows that put a compiled step's forward pass, backward pass and update one after the other."""
        phases: dict[str, list[Box]] = {title: [] for title in PHASES}
        for box in self.diagram.boxes if not self.diagram.trace.has_numbers else ():
            if box.blocks and box.frames and box.frames[0].group and box.frames[0].group.phase:
                phases[box.frames[0].group.title].append(box)
        inner = [arrow for arrow in self.diagram.arrows if arrow.tail.frames[:1] == arrow.head.frames[:1]]
        tails, heads = {arrow.tail for arrow in inner}, {arrow.head for arrow in inner}
        pairs = [
            pair for both in itertools.pairwise(filter(None, phases.values())) for pair in itertools.product(*both)
        ]
        return [(last, first) for last, first in pairs if last not in tails and first not in heads][:MOST_UNSEEN]

    def _add_boxes(self, graph: Any, boxes: list[Box], level: int, merged: Frame | None = None) -> None:
        frames: dict[Frame, list[Box]] = {}
        for box in boxes:
            if len(box.frames) > level:
                frames.setdefault(box.frames[level], []).append(box)
            else:
                self._add_box(graph, box)
        for frame, inside in frames.items():
            if frame is merged or not self._is_drawn(frame, inside[-1], level):
                self._add_boxes(graph, inside, level + 1)
                continue
            body = self._body_of(frame, inside[-1], level)
            with graph.subgraph(name=f"cluster_{self.diagram.ids[inside[0]]}_{level}") as cluster:
                cluster.attr(labeljust="l", margin="9", **_frame_style(frame, body))
                self._add_boxes(cluster, inside, level + 1, body)

    def _body_of(self, frame: Frame, box: Box, level: int) -> Frame | None:
        """The call that is all of a loop's turn. One frame does for both."""
        inner = box.frames[level + 1 : level + 2]
        same = frame.times and inner and inner[0].group and self.sizes[inner[0]] == self.sizes[frame]
        return inner[0] if same else None

    def _is_drawn(self, frame: Frame, box: Box, level: int) -> bool:
        """A layer of one line says its name in its box, and the one model of a picture needs no frame."""
        group = frame.group
        if group is None or group.kernel or group.phase:
            return True
        if len(frame.blocks[0].statements) == 1 and group.name:
            return False
        if group.module is not None and not group.name:
            others = [x for x in self.sizes if x.group and x.group.module is not None and not x.group.name]
            return len(others) > 1 and len(frame.blocks[0].statements) > 1
        return self.sizes[frame] > 1 or not group.library and not box.is_closed and group.module is None

    def _add_box(self, graph: Any, box: Box) -> None:
        role = EntryRole.RESULT if box.is_closed else box.head.role
        style = {"style": labels.STYLES.get(role, "filled,rounded"), "color": labels.BORDERS[role]}
        style["fillcolor"] = labels.FILLS[role]
        if box.parameters() and self.diagram.trace.has_numbers:
            style |= {"color": labels.BORDERS[EntryRole.PARAMETER], "fillcolor": labels.LAYER}
        if box.group is not None and box.group.kernel:
            style |= {"color": labels.VALUE_INK, "fillcolor": labels.KERNEL}
        if _hides_more(box):
            style["peripheries"] = "2"
        if box is self.fault:
            style |= {"color": RED, "penwidth": "2.5"}
        key = self.diagram.ids[box]
        graph.node(f"n{key}", f"<{self._label(box)}>", id=f"box-{key}", **style)

    def _label(self, box: Box) -> str:
        diagram, value = self.diagram, box.head
        title = "<BR/>".join(font(line, size=12, bold=True) for line in wrapped(diagram.title(box), self.width) or [""])
        several = len(box.results[0]) > 1
        shape = f"  {diagram.names[value]}: {value.shape}" if several else f"  {value.shape}"
        if value.shape and value.role is not EntryRole.EVENT:
            title += "<BR/>" * (self.width < 60) + font(shape, GREY, 10)
        lines = [font(line, GREY, 9) for text in diagram.remarks(box) for line in wrapped(text, self.width * 4 // 3)]
        if box is self.fault:
            lines.append(font("NaN or inf starts here", RED, 10, bold=True))
        rows = [[cell(title, colspan=labels.COLUMNS, cellpadding=2)]]
        rows += [[cell(line, colspan=labels.COLUMNS)] for line in lines]
        numbers = self._numbers(box) if readings.has_numbers(diagram, box) else []
        if several:
            numbers = [(f"{diagram.names[value]} {name}" if name == "value" else name, x) for name, x in numbers]
        if self.compact and not self.across and numbers:  # side by side, or a tall picture would be twice as tall
            cells = [part for name, block in numbers for part in (labels.caption(name), cell(block))]
            return table([*rows, [cell(table([cells]), colspan=labels.COLUMNS)]])
        return table([*rows, *[[labels.caption(name), cell(x, colspan=labels.COLUMNS - 1)] for name, x in numbers]])

    def _numbers(self, box: Box) -> list[tuple[str, str]]:
        value, numbers = box.head, []
        if span := readings.span(box):
            numbers.append(("value", labels.strip(span, labels.tint(labels.BLUE, 0.5))))
        elif held(value.stored) or not box.is_closed:
            numbers.append(("value", labels.value_block(value.data, self.largest_grid)))
        if len(box.results) > 1 and any(results[0].stored_grad is not None for results in box.results):
            numbers.append(("grad", labels.series_block(readings.gradient_sizes(box), self.loss)))
        elif value.stored_grad is not None:
            numbers.append(("grad", labels.gradient_block(value.grad, self.largest_grid, self.loss)))
        sizes = readings.parameter_gradient_sizes(box)
        if (size := sizes[0]) is not None:
            one = labels.strip(number(size) + labels.warning(size, self.loss), labels.heat(size, self.loss))
            numbers.append(("param grad", labels.series_block(sizes, self.loss) if len(sizes) > 1 else one))
        return numbers

    def _legend(self) -> str:
        boxes, notes = self.diagram.boxes, list(self.diagram.trace.notes)
        shown = {box.head.role for box in boxes} - {EntryRole.EVENT}
        coloured = any(
            box.head.stored_grad is not None
            and (len(box.results) > 1 or box.parameters() or as_grid(box.head.data, self.largest_grid) is None)
            for box in boxes
        )
        if any(len(box.results) > 1 for box in boxes):
            first = "A dashed frame shows its first repetition"
            notes.insert(0, first + (", and each gradient's size from first to last." if coloured else "."))
        if any(map(_hides_more, boxes)):
            notes.insert(0, "A double border has more inside: open it with depth=, or save as .html.")
        return labels.legend([role for role in labels.FILLS if role in shown], coloured, notes)


def _hides_more(box: Box) -> bool:
    return box.is_closed and len(box.blocks[0].statements) > 1 and not (box.group and box.group.library)


def _frame_style(frame: Frame, body: Frame | None) -> dict[str, str]:
    group = frame.group
    if group is None:
        name = font(f"  {caption_of(block.group for block in body.blocks)}", labels.INK, 11) if body else ""
        caption = font(f"×{frame.times:,}", labels.VALUE_INK, 16, bold=True) + name
        return {"label": f"<{caption}>", "style": "rounded,dashed", "color": labels.VALUE_INK, "bgcolor": "#f6f9fe"}
    ink, border, fill = labels.INK, "#b9c0cb", "#fafafb"
    if group.kernel:
        ink, border, fill = labels.VALUE_INK, labels.BLUE, labels.KERNEL
    if group.phase:
        ink, border, fill = labels.PHASE_COLOURS[group.title]
    caption = font(
        caption_of(block.group for block in frame.blocks), ink, 15 if group.phase else 11, group.phase or group.kernel
    )
    return {"label": f"<{caption}>", "style": "rounded", "color": border, "bgcolor": fill}
