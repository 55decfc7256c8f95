"""What all optimizers share: groups of parameters, the loop over them, and saving and loading state."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from ..engine.dtypes import float16, float32, float64
from ..engine.pieces import piece
from ..engine.stamps import users_place
from ..engine.state import WRITING, enable_grad, no_grad
from ..engine.tensor import Tensor
from ..ops.convert import snapshot
from ..ops.create import tensor
from ..tree import tree_map

Group: TypeAlias = dict[str, Any]  # "params", and the hyperparameters for them
State: TypeAlias = dict[str, Any]  # what the optimizer remembers about one parameter
Params: TypeAlias = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Group]

LOCKED = "an optimizer's state_dict() is a read-only snapshot; put new tensors in the dict and call load_state_dict"

required = object()  # custom optimizers import it, as the default of a hyperparameter that has none


class Optimizer:
    """The base class. A subclass defines `update` for one parameter or, as in PyTorch, the whole `step`."""

    # The names of the state tensors that hold one number for each element of the parameter. An optimizer that lists
    # them keeps them in float32 for a float16 parameter, in which a gradient of 0.0001 has the square 0.
    elementwise_state: tuple[str, ...] = ()

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        self.defaults = defaults
        self._made_at = users_place()  # for debug.watch, when it blames the learning rate
        self.state: defaultdict[Tensor, State] = defaultdict(dict)
        self.param_groups: list[Group] = []
        if isinstance(params, Tensor) or not isinstance(params, Iterable):
            raise TypeError(f"an optimizer takes model.parameters() or a list of tensors, not {type(params).__name__}")
        given = _in_order(params)
        if not given:
            raise ValueError("optimizer got an empty parameter list; note that model.parameters() can be read once")
        groups = given if isinstance(given[0], dict) else [{"params": given}]
        before = [(group, dict(group)) for group in groups if isinstance(group, dict)]
        try:
            for group in groups:
                self.add_param_group(group)
        except Exception:
            for group, entries in before:  # or a second try would find this one's defaults in them
                group.clear()
                group.update(entries)
            raise

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if inspect.isfunction(vars(cls).get("step")):
            cls.step = piece(cls.step)  # type: ignore[method-assign]

    def add_param_group(self, param_group: Group) -> None:
        """Train more parameters: `{"params": ...}`, and any hyperparameters that differ from the defaults.

        The dict itself becomes the group, so later edits to it count.
        """
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise TypeError('a parameter group is a dict with the key "params"')
        given = param_group["params"]
        # A parameter that is listed twice, as tied weights often are, still takes one step.
        names: dict[Tensor, str | None] = {}
        for entry in [given] if isinstance(given, Tensor) else _in_order(given):
            name, param = entry if isinstance(entry, tuple) else (None, entry)  # from named_parameters()
            if not isinstance(param, Tensor):
                raise TypeError(f"an optimizer trains tensors, not {type(param).__name__}; use .parameters()")
            if not param.is_leaf:
                raise ValueError(
                    "can't optimize a non-leaf Tensor: it is the result of an op, so it gets no .grad. "
                    "Use .detach().requires_grad_() after the last op"
                )
            names.setdefault(param, name)
        if not names.keys().isdisjoint(self._parameters()):
            raise ValueError("some parameters appear in more than one parameter group")
        group = self.defaults | param_group | {"params": list(names)}
        if names and None not in names.values():
            group["param_names"] = list(names.values())
        self.check(group)
        param_group.update(group)
        self.param_groups.append(param_group)

    def check(self, group: Group) -> None:
        """Raise if the hyperparameters of a group make no sense."""

    def update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        """Move one parameter, in place. `state` is the optimizer's memory of it, and starts empty."""
        raise NotImplementedError(f"{type(self).__name__} must define update() or step()")

    @piece
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. A `closure` runs first, and its loss is returned."""
        loss = None if closure is None else enable_grad()(closure)()
        with no_grad():
            for group in self.param_groups:
                maximize = group.get("maximize")
                for param in group["params"]:
                    grad = param.grad
                    if grad is None:
                        continue
                    if self.elementwise_state and param.dtype == float16:
                        with WRITING:  # so that no other thread's write comes in between
                            wide = param.float()
                            self.update(wide, (-grad if maximize else grad).float(), self.state[param], group)
                            param.copy_(wide)
                    else:
                        self.update(param, -grad if maximize else grad, self.state[param], group)
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients, which `backward()` would otherwise add to."""
        for group in self.param_groups:
            for param in group["params"]:
                if set_to_none:
                    param.grad = None
                elif param.grad is not None:
                    param.grad.detach_().zero_()

    def state_dict(self) -> dict[str, Any]:
        """A read-only snapshot of the state and the hyperparameters, with the parameters numbered in order."""
        number = {param: position for position, param in enumerate(self._parameters())}
        live = {
            "state": {number[param]: self.state[param] for param in number if self.state.get(param)},
            "param_groups": [group | {"params": [number[p] for p in group["params"]]} for group in self.param_groups],
        }
        return dict(tree_map(lambda value: snapshot(value, LOCKED) if isinstance(value, Tensor) else value, live))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Carry on from a `state_dict()`. If it does not fit, nothing changes.

        Parameters are matched by name if both optimizers were given `named_parameters()`, and otherwise by position.
        """
        if not {"state", "param_groups"} <= state_dict.keys():
            raise ValueError(f"an optimizer's state has the keys 'state' and 'param_groups', not {list(state_dict)}")
        groups = _lined_up(tree_map(_own_copy, state_dict["param_groups"]), self.param_groups)
        # Switches, such as `maximize`, may be absent: PyTorch gained them one by one.
        needed = {name for name, default in self.defaults.items() if not isinstance(default, bool)}
        for group, saved in zip(self.param_groups, groups, strict=True):
            if missing := sorted(needed - saved.keys()):
                raise ValueError(f"the saved state is not from {type(self).__name__}: it lacks {', '.join(missing)}")
            self.check(group | saved)
        numbers = [number for group in groups for number in group.pop("params")]
        state = {
            param: self._fitted(state_dict["state"][number], param, number)
            for number, param in zip(numbers, self._parameters(), strict=True)
            if number in state_dict["state"]
        }
        self.state = defaultdict(dict, state)
        for group, saved in zip(self.param_groups, groups, strict=True):
            group.update({name: value for name, value in saved.items() if name != "param_names"})

    def _fitted(self, saved: State, param: Tensor, number: int) -> State:
        """A copy of one parameter's state, in the dtypes that `update` would have given it."""
        state: State = tree_map(_own_copy, saved)
        for name, value in state.items():
            if name == "step":
                if self.elementwise_state:  # PyTorch counts in float32, and once did in an int
                    state[name] = tensor(float(value), dtype=float64)
            elif name in self.elementwise_state and value is not None:
                state[name] = tensor(value, dtype=float32 if param.dtype == float16 else param.dtype)
                if state[name].shape != param.shape:
                    raise ValueError(
                        f"the saved {name} of parameter {number} has shape {state[name].shape}, not the parameter's "
                        f"{param.shape}; the model, or the order of its parameters, has changed"
                    )
            elif isinstance(value, Tensor) and value.is_floating_point() and value.shape == param.shape:
                state[name] = value if param.dtype == float16 else value.to(param.dtype)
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


