"""What a diagnosis looks at: the models and optimizers that take part, and one pass through them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from ..engine.graph import LEAF, Array, Node
from ..engine.op import Op
from ..engine.primitives import ADD, SUM
from ..engine.tensor import Tensor
from ..nn import Module, Parameter
from ..ops.elementwise import DIV
from ..ops.functions import EXP, SIGMOID
from ..ops.reduce import SOFTMAX
from ..optim import Optimizer
from ..recording.names import callers, name_everything
from ..recording.restore import Restorer
from ..recording.trace import Entry, EntryRole, Line, Trace, users_of
from ..viz.figures import rms

Optimizers: TypeAlias = Optimizer | Iterable[Optimizer] | None
BLOWN_UP = 100  # an rms that no sound model starts out with
MOST_MODELS = 16  # that are discovered: a script may build a new one on every step


def size_of(array: Array) -> float:
    """The root mean square. One dot product gives it, unless the squares leave the dtype's range."""
    flat = np.ravel(array, "K")
    squares = float(np.vdot(flat, flat)) if flat.itemsize > 2 else 0
    return math.sqrt(squares / flat.size) if 1e-25 < squares < math.inf else rms([array]) or 0.0


def key_of(module: Module) -> int:
    """A compiled module shares its attributes with the original, and counts as the same."""
    return id(vars(module))


