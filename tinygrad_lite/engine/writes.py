"""Writing to a tensor, without ever spoiling a gradient.

The one rule: an array is never changed while anything else can see it. A write to a whole tensor gives it
a new array. A write to a part happens in place if the tensor is the array's only holder, and on a copy if
not. So whatever the graph saved, or `.numpy()` handed out, stays as it was, and there is nothing to check
in the backward pass. Threads take turns to write.
"""

from __future__ import annotations

import sys
import weakref
from typing import Any, NamedTuple

import numpy as np

from .dispatch import apply, record
from .errors import ShapeError, failure
from .graph import LEAF, SMALL, Array, Node, move_grad_request
from .op import Op
from .paths import Path, steps_of
from .primitives import ASSIGN, CLONE, EXPAND, Steps, compact
from .sharing import is_shared, settle, why_locked
from .state import WRITING, local, no_grad, quiet
from .tensor import Tensor, wrap
from .views import View, bare, path_of, top_of


def holders(tensor: Tensor) -> int:
    """How many references there are to the tensor's array. Each NumPy view of it counts as one."""
    return sys.getrefcount(tensor._data)


ONE_HOLDER = holders(wrap(np.empty(1)))


def owns_array(tensor: Tensor) -> bool:
    """Whether nothing but this tensor (and its storage) can see its array."""
    if holders(tensor) != ONE_HOLDER + (tensor._storage is not None):
        return False
    flags = tensor._data.flags
    return type(tensor._data) is np.ndarray and flags.owndata and flags.c_contiguous and flags.writeable


def store(tensor: Tensor, data: Array, node: Node | None) -> None:
    """Give a tensor that is not a view new contents, and tell its views."""
    tensor._data = data
    if node is not tensor._node:
        move_grad_request(tensor._node, node)
        tensor._node = node
    if tensor._storage is not None:
        tensor._storage.replace(data)


def update(tensor: Tensor, op: Op, *inputs: Tensor, **options: Any) -> None:
    """`tensor = op(tensor, *inputs)` for an op that changes a part, in time proportional to that part."""
    state = local.state
    # Held from here on, in case they look into `tensor`. A copy of a small part is cheaper than one of the whole.
    args = tuple([other._shown if state.tracer else compact(other._shown) for other in inputs])
    inputs = tuple([wrap(arg, other._node) for arg, other in zip(args, inputs, strict=True)])
    _let_go_of_windows(tensor)
    if state.tracer is not None or not owns_array(tensor):
        result = apply(op, tensor, *inputs, **options)
        data, node = result._data, result._node
    else:
        assert op.update is not None
        data = tensor._data
        # A small array is cheap to save for the picture, but must be saved before it changes.
        before = data.copy() if data.size <= SMALL else data
        try:
            quiet().run(op.update, data, *args, **options)
        except (ValueError, TypeError, IndexError) as error:
            raise failure(op, (data, *args), error) from None
        node = record(op, (before, *args), (tensor, *inputs), data, options) if state.grad_enabled else None
    store(tensor, data, node if state.grad_enabled else tensor._node)


def _let_go_of_windows(tensor: Tensor) -> None:
    storage = tensor._storage
    if storage is None:
        return
    if storage.readers is None:
        storage.readers = weakref.WeakValueDictionary()
    while storage.readers:
        try:
            reader = storage.readers.popitem()[1]
        except KeyError:  # another thread has just dropped the last one
            return
        reader._version, reader._window = -1, None


class Change(NamedTuple):
    """`op` puts `value` into the part that `steps` lead to, at `indices` if it takes any."""

    value: Tensor
    steps: Steps = ()
    op: Op = ASSIGN
    indices: tuple[Tensor, ...] = ()

    def through(self, view: Tensor, start: Path | None = None) -> Change:
        """The same change to a view, as seen from the tensor that it is a view of."""
        return self._replace(steps=steps_of(path_of(view), start) + self.steps)


