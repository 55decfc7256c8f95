"""Looking at a long loop takes memory in proportion to its length."""

import cProfile
import gc
import pstats
import tracemalloc

import numpy as np
import pytest

import tinygrad_lite as tl
from tinygrad_lite import debug, nn, viz
from tinygrad_lite.recording.subjects import trace_of


def buffer_filled_by(write, width):
    """A maker of losses, each of which calls `write(rows, i, w)` for the rows of a buffer."""

    def make(length):
        w = tl.ones(width, requires_grad=True)

        def loss():
            rows = tl.zeros(length, width)
            for i in range(1, length):
                write(rows, i, w)
            return rows.sum()

        return loss

    return pytest.param(make, id=write.__name__)


def assigning(rows, i, w):
    rows[i] = (rows[i - 1] + w).tanh()


def adding_in_place(rows, i, w):
    rows[i].add_(w)


def assigning_through_views(rows, i, w):
    rows.T[:, i] = rows.view(-1).view(len(rows), -1)[i - 1] + w


BUFFERS = map(buffer_filled_by, [assigning, adding_in_place, assigning_through_views], [256, 1024, 1024])


def read_by_rows(length):
    x = tl.ones(length, 256, requires_grad=True)
    return lambda: sum((2 * x[i]).sum() for i in range(length))


def lstm(length):
    model, x = nn.LSTM(4, 16), tl.randn(length, 8, 4)
    return lambda: model(x)[0].sum()


def peak(look, loss):
    tracemalloc.start()
    try:
        look(loss)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("look", [viz.steps, debug.explain_nan])
@pytest.mark.parametrize("make", [*BUFFERS, read_by_rows, lstm])
def test_four_times_the_length_takes_four_times_the_memory(make, look):
    look(make(2))
    assert peak(look, make(80)) < 5.5 * peak(look, make(20))


def test_every_version_of_a_buffer_and_of_its_gradient_can_be_read_back():
    w, versions = tl.arange(1.0, 101).requires_grad_(), []

    def loss():
        rows = tl.zeros(30, 100)
        for i in range(30):
            rows[i] = w * i
            versions.append(rows.detach().numpy())
        return (rows * rows).sum()

    writes = [value for value in trace_of(loss, None, parts=True).values if value.op and value.op.update]
    assert len(writes) == 30
    for i, value in enumerate(writes):
        np.testing.assert_array_equal(value.data, versions[i])
        np.testing.assert_array_equal(value.op.forward(*value.args, **value.options), versions[i])
        np.testing.assert_array_equal(value.grad, 2 * versions[i])


@pytest.mark.parametrize("look", [viz.draw, lambda loss: viz.steps(loss).html()])
def test_what_was_recorded_goes_with_the_picture(look):
    model, x = nn.Sequential(nn.Linear(1, 500), nn.Tanh()), tl.ones(500, 1)
    look(lambda: model(x).sum())
    gc.disable()
    tracemalloc.start()
    try:
        look(lambda: model(x).sum())
        kept, most = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert kept < most / 10


def test_four_times_the_layers_take_four_times_the_calls():
    def calls(layers):
        model = nn.Sequential(*[nn.Sequential(nn.Linear(9, 9), nn.LayerNorm(9)) for _ in range(layers)])
        profile = cProfile.Profile()
        profile.runcall(lambda: viz.draw(lambda: model(tl.ones(2, 9)).sum()).explorer().html())
        return pstats.Stats(profile).total_calls

    calls(1)
    assert calls(60) < 4.4 * calls(15)
