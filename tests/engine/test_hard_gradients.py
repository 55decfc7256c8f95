"""Gradients at the points where autograd libraries go wrong: selections, ties, singularities and overflow."""

import numpy as np
import pytest

import tinygrad_lite as tl
from tinygrad_lite.func import grad, hessian, jacfwd, jacrev, vmap

INF, NAN = float("inf"), float("nan")


def leaf(values):
    return tl.tensor(values, dtype=tl.float32, requires_grad=True)


def by_backward(f, values):
    x = leaf(values)
    f(x).sum().backward()
    return x.grad


def by_recorded_backward(f, values):
    x = leaf(values)
    return tl.autograd.grad(f(x).sum(), x, create_graph=True)[0].detach()


def by_vmap(f, values):
    return vmap(grad(lambda x: f(x).sum()))(leaf([values, values]).detach())[1]


def by_forward_mode(f, values):
    return jacfwd(lambda x: f(x).sum())(leaf(values).detach())


def overwritten(x):
    y = x.log()
    y[0] = 5.0
    return y


def put_twice(v):
    y = tl.zeros(2)
    y[[1, 1]] = v
    return y


def put_twice_from_log(v):
    return put_twice(v.log())


def long_way_round(x):
    y = x.sqrt()
    for _ in range(40):
        y = (y + 0).view(-1)
    return y[1]


