"""`draw`: a computation as a picture."""

from __future__ import annotations

from ..nn import Module
from ..recording.subjects import Subject, trace_of
from .diagram import Diagram
from .dot import dot_of
from .picture import Picture
from .programs import is_compiled, read_program
from .text import text_of


def picture_of(diagram: Diagram) -> Picture:
    return Picture(dot_of(diagram), text_of(diagram), len(diagram.boxes))


def draw(tensor: Subject, *, model: Module | None = None, depth: int | None = None) -> Picture:
    """Draw the graph behind a tensor, or that of a function with no arguments that returns the loss.

    A tensor shows what its graph still holds. A function is run, forward and backward, with everything
    recorded, and all that it changed is put back. A compiled function shows its program and its kernels.

    A large graph is folded to about 30 boxes. `depth` opens that many levels of modules; one level more
    than the model has unrolls the repeats, and another opens library functions such as `cross_entropy`.
    """
    if is_compiled(tensor):
        return picture_of(Diagram(read_program(tensor), depth, every_op=True))
    return picture_of(Diagram(trace_of(tensor, model), depth))
