"""The transforms of `func`, alone and inside each other. The op table checks them on every op."""

import numpy as np
import pytest
from table.checks import close

import tinygrad_lite as tl
from tinygrad_lite.func import functional_call, grad, grad_and_value, hessian, jacfwd, jacrev, jvp, vjp, vmap

ONE = tl.tensor(1.0)


def forward_derivative(f):
    return lambda x: jvp(f, (x,), (tl.ones_like(x),))[1]


@pytest.mark.parametrize("outer", [grad, forward_derivative])
@pytest.mark.parametrize("inner", [grad, forward_derivative])
def test_nested_derivatives_do_not_confuse_their_variables(outer, inner):
    assert outer(lambda x: x * inner(lambda y: x + y)(x))(ONE).item() == 1
    assert outer(lambda x: x * inner(lambda y: x * y)(ONE))(ONE * 3).item() == 6
    with tl.no_grad():
        assert outer(inner(outer(lambda x: x**4)))(ONE).item() == 24


def test_grad_of_trees_with_argnums_and_aux():
    def f(scale, params, bias):
        return scale * (params["w"] * params["v"][0]).sum() + bias, "note"

    params = {"w": tl.tensor([1.0, 2.0]), "v": (tl.tensor(3.0),), "unused": ONE}
    (of_params, of_bias), (value, note) = grad_and_value(f, (1, 2), has_aux=True)(2, params, ONE)
    assert (of_params["w"].tolist(), of_params["v"][0].item(), of_params["unused"].item()) == ([6, 6], 6, 0)
    assert (of_bias.item(), value.item(), note, value.requires_grad) == (1, 19, "note", False)


def test_one_tensor_as_two_arguments():
    assert [g.item() for g in grad(lambda a, b: a * b**2, (0, 1))(ONE, ONE)] == [1, 2]


def test_a_transform_inside_a_graph_is_differentiated_through():
    w = tl.tensor(3.0, requires_grad=True)
    (grad(lambda x: w * x**2)(w) + vmap(lambda x: w * x)(tl.ones(2)).sum()).backward()
    assert w.grad.item() == 4 * 3 + 2


def test_vjp_can_be_used_again():
    out, pull_back = vjp(lambda x: {"square": x * x}, tl.tensor([1.0, 2.0]))
    assert out["square"].tolist() == [1, 4]
    assert [pull_back({"square": tl.full((2,), n)})[0].tolist() for n in (1.0, 2.0)] == [[2, 4], [4, 8]]


@pytest.mark.parametrize("jacobian", [jacrev, jacfwd])
def test_jacobians(jacobian):
    a, x = tl.randn(2, 3), tl.randn(3)
    (of_a, of_x), (_, of_total) = jacobian(lambda a, x: (a @ x, x.sum()), (0, 1))(a, x)
    close(of_a, tl.eye(2)[:, :, None] * x, 1e-6)
    close(of_x, a, 1e-6)
    close(of_total, np.ones(3))
    close(vmap(jacobian(tl.sin))(a), tl.diag_embed(a.cos()), 1e-6)


def test_hessians():
    a, x = tl.randn(3, 3), tl.randn(3)
    for found in hessian(lambda x: x @ a @ x)(x), tl.autograd.functional.hessian(lambda x: x @ a @ x, x):
        close(found, a + a.T, 1e-6)
    close(tl.autograd.functional.jacobian(lambda a, x: a @ x, (a, x))[1], a, 1e-6)


def test_vmap_runs_the_function_once_and_nests():
    calls, a, b = [], tl.randn(4, 3), tl.randn(3, 5)

    def dot(u, v):
        calls.append((u.shape, v.shape))
        return u @ v

    close(vmap(vmap(dot, (None, 1)), (0, None), out_dims=1)(a, b), (a @ b).T, 1e-6)
    assert calls == [((3,), (3,))]


def test_vmap_with_indices_that_differ_between_examples():
    table, index = tl.arange(6.0).view(3, 2), tl.tensor([2, 0, 2])
    assert vmap(lambda i: table[i].view(1, 2)[0] + table.T[0, i])(index).tolist() == [[8, 9], [0, 1], [8, 9]]
    assert vmap(grad(lambda t, i: t[i].sum()), (None, 0))(table, index)[:, :, 0].tolist() == tl.eye(3)[index].tolist()
    hot = vmap(lambda i: tl.zeros(3).scatter_(0, i[None], 1.0))(index)
    assert hot.tolist() == tl.eye(3)[index].tolist()


def test_vmap_of_constants_and_of_an_empty_batch():
    assert vmap(lambda x: ONE)(tl.zeros(2)).tolist() == [1, 1]
    assert vmap(grad(lambda x: x.exp().sum()))(tl.zeros(0, 3)).shape == (0, 3)


@pytest.mark.parametrize("draw", [lambda: tl.rand(4), lambda: tl.randn(4), lambda: tl.randperm(9)])
def test_vmap_and_random_numbers(draw):
    different, same = (vmap(lambda x: draw(), randomness=how)(tl.zeros(2)) for how in ("different", "same"))
    assert tl.equal(*same) and not tl.equal(*different)
    with pytest.raises(RuntimeError, match="randomness="):
        vmap(lambda x: draw())(tl.zeros(2))


def test_per_sample_gradients_of_a_model():
    model = tl.nn.Sequential(tl.nn.Linear(3, 4), tl.nn.Tanh(), tl.nn.Linear(4, 2))
    xs, ys, params = tl.randn(5, 3), tl.randint(2, (5,)), dict(model.named_parameters())

    def loss(params, x, y):
        return tl.nn.functional.cross_entropy(functional_call(model, params, x[None]), y[None])

    found = vmap(grad(loss), (None, 0, 0))(params, xs, ys)
    for i in range(5):
        for name, expected in zip(params, tl.autograd.grad(loss(params, xs[i], ys[i]), params.values()), strict=True):
            close(found[name][i], expected, 1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: vmap(lambda r: r * r.sum().item())(x), "differs between examples"),
        (lambda x: vmap(lambda r: r if r.sum() > 0 else -r)(x), "branch"),
        (lambda x: vmap(lambda r: r[r > 0])(x), "shape of nonzero"),
        (lambda x: vmap(lambda r: x[0].add_(r))(x), "cannot write a value for each example"),
        (lambda x: vmap(lambda r: (r * 2).data.add_(1))(x.requires_grad_()), "cut the batch from its graph"),
        (lambda x: vmap(tl.add)(x, x.T), r"one batch size.*\[2, 3\]"),
        (lambda x: vmap(tl.add)(x, 2), "None in in_dims"),
        (lambda x: grad(tl.sin)(x), r"one number, not shape \(2, 3\)"),
        (lambda x: grad(tl.sum)(x.long()), "only float tensors"),
        (lambda x: grad(tl.sum, 1)(x), "argnums"),
        (lambda x: jvp(tl.sin, x, x), "tuples"),
        (lambda x: jvp(tl.sin, (x,), (x[0],)), "does not fit its primal"),
    ],
)
def test_what_a_transform_cannot_do_is_an_error(call, message):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        call(tl.ones(2, 3))
