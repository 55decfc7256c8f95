"""The older forms of `weight_norm` and `spectral_norm`: a hook sets the module's weight before each call."""

from __future__ import annotations

from ...engine.state import no_grad
from ...engine.tensor import Tensor
from ..module import Module
from ..parameter import Parameter
from .parametrizations import PowerMethod, WeightNorm
from .parametrize import M, own_parameter


class _Hook:
    """Computes the weight `name` from the members that have that name and one of the `endings`."""

    name: str
    endings: tuple[str, ...]

    def weight(self, training: bool, *parts: Tensor) -> Tensor:
        raise NotImplementedError

    def __call__(self, module: Module, args: object, may_train: bool = True) -> None:
        parts = [getattr(module, self.name + ending) for ending in self.endings]
        setattr(module, self.name, self.weight(module.training and may_train, *parts))


class _WeightNormHook(_Hook):
    endings = ("_g", "_v")

    def __init__(self, name: str, norm: WeightNorm) -> None:
        self.name, self.norm = name, norm

    def weight(self, training: bool, *parts: Tensor) -> Tensor:
        return self.norm.forward(*parts)


class _SpectralNormHook(_Hook):
    endings = ("_orig", "_u", "_v")

    def __init__(self, name: str, method: PowerMethod) -> None:
        self.name, self.method = name, method

    def weight(self, training: bool, *parts: Tensor) -> Tensor:
        original, u, v = parts
        self.method.improve(self.method.matrix(original).t(), v, u, self.method.steps if training else 0)
        return self.method.normalised(original, u, v)


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train a weight as lengths and directions: `weight_g` and `weight_v`."""
    weight, hook = own_parameter(module, name), _WeightNormHook(name, WeightNorm(dim))
    parts = hook.norm.right_inverse(weight)
    delattr(module, name)
    for ending, part in zip(hook.endings, parts, strict=True):
        setattr(module, name + ending, Parameter(part.detach().clone(), weight.requires_grad))
    with no_grad():
        hook(module, ())
    module.register_forward_pre_hook(hook)
    return module


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """Divide `weight_orig` by its largest singular value, whose estimate improves with each call in training."""
    weight, method = own_parameter(module, name), PowerMethod(module, n_power_iterations, eps, dim)
    u, v = method.guess(weight)
    delattr(module, name)
    setattr(module, f"{name}_orig", weight)
    module.register_buffer(f"{name}_u", u)
    module.register_buffer(f"{name}_v", v)
    setattr(module, name, weight.data)  # until the first call, initialising `module.weight` reaches the parameter
    module.register_forward_pre_hook(_SpectralNormHook(name, method))
    return module


def _remove(module: M, name: str, kind: type[_Hook]) -> M:
    hooks = module._own_hooks().before
    found = next((hook for hook in hooks if isinstance(hook.function, kind) and hook.function.name == name), None)
    if found is None:
        raise ValueError(f"{type(module).__name__} has no such normalisation of {name!r}")
    with no_grad():
        found.function(module, (), may_train=False)
    weight = getattr(module, name)
    hooks.remove(found)
    for ending in ("", *kind.endings):
        delattr(module, name + ending)
    setattr(module, name, Parameter(weight))
    return module


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Make the weight a plain parameter again, with its present value."""
    return _remove(module, name, _WeightNormHook)


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    """Make the weight a plain parameter again, with its present value."""
    return _remove(module, name, _SpectralNormHook)
