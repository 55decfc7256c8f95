"""Transforms of functions, as in `torch.func`. They compose: `vmap(grad(f))`, `jacfwd(jacrev(f))`."""

from .batching import vmap
from .forward import jvp
from .jacobians import hessian, jacfwd, jacrev
from .modules import functional_call
from .reverse import grad, grad_and_value, vjp

__all__ = ["functional_call", "grad", "grad_and_value", "hessian", "jacfwd", "jacrev", "jvp", "vjp", "vmap"]
