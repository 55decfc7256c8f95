"""What the rows of the op table leave open: large inputs, ties, edges, dtypes and memory."""

import math
import tracemalloc

import numpy as np
import pytest
from table.checks import Census, all_close

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite.engine.tracers import Tracer
from tinygrad_lite.ops import convolution, interpolation, pooling


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (lambda x: F.conv2d(x, x, x[:, 0, 0, 0], 2, 1), convolution.CONV),
        (lambda x: F.conv_transpose2d(x, x, None, 2, 1, 1), convolution.CONV_TRANSPOSE),
        (lambda x: F.max_pool2d(x, 3, 2, 1), pooling.MAX_POOL),
        (lambda x: F.avg_pool2d(x, 3, 2, 1, True, False), pooling.AVG_POOL),
        (lambda x: F.adaptive_max_pool2d(x, 3), pooling.ADAPTIVE_MAX_POOL),
        (lambda x: F.adaptive_avg_pool2d(x, 3), pooling.ADAPTIVE_AVG_POOL),
        (lambda x: F.interpolate(x, 7, mode="bilinear"), interpolation.INTERPOLATE),
    ],
)
def test_a_layer_is_one_op(function, op):
    x = tl.ones(2, 2, 4, 4)
    with (census := Census()).active():
        function(x)
    assert [seen for seen in census.seen if not seen.is_view] == [op]


class BreakingUp(Tracer):
    def apply(self, op, inputs, options):
        return op.forward(*inputs, **options) if op.composed else super().apply(op, inputs, options)


@pytest.mark.parametrize("conv", [F.conv2d, F.conv_transpose2d])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(
    ("images", "groups"), [((3, 8, 60, 70), 1), ((600, 8, 3, 30), 2), ((9000, 8, 1, 2), 2), ((4, 24, 20, 20), 24)]
)
def test_blocks_give_what_one_product_gives(conv, stride, images, groups, monkeypatch):
    """The images are split by rows, by columns, by samples and by groups."""
    monkeypatch.setattr("tinygrad_lite.ops.convolution.BLOCK", 2**17)
    channels = images[1]
    shapes = images, (channels, channels // groups, 3, 3), (channels,)
    inputs = [tl.randn(shape, dtype=tl.float64, requires_grad=True) for shape in shapes]

    def results():
        y = conv(*inputs, stride=stride, padding=1, groups=groups)
        return y, *tl.autograd.grad(y, inputs, y.detach() + 1)

    with BreakingUp().active():
        expected = results()
    all_close(results(), expected)


def test_the_columns_never_exist_all_at_once():
    x, weight = tl.randn(16, 4, 96, 96, requires_grad=True), tl.randn(4, 4, 7, 7, requires_grad=True)
    tracemalloc.start()
    F.conv2d(x, weight, padding=3).sum().backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * x.numel() * 4  # the columns are 49 times as large as x


def test_an_empty_batch():
    x, weight = tl.ones(0, 2, 5, 5, requires_grad=True), tl.ones(2, 2, 3, 3, requires_grad=True)
    y = F.max_pool2d(F.avg_pool2d(F.conv_transpose2d(F.conv2d(x, weight), weight, stride=2), 2, 1), 2)
    F.interpolate(F.adaptive_avg_pool2d(y, 2), 3).sum().backward()
    assert (y.shape, x.grad.shape, weight.grad.abs().sum().item()) == ((0, 2, 3, 3), x.shape, 0)


def test_float16_gives_an_answer_that_fits():
    twenties = tl.full((1, 1, 64, 64), 20, dtype=tl.float16)
    assert F.avg_pool2d(twenties, 64).item() == 20
    assert F.adaptive_avg_pool2d(twenties * 100, 3).unique().tolist() == [2000]
    ones = tl.ones(1, 1, 3000, dtype=tl.float16)
    assert F.conv_transpose1d(ones, ones).max().item() == 3000
    big = tl.tensor([[[60000, 60000]]], dtype=tl.float16)
    assert F.conv1d(big, ones[..., :2], -big[0, 0, :1]).item() == 60000
    peak = tl.zeros(1, 5999, dtype=tl.float16).index_fill(1, tl.tensor([2999]), 1).requires_grad_()
    F.max_pool1d(peak, 3000, 1).sum().backward()
    assert peak.grad[0, 2999].item() == 3000


def test_padding_never_wins_a_max_pool():
    x = tl.full((1, 4), -math.inf, requires_grad=True)
    values, indices = F.max_pool1d(x, 3, 1, 1, return_indices=True)
    values.backward(tl.ones(1, 4))
    assert (indices.tolist(), x.grad.tolist()) == ([[0, 0, 1, 2]], [[2, 1, 1, 0]])
    black = tl.zeros(1, 3, 3, dtype=tl.uint8)
    assert F.max_pool2d(black, 2, 2, 1, return_indices=True)[1].tolist() == [[[0, 1], [3, 4]]]


@pytest.mark.parametrize(
    "pool", [lambda x: F.max_pool1d(x, 2), lambda x: F.avg_pool1d(x, 2), lambda x: F.interpolate(x, 8)]
)
def test_what_is_left_out_after_pooling_stays_out(pool):
    x = tl.tensor([[[4.0, 4, 0, 0]]], requires_grad=True)
    pool(x.sqrt())[0, 0, 0].backward()
    assert x.grad.sum().item() == 0.25


def test_nearest_goes_by_the_factor_and_not_by_the_rounded_size():
    line = tl.arange(7.0)
    expected = np.floor(np.arange(14) / 2.1).tolist()
    assert F.interpolate(line[None, None], scale_factor=2.1).flatten().tolist() == expected
    assert F.interpolate(line[None, None, None, None], scale_factor=(1, 1, 2.1)).flatten().tolist() == expected
    assert F.interpolate(line[None, None, None], scale_factor=(200, 2.1))[0, 0, 0].tolist() == expected
    # In a small 2-d image, PyTorch takes a size that has doubled for a factor of 2.
    assert F.interpolate(line[None, None, None], scale_factor=(1, 2.1)).flatten().tolist() == sorted([*range(7)] * 2)


def test_antialias_averages_what_plain_sampling_skips():
    stripes = tl.tensor([0.0, 1, 0] * 5).expand(1, 1, 2, 15)
    assert F.interpolate(stripes, (2, 5), mode="bilinear").unique().tolist() == [1]
    blurred = F.interpolate(stripes, (2, 5), mode="bilinear", antialias=True)
    assert blurred[0, 0, 0].tolist() == pytest.approx([3 / 8, 1 / 3, 1 / 3, 1 / 3, 3 / 8])
