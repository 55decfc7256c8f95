"""Running an op on Tensors: bring the operands to one dtype, call the forward, record a Node."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from .dtypes import DType, common_dtype, dtype_of_number, float16, float32, float64, get_default_dtype, int64
from .errors import DTypeError, OutOfRangeError, ShapeError
from .graph import Array, Node, copy_if_small
from .op import Kind, Op, Options
from .primitives import CAST, CONSTANT
from .state import local
from .tensor import Tensor, copy_in, wrap

TensorLike: TypeAlias = Tensor | float | NDArray[Any] | np.number[Any] | np.bool_
Function = TypeVar("Function", bound=Callable[..., Tensor])

NO_OPTIONS: Options = {}
_data_of, _node_of = operator.attrgetter("_data"), operator.attrgetter("_node")


def apply(op: Op, *inputs: Tensor, **options: Any) -> Tensor:
    """Run `op` on tensors that already have the right dtypes."""
    tracer = local.state.tracer
    return evaluate(op, inputs, options) if tracer is None else tracer.apply(op, inputs, options)


def evaluate(op: Op, inputs: Sequence[Tensor], options: Options, distinct: bool = False) -> Tensor:
    """Compute the result and, if an input needs a gradient, record how. This is the whole forward pass."""
    state = local.state
    try:
        args = tuple(map(_data_of, inputs))
    except AttributeError:
        kinds = " and ".join(type(input).__name__ for input in inputs)
        raise DTypeError(f"{op.name} takes tensors, not {kinds}; convert with tensor(...)") from None
    try:
        out = state.quietly(op.forward, *args, **options)
    except (ValueError, TypeError, IndexError) as error:
        raise failure(op, args, error) from None
    if distinct and (type(out) is not np.ndarray or any(out is arg for arg in args)):
        out = np.asarray(out).view()
    return wrap(out, record(op, args, inputs, out, options) if state.grad_enabled else None)


def record(op: Op, args: tuple[Array, ...], inputs: Sequence[Tensor], out: Array, options: Options) -> Node | None:
    """The node for a result, or None if no gradient can flow through it."""
    parents = tuple(map(_node_of, inputs))
    if not op.joint_rule and (len(parents) > len(op.rules) or None in op.rules):
        parents = tuple([rule and parent for rule, parent in zip(op.rules, parents, strict=False)])
    if not any(parents) or out.dtype.kind != "f":
        return None
    if op.is_view or op.update or op.adds_back:
        # These rules read only shapes. A node that held the whole tensor would force the next write to copy it.
        args = (copy_if_small(args[0]), *args[1:])
        if op.is_view or op.update:
            out = copy_if_small(out)
    return Node(op, args, parents, out, options, local.state.scope)


def failure(op: Op, args: Sequence[Array], error: Exception) -> Exception:
    """NumPy's complaint, restated with the op, its operands and the likely fix."""
    operands = " and ".join(f"{arg.dtype} {arg.shape}" for arg in args)
    if isinstance(error, TypeError):
        return DTypeError(f"{op.name} is not defined for {operands}; convert with .float(), .long() or .bool()")
    if op.kind is Kind.ELEMENTWISE and "broadcast" in str(error):
        return ShapeError(
            f"{op.name}: shapes {' and '.join(str(arg.shape) for arg in args)} do not broadcast. Counted from "
            "the right, sizes must be equal or 1; .unsqueeze() or .reshape() can line them up"
        )
    kind = OutOfRangeError if isinstance(error, IndexError) else ShapeError
    return kind(f"{op.name} of {operands}: {op.hint or error}" if args else f"{op.name}: {error}")


