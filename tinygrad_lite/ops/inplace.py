"""The methods that write: `add_`, `zero_`, `+=`, `.data = ...` and their kin.

Each computes its result like any other op, and hands it to `engine.writes.write`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

from ..engine.dispatch import apply
from ..engine.dtypes import CATEGORY
from ..engine.errors import DTypeError, ShapeError
from ..engine.op import Op
from ..engine.primitives import DETACH
from ..engine.promotion import as_operand
from ..engine.sharing import is_shared, share
from ..engine.state import WRITING, enable_grad, no_grad
from ..engine.tensor import Tensor
from ..engine.views import View, bare, path_of
from ..engine.writes import check_write, store, write, write_whole
from . import random
from .index import ADD_AT, PUT, scaled, scatter_op, scatter_operands, slice_indices
from .shape import cat
from .subscript import fitted, whole

P = ParamSpec("P")


def in_place(function: Callable[Concatenate[Any, P], Tensor]) -> Callable[Concatenate[Any, P], Tensor]:
    """The method that stores `function(tensor, ...)` in the tensor."""
    name = function.__name__

    def method(self: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        with WRITING:  # from the read to the write, or another thread's write could fall between them
            result = function(self, *args, **kwargs)
            new, old = result._data, self._shown
            if new.shape != old.shape or new.dtype is not old.dtype:
                result = _fitted_in_place(name, self, result)
            del new, old  # a write to a view is in place only if nothing looks into the array
            write_whole(self, result)
        return self

    method.__name__ = method.__qualname__ = f"{name}_"
    method.__doc__ = f"`{name}`, in place."
    method.__wrapped__ = function  # type: ignore[attr-defined]
    return method


def _fitted_in_place(name: str, target: Tensor, result: Tensor) -> Tensor:
    if result.shape != target.shape:
        raise ShapeError(f"{name}_: a result of shape {result.shape} does not fit in place of shape {target.shape}")
    if CATEGORY[result.dtype.kind] > CATEGORY[target.dtype.kind]:
        raise DTypeError(f"{name}_: a {result.dtype} result does not fit in {target.dtype}; write x = x.{name}(...)")
    return as_operand(result, target.dtype)


def reshaping(function: Callable[Concatenate[Any, P], Tensor]) -> Callable[Concatenate[Any, P], Tensor]:
    """The method that gives the tensor itself the shape of the view `function(tensor, ...)`."""
    name = function.__name__

    def method(self: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        # Views find their elements by the storage's shape, and a leaf's gradient has the leaf's shape.
        if isinstance(self, View) or is_shared(self) or (self.requires_grad and self.is_leaf):
            raise RuntimeError(
                f"{name}_: a view, a tensor that has views and a leaf that requires a gradient keep their "
                f"shapes; write x = x.{name}(...)"
            )
        check_write(self)
        with enable_grad():
            result = function(bare(self), *args, **kwargs)
        store(self, result._data, result._node)
        return self

    method.__name__ = method.__qualname__ = f"{name}_"
    method.__doc__ = f"`{name}`, in place, for a tensor that has no views and is not one."
    return method


def resize(input: Tensor, *shape: Any) -> Tensor:
    """The elements in order, in a shape of any size. Those that do not fit are dropped, and new ones are 0."""
    blank = input.new_zeros(*shape)
    return cat([input.flatten(), blank.flatten()])[: blank.numel()].reshape(blank.shape).clone()


def resize_as_(self: Tensor, other: Tensor) -> Tensor:
    """`resize_` to the shape of `other`."""
    return self.resize_(other.shape)


def copy_(self: Tensor, src: Any, non_blocking: bool = False) -> Tensor:
    """Take the values of `src`, broadcast and converted to fit."""
    write(self, fitted(as_operand(src, self.dtype), self.shape), whole(self))
    return self


def fill_(self: Tensor, value: float | Tensor) -> Tensor:
    """Set every element to one value."""
    if isinstance(value, Tensor) and value.ndim:
        raise ShapeError(f"fill_ takes one value, not a tensor of shape {value.shape}; use copy_")
    return copy_(self, value if isinstance(value, Tensor) else self.new_full(self.shape, value))


def zero_(self: Tensor) -> Tensor:
    """Set every element to 0."""
    return fill_(self, 0)


def fill_diagonal_(self: Tensor, fill_value: float) -> Tensor:
    """Set the diagonal of a matrix to one value."""
    if self.ndim != 2:
        raise ShapeError(f"fill_diagonal_ takes a matrix, not shape {self.shape}")
    fill_(self.diagonal(), fill_value)
    return self


# The next five write to some elements only, in time proportional to their number.


def _write_at(self: Tensor, op: Op, values: Tensor, *indices: Tensor) -> Tensor:
    target = self if self.ndim else self.unsqueeze(0)
    if op is ADD_AT and path_of(target) is not None:
        with WRITING:
            write(target, apply(op, target, values, *indices))
    else:
        write(target, values, (), op, indices)
    return self


def scatter_(
    self: Tensor, dim: int, index: Tensor, src: Any = None, *, value: float | None = None, reduce: str | None = None
) -> Tensor:
    """`scatter`, in place."""
    op, src = scatter_op(reduce), value if src is None else src
    return _write_at(self, op, *scatter_operands("scatter_", self, dim, index, src)) if index.numel() else self


def scatter_add_(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter_add`, in place."""
    return scatter_(self, dim, index, src, reduce="add")


