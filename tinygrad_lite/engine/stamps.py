"""Telling somebody of each new node. That costs nothing while nobody listens, which is how `debug` finds lines."""

from __future__ import annotations

from collections.abc import Callable

from . import graph
from .state import local

_next_order = graph.next_order
_listeners: list[Callable[[int], None]] = []


def stamp_nodes(listener: Callable[[int], None], on: bool) -> None:
    """Start or stop calling `listener(node.order)` for the nodes that are made while no tracer is active."""
    if on != (listener in _listeners):
        (_listeners.append if on else _listeners.remove)(listener)
        graph.next_order = _stamped_order if _listeners else _next_order


def _stamped_order() -> int:
    order = _next_order()
    if local.state.tracer is None:
        for listener in _listeners:
            listener(order)
    return order
