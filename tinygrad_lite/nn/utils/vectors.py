"""All parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

from ...engine.errors import ShapeError
from ...engine.state import no_grad
from ...engine.tensor import Tensor
from ...ops.shape import cat


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The parameters flattened and joined. The result is in the graph."""
    return cat([parameter.flatten() for parameter in parameters])


@no_grad()
def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Copy the stretches of a vector back into the parameters."""
    parameters = list(parameters)
    sizes = [parameter.numel() for parameter in parameters]
    if vec.shape != (sum(sizes),):
        raise ShapeError(f"vector_to_parameters: {sum(sizes)} values are needed, not shape {vec.shape}")
    for parameter, values in zip(parameters, vec.split(sizes), strict=True):
        parameter.copy_(values.reshape(parameter.shape))
