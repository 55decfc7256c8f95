"""The activations that are one op each, as in a textbook, a picture and ONNX. `nn` has their functions and layers."""

from __future__ import annotations

import math
from collections.abc import Callable

from ..engine.op import Op, Value
from ..engine.primitives import KEEP
from .elementwise import CLAMP_MAX, CLAMP_MIN, RELU
from .functions import ERF, EXP, EXPM1, SIGMOID, TANH, function


def _with_slope(g: Value, x: Value, below: Value) -> Value:
    """A slope of 1 above 0. At 0 itself it is the one from below, as in PyTorch."""
    above = x > 0
    return KEEP(g, above) + KEEP(g * below, ~above)


LEAKY_RELU = function(
    "leaky_relu",
    lambda x, negative_slope: RELU(x) + CLAMP_MAX(x, 0) * negative_slope,
    lambda g, out, x, negative_slope: _with_slope(g, x, negative_slope),
)
ELU = function(
    "elu",
    lambda x, alpha: RELU(x) + EXPM1(CLAMP_MAX(x, 0)) * alpha,
    lambda g, out, x, alpha: _with_slope(g, x, alpha * EXP(CLAMP_MAX(x, 0))),
)
HARDTANH = function(
    "hardtanh",
    lambda x, min_val, max_val: CLAMP_MAX(CLAMP_MIN(x, min_val), max_val),
    lambda g, out, x, min_val, max_val: KEEP(g, (x > min_val) & (x < max_val)),
    selects=True,
)


def _gated(name: str, gate: Callable[[Value], Value], bend: Callable[[Value, Value], Value]) -> Op:
    """`x * gate(x)`, whose slope is `gate(x) + x * gate'(x)`. `bend(x, gate(x))` is the second term."""

    def keeping(x: Value) -> tuple[Value, Value]:
        opening = gate(x)
        return x * opening, opening

    def rule(g: Value, out: Value, x: Value, kept: Value = None) -> Value:
        opening = gate(x) if kept is None else kept
        return g * (opening + bend(x, opening))

    return function(
        name, lambda x: keeping(x)[0], rule, keeping=keeping, joint_rule=lambda *values, **kept: [rule(*values, **kept)]
    )


SQUASH, CUBIC = math.sqrt(2 / math.pi), 0.044715


def _tanh_bend(x: Value, p: Value) -> Value:
    linear = p * (1 - p) * x * (2 * SQUASH)  # 0 for a large x, before a power of x can overflow
    return linear + linear * x * x * (3 * CUBIC)


SILU = _gated("silu", SIGMOID, lambda x, p: x * p * (1 - p))
GELU = _gated(
    "gelu",
    lambda x: 0.5 + 0.5 * ERF(x * math.sqrt(0.5)),
    lambda x, p: x * EXP(-0.5 * x * x) / math.sqrt(2 * math.pi),
)
GELU_TANH = _gated("gelu_tanh", lambda x: 0.5 + 0.5 * TANH((x + CUBIC * (x * x * x)) * SQUASH), _tanh_bend)
