"""Hits and false alarms of `debug.watch` on short programs in many styles: python benchmarks/everyday.py [WORD ...]

Each program trains as someone might write it, with modules or bare tensors, an optimizer or SGD by hand. It runs inside
`debug.watch()`, which is told of no model, once eagerly and once with its step compiled.
"""

import copy
import sys
from collections import Counter

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import debug, nn, optim

CASES = {}


def case(cause=None):
    def register(program):
        CASES[program.__name__] = (cause, program)
        return program

    return register


def classes(n=512, d=12, k=4):
    x = tl.randn(n, d)
    return x, (x @ tl.randn(d, k)).argmax(1)


def numbers(n=512, d=12):
    x = tl.randn(n, d)
    return x, x @ tl.randn(d) / 3 + 0.1 * tl.randn(n)


def mlp(*sizes, act=nn.ReLU, after=()):
    layers = []
    for a, b in zip(sizes[:-2], sizes[1:-1], strict=True):
        layers += [nn.Linear(a, b), act(), *(make(b) for make in after)]
    return nn.Sequential(*layers, nn.Linear(sizes[-2], sizes[-1]))


def weights(*sizes, scale=None):
    return [(tl.randn(a, b) * (scale or a**-0.5)).requires_grad_() for a, b in zip(sizes[:-1], sizes[1:], strict=True)]


def through(ws, x, act):
    for w in ws[:-1]:
        x = act(x @ w)
    return x @ ws[-1]


def drop(_):
    return nn.Dropout(0.3)


class ByHand:
    def __init__(self, tensors, lr):
        self.tensors, self.lr = list(tensors), lr

    def zero_grad(self):
        for w in self.tensors:
            w.grad = None

    def step(self):
        with tl.no_grad():
            for w in self.tensors:
                if w.grad is not None:
                    w -= self.lr * w.grad


class Trainer:
    def __init__(self, run, wrap):
        self.log, self.wrap = run.log, wrap

    def loop(self, step, data, steps=60, batch=32, then=None):
        step = self.wrap(step)
        for i in range(steps):
            rows = tl.randperm(len(data[0]))[:batch]
            loss = step(*(part[rows] for part in data))
            if then:
                then(i, loss)

    def fit(self, loss_of, optimizer, data, steps=60, batch=32, then=None):
        def step(*batch):
            optimizer.zero_grad()
            loss = loss_of(*batch)
            loss.backward()
            optimizer.step()
            return loss

        self.loop(step, data, steps, batch, then)

    def classify(self, model, optimizer=None, data=None, **options):
        optimizer = optimizer or optim.Adam(model.parameters(), 3e-3)
        self.fit(lambda x, y: F.cross_entropy(model(x), y), optimizer, data or classes(), **options)

    def regress(self, model, optimizer, data=None, **options):
        self.fit(lambda x, y: ((model(x).squeeze(1) - y) ** 2).mean(), optimizer, data or numbers(), **options)


class Net(nn.Module):
    def __init__(self, forward, **parts):
        super().__init__()
        self.compute = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.compute(self, x)


def sequences(length=10, d=6):
    x = tl.randn(256, length, d)
    return x, (x[:, -1, 0] > 0).long()


def images():
    x = tl.randn(256, 2, 6, 6)
    return x, (x[:, 0].mean((1, 2)) > 0).long()


@case("nan")
def log_of_a_negative_variance(t):
    m = mlp(12, 16, 2)
    t.fit(lambda x, y: (m(x)[:, 1].log() + (m(x)[:, 0] - y) ** 2).mean(), optim.Adam(m.parameters()), numbers(), 30)


@case("nan")
def constant_column_standardised(t):
    x, y = classes()
    x[:, 3] = 1
    t.classify(mlp(12, 16, 4), data=((x - x.mean(0)) / x.std(0), y), steps=30)


@case("nan")
def distance_to_itself(t):
    ws = weights(12, 4)

    def loss(x, y):
        z = x @ ws[0]
        return (((z[:, None] - z[None]) ** 2).sum(-1).sqrt() * (y[:, None] == y[None])).mean()

    t.fit(loss, ByHand(ws, 0.1), classes(), 30)


@case("nan")
def one_missing_target(t):
    x, y = numbers(2000)
    y[77] = tl.nan
    m = mlp(12, 16, 1)
    t.regress(m, optim.Adam(m.parameters()), (x, y), steps=300)


@case("exploding")
def unscaled_randn_weights(t):
    ws = weights(12, *[64] * 7, 4, scale=1)
    t.classify(lambda x: through(ws, x, F.relu), optim.Adam(ws), steps=30)


