"""A diagram as text, for a terminal."""

from __future__ import annotations

from ..recording.trace import EntryRole
from . import readings
from .diagram import Box, Diagram, Frame, caption_of
from .figures import in_a_line, number


def _reading_order(diagram: Diagram) -> list[Box]:
    """Each source comes just before the first op that uses it, or before the frame that this op is in."""
    starts = {frame: diagram.ids[box] for box in reversed(diagram.boxes) if box.blocks for frame in box.frames}
    places = dict(diagram.ids)
    for tail, head, _ in sorted(diagram.arrows, key=lambda arrow: -diagram.ids[arrow.head]):
        if not tail.blocks:
            entered = [frame for frame in _headed(head) if frame not in tail.frames]
            places[tail] = starts[entered[0]] if entered else diagram.ids[head]
    return sorted(diagram.boxes, key=lambda box: (places[box], bool(box.blocks), len(_headed(box))))


def _headed(box: Box) -> list[Frame]:
    """The frames that get a heading."""
    return [frame for frame in box.frames if frame.group is None or frame.group.kernel or frame.group.phase]


def _heading(frame: Frame) -> str:
    return f"×{frame.times:,}:" if frame.times else caption_of(block.group for block in frame.blocks) + ":"


def table_of(rows: list[tuple[str, ...]], right: tuple[int, ...] = ()) -> list[str]:
    """Rows in columns, without those that have only a heading. Those in `right` are set flush right."""
    columns = [(place, column) for place, column in enumerate(zip(*rows, strict=True)) if any(column[1:])]
    padded = [
        [(text.rjust if place in right else text.ljust)(min(max(map(len, column)), 56)) for text in column]
        for place, column in columns
    ]
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]


def listing_of(diagram: Diagram) -> str:
    rows: list[tuple[str, ...]] = [("", "shape", "value", "grad", "about")]
    fault = readings.faulty_box(diagram)
    entered: set[Frame] = set()
    for box in _reading_order(diagram):
        frames, value = _headed(box), box.head
        rows += [("  " * i + _heading(frame), "", "", "", "") for i, frame in enumerate(frames) if frame not in entered]
        entered.update(frames)
        grad = "" if value.stored_grad is None else in_a_line(value.grad, gradient=True)
        if len(box.results) > 1 and None not in (sizes := readings.gradient_sizes(box)):
            grad = f"rms {number(sizes[0] or 0.0)} first, {number(sizes[-1] or 0.0)} last"
        title = "  " * len(frames) + diagram.title(box) + "  <- NaN or inf starts here" * (box is fault)
        numbers = (readings.span(box) or in_a_line(value.data)) if readings.has_numbers(diagram, box) else ""
        about = "; ".join(dict.fromkeys(diagram.remarks(box)[: box.is_closed] + diagram.carried_into(box)))
        rows.append((title, "" if value.role is EntryRole.EVENT else str(value.shape), numbers, grad, about))
    return "\n".join(table_of(rows) + diagram.trace.notes)
