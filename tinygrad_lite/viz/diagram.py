"""A folded outline as boxes and arrows, with their words. `dot.py`, `text.py` and the page write them out.

Every op lands in exactly one box, and an arrow joins two boxes exactly if an op of one reads a value of the other.
"""

from __future__ import annotations

import ast
import bisect
import dataclasses
import functools
import itertools
import math
import operator
from collections import ChainMap
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ..ops.shape import SLICE
from ..recording.names import IN_A_CONTAINER, OF_A_MODEL, OF_AN_OBJECT
from ..recording.trace import BACKWARD, Entry, EntryRole, Group, Trace
from .figures import counted, few
from .fold import Folding, is_always_open, is_small
from .naming import Namer, in_turn, name_range
from .notation import text_of
from .outline import Block, outline_of
from .statements import Statement, call_tree, line_of, right_side, statements_of
from .wording import short_settings

MOST_NAMES, COLUMNS = 4, 3
MOST_SOURCES = 10  # in a picture with more, parameters are named in the lines that read them, and get no boxes


class Outlined:
    """A trace with its lines and its outline: all that the pictures of it share."""

    def __init__(self, trace: Trace, open_library: bool = False) -> None:
        self.trace, self.statements = trace, statements_of(trace, open_library)
        self.open_library, self.root = open_library, outline_of(self.statements)
        self.small = is_small(self.root)
        self.statement_of = {value: statement for statement in self.statements for value in statement.ops}
        self.readers: dict[Entry, list[Statement | None]] = {value: [None] for value in trace.results}
        for statement in self.statements:
            for operand in statement.operands:
                self.readers.setdefault(operand, []).append(statement)

    def exports(self, block: Block) -> list[int]:
        """The numbers of a block's lines whose results are used outside it."""
        inside = set(block.statements)
        heads = [statement.head for statement in block.statements]
        return [number for number, head in enumerate(heads) if not inside.issuperset(self.readers.get(head, ()))]


@dataclass(eq=False, slots=True)
class Frame:
    """An open call or loop."""

    blocks: list[Block]  # one for each repetition of the loops around it

    @property
    def group(self) -> Group | None:
        return self.blocks[0].group

    @property
    def times(self) -> int:
        """How often it repeats, or 0 if it is no loop."""
        return len(self.blocks[0].children) if self.blocks[0].is_loop else 0


@dataclass(eq=False, slots=True)
class Box:
    """A line, a closed call or a source. In a loop it stands for one of those from each repetition."""

    frames: tuple[Frame, ...]
    blocks: list[Block] = field(default_factory=list)
    results: list[list[Entry]] = field(default_factory=list)  # for each repetition
    tucked: list[list[Entry]] = field(default_factory=list)  # the sources that are part of it, such as weights

    @property
    def head(self) -> Entry:
        """The value whose numbers it shows."""
        return self.results[0][0]

    @property
    def is_closed(self) -> bool:
        return bool(self.blocks and self.blocks[0].children)

    @property
    def group(self) -> Group | None:
        return self.blocks[0].group if self.blocks else None

    def holds(self, value: Entry) -> bool:
        """Whether this op or source is part of it, in any repetition."""
        ops = [statement.ops for block in self.blocks for statement in block.statements]
        return any(value in values for values in (*ops, *self.tucked, *self.results))

    def parameters(self, turn: int = 0) -> list[Entry]:
        return [value for value in self.tucked[turn] if value.role is EntryRole.PARAMETER] if self.tucked else []


class Arrow(NamedTuple):
    tail: Box
    head: Box
    carried: bool  # from one repetition to a later one


def caption_of(groups: Iterable[Group | None]) -> str:
    """Of a call, or of the same call in each repetition."""
    calls = [group for group in groups if group is not None]
    title = name_range([call.title for call in calls])
    return f"{name_range([call.name for call in calls])}: {title}" if calls[0].name else title


