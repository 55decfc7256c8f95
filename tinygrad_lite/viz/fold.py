"""Folding a trace into a few dozen boxes.

Every value lands in exactly one box, and an arrow joins two boxes whenever any of their values are joined.
So folding loses detail, but never a connection.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

from .repeats import Run, find_runs
from .statements import Statements
from .trace import Group, Role, Value

BUDGET = 32
EFFORT = 400_000  # the number of values that the search for a good folding may handle in all

Path = tuple[Group, ...]


@dataclass(eq=False, slots=True)
class Loop(Group):
    """Boxes that stand for several repetitions of themselves."""

    times: int = 1


@dataclass(eq=False, slots=True)
class Box:
    members: list[Value]
    path: Path  # the frames that are drawn around it
    group: Group | None = None  # the call that it stands for
    twins: list[Box] = field(default_factory=list)  # the same box in the later repetitions
    turn: tuple[int, ...] = ()  # which repetition of each loop it is in

    @property
    def head(self) -> Value:
        return self.members[-1]

    def signature(self) -> Hashable:
        frames = [group if isinstance(group, Loop) else group.title for group in self.path]
        return (self.group.title if self.group else self.head.op, self.head.shape, *frames)


def _common(paths: Iterable[Path]) -> Path:
    distinct = set(paths)
    if len(distinct) == 1:
        return distinct.pop()
    columns = zip(*distinct, strict=False)
    return tuple([column[0] for column in itertools.takewhile(lambda column: len(set(column)) == 1, columns)])


class Folder:
    def __init__(self, statements: Statements, every_op: bool = False) -> None:
        self.every_op = every_op  # open library functions too, if there is room
        self.ops = [value for value in statements.heads if value.op is not None]
        self.operands = {value: list(statements.operands(value)) for value in self.ops}
        self.readers: dict[Value, list[Value]] = {value: [] for value in statements.heads if value.op is None}
        for value, operands in self.operands.items():
            for operand in operands:
                if operand.op is None:
                    self.readers[operand].append(value)
        self.sizes: dict[Group, int] = {}
        self.kinds: dict[Group, tuple[str, ...]] = {}
        for path, run in itertools.groupby(value.path for value in self.ops):
            count = len(list(run))
            for level, group in enumerate(path):
                self.sizes[group] = self.sizes.get(group, 0) + count
                self.kinds[group] = tuple([outer.title for outer in path[: level + 1]])
        self.levels = max([len(kind) for group, kind in self.kinds.items() if not group.library], default=0)

    def fold(self, depth: int | None) -> list[Box]:
        if depth is not None:
            calls = depth > self.levels + 1
            return self.boxes(lambda g: calls if g.library else len(self.kinds[g]) <= depth, depth <= self.levels)
        if self.every_op and len(self.ops) + len(self.readers) <= 2 * BUDGET:
            return self.boxes(lambda group: True, False)
        opened = self._worth_opening()
        return self.boxes(lambda group: not group.library and self.kinds[group] in opened, True, BUDGET)

    def _worth_opening(self) -> set[tuple[str, ...]]:
        """Open one kind of module after another, outermost and largest first, while the picture stays small."""
        sizes = {self.kinds[group]: size for group, size in self.sizes.items() if not group.library}
        if not sizes or len(self.boxes(lambda group: not group.library, False)) <= BUDGET:
            return set(sizes)
        opened: set[tuple[str, ...]] = set()
        count = len(self.boxes(lambda group: False, True))
        for kind in sorted(sizes, key=lambda kind: (len(kind), -sizes[kind]))[: max(2, EFFORT // len(self.ops))]:
            if len(kind) == 1 or kind[:-1] in opened:
                trial = opened | {kind}
                after = len(self.boxes(lambda g, trial=trial: not g.library and self.kinds[g] in trial, True))  # type: ignore[misc]
                whole_model = len(kind) == 1 and 2 * sizes[kind] > len(self.ops)
                if after <= max(BUDGET, count) or whole_model:
                    opened, count = trial, after
        return opened

    def boxes(self, is_open: Callable[[Group], bool], loops: bool, limit: float = math.inf) -> list[Box]:
        boxes = self._close(is_open)
        while loops and len(boxes) + len(self._place(boxes, tuck=False)) > BUDGET:
            runs = find_runs([box.signature() for box in boxes], least_saving=max(3, len(boxes) // 50))
            if not runs:
                break
            for run in sorted(runs, reverse=True):
                boxes[run.start : run.end] = _roll_up(boxes, run)
        if len(boxes) > 2 * limit:
            boxes = self._cut_into_stretches(boxes)
        sources = self._place(boxes, tuck=True)
        return [*(_pile_up(sources) if len(sources) > 2 * limit else sources), *boxes]

    def _close(self, is_open: Callable[[Group], bool]) -> list[Box]:
        """One box for each closed call, and one for each op outside those."""
        boxes: list[Box] = []
        closed: dict[Group, Box] = {}
        for path, values in itertools.groupby(self.ops, lambda value: value.path):
            path = tuple([group for group in path if not (group.library and self.sizes[group] == 1)])
            level = next((level for level, group in enumerate(path) if not is_open(group)), None)
            if level is None:
                boxes += [Box([value], path) for value in values]
                continue
            if path[level] not in closed:
                closed[path[level]] = Box([], path[:level], path[level])
                boxes.append(closed[path[level]])
            closed[path[level]].members += values
        return boxes

    def _place(self, boxes: list[Box], tuck: bool) -> list[Box]:
        """Boxes for the sources. Those that only one closed call uses go inside its box, if `tuck`."""
        home = {value: (box, twin) for box in boxes for twin in (box, *box.twins) for value in twin.members}
        placed: dict[Hashable, Box] = {}
        tucked: dict[Box, list[Value]] = {}
        for source, readers in self.readers.items():
            if not readers:
                placed[source] = Box([source], ())
                continue
            box, twin = home[readers[0]]
            twins = {home[reader][1] for reader in readers}
            if len(twins) == 1 and _belongs_inside(source, twin):
                tucked.setdefault(twin, []).append(source)
                continue
            path = _common([home[reader][0].path for reader in readers])
            if source.role is Role.INPUT and (source.name or not source.path):
                path = tuple([group for group in path if isinstance(group, Loop)])
            key: Hashable = source
            if box.twins and len({other.turn for other in twins}) == 1:  # each repetition has its own
                key = box, twin.members.index(readers[0]), self.operands[readers[0]].index(source), source.role
            else:
                path = tuple(itertools.takewhile(lambda group: not isinstance(group, Loop), path))
            if key in placed:
                placed[key].twins.append(Box([source], path, turn=twin.turn))
            else:
                placed[key] = Box([source], path, turn=twin.turn)
        for box in placed.values():
            if not box.twins:  # such as the first hidden state, which only the first repetition reads
                box.path = tuple(itertools.takewhile(lambda group: not isinstance(group, Loop), box.path))
        for box, sources in tucked.items() if tuck else ():
            box.members[:0] = sources
        return list(placed.values())

    def _cut_into_stretches(self, boxes: list[Box]) -> list[Box]:
        """The last resort for a long graph with no structure: consecutive ops share a box."""
        length = math.ceil(len(boxes) / (BUDGET // 2))
        order = {value: position for position, value in enumerate(self.ops)}
        stretches = []
        for start in range(0, len(boxes), length):
            twins = [twin for box in boxes[start : start + length] for twin in (box, *box.twins)]
            members = sorted([value for twin in twins for value in twin.members], key=order.__getitem__)
            stretches.append(Box(members, (), Group(f"{len(members):,} ops")))
        return stretches


def _belongs_inside(source: Value, box: Box) -> bool:
    if box.group is None:
        return False
    if box.group in source.path:
        return True
    if box.group.library:
        return False
    return source.role is not Role.INPUT or source.name_rank < 0 or (not source.name and bool(box.path))


def _roll_up(boxes: list[Box], run: Run) -> list[Box]:
    """The first repetition, standing for them all."""
    outside = len(_common([box.path for box in boxes[run.start : run.end]]))
    loop = Loop(f"×{run.times:,}", times=run.times)
    first = boxes[run.start : run.start + run.period]
    for offset, box in enumerate(first):
        copies = [[copy, *copy.twins] for copy in boxes[run.start + offset : run.end : run.period]]
        for turn, twins in enumerate(copies):
            for twin in twins:
                twin.turn = (*twin.turn, turn)
        box.twins = [twin for twins in copies for twin in twins][1:]
        box.path = (*box.path[:outside], loop, *box.path[outside:])
    return first


def _pile_up(sources: list[Box]) -> list[Box]:
    piles: dict[Role, list[Value]] = {}
    for box in sources:
        piles.setdefault(box.head.role, []).extend(twin.head for twin in (box, *box.twins))
    return [
        Box(values, (), Group(f"{len(values):,} {role.value}s") if values[1:] else None)
        for role, values in piles.items()
    ]
