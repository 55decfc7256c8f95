"""The forward pass: run an op on the arrays of Tensors, and record a Node.

    a * b     calls  binary(MUL),  which calls  evaluate
    x.sum()   calls  apply(SUM),   which calls  evaluate

`evaluate` is the one place where an op runs. The functions around it only collect its arguments.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .dtypes import TO_SCALAR
from .errors import failure
from .graph import Array, Node
from .op import Op, Options, function_for
from .promotion import LiveNumber as LiveNumber
from .promotion import TensorLike as TensorLike
from .promotion import as_int as as_int
from .promotion import as_operand as as_operand
from .promotion import import_data as import_data
from .promotion import promoted
from .promotion import result_dtype as result_dtype
from .state import local, quiet
from .tensor import Tensor, arrays_of, nodes_of
from .tracers import Tracer as Tracer
from .tracers import tracing as tracing

NO_OPTIONS: Options = {}
_new = object.__new__


def evaluate(op: Op, args: tuple[Array, ...], parents: tuple[Node | None, ...], options: Options) -> Tensor:
    """Compute a result from the arrays `args` and, if any has a node in `parents`, record how."""
    forward: Any = op.keeping or op.forward
    try:
        out = quiet().run(forward, *args, **options) if options else quiet().run(forward, *args)
    except (ValueError, TypeError, IndexError) as error:
        raise failure(op, args, error) from None
    if op.keeping:
        out, kept = out
    result: Tensor = _new(Tensor)
    result._data, result._node = out, None
    if any(parents) and out.dtype.kind == "f":
        result._node = Node(op, args, parents, out, options, local.state.scope)
        if op.keeping:
            result._node.kept = kept
    return result


def record(op: Op, args: tuple[Array, ...], inputs: Sequence[Tensor], out: Array, options: Options) -> Node | None:
    """The node for a result that was computed in another way, or None if no gradient can flow through it."""
    parents = nodes_of(op, inputs)
    return Node(op, args, parents, out, options, local.state.scope) if any(parents) and out.dtype.kind == "f" else None


def apply(op: Op, *inputs: Tensor, **options: Any) -> Tensor:
    """Run `op` on tensors that already have the right dtypes. This is where a tracer steps in."""
    tracer = local.state.tracer
    if tracer is not None:
        return tracer.apply(op, inputs, options)
    return evaluate(op, arrays_of(op, inputs), nodes_of(op, inputs), options)


def promote_and_apply(op: Op, operands: Sequence[Any], options: Options = NO_OPTIONS) -> Tensor:
    """Run `op` on any mix of tensors, NumPy arrays and numbers."""
    inputs, final_dtype = promoted(op, operands)
    result = apply(op, *inputs, **options)
    return result if final_dtype is None or result.dtype.kind == "b" else as_operand(result, final_dtype)


# Nearly every operator meets float32 or float64 operands of one dtype, with nobody tracing. Then there is nothing to
# promote, and `unary` and `binary` go straight to `evaluate`. On scalars that is four times as fast.


def unary(op: Op) -> Callable[[Tensor], Tensor]:
    """The function for an elementwise op with one input."""

    def function(input: Tensor) -> Tensor:
        state = local.state
        if state.tracer is None and isinstance(input, Tensor) and type((x := input._data).dtype) in TO_SCALAR:
            return evaluate(op, (x,), (input._node,) if state.grad_enabled and op.rules else (), NO_OPTIONS)
        return promote_and_apply(op, (input,))

    return function_for(op, function)


def binary(op: Op) -> Callable[[TensorLike, TensorLike], Tensor]:
    """The function for an elementwise op with two inputs. Either may be a number."""

    def function(input: Any, other: Any) -> Tensor:
        state, args = local.state, None
        if isinstance(input, Tensor) and (to_scalar := TO_SCALAR.get(type((x := input._data).dtype))):
            if type(other) is float or type(other) is int:
                args, parents = (x, quiet().run(to_scalar, other)), (input._node, None)
            elif isinstance(other, Tensor) and (y := other._data).dtype is x.dtype:
                args, parents = (x, y), (input._node, other._node)
        elif (
            type(input) in (float, int)
            and isinstance(other, Tensor)
            and (to_scalar := TO_SCALAR.get(type(other.dtype)))
        ):
            args, parents = (quiet().run(to_scalar, input), other._data), (None, other._node)
        if args is None or state.tracer is not None:
            return promote_and_apply(op, (input, other))
        return evaluate(op, args, parents if state.grad_enabled and op.rules else (), NO_OPTIONS)

    return function_for(op, function)
