"""The syntax tree of a formula as LaTeX."""

from __future__ import annotations

import ast
import re
import unicodedata

from .notation import text_of

SUM, PRODUCT, PREFIX, POWER, ATOM = range(1, 6)  # how tightly a piece holds together; comparisons are 0
SIGNS: dict[type, tuple[str, int]] = {
    ast.Add: ("+", SUM),
    ast.Sub: ("-", SUM),
    ast.Mult: (r"\odot", PRODUCT),
    ast.MatMult: (r"\,", PRODUCT),
    ast.Mod: (r"\bmod", PRODUCT),
    ast.BitAnd: (r"\land", 0),
    ast.BitOr: (r"\lor", 0),
    ast.BitXor: (r"\oplus", 0),
    ast.Eq: ("=", 0),
    ast.NotEq: (r"\ne", 0),
    ast.Lt: ("<", 0),
    ast.LtE: (r"\le", 0),
    ast.Gt: (">", 0),
    ast.GtE: (r"\ge", 0),
}
NUMBER = re.compile(r"([\d.]+)(?:e\+?(-?\d+))?")
# Inside \text, MathJax and KaTeX agree on few escapes, so these characters are written in math mode.
SPECIAL = {character: "\\" + character for character in "_{}$%#&"}
SPECIAL |= {"\\": r"\backslash ", "^": r"\hat{}", "~": r"\sim ", "<": r"\lt ", ">": r"\gt ", " ": r"\ "}
GREEK = {"μ": r"\mu ", "σ": r"\sigma ", "δ": r"\delta ", "Δ": r"\Delta ", "τ": r"\tau "}  # those that the rules use
SPECIAL |= GREEK | {"…": r"\ldots "}


def latex_of(tree: ast.expr) -> str:
    return _piece(tree)[0]


def latex_name(name: str) -> str:
    """`h₁` as h_{1}, `x̂` with its hat, and `∂L/∂x` as a fraction."""
    if gradient := re.fullmatch(r"∂(.*?)/∂(.*)", name) or re.fullmatch(r"\(∂(.*?)/∂(.*)\)", name):
        return rf"\frac{{\partial {latex_name(gradient[1])}}}{{\partial {latex_name(gradient[2])}}}"
    if number := NUMBER.fullmatch(name):
        return number[1] + (rf" \cdot 10^{{{int(number[2])}}}" if number[2] else "")
    parts = re.fullmatch("(.*?)(\u0302?)([₀-₉]*)(′*)", name, re.DOTALL)
    assert parts is not None
    stem, hat, index, primes = parts.groups()
    if not hat and len(bare := unicodedata.normalize("NFD", stem)) == 2 and bare[1] == "\u0302":  # ĝ is one character
        stem, hat = bare[0], bare[1]
    word = "".join(SPECIAL.get(character, character) for character in stem)
    word = word if len(stem) == 1 or stem[:1] in GREEK else rf"\mathrm{{{word}}}"
    word = (rf"\hat{{{word}}}" if hat else word) + "'" * len(primes)
    return word + (f"_{{{unicodedata.normalize('NFKC', index)}}}" if index else "")


def _bound(tree: ast.expr, least: int) -> str:
    text, binding = _piece(tree)
    return text if binding >= least else rf"\left({text}\right)"


def _is_number(tree: ast.expr) -> bool:
    return isinstance(tree, ast.Name) and NUMBER.fullmatch(tree.id) is not None


def _list(trees: list[ast.expr]) -> str:
    return ", ".join(map(latex_of, trees))


def _piece(tree: ast.expr) -> tuple[str, int]:
    match tree:
        case ast.Name(id=name):
            return latex_name(name), POWER if "∂" in name else PRODUCT if _is_number(tree) and "e" in name else ATOM
        case ast.BinOp(left=left, op=ast.Div(), right=right):
            return rf"\frac{{{latex_of(left)}}}{{{latex_of(right)}}}", POWER
        case ast.BinOp(left=left, op=ast.FloorDiv(), right=right):
            return rf"\left\lfloor\frac{{{latex_of(left)}}}{{{latex_of(right)}}}\right\rfloor", ATOM
        case ast.BinOp(left=left, op=ast.Pow(), right=right):
            return f"{{{_bound(left, ATOM)}}}^{{{latex_of(right)}}}", POWER
        case ast.BinOp(left=left, op=op, right=right) | ast.Compare(left=left, ops=[op], comparators=[right]):
            sign, binding = SIGNS[type(op)]
            if isinstance(op, ast.Mult) and (_is_number(left) or _is_number(right)):
                sign = r"\cdot"
            mixed = isinstance(left, ast.BinOp) and binding == PRODUCT and type(left.op) is not type(op)
            first = _bound(left, binding + (mixed or not binding))
            return f"{first} {sign} {_bound(right, POWER if binding == PRODUCT else binding + 1)}", binding
        case ast.UnaryOp(op=op, operand=operand):
            return ("-" if isinstance(op, ast.USub) else r"\lnot ") + _bound(operand, POWER), PREFIX
        case ast.Attribute(value=value, attr="ᵀ"):
            return rf"{{{_bound(value, ATOM)}}}^{{\top}}", POWER
        case ast.Attribute(value=value, attr=name):
            return f"{_bound(value, ATOM)}.{latex_name(name)}", ATOM
        case ast.Call(func=ast.Name(id="sqrt"), args=[argument], keywords=[]):
            return rf"\sqrt{{{latex_of(argument)}}}", ATOM
        case (
            ast.Call(func=ast.Name(id="sum" | "mean" as name), args=[argument], keywords=[_, *_] as keywords)
            | ast.Call(func=ast.Attribute(value=argument, attr="sum" | "mean" as name), keywords=[_, *_] as keywords)
        ):
            axes = latex_of(keywords[0].value)  # whether the summed dimension is kept is no part of the maths
            sign = r"\sum" if name == "sum" else r"\operatorname{mean}"
            return rf"{sign}_{{\mathrm{{dim}}\ {axes}}}\left({latex_of(argument)}\right)", ATOM
        case ast.Call(func=function, args=arguments, keywords=keywords):
            named = [f"{latex_name(str(keyword.arg))}{{=}}{latex_of(keyword.value)}" for keyword in keywords]
            inside = ", ".join([*map(latex_of, arguments), *named])
            return rf"{latex_of(function)}\left({inside}\right)", ATOM
        case ast.Subscript(value=value, slice=index):
            return f"{_bound(value, ATOM)}[{_list(index.elts if isinstance(index, ast.Tuple) else [index])}]", ATOM
        case ast.Tuple(elts=items):
            return f"({_list(items)})", ATOM
        case ast.List(elts=items):
            return f"[{_list(items)}]", ATOM
        case ast.Slice():
            return text_of(tree).replace(":", "{:}"), ATOM
    return latex_name(text_of(tree)), ATOM
