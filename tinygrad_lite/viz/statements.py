"""A trace as lines of a program, such as `h = relu(z)`. Transposes and bookkeeping get no lines of their own."""

from __future__ import annotations

from collections.abc import Iterator

from ..engine.primitives import EXPAND, RESHAPE
from ..ops.products import MATMUL
from ..ops.shape import PERMUTE
from ..recording.names import Names
from ..recording.trace import Entry, Group, Role, Trace, held, users_of
from .formulas import Symbol, is_bookkeeping, is_transpose, literal, written

LONGEST_INLINE = 6


def _library_call(value: Entry) -> Group | None:
    """The layer or the function of ours that ran this op, if the user's code did not."""
    innermost = next((group for group in reversed(value.path) if not group.library), None)
    if innermost is not None and innermost.is_our_layer:
        return innermost
    return value.path[-1] if value.path and value.path[-1].library else None


class Statements:
    def __init__(self, trace: Trace, exact: bool = False) -> None:
        """Unless `exact`, the reshaping with which our own layers and functions go about their work is hidden."""
        self.trace, self.exact = trace, exact
        self.users = users = users_of(trace.values)
        self.silent = {value for value in trace.values if value.inputs and self._is_silent(value)}
        # The line of `y = reshape(matmul(W, x))` shows the product, not the reshape.
        absorbing: set[Entry] = set()
        for value in reversed(trace.values):
            passes_on = self._is_private(value) and users[value][0][0] not in absorbing
            if value in self.silent and (not passes_on or self._ends_call(value)):
                absorbing.add(value)
        self.inlined: dict[Entry, int] = {}  # and the length of the longest chain of inlined ops up to it
        self.heads: list[Entry] = []  # the values that get a line
        for value in trace.values:
            if value.op is not None and self._is_private(value):
                behind = 1 + max([self.inlined.get(operand, 0) for operand in value.inputs], default=0)
                minor = value in self.silent or is_transpose(value.op, value.options)
                if behind <= LONGEST_INLINE and (users[value][0][0] in absorbing or (minor and value not in absorbing)):
                    self.inlined[value] = behind
                    continue
            if value.role is not Role.NUMBER:
                self.heads.append(value)

    def _is_private(self, value: Entry) -> bool:
        return not value.name and len(self.users[value]) == 1

    def _is_silent(self, value: Entry) -> bool:
        if is_bookkeeping(value.op, value.inputs[0].shape, value.shape):
            return True
        if self.exact or value.op not in (RESHAPE, PERMUTE, EXPAND) or is_transpose(value.op, value.options):
            return False
        call = _library_call(value)
        return any(call in other.path for other in (value.inputs[0], *[user for user, _ in self.users[value]]))

    def _ends_call(self, value: Entry) -> bool:
        """Whether this gives an op's result its final shape, as a product with a vector drops a dimension of 1."""
        call, source = _library_call(value), value.inputs[0]
        leaves_call = call in source.path and call not in self.users[value][0][0].path
        return source.op is not None and (leaves_call or (source.op is MATMUL and value.data.ndim < source.data.ndim))

    def is_tail(self, value: Entry) -> bool:
        """Whether this is bookkeeping on an op that is written on the same line."""
        return value in self.silent and value.inputs[0] in self.inlined

    def main_op(self, value: Entry) -> Entry:
        while self.is_tail(value):
            value = value.inputs[0]
        return value

    def head_for(self, value: Entry) -> Entry:
        """The value on whose line this one is written."""
        while value in self.inlined or value.role is Role.NUMBER:
            value = self.users[value][0][0]
        return value

    def heads_behind(self, value: Entry) -> Iterator[Entry]:
        if value in self.inlined:
            yield from self.operands(value)
        elif value.role is not Role.NUMBER:
            yield value

    def operands(self, value: Entry) -> Iterator[Entry]:
        """The heads that a value's line mentions."""
        for operand in value.inputs:
            yield from self.heads_behind(operand)

    def symbol(self, value: Entry, names: Names) -> Symbol:
        """How other lines refer to a value."""
        if value.role is Role.NUMBER:
            return literal(value.data)
        if value not in self.inlined:
            symbol = Symbol(names[value], value.shape, value.data.dtype, reads=(value,))
            symbol.known = value.data if held(value.data) and value.data.dtype.kind in "iu" else None
            return symbol
        if value in self.silent:
            return self.symbol(value.inputs[0], names).reshaped(value.shape)
        return self._expression(value, names)

    def _expression(self, value: Entry, names: Names) -> Symbol:
        assert value.op is not None
        operands = [self.symbol(operand, names) for operand in value.inputs]
        if is_bookkeeping(value.op, operands[0].shape if operands else (), value.shape):
            return Symbol(f"{value.op.name}({operands[0]})", value.shape, value.data.dtype)
        return written(value.op, operands, value.options, value.shape, value.data.dtype)

    def line(self, value: Entry, names: Names) -> str:
        return names[value] if value.op is None else f"{names[value]} = {self._expression(self.main_op(value), names)}"
