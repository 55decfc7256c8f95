"""The survey: every piece of Python state that the watched names can lead to.

It errs on one side only. Whatever it does not know to be plain data or a pure function is a hazard, and a
function with a hazard in reach runs eagerly. Two recordings that agree would prove nothing.
"""

from __future__ import annotations

import builtins
import collections
import functools
import gc
import sys
import types
from collections.abc import Collection, Hashable, Iterable
from typing import Any

import numpy as np

from ...engine.graph import ancestors
from ...engine.tensor import Tensor
from ...nn import Module, Parameter
from ...ops.random import default_generator
from ...recording.places import (
    ATTRIBUTE,
    CLASS_ATTRIBUTE,
    COMPUTED,
    CONTAINERS,
    VALUES,
    Outline,
    Place,
    attributes_of,
    cells_of,
    is_installed,
    items_of,
    namespace_of,
    same,
    wrapped_by,
)
from ..record import Cause
from .watch import PACKAGE, Mentions, Origin, origin

MOST_PLACES = 50_000
LARGEST_ARRAY = 1 << 20  # bytes; a NumPy array in reach is compared with a copy on each call

INERT = (
    *(types.MethodDescriptorType, types.WrapperDescriptorType, types.GetSetDescriptorType, types.MemberDescriptorType),
    *(types.GenericAlias, types.UnionType, types.CodeType, type(NotImplemented), type(Place.key)),
)
PURE_MODULES = {"builtins", "math", "cmath", "operator", "itertools", "functools", "collections", "abc", "typing"}
PURE_MODULES |= {"types", "weakref", "numpy", "bisect", "heapq"}
IMPURE = {"print", "input", "open", "eval", "exec", "globals", "breakpoint", "__import__", "id", "datetime64"}
IMPURE |= {"load", "loadtxt", "genfromtxt", "fromfile", "memmap", "save", "savez", "savez_compressed", "savetxt"}
# With these, code can read an attribute that it does not name.
BY_COMPUTED_NAME = {"getattr", "hasattr", "setattr", "delattr", "vars", "dir", "attrgetter", "methodcaller"}
BY_COMPUTED_NAME |= {"__dict__", "__getattribute__", "__setattr__", "__reduce_ex__"}
BY_FORMAT_STRING = {"format", "format_map"}  # as in "{0.mode}".format(settings)
HEAP_TYPE = 1 << 9


def is_pure(function: Any) -> bool:
    module = str(getattr(function, "__module__", None) or type(function).__module__)
    known = module.lstrip("_").partition(".")[0] in PURE_MODULES and not module.startswith("numpy.random")
    return isinstance(function, np.ufunc) or (known and getattr(function, "__name__", "") not in IMPURE)


def _written_in_python(kind: type) -> bool:
    """Whether instances keep all their state in attributes."""
    has_attributes = "__dict__" in vars(kind) or "__slots__" in vars(kind) or kind.__bases__[0].__dictoffset__
    return bool(kind.__flags__ & HEAP_TYPE and "__module__" in vars(kind) and has_attributes)


def public_names(value: Any) -> tuple[str, ...]:
    return tuple([name for name in vars(value) if not name.startswith("_")])


def _cached(function: Any) -> tuple[Any, ...]:
    """The arguments and results that an `lru_cache` holds. Only the garbage collector can list them."""
    held = [x for x in gc.get_referents(function) if x is not vars(function) and x is not function.__wrapped__]
    tables = [x for x in held if type(x) is dict]
    if function.cache_info().maxsize is None:
        return tuple(tables[0].items())
    return tuple([x for x in held if x is not tables[-1]])  # that table holds only links to the others


