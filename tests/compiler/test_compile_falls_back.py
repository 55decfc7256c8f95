"""What cannot be replayed runs eagerly, with one warning that names the cause."""

import copy
import itertools
import json
import pickle
import random
import time
import warnings

import numpy as np
import pytest
from compiler.twins import assert_same, run_twins

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn, optim
from tinygrad_lite.compiler import Compiled, CompileError, CompileWarning


def appending():
    seen = []
    return lambda x: (seen.append(x), x * len(seen))[1]


def looping():
    numbers = itertools.count()

    def f(x):
        for number in numbers:
            return x * number
        return x

    return f


def counting_in_numpy():
    count = np.zeros(1)

    def f(x):
        count[0] += 1
        return x * count

    return f


def importing(x):
    from random import random as draw

    return x * draw()


def catching(x):
    try:
        return x[x.long() * 5]
    except IndexError:
        return x


CAUSES = {
    "numpy.random.rand": lambda: lambda x: x * np.random.rand(),
    "random generator": lambda: (lambda rng: lambda x: x * rng.random())(np.random.default_rng(0)),
    "random.random": lambda: lambda x: x * 0 if random.random() < 0.1 else x,
    "random": lambda: importing,
    "an iterator": lambda: (lambda it: lambda x: x * next(it))(iter(range(1000))),
    "numbers": looping,
    "time.time": lambda: lambda x: x * (time.time() > 0),
    "a branch on a tensor": lambda: lambda x: x * 2 if x.sum() > 0 else x * 0,
    r"\.item\(\)": lambda: lambda x: x * x.sum().item(),
    r"\.numpy\(\)": lambda: lambda x: tl.tensor(x.numpy() * 2),
    "depends on values": lambda: lambda x: x[x > 0],
    "seen": appending,
    "NumPy array count": counting_in_numpy,
    "print": lambda: lambda x: (print(end=""), x)[1],
    "adds a hook": lambda: lambda x: (x.requires_grad_().register_hook(lambda grad: grad * 2), x * 3)[1],
    "cannot be guarded": lambda: (lambda k: (lambda v: lambda x: x * v(1.0))(np.vectorize(lambda a: a * k)))(2),
    "catches an error": lambda: catching,
}


def calls(function):
    random.seed(0)
    np.random.seed(0)
    return [function(tl.tensor([1.0 if i % 3 else -1.0])) for i in range(60)]


@pytest.mark.parametrize("cause", CAUSES)
def test_one_warning_and_eager_results(cause):
    with pytest.warns(CompileWarning, match=cause) as caught:
        compiled = calls(tl.compile(CAUSES[cause]()))
    assert_same(compiled, calls(CAUSES[cause]()))
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("cause", CAUSES)
def test_fullgraph_raises(cause):
    with pytest.raises(CompileError, match=cause):
        calls(tl.compile(CAUSES[cause](), fullgraph=True))


def test_a_number_that_python_needs_and_that_never_repeats():
    def scenario(compile):
        f = compile(lambda x, n: x.new_ones(n).sum())
        return [f(tl.ones(1), n) for n in range(60)]

    with pytest.warns(CompileWarning, match="argument 1 changed"):
        (f,) = run_twins(scenario, fullgraph=False)
    assert len(f._shelf.variants[((1,),)]) <= 16


