"""Every layer and loss replays inside a whole training step, and gives what it gives eagerly."""

import copy
import math

import pytest

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn, optim
from tinygrad_lite.compiler import Compiled


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = [nn.Embedding(5, 4, padding_idx=0), nn.Transformer(4, 2, 1, 1, 6, batch_first=True)]

    def forward(self, x):
        tokens = x.argmax(-1)
        x = F.dropout(self.body[0](tokens), 0.2)
        return self.body[1](x, x, src_key_padding_mask=tokens == 0, tgt_is_causal=True)


class Recurring(nn.Module):
    def __init__(self, kind, **options):
        super().__init__()
        self.layer = kind(4, 4, **options)

    def forward(self, x):
        return self.layer(x)[0]


def after_linear(*layers):
    return nn.Sequential(nn.Linear(4, 4), *layers)


def images(*layers):
    return nn.Sequential(nn.Unflatten(1, (1, 3)), nn.Conv2d(1, 2, 3, padding="same", padding_mode="reflect"), *layers)


ACTIVATIONS = "ReLU ReLU6 LeakyReLU PReLU ELU CELU SELU GELU SiLU Mish Softplus Hardswish Tanh LogSigmoid GLU"
MODELS = {
    "activations": lambda: after_linear(*[getattr(nn, name)() for name in ACTIVATIONS.split()], nn.Softmax(-1)),
    "dropout": lambda: after_linear(*[nn.Dropout(0.2, mask=mask) for mask in ("bernoulli", "exact", "gaussian")]),
    "classic dropout": lambda: after_linear(nn.Dropout(scale="eval"), nn.Dropout1d(0.2)),
    "norms": lambda: after_linear(nn.BatchNorm1d(3, momentum=None), nn.LayerNorm(4), nn.RMSNorm(4), nn.GroupNorm(1, 3)),
    "max pooling": lambda: images(nn.BatchNorm2d(2), nn.MaxPool2d(2, 1, 1), nn.AdaptiveMaxPool2d(3), nn.Dropout2d(0.2)),
    "averaging": lambda: images(
        nn.ConvTranspose2d(2, 2, 3, 2, 1), nn.AvgPool2d(2, ceil_mode=True), nn.AdaptiveAvgPool2d(2)
    ),
    "resizing": lambda: images(nn.Upsample(scale_factor=2), nn.Upsample(5), nn.Upsample(4, mode="bilinear")),
    "attention": Attending,
    "rnn": lambda: Recurring(nn.RNN, batch_first=True),
    "gru": lambda: Recurring(nn.GRU, bidirectional=True),
    "lstm": lambda: Recurring(nn.LSTM, num_layers=2, dropout=0.2),
    "cell": lambda: nn.Sequential(nn.Flatten(0, 1), nn.GRUCell(4, 4)),
}
LOSSES = [
    (nn.CrossEntropyLoss(), lambda x: x.argmax(1)),
    (nn.CrossEntropyLoss(tl.arange(4.0), ignore_index=1, label_smoothing=0.1), lambda x: x.argmax(1)),
    (nn.NLLLoss(), lambda x: x.argmax(1)),
    *[(kind(), tl.sigmoid) for kind in (nn.CrossEntropyLoss, nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.SmoothL1Loss)],
    *[(kind(), tl.sigmoid) for kind in (nn.BCELoss, nn.BCEWithLogitsLoss, nn.KLDivLoss)],
]


def training_step(model, loss_of):
    opt = optim.SGD(model.parameters(), lr=0.05)

    def step(x):
        model.zero_grad()
        loss = loss_of(model(x), x)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        nn.utils.clip_grad_value_(model.parameters(), 0.1)
        opt.step()
        nn.utils.max_norm_(model.parameters(), 0.8)
        return loss

    return step


