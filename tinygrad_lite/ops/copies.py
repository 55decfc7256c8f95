"""What `copy.copy` and `copy.deepcopy` make of a tensor."""

from __future__ import annotations

import copy
from typing import Any

from ..engine.dispatch import apply
from ..engine.graph import Array
from ..engine.paths import steps_of
from ..engine.primitives import DETACH
from ..engine.sharing import plain_class, share, why_locked
from ..engine.tensor import Tensor, wrap
from ..engine.views import path_of, view

_NOT_COPIED = ("_leaf", "_storage", "_locked", "_made_in_no_grad", "_exported")


def attributes_of(tensor: Tensor) -> dict[str, Any]:
    return {name: value for name, value in vars(tensor).items() if name not in _NOT_COPIED}


def new_leaf(kind: type[Tensor], data: Array, requires_grad: bool) -> Tensor:
    tensor = object.__new__(kind)
    tensor._data, tensor._node = data, None
    return tensor.requires_grad_(requires_grad)


def shallow_copy(self: Tensor) -> Tensor:
    """As in PyTorch: a new leaf that shares the values."""
    result = new_leaf(plain_class(self), self._shown, self.requires_grad)
    if type(result) is Tensor and not self.requires_grad and not why_locked(self):
        result = self.detach()
    else:
        share(result, self)
    vars(result).update({name: value for name, value in attributes_of(self).items() if name != "_grad"})
    return result


def deepcopy(self: Tensor, memo: dict[int, Any]) -> Tensor:
    if not self.is_leaf:
        raise RuntimeError("deepcopy would cut this tensor from its graph; use .clone(), or .detach() it first")
    memo[id(self)] = result = new_leaf(plain_class(self), apply(DETACH, self)._data, self.requires_grad)
    if self._storage is not None:
        memo.setdefault(id(self._storage), Sharers(self._storage.data)).add(self, result)
    vars(result).update(copy.deepcopy(attributes_of(self), memo))
    return result


class Sharers:
    """The tensors of one storage that a `deepcopy` has met. Their copies share as they do.

    A lone view is copied by itself, and so does not keep the rest of its base.
    """

    def __init__(self, data: Array) -> None:
        self.data = data
        self.waiting: list[tuple[Tensor, Tensor]] = []
        self.whole: Tensor | None = None

    def add(self, original: Tensor, duplicate: Tensor) -> None:
        self.waiting.append((original, duplicate))
        if self.whole is None and len(self.waiting) > 1:
            self.whole = apply(DETACH, wrap(self.data))
        while self.whole is not None and self.waiting:
            original, duplicate = self.waiting.pop(0)
            part = self.whole
            for op, options in steps_of(path_of(original)):
                part = view(op, part, **options)
            share(duplicate, part)
