"""The forms that native code knows: compute, reduce, gather, write, view, and multiply matrices."""

from __future__ import annotations

from ...engine.dtypes import float16, float32, float64
from ...engine.op import Kind, Op
from ...ops.checks import REQUIRE
from ...ops.products import MATMUL
from ..program import Instruction
from ..simplify import functions_called


def _only_in_kernels(*inputs: object, **options: object) -> None:
    raise NotImplementedError("this op exists only inside kernels")


# Refuses an index outside [low, size), and counts a negative one from the end.
CHECK = Op("check_index", _only_in_kernels, scalar="in_range({0}, {low}, {size})")
# x at checked indices, which broadcast against the result.
GATHER = Op("gather", _only_in_kernels, kind=Kind.LINEAR)
# `follow(base, steps)[indices] = value`, or `+=`, in a loop over `space`. The result is the changed base.
# With `first`, no element that it writes has been written before.
WRITE = Op("write", _only_in_kernels, kind=Kind.LINEAR)
UNSET = Op("unset", _only_in_kernels, kind=Kind.LINEAR)  # memory that writes will fill completely

# Scalar functions that become vector code, and those that the C library computes one element at a time.
CIRCULAR = {"sin", "cos", "tan"}
VECTORISED = {float64: CIRCULAR | {"exp", "expm1", "log", "log1p", "tanh"}}
VECTORISED[float32] = VECTORISED[float64] | {"erf"}
FLOAT_ONLY = {"sqrt", "floor", "ceil", "trunc", "rint"}
FROM_LIBM = {"erf", "log2", "log10", "asin", "acos", "atan", "atan2", "sinh", "cosh", "asinh", "acosh", "atanh", "pow"}
ANY_DTYPE = {"abs", "int", "scramble", "uniform_at", "normal_from", "in_range", "require"}
WORTH_A_CALL = 2048  # elements; beyond this NumPy's vector code beats the C library, even at the cost of a call out


def is_check(instruction: Instruction) -> bool:
    """Whether it makes its step fail on a bad value."""
    return instruction.op is CHECK or (instruction.op is REQUIRE and has_native_types(instruction))


def takes_angle(instruction: Instruction) -> bool:
    """Whether it makes its step fail on an angle too large for the vector code."""
    return not CIRCULAR.isdisjoint(functions_called(instruction.op))


def has_native_types(instruction: Instruction) -> bool:
    return all(value.size and value.dtype != float16 for value in (instruction, *instruction.inputs))


def is_product(instruction: Instruction) -> bool:
    return instruction.op is MATMUL and instruction.dtype.kind == "f" and has_native_types(instruction)


def has_kernel(instruction: Instruction) -> bool:
    if instruction.op in (GATHER, WRITE):
        return True
    if instruction.op.scalar is None or not has_native_types(instruction):
        return False
    calls = functions_called(instruction.op) - ANY_DTYPE
    if calls and instruction.dtype.kind != "f":
        return False
    slow = calls - FLOAT_ONLY - VECTORISED.get(instruction.dtype, set())
    return not slow or (slow <= FROM_LIBM and instruction.size <= WORTH_A_CALL)
