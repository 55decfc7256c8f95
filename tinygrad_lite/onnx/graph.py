"""From a recorded program to ONNX nodes. Every size is a constant input of its node, and never an attribute."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from ..compiler.program import Instruction, Program
from ..engine import primitives
from ..engine.dtypes import DType, boolean, int32, int64
from ..engine.graph import Array
from ..engine.op import Op, Shape
from ..ops import elementwise as basic
from ..ops import functions, index, reduce, scan, shape
from ..ops.products import MATMUL
from ..ops.windows import WINDOWS
from .layers import LAYERS
from .rewrites import QUOTIENT, SCATTER

OPSET = 18


class Node(NamedTuple):
    kind: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


def equal(a: Array, b: Array) -> bool:
    return a is b or (a.dtype == b.dtype and np.array_equal(a, b, equal_nan=True))


class Graph:
    """The nodes and constants of a program. `weights` names arrays by their identity."""

    def __init__(self, program: Program, inputs: list[str], weights: Mapping[int, str]) -> None:
        self.nodes: list[Node] = []
        self.constants: dict[str, Array] = {}
        self.fixed: list[int] = []  # sizes that cannot be free, because a stride divides them
        self.program, self.inputs, self.weights = program, inputs, weights
        self.names = dict(zip(program.inputs, inputs, strict=True))
        for step in program.instructions:
            self.names[step] = self.translate(step, [self.names[x] for x in step.inputs])
        self.outputs = [self.names[output] for output in program.outputs]

    def translate(self, step: Instruction, inputs: list[str]) -> str:
        if step.size == 0:  # many ONNX ops fail on an empty result, and there is nothing to compute
            return self.add("Expand", step.dtype.type(0), step.shape)
        if step.op in ARITHMETIC:
            return self.arithmetic(step, ARITHMETIC[step.op], *inputs)
        translate = LAYERS[step.op].translate if step.op in LAYERS else TRANSLATIONS[step.op]
        return translate(self, step, *inputs, **step.options)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self.matches(other, self.constants)

    def matches(self, other: Graph, constants: Mapping[str, Array]) -> bool:
        """Whether `other` is this graph with these constants."""
        if (self.nodes, self.outputs, constants.keys()) != (other.nodes, other.outputs, other.constants.keys()):
            return False
        return self.fixed == other.fixed and all(
            equal(value, other.constants[name]) for name, value in constants.items()
        )

    def constant(self, value: Any) -> str:
        """Arrays keep their dtype. Python's numbers are sizes and axes."""
        name = self.weights.get(id(value), f"/constant{len(self.constants)}")
        self.constants[name] = np.asarray(value, getattr(value, "dtype", int64))
        return name

    def add(self, kind: str, *inputs: Any, results: int = 1, **attributes: Any) -> str:
        """Add a node, whose inputs are names or constants, and return the name of its last result."""
        names = tuple([x if isinstance(x, str) else self.constant(x) for x in inputs])
        outputs = tuple([f"/{kind}{len(self.nodes)}" + "'" * i for i in range(results)])
        self.nodes.append(Node(kind, names, outputs, attributes))
        return outputs[-1]

    def reshape(self, x: str, shape: Shape) -> str:
        return self.add("Reshape", x, shape, allowzero=1)

    def cast(self, x: str, old: DType, new: DType) -> str:
        return x if old == new else self.add("Cast", x, to=np_dtype_to_tensor_dtype(new))

    def arithmetic(self, step: Instruction, kind: str, *inputs: Any, **attributes: Any) -> str:
        """ONNX computes little with bools and short integers, so they go through int32."""
        dtype = step.inputs[1 if kind == "Where" else 0].dtype
        if dtype == boolean and kind.startswith("Bitwise"):
            return self.add(kind.removeprefix("Bitwise"), *inputs)
        if dtype.kind != "f" and kind in ("Floor", "Ceil", "Round"):
            return str(inputs[0])
        if dtype.kind != "f" and kind == "Relu":
            kind, inputs = "Max", (*inputs, self.constant(dtype.type(0)))
        wide = int32 if dtype.kind != "f" and dtype.itemsize < 4 else dtype
        condition, rest = (inputs[:1], inputs[1:]) if kind == "Where" else ((), inputs)
        operands = [self.cast(x, dtype, wide) if isinstance(x, str) else x for x in rest]
        result = self.add(kind, *condition, *operands, **attributes)
        compares = kind.startswith(("Equal", "Less", "Greater", "Arg", "TopK"))
        return result if compares else self.cast(result, wide, step.dtype)