@case("exploding")
def recurrence_written_out(t):
    u, w, v = weights(6, 32)[0], weights(32, 32, scale=0.6)[0], weights(32, 2)[0]

    def model(x):
        h = tl.zeros(len(x), 32)
        for i in range(x.shape[1]):
            h = tl.tanh(x[:, i] @ u + h @ w)
        return h @ v

    t.classify(model, optim.Adam([u, w, v]), sequences(40), steps=30)


@case("exploding")
def residuals_without_norm(t):
    def forward(s, x):
        for block in s.blocks:
            x = x + block(x)
        return x[:, :4]

    m = Net(forward, blocks=nn.ModuleList(mlp(12, 24, 12) for _ in range(12)))
    for p in m.parameters():
        nn.init.normal_(p, std=0.5)
    t.classify(m, steps=30)


@case("vanishing")
def ten_sigmoids(t):
    m = mlp(12, *[16] * 10, 4, act=nn.Sigmoid)
    t.classify(m, optim.SGD(m.parameters(), 0.1))


@case("vanishing")
def small_initial_weights(t):
    ws = weights(12, *[32] * 6, 4, scale=0.01)
    t.classify(lambda x: through(ws, x, tl.tanh), ByHand(ws, 0.1))


@case("vanishing")
def twenty_five_relu_layers(t):
    m = mlp(12, *[24] * 25, 4)
    t.classify(m, optim.SGD(m.parameters(), 0.05), steps=40)


@case("saturated")
def raw_pixels_into_sigmoid(t):
    x, y = classes()
    t.classify(mlp(12, 32, 4, act=nn.Sigmoid), data=((x * 60 + 128).clamp(0, 255), y))


@case("saturated")
def randn_into_tanh(t):
    ws = weights(100, 64, 4, scale=1)
    t.classify(lambda x: through(ws, x, tl.tanh), ByHand(ws, 0.05), classes(d=100))


@case("saturated")
def attention_without_scale(t):
    q, k = (weights(64, 64, scale=0.5)[0] for _ in range(2))
    head = weights(64, 2)[0]

    def model(x):
        return (((x @ q) @ (x @ k).transpose(1, 2)).softmax(-1) @ x)[:, -1] @ head

    t.classify(model, optim.Adam([q, k, head]), sequences(8, 64), steps=30)


@case("dead relu")
def bias_of_minus_three(t):
    m = mlp(12, 32, 32, 4)
    nn.init.constant_(m[2].bias, -3)
    t.classify(m)


@case("dead relu")
def relu_on_the_output(t):
    m, (x, y) = nn.Sequential(mlp(12, 16, 1), nn.ReLU()), numbers()
    nn.init.constant_(m[0][2].bias, -2)
    t.regress(m, optim.Adam(m.parameters()), (x, y.abs()))


@case("dead relu")
def negative_weights_on_positive_inputs(t):
    ws, (x, y) = [(-tl.rand(12, 32)).requires_grad_(), *weights(32, 4)], classes()
    t.classify(lambda x: through(ws, x, lambda h: h.clamp(min=0)), ByHand(ws, 0.1), (x.sigmoid(), y))


@case("stale gradient")
def by_hand_without_zeroing(t):
    ws = weights(12, 16, 4)
    sgd = ByHand(ws, 0.01)
    sgd.zero_grad = lambda: None
    t.classify(lambda x: through(ws, x, F.relu), sgd, steps=30)


@case("stale gradient")
def zeroed_once_an_epoch(t):
    m = mlp(12, 16, 4)
    adam = optim.Adam(m.parameters())

    def step(x, y):
        F.cross_entropy(m(x), y).backward()
        adam.step()

    t.loop(step, classes(), then=lambda i, _: i % 16 == 15 and adam.zero_grad())


@case("stale gradient")
def second_optimizer_not_zeroed(t):
    body, head = mlp(12, 16, 8), nn.Linear(8, 4)
    a, b = optim.Adam(body.parameters()), optim.SGD(head.parameters(), 0.01)

    def step(x, y):
        a.zero_grad()
        F.cross_entropy(head(body(x)), y).backward()
        a.step()
        b.step()

    t.loop(step, classes())


@case()  # unlike in PyTorch, they are registered
def layers_in_a_plain_list(t):
    m = Net(lambda s, x: s.out(s.hidden[0](x).relu()), hidden=[nn.Linear(12, 16)], out=nn.Linear(16, 4))
    t.classify(m)


@case("not trained")
def head_replaced_after_the_optimizer(t):
    m = mlp(12, 16, 10)
    adam = optim.Adam(m.parameters())
    m[2] = nn.Linear(16, 4)
    t.classify(m, adam)


