"""Every generic test, on every row of the table."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from table import cases, checks, rows


@pytest.mark.parametrize("name", rows())
@given(data=st.data())
def test_row(name, data):
    case = data.draw(cases(name))
    for check in checks.EAGER:
        check(case)
