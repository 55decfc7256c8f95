"""Reverse mode for functions: `vjp` and `grad`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..engine.backward import Walk
from ..engine.dispatch import apply
from ..engine.errors import ShapeError
from ..engine.grads import seed_for
from ..engine.graph import LEAF, ancestors
from ..engine.primitives import CLONE, DETACH
from ..engine.state import enable_grad, is_grad_enabled
from ..engine.tensor import Tensor
from ..tree import leaves, rebuild, tree_map

ArgNums = int | tuple[int, ...]


def tensors_in(tree: Any, what: str) -> list[Tensor]:
    found = leaves(tree)
    for leaf in found:
        if not isinstance(leaf, Tensor):
            raise TypeError(f"{what} must be tensors (in tuples, lists or dicts), not {type(leaf).__name__}")
    return found


def _variable(tensor: Tensor) -> Tensor:
    """The same values with a node of their own, so that nested transforms cannot confuse their variables."""
    if tensor.requires_grad and is_grad_enabled():
        return apply(CLONE, tensor)
    return apply(DETACH, tensor).requires_grad_()


class Recorded:
    """One run of a function on new variables, with the graph from them to its outputs."""

    def __init__(self, func: Callable[..., Any], primals: Sequence[Any], has_aux: bool) -> None:
        self.variables = [_variable(tensor) for tensor in tensors_in(primals, "the arguments to differentiate")]
        self.nodes = [variable._recorded("grad") for variable in self.variables]
        with enable_grad():
            result = func(*rebuild(primals, self.variables))
        if has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise TypeError("with has_aux=True the function must return a pair, (output, aux)")
        self.output: Any = result[0] if has_aux else result
        self.aux: Any = result[1] if has_aux else None
        self.outputs = tensors_in(self.output, "the function's outputs")
        # Derivatives need a graph of their own only if something outside may differentiate them in turn.
        roots = [leaf._node for leaf in leaves(result) if isinstance(leaf, Tensor) and leaf._node]
        own = set(self.nodes) - {variable._node for variable in self.variables if not variable.is_leaf}
        self.nested = is_grad_enabled() and any(n.op is LEAF and n not in own for n in ancestors(*roots))

    def for_caller(self, tree: Any) -> Any:
        return tree if self.nested else tree_map(lambda x: apply(DETACH, x) if isinstance(x, Tensor) else x, tree)

    def pull_back(self, cotangents: Sequence[Tensor | None], retain_graph: bool) -> list[Tensor]:
        pairs = list(zip(self.outputs, cotangents, strict=True))
        seeds = [seed_for(output, cotangent, "vjp") for output, cotangent in pairs if output.requires_grad]
        nested = is_grad_enabled() and (self.nested or any(seed.requires_grad for _, seed in seeds))
        found = Walk(set(self.nodes), retain_graph or nested, nested).run(seeds)
        return [
            found[node] if node in found else variable.new_zeros(variable.shape)
            for node, variable in zip(self.nodes, self.variables, strict=True)
        ]


def vjp(func: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and a function from the gradient of that output to the gradients of the primals."""
    run = Recorded(func, primals, has_aux)

    def vjp_fn(cotangents: Any) -> Any:
        given = tensors_in(tree_map(lambda _, cotangent: cotangent, run.output, cotangents), "cotangents")
        return rebuild(primals, run.pull_back(given, retain_graph=True))

    output = run.for_caller(run.output)
    return (output, vjp_fn, run.for_caller(run.aux)) if has_aux else (output, vjp_fn)


def partially(
    func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], argnums: ArgNums
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """`func` as a function of the arguments at `argnums` alone, and those arguments."""
    numbers = (argnums,) if isinstance(argnums, int) else argnums
    if any(not -len(args) <= n < len(args) for n in numbers) or len({n % len(args) for n in numbers}) < len(numbers):
        raise ValueError(f"argnums={argnums} must name different ones of the {len(args)} positional arguments")

    def of_chosen(*chosen: Any) -> Any:
        merged = list(args)
        for number, value in zip(numbers, chosen, strict=True):
            merged[number] = value
        return func(*merged, **kwargs)

    return of_chosen, tuple(args[number] for number in numbers)


def grad_and_value(func: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that returns the gradient of `func`, and its value."""

    @functools.wraps(func, updated=())
    def with_gradient(*args: Any, **kwargs: Any) -> Any:
        of_chosen, chosen = partially(func, args, kwargs, argnums)
        run = Recorded(of_chosen, chosen, has_aux)
        if not isinstance(run.output, Tensor) or run.output.ndim:
            got = f"shape {run.output.shape}" if isinstance(run.output, Tensor) else type(run.output).__name__
            raise ShapeError(f"grad needs a function that returns one number, not {got}; use .sum(), or jacrev")
        grads = rebuild(chosen, run.pull_back([None], retain_graph=False))
        value = run.for_caller((run.output, run.aux) if has_aux else run.output)
        return (grads[0] if isinstance(argnums, int) else grads), value

    return with_gradient


def grad(func: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that returns the gradient of `func` with respect to the arguments at `argnums`."""
    both = grad_and_value(func, argnums, has_aux)

    @functools.wraps(func, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        grads, value = both(*args, **kwargs)
        return (grads, value[1]) if has_aux else grads

    return gradient
