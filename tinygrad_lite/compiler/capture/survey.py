"""The survey: every piece of Python state that the watched names can lead to.

It errs on one side only. Whatever it does not know to be plain data or a pure function is a hazard, and a
function with a hazard in reach runs eagerly. Two recordings that agree would prove nothing.
"""

from __future__ import annotations

import builtins
import collections
import enum
import functools
import sys
import types
import weakref
from collections.abc import Collection, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ...engine.tensor import Tensor
from ...ops.random import default_generator
from .watch import Names, Origin, origin

MISSING = object()
MOST_PLACES = 50_000
LARGEST_ARRAY = 1 << 20  # bytes; a NumPy array in reach is compared with a copy on each call

VALUES = (type(None), bool, int, float, complex, str, bytes, range, slice, type(...), np.generic, np.dtype, enum.Enum)
CONTAINERS = (dict, list, set, collections.deque)
INERT = (types.MethodDescriptorType, types.WrapperDescriptorType, types.GetSetDescriptorType, types.MemberDescriptorType,
         types.GenericAlias, types.UnionType, types.CodeType, type(NotImplemented))  # fmt: skip
PURE_MODULES = {"builtins", "math", "cmath", "operator", "itertools", "functools", "collections", "abc", "typing",
                "types", "weakref", "numpy", "bisect", "heapq"}  # fmt: skip
IMPURE = {"print", "input", "open", "eval", "exec", "globals", "breakpoint", "__import__", "id",
          "load", "loadtxt", "genfromtxt", "fromfile", "memmap", "save", "savez", "savez_compressed", "savetxt",
          "seterr", "datetime64"}  # fmt: skip
BY_COMPUTED_NAME = ("getattr", "hasattr", "setattr", "delattr", "vars", "dir", "attrgetter", "methodcaller")
DYNAMIC_ATTRIBUTES = {"__dict__", "__getattribute__", "__setattr__", "__reduce_ex__", "format", *BY_COMPUTED_NAME}


class Place(NamedTuple):
    """Somewhere a value is kept."""

    holder: Any
    key: Any
    label: str
    form: str = "{}[{}]"  # how Python reads it

    @property
    def identity(self) -> Hashable:
        return id(self.holder), self.key if isinstance(self.key, str | int) else id(self.key)

    def get(self) -> Any:
        try:
            if self.form == ATTRIBUTE:
                return getattr(self.holder, self.key)
            holder = vars(self.holder) if self.form == CLASS_ATTRIBUTE else self.holder
            return holder.get(self.key, MISSING) if isinstance(holder, dict) else holder[self.key]
        except (AttributeError, LookupError, ValueError):
            return MISSING

    def set(self, value: Any) -> None:
        if self.form == ITEM:
            self.holder[self.key] = value
        elif self.form == CLASS_ATTRIBUTE:
            setattr(self.holder, self.key, value)
        else:
            object.__setattr__(self.holder, self.key, value)


ITEM, ATTRIBUTE, CLASS_ATTRIBUTE = "{}[{}]", "getattr({}, {})", "vars({})[{}]"


