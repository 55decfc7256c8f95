"""Programs in many styles, watched without being told the model. benchmarks/everyday.py runs them all both ways."""

import runpy
from pathlib import Path

import pytest
from debug.planted import interpreted

import tinygrad_lite as tl
from tinygrad_lite import debug, optim

EVERYDAY = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "everyday.py"))
CASES, findings = EVERYDAY["CASES"], EVERYDAY["findings"]
MISSED = {"only_validation_logged", "dropout_without_a_module"}  # see the limits in docs/debugging.md


@pytest.mark.parametrize("name", [name for name in CASES if name not in MISSED])
def test_the_first_finding_is_the_cause(name):
    cause, program = CASES[name]
    found = findings(program)
    assert [report.cause for report in found[:1]] == [cause] * bool(cause)
    assert all(report.line and report.fix for report in found)


def test_a_gan_in_one_compiled_step_is_healthy():
    assert findings(CASES["gan"][1], interpreted) == []


def test_the_learning_rate_is_blamed_where_it_is_set():
    w, x = tl.ones(4, requires_grad=True), tl.randn(32, 4)
    optimizer = optim.SGD([w], 5)  # here
    with debug.watch() as run:
        for _ in range(10):
            optimizer.zero_grad()
            (x @ w).square().mean().backward()
            optimizer.step()
    assert run.findings[0].cause == "learning rate" and run.findings[0].line.endswith("# here")
