"""`summary`: a model's layers as a table."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..engine.op import Op, Options, Shape
from ..nn import Module
from ..ops.convolution import CONV, CONV_TRANSPOSE
from ..ops.products import LINEAR, MATMUL
from ..recording.recorder import Recorder
from ..recording.restore import Restorer
from ..recording.revisions import Stored
from ..recording.trace import Group
from .console import printable
from .drawing import check_depth
from .formulas import Symbol, parts_of, plainly
from .opening import forward_of
from .text import table_of
from .wording import short_settings


class SummaryRow(NamedTuple):
    """One call of a module. The counts include the modules within it."""

    name: str  # its place in the model, such as "layer1.0.conv1"
    type: str
    level: int  # 0 for the model
    settings: str
    output_shapes: tuple[Shape, ...]
    parameters: int
    multiply_adds: int
    repeated: bool  # whether an earlier row has the same module


class Summary(list[SummaryRow]):
    """A row for each call of a module, and the totals. It prints as a table."""

    def __init__(self, rows: list[SummaryRow], model: Module, multiply_adds: int) -> None:
        super().__init__(rows)
        self.multiply_adds = multiply_adds
        self.parameters = sum(p.numel() for p in model.parameters())
        self.trainable = sum(p.numel() for p in model.parameters() if p.requires_grad)
        self.parameter_bytes = sum(p.numel() * p.dtype.itemsize for p in model.parameters())

    def __str__(self) -> str:
        rows: list[tuple[str, ...]] = [("layer", "output shape", "parameters", "multiply-adds", "settings")]
        for row in self:
            title = "  " * row.level + (f"{row.name}: {row.type}" if row.name else row.type)
            shapes = ", ".join([*map(str, row.output_shapes[:3]), *["…"] * (len(row.output_shapes) > 3)])
            parameters = "" if not row.parameters else "(shared)" if row.repeated else f"{row.parameters:,}"
            rows.append((title, shapes, parameters, f"{row.multiply_adds:,}" * bool(row.multiply_adds), row.settings))
        size = self.parameter_bytes
        totals = [
            f"{self.parameters:,} parameters ({f'{size / 1e6:.3g} MB' if size > 1e5 else f'{size:,} bytes'}), "
            f"of which {self.trainable:,} are trained",
            f"{self.multiply_adds:,} multiply-adds in matrix products and convolutions, for these inputs",
        ]
        return printable("\n".join([*table_of(rows, right=(2, 3)), "", *totals]))

    __repr__ = __str__


def _multiply_adds(op: Op, operands: Sequence[Stored | Symbol], options: Options, result: Shape) -> int:
    """For each number of a product, the length of the sum that gives it."""
    if op in (MATMUL, LINEAR):
        return math.prod(result) * operands[0].shape[-1]
    if op in (CONV, CONV_TRANSPOSE):
        return math.prod(result if op is CONV else operands[0].shape) * math.prod(operands[1].shape[1:])
    with plainly():
        formula = forward_of(op, [Symbol("x", x.shape, x.dtype) for x in operands], options)
    return 0 if formula is None else sum(_multiply_adds(*x.made, x.shape) for x in parts_of(formula) if x.made)


def summary(model: Module, *inputs: Any, depth: int | None = None, **keywords: Any) -> Summary:
    """Run `model(*inputs, **keywords)`, and list each layer's settings, output shape, parameters and multiply-adds.

    `depth` lists only that many levels of modules. Nothing changes.
    """
    check_depth(depth)
    if not isinstance(model, Module):
        raise TypeError(f"summary takes an nn.Module and its inputs, not {type(model).__name__}")
    with Restorer(model, inputs, keywords) as restorer:
        recorder = Recorder(restorer)
        recorder.run(lambda: model(*inputs, **keywords))
    work, total = Counter[Group](), 0
    for value in recorder.trace.everything:
        if value.op is not None:
            count = _multiply_adds(value.op, value.stored_args, value.options, value.shape)
            work.update(dict.fromkeys(value.path, count))
            total += count
    names = {id(module): name for name, module in model.named_modules()}
    rows, seen = [], set()
    for call, level in recorder.calls.modules:
        module = call.module
        if depth is None or level <= depth:
            shapes, count = tuple([x.shape for x in call.results]), sum(p.numel() for p in module.parameters())
            name, repeated = names.get(id(module), ""), id(module) in seen
            rows.append(SummaryRow(name, call.title, level, short_settings(call), shapes, count, work[call], repeated))
            seen.add(id(module))
    return Summary(rows, model, total)
