"""Results that are still in a graph, as from `compile(model)` with `backward()` called outside.

Such a result gets one node, whose parents are the inputs and the other results that it was computed from.
At first its rule just runs the program again on Tensors and differentiates that. Once a backward pass has really come,
the program and its gradient are recorded together and cut in two, so that later calls save what the backward half
needs and both halves run compiled. Several results mostly share one backward half: see together.py.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from ..engine.backward import Totals, Walk
from ..engine.dispatch import apply
from ..engine.graph import Array, Node, reachable
from ..engine.op import Kind, Op, Value
from ..engine.primitives import CLONE, CONSTANT, DETACH, EXPAND, KEEP
from ..engine.state import enable_grad, is_grad_enabled, local, no_grad
from ..engine.tensor import Tensor, wrap
from ..engine.unused import worth_tracking
from ..ops.products import MATMUL
from ..ops.shape import PERMUTE
from ..tree import leaves, rebuild
from .backend import Workshop, as_function
from .leftout import Masks, gated, passes_uses, probed, reached_by_uses
from .program import INPUT, Instruction, Program, depended_on
from .record import trace
from .simplify import functions_called, is_direct, may_raise, simplify
from .together import DONE, company_of

ArrayFunction = Callable[[Sequence[Array]], list[Array] | None]
Found: TypeAlias = tuple[list[int], list[Value]]  # the sources that a job reaches; their gradients, and then the masks
MOST_JOBS = 32  # of one recording; any further ones are not compiled


def _on_tensors(instruction: Instruction, args: list[Tensor]) -> Tensor:
    pairs = zip(args, instruction.tracked, strict=True)
    inputs = [x if tracked or x._node is None else apply(DETACH, x) for x, tracked in pairs]
    return apply(instruction.op, *inputs, **instruction.options)


class Job(NamedTuple):
    """A kind of backward pass."""

    seeds: tuple[tuple[int, bool], ...]  # the outputs that it starts from, each with whether it has a `used`
    whole: bool  # whether it goes on to the inputs, or stops at the outputs on the way


class Half(NamedTuple):
    """The backward half for one job."""

    run: ArrayFunction  # from what it reads, and each seed's gradient and perhaps `used`; to gradients and then masks
    reads: list[int]  # positions among a node's args
    sources: list[int]  # those that get a gradient


class Differentiable:
    """A gradient can go to a source: an input or an output. Sources are numbered in that order, like a node's args."""

    def __init__(
        self, name: str, program: Program, wanted: dict[int, bool], in_graph: list[int], workshop: Workshop
    ) -> None:
        """`wanted` says of each input that needs a gradient whether it is a leaf. The `in_graph` outputs have one."""
        self.program, self.workshop, self.count = program, workshop, len(program.inputs)
        self.sources = {program.outputs[i]: self.count + i for i in in_graph} | {program.inputs[i]: i for i in wanted}
        self.several = len(in_graph) > 1
        self.leaves = {i for i, is_leaf in wanted.items() if is_leaf}
        self.ops: dict[int, Op] = {}  # these three by output, in the order in which they were computed
        self.parents: dict[int, set[int]] = {}
        self.masked: dict[int, list[int]] = {}  # the parents of which it may leave elements out
        position = {value: i for i, value in enumerate([*program.inputs, *program.instructions])}
        for output in sorted(in_graph, key=lambda i: (position[program.outputs[i]], -i)):
            self.trace_back(name, output)
        self.forward: ArrayFunction | None = None
        self.halves: dict[Job, Half] = {}
        self.jobs: dict[Job, None] = {}  # that have come
        self.calls = self.split_at = 0
        # A user's backward is Python that no guard has seen, so it has to run each time.
        self.can_split = not any(each.op.opaque for each in program.instructions)

    def trace_back(self, name: str, output: int) -> None:
        """Find the nearest sources that the output's gradient flows to, and where left-out elements matter."""

        def is_source(value: Instruction) -> bool:
            return self.sources.get(value, self.count + output) != self.count + output

        def passes_to(value: Instruction) -> Iterable[Instruction]:
            passes = not is_source(value) and (value.op.rules or value.op.joint_rule)
            return itertools.compress(value.inputs, value.tracked) if passes else ()

        def inner_sources(values: set[Instruction]) -> set[int]:
            return {self.sources[x] for x in values if is_source(x)} - self.leaves

        behind = reachable([self.program.outputs[output]], passes_to)
        tail = reached_by_uses([self.program.outputs[output]], is_source)
        picked = reached_by_uses([x for each in behind if each.op.leaves_out for x in passes_to(each)], is_source)
        spoils = any(x.op.takes_used or (passes_uses(x.op) and x.op.reads_values) for x in tail)
        takes_used = spoils or bool(inner_sources(tail))
        self.ops[output] = Op(name, lambda: None, joint_rule=self.rule, takes_used=takes_used, takes_walk=self.several)
        self.parents[output] = {self.sources[x] for x in behind if is_source(x)}
        self.masked[output] = sorted(inner_sources(tail | picked))

    def __call__(self, inputs: Sequence[Array], nodes: Sequence[Node | None]) -> list[Tensor] | None:
        self.calls += 1
        if len(self.jobs) > len(self.halves) and self.calls >= 2 * self.split_at and self.halves:
            self.split(inputs)
        if self.forward is None and (self.calls > 2 or not self.can_split):
            self.forward = as_function(simplify(self.program, self.workshop.breaks_up), self.workshop)
        arrays = (self.forward or self.interpreted)(inputs)
        if arrays is None:
            return None
        results = [wrap(array) for array in arrays[: len(self.program.outputs)]]
        args, makers = (*inputs, *arrays), [*nodes, *[None] * len(results)]
        call = object()
        for output, sources in self.parents.items():
            parents = [maker if i in sources else None for i, maker in enumerate(makers)]
            masks: Masks = {}
            for i in self.masked[output]:
                if (maker := makers[i]) is not None and worth_tracking([maker]):
                    parents[i] = gated(maker, args[i], masks, i)
            options = {"output": output, "call": call, "halves": self.halves, "masks": masks}
            node = Node(self.ops[output], args, tuple(parents), arrays[output], options, local.state.scope)
            results[output]._node = makers[self.count + output] = node
        return results

    def interpreted(self, inputs: Sequence[Array]) -> list[Array] | None:
        """For the first calls: if a backward pass comes, machine code for the forward pass alone would be wasted."""
        try:
            with np.errstate(all="ignore"):
                return [np.array(output) for output in self.program.run(inputs)]
        except Exception:
            return None

    def rule(
        self,
        g: Value,
        out: Value,
        *args: Value,
        output: int,
        call: object,
        halves: dict[Job, Half],
        masks: Masks,
        used: Value = None,
        walk: tuple[Totals, Node] | None = None,
    ) -> list[Value]:
        parts: list[Value] = [None] * len(args)
        if g is DONE:
            return parts
        seed = (g,) if used is None else (g, used)
        if walk and (company := company_of(walk[1], walk[0], self.count)):
            seeds = sorted((company.take_seeds(walk[0]) | {output: seed}).items())
            job = Job(tuple([(i, len(each) > 1) for i, each in seeds]), whole=True)
            sources, found = self.run_job(job, halves, args, [x for _, each in seeds for x in each])
            company.hand_on(walk[0], dict(zip(sources, found, strict=True)))
            return parts
        sources, found = self.run_job(Job(((output, used is not None),), whole=False), halves, args, seed)
        masks.update(zip(self.masked[output], found[len(sources) :], strict=True))
        for source, grad in zip(sources, found, strict=False):
            parts[source] = grad
        return parts

    def run_job(self, job: Job, halves: dict[Job, Half], args: Sequence[Value], seeds: Sequence[Value]) -> Found:
        if isinstance(seeds[0], Tensor):
            return self.gradients(job, args, seeds)[1]
        if (half := halves.get(job)) is not None:
            given, turn = [*map(args.__getitem__, half.reads), *seeds], self.workshop.turn
            try:
                if turn.setdefault(None, given) is given and (arrays := half.run(given)) is not None:
                    return half.sources, arrays
            finally:
                if None in turn and turn[None] is given:
                    del turn[None]
        elif len(self.jobs) < MOST_JOBS:
            self.jobs[job] = None
            if self.can_split and not self.halves:  # now, while no optimizer's state or compiler takes up memory
                self.split(args[: self.count])
        sources, found = self.gradients(job, list(map(wrap, args)), list(map(wrap, seeds)))[1]
        return sources, [each._data for each in found]

    def gradients(self, job: Job, args: Sequence[Tensor], seeds: Sequence[Tensor]) -> tuple[list[Tensor], Found]:
        """Run the program on Tensors, and then the job. Returns the outputs too."""
        create_graph = is_grad_enabled()
        results: dict[Instruction, Tensor] = {}
        variables: dict[int, Tensor] = {}
        masks: Masks = {}

        def as_source(value: Instruction, result: Tensor) -> Tensor:
            """What follows a source starts from a variable, which cuts the graph there."""
            if (source := self.sources.get(value)) is None or (job.whole and source >= self.count):
                return result
            start = apply(CLONE, args[source]) if source < len(args) else apply(DETACH, result)
            results[value], variables[source] = result, start.requires_grad_()
            return start if source in self.leaves else probed(start, masks, source)

        starts, given = [], iter(seeds)
        with enable_grad():
            inputs = list(map(as_source, self.program.inputs, args))
            outputs = self.program.run(inputs, lambda each, given: as_source(each, _on_tensors(each, given)))
            for output, with_used in job.seeds:
                value, grad = self.program.outputs[output], next(given)
                is_cut = not job.whole and self.sources[value] == self.count + output
                result = results[value] if is_cut else outputs[output]
                result = apply(KEEP, result, next(given)) if with_used else result
                starts += [(result._node, grad)] if result._node else []
        wanted, masked = (variables, []) if job.whole else (self.parents[output], self.masked[output])
        targets = {variables[source]._recorded("compile"): source for source in sorted(wanted)}
        found = Walk(targets, True, create_graph).run(starts)
        reached = [node for node in targets if node in found]
        notes = [_as_mask(masks.get(i, np.True_), variables[i]) for i in masked]
        return outputs, ([targets[node] for node in reached], [*[found[node] for node in reached], *notes])

    def split(self, inputs: Sequence[Array]) -> None:
        """Record the program together with every job that has come. Earlier nodes keep the halves that they have."""
        count, outputs, jobs = self.count, self.program.outputs, list(self.jobs)
        examples = [
            [
                np.ones(outputs[i].shape, dtype)
                for i, used in job.seeds
                for dtype in (outputs[i].dtype, bool)[: 1 + used]
            ]
            for job in jobs
        ]
        rows: list[Found] = []

        def both(*tensors: Tensor) -> list[Tensor]:
            for job, seeds in zip(jobs, rebuild(examples, tensors[count:]), strict=True):
                results, row = self.gradients(job, tensors[:count], seeds)
                rows.append(row)
            return [*results, *[each for _, found in rows for each in found]]

        self.split_at = self.calls
        with no_grad():
            joint = simplify(trace(both, [*inputs, *leaves(examples)]), self.workshop.breaks_up)
        early = _forward_part(joint, count, len(outputs))
        grads, saved = iter(joint.outputs[len(outputs) :]), [*joint.inputs[:count], *joint.outputs[: len(outputs)]]
        halves, turned = {}, _with_batch_last(joint, early, saved)
        for job, seed, (sources, found) in zip(jobs, rebuild(examples, joint.inputs[count:]), rows, strict=True):
            half, reads = _backward_part(joint, early, seed, [next(grads) for _ in found], turned)
            saved += [value for value in reads if value not in saved]
            halves[job] = Half(as_function(half, self.workshop), list(map(saved.index, reads)), sources)
        first = Program(
            saved[:count], [*filter(early.__contains__, joint.instructions), *turned.values()], saved[count:]
        )
        self.forward, self.halves = as_function(first.pruned(may_raise), self.workshop), halves


