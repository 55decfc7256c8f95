"""A diagram as text, for a terminal."""

from __future__ import annotations

from ..recording.trace import Group
from .diagram import Diagram
from .figures import in_a_line, number
from .fold import Box, Loop


def _reading_order(diagram: Diagram) -> list[Box]:
    """Each source comes just before the first op that uses it, or before the loop that this op is in."""
    starts = {group: diagram.ids[box] for box in reversed(diagram.boxes) if box.head.op for group in box.path}
    places = dict(diagram.ids)
    for tail, head, _ in sorted(diagram.arrows, key=lambda arrow: -diagram.ids[arrow.head]):
        if tail.head.op is None:
            loops = [group for group in head.path if isinstance(group, Loop) and group not in tail.path]
            places[tail] = starts[loops[0]] if loops else diagram.ids[head]
    return sorted(diagram.boxes, key=lambda box: (places[box], box.head.op is not None, len(box.path)))


def text_of(diagram: Diagram) -> str:
    rows = [("", "shape", "value", "grad")]
    loops: list[Group] = []
    for box in _reading_order(diagram):
        frames = [group for group in box.path if isinstance(group, Loop) or group.kernel]
        rows += [("  " * i + group.title + ":", "", "", "") for i, group in enumerate(frames) if group not in loops]
        loops, value = loops + frames, diagram.outputs(box)[-1]
        grad = "" if value.grad is None else in_a_line(value.grad, gradient=True)
        if box.twins and (sizes := diagram.gradient_sizes(box))[0] is not None and sizes[-1] is not None:
            grad = f"rms {number(sizes[0])} first, {number(sizes[-1])} last"
        mark = "  <- NaN or inf starts here" if box is diagram.fault else ""
        title = "  " * len(frames) + diagram.title(box) + mark
        numbers = (box.twins and diagram.span(box)) or (in_a_line(value.data) if diagram.trace.has_numbers else "")
        rows.append((title, "", "", "") if box.is_pile else (title, str(value.shape), numbers, grad))
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    padded = [[text.ljust(min(max(map(len, column)), 56)) for text in column] for column in columns]
    return "\n".join(["  ".join(row).rstrip() for row in zip(*padded, strict=True)] + diagram.trace.notes)
