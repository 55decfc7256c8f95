"""The backward pass as steps: for each line, the gradient that it sends to each of its inputs."""

from __future__ import annotations

import ast
import math
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..engine.graph import Array
from ..engine.op import Kind
from ..engine.primitives import KEEP, sum_to
from ..ops.elementwise import MUL
from ..recording.recorder import is_dropout
from ..recording.revisions import Revision, Stored, rebuilt, revised
from ..recording.trace import Entry, EntryRole, Part, held
from .console import Printable, printable
from .diagram import Outlined
from .evaluating import evaluate
from .figures import in_a_line, number
from .formulas import Symbol, computed, derivatives, parts_of
from .latex import latex_name, latex_of
from .naming import Namer, every_name
from .notation import Equation, spelt_out, text_of
from .statements import Statement, backward_symbols, line_of

MOST_DEFINITIONS = 24


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    """One op or layer passes its gradient to one of its inputs. An array is None if the graph no longer holds it."""

    op: str  # "tanh"
    forward: str  # "h = tanh(z)"
    source: str  # "∂L/∂h"
    target: str  # "∂L/∂z"
    summed_axes: tuple[int, ...]  # the axes along which the input was broadcast
    index: int  # this is contribution `index`, counted from 1,
    count: int  # of `count` to the same gradient
    note: str  # what the formula alone does not say
    ends: tuple[Entry, Entry]
    _symbol: Symbol
    _taken: Container[str]  # the names that mean something else
    _contribution: Stored
    _total: Stored

    @cached_property
    def _written(self) -> tuple[list[Equation], ast.expr]:
        return spelt_out(self._symbol, self._taken)

    @property
    def rule(self) -> str:
        """The right side of the formula, such as `∂L/∂h * (1 - h * h)`."""
        return Printable(text_of(self._written[1]))

    @property
    def formula(self) -> str:
        """`target = rule`, or `target += rule` where gradients add up."""
        return Printable(" ".join([self.target, "=" if self.index == 1 else "+=", self.rule]))

    @property
    def definitions(self) -> list[str]:
        """The lines that name what the formula works out first, such as `mean = …`."""
        return [Printable(equation) for equation in self._written[0]]

    @property
    def latex(self) -> str:
        """The definitions and the formula, for math mode."""
        cut, definitions = self._last_definitions()
        lines = [r"&\vdots"] * len(cut) + [f"{latex_name(name)} &= {latex_of(tree)}" for name, tree, _ in definitions]
        sign = "=" if self.index == 1 else r"\mathrel{+}="
        lines.append(f"{latex_name(self.target)} &{sign} {latex_of(self._written[1])}")
        return "\\begin{aligned}" + " \\\\ ".join(lines) + "\\end{aligned}"

    @property
    def incoming(self) -> Array | None:
        """The value of `source`."""
        return _frozen(self.ends[0].stored_grad)

    @property
    def contribution(self) -> Array | None:
        """The value of `rule`."""
        return _frozen(self._contribution)

    @property
    def total(self) -> Array | None:
        """The value of `target` so far."""
        return _frozen(self._total)

    @property
    def operands(self) -> dict[str, Array | None]:
        """The forward values that the formula reads, by name."""
        return {name: _frozen(stored) for name, stored in self._read().items()}

    @property
    def intermediates(self) -> dict[str, Array | None]:
        """The values of the definitions, by name."""
        values: dict[int, Array] = {}
        return {name: _frozen(computed(symbol, values)) for name, _, symbol in self._written[0]}

    def evaluate(self, text: str) -> Array:
        """Run a formula, or any part of one, with this step's names: `step.evaluate(step.rule)`. It is Python."""
        values = {self.source: self.incoming, **self.operands, **self.intermediates}
        if any(array is None for array in values.values()):
            raise RuntimeError("backward() released these numbers. Give viz.steps a function that returns the loss")
        return evaluate(text, values, [(x.made.op, x.made.options) for x in parts_of(self._symbol) if x.made])

    def _last_definitions(self) -> tuple[list[str], list[Equation]]:
        """As many as can be read, and a line that says so if there are more, as a recurrent layer has."""
        more = len(self._written[0]) - MOST_DEFINITIONS
        note = f"… {more:,} earlier lines are left out here; step.definitions has all, and depth=1 takes them in turn"
        return [note] * (more > 0), self._written[0][-MOST_DEFINITIONS:]

    def _read(self) -> dict[str, Stored]:
        return {part.name: part.stored for part in parts_of(self._symbol) if part.name not in ("", self.source)}

    def remarks(self) -> list[str]:
        axes = ", ".join(map(str, self.summed_axes))
        summed = f"summed over broadcast {'axes' if len(self.summed_axes) > 1 else 'axis'} {axes}"
        return [summed] * bool(axes) + [f"contribution {self.index} of {self.count}"] * (self.count > 1)

    def text(self) -> str:
        """The formula, with the numbers that go in and come out."""
        read = self.operands | dict(list(self.intermediates.items())[-MOST_DEFINITIONS:])
        rows = [(self.source, self.incoming, True), *[(name, array, "∂" in name) for name, array in read.items()]]
        rows += [("this part", self.contribution, True)] if self.count > 1 else []
        rows.append((self.target + " so far" * (self.index < self.count), self.total, True))
        width = max(len(name) for name, _, _ in rows)
        remarks = f"    ({'; '.join(self.remarks())})" if self.remarks() else ""
        cut, definitions = self._last_definitions()
        lines = [*[self.note] * bool(self.note), *cut, *map(str, definitions), self.formula + remarks]
        numbers = [f"  {name.ljust(width)} = {in_a_line(array, grad, widest=100)}" for name, array, grad in rows]
        return "\n    ".join([self.forward, *lines, *numbers])

    def __str__(self) -> str:
        return printable(self.text())

    __repr__ = __str__

    def _repr_latex_(self) -> str:
        return f"$${self.latex}$$"


