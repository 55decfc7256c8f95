"""einops for these tensors: import its functions, and the layers `Rearrange` and `Reduce`, from here.

einops finds a backend among the subclasses of its `AbstractBackend`, so defining one is all that it takes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from einops import einsum, pack, parse_shape, rearrange, reduce, repeat, unpack
from einops._backends import AbstractBackend
from einops.layers import RearrangeMixin, ReduceMixin

from .engine.tensor import Tensor
from .nn.module import Module
from .ops.einsum import einsum as sum_products
from .ops.shape import cat, stack

__all__ = ["Rearrange", "Reduce", "einsum", "pack", "parse_shape", "rearrange", "reduce", "repeat", "unpack"]


class Backend(AbstractBackend):  # type: ignore[misc]
    framework_name = "tinygrad_lite"

    def is_appropriate_type(self, tensor: object) -> bool:
        return isinstance(tensor, Tensor)

    def is_float_type(self, x: Tensor) -> bool:
        return x.is_floating_point()

    def to_numpy(self, x: Tensor) -> Any:
        return x.detach().numpy()

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return x.permute(axes)

    def reduce(self, x: Tensor, operation: str, axes: Sequence[int]) -> Any:
        if operation == "prod":  # it takes one dimension at a time
            return x.movedim(axes, range(len(axes))).flatten(0, len(axes) - 1).prod(0)
        return getattr(x, {"min": "amin", "max": "amax"}.get(operation, operation))(axes)

    def add_axis(self, x: Tensor, new_position: int) -> Tensor:
        return x.unsqueeze(new_position)

    def tile(self, x: Tensor, repeats: Sequence[int]) -> Tensor:
        return x.repeat(repeats)

    def stack_on_zeroth_dimension(self, tensors: list[Tensor]) -> Tensor:
        return stack(tensors)

    def concat(self, tensors: list[Tensor], axis: int) -> Tensor:
        return cat(tensors, axis)

    def einsum(self, pattern: str, *x: Tensor) -> Tensor:
        return sum_products(pattern, *x)


class Rearrange(RearrangeMixin, Module):  # type: ignore[misc]
    """`rearrange` as a layer."""

    def forward(self, input: Tensor) -> Any:
        return super()._apply_recipe(input)


class Reduce(ReduceMixin, Module):  # type: ignore[misc]
    """`reduce` as a layer."""

    def forward(self, input: Tensor) -> Any:
        return super()._apply_recipe(input)
