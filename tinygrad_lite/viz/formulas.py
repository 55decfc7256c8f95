"""Formulas. Run on symbols, an op's own derivative rule builds the formula that it computes.

A formula is a graph of ops, and the rewrites here keep its value and its shape. `notation.py` writes it down.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from ..engine.dtypes import DType
from ..engine.graph import Array
from ..engine.op import Kind, Op, Operand, Options, Shape
from ..engine.primitives import ADD, CLONE, EXPAND, KEEP, RESHAPE, SUM
from ..ops import elementwise as ops
from ..ops.functions import POW, POWER
from ..ops.products import LINEAR, MATMUL
from ..ops.reduce import MEAN
from ..ops.shape import PERMUTE
from ..recording.revisions import Stored, rebuilt

# Products that the engine does as a matmul between reshapes, and that a formula writes in one piece.
VECTOR_PRODUCT = Op("matmul", np.matmul, formula="{0} @ {1}")
OUTER = Op("outer", np.outer)


class Made(NamedTuple):
    op: Op
    operands: Sequence[Symbol]
    options: Options


def reduces(op: Op) -> bool:
    """Whether an op has the options `dims` and `keepdim`."""
    return op in (SUM, MEAN) or op.kind is Kind.REDUCTION


def _operator(op: Op, reflected: bool = False) -> Callable[..., Symbol]:
    return lambda *operands: applied(op, operands[::-1] if reflected else operands, {})


class Symbol(Operand):
    """A name, a constant or an op on other symbols, with the shape and dtype of what it stands for."""

    __slots__ = ("dtype", "known", "label", "made", "name", "shape", "stored")
    __array_ufunc__ = None  # so that `array * symbol` comes here

    def __init__(self, name: str, shape: Shape, dtype: DType, stored: Stored = None) -> None:
        self.name, self.shape, self.dtype = name, shape, dtype
        self.stored = stored  # the numbers behind it, if a trace has them
        self.known: Any = None  # its numbers, if the formula may depend on them: a constant's, or class labels
        self.made: Made | None = None
        self.label = ""  # if set, it gets a line of its own

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def mT(self) -> Symbol:
        return applied(PERMUTE, (self,), {"order": _transposition(self.ndim)})

    @property
    def operands(self) -> Sequence[Symbol]:
        return self.made.operands if self.made else ()

    @property
    def is_constant(self) -> bool:
        return self.made is None and not self.name

    @property
    def text(self) -> str:
        """The whole formula in one line."""
        from .notation import in_one_line

        return in_one_line(self)

    def bound(self) -> str:
        """The text, in brackets unless an index can follow it as it is."""
        from .notation import in_one_line

        return in_one_line(self, bracketed=True)

    def made_by(self, op: Op) -> Made | None:
        """How it was made, if `op` made it and a rewrite may look inside."""
        return self.made if self.made is not None and self.made.op is op and not self.label else None

    def _apply(self, op: Op, operands: Sequence[Any], options: Options) -> Symbol:
        return applied(op, operands, options)

    def _named(self, name: str) -> Symbol:
        if self.made is not None and not self.label:
            self.label = name
        return self

    def __repr__(self) -> str:
        return self.text

    __add__, __radd__ = _operator(ADD), _operator(ADD, True)
    __sub__, __rsub__ = _operator(ops.SUB), _operator(ops.SUB, True)
    __mul__, __rmul__ = _operator(ops.MUL), _operator(ops.MUL, True)
    __truediv__, __rtruediv__ = _operator(ops.DIV), _operator(ops.DIV, True)
    __matmul__, __floordiv__, __pow__ = _operator(MATMUL), _operator(ops.FLOOR_DIVIDE), _operator(POW)
    __mod__, __rmatmul__ = _operator(ops.REMAINDER), _operator(MATMUL, True)
    __lt__, __le__, __gt__, __ge__ = _operator(ops.LT), _operator(ops.LE), _operator(ops.GT), _operator(ops.GE)
    __eq__, __ne__ = _operator(ops.EQ), _operator(ops.NE)  # type: ignore[assignment]
    __and__, __or__ = _operator(ops.AND), _operator(ops.OR)
    __neg__, __invert__ = _operator(ops.NEG), _operator(ops.NOT)


def literal(constant: Any) -> Symbol:
    array = np.asarray(constant)
    symbol = Symbol("", array.shape, array.dtype)
    symbol.known = array
    return symbol


def parts_of(symbol: Symbol, stop: Callable[[Symbol], bool] = lambda part: False) -> Iterator[Symbol]:
    """Each symbol of a formula once, after its operands. Those of a part for which `stop` holds are left out."""
    seen: set[int] = set()
    waiting = [(symbol, False)]
    while waiting:
        part, ready = waiting.pop()
        if ready:
            yield part
        elif id(part) not in seen:
            seen.add(id(part))
            waiting.append((part, True))
            waiting += [] if stop(part) else [(operand, False) for operand in reversed(part.operands)]


def computed(symbol: Symbol, values: dict[int, Array] | None = None) -> Array | None:
    """The numbers that a formula stands for, or None if the trace no longer has all that it reads.

    `values` keeps those of its parts, by their ids, for the next formula that shares some.
    """
    known = {} if values is None else values
    for part in parts_of(symbol, stop=lambda part: part.stored is not None or id(part) in known):
        if id(part) in known:
            continue
        if part.stored is not None or part.made is None:
            value = part.known if part.is_constant else rebuilt(part.stored)
            if not isinstance(value, np.ndarray | np.generic):
                return None
        else:
            with np.errstate(all="ignore"):
                value = part.made.op.forward(*[known[id(x)] for x in part.made.operands], **part.made.options)
        known[id(part)] = value
    return known[id(symbol)]


def derivatives(
    op: Op, positions: Sequence[int], grad: Symbol, out: Symbol, args: Sequence[Symbol], options: Options
) -> list[Symbol]:
    """The gradients that `op` sends to some of its inputs, before any sum over broadcast axes."""
    if op.opaque:  # a user's Function, whose backward is Python that takes only tensors
        sent = Op(f"{op.name}.backward", lambda grad: None)
        return [_new(sent, (grad,), {}, args[position].shape, args[position].dtype) for position in positions]
    if op.joint_rule:
        results = op.joint_rule(grad, out, *args, **options)
        return [results[position] for position in positions]
    return [op.rules[position](grad, out, *args, **options) for position in positions]  # type: ignore[misc]


_PLAINLY = ContextVar("plainly", default=False)


@contextmanager
def plainly() -> Iterator[None]:
    """Within this, a formula has just the ops that were applied, so that the engine can run it."""
    token = _PLAINLY.set(True)
    try:
        yield
    finally:
        _PLAINLY.reset(token)


def applied(op: Op, operands: Sequence[Any], options: Options) -> Symbol:
    """The symbol for `op(*operands, **options)`, as short as is true for these operands."""
    floats = [x.dtype for x in operands if isinstance(x, Symbol) and x.dtype.kind == "f"]
    symbols = [
        x if isinstance(x, Symbol) else literal(floats[0].type(x) if floats and type(x) in (int, float) else x)
        for x in operands
    ]
    first = symbols[0]
    if op is POWER and options["exponent"] in (0, 1):
        return first if options["exponent"] else literal(np.broadcast_to(first.dtype.type(1), first.shape))
    if all(symbol.known is not None for symbol in symbols):
        with np.errstate(all="ignore"):
            known = np.asarray(op.forward(*[symbol.known for symbol in symbols], **options))
        is_guard = op.kind is Kind.ELEMENTWISE and known.dtype.kind == "b" and known.size and known.all()
        constants = all(symbol.is_constant for symbol in symbols)
        if is_guard or (constants and (single := number_in(known)) is not None and single == single):
            return literal(np.broadcast_to(known.flat[0], known.shape))
    shape, dtype = _result_of(op, symbols, options)
    if _PLAINLY.get():
        return _new(op, symbols, options, shape, dtype)
    # A guard that holds everywhere, such as "this label is not ignored", only hides the maths.
    if op is KEEP and symbols[1].is_constant and symbols[1].known.all() and first.shape == shape:
        return first
    return written(op, symbols, options, shape, dtype)


def number_in(array: Array) -> float | None:
    """The one number that fills an array, if one does."""
    if array.size and (array.size == 1 or not any(array.strides) or (array == array.flat[0]).all()):
        return array.flat[0].item()  # type: ignore[no-any-return]
    return None


def _result_of(op: Op, operands: Sequence[Symbol], options: Options) -> tuple[Shape, DType]:
    first, shapes = operands[0], [operand.shape for operand in operands]
    if op is MATMUL:
        return (*np.broadcast_shapes(shapes[0][:-2], shapes[1][:-2]), shapes[0][-2], shapes[1][-1]), first.dtype
    if op is RESHAPE or op is EXPAND:
        return tuple(options["shape"]), first.dtype
    if op.update is not None or op.checks or op.kind is Kind.ROWWISE:
        return first.shape, first.dtype
    elementwise = op.kind is Kind.ELEMENTWISE
    kinds = tuple([((1,) if elementwise else x.shape, x.dtype) for x in operands])
    shape, dtype = _ask_the_forward(op, kinds, _Settings(options))
    return np.broadcast_shapes(*shapes) if elementwise else shape, dtype


class _Settings(dict[str, Any]):
    """Options as the key of a cache."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(repr(self))

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)