def _frozen(stored: Stored) -> Array | None:
    """A read-only view: the array may be the one that a parameter holds."""
    return np.broadcast_to(rebuilt(stored), stored.shape) if held(stored) else None


class Flow(NamedTuple):
    """What one line sends to one of its operands."""

    target: Entry
    rule: Symbol
    part: Stored
    summed_axes: tuple[int, ...]


class Chain:
    """The steps of a trace, and the names in them."""

    def __init__(self, outlined: Outlined) -> None:
        self.outlined = outlined
        self.trace = trace = outlined.trace
        self.names = names = every_name(trace, outlined.statements)
        others = {names[value] for value in names if value is not trace.root}
        self.loss = "L" if "L" not in others else names[trace.root] if len(trace.losses) == 1 else "Loss"
        self.steps = list(self._steps())

    def gradient_name(self, value: Entry) -> str:
        return f"∂{self.loss}/∂{self.names[value]}"

    def opening(self) -> str:
        """How the backward pass starts."""
        losses, names = self.trace.losses, self.names
        start = f"The backward pass starts from {' = '.join(map(self.gradient_name, losses))} = 1."
        if len(losses) == 1 and names[losses[0]] == self.loss and not losses[0].shape:
            return start
        terms = [f"the sum of {names[loss]}" if loss.shape else names[loss] for loss in losses]
        return f"{self.loss} is {' plus '.join(terms)}. {start}"

    def _steps(self) -> Iterator[Step]:
        reached = self.trace.reached()
        lines = [line for line in reversed(self.outlined.statements) if line.head in reached]
        flows = [(line, flow) for line in lines for flow in self._flows(line)]
        seen = Counter(self.trace.losses)  # a loss that is also used starts with its 1
        counts = seen + Counter(flow.target for _, flow in flows)
        totals: dict[Entry, Stored] = {loss: np.ones(loss.shape, loss.dtype) for loss in self.trace.losses}
        forward = {line: Printable(line_of(line, self.names)) for line in lines}
        for line, (target, rule, part, axes) in flows:
            seen[target] += 1
            if part is None:  # released: only a leaf's or a small tensor's final gradient is left
                total = target.stored_grad if seen[target] == counts[target] else None
                part = total if counts[target] == 1 else None
            elif seen[target] == counts[target] > 1 and not target.has_hooks:  # the engine has added them up already
                total = target.stored_grad
            else:
                total = totals[target] = _sum(totals[target], part) if target in totals else part
            main = line.main_ops[-1].op
            assert main is not None
            yield Step(
                op=line.call.title if line.call and len(line.main_ops) > 1 else main.name,
                forward=forward[line],
                source=Printable(self.gradient_name(line.head)),
                target=Printable(self.gradient_name(target)),
                summed_axes=axes,
                index=seen[target],
                count=counts[target],
                note=Printable(about_dropout(line, self.names)),
                ends=(line.head, target),
                _symbol=rule,
                _taken=self.names.taken,
                _contribution=part,
                _total=total,
            )

    def _flows(self, line: Statement) -> list[Flow]:
        """The chain rule through the ops of one line, on symbols."""
        head, symbols, inside = line.head, backward_symbols(line, self.names), set(line.ops)
        start = Symbol(self.gradient_name(head), head.shape, head.dtype, head.stored_grad)
        arrived = {head: Flow(head, start, None, ())}
        flows: dict[object, Flow] = {}
        for value in reversed(line.ops):
            if value not in arrived or value.op is None:
                continue
            grad, positions = arrived[value], self._positions(value)
            args = [symbols[operand] for operand in value.inputs]
            raws = derivatives(value.op, positions, grad.rule, symbols[value], args, value.options)
            for position, raw in zip(positions, raws, strict=True):
                operand, part = value.inputs[position], self.trace.parts.get((value, position))
                axes = grad.summed_axes or _broadcast_axes(raw.shape, operand.shape)
                rule = sum_to(_as_the_engine_has_it(value, raw, grad.rule, part), operand.shape)
                flow = Flow(operand, rule, part and part.stored_sum, axes if len(line.main_ops) == 1 else ())
                if operand in inside:
                    arrived[operand] = _joined(arrived.get(operand), flow)
                else:  # `x * x` has a step for each x, but a layer has one for each input
                    key = operand if len(line.main_ops) > 1 else (value, position)
                    flows[key] = _joined(flows.get(key), flow)
        order = {operand: place for place, operand in enumerate(line.call.passed if line.call else ())}
        return sorted(flows.values(), key=lambda flow: order.get(flow.target, len(order)))

    def _positions(self, value: Entry) -> list[int]:
        """A Function's backward may return None for an input."""
        parts = self.trace.parts
        return [position for position in value.differentiable() if not parts or (value, position) in parts]