def test_numpy_work_on_an_argument_is_not_frozen():
    def scenario(compile):
        f = compile(lambda x: tl.tensor(x / x.max()))
        return [f(np.arange(3.0) + i // 4) for i in range(12)]

    run_twins(scenario)


def test_rare_logging_does_not_stop_the_other_calls_from_being_replayed():
    def scenario(compile):
        state, log = {"step": 0}, []

        def f(x):
            state["step"] += 1
            if state["step"] % 10 == 0:
                log.append(x.item())
            return x * 2

        f = compile(f)
        return [f(tl.tensor(float(i))) for i in range(40)], log

    with pytest.warns(CompileWarning, match="item"):
        (f,) = run_twins(scenario, fullgraph=False)
    assert f.replays > 30


def test_logs_and_errors_get_real_numbers():
    log = []

    @tl.compile
    def f(x, step):
        entry = {"step": step, "both": (step, step / 2)}
        if step % 10 == 9:
            log.extend([entry, json.dumps(entry)])
        if step == 25:
            raise ValueError(step)
        return x * step

    with pytest.warns(CompileWarning), pytest.raises(ValueError) as error:
        for step in range(30):
            assert f(tl.ones(1), step).item() == step
    assert json.dumps([log[2], error.value.args]) == f"[{log[3]}, [25]]" and f.replays > 15


def test_a_write_to_a_view_from_outside_is_not_lost():
    def scenario(compile):
        data, f = tl.zeros(8, 2), compile(lambda row: row.add_(1).sum())
        return [f(row) for row in data], data

    with pytest.warns(CompileWarning, match="view"):
        run_twins(scenario, fullgraph=False)


def test_an_argument_that_becomes_a_view_of_written_state():
    def scenario(compile):
        w = tl.zeros(2, 2)
        f = compile(lambda x: w.add_(1).sum() + x)
        return [f(tl.ones(2) if i < 5 else w[0]) for i in range(9)]

    with warnings.catch_warnings(action="ignore", category=CompileWarning):
        run_twins(scenario, fullgraph=False)


def test_backward_into_a_graph_from_outside():
    def scenario(compile):
        w = tl.ones(2, requires_grad=True)
        f = compile(lambda h: (h * w).sum().backward())
        for _ in range(8):
            f(w + 1)
        return w.grad

    with pytest.warns(CompileWarning, match="graph"):
        run_twins(scenario, fullgraph=False)


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize("bad", [(7, 0), (-8, 0), (0, 3), (0, -1)], ids=str)
def test_a_bad_index_raises_as_in_eager_and_changes_as_much(native, bad):
    def scenario(compile):
        table, head = nn.Parameter(tl.randn(7, 4)), nn.Linear(4, 3)
        opt = optim.Adam([table, *head.parameters()])

        def step(index, label):
            loss = F.cross_entropy(head(F.dropout(table[index], 0.5)), label)
            opt.zero_grad()
            loss.backward()
            opt.step()

        step, good = compile(step), (tl.tensor([1, -7]), tl.tensor([0, 2]))
        for _ in range(5):
            step(*good)
        with pytest.raises(IndexError) as error:
            step(tl.tensor([1, bad[0]]), tl.tensor([0, bad[1]]))
        kept = table.grad.clone()
        step(*good)
        return str(error.value), kept, table, head.weight, tl.rand(1)

    run_twins(scenario, native)


@pytest.mark.parametrize("native", [False, True])
def test_an_error_after_an_update_leaves_one_update(native):
    w = tl.zeros(2)
    f = Compiled(lambda a: (w.add_(1), tl.linalg.inv(a)), fullgraph=True, native=native)
    for _ in range(4):
        f(tl.eye(2))
    with pytest.raises(RuntimeError, match="singular"):
        f(tl.zeros(2, 2))
    assert w.tolist() == [5, 5] and f.replays == 2


def test_a_replayed_loss_refuses_a_second_backward():
    w = tl.ones(2, requires_grad=True)

    @tl.compile(fullgraph=True)
    def step():
        loss = (w * w).sum()
        loss.backward()
        return loss

    losses = [step() for _ in range(6)]
    assert step.replays
    with pytest.raises(RuntimeError, match="already passed"):
        losses[-1].backward()


def test_reasons_say_why_it_was_recorded_again():
    model = nn.Linear(2, 2)
    f = Compiled(model, native=False)
    for size in (4, 4, 4, 3):
        f(tl.ones(size, 2))
    assert f.reasons[-1] == "the shape or dtype of argument 0 changed"
    assert "matmul" in str(f.program)


def test_a_compiled_module_is_still_the_module():
    inner = nn.Sequential(nn.Linear(2, 2), nn.Dropout(0.5))
    outer = nn.Sequential(tl.compile(inner, fullgraph=True), nn.Linear(2, 1))
    assert list(outer.state_dict()) == ["0.0.weight", "0.0.bias", "1.weight", "1.bias"]
    assert outer.eval() and not inner[1].training
    for _ in range(4):
        outer(tl.ones(2)).backward()
    assert outer[0].replays == 2 and inner[0].weight.grad.any()
    for twin in (copy.deepcopy(outer), pickle.loads(pickle.dumps(outer))):
        twin[0][0].weight.data.zero_()
        assert [twin[0](tl.ones(2)).tolist() for _ in range(4)] == [inner[0].bias.tolist()] * 4
        assert inner[0].weight.any() and twin[0].replays == 2
    step = tl.compile(lambda x: outer(x).detach(), fullgraph=True)
    assert [step(tl.ones(2)).item() for _ in range(4)] == pytest.approx([outer(tl.ones(2)).item()] * 4)


def test_keys_and_names_never_become_code():
    key = "'] or __import__('sys').exit() #\n"
    settings = {key: 2.0}
    f = Compiled(lambda x, **named: {key: x * settings[key] + named[key]}, fullgraph=True, native=False)
    for i in range(6):
        settings[key] = float(i)
        assert f(tl.ones(1), **{key: tl.ones(1)})[key].item() == i + 1
    assert f.replays
