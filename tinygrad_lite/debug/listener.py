"""Hearing of each backward pass from the engine, and keeping its graph for a look afterwards.

No tracer runs, so the user's ops take their usual paths and give the same bits.
"""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from ..engine.graph import LEAF, Array, Node
from ..engine.stamps import stamp_nodes, users_place
from ..engine.state import local
from ..engine.tensor import Tensor, wrap
from ..recording.revisions import revised, standalone
from ..recording.trace import Entry, Line, Trace, held

Backward: TypeAlias = Callable[[], dict[Node, Tensor]]  # runs a backward pass, and returns the leaves' gradients
Call: TypeAlias = Callable[[tuple[Any, ...], dict[str, Any]], Any]
Saved: TypeAlias = dict[Node, tuple[tuple[Array, ...], Array]]  # the arrays that backward() is about to release


class Listener:
    """The engine's `Watcher`. Listeners nest: each passes every event on to the one that was there before it."""

    outer: Any = None

    def __enter__(self) -> Self:
        state = local.state
        self.outer, state.watcher = state.watcher, self
        return self

    def __exit__(self, *error: object) -> None:
        if local.state.watcher is self:
            local.state.watcher = self.outer
        for inner in listeners():  # set_detect_anomaly does not nest as `with` blocks do
            if inner.outer is self:
                inner.outer = self.outer
        self.outer = None

    def backward(self, roots: Sequence[Node], run: Backward) -> None:
        self.pass_backward(roots, run)

    def pass_backward(self, roots: Sequence[Node], run: Backward) -> dict[Node, Tensor]:
        if self.outer is None:
            return run()
        results = []
        self.outer.backward(roots, lambda: results.append(run()) or results[0])  # type: ignore[func-returns-value]
        return results[0]

    def module(self, module: Any, run: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return run(args, kwargs) if self.outer is None else self.outer.module(module, run, args, kwargs)

    def compiled(self, compiled: Any, run: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return run(args, kwargs) if self.outer is None else self.outer.compiled(compiled, run, args, kwargs)


def listeners() -> Iterator[Any]:
    """Those of this thread, innermost first."""
    listener: Any = local.state.watcher
    while listener is not None:
        yield listener
        listener = listener.outer


def users_line() -> Line:
    return Line(*users_place())


class Lines:
    """The user's line for each node. They are noted only now and then; other passes are taken to match the last."""

    def __init__(self) -> None:
        self.by_order: dict[int, tuple[str, int]] = {}
        self.usual: dict[object, list[Line | None]] = {}  # for each op in each module, the lines in turn

    def note(self, on: bool) -> None:
        stamp_nodes(self.by_order, on)

    def give_to(self, trace: Trace) -> None:
        alike: dict[object, list[Entry]] = defaultdict(list)
        for value in trace.values:
            if value.node is not None and value.op is not None:
                place = self.by_order.get(value.node.order)
                value.line = place and Line(*place)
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


def save_graph(roots: Sequence[Node]) -> Saved:
    saved: Saved = {}
    waiting: list[Node | None] = list(roots)
    for node in waiting:
        if node is not None and node.op is not LEAF and node not in saved:
            saved[node] = node.args, node.out
            waiting += node.parents
    return saved


def trace_of_saved(roots: Sequence[Node], saved: Saved, stand_ins: Mapping[Node, Node] | None = None) -> Trace:
    """The trace of a graph as it was before backward(). A stand-in replaces its node, and has a graph of its own."""
    stand_ins = stand_ins or {}
    saved = save_graph(list(stand_ins.values())) | saved
    copies = {node: copy.copy(node) for node in saved}
    copies |= {node: copies[stand_in] for node, stand_in in stand_ins.items()}
    for node, (args, out) in saved.items():
        if node not in stand_ins:
            twin = copies[node]
            twin.args, twin.out, twin.spent = args, out, False
            twin.parents = tuple([parent and copies.get(parent, parent) for parent in node.parents])
    trace = Trace()
    for node in sorted(stand_ins, key=lambda node: -node.order):  # each is newer than the nodes that use it
        trace.value_of(copies[node].out, copies[node])
    trace.end_at(*[wrap(root.out, root) for root in [copies.get(root, root) for root in roots]])
    return trace


def refill_buffers(trace: Trace) -> None:
    """The graph keeps no version of a tensor that is written in parts. Make them again, starting from zeros."""
    for value in trace.values:
        if value.op is None or not value.op.touches_part:
            continue
        whole = value.inputs[0]
        if not held(whole.stored):
            whole.stored = np.zeros(whole.shape, whole.dtype)
        value.stored_args = (whole.stored, *value.stored_args[1:])
        if not held(value.stored):
            before, *others = value.args
            result = value.op.forward(before, *others, **value.options)
            value.stored = revised(result, before, whole.stored) if value.op.update else standalone(result)
