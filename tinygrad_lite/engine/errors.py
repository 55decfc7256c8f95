"""The errors that ops raise. Each is also the type that PyTorch or NumPy would raise in its place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .op import Kind, Op


class ShapeError(RuntimeError, ValueError):
    """The shapes of the operands do not fit the op."""


class DTypeError(RuntimeError, TypeError):
    """The dtype of an operand does not fit the op."""


class OutOfRangeError(IndexError, RuntimeError):
    """An index or a dimension lies outside the tensor."""


def failure(op: Op, args: Sequence[Any], error: Exception) -> Exception:
    """NumPy's complaint, restated with the op, its operands and the likely fix."""
    operands = " and ".join(f"{arg.dtype} {arg.shape}" for arg in args)
    if isinstance(error, TypeError):
        return DTypeError(f"{op.name} is not defined for {operands}; convert with .float(), .long() or .bool()")
    if op.kind is Kind.ELEMENTWISE and "broadcast" in str(error):
        return ShapeError(
            f"{op.name}: shapes {' and '.join(str(arg.shape) for arg in args)} do not broadcast. Counted from "
            "the right, sizes must be equal or 1; .unsqueeze() or .reshape() can line them up"
        )
    kind = OutOfRangeError if isinstance(error, IndexError) else ShapeError
    return kind(f"{op.name} of {operands}: {op.hint or error}" if args else f"{op.name}: {error}")
