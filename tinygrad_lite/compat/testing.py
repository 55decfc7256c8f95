"""`torch.testing`, for scripts that check their own results."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ops.create import as_tensor
from ..tree import leaves, tree_map

# PyTorch's default (rtol, atol) for floats of each size in bytes. Integers must be equal.
TOLERANCES = {2: (1e-3, 1e-5), 4: (1.3e-6, 1e-5), 8: (1e-7, 1e-7)}


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_dtype: bool = True,
    msg: str = "",
) -> None:
    """Raise AssertionError unless tensors or numbers, or containers of them, agree in shape, dtype and value."""
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close takes both rtol and atol, or neither")

    def check(one: Any, other: Any) -> None:
        a, b = (as_tensor(x).detach().numpy() for x in (one, other))
        if a.shape != b.shape or (check_dtype and a.dtype != b.dtype):
            raise AssertionError(msg or f"{a.dtype} of shape {a.shape} is not {b.dtype} of shape {b.shape}")
        floats = [TOLERANCES[x.itemsize] for x in (a, b) if x.dtype.kind == "f"]
        limits = max(floats, default=(0, 0)) if rtol is None or atol is None else (rtol, atol)
        np.testing.assert_allclose(a, b, limits[0], limits[1], equal_nan=equal_nan, err_msg=msg)

    if len(leaves(actual)) != len(leaves(expected)):
        raise AssertionError(msg or f"{len(leaves(actual))} values cannot match {len(leaves(expected))}")
    tree_map(check, actual, expected)
