"""What all optimizers share: groups of parameters, the loop over them, and saving and loading state."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from ..engine.dtypes import float64
from ..engine.state import enable_grad, no_grad
from ..engine.tensor import Tensor
from ..ops.convert import snapshot
from ..tree import tree_map

Group: TypeAlias = dict[str, Any]  # "params", and the hyperparameters for them
State: TypeAlias = dict[str, Any]  # what the optimizer remembers about one parameter
Params: TypeAlias = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Group]

LOCKED = "an optimizer's state_dict() is a read-only snapshot; put new tensors in the dict and call load_state_dict"


class Optimizer:
    """The base class. A subclass defines `update` for one parameter or, as in PyTorch, the whole `step`."""

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        self.defaults = defaults
        self.state: defaultdict[Tensor, State] = defaultdict(dict)
        self.param_groups: list[Group] = []
        if isinstance(params, Tensor) or not isinstance(params, Iterable):
            raise TypeError(f"an optimizer takes model.parameters() or a list of tensors, not {type(params).__name__}")
        given = _in_order(params)
        if not given:
            raise ValueError("optimizer got an empty parameter list; note that model.parameters() can be read once")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        """Train more parameters: `{"params": ...}`, and any hyperparameters that differ from the defaults."""
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise TypeError('a parameter group is a dict with the key "params"')
        given = param_group["params"]
        listed = [given] if isinstance(given, Tensor) else _in_order(given)
        listed = [entry[1] if isinstance(entry, tuple) else entry for entry in listed]  # from named_parameters()
        for param in listed:
            if not isinstance(param, Tensor):
                raise TypeError(f"an optimizer trains tensors, not {type(param).__name__}; use .parameters()")
            if not param.is_leaf:
                raise ValueError(
                    "can't optimize a non-leaf Tensor: it is the result of an op, so it gets no .grad. "
                    "Use .detach().requires_grad_() after the last op"
                )
        if not set(listed).isdisjoint(self._parameters()):
            raise ValueError("some parameters appear in more than one parameter group")
        # A parameter that is listed twice, as tied weights often are, still takes one step.
        group = {"params": None, **self.defaults, **param_group} | {"params": list(dict.fromkeys(listed))}
        self.check(group)
        self.param_groups.append(group)

    def check(self, group: Group) -> None:
        """Raise if the hyperparameters of a group make no sense."""

    def update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        """Move one parameter, in place. `state` is the optimizer's memory of it, and starts empty."""
        raise NotImplementedError(f"{type(self).__name__} must define update() or step()")

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. A `closure` runs first, and its loss is returned."""
        loss = None if closure is None else enable_grad()(closure)()
        with no_grad():
            for group in self.param_groups:
                maximize = group.get("maximize")
                for param in group["params"]:
                    grad = param.grad
                    if grad is not None:
                        self.update(param, -grad if maximize else grad, self.state[param], group)
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients, which `backward()` would otherwise add to."""
        for group in self.param_groups:
            for param in group["params"]:
                param.grad = None if set_to_none or param.grad is None else param.new_zeros(param.shape)

    def state_dict(self) -> dict[str, Any]:
        """A read-only snapshot of the state and the hyperparameters, with the parameters numbered in order."""
        number = {param: position for position, param in enumerate(self._parameters())}
        live = {
            "state": {number[param]: self.state[param] for param in number if self.state.get(param)},
            "param_groups": [group | {"params": [number[p] for p in group["params"]]} for group in self.param_groups],
        }
        return dict(tree_map(lambda value: snapshot(value, LOCKED) if isinstance(value, Tensor) else value, live))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Carry on from a `state_dict()`. If it does not fit, nothing changes."""
        if not {"state", "param_groups"} <= state_dict.keys():
            raise ValueError(f"an optimizer's state has the keys 'state' and 'param_groups', not {list(state_dict)}")
        groups = tree_map(_own_copy, state_dict["param_groups"])
        theirs, ours = ([len(group["params"]) for group in each] for each in (groups, self.param_groups))
        if theirs != ours:
            raise ValueError(f"the saved optimizer has groups of {theirs} parameters, but this one has {ours}")
        for group in groups:
            if missing := sorted(self.defaults.keys() - group.keys()):
                raise ValueError(f"the saved state is not from {type(self).__name__}: it lacks {', '.join(missing)}")
            self.check(group)
        numbers = [number for group in groups for number in group["params"]]
        state = {
            param: self._fitted(state_dict["state"][number], param, number)
            for number, param in zip(numbers, self._parameters(), strict=True)
            if number in state_dict["state"]
        }
        self.state = defaultdict(dict, state)
        for group, saved in zip(self.param_groups, groups, strict=True):
            group.update(saved, params=group["params"])

    # The names of the state tensors that hold one number for each element of the parameter.
    elementwise_state: tuple[str, ...] = ()

    def _fitted(self, saved: State, param: Tensor, number: int) -> State:
        state: State = tree_map(_own_copy, saved)
        for name, value in state.items():
            if not isinstance(value, Tensor):
                continue
            if name in self.elementwise_state and value.shape != param.shape:
                raise ValueError(
                    f"the saved {name} of parameter {number} has shape {value.shape}, not the parameter's "
                    f"{param.shape}; the model, or the order of its parameters, has changed"
                )
            if name == "step" and self.elementwise_state:
                state[name] = value.to(float64)  # PyTorch counts in float32
            elif name != "step" and value.is_floating_point() and value.shape == param.shape:
                state[name] = value.to(param.dtype)
        return state

    def _parameters(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for position, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {position}")
            lines += [f"    {name}: {group[name]}" for name in sorted(group) if name != "params"]
        return "\n".join([*lines, ")"])


def _in_order(params: Iterable[Any]) -> list[Any]:
    if isinstance(params, set | frozenset):
        raise TypeError("a set has no fixed order, so saved state would not match it; use a list of parameters")
    return list(params)


def _own_copy(value: Any) -> Any:
    return value.detach().clone() if isinstance(value, Tensor) else value
