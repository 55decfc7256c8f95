"""The recordings that a function keeps, found by the shapes of its arguments."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from ..engine.tensor import Tensor
from .budget import FEW_SHAPES
from .capture.replay import Variant
from .capture.script import Miss

MOST_ALIKE = 16  # recordings for the same shapes; the one unused for longest goes first
MOST_KEPT = 256  # recordings in all
NONE_YET, OTHER_SHAPES = Miss("there is no recording yet"), Miss("the shapes of its arguments changed")


def shapes_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Hashable:
    """The shapes of the arrays among the arguments, and in short containers there. The guards check the rest."""
    found, waiting = [], [*args, *kwargs.values()]
    for value in waiting:
        if isinstance(value, Tensor | np.ndarray):
            found.append(value.shape)
        elif isinstance(value, tuple | list | dict) and len(waiting) + len(value) <= 32:
            waiting += value.values() if isinstance(value, dict) else value
    return tuple(found)


class Shelf:
    def __init__(self) -> None:
        self.variants: dict[Hashable, list[Variant]] = {}  # the shapes last used come last, and their newest first
        self.latest: Variant | None = None

    def replay(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Variant | None, Any]:
        """The recording that applied and its result, or else None and the first Miss."""
        if (latest := self.latest) is None:
            return None, NONE_YET
        miss, tried = OTHER_SHAPES, None
        if len(self.variants) <= FEW_SHAPES:  # the latest will nearly always do
            if type(result := latest.replay(args, kwargs)) is not Miss:
                latest.used = True
                return latest, result
            miss, tried = result, latest
        for variant in self.variants.get(shapes := shapes_of(args, kwargs), ()):
            if variant is not tried:
                if type(result := variant.replay(args, kwargs)) is not Miss:
                    variant.used = True
                    self.variants[shapes].remove(variant)
                    self.put_first(variant, shapes)
                    return variant, result
                miss = result if miss is OTHER_SHAPES else miss
        return None, miss

    def put_first(self, variant: Variant, shapes: Hashable) -> None:
        self.variants[shapes] = [variant, *self.variants.pop(shapes, [])[: MOST_ALIKE - 1]]
        self.latest = variant

    def add(self, variant: Variant, shapes: Hashable) -> None:
        self.put_first(variant, shapes)
        while sum(map(len, self.variants.values())) > MOST_KEPT:
            del self.variants[next(iter(self.variants))]

    def drop_unused(self) -> None:
        kept = {shapes: [each for each in variants if each.used] for shapes, variants in self.variants.items()}
        self.variants = {shapes: variants for shapes, variants in kept.items() if variants}
        self.latest = next((variants[0] for variants in reversed(self.variants.values())), None)
