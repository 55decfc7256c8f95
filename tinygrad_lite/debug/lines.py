"""The user's line for each node of a graph, found with no tracer, so that ops take their usual paths."""

from __future__ import annotations

import sys
from collections import defaultdict
from types import FrameType

from ..engine.stamps import stamp_nodes
from ..recording.names import is_users
from ..recording.trace import Entry, Line, Trace

MOST_LINES = 200_000  # noted between two backward passes


def users_line() -> Line | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_users(frame):
        frame = frame.f_back
    return None if frame is None else Line(frame.f_code.co_filename, frame.f_lineno)


class Lines:
    """The user's line for each node. They are noted only now and then; other passes are taken to match the last."""

    def __init__(self) -> None:
        self.by_order: dict[int, Line | None] = {}
        self.usual: dict[object, list[Line | None]] = {}  # for each op in each module, the lines in turn

    def note(self, on: bool) -> None:
        stamp_nodes(self._stamp, on)

    def _stamp(self, order: int) -> None:
        if len(self.by_order) >= MOST_LINES:
            self.by_order.clear()
        self.by_order[order] = users_line()

    def give_to(self, trace: Trace) -> None:
        alike: dict[object, list[Entry]] = defaultdict(list)
        for value in trace.values:
            if value.node is not None and value.op is not None:
                value.line = self.by_order.get(value.node.order)
                alike[value.op, id(value.path[-1].module) if value.path else 0].append(value)
        if all(value.line for values in alike.values() for value in values):
            earlier = self.usual if len(self.usual) < 10 * len(alike) + 1000 else {}
            self.usual = earlier | {key: [value.line for value in values] for key, values in alike.items()}
        for key, values in alike.items():
            lines = self.usual.get(key, [])
            if len(lines) == len(values) or len(set(lines)) == 1:
                for position, value in enumerate(values):
                    value.line = value.line or lines[position % len(lines)]
        self.by_order.clear()
