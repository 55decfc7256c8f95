"""What boxes look like, as Graphviz's HTML-like labels.

Values are blue and gradients orange, which every kind of colour vision tells apart. Red is only for a fault.
"""

from __future__ import annotations

import html
import math
import re
from collections.abc import Iterable

import numpy as np

from ..engine.graph import Array
from ..recording.trace import Role, held
from .figures import as_grid, gradient_statistics, number, rms, statistics

FONT = "Helvetica,Arial,sans-serif"
INK, GREY, FAINT, RED = "#1f2937", "#6b7280", "#a8aeb8", "#d7191c"
BLUE, ORANGE, ZERO, KERNEL = "#8ab8f5", "#fdb64e", "#f1f2f4", "#eaf2fd"
VALUE_INK, GRAD_INK = "#2563a8", "#a35a00"
FILLS = {Role.INPUT: "#dcf3ea", Role.PARAMETER: "#ebe4fa", Role.MASK: "#e5e7eb", Role.RESULT: "#ffffff"}
BORDERS = {Role.INPUT: "#2f8f6f", Role.PARAMETER: "#7a5cc0", Role.MASK: "#4b5563", Role.RESULT: "#8b93a1"}
FILLS[Role.EVENT], BORDERS[Role.EVENT] = "#fff6e8", GRAD_INK
STYLES = {Role.INPUT: "filled", Role.PARAMETER: "filled,bold,rounded", Role.MASK: "filled,dashed"}
COLUMNS = 8  # spare width is shared among the columns, so the captions get one and the numbers the rest
FAINTEST, STRONGEST = -8, 0  # the powers of ten at the two ends of the gradient's colour scale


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


def heat(size: float | None) -> str:
    """The colour of a gradient's size. The scale is the same in every picture, so that two can be compared."""
    if not size or not math.isfinite(size):
        return ZERO
    share = (math.log10(size) - FAINTEST) / (STRONGEST - FAINTEST)
    return tint("#fb9a1e", 0.03 + 0.97 * min(max(share, 0), 1) ** 1.5)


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
        content = font(text, FAINT if text == "0" else INK, bold=text.endswith(("NaN", "inf")))
        return cell(content, bgcolor=background, align="RIGHT" if grid.size > 1 else "CENTER", width=32)

    return table([[one(*entry) for entry in row] for row in coloured(grid, colour)], spacing=1, padding=2)


def strip(text: str, colour: str, ink: str = INK) -> str:
    return table([[cell(font(text, ink, 10), bgcolor=colour)]], spacing=1, padding=2)


def value_block(array: Array, most: int) -> str:
    grid = as_grid(array, most)
    if grid is not None:
        return _grid(grid, BLUE)
    return strip(statistics(array), tint(BLUE, 0.3)) if held(array) else strip("released", ZERO, GREY)


def gradient_block(array: Array, most: int) -> str:
    grid = as_grid(array, most)
    return strip(gradient_statistics(array), heat(rms([array]))) if grid is None else _grid(grid, ORANGE)


def series_block(sizes: list[float | None]) -> str:
    """The gradient's size in each repetition, first to last."""
    picked = [sizes[i] for i in np.linspace(0, len(sizes) - 1, min(len(sizes), 16)).round().astype(int)]
    ends = [cell(font("–" if size is None else number(size), size=10)) for size in (sizes[0], sizes[-1])]
    swatches = [cell("", bgcolor=heat(size), width=max(5, 72 // len(picked))) for size in picked]
    return table([[ends[0], *swatches, ends[1]]], spacing=1, padding=1)


def row(caption: str, block: str, anchor: str) -> list[str]:
    """A captioned row of a box. A page finds it by its anchor."""
    colour = VALUE_INK if caption == "value" else GRAD_INK
    return [
        cell(font(caption + " ", colour, 9), align="RIGHT"),
        cell(block, colspan=COLUMNS - 1, id=anchor),
    ]


def legend(roles: Iterable[Role], scale: bool, notes: list[str]) -> str:
    size = {"border": 1, "width": 60, "height": 18, "fixedsize": "TRUE"}  # or a long note would stretch them
    keys = [cell(font(role.value, size=9), bgcolor=FILLS[role], color=BORDERS[role], **size) for role in roles]
    if scale:
        powers = range(FAINTEST, STRONGEST + 1, 2)
        steps = [cell(font(f"1e{p}" if p else "1", size=9), bgcolor=heat(10.0**p), width=28) for p in powers]
        keys += [cell(font("  gradient size (rms)", GREY, 9)), cell(table([steps], padding=2))]
    rows = [[cell(table([keys], spacing=4, padding=1))]] if keys else []
    return table([[cell("", height=10)], *rows, *[[cell(font(note, GREY, 10))] for note in notes]], padding=1)
