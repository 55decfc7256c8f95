"""Functions that run before and after a module's `forward`, or in its backward pass."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..autograd.function import Function
from ..engine.tensor import RemovableHandle, Tensor
from ..tree import leaves, rebuild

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
        call = BackwardCall(self.backward, module, args)
        inputs = _tapped(args, call.at_inputs)
        # Holding an array keeps it from changing in place, so a write shows as another array.
        copies = [(arg, copy, copy._data) for arg, copy in zip(args, inputs, strict=True) if copy is not arg]
        output = module.forward(*inputs, **kwargs)
        results = call.tapped_results(output)
        for arg, copy, before in copies:
            if copy._data is not before:  # as with `inplace=True`: the write was meant for the caller's tensor
                places = [i for i, result in enumerate(leaves(output)) if result is copy]
                arg.copy_(results[places[0]] if places else copy)
                results = [arg if i in places else result for i, result in enumerate(results)]
        return rebuild(output, results) if call.reaches_outputs else output


class BackwardCall:
    """The backward hooks of one call of a module. It holds no tensors, because the graph holds it."""

    def __init__(self, hooks: list[Hook], module: Any, args: tuple[Any, ...]) -> None:
        self.hooks, self.module, self.count = list(hooks), weakref.ref(module), len(args)
        self.reaches_inputs = any(map(_needs_grad, args))
        self.arrived: Grads | None = None

    def tapped_results(self, output: Any) -> list[Any]:
        """The leaves of `output`, however it is nested, with `at_outputs` on their gradients."""
        entries = output.values() if isinstance(output, dict) else output
        entries = list(entries) if isinstance(output, tuple | list | dict) else [output]
        # As in PyTorch, `grad_output` has one place for each entry, and None where that is not a tensor.
        starts = itertools.accumulate([len(leaves(entry)) for entry in entries], initial=0)
        self.shown = [i if isinstance(entry, Tensor) else None for entry, i in zip(entries, starts, strict=False)]
        results = tuple(leaves(output))
        self.reaches_outputs = any(map(_needs_grad, results))
        return list(_tapped(results, self.at_outputs))

    def at_outputs(self, grads: Grads) -> Grads:
        self.arrived = tuple([None if i is None else grads[i] for i in self.shown])
        if not self.reaches_inputs:
            self.at_inputs((None,) * self.count)
        return grads

    def at_inputs(self, grads: Grads) -> Grads:
        arrived, self.arrived = self.arrived, None
        if arrived is None and self.reaches_outputs:  # a second derivative, which did not come through the results
            return grads
        for hook in self.hooks:
            grads = hook.function(self.module(), grads, arrived or (None,) * len(self.shown)) or grads
        return grads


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
