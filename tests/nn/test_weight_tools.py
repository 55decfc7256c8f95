"""`nn.init` and `nn.utils`."""

import math

import pytest

import tinygrad_lite as tl
from tinygrad_lite import nn
from tinygrad_lite.nn import init
from tinygrad_lite.nn.utils import clip_grad_norm_, clip_grad_value_, max_norm_


def with_grads(*grads):
    parameters = [nn.Parameter(tl.zeros(len(grad))) for grad in grads]
    for parameter, grad in zip(parameters, grads, strict=True):
        parameter.grad = tl.tensor(grad, dtype=tl.float32)
    return parameters


@pytest.mark.parametrize(
    ("fill", "variance"),
    [
        (init.xavier_uniform_, 2 / 1200),
        (lambda w: init.xavier_normal_(w, init.calculate_gain("tanh")), 25 / 9 * 2 / 1200),
        (init.kaiming_uniform_, 2 / 400),
        (lambda w: init.kaiming_normal_(w, 1, "fan_out"), 1 / 800),
        (lambda w: init.trunc_normal_(w, std=0.02), 0.02**2),
        (init.trunc_normal_, 0.7737),
    ],
)
def test_spread(fill, variance):
    weight = nn.Parameter(tl.empty(200, 100, 4))
    assert fill(weight) is weight and weight.is_leaf
    assert (weight**2).mean().item() == pytest.approx(variance, rel=0.02)


def test_truncation_far_in_a_tail():
    values = init.trunc_normal_(tl.empty(1000), a=10, b=11)
    assert values.min() >= 10 and values.mean().item() == pytest.approx(10.098, abs=0.02)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (4, 2, 2)])
def test_orthogonal(shape):
    w = init.orthogonal_(tl.empty(shape), gain=2).flatten(1)
    assert tl.allclose(w @ w.T if len(w) <= w.shape[1] else w.T @ w, 4 * tl.eye(min(w.shape)), atol=1e-5)


def test_init_writes_through_views():
    layer = nn.LSTM(1, 2)
    init.zeros_(layer.bias_ih_l0.data)
    init.ones_(layer.bias_ih_l0[2:4])
    assert layer.bias_ih_l0.tolist() == [0, 0, 1, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("size", [1, 1e30])
def test_clipping_by_norm(size):
    a, b = with_grads([3 * size], [0, 4 * size])
    norm = clip_grad_norm_([a, b, a, nn.Parameter(tl.ones(1))], 1)
    assert norm.dtype == tl.float32 and norm.item() == pytest.approx(5 * size)
    assert [*a.grad.tolist(), *b.grad.tolist()] == pytest.approx([0.6, 0, 0.8])
    before = b.grad.tolist()
    assert clip_grad_norm_([a, b], math.inf, "inf").item() == pytest.approx(0.8)
    assert b.grad.tolist() == before


def test_clipping_by_value():
    (a,) = with_grads([-math.inf, 0.5, 3])
    clip_grad_value_(a, 1)
    assert a.grad.tolist() == [-1, 0.5, 1]


@pytest.mark.parametrize("clip", [clip_grad_norm_, clip_grad_value_])
def test_refused_clipping_changes_nothing(clip):
    parameters = with_grads([5], [math.nan])
    with pytest.raises(RuntimeError, match="nan"):
        clip(parameters, 1)
    with pytest.raises(ValueError, match="-2"):
        clip(parameters[0], -2)
    with pytest.raises(ValueError, match="only once"):
        clip(iter([]), 1)
    assert parameters[0].grad.item() == 5


def test_max_norm_shortens_only_the_long_rows():
    layer = nn.Linear(2, 3)
    layer.load_state_dict({"weight": tl.tensor([[6, 8], [0.3, 0.4], [0, 0]]), "bias": tl.full((3,), 9.0)})
    max_norm_(layer.parameters(), 5)
    assert tl.equal(layer.weight, tl.tensor([[3, 4], [0.3, 0.4], [0, 0]])) and layer.bias.tolist() == [9] * 3
    with pytest.raises(ValueError, match="two or more dimensions"):
        max_norm_(layer.bias, 1)


def test_max_norm_of_filters():
    conv, transposed = nn.Conv2d(2, 3, 2), nn.ConvTranspose2d(2, 3, 2)
    max_norm_(conv, 0.01)
    max_norm_(transposed.weight, 0.01, dim=1)
    for filters in conv.weight, transposed.weight.transpose(0, 1):
        assert filters.flatten(1).norm(dim=1).tolist() == pytest.approx([0.01] * 3)


def test_parameters_as_a_vector():
    layer = nn.Linear(2, 2)
    nn.utils.vector_to_parameters(tl.arange(6.0), layer.parameters())
    assert layer.bias.tolist() == [4, 5]
    assert nn.utils.parameters_to_vector(layer.parameters()).tolist() == list(range(6))
