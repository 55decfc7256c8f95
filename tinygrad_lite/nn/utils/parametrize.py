"""Making a layer's weight a function of other parameters, which are trained in its place."""

from __future__ import annotations

from typing import Any, TypeVar

from ...engine.state import no_grad
from ...engine.tensor import Tensor
from ..containers import ModuleDict, ModuleList
from ..module import Module
from ..parameter import Parameter

M = TypeVar("M", bound=Module)


class ParametrizationList(ModuleList):
    """The parameters behind one weight, as `original` or `original0`, `original1`, ..., and the functions of them."""

    def __init__(self, first: Module, weight: Parameter) -> None:
        super().__init__([first])
        with no_grad():
            parts = getattr(first, "right_inverse", lambda same: same)(weight)
            if isinstance(parts, Tensor):
                self.sources, self.original = ["original"], weight.copy_(parts)  # an optimizer may hold this object
                return
        self.sources = [f"original{number}" for number in range(len(parts))]
        for source, part in zip(self.sources, parts, strict=True):
            setattr(self, source, Parameter(part.detach().clone(), weight.requires_grad))

    def forward(self) -> Tensor:
        first, *others = self
        weight: Tensor = first(*[getattr(self, source) for source in self.sources])
        for function in others:
            weight = function(weight)
        return weight


def own_parameter(module: Module, name: str) -> Parameter:
    found = vars(module).get(name)
    if not isinstance(found, Parameter):
        raise ValueError(f"{type(module).__name__} has no parameter {name!r}, or it is computed from others already")
    return found


def _computed(kind: type[Module], name: str) -> type[Module]:
    """A subclass in which `name` is computed: once for a whole call of the module, and otherwise at each read."""

    def read(self: Any) -> Any:
        return vars(self)[name] if name in vars(self) else self.parametrizations[name]()

    def call(self: Module, *args: Any, **kwargs: Any) -> Any:
        vars(self)[name] = read(self)
        try:
            return kind.__call__(self, *args, **kwargs)
        finally:
            vars(self).pop(name, None)

    return type(
        f"Parametrized{kind.__name__.removeprefix('Parametrized')}", (kind,), {name: property(read), "__call__": call}
    )


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether this weight, or without a name any weight, is computed."""
    names = vars(module).get("parametrizations", ())
    return bool(len(names)) if tensor_name is None else tensor_name in names


def register_parametrization(module: M, tensor_name: str, parametrization: Module) -> M:
    """From now on the weight is `parametrization(original)`. With a `right_inverse`, it keeps its value."""
    held: Any = vars(module).get("parametrizations", ModuleDict())
    if tensor_name in held:
        held[tensor_name].append(parametrization.train(module.training))
        return module
    held[tensor_name] = ParametrizationList(parametrization, own_parameter(module, tensor_name)).train(module.training)
    delattr(module, tensor_name)
    vars(module)["parametrizations"] = held
    module.__class__ = _computed(type(module), tensor_name)  # type: ignore[assignment]
    return module


def remove_parametrizations(module: M, tensor_name: str, leave_parametrized: bool = True) -> M:
    """Make the weight a parameter again, with its present value or else with the `original`."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{type(module).__name__} has no parametrization of {tensor_name!r}")
    held = vars(module)["parametrizations"]
    weight = vars(held[tensor_name]).get("original")
    if weight is None and not leave_parametrized:
        raise ValueError(f"{tensor_name!r} is made of several parameters, so there is no one original to go back to")
    if leave_parametrized:
        value = held[tensor_name]()
        with no_grad():
            weight = Parameter(value.clone(), value.requires_grad) if weight is None else weight.copy_(value)
    kind = type(module).__mro__[len(held)]  # there is one subclass for each computed weight
    del held[tensor_name]
    for name in held:
        kind = _computed(kind, name)
    module.__class__ = kind
    if not len(held):
        delattr(module, "parametrizations")
    setattr(module, tensor_name, weight)
    return module
