"""`torch.amp` and `torch.cuda.amp`, switched off, as PyTorch switches them off where there is no GPU."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ContextDecorator
from typing import Any, TypeVar

from ..engine.dtypes import DType, float32

T = TypeVar("T")
__path__: list[str] = []


def _need_disabled(name: str, device: object, enabled: bool) -> None:
    """On a CPU, PyTorch would compute something else than plain float32, so ignoring the request would be wrong."""
    if enabled and str(device) == "cpu":
        raise NotImplementedError(f"tinygrad_lite has no mixed precision; pass enabled=False to {name}")


class autocast(ContextDecorator):
    """A block or decorator that changes nothing."""

    def __init__(
        self,
        device_type: str | bool = "cuda",  # `cuda.amp.autocast` takes `enabled` here
        dtype: DType | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        _need_disabled("autocast", device_type, enabled and dtype is not float32)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        pass


class GradScaler:
    """A scaler whose scale is 1."""

    def __init__(self, device: object = "cuda", *scaling: float, enabled: bool = True, **schedule: float) -> None:
        _need_disabled("GradScaler", device, enabled)

    def scale(self, outputs: T) -> T:
        return outputs

    def unscale_(self, optimizer: object) -> None:
        pass

    def step(self, optimizer: Any, *args: Any, **options: Any) -> Any:
        return optimizer.step(*args, **options)

    def update(self, new_scale: object = None) -> None:
        pass

    def get_scale(self) -> float:
        return 1.0

    def is_enabled(self) -> bool:
        return False

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        pass
