"""Results that are still in a graph, as from `compile(model)` with `backward()` called outside.

Such a result gets one node, whose parents are the inputs and the other results that it was computed from.
At first its rule just runs the program again on Tensors and differentiates that. Once a backward pass has really come,
the program and its gradient are recorded together and cut in two, so that later calls save what the backward half
needs and both halves run compiled.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..engine.backward import Walk
from ..engine.dispatch import apply
from ..engine.graph import Array, Node
from ..engine.op import Kind, Op, Value
from ..engine.primitives import CLONE, CONSTANT, DETACH
from ..engine.state import enable_grad, is_grad_enabled, local
from ..engine.tensor import Tensor, wrap
from .backend import as_function
from .program import INPUT, Instruction, Program, depended_on
from .record import trace
from .simplify import may_raise, simplify

Function = Callable[[Sequence[Array]], list[Array] | None]


def _on_tensors(instruction: Instruction, args: list[Tensor]) -> Tensor:
    pairs = zip(args, instruction.tracked, strict=True)
    inputs = [x if tracked or x._node is None else apply(DETACH, x) for x, tracked in pairs]
    return apply(instruction.op, *inputs, **instruction.options)


class Differentiable:
    """A gradient can go to a source: an input or an output. Sources are numbered in that order, like a node's args."""

    def __init__(self, name: str, program: Program, wanted: list[int], in_graph: list[int], native: bool) -> None:
        """`wanted` are the inputs that need a gradient, and `in_graph` the outputs that pass one back."""
        self.program, self.native, self.count = program, native, len(program.inputs)
        self.op = Op(name, lambda: None, joint_rule=self.rule)
        self.sources = {program.outputs[i]: self.count + i for i in in_graph} | {program.inputs[i]: i for i in wanted}
        position = {value: i for i, value in enumerate([*program.inputs, *program.instructions])}
        self.parents = {
            i: self.parents_of(i) for i in sorted(in_graph, key=lambda i: (position[program.outputs[i]], -i))
        }
        self.forward: Function | None = None
        self.backwards: dict[int, tuple[Function, list[int], list[int]]] = {}
        # A user's backward is Python that no guard has seen, so it has to run each time.
        self.can_split = not any(each.op.opaque for each in program.instructions)

    def parents_of(self, output: int) -> set[int]:
        seen, found, stack = set(), set(), [self.program.outputs[output]]
        while stack:
            if (value := stack.pop()) in seen:
                continue
            seen.add(value)
            if self.sources.get(value, self.count + output) != self.count + output:
                found.add(self.sources[value])
            elif value.op.rules or value.op.joint_rule:
                stack += [x for x, tracked in zip(value.inputs, value.tracked, strict=True) if tracked]
        return found

    def __call__(self, inputs: Sequence[Array], nodes: Sequence[Node | None]) -> list[Tensor] | None:
        self.forward = self.forward or as_function(simplify(self.program), self.native)
        arrays = self.forward(inputs)
        if arrays is None:
            return None
        results = [wrap(array) for array in arrays[: len(self.program.outputs)]]
        args, makers = (*inputs, *arrays), [*nodes, *[None] * len(results)]
        for output, sources in self.parents.items():
            parents = tuple([maker if i in sources else None for i, maker in enumerate(makers)])
            options = {"output": output, "split": bool(self.backwards)}
            node = Node(self.op, args, parents, arrays[output], options, local.state.scope)
            results[output]._node = makers[self.count + output] = node
        return results

    def rule(self, g: Value, out: Value, *args: Value, output: int, split: bool) -> list[Value]:
        if isinstance(g, Tensor):
            found = self.gradients(args, {output: g})[1][0]
        elif not split or (found := self.compiled_gradients(g, args, output)) is None:  # type: ignore[assignment]
            if self.can_split and not self.backwards:
                self.split(args[: self.count])
            (row,) = self.gradients(list(map(wrap, args)), {output: wrap(g)})[1]
            found = {source: grad._data for source, grad in row.items()}
        return list(map(found.get, range(len(args))))

    def compiled_gradients(self, g: Array, args: Sequence[Array], output: int) -> dict[int, Array] | None:
        backward, reads, reached = self.backwards[output]
        grads = backward([*[args[i] for i in reads], g])
        return None if grads is None else dict(zip(reached, grads, strict=True))

    def gradients(
        self, args: Sequence[Tensor], seeds: dict[int, Tensor]
    ) -> tuple[list[Tensor], list[dict[int, Tensor]]]:
        """Run the program on Tensors. Returns its outputs and, for each seed, its parents' gradients."""
        create_graph = is_grad_enabled()
        results: dict[Instruction, Tensor] = {}
        variables: dict[int, Tensor] = {}

        def as_source(value: Instruction, result: Tensor) -> Tensor:
            """What follows a source starts from a variable, which cuts the graph there."""
            if (source := self.sources.get(value)) is None:
                return result
            start = apply(CLONE, args[source]) if source < len(args) else apply(DETACH, result)
            results[value], variables[source] = result, start.requires_grad_()
            return variables[source]

        with enable_grad():
            inputs = list(map(as_source, self.program.inputs, args))
            outputs = self.program.run(inputs, lambda each, given: as_source(each, _on_tensors(each, given)))
        rows = []
        for output, seed in seeds.items():
            value = self.program.outputs[output]
            result = results[value] if self.sources[value] == self.count + output else variables[self.sources[value]]
            targets = {variables[source]._recorded("compile"): source for source in sorted(self.parents[output])}
            found = Walk(targets, True, create_graph).run([(result._node, seed)] if result._node else [])
            rows.append({source: found[node] for node, source in targets.items() if node in found})
        return outputs, rows

    def split(self, inputs: Sequence[Array]) -> None:
        count, outputs = self.count, self.program.outputs
        reached: list[list[int]] = []

        def both(*tensors: Tensor) -> list[Tensor]:
            results, rows = self.gradients(tensors[:count], dict(zip(self.parents, tensors[count:], strict=True)))
            reached.extend(map(list, rows))
            return [*results, *[grad for row in rows for grad in row.values()]]

        joint = simplify(trace(both, [*inputs, *[np.ones(outputs[i].shape, outputs[i].dtype) for i in self.parents]]))
        early = _forward_part(joint, count, len(outputs))
        grads, saved = iter(joint.outputs[len(outputs) :]), [*joint.inputs[:count], *joint.outputs[: len(outputs)]]
        halves = {}
        for output, seed, sources in zip(self.parents, joint.inputs[count:], reached, strict=True):
            half = _backward_part(joint, early, seed, [next(grads) for _ in sources])
            saved += [value for value in half.inputs[:-1] if value not in saved]
            halves[output] = (as_function(half, self.native), list(map(saved.index, half.inputs[:-1])), sources)
        first = Program(saved[:count], [each for each in joint.instructions if each in early], saved[count:])
        self.forward, self.backwards = as_function(first.pruned(may_raise), self.native), halves


