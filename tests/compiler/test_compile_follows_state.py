"""Whatever changes between calls, a replay gives eager's results. Each scenario must really be replayed."""

import collections
import copy
import dataclasses
import functools
import math
import types
from math import sqrt

import numpy as np
import pytest
from compiler.twins import run_twins

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn, optim

SCENARIOS = []
scenario = SCENARIOS.append
SCALE = 1.0


def mlp():
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Dropout(0.4), nn.Linear(8, 3))


def batch(size=6):
    return tl.randn(size, 4), tl.randint(3, (size,))


def training_step(model, opt):
    def step(x, y):
        opt.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        opt.step()
        return loss

    return step


def everything(model):
    return [(parameter, parameter.grad) for parameter in model.parameters()]


def _number_in(make, read, change):
    def run(compile):
        holder = make()
        f, results = compile(lambda w: w - read(holder)), []
        for i in range(12):
            change(holder, 0.5 * (i // 4) + 0.25 * (i > 8) * i)
            results.append(f(tl.ones(3)))
        return results

    return run


class Slotted:
    __slots__ = ("lr",)


class Config:
    lr = 0.0

    @property
    def rate(self):
        return 2 * self.lr


for name, parts in {
    "dict": (dict, lambda h: h["lr"], lambda h, v: h.update(lr=v)),
    "list": (lambda: [0.0], lambda h: h[0], lambda h, v: h.__setitem__(0, v)),
    "tuple": (dict, lambda h: h["betas"][1], lambda h, v: h.update(betas=(0.9, v))),
    "namespace": (types.SimpleNamespace, lambda h: h.lr, lambda h, v: setattr(h, "lr", v)),
    "slot": (Slotted, lambda h: h.lr, lambda h, v: setattr(h, "lr", v)),
    "property": (Config, lambda h: h.rate, lambda h, v: v and setattr(h, "lr", v)),
    "class": (lambda: type("C", (), {})(), lambda h: h.lr, lambda h, v: setattr(type(h), "lr", v)),
    "getattr": (Config, lambda h: getattr(h, "".join("lr")), lambda h, v: setattr(h, "lr", v)),
    "global": (dict, lambda h: SCALE, lambda h, v: globals().update(SCALE=v)),
    "numpy scalar": (dict, lambda h: h["lr"], lambda h, v: h.update(lr=np.float64(v))),
    "numpy array": (lambda: np.zeros(3), lambda h: h, lambda h, v: h.fill(v // 1)),
    "tensor": (lambda: tl.zeros(3), lambda h: h, lambda h, v: h.fill_(v)),
    "rebound tensor": (dict, lambda h: h["t"], lambda h, v: h.update(t=tl.full((3,), v))),
    "math": (dict, lambda h: math.sqrt(h["lr"]) + sqrt(h["lr"] + 1), lambda h, v: h.update(lr=v)),
}.items():
    scenario(_number_in(*parts))
    SCENARIOS[-1].__name__ = f"number in a {name}"


@scenario
def closure_variable(compile):
    f, results = compile(lambda x: x * factor), []
    for factor in (1, 1, 1, 2.5, 3.5, 4.5, 2, 3, True):  # noqa: B007
        results.append(f(tl.arange(3)))
    return results


@scenario
def scalar_arguments(compile):
    f = compile(lambda x, a, n=2, flag=False: (x * a).repeat(n) if flag else x**a)
    return [f(tl.rand(2), 0.5 + i, n=2 + i // 8, flag=i % 8 > 3) for i in range(16)]


@scenario
def numpy_arguments(compile):
    f, rng = compile(lambda x, y: (tl.tensor(x) * y + x).sum() / len(x)), np.random.default_rng(0)
    return [f(rng.random(3), rng.random(3).astype("f4")) for _ in range(6)]


@scenario
def scheduler(compile):
    model = mlp()
    opt = optim.Adam(model.parameters(), lr=0.1)
    schedule, step, losses = optim.lr_scheduler.ExponentialLR(opt, 0.8), compile(training_step(model, opt)), []
    for _ in range(40):
        losses.append(step(*batch()))
        schedule.step()
    assert getattr(step, "replays", 40) > 35
    return losses, everything(model)


@scenario
def train_and_eval(compile):
    model = nn.Sequential(nn.BatchNorm1d(4), mlp())
    f, results = compile(tl.no_grad()(model)), []
    for i in range(16):
        model.train(i % 8 < 4)
        results.append(f(batch()[0]))
    return results, model.state_dict()


@scenario
def functional_dropout_follows_the_calling_module(compile):
    drop = compile(lambda x: F.dropout(x, 0.5))

    class Net(nn.Module):
        def forward(self, x):
            return drop(x)

    net = Net()
    return [net.train(i % 8 < 4)(tl.ones(16)) for i in range(12)]


@scenario
def results_are_kept(compile):
    f = compile(lambda x: x * 10)
    return [f(tl.tensor(float(i))) for i in range(1, 9)]


@scenario
def kept_gradients_and_snapshots(compile):
    model = mlp()
    step, kept = compile(training_step(model, optim.SGD(model.parameters(), lr=0.1, momentum=0.9))), []
    for i in range(10):
        step(*batch())
        layer = model[0]
        kept.append([model.state_dict(), layer.weight.grad, tl.from_numpy(layer.bias.detach().numpy()), []][i % 4])
        kept.append(layer.weight.detach()[0] if i == 5 else None)
    return kept


@scenario
def fresh_masks(compile):
    f = compile(lambda x: [F.dropout(x, 0.5, mask=mask) for mask in ("bernoulli", "exact", "gaussian")])
    return [f(tl.ones(4, 16)) for _ in range(6)], tl.rand(3)


@scenario
def own_generator_and_reseeding(compile):
    generator = tl.Generator()
    f, results = compile(lambda: tl.rand(3, generator=generator) + tl.randn(3)), []
    for i in range(8):
        results.append(f())
        generator.manual_seed(i % 2)
    return results


@scenario
def short_last_batch(compile):
    f = compile(lambda x: x.sum() / len(x))
    return [f(tl.ones(size, dtype=dtype)) for dtype in (tl.float32, tl.float64) for size in (4, 4, 4, 4, 3) * 2]


@scenario
def update_that_is_not_returned(compile):
    w, seen = tl.zeros(2), []

    def step():
        nonlocal w
        w += 1

    f = compile(step)
    for _ in range(6):
        f()
        seen.append(w.clone())
    return seen


@scenario
def writes_to_arguments_and_their_parts(compile):
    def f(a, b):
        a[0] += b.sum()
        a.T[1].mul_(2)
        b.copy_(a[1])
        return a, a[0], b.detach()

    f, a, b = compile(f), tl.ones(2, 2), tl.ones(2)
    results = [f(a, b) for _ in range(5)]
    assert all(result[0] is a for result in results)
    return results


@scenario
def swap(compile):
    a, b = tl.zeros(3), tl.ones(3)

    def f():
        old = a.clone()
        a.copy_(b)
        b.copy_(old)

    f = compile(f)
    return [(f(), a.clone(), b.clone()) for _ in range(6)]


@scenario
def same_tensor_twice(compile):
    def f(a, b):
        a += 1
        return a + b

    f, a, b = compile(f), tl.zeros(2), tl.zeros(2)
    return [f(*pair) for pair in [(a, b)] * 4 + [(a, a)] * 3 + [(b, a), (a, b)]]


@scenario
def loaded_frozen_and_replaced_parameters(compile):
    model = mlp()
    opt, start = optim.AdamW(model.parameters(), lr=0.05), model.state_dict()
    step, losses = compile(training_step(model, opt)), []
    changes = [
        lambda: model.load_state_dict(start),
        lambda: model[0].weight.requires_grad_(False),
        lambda: model[0].weight.requires_grad_(True),
        lambda: setattr(model[3], "bias", nn.Parameter(tl.ones(3))),
        lambda: opt.add_param_group({"params": [model[3].bias]}),
        lambda: model.__setitem__(1, nn.ReLU()),
        lambda: setattr(model[2], "p", 0.1),
        lambda: opt.load_state_dict(copy.deepcopy(opt.state_dict())),
        lambda: model[0].bias.register_hook(lambda grad: grad * 2),
        lambda: model[0].register_forward_hook(lambda module, args, out: out + 1),
        lambda: None,
    ]
    for change in changes:
        losses += [step(*batch()) for _ in range(4)]
        change()
    return losses, everything(model)


@scenario
def gradients_accumulate(compile):
    model = mlp()
    opt = optim.SGD(model.parameters(), lr=0.1)
    gather, update = compile(lambda x, y: F.cross_entropy(model(x), y).backward()), compile(opt.step)
    for _ in range(5):
        for _ in range(3):
            gather(*batch())
        update()
        opt.zero_grad()
    return everything(model)


@scenario
def hand_written_descent(compile):
    w, b = tl.randn(8).view(4, 2).requires_grad_(), tl.randn(2).clone().detach().requires_grad_()

    def step(x):
        ((x @ w + b) ** 2).mean().backward()
        with tl.no_grad():
            w.sub_(0.1 * w.grad)
        b.data -= 0.1 * b.grad.data
        w.grad.zero_()
        b.grad = None

    step = compile(step)
    for _ in range(8):
        step(batch()[0])
    return w, b, w.grad, b.grad


@scenario
def assigning_data_leaves_old_views_behind(compile):
    w = tl.ones(2, requires_grad=True)

    def halve():
        w.data = w.data / 2

    halve = compile(halve)
    return [(w.data, halve()) for _ in range(6)], w


@scenario
def points_that_are_a_view_of_a_leaf(compile):
    base = tl.linspace(0, 1, 4, requires_grad=True)
    points, model = base.view(-1, 1), nn.Sequential(nn.Linear(1, 3), nn.Tanh())

    def step(t):
        (slope,) = tl.autograd.grad(model(t).sum(), t, create_graph=True)
        (slope**2).sum().backward()

    step = compile(step)
    for _ in range(7):
        step(points)
    return base.grad, everything(model)


@scenario
def activations_kept_on_the_module(compile):
    class Keeper(nn.Linear):
        def forward(self, x):
            self.last = super().forward(x)
            return self.last.relu()

    model = Keeper(4, 3)
    step = compile(training_step(model, optim.SGD(model.parameters(), lr=0.1)))
    return [(step(*batch()), model.last) for _ in range(8)]


@scenario
def code_and_classes_that_are_patched(compile):
    class Base:
        scale = 1.0

    class Child(Base):
        pass

    def helper(x):
        return x * child.scale * getattr(weight, "boost", 1.0)

    child, weight = Child(), tl.ones(1)
    f, results = compile(lambda x: helper(x) * weight), []
    for change in (
        lambda: setattr(Child, "scale", 2.0),
        lambda: setattr(weight, "boost", 3.0),
        lambda: setattr(helper, "__code__", (lambda x: x * child.scale + weight).__code__),
        lambda: None,
    ):
        results += [f(tl.ones(1)) for _ in range(4)]
        change()
    return results


@scenario
def cached_helpers_and_patterns(compile):
    settings = types.SimpleNamespace(size=2)
    mask = functools.lru_cache(lambda: tl.arange(settings.size))

    def f(x):
        match settings:
            case types.SimpleNamespace(size=size):
                return x * mask().sum() + size

    f, results = compile(f), []
    for i in range(12):
        results.append(f(tl.ones(1)))
        settings.size = 2 + i // 4
        if i == 8:
            mask.cache_clear()
    return results


@scenario
def results_that_share_memory(compile):
    state = {"h": tl.zeros(2)}

    def f(x):
        y = state["h"] + x
        state["h"], y.tag = y.detach(), "new"
        return y, y[:1]

    f, results = compile(f), []
    for _ in range(7):
        whole, part = f(tl.ones(2))
        results += [whole.mul_(0.5), part, whole.tag]
    return results, state


@scenario
def a_result_that_another_depends_on(compile):
    first, second, results = nn.Linear(4, 3), nn.Linear(3, 2), []
    f = compile(lambda x: (hidden := first(x), second(hidden.tanh())))
    for i in range(8):
        hidden, out = f(batch()[0])
        hidden.retain_grad()
        hidden.register_hook(lambda grad: grad * 2)
        (slope,) = tl.autograd.grad((out**2).sum(), hidden, retain_graph=True, create_graph=i > 5)
        (out.sum() + hidden.sum() + slope.sum()).backward()
        results += [slope, hidden.grad]
    return results, everything(first), everything(second)


@scenario
def records_as_arguments_and_results(compile):
    def f(report, rate):
        totals = collections.defaultdict(float, loss=report.loss * rate)
        return types.SimpleNamespace(totals=totals, rate=rate)

    f = compile(f)
    results = [f(Report(tl.rand(2)), i / 2) for i in range(7)]
    return [(dict(result.totals), result.totals["missing"], result.rate) for result in results]


@scenario
def identity_of_arguments(compile):
    f, a = compile(lambda a, b: a * 2 if a is b else a * 3), tl.ones(1)
    return [f(a, b) for b in [tl.ones(1)] * 4 + [a] * 3]


class OwnAdam(optim.Optimizer):
    def __init__(self, params):
        super().__init__(params, {"lr": 0.05})

    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                state = self.state[p]
                if not state:
                    state.update(step=0, m=tl.zeros_like(p), v=tl.zeros_like(p))
                state["step"] += 1
                state["m"] = 0.9 * state["m"] + 0.1 * p.grad.data
                state["v"].mul_(0.99).addcmul_(p.grad, p.grad, value=0.01)
                size = group["lr"] * math.sqrt(1 - 0.99 ** state["step"]) / (1 - 0.9 ** state["step"])
                p.data.addcdiv_(state["m"], state["v"].sqrt().add_(1e-3), value=-size)


@scenario
def own_optimizer_with_python_counters(compile):
    model = mlp()
    opt = OwnAdam(model.parameters())
    step = compile(training_step(model, opt))
    return [step(*batch()) for _ in range(12)], everything(model), list(opt.state.values())


@scenario
def counter_that_branches(compile):
    calls = 0

    def f(x):
        nonlocal calls
        calls += 1
        return x * 0 if calls % 10 == 0 else x + calls

    f = compile(f)
    return [f(tl.ones(1)) for _ in range(35)], calls


@scenario
def state_that_is_rebound(compile):
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.memory = nn.LSTMCell(4, 3), None

        def forward(self, x):
            self.memory = tuple(part.detach() for part in self.cell(x, self.memory))
            return self.memory[0]

    model = compile(recurrent := Recurrent())
    return [model(batch()[0]) for _ in range(8)], recurrent.memory


@scenario
def state_passed_as_a_dict(compile):
    def f(state, x):
        state["total"] = state["total"] + x
        state["count"] += 1

    f, state = compile(f), {"total": tl.zeros(2), "count": 0}
    for _ in range(8):
        f(state, tl.rand(2))
    return state


@scenario
def clipping_through_parameters(compile):
    model = mlp()
    model.history = []
    opt = optim.SGD(model.parameters(), lr=0.1)

    def step(x, y):
        model.zero_grad()
        F.cross_entropy(model(x), y).backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.3)
        opt.step()
        return norm

    step = compile(step)
    for _ in range(10):
        model.history.append(step(*batch()).item())
    return everything(model)


@scenario
def backward_outside(compile):
    model = nn.Sequential(mlp(), nn.Tanh(), nn.BatchNorm1d(3))
    step = training_step(compile(model), optim.SGD(model.parameters(), lr=0.1))
    return [step(*batch()) for _ in range(10)], everything(model), model.state_dict()


@scenario
def several_results_in_a_graph_and_second_derivatives(compile):
    w, results = tl.randn(3, requires_grad=True), []
    f = compile(lambda x: ((x * w).sin(), (x.exp() * w.detach()).sum(), x.argmax()))
    for i in range(8):
        x = tl.randn(3, requires_grad=True)
        a, b, position = f(x * 2)
        (slope,) = tl.autograd.grad(a.sum() * b, x, create_graph=i > 5, retain_graph=True)
        (slope.sum() + a.sum()).backward()
        results += [a, position, slope, x.grad, w.grad.clone()]
    return results


@scenario
def derivatives_inside(compile):
    model = nn.Sequential(nn.Linear(1, 5), nn.Tanh(), nn.Linear(5, 1))

    def step(t):
        t.requires_grad_()
        (slope,) = tl.autograd.grad(model(t).sum(), t, create_graph=True)
        (curve,) = tl.autograd.grad(slope.sum(), t, create_graph=True)
        (curve**2).mean().backward()
        return curve

    step, points = compile(step), [tl.rand(4, 1) for _ in range(7)]
    return [step(t) for t in points], points, [t.grad for t in points], everything(model)


@scenario
def transforms_inside(compile):
    model = mlp().eval()

    def loss(params, x, y):
        return F.cross_entropy(tl.func.functional_call(model, params, (x[None],)), y[None])

    f = compile(tl.vmap(tl.func.grad(loss), in_dims=(None, 0, 0)))
    return [f({name: p.detach() for name, p in model.named_parameters()}, *batch()) for _ in range(5)]


class Cube(tl.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return 3 * ctx.saved_tensors[0] ** 2 * grad


@scenario
def own_function(compile):
    w = tl.randn(3, requires_grad=True)
    step = compile(lambda x, scale: (Cube.apply(w * x) * scale).sum().backward())
    return [step(tl.rand(3), 1.0 + i // 4) for i in range(12)], w.grad


Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Report:
    loss: tl.Tensor


@scenario
def structured_arguments_and_results(compile):
    f = compile(lambda d, pair: {"sum": Pair(d["x"] + pair.left, [pair.right, "text", None]), "r": Report(-d["x"])})
    results = [f({"x": tl.rand(2)}, Pair(tl.rand(2), 3)) for _ in range(5)]
    return [(result["sum"], result["r"].loss) for result in results]


@scenario
def methods_partials_and_nesting(compile):
    inner = compile(functools.partial(tl.mul, other=2))

    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        def scale(self, x):
            return inner(x) * self.factor

    Scaler.scale = compile(Scaler.scale)
    a, b = Scaler(2), Scaler(3)
    return [(each.scale(tl.ones(1)), inner(tl.ones(1))) for each in (a, a, a, b, b, a)]


@scenario
def grad_mode(compile):
    w = tl.ones(2, requires_grad=True)
    f = compile(lambda x: x * w)
    return [tl.set_grad_enabled(i % 8 < 4)(f)(tl.ones(2)) for i in range(12)]


@pytest.mark.parametrize("run", SCENARIOS, ids=lambda run: run.__name__)
@pytest.mark.parametrize("native", [False, True], ids=["interpreted", "native"])
def test_replay_is_eager(run, native):
    run_twins(run, native)