CASES = {
    "unchosen branch": (lambda x: tl.where(x > 0, x * x.log(), 0.0), [0, 1], [0, 1]),
    "masked_fill": (lambda x: (1 / x).masked_fill(x == 0, 0), [0, 1], [0, -1]),
    "left out by an integer": (lambda x: x.sqrt()[1], [0, 9], [0, 1 / 6]),
    "left out by a slice": (lambda x: x.log().exp()[1:], [-1, 2], [0, 1]),
    "left out by a list": (lambda x: x.sqrt()[[1, 1]], [0, 9], [0, 1 / 3]),
    "left out by gather": (lambda x: x.sqrt().gather(0, tl.tensor([1])), [0, 9], [0, 1 / 6]),
    "left out by two selections": (lambda x: (y := x.sqrt())[1] + y[2], [0, 1, 4], [0, 0.5, 0.25]),
    "left out by a write": (overwritten, [0, 2], [0, 0.5]),
    "left out by a later write": (put_twice_from_log, [0, 2], [0, 0.5]),
    "left out by tril": (lambda x: x.log().tril(), [[1, 0], [2, 4]], [[1, 0], [0.5, 0.25]]),
    "left out by diagonal": (lambda x: x.log().trace(), [[1, 0], [0, 4]], [[1, 0], [0, 0.25]]),
    "left out behind shape ops": (lambda x: tl.stack([x.sqrt(), x]).T.reshape(-1)[1:], [0, 1], [1, 1.5]),
    "left out behind a sum": (lambda x: x.sqrt().sum(1)[1], [[0, 0], [1, 4]], [[0, 0], [0.5, 0.25]]),
    "left out behind a cast": (lambda x: x.sqrt().double()[1], [0, 9], [0, 1 / 6]),
    "left out far behind": (long_way_round, [0, 9], [0, 1 / 6]),
    "left out after broadcasting": (lambda x: (x / tl.tensor([[0.0], [2.0]]))[1], [1, 2], [0.5, 0.5]),
    "index read twice": (lambda x: x[[2, 0, 2, 2]], [1, 2, 3], [1, 0, 3]),
    "index written twice": (put_twice, [10, 20], [0, 1]),
    "softmax of a masked row": (lambda x: x.softmax(0) * tl.arange(2), [-INF, -INF], [0, 0]),
    "logsumexp of a masked row": (lambda x: x.logsumexp(0), [-INF, -INF], [0, 0]),
    "sigmoid far out": (tl.sigmoid, [-200, 200], [0, 0]),
    "tanh far out": (tl.tanh, [-200, 200], [0, 0]),
    "logaddexp far out": (lambda x: tl.logaddexp(x, tl.zeros(())), [-200, 200], [0, 1]),
    "broadcast batch": (lambda w: tl.ones(3, 1, 2) @ w, [[1], [1]], [[3], [3]]),
    "tie in max": (tl.max, [4, 4, 1], [0.5, 0.5, 0]),
    "tie in max along a dim": (lambda x: x.max(0).values, [4, 4, 1], [1, 0, 0]),
    "tie in maximum": (lambda x: tl.maximum(x, x), [2], [1]),
    "power at zero": (lambda x: x ** tl.tensor([0, 1, 2.0]), [0, 0, 0], [0, 1, 0]),
    "fixed power at zero": (lambda x: x**0 + x**1 + x**2, [0], [1]),
    "power of a negative base": (lambda x: x ** tl.tensor([2.0, 3.0]), [-1, -2], [-2, 12]),
    "exponent of zero": (lambda x: tl.zeros(2) ** x, [0, 2], [0, 0]),
    "norm at zero": (tl.norm, [0, 0], [0, 0]),
    "3-norm at zero": (lambda x: x.norm(3), [0, 0], [0, 0]),
    "std of equal values": (tl.std, [3, 3], [0, 0]),
    "atan2 at the origin": (lambda x: tl.atan2(x, x), [0], [0]),
    "prod with a zero": (tl.prod, [5, 0, 3], [0, 15, 0]),
    "prod with two zeros": (tl.prod, [0, 0, 3], [0, 0, 0]),
    "cumprod with a zero": (lambda x: x.cumprod(0), [2, 0, 3], [1, 8, 0]),
    "det of a singular matrix": (tl.det, [[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
}


@pytest.mark.parametrize("route", [by_backward, by_recorded_backward, by_vmap, by_forward_mode])
@pytest.mark.parametrize("name", CASES)
def test_gradient(name, route):
    f, values, expected = CASES[name]
    np.testing.assert_allclose(route(f, values).numpy(), expected, atol=1e-5)


def test_a_mask_index_leaves_elements_out():
    assert by_backward(lambda x: x.log()[x > 0], [0, 2]).tolist() == [0, 0.5]


SECOND = {
    "a zero gradient that is chosen": (lambda x: tl.where(x < 1, (x.exp() - 1) ** 2, 0.0), [0], [[2]]),
    "unchosen branch": (lambda x: tl.where(x > 0, x * x.log(), 0.0), [0, 2], [[0, 0], [0, 0.5]]),
    "indexing": (lambda x: x.sqrt()[1], [0, 1], [[0, 0], [0, -0.25]]),
    "a write": (overwritten, [0, 2], [[0, 0], [0, -0.25]]),
    "prod with zeros": (tl.prod, [0, 0, 3], [[0, 3, 0], [3, 0, 0], [0, 0, 0]]),
}


@pytest.mark.parametrize("transform", [hessian, lambda f: jacrev(jacrev(f)), lambda f: jacrev(jacfwd(f))])
@pytest.mark.parametrize("name", SECOND)
def test_second_derivative(name, transform):
    f, values, expected = SECOND[name]
    np.testing.assert_allclose(transform(lambda x: f(x).sum())(leaf(values).detach()).numpy(), expected, atol=1e-6)


@pytest.mark.parametrize("route", [by_backward, by_recorded_backward, by_vmap])
def test_what_reaches_the_loss_is_not_hidden(route):
    assert route(lambda x: x.sqrt() ** 2, [0]).isnan().all()  # that zero is no selection
    assert route(lambda x: x.sqrt()[0], [-1, 1]).isnan().tolist() == [True, False]
    assert route(lambda x: (y := x.sqrt())[1] + y.sum(), [0, 1]).tolist() == [INF, 1]
    assert route(lambda x: (y := x.sqrt()).sum() + y[1], [0, 1]).tolist() == [INF, 1]


def test_a_hook_can_fill_what_was_left_out():
    x = leaf([1, 4])
    y = x.sqrt()
    y.register_hook(lambda g: g + 1)
    y[1].backward()
    assert x.grad.tolist() == [0.5, 0.5]


def test_values_of_a_fully_masked_row():
    row = tl.full((2,), -INF)
    assert (row.softmax(0).tolist(), row.logsumexp(0).item()) == ([0, 0], -INF)
    assert tl.tensor([NAN, 0]).softmax(0).isnan().all()


def test_statistics_of_numbers_with_a_large_mean():
    assert tl.tensor([9999.0, 10001.0]).var(correction=0).item() == 1


def test_long_float32_sums_stay_accurate():
    column = tl.full((300_000, 2), 0.1)
    for total in column.sum() / 2, column.sum(0)[0], column.T.sum(1)[0], column.cumsum(0)[-1, 0]:
        assert total.item() == pytest.approx(30_000, rel=1e-5)


def test_derivatives_of_any_order():
    x = tl.tensor(0.5, dtype=tl.float64, requires_grad=True)
    sine, cube, found = x.sin(), x**3, []
    for _ in range(4):
        (sine,), (cube,) = (tl.autograd.grad(y, x, create_graph=True) for y in (sine, cube))
        found.append(cube.item())
    assert (sine.item(), found) == (pytest.approx(np.sin(0.5)), [0.75, 3, 6, 0])