@case("not trained")
def zeroed_before_the_step(t):
    m = mlp(12, 16, 4)
    adam = optim.Adam(m.parameters())

    def step(x, y):
        F.cross_entropy(m(x), y).backward()
        adam.zero_grad()
        adam.step()

    t.loop(step, classes())


@case("not trained")
def update_rebinds_the_name(t):
    ws = weights(12, 16, 4)

    def step(x, y):
        F.cross_entropy(through(ws, x, F.relu), y).backward()
        with tl.no_grad():
            for w in ws:
                gradient, w.grad = w.grad, None
                w = w - 0.1 * gradient

    t.loop(step, classes())


@case("not trained")
def features_through_numpy(t):
    m = Net(lambda s, x: s.b(tl.tensor(s.a(x).detach().numpy()).relu()), a=nn.Linear(12, 16), b=nn.Linear(16, 4))
    t.classify(m)


@case("learning rate")
def sgd_diverges_to_nan(t):
    m = mlp(12, 32, 1)
    t.regress(m, optim.SGD(m.parameters(), 2.0))


@case("learning rate")
def linear_fit_overshoots(t):
    ws = weights(12, 1)
    t.regress(lambda x: x @ ws[0], ByHand(ws, 1.0), steps=30)


@case("learning rate")
def adam_at_one(t):
    m = mlp(12, 64, 64, 4)
    t.classify(m, optim.Adam(m.parameters(), 1.0), steps=100)


@case("learning rate")
def sgd_at_a_millionth(t):
    m = mlp(12, 32, 4)
    t.classify(m, optim.SGD(m.parameters(), 1e-6), steps=100)


@case("learning rate")
def schedule_stepped_every_batch(t):
    m = mlp(12, 32, 4)
    sgd = optim.SGD(m.parameters(), 0.01)
    schedule = optim.lr_scheduler.StepLR(sgd, 2, 0.1)
    t.classify(m, sgd, steps=200, then=lambda *_: schedule.step())


@case("double softmax")
def softmax_layer_at_the_end(t):
    t.classify(nn.Sequential(mlp(12, 16, 4), nn.Softmax(dim=1)), steps=30)


@case("double softmax")
def sigmoid_before_logit_loss(t):
    m, (x, y) = mlp(12, 16, 1), classes(k=2)
    loss = nn.BCEWithLogitsLoss()
    t.fit(lambda x, y: loss(m(x).sigmoid().view(-1), y), optim.Adam(m.parameters()), (x, y.float()), 30)


@case("double softmax")
def softmax_written_out(t):
    ws = weights(12, 4)

    def model(x):
        e = (x @ ws[0]).exp()
        return e / e.sum(1, keepdim=True)

    t.classify(model, ByHand(ws, 0.1), steps=30)


@case("double softmax")
def softmax_then_logsumexp(t):
    m = mlp(12, 16, 4)

    def loss(x, y):
        p = m(x).softmax(-1)
        return (p.logsumexp(1) - p[tl.arange(len(y)), y]).mean()

    t.fit(loss, optim.Adam(m.parameters()), classes(), 30)


@case("broadcast")
def column_minus_row(t):
    ws = weights(12, 1)
    t.fit(lambda x, y: (y - x @ ws[0]).abs().sum() / len(y), ByHand(ws, 0.001), numbers(), 30)


@case("broadcast")
def binary_cross_entropy_written_out(t):
    m, (x, y) = nn.Sequential(mlp(12, 16, 1), nn.Sigmoid()), classes(k=2)
    t.fit(
        lambda x, y: -(y * m(x).log() + (1 - y) * (1 - m(x)).log()).mean(), optim.Adam(m.parameters()), (x, y.float())
    )


@case("broadcast")
def targets_in_a_column(t):
    m, (x, y) = mlp(12, 16, 1), numbers()
    t.regress(m, optim.Adam(m.parameters()), (x, y.reshape(-1, 1)), steps=30)


@case("broadcast")
def advantages_in_a_column(t):
    m, (x, y) = mlp(12, 16, 4), classes()
    loss = lambda x, y, gain: (F.cross_entropy(m(x), y, reduction="none") * gain).mean()  # noqa: E731
    t.fit(loss, optim.Adam(m.parameters()), (x, y, tl.rand(512, 1)), 30)


@case("mixed samples")
def lstm_without_batch_first(t):
    m = Net(lambda s, x: s.out(s.rnn(x)[0][:, -1]), rnn=nn.LSTM(6, 8), out=nn.Linear(8, 2))
    t.classify(m, data=sequences(), steps=30)


@case("mixed samples")
def encoder_without_batch_first(t):
    m = Net(lambda s, x: s.out(s.enc(x).mean(1)), enc=nn.TransformerEncoderLayer(6, 2, 8), out=nn.Linear(6, 2))
    t.classify(m, data=sequences(16), steps=30, batch=16)