def write(target: Tensor, value: Tensor, *where: Any) -> None:
    """Put `value`, which has the target's dtype, into `target`, or into part of it (see Change)."""
    with WRITING:
        if any(where) or value._shown.shape != target._shown.shape:
            _write(target, Change(value, *where))
        else:
            write_whole(target, value)


def write_whole(target: Tensor, value: Tensor) -> None:
    """`write` for a value of the target's shape, by a caller that holds WRITING."""
    state = local.state
    if state.grad_enabled or state.tracer or target._locked or (target._storage and isinstance(target, View)):
        _write(target, Change(value))
        return
    data = value._shown  # as in every optimizer's step, there is nothing to check
    target._data = data if data.base is None else compact(data)
    if target._storage is not None:
        target._storage.replace(target._data)
        if not is_shared(target):  # its views are gone, and the next write need not tell them
            target._storage = target._exported = None


def _write(target: Tensor, change: Change) -> None:
    state, value = local.state, change.value
    settle(target)
    top = check_write(target, value, *change.indices)
    recording = state.grad_enabled and (top._node is not None or value._node is not None)
    if not isinstance(target, View):
        _make(target, change)
    elif not recording:
        _write_numbers(target, change)
    elif not isinstance(top, View):
        _make(top, change.through(target))
    else:  # a detached view starts a graph of its own, and the storage gets only the numbers
        changed = bare(top)
        _make(changed, change.through(target, start=path_of(top)))
        _write_numbers(top, Change(changed))
        top._hold(changed._data, changed._node)


def check_write(target: Tensor, *inputs: Tensor) -> Tensor:
    """Refuse a write that cannot be right. Returns the tensor whose node the write would replace."""
    state = local.state
    if locked := why_locked(target):
        raise RuntimeError(locked)
    top = top_of(target)
    if state.grad_enabled and top._node is not None and top._node.op is LEAF:
        raise RuntimeError(
            "cannot write to a leaf that requires a gradient, or to a view of one: its gradient would lose "
            "its meaning. To update a parameter, write inside `with no_grad():`; otherwise .clone() it first"
        )
    if state.grad_enabled and isinstance(top, View) and top._made_in_no_grad:
        owner = top._storage.owner()
        if any(tensor.requires_grad for tensor in inputs) or (owner is not None and not owner.is_leaf):
            raise RuntimeError(
                "this view was made inside no_grad(), so the graph cannot follow a write through it. "
                "Make the view and the write both inside no_grad(), or both outside"
            )
    announce_write(target, *inputs)
    return top


def announce_write(target: Tensor, *inputs: Tensor) -> None:
    tracer = local.state.tracer
    while tracer is not None:
        tracer.write(target, inputs)
        tracer = tracer.outer


def _write_numbers(view: Tensor, change: Change) -> None:
    storage = view._storage
    assert storage is not None
    owner = storage.current_owner()
    if owner is None:  # only views are left
        owner = wrap(storage.data)
        owner._storage = storage
    with no_grad():
        _make(owner, change.through(view))


def _make(tensor: Tensor, change: Change) -> None:
    value, steps, op, indices = change
    if any(step is EXPAND for step, _ in steps):
        raise ShapeError("cannot write to an expanded tensor, whose elements share memory; .clone() it first")
    if steps or indices:
        # An op that adds to elements, and does not replace them, works only on the whole storage.
        update(tensor, op, value, *indices, **({"steps": steps} if op.selects else {}))
        return
    if value.shape != tensor.shape:
        value = apply(EXPAND, value, shape=tensor.shape)
    state = local.state
    if state.tracer is None:
        data = compact(value._shown)
    else:  # it must see where the gradient stops, and it knows a value by its array, so a copy must be an op
        stops = not state.grad_enabled and value._node is not None
        value = apply(CLONE, value) if stops or compact(value._shown) is not value._shown else value
        data = value._shown
    store(tensor, data, value._node if state.grad_enabled else tensor._node)