def promote_and_apply(op: Op, operands: Sequence[Any], options: Options = NO_OPTIONS) -> Tensor:
    """Run `op` on any mix of tensors, NumPy arrays and numbers."""
    start, stop = op.promotes
    chosen = operands[start:stop]
    shared = _shared_dtype(chosen)
    if shared is not None and (shared.kind == "f" or not op.floating):
        return apply(op, *operands, **options)
    dtype = result_dtype(op.name, chosen)
    if op.floating and dtype.kind != "f":
        dtype = get_default_dtype()
    working = _working_dtype(op, dtype, chosen) if dtype.itemsize < 8 and dtype is not float32 else dtype
    inputs = list(operands)
    inputs[start:stop] = [as_operand(operand, working) for operand in chosen]
    result = apply(op, *inputs, **options)
    return result if working is dtype or result.dtype.kind == "b" else as_operand(result, dtype)


def _working_dtype(op: Op, dtype: DType, operands: Sequence[Any]) -> DType:
    """Operators work in a wider dtype if a number may not fit: `half * 1e5`, `pixels + -1`, `pixels < 256`."""
    if not op.widens or dtype.kind == "b":
        return dtype
    if dtype == float16:  # a comparison rounds the number, so that a tensor equals what it was made from
        return float32 if op.rules else dtype
    limits, numbers = np.iinfo(dtype), [x for x in operands if isinstance(x, int | np.integer)]
    return dtype if all(limits.min <= number <= limits.max for number in numbers) else int64


def _shared_dtype(operands: Sequence[Any]) -> DType | None:
    """The dtype of operands that are all tensors of one dtype, as they usually are."""
    shared = None
    for operand in operands:
        if not isinstance(operand, Tensor):
            return None
        dtype = operand.dtype
        if shared is not None and dtype is not shared:
            return None
        shared = dtype
    return shared


def result_dtype(name: str, operands: Sequence[Any]) -> DType:
    shared = _shared_dtype(operands)
    return common_dtype([_ranked(name, operand) for operand in operands]) if shared is None else shared


def _ranked(name: str, operand: Any) -> tuple[int, DType]:
    if isinstance(operand, Tensor):
        return (0 if operand.ndim else 1), operand.dtype
    if isinstance(operand, np.ndarray) and operand.dtype.kind in "biuf":
        return (2 if operand.dtype.kind == "f" else 0), operand.dtype
    number = operand.item() if isinstance(operand, np.generic) else operand
    if not isinstance(number, int | float):
        raise DTypeError(
            f"{name} takes tensors, NumPy arrays and numbers, not {type(operand).__name__}; "
            "tensor(...) converts a list of numbers, and stack(...) a list of tensors"
        )
    return 3, dtype_of_number(number)


def as_operand(operand: Any, dtype: DType) -> Tensor:
    if isinstance(operand, Tensor):
        return operand if operand.dtype == dtype else apply(CAST, operand, dtype=dtype)
    if isinstance(operand, LiveNumber):
        return operand.as_tensor(dtype)
    if isinstance(operand, np.ndarray):
        return import_data(operand, dtype)
    number = operand.item() if isinstance(operand, np.generic) else operand
    if not isinstance(number, int | float):
        raise DTypeError(f"expected a tensor or a number, not {type(operand).__name__}; tensor(...) converts a list")
    try:
        return wrap(local.state.quietly(dtype.type, number))
    except (OverflowError, ValueError):
        raise DTypeError(f"{operand} does not fit in {dtype}; convert the tensor to a wider dtype") from None


def import_data(data: Any, dtype: DType | None = None) -> Tensor:
    """A tensor with a copy of a user's numbers."""
    tracer = local.state.tracer
    return wrap(copy_in(data, dtype)) if tracer is None else tracer.import_data(data, dtype)


# `unary` and `binary` are `promote_and_apply` with a short cut for what nearly every call is: float operands
# of one dtype, and nobody tracing. On small tensors this is where the time goes.

_new = object.__new__
# From a Python number to a NumPy scalar. Multiplying by 1 takes a fraction of the time of `np.float32(number)`.
_TO_SCALAR = {dtype: dtype.type(1).__mul__ for dtype in (float32, float64)}


