"""A run as one offline page: the findings, the logged curves, and each layer over time."""

from __future__ import annotations

import io
import math
from collections.abc import Mapping
from html import escape

import numpy as np

from ..viz.figures import number
from .curves import Curve, is_loss
from .examiner import Examiner
from .report import Report, listed

MOST_CHARTS = 12
DEAD = "share of dead ReLUs"
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2330; background: white; max-width: 62rem; margin: 1.5rem auto;
  padding: 0 1rem }
h1 { font-size: 1.3rem } h2 { font-size: 1.05rem; margin: 1.6rem 0 .4rem }
article { border-left: 4px solid #c62828; background: #fdf5f5; padding: .5rem .9rem; margin: .6rem 0 }
article p { margin: .2rem 0; overflow-wrap: anywhere } code { font-size: .85em } small { color: #5b6472 }
section { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(21rem, 100%), 1fr)); gap: .5rem }
svg { width: 100%; max-width: 36rem; height: auto }
table { display: block; overflow-x: auto; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15rem min(.9rem, 1vw); text-align: right; border-bottom: 1px solid #e3e6eb }
table { font-size: min(1em, 3vw) } td { white-space: nowrap } tr > :first-child { text-align: left }
@media (prefers-color-scheme: dark) { html { background: white; filter: invert(.92) hue-rotate(180deg) } }
"""


def page_of(examiner: Examiner, findings: list[Report]) -> str:
    count = len(findings)
    title = f"{count} finding{'s' * (count > 1)}" if count else "Nothing looks wrong"
    title = f"{title} in {examiner.steps:,} steps" if examiner.steps or count else "No backward pass has been seen"
    measures = {
        "activations (rms)": examiner.results,
        "gradient (rms)": examiner.gradients,
        DEAD: examiner.dead,
        "update / weight": examiner.updates.ratios,
    }
    layers = list(dict.fromkeys(layer for curves in measures.values() for layer in curves))
    parts = [f"<h1>{title}</h1>", *map(_finding, findings)]
    if examiner.steps or examiner.logged:
        parts += ["<h2>Curves</h2>", _logged(examiner, findings)]
    if layers:
        note = f"From {examiner.samples:,} samples, up to step {examiner.sampled:,}. The table gives the colours."
        parts += ["<h2>Layers</h2>", f"<small>{note}</small>", _layers(measures, layers)]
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
    marks = [report.step for report in findings if report.step is not None]
    others = [name for name in examiner.logged if name not in losses]
    colours = {name: f"C{number}" for number, name in enumerate(losses, 9)} | {"loss at backward()": "#a4abb7"}
    charts = [_chart("loss" + " (dotted: findings)" * bool(marks), losses, colours, marks)] if losses else []
    charts += [_chart(name, {name: examiner.logged[name]}, {name: "C0"}) for name in others[:MOST_CHARTS]]
    note = f"<small>Not shown: {escape(listed(others[MOST_CHARTS:]))}.</small>" if others[MOST_CHARTS:] else ""
    return f"<section>{''.join(charts)}</section>{note}"


def _layers(measures: Mapping[str, Mapping[str, Curve]], layers: list[str]) -> str:
    """A chart for each measure, and a table of the last values, which is also their legend."""
    from matplotlib import colormaps, colors

    shades = colormaps["viridis"](np.linspace(0, 0.75, len(layers)))
    colours = {layer: colors.to_hex(shade) for layer, shade in zip(layers, shades, strict=True)}
    shown = {title: curves for title, curves in measures.items() if curves}
    rows = ["".join(f"<th>{title}</th>" for title in ("at the last sample", *shown))]
    for layer in layers:
        cells = [f'<span style="color:{colours[layer]}">■</span> {escape(layer)}']
        cells += [number(curves[layer].last) if layer in curves else "" for curves in shown.values()]
        rows.append("".join(f"<td>{cell}</td>" for cell in cells))
    charts = "".join(_chart(title, curves, colours) for title, curves in shown.items())
    return f"<section>{charts}</section><table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


def _chart(title: str, curves: Mapping[str, Curve], colours: Mapping[str, str], marks: list[int] | None = None) -> str:
    """One chart as SVG. With `marks`, it has a legend, and a dotted line at each of those steps."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context({"svg.fonttype": "none", "svg.hashsalt": title, "text.parse_math": False}):
        figure = Figure(figsize=(4.8, 2.9), layout="constrained")
        axes = figure.add_subplot(xlabel="step")
        axes.set_title(title, loc="left")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#eceef2")
        axes.locator_params("x", integer=True, nbins=6)
        for name, curve in curves.items():
            steps, values = np.transpose(curve.points)
            values = np.where(abs(values) < 1e100, values, np.nan)
            axes.plot(steps, values, color=colours[name], marker="." if len(steps) < 60 else "")
        if title == DEAD:
            axes.set_ylim(-0.02, 1.02)
        elif (high := axes.dataLim.y1) > 100 * axes.dataLim.minposy and axes.dataLim.y0 >= 0 and math.isfinite(high):
            axes.set_yscale("log", nonpositive="mask")  # or a line to 0 would fall at the step before
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter("")
        if marks is not None:
            figure.legend(axes.lines, list(curves), frameon=False, loc="outside lower center", ncols=3, columnspacing=1)
            for step in marks:
                axes.axvline(step, color="#c62828", linewidth=0.8, linestyle=":")
        figure.savefig(
            text := io.StringIO(), format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    return "<svg" + text.getvalue().partition("<svg")[2]