def _constant(graph: Graph, step: Instruction, value: Array) -> str:
    bits = value.view(f"u{value.itemsize}")  # which tell -0.0 from 0.0
    if id(value) not in graph.weights and value.ndim and (bits == bits.flat[0]).all():
        return graph.add("Expand", value.flat[0], value.shape)  # so that its shape may follow the batch
    return graph.constant(value)


def _reshape(graph: Graph, step: Instruction, x: str, **options: Any) -> str:
    return graph.reshape(x, step.shape)


def _slice(graph: Graph, step: Instruction, x: str, key: tuple[Any, ...]) -> str:
    sizes, parts = step.inputs[0].shape, [part for part in key if part is not None]
    gap = next((i for i, part in enumerate(parts) if part is ...), len(parts))
    before, after = parts[:gap], parts[gap + 1 :]
    cuts = []
    for axis, part in [*enumerate(before), *enumerate(after, len(sizes) - len(after))]:
        if part != shape.ALL:
            kept = range(sizes[axis])[part if isinstance(part, slice) else slice(part, part + 1 or None)]
            # To ONNX a stop of -1 is the last element, and not the place before the first.
            cuts.append((kept.start, kept.stop if kept.stop >= 0 else -sizes[axis] - 1, axis, kept.step))
    x = graph.add("Slice", x, *zip(*cuts, strict=True)) if cuts else x
    return x if all(part is ... or isinstance(part, slice) for part in key) else _reshape(graph, step, x)


def _take(graph: Graph, step: Instruction, x: str, *indices: str) -> str:
    given = step.inputs[1:]
    indices = tuple([graph.cast(name, each.dtype, int64) for name, each in zip(indices, given, strict=True)])
    if len(indices) == 1:
        return graph.add("Gather", x, *indices)
    common = np.broadcast_shapes(*[each.shape for each in given])
    columns = [graph.add("Unsqueeze", graph.add("Expand", name, common), [-1]) for name in indices]
    return graph.add("GatherND", x, graph.add("Concat", *columns, axis=-1))


def _windows(graph: Graph, step: Instruction, x: str, size: Shape, stride: Shape, dilation: Shape) -> str:
    """The windows of one image's positions say where in each image to read."""
    outer, lengths = step.inputs[0].shape[: -len(size)], step.inputs[0].shape[-len(size) :]
    numbers = np.arange(np.prod(lengths), dtype=int32).reshape(lengths)
    places = WINDOWS(numbers, size=size, stride=stride, dilation=dilation)
    return graph.add("Gather", graph.reshape(x, (*outer, numbers.size)), places, axis=-1)


def _reduction(kind: str) -> Callable[..., str]:
    def translate(graph: Graph, step: Instruction, x: str, dims: Shape = (-1,), keepdim: bool = False) -> str:
        if not dims:
            return x
        axes, keep, finds = [dim + step.inputs[0].ndim for dim in dims], int(keepdim), kind.startswith("Arg")
        if finds:
            result = graph.arithmetic(step, kind, x, axis=axes[0], keepdims=keep)
        else:
            result = graph.arithmetic(step, kind, x, axes, keepdims=keep)
        if step.inputs[0].dtype.kind != "f" or not kind.endswith(("Max", "Min")):
            return result
        # Here a NaN beats every number. ONNX leaves that open, and runtimes skip it.
        nans = graph.cast(graph.add("IsNaN", x), boolean, int32)
        any_nan = graph.cast(graph.add("ReduceMax", nans, axes, keepdims=keep), int32, boolean)
        first = graph.add("ArgMax", nans, axis=axes[0], keepdims=keep) if finds else step.dtype.type(np.nan)
        return graph.add("Where", any_nan, first, result)

    return translate


