"""The tensors that a module trains."""

from __future__ import annotations

from ..engine.dtypes import DType
from ..engine.tensor import Tensor
from ..ops.arguments import Device
from ..ops.create import zeros

COPIED = (
    "a Parameter or Buffer was made from this tensor and took a copy of its values, so this write would not "
    "reach it. Write to the Parameter itself (inside no_grad()), or make it from a .clone()"
)


def _take(tensor: Tensor, data: Tensor | None, requires_grad: bool) -> None:
    """In PyTorch a later write to `data` would reach the parameter. Here it cannot, so it is refused, not lost."""
    data = zeros(0) if data is None else data
    if not isinstance(data, Tensor):
        raise TypeError(f"a Parameter or Buffer takes a Tensor, not {type(data).__name__}; use tensor(...)")
    Tensor.__init__(tensor, data, requires_grad=requires_grad)
    if type(data) is Tensor and not data.requires_grad:  # not a view, a parameter or anything else being trained
        data._locked = data._locked or COPIED


class Parameter(Tensor):
    """A tensor that a module finds among its attributes, trains and saves. It takes a copy of `data`."""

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