class Cast:
    """The models, their parameters by name, and the optimizers. What is not given is discovered from the graph."""

    def __init__(self, model: Module | None, optimizers: Optimizers) -> None:
        if model is not None and not isinstance(model, Module):
            raise TypeError(f"model must be an nn.Module, not {type(model).__name__}; nn.ModuleDict can hold several")
        given: list[Any] = list(optimizers) if isinstance(optimizers, list | tuple) else [optimizers]
        self.optimizers: list[Optimizer] = [each for each in given if each is not None]
        if odd := [each for each in self.optimizers if not hasattr(each, "param_groups")]:
            raise TypeError(f"optimizer must be an optimizer or a list of them, not {type(odd[0]).__name__}")
        self.model, self.optimizers_given = model, bool(self.optimizers)
        self.models: list[Module] = []
        self.modules: dict[int, tuple[str, Module]] = {}
        self.parameters: dict[Tensor, str] = {}
        self.unregistered: set[Tensor] = set()  # those that are missing from their model's parameters()
        self.looked_for_tensors = 0
        if model is not None:
            self._add(model, "")

    def _add(self, model: Module, label: str) -> None:
        numbered = any(name.isdigit() for name, _ in model.named_children())  # 0.weight would read as a number
        prefix = label or "model" * numbered
        self.models.append(model)
        for name, module in model.named_modules(prefix=prefix):
            self.modules.setdefault(key_of(module), (name, module))
        for name, parameter in model.named_parameters(prefix=prefix):
            self.parameters.setdefault(parameter, name)

    def discover(self, trace: Trace) -> None:
        """Take in the models that ran, the tensors that are trained without one, and their optimizers."""
        known = len(self.parameters)
        if self.model is None:
            self._discover_models(trace)
        if not self.optimizers_given and (len(self.parameters) > known or not self.optimizers):
            found = [thing for _, thing in _within_reach(callers()) if isinstance(thing, Optimizer)]
            self.optimizers = list(dict.fromkeys(self.optimizers + found))
        self._discover_tensors(trace)

    def _discover_models(self, trace: Trace) -> None:
        ran = [group.module for path in {value.path: 0 for value in trace.values} for group in path]
        new = [module for module in ran if module is not None and key_of(module) not in self.modules]
        new = [module for module in new if any(True for _ in module.parameters())]
        if not new or len(self.models) >= MOST_MODELS:
            return
        # A model whose layers are called one by one never runs itself, so look among the user's variables first.
        named = [(name, thing) for name, thing in _within_reach(callers()) if isinstance(thing, Module)]
        named.sort(key=lambda pair: -sum(1 for _ in pair[1].modules()))
        for module in new:
            if key_of(module) not in self.modules:
                holders = (pair for pair in named if key_of(module) in map(key_of, pair[1].modules()))
                label, model = next(holders, (type(module).__name__, module))
                taken = any(name == label for name, _ in self.modules.values())
                self._add(model, f"{label}#{len(self.models) + 1}" if taken else label)

    def _discover_tensors(self, trace: Trace) -> None:
        """All, if no model is trained. Otherwise those that a model does not register, or that an optimizer holds."""
        leaves = {value: leaf for value in trace.values if (leaf := owner_of(value)) is not None}
        new = {value: leaf for value, leaf in leaves.items() if leaf not in self.parameters}
        if not new or self.looked_for_tensors > MOST_MODELS:
            return
        self.looked_for_tensors += 1
        if self.model is not None or len(new) < len(leaves):
            users, held = users_of(trace.values), self.rates() if self.model is None else {}
            self.unregistered.update(leaf for v, leaf in new.items() if any(self._hides(u, leaf) for u, _ in users[v]))
            new = {value: leaf for value, leaf in new.items() if leaf in self.unregistered or leaf in held}
        if new:
            name_everything(trace, callers(), self.model)
        for value, leaf in new.items():
            name, taken = value.name, self.parameters.values()
            self.parameters[leaf] = name if name and name not in taken else f"tensor {len(taken) + 1} {value.shape}"

    def _hides(self, use: Entry, leaf: Tensor) -> bool:
        around = modules_of(use)
        owned = isinstance(leaf, Parameter) or any(each is leaf for module in around for each in vars(module).values())
        return owned and any(key_of(module) in self.modules for module in around)

    def name_of(self, module: Module) -> str:
        return self.modules.get(key_of(module), ("",))[0] or type(module).__name__

    def name_layers(self, trace: Trace) -> None:
        for path in {value.path for value in trace.everything}:
            for group in path:
                if group.module is not None and key_of(group.module) in self.modules:
                    group.name = self.modules[key_of(group.module)][0]

    def rescales(self) -> bool:
        """Whether an optimizer divides gradients by their size, for which it needs an epsilon."""
        return any("eps" in group for optimizer in self.optimizers for group in optimizer.param_groups)

    def place_of_optimizer(self, layer: str | None) -> Line | None:
        """The line that made the optimizer of this layer, or of any."""
        wanted = {parameter for parameter, name in self.parameters.items() if layer in (None, layer_name(name))}
        holders = [each for each in self.optimizers if any(wanted & {*group["params"]} for group in each.param_groups)]
        return next((Line(*each._made_at) for each in holders if hasattr(each, "_made_at")), None)

    def rates(self) -> dict[Tensor, Any]:
        """The learning rate of each parameter that an optimizer holds."""
        groups = [group for optimizer in self.optimizers for group in optimizer.param_groups]
        return {parameter: group.get("lr") for group in groups for parameter in group["params"]}


def _within_reach(namespaces: list[Mapping[str, Any]]) -> list[tuple[str, object]]:
    """The user's variables, and the attributes of `self`."""
    found = [pair for variables in namespaces for pair in list(variables.items()) if pair[0][0] not in "_@"]
    holders = [thing for name, thing in found if name == "self"]
    attributes = [pair for holder in holders for pair in getattr(holder, "__dict__", {}).items()]
    return [pair for pair in found if pair[0] != "self"] + attributes


def owner_of(value: Entry) -> Tensor | None:
    return None if value.node is None else tensor_of(value.node)


def tensor_of(node: Node) -> Tensor | None:
    """The tensor of a leaf."""
    return node.notes.owner() if node.op is LEAF and node.notes and node.notes.owner else None


def modules_of(value: Entry) -> list[Module]:
    """Those that were running when it was made, outermost first."""
    return [group.module for group in value.path if group.module is not None]


