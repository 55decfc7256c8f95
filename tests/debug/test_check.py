"""`check` tells mistakes from the programs that only look like them."""

import pytest

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import debug, nn


class Around(nn.Module):
    """Two layers, with any function between them."""

    def __init__(self, between, width=16):
        super().__init__()
        self.first, self.between, self.last = nn.Linear(8, 16), between, nn.Linear(width, 4)

    def forward(self, x):
        return self.last(self.between(self.first(x)))


def causes(model, *shape, loss=lambda out: out.square().mean()):
    x = tl.randn(*shape)
    return [report.cause for report in debug.check(lambda: loss(model(x)), model=model)]


@pytest.mark.parametrize(
    "between",
    [
        lambda h: h.softmax(0),
        lambda h: h - h.mean(0),
        lambda h: h.cumsum(0),
        lambda h: F.normalize(h, dim=0),
        lambda h: h.T.reshape(h.shape),
        lambda h: F.batch_norm(h, None, None, training=True).view(16, -1).T,
    ],
)
def test_mixed_samples(between):
    assert causes(Around(between), 24, 8) == ["mixed samples"]


@pytest.mark.parametrize(
    "between",
    [
        nn.BatchNorm1d(16),
        lambda h: F.batch_norm(h, None, None, training=True),
        lambda h: (h - h.mean(0)) / h.std(0),
        lambda h: 2 * (h - h.mean(0, keepdim=True)) * (h.var(0) + 1e-5).rsqrt(),
        lambda h: h / h.abs().max(),
        lambda h: tl.ones(24, 24).tril() @ h / 24,  # a graph's edges
        lambda h: (h @ h.T / 16).softmax(1) @ h,  # a lone sequence
        lambda h: h[tl.randperm(24)] + h,  # mixup
        lambda h: h.view(24, 4, 4).transpose(1, 2).reshape(24, 16),
    ],
)
def test_mixing_on_purpose(between):
    assert causes(Around(between), 24, 8) == []


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
@pytest.mark.parametrize("length", [5, 12])
def test_a_forgotten_batch_first(kind, length):
    for batch_first in (False, True):
        layer = kind(16, 16, batch_first=batch_first)
        model = Around(lambda h, layer=layer: layer(h)[0][:, -1])
        assert causes(model, 12, length, 8) == ([] if batch_first else ["mixed samples"])


def test_a_softmax_over_the_batch_after_the_model():
    assert causes(Around(F.relu), 24, 8, loss=lambda z: F.nll_loss(z.log_softmax(0), Y.long())) == ["mixed samples"]
    assert causes(nn.Linear(8, 1), 24, 8, loss=lambda z: -z.log_softmax(0)[0].sum()) == []  # a ranking
    x, w = tl.randn(8, 24), tl.randn(4, 8, requires_grad=True)  # the samples are columns
    assert debug.check(lambda: -(w @ x).log_softmax(0)[0].mean()) == []


def test_time_first_and_a_lone_sequence_are_fine():
    layer = nn.GRU(16, 16)
    model = Around(lambda h: layer(h)[0])
    assert causes(model, 5, 12, 8) == causes(model, 5, 1, 8) == causes(model, 5, 8) == []


Y = tl.arange(24.0) % 2


@pytest.mark.parametrize(
    ("loss", "wrong"),
    [
        (lambda p: (p - Y).square().mean().sqrt(), True),
        (lambda p: (p.squeeze(1) - Y.unsqueeze(1)).abs().sum(), True),
        (lambda p: -(Y * p.sigmoid().log() + (1 - Y) * (1 - p.sigmoid()).log()).mean(), True),
        (lambda p: (p.squeeze(1)[:, None] - Y).abs().mean(), False),
        (lambda p: (p - Y).abs().min(1).values.mean(), False),
        (lambda p: (p**2 + Y**2 - 2 * p @ Y[None]).mean(), False),
        (lambda p: F.softplus((p - p.squeeze(1)) * (Y[:, None] - Y)).mean(), False),
    ],
)
def test_broadcast(loss, wrong):
    assert causes(nn.Linear(8, 1), 24, 8, loss=loss) == ["broadcast"] * wrong


