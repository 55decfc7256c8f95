"""Whole Jacobians: one row for each unit gradient, or one column for each unit tangent, all under `vmap`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ..engine.tensor import Tensor
from ..ops.create import eye
from ..tree import rebuild
from .batching import vmap
from .forward import push_forward
from .reverse import ArgNums, Recorded, partially

Blocks = list[list[Tensor]]  # blocks[i][j] is d output i / d input j, as a matrix


def _on_unit_vectors(linear_map: Callable[[list[Tensor]], list[Tensor]], like: Sequence[Tensor]) -> Blocks:
    """`blocks[i][j]` has one row for each element of `like[i]`: result j of the map at that unit vector."""
    sizes = [tensor.numel() for tensor in like]
    columns = eye(sum(sizes)).split(sizes, dim=1)
    units = [part.reshape(len(part), *t.shape).to(t.dtype) for part, t in zip(columns, like, strict=True)]
    results = vmap(linear_map)(units)
    flat = [result.reshape(len(result), math.prod(result.shape[1:])) for result in results]
    return [list(row) for row in zip(*[matrix.split(sizes) for matrix in flat], strict=True)]


def _by_rows(run: Recorded) -> Blocks:
    return _on_unit_vectors(lambda units: run.pull_back(units, retain_graph=True), run.outputs)


def _by_columns(run: Recorded) -> Blocks:
    blocks = _on_unit_vectors(lambda units: push_forward(run, units), run.variables)
    return [[block.T for block in row] for row in zip(*blocks, strict=True)]


def _jacobian(
    blocks_of: Callable[[Recorded], Blocks], func: Callable[..., Any], argnums: ArgNums, has_aux: bool
) -> Callable[..., Any]:
    @functools.wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        of_chosen, chosen = partially(func, args, kwargs, argnums)
        run = Recorded(of_chosen, chosen, has_aux)
        rows = []
        for output, blocks in zip(run.outputs, blocks_of(run), strict=True):
            pairs = zip(blocks, run.variables, strict=True)
            row = rebuild(chosen, [block.reshape(output.shape + x.shape) for block, x in pairs])
            rows.append(row[0] if isinstance(argnums, int) else row)
        result = rebuild(run.output, rows)
        return (result, run.for_caller(run.aux)) if has_aux else result

    return jacobian


def jacrev(
    func: Callable[..., Any], argnums: ArgNums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Callable[..., Any]:
    """A function that returns the Jacobian of `func`, of shape output.shape + input.shape. Best for few outputs."""
    return _jacobian(_by_rows, func, argnums, has_aux)


def jacfwd(func: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The same as `jacrev`, by forward mode. Best for few inputs."""
    return _jacobian(_by_columns, func, argnums, has_aux)


def hessian(func: Callable[..., Any], argnums: ArgNums = 0) -> Callable[..., Any]:
    """A function that returns all the second derivatives of `func`."""
    return jacfwd(jacrev(func, argnums), argnums)
