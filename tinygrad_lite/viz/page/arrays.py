"""The numbers in a page. Statistics are of the whole array; of a large one's numbers, the page gets a stated sample."""

from __future__ import annotations

import base64
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from ...engine.graph import Array
from ...engine.op import Shape
from ...ops.convolution import CONV, CONV_TRANSPOSE
from ...ops.windows import WINDOWS
from ...recording.health import judge_gradient
from ...recording.revisions import Stored, rebuilt
from ...recording.trace import Entry, EntryRole, held
from ..chain import Chain
from ..figures import Measures, gradient_statistics, measured, statistics
from ..formulas import Symbol, computed
from ..readings import loss_of

BUDGET = 1_500_000  # numbers in a page; each takes four characters
FEWEST, MOST = 64, 16_384  # numbers of one array
BINS, HISTOGRAM_SAMPLE = 24, 20_000


class Item(NamedTuple):
    source: Stored | Symbol
    owner: Entry | None  # the value that it is, is the gradient of, or is a step toward
    gradient: bool


class Catalogue:
    """The values and the arrays of a page, each once and by number."""

    def __init__(self, chain: Chain) -> None:
        self.chain, self.loss = chain, loss_of(chain.trace)
        self.values: dict[Entry, dict[str, Any]] = {}
        self.items: list[Item] = []
        self.numbers: dict[object, int] = {}
        self.convolutional = any(value.op in (CONV, CONV_TRANSPOSE, WINDOWS) for value in chain.trace.values)
        self.line: Entry | None = None
        self.parts: dict[int, Array] = {}

    def value(self, value: Entry, place: tuple[int, int] | None = None, is_home: bool = False) -> int:
        if value not in self.values:
            self.values[value] = {
                "id": len(self.values),
                "name": self.chain.names[value],
                "shape": str(value.shape) if value.shape else "",
                "about": f"{value.role.value}, {value.dtype}",
                "data": self.data_of(value),
            }
            if value.stored_grad is not None:
                self.values[value] |= {"grad": self.gradient_of(value), "gradName": self.chain.gradient_name(value)}
        if is_home:  # views come outermost first, so the innermost stays
            self.values[value]["at"] = place
        return self.values[value]["id"]  # type: ignore[no-any-return]

    def completes(self, value: Entry, frame: int) -> None:
        """Note the frame at which a value's gradient is complete."""
        self.value(value)
        self.values[value]["frame"] = frame

    def array(self, stored: Stored, owner: Entry | None = None, gradient: bool = False) -> int | None:
        if not self.chain.trace.has_numbers:
            return None
        key = id(stored), gradient
        if key not in self.numbers:
            self.numbers[key] = len(self.items)
            self.items.append(Item(stored, owner, gradient))
        return self.numbers[key]

    def data_of(self, value: Entry) -> int | None:
        return self.array(value.stored, value)

    def gradient_of(self, value: Entry) -> int | None:
        return self.array(value.stored_grad, value, gradient=True)

    def data(self) -> dict[str, Any]:
        room = _room_for_each([item.source.size for item in self.items if held(item.source)])
        return {"values": list(self.values.values()), "arrays": [self._packed(item, room) for item in self.items]}

    def _worked_out(self, item: Item) -> Array:
        """The formulas of one line share their parts, so those are kept until the next line comes."""
        if item.owner is not self.line:
            self.line, self.parts = item.owner, {}
        return computed(item.source, self.parts)

    def _packed(self, item: Item, room: int) -> dict[str, Any]:
        array: Array = self._worked_out(item) if isinstance(item.source, Symbol) else rebuilt(item.source)
        if not held(array) or not array.size:
            return {"summary": statistics(array), "gradient": item.gradient}
        array, found = np.asarray(array), measured(array)
        look = _look(array, item, found)
        look = look if self.convolutional or look not in ("filters", "feature maps") else "matrix"
        counts, strides = sampling(array.shape, room, look)
        sample = array[tuple([slice(0, count * stride, stride) for count, stride in zip(counts, strides, strict=True)])]
        packed = {"shape": array.shape, "gradient": item.gradient, "look": look, "whole": array.dtype.kind != "f"}
        packed["summary"] = gradient_statistics(array, found) if item.gradient else statistics(array, found)
        of_a_leaf = item.gradient and item.owner and item.owner.op is None
        if of_a_leaf and (verdict := judge_gradient(found.rms, self.loss)) in ("vanishing", "exploding"):
            packed["verdict"] = verdict
        if sample.shape != array.shape:
            packed |= {"counts": counts, "strides": strides, "histogram": _histogram(array, found)}
        return packed | _encoded(np.asarray(sample))


