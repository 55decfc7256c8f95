"""The names that replay functions use."""

from __future__ import annotations

import weakref
from collections import OrderedDict, defaultdict
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...engine.dtypes import get_default_dtype
from ...engine.lending import arrays_to_overwrite, gradient_to_overwrite, home, overwrite, take_node
from ...engine.sharing import is_shared, why_locked
from ...engine.state import WRITING, local, quiet
from ...engine.tensor import Tensor, wrap
from ...nn.monte_carlo import mc_dropout_mode
from ...recording.places import same


def thread_mode() -> tuple[Any, ...]:
    """What ops and functional dropout read from the thread."""
    state = local.state
    module = state.scope and state.scope.module()
    return state.grad_enabled, get_default_dtype(), None if module is None else module.training, mc_dropout_mode()


def overlap(changed: tuple[Tensor, ...], others: tuple[Tensor, ...]) -> bool:
    homes = set(map(home, changed))
    return len(homes) < len(changed) or not homes.isdisjoint(map(home, others))


def instance(kind: type, items: Any, attributes: dict[str, Any], factory: Any) -> Any:
    """An object with these contents. Its constructor may take anything, so it is not called."""
    base: Any = next(
        base for base in kind.__mro__ if base in (OrderedDict, defaultdict, dict, list, SimpleNamespace, object)
    )
    made = base.__new__(kind)
    if base is defaultdict:
        made.default_factory = factory
    if base is list:
        list.extend(made, items)
    for key, item in items.items() if isinstance(items, dict) else ():
        base.__setitem__(made, key, item)
    for name, value in attributes.items():
        base.__setattr__(made, name, value)
    return made


FUNCTIONS: list[Any] = [thread_mode, overlap, instance, same, np.array, np.asarray, np.empty]
FUNCTIONS += [wrap, home, is_shared, why_locked, arrays_to_overwrite, gradient_to_overwrite, overwrite, take_node]
HELPERS = {function.__name__: function for function in FUNCTIONS} | {
    "quiet": quiet,
    "ref": weakref.ref,
    "WRITING": WRITING,
}
