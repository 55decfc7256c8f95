"""Formulas. Run on symbols, an op's own derivative rule builds the formula that it computes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..engine.dtypes import DType
from ..engine.op import Kind, Op, Operand, Options, Shape
from ..engine.primitives import ADD, CAST, CLONE, EXPAND, KEEP, RESHAPE
from ..ops import elementwise as ops
from ..ops.functions import POW, POWER
from ..ops.index import TAKE
from ..ops.products import LINEAR, MATMUL
from ..ops.shape import PERMUTE, SLICE

# How tightly each operator binds, as in Python.
BINDING = {"|": 2, "^": 3, "&": 4, "+": 5, "-": 5, "*": 6, "/": 6, "//": 6, "%": 6, "@": 6, "**": 8}
COMPARISON, PREFIX, ATOM = 1, 7, 9
UNSHOWN_OPTIONS = ("keepdim", "dtype", "backward", "steps", "shape", "ignore_index")


def _operator(op: Op, reflected: bool = False) -> Callable[..., Symbol]:
    return lambda *operands: applied(op, operands[::-1] if reflected else operands, {})


class Symbol(Operand):
    """A formula, and the shape and dtype of what it stands for."""

    __slots__ = ("binding", "dtype", "known", "made", "reads", "shape", "text")
    __array_ufunc__ = None  # so that `array * symbol` comes here

    def __init__(self, text: str, shape: Shape, dtype: DType, binding: int = ATOM, reads: tuple[Any, ...] = ()) -> None:
        self.text, self.shape, self.dtype, self.binding = text, shape, dtype, binding
        self.reads = reads  # the values that the text names
        self.known: Any = None  # its numbers, if it is a constant or holds labels
        self.made: tuple[Op, Sequence[Symbol], Options] | None = None  # the last op in it

    def reshaped(self, shape: Shape) -> Symbol:
        return self if shape == self.shape else Symbol(self.text, shape, self.dtype, self.binding, self.reads)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def mT(self) -> Symbol:
        return applied(PERMUTE, (self,), {"order": _transposition(self.ndim)})

    def _apply(self, op: Op, operands: Sequence[Any], options: Options) -> Symbol:
        return applied(op, operands, options)

    def bound(self, binding: int) -> str:
        """The text, in brackets if it binds less tightly than that."""
        return self.text if self.binding >= binding else f"({self.text})"

    def __repr__(self) -> str:
        return self.text

    __add__, __radd__ = _operator(ADD), _operator(ADD, True)
    __sub__, __rsub__ = _operator(ops.SUB), _operator(ops.SUB, True)
    __mul__, __rmul__ = _operator(ops.MUL), _operator(ops.MUL, True)
    __truediv__, __rtruediv__ = _operator(ops.DIV), _operator(ops.DIV, True)
    __matmul__, __floordiv__, __pow__ = _operator(MATMUL), _operator(ops.FLOOR_DIVIDE), _operator(POW)
    __lt__, __le__, __gt__, __ge__ = _operator(ops.LT), _operator(ops.LE), _operator(ops.GT), _operator(ops.GE)
    __eq__, __ne__ = _operator(ops.EQ), _operator(ops.NE)  # type: ignore[assignment]
    __and__, __or__ = _operator(ops.AND), _operator(ops.OR)
    __neg__, __invert__ = _operator(ops.NEG), _operator(ops.NOT)


def literal(constant: Any) -> Symbol:
    array = np.asarray(constant)
    if array.size != 1 and (not array.size or any(array.strides)):
        symbol = Symbol("constant", array.shape, array.dtype)
    else:
        number = array.flat[0].item()
        text = f"{number:.6g}" if isinstance(number, float) else str(number)
        symbol = Symbol(text, array.shape, array.dtype, PREFIX if text.startswith("-") else ATOM)
    symbol.known = array
    return symbol


def applied(op: Op, operands: Sequence[Any], options: Options) -> Symbol:
    """The symbol for `op(*operands, **options)`, as short as is true for these operands."""
    symbols = [operand if isinstance(operand, Symbol) else literal(operand) for operand in operands]
    first = symbols[0]
    if op is POWER and options["exponent"] in (0, 1):
        return first if options["exponent"] else literal(np.broadcast_to(first.dtype.type(1), first.shape))
    # A guard that holds everywhere, such as "this label is not ignored", only hides the maths.
    if op is KEEP and symbols[1].text == "True":
        return first
    if all(symbol.known is not None for symbol in symbols):
        with np.errstate(all="ignore"):
            known = np.asarray(op.forward(*[symbol.known for symbol in symbols], **options))
        is_guard = op.kind is Kind.ELEMENTWISE and known.dtype.kind == "b" and known.size and known.all()
        if is_guard or (known.size and not any(symbol.reads for symbol in symbols) and (known == known.flat[0]).all()):
            return literal(np.broadcast_to(known.flat[0], known.shape))
    dtype = options.get("dtype") or next((symbol.dtype for symbol in symbols if symbol.dtype.kind == "f"), first.dtype)
    return written(op, symbols, options, _shape_of(op, symbols, options), dtype)


def _shape_of(op: Op, operands: Sequence[Symbol], options: Options) -> Shape:
    shapes = [operand.shape for operand in operands]
    if op.kind is Kind.ELEMENTWISE:
        return np.broadcast_shapes(*shapes)
    if op is MATMUL:
        return (*np.broadcast_shapes(shapes[0][:-2], shapes[1][:-2]), shapes[0][-2], shapes[1][-1])
    if op is RESHAPE or op is EXPAND:
        return tuple(options["shape"])
    if op.update is not None:
        return shapes[0]
    # Ask the forward. Zeros are valid indices, and an identity matrix can be inverted.
    examples = [
        np.broadcast_to(
            np.eye(x.shape[-2], x.shape[-1]) if x.ndim > 1 and x.dtype.kind == "f" else x.dtype.type(0), x.shape
        )
        for x in operands
    ]
    with np.errstate(all="ignore"):
        return tuple(np.shape(op.forward(*examples, **options)))


def _transposition(ndim: int) -> Shape:
    return (*range(ndim - 2), ndim - 1, ndim - 2)


def is_transpose(op: Op | None, options: Options) -> bool:
    return op is PERMUTE and options["order"] == _transposition(len(options["order"]))


def is_bookkeeping(op: Op | None, before: Shape, after: Shape) -> bool:
    """Whether an op leaves the numbers as they are, so that a formula need not mention it."""
    if op is RESHAPE:
        return [size for size in before if size != 1] == [size for size in after if size != 1]
    return op in (CAST, CLONE) or (op is not None and op.checks) or (op is EXPAND and before == after)


def written(op: Op, operands: Sequence[Symbol], options: Options, shape: Shape, dtype: DType) -> Symbol:
    if is_transpose(op, options) and (made := operands[0].made) is not None:
        if is_transpose(made[0], made[2]):
            return made[1][0]
        if made[0] is MATMUL and any(x.made and is_transpose(x.made[0], x.made[2]) for x in made[1]):
            return made[1][1].mT @ made[1][0].mT  # (aᵀ @ b)ᵀ is shorter as bᵀ @ a
    text, binding = _write(op, operands, options, shape)
    symbol = Symbol(text, shape, dtype, binding, tuple([value for operand in operands for value in operand.reads]))
    symbol.made = op, operands, options
    return symbol


def _write(op: Op, operands: Sequence[Symbol], options: Options, shape: Shape) -> tuple[str, int]:
    if not operands:
        return op.name, ATOM
    first, texts = operands[0], [operand.text for operand in operands]
    if is_bookkeeping(op, first.shape, shape) or (op is EXPAND and first.known is not None and not first.reads):
        return first.text, first.binding
    if is_transpose(op, options):
        return first.bound(ATOM) + "ᵀ", ATOM
    if op is SLICE or op is TAKE:
        whole = f"({first})" if first.text.startswith("∂") else first.bound(ATOM)
        return f"{whole}[{_key(options['key']) if op is SLICE else ', '.join(texts[1:])}]", ATOM
    if op is LINEAR:
        product = first.reshaped((1, first.shape[-1])) @ operands[1].mT
        total = product + operands[2] if len(operands) > 2 else product
        return total.text, total.binding
    if op.formula is not None:
        return _fill(op.formula, operands, options)
    if op.opaque:
        texts = texts[1:]
    if len(texts) > 6:
        texts = [*texts[:2], "…", texts[-1]]
    return f"{op.name}({', '.join([*texts, *_options(options, first.ndim)])})", ATOM


def _fill(formula: str, operands: Sequence[Symbol], options: Options) -> tuple[str, int]:
    """Fill in an op's `formula`, with only the brackets that it needs."""
    if formula.endswith(")"):
        return formula.format(*[operand.text for operand in operands], **options), ATOM
    if not formula.startswith("{"):
        return formula.format(operands[0].bound(PREFIX + 1)), PREFIX
    sign = formula.split()[1]
    binding = BINDING.get(sign, COMPARISON)
    left = operands[0].bound(binding + (sign == "**" or binding == COMPARISON))
    right = [operand.bound(PREFIX if sign == "**" else binding + 1) for operand in operands[1:]]
    return formula.format(left, *right, **{name: literal(value) for name, value in options.items()}), binding


