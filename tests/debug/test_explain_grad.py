"""`explain_grad` says why, and on which line."""

import pytest
from viz.reading import leaf

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn
from tinygrad_lite.debug import explain_grad


def detached(w):
    logged = w.detach().mean()
    h = (w * 2).detach()  # here
    return (h * leaf(1)).sum() if logged else None


def through_data(w):
    h = w.exp().data  # here
    return h.sum()


def made_a_new_leaf(w):
    h = (w * 2).detach().requires_grad_()  # here
    return h.sum()


def under_no_grad(w):
    with tl.no_grad():
        h = w * 2  # here
    return (h + leaf(1)).sum()


def through_python(w):
    total = w.sum().item()  # here
    return leaf(1) * total


def through_argmax(w):
    guess = w.argmax()  # here
    return (guess - 1.0) ** 2


def result_dropped(w):
    w.tanh()  # here
    return leaf(1) * 2


def dead_relu(w):
    alive = (w + 10).relu()
    dead = (-alive).relu()  # here
    return dead.exp().sum()


def dead_only_where_it_matters(w):
    both = tl.cat([w - 10, leaf([5])])
    h = both.relu()  # here
    return h.sum()


def fed_by_a_dead_relu(w):
    h = (leaf([1, 1, 1]) - 5).relu()  # here
    return F.dropout(h, 0.1) @ w


def masked(w):
    h = w.masked_fill(tl.ones(3) > 0, 0)  # here
    return h.sum()


def dropped(w):
    h = F.dropout(w, 1.0)  # here
    return h.sum()


def saturated(w):
    h = (w * 100).tanh()  # here
    return h.sum()


def almost_saturated(w):
    h = (w - 30).sigmoid()  # here
    return h.sum()


def clamped(w):
    h = w.clamp(max=0)  # here
    return h.sum()


def rounded(w):
    h = w.round()  # here
    return h.sum()


def times_zero(w):
    return w @ tl.zeros(3)  # here


@pytest.mark.parametrize(
    ("function", "cause", "op"),
    [
        (detached, "detach", "detach"),
        (through_data, "detach", "detach"),
        (made_a_new_leaf, "detach", "detach"),
        (under_no_grad, "no_grad", "mul"),
        (through_python, "left the graph", "item"),
        (through_argmax, "not differentiable", "argmax"),
        (result_dropped, "unused", "tanh"),
        (dead_relu, "dead relu", "relu"),
        (dead_only_where_it_matters, "dead relu", "relu"),
        (fed_by_a_dead_relu, "dead relu", "relu"),
        (masked, "masked", "where"),
        (dropped, "masked", "mul"),
        (saturated, "saturated", "tanh"),
        (almost_saturated, "saturated", "sigmoid"),
        (clamped, "clamped", "clamp_max"),
        (rounded, "flat", "round"),
        (times_zero, "zero factor", "matmul"),
    ],
)
def test_the_cause(function, cause, op):
    w = leaf([1, 2, 3])
    report = explain_grad(lambda: function(w), w)
    assert (report.cause, report.op) == (cause, op)
    assert report.line.endswith("# here") and report.line in str(report)
    assert w.grad is None


def test_unused_and_frozen_parameters_are_named():
    model = nn.ModuleDict({"used": nn.Linear(2, 1).requires_grad_(False), "spare": nn.Linear(2, 1)})

    def loss():
        return model["used"](tl.ones(1, 2)).sum()

    assert str(explain_grad(loss, model["used"].weight)).startswith("used.weight gets no gradient: it is frozen")
    assert str(explain_grad(loss, model["spare"].bias)).startswith("spare.bias gets no gradient: it is not used")


def test_a_gradient_that_vanishes_through_many_layers():
    model = nn.Sequential(*[layer for _ in range(12) for layer in (nn.Linear(8, 8), nn.Sigmoid())])
    x = tl.randn(4, 8)
    assert explain_grad(lambda: model(x).sum(), model[0].weight).cause == "vanishing"


def test_contributions_that_cancel():
    w = leaf([1, 2])
    assert explain_grad(lambda: (w - w).sum(), w).cause == "cancels"


def test_a_healthy_gradient_and_its_zeros():
    w = leaf([1, 2, 3])
    report = explain_grad(lambda: (w - 2).relu().sum(), w)
    assert not report
    assert "w gets a gradient: [0, 0, 1]" in str(report) and "67% of it is zero, stopped by relu(w - 2)" in str(report)


def test_a_mean_of_many_is_not_a_fault():
    w = tl.ones(2_000_000, requires_grad=True)
    assert not explain_grad(w.mean, w)


@pytest.mark.parametrize("convolution", [False, True])
def test_a_bias_before_a_batch_norm_cancels(convolution):
    layer, norm = (nn.Conv1d(3, 3, 1), nn.BatchNorm1d(3)) if convolution else (nn.Linear(3, 3), nn.BatchNorm1d(3))
    x = tl.randn(4, 3, 2) if convolution else tl.randn(4, 3)
    assert explain_grad(lambda: (norm(layer(x)) * x).mean() / 100, layer.bias).cause == "cancels"


def test_a_softmax_that_cannot_change_is_not_called_saturated():
    w = leaf([[0.1], [0.3]])
    assert "dimension of size 1" in explain_grad(lambda: w.softmax(1).square().sum(), w).summary
    assert explain_grad(lambda: w.softmax(0).sum(), w).cause == "cancels"


@pytest.mark.parametrize("kind", [nn.LayerNorm, nn.BatchNorm1d])
def test_the_mean_of_a_normalised_tensor_cancels(kind):
    layer, norm, x = nn.Linear(6, 6), kind(6), tl.randn(4, 6)
    assert explain_grad(lambda: norm(layer(x)).mean(), layer.weight).cause == "cancels"


def test_a_vanishing_gradient_is_blamed_on_the_sigmoids_and_not_on_the_loss():
    model = nn.Sequential(*[layer for _ in range(12) for layer in (nn.Linear(8, 8), nn.Sigmoid())], nn.Linear(8, 3))
    x, y = tl.randn(2000, 8), tl.randint(3, (2000,))
    report = explain_grad(lambda: F.cross_entropy(model(x), y), model[0].weight)
    assert (report.cause, report.op) == ("vanishing", "sigmoid")


def test_an_exploding_recurrence_and_mostly_dead_relus_are_not_healthy():
    rnn, x = nn.RNN(4, 32), tl.randn(80, 8, 4)
    nn.init.normal_(rnn.weight_hh_l0, 0, 1)
    assert explain_grad(lambda: rnn(x)[0][-1].mean(), rnn.weight_hh_l0).cause == "exploding"
    layer = nn.Linear(4, 64)
    layer.bias.data[4:] = -20
    assert explain_grad(lambda: layer(x[:, 0]).relu().sum(), layer.weight).cause == "dead relu"
