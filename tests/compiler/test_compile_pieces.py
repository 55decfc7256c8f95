"""What cannot be replayed whole is compiled in pieces, and no sequence of calls makes compiling a bad idea."""

import copy
import gc
import inspect
import sys
import weakref

import numpy as np
import pytest
from compiler.twins import assert_same, replays_of, run_twins

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn, optim
from tinygrad_lite.compiler import Compiled, CompileWarning, budget, in_pieces
from tinygrad_lite.compiler.capture import inputs
from tinygrad_lite.compiler.gradient import Differentiable

pytestmark = pytest.mark.filterwarnings("ignore:.*cannot be replayed whole")
BOTH_WAYS = pytest.mark.parametrize("native", [False, True], ids=["interpreted", "native"])


def mlp():
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Dropout(0.2), nn.Linear(8, 3))


def batches(count):
    return ((tl.randn(6, 4), tl.randint(3, (6,))) for _ in range(count))


def train(model, count=40, make_optimizer=optim.Adam):
    opt, criterion, losses = make_optimizer(model.parameters(), lr=0.05), nn.CrossEntropyLoss(), []
    schedule = optim.lr_scheduler.ExponentialLR(opt, 0.95)
    for x, y in batches(count):
        opt.zero_grad()
        loss = criterion(model(x), y)
        loss.backward()
        opt.step()
        schedule.step()
        losses.append(loss.item())
        print(losses[-1])
    return tl.tensor(losses), model.state_dict(), tl.rand(1)


@BOTH_WAYS
def test_a_whole_training_function_is_compiled_in_its_only_call(native):
    (f,) = run_twins(lambda compile: compile(train)(mlp()), native, fullgraph=False, tolerance=2e-4)
    found = replays_of(f)
    assert min(found["Sequential.forward"], found["CrossEntropyLoss.forward"], found["Adam.step"]) > 30
    lines, first = inspect.getsourcelines(train)
    number = first + next(i for i, line in enumerate(lines) if ".item()" in line)
    assert f"(.item()) ({__file__}:{number})" in f.report().splitlines()[0]
    assert sys.gettrace() is None or "Watch" not in repr(sys.gettrace())
    assert gc.isenabled()


@BOTH_WAYS
def test_the_loss_and_the_optimizer_follow_a_compiled_model(native):
    def scenario(compile):
        model, other = mlp(), mlp()
        fast = compile(model)
        opt, bystander = optim.Adam(model.parameters(), lr=0.05), optim.SGD(other.parameters(), lr=0.1)
        for x, y in batches(30):
            opt.zero_grad()
            F.cross_entropy(fast(x).view(-1, 3), y).backward()
            opt.step()
            F.nll_loss(other(x), y).backward()
            bystander.step()
        return model.state_dict(), other.state_dict()

    (f,) = run_twins(scenario, native, tolerance=2e-4)
    found = replays_of(f)
    assert found.keys() == {"Sequential", "cross_entropy", "Adam.step"} and min(found.values()) > 22


