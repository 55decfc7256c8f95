"""A trace as the lines of a program, such as `h = relu(z)`.

Each op is on exactly one line. A call of one of the library's functions is one line, whatever ops it runs, and a
transpose or a cast is written into the line that uses it.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..engine.primitives import CAST, CLONE, EXPAND, RESHAPE
from ..ops.products import LINEAR, MATMUL, matmul
from ..ops.shape import PERMUTE, SLICE
from ..ops.subscript import getitem, setitem
from ..recording.calls import Keywords
from ..recording.names import IN_A_CONTAINER, IN_THE_LIBRARY
from ..recording.trace import BACKWARD, Entry, EntryRole, Group, Trace, held
from .formulas import Symbol, applied, is_transpose, literal, without_ones, written
from .notation import call, constant, defaults_of, is_default, subscript, text_of, tree_of

MOST_OPS = 32  # on one line, apart from those that only rearrange
LONGEST_INLINE = 6
LONGEST_LIST = 4
FEW = 32  # ops; with more, a reshape or an index that has no name is written into the line that uses it

NameOf = Mapping[Entry, str]


@dataclass(eq=False, slots=True)
class Statement:
    ops: list[Entry]  # oldest first
    path: tuple[Group, ...]  # the calls that it is inside
    call: Group | None = None  # the call that it is
    operands: list[Entry] = field(default_factory=list)  # the sources and the other lines' results that it reads
    inlined: list[Statement] = field(default_factory=list)  # what was written into it; `ops` has their ops too

    @property
    def head(self) -> Entry:
        """Its result."""
        return self.ops[-1]

    @property
    def own_ops(self) -> list[Entry]:
        return self.ops[sum(len(inner.ops) for inner in self.inlined) :] if self.call else self.ops

    @property
    def main_ops(self) -> list[Entry]:
        return [value for value in self.own_ops if not rearranges(value)] or self.ops[-1:]

    @property
    def is_plain(self) -> bool:
        """Whether it reads best as the formula of its op, `x @ wᵀ + b`, and not as a call."""
        if self.call is None:
            return True
        main, *others = self.main_ops
        assert main.op is not None
        if not self.call.arguments:
            return len(others) < LONGEST_LIST
        if not self._is_what_the_call_gave():
            return True
        if others or (main.op is MATMUL and self.call.function not in (None, matmul) and len(self.own_ops) > 1):
            return False  # dot(a, b), and not the reshapes around its product
        short = main.op.formula or main.op in (LINEAR, SLICE, CAST) or is_transpose(main.op, main.options)
        return bool(short) or not self.call.library

    def _is_what_the_call_gave(self) -> bool:
        """It is not after a write through a view, which changes the tensor behind the view."""
        assert self.call is not None
        if self.call.function is setitem:
            return self.head.inputs[0] is self.call.passed[0] and self.head.op is not None and bool(self.head.op.update)
        return self.head in self.call.results


def rearranges(value: Entry) -> bool:
    """Whether an op gives the numbers that it got."""
    return value.op is not None and (value.op in (RESHAPE, PERMUTE, EXPAND, CAST, CLONE) or value.op.checks)


def _is_bookkeeping(value: Entry) -> bool:
    if value.op in (RESHAPE, EXPAND):
        return without_ones(value.shape) == without_ones(value.inputs[0].shape)
    return rearranges(value) and value.op is not PERMUTE


def is_named_by_user(value: Entry) -> bool:
    return value.name_rank < IN_THE_LIBRARY or value.name_rank == IN_A_CONTAINER


def _place(value: Entry) -> tuple[Group, ...]:
    return value.path[:-1] if value.path and value.path[-1].library else value.path


def statements_of(trace: Trace, open_library: bool = False) -> list[Statement]:
    """With `open_library`, the ops inside the library's functions get lines of their own."""
    ops = [value for value in trace.values if value.op is not None]
    readers: dict[Entry, list[Entry | None]] = {value: [None] for value in trace.results}
    for value in ops:
        for operand in (*value.inputs, *value.after):
            readers.setdefault(operand, []).append(value)
    lines = _whole_calls(ops, readers, 1 if open_library else MOST_OPS)
    for value in ops:
        lines.setdefault(value, Statement([value], value.path))
    statements = [lines[value] for value in ops if lines[value].head is value]
    absorbed = set()
    for statement in statements:
        for operand in [operand for value in statement.ops for operand in value.inputs]:
            other = lines.get(operand, statement)
            if other is not statement and len(readers[operand]) == 1 and _fits_into(other, statement, len(ops) > FEW):
                statement.ops = other.ops + statement.ops
                statement.inlined.append(other)
                absorbed.add(other)
    statements = [statement for statement in statements if statement not in absorbed]
    for statement in statements:
        own = set(statement.ops)
        read = [operand for value in statement.ops for operand in (*value.inputs, *value.after)]
        statement.operands = [x for x in dict.fromkeys(read) if x not in own and x.role is not EntryRole.NUMBER]
    return statements