def _top(graph: Graph, step: Instruction, x: str, k: int, descending: bool) -> str:
    dtype = step.inputs[0].dtype
    if dtype.kind == "f":  # NaN sorts last, where ONNX gives it no place
        x = graph.add("Where", graph.add("IsNaN", x), dtype.type(np.inf), graph.add("Min", x, np.finfo(dtype).max))
    return graph.arithmetic(step, "TopK", x, [k], largest=int(descending), results=2)


# The ops that are one node with the same inputs.
ARITHMETIC: dict[Op, str] = {
    **{getattr(basic, kind.upper()): kind for kind in ("Neg", "Sub", "Mul", "Div", "Abs", "Relu", "Where")},
    **{getattr(basic, kind.upper()): kind for kind in ("Floor", "Ceil", "Round")},
    **{getattr(basic, kind.upper()): f"Bitwise{kind}" for kind in ("And", "Or", "Xor", "Not")},
    **{getattr(functions, kind.upper()): kind for kind in ("Exp", "Log", "Sqrt", "Pow", "Erf")},
    **{getattr(functions, kind.upper()): kind for kind in ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan")},
    **{getattr(functions, kind.upper()): kind for kind in ("Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh")},
    **dict.fromkeys((basic.MAXIMUM, basic.CLAMP_MIN), "Max"),
    **dict.fromkeys((basic.MINIMUM, basic.CLAMP_MAX), "Min"),
    primitives.ADD: "Add",
    basic.EQ: "Equal",
    basic.LT: "Less",
    basic.LE: "LessOrEqual",
    basic.GT: "Greater",
    basic.GE: "GreaterOrEqual",
    QUOTIENT: "Div",
    MATMUL: "MatMul",
}

# Each takes the graph, the instruction, the names of its inputs and its options, and returns the result's name.
TRANSLATIONS: dict[Op, Callable[..., str]] = {
    primitives.CONSTANT: _constant,
    primitives.DETACH: lambda graph, step, x: x,
    primitives.CLONE: lambda graph, step, x: x,
    primitives.CAST: lambda graph, step, x, dtype: graph.cast(x, step.inputs[0].dtype, dtype),
    primitives.RESHAPE: _reshape,
    primitives.EXPAND: lambda graph, step, x, shape: graph.add("Expand", x, shape),
    shape.PERMUTE: lambda graph, step, x, order: graph.add("Transpose", x, perm=list(order)) if order else x,
    shape.CAT: lambda graph, step, *parts, dim: graph.add("Concat", *parts, axis=dim),
    shape.SLICE: _slice,
    index.TAKE: _take,
    index.ARANGE: lambda graph, step, size: graph.add("Range", 0, size, 1),
    SCATTER: lambda graph, step, x, values, places, **how: graph.add("ScatterElements", x, places, values, **how),
    WINDOWS: _windows,
    basic.FMOD: lambda graph, step, a, b: graph.arithmetic(step, "Mod", a, b, fmod=1),
    primitives.SUM: _reduction("ReduceSum"),
    reduce.AMAX: _reduction("ReduceMax"),
    reduce.AMIN: _reduction("ReduceMin"),
    reduce.ARGMAX: _reduction("ArgMax"),
    reduce.ARGMIN: _reduction("ArgMin"),
    scan.PROD: _reduction("ReduceProd"),
    scan.CUMSUM: lambda graph, step, x: graph.arithmetic(step, "CumSum", x, -1),
    scan.TOP: _top,
}
