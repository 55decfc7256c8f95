"""Functions that run before and after a module's `forward`, or in its backward pass."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..engine.tensor import RemovableHandle


@dataclass(eq=False)
class Hook:
    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False


@dataclass
class Hooks:
    before: list[Hook] = field(default_factory=list)
    after: list[Hook] = field(default_factory=list)

    def run(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """`module.forward(*args, **kwargs)`. What a hook returns replaces the arguments or the result."""
        try:
            for hook in list(self.before):
                if hook.with_kwargs:
                    args, kwargs = hook.function(module, args, kwargs) or (args, kwargs)
                elif (changed := hook.function(module, args)) is not None:
                    args = changed if isinstance(changed, tuple) else (changed,)
            output = module.forward(*args, **kwargs)
        except Exception:
            _after([hook for hook in self.after if hook.always_call], module, args, kwargs, None)
            raise
        return _after(list(self.after), module, args, kwargs, output)


def _after(hooks: list[Hook], module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> Any:
    for hook in hooks:
        changed = hook.function(module, args, *([kwargs] if hook.with_kwargs else []), output)
        output = output if changed is None else changed
    return output


def add_hook(hooks: list[Hook], hook: Hook, prepend: bool) -> RemovableHandle:
    hooks.insert(0 if prepend else len(hooks), hook)
    return RemovableHandle(hooks, hook)