@case("mixed samples")
def view_for_transpose(t):
    ws = weights(12, 16, 4)
    t.classify(lambda x: (ws[0].T @ x.T).relu().reshape(len(x), -1) @ ws[1], ByHand(ws, 0.1), steps=30)


@case("mixed samples")
def log_softmax_over_the_batch(t):
    m = nn.Sequential(mlp(12, 32, 4), nn.LogSoftmax(dim=0))
    t.fit(lambda x, y: F.nll_loss(m(x), y), optim.Adam(m.parameters()), classes(), 30)


@case("mixed samples")
def hidden_state_viewed(t):
    rnn = nn.GRU(6, 8, batch_first=True, bidirectional=True)
    m = Net(lambda s, x: s.out(s.rnn(x)[1].reshape(len(x), -1)), rnn=rnn, out=nn.Linear(16, 2))
    t.classify(m, data=sequences(), steps=30)


def validated(t, model, score, every=20, data=None, **options):
    x, y = data or classes(640)
    t.classify(
        model,
        data=(x[128:], y[128:]),
        then=lambda i, loss: i % every == every - 1 and score(x[:128], y[:128], loss),
        **options,
    )


@case("training mode")
def accuracy_without_eval(t):
    m = mlp(12, 16, 4, after=[drop])
    validated(t, m, tl.no_grad()(lambda x, y, _: (m(x).argmax(1) == y).float().mean().item()))


@case("training mode")
def batch_norm_without_eval_or_no_grad(t):
    m = mlp(12, 16, 4, after=[nn.BatchNorm1d])
    validated(t, m, lambda x, y, _: t.log(val_loss=F.cross_entropy(m(x), y).item()))


@case("training mode")
def functional_dropout_ignores_eval(t):
    m = Net(lambda s, x: s.b(F.dropout(s.a(x).relu(), 0.3, True)), a=nn.Linear(12, 16), b=nn.Linear(16, 4))

    def score(x, y, _):
        m.eval()
        with tl.inference_mode():
            F.cross_entropy(m(x), y).item()
        m.train()

    validated(t, m, score)


@case("training mode")
def one_test_at_the_end(t):
    m = mlp(12, 16, 4, after=[drop])
    validated(t, m, tl.no_grad()(lambda x, y, _: [m(part).argmax(1) for part in x.split(32)]), every=60)


def memorise(t, every, names, steps, noise=0.4):
    m, (x, y) = mlp(12, 96, 4), classes(192)
    y = tl.where(tl.rand(192) < noise, tl.randint(4, (192,)), y)
    score = tl.no_grad()(lambda x, y, loss: t.log(**dict(zip(names, (F.cross_entropy(m(x), y), loss), strict=False))))
    validated(t, m, score, every, (x, y), steps=steps, optimizer=optim.Adam(m.parameters(), 0.01))


@case("overfitting")
def noisy_labels(t):
    memorise(t, 5, ["val_loss", "train_loss"], 150)


@case("overfitting")
def six_epochs_logged(t):
    memorise(t, 20, ["test_loss", "loss"], 120)


@case("overfitting")
def only_validation_logged(t):
    memorise(t, 10, ["valid"], 200)


@case("overfitting")
def polynomial_by_hand(t):
    x = tl.randn(140, 40)
    y, w = x[:, 0] + 2 * tl.randn(140), tl.zeros(40, requires_grad=True)
    error = lambda x, y: ((x @ w - y) ** 2).mean()  # noqa: E731
    score = lambda i, loss: t.log(train_mse=loss, val_mse=error(x[40:], y[40:]).item())  # noqa: E731
    t.fit(error, ByHand([w], 0.05), (x[:40], y[:40]), 200, 40, score)


@case()
def frozen_body(t):
    m = mlp(12, 32, 16, 4)
    m[:3].requires_grad_(False)
    t.classify(m)


@case()
def unfrozen_later(t):
    m = mlp(12, 32, 4)
    m[0].requires_grad_(False)
    t.classify(m, then=lambda i, _: i == 30 and m.requires_grad_(True))


@case()
def accumulation_of_sixteen(t):
    m = mlp(12, 16, 4)
    adam = optim.Adam(m.parameters(), 0.01)
    step = lambda x, y: (F.cross_entropy(m(x), y) / 16).backward()  # noqa: E731
    t.loop(step, classes(), 100, 4, lambda i, _: i % 16 == 15 and (adam.step(), adam.zero_grad()))


@case()
def long_warm_up_from_zero(t):
    m = mlp(12, 32, 4)
    adam = optim.AdamW(m.parameters(), 3e-4)
    schedule = optim.lr_scheduler.LambdaLR(adam, lambda i: i / 4000)
    t.classify(m, adam, steps=150, then=lambda *_: schedule.step())


