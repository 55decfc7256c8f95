"""Composed ops that ONNX has whole. A runtime has fast kernels for these, and fuses them with their neighbours.

An op that is not listed here, or whose case ONNX does not cover, is broken up into the ops of its forward.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..compiler.program import Instruction
from ..engine.dtypes import float32
from ..engine.op import Op, Options, Shape
from ..engine.primitives import ADD
from ..engine.tensor import Tensor
from ..nn import standardize, through_time
from ..ops import activations, functions, pooling, reduce
from ..ops.convolution import CONV, CONV_TRANSPOSE
from ..ops.elementwise import DIV, MUL
from ..ops.interpolation import CUBIC, INTERPOLATE
from ..ops.products import LINEAR, MATMUL
from ..ops.windows import Grid

if TYPE_CHECKING:
    from .graph import Graph


class Layer(NamedTuple):
    # Takes the graph, the instruction, the names of its inputs and its options, and returns the result's name.
    translate: Callable[..., str]
    # Takes the op's own arguments, and says whether ONNX has this case.
    covers: Callable[..., bool] = lambda *inputs, **options: True


def stays_whole(op: Op, inputs: Sequence[Tensor], options: Options) -> bool:
    """Runtimes have most of these kernels only for float32, and not for empty tensors."""
    if op not in LAYERS or inputs[0].dtype != float32 or any(0 in x.shape for x in inputs):
        return False
    return LAYERS[op].covers(*inputs, **options)


def _linear(graph: Graph, step: Instruction, x: str, weight: str, *bias: str) -> str:
    if step.ndim == 2:
        return graph.add("Gemm", x, weight, *bias, transB=1)
    product = graph.add("MatMul", x, graph.add("Transpose", weight, perm=[1, 0]))
    return graph.add("Add", product, *bias) if bias else product


def _on_images(graph: Graph, step: Instruction, rank: int, kind: str, x: str, *more: Any, **attributes: Any) -> str:
    """A node that needs exactly one batch dimension."""
    if step.ndim == rank + 2:
        return graph.add(kind, x, *more, **attributes)
    images = graph.reshape(x, (math.prod(step.shape[: -rank - 1]), *step.inputs[0].shape[-rank - 1 :]))
    return graph.reshape(graph.add(kind, images, *more, **attributes), step.shape)


def _window(graph: Graph, step: Instruction, grid: Grid) -> Options:
    lengths = step.inputs[0].shape[-grid.rank :]
    graph.fixed += [length for length, stride in zip(lengths, grid.stride, strict=True) if stride > 1]
    attributes = {"kernel_shape": grid.size, "strides": grid.stride, "pads": grid.before + grid.after}
    return attributes | ({"dilations": grid.dilation} if max(grid.dilation) > 1 else {})


def _convolution(kind: str) -> Layer:
    def translate(
        graph: Graph,
        step: Instruction,
        x: str,
        *weights: str,
        groups: int = 1,
        output_padding: Shape = (),
        **layout: Shape,
    ) -> str:
        grid = Grid.of(step.inputs[1].shape[2:], **layout)
        extra: Options = {"output_padding": output_padding} if output_padding else {}
        return _on_images(
            graph, step, grid.rank, kind, x, *weights, group=groups, **_window(graph, step, grid), **extra
        )

    return Layer(translate)


def _max_pool(graph: Graph, step: Instruction, x: str, **options: Any) -> str:
    grid = pooling.pooling_grid(step.inputs[0].shape[-len(options["kernel_size"]) :], **options)
    return _on_images(graph, step, grid.rank, "MaxPool", x, **_window(graph, step, grid))


def _has_max_pool(x: Tensor, kernel_size: Shape, **options: Any) -> bool:
    """`ceil_mode` is written as padding, which runtimes want to be less than the kernel."""
    grid = pooling.pooling_grid(x.shape[-len(kernel_size) :], kernel_size, **options)
    return all(map(operator.lt, grid.after, kernel_size))


def _avg_pool(graph: Graph, step: Instruction, x: str, kernel_size: Shape, **options: Any) -> str:
    rank = len(kernel_size)
    windows, divisor = pooling.averages_on_a_grid(step.inputs[0].shape, kernel_size, **options)
    if isinstance(windows, pooling.Sliding):
        # ONNX can count all the padding or none. Any other divisor is a factor after that.
        counts_padding = np.ndim(divisor) == 0 or options.get("count_include_pad", True)
        how = _window(graph, step, windows.grid) | {"count_include_pad": int(counts_padding)}
        means = _on_images(graph, step, rank, "AveragePool", x, **how)
    else:
        counts_padding, means = True, _on_images(graph, step, rank, "GlobalAveragePool", x)
    factor = np.asarray(math.prod(kernel_size) / divisor, float32)
    return graph.add("Mul", means, factor) if counts_padding and (factor != 1).any() else means


def _resize(
    graph: Graph, step: Instruction, x: str, size: Shape, mode: str = "nearest", align_corners: bool = False
) -> str:
    nearest, lengths = mode.startswith("nearest"), step.inputs[0].shape[2:]
    how: Options = {
        "mode": "nearest" if nearest else "cubic" if mode == "bicubic" else "linear",
        "nearest_mode": "floor",
        "coordinate_transformation_mode": "asymmetric"
        if nearest
        else "align_corners"
        if align_corners
        else "half_pixel",
    }
    if any(map(operator.mod, size, lengths)):
        return graph.add("Resize", x, "", "", step.shape, **how)
    return graph.add("Resize", x, "", np.array([1, 1, *map(operator.truediv, size, lengths)], float32), **how)


def _has_resize(x: Tensor, size: Shape, mode: str = "nearest", align_corners: bool = False, **other: Any) -> bool:
    """Unless it only repeats elements, the nearest one depends on how the runtime rounds."""
    repeats = not any(map(operator.mod, size, x.shape[2:]))
    return not other and x.ndim == len(size) + 2 and (repeats or not mode.startswith("nearest"))


def _is_a_product(value: Instruction) -> bool:
    """Perhaps a scaled one. Either way, nobody has masked it with -inf."""
    if value.op in (MUL, DIV) and not value.inputs[1].shape:
        value = value.inputs[0]
    return value.op in (MATMUL, LINEAR, CONV)


def _softmax(kind: str, masked: float) -> Layer:
    """A row that is all -inf gives `masked` here, and NaN in ONNX."""

    def translate(graph: Graph, step: Instruction, x: str, dims: Shape) -> str:
        result, scores = graph.add(kind, x, axis=dims[0]), step.inputs[0]
        if _is_a_product(scores):
            return result
        if scores.op is ADD and _is_a_product(scores.inputs[0]) and scores.inputs[1].ndim >= -dims[0]:
            x = graph.names[scores.inputs[1]]  # an attention mask, which is smaller and often a constant
        # The maximum may skip a NaN, but the sum does not.
        tests = [graph.add("Equal", graph.add(f"Reduce{how}", x, dims), np.float32(-np.inf)) for how in ("Max", "Sum")]
        return graph.add("Where", graph.add("And", *tests), np.float32(masked), result)

    return Layer(translate, lambda x, dims: len(dims) == 1)


def _affine(graph: Graph, x: str, affine: Sequence[str]) -> str:
    for kind, operand in zip(("Mul", "Add"), affine, strict=False):
        x = graph.add(kind, x, operand)
    return x


def _scale_and_shift(shape: Shape, given: Sequence[str] = ()) -> list[Any]:
    """ONNX wants both."""
    return [*given, *[np.ones(shape, float32), np.zeros(shape, float32)][len(given) :]]


def _batch_norm(graph: Graph, step: Instruction, x: str, *by_channel: str, eps: float) -> str:
    mean, variance, *affine = [graph.reshape(each, step.shape[1:2]) for each in by_channel]
    inputs = *_scale_and_shift(step.shape[1:2], affine), mean, variance
    return graph.add("BatchNormalization", x, *inputs, epsilon=float(eps))


def _has_batch_norm(x: Tensor, *by_channel: Tensor, eps: float) -> bool:
    return all(each.shape == (x.shape[1], *[1] * (x.ndim - 2)) for each in by_channel)


def _layer_norm(graph: Graph, step: Instruction, x: str, *affine: str, dims: Shape, eps: float) -> str:
    inputs = _scale_and_shift(step.shape[dims[0] :], affine)
    return graph.add("LayerNormalization", x, *inputs, axis=dims[0], epsilon=float(eps))


def _instance_norm(graph: Graph, step: Instruction, x: str, *affine: str, dims: Shape, eps: float) -> str:
    """Group norm too: its input has the groups where this has the channels."""
    inputs = _scale_and_shift(step.shape[1:2])
    return _affine(graph, graph.add("InstanceNormalization", x, *inputs, epsilon=float(eps)), affine)


def _rms_norm(graph: Graph, step: Instruction, x: str, *weight: str, dims: Shape, eps: float) -> str:
    mean_square = graph.add("ReduceMean", graph.add("Pow", x, np.float32(2)), dims)
    return _affine(
        graph, graph.add("Div", x, graph.add("Sqrt", graph.add("Add", mean_square, np.float32(eps)))), weight
    )


def _recurrent(kind: str, gates: Shape, states: int = 1, **attributes: Any) -> Layer:
    """`gates` are the positions of ours, in ONNX's order."""

    def translate(graph: Graph, step: Instruction, x: str, *inputs: str, reverse: bool = False) -> str:
        units = step.shape[-1]
        rows = np.arange(len(gates) * units).reshape(-1, units)[list(gates)].reshape(1, -1)  # 1 for the direction
        w_ih, w_hh, *biases = [graph.add("Gather", each, rows) for each in inputs[states:]]
        bias = graph.add("Concat", *biases, axis=1) if biases else ""
        first = [graph.add("Unsqueeze", state, [0]) for state in inputs[:states]]
        how = attributes | {"hidden_size": units, "direction": "reverse" if reverse else "forward"}
        graph.add(kind, x, w_ih, w_hh, bias, "", *first, results=1 + states, **how)
        outputs, _, *last_c = graph.nodes[-1].outputs
        outputs = graph.add("Squeeze", outputs, [1])
        return graph.add("Concat", outputs, *last_c, axis=0) if last_c else outputs

    return Layer(translate, lambda x, *inputs, **options: len(x) > 1)  # a cell's one step is quicker as two products