def same(a: Any, b: Any) -> bool:
    """Whether nothing could tell the two apart. 1, 1.0 and True differ, and so do 0.0 and -0.0."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, np.ndarray):
        return (a.shape, a.dtype) == (b.shape, b.dtype) and a.tobytes() == b.tobytes()
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, types.MethodType):
        return a.__self__ is b.__self__ and a.__func__ is b.__func__
    return isinstance(a, VALUES) and repr(a) == repr(b)


def outline(container: Any) -> Any:
    """What to compare to see that a container has gained, lost or reordered entries."""
    return len(container) if isinstance(container, list | collections.deque) else tuple(container)


def is_pure(function: Any) -> bool:
    module = str(getattr(function, "__module__", None) or type(function).__module__)
    if isinstance(function, np.ufunc):
        return True
    known = module.lstrip("_").partition(".")[0] in PURE_MODULES and not module.startswith("numpy.random")
    return known and getattr(function, "__name__", "") not in IMPURE


def _written_in_python(kind: type) -> bool:
    """Whether instances keep all their state in attributes."""
    return (
        bool(kind.__flags__ & (1 << 9))
        and "__module__" in vars(kind)
        and (
            "__dict__" in vars(kind)
            or "__slots__" in vars(kind)
            or all(base.__dictoffset__ for base in kind.__bases__[:1])
        )
    )


class Survey:
    def __init__(self, names: Names, loose: Collection[Hashable]) -> None:
        """`loose` are the identities of places whose values are known to change. They are listed but not entered."""
        self.names, self.loose = names, loose
        self.attributes = names.attributes | names.library
        self.by_any_name = names.uses_global(*BY_COMPUTED_NAME) or bool(names.attributes & DYNAMIC_ATTRIBUTES)
        self.walks_modules = bool(names.library & {"vars", "__dict__", "getattr"})
        self.places: dict[Hashable, tuple[Place, Any]] = {}
        self.outlines: dict[int, tuple[Any, Any, str]] = {}
        self.namespaces: dict[int, tuple[dict[str, Any], int, str]] = {}  # of objects: adding an attribute is a change
        self.arrays: list[tuple[Any, Any, str]] = []
        self.tensors: list[tuple[Tensor, str]] = []
        self.hazard = next((f"it calls {module}" for module in names.tools), None)
        self.seen: dict[int, Any] = {}
        self.waiting: list[tuple[Any, str]] = []

    def start(self, function: Any) -> Survey:
        for (_, name), namespace in self.names.globals.items():
            if name in namespace:
                self.read(Place(namespace, name, name))
            else:
                self.waiting.append((getattr(builtins, name, None), name))
        self.waiting += [(sys.modules.get(name.partition(".")[0]), name) for name in self.names.modules]
        self.waiting += [(sys.modules.get(name), name) for name in self.names.modules]
        self.waiting.append((default_generator.counter, "the random generator"))
        self.explore(function, getattr(function, "__name__", "model"))
        return self

    def explore(self, value: Any, label: str) -> None:
        self.waiting.append((value, label))
        while self.waiting:
            if len(self.places) > MOST_PLACES:
                self.refuse(f"it can reach more than {MOST_PLACES:,} Python values, such as {self.waiting[-1][1]}")
                self.waiting.clear()
                return
            value, label = self.waiting.pop()
            if id(value) not in self.seen and not isinstance(value, VALUES + INERT) and type(value) is not object:
                self.seen[id(value)] = value
                self.visit(value, label)

    def refuse(self, hazard: str) -> None:
        self.hazard = self.hazard or hazard

    def read(self, place: Place) -> None:
        value = place.get()
        self.places[place.identity] = (place, value)
        if place.identity not in self.loose:
            self.waiting.append((value, place.label))

    def reach(self, values: Iterable[Any], label: str) -> None:
        self.waiting += [(value, label) for value in values]

    def visit(self, value: Any, label: str) -> None:
        if isinstance(value, Tensor):
            self.tensors.append((value, label))
            self.visit_tensor(value, label)
        elif isinstance(value, np.ndarray):
            if value.nbytes > LARGEST_ARRAY or value.dtype.hasobject:
                return self.refuse(f"it reads the NumPy array {label}; make that a tensor once, outside")
            self.arrays.append((value, value.copy(), label))
        elif isinstance(value, types.ModuleType):
            self.visit_module(value)
        elif isinstance(value, type):
            self.visit_class(value, label)
        elif not self.visit_callable(value, label):
            self.visit_object(value, label)
        return None

    def visit_tensor(self, tensor: Tensor, label: str) -> None:
        """What users hang on a tensor. Its numbers and its gradient are inputs."""
        for name in self.names.attributes & vars(tensor).keys():
            self.read(Place(vars(tensor), name, f"{label}.{name}"))

    def visit_module(self, module: types.ModuleType) -> None:
        ours = origin(module.__name__) is not Origin.USER
        for name in self.names.attributes & vars(module).keys():
            place = Place(vars(module), name, f"{module.__name__}.{name}")
            if ours or module.__name__ in PURE_MODULES:  # trusted to stay as they are
                self.reach([place.get()], place.label)
            else:
                self.read(place)

    def visit_class(self, kind: type, label: str) -> None:
        for base in kind.__mro__:
            if origin(base.__module__) is not Origin.USER or base.__module__ in PURE_MODULES:
                if base.__name__ in IMPURE:
                    self.refuse(f"it uses {label}")
            elif not _written_in_python(base):
                self.refuse(f"it uses {label}, a {base.__module__}.{base.__name__}, whose state cannot be guarded")
            else:
                for name, member in vars(base).items():
                    ran = getattr(member, "__code__", None) in self.names.code
                    if ran or (self.wanted(name) and not name.startswith(("__", "_abc_"))):
                        self.read(Place(base, name, f"{base.__name__}.{name}", CLASS_ATTRIBUTE))

    def wanted(self, name: str) -> bool:
        return self.by_any_name or name in self.attributes

    def visit_callable(self, value: Any, label: str) -> bool:
        if isinstance(value, types.FunctionType):
            self.visit_function(value, label)
        elif isinstance(value, types.MethodType):
            self.reach([value.__self__, value.__func__], label)
        elif isinstance(value, functools.partial):
            self.reach([value.func, value.args, value.keywords], label)
        elif isinstance(value, property):
            self.reach([value.fget, value.fset], label)
        elif isinstance(value, staticmethod | classmethod):
            self.reach([value.__func__], label)
        elif isinstance(value, weakref.ref):
            self.reach([value()], label)
        elif isinstance(value, types.BuiltinFunctionType | types.MethodWrapperType | np.ufunc):
            owner = getattr(value, "__self__", None)
            if owner is not None and not isinstance(owner, types.ModuleType):
                self.reach([owner], label)
            elif not is_pure(value):
                self.refuse(f"it calls {label}")
        elif callable(value) and origin(type(value).__module__) is Origin.CORE and hasattr(value, "__wrapped__"):
            self.reach([value.__wrapped__], label)  # a compiled function, or one of NumPy's
        else:
            return False
        return True

    def visit_function(self, function: types.FunctionType, label: str) -> None:
        module = str(function.__globals__.get("__name__"))
        if origin(module) is not Origin.USER:
            if module.startswith("numpy") and not is_pure(function):
                self.refuse(f"it calls {label}")
            self.reach([getattr(function, "__wrapped__", None)], label)  # as after vmap(f), or @no_grad()
        elif function.__code__ in self.names.code:
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
                self.read(Place(cell, "cell_contents", name, ATTRIBUTE))
            self.reach([function.__defaults__, function.__kwdefaults__], f"a default argument of {label}")
        for name in self.names.attributes & vars(function).keys():
            self.read(Place(vars(function), name, f"{label}.{name}"))

    def visit_object(self, value: Any, label: str) -> None:
        kind = type(value)
        known = (*CONTAINERS, tuple, frozenset, types.SimpleNamespace)
        if not isinstance(value, known) and not _written_in_python(kind):
            what = "an iterator" if hasattr(kind, "__next__") else f"a {kind.__name__}"
            random = "random" in f"{kind.__module__} {getattr(value, '__module__', '')}"
            return self.refuse(f"it uses {label}, {'a random generator' if random else what}, which cannot be replayed")
        self.reach([kind], label)
        if isinstance(value, CONTAINERS):
            self.outlines[id(value)] = (value, outline(value), label)
        if isinstance(value, tuple | frozenset | set | dict):
            self.reach(value, label)
        if isinstance(value, dict | list | collections.deque):
            for key in list(value if isinstance(value, dict) else range(len(value)))[: MOST_PLACES + 1]:
                self.read(Place(value, key, f"{label}[{repr(key) if isinstance(key, str | int) else '...'}]"))
        if isinstance(getattr(value, "default_factory", None) if isinstance(value, dict) else None, types.FunctionType):
            self.reach([value.default_factory], label)  # type: ignore[attr-defined]
        return self.visit_attributes(value, label)

    def visit_attributes(self, value: Any, label: str) -> None:
        core = origin(type(value).__module__) is Origin.CORE  # we did not watch what our own ops read from it
        for base in type(value).__mro__:
            for name, member in vars(base).items() if "__slots__" in vars(base) else ():
                if isinstance(member, types.MemberDescriptorType) and self.wanted(name):
                    self.read(Place(value, name, f"{label}.{name}", ATTRIBUTE))
        if type(value).__dictoffset__:
            namespace = object.__getattribute__(value, "__dict__")
            self.namespaces[id(namespace)] = (namespace, len(namespace), label)
            for name, member in list(namespace.items()):
                if (
                    self.wanted(name)
                    or (core and isinstance(member, Tensor))
                    or (self.walks_modules and _may_hold_parameters(member))
                ):
                    self.read(Place(namespace, name, f"{label}.{name}"))


def _may_hold_parameters(value: Any) -> bool:
    """`parameters()` looks through all of a module's attributes, but only these can matter to it."""
    if isinstance(value, list | tuple | dict):
        return not value or any(map(_may_hold_parameters, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, Tensor) or hasattr(type(value), "named_parameters")
