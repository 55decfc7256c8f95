"""Every generic test, on every row of the table."""

import os
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from table import LARGE_SHAPES, cases, checks, precision, rows, sample, sweeping

import tinygrad_lite as tl
from tinygrad_lite.engine.op import Kind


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


@pytest.mark.parametrize("name", rows())
def test_row_near_the_limits_of_float16_and_float32(name):
    for case in sample(name, 50 if sweeping() else 3):
        precision.near_the_limits(case)


@pytest.mark.parametrize("name", rows())
def test_row_on_many_elements_in_float16_and_float32(name):
    small = sample(name, 1)[0]
    if len(small.inputs) < 2 and all(op.kind is Kind.ELEMENTWISE for op in checks.ops_used(small, order=0)):
        return  # no two elements meet
    for shape in precision.MANY:
        found = [case for case in sample(name, 5, shape) if any(x.shape == shape for x in case.inputs)]
        for case in found if sweeping() else found[-1:]:
            precision.on_many_elements(case)
        if found and not sweeping():
            break


def machine_code_rows():
    """Compiling takes about a second a row. So the ordinary suite takes 8, and CI a tenth that its seed chooses."""
    names, seed = sorted(rows()), os.environ.get("TABLE_SEED")
    return names if sweeping() else random.Random(seed or 0).sample(names, -(-len(names) // 10) if seed else 8)


@pytest.mark.parametrize("name", machine_code_rows())
def test_row_in_machine_code(name):
    pytest.importorskip("numba")
    largest = max(sample(name, 10), key=lambda case: sum(x.size for x in case.inputs))
    for dtype in (tl.float32, tl.float64) if sweeping() else (tl.float32,):
        checks.compiled(largest, native=True, dtype=dtype)