@case()
def cosine_to_zero(t):
    m = mlp(12, 32, 4)
    sgd = optim.SGD(m.parameters(), 0.3, momentum=0.9)
    schedule = optim.lr_scheduler.CosineAnnealingLR(sgd, 200)
    t.classify(m, sgd, steps=200, then=lambda *_: schedule.step())


@case()
def gan(t):
    g, d = mlp(4, 32, 12, after=[nn.BatchNorm1d]), mlp(12, 32, 1, act=nn.LeakyReLU, after=[drop])
    for_g, for_d = optim.Adam(g.parameters(), 2e-3), optim.Adam(d.parameters(), 2e-3)

    def step(x):
        fake = g(tl.randn(32, 4))
        for_d.zero_grad()
        F.softplus(-d(x)).mean().backward()
        F.softplus(d(fake.detach())).mean().backward()
        for_d.step()
        for_g.zero_grad()
        F.softplus(-d(fake)).mean().backward()
        for_g.step()

    t.loop(step, (tl.randn(512, 12) + 2,), 100)


@case()
def gradient_penalty(t):
    d = mlp(12, 32, 1)

    def loss(x):
        between = (x - tl.rand(32, 1)).requires_grad_()
        (slope,) = tl.autograd.grad(d(between).sum(), between, create_graph=True)
        return d(x - 1).mean() - d(x).mean() + 10 * ((slope.norm(dim=1) - 1) ** 2).mean()

    t.fit(loss, optim.Adam(d.parameters(), 3e-3), (tl.randn(512, 12),), 100)


@case()
def reinforce(t):
    m = nn.Sequential(mlp(12, 32, 4, after=[drop]), nn.Softmax(-1))

    def loss(x, y):
        policy = tl.distributions.Categorical(m(x))
        action = policy.sample()
        reward = (action == y).float()
        return -(policy.log_prob(action) * (reward - reward.mean())).mean()

    t.fit(loss, optim.Adam(m.parameters(), 0.01), classes(), 150)


@case()
def q_learning(t):
    q = mlp(12, 32, 4)
    target = copy.deepcopy(q)

    def loss(x, action):
        with tl.no_grad():
            goal = 1 + 0.99 * target(x.flip(1)).max(1).values
        return F.mse_loss(q(x).gather(1, action[:, None]).squeeze(1), goal)

    sync = lambda i, _: i % 10 == 0 and target.load_state_dict(q.state_dict())  # noqa: E731
    t.fit(loss, optim.Adam(q.parameters(), 0.01), classes(), 200, then=sync)


@case()
def contrastive(t):
    m = mlp(12, 32, 8)

    def loss(x, _):
        a, b = (F.normalize(m(x + 0.1 * tl.randn_like(x)), dim=1) for _ in range(2))
        scores, labels = a @ b.T / 0.07, tl.arange(len(x))
        return F.cross_entropy(scores, labels) + F.cross_entropy(scores.T, labels)

    t.fit(loss, optim.Adam(m.parameters(), 3e-3), classes())


@case()
def pairwise_ranking(t):
    m = mlp(12, 16, 1)

    def loss(x, y):
        s = m(x)
        return F.relu(1 - (s - s.T) * (y.view(-1, 1) - y).sign()).mean()

    t.fit(loss, optim.Adam(m.parameters(), 0.01), numbers())


@case()
def triplets(t):
    m = mlp(12, 32, 8)
    loss = lambda x, _: F.relu((m(x) - m(x + 0.01)).norm(dim=1) - (m(x) - m(x.roll(1, 0))).norm(dim=1) + 0.5).mean()  # noqa: E731
    t.fit(loss, optim.Adam(m.parameters(), 0.01), classes(), 100)


@case()
def monte_carlo_dropout(t):
    m = mlp(12, 16, 4, after=[drop])

    def score(x, y, _):
        m.eval()
        with tl.no_grad(), nn.utils.mc_dropout(m):
            t.log(val_loss=F.cross_entropy(m(x), y))
        m.train()

    validated(t, m, score)


@case()
def monte_carlo_by_hand(t):
    m = mlp(12, 16, 4, after=[drop])
    validated(t, m, tl.no_grad()(lambda x, y, _: tl.stack([m(x) for _ in range(10)]).std(0)))


@case()
def mean_teacher(t):
    m = mlp(12, 16, 4, after=[nn.BatchNorm1d, drop])
    teacher = copy.deepcopy(m)

    def loss(x, y):
        with tl.no_grad():
            for slow, fast in zip(teacher.parameters(), m.parameters(), strict=True):
                slow.lerp_(fast, 0.05)
            goal = teacher(x).softmax(1)
        return F.cross_entropy(m(x), y) + F.mse_loss(m(x).softmax(1), goal)

    t.fit(loss, optim.Adam(m.parameters(), 3e-3), classes())


