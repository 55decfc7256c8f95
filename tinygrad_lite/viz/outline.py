"""The lines of a program as a tree: calls of modules and functions, and loops. Pictures fold only along this tree.

Two blocks have the same signature only if they have the same ops, settings, shapes and wiring. A loop is made of
such blocks, side by side in one call, so it can never cut across a module.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..ops.shape import SLICE
from ..recording.names import IN_THE_LIBRARY
from ..recording.trace import PHASES, Entry, EntryRole, Group, Line
from .formulas import number_in
from .repeats import Run, find_runs
from .statements import Statement
from .wording import settings_of

DEEPEST = 40  # levels of calls; the inside of a deeper recursion is flat
LEAST_SAVING = 3  # lines; it is no use to fold fewer


@dataclass(eq=False, slots=True)
class Block:
    """One line, a call, a loop (whose children are its turns), or one turn."""

    statements: list[Statement]  # all that it holds, in order
    inputs: list[Entry]  # what they read from outside it, in order
    signature: int
    children: list[Block] = field(default_factory=list)
    group: Group | None = None
    is_loop: bool = False
    line: Line | None = None

    def walk(self) -> Iterator[Block]:
        waiting = [self]
        while waiting:
            yield (block := waiting.pop())
            waiting += reversed(block.children)


def outline_of(statements: list[Statement]) -> Block:
    return _Outliner(statements).inside(None, statements, 0)


class _Outliner:
    def __init__(self, statements: list[Statement]) -> None:
        self.signatures: dict[Hashable, int] = {}
        self.runs: dict[Hashable, list[Run]] = {}
        self.numbers = {statement.head: number for number, statement in enumerate(statements)}

    def _signature(self, *description: Hashable) -> int:
        return self.signatures.setdefault(description, len(self.signatures))

    def inside(self, group: Group | None, statements: list[Statement], level: int) -> Block:
        parts: dict[Group | Statement, list[Statement]] = {}
        for statement in statements:
            deeper = level < min(len(statement.path), DEEPEST)
            parts.setdefault(statement.path[level] if deeper else statement, []).append(statement)
        if all(isinstance(key, Group) and key.phase for key in parts):  # a compiler mixes their instructions
            parts = dict(sorted(parts.items(), key=lambda part: PHASES.index(part[1][0].path[level].title)))
        (only, *others) = parts or [None]
        if not others and isinstance(only, Group) and _only_wraps(only):
            return self.inside(group, statements, level + 1)
        children = [
            self.inside(key, inner, level + 1) if isinstance(key, Group) else self._line(key)
            for key, inner in parts.items()
        ]
        return self._block(self._with_loops(children), group)

    def _line(self, statement: Statement) -> Block:
        places: dict[Entry, Hashable] = {value: -1 - slot for slot, value in enumerate(statement.operands)}
        places |= {value: number for number, value in enumerate(statement.ops)}
        ops = [
            (value.op, _settings(value), value.shape, value.dtype, *[places.get(x, _number(x)) for x in _read(value)])
            for value in statement.ops
        ]
        reads = [(value.shape, value.dtype) for value in statement.operands]
        signature = self._signature(statement.call and statement.call.title, *ops, *reads)
        return Block([statement], statement.operands, signature, line=statement.head.line)

    def _block(self, children: list[Block], group: Group | None = None, is_loop: bool = False) -> Block:
        statements = [statement for child in children for statement in child.statements]
        places = {statement.head: number for number, statement in enumerate(statements)}
        inputs = list(dict.fromkeys(value for child in children for value in child.inputs if value not in places))
        places |= {value: -1 - slot for slot, value in enumerate(inputs)}
        wiring = [(child.signature, *[places[value] for value in child.inputs]) for child in children]
        what = group and (group.kernel or (group.title, settings_of(group)))
        line = group.line if group else children[0].line if children else None
        return Block(statements, inputs, self._signature(what, is_loop, *wiring), children, group, is_loop, line)

    def _with_loops(self, blocks: list[Block]) -> list[Block]:
        """A loop with a long body shows only once the loops within it are found, so look until nothing changes."""
        while len(blocks) > 1:
            sequence = tuple([(block.signature, block.line) for block in blocks])
            if sequence not in self.runs:
                self.runs[sequence] = find_runs(sequence, [len(block.statements) for block in blocks], LEAST_SAVING)
            folded: list[Block] = []
            done = 0
            for run in sorted(self.runs[sequence]):
                start, turns = self._turns(blocks, run)
                folded += blocks[done:start] + list(self._loops(turns))
                done = start + run.period * len(turns)
            if len(folded) + len(blocks) - done == len(blocks):
                break
            blocks = folded + blocks[done:]
        return blocks

    def _turns(self, blocks: list[Block], run: Run) -> tuple[int, list[Block]]:
        """A loop's body starts at its topmost line, although the repetition may start in the middle of a turn."""
        lines = [block.line.lineno if block.line else 0 for block in blocks[run.start : run.start + run.period]]
        skip = lines.index(min(lines)) if run.length // run.period > 2 else 0
        starts = range(run.start + skip, run.start + run.length - run.period + 1, run.period)
        return starts[0], [self._block(self._with_loops(blocks[start : start + run.period])) for start in starts]

    def _loops(self, turns: list[Block]) -> Iterator[Block]:
        """Each stretch of turns that are wired alike, inside and to the turn before, is a loop."""
        first = self.numbers[turns[0].statements[0].head]
        links = [self._link(before, after, first) for before, after in itertools.pairwise(turns)]
        start = 0
        while start < len(turns):
            end = start + 1
            while end < len(turns) and links[end - 1] is not None and links[end - 1] == links[start]:
                end += 1
            if end - start == 2 and links[start + 1 : start + 2] not in ([], [None]):
                end -= 1  # only the first link differs, so the second turn belongs with those after it
            # Two calls side by side are clearer as they are.
            is_pair = end - start == 2 and len(turns[start].children) == 1 and int not in map(type, links[start] or ())
            # So are those that each have a variable of their own, as in `q, k, v = map(split, parts)`.
            heads = [turn.statements[-1].head for turn in turns[start:end]]
            are_apart = len({head.name for head in heads if head.name_rank < IN_THE_LIBRARY}) == len(heads) > 2
            if (end - start - 1) * len(turns[start].statements) >= LEAST_SAVING and not (is_pair or are_apart):
                yield self._block(turns[start:end], is_loop=True)
            else:
                yield from (child for turn in turns[start:end] for child in turn.children)
            start = end

    def _link(self, before: Block, after: Block, first: int) -> tuple[Hashable, ...] | None:
        """Where each input of a turn comes from, or None if the turn is not like the one before."""
        if before.signature != after.signature:
            return None
        here = self.numbers[after.statements[0].head]

        def origin(old: Entry, new: Entry) -> Hashable:
            if self.numbers.get(new, -1) >= first and new is not old:
                return here - self.numbers[new]  # so many lines back
            return "shared" if new is old else ("its own", new.op, new.role, old.op, old.role)

        return tuple(map(origin, before.inputs, after.inputs))