def index_add_(self: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float | None = None) -> Tensor:
    """`index_add`, in place."""
    indices = slice_indices("index_add_", self, dim, index, source)
    return _write_at(self, ADD_AT, scaled(source, alpha), *indices)


def index_copy_(self: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Put slice i of `source` along `dim` in place of slice `index[i]`."""
    return _write_at(self, PUT, source, *slice_indices("index_copy_", self, dim, index, source))


def index_fill_(self: Tensor, dim: int, index: Tensor, value: float | Tensor) -> Tensor:
    """Set the slices along `dim` at `index` to one value."""
    if isinstance(value, Tensor) and value.ndim:
        raise ShapeError(f"index_fill_ takes one value, not a tensor of shape {value.shape}; use index_copy_")
    return _write_at(self, PUT, as_operand(value, self.dtype), *slice_indices("index_fill_", self, dim, index, None))


def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`index_copy_`, on a copy."""
    return index_copy_(input.clone(), dim, index, source)


def index_fill(input: Tensor, dim: int, index: Tensor, value: float | Tensor) -> Tensor:
    """`index_fill_`, on a copy."""
    return index_fill_(input.clone(), dim, index, value)


def random_(self: Tensor, low: int, high: int | None = None, *, generator: random.Generator | None = None) -> Tensor:
    """Fill with integers: `random_(high)` or `random_(low, high)`."""
    check_write(self)
    return copy_(self, random.randint(low, high, self.shape, generator=generator, dtype=self.dtype))


def uniform_(self: Tensor, a: float = 0.0, b: float = 1.0, *, generator: random.Generator | None = None) -> Tensor:
    """Fill with uniform numbers from `a` to `b`."""
    if a > b:
        raise ValueError(f"uniform_: the range from {a} to {b} is empty")
    check_write(self)  # before the generator moves on
    return copy_(self, random.uniform(self.shape, a, b, self.dtype, generator))


def normal_(self: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: random.Generator | None = None) -> Tensor:
    """Fill with normal numbers."""
    check_write(self)
    return copy_(self, random.normal(mean, std, self.shape, generator=generator, dtype=self.dtype))


def bernoulli_(self: Tensor, p: float = 0.5, *, generator: random.Generator | None = None) -> Tensor:
    """Fill with 1 with probability `p`, and otherwise 0."""
    check_write(self)
    return copy_(self, random.bernoulli(self, p, generator=generator))


def detach_(self: Tensor) -> Tensor:
    """Cut this tensor off from the graph."""
    data = apply(DETACH, self)._data
    if isinstance(self, View):
        self._hold(data, None)
    else:
        store(self, data, None)
    self._node = None
    return self


def set_data(self: Tensor, value: Tensor) -> None:
    """`x.data = value`: from now on x shares those values, of any shape and dtype. It keeps its place in the graph.

    It is not a write: earlier views keep the old values, so `old = x.data; x.data = new; x.data = old` restores.
    """
    if not isinstance(value, Tensor):
        raise TypeError(f".data must be a Tensor, not {type(value).__name__}; use tensor(...)")
    if value is self or (self._storage and value._storage is self._storage and path_of(value) is path_of(self)):
        return  # the last step of `x.data -= step`
    if self.requires_grad and value.dtype.kind != "f":
        raise DTypeError(f"a tensor that requires a gradient cannot take {value.dtype} data")
    if not self.is_leaf and (value.shape, value.dtype) != (self.shape, self.dtype):
        raise ShapeError(f"the result of an op must stay {self.dtype} {self.shape}; .detach() it first")
    with no_grad():
        check_write(self, value)
    share(self, value)
    if self._grad is not None:
        self._grad = as_operand(self._grad, self.dtype) if self._grad.shape == self.shape else None
