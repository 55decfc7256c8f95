"""Arrays as a few characters: small ones in full, large ones as statistics."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable

import numpy as np

from ..engine.graph import SMALL, Array
from ..recording.trace import held

WIDEST, TALLEST = 10, 8


def number(x: float) -> str:
    """About three digits. Only an exact zero is written 0."""
    if not isinstance(x, float):
        return str(int(x))
    if x == 0 or not math.isfinite(x):
        return "0" if x == 0 else "NaN" if x != x else str(x)
    if not 0.001 <= abs(x) < 100_000:
        mantissa, exponent = f"{x:.1e}".split("e")
        return f"{mantissa}e{int(exponent)}"
    return f"{x:.0f}" if abs(x) >= 100 else f"{x:.3g}" if abs(x) >= 1 else f"{x:.2g}" if abs(x) < 0.1 else f"{x:.3g}"


def few(words: Iterable[str], most: int = 4) -> str:
    """The most frequent words."""
    counts = Counter(words)
    return ", ".join([word for word, _ in counts.most_common(most)] + ["…"] * (len(counts) > most))


def as_grid(array: Array, most: int = SMALL) -> Array | None:
    """The array as rows and columns, or None if it is too large for that."""
    if not held(array) or not 0 < array.size <= most:
        return None
    grid = np.reshape(array, (-1, array.shape[-1] if array.ndim else 1))
    return grid if grid.shape[0] <= TALLEST and grid.shape[1] <= WIDEST else None


def rms(arrays: Iterable[Array]) -> float | None:
    """The typical size of the elements, their root mean square; None if there are none."""
    arrays = [array for array in arrays if held(array) and array.size]
    if not arrays:
        return None
    with np.errstate(all="ignore"):
        peak = float(np.max([np.abs(array).max() for array in arrays]))
        if peak == 0 or not math.isfinite(peak):
            return peak
        squares = sum(float(np.square(np.divide(array, peak, dtype=float)).sum()) for array in arrays)
    return peak * math.sqrt(squares / sum(array.size for array in arrays))


def _oddities(array: Array) -> list[str]:
    counts = {"zero": array == 0, "NaN": np.isnan(array), "inf": np.isinf(array)}
    shares = {name: np.count_nonzero(found) / array.size for name, found in counts.items()}
    return [f"{percent(share)} {name}" for name, share in shares.items() if share >= 0.005 or share and name != "zero"]


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{int(100 * share + 0.5)}%"


def statistics(array: Array) -> str:
    if not held(array) or not array.size:
        return "empty" if held(array) else "released"
    if not array.any():
        return "all 0"
    if array.dtype.kind == "b":
        return f"{percent(np.count_nonzero(array) / array.size)} true"
    if array.dtype.kind != "f":
        return f"{array.min()} to {array.max()}"
    finite = np.asarray(array)[np.isfinite(array)].astype(float)
    others = finite[finite != 0]
    if others.size and others.min() == others.max():  # a mask, most likely
        summary = [("0 or " if others.size < finite.size else "all ") + number(float(others[0]))]
    else:
        with np.errstate(all="ignore"):
            summary = [f"{number(float(finite.mean()))} ± {number(float(finite.std()))}"] if others.size else []
    return ", ".join(summary + _oddities(array))


def gradient_statistics(array: Array) -> str:
    size = rms([array])
    if not size:
        return statistics(array)
    return ", ".join([f"rms {number(size)}"] * (0 < size < math.inf) + _oddities(array))


def in_a_line(array: Array, gradient: bool = False, widest: int = 56) -> str:
    grid, summary = as_grid(array), gradient_statistics(array) if gradient else statistics(array)
    if grid is None:
        return summary
    rows = [", ".join(map(number, row)) for row in grid.tolist()]
    text = rows[0] if not array.ndim else f"[{rows[0]}]" if array.ndim == 1 else f"[[{'], ['.join(rows)}]]"
    return text if len(text) <= widest else summary
