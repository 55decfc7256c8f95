"""What a diagnosis returns."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ..recording.trace import Entry, EntryRole, Line
from ..viz.console import printable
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
    layer: str | None = None  # the layer's name in its model
    step: int | None = None  # in a watched run, how many backward passes there had been when it first showed

    @property
    def line(self) -> str | None:
        """The user's line to blame, as "file:number: code"."""
        return None if self.where is None else str(self.where)

    def __bool__(self) -> bool:
        return self.cause is not None

    def __str__(self) -> str:
        fix = textwrap.wrap(f"Likely fix: {self.fix}", 100, subsequent_indent="  ") if self.fix else []
        summary = self.summary if self.step is None else f"Step {self.step:,}: {self.summary}"
        return printable("\n  ".join([summary, *([f"at {self.line}"] if self.line else []), *self.details, *fix]))

    __repr__ = __str__


# Mistakes in the program, which nothing in the numbers can cause.
MISTAKES = ("stale gradient", "broadcast", "mixed samples", "double softmax")
# Troubles with the numbers, and what each can lead to. The earliest is the root; on the same step, the first here.
LEADS_TO = {
    "exploding": ("saturated", "dead relu", "vanishing", "learning rate", "nan"),
    "saturated": ("vanishing",),
    "dead relu": ("vanishing",),
    "vanishing": (),
    "learning rate": ("exploding", "saturated", "dead relu", "vanishing", "nan"),
}
LAST = ("not trained", "nan", "training mode", "overfitting")


def roots_first(reports: Iterable[Report]) -> list[Report]:
    """The reports, each cause before its symptoms. A symptom says what it may follow from."""
    found = {report.cause: report for report in reports if report.cause}

    def age(cause: str) -> tuple[int, bool]:
        step = found[cause].step or 0  # after the first, flat units are the work of earlier updates
        return step, step > 1 and cause not in ("exploding", "learning rate")

    numbers = sorted((cause for cause in LEADS_TO if cause in found), key=age)
    leads_to = LEADS_TO | {"stale gradient": LEADS_TO["learning rate"]}
    causes = [cause for cause in (*MISTAKES, *numbers, *LAST) if cause in found]
    if "nan" in found and not any("nan" in leads_to.get(cause, ()) for cause in causes):
        causes.sort(key=lambda cause: cause != "nan")  # a NaN with a cause of its own is worse than all else
    for position, cause in enumerate(causes):
        if root := next((earlier for earlier in causes[:position] if cause in leads_to.get(earlier, ())), None):
            details = [*found[cause].details, f'this may only be a symptom: mend "{root}" first']
            found[cause] = replace(found[cause], details=details)
    return [found[cause] for cause in causes]


def listed(names: Iterable[str], most: int = 4) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def symbol_of(value: Entry, depth: int = 2) -> Symbol:
    """A value's name or, if it has none, the expression that made it."""
    if value.role is EntryRole.NUMBER:
        return literal(value.data)
    if value.name or value.op is None or depth == 0:
        return Symbol(value.name or (value.role.value if value.op is None else "…"), value.shape, value.dtype)
    return expression_of(value, depth - 1)


def expression_of(value: Entry, depth: int = 2) -> Symbol:
    assert value.op is not None
    operands = [symbol_of(operand, depth) for operand in value.inputs]
    return written(value.op, operands, value.options, value.shape, value.dtype)


def context_of(value: Entry) -> list[str]:
    """The layer and the library function that an op ran in, if that says more than the op's name."""
    layers = [f"{group.name} ({group.title})" for group in value.path if group.name]
    own = value.op.name if value.op else ""
    places = [group.title for group in value.path if group.library and group.title != own][-1:] + layers[-1:]
    return [f"inside {' in '.join(places)}"] if places else []
