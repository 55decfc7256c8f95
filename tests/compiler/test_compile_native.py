"""The native passes: models at sizes that threads share, the vector maths, fusion, and the disk cache."""

import gc
import itertools
import os
import subprocess
import sys
import threading
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.special
from compiler.twins import run_twins

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn, optim
from tinygrad_lite.compiler import Compiled


def replayed(function, *args):
    compiled = Compiled(function, fullgraph=True, native=True)
    results = [compiled(*args) for _ in range(4)]
    assert compiled.replays
    return results[-1], compiled


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm, self.head = nn.Embedding(20, 16), nn.LSTM(16, 24, batch_first=True), nn.Linear(24, 5)

    def forward(self, tokens):
        return self.head(self.lstm(self.embed(tokens))[0][:, -1])


MODELS = {
    "mlp": (lambda: [nn.Linear(300, 257), nn.GELU(), nn.Dropout(0.2), nn.Linear(257, 5)], lambda: tl.randn(130, 300)),
    "cnn": (
        lambda: [
            *[nn.Conv2d(2, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.Tanh(), nn.MaxPool2d(2)],
            *[nn.Conv2d(8, 6, 3, stride=2, groups=2), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(24, 5)],
        ],
        lambda: tl.randn(33, 2, 20, 20),
    ),
    "transformer": (
        lambda: [
            nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True),
            nn.Flatten(),
            nn.Linear(768, 5),
        ],
        lambda: tl.randn(21, 24, 32),
    ),
    "lstm": (lambda: [Tagger()], lambda: tl.randint(20, (9, 6))),
}


@pytest.mark.parametrize("name", MODELS)
def test_training_agrees_with_eager(name):
    layers, draw = MODELS[name]

    def scenario(compile):
        model = nn.Sequential(*layers())
        opt = optim.SGD(model.parameters(), lr=0.02, momentum=0.9)

        def step(x, y):
            opt.zero_grad()
            loss = F.cross_entropy(model(x), y)
            loss.backward()
            opt.step()
            return loss

        step = compile(step)
        return [step(x := draw(), tl.randint(5, (len(x),))) for _ in range(6)], model.state_dict()

    run_twins(scenario, native=True, tolerance=1e-4)


REDUCTIONS = [None, 0, 1, 2, (0, 1), (0, 2), (1, 2)]


@pytest.mark.parametrize("shape", [(3, 5000, 17), (301, 7, 130)], ids=str)
def test_large_reductions_in_any_layout(shape):
    x = (tl.rand(shape[::-1]) + 100).permute(2, 1, 0)

    def reduce(x):
        y = x.permute(2, 1, 0).exp2().log2().permute(2, 1, 0)
        return [y.sum(dim) for dim in REDUCTIONS], [y.amax(dim) for dim in (0, (0, 1, 2))], (x > 100.5).sum(1)

    run_twins(lambda compile: list(map(compile(reduce), [x] * 4)), native=True, tolerance=3e-6)


EXACT = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
}
CIRCULAR = {"sin": np.sin, "cos": np.cos, "tan": np.tan}
ONLY_FLOAT32 = {"erf": scipy.special.erf}
# Where exp overflows and vanishes, and the float32s that come nearest to multiples of π/2.
EDGES = [0, 1, np.inf, np.nan, 88.7, 88.8, 103, 104.5, 709.7, 709.8, 745, 746, np.pi, 252.89821, 16367173 * 2.0**72]


@pytest.mark.parametrize(
    ("name", "bits"), [*itertools.product(EXACT | CIRCULAR, (32, 64)), *itertools.product(ONLY_FLOAT32, [32])]
)
def test_vector_maths_is_within_four_ulp_over_the_whole_range(name, bits):
    rng, dtype = np.random.default_rng(0), f"float{bits}"
    with np.errstate(all="ignore"):
        usual = np.concatenate([rng.normal(size=200_000) * 10 ** rng.uniform(-2, 3, 200_000), EDGES]).astype(dtype)
        x = np.concatenate([np.frombuffer(rng.bytes(2**21), dtype), usual, -usual])
        if name in CIRCULAR:  # one larger angle would hand them all to NumPy
            quarters = (np.pi / 2 * np.arange(600_000)).astype(dtype)
            x = np.concatenate([x[~(np.abs(x) > 2.0 ** (np.finfo(dtype).nmant - 3))], quarters])
        got, compiled = replayed(getattr(tl, name), tl.tensor(x))
        assert f"{name}_{dtype}(" in compiled.source
        wanted = (EXACT | CIRCULAR | ONLY_FLOAT32)[name](x.astype(np.float64 if bits == 32 else np.longdouble))
        finite = np.isfinite(wanted.astype(dtype))
        np.testing.assert_array_equal(got.numpy()[~finite], wanted.astype(dtype)[~finite])
        error = np.abs(got.numpy() - wanted)[finite] / np.spacing(np.abs(wanted[finite]).astype(dtype))
    assert error.max() <= 4


@pytest.mark.parametrize("dtype", [tl.float32, tl.float64])
def test_huge_angles_are_right_and_written_once(dtype):
    def scenario(compile):
        total = tl.zeros(3000, dtype=dtype)
        step = compile(lambda x: (total.add_(1), total[:2].add_(1), x.sin() + x.cos() * x.tan())[2])
        return [step(tl.full((3000,), angle, dtype=dtype)) for angle in (1, 2, 3, 4, 1e7, 1e30, tl.inf, 5)], total

    (compiled,) = run_twins(scenario, native=True)
    assert compiled.replays >= 5 and len(compiled.reasons) <= 3