def _room_for_each(sizes: list[int]) -> int:
    """The most numbers that any one array may have. What the small ones leave goes to the large ones."""
    left = BUDGET
    for done, size in enumerate(sorted(sizes)):
        if size * (len(sizes) - done) > left:
            return min(max(left // (len(sizes) - done), FEWEST), MOST)
        left -= size
    return MOST


def _look(array: Array, item: Item, found: Measures) -> str:
    """Which kind of heat map suits it."""
    role = item.owner.role if item.owner else None
    if array.ndim == 4 and role is EntryRole.PARAMETER:
        return "filters"
    if array.ndim in (3, 4) and role is EntryRole.INPUT and array.shape[-3] in (1, 3) and min(array.shape[-2:]) >= 8:
        return "image"
    rows_sum_to_1 = (
        array.ndim > 2 and array.shape[-1] > 1 and found.low >= 0 and abs(found.mean * array.shape[-1] - 1) < 1e-3
    )
    if rows_sum_to_1 and not item.gradient and np.allclose(array.sum(-1), 1, atol=1e-2):
        return "attention"
    return "feature maps" if array.ndim == 4 and role is not EntryRole.MASK else "matrix"


def sampling(shape: Shape, room: int, look: str) -> tuple[list[int], list[int]]:
    """How many indices to take along each axis, from 0, and how far apart.

    A picture is thinned out, so that all of it shows. Of anything else, the corner says more.
    """
    counts, strides = list(shape), [1] * len(shape)
    if math.prod(shape) <= room:
        return counts, strides
    if len(shape) == 1:
        return [room], strides
    planes = min(math.prod(shape[:-2]), {"image": shape[-3:][0], "feature maps": 4, "filters": 4}.get(look, 1))
    cells = max(room // planes, 1)
    if look in ("image", "feature maps"):
        while counts[-2] * counts[-1] > cells:
            strides[-2] = strides[-1] = strides[-1] + 1
            counts[-2:] = [math.ceil(size / strides[-1]) for size in shape[-2:]]
    else:
        counts[-2] = min(shape[-2], max(math.isqrt(cells), cells // shape[-1]))
        counts[-1] = min(shape[-1], cells // counts[-2])
    left = room // (counts[-2] * counts[-1])
    for axis in reversed(range(len(shape) - 2)):
        counts[axis] = max(min(shape[axis], left, 8 if look == "filters" and axis == 1 else left), 1)
        left //= counts[axis]
    return counts, strides


@functools.lru_cache(maxsize=32)
def _picks(size: int) -> Array:
    return np.sort(np.random.default_rng(0).integers(size, size=HISTOGRAM_SAMPLE))


def _histogram(array: Array, found: Measures) -> dict[str, Any] | None:
    if array.size > HISTOGRAM_SAMPLE:
        array = np.ravel(array, order="K")[_picks(array.size)]
    if not 0 < found.high - found.low < math.inf:
        return None
    shares = (array[np.isfinite(array)].astype(float) - found.low) / (found.high - found.low)
    counts = np.bincount(np.minimum(shares * BINS, BINS - 1).astype(int), minlength=BINS)
    return {"low": found.low, "high": found.high, "counts": counts.tolist(), "of": array.size}


def _encoded(sample: Array) -> dict[str, Any]:
    """Big-endian floats. A float32 goes without its last byte, which leaves it right to five digits."""
    if sample.dtype.char in "?ef":
        kept = np.ascontiguousarray(sample, ">f4").reshape(-1).view(np.uint8).reshape(-1, 4)
        short = not ((kept[:, 0] & 0x7F == 0) & (kept[:, 3] != 0)).any()  # or the smallest numbers would become 0
        kept = kept[:, :3] if short else kept
    else:
        kept = np.ascontiguousarray(sample, ">f8").reshape(-1).view(np.uint8).reshape(-1, 8)
    return {"width": kept.shape[1], "bytes": base64.b64encode(kept.tobytes()).decode()}
