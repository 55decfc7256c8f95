"""Results that are still in a graph, as from `compile(model)` with `backward()` called outside.

Such a result gets one node for the whole program. At first its rule just runs the program again on Tensors and
differentiates that. Once a backward pass has really come, the program and its gradient are recorded together and
cut in two, so that later calls save what the backward half needs and both halves run compiled.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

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
    def __init__(self, name: str, program: Program, wanted: list[int], in_graph: list[int], native: bool) -> None:
        """`wanted` are the inputs that need a gradient, and `in_graph` the outputs that pass one back."""
        self.program, self.wanted, self.in_graph, self.native = program, wanted, in_graph, native
        self.op = Op(name, lambda: None, joint_rule=self.rule)
        self.forward: Function | None = None
        self.backwards: dict[int, tuple[Function, list[int], list[int]]] = {}
        # A user's backward is Python that no guard has seen, so it has to run each time.
        self.can_split = not any("backward" in each.options for each in program.instructions)

    def __call__(self, inputs: Sequence[Array], parents: tuple[Node | None, ...]) -> list[Tensor] | None:
        self.forward = self.forward or as_function(simplify(self.program), self.native)
        arrays = self.forward(inputs)
        if arrays is None:
            return None
        count = len(self.program.outputs)
        results = [wrap(array) for array in arrays[:count]]
        args = (*inputs, *arrays[count:])
        for output in self.in_graph:
            options = {"output": output, "split": bool(self.backwards)}
            results[output]._node = Node(self.op, args, parents, arrays[output], options, local.state.scope)
        return results

    def rule(self, g: Value, out: Value, *args: Value, output: int, split: bool) -> list[Value]:
        inputs = args[: len(self.program.inputs)]
        if isinstance(g, Tensor):
            return self.gradients(inputs, {output: g})[1][0]
        if split:
            backward, reads, reached = self.backwards[output]
            if (grads := backward([*[args[i] for i in reads], g])) is not None:
                found = dict(zip(reached, grads, strict=True))
                return [found.get(i) for i in range(len(inputs))]
        elif self.can_split and not self.backwards:
            self.split(inputs)
        (row,) = self.gradients(list(map(wrap, inputs)), {output: wrap(g)})[1]
        return [None if grad is None else grad._data for grad in row]

    def gradients(self, inputs: Sequence[Tensor], seeds: dict[int, Tensor]) -> tuple[list[Tensor], list[list[Any]]]:
        """The program's outputs and, for each seed, the gradients of the inputs."""
        create_graph, variables = is_grad_enabled(), list(inputs)
        with enable_grad():
            for i in self.wanted:
                variables[i] = apply(CLONE, inputs[i]).requires_grad_()
            outputs = self.program.run(variables, _on_tensors)
        nodes = [variables[i]._node if i in self.wanted else None for i in range(len(variables))]
        rows = []
        for output, seed in seeds.items():
            start = [(outputs[output]._node, seed)] if outputs[output]._node else []
            found = Walk({node for node in nodes if node}, True, create_graph).run(start)
            rows.append([node and found.get(node) for node in nodes])
        return outputs, rows

    def split(self, inputs: Sequence[Array]) -> None:
        count, outputs = len(inputs), self.program.outputs
        reached: list[list[int]] = []

        def both(*tensors: Tensor) -> list[Tensor]:
            results, rows = self.gradients(tensors[:count], dict(zip(self.in_graph, tensors[count:], strict=True)))
            reached.extend([i for i, grad in enumerate(row) if grad is not None] for row in rows)
            return [*results, *[grad for row in rows for grad in row if grad is not None]]

        joint = simplify(trace(both, [*inputs, *[np.ones(outputs[i].shape, outputs[i].dtype) for i in self.in_graph]]))
        early = _forward_part(joint, count, len(outputs))
        grads, saved, halves = iter(joint.outputs[len(outputs) :]), joint.inputs[:count], {}
        for output, seed, inputs_reached in zip(self.in_graph, joint.inputs[count:], reached, strict=True):
            half = _backward_part(joint, early, seed, [next(grads) for _ in inputs_reached])
            saved += [value for value in half.inputs[:-1] if value not in saved]
            reads = [saved.index(value) for value in half.inputs[:-1]]
            halves[output] = (as_function(half, self.native), reads, inputs_reached)
        forward = [each for each in joint.instructions if each in early]
        first = Program(saved[:count], forward, [*joint.outputs[: len(outputs)], *saved[count:]])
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
