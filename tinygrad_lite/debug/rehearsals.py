"""Looking inside compiled calls, which have no graph.

A call that was replayed has no effects in Python. So it can be rehearsed: run once more, eagerly, from the state that
it started in, after which everything is put back. The user gets the replay's results, to the last bit.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ..engine.graph import Node
from ..engine.pieces import handover
from ..engine.state import enable_grad, local
from ..engine.tensor import Tensor
from ..engine.writes import store
from ..ops.cores import cores
from ..ops.random import default_generator
from ..optim import Optimizer
from ..recording.restore import Restorer
from ..tree import leaves
from .listener import Backward, Call, Listener

MOST_STEPS, MOST_BYTES = 4096, 64 << 20  # that a journal keeps, and of their arguments


class Rehearsal(Listener):
    """Runs compiled functions eagerly, and tells only the one who asked."""

    def __init__(self, backward: Callable[[Sequence[Node], Backward], None], module: Callable[..., Any]) -> None:
        self.backward, self.module = backward, module  # type: ignore[method-assign,assignment]
        self.running = False
        self.modules: deque[Any] = deque(maxlen=16)  # that were called

    def compiled(self, compiled: Any, run: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return compiled.__wrapped__(*args, **kwargs)

    @contextmanager
    def undone(self, *roots: object) -> Iterator[None]:
        """Nothing that happens in this block lasts, not even an error."""
        compiler, handover.run = handover.run, None  # it must not count these calls, or it would compile sooner
        before = self.running, local.state.watcher
        self.running, local.state.watcher = True, self
        try:
            with cores.on_one_thread(), Restorer(*roots), suppress(Exception):  # the replays need the other cores
                yield
        finally:
            handover.run, (self.running, local.state.watcher) = compiler or handover.run, before


class Piece(NamedTuple):
    """A compiled call whose results are differentiated outside it, and are one node each in the graph."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    nodes: list[Node | None]


def live_nodes(result: Any) -> list[Node | None]:
    nodes = [leaf.grad_fn if isinstance(leaf, Tensor) else None for leaf in leaves(result)]
    return [None if node is None or node.spent else node for node in nodes]


def stand_ins_for(pieces: Iterable[Piece], graph: Iterable[Node], rehearsal: Rehearsal) -> dict[Node, Node]:
    """For each result of a piece, the node of the same result when the piece runs eagerly."""
    found: dict[Node, Node] = {}
    wanted = set(graph)
    for function, args, kwargs, nodes in pieces:
        if not wanted.isdisjoint(nodes):
            with rehearsal.undone(function, args, kwargs), enable_grad():
                pairs = zip(nodes, live_nodes(function(*args, **kwargs)), strict=False)
                found |= {node: eager for node, eager in pairs if node and eager and node in wanted}
    return found


class Journal:
    """A checkpoint and the compiled steps since, from which the step that made a NaN can be run again.

    A checkpoint for each step would cost a copy of the weights, because replays write them in place.
    """

    def __init__(
        self, functions: Sequence[Any] = (), optimizers: Sequence[Optimizer] = (), step: int = 0, last: int = 0
    ) -> None:
        """It begins after `step`, and has room up to step `last`."""
        self.roots, self.step, self.last = (functions, optimizers), step, last
        self.checkpoint = Restorer(*self.roots) if functions else ExitStack()
        self.groups = [group for optimizer in optimizers for group in optimizer.param_groups if "lr" in group]
        # For each step: the function, its kwargs, the generator's counter, the number of args, those, and each
        # group's rate. One flat list leaves the garbage collector nothing to do.
        self.calls: list[Any] = []
        self.losses: list[tuple[int, float]] = []  # of some of the steps

    def steps(self) -> Iterator[tuple[Any, tuple[Any, ...], dict[str, Any], int, list[Any]]]:
        rest = iter(self.calls)
        for compiled, kwargs, draws, count in zip(rest, rest, rest, rest, strict=True):
            yield compiled, tuple(islice(rest, count)), kwargs or {}, draws, list(islice(rest, len(self.groups)))

    def run_again(self, rehearsal: Rehearsal, before: Callable[[int], bool]) -> None:
        """Rehearse the steps in turn, for as long as `before(step)` says so."""
        calls = list(self.steps())
        with rehearsal.undone(*self.roots, [call[1:3] for call in calls]):
            self.checkpoint.close()
            for step, (compiled, args, kwargs, draws, rates) in enumerate(calls, self.step):
                if not before(step):
                    break
                store(default_generator.counter, np.asarray(draws, np.int64), None)
                for group, rate in zip(self.groups, rates, strict=True):
                    group["lr"] = rate
                with enable_grad():
                    compiled.__wrapped__(*args, **kwargs)


def longest_journal(arguments: Any, earlier: Any) -> int:
    """In steps: fewer if their batches take much memory. One that was given `earlier` too will mostly come again."""
    known = set(map(id, leaves(earlier)))
    sizes = {id(x): getattr(x._data if isinstance(x, Tensor) else x, "nbytes", 0) for x in leaves(arguments)}
    size = sum(size // 8 if key in known else size for key, size in sizes.items())
    return min(max(MOST_BYTES // (size + 1), 16), MOST_STEPS)