def _mean(graph: Graph, step: Instruction, x: str, dims: Shape, keepdim: bool) -> str:
    return graph.add("ReduceMean", x, dims, keepdims=int(keepdim)) if dims else x


# Runtimes recognise the two forms of GELU by exactly these nodes.


def _gated(graph: Graph, x: str, centred_chance: str) -> str:
    return graph.add("Mul", graph.add("Mul", x, graph.add("Add", centred_chance, np.float32(1))), np.float32(0.5))


def _gelu(graph: Graph, step: Instruction, x: str) -> str:
    return _gated(graph, x, graph.add("Erf", graph.add("Div", x, np.float32(math.sqrt(2)))))


def _gelu_tanh(graph: Graph, step: Instruction, x: str) -> str:
    cubic = graph.add("Add", x, graph.add("Mul", graph.add("Pow", x, np.float32(3)), np.float32(activations.CUBIC)))
    return _gated(graph, x, graph.add("Tanh", graph.add("Mul", cubic, np.float32(activations.SQUASH))))


def _clip(graph: Graph, step: Instruction, x: str, min_val: float, max_val: float) -> str:
    return graph.add("Clip", x, np.float32(min_val), np.float32(max_val))


def _leaky_relu(graph: Graph, step: Instruction, x: str, negative_slope: float) -> str:
    return graph.add("LeakyRelu", x, alpha=float(negative_slope))


