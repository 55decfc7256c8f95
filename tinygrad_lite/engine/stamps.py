"""Noting the user's line for each new node. It costs nothing while nobody asks, so `debug` can ask now and then."""

from __future__ import annotations

import os
import sys

from . import graph

LIBRARY = os.path.dirname(os.path.dirname(__file__)) + os.sep
MOST_STAMPS = 200_000

_next_order = graph.next_order
_tables: dict[int, dict[int, tuple[str, int]]] = {}


def stamp_nodes(table: dict[int, tuple[str, int]], on: bool) -> None:
    """Start or stop filling `table` with `node.order: users_place()`."""
    if on:
        _tables[id(table)] = table
    else:
        _tables.pop(id(table), None)
    graph.next_order = _stamped_order if _tables else _next_order


def users_place() -> tuple[str, int]:
    """The file and line number of the nearest caller outside the library."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(LIBRARY):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def _stamped_order() -> int:
    order, place = _next_order(), users_place()
    for table in tuple(_tables.values()):
        if len(table) >= MOST_STAMPS:
            table.clear()
        table[order] = place
    return order
