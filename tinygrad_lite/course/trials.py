"""One case run on a student's engine, and the picture of how it went."""

from __future__ import annotations

import html
from typing import Any

import numpy as np

from ..engine.graph import Array
from ..viz.labels import FONT, GRAD_INK, GREY, RED, VALUE_INK
from .cases import Case


def close(yours: Array, right: Array) -> bool:
    """Equal, with room for an engine that works in float32."""
    return np.shape(yours) == np.shape(right) and bool(np.allclose(yours, right, rtol=1e-3, atol=1e-4))


def written(array: Array) -> str:
    rounded = np.asarray(np.round(array, 6) + 0.0)  # without the noise of nudging, or a -0
    return np.array2string(rounded, separator=", ", formatter={"float": "{:.4g}".format})


class Trial:
    """`wrong` names the first value that differs, in the last `phase` run. `error` is what the code raised."""

    def __init__(self, case: Case, work: dict[str, Any], maker: str) -> None:
        self.case, self.maker = case, maker
        self.yours: dict[str, Array] = {}
        self.right: dict[str, Array] = {}
        self.phase, self.wrong = "forward", ""
        self.error: Exception | None = None
        try:
            with np.errstate(all="ignore"):
                self._run(work | {"np": np})
        except Exception as error:
            self.error = error

    def _run(self, made: dict[str, Any]) -> None:
        case = self.case
        for name, value in case.inputs.items():
            made[name] = eval(self.maker, made)(value.copy() if self.maker == "Tensor" else float(value))
        for line in case.lines:
            name, op, operand = line[:3]
            exec(case.code(*line), made)
            if op in ("dropout", "idle"):  # any mask will do, so long as the backward pass uses the same
                mask = np.divide(made[name].data, case.inputs[operand])
                case.fixed[name] = (mask != 0) * case.scale if case.scale else mask
        self.right = case.values()
        if self._differs({name: made[name].data for name in self.right}):
            return
        self.phase, self.yours = "backward", {}
        self.right = {name: np.sum(case.parts(name), axis=0) for name in case.inputs}
        made["L"].backward()
        grads = {name: made[name].grad for name in case.inputs}
        self._differs({name: 0 * self.right[name] if grad is None else grad for name, grad in grads.items()})

    def _differs(self, yours: dict[str, Any]) -> bool:
        self.yours = {name: np.array(value, float) for name, value in yours.items()}
        self.wrong = next((name for name in yours if not close(self.yours[name], self.right[name])), "")
        return bool(self.wrong)

    def code(self) -> str:
        """The case, as lines to paste into a cell."""
        lines = [f"{name} = {self.maker}({value.round(6).tolist()})" for name, value in self.case.inputs.items()]
        lines += [self.case.code(*line) for line in self.case.lines]
        return "\n".join(lines + ["L.backward()"] * (self.phase == "backward"))

    def dot(self) -> str:
        """The graph with its true values and, where they differ, the student's numbers in red."""
        import graphviz

        graph = graphviz.Digraph(graph_attr={"rankdir": "LR", "ranksep": "0.3"}, edge_attr={"color": GREY})
        titles = {line[0]: self.case.code(*line) for line in self.case.lines}
        for name, value in self.case.values().items():
            rows = _row("value", value, VALUE_INK)
            if self.phase == "backward" and name in self.right:
                rows += _row("gradient", self.right[name], GRAD_INK)
            bad = name in self.yours and not close(self.yours[name], self.right[name])
            rows += _row("yours", self.yours[name], RED) if bad else ""
            title = f'<tr><td colspan="2"><b>{html.escape(titles.get(name, name))}</b></td></tr>'
            look = {"shape": "box", "style": "rounded", "color": RED if bad else GREY, "penwidth": "2" if bad else "1"}
            graph.node(name, f'<<table border="0">{title}{rows}</table>>', fontname=FONT, fontsize="11", **look)
        graph.edges([(operand, name) for name, _, *operands in self.case.lines for operand in operands])
        return str(graph.source)


def _row(label: str, array: Array, colour: str) -> str:
    cells = (label, written(array).replace("\n", "<br/>"))
    return (
        "<tr>"
        + "".join(f'<td align="left" balign="left"><font color="{colour}">{x}</font></td>' for x in cells)
        + "</tr>"
    )
