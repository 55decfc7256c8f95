"""The tensors that a module trains."""

from __future__ import annotations

from ..engine.dtypes import DType
from ..engine.tensor import Tensor
from ..ops.arguments import Device
from ..ops.create import zeros


class Parameter(Tensor):
    """A tensor that a module finds among its attributes, trains and saves. It takes the values of `data`."""

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        if data is not None and not isinstance(data, Tensor):
            raise TypeError(f"Parameter takes a Tensor, not {type(data).__name__}; use tensor(...)")
        super().__init__(zeros(0) if data is None else data, requires_grad=requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """Assigning one to a module's attribute is the same as `register_buffer`."""

    def __init__(self, data: Tensor | None = None, *, persistent: bool = True) -> None:
        super().__init__(zeros(0) if data is None else data)
        self.persistent = persistent


def blank(*shape: int, device: Device = None, dtype: DType | None = None) -> Parameter:
    """A parameter of zeros, for a layer's `reset_parameters` to fill."""
    return Parameter(zeros(shape, device=device, dtype=dtype))
