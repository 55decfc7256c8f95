"""The optimizers. tests/peers/test_optim_trajectories.py follows PyTorch's trajectories."""

import copy

import numpy as np
import pytest

import tinygrad_lite as tl
from tinygrad_lite import nn, optim

KINDS = [
    (optim.SGD, {}),
    (optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.01}),
    (optim.Adam, {"amsgrad": True}),
    (optim.AdamW, {}),
    (optim.RMSprop, {"momentum": 0.5, "centered": True}),
    (optim.Adagrad, {"lr_decay": 0.1}),
    (optim.Adadelta, {}),
    (optim.Adamax, {}),
    (optim.RAdam, {}),
]


class SignMomentum(optim.Optimizer):
    """A user's optimizer, written as it would be for PyTorch."""

    def __init__(self, params, lr, beta=0.5):
        super().__init__(params, {"lr": lr, "beta": beta})

    @tl.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                state = self.state[p]
                if len(state) == 0:
                    state["average"] = tl.zeros_like(p)
                state["average"].mul_(group["beta"]).add_(p.grad.data)
                p.data.add_(state["average"].sign(), alpha=-group["lr"])


def parameter(*values):
    return tl.tensor(values, dtype=tl.float32, requires_grad=True)


def descend(optimizer, w, steps=1):
    for _ in range(steps):
        optimizer.zero_grad()
        (w * w).sum().backward()
        optimizer.step()


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        (optim.SGD, {}, 0.64),  # 1 - 0.1 * 2, then 0.8 - 0.1 * 1.6
        (optim.SGD, {"momentum": 0.5}, 0.8 - 0.1 * (1 + 1.6)),
        (optim.SGD, {"momentum": 0.5, "dampening": 0.5}, 0.8 - 0.1 * (1 + 0.8)),
        (optim.SGD, {"momentum": 0.5, "nesterov": True}, 0.7 - 0.1 * (1.4 + 0.5 * 2.4)),
        (optim.SGD, {"weight_decay": 1.0}, 0.49),
        (optim.SGD, {"maximize": True}, 1.44),
        (optim.Adam, {"betas": (0.5, 0.5)}, 0.9 - 0.1 * (1.4 / 0.75) / (2.62 / 0.75) ** 0.5),
        (optim.AdamW, {"betas": (0, 0), "weight_decay": 1.0}, 0.8 * 0.9 - 0.1),
        (optim.RMSprop, {"alpha": 0.75}, 0.8 - 0.1 * 1.6 / 1.39**0.5),
        (optim.Adagrad, {}, 0.9 - 0.1 * 1.8 / 7.24**0.5),
        (optim.Adadelta, {"rho": 1.0}, 0.64),  # both averages stay 0, which leaves SGD
        (SignMomentum, {}, 0.8),
    ],
)
def test_two_steps_by_hand(kind, options, expected):
    w = parameter(1)
    descend(kind([w], lr=0.1, **options), w, steps=2)
    assert w.item() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("kind", "options"), KINDS)
@pytest.mark.parametrize("dtype", [tl.float32, tl.float64])
def test_a_step_keeps_dtypes_and_gradients_and_skips_unused_parameters(kind, options, dtype):
    w, unused = tl.tensor(2.0, dtype=dtype, requires_grad=True), parameter(5)
    optimizer = kind([w, unused], lr=0.1, **options)
    descend(optimizer, w)
    optimizer.step()
    assert (w.dtype, w.is_leaf, w.grad.item(), unused.item()) == (dtype, True, 4, 5)
    assert w.item() < 2


@pytest.mark.parametrize(("kind", "options"), KINDS)
def test_float16_steps_are_float32s_rounded(kind, options):
    ends = []
    for dtype in (tl.float16, tl.float32):
        w = tl.ones(5, dtype=dtype, requires_grad=True)
        optimizer = kind([w], lr=0.01, **options)
        for _ in range(3):
            w.grad = tl.tensor([0, 1e-6, 1e-3, 0.5, 6e4]).half().to(dtype)
            optimizer.step()
            optimizer.load_state_dict(optimizer.state_dict())
            w.data = w.data.half().to(dtype)
        ends.append(w.tolist())
    assert ends[0] == ends[1]
    assert np.isfinite(ends).all()


def test_lbfgs_in_float16():
    w = tl.tensor([40.0, -30.0], dtype=tl.float16, requires_grad=True)
    optimizer = optim.LBFGS([w])

    def closure():
        optimizer.zero_grad()
        (loss := 10 * w.float().square().sum()).backward()
        return loss

    optimizer.step(closure)
    assert w.abs().max() < 0.01


def test_the_dict_given_is_the_group_unless_it_is_refused():
    a, b = parameter(1), parameter(1)
    first, second = {"params": [a]}, {"params": [b], "lr": -1}
    with pytest.raises(ValueError, match="lr"):
        optim.SGD([first, second], lr=5)
    assert list(first) == ["params"]
    optimizer = optim.SGD([first], lr=0.1)
    optimizer.add_param_group(second := {"params": b})
    optimizer.load_state_dict(optimizer.state_dict())
    first["lr"], second["lr"] = 0.25, 0.5
    (a + b).sum().backward()
    optimizer.step()
    assert (a.item(), b.item()) == (0.75, 0.5)


