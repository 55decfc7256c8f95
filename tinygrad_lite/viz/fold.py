"""Which blocks of an outline a picture opens."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

from ..engine.graph import SMALL
from ..engine.op import Kind
from ..recording.names import OF_A_MODEL
from ..recording.trace import Group
from .outline import Block
from .statements import rearranges

IN_FULL = 32  # lines and sources; a graph with no more is not folded at all
BUDGET = 32  # boxes for ops in a folded one
FEW = 6  # boxes that are too few to be worth a picture


class Folding(NamedTuple):
    opened: set[Block]  # the calls and loops whose insides show
    rolled: bool = True  # whether an open loop shows one turn for all
    every_source: bool = False  # whether each parameter of an open layer has a box, however many there are


def is_small(root: Block) -> bool:
    """Whether there is room for a box for each op and each parameter, and a point in that."""
    count = len(root.statements) + len(root.inputs)
    real_model = any(value.size > SMALL and value.name_rank == OF_A_MODEL for value in root.inputs)
    return count <= (12 if real_model else IN_FULL)


def is_level(group: Group | None) -> bool:
    """Whether `depth` counts this call."""
    return group is not None and not (group.library or group.phase)


def is_always_open(block: Block) -> bool:
    """A turn or a phase is no box. Nor is a layer such as ReLU or Dropout, whose formula says more than its name."""
    if block.group is None or block.group.phase:
        return not block.is_loop
    line = block.statements[0]
    elementwise = all(value.op is not None and value.op.kind is Kind.ELEMENTWISE for value in line.main_ops)
    has_weights = any(value.name_rank == OF_A_MODEL for value in block.inputs) or block.children[0].children
    return len(block.statements) == 1 and not block.group.kernel and (line.is_plain or elementwise) and not has_weights


def unfolded(root: Block) -> Folding:
    return Folding({block for block in root.walk() if not (block.group and block.group.library)}, False, True)


def to_depth(root: Block, depth: int, levels: int) -> Folding:
    opened, waiting = set(), [(root, 0)]
    while waiting:
        block, level = waiting.pop()
        level += is_level(block.group)
        if depth > levels + 1 if block.group and block.group.library else level <= depth:
            opened.add(block)
            waiting += [(child, level) for child in block.children]
    rolled = depth <= levels and len(root.statements) + len(root.inputs) > IN_FULL
    return Folding(opened, rolled, every_source=depth >= levels)


def to_fit(root: Block) -> Folding:
    """Open the outermost blocks first. Of blocks that are built alike, the first shows what the others hold."""
    if is_small(root):
        return unfolded(root)
    opened = {root}
    waiting = deque(_largest_first(_boxes_in(root, opened)))
    count, shown, alike = len(waiting), set(), []
    while waiting:
        block = waiting.popleft()
        if not _is_worth_opening(block, is_nearly_all=count <= FEW):
            continue
        inner, build = _boxes_in(block, opened), _build(block)
        is_the_model = count <= FEW and 2 * len(block.statements) > len(root.statements) and len(inner) <= 4 * BUDGET
        if build in shown:
            alike.append(block)
        elif count + len(inner) - 1 <= max(BUDGET, count) or is_the_model:
            opened.add(block)
            shown.add(build)
            count += len(inner) - 1
            waiting += _largest_first(inner)
    if count + sum(len(_boxes_in(block, opened)) - 1 for block in alike) <= BUDGET // 2:
        opened.update(alike)
    return Folding(opened)


def _largest_first(blocks: list[Block]) -> list[Block]:
    sizes: dict[Hashable, int] = {}
    return sorted(blocks, key=lambda block: -sizes.setdefault(_build(block), len(block.statements)))


def _boxes_in(block: Block, opened: set[Block]) -> list[Block]:
    """The boxes that opening a block gives. A loop is never a box in a picture, so this opens those that it meets."""
    boxes = []
    for child in block.children[:1] if block.is_loop else block.children:
        if child.children and (child.is_loop or is_always_open(child)):
            opened.add(child)
            boxes += _boxes_in(child, opened)
        else:
            boxes.append(child)
    return boxes


def _is_worth_opening(block: Block, is_nearly_all: bool) -> bool:
    """A layer that everybody knows stays closed, unless it has layers in it, or there is little else to show."""
    group = block.group
    if group is None or group.library or group.kernel or len(block.statements) == 1:
        return False
    if all(rearranges(value) for line in block.statements for value in line.ops):  # as einops does
        return is_nearly_all
    inner = [part.group for part in block.walk() if part.group and part.group.module is not None][1:]
    return not all(call.is_our_layer for call in (group, *inner)) or len(inner) > 1 or is_nearly_all


def _build(block: Block) -> Hashable:
    """What a block is made of, whatever its sizes and however often a part repeats."""
    if not block.children:
        return tuple([value.op for value in block.statements[0].main_ops])
    parts = map(_build, block.children[:1] if block.is_loop else block.children)
    return block.group and block.group.title, *[build for build, _ in itertools.groupby(parts)]
