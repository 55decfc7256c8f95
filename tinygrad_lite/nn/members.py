"""Finding a module's parameters, buffers and children.

They are ordinary attributes, so reading one costs nothing extra. They are also found inside plain lists,
tuples and dicts: `self.body = [Linear(1, 1)]` holds the parameter "body.0.weight".
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

from ..engine.tensor import Tensor
from .parameter import Parameter

KeyPath = tuple[Any, ...]  # an attribute's name, then the keys that lead through plain containers
CONTAINERS = (list, tuple, dict)


class Role(Enum):
    PARAMETER = auto()
    BUFFER = auto()
    UNSAVED_BUFFER = auto()
    MODULE = auto()
    ALIAS = auto()  # in a plain container, a second reference to what is a member already


BUFFERS = (Role.BUFFER, Role.UNSAVED_BUFFER)
SAVED = (Role.PARAMETER, Role.BUFFER)


class Holder:
    """What this file needs to know of `Module`."""

    # For what its type does not give away: a buffer, or a plain tensor that stands in for a parameter.
    # It is replaced, never changed, so all modules can start with this one.
    _roles: dict[KeyPath, Role] = {}


class Member(NamedTuple):
    name: str
    value: Any
    role: Role
    owner: Holder
    path: KeyPath

    def put(self, value: Any) -> None:
        """Put another value in this member's place."""
        _replace(vars(self.owner), self.path, value)


def _replace(container: Any, path: KeyPath, value: Any) -> Any:
    key, item = path[0], _replace(container[path[0]], path[1:], value) if path[1:] else value
    if isinstance(container, tuple):
        return getattr(container, "_make", tuple)([*container[:key], item, *container[key + 1 :]])
    container[key] = item
    return container


def _places(container: Any, path: KeyPath, inside: tuple[int, ...]) -> Iterator[tuple[KeyPath, Any]]:
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        if isinstance(value, (Tensor, Holder)):
            yield (*path, key), value
        elif isinstance(value, CONTAINERS) and id(value) not in inside:
            yield from _places(value, (*path, key), (*inside, id(value)))


def _registered(root: Holder) -> set[int]:
    """The ids of `root` and of everything that it reaches through attributes alone."""
    found, stack = {id(root)}, [root]
    while stack:
        for value in vars(stack.pop()).values():
            if isinstance(value, Holder) and id(value) not in found:
                stack.append(value)
            found.add(id(value))
    return found


def _role(owner: Holder, path: KeyPath, value: Any) -> Role | None:
    if isinstance(value, Holder):
        return Role.MODULE
    return Role.PARAMETER if isinstance(value, Parameter) else owner._roles.get(path)


def own_members(owner: Holder, prefix: str = "") -> list[Member]:
    """A module's direct members: parameters, then buffers, then children, each in order of assignment."""
    members, registered = [], None
    for path, value in _places(vars(owner), (), ()):
        role = _role(owner, path, value)
        if role is None:
            continue
        if len(path) > 1:
            # `self.net = Sequential(*self.layers)` holds each layer once, and `self.parent = [model]` no child.
            registered = registered or _registered(owner)
            if id(value) in registered or (role is Role.MODULE and id(owner) in _registered(value)):
                role = Role.ALIAS
        members.append(Member(joined(prefix, ".".join(map(str, path))), value, role, owner, path))
    return sorted(members, key=lambda member: (member.role is Role.MODULE, member.role in BUFFERS))


def all_members(owner: Holder, prefix: str = "", above: tuple[int, ...] = ()) -> Iterator[Member]:
    """The members of a module and of all the modules below it. A shared one comes once for each name."""
    if id(owner) in above:
        raise ValueError(f"{type(owner).__name__} contains itself, as {prefix!r}; keep a weakref.ref to it there")
    for member in own_members(owner, prefix):
        yield member
        if member.role is Role.MODULE:
            yield from all_members(member.value, member.name, (*above, id(owner)))


def named(members: Iterable[Member], roles: tuple[Role, ...], once: bool = True) -> Iterator[tuple[str, Any]]:
    seen = set()
    for member in members:
        if member.role in roles and not (once and id(member.value) in seen):
            seen.add(id(member.value))
            yield member.name, member.value


def joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name
