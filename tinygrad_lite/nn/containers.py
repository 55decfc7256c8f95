"""Modules that only hold other modules or parameters. Each item is an attribute named after its key."""

from __future__ import annotations

import itertools
import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import TYPE_CHECKING, Any, ClassVar, Self

from ..engine.tensor import Tensor
from .module import Module
from .parameter import Parameter


class _Container(Module):
    _item: ClassVar[Any] = Module

    def _items(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if self._is_item(name, value)}

    def _is_item(self, name: str, value: Any) -> bool:
        return isinstance(value, self._item) or (value is None and (name.isdigit() or isinstance(self, _Dict)))

    def _checked(self, item: Any) -> Any:
        if item is not None and not isinstance(item, self._item):
            hint = "; write *layers to unpack a list" if isinstance(item, list | tuple) else ""
            hint = f"; write {item.__name__}(...)" if isinstance(item, type) else hint
            raise TypeError(f"{type(self).__name__} holds {self._item.__name__}s, not {type(item).__name__}{hint}")
        return item

    def _set(self, name: str, item: Any) -> None:
        self._register(name, self._checked(item), self._item)

    def __len__(self) -> int:
        return len(self._items())

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """An item, by its key."""


class _List(_Container):
    def __iter__(self) -> Iterator[Any]:
        return iter(self._items().values())

    def _name(self, index: int) -> str:
        names = list(self._items())
        if not -len(names) <= operator.index(index) < len(names):
            raise IndexError(f"index {index} is out of range for a {type(self).__name__} of {len(names)}")
        return names[index]

    def _refill(self, items: list[Any]) -> None:
        items = [self._checked(item) for item in items]
        for name in self._items():
            delattr(self, name)
        self.extend(items)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return type(self)().extend(list(self)[index])
        found = self.__dict__.get(str(index)) if type(index) is int and not isinstance(self, Sequential) else None
        return self.__dict__[self._name(index)] if found is None else found

    def __setitem__(self, index: int, item: Any) -> None:
        self._set(self._name(index), item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._refill(items)

    def append(self, item: Any) -> Self:
        """Add one item at the end."""
        return self.extend([item])

    def extend(self, items: Iterable[Any]) -> Self:
        """Add items at the end."""
        free = (name for name in map(str, itertools.count(len(self))) if name not in self.__dict__)
        for item in [self._checked(item) for item in items]:
            self._set(next(free), item)
        return self

    def insert(self, index: int, item: Any) -> Self:
        """Add an item before position `index`."""
        items = list(self)
        items.insert(index, item)
        self._refill(items)
        return self

    def pop(self, key: int | slice = -1) -> Any:
        """Remove an item and return it."""
        item = self[key]
        del self[key]
        return item

    def __iadd__(self, items: Iterable[Any]) -> Self:
        return self.extend(items)

    def __add__(self, items: Iterable[Any]) -> Self:
        return type(self)().extend([*self, *items])


class _Dict(_Container):
    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return self.__dict__[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._set(key, item)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._items())

    def __contains__(self, key: str) -> bool:
        return key in self.__dict__ and self._is_item(key, self.__dict__[key])

    def keys(self) -> KeysView[str]:
        """The keys, in order of insertion."""
        return self._items().keys()

    def values(self) -> ValuesView[Any]:
        """The items without their keys."""
        return self._items().values()

    def items(self) -> ItemsView[str, Any]:
        """Pairs of key and item."""
        return self._items().items()

    def get(self, key: str, default: Any = None) -> Any:
        """The item with this key, or `default`."""
        return self.__dict__[key] if key in self else default

    def pop(self, key: str) -> Any:
        """Remove an item and return it."""
        item = self[key]
        delattr(self, key)
        return item

    def clear(self) -> None:
        """Remove all items."""
        for key in self:
            delattr(self, key)

    def update(self, items: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> None:
        """Add or replace items."""
        for key, item in {key: self._checked(item) for key, item in dict(items).items()}.items():
            self._set(key, item)


class _OfParameters(_Container):
    _item = Tensor  # not Parameter, because `functional_call` puts plain tensors in their place

    def _checked(self, item: Any) -> Any:
        item = super()._checked(item)
        return item if item is None or isinstance(item, Parameter) else Parameter(item)

    def _child_lines(self) -> list[str]:
        shown = {name: p for name, p in self._items().items() if p is not None}
        return [f"({name}): Parameter containing: [{p.dtype} of shape {p.shape}]" for name, p in shown.items()]


class Sequential(_List):
    """Runs its modules in order, each on the result of the one before. A dict gives them names."""

    def __init__(self, *args: Module | Mapping[str, Module]) -> None:
        super().__init__()
        if len(args) == 1 and isinstance(args[0], Mapping):
            for name, module in args[0].items():
                self._set(name, module)
        else:
            self.extend(args)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):  # a slice keeps the names
            return Sequential(dict(list(self._items().items())[index]))
        return super().__getitem__(index)

    def forward(self, input: Any) -> Any:
        for module in self.__dict__.values():
            if isinstance(module, Module):
                input = module(input)
        return input


class ModuleList(_List):
    """A list of modules."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def _child_lines(self) -> list[str]:
        lines, start = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            count = len(list(run))
            lines.append(f"({start}): {text}" if count == 1 else f"({start}-{start + count - 1}): {count} x {text}")
            start += count
        return lines


class ModuleDict(_Dict):
    """A dict of modules."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        super().__init__()
        self.update(() if modules is None else modules)


class ParameterList(_OfParameters, _List):
    """A list of parameters. A plain tensor becomes one."""

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)


class ParameterDict(_OfParameters, _Dict):
    """A dict of parameters. A plain tensor becomes one."""

    def __init__(self, parameters: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] | None = None) -> None:
        super().__init__()
        self.update(() if parameters is None else parameters)
