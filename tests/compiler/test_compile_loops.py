"""Random programs aimed at the native passes: fusion, layouts, reductions, writes and the sharing among threads."""

import pytest
from compiler.twins import run_twins
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite.compiler import budget

pytest.importorskip("numba")

# Each takes two cubes, two dimensions and gives a cube.
MOVES = [
    "a * b + 1",
    "(a - b).tanh()",
    "a.transpose(i, j)",
    "a.flip(i) * b",
    "a + b.sum(i, keepdim=True) / 4",
    "a - b.amax((i, (i + 1) % 3), keepdim=True)",
    "a * b.mean(j)",
    "a / (1 + b.square().sum())",
    "a.softmax(i) * b",
    "F.layer_norm(a, a.shape[i:])",
    "(a @ b.transpose(i, j)) / 4",
    "a.transpose(i, j).reshape(-1, N).relu().view(N, N, N)",
    "tl.cat([a.narrow(i, 1, N - 1), b.narrow(i, 0, 1).exp()], i)",
    "tl.stack(a.unbind(i), j) + b.select(j, 1)",
    "a.index_select(i, ORDER) + b[ORDER, :, ORDER]",
    "a.index_add(i, ORDER, b)",
    "tl.where(a > 0.1, a, b.tril())",
    "F.dropout(a, 0.3)",
    "F.conv1d(a, b[..., :3], padding=1) / 4",
    "F.max_pool2d(a, 2).repeat(1, 2, 2)",
    "written(a.clone(), b, i)",
]
N = 4
ORDER = tl.tensor([2, 0, 2, 1])


def written(a, b, i):
    a.select(i, 1).add_(b[0])
    a[1:3] = b[:2]
    return a


moves = st.tuples(st.sampled_from(MOVES), *[st.integers(0, 2)] * 4)


@settings(max_examples=max(settings().max_examples * 3 // 2, 4), phases=[Phase.generate])  # shrinking compiles too much
@given(st.lists(moves, min_size=3, max_size=6), st.sampled_from([(0, 1), (1, 0), (2, 0, 1)]), st.booleans())
def test_random_loops_with_every_step_shared(program, turns, sizes_as_arguments):
    from tinygrad_lite.compiler.native import blas, executable, lower, threads

    def one_thread_after_another(stages, count, stretch=executable.Stretch):
        """The worst that timing can do: each thread runs a whole stage before the next one starts."""
        return stretch([[[step[part]] for part in turns for step in stage if part < len(step)] for stage in stages], 1)

    functions = [(eval(f"lambda a, b, i, j: {move}", globals() | {"F": F}), *numbers) for move, *numbers in program]

    def scenario(compile):
        w = tl.randn(N, N, N, dtype=tl.float64, requires_grad=True)

        def step(x):
            values = [w, x, w * x]
            for function, first, second, i, j in functions:
                values.append(function(values[-1 - first // 2], values[-1 - second], i, j))
            (grad,) = tl.autograd.grad((values[-1] * values[2] + w).sum(), w)  # never all zero
            w.data -= grad.tanh() / 10
            return values[-1].detach(), values[-2].detach().sum(0), grad

        step = compile(step)
        return [step(tl.randn(N, N, N, dtype=tl.float64)) for _ in range(5)], w

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(budget, "FEW_SHAPES", 0 if sizes_as_arguments else 1)
        patch.setattr(lower, "WORTH_SHARING", 0)
        patch.setattr(blas, "WORTH_SHARING", 0)
        patch.setattr(threads, "thread_count", lambda: len(turns))
        patch.setattr(executable, "Stretch", one_thread_after_another)
        run_twins(scenario, native=True, tolerance=1e-9)
