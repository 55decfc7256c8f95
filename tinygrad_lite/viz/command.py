"""`tinygrad-lite explain`: the backward pass of a typed expression.

The expression is parsed into a syntax tree, and only arithmetic and the functions below are run.
"""

from __future__ import annotations

import argparse
import ast
import math
import operator
import re
import sys
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..engine.dtypes import float64
from ..engine.tensor import Tensor
from ..ops import create, elementwise, functions, reduce
from ..recording.names import name_everything
from ..recording.trace import read_graph
from .console import printable
from .picture import RendererMissing
from .stepping import Steps

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.USub: operator.neg,
    ast.UAdd: lambda x: x,
}
CALCULUS = "exp log log2 log10 sqrt sin cos tan asin acos atan sinh cosh tanh sigmoid erf"
FUNCTIONS: dict[str, tuple[Callable[..., Tensor], int]] = {  # each with its number of arguments
    **{name: (getattr(functions, name), 1) for name in CALCULUS.split()},
    "relu": (elementwise.relu, 1),
    "abs": (elementwise.abs, 1),
    "sum": (reduce.sum, 1),
    "mean": (reduce.mean, 1),
    "softmax": (lambda x: reduce.softmax(x, -1), 1),
    "log_softmax": (lambda x: reduce.log_softmax(x, -1), 1),
    "max": (elementwise.maximum, 2),
    "min": (elementwise.minimum, 2),
}
CONSTANTS = {"pi": math.pi, "e": math.e}
LONGEST = 2000
SIGNS = str.maketrans(
    {"−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "∗": "*", "÷": "/", "⁄": "/", "^": "**", "π": "(pi)"}
)
NUMBER = r"(?<![\w.])(?>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
FACTOR = r"\s*(?=[^\W\d_]|\()"  # a name or a bracket comes next


def _as_python(text: str) -> str:
    """Maths as people write it or paste it: x², −, ×, √x and 2x."""
    text = re.sub("[⁰¹²³⁴-⁹⁺⁻]+", lambda power: f"**({power[0]})", text)
    text = unicodedata.normalize("NFKC", text).translate(SIGNS).strip()
    text = re.sub(r"√\s*([\w.]*)", lambda root: f" sqrt({root[1]})" if root[1] else " sqrt", text).strip()
    if re.search(rf"(/|\*\*)\s*-?{NUMBER}{FACTOR}", text):
        raise ValueError(f"{text!r} can be read in two ways; write 1/(2x) or (1/2)x, and e^(2x) or (e^2)x")
    return re.sub(rf"({NUMBER}|\)){FACTOR}", r"\1*", text)


def _parse(text: str) -> ast.expr:
    if len(text) > LONGEST:
        raise ValueError(f"the expression has {len(text):,} characters, and the limit is {LONGEST:,}")
    try:
        return ast.parse(_as_python(text), mode="eval").body
    except (SyntaxError, MemoryError) as error:
        raise ValueError(f"cannot read {text!r}: {getattr(error, 'msg', 'too deep')}. Write products as x*y") from None


def _tensor(numbers: Any) -> Tensor:
    return numbers if isinstance(numbers, Tensor) else create.tensor(numbers, dtype=float64)


def _evaluate(node: ast.expr, variables: dict[str, Tensor]) -> Any:
    match node:
        case ast.Constant(value=int() | float() as number):
            return float(number)
        case ast.Name(id=name) if name in variables or name in CONSTANTS:
            return variables.get(name, CONSTANTS.get(name))
        case ast.Name(id=name):
            raise ValueError(f"{name} has no value; add one, as in {name}=2")
        case ast.UnaryOp(op=op, operand=operand) if type(op) in OPERATORS:
            return OPERATORS[type(op)](_evaluate(operand, variables))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
            a, b = _evaluate(left, variables), _evaluate(right, variables)
            return OPERATORS[type(op)](a if isinstance(b, Tensor) else _tensor(a), b)
        case ast.Attribute(value=matrix, attr="T"):
            return _tensor(_evaluate(matrix, variables)).T
        case ast.Call(func=ast.Name(id=name), args=[factor], keywords=[]) if (
            name in variables and name not in FUNCTIONS
        ):
            raise ValueError(f"{name} is no function; write {name}*({ast.unparse(factor)})")
        case ast.Call(func=ast.Name(id=name), args=args, keywords=[]):
            if name not in FUNCTIONS:
                raise ValueError(f"unknown function {name}; there are {', '.join(sorted(FUNCTIONS))}")
            function, count = FUNCTIONS[name]
            if len(args) != count:
                raise ValueError(f"{name} takes {count} argument{'s' * (count > 1)}, not {len(args)}")
            return function(*[_tensor(_evaluate(arg, variables)) for arg in args])
    raise ValueError(f"cannot use {ast.unparse(node)}: only numbers, names, + - * / ** @, .T and functions are allowed")


def _variables(assignments: list[str]) -> dict[str, Tensor]:
    variables = {}
    for assignment in assignments:
        name, _, text = assignment.partition("=")
        name = unicodedata.normalize("NFKC", name.strip())  # as the parser does
        if name in variables:
            raise ValueError(f"{name} is given twice")
        text = unicodedata.normalize("NFKC", text.translate(SIGNS)).strip() if not re.search("[⁰¹²³⁴-⁹]", text) else ""
        if "," in text and not text.startswith(("[", "(")):
            raise ValueError(
                f"cannot read {assignment!r}; write a number with a point, as in 1.5, and a vector as [1,5]"
            )
        try:
            variables[name] = _tensor(ast.literal_eval(text)).requires_grad_()
        except (ValueError, SyntaxError, TypeError, OverflowError):
            name = ""
        if not name.isidentifier():
            raise ValueError(f"cannot read {assignment!r}; write x=2, x=[1,2] or W=[[1,2],[3,4]]")
    return variables


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("expression", help='such as "tanh(w*x + b)"; put -- before one that starts with a minus')
    parser.add_argument("values", nargs="*", metavar="NAME=VALUE", help="such as w=2 or x=[1,2]")
    parser.add_argument("--out", type=Path, help="also save the page (.html) or the picture (.svg, .png, .pdf, .dot)")


def run(args: argparse.Namespace) -> int:
    """Print the steps, and save them if asked. Returns the exit status."""
    try:
        variables = _variables(args.values)
        result = _evaluate(_parse(args.expression), variables)
        if not getattr(result, "requires_grad", False):
            raise ValueError("the expression has no variable to differentiate by; try: explain 'x**2' x=3")
        trace = read_graph(result)
        name_everything(trace, [variables], None)
        trace.walk_back(hooks=False, parts=True)
        steps = Steps(trace)
        print(steps)
        if args.out is not None:
            try:
                print(printable(f"\nSaved {steps.save(args.out)}"))
            except RendererMissing as error:
                print(f"\nSaved {steps.save(args.out.with_suffix('.dot'))} instead, because {error}")
    except (ValueError, RuntimeError, OverflowError, OSError) as error:
        print(f"tinygrad-lite explain: {error}", file=sys.stderr)
        return 2
    return 0