def _forward_part(joint: Program, inputs: int, outputs: int) -> set[Instruction]:
    """What the forward outputs need, and the checks that need no gradient."""
    late = set(joint.inputs[inputs:])
    for instruction in joint.instructions:
        if not late.isdisjoint(instruction.inputs):
            late.add(instruction)
    checks = [each for each in joint.instructions if may_raise(each) and each not in late]
    return depended_on([*joint.outputs[:outputs], *checks, *joint.inputs[:inputs]])


def _backward_part(joint: Program, early: set[Instruction], seed: Instruction, grads: list[Instruction]) -> Program:
    """The instructions behind `grads`. Its inputs are what it reads of the forward part, and then the seed."""
    needed, reads = set(grads), []
    instructions = []
    for value in reversed([*joint.inputs, *joint.instructions]):
        if value in needed and value is not seed:
            if value.op is INPUT or (value in early and not _is_free(value)):
                reads.append(value)
            else:
                instructions.append(value)
                needed.update(value.inputs)
    return Program([*reads, seed], instructions[::-1], grads)


def _is_free(value: Instruction) -> bool:
    """Cheaper to do again than to save: a constant, a view, or arithmetic on one array."""
    arithmetic = value.op.kind is Kind.ELEMENTWISE and bool(value.op.formula) and value.op.scalar is not None
    return (
        value.op is CONSTANT or value.op.is_view or (arithmetic and sum(x.size == value.size for x in value.inputs) < 2)
    )
