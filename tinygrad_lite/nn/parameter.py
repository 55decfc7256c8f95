"""The tensors that a module trains."""

from __future__ import annotations

from ..engine.dtypes import DType
from ..engine.errors import DTypeError
from ..engine.sharing import share
from ..engine.tensor import Tensor
from ..ops.arguments import Device
from ..ops.create import zeros


def _take(tensor: Tensor, data: Tensor | None, requires_grad: bool) -> None:
    if data is not None and not isinstance(data, Tensor):
        raise TypeError(f"a Parameter or Buffer takes a Tensor, not {type(data).__name__}; use tensor(...)")
    if requires_grad and data is not None and data.dtype.kind != "f":
        raise DTypeError(f"only float tensors can require a gradient, not {data.dtype}; pass requires_grad=False")
    tensor._node = None
    share(tensor, zeros(0) if data is None else data)
    tensor.requires_grad_(requires_grad)


class Parameter(Tensor):
    """A tensor that a module finds among its attributes, trains and saves. It shares the values of `data`."""

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        _take(self, data, requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """Assigning one to a module's attribute is the same as `register_buffer`."""

    def __init__(self, data: Tensor | None = None, *, persistent: bool = True) -> None:
        _take(self, data, False)
        self.persistent = persistent


def blank(*shape: int, device: Device = None, dtype: DType | None = None) -> Parameter:
    """A parameter of zeros, for a layer's `reset_parameters` to fill."""
    return Parameter(zeros(shape, device=device, dtype=dtype))