def unary(op: Op) -> Callable[[Tensor], Tensor]:
    forward, differentiable = op.forward, bool(op.rules)

    def function(input: Tensor) -> Tensor:
        state = local.state
        if not isinstance(input, Tensor) or state.tracer is not None or (x := input._data).dtype not in _TO_SCALAR:
            return promote_and_apply(op, (input,))
        result: Tensor = _new(Tensor)
        result._data = out = state.quietly(forward, x)
        parent = input._node
        recorded = parent is not None and differentiable and state.grad_enabled
        result._node = Node(op, (x,), (parent,), out, NO_OPTIONS, state.scope) if recorded else None
        return result

    return _named(function, op)


def binary(op: Op) -> Callable[[TensorLike, TensorLike], Tensor]:
    forward, differentiable = op.forward, bool(op.rules)

    def function(input: Any, other: Any) -> Tensor:
        state = local.state
        quietly = state.quietly
        y: Array = None
        if isinstance(input, Tensor):
            x, left = input._data, input._node
            if type(other) is float or type(other) is int:
                if to_scalar := _TO_SCALAR.get(x.dtype):
                    y, right = quietly(to_scalar, other), None
            elif isinstance(other, Tensor) and (data := other._data).dtype is x.dtype and x.dtype.kind == "f":
                y, right = data, other._node
        elif type(input) in (float, int) and isinstance(other, Tensor) and other.dtype in _TO_SCALAR:
            y, right = other._data, other._node
            x, left = quietly(_TO_SCALAR[y.dtype], input), None
        if y is None or state.tracer is not None:
            return promote_and_apply(op, (input, other))
        result: Tensor = _new(Tensor)
        try:
            result._data = out = quietly(forward, x, y)
        except (ValueError, TypeError) as error:
            raise failure(op, (x, y), error) from None
        recorded = (left is not None or right is not None) and differentiable and state.grad_enabled
        result._node = Node(op, (x, y), (left, right), out, NO_OPTIONS, state.scope) if recorded else None
        return result

    return _named(function, op)


def _named(function: Function, op: Op) -> Function:
    function.__name__ = function.__qualname__ = op.name
    written = op.formula.format("input", "other") if op.formula else None
    function.__doc__ = f"`{written or op.name}`, element by element."
    return function


class Tracer:
    """Sees every op that runs inside `with tracer.active():`. `vmap`, `compile` and the pictures are tracers.

    While one is active, every result is an array object of its own and no array is changed in place,
    so a tracer can tell values apart by their identity.
    """

    outer: Tracer | None = None

    @contextmanager
    def active(self) -> Iterator[None]:
        self.outer = local.state.tracer
        with tracing(self):
            yield

    def apply(self, op: Op, inputs: Sequence[Tensor], options: Options) -> Tensor:
        if self.outer is None:
            return evaluate(op, inputs, options, distinct=True)
        with tracing(self.outer):
            return self.outer.apply(op, inputs, options)

    def import_data(self, data: Any, dtype: DType | None) -> Tensor:
        if self.outer is not None and isinstance(data, np.ndarray):
            with tracing(self.outer):
                return self.outer.import_data(data, dtype)
        return self.apply(CONSTANT, (), {"value": copy_in(data, dtype)})

    def reveal(self, data: Array, how: str) -> None:
        """Python is about to read these values."""

    def write(self, target: Tensor, inputs: Sequence[Tensor]) -> None:
        """Something made from `inputs` is about to be written into `target`."""


@contextmanager
def tracing(tracer: Tracer | None) -> Iterator[None]:
    state = local.state
    before, state.tracer = state.tracer, tracer
    try:
        yield
    finally:
        state.tracer = before


class LiveNumber:
    """A Python number that a tracer follows, such as a learning rate under `compile`."""

    __slots__ = ()

    def as_tensor(self, dtype: DType) -> Tensor:
        raise NotImplementedError


def as_int(number: Any) -> int:
    """A size, a dimension or a position as a plain int."""
    return number if type(number) is int else operator.index(number)
