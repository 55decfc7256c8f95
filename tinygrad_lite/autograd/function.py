"""`Function`: an op of your own, from a `forward` and a `backward` on Tensors.

The user's forward runs unrecorded. Its result then passes through an op that changes nothing, and whose
derivative rule is the user's backward. So everything that works with ops works with a Function.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from ..engine.dispatch import apply, as_operand
from ..engine.errors import ShapeError
from ..engine.op import Kind, Op, Value
from ..engine.primitives import DETACH, sum_to
from ..engine.state import is_grad_enabled, local, no_grad
from ..engine.tensor import Tensor, wrap
from ..func.batching import vmap
from ..ops.shape import cat


class Context:
    """What `forward` leaves for `backward`: saved tensors, and any attributes."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self._constant_outputs: tuple[Tensor, ...] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `backward`, which finds them in `saved_tensors`."""
        self.saved_tensors = tensors

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        """Say that these outputs have no gradient."""
        self._constant_outputs = outputs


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
        cls._op = Op(
            cls.__name__,
            lambda value, *others, backward: value,
            joint_rule=_rule,
            composed=True,
            batch=_batch,
        )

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
        call = Call(cls, ctx, args, outputs, left_the_graph=local.state.reads != reads)
        attached = call.attach(outputs, args) if is_grad_enabled() and any(ctx.needs_input_grad) else {}
        finished = [
            attached[i] if i in attached else apply(DETACH, output) if isinstance(output, Tensor) else output
            for i, output in enumerate(outputs)
        ]
        return tuple(finished) if isinstance(result, tuple) else finished[0]


def _index(tensor: object, among: Sequence[object]) -> int | None:
    return next((i for i, other in enumerate(among) if other is tensor), None)


class Call:
    """One use of a Function. It holds no tensors: they are the node's inputs, and come back in `backward`."""

    def __init__(
        self,
        function: type[Function],
        ctx: Context,
        args: Sequence[Any],
        outputs: Sequence[Any],
        left_the_graph: bool,
    ) -> None:
        self.function, self.ctx, self.count = function, ctx, len(args)
        self.inputs = [i for i, arg in enumerate(args) if isinstance(arg, Tensor)]
        self.layouts = [(out.shape, out.dtype) if isinstance(out, Tensor) else None for out in outputs]
        self.differentiable = [
            i
            for i, out in enumerate(outputs)
            if isinstance(out, Tensor) and out.dtype.kind == "f" and _index(out, ctx._constant_outputs) is None
        ]
        numbers = [v for v in vars(ctx).values() if isinstance(v, np.ndarray | float) and _index(v, args) is None]
        self.hides_values = left_the_graph and bool(numbers)

    def attach(self, outputs: Sequence[Any], args: Sequence[Any]) -> dict[int, Tensor]:
        """The differentiable outputs, in the graph. Several travel through the node as one long vector."""
        if not self.differentiable:
            return {}
        results = [outputs[i] for i in self.differentiable]
        known = [*[args[i] for i in self.inputs], *results]
        extras = self.take_saved(known)
        self.hides_values |= any(extra.dtype.kind == "f" for extra in extras)
        with no_grad():
            packed = apply(DETACH, results[0] if len(results) == 1 else cat([out.flatten() for out in results]))
        joined = apply(self.function._op, packed, *known[: len(self.inputs)], *extras, backward=self.backward)
        return dict(zip(self.differentiable, self.unpack(joined), strict=True))

    def take_saved(self, known: list[Tensor]) -> list[Tensor]:
        """Replace each tensor in the context with its position. Returns those that are not inputs or outputs."""
        listed = list(known)

        def position(tensor: Tensor) -> int:
            if _index(tensor, listed) is None:
                listed.append(tensor)
            return _index(tensor, listed) or 0

        ctx = self.ctx
        self.saved = [None if tensor is None else position(tensor) for tensor in ctx.saved_tensors]
        self.named = {name: position(value) for name, value in vars(ctx).items() if isinstance(value, Tensor)}
        vars(ctx).update(dict.fromkeys(self.named), saved_tensors=(), _constant_outputs=())
        return [apply(DETACH, tensor) for tensor in listed[len(known) :]]

    def unpack(self, joined: Tensor) -> list[Tensor]:
        layouts: list[Any] = [self.layouts[i] for i in self.differentiable]
        if len(layouts) == 1:
            return [joined]
        parts = joined.split([int(np.prod(shape)) for shape, _ in layouts])
        return [part.reshape(shape).to(dtype, copy=True) for part, (shape, dtype) in zip(parts, layouts, strict=True)]

    def backward(self, g: Tensor, out: Tensor, *others: Tensor) -> list[Tensor | None]:
        """The gradient of each tensor that `attach` gave to the node."""
        inputs, extras = others[: len(self.inputs)], others[len(self.inputs) :]
        listed = [*inputs, *self.unpack(out), *extras]
        ctx = copy.copy(self.ctx)
        ctx.saved_tensors = tuple(None if i is None else listed[i] for i in self.saved)
        vars(ctx).update({name: listed[i] for name, i in self.named.items()})
        given = dict(zip(self.differentiable, self.unpack(g.clone()), strict=True))
        grads = [
            given[i] if i in given else layout and g.new_zeros(layout[0], dtype=layout[1])
            for i, layout in enumerate(self.layouts)
        ]
        reads = local.state.reads
        returned = self.function.backward(ctx, *grads)
        hidden = (g, *inputs) if local.state.reads != reads else inputs if self.hides_values else ()
        found = self.checked(returned, inputs)
        return [
            *[grad if grad is None else self.guarded(grad, hidden) for grad in found],
            *[None] * len(extras),
        ]

    def checked(self, returned: Any, inputs: Sequence[Tensor]) -> list[Tensor | None]:
        name = f"{self.function.__name__}.backward"
        grads = list(returned) if isinstance(returned, tuple | list) else [returned]
        if len(grads) < self.count or any(extra is not None for extra in grads[self.count :]):
            raise RuntimeError(
                f"{name} must return one gradient (or None) for each of {self.count} inputs, not {len(grads)}"
            )
        found = []
        for position, x in zip(self.inputs, inputs, strict=True):
            grad = grads[position] if self.ctx.needs_input_grad[position] else None
            if grad is not None and not isinstance(grad, Tensor):
                raise TypeError(f"{name} must return tensors or None, not {type(grad).__name__}; use tensor(...)")
            sizes = zip(x.shape[::-1], () if grad is None else grad.shape[::-1], strict=False)
            if grad is not None and (grad.ndim < x.ndim or any(size not in (1, other) for size, other in sizes)):
                raise ShapeError(f"{name} returned shape {grad.shape} for input {position}, of shape {x.shape}")
            found.append(None if grad is None else sum_to(as_operand(grad, x.dtype), x.shape))
        return found

    def guarded(self, grad: Tensor, hidden: Sequence[Tensor]) -> Tensor:
        """`grad` depends on `hidden` in ways that no graph saw. Differentiating it must fail, not give too little."""
        if not hidden or not is_grad_enabled():
            return grad

        def refuse(*values: Value) -> Value:
            raise RuntimeError(
                f"{self.function.__name__} cannot be differentiated twice: its backward uses NumPy, or a value "
                "that forward computed on the side. Save only inputs and outputs, and use tensor ops in backward"
            )

        rules = (lambda g, *values: g, *[refuse] * len(hidden))
        op = Op(
            "first_order_only",
            lambda x, *_: x,
            rules,
            Kind.OTHER,
            composed=True,
            batch=lambda op, size, *xs: apply(op, *xs),
        )
        return apply(op, grad, *hidden)