def test_zeroing_keeps_the_gradient_tensor():
    w = parameter(1, 2)
    w.sum().backward()
    grad = w.grad
    optim.SGD([w]).zero_grad(set_to_none=False)
    assert grad is w.grad
    assert grad.tolist() == [0, 0]
    (3 * w).sum().backward()
    assert grad.tolist() == [3, 3]


def test_state_is_matched_by_name():
    a, b, c = (("a", parameter(1)), ("b", parameter(2)), ("c", parameter(3)))
    source = optim.SGD([{"params": [a, b]}, {"params": [c], "lr": 0.5}], momentum=0.9)
    sum(w * w for _, w in (a, b, c)).sum().backward()
    source.step()
    loaded = optim.SGD([{"params": [c]}, {"params": [b, a]}], momentum=0.9)
    loaded.load_state_dict(source.state_dict())
    assert [loaded.state[w]["momentum_buffer"].item() for _, w in (a, b, c)] == [2, 4, 6]
    assert [(group["lr"], group["param_names"]) for group in loaded.param_groups] == [(0.5, ["c"]), (1e-3, ["b", "a"])]
    with pytest.raises(ValueError, match="names its parameters"):
        optim.SGD([{"params": [a, c]}, {"params": [b]}]).load_state_dict(source.state_dict())


def test_a_state_from_an_old_pytorch_counts_on():
    w = parameter(1)
    optimizer = optim.AdamW([w])
    group = {"params": [140231], "lr": 0.1, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0}
    state = {"step": 7, "exp_avg": np.ones(1), "exp_avg_sq": np.ones(1)}
    optimizer.load_state_dict({"state": {140231: state}, "param_groups": [group]})
    descend(optimizer, w, steps=2)
    assert optimizer.state[w]["step"] == 9


@pytest.mark.parametrize(
    ("dtype", "size"), [(tl.float16, 6e4), (tl.float32, 3e38), (tl.float64, 1e200), (tl.float64, 1.7e308)]
)
@pytest.mark.parametrize("order", [1, 2, 10, float("inf")])
def test_clipping_near_the_limits_of_a_dtype(dtype, size, order):
    weights = [tl.zeros(8, dtype=dtype, requires_grad=True) for _ in range(2)]
    for w in weights:
        w.grad = tl.full((8,), size, dtype=dtype)
    nn.utils.clip_grad_norm_(weights, 0.01, order)
    assert weights[1].grad.tolist() == pytest.approx(
        [0.01 / 16 ** (1 / order)] * 8, rel=4 * float(np.finfo(dtype).eps) + 1e-11
    )


@pytest.mark.parametrize(("dtype", "size"), [(tl.float16, 6e4), (tl.float32, 3e38), (tl.float64, 1e200)])
def test_max_norm_near_the_limits_of_a_dtype(dtype, size):
    weight = tl.tensor([[size] * 4, [1 / 1024] * 4], dtype=dtype)
    nn.utils.max_norm_(weight, 1 / 64)
    assert weight[:, 0].tolist() == pytest.approx([1 / 128, 1 / 1024], rel=float(np.finfo(dtype).eps) * 4)


def test_a_parameter_listed_twice_takes_one_step():
    w = parameter(1)
    descend(optim.SGD([w, w], lr=0.25), w)
    assert w.item() == 0.5


def test_groups_have_their_own_settings_and_can_be_added():
    a, b, c = parameter(1), parameter(1), parameter(1)
    optimizer = optim.SGD([{"params": [a]}, {"params": b, "lr": 0.5}], lr=0.25)
    optimizer.add_param_group({"params": [("c", c)], "lr": 1.0, "name": "late"})
    (a + b + c).sum().backward()
    optimizer.step()
    assert [a.item(), b.item(), c.item()] == [0.75, 0.5, 0]
    assert "name: late" in repr(optimizer)