def check_replay(model, loss_of, shape):
    twin = copy.deepcopy(model.double())
    eager, fast = training_step(model, loss_of), Compiled(training_step(twin, loss_of), fullgraph=True, native=False)
    for number, x in enumerate(tl.randn(7, *shape, dtype=tl.float64).unbind()):
        if number == 6:
            assert fast.replays
            model.eval(), twin.eval()
        losses = []
        for step in eager, fast:
            tl.manual_seed(number)
            losses.append(step(x.clone()).item())
        assert losses[0] == pytest.approx(losses[1], rel=1e-9)
    for ours, theirs in zip(model.state_dict().values(), twin.state_dict().values(), strict=True):
        assert tl.allclose(ours, theirs, 1e-9, 1e-9)


@pytest.mark.parametrize("name", MODELS)
def test_layers(name):
    check_replay(MODELS[name](), lambda out, x: out.sin().mean(), (2, 3, 4))


@pytest.mark.parametrize(("loss", "target_of"), LOSSES, ids=lambda x: type(x).__name__)
def test_losses(loss, target_of):
    check_replay(after_linear(nn.Sigmoid()), lambda out, x: loss(out, target_of(x)), (5, 4))


def clipped(x):
    x = x.detach().requires_grad_()
    (x * x).sum().backward()
    return nn.utils.clip_grad_norm_(x, 1.0)


@pytest.mark.parametrize(
    ("function", "good", "bad", "error"),
    [
        (lambda y: F.cross_entropy(tl.ones(1, 3), y), 2, 3, "label 3 is out of bounds"),
        (lambda y: F.embedding(y, tl.ones(3, 2)), 2, -1, "index -1 is out of range"),
        (lambda p: F.binary_cross_entropy(p, tl.ones(1)), 0.5, 1.5, "between 0 and 1"),
        (clipped, 1.0, math.nan, "cannot be clipped"),
    ],
)
def test_checks_on_values_survive_replay(function, good, bad, error):
    fast = Compiled(function, fullgraph=True, native=False)
    for _ in range(5):
        fast(tl.tensor([good]))
    assert fast.replays
    with pytest.raises(RuntimeError, match=error):
        fast(tl.tensor([bad]))


def test_an_exact_mask_follows_a_changing_rate():
    layer = nn.Dropout(mask="exact")
    fast = Compiled(layer, fullgraph=True, native=False)
    for p in [0.3] * 5 + [0.5] * 5 + [0.1, 0.2, 0.0, 1.0]:
        layer.p = p
        assert (fast(tl.ones(10)) == 0).sum() == round(10 * p)
    assert fast.replays


SETTINGS = [
    (nn.LeakyReLU, "negative_slope", 0.5),
    (nn.ELU, "alpha", 2.0),
    (nn.CELU, "alpha", 2.0),
    (nn.Hardtanh, "min_val", -0.5),
    (nn.Hardtanh, "max_val", 0.5),
    (lambda: nn.Threshold(0, 1), "threshold", 1),
    (lambda: nn.Threshold(0, 1), "value", 2),
    (nn.Softplus, "beta", 2.0),
    (nn.Softplus, "threshold", 0.5),
    (nn.GELU, "approximate", "tanh"),
    (lambda: nn.Softmax(1), "dim", 2),
    (nn.GLU, "dim", 1),
    (lambda: nn.MaxPool2d(2), "stride", 1),
    (lambda: nn.ConstantPad2d(1, 2.0), "value", 3.0),
    (lambda: nn.Upsample(scale_factor=2), "mode", "bilinear"),
]


@pytest.mark.parametrize(("make", "name", "value"), SETTINGS)
def test_a_changed_setting_is_noticed(make, name, value):
    layer, x = make(), tl.linspace(-3, 3, 32).reshape(1, 2, 4, 4)
    compiled = Compiled(lambda x: layer(x) * 2, fullgraph=True, native=False)
    before = [compiled(x) for _ in range(4)][-1]
    assert compiled.replays
    setattr(layer, name, value)
    assert tl.equal(compiled(x), layer(x) * 2) and not tl.equal(compiled(x), before)
