"""`functional_call`: run a module as a function of its parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..engine.tensor import Tensor


def functional_call(
    module: Any,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = (),
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call `module` with the given tensors in place of the parameters and buffers of those names."""
    dicts = parameter_and_buffer_dicts
    given = dict(dicts) if isinstance(dicts, Mapping) else {name: t for each in dicts for name, t in each.items()}
    with module._using(given, tie_weights=tie_weights, strict=strict):
        return module(*(args if isinstance(args, tuple) else (args,)), **(kwargs or {}))
