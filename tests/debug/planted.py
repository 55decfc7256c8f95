"""Four models that learn the bundled digits, the failures that can be planted in each, and the things done on purpose.

`test_planted.py` runs a part of the table, and `benchmarks/diagnosis.py` all of it.
"""

import functools
from contextlib import nullcontext
from dataclasses import dataclass

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import datasets, debug, nn, optim

WIDTH, BATCH = 32, 24


@functools.cache
def digits():
    """As 14 by 14 images."""
    data = datasets.sample_digits()
    return [(F.avg_pool2d(part.images.reshape(-1, 1, 28, 28), 2)[:, 0], part.labels) for part in data]


class Net(nn.Module):
    """A body of each kind, and the same head."""

    def __init__(self, plant):
        super().__init__()
        self.plant = plant
        self.build()
        depth = 12 if plant == "sigmoid stack" else 0
        self.stack = nn.Sequential(*[layer for _ in range(depth) for layer in (nn.Linear(WIDTH, WIDTH), nn.Sigmoid())])
        self.hidden, self.drop = nn.Linear(WIDTH, 64), nn.Dropout(0.1)
        self.out = nn.Linear(64, 1 if plant in ("column against row", "regression", "large targets") else 10)

    def forward(self, x):
        h = self.stack(self.body(x))
        h = self.hidden(h.detach() if self.plant == "detached body" else h)
        h = (h * 300).tanh() if self.plant == "large tanh inputs" else h.relu()
        logits = self.out(self.drop(h))
        if self.plant == "softmax over the batch":
            return logits.log_softmax(0)
        return logits.softmax(1) if self.plant == "softmax before the loss" else logits


class MLP(Net):
    def build(self):
        self.first, self.second = nn.Linear(196, 64), nn.Linear(64, WIDTH)

    def body(self, x):
        x = x.reshape(196, -1).T if self.plant == "reshape for transpose" else x.flatten(1)
        return self.second(self.first(x).relu()).relu()


class CNN(Net):
    def build(self):
        self.first, self.norm = nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8)
        self.second, self.third = nn.Conv2d(8, 8, 3), nn.Linear(128, WIDTH)

    def body(self, x):
        h = self.second(F.max_pool2d(self.norm(self.first(x[:, None])).relu(), 2)).relu()
        return self.third(h.reshape(128, -1).T if self.plant == "reshape for transpose" else h.flatten(1))


class RNN(Net):
    def build(self):
        exploding = self.plant == "large weights"
        self.first = nn.RNN(14, WIDTH, nonlinearity="relu") if exploding else nn.LSTM(14, WIDTH)

    def body(self, x):
        steps = x.reshape(14, -1, 14) if self.plant == "reshape for transpose" else x.transpose(0, 1)
        return self.first(steps)[0][-1]


class Transformer(Net):
    def build(self):
        self.first, self.places = nn.Linear(28, WIDTH), nn.Parameter(0.3 * tl.randn(7, 1, WIDTH))
        self.block = nn.TransformerEncoderLayer(WIDTH, 4, 64, dropout=0.05, norm_first=True)

    def body(self, x):
        h = self.first(x.reshape(-1, 7, 28))
        h = h.reshape(7, -1, WIDTH) if self.plant == "reshape for transpose" else h.transpose(0, 1)
        return self.block(h + self.places).mean(0)


MODELS = {"MLP": MLP, "CNN": CNN, "RNN": RNN, "transformer": Transformer}

# What is planted, the cause that must come first, and whether one pass can show it.
FAILURES = {
    "NaN in one batch": ("nan", False),
    "root of zero": ("nan", True),
    "large weights": ("exploding", True),
    "sigmoid stack": ("vanishing", True),
    "large tanh inputs": ("saturated", True),
    "negative biases": ("dead relu", True),
    "no zero_grad": ("stale gradient", False),
    "layer not in the optimizer": ("not trained", True),
    "detached body": ("not trained", True),
    "no step": ("not trained", False),
    "rate of 3": ("learning rate", False),
    "rate of 1e-8": ("learning rate", False),
    "softmax before the loss": ("double softmax", True),
    "column against row": ("broadcast", True),
    "reshape for transpose": ("mixed samples", True),
    "softmax over the batch": ("mixed samples", True),
    "no eval()": ("training mode", False),
    "48 samples": ("overfitting", False),
}
ON_PURPOSE = [
    "plain",
    "SGD",
    "frozen layer",
    "gradient accumulation",
    "pairwise distances",
    "Monte-Carlo dropout",
    "warm-up",
    "clipping",
    "regression",
    "large targets",
    "update by hand",
]