@case()
def fine_tuning_with_batch_norm_in_eval(t):
    m = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(64, 2))
    m[1].eval()
    groups = [{"params": m[:2].parameters(), "lr": 1e-6}, {"params": m[4].parameters()}]
    t.classify(m, optim.Adam(groups), images())


@case()
def bias_before_batch_norm(t):
    m = nn.Sequential(
        nn.Conv2d(2, 6, 3), nn.BatchNorm2d(6), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 2)
    )
    t.classify(m, optim.SGD(m.parameters(), 0.1), images(), batch=6)


@case()
def rare_embeddings(t):
    users, items = nn.Embedding(5000, 8), nn.Embedding(5000, 8)
    data = tl.randint(5000, (4000,)), tl.randint(5000, (4000,)), tl.randn(4000)
    sgd = optim.SGD([users.weight, items.weight], 0.5)
    t.fit(lambda u, i, y: F.mse_loss((users(u) * items(i)).sum(1), y), sgd, data, 100)


@case()
def converged_exactly(t):
    ws, x = weights(12, 1), tl.randn(64, 12)
    t.regress(lambda x: x @ ws[0], ByHand(ws, 0.2), (x, x.sum(1)), steps=300, batch=64)


@case()
def starts_at_the_optimum(t):
    m, (x, y) = nn.Linear(12, 1, bias=False), numbers(64)
    m.weight.data = tl.linalg.solve(x.T @ x, x.T @ y)[None]
    t.regress(m, optim.SGD(m.parameters(), 0.1), (x, y), steps=100, batch=64)


@case()
def xor_to_certainty(t):
    m, x = mlp(2, 8, 2, act=nn.Tanh), tl.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]])
    t.classify(m, optim.Adam(m.parameters(), 0.1), (x, tl.tensor([0, 1, 1, 0])), steps=300)


@case()
def variational_autoencoder(t):
    encode, decode = mlp(12, 32, 8), nn.Sequential(mlp(4, 32, 12), nn.Sigmoid())

    def loss(x):
        mean, log_var = encode(x).chunk(2, 1)
        z = mean + tl.randn_like(mean) * (log_var / 2).exp()
        return F.binary_cross_entropy(decode(z), x, reduction="sum") + (mean**2 + log_var.exp() - log_var).sum() / 2

    t.fit(loss, optim.Adam([*encode.parameters(), *decode.parameters()]), (tl.rand(512, 12),))


@case()
def prices_in_dollars(t):
    m, (x, y) = mlp(12, 32, 1), numbers()
    t.regress(m, optim.Adam(m.parameters(), 0.05), (x, 2e5 + 5e4 * y), steps=100)


@case()
def distillation(t):
    teacher, m = mlp(12, 16, 4), mlp(12, 16, 4)
    t.fit(
        lambda x, _: F.cross_entropy(m(x), (5 * teacher(x).detach()).softmax(1)), optim.Adam(m.parameters()), classes()
    )


@case()
def mixture_of_experts(t):
    def forward(s, x):
        return (s.gate(x).softmax(1)[:, :, None] * s.experts(x).view(-1, 3, 4)).sum(1)

    t.classify(Net(forward, gate=nn.Linear(12, 3), experts=nn.Linear(12, 12)))


@case()
def graph_convolution(t):
    links = (tl.rand(40, 40) < 0.1).float() + tl.eye(40)
    m = Net(lambda s, x: s.b(links @ s.a(x).relu() / 5), a=nn.Linear(12, 16), b=nn.Linear(16, 4))
    x, y = classes(40)
    t.fit(lambda _: F.cross_entropy(m(x)[:20], y[:20]), optim.Adam(m.parameters(), 0.01), (x,))


@case()
def time_first_and_square(t):
    m = Net(lambda s, x: s.out(s.rnn(x)[0][-1]), rnn=nn.LSTM(6, 8), out=nn.Linear(8, 2))
    t.fit(lambda x, y: F.cross_entropy(m(x.transpose(0, 1)), y), optim.Adam(m.parameters(), 0.01), sequences(), 30, 10)


@case()
def time_first_language_model(t):
    m = Net(lambda s, x: s.out(s.rnn(s.words(x))[0]), words=nn.Embedding(9, 8), rnn=nn.GRU(8, 8), out=nn.Linear(8, 9))
    loss = lambda x: F.cross_entropy(m(x.T.contiguous()).view(-1, 9), x.T.reshape(-1))  # noqa: E731
    t.fit(loss, optim.Adam(m.parameters(), 0.01), (tl.randint(9, (256, 8)),), 30, 8)


