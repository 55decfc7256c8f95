"""`draw_network`: the classic picture of dropout, a thinned network beside the full one."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ..engine.tensor import Tensor
from ..nn import Module
from ..ops.elementwise import MUL
from ..ops.products import LINEAR
from ..recording.recorder import recording
from ..recording.trace import Entry, EntryRole, Trace
from . import labels
from .elements import Marks
from .labels import FONT, GREY, font
from .picture import Picture

MOST_UNITS = 12  # in a column; a wider layer shows its first units
ACROSS, DOWN = 1.15, 0.42  # inches between layers, and between units


def _layers(trace: Trace, x: Tensor) -> list[Marks]:
    """The units that each layer keeps. From the input on, each Linear starts a layer, and each mask thins one."""
    behind = {trace.find(x)}
    chain: list[Entry] = []
    for value in trace.values:
        if not behind.isdisjoint(value.inputs):
            behind.add(value)
            chain.append(value)
    linears = [value for value in chain if value.op is LINEAR]
    sizes = [(value.args[0].shape[-1], value.shape[-1]) for value in linears]
    in_a_row = all(before[1] == after[0] for before, after in itertools.pairwise(sizes))
    weighted = [
        value for value in trace.values if any(o.role is EntryRole.PARAMETER and o.data.ndim > 1 for o in value.inputs)
    ]
    if not linears or not in_a_row or weighted != linears:
        raise ValueError("draw_network draws an MLP: Linear layers in a row. viz.draw takes any model")
    layers = [np.ones(sizes[0][0], bool)]
    for value in chain:
        if value.op is LINEAR:
            layers.append(np.ones(value.shape[-1], bool))
        for operand in value.inputs if value.op is MUL else ():
            if operand.role is EntryRole.MASK:
                first_sample = np.broadcast_to(operand.data, value.shape).reshape(-1)[: len(layers[-1])]
                layers[-1] &= first_sample != 0
    return layers


def _caption(layer: Marks, thinned: bool) -> str:
    units, kept = len(layer), int(layer.sum())
    return f"{kept} of {units}" if thinned and kept < units else f"{units} unit{'s' * (units > 1)}"


def _add_panel(graph: Any, layers: list[Marks], thinned: bool) -> None:
    left, tallest = thinned * (len(layers) + 0.1) * ACROSS, min(max(map(len, layers)), MOST_UNITS)
    side = "thinned" if thinned else "full"

    def text(name: str, label: str, x: float, y: float) -> None:
        graph.node(f"{side}_{name}", f"<{label}>", shape="plain", style="", fixedsize="false", pos=f"{x:.3f},{y:.3f}!")

    top = (tallest - 1) / 2 * DOWN
    title = "Thinned by dropout, for one sample" if thinned else "The full network"
    text("title", font(title, size=14, bold=True), left + (len(layers) - 1) / 2 * ACROSS, top + 0.55)
    columns = []
    for level, layer in enumerate(layers):
        x, shown, units = left + level * ACROSS, layer[:MOST_UNITS], []
        for unit, kept in enumerate(shown):
            name, alive = f"{side}_{level}_{unit}", kept or not thinned
            look = {"fillcolor": labels.FILLS[EntryRole.INPUT] if level == 0 else labels.tint(labels.BLUE, 0.6)}
            look["color"] = labels.BORDERS[EntryRole.INPUT] if level == 0 else labels.VALUE_INK
            if not alive:
                look = {"fillcolor": "white", "color": labels.FAINT, "style": "filled,dashed"}
            y = ((len(shown) - 1) / 2 - unit) * DOWN
            graph.node(name, "" if alive else "×", pos=f"{x:.3f},{y:.3f}!", **look)
            units.append((name, alive))
        if len(layer) > MOST_UNITS:
            text(f"more_{level}", font("⋮", GREY, 14), x, -top - 0.36)
        text(f"size_{level}", font(_caption(layer, thinned), GREY), x, -top - (0.66 if tallest == MOST_UNITS else 0.45))
        columns.append(units)
    links = [(a, b) for before, after in itertools.pairwise(columns) for a in before for b in after]
    for (tail, tail_alive), (head, head_alive) in links:
        graph.edge(tail, head, color="#4b5563b0" if tail_alive and head_alive else "#4b556314")


def draw_network(model: Module, x: Tensor) -> Picture:
    """Draw the units and links of an MLP, and beside them what dropout leaves for the first sample of `x`.

    The masks are those that the next forward pass in training would draw. Nothing changes.
    """
    import graphviz

    if not isinstance(model, Module) or not isinstance(x, Tensor):
        raise TypeError(f"draw_network takes a Module and a Tensor, not {type(model).__name__} and {type(x).__name__}")

    def forward() -> Tensor:
        for module in model.train().modules():
            if hasattr(module, "running_mean"):  # one sample has no batch statistics
                module.eval()
        return model(x if x.ndim > 1 else x[None])  # type: ignore[no-any-return]

    with recording(forward, model) as recorder:
        layers = _layers(recorder.trace, x)
    graph = graphviz.Graph()
    graph.attr(layout="neato", outputorder="edgesfirst", pad="0.2", splines="false")
    graph.attr("node", shape="circle", style="filled", width="0.28", fixedsize="true", fontname=FONT)
    graph.attr("node", fontcolor=labels.FAINT, penwidth="1.3")
    graph.attr("edge", penwidth="0.7")
    _add_panel(graph, layers, thinned=False)
    _add_panel(graph, layers, thinned=True)
    units = ["".join("●" if kept else "×" for kept in layer[:64]) for layer in layers]
    width = max(map(len, units))
    rows = [f"layer {i}  {units[i]:{width}}  {_caption(layer, True)}" for i, layer in enumerate(layers)]
    return Picture(graph.source, "\n".join(rows), engine="neato")