@pytest.mark.parametrize(
    ("loss", "wrong"),
    [
        (lambda z: F.cross_entropy(F.dropout(z.softmax(1), 0.1), Y.long(), label_smoothing=0.1), True),
        (lambda z: F.nll_loss(z.softmax(1).log_softmax(1), Y.long()), True),
        (lambda z: F.binary_cross_entropy_with_logits(z.sigmoid()[:, 0], Y), True),
        (lambda z: F.binary_cross_entropy(z.sigmoid()[:, 0], Y), False),
        (lambda z: F.cross_entropy(z.log_softmax(1), Y.long()), False),
        (lambda z: F.cross_entropy(z, (2 * z).softmax(1)), False),
    ],
)
def test_double_softmax(loss, wrong):
    assert causes(nn.Linear(8, 4), 24, 8, loss=loss) == ["double softmax"] * wrong


@pytest.mark.parametrize("activation", [F.leaky_relu, F.elu, F.gelu, F.silu, F.mish])
def test_an_activation_that_keeps_a_slope_is_neither_dead_nor_saturated(activation):
    model = Around(activation)
    model.first.bias.data[:] = -6 if activation in (F.leaky_relu, F.elu) else 6
    assert causes(model, 24, 8) == []


def test_a_hinge_that_is_satisfied_is_no_dead_relu():
    assert causes(nn.Linear(8, 4), 24, 8, loss=lambda z: (z - 100).relu().mean() + z.square().mean()) == []


@pytest.mark.parametrize(("dead", "found"), [(6, []), (15, ["dead relu"])])
def test_dead_channels(dead, found):
    model = nn.Sequential(nn.Conv1d(2, 16, 3), nn.ReLU(), nn.Conv1d(16, 2, 3))
    model[0].bias.data[:dead] = -20
    assert causes(model, 4, 2, 18) == found


def test_inside_recurrent_and_attention_layers():
    def recurrent(length, change=lambda layer: None, **settings):
        layer = nn.RNN(8, 32, batch_first=True, **settings)
        with tl.no_grad():
            change(layer)
        return causes(layer, 16, length, 8, loss=lambda out: out[0][:, -1].square().mean())[:1]

    assert recurrent(20) == []
    assert recurrent(100) == ["vanishing"]
    assert recurrent(60, lambda layer: layer.weight_hh_l0.normal_(0, 1)) == ["exploding"]
    assert recurrent(20, lambda layer: layer.weight_ih_l0.mul_(100)) == ["saturated"]
    assert recurrent(20, lambda layer: layer.bias_ih_l0[2:].fill_(-20), nonlinearity="relu") == ["dead relu"]
    block = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    block.self_attn.in_proj_weight.data.mul_(30)
    assert causes(block, 4, 6, 16, loss=lambda out: out[..., 0].mean())[0] == "saturated"


def test_it_finds_the_model_itself_and_changes_nothing():
    model, x = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Dropout(), nn.Linear(64, 2)), tl.randn(32, 8)
    model[0].bias.data[4:] = -20
    state = tl.get_rng_state()
    (report,) = debug.check(lambda: model(x).square().mean())
    assert (report.cause, report.layer) == ("dead relu", "model.0") and report.summary.startswith("60 of the 64")
    assert tl.equal(state, tl.get_rng_state()) and all(p.grad is None for p in model.parameters())


def test_plain_tensors_need_no_module():
    x, w, v = tl.randn(32, 8), (30 * tl.randn(8, 16)).requires_grad_(), tl.randn(16, 1, requires_grad=True)
    (report,) = debug.check(lambda: ((x @ w).tanh() @ v).square().mean())
    assert (report.cause, report.layer) == ("saturated", "w")


def test_bad_arguments():
    model = nn.Linear(2, 1)
    with pytest.raises(TypeError, match="lambda"):
        debug.check(model)
    with pytest.raises(TypeError, match="optimizer"):
        debug.check(lambda: model.weight.sum(), optimizer=model)
    with pytest.raises(TypeError, match="nn.Module"):
        debug.watch(model.parameters())
