"""The forward pass: run an op on the arrays of Tensors, and record a Node.

There are two doors. `x.sum()`, like every op with options or mixed operands, goes through `apply` to `evaluate`.
`a * b` on floats is the function that `binary` makes, which is `evaluate` written out for two operands.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from .dtypes import TO_SCALAR
from .errors import failure
from .graph import Array, Node, copy_if_small
from .op import Op, Options, function_for
from .primitives import compact
from .promotion import TensorLike, as_operand, promoted
from .state import local, quiet
from .tensor import Tensor, arrays_of

NO_OPTIONS: Options = {}
_new, _node_of = object.__new__, operator.attrgetter("_node")


def apply(op: Op, *inputs: Tensor, **options: Any) -> Tensor:
    """Run `op` on tensors that already have the right dtypes. This is where a tracer steps in."""
    tracer = local.state.tracer
    return evaluate(op, inputs, options) if tracer is None else tracer.apply(op, inputs, options)


def evaluate(op: Op, inputs: Sequence[Tensor], options: Options) -> Tensor:
    """Compute the result and, if an input needs a gradient, record how."""
    args, kept = arrays_of(op, inputs), None
    try:
        if op.keeping:
            out, kept = quiet().run(op.keeping, *args, **options)
        else:
            out = quiet().run(op.forward, *args, **options) if options else quiet().run(op.forward, *args)
    except (ValueError, TypeError, IndexError) as error:
        raise failure(op, args, error) from None
    if out.base is not None and not op.is_view:  # only a view may keep a larger array alive
        out = compact(out)
    result: Tensor = _new(Tensor)
    result._data = out
    result._node = record(op, args, inputs, out, options, kept) if local.state.grad_enabled else None
    return result


def record(
    op: Op, args: tuple[Array, ...], inputs: Sequence[Tensor], out: Array, options: Options, kept: Any = None
) -> Node | None:
    """The node for a result, or None if no gradient can flow through it."""
    parents = tuple(map(_node_of, inputs))
    if not any(parents):
        return None
    if not op.joint_rule and (len(parents) > len(op.rules) or None in op.rules):
        parents = tuple([rule and parent for rule, parent in zip(op.rules, parents, strict=False)])
        if not any(parents):
            return None
    if out.dtype.kind != "f":
        return None
    if op.touches_part:  # its rules read only shapes, and holding the whole would make the next write copy it
        args = (copy_if_small(args[0]), *args[1:])
        out = out if op.adds_back and not op.is_view else copy_if_small(out)
    node = Node(op, args, parents, out, options, local.state.scope)
    node.kept = kept
    return node


def promote_and_apply(op: Op, operands: Sequence[Any], options: Options = NO_OPTIONS) -> Tensor:
    """Run `op` on any mix of tensors, NumPy arrays and numbers."""
    inputs, final_dtype = promoted(op, operands)
    result = apply(op, *inputs, **options) if options else apply(op, *inputs)
    return result if final_dtype is None or result.dtype.kind == "b" else as_operand(result, final_dtype)


# Nearly every operator meets float32 or float64 operands of one dtype, with nobody tracing. There is then nothing to
# promote, check or intercept, and these two short cuts are left with the heart of `evaluate`: call the forward, and
# make a Node. On scalars they are four times as fast. Anything else they hand to `promote_and_apply`.


def unary(op: Op) -> Callable[[Tensor], Tensor]:
    """The function for an elementwise op with one input."""
    forward, differentiable = op.forward, bool(op.rules)

    def function(input: Tensor) -> Tensor:
        state = local.state
        if state.tracer is not None or not isinstance(input, Tensor) or type((x := input._data).dtype) not in TO_SCALAR:
            return promote_and_apply(op, (input,))
        result: Tensor = _new(Tensor)
        result._data = out = quiet().run(forward, x)
        parent = input._node
        recorded = parent is not None and differentiable and state.grad_enabled
        result._node = Node(op, (x,), (parent,), out, NO_OPTIONS, state.scope) if recorded else None
        return result

    return function_for(op, function)


def binary(op: Op) -> Callable[[TensorLike, TensorLike], Tensor]:
    """The function for an elementwise op with two inputs. Either may be a number."""
    forward, differentiable = op.forward, bool(op.rules)

    def function(input: Any, other: Any) -> Tensor:
        state = local.state
        y: Array = None
        if isinstance(input, Tensor):
            x, left = input._data, input._node
            if type(other) is float or type(other) is int:
                if (to_scalar := TO_SCALAR.get(type(x.dtype))) and -1e38 < other < 1e38:
                    y, right = to_scalar(other), None
            elif isinstance(other, Tensor) and type(dtype := x.dtype) in TO_SCALAR:
                y, right = data if (data := other._data).dtype is dtype else None, other._node
        elif type(input) in (float, int) and isinstance(other, Tensor) and type(other.dtype) in TO_SCALAR:
            y, right = other._data, other._node
            x, left = quiet().run(TO_SCALAR[type(y.dtype)], input), None
        if y is None or state.tracer is not None:
            return promote_and_apply(op, (input, other))
        result: Tensor = _new(Tensor)
        try:
            result._data = out = quiet().run(forward, x, y)
        except (ValueError, TypeError) as error:
            raise failure(op, (x, y), error) from None
        recorded = (left is not None or right is not None) and differentiable and state.grad_enabled
        result._node = Node(op, (x, y), (left, right), out, NO_OPTIONS, state.scope) if recorded else None
        return result

    return function_for(op, function)