@case()
def zero_initialised_adapter(t):
    base, up, down = nn.Linear(12, 4).requires_grad_(False), tl.zeros(2, 4, requires_grad=True), weights(12, 2)[0]
    t.classify(lambda x: base(x) + x @ down @ up, optim.Adam([up, down], 0.01))


@case()
def adversarial_training(t):
    m = mlp(12, 32, 4)
    adam = optim.Adam(m.parameters(), 3e-3)

    def step(x, y):
        x = x.clone().requires_grad_()
        F.cross_entropy(m(x), y).backward()
        adam.zero_grad()
        F.cross_entropy(m((x + 0.1 * x.grad.sign()).detach()), y).backward()
        adam.step()

    t.loop(step, classes())


@case()
def input_is_optimised(t):
    m, x = mlp(12, 32, 4).eval(), tl.zeros(1, 12, requires_grad=True)
    t.fit(lambda _: -m(x)[0, 2] + 0.01 * (x**2).sum(), optim.Adam([x], 0.1), (tl.zeros(1),))


@case()
def tasks_take_turns(t):
    body, heads = mlp(12, 16, 8), [nn.Linear(8, 4), nn.Linear(8, 1)]
    adam = optim.Adam([p for m in (body, *heads) for p in m.parameters()], 3e-3)
    t.classify(lambda x: heads[0](body(x)), adam, steps=40)
    x, y = numbers()
    t.regress(lambda x: heads[1](body(x)), adam, (x, 10 * y), steps=40)


@case()
def one_sample_at_a_time(t):
    m = mlp(12, 16, 4)
    t.classify(m, optim.SGD(m.parameters(), 0.05), steps=300, batch=1)


@case()
def rising_validation_accuracy(t):
    m = mlp(12, 32, 4)
    score = tl.no_grad()(
        lambda x, y, loss: t.log(loss=loss, val_acc=(m(x).argmax(1) == y).float().mean(), val_f1=1 / loss)
    )
    validated(t, m, score, 5, steps=100)


@case()
def lbfgs(t):
    m, (x, y) = mlp(12, 8, 1, act=nn.Tanh), numbers(64)
    solver = optim.LBFGS(m.parameters(), line_search_fn="strong_wolfe")

    def closure():
        solver.zero_grad()
        loss = F.mse_loss(m(x)[:, 0], y)
        loss.backward()
        return loss

    for _ in range(5):
        solver.step(closure)


@case("not trained")
def tensor_that_is_no_parameter(t):
    m = Net(lambda s, x: s.out((x @ s.w).relu()), w=weights(12, 16)[0], out=nn.Linear(16, 4))
    t.classify(m)


@case("not trained")
def bias_left_out_of_the_update(t):
    ws, b = weights(12, 4), tl.zeros(4, requires_grad=True)
    t.classify(lambda x: x @ ws[0] + b, ByHand(ws, 0.1))


@case("mixed samples")
def transposed_square_batch(t):
    m = Net(lambda s, x: s.b(s.a(x).relu().T), a=nn.Linear(12, 32), b=nn.Linear(32, 4))
    t.classify(m, steps=30)


@case("mixed samples")
def square_sequences_pooled_over_the_batch(t):
    m = Net(lambda s, x: s.b(s.a(x).relu().mean(0)), a=nn.Linear(6, 16), b=nn.Linear(16, 2))
    t.classify(m, data=sequences(32), steps=30)


@case("learning rate")
def loss_is_climbed(t):
    m = mlp(12, 32, 1, act=nn.Tanh)
    t.fit(lambda x, y: F.mse_loss(m(x)[:, 0], y, reduction="sum"), ByHand(m.parameters(), 0.05), numbers(), 40)


@case("learning rate")
def momentum_sgd_at_five(t):
    m = mlp(12, 32, 32, 4)
    t.classify(m, optim.SGD(m.parameters(), 5, momentum=0.9))


@case("dead relu")
def one_wide_layer_dies(t):
    ws, b = weights(12, 64, 4), tl.full((64,), -4.0, requires_grad=True)
    t.classify(lambda x: tl.maximum(x @ ws[0] + b, tl.tensor(0.0)) @ ws[1], optim.Adam([*ws, b]))


@case("saturated")
def sigmoid_written_out(t):
    ws, (x, y) = weights(12, 32, 4), classes()
    t.classify(lambda x: through(ws, x, lambda h: 1 / (1 + (-h).exp())), ByHand(ws, 0.01), (x * 15, y))


