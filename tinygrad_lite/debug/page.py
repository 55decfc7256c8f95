"""A run as one offline page: the findings, the logged curves, and each layer over time."""

from __future__ import annotations

import io
import math
from collections.abc import Mapping
from html import escape
from typing import Any

from ..viz.figures import number, percent
from .curves import Curve, is_loss
from .examiner import Examiner
from .report import Report

MOST_IN_LEGEND, MOST_CHARTS = 12, 12
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2330; background: white; max-width: 62rem; margin: 1.5rem auto;
  padding: 0 1rem }
h1 { font-size: 1.3rem } h2 { font-size: 1.05rem; margin: 1.6rem 0 .4rem }
article { border-left: 4px solid #c62828; background: #fdf5f5; padding: .5rem .9rem; margin: .6rem 0 }
article p { margin: .2rem 0; overflow-wrap: anywhere } code { font-size: .85em } small { color: #5b6472 }
svg { width: 100%; height: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .9rem; text-align: right; border-bottom: 1px solid #e3e6eb }
tr > :first-child { text-align: left }
"""


def page_of(examiner: Examiner, findings: list[Report]) -> str:
    count = len(findings)
    title = f"{count} finding{'s' * (count > 1)}" if count else "Nothing looks wrong"
    title = f"{title} in {examiner.steps:,} steps" if examiner.steps or count else "No backward pass has been seen"
    measures = {
        "activations (rms)": examiner.results,
        "gradient (rms)": examiner.gradients,
        "dead ReLUs": examiner.dead,
        "update / weight": examiner.updates.ratios,
    }
    layers = list(dict.fromkeys(layer for curves in measures.values() for layer in curves))
    parts = [f"<h1>{title}</h1>", *map(_finding, findings)]
    if examiner.steps or examiner.logged:
        parts += ["<h2>Curves</h2>", _logged(examiner, findings)]
    if layers:
        note = f"From {examiner.samples:,} sampled steps. Dark lines are the first layers, and light ones the last."
        parts += ["<h2>Layers</h2>", f"<small>{note}</small>", _layers(measures, layers), _table(measures, layers)]
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>'
    return (
        f'<!doctype html><html lang="en"><head>{head}<style>{STYLE}</style></head><body>{"".join(parts)}</body></html>'
    )


def _finding(report: Report) -> str:
    when = "" if report.step is None else f" <small>step {report.step:,}</small>"
    lines = [f"<b>{escape(str(report.cause))}</b>{when}", escape(report.summary)]
    lines += [f"<code>{escape(report.line)}</code>"] if report.line else []
    lines += [f"<small>{escape(detail)}</small>" for detail in report.details]
    lines += [f"<b>Likely fix:</b> {escape(report.fix)}"] if report.fix else []
    return "<article>" + "".join(f"<p>{line}</p>" for line in lines) + "</article>"


def _logged(examiner: Examiner, findings: list[Report]) -> str:
    """The losses share a chart, and every other curve has its own."""
    losses = {"loss at backward()": examiner.loss} if examiner.steps else {}
    losses |= {name: curve for name, curve in examiner.logged.items() if is_loss(name)}
    charts = [losses] * bool(losses) + [{name: c} for name, c in examiner.logged.items() if name not in losses]
    figure, grid = _figure(min(len(charts), MOST_CHARTS))
    for axes, curves in zip(grid, charts, strict=False):
        lines = [
            _plot(axes, curve, **({"color": "#b4bac4"} if curve is examiner.loss else {})) for curve in curves.values()
        ]
        for report in findings if curves is losses else ():
            if report.step is not None:
                axes.axvline(report.step, color="#c62828", linewidth=0.8, linestyle=":")
        axes.legend(lines, map(_plain, curves), frameon=False)
        _scale(axes, curves)
    left_out = list(charts[MOST_CHARTS:])
    return _svg(figure) + (f"<small>{len(left_out)} more curves are not shown.</small>" if left_out else "")


def _layers(measures: Mapping[str, Mapping[str, Curve]], layers: list[str]) -> str:
    from matplotlib import colormaps
    from matplotlib.lines import Line2D
    from matplotlib.ticker import PercentFormatter

    colours = {layer: colormaps["viridis"](0.9 * i / max(len(layers) - 1, 1)) for i, layer in enumerate(layers)}
    shown = {title: curves for title, curves in measures.items() if curves}
    figure, grid = _figure(len(shown))
    for axes, (title, curves) in zip(grid, shown.items(), strict=False):
        for layer, curve in curves.items():
            _plot(axes, curve, color=colours[layer])
        axes.set_title(title, loc="left")
        if title == "dead ReLUs":
            axes.set_ylim(-0.02, 1.02)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        else:
            _scale(axes, curves)
    named = [layers[round(i * (len(layers) - 1) / (MOST_IN_LEGEND - 1))] for i in range(MOST_IN_LEGEND)]
    named = list(dict.fromkeys(named))
    handles = [Line2D([], [], color=colours[layer]) for layer in named]
    caption = f"{len(named)} of {len(layers)} layers" if len(named) < len(layers) else None
    figure.legend(handles, map(_plain, named), loc="outside lower center", ncols=4, frameon=False, title=caption)
    return _svg(figure)


def _table(measures: Mapping[str, Mapping[str, Curve]], layers: list[str]) -> str:
    def cell(title: str, layer: str) -> str:
        curve = measures[title].get(layer)
        return "" if curve is None else (percent if title == "dead ReLUs" else number)(curve.last)

    rows = [[escape(layer), *[cell(title, layer) for title in measures]] for layer in layers]
    body = "".join("<tr>" + "".join(f"<td>{text}</td>" for text in row) + "</tr>" for row in rows)
    head = "".join(f"<th>{title}</th>" for title in ("at the last sample", *measures))
    return f"<table><tr>{head}</tr>{body}</table>"


def _figure(charts: int) -> tuple[Any, list[Any]]:
    from matplotlib.figure import Figure

    columns = min(charts, 2)
    rows = math.ceil(charts / columns)
    figure = Figure(figsize=(10, 2.9 * rows + 0.3), layout="constrained")
    grid = [figure.add_subplot(rows, columns, position + 1, xlabel="step") for position in range(charts)]
    for axes in grid:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#eceef2")
    return figure, grid


def _plot(axes: Any, curve: Curve, **style: Any) -> Any:
    points = curve.points
    values = [value if abs(value) < 1e100 else math.nan for _, value in points]
    return axes.plot([step for step, _ in points], values, marker="." if len(points) < 60 else "", **style)[0]


def _scale(axes: Any, curves: Mapping[str, Curve]) -> None:
    """Logarithmic, if the values span more than a power of ten."""
    values = [value for curve in curves.values() for _, value in curve.points if value and abs(value) < 1e100]
    if values and max(values) > 10 * min(values) > 0:
        axes.set_yscale("log")


def _plain(label: str) -> str:
    return label.replace("$", r"\$")  # two of them would make it a formula


def _svg(figure: Any) -> str:
    from matplotlib import rc_context

    text = io.StringIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "run"}):
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = text.getvalue()
    return svg[svg.index("<svg") :]
