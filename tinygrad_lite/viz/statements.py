"""A trace as lines of a program: `h = relu(z)`. Transposes and bookkeeping are written into the line that uses them."""

from __future__ import annotations

from collections.abc import Iterator

from .formulas import Symbol, is_bookkeeping, is_transpose, literal, written
from .names import Names
from .trace import Role, Trace, Value, users_of

LONGEST_INLINE = 4


def _is_minor(value: Value) -> bool:
    return bool(value.inputs) and (
        is_bookkeeping(value.op, value.inputs[0].shape, value.shape) or is_transpose(value.op, value.options)
    )


class Statements:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.users = users = users_of(trace.values)
        self.inlined: dict[Value, int] = {}  # and how many inlined ops lie behind each
        self.heads: list[Value] = []  # the values that get a line of their own
        for value in trace.values:
            if value.role is Role.NUMBER:
                continue
            if value.op is not None and not value.name and len(users[value]) == 1:
                user = users[value][0][0]
                behind = 1 + max([self.inlined.get(operand, 0) for operand in value.inputs], default=0)
                # In `y = matmul(W, x)` with a vector x, the product is unnamed and a reshape of it is y.
                tail = _is_minor(user) and not is_transpose(user.op, user.options) and self._stays(user)
                if behind <= LONGEST_INLINE and (tail or (_is_minor(value) and not self._ends_call(value))):
                    self.inlined[value] = behind
                    continue
            self.heads.append(value)

    def _stays(self, value: Value) -> bool:
        """Whether a minor op gets a line: it has a name, or several users, or ends a library call."""
        users = self.users[value]
        return bool(value.name) or len(users) != 1 or self._ends_call(value)

    def _ends_call(self, value: Value) -> bool:
        source, user = value.inputs[0], self.users[value][0][0]
        return source.op is not None and bool(value.path) and source.path == value.path != user.path

    def is_tail(self, value: Value) -> bool:
        """Whether this is bookkeeping on an op that is written on the same line."""
        return _is_minor(value) and not is_transpose(value.op, value.options) and value.inputs[0] in self.inlined

    def head_for(self, value: Value) -> Value:
        """The value on whose line this one is written."""
        while value in self.inlined or value.role is Role.NUMBER:
            value = self.users[value][0][0]
        return value

    def operands(self, value: Value) -> Iterator[Value]:
        """The heads that a value's line mentions."""
        for operand in value.inputs:
            if operand in self.inlined:
                yield from self.operands(operand)
            elif operand.role is not Role.NUMBER:
                yield operand

    def symbol(self, value: Value, names: Names) -> Symbol:
        """How other lines refer to a value."""
        if value.role is Role.NUMBER:
            return literal(value.data)
        if value in self.inlined:
            return self.expression(value, names)
        return Symbol(names[value], value.shape, value.data.dtype, reads=(value,))

    def expression(self, value: Value, names: Names) -> Symbol:
        assert value.op is not None
        operands = [self.symbol(operand, names) for operand in value.inputs]
        return written(value.op, operands, value.options, value.shape, value.data.dtype)

    def line(self, value: Value, names: Names) -> str:
        return names[value] if value.op is None else f"{names[value]} = {self.expression(value, names)}"