class Diagram:
    def __init__(
        self, outlined: Outlined, folding: Folding, root: Block | None = None, names: Namer | None = None
    ) -> None:
        """A diagram of the inside of `root` shows what comes from outside as sources."""
        self.outlined, self.trace, self.folding = outlined, outlined.trace, folding
        self.root = root or outlined.root
        self.boxes: list[Box] = []
        for child in self.root.children:
            self._add([child], ())
        self.places = {
            statement.head: (box, turn)
            for box in self.boxes
            for turn, block in enumerate(box.blocks)
            for statement in block.statements
        }
        self.boxes[:0] = self._add_sources()
        self.ids = {box: number for number, box in enumerate(self.boxes)}
        self.arrows = self._connect()
        self.names = self._name() if names is None else names

    def _add(self, blocks: list[Block], frames: tuple[Frame, ...]) -> None:
        first = blocks[0]
        if not first.children or not (first in self.folding.opened or is_always_open(first)):
            self.boxes.append(Box(frames, blocks, self._results(blocks)))
        elif first.is_loop and self.folding.rolled:
            self._add([turn for loop in blocks for turn in loop.children], (*frames, Frame(blocks)))
        else:
            frames = (*frames, Frame(blocks)) if first.group else frames
            for children in zip(*[block.children for block in blocks], strict=True):
                self._add(list(children), frames)

    def _results(self, blocks: list[Block]) -> list[list[Entry]]:
        """What is used of a box, in any repetition, in the order in which the call returned it."""
        first = blocks[0]
        if not first.children:
            return [[block.statements[0].head] for block in blocks]
        used = sorted({number for block in blocks for number in self.outlined.exports(block)})
        returned = {value: place for place, value in enumerate(first.group.results if first.group else ())}
        used.sort(key=lambda number: returned.get(first.statements[number].head, len(returned)))
        used = used[::-1] if first.is_loop else used
        return [[block.statements[number].head for number in used or [-1]] for block in blocks]

    def _add_sources(self) -> list[Box]:
        readers: dict[Entry, dict[Box, list[Block]]] = {}
        for box in self.boxes:
            for block in box.blocks:
                for value in block.inputs:
                    if value not in self.places:
                        readers.setdefault(value, {}).setdefault(box, []).append(block)
        hidden = {
            value
            for value, boxes in readers.items()
            if all(_is_private(value, b, len(boxes)) for bs in boxes.values() for b in bs)
        }
        sources = self._boxes_for(readers, hidden)
        if len(sources) > MOST_SOURCES and not self.folding.every_source:
            hidden |= {value for value in readers if value.role is EntryRole.PARAMETER}
            sources = self._boxes_for(readers, hidden)
        for box in self.boxes:
            box.tucked = [[value for value in block.inputs if value in hidden] for block in box.blocks]
        if self.root is self.outlined.root:
            sources += [Box((), [], [[x]]) for x in self.trace.results if x.op is None and x not in readers]
        self.places |= {value: (box, turn) for box in sources for turn, (value,) in enumerate(box.results)}
        return sources

    def _boxes_for(self, readers: dict[Entry, dict[Box, list[Block]]], hidden: set[Entry]) -> list[Box]:
        """A box for each source. Those that stand in the same place in each repetition share one."""
        sources, done = [], set(hidden)
        for box in self.boxes:
            for column in zip(*[block.inputs for block in box.blocks], strict=True):
                values = [value for value in dict.fromkeys(column) if value in readers and value not in done]
                done.update(values)
                # In loops within loops, a source may belong to each turn of the outer ones.
                turns = list(itertools.accumulate([frame.times or 1 for frame in box.frames], operator.mul))
                outer = values == list(column[:: len(column) // (len(values) or 1)]) and len(values) in turns
                if len(values) > 1 and (outer or len(values) == len(set(column))):
                    depth = bisect.bisect(turns, len(values)) if outer else None
                    sources.append(Box(box.frames[:depth], [], [[value] for value in values]))
                    continue
                for value in values:
                    frames = _common([reader.frames for reader in readers[value]])
                    home = itertools.takewhile(functools.partial(_is_at_home, value), frames)
                    sources.append(Box(tuple(home), [], [[value]]))
        return sources

    def _connect(self) -> dict[Arrow, None]:
        arrows: dict[Arrow, None] = {}
        for head in self.boxes:
            for turn, block in enumerate(head.blocks):
                for tail, made_in in filter(None, map(self.places.get, block.inputs)):
                    loops = [frame for frame in _common([tail.frames, head.frames]) if frame.times]
                    turns = math.prod(loop.times for loop in loops)  # of the loops that both are in
                    apart = made_in * turns // len(tail.results) != turn * turns // len(head.results)
                    arrows[Arrow(tail, head, apart and bool(tail.blocks))] = None
        return arrows

    def ranks(self) -> dict[Box, int]:
        """How many boxes lie on the longest path to each."""
        ranks = dict.fromkeys(self.boxes, 1)
        for tail, head, carried in sorted(self.arrows, key=lambda arrow: self.ids[arrow.head]):
            ranks[head] = ranks[head] if carried else max(ranks[head], ranks[tail] + 1)
        return ranks

    def stacked(self) -> list[tuple[Box, Box]]:
        """Boxes to put one below the other, so that many calls side by side, such as experts, take a few columns."""
        rows: dict[object, list[Box]] = {}
        for box, rank in self.ranks().items():
            rows.setdefault((rank, box.frames), []).extend([box] * box.is_closed)
        return [pair for row in rows.values() if row[COLUMNS + 1 :] for pair in zip(row, row[COLUMNS:], strict=False)]

    def _name(self) -> Namer:
        for box in self.boxes:
            for first, last in zip(box.results[0], box.results[-1], strict=True):
                if first.op is not None and last.name and not first.name:  # a variable is left holding the last one
                    first.call(last.name, last.name_rank)
        shown = [value for box in self.boxes for value in box.results[0]]
        names = Namer(self.trace, shown)
        for box in self.boxes:
            for turn, results in enumerate(box.results[1:], 2):
                for value, first in zip(results, box.results[0], strict=True):
                    if value.role is not EntryRole.EVENT and value.name_rank != OF_A_MODEL:
                        names[value] = in_turn(names[first], turn)
        return names

    def title(self, box: Box) -> str:
        if not box.blocks:
            named = box.head.name_rank == OF_A_MODEL and len(box.results) > 1
            if box.head.role is EntryRole.EVENT:
                return line_of(self.outlined.statement_of[box.head], self.names)
            return name_range([value.name for (value,) in box.results]) if named else self.names[box.head]
        block = box.blocks[0]
        if not block.children:
            return line_of(block.statements[0], self.names, brief=True)
        group = block.group or Group(f"loop ×{len(block.children):,}")
        read = [x for x in block.inputs if (x in self.places or group.kernel) and x.role is not EntryRole.EVENT]
        unread = {value: ast.Name("_") for value in group.passed if value not in self.places and not value.name}
        callee = (
            self.name_of(box) if _goes_by_name(group) else name_range([(x.group or group).title for x in box.blocks])
        )
        call = text_of(call_tree(dataclasses.replace(group, title=callee), read, self.names, unread))
        return f"{self._left_side(box)} = {call}" if self._left_side(box) else call

    def name_of(self, box: Box) -> str:
        """The place of a closed module."""
        return self._within([block.group for block in box.blocks], box.frames) if box.group else ""

    def _within(self, groups: list[Group | None], frames: tuple[Frame, ...]) -> str:
        """The name of a module, from the module that is drawn around it: `conv1` in the frame of `layer2.0`."""
        name = name_range([group.name for group in groups if group])
        around = [[self.root], *[frame.blocks for frame in frames if len(frame.blocks[0].statements) > 1]]
        for blocks in reversed(around):
            if blocks[0].group is not None and blocks[0].group.name:
                inner = name.removeprefix(name_range([block.group.name for block in blocks if block.group]) + ".")
                return inner if inner.isidentifier() else name
        return name

    def _left_side(self, box: Box) -> str:
        """What a call returned, in its order, with `_` for what nothing uses."""
        used = [value for value in box.results[0] if value.role is not EntryRole.EVENT]
        returned = box.group.results if box.group else ()
        if len(returned) > MOST_NAMES or not set(used) <= set(returned):
            returned = tuple(used[::-1] if box.blocks[0].is_loop else used)
        names = [self.names[value] if value in used else "_" for value in returned]
        text = ", ".join(names if len(names) <= MOST_NAMES else [names[0], "…", names[-1]])
        in_any_order = len(names) > 1 and box.group and box.group.module is not None and not box.group.arguments
        return f"{{{text}}}" if in_any_order else text

    def remarks(self, box: Box) -> list[str]:
        """The small print under a box's title."""
        if not box.blocks:
            return []
        if box.head.role is EntryRole.EVENT and not box.is_closed:
            changed = ["with gradients that were changed first, as by clipping"] * box.head.options.get("changed", 0)
            return [_about_event(box.head), *changed]
        count = sum(value.size for value in box.parameters()) * self.trace.has_numbers
        what, *lines = self._about_call(box) if box.is_closed else self._about_line(box)
        first = " · ".join(filter(None, [what, counted(count, "parameter") if count else ""]))
        return list(filter(None, [first, *lines, *self.carried_into(box)]))

    def _about_call(self, box: Box) -> list[str]:
        group, name = box.group, self.name_of(box)
        if group is None:
            return ["", _contents(box.blocks[0])]
        kind = f"{group.title}({settings})" if (settings := short_settings(group)) else ""
        what = (kind or group.title) if _goes_by_name(group) else ": ".join(filter(None, [name, kind]))
        borrowed = [value.name for value in box.parameters() if _is_borrowed(value, group)]
        return [what, _contents(box.blocks[0]), f"shares {few(borrowed, 2)}" if borrowed else ""]

    def _about_line(self, box: Box) -> list[str]:
        first, last = box.blocks[0].statements[0], box.blocks[-1].statements[0]
        lines = [self._layer_of(box)]
        if first is not last and any(value.op is SLICE or value.op.update for value in first.ops if value.op):
            same = ChainMap(dict(zip(last.operands, [self.names[x] for x in first.operands], strict=True)), self.names)
            start, end = (text_of(right_side(line, same, brief=True)) for line in (first, last))
            lines += [f"the last time: {end}"] * (start != end)
        return lines

    def carried_into(self, box: Box) -> list[str]:
        """A title has the first repetition's inputs. The later ones get some from the repetition before."""
        lines = []
        for first, *later in zip(*[block.inputs for block in box.blocks], strict=True):
            carried = {}
            for value in later if first in self.places else ():
                maker, turn = self.places.get(value, (None, 0))
                if maker is not None and value is not first and Arrow(maker, box, True) in self.arrows:
                    carried[self.names[maker.results[0][maker.results[turn].index(value)]]] = True
            lines += [f"{self.names[first]} at first, then the last {' or '.join(carried)}"] if carried else []
        return lines

    def _layer_of(self, box: Box) -> str:
        """A module of one line needs no frame: its line says whose it is."""
        frame = box.frames[-1] if box.frames else None
        if frame is None or frame.group is None or len(frame.blocks[0].statements) > 1:
            return ""
        name = self._within([block.group for block in frame.blocks], box.frames)
        return f"{name}: {frame.group.title}" if name else ""


def _is_at_home(source: Entry, frame: Frame) -> bool:
    """A source is drawn in the call that made it, and a parameter in the module that owns it."""
    group = frame.group
    return group is not None and (
        group in source.path or (source.name_rank == OF_A_MODEL and source not in group.passed)
    )


def _goes_by_name(group: Group) -> bool:
    """`gate(x)` is how the code has it. But of the third layer in a row, `Conv2d(x)` says more than `net.2(x)`."""
    return bool(group.name) and not group.kernel and not group.name.rpartition(".")[2].isdigit()


def _common(paths: list[tuple[Frame, ...]]) -> tuple[Frame, ...]:
    columns = zip(*paths, strict=False)
    return tuple([column[0] for column in itertools.takewhile(lambda column: len(set(column)) == 1, columns)])


def _is_private(source: Entry, block: Block, readers: int) -> bool:
    """Whether a source is a closed call's own business, like a layer's weights, and not something passed to it."""
    call = block.group if block.children else block.statements[0].call
    if source.op is not None or (not block.children and block.statements[0].is_plain):
        return False
    if call is not None and call in source.path:
        return readers == 1
    if not block.children or (call is not None and (call.library or call.kernel)):
        return False
    if source.name_rank in (OF_A_MODEL, OF_AN_OBJECT):
        return call is None or source not in call.passed
    if source.name_rank < IN_A_CONTAINER or (call is not None and source in call.passed):
        return False
    return source.role is not EntryRole.INPUT or (readers == 1 and call is not None and bool(call.arguments))


def _is_borrowed(parameter: Entry, group: Group) -> bool:
    """Whether a layer's weight is tied to another's."""
    owned = parameter.name_rank == OF_A_MODEL and group.name and group.module is not None
    return bool(owned) and not parameter.name.startswith(group.name + ".")


def _contents(block: Block) -> str:
    """What a closed box hides, unless it is a layer that everybody knows."""
    group = block.group
    modules = [child for child in block.walk() if child.group and child.group.module is not None and child is not block]
    if len(block.statements) == 1 or (group is not None and group.is_ours and not modules):
        return ""
    parts, waiting = [], list(block.children[::-1])
    while waiting:
        child = waiting.pop()
        if child.children and child.group is None:
            waiting += child.children[::-1]
        else:
            statement = child.statements[0]
            named, op = child.group or statement.call, statement.main_ops[-1].op
            parts.append(named.title if named else op.name if op else "")
    return few(parts, 4, counts=True)


def _about_event(event: Entry) -> str:
    if event.op is BACKWARD:
        return "backward pass"
    optimizer = event.options["optimizer"]
    count = sum(p.numel() for group in optimizer.param_groups for p in group["params"])
    return f"update · {type(optimizer).__name__} · {counted(count, 'parameter')}"
