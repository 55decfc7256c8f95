"""`steps`: the backward pass, one application of the chain rule at a time."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, overload

import numpy as np

from ..engine.graph import Array
from ..engine.primitives import sum_to
from ..nn import Module
from ..recording.subjects import Subject, trace_of
from ..recording.trace import Entry, Trace
from .diagram import Diagram
from .drawing import picture_of
from .figures import in_a_line
from .formulas import Symbol, derivative


@dataclass(frozen=True, eq=False)
class Step:
    """One op passes its gradient to one of its inputs. An array is None if the graph no longer holds it."""

    op: str  # "tanh"
    forward: str  # "h = tanh(z)"
    source: str  # "∂L/∂h"
    target: str  # "∂L/∂z"
    rule: str  # "∂L/∂h * (1 - h * h)"
    incoming: Array | None  # the value of `source`
    contribution: Array | None  # the value of `rule`
    total: Array | None  # the value of `target` so far
    summed_axes: tuple[int, ...]  # the axes along which the input was broadcast
    index: int  # this is contribution `index`, counted from 1,
    count: int  # of `count` to the same gradient
    operands: dict[str, Array] = field(repr=False)  # the forward values that the rule reads
    ends: tuple[Entry, Entry] = field(repr=False)

    @property
    def formula(self) -> str:
        return f"{self.target} {'=' if self.index == 1 else '+='} {self.rule}"

    def remarks(self) -> list[str]:
        axes = ", ".join(map(str, self.summed_axes))
        summed = f"summed over broadcast {'axes' if len(self.summed_axes) > 1 else 'axis'} {axes}"
        return [summed] * bool(axes) + [f"contribution {self.index} of {self.count}"] * (self.count > 1)

    def numbers(self) -> list[tuple[str, Array, bool]]:
        """What goes in and what comes out: each with its name, and whether it is a gradient."""
        rows = [(self.source, self.incoming, True), *[(name, array, False) for name, array in self.operands.items()]]
        if self.count > 1:
            rows.append(("this part", self.contribution, True))
        return [*rows, (self.target + " so far" * (self.index < self.count), self.total, True)]

    def __str__(self) -> str:
        rows = self.numbers()
        width = max(len(name) for name, _, _ in rows)
        remarks = f"    ({'; '.join(self.remarks())})" if self.remarks() else ""
        numbers = [f"      {name:{width}} = {in_a_line(array, grad, widest=100)}" for name, array, grad in rows]
        return "\n".join([self.forward, f"    {self.formula}{remarks}", *numbers])


class Flow(NamedTuple):
    target: Entry
    rule: Symbol
    part: Array | None
    summed_axes: tuple[int, ...]


class Steps(Sequence[Step]):
    """The steps of a backward pass. It prints as text, and saves and shows in a notebook as a page."""

    def __init__(self, trace: Trace) -> None:
        if trace.root.node is None:
            raise RuntimeError(
                "steps: the loss does not require a gradient, so there is no backward pass. Make an input with "
                "requires_grad=True; tinygrad_lite.debug.explain_grad finds a stray .detach() or no_grad()"
            )
        self.trace = trace
        if not trace.root.shape and not any(value.name == "L" for value in trace.values):
            trace.root.name = trace.root.name or "L"
        self.diagram = diagram = Diagram(trace, every_op=True)
        self.names, self.statements = diagram.names, diagram.statements
        self.loss = self.names[trace.root] if any(value.name == "L" for value in trace.values) else "L"
        reached = trace.reached()
        heads = [value for value in reversed(self.statements.heads) if value in reached and value.op]
        flows = [(head, flow) for head in heads for flow in self._flows(head, self._gradient(head))]
        self._steps = list(self._add_up(flows))

    def _add_up(self, flows: list[tuple[Entry, Flow]]) -> Iterator[Step]:
        counts = Counter(flow.target for _, flow in flows)
        seen: Counter[Entry] = Counter()
        totals: dict[Entry, Array] = {}
        for head, (target, rule, part, axes) in flows:
            seen[target] += 1
            if part is None:  # released: only a leaf's or a small tensor's final gradient is left
                total = target.grad if seen[target] == counts[target] else None
                part = total if counts[target] == 1 else None
            else:
                with np.errstate(all="ignore"):
                    total = totals[target] = totals[target] + part if target in totals else part
            op = self.statements.main_op(head).op
            assert op is not None
            yield Step(
                op=op.name,
                forward=self.statements.line(head, self.names),
                source=self._gradient(head).text,
                target=self._gradient(target).text,
                rule=rule.text,
                incoming=_frozen(head.grad),
                contribution=_frozen(part),
                total=_frozen(total),
                summed_axes=axes,
                index=seen[target],
                count=counts[target],
                operands={self.names[value]: _frozen(value.data) for value in rule.reads},
                ends=(head, target),
            )

    def _gradient(self, value: Entry) -> Symbol:
        return Symbol(f"∂{self.loss}/∂{self.names[value]}", value.shape, value.data.dtype)

    def _flows(
        self, value: Entry, grad: Symbol, out: Symbol | None = None, axes: tuple[int, ...] = ()
    ) -> Iterator[Flow]:
        """Where the gradient of `value` goes. It passes straight through the ops that are written inline."""
        assert value.op is not None
        name = Symbol(self.names[value], value.shape, value.data.dtype, reads=(value,)) if out is None else out
        args = [self.statements.symbol(operand, self.names) for operand in value.inputs]
        for position in value.differentiable():
            operand = value.inputs[position]
            part = self.trace.parts.get((value, position))
            if part is None and self.trace.parts:
                continue  # a Function's backward returned None
            raw = derivative(value.op, position, grad, name, args, value.options)
            summed_axes = axes or _broadcast_axes(raw.shape, operand.shape)
            rule = sum_to(raw, operand.shape)
            if operand in self.statements.inlined:
                inner = name.reshaped(operand.shape) if self.statements.is_tail(value) else args[position]
                yield from self._flows(operand, rule, inner, summed_axes)
            else:
                yield Flow(operand, rule, None if part is None else part.summed, summed_axes)

    @overload
    def __getitem__(self, index: int) -> Step: ...
    @overload
    def __getitem__(self, index: slice) -> list[Step]: ...
    def __getitem__(self, index: int | slice) -> Step | list[Step]:
        return self._steps[index]

    def __len__(self) -> int:
        return len(self._steps)

    def opening(self) -> str:
        root, name = self.trace.root, self.names[self.trace.root]
        start = f"The backward pass starts from {self._gradient(root)} = 1."
        return (
            start if name == self.loss and not root.shape else f"L is {'the sum of ' * bool(root.shape)}{name}. {start}"
        )

    def __str__(self) -> str:
        lines = [(self.statements.line(value, self.names), value) for value in self.statements.heads]
        width = min(max(len(line) for line, _ in lines), 60)
        forward = [
            f"    {line:{width}}  {'=' if value.op is None else '→'} {in_a_line(value.data)}" for line, value in lines
        ]
        backward = [f"{number}. {step}" for number, step in enumerate(self, 1)]
        return "\n\n".join(["\n".join(["Forward", *forward]), self.opening(), *backward, *self.trace.notes])

    __repr__ = __str__

    def html(self) -> str:
        """The page, in one piece that needs no network."""
        from .page import page_of

        return page_of(self)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the page (.html), the text (.txt), or the picture with all gradients (.svg, .png, .pdf, .dot)."""
        path = Path(path)
        if path.suffix.lower() in (".html", ".htm", ".txt"):
            path.write_text(str(self) + "\n" if path.suffix.lower() == ".txt" else self.html(), encoding="utf-8")
            return path
        if path.suffix.lower() not in (".svg", ".png", ".pdf", ".dot", ".gv"):
            raise ValueError(f"cannot tell the format of {str(path)!r}; use .html, .txt, .svg, .png, .pdf or .dot")
        return picture_of(self.diagram).save(path)

    def _repr_html_(self) -> str | None:
        from .page import frame_of

        return frame_of(self)


def _broadcast_axes(shape: tuple[int, ...], wanted: tuple[int, ...]) -> tuple[int, ...]:
    extra = len(shape) - len(wanted)
    return tuple([axis for axis, size in enumerate(shape) if axis < extra or wanted[axis - extra] == 1 != size])


def _frozen(array: Array | None) -> Array | None:
    """A read-only view: the array may be the one that a parameter holds."""
    return np.broadcast_to(array, array.shape) if isinstance(array, np.ndarray | np.generic) else None


def steps(loss: Subject, *, model: Module | None = None) -> Steps:
    """The backward pass from a loss, or from a function with no arguments that returns one. Nothing changes."""
    return Steps(trace_of(loss, model, parts=True))
