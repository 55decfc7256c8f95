"""Whole Jacobians and Hessians at a point, as in `torch.autograd.functional`. `func` has the transforms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..engine.state import GradMode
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
