"""Reads that are hard to guard, writes that are hard to replay, and set-ups that lack part of the compiler."""

import collections.abc
import ctypes
import os
import subprocess
import sys
import threading
import tracemalloc
import types

import numpy as np
import pytest
from compiler.twins import assert_same, run_twins

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn, optim
from tinygrad_lite.compiler import Compiled, CompileError, CompileWarning
from tinygrad_lite.engine.dispatch import apply
from tinygrad_lite.engine.op import Kind, Op
from tinygrad_lite.recording.restore import Restorer

BOTH_WAYS = pytest.mark.parametrize("native", [False, True], ids=["interpreted", "native"])
KINDS = [getattr(collections.abc, name) for name in ("Iterable", "Sized", "Hashable", "Container")]


@pytest.mark.parametrize("make", [float, int, np.float32, np.int64, lambda i: np.full(2, i)])
def test_a_number_that_changes_is_still_what_it_is(make):
    def describe(s):
        kinds = [isinstance(s, kind) for kind in (*KINDS, int, float, np.ndarray)]
        return kinds + [hasattr(s, name) for name in ("__len__", "__getitem__", "__iter__", "__index__", "shape")]

    def scenario(compile):
        f = compile(lambda x, s: (x * s, describe(s)))
        return [f(tl.ones(2), make(i)) for i in range(8)]

    run_twins(scenario)


class Settings:
    mode = "a"


