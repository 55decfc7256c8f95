"""`torch.nn.parallel`, without GPUs to spread a batch over."""

from __future__ import annotations

from typing import Any

from ..nn.module import Module
from .absent import absent

__path__: list[str] = []


class DataParallel(Module):
    """Calls `module`, as PyTorch's does where there is no GPU. The names of its weights begin with "module."."""

    def __init__(self, module: Module, device_ids: object = None, output_device: object = None, dim: int = 0) -> None:
        super().__init__()
        self.module = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)


DistributedDataParallel = absent(
    "DistributedDataParallel", "call distributed.replicate(model) once, and average_gradients after each backward()"
)
