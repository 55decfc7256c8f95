"""Functions that run before and after a module's `forward`, or in its backward pass."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..autograd.function import Function
from ..engine.tensor import RemovableHandle, Tensor

Grads = tuple[Tensor | None, ...]


@dataclass(eq=False)
class Hook:
    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False


@dataclass
class Hooks:
    before: list[Hook] = field(default_factory=list)
    after: list[Hook] = field(default_factory=list)
    backward: list[Hook] = field(default_factory=list)

    def run(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """`module.forward(*args, **kwargs)`. What a hook returns replaces the arguments or the result."""
        try:
            for hook in list(self.before):
                if hook.with_kwargs:
                    args, kwargs = hook.function(module, args, kwargs) or (args, kwargs)
                elif (changed := hook.function(module, args)) is not None:
                    args = changed if isinstance(changed, tuple) else (changed,)
            output = (self._watched if self.backward else _plain)(module, args, kwargs)
        except Exception:
            _after([hook for hook in self.after if hook.always_call], module, args, kwargs, None)
            raise
        return _after(list(self.after), module, args, kwargs, output)

    def _watched(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """`forward` between two taps. Going backward, the second notes the gradients and the first runs the hooks."""
        hooks, owner = list(self.backward), weakref.ref(module)
        arrived: list[Grads] = []

        def at_inputs(grads: Grads) -> Grads:
            for hook in hooks:
                grads = hook.function(owner(), grads, arrived[-1]) or grads
            return grads

        def at_outputs(grads: Grads) -> Grads:
            arrived[:] = [grads]
            if not reaches_inputs:
                at_inputs((None,) * count)
            return grads

        reaches_inputs, count = any(map(_needs_grad, args)), len(args)
        output = module.forward(*_tapped(args, at_inputs), **kwargs)
        if not isinstance(output, tuple):
            return _tapped((output,), at_outputs)[0]
        return getattr(output, "_make", tuple)(_tapped(output, at_outputs))


def _plain(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return module.forward(*args, **kwargs)


def _needs_grad(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


class Tap(Function):
    """The identity, but it hands the gradients to a function on their way back."""

    @staticmethod
    def forward(ctx: Any, listener: Callable[[Grads], Grads], *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.listener = listener
        return tuple([tensor.clone() for tensor in tensors])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Grads:
        return (None, *ctx.listener(grads))


def _tapped(values: tuple[Any, ...], listener: Callable[[Grads], Grads]) -> tuple[Any, ...]:
    """The values, with `listener` on their gradients. It sees None for a value that has none."""
    chosen, count = [i for i, value in enumerate(values) if _needs_grad(value)], len(values)

    def lined_up(grads: Grads) -> Grads:
        found = dict(zip(chosen, grads, strict=True))
        changed = listener(tuple([found.get(i) for i in range(count)]))
        return tuple([changed[i] for i in chosen])

    tapped = dict(zip(chosen, Tap.apply(lined_up, *[values[i] for i in chosen]), strict=True)) if chosen else {}
    return tuple([tapped.get(i, value) for i, value in enumerate(values)])


def _after(hooks: list[Hook], module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> Any:
    for hook in hooks:
        changed = hook.function(module, args, *([kwargs] if hook.with_kwargs else []), output)
        output = output if changed is None else changed
    return output


def add_hook(hooks: list[Hook], hook: Hook, prepend: bool) -> RemovableHandle:
    hooks.insert(0 if prepend else len(hooks), hook)
    return RemovableHandle(hooks, hook)
