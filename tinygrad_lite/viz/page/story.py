"""What the explorer steps through: each line of the forward pass, and then each step back."""

from __future__ import annotations

from typing import Any

from ...engine.op import Op
from ...recording.trace import EntryRole
from ..chain import MOST_DEFINITIONS, Chain, Step, about_dropout
from ..notation import Equation, spelt_out, text_of
from ..opening import forward_of
from ..statements import Statement, line_of, symbols_of
from .arrays import Catalogue
from .views import Views

MOST_OPERANDS = 6


def story_of(chain: Chain, views: Views, catalogue: Catalogue) -> list[dict[str, Any]]:
    unlabelled: set[Op] = set()
    lines, statement_of = chain.outlined.statements, chain.outlined.statement_of
    frames = [_forward(line, chain, catalogue, unlabelled) | {"at": views.places[line]} for line in lines]
    losses = [loss for loss in chain.trace.losses if loss in statement_of]
    if losses:
        title = " = ".join([*map(chain.gradient_name, losses), "1"])
        place = views.places[statement_of[losses[-1]]]
        frames.append({"pass": "backward", "title": title, "remarks": [chain.opening()], "at": place})
        for loss in losses:
            catalogue.completes(loss, len(frames) - 1)
    for step in chain.steps:
        frames.append(_backward(step, catalogue) | {"at": views.places[statement_of[step.ends[0]]]})
        catalogue.completes(step.ends[1], len(frames) - 1)
    return frames


def _forward(line: Statement, chain: Chain, catalogue: Catalogue, unlabelled: set[Op]) -> dict[str, Any]:
    head, names = line.head, chain.names
    frame: dict[str, Any] = {"pass": "forward", "title": line_of(line, names, brief=True)}
    if head.role is EntryRole.EVENT:
        return frame
    equations, result = _definition(line, chain, unlabelled)
    read = [value for value in line.operands if value.role is not EntryRole.EVENT][:MOST_OPERANDS]
    arrays = [(names[value], catalogue.data_of(value)) for value in read]
    arrays += [(equation.name, catalogue.array(equation.symbol, head)) for equation in equations]
    frame["arrays"] = [*arrays, (names[head], catalogue.data_of(head))]
    frame["remarks"] = [note] if (note := about_dropout(line, names)) else []
    return frame | {"definitions": [*map(str, equations), f"{names[head]} = {result}"] if equations else []}


def _definition(line: Statement, chain: Chain, unlabelled: set[Op]) -> tuple[list[Equation], str]:
    """How a layer's op works out its result, if it names what it finds on the way: a mean, or attention's weights."""
    value, *others = line.main_ops
    if others or value is not line.head or value.op is None or value.op in unlabelled or not value.op.composed:
        return [], ""
    symbols = symbols_of(line, chain.names)
    formula = forward_of(value.op, [symbols[operand] for operand in value.inputs], value.options)
    equations, tree = ([], None) if formula is None else spelt_out(formula, chain.names.taken)
    if tree is None or len(equations) > MOST_DEFINITIONS or not any(each.symbol.label for each in equations):
        unlabelled.add(value.op)
        return [], ""
    return equations, text_of(tree)


def _backward(step: Step, catalogue: Catalogue) -> dict[str, Any]:
    (head, target), (cut, definitions) = step.ends, step._last_definitions()
    arrays = [(step.source, catalogue.gradient_of(head))]
    arrays += [(name, catalogue.array(stored)) for name, stored in list(step._read().items())[:MOST_OPERANDS]]
    arrays += [(each.name, catalogue.array(each.symbol, head)) for each in definitions]
    if step.count > 1:
        arrays.append(("this part", catalogue.array(step._contribution, target, gradient=True)))
    if step.index < step.count:
        arrays.append((step.target + " so far", catalogue.array(step._total, target, gradient=True)))
    else:
        arrays.append((step.target, catalogue.gradient_of(target)))
    return {
        "pass": "backward",
        "context": step.forward,
        "title": step.formula,
        "definitions": [*cut, *map(str, definitions)],
        "remarks": [step.note] * bool(step.note) + step.remarks(),
        "latex": step.latex,
        "arrays": arrays,
        "target": catalogue.value(target),
    }