def _whole_calls(ops: list[Entry], readers: dict[Entry, list[Entry | None]], most: int) -> dict[Entry, Statement]:
    """A line for each call of a function or a layer of ours that has one result, and no calls within it."""
    members: dict[Group, list[Entry]] = {}
    for value in ops:
        if value.is_in_our_call:
            members.setdefault(value.path[-1], []).append(value)
    outer = {group for path in {value.path for value in ops} for group in path[:-1]}
    lines: dict[Entry, Statement] = {}
    for group, values in members.items():
        inside = set(values)
        statement = Statement(values, _place(values[0]), group)
        private = all(inside.issuperset(readers.get(value, ())) for value in values[:-1])
        short = len(statement.main_ops) <= most and len(values) <= 2 * MOST_OPS
        if private and short and group not in outer and not group.returns_several:
            lines |= dict.fromkeys(values, statement)
    return lines


def _fits_into(earlier: Statement, later: Statement, crowded: bool) -> bool:
    """Whether a line that only `later` reads is better written as a part of it. No op moves to another module."""
    value = earlier.head
    if is_named_by_user(value) or len(earlier.ops) > LONGEST_INLINE or later.head.role is EntryRole.EVENT:
        return False
    if earlier.path != later.path:
        return False
    picks = earlier.call is not None and earlier.call.function is getitem or value.op is SLICE
    if crowded and value.line == later.head.line and (picks or all(map(rearranges, earlier.ops))):
        return len(later.head.inputs) <= LONGEST_LIST
    if all(map(rearranges, earlier.ops)):
        ours = earlier.call is None and value.is_in_our_call
        return ours or all(_is_bookkeeping(each) or is_transpose(each.op, each.options) for each in earlier.ops)
    # The line of `y = W @ x` shows the product, and not the reshape that ends it.
    return later.call is None and earlier.call is None and later.head.op is RESHAPE and value.op is MATMUL


def name_symbol(value: Entry, names: NameOf) -> Symbol:
    if value.role is EntryRole.NUMBER:
        return literal(value.data)
    symbol = Symbol(names[value], value.shape, value.dtype, value.stored)
    symbol.known = value.data if held(value.stored) and value.dtype.kind in "iu" else None
    return symbol


def symbols_of(statement: Statement, names: NameOf) -> dict[Entry, Symbol]:
    """The formula of each op on a line, and the name of all that they read."""
    symbols: dict[Entry, Symbol] = {}
    for value in statement.ops:
        assert value.op is not None
        for operand in value.inputs:
            if operand not in symbols:
                symbols[operand] = name_symbol(operand, names)
        operands = [symbols[operand] for operand in value.inputs]
        symbols[value] = symbol = written(value.op, operands, value.options, value.shape, value.dtype)
        if symbol.stored is None and held(value.stored) and symbol.shape == value.shape:
            symbol.stored = value.stored
        if value.name and value is not statement.head:
            symbol._named(value.name)
    return symbols


def backward_symbols(statement: Statement, names: NameOf) -> dict[Entry, Symbol]:
    """The same for the backward pass, in which the line's result has its name."""
    symbols, value = symbols_of(statement, names), statement.head
    symbols[value] = name_symbol(value, names)
    while value.op is RESHAPE and value.inputs[0] in statement.ops and not rearranges(value.inputs[0]):
        symbols[value.inputs[0]] = applied(RESHAPE, (symbols[value],), {"shape": value.inputs[0].shape})
        value = value.inputs[0]
    return symbols


