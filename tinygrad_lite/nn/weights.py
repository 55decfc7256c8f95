"""Taking a module's weights, and giving it others: for good (`load_state_dict`) or for one call (`functional_call`)."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..engine.paths import steps_of
from ..engine.primitives import EXPAND
from ..engine.promotion import import_data
from ..engine.sharing import why_locked
from ..engine.state import no_grad
from ..engine.tensor import Tensor
from ..engine.views import path_of
from ..ops.convert import snapshot
from .members import SAVED, Holder, Member, Role, all_members, joined, named
from .parameter import Parameter

SNAPSHOT = (
    "state_dict() holds read-only snapshots, so a write here would not reach the module. Put a new tensor "
    "in the dict and call load_state_dict, or write to the parameter itself inside no_grad()"
)
EXTRA = "_extra_state"  # the key of what a module's `get_extra_state` gives and its `set_extra_state` takes


def _modules_with(method: str, root: Holder, members: list[Member]) -> dict[str, Any]:
    """The modules that define the method, by the key of their extra state."""
    modules = [("", root), *named(members, (Role.MODULE,), once=False)]
    return {joined(name, EXTRA): module for name, module in modules if hasattr(type(module), method)}


def save(root: Holder, state: dict[str, Any], prefix: str, keep_vars: bool, usual: object) -> None:
    """Fill `state`. A module whose class has another `state_dict` than the usual one gives its own entries."""
    taken: dict[int, Tensor] = {}  # tied tensors share one snapshot
    members, delegated = [], ""
    for member in all_members(root):
        name, value = member.name, member.value
        if delegated and name.startswith(delegated):
            continue
        if member.role is Role.MODULE and type(value).state_dict is not usual:
            value.state_dict(destination=state, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
            delegated = f"{name}."
            continue
        members.append(member)
        if member.role in SAVED:
            state[prefix + name] = value if keep_vars else taken.setdefault(id(value), snapshot(value, SNAPSHOT))
    for key, module in _modules_with("get_extra_state", root, members).items():
        state[prefix + key] = module.get_extra_state()


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict(..., strict=False)` passed over."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


def _unmatched(members: list[Member], given: Mapping[str, Any], extras: Collection[str] = ()) -> IncompatibleKeys:
    """A tied tensor is not missing if it is given under any of its names."""
    names, covered = {m.name for m in members}, {id(m.value) for m in members if m.name in given}
    missing = [m.name for m in members if id(m.value) not in covered] + [key for key in extras if key not in given]
    return IncompatibleKeys(missing, [key for key in given if key not in names and key not in extras])


def _complaints(keys: IncompatibleKeys) -> list[str]:
    kinds = zip(("Missing", "Unexpected"), keys, strict=True)
    return [f"{kind} key(s): {', '.join(map(repr, names))}" for kind, names in kinds if names]


def _misfit(member: Member, value: Any) -> str | None:
    if not isinstance(value, Tensor):
        return f"{member.name!r} is a {type(value).__module__}.{type(value).__name__}, not a tensor or NumPy array"
    if value.shape != member.value.shape:
        return f"size mismatch for {member.name!r}: the module has shape {member.value.shape}, not {value.shape}"
    if value.dtype.kind == "f" and member.value.dtype.kind != "f" and not _same(value.to(member.value.dtype), value):
        return f"{member.name!r} is {member.value.dtype}, which cannot hold these {value.dtype} values"
    return None


def _same(a: Tensor, b: Tensor) -> bool:
    return bool(((a == b) | (a.isnan() & b.isnan())).all())


def load(module: Holder, state: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    """Check everything, and only then write anything."""
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict takes a dict, not {type(state).__name__}; load(path) reads a file")
    everything = list(all_members(module))
    members = [member for member in everything if member.role in SAVED]
    extras = _modules_with("set_extra_state", module, everything)
    keys = _unmatched(members, state, extras)
    problems = _complaints(keys) if strict else []
    values: dict[int, tuple[str, Tensor]] = {}  # by the id of the tensor that they go into
    for member in members:
        if member.name not in state:
            continue
        value = state[member.name]
        value = import_data(value) if hasattr(value, "__array__") and not isinstance(value, Tensor) else value
        if problem := _misfit(member, value):
            problems.append(problem)
            continue
        # A copy, in case `state` holds the module's own tensors under other names.
        first_name, first = values.setdefault(id(member.value), (member.name, value.detach().clone()))
        if first_name != member.name and not _same(first, value):
            problems.append(f"{first_name!r} and {member.name!r} are one tied tensor, but are given different values")
    if problems:
        raise RuntimeError(f"load_state_dict left {type(module).__name__} unchanged:\n  " + "\n  ".join(problems))
    changed = {id(m.value): m.value for m in members if id(m.value) in values}
    if assign:  # the module shares the given tensors' values, as in PyTorch
        values |= {key: (name, state[name].detach()) for key, (name, _) in values.items() if _is_writable(state[name])}
    holders = {key: _holding(tensor, values[key][1], assign) for key, tensor in changed.items()}
    for member in everything:
        if holders.get(id(member.value), member.value) is not member.value:
            member.put(holders[id(member.value)])
    for key, owner in extras.items():
        if key in state:
            owner.set_extra_state(state[key])
    return keys


def _is_writable(value: Any) -> bool:
    if not isinstance(value, Tensor) or why_locked(value):
        return False
    return all(op is not EXPAND for op, _ in steps_of(path_of(value)))


def _holding(tensor: Tensor, value: Tensor, assign: bool) -> Tensor:
    """`tensor` itself with the new values or, where it may not be written to, a replacement."""
    if assign and isinstance(tensor, Parameter):
        return Parameter(value.to(tensor.dtype) if value.dtype.kind != "f" else value, tensor.requires_grad)
    if assign:
        return value
    if _is_writable(tensor):
        with no_grad():
            return tensor.copy_(value)
    if not isinstance(tensor, Parameter):
        return value.to(tensor.dtype)
    tensor.data = value.to(tensor.dtype)  # the same object, which an optimizer may hold
    return tensor


@contextmanager
def substituted(module: Holder, given: Mapping[str, Tensor], tie_weights: bool, strict: bool) -> Iterator[None]:
    """Inside the block, the given tensors stand in for the parameters and buffers of those names."""
    tensors = [member for member in all_members(module) if isinstance(member.value, Tensor)]
    keys = _unmatched([member for member in tensors if member.role is not Role.ALIAS], given)
    if problems := _complaints(keys if strict else keys._replace(missing_keys=[])):
        raise RuntimeError(f"functional_call of {type(module).__name__}: " + "; ".join(problems))
    chosen: dict[int, Member] = {}
    for member in tensors:
        if member.name in given:
            if not isinstance(given[member.name], Tensor):
                raise TypeError(f"functional_call: {member.name!r} is a {type(given[member.name]).__name__}")
            first = chosen.setdefault(id(member.value), member)
            if tie_weights and given[first.name] is not given[member.name]:
                raise ValueError(
                    f"functional_call: {first.name!r} and {member.name!r} are one tied tensor, but are given "
                    "two. Give one of them, or pass tie_weights=False"
                )
    swapped = [m for m in tensors if id(m.value) in chosen and (tie_weights or m.name in given or m.role is Role.ALIAS)]
    roles = [member.owner._roles for member in swapped]
    try:
        for member in swapped:
            member.put(given[member.name if member.name in given else chosen[id(member.value)].name])
            member.owner._roles = {**member.owner._roles, member.path: member.role}
        yield
    finally:
        for member, before in zip(swapped, roles, strict=True):
            member.put(member.value)
            member.owner._roles = before
