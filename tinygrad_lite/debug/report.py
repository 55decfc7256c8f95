"""What a diagnosis returns."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from ..recording.trace import Entry, Line, Role
from ..viz.formulas import Symbol, literal, written


@dataclass(frozen=True, repr=False)
class Report:
    """A diagnosis. It is true if it found a problem, and prints as a few lines of advice."""

    cause: str | None  # a word for programs, such as "forward", "detach" or "dead relu"; None if all is well
    summary: str
    op: str | None = None  # the name of the op to blame
    where: Line | None = None  # with `.filename` and `.lineno`
    details: Sequence[str] = ()
    fix: str = ""

    @property
    def line(self) -> str | None:
        """The user's line to blame, as "file:number: code"."""
        return None if self.where is None else str(self.where)

    def __bool__(self) -> bool:
        return self.cause is not None

    def __str__(self) -> str:
        fix = textwrap.wrap(f"Likely fix: {self.fix}", 100, subsequent_indent="  ") if self.fix else []
        return "\n  ".join([self.summary, *([f"at {self.line}"] if self.line else []), *self.details, *fix])

    __repr__ = __str__


def symbol_of(value: Entry, depth: int = 2) -> Symbol:
    """A value's name or, if it has none, the expression that made it."""
    if value.role is Role.NUMBER:
        return literal(value.data)
    if value.name or value.op is None or depth == 0:
        return Symbol(value.name or (value.role.value if value.op is None else "…"), value.shape, value.data.dtype)
    return expression_of(value, depth - 1)


def expression_of(value: Entry, depth: int = 2) -> Symbol:
    assert value.op is not None
    operands = [symbol_of(operand, depth) for operand in value.inputs]
    return written(value.op, operands, value.options, value.shape, value.data.dtype)


def context_of(value: Entry) -> list[str]:
    """The layer and the library function that an op ran in, if that says more than the op's name."""
    layers = [f"{group.name} ({group.title})" for group in value.path if group.name]
    own = value.op.name if value.op else ""
    places = [group.title for group in value.path if group.library and group.title != own][-1:] + layers[-1:]
    return [f"inside {' in '.join(places)}"] if places else []
