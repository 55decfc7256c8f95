"""Settings for every test.

`pytest` runs a few seeded examples of each property test. `pytest --hypothesis-profile=sweep` runs many, and
compiles every row of the op table to machine code.
"""

import pytest
from hypothesis import HealthCheck, settings

import tinygrad_lite as tl

pytest.register_assert_rewrite("table.checks")

SEEDED = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
settings.register_profile("quick", SEEDED, max_examples=10)
settings.register_profile("sweep", SEEDED, max_examples=200)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def same_start():
    """No test depends on the random numbers that another drew, or on a mode that it left."""
    tl.manual_seed(0)
    yield
    tl.set_default_dtype(tl.float32)
    tl.set_grad_enabled(True)
