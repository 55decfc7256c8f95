"""The steps as one offline page, put together from page.html, page.css and page.js."""

from __future__ import annotations

import html
import json
from importlib import resources
from string import Template
from typing import TYPE_CHECKING, Any

from ...engine.graph import Array
from ...recording.trace import Entry
from .. import labels
from ..drawing import picture_of
from ..figures import as_grid, gradient_statistics, statistics
from ..fold import Box
from ..picture import RendererMissing

if TYPE_CHECKING:
    from ..stepping import Step, Steps

MOST_STEPS = 10_000


def _numbers(name: str, array: Array | None, gradient: bool) -> dict[str, Any]:
    entry = {"name": name, "shape": str(array.shape) if array is not None and array.shape else "", "grad": gradient}
    if (grid := as_grid(array)) is None:
        return entry | {"summary": gradient_statistics(array) if gradient else statistics(array)}
    return entry | {"grid": labels.coloured(grid, labels.ORANGE if gradient else labels.BLUE)}


def _place(value: Entry) -> list[str]:
    return [f"in {group.caption}" for group in value.path if group.name][-1:]


def _details(steps: Steps, box: Box) -> dict[str, Any]:
    diagram = steps.diagram
    value = diagram.outputs(box)[-1]
    numbers = [_numbers(steps.names[value], value.data, False)]
    if value.grad is not None:
        numbers.append(_numbers(f"∂{steps.loss}/∂{steps.names[value]}", value.grad, True))
    facts = [f"{value.role.value}, {value.data.dtype} {value.shape}", diagram.subtitle(box), str(value.line or "")]
    return {"title": diagram.title(box), "remarks": [fact for fact in facts if fact], "numbers": numbers}


def _backward(steps: Steps, step: Step) -> dict[str, Any]:
    diagram = steps.diagram
    source, target = (diagram.ids[diagram.box_of[value]] for value in step.ends)
    shown = step.ends[1] in diagram.outputs(diagram.boxes[target]) or step.ends[1].op is None
    return {
        "phase": "backward",
        "context": step.forward,
        "title": step.formula,
        "remarks": step.remarks() + _place(step.ends[0]),
        "numbers": [_numbers(*row) for row in step.numbers()],
        "box": source,
        "target": target,
        "completes": shown and step.index == step.count,
    }


def _frames(steps: Steps) -> list[dict[str, Any]]:
    """What the page goes through: each line of the forward pass, the seed, and each step back."""
    diagram, statements, root = steps.diagram, steps.statements, steps.trace.root
    frames: list[dict[str, Any]] = []
    for value in statements.heads:
        if value.op is not None:
            shown = dict.fromkeys([*statements.operands(value), value])
            numbers = [_numbers(steps.names[v], v.data, False) for v in list(shown)[-6:]]
            line, box = statements.line(value, steps.names), diagram.ids[diagram.box_of[value]]
            frames.append({"phase": "forward", "title": line, "remarks": _place(value), "numbers": numbers, "box": box})
    box = diagram.ids[diagram.box_of[root]]
    seed = {"title": f"∂{steps.loss}/∂{steps.names[root]} = 1", "remarks": [steps.opening()], "numbers": []}
    frames.append(seed | {"phase": "backward", "box": box, "target": box, "completes": True})
    return frames + [_backward(steps, step) for step in steps]


def page_of(steps: Steps) -> str:
    if len(steps) > MOST_STEPS:
        raise ValueError(
            f"{len(steps):,} steps are too many for a page (the limit is {MOST_STEPS:,}). "
            "Iterate over them, save them as .txt, or use viz.draw"
        )
    picture = picture_of(steps.diagram)
    picture.source = picture.source.replace(' ID="', ' HREF="#" ID="')  # Graphviz keeps a cell's id only on a link
    svg = picture.render("svg").decode()
    data = {"frames": _frames(steps), "boxes": [_details(steps, box) for box in steps.diagram.boxes]}
    markup, style, script = (
        resources.files(__name__).joinpath(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    return Template(markup).substitute(
        style=style,
        script=script,
        graph=svg[svg.index("<svg") :],
        data=json.dumps(data, ensure_ascii=True).replace("<", "\\u003c"),  # so that no name can end the script
    )


def frame_of(steps: Steps) -> str | None:
    """The page for a notebook. In a frame of its own, its styles and keys leave the notebook's alone."""
    try:
        page = html.escape(page_of(steps))
    except (RendererMissing, ValueError):
        return None  # the notebook shows the text
    return f'<iframe srcdoc="{page}" sandbox="allow-scripts" style="width:100%;height:640px;border:0"></iframe>'
