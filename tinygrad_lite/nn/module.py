"""The base class of layers and models."""

from __future__ import annotations

import builtins
import functools
from collections import OrderedDict
from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, MutableMapping, ValuesView
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, Self, TypeVar
from weakref import ref

from ..engine.dtypes import float16, float32, float64
from ..engine.errors import DTypeError
from ..engine.pieces import handover
from ..engine.state import Scope, local, no_grad
from ..engine.tensor import RemovableHandle, Tensor
from ..ops.create import zeros
from . import weights
from .hooks import Hook, Hooks, add_hook
from .members import BUFFERS, Holder, Member, Role, all_members, named, own_members
from .parameter import Buffer, Parameter

_new_tuple = tuple.__new__  # makes a Scope in half the time that `Scope(...)` takes

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)


class _HasForward(Protocol[P, R_co]):
    """It tells type checkers that calling a module takes and gives what its `forward` does."""

    def forward(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


def _scoped(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Make a direct call of `module.forward(x)` count as running inside the module too."""

    @functools.wraps(forward)
    def scoped_forward(self: Module, /, *args: Any, **kwargs: Any) -> Any:
        state = local.state
        outer = state.scope
        if outer is None or outer.module() is not self:
            state.scope = Scope(ref(self), outer)
        try:
            return forward(self, *args, **kwargs)
        finally:
            state.scope = outer

    return scoped_forward


class Module(Holder):
    """A function with parameters. Assign parameters and other modules as attributes, and define `forward`."""

    training: bool = True
    _hooks: Hooks | None = None

    def __init__(self) -> None:
        self.training = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        forward = vars(cls).get("forward")
        # The library's own layers pass their mode explicitly.
        if type(forward) is type(_scoped) and not cls.__module__.startswith(f"{__package__}."):
            cls.forward = _scoped(forward)  # type: ignore[method-assign]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What calling the module computes."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method; check its spelling and indentation")

    if TYPE_CHECKING:

        def __call__(self: _HasForward[P, R_co], /, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

        def __getattr__(self, name: str) -> Tensor:
            """What no assignment shows was most likely made by `register_buffer`."""
    else:

        def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
            state = local.state
            outer = state.scope
            state.scope = _new_tuple(Scope, (ref(self), outer))
            try:
                if outer is None and state.watcher is not None and state.tracer is None:
                    return state.watcher.module(self, self._watched, args, kwargs)
                if self._hooks is not None:
                    return self._hooks.run(self, args, kwargs)
                run = handover.run  # the compiler's, if it is in use
                return self.forward(*args, **kwargs) if run is None else run(self.forward, args, kwargs)
            finally:
                state.scope = outer

    def _watched(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The last lines of `__call__`, which has them inline to save each layer a call."""
        if self._hooks is not None:
            return self._hooks.run(self, args, kwargs)
        return self.forward(*args, **kwargs) if handover.run is None else handover.run(self.forward, args, kwargs)

    # Adding members

    def __setattr__(self, name: str, value: Any) -> None:
        current = self.__dict__.get(name)
        if isinstance(current, Parameter) and not (value is None or isinstance(value, Parameter)):
            raise TypeError(
                f"{name!r} is a parameter, and a {type(value).__name__} in its place would not be trained. "
                f"Assign a Parameter, or use .{name}.copy_(...) inside no_grad()"
            )
        if isinstance(value, Buffer):
            self._roles = {**self._roles, (name,): Role.BUFFER if value.persistent else Role.UNSAVED_BUFFER}
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        self._roles = {path: role for path, role in self._roles.items() if path != (name,)}

    def _register(self, name: str, value: Any, kind: builtins.type) -> None:
        if not isinstance(name, str) or not (value is None or isinstance(value, kind)):
            raise TypeError(f"expected a name and a {kind.__name__}, not {name!r} and a {type(value).__name__}")
        if not name or "." in name:
            raise KeyError(f"a member's name cannot be empty or contain a dot, as {name!r} does")
        if hasattr(type(self), name) or not isinstance(vars(self).get(name), kind | None):
            raise KeyError(f"{type(self).__name__} already has an attribute {name!r}")
        setattr(self, name, value)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """The same as assigning the attribute."""
        self._register(name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that is not trained, but is converted with the module and, if persistent, saved."""
        self._register(name, tensor, Tensor)
        self._roles = {**self._roles, (name,): Role.BUFFER if persistent else Role.UNSAVED_BUFFER}

    def add_module(self, name: str, module: Module | None) -> None:
        """The same as assigning the attribute."""
        self._register(name, module, Module)

    register_module = add_module

    # Finding members

    def _members(self, prefix: str, recurse: bool) -> Iterable[Member]:
        return all_members(self, prefix) if recurse else own_members(self, prefix)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Each parameter with its dotted name."""
        return named(self._members(prefix, recurse), (Role.PARAMETER,), remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Each parameter once, even if it is shared."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Each buffer with its dotted name."""
        return named(self._members(prefix, recurse), BUFFERS, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Each buffer once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules directly inside this one, with their names."""
        return named(own_members(self), (Role.MODULE,))

    def children(self) -> Iterator[Module]:
        """The modules directly inside this one."""
        return (child for _, child in self.named_children())

    def named_modules(self, *, prefix: str = "", remove_duplicate: bool = True) -> Iterator[tuple[str, Module]]:
        """This module and all those below it, with their dotted names."""
        yield prefix, self
        yield from named(all_members(self, prefix), (Role.MODULE,), remove_duplicate)

    def modules(self) -> Iterator[Module]:
        """This module and all those below it."""
        return (module for _, module in self.named_modules())

    # Private in PyTorch, but many scripts use them.
    _modules = property(lambda self: _Own(self, self.add_module, Role.MODULE))
    _parameters = property(lambda self: _Own(self, self.register_parameter, Role.PARAMETER))
    _buffers = property(lambda self: _Own(self, self.register_buffer, *BUFFERS))

    def _member(self, name: str, what: str, *roles: Role) -> Member:
        for member in all_members(self):
            if member.name == name and member.role in roles:
                return member
        raise AttributeError(f"{type(self).__name__} has no {what} named {name!r}")

    def get_submodule(self, target: str) -> Any:
        """The module with this dotted name."""
        return self._member(target, "module", Role.MODULE).value if target else self

    def set_submodule(self, target: str, module: Module) -> None:
        """Replace the module with this dotted name."""
        self._member(target, "module", Role.MODULE).put(module)

    def get_parameter(self, target: str) -> Any:
        """The parameter with this dotted name."""
        return self._member(target, "parameter", Role.PARAMETER).value

    def get_buffer(self, target: str) -> Any:
        """The buffer with this dotted name."""
        return self._member(target, "buffer", *BUFFERS).value

    # Changing the whole module

    def apply(self, fn: Callable[[Any], object]) -> Self:
        """Call `fn` on every module below this one, children first, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Switch this module and all below it to training, where dropout drops and batch norm learns."""
        if not isinstance(mode, bool):
            raise ValueError(f"train takes True or False, not a {type(mode).__name__}; it only switches the mode")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Switch to evaluation: `train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Unfreeze or freeze all parameters."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients of all parameters."""
        for parameter in self.parameters():
            if set_to_none or parameter.grad is None:
                parameter.grad = None
            else:
                parameter.grad.detach_().zero_()

    def to(self, *targets: Any, **options: Any) -> Self:
        """Convert the float parameters and buffers, in place. It takes the arguments of `Tensor.to`."""
        dtype = zeros((), dtype=float32).to(*targets, **options).dtype
        if dtype != zeros((), dtype=float64).to(*targets, **options).dtype:
            return self  # only a device was named
        if dtype.kind != "f":
            raise DTypeError(f"a module can be converted only to a float dtype, not {dtype}")
        converted: dict[int, Tensor] = {}
        with no_grad():
            for member in list(all_members(self)):
                tensor = member.value
                if not isinstance(tensor, Tensor) or tensor.dtype.kind != "f" or tensor.dtype == dtype:
                    continue
                if isinstance(tensor, Parameter):
                    tensor.data = tensor.to(dtype)  # the same object, which an optimizer may hold
                else:
                    member.put(converted.setdefault(id(tensor), tensor.to(dtype)))
        return self

    type = to

    def half(self) -> Self:
        """Convert to float16."""
        return self.to(float16)

    def float(self) -> Self:
        """Convert to float32."""
        return self.to(float32)

    def double(self) -> Self:
        """Convert to float64."""
        return self.to(float64)

    def cpu(self) -> Self:
        """The module itself."""
        return self

    def cuda(self, device: object = None) -> Self:
        """An error: there is only the CPU."""
        return self.to("cuda")

    def compile(self, *args: Any, **options: Any) -> None:
        """A hint, which changes nothing. `tl.compile(module)` returns a compiled module."""

    # Saving and loading

    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Read-only snapshots of the parameters and persistent buffers. Further training leaves them alone."""
        state = OrderedDict() if destination is None else destination
        weights.save(self, state, prefix, keep_vars, Module.state_dict)
        return state

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> weights.IncompatibleKeys:
        """Take the values of tensors or NumPy arrays. If any does not fit, list them all and change nothing."""
        return weights.load(self, state_dict, strict, assign)

    def _using(
        self, tensors: Mapping[str, Tensor], *, tie_weights: bool = True, strict: bool = False
    ) -> AbstractContextManager[None]:
        return weights.substituted(self, tensors, tie_weights, strict)

    # Hooks

    def _own_hooks(self) -> Hooks:
        if self._hooks is None:
            self._hooks = Hooks()
        return self._hooks

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before each call. What it returns replaces the arguments."""
        return add_hook(self._own_hooks().before, Hook(hook, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after each call. What it returns replaces the output."""
        return add_hook(self._own_hooks().after, Hook(hook, with_kwargs, always_call), prepend)

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)` in the backward pass. What it returns replaces `grad_input`."""
        return add_hook(self._own_hooks().backward, Hook(hook), prepend)

    # Printing

    def extra_repr(self) -> str:
        """The settings to show between the brackets of `repr`."""
        return ""

    def _child_lines(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        settings, children = self.extra_repr().splitlines(), self._child_lines()
        if len(settings) <= 1 and not children:
            return f"{self.__class__.__name__}({''.join(settings)})"
        body = "\n".join(settings + children).replace("\n", "\n  ")
        return f"{self.__class__.__name__}(\n  {body}\n)"


class _Own(MutableMapping[str, Any]):
    """A module's direct members of some roles, as a dict whose changes reach the module."""

    def __init__(self, module: Module, add: Callable[[str, Any], None], *roles: Role) -> None:
        self.module, self.add, self.roles = module, add, roles
        self.find()

    def find(self) -> None:
        self.members = {member.name: member for member in own_members(self.module) if member.role in self.roles}

    def __getitem__(self, name: str) -> Any:
        return self.members[name].value

    def __setitem__(self, name: str, value: Any) -> None:
        if name in self.members:
            self.members[name].put(value)
        else:
            self.add(name, value)
        self.find()

    def __delitem__(self, name: str) -> None:
        delattr(self.module, self.members[name].name)
        self.find()

    def __iter__(self) -> Iterator[str]:
        return iter(self.members)

    def items(self) -> ItemsView[str, Any]:
        """A real dict's view, as in `values`, because flows run their layers `reversed`."""
        return {name: self[name] for name in self}.items()

    def values(self) -> ValuesView[Any]:
        return dict(self.items()).values()

    def __len__(self) -> int:
        return len(self.members)


def settings(module: Module, *names: str) -> str:
    """The attributes as `name=value, ...`, for `extra_repr`."""
    return ", ".join(f"{name}={getattr(module, name)}" for name in names)
