"""A diagnosis needs memory in proportion to the program, and prints on any console."""

import io
import sys
import tracemalloc

import pytest

import tinygrad_lite as tl
from tinygrad_lite import debug, nn


def recurrence(steps):
    layer, x = nn.LSTM(4, 16), tl.randn(steps, 8, 4)
    return layer.weight_ih_l0, lambda: layer(x)[0]


def buffer(steps):
    w = tl.ones(1024, requires_grad=True)

    def fill():
        rows = tl.zeros(steps, 1024)
        for row in range(steps):
            rows[row] = w * row
        return rows

    return w, fill


TOOLS = {
    "a NaN going forward": lambda w, f: debug.explain_nan(lambda: (f() - 1e9).log().sum()).cause == "forward",
    "a NaN going back": lambda w, f: debug.explain_nan(lambda: (f() * 0).square().sum().sqrt()).cause == "backward",
    "a zero gradient": lambda w, f: debug.explain_grad(lambda: (f() - 1e9).relu().sum(), w).cause == "dead relu",
    "check": lambda w, f: debug.check(lambda: f().mean()) == [],
}


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("program", [recurrence, buffer])
def test_memory_is_linear(program, tool):
    def peak(steps):
        weight, function = program(steps)
        tracemalloc.start()
        try:
            assert TOOLS[tool](weight, function)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(200) < 5 * peak(50)


def test_a_report_prints_on_a_windows_pipe(monkeypatch):
    layer = nn.Linear(2, 2)
    report = debug.explain_nan(lambda: (layer(tl.ones(3, 2)) - 9).log().sum())
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    print(report, [report])
    assert b"It starts in log" in pipe.buffer.getvalue()
