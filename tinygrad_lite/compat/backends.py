"""`torch.backends`: no GPU library is available, and their switches have no effect."""

from contextlib import nullcontext
from types import SimpleNamespace

from .cuda import is_available

__path__: list[str] = []  # so that `import tinygrad_lite.backends.cudnn` looks further


def _ignore(*args: object, **options: object) -> nullcontext[None]:
    return nullcontext()


mps = mkl = mkldnn = SimpleNamespace(is_available=is_available, is_built=is_available)
cudnn = SimpleNamespace(is_available=is_available, version=lambda: None, flags=_ignore)
cudnn.benchmark = cudnn.deterministic = cudnn.enabled = cudnn.allow_tf32 = False
cuda = SimpleNamespace(is_built=is_available, matmul=SimpleNamespace(allow_tf32=False))
cuda.sdp_kernel = cuda.enable_flash_sdp = cuda.enable_mem_efficient_sdp = cuda.enable_math_sdp = _ignore