def _key(key: Sequence[Any]) -> str:
    def part(item: Any) -> str:
        if isinstance(item, slice):
            ends = ["" if end is None else str(end) for end in (item.start, item.stop, item.step)]
            return ":".join(ends if ends[2] else ends[:2])
        return "..." if item is ... else str(item)

    return ", ".join(map(part, key[:-1] if len(key) > 1 and key[-1] is ... else key))


def _options(options: Options, ndim: int) -> list[str]:
    shown = []
    for name, value in options.items():
        if name == "dims":
            dims = tuple(sorted(dim % ndim for dim in value))
            shown += [] if len(dims) == ndim else [f"dim={dims[0] if len(dims) == 1 else dims}"]
        elif name == "dim":
            shown.append(f"dim={value % ndim}")
        elif name == "steps" and len(value) == 1 and value[0][0] is SLICE:
            shown.append(f"at=[{_key(value[0][1]['key'])}]")
        elif name == "key":
            shown.append(f"at=[{_key(value)}]")
        elif name == "order" or (name == "shape" and len(options) == 1):
            shown.append(str(value))
        elif name not in UNSHOWN_OPTIONS:
            shown.append(f"{name}={value}")
    return shown


def derivative(op: Op, position: int, grad: Symbol, out: Symbol, args: Sequence[Symbol], options: Options) -> Symbol:
    """The gradient that `op` sends to one input, before any sum over broadcast axes."""
    if op.opaque:  # a user's Function, whose backward is Python that takes only tensors
        return Symbol(f"{op.name}.backward({grad})", args[position].shape, args[position].dtype)
    rule = op.joint_rule or op.rules[position]
    assert rule is not None
    result: Any = rule(grad, out, *args, **options)
    return result[position] if op.joint_rule else result  # type: ignore[no-any-return]
