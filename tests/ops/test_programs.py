"""Whole random programs, with shared results, broadcasting, indexing, views and writes in place.

The same text runs on NumPy arrays, whose views and writes are the reference, and on tensors.
"""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from table import Case, Draws, checks, sweeping

import tinygrad_lite as tl

# Every value is a (3, 3) matrix, so that any statement fits any variables. {n} is a new variable, {a} and {b}
# are earlier ones, and {w} is one that may be written to. No result grows, so differences stay accurate.
COMPUTED = [
    "{a} * m.sin({b})",
    "({a} + {b}) / 2",
    "m.tanh({a} - {b}[{i}])",
    "{a} / (2 + m.cos({b}[:, {i}, None]))",
    "m.tanh({a} @ {b}.T)",
    "m.sin({a} * {b}.sum(axis={axis}, keepdims=True))",
    "m.sin({a} + {b}.mean())",
    "m.where(mask, {a}, {b})",
    "m.where(mask, m.sqrt(mask * (1 + {a} ** 2)), {b})",
    "{a}[[{i}, {j}, {k}]]",
    "{a}[:, [{i}, {j}, {k}]]",
    "m.stack([{a}[{i}], {b}[:, {j}], {a}.diagonal()])",
    "m.concatenate([{a}[1:], {b}[:1]])",
]
VIEWS = ["{a}.T", "{a}[::-1]", "{a}[:, ::-1]", "{a}[None][0]"]
WRITES = [
    "{w}[{i}] = m.sin({a}[:, {j}])",
    "{w}[{i}, {j}] = {a}[{k}, {i}]",
    "{w}[1:] = {a}[:2] * 1",
    "{w}[:, {i}] *= m.cos({a}[{j}])",
    "{w} *= m.cos({a})",
    "{w}[{i}][1:] -= {a}[{j}, {k}] / 2",
    "{w}[[{i}, {j}], {k}] = {a}[0, :2] * 1",
    "{w}[[{i}, {j}]] += m.sin({a}[{k}])",
    "{w}[mask] = 0.5",
    "{w}.T[{i}] = 0",
]
MASK = np.array([[1, 0, 0], [0, 1, 1], [1, 0, 1]], bool)


@st.composite
def programs(draw):
    d = Draws(draw)
    lines, readable, writable = ["v0 = x * 1", "v1 = m.ones_like(y)"], ["x", "y", "v0", "v1"], ["v0", "v1"]
    for _ in range(d.integer(4, 14)):
        names = {"a": d.choice(*readable[::-1]), "b": d.choice(*readable), "w": d.choice(*writable[::-1])}
        names |= {"i": d.integer(-3, 2), "j": d.integer(-3, 2), "k": d.integer(0, 2), "axis": d.integer(0, 1)}
        kind, new = d.choice(WRITES, COMPUTED, VIEWS, WRITES, COMPUTED), f"v{len(readable) - 2}"
        text = d.choice(*kind).format(**names)
        lines.append(text if kind is WRITES else f"{new} = {text}")
        if kind is not WRITES:
            readable.append(new)
            writable += [new] if kind is COMPUTED or names["a"] in writable else []
    results = ", ".join(readable[2:] if d.flag() else [readable[-1], "v0[0]"])
    source = "\n    ".join(["def program(x, y):", *lines, f"return {results}"])
    return source, d.floats((3, 3)), d.floats((3, 3))


def case_of(source, x, y):
    def function(library):
        namespace = {"m": library, "mask": MASK if library is np else tl.tensor(MASK)}
        exec(source, namespace)
        return namespace["program"]

    return Case(function(tl), function(np), x, y)


@settings(max_examples=2000 if sweeping() else 100)
@given(programs())
def test_program(program):
    for check in checks.EAGER:
        check(case_of(*program))


@settings(max_examples=400 if sweeping() else 25)
@given(programs())
def test_program_replayed(program):
    checks.compiled(case_of(*program), native=False)


@settings(max_examples=40 if sweeping() else 2)
@given(programs())
def test_program_in_machine_code(program):
    pytest.importorskip("numba")
    checks.compiled(case_of(*program), native=True)
