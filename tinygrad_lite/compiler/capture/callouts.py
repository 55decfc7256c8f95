"""A user's `autograd.Function` that works in NumPy, as two ops that call it on every replay.

A Function that is made of tensor ops is recorded like any other code. Once one is seen to read values, its forward
and backward are replaced, while recording, by the stand-ins here. The forward's op returns a bundle (the context and
the results) that further ops pick apart, and that the backward's op takes in.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

import numpy as np

from ...autograd.context import Context
from ...autograd.function import Function
from ...engine.dispatch import Tracer, apply, tracing
from ...engine.graph import Array
from ...engine.op import Op, Options
from ...engine.state import State, is_grad_enabled, local
from ...engine.tensor import Tensor, wrap
from ...tree import leaves, tree_map
from ..record import Recorder
from .live import pinned


def _subclasses(kind: type[Function]) -> Iterator[type[Function]]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def running_function() -> type[Function] | None:
    """The outermost Function whose forward or backward is running now."""
    methods = [(getattr(kind, name, None), kind) for kind in _subclasses(Function) for name in ("forward", "backward")]
    owners = {getattr(method, "__code__", None): kind for method, kind in reversed(methods)}
    frame: FrameType | None = sys._getframe()
    found = None
    while frame is not None:
        found, frame = owners.get(frame.f_code, found), frame.f_back
    return found


class Sealed(Tracer):
    """Checks that a call out uses only its arguments. In a replay, other tensors may not be up to date."""

    def __init__(self, recorder: Recorder, name: str) -> None:
        self.recorder, self.name = recorder, name

    def apply(self, op: Op, inputs: Sequence[Tensor], options: Options) -> Tensor:
        for tensor in inputs:
            self.reveal(tensor._data, "")
        return super().apply(op, inputs, options)

    def reveal(self, data: Array, how: str) -> None:
        if self.recorder.values.get(data) is not None:
            self.recorder.refuse(f"{self.name} uses NumPy, and also random numbers or a tensor that it was not given")


def _describe(results: Sequence[Any]) -> list[Any]:
    return [(x.shape, x.dtype) if isinstance(x, Tensor) else x for x in results]


class Call:
    """The forward of the op for one call. `function` takes tensors and returns a context and a list of results."""

    def __init__(self, function: Callable[..., tuple[Context, list[Any]]], first: Sealed) -> None:
        self.function = function
        self.sealed: Sealed | None = first

    def __call__(self, *arrays: Array) -> Array:
        sealed, self.sealed = self.sealed, None
        outer = local.state
        local.state = State()  # ops cannot start inside another op on one state
        local.state.grad_enabled, local.state.scope = False, outer.scope
        try:
            with tracing(sealed):
                ctx, results = self.function(*[x if x.dtype.hasobject else wrap(np.array(x)) for x in arrays])
        finally:
            local.state = outer
        if sealed:
            self.expected = _describe(results)
        elif _describe(results) != self.expected:
            raise RuntimeError("the results differ in kind from the recorded ones")
        bundle = np.empty((), object)
        bundle[()] = (ctx, results)
        return bundle


CALL = Op("call", lambda *arrays, call: call(*arrays))
PICK = Op("pick", lambda bundle, position: np.asarray(bundle[()][1][position]._data).view())


def _picked(bundle: Tensor) -> list[Any]:
    results = bundle._data[()][1]
    return [apply(PICK, bundle, position=i) if isinstance(x, Tensor) else x for i, x in enumerate(results)]


def _filled(template: Sequence[Any], tensors: Sequence[Tensor]) -> list[Any]:
    supply = iter(tensors)
    return [next(supply) if x is Tensor else x for x in template]


def _template(values: Sequence[Any]) -> tuple[list[Any], list[Tensor]]:
    """The values with a mark in place of each tensor, and the tensors."""
    marked = [Tensor if isinstance(x, Tensor) else tree_map(pinned, x) for x in values]
    return marked, [x for x in values if isinstance(x, Tensor)]


def stand_ins(kind: type[Function], recorder: Recorder) -> dict[str, Any]:
    real_forward, real_backward, setup_context = kind.forward, kind.backward, kind.setup_context

    def run_forward(ctx: Context, *args: Any) -> Any:
        result = real_forward(ctx, *args) if setup_context is None else real_forward(*args)
        if setup_context is not None:
            setup_context(ctx, args, result)
        return result

    def forward(ctx: Any, *args: Any) -> Any:
        if local.state.tracer is not recorder:
            return run_forward(ctx, *args)
        (template, tensors), needs = _template(args), ctx.needs_input_grad
        several: list[Any] = []  # how many outputs there are, if it returns a tuple

        def function(*given: Tensor) -> tuple[Context, list[Any]]:
            inner = Context(needs)
            result = run_forward(inner, *_filled(template, given))
            outputs = list(result) if isinstance(result, tuple) else [result]
            several[:] = [len(outputs) if isinstance(result, tuple) else None, given]
            return inner, outputs + [x for x in leaves(vars(inner)) if isinstance(x, Tensor)]

        bundle = apply(CALL, *tensors, call=Call(function, Sealed(recorder, kind.__name__)))
        (inner, results), picked, (count, given) = bundle._data[()], _picked(bundle), several
        # The caller's context gets the same contents, as tensors that the recording knows.
        twins = {id(old): new for old, new in [*zip(results, picked, strict=True)][::-1] if isinstance(old, Tensor)}
        twins |= dict(zip(map(id, given), tensors, strict=True))
        vars(ctx).update(tree_map(lambda x: twins.get(id(x), x), vars(inner)), _bundle=bundle)
        local.state.reads += 1
        return picked[0] if count is None else tuple(picked[:count])

    def backward(ctx: Any, *grads: Any) -> Any:
        if is_grad_enabled() or local.state.tracer is not recorder or not hasattr(ctx, "_bundle"):
            recorder.refuse(f"{kind.__name__} uses NumPy, and is differentiated twice or under vmap")
            return real_backward(ctx, *grads)
        template, tensors = _template(grads)

        def function(bundle: Array, *given: Tensor) -> tuple[Context, list[Any]]:
            inner = bundle[()][0]
            result = real_backward(inner, *_filled(template, given))
            return inner, list(result) if isinstance(result, tuple | list) else [result]

        return tuple(_picked(apply(CALL, ctx._bundle, *tensors, call=Call(function, Sealed(recorder, kind.__name__)))))

    return {"forward": forward, "backward": backward, "setup_context": None}