def _only_wraps(inner: Group) -> bool:
    """Whether a function is all that its caller does, as `_forward_impl` or a script's `main` is."""
    return inner.module is None and not (inner.library or inner.kernel or inner.phase or inner.title[0].isupper())


def _read(value: Entry) -> tuple[Entry, ...]:
    """The inputs that are part of the maths."""
    assert value.op is not None
    return value.inputs[1:] if value.op.opaque else value.inputs[:1] if value.op.checks else value.inputs


def _number(value: Entry) -> Hashable:
    is_number = value.role is EntryRole.NUMBER and isinstance(value.stored, np.ndarray | np.generic)
    return repr(number_in(value.stored)) if is_number else None


def _settings(value: Entry) -> Hashable:
    """An op's options. Which row a turn reads or writes is the loop's index, and no setting."""
    if not value.options or value.op is None or value.op.opaque:
        return ()
    return tuple([_without_positions(option, value.op is SLICE) for option in value.options.values()])


def _without_positions(option: Any, is_key: bool = False) -> Hashable:
    if is_key:
        return tuple([part.step if isinstance(part, slice) else type(part).__name__ for part in option])
    if isinstance(option, tuple) and len(option) == 2 and option[0] is SLICE:  # one of the steps to a written part
        return _without_positions(option[1]["key"], True)
    if isinstance(option, tuple):
        return tuple(map(_without_positions, option))
    return option.tobytes() if isinstance(option, np.ndarray) else repr(option)