def test_closure_and_zero_grad():
    w = parameter(1)
    optimizer = optim.SGD([w], lr=0.25)
    with tl.no_grad():
        assert optimizer.step(lambda: (w * w).sum().backward() or "loss") == "loss"
    assert w.item() == 0.5
    optimizer.zero_grad(set_to_none=False)
    assert w.grad.tolist() == [0]
    optimizer.zero_grad()
    assert w.grad is None


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda w: optim.SGD(w), "model.parameters"),
        (lambda w: optim.SGD(nn.Linear(1, 1)), "model.parameters"),
        (lambda w: optim.SGD(nn.Sequential(nn.Linear(1, 1))), r"\.parameters"),
        (lambda w: optim.SGD([]), "empty"),
        (lambda w: optim.SGD({w}), "no fixed order"),
        (lambda w: optim.SGD([w * 2]), "non-leaf"),
        (lambda w: optim.SGD([{"params": [w]}, {"params": [w]}]), "more than one"),
        (lambda w: optim.SGD([w], lr=-1), "lr must be at least 0"),
        (lambda w: optim.SGD([w], lr=float("nan")), "lr must be at least 0"),
        (lambda w: optim.SGD([w], lr="1e-3"), "lr must be a number"),
        (lambda w: optim.SGD([{"params": [w], "momentum": -1}]), "momentum"),
        (lambda w: optim.SGD([w], nesterov=True), "needs a momentum"),
        (lambda w: optim.Adam([w], betas=(0.9, 1)), "betas"),
        (lambda w: optim.Adam([w], momentum=0.9), "unexpected argument 'momentum'"),
        (lambda w: optim.Adam([w], differentiable=True), "not supported"),
        (lambda w: optim.Adadelta([w], rho=2), "rho"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(parameter(1))


def test_state_dict_is_a_snapshot_that_two_optimizers_can_load():
    w = parameter(1, 2)
    optimizer = optim.Adam([w], lr=0.1, foreach=True, fused=False)
    descend(optimizer, w)
    state = optimizer.state_dict()
    twin = optim.Adam([w])
    twin.load_state_dict(state)
    descend(optimizer, w)
    descend(twin, w, steps=2)
    twin.param_groups[0]["lr"] = 5
    assert [each["step"].item() for each in (state["state"][0], optimizer.state[w], twin.state[w])] == [1, 2, 3]
    assert state["param_groups"][0]["lr"] == 0.1
    with pytest.raises(RuntimeError, match="load_state_dict"):
        state["state"][0]["exp_avg"].zero_()


@pytest.mark.parametrize(
    ("kind", "sizes", "message"),
    [(optim.Adam, [1], r"shape \(1,\)"), (optim.Adam, [2, 2], r"groups of \[2\]"), (optim.SGD, [2], "not from Adam")],
)
def test_a_state_that_does_not_fit_changes_nothing(kind, sizes, message):
    others = [tl.ones(size, requires_grad=True) for size in sizes]
    other, w = kind(others, lr=0.5), parameter(1, 2)
    descend(other, others[0])
    optimizer = optim.Adam([w], lr=0.1)
    descend(optimizer, w, steps=2)
    with pytest.raises(ValueError, match=message):
        optimizer.load_state_dict(other.state_dict())
    assert (optimizer.param_groups[0]["lr"], optimizer.state[w]["step"].item()) == (0.1, 2)


def test_a_deep_copy_trains_its_own_parameters():
    w = parameter(1, 2)
    optimizer = optim.Adam([w], lr=0.1)
    descend(optimizer, w)
    twin_w, twin = copy.deepcopy((w, optimizer))
    descend(optimizer, w)
    descend(twin, twin_w)
    assert twin_w.tolist() == w.tolist()


@pytest.mark.parametrize(("kind", "options"), [*KINDS, (SignMomentum, {})])
def test_a_compiled_step_follows_eager_under_a_schedule(kind, options):
    from tinygrad_lite.compiler import Compiled

    def trajectory(wrap):
        w = parameter(1, -2, 3)
        optimizer = kind([w], lr=0.1, **options)
        schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)
        step, path = wrap(lambda: descend(optimizer, w)), []
        for _ in range(20):
            step()
            schedule.step()
            path.append(w.tolist())
        return path, step

    path, step = trajectory(lambda step: Compiled(step, fullgraph=True, native=False))
    assert step.replays >= 10
    np.testing.assert_allclose(path, trajectory(lambda step: step)[0], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("dtype", [tl.float16, tl.float32, tl.float64])
def test_a_compiled_step_that_zeroes_in_place_and_clips_follows_eager(dtype, compiled_steps):
    def end(wrap):
        w = tl.tensor([[1, -2, 3]], dtype=dtype, requires_grad=True)
        optimizer = optim.Adam([w], lr=0.1)

        @wrap
        def step():
            optimizer.zero_grad(set_to_none=False)
            (w * w).sum().backward()
            nn.utils.clip_grad_norm_(w, 1.0)
            optimizer.step()
            nn.utils.max_norm_(w, 3.0)

        step()
        grad = w.grad
        for _ in range(8):
            step()
        return [w.tolist(), grad.tolist()]

    np.testing.assert_allclose(end(tl.compile), end(lambda step: step), rtol=4 * np.finfo(dtype).eps)
    assert compiled_steps[0].replays


def test_a_large_parameter_moves_as_its_rows_would():
    """Its formulas run block by block."""
    start, gradient = tl.randn(300, 301), tl.randn(301, 300).T
    whole, rows = start.clone().requires_grad_(), [row.clone().requires_grad_() for row in start.split(100)]
    optimizer = optim.Adam([whole, *rows], lr=0.1)
    for step in range(1, 4):
        for param, grad in zip([whole, *rows], [gradient, *gradient.split(100)], strict=True):
            param.grad = grad * step
        optimizer.step()
    assert tl.equal(whole, tl.cat(rows)) and not tl.equal(whole, start)


def test_of_adams_kin_only_adamw_is_an_adam():
    assert issubclass(optim.AdamW, optim.Adam) and not issubclass(optim.RAdam, optim.Adam)
