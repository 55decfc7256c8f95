"""Every generic test, on every row of the table."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from table import LARGE_SHAPES, cases, checks, rows, sample, sweeping

import tinygrad_lite as tl


@pytest.mark.parametrize("name", rows())
@given(data=st.data())
def test_row(name, data):
    case = data.draw(cases(name))
    for check in checks.EAGER:
        check(case)


@pytest.mark.parametrize("name", rows())
@settings(max_examples=10 if sweeping() else 2)
@given(data=st.data())
def test_row_on_large_inputs(name, data):
    for shape in LARGE_SHAPES:
        checks.at_full_size(data.draw(cases(name, large=shape)))


@pytest.mark.parametrize("name", rows())
@settings(max_examples=20 if sweeping() else 2)
@given(data=st.data())
def test_row_replayed(name, data):
    checks.compiled(data.draw(cases(name)), native=False)


# Compiling to machine code takes about a second, so the ordinary suite takes a seeded sample of the rows.
@pytest.mark.parametrize("name", rows() if sweeping() else random.Random(0).sample(sorted(rows()), 8))
def test_row_in_machine_code(name):
    pytest.importorskip("numba")
    largest = max(sample(name, 10), key=lambda case: sum(x.size for x in case.inputs))
    for dtype in (tl.float32, tl.float64) if sweeping() else (tl.float32,):
        checks.compiled(largest, native=True, dtype=dtype)
