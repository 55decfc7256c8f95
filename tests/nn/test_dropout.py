"""Dropout: the masks, the scalings and the gradients."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn, optim

ZEROING = ["bernoulli", "exact"]
rates = st.floats(0.05, 0.95)


@given(rates)
def test_share_dropped(p):
    dropped = F.dropout(tl.ones(200, 500), p).numpy() == 0
    assert abs(dropped.mean() - p) < 5 * np.sqrt(p * (1 - p) / dropped.size)


@pytest.mark.parametrize("mask", ZEROING)
def test_every_unit_and_sample_is_treated_alike(mask):
    dropped = F.dropout(tl.ones(4000, 10), 0.3, mask=mask).numpy() == 0
    assert np.abs(dropped.mean(0) - 0.3).max() < 5 * np.sqrt(0.21 / 4000)
    assert abs(np.corrcoef(dropped[:-1].ravel(), dropped[1:].ravel())[0, 1]) < 5 / np.sqrt(dropped.size)
    pairs = np.corrcoef(dropped.T)[np.triu_indices(10, 1)]
    assert np.abs(pairs - (-1 / 9 if mask == "exact" else 0)).max() < 5 / np.sqrt(4000)


@pytest.mark.parametrize(
    ("mask", "scale"), [*[(mask, scale) for mask in ZEROING for scale in ("train", "eval")], ("gaussian", "train")]
)
@given(p=rates)
def test_mean_in_training_is_the_value_in_evaluation(mask, scale, p):
    layer, x = nn.Dropout(p, mask=mask, scale=scale), tl.full((4000, 13), 2.0)
    trained, evaluated = layer(x).numpy().astype(float), layer.eval()(x).numpy()
    assert np.ptp(evaluated) == 0
    assert abs(trained.mean() - evaluated[0, 0]) < 5 * trained.std() / np.sqrt(trained.size)
    assert (evaluated[0, 0] == 2) == (scale == "train")


@given(p=st.floats(0, 1), shape=st.lists(st.integers(1, 9), min_size=1, max_size=3), data=st.data())
def test_exact_counts_and_scale(p, shape, data):
    dim = data.draw(st.integers(-len(shape), len(shape) - 1))
    units, out = shape[dim], F.dropout(tl.ones(shape), p, mask="exact", dim=dim).numpy()
    lost = round(p * units)
    assert ((out == 0).sum(dim) == lost).all()
    assert np.allclose(out.sum(dim), units if lost < units else 0)


def test_gaussian_mask_has_the_variance_of_the_bernoulli_one():
    noise = F.dropout(tl.ones(100_000), 0.2, mask="gaussian").numpy()
    assert (noise.mean(), noise.var()) == pytest.approx((1, 0.25), abs=0.01)


def test_classic_scaling_uses_a_plain_mask():
    assert set(F.dropout(tl.ones(100), 0.3, scale="eval").tolist()) == {0, 1}
    assert F.dropout(tl.ones(4), 0.3, False, mask="exact", scale="eval").tolist() == [0.75] * 4


@pytest.mark.parametrize("mask", [*ZEROING, "gaussian"])
@pytest.mark.parametrize("dtype", [tl.float16, tl.float32, tl.float64])
def test_gradient_is_the_mask(mask, dtype):
    x = tl.ones(20, 30, dtype=dtype, requires_grad=True)
    out = F.dropout(x, 0.4, mask=mask)
    node = out.grad_fn
    assert (node.op.name, node.parents, node.notes.labels) == ("mul", (x._node, None), {1: "dropout mask"})
    out.sum().backward()
    assert out.dtype == x.grad.dtype == dtype
    assert tl.equal(x.grad, out)
    assert mask == "gaussian" or 0.3 < (x.grad == 0).float().mean() < 0.5


@pytest.mark.parametrize("mask", ZEROING)
def test_sgd_leaves_a_unit_alone_that_every_sample_dropped(mask):
    first, drop, last = nn.Linear(5, 40), nn.Dropout(0.7, mask=mask), nn.Linear(40, 3)
    model, seen = nn.Sequential(first, nn.Sigmoid(), drop, last), []
    drop.register_forward_hook(lambda module, args, out: seen.append(out))
    before, opt = model.state_dict(), optim.SGD(model.parameters(), lr=1.0)
    F.cross_entropy(model(tl.randn(3, 5)), tl.tensor([0, 1, 2])).backward()
    opt.step()
    idle = (seen[0] == 0).all(0)
    assert 0 < idle.sum() < 40
    assert tl.equal((first.weight == before["0.weight"]).all(1), idle)
    assert tl.equal(first.bias == before["0.bias"], idle)
    assert tl.equal((last.weight == before["3.weight"]).all(0), idle)


@pytest.mark.parametrize("mask", ZEROING)
def test_the_ends(mask):
    x = tl.ones(3, 4, requires_grad=True)
    state = tl.get_rng_state()
    assert F.dropout(x, 0, mask=mask) is x
    assert tl.equal(state, tl.get_rng_state())
    out = F.dropout(x, 1, mask=mask)
    out.sum().backward()
    assert not out.any() and not x.grad.any()
    assert F.dropout(tl.ones(3, 0), mask=mask).shape == (3, 0)
    assert F.dropout(tl.tensor(1.0), 0.9, mask=mask).shape == ()


@pytest.mark.parametrize(
    "options",
    [
        *[{"p": p} for p in (1.5, -0.1, float("nan"))],
        {"mask": "normal"},
        {"scale": "test"},
        {"mask": "gaussian", "scale": "eval"},
        {"mask": "gaussian", "p": 1},
    ],
)
def test_bad_options(options):
    with pytest.raises(ValueError, match="dropout"):
        nn.Dropout(**options)
    with pytest.raises(ValueError, match="dropout"):
        F.dropout(tl.ones(2), training=False, **options)


def test_a_refused_call_draws_nothing():
    state = tl.get_rng_state()
    with pytest.raises(IndexError, match="dim 2"):
        F.dropout(tl.ones(2, 2), mask="exact", dim=2)
    with pytest.raises(TypeError, match="float"):
        F.dropout(tl.arange(3))
    assert tl.equal(state, tl.get_rng_state())


class Functional(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.options = options

    def forward(self, x):
        return F.dropout(x, 0.5, **self.options)


def test_the_function_follows_the_running_module():
    x, inner = tl.ones(64), Functional()
    assert not inner(x).all() and not F.dropout(x).all()
    assert inner.eval()(x) is x and inner.forward(x) is x
    assert not F.dropout(x).all()
    assert not Functional(training=True).eval()(x).all()
    outer = nn.Sequential(inner).eval()
    inner.train()
    assert not outer(x).all()


def test_an_error_in_forward_leaves_the_module():
    with pytest.raises(ValueError, match="mask"):
        Functional(mask="other").eval()(tl.ones(2))
    assert not F.dropout(tl.ones(64)).all()


def test_masks_are_new_each_time_and_repeat_with_the_seed():
    runs = []
    for _ in range(2):
        tl.manual_seed(3)
        runs.append([F.dropout(tl.ones(64)).tolist() for _ in range(2)])
    assert runs[0] == runs[1] and runs[0][0] != runs[0][1]


@pytest.mark.parametrize(("kind", "shape"), [(nn.Dropout1d, (6, 10, 4)), (nn.Dropout2d, (6, 10, 3, 4))])
def test_channels_go_whole(kind, shape):
    out = kind(0.3, mask="exact")(tl.ones(shape)).flatten(2)
    assert (out == out[..., :1]).all()
    assert (out[..., 0] == 0).sum(1).tolist() == [3] * 6


@pytest.mark.parametrize(
    ("layer", "masks"),
    [(lambda: nn.LSTM(4, 4, 3, dropout=0.5), 2), (lambda: nn.TransformerEncoderLayer(4, 2, 8, 0.5), 4)],
)
def test_dropout_inside_layers_is_the_same_multiply(layer, masks):
    from tinygrad_lite.engine.graph import ancestors

    def count(out):
        nodes = ancestors((out[0] if isinstance(out, tuple) else out).grad_fn)
        return sum(node.op.name == "mul" and bool(node.notes and node.notes.labels) for node in nodes)

    assert count(layer()(tl.ones(3, 2, 4))) == masks
    assert count(layer().eval()(tl.ones(3, 2, 4))) == 0


@pytest.mark.parametrize("kind", [nn.Dropout, nn.Dropout1d, nn.Dropout2d])
def test_in_place_layers_write_to_their_input(kind):
    x = tl.ones(4, 8, 2)
    assert kind(0.5, inplace=True)(x) is x
    assert set(x.flatten().tolist()) == {0, 2}


class Encoder(nn.Module):
    def __init__(self, explicit):
        super().__init__()
        self.explicit = explicit

    def encode(self, x):
        return F.dropout(x, 0.5, self.training if self.explicit else None)

    def forward(self, x):
        return self.encode(x)


class Wrapped(nn.Module):
    def __init__(self, layer, copies=1):
        super().__init__()
        self.layer, self.copies = layer, copies

    def forward(self, x):
        return self.layer(*[x] * self.copies)[0]


class ByRate(nn.Module):
    def forward(self, x):
        return F.scaled_dot_product_attention(x, x, x, dropout_p=0.5 if self.training else 0)


class ByNamedRate(nn.Module):
    def forward(self, x):
        attention_dropout = 0.0 if not self.training else 0.5
        return F.scaled_dot_product_attention(x, x, x, None, attention_dropout)


class ByBranch(nn.Module):
    def forward(self, x):
        if self.training:
            x = F.dropout(x)
        return x


class ByHelper(nn.Module):
    def drop_path(self, x, training):
        return x * (tl.rand_like(x) > 0.5) if training else x

    def forward(self, x):
        return self.drop_path(x, self.training)


class LockedDropout(nn.Module):
    def forward(self, x):
        if not self.training:
            return x
        return x * (tl.rand_like(x) > 0.5)


class StochasticDepth(nn.Module):
    def forward(self, x):
        return x * (tl.rand_like(x) > 0.5) if self.training else x


def test_mc_dropout_leaves_other_tests_of_the_mode_alone():
    class DropoutVAE(nn.Module):
        def __init__(self):
            super().__init__()
            self.dropout, self.mean, self.var = nn.Dropout(0), tl.zeros(4), tl.ones(4)

        def forward(self, x):
            x = self.dropout(F.batch_norm(x, self.mean, self.var, training=self.training))
            noise = 1.0 if self.training else 0
            if self.training:
                x = self.dropout(x)
                x = x + tl.randn_like(x)
            return x + noise

    model, x = DropoutVAE().eval(), tl.randn(8, 4)
    expected = model(x)
    with nn.utils.mc_dropout(model):
        assert tl.equal(model(x), expected)
        assert not model.training and model.train().training
    assert model.training and not model.mean.any()


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        *[ByRate, ByNamedRate, ByBranch, ByHelper, LockedDropout, StochasticDepth],
        nn.Dropout,
        nn.Dropout2d,
        lambda: Encoder(explicit=True),
        lambda: Encoder(explicit=False),
        lambda: Wrapped(nn.LSTM(4, 4, 2, dropout=0.5)),
        lambda: Wrapped(nn.GRU(4, 4, 2, dropout=0.5)),
        lambda: Wrapped(nn.MultiheadAttention(4, 2, dropout=0.5), copies=3),
        lambda: nn.TransformerEncoderLayer(4, 2, 8),
    ],
)
def test_mc_dropout_reaches_every_kind_and_nothing_else(make, compiled):
    from tinygrad_lite.compiler import Compiled

    x, norm = tl.randn(3, 8, 4), nn.BatchNorm1d(8)
    model, other = nn.Sequential(norm, make()).eval(), make().eval()
    run = Compiled(model, fullgraph=True, native=False) if compiled else model

    def samples(model):
        with tl.no_grad():
            return len({str(model(x).round(decimals=3).tolist()) for _ in range(5)})

    for _ in range(2):
        assert samples(run) == 1
        with nn.utils.mc_dropout(model):
            model.eval()
            assert (samples(run), samples(other)) == (5, 1)
    assert (norm.num_batches_tracked, any(module.training for module in model.modules())) == (0, False)
    assert not compiled or run.replays >= 12


def test_mc_dropout_covers_other_methods_nests_and_ends_on_an_error():
    model, x = Encoder(explicit=True).eval(), tl.ones(100)
    with pytest.raises(ZeroDivisionError), nn.utils.mc_dropout(model):
        with nn.utils.mc_dropout(model):
            assert tl.equal(F.dropout(x, training=False), x)
        assert not tl.equal(model.encode(x), x)
        raise ZeroDivisionError
    assert tl.equal(model.encode(x), x)
