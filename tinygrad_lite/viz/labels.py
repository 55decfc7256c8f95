"""What boxes look like, as Graphviz's HTML-like labels.

Values are blue and gradients orange, which every kind of colour vision tells apart. Red is only for a fault.
"""

from __future__ import annotations

import html
import math
import re
import textwrap
from collections.abc import Iterable

import numpy as np

from ..engine.graph import Array
from ..recording.health import HUGE, TINY, judge_gradient
from ..recording.trace import EntryRole, held
from .figures import as_grid, gradient_statistics, measured, number, statistics

FONT = "Helvetica,Arial,sans-serif"
INK, GREY, FAINT, RED = "#1f2937", "#5b6472", "#a8aeb8", "#d7191c"
BLUE, ORANGE, ZERO, KERNEL = "#8ab8f5", "#fdb64e", "#f1f2f4", "#eaf2fd"
VALUE_INK, GRAD_INK = "#2563a8", "#a35a00"
FILLS = {
    EntryRole.INPUT: "#dcf3ea",
    EntryRole.PARAMETER: "#ebe4fa",
    EntryRole.MASK: "#e5e7eb",
    EntryRole.RESULT: "#ffffff",
    EntryRole.EVENT: "#fff3df",
}
BORDERS = {
    EntryRole.INPUT: "#2f8f6f",
    EntryRole.PARAMETER: "#7a5cc0",
    EntryRole.MASK: "#4b5563",
    EntryRole.RESULT: "#8b93a1",
    EntryRole.EVENT: GRAD_INK,
}
STYLES = {EntryRole.INPUT: "filled", EntryRole.PARAMETER: "filled,bold,rounded", EntryRole.MASK: "filled,dashed"}
PHASE_COLOURS = {  # ink, border, fill
    "forward": (VALUE_INK, BLUE, "#fbfdff"),
    "backward": (GRAD_INK, ORANGE, "#fffaf2"),
    "update": ("#5f43a8", "#b9a6e6", "#faf8ff"),
}
COLUMNS = 8  # spare width is shared among the columns, so the captions get one and the numbers the rest
EXPLODING, VANISHING, LAYER = "#5b2a06", "#dfe6ee", "#f6f2fd"


def escaped(text: str) -> str:
    """Text that Graphviz shows as typed. Even in an HTML-like label it gives a backslash a meaning."""
    printable = re.sub("[\x00-\x1f\x7f\ud800-\udfff\ufffe\uffff]", lambda found: ascii(found[0])[1:-1], text)
    return html.escape(printable).replace("\\", "\\\\").replace("]", "&#93;")


def font(text: str, colour: str = INK, size: int = 11, bold: bool = False) -> str:
    inner = f"<B>{escaped(text)}</B>" if bold and text else escaped(text) or " "
    return f'<FONT COLOR="{colour}" POINT-SIZE="{size}">{inner}</FONT>'


def cell(content: str, **attributes: object) -> str:
    return f"<TD{_attributes(attributes)}>{content}</TD>"


def table(rows: Iterable[Iterable[str]], spacing: int = 0, padding: int = 0, **attributes: object) -> str:
    body = "".join(f"<TR>{''.join(row)}</TR>" for row in rows)
    return f'<TABLE BORDER="0" CELLSPACING="{spacing}" CELLPADDING="{padding}"{_attributes(attributes)}>{body}</TABLE>'


def _attributes(attributes: dict[str, object]) -> str:
    return "".join(f' {name.upper()}="{value}"' for name, value in attributes.items())


def tint(colour: str, strength: float) -> str:
    """From white at 0 to the colour at 1."""
    channels = [int(colour[i : i + 2], 16) for i in (1, 3, 5)]
    return "#" + "".join(f"{round(255 + (channel - 255) * strength):02x}" for channel in channels)


def heat(size: float | None, loss: float = 1) -> str:
    """The colour of a gradient's size. The scale is the same in every picture, so that two can be compared."""
    verdict = judge_gradient(size or 0, loss)
    if not size or verdict != "healthy":
        return {"vanishing": VANISHING, "exploding": EXPLODING}.get(verdict, ZERO)
    return tint("#f98a00", 0.08 + 0.92 * min(math.log(size / TINY) / math.log(HUGE / TINY), 1))


