"""Run the same scenario eagerly and compiled, and compare everything that it reports."""

import re

import numpy as np

import tinygrad_lite as tl
from tinygrad_lite.compiler import Compiled
from tinygrad_lite.tree import leaves


def assert_same(compiled, eager, tolerance=2e-5):
    compiled, eager = leaves(compiled), leaves(eager)
    assert len(compiled) == len(eager)
    for got, wanted in zip(compiled, eager, strict=True):
        if isinstance(wanted, tl.Tensor):
            assert (got.shape, got.dtype, got.requires_grad) == (wanted.shape, wanted.dtype, wanted.requires_grad)
            got, wanted = got.detach().numpy(), wanted.detach().numpy()
            scale = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=0)
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance * scale)
        else:
            assert type(got) is type(wanted) and got == wanted


def replays_of(reporter):
    """How many calls of each function its report counts as replayed."""
    return {name: int(count) for name, count in re.findall(r"(\S+): (\d+) of", reporter.report())}


def run_twins(scenario, native=False, fullgraph=True, tolerance=2e-5):
    """`scenario(compile)` returns what to compare. Returns the compiled functions that it made."""
    made = []

    def compile(function):
        made.append(Compiled(function, fullgraph=fullgraph, native=native))
        return made[-1]

    tl.manual_seed(0)
    eager = scenario(lambda function: function)
    tl.manual_seed(0)
    assert_same(scenario(compile), eager, tolerance)
    if fullgraph:
        assert all(function.replays for function in made), [list(function.reasons) for function in made]
    return made