def right_side(statement: Statement, names: NameOf, brief: bool = False) -> ast.expr:
    """With `brief`, a long list of tensors shows only its ends."""
    head, symbols = statement.head, symbols_of(statement, names)
    calls = [inner for inner in statement.inlined if not inner.is_plain]
    given = {id(symbols[inner.head]): right_side(inner, names, brief) for inner in calls}
    if statement.is_plain:
        tree = tree_of(symbols[head], given)
        if head.op is CAST and head.inputs[0].dtype.kind == "f" == head.dtype.kind:  # which a formula leaves out
            return call(ast.Attribute(tree, "to"), constant(head.dtype))
        if head.op is CLONE:
            return call("clone", tree)
        for part in ast.walk(tree) if brief and len(head.inputs) > LONGEST_LIST else ():
            if isinstance(part, ast.List):
                part.elts = shortened(part.elts)
        return tree
    assert statement.call is not None
    inlined = {value: tree_of(symbols[value], given) for value in statement.call.passed if value in statement.ops}
    return call_tree(statement.call, statement.operands, names, inlined, brief)


def line_of(statement: Statement, names: NameOf, brief: bool = False) -> str:
    head = statement.head
    if head.op is BACKWARD:
        return f"{', '.join(names[loss] for loss in head.after)}.backward()"
    if head.role is EntryRole.EVENT:
        return f"{head.name or type(head.options['optimizer']).__name__}.step()"
    return f"{names[head]} = {text_of(right_side(statement, names, brief))}"


def shortened(trees: list[ast.expr], most: int = LONGEST_LIST) -> list[ast.expr]:
    return trees if len(trees) <= most else [trees[0], ast.Name("…"), trees[-1]]


def call_tree(
    group: Group, operands: list[Entry], names: NameOf, trees: Mapping[Entry, ast.expr], brief: bool = True
) -> ast.expr:
    """A call as it was made. One of ours shows the settings that are not its defaults, and any other only tensors."""
    argument = functools.partial(_argument, names=names, trees=trees, brief=brief)
    if not group.arguments:  # from a tensor's graph, which does not know the order of the arguments
        read = shortened([argument(value) for value in operands], 2 * LONGEST_LIST)
        return call(group.title, *([ast.Set(read)] if len(read) > 1 and group.module is not None else read))
    if group.function in (getitem, setitem):
        whole, key, *written = group.arguments.values()
        parts = [x if isinstance(x, slice) else argument(x) for x in (key if isinstance(key, tuple) else [key])]
        if not written:
            return subscript(argument(whole), parts)
        return call(ast.Attribute(subscript(ast.Attribute(argument(whole), "at"), parts), "set"), argument(written[0]))
    defaults = defaults_of(group.function) if group.function else {}
    positional: list[Any] = []
    keywords: dict[str, Any] = {}
    in_order = True  # once an argument is left out, the later ones need their names
    arguments = group.arguments
    if signature := getattr(group.function, "__signature__", None):  # its code has only *args and **kwargs
        arguments = signature.bind(*arguments["*args"], **dict(arguments["**kwargs"])).arguments
    for name, thing in arguments.items():
        if name.startswith("**"):
            keywords |= dict(thing) if isinstance(thing, Keywords) else {}
        elif name.startswith("*"):
            positional += thing if isinstance(thing, tuple) else [thing]
            in_order = False
        elif is_default(defaults, name, thing) or name == "inplace":
            in_order = False
        elif not group.library or (in_order and (name not in defaults or isinstance(thing, Entry))):
            positional.append(thing)
        else:
            keywords[name], in_order = thing, False
    if not group.library:
        positional = [thing for thing in positional if _holds_tensors(thing)]
        keywords = {name: thing for name, thing in keywords.items() if _holds_tensors(thing)}
    named = [ast.keyword(str(name), argument(thing)) for name, thing in keywords.items()]
    given = list(map(argument, positional))
    function = ast.Attribute(given.pop(0), group.title) if group.is_method else ast.Name(group.title)
    return ast.Call(function, given, named)


def _argument(thing: Any, names: NameOf, trees: Mapping[Entry, ast.expr], brief: bool) -> ast.expr:
    if isinstance(thing, Entry):
        return trees.get(thing) or tree_of(name_symbol(thing, names))
    if isinstance(thing, Keywords):
        return ast.Dict([constant(key) for key, _ in thing], [_argument(x, names, trees, brief) for _, x in thing])
    if isinstance(thing, list | tuple):
        items = [_argument(item, names, trees, brief) for item in thing]
        items = shortened(items) if brief and _holds_tensors(thing) else items
        return ast.List(items) if isinstance(thing, list) else ast.Tuple(items)
    return constant(thing)


def _holds_tensors(thing: Any) -> bool:
    return isinstance(thing, Entry) or (isinstance(thing, list | tuple) and any(map(_holds_tensors, thing)))
