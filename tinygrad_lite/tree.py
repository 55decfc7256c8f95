"""Nested tuples, lists and dicts of tensors, as the transforms take and return them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any


def tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """`tree` with `function` applied to each leaf. A leaf in `others` stands for a whole branch of `tree`."""
    if not isinstance(tree, tuple | list | dict):
        return function(tree, *others)
    keys = list(tree if isinstance(tree, dict) else range(len(tree)))
    for other in others:
        if isinstance(other, tuple | list | dict) and len(other) != len(tree):
            raise ValueError(f"expected {len(tree)} entries, to match the {type(tree).__name__}, not {len(other)}")
    branches = [
        tree_map(function, tree[key], *[o[key] if isinstance(o, tuple | list | dict) else o for o in others])
        for key in keys
    ]
    if isinstance(tree, dict):
        mapped = tree.copy()  # of the same kind, be it ordered or with a default
        for key, branch in zip(keys, branches, strict=True):
            mapped[key] = branch
        return mapped
    return type(tree)(*branches) if hasattr(tree, "_fields") else type(tree)(branches)


def leaves(tree: Any) -> list[Any]:
    if not isinstance(tree, tuple | list | dict):
        return [tree]
    return [leaf for branch in (tree.values() if isinstance(tree, dict) else tree) for leaf in leaves(branch)]


def rebuild(tree: Any, new_leaves: Iterable[Any]) -> Any:
    """The structure of `tree` around other leaves."""
    supply = iter(new_leaves)
    return tree_map(lambda _: next(supply), tree)