@functools.lru_cache(maxsize=1024)
def _ask_the_forward(op: Op, kinds: tuple[tuple[Shape, DType], ...], options: _Settings) -> tuple[Shape, DType]:
    def example(shape: Shape, dtype: DType) -> Array:
        """Zeros are valid indices, and an identity matrix can be inverted."""
        square = len(shape) > 1 and shape[-1] == shape[-2] and dtype.kind == "f"
        return np.broadcast_to(np.eye(shape[-1], dtype=dtype) if square else dtype.type(0), shape)

    with np.errstate(all="ignore"):
        result = np.asarray(op.forward(*[example(*kind) for kind in kinds], **options))
    return result.shape, result.dtype


def _transposition(ndim: int) -> Shape:
    return (*range(ndim - 2), ndim - 1, ndim - 2)


def is_transpose(op: Op | None, options: Options) -> bool:
    return op is PERMUTE and options["order"] == _transposition(len(options["order"]))


def without_ones(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


def _new(op: Op, operands: Sequence[Symbol], options: Options, shape: Shape, dtype: DType) -> Symbol:
    symbol = Symbol("", shape, dtype)
    symbol.made = Made(op, operands, options)
    return symbol


def written(op: Op, operands: Sequence[Symbol], options: Options, shape: Shape, dtype: DType) -> Symbol:
    """The symbol for an op whose result's shape and dtype are known."""
    if not operands:
        return _new(op, operands, options, shape, dtype)
    first, shorter = operands[0], None
    in_order = op is PERMUTE and options["order"] == tuple(range(len(shape)))
    if op is CLONE or op.checks or in_order or (op in (RESHAPE, EXPAND) and first.shape == shape):
        return first
    if op is RESHAPE:
        shorter = _shorter_reshape(first, shape)
    elif is_transpose(op, options):
        shorter = _shorter_transpose(first)
    elif op is MATMUL and (column := _vector_in(first, -1)) is not None:
        row = _vector_in(operands[1], 0)
        shorter = None if row is None else _new(OUTER, (column, row), {}, shape, dtype)
    elif op is SUM and (inner := first.made_by(SUM)) is not None:
        shorter = _one_sum(inner, options["dims"], shape)
    elif op is LINEAR:
        product = _new(VECTOR_PRODUCT, (first, operands[1].mT), {}, shape, dtype)
        shorter = _new(ADD, (product, operands[2]), {}, shape, dtype) if len(operands) > 2 else product
    elif op.kind is Kind.ELEMENTWISE and len(operands) > 1 and not op.opaque:
        operands = _left_to_broadcasting(list(operands), shape)
    return _new(op, operands, options, shape, dtype) if shorter is None else shorter


def _reshaped(x: Symbol, shape: Shape) -> Symbol:
    return applied(RESHAPE, (x,), {"shape": shape})


def _vector_in(matrix: Symbol, one: int) -> Symbol | None:
    """The vector that was made into this row (`one` is 0) or column (-1)."""
    made = matrix.made_by(RESHAPE)
    fits = made is not None and made.operands[0].ndim == 1 and matrix.ndim == 2 and matrix.shape[one] == 1
    return made.operands[0] if made and fits else None


def _shorter_reshape(x: Symbol, shape: Shape) -> Symbol | None:
    if x.made is None or x.label:
        return None
    op, operands, options = x.made
    if op is RESHAPE:
        return _reshaped(operands[0], shape)
    if reduces(op):
        before = operands[0].shape
        dims = [dim % len(before) for dim in options["dims"]]
        kept = tuple([1 if dim in dims else size for dim, size in enumerate(before)])
        dropped = tuple([size for dim, size in enumerate(before) if dim not in dims])
        if shape in (kept, dropped):
            return _new(op, operands, options | {"keepdim": shape == kept}, shape, x.dtype)
    if op is MATMUL:
        left, right = operands
        if shape == x.shape[:-1] and (vector := _vector_in(right, -1)) is not None:
            return _new(VECTOR_PRODUCT, (left, vector), {}, shape, x.dtype)
        if shape == (*x.shape[:-2], x.shape[-1]) and (vector := _vector_in(left, 0)) is not None:
            return _new(VECTOR_PRODUCT, (vector, right), {}, shape, x.dtype)
        rows = left.made_by(RESHAPE)  # all the leading dimensions as one, and back
        if rows and x.ndim == 2 and rows.operands[0].shape == (*shape[:-1], left.shape[-1]):
            return _new(VECTOR_PRODUCT, (rows.operands[0], right), {}, shape, x.dtype)
    return None


def _one_sum(inner: Made, dims: Shape, shape: Shape) -> Symbol | None:
    """A sum over the leading dimensions and then over others, as undoing broadcasting takes, in one go."""
    (x,), leading = inner.operands, inner.options["dims"]
    if inner.options["keepdim"] or sorted(leading) != list(range(-x.ndim, len(leading) - x.ndim)):
        return None
    return _reshaped(applied(SUM, (x,), {"dims": (*leading, *dims), "keepdim": False}), shape)


def _transposed_from(x: Symbol) -> Symbol | None:
    made = x.made_by(PERMUTE)
    return made.operands[0] if made and is_transpose(made.op, made.options) else None


def _shorter_transpose(x: Symbol) -> Symbol | None:
    if (original := _transposed_from(x)) is not None:
        return original
    if _vector_in(x, 0) is not None or _vector_in(x, -1) is not None:
        return _reshaped(x, x.shape[::-1])
    if made := x.made_by(OUTER):
        return _new(OUTER, made.operands[::-1], {}, x.shape[::-1], x.dtype)
    if (made := x.made_by(MATMUL)) and any(_transposed_from(operand) is not None for operand in made.operands):
        return made.operands[1].mT @ made.operands[0].mT  # (aᵀ @ b)ᵀ is shorter as bᵀ @ a
    return None


def _left_to_broadcasting(operands: list[Symbol], shape: Shape) -> list[Symbol]:
    """Without the expansions and leading 1s that broadcasting supplies anyway."""
    for position in range(len(operands)):
        while (plainer := _unbroadcast(operands[position])) is not None:
            trial = [*operands[:position], plainer, *operands[position + 1 :]]
            if np.broadcast_shapes(*[operand.shape for operand in trial]) != shape:
                break
            operands = trial
    return operands


def _unbroadcast(x: Symbol) -> Symbol | None:
    if x.is_constant:
        return literal(x.known.flat[0]) if x.shape and number_in(x.known) is not None else None
    if made := x.made_by(EXPAND):
        return made.operands[0]
    if (made := x.made_by(RESHAPE)) and x.shape[0:1] == (1,):
        return _reshaped(made.operands[0], x.shape[1:]) if made.operands[0].ndim < x.ndim else None
    return None