@dataclass
class Case:
    kind: str
    plant: str
    seed: int = 0

    def __post_init__(self):
        tl.manual_seed(self.seed)
        self.model = model = MODELS[self.kind](self.plant)
        with tl.no_grad():
            if self.plant == "large weights":
                for weight in [p for p in model.parameters() if p.ndim > 1]:
                    weight.normal_(0, 1 if self.kind == "RNN" else 8)
            if self.plant == "negative biases":
                model.hidden.bias[4:] = -10
        model.first.requires_grad_(self.plant != "frozen layer")
        left_out = set(model.hidden.parameters() if self.plant == "layer not in the optimizer" else ())
        parameters = [p for p in model.parameters() if p not in left_out]
        rate = {"rate of 3": 3, "rate of 1e-8": 1e-8, "48 samples": 1e-2}.get(self.plant, 3e-3)
        self.optimizer = optim.SGD(parameters, 0.05, 0.9) if self.plant == "SGD" else optim.Adam(parameters, rate)

    def loss(self, x, y):
        out = self.model(x)
        if self.plant == "column against row":
            return ((out - y.float()) ** 2).mean()
        if self.plant in ("regression", "large targets"):
            return ((out[:, 0] - y * (1e5 if self.plant == "large targets" else 1.0)) ** 2).mean()
        loss = F.nll_loss(out, y) if self.plant == "softmax over the batch" else F.cross_entropy(out, y)
        if self.plant == "root of zero":
            return loss + (out - out.detach()).square().sum().sqrt()
        if self.plant == "pairwise distances":
            squares, first = out.square().sum(1, keepdim=True), out[:, 0]
            distances = squares + squares[:, 0] - 2 * out @ out.T
            return loss + 1e-3 * (distances * (y[:, None] == y)).mean() + 1e-3 * (first[:, None] - first).abs().mean()
        return loss

    def step(self, x, y):
        if self.plant not in ("no zero_grad", "gradient accumulation"):
            self.optimizer.zero_grad()
        loss = self.loss(x, y)
        loss.backward()
        if self.plant == "clipping":
            nn.utils.clip_grad_norm_(self.model.parameters(), 0.5)
        if self.plant == "update by hand":
            with tl.no_grad():
                for parameter in self.model.parameters():
                    parameter -= 0.1 * parameter.grad
        elif self.plant not in ("no step", "gradient accumulation"):
            self.optimizer.step()
        return loss.detach()

    def validation_loss(self):
        x, y = (part[::40] for part in digits()[1])
        self.model.train(self.plant == "no eval()")
        sampling = self.plant == "Monte-Carlo dropout"
        with tl.no_grad(), nn.utils.mc_dropout(self.model) if sampling else nullcontext():
            loss = sum(self.loss(x, y) for _ in range(1 + 3 * sampling)) / (1 + 3 * sampling)
        self.model.train()
        return loss

    def batch(self):
        x, y = digits()[0]
        rows = tl.randint(48, (BATCH,)) * 20 if self.plant == "48 samples" else tl.randint(len(x), (BATCH,))
        return x[rows], y[rows]

    def check(self):
        x, y = self.batch()
        return debug.check(lambda: self.loss(x, y), model=self.model, optimizer=self.optimizer)

    def train(self, steps, compile=None, log=lambda **values: None):
        step = compile(self.step) if compile else self.step
        for number in range(1, (max(steps, 150) if self.plant == "48 samples" else steps) + 1):
            x, y = self.batch()
            if self.plant == "NaN in one batch" and number == 17:
                x[3, 5, 5] = tl.nan
            if self.plant == "warm-up":
                self.optimizer.param_groups[0]["lr"] = 3e-3 * min(number / 100, 1) ** 2
            loss = step(x, y)
            if self.plant == "gradient accumulation" and number % 4 == 0:
                self.optimizer.step()
                self.optimizer.zero_grad()
            if number % 10 == 0:
                log(train_loss=loss, val_loss=self.validation_loss())

    def watch(self, steps, compile=None):
        with debug.watch(self.model, self.optimizer) as run:
            self.train(steps, compile, run.log)
        return run


def interpreted(function):
    """Recorded and replayed, without the wait for machine code."""
    from tinygrad_lite.compiler import Compiled

    return Compiled(function, native=False)