def _as_mask(used: Value, like: Tensor) -> Tensor:
    return apply(EXPAND, used if isinstance(used, Tensor) else wrap(used), shape=like.shape)


def _forward_part(joint: Program, inputs: int, outputs: int) -> set[Instruction]:
    """What the forward outputs need, and the checks that need no gradient."""
    late = set(joint.inputs[inputs:])
    for instruction in joint.instructions:
        if not late.isdisjoint(instruction.inputs):
            late.add(instruction)
    checks = [each for each in joint.instructions if may_raise(each) and each not in late]
    return depended_on([*joint.outputs[:outputs], *checks, *joint.inputs[:inputs]])


def _rotated(x: Instruction, count: int) -> Instruction:
    order = tuple([(axis + count) % x.ndim for axis in range(x.ndim)])
    return Instruction(PERMUTE, (x,), {"order": order}, tuple([x.shape[axis] for axis in order]), x.dtype)


def _with_batch_last(
    joint: Program, early: set[Instruction], results: list[Instruction]
) -> dict[Instruction, Instruction]:
    """Images that come from a convolution have the batch last in memory. For each, the view that is in C order:
    to save that one costs no copy, and the backward half goes on in the same layout.
    """
    images: dict[Instruction, None] = {}
    for each in filter(early.__contains__, joint.instructions):
        if each.op is PERMUTE:
            is_image = each.options["order"] == (each.ndim - 1, *range(each.ndim - 1))
        else:
            follows = each.op is not MATMUL and any(x in images and x.shape[:1] == each.shape[:1] for x in each.inputs)
            is_image = follows or is_direct(each)
        if is_image and each.ndim > 2:
            images[each] = None
    return {image: _rotated(image, 1) for image in images if image not in results}