LAYERS: dict[Op, Layer] = {
    LINEAR: Layer(_linear),
    CONV: _convolution("Conv"),
    CONV_TRANSPOSE: _convolution("ConvTranspose"),
    pooling.MAX_POOL: Layer(_max_pool, _has_max_pool),
    pooling.AVG_POOL: Layer(_avg_pool),
    INTERPOLATE: Layer(_resize, _has_resize),
    CUBIC: Layer(_resize, _has_resize),
    standardize.FROZEN_BATCH_NORM: Layer(_batch_norm, _has_batch_norm),
    standardize.LAYER_NORM: Layer(_layer_norm, lambda x, *affine, dims, eps: all(w.ndim == len(dims) for w in affine)),
    standardize.INSTANCE_NORM: Layer(_instance_norm, lambda x, *affine, dims, eps: 0 < len(dims) == x.ndim - 2),
    standardize.GROUP_NORM: Layer(_instance_norm, lambda x, *affine, dims, eps: x.ndim == 4),
    standardize.RMS_NORM: Layer(_rms_norm),
    through_time.RNN_TANH: _recurrent("RNN", (0,)),
    through_time.RNN_RELU: _recurrent("RNN", (0,), activations=["Relu"]),
    through_time.GRU: _recurrent("GRU", (1, 0, 2), linear_before_reset=1),
    through_time.LSTM: _recurrent("LSTM", (0, 3, 1, 2), states=2),
    reduce.SOFTMAX: _softmax("Softmax", 0),
    reduce.LOG_SOFTMAX: _softmax("LogSoftmax", -math.inf),
    reduce.MEAN: Layer(_mean),
    functions.SIGMOID: Layer(lambda graph, step, x: graph.add("Sigmoid", x)),
    activations.SILU: Layer(lambda graph, step, x: graph.add("Mul", x, graph.add("Sigmoid", x))),
    activations.GELU: Layer(_gelu),
    activations.GELU_TANH: Layer(_gelu_tanh),
    activations.HARDTANH: Layer(_clip),
    activations.LEAKY_RELU: Layer(_leaky_relu),
    activations.ELU: Layer(lambda graph, step, x, alpha: graph.add("Elu", x, alpha=float(alpha))),
}
