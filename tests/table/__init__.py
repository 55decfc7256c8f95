"""The table of ops. Every generic test in `tests/ops/test_table.py` runs on every row.

A row is a function that draws one `Case`: the code to test, a reference in plain NumPy, and their inputs.
Put rows in any file under `tests/` whose name starts with `rows_`; the table finds them there.

    from table import Case, row

    @row("sum")                                  # the row's name, then any other public names that it covers
    def _(d):
        x = d.floats(d.shape(min_dims=1))
        dim = d.dim(x)
        return Case(lambda x: tl.sum(x, dim), lambda x: x.sum(dim), x)

The inputs are NumPy arrays. The function gets them as tensors, and is differentiated with respect to the
float ones; keep anything else (a float target with no gradient, say) in the closure. It may return a tensor
or a tuple of them. The default generator is seeded before every call, so it may draw random numbers.
"""

import functools
import importlib
import pkgutil
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tinygrad_lite.engine.graph import LEAF
from tinygrad_lite.engine.op import Op

TESTS = Path(__file__).parent.parent

# Some ops take another path from 64, 1,024 or 4,096 elements on, or for long or short rows.
LARGE_SHAPES = [(4200,), (3, 1500), (1500, 3), (17, 16, 16)]


class Case:
    """One call to check.

    order: how many times it can be differentiated (the tests go up to 2).
    dtype: the dtype of its float results, if that is not the dtype of its float inputs.
    static: False if a shape depends on values, which neither `vmap` nor `compile` can follow.
    extremes: False if it is a chain of ops, where the result of one may overflow though that of the last would not.
    """

    def __init__(self, function, reference, *inputs, order=2, dtype=None, static=True, extremes=True):
        self.function, self.reference, self.inputs = function, reference, [np.asarray(x) for x in inputs]
        self.order, self.dtype, self.static, self.extremes = order, dtype, static, extremes

    def __repr__(self):
        closure = zip(self.function.__code__.co_freevars, self.function.__closure__ or (), strict=True)
        return f"Case({self.inputs}, with { ({name: cell.cell_contents for name, cell in closure}) })"


class Draws:
    """What a row draws from. Hypothesis picks (and shrinks) shapes and options. Values come from a seeded
    generator, so that they avoid ties and kinks, where differences say nothing about derivatives."""

    def __init__(self, draw, large=None):
        self.draw, self.large = draw, large
        self.rng = np.random.default_rng(self.integer(0, 2**16))

    def integer(self, low, high):
        """From `low` to `high`, both included."""
        return self.draw(st.integers(low, high))

    def choice(self, *options):
        return options[self.integer(0, len(options) - 1)]

    def flag(self):
        return self.choice(False, True)

    def shape(self, min_dims=0, max_dims=3, min_side=1, max_side=4):
        """A small shape, or in the test of large inputs a large one, unless `max_side` is below 4."""
        if self.large and max_side >= 4 and min_dims <= len(self.large) <= max_dims:
            shape, self.large = self.large, None  # one large shape in a case is enough
            return shape
        # The simplest example has sides of 2, not 1, so that even it tells a sum from a copy.
        sides = sorted(range(min_side, max_side + 1), key=lambda side: side < 2)
        return tuple(self.choice(*sides) for _ in range(self.integer(min_dims, max_dims)))

    def broadcastable(self, shape):
        """A shape that broadcasts to `shape`."""
        return tuple(self.choice(side, 1) for side in shape[self.integer(0, len(shape)) :])

    def dim(self, x):
        """A dimension of the array, counted from either end."""
        return self.integer(-max(x.ndim, 1), max(x.ndim, 1) - 1)

    def dims(self, x):
        """A tuple of one or more different dimensions."""
        chosen = self.draw(st.permutations(range(x.ndim)))[: self.integer(1, x.ndim)]
        return tuple(dim - x.ndim * self.flag() for dim in chosen)

    def floats(self, shape, low=-2.0, high=2.0):
        return np.asarray(self.rng.uniform(low, high, shape))

    def integers(self, shape, low, high):
        """From `low` up to but without `high`."""
        return np.asarray(self.rng.integers(low, high, shape))

    def bools(self, shape):
        return np.asarray(self.rng.random(shape) < 0.5)


_ROWS = {}
COVERED = set()  # the public names that have a row


def row(name, *also_covers):
    def register(make_case):
        assert name not in _ROWS, f"two rows are called {name}"
        _ROWS[name] = make_case
        COVERED.update((name.split(":")[0], *also_covers))  # "sum: integers" is another row for sum
        return make_case

    return register


@functools.cache
def rows():
    """Every row, by name."""
    for path in sorted(TESTS.rglob("rows_*.py")):
        importlib.import_module(".".join(path.relative_to(TESTS).with_suffix("").parts))
    return _ROWS


@st.composite
def cases(draw, name, large=None):
    return rows()[name](Draws(draw, large))


def sample(name, count, large=None):
    """The first few cases of a row, always the same ones."""
    found = []
    draw = given(cases(name, large))(lambda case: found.append(case))
    settings(max_examples=count, derandomize=True, database=None)(draw)()
    return found


def sweeping():
    """Whether this is the full sweep."""
    return settings().max_examples >= settings.get_profile("sweep").max_examples


def primitives():
    """Every `Op` that the package defines, by the name of its constant."""
    found = {}
    for package in "engine", "ops", "nn":
        path = importlib.import_module(f"tinygrad_lite.{package}").__path__
        for module in pkgutil.walk_packages(path, f"tinygrad_lite.{package}."):
            members = vars(importlib.import_module(module.name)).items()
            found |= {name: op for name, op in members if isinstance(op, Op) and op is not LEAF}
    return found
