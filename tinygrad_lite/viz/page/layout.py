"""Where the boxes of a view go. Views with the same sizes and arrows, such as a model's repeats, share one layout."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..picture import MOST_BOXES, run_graphviz

INCH = 72  # pixels


class Plan(NamedTuple):
    sizes: tuple[tuple[int, int], ...]  # each box's width and height
    arrows: tuple[tuple[int, int, bool], ...]  # tail, head, and whether it is on the main path
    stacked: tuple[tuple[int, int], ...]  # boxes that go one below the other


def _dot(plan: Plan, direction: str) -> str:
    import graphviz

    if len(plan.sizes) > MOST_BOXES:
        raise ValueError(
            f"{len(plan.sizes):,} boxes in one view are too many to lay out (the limit is {MOST_BOXES:,}). "
            "Put parts of the code in functions or modules, which get views of their own"
        )
    graph = graphviz.Digraph()
    graph.attr(rankdir=direction, nodesep="0.3", ranksep="0.38")
    graph.attr("node", shape="box", fixedsize="true", label="")
    graph.attr("edge", arrowhead="none")
    for number, (width, height) in enumerate(plan.sizes):
        graph.node(str(number), width=f"{width / INCH:.3f}", height=f"{height / INCH:.3f}")
    for tail, head, main in plan.arrows:
        graph.edge(str(tail), str(head), weight="8" if main else "1")
    for above, below in plan.stacked if direction in ("TB", "BT") else ():
        graph.edge(str(above), str(below), weight="4", style="invis")
    return str(graph.source)


def layouts_of(plans: list[Plan], direction: str) -> list[dict[str, Any]]:
    """For each plan its size, the top left corner and size of each box, and each arrow as an SVG path."""
    output = run_graphviz([_dot(plan, direction) for plan in plans], "plain").decode()
    layouts: list[dict[str, Any]] = []
    for kind, *words in map(str.split, output.replace("\\\n", "").splitlines()):
        if kind == "graph":
            width, height = (float(word) * INCH for word in words[1:3])
            layouts.append({"size": [round(width), round(height)], "boxes": [], "arrows": []})
        elif kind == "node":
            x, y, wide, high = (float(word) * INCH for word in words[1:5])
            layouts[-1]["boxes"].append([round(each) for each in (x - wide / 2, height - y - high / 2, wide, high)])
        elif kind == "edge" and "invis" not in words:
            numbers = [float(word) * INCH for word in words[3 : 3 + 2 * int(words[2])]]
            start, *rest = [f"{x:.0f},{height - y:.0f}" for x, y in zip(numbers[::2], numbers[1::2], strict=True)]
            layouts[-1]["arrows"].append([int(words[0]), int(words[1]), f"M{start}C{' '.join(rest)}"])
    return layouts
