"""Writing a formula down, as Python that gives its numbers when typed in.

It becomes a syntax tree first, so the brackets are Python's own, and `latex.py` can typeset the same tree.
Beyond Python there are only `ᵀ`, which swaps the last two dimensions, and names such as `∂L/∂x`.
"""

from __future__ import annotations

import ast
import copy
import functools
import inspect
import math
from collections import Counter
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..engine.op import Kind, Op, Options, Shape
from ..engine.primitives import ASSIGN, CAST, EXPAND, KEEP, RESHAPE, SUM
from ..engine.tensor import Tensor
from ..nn.classification import ONE_HOT
from ..ops.elementwise import DIV, MUL
from ..ops.index import ADD_AT, PUT, TAKE
from ..ops.scan import CUMPROD, CUMSUM, PROD
from ..ops.shape import ADD_SLICE, CAT, DIAGONAL, PERMUTE, SLICE
from .formulas import Symbol, is_transpose, number_in, parts_of, reduces, without_ones

SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
REPEATABLE, LONGEST = 4, 24  # in symbols: a part that is written twice, and any part, before it gets its own line


class Equation(NamedTuple):
    name: str
    tree: ast.expr
    symbol: Symbol

    def __str__(self) -> str:
        return f"{self.name} = {text_of(self.tree)}"


def text_of(tree: ast.expr) -> str:
    return ast.unparse(tree).replace(".ᵀ", "ᵀ")


def in_one_line(symbol: Symbol, bracketed: bool = False) -> str:
    """For a message. A long part is only its label, or `…`."""
    tree = spelt_out(symbol, (), lines_for_all=False)[1]
    return text_of(subscript(tree, [ast.Name("")]))[:-2] if bracketed else text_of(tree)


def tree_of(symbol: Symbol, given: dict[int, ast.expr] | None = None) -> ast.expr:
    """`given` has the trees for some of its parts, by their ids."""
    trees = dict(given or {})
    for part in parts_of(symbol, stop=lambda part: id(part) in trees):
        trees[id(part)] = trees.get(id(part)) or _tree(part, lambda operand: trees[id(operand)])
    return trees[id(symbol)]


def spelt_out(symbol: Symbol, taken: Container[str], lines_for_all: bool = True) -> tuple[list[Equation], ast.expr]:
    """A formula, after a line for each part that has a label, is used twice or is too long."""
    parts = list(parts_of(symbol))
    uses = Counter(id(operand) for part in parts for operand in part.operands)
    labels, counts = Counter(part.label for part in parts), Counter[str]()
    trees: dict[int, ast.expr] = {}
    lengths: dict[int, int] = {}
    lines: dict[str, Equation] = {}  # by the text on the right
    for part in parts:
        tree = _tree(part, lambda operand: trees[id(operand)])
        length = 1 + sum(lengths[id(operand)] for operand in part.operands)
        wanted = lines_for_all and (part.label or (uses[id(part)] > 1 and length > REPEATABLE))
        if (wanted or length > LONGEST) and part is not symbol and not isinstance(tree, ast.Name):
            if (text := text_of(tree)) not in lines:
                stem = part.label or "τ"
                counts[stem] += 1
                name = stem + str(counts[stem]).translate(SUBSCRIPTS) * (labels[part.label] > 1)
                while name in taken:
                    name += "′"
                lines[text] = Equation(name, tree, part)
            tree, length = ast.Name(lines[text].name if lines_for_all else part.label or "…"), 1
        trees[id(part)], lengths[id(part)] = tree, length
    names = {line.name for line in lines.values()}
    for tree in (*[line.tree for line in lines.values()], trees[id(symbol)]):
        _use_methods(tree, lambda name: name in taken or name in names)
    return list(lines.values()), trees[id(symbol)]


def _use_methods(tree: ast.expr, is_variable: Callable[[str], bool]) -> None:
    """Where `mean` is a variable, the function must be written `x.mean()`."""
    for part in ast.walk(tree):
        match part:
            case ast.Call(func=ast.Name(id=name), args=[first, *rest]) if is_variable(name) and hasattr(Tensor, name):
                part.func, part.args = ast.Attribute(_atom(first), name), rest


def call(function: str | ast.expr, *arguments: ast.expr, **keywords: ast.expr) -> ast.expr:
    named = [ast.keyword(name, value) for name, value in keywords.items()]
    return ast.Call(ast.Name(function) if isinstance(function, str) else function, list(arguments), named)


