"""A diagram as DOT."""

from __future__ import annotations

import textwrap
from typing import Any

from ..recording.trace import Group, held
from . import labels
from .diagram import Diagram
from .figures import as_grid, number
from .fold import Box, Loop
from .labels import FONT, GREY, RED, cell, font, table


def _label(diagram: Diagram, box: Box) -> str:
    value, key = diagram.outputs(box)[-1], diagram.ids[box]
    lines = textwrap.wrap(diagram.title(box), 52, break_long_words=False, break_on_hyphens=False) or [""]
    title = "<BR/>".join(font(line, size=12, bold=True) for line in lines)
    shape = font(f"  {value.shape}", GREY, 10) if value.shape and not box.is_pile else ""
    rows = [[cell(title + shape, colspan=labels.COLUMNS, cellpadding=2)]]
    if subtitle := diagram.subtitle(box):
        rows.append([cell(font(subtitle, GREY, 9), colspan=labels.COLUMNS)])
    if box is diagram.fault:
        rows.append([cell(font("NaN or inf starts here", RED, 10, bold=True), colspan=labels.COLUMNS)])
    if box.is_pile:
        return table(rows, padding=1)
    if box.twins and (span := diagram.span(box)):
        rows.append(labels.row("value", labels.strip(span, labels.tint(labels.BLUE, 0.5)), f"value-{key}"))
    elif diagram.for_steps or (diagram.trace.has_numbers and (held(value.data) or box.group is None)):
        rows.append(labels.row("value", labels.value_block(value.data, diagram.largest_grid), f"value-{key}"))
    if box.twins and diagram.outputs(box.twins[-1])[-1].grad is not None:
        rows.append(labels.row("grad", labels.series_block(diagram.gradient_sizes(box)), f"grad-{key}"))
    elif value.grad is not None:
        rows.append(labels.row("grad", labels.gradient_block(value.grad, diagram.largest_grid), f"grad-{key}"))
    sizes = diagram.parameter_gradient_sizes(box)
    if box.group is not None and sizes[0] is not None:
        block = labels.strip(f"rms {number(sizes[0])}", labels.heat(sizes[0]))
        rows.append(labels.row("param grad", labels.series_block(sizes) if box.twins else block, f"weights-{key}"))
    return table(rows)


def _direction(diagram: Diagram) -> str:
    """Left to right reads best, until the graph is too long for a page."""
    ranks = dict.fromkeys(diagram.boxes, 1)
    for arrow in sorted(diagram.arrows, key=lambda arrow: diagram.ids[arrow.head]):
        if not arrow.carried:
            ranks[arrow.head] = max(ranks[arrow.head], ranks[arrow.tail] + 1)
    scalars = all(box.head.data.size == 1 for box in diagram.boxes)
    return "LR" if max(ranks.values()) <= (11 if diagram.for_steps else 9 if scalars else 7) else "TB"


def _legend(diagram: Diagram) -> str:
    roles = [role for role in labels.FILLS if any(box.head.role is role for box in diagram.boxes)]
    coloured = [
        box
        for box in diagram.boxes
        if any(value.grad is not None for value in box.members)
        and (box.twins or as_grid(box.head.data, diagram.largest_grid) is None)
    ]
    notes = list(diagram.trace.notes)
    if any(box.twins for box in coloured):
        notes.insert(0, "A repeated box shows its first values, and its gradient's size from first to last.")
    if any(box.group and box.group.title.endswith(" ops]") for box in diagram.boxes) and not diagram.for_steps:
        notes.append("Consecutive ops share a box to fit the page. depth= opens them.")
    return labels.legend(roles, bool(coloured), notes)


def dot_of(diagram: Diagram) -> str:
    import graphviz

    graph = graphviz.Digraph()
    graph.attr(rankdir=_direction(diagram), fontname=FONT, nodesep="0.22", ranksep="0.3", pad="0.15", newrank="true")
    graph.attr("node", shape="box", fontname=FONT, margin="0.07,0.04", height="0.3")
    graph.attr("edge", color=GREY, arrowsize="0.7", fontname=FONT)
    _add_boxes(diagram, graph, diagram.boxes, 0)
    for tail, head, carried in diagram.arrows:
        ends = diagram.ids[tail], diagram.ids[head]
        style: dict[str, str] = {"id": "arrow-{}-{}".format(*ends)}
        if carried:  # written backwards, so that the layout sees no cycle
            style |= {"style": "dashed", "dir": "back", "color": labels.VALUE_INK}
            ends = ends[::-1]
        elif tail.is_pile:  # its many arrows must not hide the others
            style["color"] = "#cfd3da"
        elif tail.head.op is not None:
            style["weight"] = "4"  # keeps the main path straight
        graph.edge(*[f"n{end}" for end in ends], **style)
    graph.attr(label=f"<{_legend(diagram)}>")
    return str(graph.source)


def _add_boxes(diagram: Diagram, graph: Any, boxes: list[Box], level: int) -> None:
    frames: dict[Group, list[Box]] = {}
    for box in boxes:
        if len(box.path) > level:
            frames.setdefault(box.path[level], []).append(box)
        else:
            _add_box(diagram, graph, box)
    for group, inside in frames.items():
        if group not in diagram.framed:
            _add_boxes(diagram, graph, inside, level + 1)
            continue
        with graph.subgraph(name=f"cluster_{diagram.ids[inside[0]]}_{level}") as frame:
            frame.attr(labeljust="r" if isinstance(group, Loop) else "l", margin="8", **_frame_style(group))
            _add_boxes(diagram, frame, inside, level + 1)


def _add_box(diagram: Diagram, graph: Any, box: Box) -> None:
    role = box.head.role
    style = {"style": labels.STYLES.get(role, "filled,rounded"), "color": labels.BORDERS[role]}
    style["fillcolor"] = labels.FILLS[role]
    if box.group is not None and box.group.kernel:
        style |= {"color": labels.VALUE_INK, "fillcolor": labels.KERNEL}
    if box is diagram.fault:
        style |= {"color": RED, "penwidth": "2.5"}
    key = diagram.ids[box]
    graph.node(f"n{key}", f"<{_label(diagram, box)}>", id=f"box-{key}", **style)


def _frame_style(group: Group) -> dict[str, str]:
    if isinstance(group, Loop):
        caption = font(f"{group.name}  ", GREY, 10) + font(group.title, labels.VALUE_INK, 18, bold=True)
        return {"label": f"<{caption}>", "style": "rounded,dashed", "color": labels.VALUE_INK, "bgcolor": "#f6f9fe"}
    ink, border, fill = (labels.VALUE_INK, labels.BLUE, labels.KERNEL) if group.kernel else (GREY, "#d5d9e0", "#fafafb")
    caption = font(group.caption, ink, 10, bold=group.kernel)
    return {"label": f"<{caption}>", "style": "rounded", "color": border, "bgcolor": fill}
