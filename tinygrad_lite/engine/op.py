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
from typing import Any, TypeAlias

Shape: TypeAlias = tuple[int, ...]
Options: TypeAlias = dict[str, Any]
Value: TypeAlias = Any  # what a rule works on: an array, a Tensor or a symbol
Rule: TypeAlias = Callable[..., Value]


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


@dataclass(eq=False, slots=True, repr=False)
class Op:
    name: str
    forward: Callable[..., Any]
    # None stands for an input without a gradient, such as an index. No rules: the result has no gradient.
    rules: tuple[Rule | None, ...] = ()
    kind: Kind = Kind.OTHER
    # In place of `rules`, for any number of inputs: one rule that returns all their gradients.
    joint_rule: Callable[..., Sequence[Value]] | None = None
    # How to write the op in a formula; by default `name(a, b)`.
    formula: str | None = None
    # The forward for one element, as Python source for the compiler's kernels.
    scalar: str | None = None
    # True if the forward, like a rule, uses only other ops. The compiler then works on those.
    composed: bool = False
    # What to suggest when the forward fails.
    hint: str = ""

    # Which inputs are promoted to one dtype, and whether that dtype must be a float.
    promotes: tuple[int, int | None] = (0, None)
    floating: bool = False
    # False if the rules read only shapes. Such an op can be differentiated twice without `retain_graph`.
    reads_values: bool = True
    # True if the op can leave elements of an input out of its result (see unused.py).
    selects: bool = False
    # True if the result is a window on the first input (see views.py).
    is_view: bool = False
    # True if the result's shape depends on the inputs' values.
    dynamic_shape: bool = False

    # For an op that changes part of its first input: the forward, done in place on that input.
    update: Callable[..., None] | None = None
    # For an op that reads part of its first input: the op that adds a gradient back into that part.
    adds_back: Op | None = None
    # `batch(op, size, *inputs, **options)` runs the op on inputs that all have one more, leading, dimension.
    # Most ops need none, because they count dimensions from the end.
    batch: Callable[..., Value] | None = None

    def __call__(self, *operands: Value, **options: Any) -> Value:
        for operand in operands:
            if isinstance(operand, Operand):
                return operand._apply(self, operands, options)
        return self.forward(*operands, **options)

    def __repr__(self) -> str:
        return f"<op {self.name}>"