def _backward_part(
    joint: Program,
    early: set[Instruction],
    seed: list[Instruction],
    grads: list[Instruction],
    turned: dict[Instruction, Instruction],
) -> tuple[Program, list[Instruction]]:
    """The instructions behind `grads`, and what they read of the forward part. Their inputs are that and the seed."""
    needed, reads = set(grads), []
    instructions = []
    for value in reversed([*joint.inputs, *joint.instructions]):
        if value in needed and value not in seed:
            if value.op is INPUT or (value in early and not _is_free(value)):
                reads.append(value)
            else:
                instructions.append(value)
                needed.update(value.inputs)
    saved = [turned.get(x, x) for x in reads]
    inputs = [Instruction(INPUT, (), {}, x.shape, x.dtype) for x in saved]
    new = {x: _rotated(given, -1) if x in turned else given for x, given in zip(reads, inputs, strict=True)}
    for each in reversed(instructions):
        new[each] = replace(each, inputs=tuple([new.get(x, x) for x in each.inputs]))
    body = [each for each in new.values() if each.op is not INPUT]
    return Program([*inputs, *seed], body, [new.get(x, x) for x in grads]), saved


def _is_free(value: Instruction) -> bool:
    """Cheaper to do again than to save: a constant, a view, or arithmetic on one array."""
    arithmetic = value.op.kind is Kind.ELEMENTWISE and bool(value.op.scalar) and not functions_called(value.op)
    return (
        value.op is CONSTANT or value.op.is_view or (arithmetic and sum(x.size == value.size for x in value.inputs) < 2)
    )