def test_many_normal_numbers_are_eagers_to_the_bit_without_calling_out():
    def scenario(compile):
        draw = compile(lambda: tl.randn(300, 701))
        return [draw() for _ in range(5)]

    (compiled,) = run_twins(scenario, native=True, tolerance=0)
    assert "# NumPy" not in compiled.source


def test_argmax_finds_the_first_largest_or_nan_without_calling_out():
    x = tl.randint(-3, 3, (7, 5000, 3)).float()
    x[2, 40:50, 1], x[3], x[4, 7] = tl.nan, -tl.inf, tl.inf

    def positions(x):
        return [x.argmax(dim) for dim in (None, 0, 1, 2)], x.argmin(1, True), (x > 1).argmax(2), x[0].long().argmax(0)

    (compiled,) = run_twins(lambda compile: list(map(compile(positions), [x] * 4)), native=True, tolerance=0)
    assert "# NumPy" not in compiled.source


def test_a_chain_with_its_mask_and_its_rows_is_one_kernel():
    _, compiled = replayed(lambda x, b: F.dropout((x + b).relu(), 0.5).softmax(-1), tl.randn(6, 40), tl.randn(40))
    names = [{each.op.name for each in kernel} for kernel in compiled.kernels]
    assert len(names) == 2 and names[1] >= {"add", "relu", "uniform", "mul", "amax", "exp", "sum", "div"}


@pytest.mark.parametrize("keys", [(1, -2), (slice(1, None), slice(None, None, -2)), (slice(2), 0), (3,)], ids=str)
def test_rows_of_a_gradient_that_was_made_of_rows(keys):
    def rows(x):
        return [row * 2 for row in tl.autograd.grad(sum(x[key].sin().sum() for key in keys), x)[0]]

    run_twins(lambda compile: list(map(compile(rows), [tl.randn(4, 3, requires_grad=True)] * 4)))


def test_repeated_layers_share_their_kernels():
    def kernels(depth):
        model = nn.Sequential(*[layer for _ in range(depth) for layer in (nn.Linear(8, 8), nn.Tanh())])
        opt = optim.SGD(model.parameters(), lr=0.1)
        step = Compiled(lambda x: (opt.zero_grad(), model(x).sum().backward(), opt.step()), native=False)
        for _ in range(3):
            step(tl.ones(4, 8))
        return step.source.count("def kernel")

    assert kernels(3) == kernels(12)


def test_memory_is_flat_and_parameters_are_updated_in_place():
    model = nn.Linear(64, 64)
    opt = optim.Adam(model.parameters())
    _, step = replayed(lambda x: (opt.zero_grad(), model(x).sum().backward(), opt.step()), x := tl.ones(4, 64))
    step(x)
    gc.collect()
    tracemalloc.start()
    for _ in range(1000):
        step(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 64 * 64 * 4


def test_threads_can_call_one_function_at_once():
    w = tl.randn(200, 200)
    _, f = replayed(lambda x: (x @ w).tanh().sum(0), tl.ones(100, 200))
    results = {}

    def work(number):
        results[number] = [f(tl.full((100, 200), number / 100)) for _ in range(50)]

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for number in range(4):
        wanted = (tl.full((100, 200), number / 100) @ w).tanh().sum(0)
        assert all(tl.allclose(result, wanted, atol=1e-3) for result in results[number])


def test_a_long_compile_leaves_one_line_in_a_log(monkeypatch, capsys):
    from tinygrad_lite.compiler.native import cache

    monkeypatch.setattr(cache, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    monkeypatch.setattr(cache, "address_of_kernel", len)
    cache.load_all("ab")
    cache.load_all("abcdefg")
    assert capsys.readouterr().err == "tinygrad_lite: compiling, 2 of 7 kernels done\n"


PROGRAM = """
import sys
import tinygrad_lite as tl
f = tl.compile(lambda x: (x * 2 + 1).sum(), fullgraph=True)
print([f(tl.ones(3)).item() for _ in range(4)][-1], f.replays, "numba" in sys.modules)
"""


def test_the_disk_cache_survives_two_processes_and_damage(tmp_path):
    def start():
        environment = os.environ | {"TINYGRAD_LITE_CACHE": str(tmp_path)}
        return subprocess.Popen([sys.executable, "-c", PROGRAM], env=environment, stdout=subprocess.PIPE, text=True)

    assert [process.communicate()[0].split()[:2] for process in (start(), start())] == [["9.0", "2"]] * 2
    assert start().communicate()[0].split() == ["9.0", "2", "False"]
    first, second = sorted((tmp_path / "kernels").iterdir())
    assert os.name != "posix" or not first.parent.stat().st_mode & 0o077
    first.write_bytes(first.read_bytes()[:100])
    second.write_bytes(second.read_bytes()[:-40] + b"\xff" * 40)
    assert start().communicate()[0].split() == ["9.0", "2", "True"]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_a_cache_that_others_can_write_to_is_not_used(tmp_path, monkeypatch):
    from tinygrad_lite.compiler.native import cache

    monkeypatch.setenv("TINYGRAD_LITE_CACHE", str(tmp_path))
    assert cache.folder() == tmp_path / "kernels"
    (tmp_path / "kernels").chmod(0o777)
    assert cache.folder() is None
