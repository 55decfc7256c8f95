"""Products step back to one thread when BLAS's threads stall, and their results stay the same to the bit."""

import itertools

import numpy as np
import pytest

import tinygrad_lite as tl
from tinygrad_lite.ops import cores, products


@pytest.fixture
def clock(monkeypatch):
    """Each product seems to take `clock.step` seconds."""

    class Clock:
        now, step, alone = 0.0, 1e-4, 0

        def __call__(self):
            self.now += self.step
            return self.now

        def counting(self, *args, alone=cores._alone):
            self.alone += 1
            return alone(*args)

    clock = Clock()
    monkeypatch.setattr(cores, "perf_counter", clock)
    monkeypatch.setattr(cores, "_alone", clock.counting)
    monkeypatch.setattr(products, "cores", cores.Cores())
    return clock


@pytest.mark.parametrize("dtype", [tl.float32, tl.float64])
@pytest.mark.parametrize(("rows", "terms", "columns"), [(100, 784, 256), (37, 101, 333), (16, 3001, 75)])
def test_a_busy_machine_changes_no_bit_and_no_thread_count(clock, rows, terms, columns, dtype):
    x, layer = tl.randn(rows, terms, dtype=dtype, requires_grad=True), tl.nn.Linear(terms, columns, dtype=dtype)
    counts = [library.get_num_threads() for library in cores.libraries()]

    def results():
        y = layer(x)
        return [each.detach().numpy() for each in (y, *tl.autograd.grad(y.sin().sum(), [x, layer.weight]))]

    idle = results()
    assert not clock.alone
    clock.step = 5e-3
    for _ in range(12):
        for found, expected in zip(results(), idle, strict=True):
            np.testing.assert_array_equal(found, expected)
    assert clock.alone and counts == [library.get_num_threads() for library in cores.libraries()]


def test_hiccups_are_no_reason_to_step_back(clock):
    a = tl.ones(100, 100)
    for clock.step in ([1e-4] * 200 + [5e-3]) * 20:
        a @ a
    assert not clock.alone


def test_the_threads_come_back_once_the_machine_is_idle(clock, monkeypatch):
    monkeypatch.setattr(cores, "_faithful_block", lambda a, b: 100)  # whether there is one depends on the processor
    a = tl.ones(100, 100)
    for clock.step in itertools.chain([1e-4], [5e-3] * 50, [1e-4]):
        a @ a
    clock.now, before = clock.now + max(cores.PAUSES), clock.alone
    a @ a
    assert clock.alone == before > 25
