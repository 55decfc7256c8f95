"""Folding a trace into a few dozen boxes.

Every value lands in exactly one box, and an arrow joins two boxes whenever any of their values are joined.
So folding loses detail, but never a connection.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

from ..recording.names import IN_A_CONTAINER
from ..recording.trace import Entry, Group, Role
from .figures import few
from .repeats import Run, find_runs
from .statements import Statements

BUDGET, TALLEST = 32, 18  # boxes in all, and one below another
LIMIT = 40  # above this, boxes are merged even if no module or loop holds them together
IN_FULL = 96  # the same for a picture of every op: a compiled program, or the page of steps
EFFORT = 400_000  # the number of values that the search for a good folding may handle in all

Path = tuple[Group, ...]


@dataclass(eq=False, slots=True)
class Loop(Group):
    """Boxes that stand for several repetitions of themselves."""

    times: int = 1


@dataclass(eq=False, slots=True)
class Box:
    members: list[Entry]
    path: Path  # the frames that are drawn around it
    group: Group | None = None  # the call that it stands for
    twins: list[Box] = field(default_factory=list)  # the same box in the later repetitions
    turn: tuple[int, ...] = ()  # which repetition of each loop it is in

    @property
    def head(self) -> Entry:
        return self.members[-1]

    @property
    def is_pile(self) -> bool:
        """Whether it stands for many inputs or parameters."""
        return self.group is not None and self.head.op is None

    def signature(self) -> Hashable:
        frames = [group if isinstance(group, Loop) else group.title for group in self.path]
        if self.group and self.group.kernel:  # each has a number of its own, so compare what they do
            return (*[value.op for value in self.members], self.head.shape, *frames)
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
        self.readers: dict[Entry, list[Entry]] = {value: [] for value in statements.heads if value.op is None}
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
        # A library function that is just one op shows as that op, if that has a formula or the same name.
        self.plain_ops = {
            group
            for value in self.ops
            for group in value.path
            if group.library
            and self.sizes[group] == 1
            and value.op
            and (value.op.formula or value.op.name == group.title)
        }
        self.levels = max([len(kind) for group, kind in self.kinds.items() if not group.library], default=0)

    def fold(self, depth: int | None) -> list[Box]:
        if depth is not None:
            calls = depth > self.levels + 1
            return self.boxes(lambda g: calls if g.library else len(self.kinds[g]) <= depth, depth <= self.levels)
        if self.every_op and len(self.ops) + len(self.readers) <= IN_FULL:
            return self.boxes(lambda group: True, False)
        opened = self._worth_opening() if any(not group.kernel for group in self.sizes) else set()
        return self.boxes(self._among(opened), True, limit=IN_FULL if self.every_op else LIMIT)

    def _among(self, kinds: set[tuple[str, ...]]) -> Callable[[Group], bool]:
        return lambda group: not group.library and self.kinds[group] in kinds

    def _worth_opening(self) -> set[tuple[str, ...]]:
        """Open one kind of module after another, outermost and largest first, while the picture stays small."""
        groups = {self.kinds[group]: group for group in self.sizes if not group.library}
        sizes = {kind: self.sizes[group] for kind, group in groups.items()}
        # The inside of a Conv2d is of no interest. That of a recurrent layer is: its steps.
        holders = {kind[:-1] for kind in groups}
        layers = {
            kind: group.module
            for kind, group in groups.items()
            if group.is_our_layer and kind not in holders and not hasattr(group.module, "bidirectional")
        }
        if all(sizes[kind] == 1 for kind in layers) and len(self.boxes(lambda g: not g.library, False)) <= BUDGET:
            return set(sizes)
        for kind, layer in layers.items():
            if sizes[kind] > 1 or any(True for _ in layer.parameters()):
                del sizes[kind]
        opened: set[tuple[str, ...]] = set()
        count = self._crowding(self.boxes(lambda group: False, True))
        for kind in sorted(sizes, key=lambda kind: (len(kind), -sizes[kind]))[: max(2, EFFORT // len(self.ops))]:
            if len(kind) == 1 or kind[:-1] in opened:
                after = self._crowding(self.boxes(self._among(opened | {kind}), True))
                whole_model = len(kind) == 1 and 2 * sizes[kind] > len(self.ops)
                if after <= max(BUDGET, count) or whole_model:
                    opened, count = opened | {kind}, after
        return opened

    def _crowding(self, boxes: list[Box]) -> float:
        """The number of boxes, or more if they stand in a long chain: a page is only so tall."""
        ranks: dict[Entry, int] = {}
        for box in boxes:
            ops = [value for value in box.members if value.op is not None]
            rank = 1 + max([ranks.get(operand, 0) for value in ops for operand in self.operands[value]], default=0)
            ranks.update({value: rank for twin in (box, *box.twins) for value in twin.members if value.op})
        return max(len(boxes), max(ranks.values(), default=0) * BUDGET / TALLEST)

    def boxes(self, is_open: Callable[[Group], bool], loops: bool, limit: float = math.inf) -> list[Box]:
        boxes = self._close(is_open)
        while loops and len(self.ops) + len(self.readers) > BUDGET:
            runs = find_runs([box.signature() for box in boxes], least_saving=max(3, len(boxes) // 50))
            if len(boxes) + len(self._place(boxes, tuck=False)) <= BUDGET:  # no need, unless it is plainly a loop
                runs = [run for run in runs if run.times > 3]
            if not runs:
                break
            for run in sorted(runs, reverse=True):
                boxes[run.start : run.end] = _roll_up(boxes, run)
        if len(boxes) + len(Role) > limit:
            boxes = _cut_into_stretches(boxes, most=int(limit) // 2)
        sources = self._place(boxes, tuck=True)
        return [*_pile_up(sources, room=limit - len(boxes)), *boxes]

    def _close(self, is_open: Callable[[Group], bool]) -> list[Box]:
        """One box for each closed call, and one for each op outside those."""
        boxes: list[Box] = []
        closed: dict[Group, Box] = {}
        for path, values in itertools.groupby(self.ops, lambda value: value.path):
            path = tuple([group for group in path if group not in self.plain_ops])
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
        tucked: dict[Box, list[Entry]] = {}
        for source, readers in self.readers.items():
            if not readers:
                placed[source] = Box([source], ())
                continue
            box, twin = home[readers[0]]
            twins = {home[reader][1] for reader in readers}
            if len(twins) == 1 and _belongs_inside(source, twin, readers[0] is self.ops[0]):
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


def _cut_into_stretches(boxes: list[Box], most: int) -> list[Box]:
    """The last resort for a long graph: consecutive boxes merge. Loops keep their frames, if there are few."""
    parts = [list(part) for _, part in itertools.groupby(boxes, lambda box: (box.path, len(box.twins)))]
    if 2 * len(parts) > most:
        parts = [[_without_frames(box) for box in boxes]]
    length = math.ceil(len(boxes) / (most - len(parts) + 1))
    return [_merge(part[start : start + length]) for part in parts for start in range(0, len(part), length)]


def _without_frames(box: Box) -> Box:
    members = [value for twin in (box, *box.twins) for value in twin.members]
    return Box(members, (), Group(f"[{len(members):,} ops]") if box.twins else box.group)


def _merge(boxes: list[Box]) -> Box:
    """One box for several that lie in the same frames."""
    if len(boxes) == 1:
        return boxes[0]
    members = [value for box in boxes for value in box.members]
    calls = [box.group for box in boxes if box.group]
    kernels = sum(call.kernel for call in calls)
    group = Group(f"[{len(members):,} ops]", kernel=bool(kernels))
    group.name = (
        f"{kernels:,} kernel{'s' * (kernels > 1)}"
        if kernels
        else few(call.title for call in calls if call.module is not None)
    )
    twins = [_merge(list(same)) for same in zip(*[box.twins for box in boxes], strict=True)]
    return Box(members, boxes[0].path, group, twins, boxes[0].turn)


def _belongs_inside(source: Entry, box: Box, is_first: bool) -> bool:
    """Whether a source is a closed call's own business, like a layer's weights, and not something passed to it."""
    if box.group is None or box.group in source.path:
        return box.group is not None
    if box.group.library or 0 <= source.name_rank < IN_A_CONTAINER:
        return False
    return source.role is not Role.INPUT or source.name_rank < 0 or (source.line is None and not is_first)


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


def _pile_up(sources: list[Box], room: float) -> list[Box]:
    """Sources of one role share a box, the most numerous first, until all fit."""
    for role, count in Counter(box.head.role for box in sources).most_common():
        if len(sources) > room and count > 1:
            values = [twin.head for box in sources if box.head.role is role for twin in (box, *box.twins)]
            pile = Group(f"{len(values):,} {role.value}s", name=few(value.name for value in values if value.name))
            sources = [*[box for box in sources if box.head.role is not role], Box(values, (), pile)]
    return sources