def _joined(earlier: Flow | None, flow: Flow) -> Flow:
    if earlier is None:
        return flow
    part = None if flow.part is None else _sum(earlier.part, flow.part)
    return Flow(flow.target, earlier.rule + flow.rule, part, ())


def _sum(total: Stored, part: Stored) -> Stored:
    before = rebuilt(total)
    with np.errstate(all="ignore"):
        after = before + rebuilt(part)
    return revised(after, before, total) if isinstance(part, Revision) else after


def _as_the_engine_has_it(value: Entry, raw: Symbol, grad: Symbol, part: Part | None) -> Symbol:
    """An element that was left out sends back 0, where the bare rule would multiply that 0 by inf."""
    op = value.op
    if part is None or op is None or op.kind is not Kind.ELEMENTWISE or not op.reads_values or op.selects:
        return raw
    if np.all(value.grad) or (bare := computed(raw)) is None or not (np.isnan(bare) & (part.raw == 0)).any():
        return raw
    return KEEP(raw, grad != 0)  # type: ignore[no-any-return]


def _broadcast_axes(shape: tuple[int, ...], wanted: tuple[int, ...]) -> tuple[int, ...]:
    extra = len(shape) - len(wanted)
    return tuple([axis for axis, size in enumerate(shape) if axis < extra or wanted[axis - extra] == 1 != size])


def about_dropout(line: Statement, names: Namer) -> str:
    """Dropout is only a product with a mask, so say what the mask's numbers mean."""
    head = line.head
    labelled = head.node is not None and head.node.notes is not None and bool(head.node.notes.labels)
    calls = [group for group in head.path[-2:] if is_dropout(group)]
    mask = head.inputs[1] if head.op is MUL else None
    if mask is None or mask.role is not EntryRole.MASK or not (labelled or calls):
        return ""
    p = next((p for call in calls if (p := getattr(call.module, "p", call.arguments.get("p"))) is not None), None)
    name, lead = names[mask], "This is dropout" + (f" with p = {number(float(p))}" if isinstance(p, float) else "")
    kept = np.unique(mask.data[mask.data != 0]) if held(mask.stored) else np.empty(0)
    if len(kept) > 1:
        return f"{lead}: {name} is noise with mean 1, and the gradient is multiplied by the same noise."
    dropped = f"{lead}. Where {name} is 0 the unit was dropped, and gets no gradient."
    if not len(kept) or kept[0] == 1:
        return dropped
    usual = not isinstance(p, float) or math.isclose(kept[0] * (1 - p), 1, rel_tol=1e-3)
    share = "1/(1−p)" if usual else "1/(the share kept)"
    return (
        f"{dropped} Kept cells are {share} = {number(float(kept[0]))}, so that the mean stays as it is without dropout."
    )
