"""Pieces: the calls that can be compiled one by one, when the function around them cannot.

A module's `forward`, a loss function and an optimizer's `step` are pieces. The compiler lies above all three, so they
know only that it may have asked to be handed their calls (see compiler/pieces.py).
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


class Handover:
    __slots__ = ("run",)

    def __init__(self) -> None:
        # `run(function, args, kwargs)` in place of `function(*args, **kwargs)`. None until something is compiled.
        self.run: Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any] | None = None


handover = Handover()


def piece(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a function or a method as a piece."""

    @functools.wraps(function)
    def as_piece(*args: P.args, **kwargs: P.kwargs) -> R:
        run = handover.run
        return function(*args, **kwargs) if run is None else run(function, args, kwargs)

    return as_piece
