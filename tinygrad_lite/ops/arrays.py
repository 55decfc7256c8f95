"""A tensor's values as a NumPy array.

NumPy's read-only flag does not stop `np.add.at` or `torch.from_numpy`, so what goes out is always a copy. Calls for
the same values share one copy, so that `X.numpy()[i]` in a loop costs a row and not a table.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ..engine.graph import SMALL, Array
from ..engine.paths import steps_of
from ..engine.primitives import Steps, follow
from ..engine.state import WRITING, is_grad_enabled, local
from ..engine.tensor import Tensor
from ..engine.views import path_of, storage_of
from ..tree import tree_map

CHECKED = 1 << 25  # elements; comparing this many takes a few hundredths of a second
READ_ONLY = (
    "the result of .numpy() is read-only, because it shares no memory with the tensor. For an array to change, use "
    ".numpy().copy(); to change the tensor, write to it: x[...] = values, or x.copy_(values)"
)


def _plain(value: Any) -> Any:
    return value.view(np.ndarray) if isinstance(value, Snapshot) else value


def _refuse_if_read_only(*targets: Any) -> None:
    if any(isinstance(target, Snapshot) and not target.flags.writeable for target in targets):
        raise ValueError(READ_ONLY)


def _on_plain_array(name: str, writes: bool = False) -> Callable[..., Any]:
    def method(self: Snapshot, *args: Any, **options: Any) -> Any:
        if writes:
            _refuse_if_read_only(self)
        return getattr(_plain(self), name)(*args, **options)

    return method


class Snapshot(np.ndarray[Any, Any]):
    """A read-only array that says what to do when it is written to. Results computed from it are plain arrays."""

    __setitem__, fill, sort = [_on_plain_array(name, writes=True) for name in ("__setitem__", "fill", "sort")]
    __repr__, __reduce_ex__, __copy__, __deepcopy__ = map(
        _on_plain_array, ("__repr__", "__reduce_ex__", "__copy__", "__deepcopy__")
    )
    copy, astype, flatten = map(_on_plain_array, ("copy", "astype", "flatten"))

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> Any:
        _refuse_if_read_only(*(inputs[:1] if method == "at" else options.get("out", ())))
        return getattr(ufunc, method)(*map(_plain, inputs), **tree_map(_plain, options))


class SharedCopy:
    """The copy of one version of some values. It goes with its last user, unless a loop keeps asking for it."""

    def __init__(self, version: int) -> None:
        self.version, self.made, self.reused = version, 0, 0
        self.get: Callable[[], Array | None] = lambda: None
        # Those of its parts that are in use, by the steps to them: `X[:, 0].numpy()` makes a new view each time.
        self.parts: weakref.WeakValueDictionary[str, Array] | None = None

    def of(self, data: Array, make: Callable[[], Array]) -> Array:
        copy = self.get()
        if copy is None or self.is_spoilt(copy, data):
            copy = make()
            self.made += 1
            self.get = weakref.ref(copy) if self.made <= 3 else lambda: copy
        return copy

    def part(self, steps: Steps, data: Array) -> Array:
        if self.parts is None:
            self.parts = weakref.WeakValueDictionary()
        key = repr([(id(op), options) for op, options in steps])
        if (copy := self.parts.get(key)) is None or self.is_spoilt(copy, data):
            copy = self.parts[key] = data.copy()
        return copy

    def is_spoilt(self, copy: Array, data: Array) -> bool:
        """Whether a library has written to the copy, read-only though it is. A long loop checks ever more rarely."""
        self.reused += 1
        if self.reused * copy.size > CHECKED and self.reused.bit_count() > 1:
            return False
        bits = [np.asarray(array).view(f"u{copy.itemsize}") for array in (copy, data)]  # so that NaN equals NaN
        if all((a == b).all() for a, b in np.nditer(bits, ["external_loop", "buffered"], buffersize=1 << 13)):
            return False
        self.reused = 0
        return True


def _copy_of(tensor: Tensor, data: Array) -> Array:
    if data.size <= SMALL or local.state.tracer is not None:
        return np.array(data)
    with WRITING:
        storage, steps = storage_of(tensor), steps_of(path_of(tensor))
        whole = storage.exported = storage.exported or SharedCopy(storage.version)
        if 2 * data.size > storage.data.size:
            return follow(whole.of(storage.data, lambda: np.array(storage.data, order="C")), steps)
        if tensor._exported is None or tensor._exported.version != storage.version:
            tensor._exported = SharedCopy(storage.version)
        data = tensor._shown
        return tensor._exported.of(data, lambda: whole.part(steps, data))


def numpy(self: Tensor, *, force: bool = False) -> np.ndarray[Any, Any]:
    """The values now, as a read-only array. `.numpy().copy()` gives one to write to."""
    # Through a read-only buffer, so that not even `flags.writeable = True` opens it.
    return np.asarray(_copy_of(self, _read(self, force)).data.toreadonly()).view(Snapshot)


def _read(tensor: Tensor, force: bool = False) -> Array:
    if tensor.requires_grad and is_grad_enabled() and not force:
        raise RuntimeError(
            "NumPy cannot carry this tensor's gradient. Use tinygrad_lite's own functions (stack, to make one "
            "tensor of several), or .detach() first if no gradient is wanted"
        )
    local.state.reads += 1
    return tensor._reveal(".numpy()")


def for_numpy(self: Tensor, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
    return np.array(_read(self) if copy else numpy(self), dtype, copy=copy)


def dlpack(self: Tensor, **options: Any) -> Any:
    return np.array(_read(self)).__dlpack__(**options)  # a copy of its own: consumers may write to it