def constant(value: Any) -> ast.expr:
    """A Python value, such as an option."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist() if value.size <= 64 else ...
    if isinstance(value, tuple | list):
        return (ast.List if isinstance(value, list) else ast.Tuple)([constant(item) for item in value])
    if isinstance(value, int | float) and not isinstance(value, bool):
        digits = f"{abs(value):.7g}".replace("e-0", "e-") if isinstance(value, float) else str(abs(value))
        return ast.UnaryOp(ast.USub(), ast.Name(digits)) if value < 0 else ast.Name(digits)
    if isinstance(value, slice):
        return call("slice", *map(constant, (value.start, value.stop, value.step)))
    if isinstance(value, np.dtype | Op):
        return ast.Name(value.name)
    return ast.Constant(value if value is None or isinstance(value, bool | str) else ...)


def _tree(symbol: Symbol, tree_for: Callable[[Symbol], ast.expr]) -> ast.expr:
    """One symbol, given the trees of its operands."""
    if symbol.made is None:
        if symbol.name:
            return ast.Name(symbol.name)
        return _filled_with(symbol) if symbol.shape else constant(symbol.known)
    op, operands, options = symbol.made
    if op in (MUL, DIV, SUM):  # they need no cast from bool, if the result is a float anyway
        operands = _without_casts(operands)
    trees = [tree_for(operand) for operand in operands]
    if op is KEEP and operands[1].made and operands[1].made.op is ONE_HOT:  # `where` takes only bools
        trees[1] = ast.Compare(trees[1], [ast.Eq()], [constant(1)])
    if op in WRITERS:
        return WRITERS[op](symbol, *trees, **options)
    if op is DIV and (total := operands[0].made_by(SUM)) and isinstance(trees[0], ast.Call):
        count = math.prod(total.operands[0].shape[dim] for dim in total.options["dims"])
        if operands[1].is_constant and not operands[1].shape and operands[1].known == count:
            return ast.Call(ast.Name("mean"), trees[0].args, trees[0].keywords)
    if op.formula is not None and (filled := _filled(op.formula, trees, options)) is not None:
        return filled
    if op.opaque:
        return call(op.name, *trees[1:])
    if reduces(op) or op.kind is Kind.ROWWISE:
        options = _along(operands[0].ndim, op, **options)
    defaults = defaults_of(op.forward)
    shown = {name: constant(value) for name, value in options.items() if not is_default(defaults, name, value)}
    return call(op.name, *trees, **shown)


def _without_casts(operands: Sequence[Symbol]) -> list[Symbol]:
    made = operands[-1].made_by(CAST)
    if made and len(operands) == 2 and operands[0].dtype.kind == "f":
        return [operands[0], made.operands[0] if operands[1].dtype.kind == "f" else operands[1]]
    return list(operands)


def _filled_with(symbol: Symbol) -> ast.expr:
    number = number_in(symbol.known)
    if number is None and symbol.size:
        counts = symbol.ndim == 1 and np.array_equal(symbol.known, np.arange(symbol.size))
        return call("arange", constant(symbol.size)) if counts else call("tensor", constant(symbol.known))
    if number in (None, 0, 1) and symbol.dtype.kind == "f":
        return call("ones" if number else "zeros", constant(symbol.shape))
    return call("full", constant(symbol.shape), constant(symbol.dtype.type(number or 0)))


@functools.lru_cache(maxsize=1024)
def defaults_of(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # one of NumPy's
        return {}
    return {each.name: each.default for each in parameters if each.default is not each.empty}


def is_default(defaults: dict[str, Any], name: str, value: Any) -> bool:
    if name not in defaults or isinstance(value, np.ndarray):
        return False
    spread = isinstance(value, tuple) and len(set(map(repr, value))) == 1  # stride=(1, 1) for stride=1
    return repr(defaults[name]) in (repr(value), repr(value[0] if spread else value))


def _along(ndim: int, op: Op, dims: Shape, keepdim: bool = False, **others: Any) -> Options:
    """A reduction's options, as PyTorch spells them."""
    axes = tuple(sorted(dim % max(ndim, 1) for dim in dims))
    if len(axes) == ndim and not keepdim and op.kind is not Kind.ROWWISE:
        return others
    return {"dim": axes[0] if len(axes) == 1 else axes} | ({"keepdim": True} if keepdim else {}) | others


@functools.lru_cache(maxsize=256)
def _template(formula: str, count: int, options: tuple[str, ...]) -> ast.expr | None:
    try:
        text = formula.format(*[f"_{position}" for position in range(count)], **{name: f"_{name}" for name in options})
        return ast.parse(text, mode="eval").body
    except (SyntaxError, LookupError):
        return None


