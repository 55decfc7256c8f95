"""The names that replay functions use."""

from __future__ import annotations

import sys
from collections import OrderedDict, defaultdict
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...engine.dtypes import get_default_dtype
from ...engine.graph import Array
from ...engine.primitives import Steps
from ...engine.state import GradMode, local, no_grad, quiet
from ...engine.tensor import Tensor, wrap
from ...engine.views import view
from ...engine.writes import store, write
from ...nn.dropout import mc_dropout_mode
from ...recording.places import same


def thread_mode() -> tuple[Any, ...]:
    """What ops and functional dropout read from the thread."""
    state = local.state
    module = state.scope and state.scope.module()
    return state.grad_enabled, get_default_dtype(), None if module is None else module.training, mc_dropout_mode()


def home(tensor: Tensor) -> int:
    """The same for tensors that share writes."""
    storage = tensor._storage
    if storage is None:
        return id(tensor)
    owner = storage.current_owner()
    return id(storage if owner is None else owner)


def overlap(changed: tuple[Tensor, ...], others: tuple[Tensor, ...]) -> bool:
    homes = set(map(home, changed))
    return len(homes) < len(changed) or not homes.isdisjoint(map(home, others))


def writable(tensor: Tensor) -> Array:
    """Give the tensor an array that nothing else can see, with the same values."""
    store(tensor, np.array(tensor._data, order="C"), tensor._node)
    return tensor._data


def put_back(tensor: Tensor, array: Array) -> None:
    with no_grad():
        write(tensor, wrap(array))


def view_again(tensor: Tensor, steps: Steps, connected: bool) -> Tensor:
    with GradMode(connected):
        for op, options in steps:
            tensor = view(op, tensor, **options)
    return tensor if connected else tensor.detach()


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


def _holders_when_alone() -> int:
    holder = wrap(np.empty(1))
    array = holder._data  # noqa: F841
    return sys.getrefcount(holder._data)  # always through the attribute: Python may count a variable once less


ALONE = _holders_when_alone()  # what `holders` gives for an object in one attribute and one variable
# The flags of an array with memory of its own, in C order and writable. A vector is in Fortran order too.
OWNED = frozenset({np.empty((2, 2)).flags.num, np.empty(2).flags.num})

FUNCTIONS: list[Any] = [thread_mode, home, overlap, writable, put_back, view_again, instance, same, wrap]
FUNCTIONS += [np.array, np.asarray, np.empty]
HELPERS = {function.__name__: function for function in FUNCTIONS}
HELPERS |= {"holders": sys.getrefcount, "ALONE": ALONE, "OWNED": OWNED, "quiet": quiet}
