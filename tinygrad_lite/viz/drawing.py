"""`draw`: a computation as a picture."""

from __future__ import annotations

from functools import partial
from typing import Literal

from ..nn import Module
from ..nn.through_time import RECURRENT
from ..recording.restore import Restorer
from ..recording.subjects import Subject, trace_of
from ..recording.trace import Entry, Trace
from .chain import Chain
from .diagram import Diagram, Outlined
from .dot import DIRECTIONS, dot_of
from .fold import IN_FULL, is_level, to_depth, to_fit
from .opening import open_ops
from .page import Explorer
from .picture import Picture
from .programs import is_compiled, read_program
from .text import listing_of

Direction = Literal["TB", "LR", "BT", "RL"]


def check_depth(depth: int | None) -> None:
    if depth is not None and (type(depth) is not int or depth < 0):
        raise ValueError(f"depth must be None or a whole number from 0 up, not {depth!r}")


def levels_of(trace: Trace) -> int:
    """How deeply its modules and functions nest."""
    return max(sum(map(is_level, path)) for path in {value.path for value in trace.values})


def _runs_through_time(value: Entry) -> bool:
    """Whether this is a recurrent layer's op, with steps to show and their gradients still to come."""
    has_steps = value.op in RECURRENT and value.shape[0] > 2
    return has_steps and bool(value.node and not value.node.spent or value.line)


def diagram_of(subject: Subject, model: Module | None = None, depth: int | None = None) -> Diagram:
    check_depth(depth)

    def go_in(trace: Trace) -> None:
        if depth is not None and depth > levels_of(trace) + 1:
            open_ops(trace)
        elif recurrent := [value for value in trace.values if _runs_through_time(value)]:
            little_else = len(recurrent) <= 2 and len(trace.values) <= IN_FULL
            if little_else if depth is None else depth >= levels_of(trace):
                open_ops(trace, recurrent)

    trace = read_program(subject) if is_compiled(subject) else trace_of(subject, model, prepare=go_in)
    levels = levels_of(trace)
    outlined = Outlined(trace, open_library=depth is not None and depth > levels + 1)
    return Diagram(outlined, to_fit(outlined.root) if depth is None else to_depth(outlined.root, depth, levels))


def picture_of(diagram: Diagram, direction: str | None = None) -> Picture:
    source, text = partial(dot_of, diagram, direction), partial(listing_of, diagram)
    return Picture(source, text, len(diagram.boxes), explorer=partial(_explorer_of, diagram.outlined, direction))


def _explorer_of(outlined: Outlined, direction: str | None) -> Explorer:
    trace = outlined.trace
    if trace.losses and not trace.parts:  # a tensor's picture shows the gradients that it has, and the page needs all
        trace = trace.fork()
        with Restorer():
            trace.walk_back(hooks=False, parts=True)
        outlined = Outlined(trace, outlined.open_library)
    return Explorer(Chain(outlined), direction)


def draw(
    tensor: Subject, *, model: Module | None = None, depth: int | None = None, direction: Direction | None = None
) -> Picture:
    """Draw the graph behind tensors, or that of a function with no arguments that returns them.

    A tensor shows what its graph still holds. A function is run, forward and backward, with everything
    recorded, and all that it changed is put back. A compiled function shows its program and its kernels,
    and a `Recording` the code that ran while it was on. Several tensors go in a tuple, a list or a dict.

    A large graph is folded to about 30 boxes. `depth` opens that many levels of modules; one level more
    than the model has unrolls the repeats, and another opens library functions such as `cross_entropy`.
    `direction` is "TB" for top to bottom or "LR" for left to right, as on a slide; or "BT" or "RL".
    """
    if direction not in (None, *DIRECTIONS):
        raise ValueError(
            f"direction must be 'TB' (top to bottom), 'LR' (left to right), 'BT' or 'RL', not {direction!r}"
        )
    return picture_of(diagram_of(tensor, model, depth), direction)