def _filled(formula: str, trees: Sequence[ast.expr], options: Options) -> ast.expr | None:
    """An op's own `formula` with its operands in place, if that is Python."""
    blanks = {f"_{position}": tree for position, tree in enumerate(trees)}
    blanks |= {f"_{name}": constant(value) for name, value in options.items()}

    def fill(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(fill, part))
        if isinstance(part, ast.Name):
            return blanks.get(part.id, part)
        if isinstance(part, ast.expr | ast.keyword):
            part = copy.copy(part)
            for field, value in ast.iter_fields(part):
                setattr(part, field, fill(value))
        return part

    return fill(_template(formula, len(trees), tuple(options)))  # type: ignore[no-any-return]


def _atom(tree: ast.expr) -> ast.expr:
    """`∂L/∂x[0]` would read as the derivative by `x[0]`."""
    return ast.Name(f"({tree.id})") if isinstance(tree, ast.Name) and tree.id.startswith("∂") else tree


def subscript(tree: ast.expr, key: Sequence[Any]) -> ast.expr:
    """`tree[key]`, for a key of Python values and trees."""
    parts = list(map(_index, key[:-1] if len(key) > 1 and key[-1] is ... else key))
    return ast.Subscript(_atom(tree), parts[0] if len(parts) == 1 else ast.Tuple(parts))


def _index(item: Any) -> ast.expr:
    if not isinstance(item, slice):
        return item if isinstance(item, ast.expr) else constant(item)
    ends = (item.start or None if item.step in (None, 1) else item.start, item.stop, item.step)
    lower, upper, step = (None if end is None else constant(end) for end in ends)
    return ast.Slice(lower, upper, None if item.step == 1 else step)


def _reshape(symbol: Symbol, x: ast.expr, shape: Shape) -> ast.expr:
    before = symbol.operands[0].shape
    if before and 1 not in before and without_ones(shape) == list(before):  # it only adds dimensions of 1
        return subscript(x, [None if size == 1 else slice(None) for size in shape])
    return call("reshape", x, constant(shape))


def _permute(symbol: Symbol, x: ast.expr, order: Shape) -> ast.expr:
    return ast.Attribute(x, "ᵀ") if is_transpose(PERMUTE, {"order": order}) else call("permute", x, constant(order))


def _cast(symbol: Symbol, x: ast.expr, dtype: Any) -> ast.expr:
    if symbol.dtype.kind == "f" == symbol.operands[0].dtype.kind:
        return x
    return call(ast.Attribute(_atom(x), "to"), constant(symbol.dtype))


def _changed(how: str) -> Callable[..., ast.expr]:
    """`x.at[i].set(v)` and `x.at[i].add(v)` are copies of x with one part changed, as in JAX."""

    def write(symbol: Symbol, x: ast.expr, value: ast.expr, *indices: ast.expr, **options: Any) -> ast.expr:
        whole = symbol.operands[0]
        part: ast.expr = ast.Attribute(_filled_with(whole) if whole.is_constant else _atom(x), "at")
        for op, settings in options.get("steps", ((SLICE, options),) if options else ()):
            if op is SLICE:
                part = subscript(part, settings["key"])
            else:
                part = call(ast.Attribute(part, op.name), **{key: constant(x) for key, x in settings.items()})
        return call(ast.Attribute(subscript(part, indices) if indices else part, how), value)

    return write


def _one_hot(symbol: Symbol, labels: ast.expr, classes: int) -> ast.expr:
    known = symbol.operands[0].known
    if known is not None and known.size and not 0 <= known.min() <= known.max() < classes:  # an ignored label
        return ast.Compare(subscript(labels, (..., None)), [ast.Eq()], [call("arange", constant(classes))])
    implied = known is not None and known.size and known.max() == classes - 1
    return call("one_hot", labels, *[constant(classes)] * (not implied))


WRITERS: dict[Op, Callable[..., ast.expr]] = {
    RESHAPE: _reshape,
    PERMUTE: _permute,
    CAST: _cast,
    EXPAND: lambda symbol, x, shape: call("expand", x, constant(shape)),
    SLICE: lambda symbol, x, key: subscript(x, key),
    TAKE: lambda symbol, x, *indices: subscript(x, indices),
    CAT: lambda symbol, *parts, dim: call("cat", ast.List(list(parts)), dim=constant(dim % symbol.ndim)),
    ONE_HOT: _one_hot,
    DIAGONAL: lambda symbol, x: call("diagonal", x, *map(constant, (0, -2, -1) if symbol.ndim > 1 else ())),
    **{op: lambda symbol, x: call(symbol.made.op.name, x, dim=constant(-1)) for op in (CUMSUM, CUMPROD, PROD)},
    ASSIGN: _changed("set"),
    PUT: _changed("set"),
    ADD_SLICE: _changed("add"),
    ADD_AT: _changed("add"),
}