@case("double softmax")
def both_softmaxes_by_hand(t):
    m = mlp(12, 16, 4)

    def loss(x, y):
        p = F.softmax(m(x), 1)
        return -(F.one_hot(y, 4) * (p.exp() / p.exp().sum(1, keepdim=True)).log()).sum(1).mean()

    t.fit(loss, optim.Adam(m.parameters()), classes(), 30)


@case("training mode")
def dropout_without_a_module(t):
    ws = weights(12, 16, 4)
    model = lambda x: through(ws, x, lambda h: F.dropout(h.relu(), 0.5))  # noqa: E731
    score = tl.no_grad()(lambda x, y, _: t.log(val_loss=F.cross_entropy(model(x), y)))
    validated(t, model, score, optimizer=ByHand(ws, 0.1))


@case("overfitting")
def error_rate_logged(t):
    memorise(t, 10, ["val/cross_entropy", "train/cross_entropy"], 200)


@case()
def collocation_points_by_hand(t):
    ws, x = weights(1, 16, 1), tl.linspace(0, 1, 32)[:, None].requires_grad_()

    def loss(_):
        (slope,) = tl.autograd.grad(through(ws, x, tl.tanh).sum(), x, create_graph=True)
        return ((slope - x.cos()) ** 2).mean()

    t.fit(loss, optim.Adam(ws, 0.01), (tl.zeros(1),))


@case()
def weights_replaced_on_each_step(t):
    ws, (x, y) = weights(12, 16, 4), classes(64)
    for _ in range(40):
        F.cross_entropy(through(ws, x, F.relu), y).backward()
        ws = [(w - 0.1 * w.grad).detach().requires_grad_() for w in ws]


@case()
def batch_norm_by_hand_with_bare_tensors(t):
    ws = weights(12, 32, 32, 4)
    norm = lambda h: ((h - h.mean(0, keepdim=True)) / (h.var(0, keepdim=True) + 1e-5).sqrt()).tanh()  # noqa: E731
    t.classify(lambda x: through(ws, x, norm), ByHand(ws, 0.1))


@case()
def samples_in_columns(t):
    ws = weights(4, 32, 12)
    t.classify(lambda x: (ws[0] @ (ws[1] @ x.T).relu()).T, ByHand(ws, 0.1))


@case()
def attention_over_one_sequence(t):
    q, k, v = (weights(12, 12)[0] for _ in range(3))
    t.classify(lambda x: ((x @ q) @ (x @ k).T / 4).softmax(1) @ x @ v, optim.Adam([q, k, v], 0.01))


@case()
def dropout_kept_on_for_sampling(t):
    m = Net(lambda s, x: s.b(F.dropout(s.a(x).relu(), 0.3, True)), a=nn.Linear(12, 16), b=nn.Linear(16, 4))
    t.classify(m)
    x = tl.randn(8, 12)
    with tl.no_grad():
        tl.stack([m.eval()(x) for _ in range(10)])


@case()
def learnt_temperature(t):
    m, scale = mlp(12, 16, 4), tl.zeros((), requires_grad=True)
    t.classify(lambda x: m(x) * scale.exp(), optim.Adam([*m.parameters(), scale], 0.01))


@case()
def temperature_calibrated_afterwards(t):
    m, scale, data = mlp(12, 16, 4), tl.ones(1, requires_grad=True), classes()
    t.classify(m, data=data)
    t.classify(lambda x: m(x) / scale, optim.SGD([scale], 0.01), data)


@case()
def bigram_counts_from_logits(t):
    w, x = weights(9, 9)[0], tl.randint(9, (256,))

    def loss(x, y):
        counts = (F.one_hot(x, 9).float() @ w).exp()
        return -(counts / counts.sum(1, keepdim=True))[tl.arange(len(x)), y].log().mean()

    t.fit(loss, ByHand([w], 10), (x, (x + 1) % 9))


def findings(program, wrap=lambda step: step):
    tl.manual_seed(0)
    with debug.watch() as run:
        program(Trainer(run, wrap))
    return run.findings


if __name__ == "__main__":
    right, total = Counter(), Counter()
    for name, (cause, program) in CASES.items():
        if sys.argv[1:] and not any(word in (name, cause or "healthy") for word in sys.argv[1:]):
            continue
        total[cause] += 1
        for compiled in (False, True):
            found = [report.cause for report in (findings(program, tl.compile) if compiled else findings(program))]
            if found[:1] == ([cause] if cause else []):
                right[cause, compiled] += 1
            else:
                print(f"{name}{', compiled' * compiled}: expected {cause}, found {found}", flush=True)
    for cause, count in total.items():
        print(
            f"{cause or 'healthy':16} eager {right[cause, False]} of {count}, compiled {right[cause, True]} of {count}"
        )
