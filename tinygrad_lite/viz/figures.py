"""Arrays as a few characters: small ones in full, large ones as statistics."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..engine.graph import SMALL, Array
from ..recording.trace import held

WIDEST, TALLEST = 10, 8
PIECE = 2**16


def number(x: float) -> str:
    """About three digits. Only an exact zero is written 0."""
    if not isinstance(x, float):
        return str(int(x))
    if x == 0 or not math.isfinite(x):
        return "0" if x == 0 else "NaN" if x != x else str(x)
    if not 0.001 <= abs(x) < 100_000:
        mantissa, exponent = f"{x:.1e}".split("e")
        return f"{mantissa}e{int(exponent)}"
    return f"{x:.0f}" if abs(x) >= 100 else f"{x:.2g}" if abs(x) < 0.1 else f"{x:.3g}"


def few(words: Iterable[str], most: int = 4, counts: bool = False) -> str:
    """The first few different words, with `counts` as in "2 Conv2d, ReLU"."""
    found = Counter(words)
    shown = [f"{count:,} {word}" if counts and count > 1 else word for word, count in found.items()]
    return ", ".join(shown[:most] + ["…"] * (len(shown) > most))


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def as_grid(array: Array, most: int = SMALL) -> Array | None:
    """The array as rows and columns, or None if it is too large for that."""
    if not held(array) or not 0 < array.size <= most:
        return None
    grid = np.reshape(array, (-1, array.shape[-1] if array.ndim else 1))
    return grid if grid.shape[0] <= TALLEST and grid.shape[1] <= WIDEST else None


class Measures(NamedTuple):
    """What there is to say about many numbers. `low`, `high`, `mean` and `spread` leave out NaN and inf."""

    size: int
    zeros: int
    odd: dict[str, int]  # how many are NaN, inf and -inf
    low: float
    high: float
    mean: float
    spread: float

    @property
    def rms(self) -> float:
        return math.nan if "NaN" in self.odd else math.inf if self.odd else math.hypot(self.mean, self.spread)


def measured(array: Array) -> Measures:
    """In pieces that fit in the cache, so that a large array is read only once and never copied."""
    flat, zeros, odd, pieces = np.ravel(array, order="K"), 0, Counter[str](), []
    with np.errstate(all="ignore"):
        for start in range(0, flat.size, PIECE):
            piece = flat[start : start + PIECE]
            piece = piece if piece.dtype.char in "fd" else piece.astype(float)
            zeros += int(np.count_nonzero(piece == 0))
            low, high = float(piece.min()), float(piece.max())
            if not math.isfinite(low + high):
                odd.update(
                    {"NaN": np.isnan(piece).sum(), "inf": (piece == np.inf).sum(), "-inf": (piece == -np.inf).sum()}
                )
                piece = piece[np.isfinite(piece)]
                low, high = float(piece.min(initial=np.inf)), float(piece.max(initial=-np.inf))
            if piece.size:
                pieces.append((piece.size, low, high, *_mean_and_spread(piece, low, high)))
    if len(pieces) < 2:
        return Measures(flat.size, zeros, dict(+odd), *(pieces[0][1:] if pieces else (0.0, 0.0, 0.0, 0.0)))
    sizes, lows, highs, means, spreads = map(np.array, zip(*pieces, strict=True))
    shares = sizes / sizes.sum()
    mean = float(shares @ means)
    spread = math.hypot(*(np.sqrt(shares) * np.hypot(spreads, means - mean)))
    return Measures(flat.size, zeros, dict(+odd), float(lows.min()), float(highs.max()), mean, spread)


def _mean_and_spread(piece: Array, low: float, high: float) -> tuple[float, float]:
    peak = max(-low, high)
    if low == high:
        return low, 0.0
    if low <= 0 <= high and 1e-12 < peak < 1e12:  # no square overflows, and none is lost beside the mean's
        mean = float(piece @ np.ones(piece.size, piece.dtype)) / piece.size
        return mean, math.sqrt(max(float(piece @ piece) / piece.size - mean * mean, 0))
    scaled = piece.astype(float) / peak
    return peak * float(scaled.mean()), peak * float(scaled.std())


def rms(arrays: Iterable[Array]) -> float | None:
    """The typical size of the elements, their root mean square; None if there are none."""
    parts = [measured(array) for array in arrays if held(array) and array.size]
    total = sum(part.size for part in parts)
    if any("NaN" in part.odd for part in parts):
        return math.nan
    return math.hypot(*[part.rms * math.sqrt(part.size / total) for part in parts]) if total else None


def _oddities(found: Measures) -> list[str]:
    shares = {name: count / found.size for name, count in ({"zero": found.zeros} | found.odd).items()}
    return [f"{percent(share)} {name}" for name, share in shares.items() if share >= 0.005 or share and name != "zero"]


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{int(100 * share + 0.5)}%"


def statistics(array: Array, found: Measures | None = None) -> str:
    if not held(array) or not array.size:
        return "empty" if held(array) else "released"
    found = found or measured(array)
    if found.zeros == found.size:
        return "all 0"
    if array.dtype.kind == "b":
        return f"{percent(1 - found.zeros / found.size)} true"
    if array.dtype.kind != "f":
        return f"{array.min()} to {array.max()}"
    others = found.size - found.zeros - sum(found.odd.values())
    end, from_zero = found.high or found.low, 0 in (found.low, found.high)
    if not others:
        summary = []
    elif found.low == found.high:
        summary = [("the rest " if found.odd else "all ") + number(end)]
    elif from_zero and abs(found.mean * found.size / others / end - 1) < 1e-3 and (array == end).sum() == others:
        summary = [f"0 or {number(end)}"]  # a mask, most likely
    else:
        summary = [f"{number(found.mean)} ± {number(found.spread)}"]
    return ", ".join(summary + _oddities(found))


def gradient_statistics(array: Array, found: Measures | None = None) -> str:
    if not held(array) or not array.size or not (found := found or measured(array)).rms:
        return statistics(array, found)
    return ", ".join([f"rms {number(found.rms)}"] * (not found.odd) + _oddities(found))


def in_a_line(array: Array, gradient: bool = False, widest: int = 56) -> str:
    if (grid := as_grid(array)) is not None:
        rows = [", ".join(map(number, row)) for row in grid.tolist()]
        text = rows[0] if not array.ndim else f"[{rows[0]}]" if array.ndim == 1 else f"[[{'], ['.join(rows)}]]"
        if len(text) <= widest:
            return text
    return gradient_statistics(array) if gradient else statistics(array)
