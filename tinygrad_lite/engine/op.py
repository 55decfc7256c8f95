"""An op: a forward function on NumPy arrays, and one derivative rule for each input.

    MUL = Op("mul", operator.mul, (lambda g, out, a, b: g * b, lambda g, out, a, b: g * a), ...)

A rule takes `g`, the gradient of the loss with respect to the result, then the result and the inputs, and
returns the gradient with respect to one input. Arrays go by position and fixed options by keyword.

A rule uses only operators and other ops, and never branches on a value. So the same rule runs on

- NumPy arrays, for a fast backward pass;
- Tensors, which records the backward pass, to differentiate or compile it;
- symbols, which prints the formula.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeAlias, TypeVar

from numpy import ndarray

from .contract import Contract

Shape: TypeAlias = tuple[int, ...]
Options: TypeAlias = dict[str, Any]
Value: TypeAlias = Any  # what a rule works on: an array, a Tensor or a symbol
Rule: TypeAlias = Callable[..., Value]
Function = TypeVar("Function", bound=Callable[..., Any])


class Kind(Enum):
    """The structure of an op. Forward mode, batching and fusion all follow from it."""

    ELEMENTWISE = auto()  # each result element depends on the matching elements of the broadcast inputs
    LINEAR = auto()  # moves, copies or adds up the elements of the inputs that have a rule
    BILINEAR = auto()  # a product: linear in each input while the other is fixed
    REDUCTION = auto()  # each result element depends on one group of elements along `dims`
    ROWWISE = auto()  # the same groups, but the result has the shape of the input
    RANDOM = auto()  # a pure function of a key, the first input
    OTHER = auto()


class Operand:
    """A value that runs ops in its own way: a Tensor or a symbol."""

    __slots__ = ()

    def _apply(self, op: Op, operands: Sequence[Value], options: Options) -> Value:
        raise NotImplementedError

    def _named(self, name: str) -> Value:
        return self


def named(name: str, value: Value) -> Value:
    """`value` itself. In a printed formula it gets a line of its own, as `name = ...`."""
    return value._named(name) if isinstance(value, Operand) else value


@dataclass(eq=False, slots=True, repr=False)
class Op(Contract):
    """These four fields are the maths. What else an op can declare, by keyword, is in contract.py."""

    name: str
    forward: Callable[..., Any]
    # None stands for an input without a gradient, such as an index. No rules: the result has no gradient.
    rules: tuple[Rule | None, ...] = ()
    kind: Kind = Kind.OTHER

    def __call__(self, *operands: Value, **options: Any) -> Value:
        for operand in operands:
            if type(operand) is not ndarray and isinstance(operand, Operand):
                return operand._apply(self, operands, options)
        return self.forward(*operands, **options)

    def __repr__(self) -> str:
        return f"<op {self.name}>"


def function_for(op: Op, function: Function) -> Function:
    """Give a function the name of its op, and a line of documentation."""
    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = f"`{op.formula.format('input', 'other') if op.formula else op.name}`, element by element."
    return function
