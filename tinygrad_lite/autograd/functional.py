"""Jacobians, Hessians and products with a Jacobian, as in `torch.autograd.functional`. `func` has the transforms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..engine.errors import ShapeError
from ..engine.state import GradMode
from ..func import forward, reverse
from ..func.jacobians import jacrev
from ..func.reverse import grad


def _at(transform: Callable[..., Any], inputs: Any, create_graph: bool) -> Any:
    """`transform(argnums)` at one tensor or a tuple of them."""
    several = isinstance(inputs, tuple)
    with GradMode(create_graph):
        return transform(tuple(range(len(inputs))))(*inputs) if several else transform(0)(inputs)


def jacobian(func: Callable[..., Any], inputs: Any, create_graph: bool = False, *, vectorize: bool = False) -> Any:
    """The derivative of each output element of `func` with respect to each input element."""
    return _at(lambda argnums: jacrev(func, argnums), inputs, create_graph)


def hessian(func: Callable[..., Any], inputs: Any, create_graph: bool = False, *, vectorize: bool = False) -> Any:
    """The second derivatives of `func`, which returns one number."""
    return _at(lambda argnums: jacrev(grad(lambda *xs: func(*xs).reshape(()), argnums), argnums), inputs, create_graph)


def vjp(func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False) -> tuple[Any, Any]:
    """`func`'s output, and `v` times its Jacobian. `v` can be left out if the output is one number."""
    with GradMode(create_graph):
        output, pull_back = reverse.vjp(func, *_as_tuple(inputs))
        grads = pull_back(_direction("vjp", v, output))
    return output, grads if isinstance(inputs, tuple) else grads[0]


def jvp(func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False) -> tuple[Any, Any]:
    """`func`'s output, and its Jacobian times `v`. `v` can be left out if the input is one number."""
    with GradMode(create_graph):
        output, tangent = forward.jvp(func, _as_tuple(inputs), _as_tuple(_direction("jvp", v, inputs)))
    return output, tangent


def _as_tuple(tensors: Any) -> tuple[Any, ...]:
    return tensors if isinstance(tensors, tuple) else (tensors,)


def _direction(name: str, v: Any, like: Any) -> Any:
    """`v` in the form of `like`: one tensor, or a tuple of them."""
    if v is None:
        first, *others = _as_tuple(like)
        if others or first.numel() != 1:
            raise ShapeError(f"{name}: v can be left out only for a single number, not for the shape {first.shape}")
        v = first.new_ones(first.shape)
    return _as_tuple(v) if isinstance(like, tuple) else v[0] if isinstance(v, tuple) and len(v) == 1 else v
