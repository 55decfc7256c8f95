"""Every generic test, on every row of the table."""

import itertools
import os
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from table import LARGE_SHAPES, cases, checks, precision, rows, sample, sweeping

import tinygrad_lite as tl
from tinygrad_lite.engine.op import Kind
from tinygrad_lite.engine.primitives import CONSTANT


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
def test_row_in_float16_and_float32(name):
    small = sample(name, 50 if sweeping() else 3)
    for case in small:
        precision.near_the_limits(case)
    # In an elementwise op, elements meet only where a gradient is summed, and one row can show that for all.
    if name == "mul" or any(op.kind is not Kind.ELEMENTWISE for op in checks.ops_used(small[0], 0) - {CONSTANT}):
        large = (
            case
            for shape in precision.MANY
            for case in sample(name, 3, shape)[::-1]
            if any(x.shape == shape for x in case.inputs)
        )
        for case in itertools.islice(large, None if sweeping() else 1):
            precision.on_many_elements(case)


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