@pytest.mark.parametrize("read", [lambda c: "{0.mode}".format(c), lambda c: "{c.mode}".format_map({"c": c})])  # noqa: UP030, UP032
def test_an_attribute_in_a_format_string_is_guarded(read):
    def scenario(compile):
        settings, results = Settings(), []
        settings.mode = "a"
        f = compile(lambda x: x * len(read(settings)))
        for i in range(12):
            settings.mode = "a" * (1 + i // 4)
            results.append(f(tl.ones(1)))
        return results

    run_twins(scenario)


def test_the_seed_is_guarded():
    def scenario(compile):
        own, results = tl.Generator(), []
        f = compile(lambda x: x * tl.initial_seed() + own.initial_seed())
        for i in range(16):
            tl.manual_seed(i // 4), own.manual_seed(i // 6)
            results.append(f(tl.ones(1)))
        return results

    run_twins(scenario)


def test_a_new_seed_is_not_replayed():
    own = tl.Generator()
    with pytest.raises(CompileError, match="seed"):
        tl.compile(lambda: own.seed(), fullgraph=True)()


def test_a_patched_layer_or_function_is_noticed():
    def scenario(compile):
        layer, results = nn.Tanh(), []
        f = compile(lambda x: layer(F.relu(x)))
        with pytest.MonkeyPatch.context() as patch:
            for holder, name, new in ((F, "relu", tl.exp), (nn.Tanh, "forward", lambda self, x: -x), (F, "gelu", None)):
                results += [f(tl.ones(1)) for _ in range(4)]
                patch.setattr(holder, name, new)
        return results

    run_twins(scenario)


def test_calls_at_a_debuggers_prompt_leave_no_stale_recording():
    settings, results = {"scale": 1.0}, []
    f = Compiled(lambda x: x * settings["scale"], native=False)

    def prompt(frame, event, arg):  # Python traces nothing that a trace function calls
        results.extend([f(tl.ones(1)).item() for _ in range(4)])

    before = sys.gettrace()
    with pytest.warns(CompileWarning, match="debugger"):
        sys.settrace(prompt)
        (lambda: None)()
        sys.settrace(before)
    settings["scale"] = 2.0
    assert results[:4] == [1] * 4 and [f(tl.ones(1)).item() for _ in range(20)] == [2] * 20 and f.replays


@BOTH_WAYS
@pytest.mark.parametrize("name", ["dims", "keepdim", "shape", "position", "steps", "value"])
@pytest.mark.parametrize("scalar", [False, True])
def test_the_name_of_an_option_means_nothing(native, name, scalar):
    forward = lambda x, **options: x * 2 + options[name]  # noqa: E731
    op = Op("mine", forward, (), Kind.ELEMENTWISE, scalar=f"{{0}} * 2 + {{{name}}}" if scalar else None)

    def scenario(compile):
        f = compile(lambda x: apply(op, x, **{name: False if name == "keepdim" else 3}))
        return [f(tl.rand(2, 3)) for _ in range(4)]

    run_twins(scenario, native)


@BOTH_WAYS
@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize(
    "rebuilt",
    [lambda s, x: tl.cat([s[1:], x[None]]), lambda s, x: tl.stack([*s.unbind()[::-1]]) + x, lambda s, x: s.roll(1, 0)],
)
def test_state_that_is_rebuilt_from_its_own_parts(native, count, rebuilt):
    def scenario(compile):
        frames = tl.rand(count, 5)
        f = compile(lambda x: frames.copy_(rebuilt(frames, x)).sum())
        return [f(tl.rand(5)) for _ in range(6)], frames

    run_twins(scenario, native)


@pytest.mark.filterwarnings("ignore:.*cannot be replayed whole")
@pytest.mark.parametrize("viewed", [range(8), (), (5,)], ids=str)
def test_a_write_before_a_rebind_reaches_earlier_views(viewed):
    def scenario(compile):
        p, views = tl.zeros(2), []

        def step():
            p.add_(1)
            p.data = p * 1

        step = compile(step)
        for i in range(8):
            views += [p[:1]] if i in viewed else []
            step()
        return views, p

    (f,) = run_twins(scenario, fullgraph=False)
    assert f.replays or len(viewed) == 8


@pytest.mark.filterwarnings("ignore:.*cannot be replayed whole")
@pytest.mark.parametrize("tie", [lambda a, b: (a, b.data), lambda a, b: (b, a.data), lambda a, b: (a, b.data.t())])
@pytest.mark.parametrize("inside", [False, True])
def test_tensors_that_come_to_share_their_values(tie, inside):
    def scenario(compile):
        a, b = nn.Parameter(tl.rand(2, 2)), nn.Parameter(tl.rand(2, 2))

        def join(a, b):
            target, source = tie(a, b)
            target.data = source

        @tl.no_grad()
        def step():
            if inside:
                join(a, b)
            return a.add_(1).sum() + b.mul_(0.5).sum()

        step, results = compile(step), []
        for i in range(15):
            results.append(step())
            if i == 4:
                join(a, b)
            if i == 9:
                a.data = a.data.clone()
        return results, a, b

    run_twins(scenario, fullgraph=False)


def test_a_gradient_that_is_returned_is_not_overwritten():
    def scenario(compile):
        w = tl.ones(2, requires_grad=True)

        def step(x):
            old, w.grad = w.grad, None
            (w * x).sum().backward()
            return old

        step = compile(step)
        return [step(tl.rand(2)) for _ in range(8)]

    run_twins(scenario)


def test_a_row_picked_by_a_tensor_stays_a_view():
    def scenario(compile):
        table = tl.zeros(8, 2)
        f = compile(lambda i: table[i])
        return [f(tl.tensor(i)).add_(1).sum() for i in range(8)], table

    with pytest.warns(CompileWarning, match="view"):
        run_twins(scenario, fullgraph=False)


def test_threads_lose_none_of_a_replays_writes():
    total = tl.zeros(50_000)
    f = Compiled(lambda: total.add_(1), fullgraph=True, native=True)
    for _ in range(4):
        f()
    threads = [threading.Thread(target=lambda: [f() for _ in range(200)]) for _ in range(3)]
    for act in (threading.Thread.start, threading.Thread.join):
        list(map(act, threads))
    assert (total == 604).all()


def peak_of_replay(function, *args, native):
    compiled = Compiled(function, fullgraph=True, native=native)
    for _ in range(4):
        compiled(*args)
    tracemalloc.start()
    try:
        compiled(*args)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert compiled.replays
    return peak + sum(size * len(blocks) for size, blocks in compiled._workshop.blocks.items())


WRITES = {
    "row": lambda buffer, i, row: buffer.__setitem__(i, row),
    "rows": lambda buffer, i, row: buffer.__setitem__(tl.stack([i, i + 1]), row),
    "slice": lambda buffer, i, row: buffer[3:5, 1:].add_(row[1:]).sum(),
    "added": lambda buffer, i, row: buffer.index_add_(0, i[None], row[None])[7],
    "swap": lambda buffer, i, row: (old := buffer[2].clone(), buffer.__setitem__(2, row), old * buffer[2])[::2],
    "read around": lambda buffer, i, row: (buffer[i] * 2, buffer.__setitem__(i, row))[0] + buffer[i].sum(),
    "from itself": lambda buffer, i, row: buffer.__setitem__(slice(1, 4), buffer[:3].clone()),
}


@BOTH_WAYS
@pytest.mark.parametrize("name", WRITES)
def test_a_write_to_part_of_a_large_tensor_costs_the_part(native, name):
    def scenario(compile):
        buffer = tl.rand(2000, 64)
        f = compile(lambda i, row: WRITES[name](buffer, i, row))
        return [copied(f(tl.tensor(i), tl.rand(64))) for i in range(6)], buffer

    def copied(result):
        return result.clone() if isinstance(result, tl.Tensor) else result

    run_twins(scenario, native)
    assert peak_of_replay(WRITES[name], tl.zeros(2000, 64), tl.tensor(1), tl.ones(64), native=native) < 50_000


@BOTH_WAYS
def test_a_position_that_counts_up_is_an_input_of_a_write(native):
    def scenario(compile):
        rows, columns = tl.zeros(20, 3), tl.zeros(2, 20, 3)

        def store(i, row):
            rows[i], columns[:, -i, 1:] = row, row[:2]

        store = compile(store)
        return [store(i, tl.rand(3)) for i in range(20)], rows, columns

    assert run_twins(scenario, native)[0].replays > 15


@BOTH_WAYS
def test_a_write_in_place_happens_once_if_a_later_op_fails(native):
    buffer = tl.zeros(2000, 64)
    f = Compiled(lambda i: (buffer[0].add_(1), buffer[i].sum())[1], fullgraph=True, native=native)
    for _ in range(4):
        f(tl.tensor([1]))
    with pytest.raises(IndexError):
        f(tl.tensor([2000]))
    assert f.replays and buffer[0, 0].item() == 5


@BOTH_WAYS
@pytest.mark.parametrize("view", [lambda d: d[:, 1:], lambda d: d[::2], lambda d: d.T, lambda d: d[0].expand(400, -1)])
def test_rows_of_a_large_view_cost_the_rows(native, view):
    def scenario(compile):
        table = view(tl.rand(400, 300))
        f = compile(lambda index: (table[index] * 2, table[1:3, index].sum()))
        return [f(tl.randint(200, (3,))) for _ in range(5)]

    run_twins(scenario, native)
    assert peak_of_replay(lambda x, i: x[i], view(tl.rand(400, 300)), tl.tensor([1, 2]), native=native) < 50_000


@pytest.mark.parametrize(
    "read", [lambda x, i: x[i], lambda x, i: x[:, i], lambda x, i: x[i, i], lambda x, i: x[(i[1:] // 2).astype("i4")]]
)
def test_a_numpy_index_is_an_input(read):
    def scenario(compile):
        data, rng = tl.rand(9, 9), np.random.default_rng(0)
        f = compile(lambda index: read(data, index).sum())
        return [f(rng.integers(9, size=4)) for _ in range(8)]

    run_twins(scenario)


@pytest.mark.parametrize("inside", [False, True])
def test_a_slice_that_becomes_a_leaf_is_replayed(inside):
    def scenario(compile):
        data, w = tl.rand(40, 2), tl.ones(2, requires_grad=True)

        def step(x):
            x = x.detach().requires_grad_() if inside else x
            (x * x * w).sum().backward()
            return x.grad

        step = compile(step)
        return [step(x if inside else x.detach().requires_grad_()) for x in data.split(4)], w.grad

    run_twins(scenario)


def test_the_warning_names_the_true_cause_at_its_own_line():
    args = types.SimpleNamespace(gamma=0.5, beta=2)

    def step(x):
        y = x * args.beta
        return y * args.gamma + np.random.randint(3)

    f = tl.compile(step)
    with pytest.warns(CompileWarning, match=r"numpy\.random\.randint") as caught:
        for _ in range(4):
            f(tl.ones(1))
    assert (caught[0].filename, caught[0].lineno) == (__file__, step.__code__.co_firstlineno + 2)


def test_ctrl_c_anywhere_in_a_replay_leaves_later_calls_replaying():
    f = Compiled(lambda x: x * 2, fullgraph=True, native=False)
    for _ in range(3):
        f(tl.ones(1))
    for moment in range(40):  # Python looks for signals around each call
        events = iter(range(1000))

        def interrupt(frame, event, arg, events=events, moment=moment):
            if event in ("call", "c_return") and next(events) == moment:
                raise KeyboardInterrupt

        x = tl.ones(1)
        try:
            sys.setprofile(interrupt)
            f(x)
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        before = f.replays
        assert f(x).item() == 2 and f.replays == before + 1


@pytest.mark.parametrize(
    "function, x, wanted",
    [
        (lambda x: x.mean((0, 1, 2)), tl.full((64, 100, 100, 2), 0.1), 0.1),
        (lambda x: x.mean((0, 2)), tl.full((3000, 2, 300), 0.1), 0.1),
        (lambda x: x.new_zeros(1).scatter_add(0, x.long(), x), tl.full((1_000_000,), 0.1), 100_000),
        (lambda x: x.new_zeros(1).scatter_add(0, x.long() * 0, x), tl.ones(5000).half(), 5000),
        (lambda x: F.avg_pool2d(x, 64), tl.full((1, 1, 64, 64), 20.0).half(), 20),
        (lambda x: x.std(), tl.tensor([-500.0, 0, 500]).half(), 500),
        (lambda x: x.norm(), tl.tensor([3e20, 4e20]), 5e20),
    ],
)
def test_an_answer_that_fits_its_dtype_is_given(function, x, wanted):
    f = Compiled(function, fullgraph=True, native=True)
    found = [f(x) for _ in range(3)][-1]
    assert f.replays and found.dtype == x.dtype
    np.testing.assert_allclose(found.numpy(), wanted, rtol=2e-6)


def test_only_an_optimizers_moments_lose_their_denormals():
    state, w = tl.full((4,), 1e-37), tl.ones(4, requires_grad=True)
    opt = optim.SGD([w], lr=0.1, momentum=0.5)
    w.grad = tl.full((4,), 1e-37)
    opt.step()
    w.grad.zero_()
    f = Compiled(lambda: (state.mul_(0.5), opt.step()), fullgraph=True, native=True)
    for _ in range(10):
        f()
    assert 0 < state[0].item() < 1e-39 and opt.state[w]["momentum_buffer"][0].item() == 0


def test_a_failure_to_compile_never_fails_the_call(monkeypatch):
    from tinygrad_lite.compiler.native import executable

    monkeypatch.setattr(executable, "place_outputs", lambda *args: 1 / 0)
    f = Compiled(lambda x: x + 1, native=True)
    with pytest.warns(CompileWarning, match="ZeroDivisionError") as caught:
        assert [f(tl.ones(1 + i // 4)).sum().item() for i in range(8)] == [2] * 4 + [4] * 4
    assert len(caught) == 1


SCRIPT = """
import sys
{}
import tinygrad_lite as tl
for f in tl.compile(lambda x: (x * 2 + 1).sum()), tl.compile(lambda x: (x * 3).sum()):
    for _ in range(4):
        try:
            result = f(tl.ones(3)).item()
        except KeyboardInterrupt:
            pass
    print(result, f.replays > 0, "def kernel" in f.source, len(f.kernels))
"""
STAND_IN = "import pathlib; pathlib.Path('numba.py').write_text({!r}); sys.path.insert(0, '.')"
INTERRUPTED = (
    "import sys\nif not hasattr(sys, 'hit'):\n    sys.hit = 1\n    raise KeyboardInterrupt\nraise AttributeError('x')"
)
SET_UPS = {
    "no numba": ("sys.modules.update(numba=None, llvmlite=None)", 0),
    "broken": (STAND_IN.format("raise SystemError('initialization failed')"), 1),
    "interrupted": (STAND_IN.format(INTERRUPTED), 1),
    "too old": ("import numba; numba.__version__ = '0.57.1'", 1),
    "disabled": ("import os; os.environ['NUMBA_DISABLE_JIT'] = '1'", 1),
}


@pytest.mark.parametrize("name", SET_UPS)
def test_without_a_usable_numba_it_runs_and_says_so_once(name, tmp_path):
    set_up, warnings = SET_UPS[name]
    environment = os.environ | {"TINYGRAD_LITE_CACHE": str(tmp_path), "PYTHONPATH": os.path.dirname(tl.__path__[0])}
    command = [sys.executable, "-W", "always", "-c", SCRIPT.format(set_up)]
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["9.0 True True 1"] * 2, done.stderr
    assert done.stderr.count("no machine code") == warnings


@pytest.mark.parametrize("whole_step", [False, True])
def test_a_plain_install_interprets_layers_whole(monkeypatch, whole_step):
    monkeypatch.setattr("tinygrad_lite.compiler.compiled._has_numba", lambda: False)

    def scenario(compile):
        model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 3))
        opt, forward = optim.SGD(model.parameters(), lr=0.1), model if whole_step else compile(model)

        def step(x, y):
            opt.zero_grad()
            F.cross_entropy(forward(x), y).backward()
            opt.step()

        step = compile(step) if whole_step else step
        return [step(tl.rand(4, 1, 6, 6), tl.randint(3, (4,))) for _ in range(7)], model.state_dict()

    (f,) = run_twins(scenario, native=None, tolerance=1e-4)
    assert not f.native and not f._workshop.breaks_up


def test_a_tilde_in_the_cache_setting_is_the_home_folder(tmp_path, monkeypatch):
    from tinygrad_lite.compiler.native import cache

    for name, value in {"HOME": str(tmp_path), "USERPROFILE": str(tmp_path), "TINYGRAD_LITE_CACHE": "~/c"}.items():
        monkeypatch.setenv(name, value)
    assert cache.folder() == tmp_path / "c" / "kernels"


def test_an_unknown_object_layout_is_refused(monkeypatch):
    from tinygrad_lite.compiler.native import runtime

    runtime.check_layout()
    monkeypatch.setattr(runtime, "DATA", runtime.DATA + 8)
    with pytest.raises(ImportError, match="lays out"):
        runtime.check_layout()


def test_a_blas_with_64_bit_integers_reads_the_same_sizes(monkeypatch):
    from tinygrad_lite.compiler.native import blas

    seen = []

    @ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 13)
    def gemm(*pointers):
        seen.append([ctypes.c_int64.from_address(pointers[i]).value for i in (2, 3, 4, 7, 9, 12)])
        return 0

    monkeypatch.setattr(blas, "_gemm_address", lambda dtype: ctypes.cast(gemm, ctypes.c_void_p).value)
    f = Compiled(tl.matmul, fullgraph=True, native=True)
    for _ in range(3):
        f(tl.ones(2, 3), tl.ones(3, 5))
    assert seen[0] == [5, 2, 3, 5, 3, 5]


def test_a_blas_without_controls_follows_the_environment_and_gets_no_tiles(monkeypatch):
    from tinygrad_lite.compiler.native import blas, threads

    for module in (blas, threads):
        monkeypatch.setattr(module, "libraries", list)
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert threads.thread_count.__wrapped__() == 3 and blas._tile(64, 4000, 4000, False) == (64, 4000, 4000)


def test_a_limit_for_each_thread_is_set_in_the_helpers(monkeypatch):
    from tinygrad_lite.compiler.native import runtime

    counts = {}
    library = types.SimpleNamespace(
        get_num_threads=lambda: counts.get(threading.get_ident(), 4),
        set_num_threads=lambda count: counts.update({threading.get_ident(): count}),
    )
    monkeypatch.setattr(runtime, "libraries", lambda: [library])
    pool = runtime.Pool(3)
    assert [counts[helper.ident] for helper in pool.helpers] == [1, 1] and library.get_num_threads() == 4
    pool.close()


def test_blas_is_held_from_any_thread_and_left_free_for_others():
    from tinygrad_lite.compiler.native import threads
    from tinygrad_lite.ops import cores

    library, seen = threads.libraries()[0], []
    before = library.get_num_threads()

    def hold():
        counts = cores.hold_to_one_thread([library])
        seen.append(library.get_num_threads())
        cores.let_go(counts)

    try:
        library.set_num_threads(2)  # this thread is now the first caller
        thread = threading.Thread(target=hold)
        thread.start(), thread.join()
        assert seen == [1] and library.get_num_threads() == 2
    finally:
        cores.let_go([(library, before)])


class SlottedTrainer:
    __slots__ = ("model", "opt", "steps", "average", "unset")

    def __init__(self):
        self.model = nn.Linear(2, 1)
        self.opt, self.steps, self.average = optim.SGD(self.model.parameters(), lr=0.1, momentum=0.9), 0, [None]

    def step(self):
        loss = self.model(tl.rand(2)).sum()
        loss.backward()
        self.opt.step()
        self.steps += 1
        self.average[0] = self.unset = self.model.bias * self.steps
        return loss


def test_drawing_a_step_leaves_a_trainer_with_slots_as_it_was():
    pytest.importorskip("pygraphviz")
    trainer = SlottedTrainer()
    trainer.step()
    before = trainer.opt.state_dict(), trainer.model.state_dict(), trainer.steps
    tl.viz.draw(trainer.step)
    assert_same((trainer.opt.state_dict(), trainer.model.state_dict(), trainer.steps), before, 0)


def test_a_restorer_puts_back_slots_counters_and_variables():
    trainer, velocity, count, log = SlottedTrainer(), [tl.zeros(1)], 0, []
    trainer.step()
    del trainer.unset

    def step():
        nonlocal count
        trainer.step()
        count += 1
        velocity[0] = velocity[0] + count
        log.append(count)

    def state():
        return trainer.opt.state_dict(), trainer.model.state_dict(), trainer.steps, [*trainer.average, *velocity], count

    before = state()
    with Restorer(step):
        step()
    assert_same(state(), before, 0)
    assert not hasattr(trainer, "unset") and log == [1]


def test_the_result_of_numpy_is_an_array_like_any_other():
    table, scale = tl.randn(20, 3), tl.randn(3).numpy()
    step = tl.compile(lambda rows: table[rows[1:]] * scale * float(scale[0]), fullgraph=True)
    for _ in range(6):
        rows = tl.randperm(20).numpy()
        assert tl.allclose(step(rows), table[rows[1:]] * scale * float(scale[0]))
    assert step.replays


def test_numpy_of_a_view_whose_base_is_gone():
    part = tl.arange(400.0).view(20, 20)[:15].detach()
    before = part.numpy()
    tl.compile(lambda x: x * 2)(part)
    assert part.numpy().tolist() == before.tolist()
