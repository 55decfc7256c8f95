"""`Function`: an op of your own, from a `forward` and a `backward` on Tensors.

The user's forward runs unrecorded. Its result then passes through an op that changes nothing, and whose
derivative rule is the user's backward. So everything that works with ops works with a Function:

    result = op(result, *inputs, *other saved tensors, backward=...)
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from ..engine.dispatch import apply
from ..engine.dtypes import DType
from ..engine.errors import ShapeError
from ..engine.op import Op, Rule, Shape, Value
from ..engine.primitives import DETACH, sum_to
from ..engine.promotion import as_operand
from ..engine.state import is_grad_enabled, local, no_grad
from ..engine.tensor import Tensor, wrap
from ..func.batching import vmap
from ..ops.shape import cat
from .context import Context, Saved, is_among


def _first(value: Value, *others: Value, **options: Any) -> Value:
    return value


def _rule(g: Value, out: Value, value: Value, *others: Value, backward: Callable[..., Any]) -> list[Value]:
    if isinstance(g, Tensor):
        return [None, *backward(g, out, *others)]
    return [None, *[grad if grad is None else grad._data for grad in backward(*map(wrap, (g, out, *others)))]]


def _batch(op: Op, size: int, *inputs: Value, backward: Callable[..., Any]) -> Value:
    return apply(op, *inputs, backward=vmap(backward))


class Function:
    """Subclass it with static methods `forward(ctx, *inputs)` and `backward(ctx, *grads)`, and call `.apply`."""

    _op: ClassVar[Op]
    forward: ClassVar[Callable[..., Any]]
    backward: ClassVar[Callable[..., Any]]
    setup_context: ClassVar[Callable[..., None] | None] = None

    def __init_subclass__(cls) -> None:
        cls._op = Op(cls.__name__, _first, joint_rule=_rule, opaque=True, composed=True, batch=_batch)

    def __call__(self, *args: Any) -> None:
        raise TypeError(f"call {type(self).__name__}.apply(...), not an instance of the class")

    @classmethod
    def apply(cls, *args: Any) -> Any:
        """Run `forward`, and put `backward` into the graph as its derivative."""
        ctx = Context(tuple(isinstance(arg, Tensor) and arg.requires_grad for arg in args))
        reads = local.state.reads
        with no_grad():
            result = cls.forward(ctx, *args) if cls.setup_context is None else cls.forward(*args)
            if cls.setup_context is not None:
                cls.setup_context(ctx, args, result)
        outputs = list(result) if isinstance(result, tuple) else [result]
        attached: dict[int, Tensor] = {}
        if is_grad_enabled() and any(ctx.needs_input_grad):
            attached = Call(cls, args, outputs).attach(ctx, args, outputs, read_values=local.state.reads != reads)
        finished = [
            attached[i] if i in attached else apply(DETACH, output) if isinstance(output, Tensor) else output
            for i, output in enumerate(outputs)
        ]
        return tuple(finished) if isinstance(result, tuple) else finished[0]


class Call:
    """One use of a Function. It holds no tensors: they are the node's inputs, and come back in `backward`."""

    def __init__(self, function: type[Function], args: Sequence[Any], outputs: Sequence[Any]) -> None:
        self.function, self.arg_count, self.output_count = function, len(args), len(outputs)
        self.input_positions = [i for i, arg in enumerate(args) if isinstance(arg, Tensor)]
        self.layouts: dict[int, tuple[Shape, DType]] = {
            i: (out.shape, out.dtype) for i, out in enumerate(outputs) if isinstance(out, Tensor)
        }

    def attach(self, ctx: Context, args: Sequence[Any], outputs: Sequence[Any], read_values: bool) -> dict[int, Tensor]:
        """The outputs that have a gradient, by position, in the graph."""
        self.differentiable = [
            i for i in self.layouts if outputs[i].dtype.kind == "f" and not is_among(outputs[i], ctx._constant_outputs)
        ]
        if not self.differentiable:
            return {}
        inputs, results = [args[i] for i in self.input_positions], [outputs[i] for i in self.differentiable]
        tensors = [*inputs, *results]
        self.saved = Saved(ctx, args, tensors)
        extras = [apply(DETACH, tensor) for tensor in tensors[len(inputs) + len(results) :]]
        # The graph does not know how anything that forward computed on the side depends on the inputs.
        self.hides_values = any(x.dtype.kind == "f" for x in extras) or (read_values and self.saved.has_own_numbers)
        return self.unpack(apply(self.function._op, _pack(results), *inputs, *extras, backward=self.backward))

    def unpack(self, packed: Tensor) -> dict[int, Tensor]:
        """Undo `_pack`."""
        if len(self.differentiable) == 1:
            return {self.differentiable[0]: packed}
        parts = packed.split([math.prod(self.layouts[i][0]) for i in self.differentiable])
        return {
            i: part.reshape(self.layouts[i][0]).to(self.layouts[i][1], copy=True)
            for i, part in zip(self.differentiable, parts, strict=True)
        }

    def backward(self, g: Tensor, out: Tensor, *others: Tensor) -> list[Tensor | None]:
        """The gradient of each tensor that `attach` gave to the node."""
        inputs, extras = others[: len(self.input_positions)], others[len(self.input_positions) :]
        ctx = self.saved.restored([*inputs, *self.unpack(out).values(), *extras])
        grads = self.unpack(g.clone())
        grads |= {i: g.new_zeros(shape, dtype=dtype) for i, (shape, dtype) in self.layouts.items() if i not in grads}
        reads = local.state.reads
        returned = self.listed(self.function.backward(ctx, *map(grads.get, range(self.output_count))))
        hidden = (g, *inputs) if local.state.reads != reads else inputs if self.hides_values else ()
        found = [
            self.first_order_in(hidden, self.fitted(returned[i], x, i))
            if ctx.needs_input_grad[i] and returned[i] is not None
            else None
            for i, x in zip(self.input_positions, inputs, strict=True)
        ]
        return found + [None] * len(extras)

    def listed(self, returned: Any) -> list[Any]:
        grads = list(returned) if isinstance(returned, tuple | list) else [returned]
        if len(grads) < self.arg_count or any(extra is not None for extra in grads[self.arg_count :]):
            raise RuntimeError(
                f"{self.function.__name__}.backward must return one gradient (or None) for each of "
                f"{self.arg_count} inputs, not {len(grads)}"
            )
        return grads

    def fitted(self, grad: Any, x: Tensor, position: int) -> Tensor:
        """The user's gradient in the shape and dtype of its input."""
        name = f"{self.function.__name__}.backward"
        if not isinstance(grad, Tensor):
            raise TypeError(f"{name} must return tensors or None, not {type(grad).__name__}; use tensor(...)")
        sizes = zip(x.shape[::-1], grad.shape[::-1], strict=False)
        if grad.ndim < x.ndim or any(size not in (1, other) for size, other in sizes):
            raise ShapeError(f"{name} returned shape {grad.shape} for input {position}, of shape {x.shape}")
        return sum_to(as_operand(grad, x.dtype), x.shape)  # type: ignore[no-any-return]

    def first_order_in(self, hidden: Sequence[Tensor], grad: Tensor) -> Tensor:
        """`grad` depends on `hidden` in ways that no graph saw. Differentiating it must fail, not give too little."""
        if not hidden or not is_grad_enabled():
            return grad

        def refuse(*values: Value) -> Value:
            raise RuntimeError(
                f"{self.function.__name__} cannot be differentiated twice: its backward uses NumPy, or a value "
                "that forward computed on the side. Save only inputs and outputs, and use tensor ops in backward"
            )

        rules: tuple[Rule, ...] = (_first, *[refuse] * len(hidden))
        op = Op("first_order_only", _first, rules, composed=True, batch=lambda op, size, *xs: apply(op, *xs))
        return apply(op, grad, *hidden)


def _pack(results: Sequence[Tensor]) -> Tensor:
    """A node has one result, so several outputs travel through it as one long vector."""
    with no_grad():
        return apply(DETACH, results[0] if len(results) == 1 else cat([out.flatten() for out in results]))
