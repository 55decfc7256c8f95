"""Putting real values back wherever a function has stored their stand-ins: in a log, a result, an exception."""

from __future__ import annotations

import collections
import contextlib
import gc
import types
from typing import Any


def replace_everywhere(pairs: list[tuple[Any, Any]]) -> None:
    """For each pair, make all that holds the first hold the second. The garbage collector knows the holders."""
    ours = {id(pairs), *map(id, pairs)}
    while pairs:
        new = {id(old): value for old, value in pairs}
        olds = tuple([old for old, _ in pairs])
        holders = [holder for holder in gc.get_referrers(*olds) if id(holder) not in ours and holder is not olds]
        # A tuple cannot change, so it is replaced in its turn.
        pairs = [(holder, _rebuilt(holder, new)) for holder in holders if isinstance(holder, tuple)]
        ours |= {id(pairs), *map(id, pairs)}
        for holder in holders:
            _replace_in(holder, new)


def _rebuilt(old: tuple[Any, ...], new: dict[int, Any]) -> tuple[Any, ...]:
    return tuple.__new__(type(old), [new.get(id(item), item) for item in old])


def _replace_in(holder: Any, new: dict[int, Any]) -> None:
    if isinstance(holder, dict | list | collections.deque):
        for key, item in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
            if id(item) in new:
                holder[key] = new[id(item)]
        return
    descriptors = (types.MemberDescriptorType, types.GetSetDescriptorType)
    slots = [
        name for kind in type(holder).__mro__ for name, each in vars(kind).items() if isinstance(each, descriptors)
    ]
    for name in [] if isinstance(holder, tuple | types.FrameType) else [*slots, *getattr(holder, "__dict__", ())]:
        with contextlib.suppress(AttributeError, TypeError, ValueError):  # unset, or read-only
            if id(item := object.__getattribute__(holder, name)) in new:
                object.__setattr__(holder, name, new[id(item)])
