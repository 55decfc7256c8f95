"""`utils.checkpoint` gives the gradients of a plain call, and keeps less."""

import tracemalloc

import pytest

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn
from tinygrad_lite.utils.checkpoint import checkpoint, checkpoint_sequential


def plain(function, *args, **kwargs):
    return function(*args, **kwargs)


def hidden_input(call, net, x):
    """The function reaches a result, and the weights behind it, without being given them."""
    memory = net(x)
    return call(lambda y: net(y) * memory, memory + x) + memory


PROGRAMS = {
    "data that needs no gradient": lambda call, net, x: call(net, x.detach()),
    "shared weights": lambda call, net, x: call(net, call(net, net(x))),
    "nested": lambda call, net, x: call(lambda y: call(net, net(y)) * y, x),
    "hidden input": hidden_input,
    "containers": lambda call, net, x: call(lambda ys, k: {"a": (net(ys[0]) * k, ys[0], "text")}, [x], k=2)["a"][0],
    "one result twice": lambda call, net, x: tl.mul(*call(lambda y: (net(y),) * 2, x)),
    "a write to the argument": lambda call, net, x: call(lambda y: net(y.mul_(2)), x + 1),
    "an unused result": lambda call, net, x: call(lambda y: (net(y), y * 2), x)[0],
    "views": lambda call, net, x: call(lambda y: net(y[:2]).t() @ y[1:], x.view(3, 4)),
}


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", PROGRAMS)
def test_gradients_and_later_draws_are_those_of_a_plain_call(name, order):
    def outcome(call):
        tl.manual_seed(0)
        net = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.3), nn.Tanh()).double()
        x = tl.randn(3, 4, dtype=tl.float64, requires_grad=True)
        loss = PROGRAMS[name](call, net, x).sin().sum()
        if order == 2:
            loss = tl.autograd.grad(loss, net[0].weight, create_graph=True)[0].square().sum()
        loss.backward()
        return [loss, tl.rand(1), *[p.grad for p in (x, *net.parameters()) if p.grad is not None]]

    for got, expected in zip(outcome(checkpoint), outcome(plain), strict=True):
        assert tl.allclose(got, expected, atol=1e-12)


def test_what_is_left_out_stays_out():
    x = tl.tensor([0.0, 4.0], requires_grad=True)
    checkpoint(lambda y: (y.sqrt(), (y * 0).log()), x)[0][1].backward()
    assert x.grad.tolist() == [0, 0.25]


def test_functional_dropout_keeps_its_modules_mode():
    class Net(nn.Module):
        def forward(self, x):
            return checkpoint(lambda y: F.dropout(y * 2), x)

    x = tl.ones(50, requires_grad=True)
    Net().eval()(x).sum().backward()
    assert x.grad.tolist() == [2] * 50


def test_a_change_between_the_runs_is_an_error():
    layer = nn.Linear(2, 2)
    loss = checkpoint(layer, tl.ones(2)).sum()
    layer.weight.data += 1
    with pytest.raises(RuntimeError, match="another result"):
        loss.backward()


def test_only_the_segments_ends_are_kept():
    layers, x = [tl.sin] * 40, tl.ones(100_000, requires_grad=True)
    tracemalloc.start()
    result = checkpoint_sequential(layers, 8, x, use_reentrant=False)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    expected = tl.autograd.grad(checkpoint_sequential(layers, 1, x).sum(), x)[0]
    assert kept < 14 * 400_000 and tl.allclose(tl.autograd.grad(result.sum(), x)[0], expected)
