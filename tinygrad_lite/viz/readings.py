"""The numbers that a picture or its text shows for a box."""

from __future__ import annotations

import numpy as np

from ..recording.trace import Entry, EntryRole, Trace, held
from .diagram import Box, Diagram
from .faults import find_fault
from .figures import in_a_line, rms

MOST_TURNS = 16


def loss_of(trace: Trace) -> float:
    """The number against which a gradient's size is judged."""
    root = trace.root
    return float(root.data.item()) if root.size == 1 and held(root.stored) else 1.0


def has_numbers(diagram: Diagram, box: Box) -> bool:
    return diagram.trace.has_numbers and box.head.role is not EntryRole.EVENT


def _turns(box: Box) -> list[int]:
    """Enough of the repetitions to show a trend, with the first and the last."""
    count = len(box.results)
    return [round(turn) for turn in np.linspace(0, count - 1, min(count, MOST_TURNS))]


def gradient_sizes(box: Box) -> list[float | None]:
    return [rms([box.results[turn][0].grad]) for turn in _turns(box)]


def parameter_gradient_sizes(box: Box) -> list[float | None]:
    """One for each repetition, or just one if they all share their parameters."""
    turns = [0] if box.parameters(0) == box.parameters(-1) else _turns(box)
    return [rms(weight.grad for weight in box.parameters(turn)) for turn in turns]


def span(box: Box) -> str:
    """A repeated scalar's first and last value."""
    ends = [box.results[turn][0] for turn in (0, -1)]
    repeated = len(box.results) > 1 and all(held(end.stored) and not end.shape for end in ends)
    return " … ".join(in_a_line(end.data) for end in ends) if repeated else ""


def origin_of_fault(trace: Trace) -> Entry | None:
    fault = find_fault(trace) if trace.has_numbers else None
    return None if fault is None else fault.origin.value


def faulty_box(diagram: Diagram) -> Box | None:
    fault = origin_of_fault(diagram.trace)
    return None if fault is None else next((box for box in diagram.boxes if box.holds(fault)), None)
