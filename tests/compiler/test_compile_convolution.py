"""The direct convolution kernels against eager, on generated shapes and for each processor's registers."""

import itertools
import os
import random

import pytest
from compiler.twins import assert_same, run_twins

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn
from tinygrad_lite.compiler import Compiled
from tinygrad_lite.compiler.native import direct, threads

REGISTERS = {"avx512": (32, 64), "avx2": (16, 32), "neon": (32, 16)}
CASES = int(os.environ.get("CONVOLUTION_CASES", 3))  # for each; a long sweep sets this to 100


def generated(seed):
    rng = random.Random(seed)
    rank, groups, transposed = rng.choice([1, 2, 2, 2, 3]), rng.choice([1, 1, 2, 5]), rng.random() < 0.3
    size, stride, dilation, padding = (
        [rng.randint(*span) for _ in range(rank)] for span in [(1, 4), (1, 3), (1, 2), (0, 3)]
    )
    size[0] += 1
    lengths = [
        gap * width + rng.randint(3, 30 // rank) + 3 * transposed for gap, width in zip(dilation, size, strict=True)
    ]
    batch = rng.choice([(), (3,), (8,), (16,), (21,), (32,)])
    if sum(batch) < 8:
        stride[-1], lengths[-1] = 1, lengths[-1] + 8
    inputs, outputs = (rng.choice([1, 2, 3, 7, 16]) for _ in range(2))
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    if transposed:
        options["output_padding"] = [rng.randrange(step) for step in stride]
    weight = (groups * inputs, outputs, *size) if transposed else (groups * outputs, inputs, *size)
    shapes = [(*batch, groups * inputs, *lengths), weight, (groups * outputs,)][: rng.choice([2, 3])]
    convolve = getattr(F, f"conv{'_transpose' * transposed}{rank}d")
    dtype = rng.choice([tl.float32, tl.float32, tl.float64])
    return lambda *xs: convolve(*xs, **options), [tl.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def agrees(convolve, inputs, g):
    def both_ways(g, *xs):
        y = convolve(*xs)
        return y.detach(), tl.autograd.grad(y, xs, g)

    compiled = Compiled(both_ways, fullgraph=True, native=True)
    results = [compiled(g, *inputs) for _ in range(4)]
    assert compiled.replays and "# direct" in compiled.source
    assert_same(results[-1], results[0], 1e-5 if g.dtype == tl.float32 else 1e-13)


@pytest.mark.parametrize("case", range(CASES))
@pytest.mark.parametrize("processor", REGISTERS)
def test_generated_convolutions_and_their_gradients(processor, case, monkeypatch):
    monkeypatch.setattr(direct, "registers", lambda: REGISTERS[processor])
    monkeypatch.setattr(threads, "thread_count", lambda: 1 + case % 3)
    convolve, inputs = generated(f"{processor} {case}")
    agrees(convolve, inputs, tl.randn_like(convolve(*inputs)))


def test_an_infinity_spreads_no_further_where_vectors_overlap():
    x, weight, g = tl.randn(3, 2, 9, 9), tl.randn(4, 2, 3, 3), tl.randn(3, 4, 7, 7)
    x[1, 0, 4, 4] = g[1, 2, 3, 3] = tl.inf
    agrees(F.conv2d, [x.requires_grad_(), weight.requires_grad_()], g)


def test_a_residual_block_in_an_ordinary_loop():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.short = nn.Conv2d(3, 6, 3, padding=1), nn.Conv2d(6, 10, 1, 2)
            self.body = nn.Sequential(nn.Conv2d(6, 10, 3, 2, 1, bias=False), nn.BatchNorm2d(10))

        def forward(self, x):
            x = self.stem(x).tanh()
            return (self.body(x) + self.short(x)).tanh()

    def scenario(compile):
        model = Block()
        forward, x = compile(model.forward), tl.randn(20, 3, 21, 21, requires_grad=True)
        return [tl.autograd.grad(forward(x), [x, *model.parameters()], tl.randn(20, 10, 11, 11)) for _ in range(7)]

    run_twins(scenario, native=True, tolerance=1e-4)


def test_layers_of_other_sizes_share_their_loops():
    def kernels(stages):
        widths = itertools.pairwise(range(2, 3 + stages))
        model = nn.Sequential(*[layer for a, b in widths for layer in (nn.Conv2d(a, b, 3, 2, 1), nn.ReLU())])
        forward = Compiled(tl.no_grad()(model.forward), native=False)
        for _ in range(3):
            forward(tl.ones(64, 2, 64, 64))
        return forward.source.count("def kernel")

    assert kernels(3) == kernels(5) > 0