def coloured(grid: Array, colour: str) -> list[list[tuple[str, str]]]:
    """The text and the background of each cell: stronger for larger numbers, and grey for an exact zero."""
    finite = np.abs(grid[np.isfinite(grid)].astype(float))
    peak = finite.max(initial=0)
    fractions = grid.size > 1 and 0.02 <= peak < 100 and bool((finite % 1).any())
    decimals = 2 if peak >= 0.2 else 3  # the same for the whole grid, so that its columns line up

    def one(x: float) -> tuple[str, str]:
        if x == 0 or not math.isfinite(x):
            return number(x), ZERO
        text = f"{x:.{decimals}f}" if fractions and round(x, decimals) else number(x)
        return text, tint(colour, 0.5 if grid.size == 1 else 0.2 + 0.8 * abs(x) / peak)

    return [[one(x) for x in row] for row in grid.tolist()]


def _grid(grid: Array, colour: str) -> str:
    def one(text: str, background: str) -> str:
        content = font(text, GREY if text == "0" else INK, bold=text.endswith(("NaN", "inf")))
        return cell(content, bgcolor=background, align="RIGHT" if grid.size > 1 else "CENTER", width=32)

    return table([[one(*entry) for entry in row] for row in coloured(grid, colour)], spacing=1, padding=2)


def patch(text: str, colour: str, ink: str = INK) -> str:
    return cell(font(text, "#ffffff" if colour == EXPLODING else ink, 10), bgcolor=colour)


def strip(text: str, colour: str, ink: str = INK) -> str:
    return table([[patch(text, colour, ink)]], spacing=1, padding=2)


def value_block(array: Array, most: int) -> str:
    grid = as_grid(array, most)
    if grid is not None:
        return _grid(grid, BLUE)
    return strip(statistics(array), tint(BLUE, 0.3)) if held(array) else strip("released", ZERO, GREY)


def gradient_block(array: Array, most: int, loss: float) -> str:
    if (grid := as_grid(array, most)) is not None:
        return _grid(grid, ORANGE)
    found = measured(array)
    return strip(gradient_statistics(array, found), heat(found.rms, loss))


def warning(size: float, loss: float) -> str:
    """For a parameter's gradient. Colour alone must not carry this."""
    verdict = judge_gradient(size, loss)
    return f": {verdict}" if verdict in ("vanishing", "exploding") else ""


def series_block(sizes: list[float | None], loss: float) -> str:
    """The gradient's size in each repetition, first to last."""
    ends = [cell(font("–" if size is None else number(size), size=10)) for size in (sizes[0], sizes[-1])]
    swatches = [cell("", bgcolor=heat(size, loss), width=max(5, 48 // len(sizes))) for size in sizes]
    return table([[ends[0], *swatches, ends[1]]], spacing=1, padding=1)


def caption(text: str) -> str:
    return cell(font(f" {text} ", GRAD_INK if "grad" in text else VALUE_INK, 9), align="RIGHT")


def legend(roles: Iterable[EntryRole], scale: bool, notes: list[str]) -> str:
    size = {"border": 1, "width": 60, "height": 18, "fixedsize": "TRUE"}  # or a long note would stretch them
    keys = [cell(font(role.value, size=9), bgcolor=FILLS[role], color=BORDERS[role], **size) for role in roles]
    rows = [[cell(table([keys], spacing=4, padding=1))]] if keys else []
    if scale:
        sizes = {"less": TINY / 2, "1e-6": 1e-6, "1e-3": 1e-3, "1": 1.0, "1e3": 1e3, "more": 2 * HUGE}
        steps = [cell(font("gradient size (rms) ", GREY, 9)), *[patch(text, heat(x)) for text, x in sizes.items()]]
        rows.append([cell(table([steps], padding=2))])
    lines = [line for note in notes for line in textwrap.wrap(note, 90)]
    return table([[cell("", height=10)], *rows, *[[cell(font(line, GREY, 10))] for line in lines]], padding=1)