def _lined_up(saved: list[Group], ours: list[Group]) -> list[Group]:
    """The saved groups, and the parameters' numbers in them, in the order of ours."""
    theirs, wanted = ([list(group.get("param_names", ())) for group in groups] for groups in (saved, ours))
    if any(theirs) and any(wanted) and theirs != wanted:
        found = {frozenset(names): group for names, group in zip(theirs, saved, strict=True)}
        for names in wanted:
            if frozenset(names) not in found or len(set(names)) < len(names) or len(found) != len(wanted):
                raise ValueError(
                    f"the saved optimizer names its parameters {theirs}, but this one {wanted}. To match them by "
                    "position, delete 'param_names' from each of the saved 'param_groups'"
                )
        saved = [found[frozenset(names)] for names in wanted]
        for group, names in zip(saved, wanted, strict=True):
            if names:
                number = dict(zip(group["param_names"], group["params"], strict=True))
                group["params"] = [number[name] for name in names]
    their_sizes, sizes = ([len(group["params"]) for group in groups] for groups in (saved, ours))
    if their_sizes != sizes:
        raise ValueError(f"the saved optimizer has groups of {their_sizes} parameters, but this one has {sizes}")
    return saved


def _own_copy(value: Any) -> Any:
    return value.detach().clone() if isinstance(value, Tensor) else value
