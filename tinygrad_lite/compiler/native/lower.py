"""Lowering: give each value that must be stored a place and a layout, and turn each group into a step.

Views cost nothing, since they only change strides. A loop runs in the order that suits most of its arrays, and
stores its results in that order, so a layout such as channels-last carries on from one step to the next.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ...engine.dtypes import float32, float64
from ...engine.op import Shape
from ...engine.primitives import CAST, CLONE, RESHAPE, SUM
from ...ops.convolution import CONV_WEIGHT
from ...ops.shape import PERMUTE
from ...ops.windows import WINDOWS
from ..large import IN_PLACE
from ..program import INPUT, Instruction, Program
from ..simplify import grid_of, is_direct, is_reduction, is_view, without_ones
from .blas import worth_transposing
from .forms import GATHER, UNSET, WRITE, is_product
from .fuse import Cluster, Fuser, ends_the_loop, from_memory, is_literal
from .memory import Allocation, Ref, constant_ref, new_ref
from .prepare import prepare
from .steps import CallOut, Convolution, Loop, LoweredStep, Product
from .tasks import LONGEST_ROW

WORTH_SHARING = 20_000  # elements times instructions; less is done before another thread has heard of it


def wished_layouts(program: Program) -> dict[Instruction, Shape]:
    """The order of dimensions that would save a copy later on: outputs and reshapes need C order."""
    wishes = {output: tuple(range(output.ndim)) for output in program.outputs}
    for each in reversed(program.instructions):
        if each.op is RESHAPE and without_ones(each.shape) != without_ones(each.inputs[0].shape):
            wishes.setdefault(each.inputs[0], tuple(range(each.inputs[0].ndim)))
        elif each.op is PERMUTE and each in wishes:
            wishes.setdefault(each.inputs[0], tuple([each.options["order"][axis] for axis in wishes[each]]))
        elif each.op is WINDOWS and each in wishes:
            wishes.setdefault(each.inputs[0], _order_of_image(wishes[each], len(each.options["size"])))
    return wishes


def _order_of_image(order: Shape, rank: int) -> Shape:
    """The layout of an image that matches a layout of its windows: leave out the dimensions within a window."""
    first = len(order) - 2 * rank
    return tuple([axis if axis < first else axis - rank for axis in order if not first <= axis < first + rank])


def suits_blas(ref: Ref) -> bool:
    """One of the last two dimensions is contiguous, and the other steps over at least its length."""
    (rows, columns), (down, across) = ref.shape[-2:], ref.strides[-2:]
    by_rows = (columns == 1 or across == 1) and (rows == 1 or down >= columns)
    return by_rows or ((rows == 1 or down == 1) and (columns == 1 or across >= rows))


class Lowering:
    def __init__(self, program: Program, threads: int) -> None:
        self.program, self.threads = prepare(program), threads
        self.fuser = Fuser(self.program)
        self.wishes = wished_layouts(self.program)
        self.steps: list[LoweredStep] = []
        self.refs = {x: new_ref(x.shape, x.dtype, external=i) for i, x in enumerate(self.program.inputs)}
        self.inputs = list(self.refs.values())
        self.looked_into = {self.fuser.source.get(output, output) for output in self.program.outputs}
        for group in self.fuser.run():
            if group.space is not None:
                self.lower_loop(group, group.space)
            elif is_product(group.members[0]):
                self.lower_product(group.members[0])
            elif is_direct(group.members[0]):
                self.lower_convolution(group.members[0])
            else:
                self.call_out(group.members[0])
        self.outputs = [self.ref(output) for output in self.program.outputs]

    def ref(self, value: Instruction) -> Ref:
        views = []
        while value not in self.refs and is_view(value):
            views.append(value)
            value = value.inputs[0]
        if value not in self.refs:
            self.refs[value] = constant_ref(value.options["value"])
        ref = self.refs[value]
        for view in reversed(views):
            if view.op is WINDOWS and view in self.wishes:  # each element is about to be read many times
                ref = self.in_order(ref, self.wishes[view.inputs[0]])
            viewed = ref.viewed(view.op, view.options) or self.copied(ref).viewed(view.op, view.options)
            assert viewed is not None
            ref = self.refs[view] = viewed
        return ref

    def copied(self, ref: Ref) -> Ref:
        return self.copy(ref, new_ref(ref.shape, ref.buffer.dtype))

    def in_order(self, ref: Ref, order: Shape) -> Ref:
        target = new_ref(ref.shape, ref.buffer.dtype, order)
        return ref if ref.order == target.order else self.copy(ref, target)

    def copy(self, source: Ref, target: Ref) -> Ref:
        value = Instruction(INPUT, (), {}, source.shape, source.buffer.dtype)
        copy = Instruction(CLONE, (value,), {}, source.shape, value.dtype)
        if value.dtype.itemsize == 2 or not value.size:  # kernels know no float16
            self.steps.append(CallOut(copy, [source], [target]))
        else:
            self.add_loop(Loop([copy], source.shape, target.order, loads={value: source}, stores={copy: target}))
        return target

    def add_loop(self, loop: Loop, shareable: bool = True) -> None:
        if shareable and loop.outermost is not None and loop.size * (len(loop.members) + 3) >= WORTH_SHARING:
            loop.parts = self.threads
        self.steps.append(loop)

    def call_out(self, instruction: Instruction) -> None:
        reads = [self.ref(x) for x in instruction.inputs]
        in_place = instruction.op is IN_PLACE
        result = self.refs[instruction] = reads[0] if in_place else new_ref(instruction.shape, instruction.dtype)
        self.steps.append(CallOut(instruction, reads, [] if in_place else [result]))

    def lower_product(self, product: Instruction) -> None:
        right = product.inputs[1]
        rows = sum(user.size // right.shape[-1] for user in self.fuser.users[right] if is_product(user))
        if right.ndim == 2 and worth_transposing(rows, *right.shape):
            self.refs[right] = self.in_order(self.ref(right), (0, 1))
        operands = [ref if suits_blas(ref) else self.copied(ref) for ref in map(self.ref, product.inputs)]
        result = new_ref(product.shape, product.dtype, self.wishes.get(product))
        self.refs[product] = result if suits_blas(result) else new_ref(product.shape, product.dtype)
        self.steps.append(Product(operands, [self.refs[product]]))

    def lower_convolution(self, convolution: Instruction) -> None:
        (image, other), to_weight = convolution.inputs, convolution.op is CONV_WEIGHT
        batch = image.ndim - grid_of(convolution).rank - 1
        order = (*range(batch, image.ndim), *range(batch))
        for x in (image, other) if to_weight else (image,):
            target = new_ref(x.shape, x.dtype, order)
            if any(self.ref(x).strides[axis] != target.strides[axis] for axis in order[-batch - 1 :]):
                self.refs[x] = self.copy(self.ref(x), target)
        self.refs[convolution] = new_ref(convolution.shape, convolution.dtype, None if to_weight else order)
        self.steps.append(Convolution(convolution, [self.ref(image), self.ref(other)], [self.refs[convolution]]))

    def lower_loop(self, group: Cluster, space: Shape) -> None:
        members = set(group.members)
        loop = Loop(group.members, space, tuple(range(len(space))), group.row_shape)
        for member in group.members:
            for x in member.inputs[len(from_memory(member)) :]:
                if x not in members and not is_literal(x):
                    loop.loads[x] = self.ref(x).broadcast_to(space)
            if member.op is GATHER:
                loop.sources[member] = self.ref(member.inputs[0])
        stored = sorted(self.fuser.stores(members), key=group.members.index)
        writes = [member for member in stored if member.op is WRITE]
        scatters = any(len(write.inputs) > 2 for write in writes)
        if group.row_shape is None and not scatters:  # a scatter keeps its order, since the last write wins
            loop.order = self.best_order(loop, stored)
        for member in stored:
            if member.op is WRITE:
                loop.stores[member] = self.destination(member, group, loop)
            else:
                is_result = member in self.fuser.outputs and not ends_the_loop(member)
                order = self.wishes[member] if is_result else loop.order
                loop.stores[member] = self.refs[member] = new_ref(member.shape, member.dtype, order)
        apart = not scatters and all(w.options["first"] or _parts_are_apart(loop.stores[w], loop) for w in writes)
        self.add_loop(loop, shareable=apart)
        for member in stored:
            if is_reduction(member) and ends_the_loop(member):
                self.total_in_parts(member, loop)

    def best_order(self, loop: Loop, stored: Sequence[Instruction]) -> Shape:
        votes: Counter[Shape] = Counter()
        for ref in loop.loads.values():
            if all(stride or size == 1 for size, stride in zip(ref.shape, ref.strides, strict=True)):
                votes[ref.order] += 2
        for member in stored:
            if member in self.wishes and member.shape == loop.space:
                votes[new_ref(member.shape, member.dtype, self.wishes[member]).order] += (
                    4 if member in self.fuser.outputs else 1
                )
            elif member.op is WRITE and (part := _part(self.refs.get(member.inputs[0]), member)):
                votes[part.order] += 1
        # A tie goes against C order: somebody chose the other layout for a reason.
        return max(votes, key=lambda order: (votes[order], order), default=loop.order)

    def destination(self, write: Instruction, group: Cluster, loop: Loop) -> Ref:
        """The part of memory that a write changes: in its base if nothing needs that any more, or else in a copy."""
        base = write.inputs[0]
        readers = self.fuser.readers[base] if base in self.fuser.groups and base not in self.looked_into else None
        if (
            readers
            and readers.count(write) == 1
            and all(reader is write or self.fuser.groups[reader].position < group.position for reader in readers)
        ):
            whole = self.refs[base]
        else:
            whole = new_ref(write.shape, write.dtype, _order_of_base(write, loop.order))
            if base.op is not UNSET:
                self.copy(self.ref(base), whole)
        self.refs[write] = whole if _part(whole, write) else self.copied(whole)  # a reshape may need C order
        part = _part(self.refs[write], write)
        assert part is not None
        return part

    def total_in_parts(self, reduction: Instruction, loop: Loop) -> None:
        """Threads cannot share a total, and float32 cannot hold a long one. Both need a second, small loop."""
        result = loop.stores[reduction]
        parts = loop.parts if loop.outermost is not None and reduction.shape[loop.outermost] == 1 else 1
        long = reduction.op is SUM and reduction.dtype == float32 and loop.size // reduction.size > LONGEST_ROW
        if parts == 1 and not long:
            return
        dtype = float64 if long else reduction.dtype
        spacing = -(-reduction.size // 32) * 32  # no two parts write to one cache line
        totals = replace(result, buffer=Allocation(spacing * parts, dtype))
        loop.stores[reduction], loop.spacing[reduction] = totals, spacing * (parts > 1)
        shares = [Instruction(INPUT, (), {}, reduction.shape, dtype) for _ in range(parts)]
        members = [Instruction(CLONE, (shares[0],), {}, reduction.shape, dtype)]
        combine = replace(reduction.op, scalar=str(reduction.op.scalar).format("{1}", total="{0}"))
        for share in shares[1:]:
            members.append(Instruction(combine, (members[-1], share), {}, reduction.shape, dtype))
        members.append(Instruction(CAST, (members[-1],), {}, reduction.shape, reduction.dtype))
        loads = {share: replace(totals, offset=part * spacing) for part, share in enumerate(shares)}
        self.add_loop(Loop(members, reduction.shape, result.order, loads=loads, stores={members[-1]: result}))


def _part(ref: Ref | None, write: Instruction) -> Ref | None:
    for op, options in write.options["steps"]:
        ref = ref and ref.viewed(op, options)
    return ref


def _order_of_base(write: Instruction, order: Shape) -> Shape | None:
    """The layout for a write's base that matches the order of the loop, where their dimensions correspond."""
    steps = write.options["steps"]
    if len(steps) != 1 or steps[0][0] is PERMUTE or len(write.inputs) > 2:
        return None
    if steps[0][0] is WINDOWS:
        return _order_of_image(order, len(steps[0][1]["size"]))
    return order if len(order) == write.ndim else None


def _parts_are_apart(ref: Ref, loop: Loop) -> bool:
    """Whether different turns of the outermost loop write to different elements."""
    if loop.outermost is None:
        return True
    step = abs(ref.strides[loop.outermost])
    others = [
        (size, abs(stride))
        for axis, (size, stride) in enumerate(zip(ref.shape, ref.strides, strict=True))
        if axis != loop.outermost
    ]
    return sum((size - 1) * stride for size, stride in others) < step