def _may_hold_parameters(value: Any) -> bool:
    """`parameters()` looks through all of a module's attributes, but only these can matter to it."""
    if isinstance(value, list | tuple | dict):
        return not value or any(map(_may_hold_parameters, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, Module) or (isinstance(value, Tensor) and value.is_leaf)


def has_lasting_graph(tensor: Tensor) -> bool:
    """Whether it is a result that any number of backward passes can go through, such as a view of a leaf."""
    node = tensor.grad_fn
    while node is not None and len(node.parents) == 1 and not node.op.reads_values:
        if node.notes is not None and (node.notes.hooks or node.notes.owner):
            return False
        node = node.parents[0]
    return node is not None and not node.parents


def first_change_in(arrays: Iterable[tuple[Any, Any, str]], outlines: Iterable[Outline]) -> Cause | None:
    for array, old, label in arrays:
        if not same(array, old):
            return Cause(f"it writes to the NumPy array {label}", label)
    return next((Cause(f"it adds to or takes from {x.label}", x.label) for x in outlines if x.has_changed), None)


class Survey:
    def __init__(self, function: Any, names: Mentions, loose: Collection[Hashable]) -> None:
        """`loose` are the identities of places whose values are known to change. They are listed but not entered."""
        self.names, self.loose = names, loose
        self.attributes = names.attributes | names.library
        self.by_any_name = names.uses_global(*BY_COMPUTED_NAME) or bool(
            names.attributes & (BY_COMPUTED_NAME | BY_FORMAT_STRING)
        )
        self.walks_modules = bool(names.library & BY_COMPUTED_NAME)
        self.places: dict[Hashable, tuple[Place, Any]] = {}
        self.outlines: list[Outline] = []
        self.arrays: list[tuple[Any, Any, str]] = []  # each with a copy and a label
        self.tensors: list[tuple[Tensor, str]] = []
        self.hazards = list(names.tools.values())[:1]
        if "urandom" in names.library:
            self.refuse("it draws a new seed", "seed")
        self.blamed: set[int] = set()  # each label that leads to one of these is noted, since one may be the true one
        self.functions: set[types.CodeType] = set()
        self.seen: dict[int, Any] = {}
        # First come, first served, so that each thing is labelled by its shortest path.
        self.waiting = collections.deque[tuple[Any, str]]([(default_generator, "the random generator")])
        for (_, name), namespace in names.globals.items():
            self.read(Place(namespace, name, name))
            if name not in namespace:
                self.reach([getattr(builtins, name, None)], name)
        for name in names.modules:
            self.reach([sys.modules.get(name), sys.modules.get(name.partition(".")[0])], name)
        self.explore(function, "self" if isinstance(function, types.MethodType) else "model")

    def first_change(self) -> Cause | None:
        """Something that is no longer as the survey found it, outside the loose places."""
        for identity, (place, value) in self.places.items():
            if identity not in self.loose and not same(place.get(), value):
                return Cause(f"it changes {place.label}", place.label)
        return first_change_in(self.arrays, self.outlines)

    def hazard(self) -> Cause | None:
        """Why no recording of these lines can be trusted, if there is a reason."""
        if self.hazards:
            return self.names.located(self.hazards)
        # A closure that ran, though nothing in reach leads to it and the call did not make it, may read anything.
        ran = {code for code, _ in self.names.lines}
        made = {constant for code in ran for constant in code.co_consts if isinstance(constant, types.CodeType)}
        for code in ran - made - self.functions:
            if set(code.co_freevars) - {"__class__"}:
                line = (code.co_filename, code.co_firstlineno)
                return Cause(f"it calls {code.co_qualname} in a way that cannot be guarded", line=line)
        return None

    def explore(self, value: Any, label: str) -> None:
        self.waiting.append((value, label))
        while self.waiting and len(self.places) <= MOST_PLACES:
            value, label = self.waiting.popleft()
            is_plain = isinstance(value, INERT) or (isinstance(value, VALUES) and not type(value).__dictoffset__)
            if (id(value) not in self.seen or id(value) in self.blamed) and not is_plain and type(value) is not object:
                self.seen[id(value)] = value
                self.visit(value, label)
        if self.waiting:
            self.refuse(f"it can reach more than {MOST_PLACES:,} Python values, such as {label}", label)

    def refuse(self, hazard: str, label: str) -> None:
        self.hazards.append(Cause(hazard, label))

    def read(self, place: Place) -> None:
        value = place.get()
        self.places[place.identity] = (place, value)
        if place.identity not in self.loose:
            # A parameter is best known by its path through the model, so modules go first.
            first = isinstance(value, Module | Parameter) and isinstance(place.key, str)
            (self.waiting.appendleft if first else self.waiting.append)((value, place.label))

    def reach(self, values: Iterable[Any], label: str) -> None:
        self.waiting += [(value, label) for value in values]

    def wanted(self, name: str) -> bool:
        return self.by_any_name or name in self.attributes

    def visit(self, value: Any, label: str) -> None:
        if isinstance(value, Tensor):
            self.visit_tensor(value, label)
        elif isinstance(value, np.ndarray) and (value.nbytes > LARGEST_ARRAY or value.dtype.hasobject):
            self.refuse(f"it reads the NumPy array {label}; make that a tensor once, outside", label)
        elif isinstance(value, np.ndarray):
            self.arrays.append((value, np.array(value, subok=True), label))
        elif isinstance(value, VALUES):  # a member of an Enum, or a number with attributes
            self.reach([getattr(value, "_value_", None)], label)
            self.visit_attributes(value, label)
        elif isinstance(value, types.ModuleType):
            self.visit_module(value)
        elif isinstance(value, type):
            self.visit_class(value, label)
        elif not self.visit_callable(value, label):
            self.visit_object(value, label)

    def visit_tensor(self, tensor: Tensor, label: str) -> None:
        self.tensors.append((tensor, label))
        self.visit_extras(tensor, label)
        self.reach([type(tensor)], label)
        if tensor._node is not None and (tensor.is_leaf or has_lasting_graph(tensor)) and self.names.differentiates:
            notes = ancestors(tensor._node)[0].annotate()  # of the leaf, where the gradient ends
            self.reach([notes.hooks], f"the hooks of {label}")
            self.reach([notes.owner], f"the base of {label}")

    def visit_extras(self, value: Any, label: str) -> None:
        """What users hang on a tensor or a function."""
        if self.by_any_name:
            self.read(Place(value, public_names, f"the attributes of {label}", COMPUTED))
        for name in public_names(value) if self.by_any_name else self.names.attributes & vars(value).keys():
            self.read(Place(vars(value), name, f"{label}.{name}"))

    def visit_module(self, module: types.ModuleType) -> None:
        ours = module.__name__.partition(".")[0] == PACKAGE
        trusted = not ours and (origin(module.__name__) is not Origin.USER or module.__name__ in PURE_MODULES)
        names = self.names.attributes & vars(module).keys()
        if (
            self.by_any_name and not trusted and not ours and not is_installed(module.__name__)
        ):  # such as a module of settings
            self.outlines.append(Outline.of(vars(module), module.__name__, count_only=True))
            names |= {name for name in public_names(module) if not isinstance(vars(module)[name], types.ModuleType)}
        for name in sorted(name for name in names if not name.startswith("__")):
            place = Place(vars(module), name, f"{module.__name__}.{name}")
            self.reach([place.get()], place.label) if trusted else self.read(place)

    def visit_class(self, kind: type, label: str) -> None:
        calls_super = self.names.uses_global("super") or "super" in self.names.library
        covered: set[type] = set()  # what a class inherits shows in that class, unless `super()` goes past it
        for base in kind.__mro__:
            if origin(base.__module__) is Origin.LIBRARY:  # a user may replace a layer's `forward`
                for name in [name for name in ("forward", "step") if hasattr(base, name) and base not in covered]:
                    self.read(Place(base, name, f"{base.__name__}.{name}", ATTRIBUTE))
                covered.update(() if calls_super else base.__mro__)
            elif origin(base.__module__) is not Origin.USER or base.__module__ in PURE_MODULES:
                if base.__name__ in IMPURE:
                    self.refuse(f"it uses {label}", label)
            elif not _written_in_python(base):
                self.refuse(
                    f"it uses {label}, a {base.__module__}.{base.__name__}, whose state cannot be guarded", label
                )
            else:
                self.outlines.append(Outline.of(vars(base), f"the class {base.__name__}", count_only=True))
                for name, member in vars(base).items():
                    ran = getattr(member, "__code__", None) in self.names.code
                    if ran or (self.wanted(name) and not name.startswith(("__", "_abc_"))):
                        self.read(Place(base, name, f"{base.__name__}.{name}", CLASS_ATTRIBUTE))

    def visit_callable(self, value: Any, label: str) -> bool:
        if isinstance(value, types.FunctionType):
            self.visit_function(value, label)
        elif (wrapped := wrapped_by(value)) is not None:
            self.reach(wrapped, label)
        elif isinstance(value, types.BuiltinFunctionType | types.MethodWrapperType | np.ufunc):
            owner = getattr(value, "__self__", None)
            if owner is not None and not isinstance(owner, types.ModuleType):
                self.reach([owner], label)
            elif not is_pure(value):
                self.refuse(f"it calls {label}", label)
        elif isinstance(value, functools._lru_cache_wrapper):
            self.read(Place(value, _cached, f"the cache of {label}", COMPUTED))
            self.reach([value.__wrapped__], label)
        elif callable(value) and origin(type(value).__module__) is Origin.CORE and hasattr(value, "__wrapped__"):
            self.reach([value.__wrapped__], label)  # a compiled function, or one of NumPy's
        else:
            return False
        return True

    def visit_function(self, function: types.FunctionType, label: str) -> None:
        module = str(function.__globals__.get("__name__"))
        if origin(module) is not Origin.USER:
            if module.startswith("numpy") and not is_pure(function):
                self.refuse(f"it calls {label}", label)
            self.reach([getattr(function, "__wrapped__", None)], label)  # as after vmap(f), or @no_grad()
        elif function.__code__ in self.names.code:
            self.functions.add(function.__code__)
            for place in cells_of(function):
                if place.label in self.names.cells:
                    self.read(place)
            for name in ("__code__", "__defaults__", "__kwdefaults__"):  # a notebook's autoreload replaces these
                if getattr(function, name) is not None:
                    self.read(Place(function, name, f"the definition of {label}", ATTRIBUTE))
        self.visit_extras(function, label)

    def visit_object(self, value: Any, label: str) -> None:
        kind = type(value)
        if not isinstance(value, (*CONTAINERS, tuple, frozenset, types.SimpleNamespace)) and not _written_in_python(
            kind
        ):
            what = "an iterator" if hasattr(kind, "__next__") else f"a {kind.__name__}"
            self.blamed.add(id(value))
            random = "random" in f"{kind.__module__} {getattr(value, '__module__', '')}"
            self.refuse(f"it uses {label}, {'a random generator' if random else what}", label)
            return
        self.reach([kind], label)
        if isinstance(value, (*CONTAINERS, tuple, frozenset)):
            self.visit_container(value, label)
        self.visit_attributes(value, label)

    def visit_container(self, container: Any, label: str) -> None:
        if len(container) > MOST_PLACES:
            self.refuse(f"it reads {label}, which has more than {MOST_PLACES:,} entries to guard", label)
            return
        if isinstance(container, CONTAINERS):
            self.outlines.append(Outline.of(container, label))
        if isinstance(container, tuple | frozenset | set | dict):
            self.reach(container, label)
        if isinstance(container, dict | list | collections.deque):
            for place in items_of(container, label):
                self.read(place)

    def visit_attributes(self, value: Any, label: str) -> None:
        if (namespace := namespace_of(value)) is not None:
            self.outlines.append(Outline.of(namespace, f"the attributes of {label}", count_only=True))
        unwatched = origin(type(value).__module__) is Origin.CORE  # its code reads what it likes
        compared = isinstance(value, types.SimpleNamespace)  # its == and repr read everything
        walked = self.walks_modules and isinstance(value, Module)
        for place in attributes_of(value, label):
            member = place.get()
            unnamed = isinstance(member, Tensor | np.ndarray) if unwatched else isinstance(member, VALUES) and compared
            if self.wanted(place.key) or unnamed or (walked and _may_hold_parameters(member)):
                self.read(place)
