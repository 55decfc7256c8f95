"""`export`: its arguments, and the file."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from .. import __version__
from ..compiler import Compiled
from ..engine.dtypes import DType, int64
from ..engine.graph import Array
from ..engine.op import Shape
from ..engine.tensor import Tensor
from ..ops.create import as_tensor
from ..tree import leaves, tree_map
from .batch import FITTED, FreeBatch, refusal
from .graph import OPSET, Graph, Node
from .recording import BoundModel, ExportError
from .state import check_repeats

Axes = Mapping[str, Sequence[int] | Mapping[int, str]]


def export(
    model: Callable[..., Any],
    args: Any,
    f: str | os.PathLike[str] | IO[bytes],
    kwargs: dict[str, Any] | None = None,
    *,
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
    dynamic_axes: Axes | None = None,
) -> None:
    """Write a module, as it runs in evaluation mode, or a function of tensors to an ONNX file.

    `args` is an example input, or a tuple of them. The first dimension of each is the batch, whose size stays free.
    `dynamic_axes={"input": [1]}` puts the batch elsewhere, and `dynamic_axes={}` fixes every size.
    """
    if not callable(model) or not (isinstance(f, str | os.PathLike) or hasattr(f, "write")):
        raise TypeError("export takes a module or a function, its example inputs, and a path or a binary file")
    given = (args if isinstance(args, tuple) else (args,), kwargs or {})
    arguments = tree_map(lambda leaf: as_tensor(leaf) if isinstance(leaf, np.ndarray) else leaf, given)
    examples = [np.asarray(leaf._data).view() for leaf in leaves(arguments) if isinstance(leaf, Tensor)]
    if not examples:
        raise TypeError("export needs at least one tensor among the example inputs")
    inputs = _names("input", input_names, len(examples))
    bound = BoundModel(model.__wrapped__ if isinstance(model, Compiled) else model, arguments, inputs)
    graph = bound.graph(examples)
    outputs = _names("output", output_names, len(graph.outputs))
    if len({*inputs, *outputs}) < len(inputs) + len(outputs):
        raise ValueError(f"the names of the inputs and outputs must all differ: {inputs} and {outputs}")
    if sum(value.nbytes for value in graph.constants.values()) >= 2**31:
        raise ExportError("an ONNX file holds at most 2 GB of weights")
    check_repeats(bound, examples)
    axes, label = _batch_axes(dynamic_axes, dict(zip(inputs, examples, strict=True)), outputs)
    places = [(i, axis) for i, each in enumerate(axes) for axis in each]
    sizes = {examples[i].shape[axis] for i, axis in places}
    if len(sizes) > 1 or 0 in sizes:
        raise refusal(f"the examples need one batch size above 0, and have {sorted(sizes)}")
    if sizes:
        free = FreeBatch(bound, examples, axes)
        proto = _proto(_with_rules(free, *places[0]), free.graphs, outputs, label)
        free.check(sizes.pop(), lambda arrays: _evaluate(proto, dict(zip(inputs, arrays, strict=True))))
    else:
        proto = _proto(graph, [graph], outputs, label)
    onnx.checker.check_model(proto, full_check=True)
    onnx.save_model(proto, f, format="protobuf")


def _names(stem: str, given: Sequence[str], count: int) -> list[str]:
    if isinstance(given, str) or len(given) > count or not all(isinstance(name, str) and name for name in given):
        raise ValueError(f"{stem}_names must be a list of at most {count} names, not {given!r}")
    return [*given, *[f"{stem}_{i}" if count > 1 else stem for i in range(len(given), count)]]


def _batch_axes(chosen: Axes | None, examples: dict[str, Array], outputs: list[str]) -> tuple[list[Shape], str]:
    """Each input's dimensions that have the free size, and that size's name. The outputs' follow from them."""
    if chosen is None:
        return [(0,) if example.ndim else () for example in examples.values()], "batch"
    if unknown := chosen.keys() - {*examples, *outputs}:
        raise ValueError(f"dynamic_axes names {sorted(unknown)}, but the inputs are {list(examples)}")
    labels = {label for name in examples if isinstance(axes := chosen.get(name), Mapping) for label in axes.values()}
    if len(labels) > 1:
        raise ExportError(f"only one size can be free, and dynamic_axes names {sorted(labels)}")
    for name, example in examples.items():
        if not all(-example.ndim <= axis < example.ndim for axis in chosen.get(name, ())):
            raise ValueError(f"dynamic_axes: {name} has the shape {example.shape}, and no dimension {chosen[name]}")
    found = [tuple([axis % example.ndim for axis in chosen.get(name, ())]) for name, example in examples.items()]
    return found, labels.pop() if labels else "batch"


def _with_rules(free: FreeBatch, input: int, axis: int) -> Graph:
    """The graph, with nodes in front that work out its changing constants from an input's shape."""
    graph = copy.copy(free.graph)
    graph.nodes, graph.constants = list(graph.nodes), dict(graph.constants)
    size = functools.cache(lambda: graph.add("Gather", graph.add("Shape", graph.inputs[input]), axis))
    known: dict[tuple[Shape, bytes], str] = {}
    computed = set()
    targets = {node.inputs[1] for node in graph.nodes if node.kind == "Reshape"}
    for name, rule in free.rules.items():
        # A reshape can work out one size by itself. Then the runtime knows the others before it runs.
        if name in targets and (changes := rule[1:].any(0)).sum() == 1 and graph.constants[name].all():
            graph.constants[name] = np.where(changes, -1, graph.constants[name])
            continue
        computed.add(name)
        if (key := (rule.shape, rule.tobytes())) not in known:
            a, b, c = rule
            slope = graph.add("Add", b, graph.add("Mul", size(), c)) if c.any() else b
            known[key] = graph.add("Add", a, graph.add("Mul", size(), slope))
        graph.nodes.append(Node("Identity", (graph.cast(known[key], int64, graph.constants[name].dtype),), (name,), {}))
    graph.nodes = graph.nodes[len(free.graph.nodes) :] + free.graph.nodes
    graph.constants = {name: value for name, value in graph.constants.items() if name not in computed}
    return graph


def _declared(name: str, dtype: DType, shapes: Sequence[Shape], label: str) -> Any:
    """An input or output that has these shapes at the FITTED sizes."""
    dims = [
        label if sizes == FITTED else sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)
    ]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), dims)


def _proto(graph: Graph, recordings: Sequence[Graph], outputs: list[str], label: str) -> Any:
    ends = [Node("Identity", (value,), (name,), {}) for value, name in zip(graph.outputs, outputs, strict=True)]
    nodes = [helper.make_node(n.kind, n.inputs, n.outputs, n.outputs[0], **n.attributes) for n in graph.nodes + ends]
    values = zip(*[(*each.program.inputs, *each.program.outputs) for each in recordings], strict=True)
    ports = [
        _declared(name, same[0].dtype, [value.shape for value in same], label)
        for name, same in zip(graph.inputs + outputs, values, strict=True)
    ]
    weights = [numpy_helper.from_array(value, name) for name, value in graph.constants.items()]
    body = helper.make_graph(nodes, "model", ports[: len(graph.inputs)], ports[len(graph.inputs) :], weights)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model_gen_version(
        body, opset_imports=opsets, producer_name="tinygrad_lite", producer_version=__version__
    )


def _evaluate(proto: Any, inputs: dict[str, Array]) -> Any:
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(proto).run(None, inputs)
