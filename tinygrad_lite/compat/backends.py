"""`torch.backends`: no GPU library is available, and their switches have no effect."""

from types import SimpleNamespace

from .cuda import is_available

__path__: list[str] = []  # so that `import tinygrad_lite.backends.cudnn` looks further

cudnn = SimpleNamespace(is_available=is_available, benchmark=False, deterministic=False, enabled=False)
mps = SimpleNamespace(is_available=is_available, is_built=is_available)