class Own(optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    @tl.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            p -= self.param_groups[0]["lr"] * p.grad.sign()


def test_a_block_compiles_all_that_it_calls_and_nothing_after():
    tl.manual_seed(0)
    with in_pieces(native=False) as pieces:
        got = train(mlp(), make_optimizer=Own)
    report = pieces.report()
    tl.manual_seed(0)
    assert_same(got, train(mlp(), make_optimizer=Own), 2e-4)
    assert replays_of(pieces)["Own.step"] > 30 and pieces.report() == report


def test_the_children_of_a_module_that_reads_values_are_compiled():
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.left, self.right, self.last = mlp(), mlp(), nn.ReLU()

        def forward(self, x):
            return self.last(self.left(x) if x.sum() > 0 else self.right(x))

    (f,) = run_twins(lambda compile: compile(train)(Gated(), 60), fullgraph=False, tolerance=2e-4)
    assert replays_of(f)["Gated.forward"] == 0 and replays_of(f)["Sequential.forward"] > 45
    assert "Gated.forward: 0 of 59 calls replayed; it reads a tensor's value" in f.report()
    assert "too small" in next(line for line in f.report().splitlines() if "ReLU" in line)


@pytest.mark.parametrize("most_ops", [300, inputs.MOST_OPS])
def test_a_long_loop_with_no_reads_is_not_recorded_to_its_end(monkeypatch, most_ops):
    monkeypatch.setattr(inputs, "MOST_OPS", most_ops)

    def fit(model, x, y):
        opt = optim.SGD(model.parameters(), lr=0.1)
        for _ in range(40):
            opt.zero_grad()
            F.cross_entropy(model(x), y).backward()
            opt.step()
        return model.state_dict()

    (f,) = run_twins(lambda compile: compile(fit)(mlp(), *next(batches(1))), fullgraph=False, tolerance=2e-4)
    assert "too long" in str(f.cause) and replays_of(f)["SGD.step"] > 15


class NumpySine(tl.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.slope = np.cos(x.detach().numpy())
        return tl.from_numpy(np.sin(x.detach().numpy()))

    @staticmethod
    def backward(ctx, grad):
        return tl.from_numpy(grad.numpy() * ctx.slope)


def test_a_function_that_works_in_numpy_runs_between_pieces():
    def scenario(compile):
        model = mlp()
        step = compile(lambda x: NumpySine.apply(model(x)).sum().backward())
        return [step(x) for x, _ in batches(20)], [p.grad for p in model.parameters()]

    (f,) = run_twins(scenario, fullgraph=False)
    assert replays_of(f)["Sequential.forward"] > 10


def test_pieces_keep_no_model_alive():
    with in_pieces(native=False) as pieces:
        model = mlp()
        train(model, 10)
        gone = weakref.ref(model[0].weight)
        del model
        gc.collect()
        assert gone() is None and replays_of(pieces)["Adam.step"]


def test_modules_that_live_for_a_few_calls_are_soon_left_alone(monkeypatch):
    recorded, record = [], Compiled._record
    monkeypatch.setattr(Compiled, "_record", lambda self, *given: recorded.append(1) or record(self, *given))
    model, x = mlp(), tl.ones(2, 4)
    with in_pieces(native=False):
        for _ in range(150):
            twin = copy.deepcopy(model)
            for _ in range(3):
                twin(x)
    assert len(recorded) < 40


@BOTH_WAYS
@pytest.mark.parametrize("compiled", ["root", "scale", "pick", "root scale pick"])
@pytest.mark.parametrize("create_graph", [False, True])
def test_what_is_left_out_stays_out_across_compiled_calls(native, compiled, create_graph):
    stages = {"root": lambda x: x.sqrt(), "scale": lambda x: x + 1, "pick": lambda x: tl.where(x > 1, x, 0).sum()}
    for name in compiled.split():
        stages[name] = Compiled(stages[name], fullgraph=True, native=native)
    for _ in range(6):
        x = tl.tensor([0.0, 4.0], requires_grad=True)
        loss = stages["pick"](stages["scale"](stages["root"](x)))
        assert tl.autograd.grad(loss, x, create_graph=create_graph)[0].tolist() == [0, 0.25]
    assert all(stages[name].replays for name in compiled.split())


def spending(lengths, native=False):
    """What a function with these sequence lengths spends on recording and compiling, in the budget's units."""
    spent, charge = [], budget.Budget.charge
    layer = nn.Linear(8, 8)
    f = Compiled(tl.no_grad()(lambda x: (layer(x) @ x.T).softmax(-1).mean(0)), native=native)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(budget.Budget, "charge", lambda self, cost: spent.append(cost) or charge(self, cost))
        for length in lengths:
            x = tl.randn(length, 8)
            assert_same(f(x), f.__wrapped__(x))
    return f, sum(spent)


@pytest.mark.parametrize("lengths", [range(1, 400), list(range(2, 42)) * 20, sorted(list(range(2, 82)) * 7)], ids=len)
def test_changing_shapes_cost_no_more_than_a_few_compiles(lengths):
    _, once = spending([9] * 5)
    f, spent = spending(lengths)
    assert spent <= 4 * once and len(f.reasons) <= 8
    assert "shapes keep changing" in f.report()


def test_a_shape_that_stays_after_changing_ones_is_compiled():
    f, _ = spending([*range(1, 30), *[30] * 20])
    assert f.replays >= 10


def test_shapes_that_recur_are_all_compiled_once_earned(monkeypatch):
    monkeypatch.setattr(budget, "SHARE", 100)
    f, _ = spending(list(range(2, 32)) * 10)
    assert len(f.reasons) <= 34 and f.replays > 150


def test_many_shapes_share_their_kernels_and_their_memory():
    layer = nn.Linear(8, 8)
    f = Compiled(lambda x: (layer(x) @ x.T).softmax(-1).mean(0), fullgraph=True, native=True)
    counts = []
    with tl.no_grad():
        for length in range(40, 100, 2):
            for x in tl.randn(3, length, 8):
                assert_same(f(x.clone()), f.__wrapped__(x))
            counts.append(f._workshop.sources.count)
    assert counts[5] == counts[-1] and f.replays >= 58
    assert sum(size * len(blocks) for size, blocks in f._workshop.blocks.items()) < 8 * 98 * 98 * 4


def test_a_function_that_fails_whole_warns_once_and_its_pieces_never():
    model = mlp()
    f = tl.compile(lambda x: model(x).sum().item())
    with pytest.warns(CompileWarning, match="pieces") as caught:
        for x, _ in batches(20):
            f(x)
    assert len(caught) == 1 and f.replays == 0


def test_pytorchs_hints_are_taken_and_a_misspelt_one_is_not():
    assert isinstance(tl.compile(backend="inductor", mode="max-autotune", dynamic=True)(mlp), Compiled)
    assert tl.compile(mlp, disable=True) is mlp
    with pytest.raises(TypeError, match="fulgraph"):
        tl.compile(mlp, fulgraph=True)


@pytest.mark.parametrize(
    ("kind", "options", "native"),
    [
        (nn.LSTM, {"bidirectional": True, "num_layers": 2, "dropout": 0.2}, False),
        (nn.GRU, {"bias": False}, False),
        (nn.RNN, {"nonlinearity": "relu", "bidirectional": True}, False),
        (nn.LSTM, {}, True),
    ],
)
def test_recurrent_layers_are_compiled_for_lengths_that_never_recur(kind, options, native):
    def scenario(compile):
        layer = kind(3, 5, **options)
        fast, opt, found = compile(layer), optim.SGD(layer.parameters(), lr=0.05), []
        for length in [*range(20, 42), 1, 3, 4, 16, 17]:
            x = tl.randn(length, 2, 3, requires_grad=True)
            out, state = fast(x)
            opt.zero_grad()
            (out[:: 1 + length % 3].square().mean() + sum(part.sin().sum() for part in state)).backward()
            opt.step()
            found += [out.detach(), [part.detach() for part in state], x.grad]
        return found, layer.state_dict()

    (compiled,) = run_twins(scenario, native, fullgraph=False, tolerance=2e-4)
    assert replays_of(compiled)["over_time"] > 30 and len(compiled.reasons) <= budget.FEW_SHAPES


class Tower(nn.Module):
    """It also returns what lies on the way, with residual connections around each."""

    def __init__(self):
        super().__init__()
        self.layers, self.heads = (nn.ModuleList(nn.Linear(4, 4) for _ in range(count)) for count in (4, 2))

    def forward(self, x):
        inner = []
        for layer in self.layers:
            inner.append(layer(x).sigmoid())
            x = x + inner[-1]
        return *inner, self.heads[0](x), self.heads[1](x).log()


@BOTH_WAYS
@pytest.mark.parametrize("hooked", [False, True])
def test_the_results_of_one_call_share_one_backward_pass(native, hooked, monkeypatch):
    passes, run_job = [], Differentiable.run_job
    monkeypatch.setattr(Differentiable, "run_job", lambda *args: passes.append(args[1]) or run_job(*args))

    def scenario(compile):
        model, stem, found = Tower(), nn.Linear(4, 4), []
        fast = compile(model)
        for step in range(14):
            *inner, first, second = fast(stem(tl.randn(3, 4)))
            if hooked:
                inner[2].retain_grad()
            loss = first.square().sum() + second[second.isfinite()].sum() + (inner[1].sum() if step % 2 else 0)
            passes.clear()
            loss.backward()
            found.append([each.grad.clone() for each in (*model.parameters(), stem.weight, *inner[2 : 2 + hooked])])
            with pytest.raises(RuntimeError, match="already passed"):
                inner[0].sum().backward()
        return found

    run_twins(scenario, native, tolerance=2e-4)
    assert hooked or len(passes) == 1


@BOTH_WAYS
def test_results_that_are_views_keep_their_place_in_the_graph(native):
    def function(x, w):
        h, turned = (x @ w).tanh(), w.t()
        mean, spread = h.chunk(2, 1)
        return (mean * spread.exp()).sum() + (x @ turned).sum(), mean, spread, turned, h, h.detach()[:, 0]

    def scenario(compile):
        fast, w, found = compile(function), tl.randn(4, 4, requires_grad=True), []
        for step in range(8):
            total, mean, spread, turned, h, detached = fast(tl.randn(3, 4), w)
            watched = [mean, turned] if step % 2 else []
            for each in watched:
                each.retain_grad()
            (total + mean.square().sum() + detached.sum()).backward()
            found.append([each.grad.clone() for each in (w, *watched)])
            h.detach().zero_()
            assert not spread.any() and not detached.requires_grad
        return found

    run_twins(scenario, native)


@pytest.mark.parametrize("first", [0, 1], ids=["whole first", "part first"])
def test_the_gradient_of_a_view_of_a_returned_view_passes_through_it(first):
    def function(x, w):
        out = (x @ w).t()
        return [out, out[:, -1]][:: -1 if first else 1]

    def scenario(compile):
        fast, w, found = compile(function), tl.randn(4, 4, requires_grad=True), []
        for _ in range(8):
            results = fast(tl.randn(3, 4), w)
            results[first].retain_grad()
            results[1 - first].square().sum().backward()
            found += [results[first].grad, w.grad.clone()]
        return found

    run_twins(scenario)


def test_a_gradient_penalty_on_results_that_leave_parts_of_each_other_out():
    def function(x, w):
        h = (x @ w).tanh()
        return h, h * w

    def scenario(compile):
        fast, w, found = compile(function), tl.randn(4, 4, requires_grad=True), []
        for _ in range(6):
            loss = sum(result.square().sum() for result in fast(tl.randn(4, 4), w))
            (slope,) = tl.autograd.grad(loss, w, create_graph=True)
            (loss + slope.square().sum()).backward()
            found.append(w.grad.clone())
        return found

    run_twins(scenario, tolerance=2e-4)


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_padding_that_is_left_out_stays_out_when_lengths_vary(kind):
    def scenario(compile):
        layer = kind(3, 5)
        fast = compile(layer)
        for length in range(20, 32):
            x = tl.randn(length, 2, 3)
            x[7:, 0] = float("nan")
            out, _ = fast(x)
            (out[:7, 0].sum() + out[:, 1].sum()).backward()
        assert all(each.grad.isfinite().all() for each in layer.parameters())
        return [each.grad for each in layer.parameters()]

    run_twins(scenario, fullgraph=False, tolerance=2e-4)


@pytest.mark.parametrize("name", ["norm1", "dropout2"])
def test_a_function_in_place_of_a_part_of_a_transformer_layer_is_guarded(name):
    def scenario(compile):
        layer, x, found = nn.TransformerEncoderLayer(4, 2, 4, dropout=0.0), tl.randn(3, 2, 4), []
        fast = compile(layer)
        for function in (tl.tanh, tl.sin):
            setattr(layer, name, function)
            found += [fast(x) for _ in range(4)]
        return found

    run_twins(scenario)