def op_meant(value: Entry) -> Op | None:
    """Its op, which for `e / e.sum()` is a softmax and for `1 / (1 + e)` a sigmoid, if `e` comes from `exp`."""
    below = value.inputs[1] if value.op is DIV else None
    if below is not None and any(operand.op is EXP for operand in below.inputs):
        if below.op is SUM and below.inputs[0] is value.inputs[0]:
            return SOFTMAX
        if below.op is ADD and value.inputs[0].role is EntryRole.NUMBER and value.inputs[0].data == 1:
            return SIGMOID
    return value.op


def base_of(value: Entry) -> Entry:
    """The value that this is only another view of."""
    while value.op is not None and value.op.is_view:
        value = value.inputs[0]
    return value


def layer_name(parameter: str) -> str:
    return parameter.rpartition(".")[0] or parameter


class Scene:
    """One forward pass, with the gradients of its parameters. Whatever costs more is worked out on demand."""

    def __init__(self, trace: Trace, cast: Cast, grads: Mapping[Tensor, Array] | None = None) -> None:
        """Without `grads`, the trace has been named and walked back, and holds them."""
        cast.discover(trace)
        self.trace, self.cast, self.users = trace, cast, users_of(trace.values)
        self._named = self._walked = grads is None
        self.loss = float(np.mean(trace.root.data, dtype=float)) if trace.root.size else 0.0
        self.parameters: dict[Entry, str] = {}  # also the views of one, such as `weight.T`
        self.grads: dict[Entry, Array] = {}
        # For each value, the latest op on the way to it that uses a parameter, and that parameter.
        self.source: dict[Entry, tuple[Entry, Entry]] = {}
        self.uses: list[tuple[Entry, Entry]] = []  # all those ops, in order
        self.uses_of: dict[Entry, list[Entry]] = {}  # the same for each parameter, in the order of first use
        self.learns: set[Entry] = set()  # the values on the way to such an op
        for value in trace.values:
            self._place(value, grads)
        for value in reversed(trace.values):
            if value in self.learns or self.source.get(value, (None,))[0] is value:
                self.learns.update(value.inputs)
        self.cast.name_layers(self.trace)

    def _place(self, value: Entry, grads: Mapping[Tensor, Array] | None) -> None:
        if (owner := owner_of(value)) is not None:
            if owner in self.cast.parameters:
                self.parameters[value] = self.cast.parameters[owner]
                if (grad := value.grad if grads is None else grads.get(owner)) is not None:
                    self.grads[value] = grad
            elif isinstance(owner, Parameter):  # of a model that is not watched, which is none of our business
                self.parameters[value] = ""
        elif value.op is not None and value.op.is_view and value.inputs[0] in self.parameters:
            self.parameters[value] = self.parameters[value.inputs[0]]
        elif value.node is not None:
            if used := [base_of(operand) for operand in value.inputs if operand in self.parameters]:
                self.source[value] = value, used[0]
                self.uses.append((value, used[0]))
                for parameter in used:
                    self.uses_of.setdefault(parameter, []).append(value)
            elif earlier := [self.source[operand] for operand in value.inputs if operand in self.source]:
                self.source[value] = min(earlier, key=lambda use: use[0].node.order if use[0].node else 0)

    def layer_of(self, value: Entry) -> str:
        """The name of the layer with parameters that this value last came through, or "" if it is not watched."""
        return layer_name(self.parameters[self.source[value][1]]) if value in self.source else ""

    def excuse(self) -> float:
        """The loss, if it may be large because the targets are, and not because the model's results have blown up."""
        return self.loss if not self.uses or size_of(self.uses[-1][0].data) < BLOWN_UP else 1

    def name_values(self) -> None:
        """Give values the names of the user's variables, for a message."""
        if not self._named:
            self._named = True
            name_everything(self.trace, callers(), self.cast.model)
            self.cast.name_layers(self.trace)

    def walk_back(self, parts: bool = False) -> None:
        """Give every value its gradient."""
        if parts or not self._walked:
            self._walked = True
            # A user's Function runs its backward once more here. It may draw numbers, or refuse a second pass.
            with Restorer(self.cast.models), suppress(Exception):
                self.trace.walk_back(hooks=False, parts=parts)
