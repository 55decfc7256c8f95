"""After its guards, a replay function finds memory for the outputs, runs the program, and hands the results out."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from ...engine.graph import LEAF, Node, Released
from ...engine.op import Op
from ...engine.views import View
from ...optim import Optimizer
from ...tree import leaves
from ..backend import Runner, Workshop
from ..budget import Estimate
from ..gradient import Differentiable
from ..program import Instruction, Program, depended_on
from ..simplify import simplify
from .guards import guard_aliases, guard_state, guard_tensor
from .helpers import HELPERS
from .inputs import Borrowed, LoosePlace
from .outputs import NewTensor, Outputs
from .script import ReplayFunction, tuple_of
from .survey import Survey


@dataclass(eq=False)
class Variant:
    """One recording, ready to replay."""

    replay: ReplayFunction
    source: str
    program: Program
    output_names: list[tuple[str, str]]
    estimate: Estimate
    used: bool = False


class ReplayWriter:
    def __init__(self, name: str, outputs: Outputs, workshop: Workshop) -> None:
        self.name, self.outputs, self.workshop = name, outputs, workshop
        self.inputs, self.script = outputs.inputs, outputs.script
        self.recorded = Program(self.inputs.program.inputs, self.inputs.program.instructions, outputs.values)
        self.program = simplify(self.recorded)
        self.to_run = self.program if workshop.breaks_up else simplify(self.recorded, break_up=False)
        made = enumerate(outputs.made.values(), len(outputs.written))
        self.in_graph = [position for position, each in made if outputs.is_open(each.tensor)]
        source = self.recorded if self.in_graph else self.to_run
        self.used = depended_on(
            [
                *source.instructions,
                *source.outputs,
                *self.program.instructions,
                *self.program.outputs,
                *[entry.value for entry in outputs.written],
            ]
        )
        self.recorded.inputs = self.program.inputs = [value for value in self.recorded.inputs if value in self.used]
        self.to_run.inputs = self.program.inputs
        self.arrays = dict(self.inputs.lives.sources)  # the script's name for each input's array

    def write(self, survey: Survey, mode: tuple[Any, ...]) -> Variant:
        """Afterwards `inputs.problem` says whether the variant may be used."""
        inputs, script, outputs = self.inputs, self.script, self.outputs
        guard_state(script, survey, mode)
        entries = [entry for entry in inputs.entries.values() if entry.value in self.used or not entry.is_grad]
        self.arrays |= {entry.value: guard_tensor(script, entry) for entry in entries}
        guard_aliases(inputs, entries, outputs.written)
        for entry in outputs.written_then_rebound:
            script.guard(f"is_shared({entry.name})", f"{entry.label} now has views")
        if self.in_graph:
            self.run_in_graph()
        else:
            self.run_in_place()
            script.actions += outputs.switches
        if outputs.written:  # threads take turns to write
            script.actions = ["with WRITING:", *[f"    {line}" for line in script.actions]]
        script.actions += outputs.lines
        return Variant(
            *script.finish(HELPERS),
            self.program,
            outputs.names(),
            Estimate.of(self.recorded, self.program, bool(self.in_graph)),
        )

    def run_in_place(self) -> None:
        """Written tensors and gradients keep their memory, as long as nothing else can see it."""
        script, outputs = self.script, self.outputs
        in_place = [
            e
            for e in outputs.written
            if not any(issubclass(x, View) for x in (e.kind, type(e.tensor))) and e not in outputs.rebound
        ]
        if names := [self.arrays[entry.value] for entry in in_place]:
            tensors = tuple_of(entry.name for entry in in_place)
            script.actions += [f"del {tuple_of(names)}", f"{tuple_of(names)} = arrays_to_overwrite({tensors})"]
        after: list[str] = []
        overwritten = {entry.value for entry in in_place}
        arrays = [self.arrays[x] for x in self.program.inputs]
        targets, reused = [], []
        for entry, value in outputs.written.items():
            targets.append(self.program.inputs.index(entry.value) if entry.value in overwritten else len(arrays))
            if entry.value not in overwritten:
                arrays.append(script.make(self.empty(value)))
                after.append(self.put_back(entry, arrays[-1]))
        for made in outputs.made.values():
            targets.append(len(arrays))
            if old := self.old_gradient(made):
                reused.append(len(arrays))
            arrays.append(self.memory_for(made, old))
            after += self.graph_state(made)
        runner = Runner(self.to_run, self.workshop, targets, reused, self.moments())
        for i, value in enumerate(self.program.inputs):
            if value not in overwritten and i not in runner.partly_read and arrays[i] not in script.in_c_order:
                arrays[i] = f"asarray({arrays[i]}, None, 'C')"
        run = f"({script.name(runner)}.direct or {script.name(runner)}.run)({tuple_of(arrays)})"
        script.actions += [script.miss_if(f"not {run}", "an op raises"), *after]

    def moments(self) -> set[int]:
        """The positions of the inputs that are an optimizer's state."""
        optimizers = [each for each in self.inputs.survey.seen.values() if isinstance(each, Optimizer)]
        entries = [self.inputs.entries.get(id(x)) for each in optimizers for x in leaves(list(each.state.values()))]
        values = {entry.value for entry in entries if entry}
        return {position for position, value in enumerate(self.program.inputs) if value in values}

    def put_back(self, entry: Borrowed, array: str) -> str:
        if entry in self.outputs.rebound:
            return f"{entry.name}.data = wrap({array})"
        return f"overwrite({entry.name}, {array})"

    def old_gradient(self, made: NewTensor) -> LoosePlace | None:
        """The place of the gradient that this one replaces unread."""
        slot = self.outputs.replaced_grads.get(id(made.tensor))
        if slot is None or made.tensor.requires_grad or re.search(rf"\b{slot.name}\b", " ".join(self.outputs.lines)):
            return None
        old = self.inputs.entries[id(slot.original)]
        return slot if old.is_grad and old.value not in self.used and old not in self.outputs.written else None

    def memory_for(self, made: NewTensor, slot: LoosePlace | None) -> str:
        if slot is None:
            array = self.script.make(self.empty(made.value))
            self.script.actions.append(f"{made.name} = wrap({array})")
            return array
        self.script.actions += [f"del {slot.name}", f"{made.name} = gradient_to_overwrite({slot.holder})"]
        return f"{made.name}._data"

    def empty(self, value: Instruction) -> str:
        return f"empty({self.script.name(value.shape)}, {self.script.name(value.dtype)})"

    def graph_state(self, made: NewTensor) -> list[str]:
        """A result that `backward()` has been through still requires a gradient, and refuses a second pass."""
        if made.tensor.is_leaf:
            return [f"{made.name}.requires_grad_()"] if made.tensor.requires_grad else []
        out = Released(made.value.shape, made.value.dtype)
        spent = Node(Op(self.name, lambda: None), (out,), (Node(LEAF, (), (), out, {}, None),), out, {}, None)
        spent.spent = True
        return [f"{made.name}._node = {self.script.name(spent)}"]

    def run_in_graph(self) -> None:
        """For results that are differentiated outside: see gradient.py."""
        script, outputs, recorded = self.script, self.outputs, self.recorded
        if any(each.op.opaque for each in recorded.instructions):
            for given in self.inputs.lives.given:  # a Function's context keeps the numbers that it was recorded with
                self.inputs.lives.pin(*given)
            if len(self.in_graph) > 1:  # its backward would see their gradients one by one, and it need not be linear
                self.inputs.refuse("it has a Function and several results, and is differentiated outside")
        nodes = {entry.value: f"{entry.name}._node" for entry in self.inputs.entries.values() if entry.tensor._node}
        if any(entry.node and not entry.tensor._node for entry in self.inputs.entries.values()):
            self.inputs.refuse("it freezes a parameter, and is differentiated outside")
        script.actions += outputs.switches
        is_leaf = {entry.value: entry.tensor.is_leaf for entry in self.inputs.entries.values()}
        wanted = {position: is_leaf[value] for position, value in enumerate(recorded.inputs) if value in nodes}
        run = script.name(Differentiable(self.name, recorded, wanted, self.in_graph, self.workshop))
        arrays, parents = ([table.get(value, "None") for value in recorded.inputs] for table in (self.arrays, nodes))
        results = script.make(f"{run}({tuple_of(arrays)}, {tuple_of(parents)})")
        script.actions.append(script.miss_if(f"{results} is None", "an op raises"))
        script.actions += [self.put_back(entry, f"{results}[{i}]._data") for i, entry in enumerate(outputs.written)]
        for i, made in enumerate(outputs.made.values(), len(outputs.written)):
            script.actions += [f"{made.name} = {results}[{i}]", *([] if i in self.in_graph else self.graph_state(made))]
