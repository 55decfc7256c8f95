"""The benchmark's workloads, written once for PyTorch and tinygrad_lite. `jax_workloads.py` has the same in JAX.

Each takes the library and returns `(step, arguments)`. The caller compiles `step` or not, and reads its result back.
"""

from functools import partial


def training(torch, model, optimizer, x, y, loss_of=None):
    if optimizer == "sgd":
        opt = torch.optim.SGD(model.parameters(), lr=0.01)
    else:
        opt = torch.optim.Adam(model.parameters(), lr=1e-3, **({"fused": True} if torch.__name__ == "torch" else {}))
    loss_of = loss_of or (lambda x, y: torch.nn.functional.cross_entropy(model(x), y))

    def step(x, y):
        opt.zero_grad()
        loss = loss_of(x, y)
        loss.backward()
        opt.step()
        return loss

    # torch.compile stops at backward(), so it is also tried on the loss alone, and gets the better time.
    def with_compiled_loss(compile):
        nonlocal loss_of
        loss_of = compile(loss_of)
        return step

    step.with_compiled_loss = with_compiled_loss
    return step, (x, y)


def layers(nn, sizes, activation, p=0.0):
    found = []
    for inputs, outputs in zip(sizes[:-2], sizes[1:-1], strict=True):
        found += [nn.Linear(inputs, outputs), activation(), *([nn.Dropout(p)] if p else [])]
    return nn.Sequential(*found, nn.Linear(*sizes[-2:]))


def mlp(torch, sizes, batch, p, optimizer):
    model = layers(torch.nn, sizes, torch.nn.ReLU, p)
    return training(torch, model, optimizer, torch.randn(batch, sizes[0]), torch.randint(sizes[-1], (batch,)))


def cnn(torch, side, channels, kernel, batch):
    nn, blocks = torch.nn, []
    for inputs, outputs in zip(channels, channels[1:], strict=False):
        blocks += [nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2), nn.ReLU(), nn.MaxPool2d(2)]
    head = nn.Linear(channels[-1] * (side >> len(channels) - 1) ** 2, 10)
    model = nn.Sequential(*blocks, nn.Flatten(), nn.Dropout(0.5), head)
    return training(torch, model, "adam", torch.randn(batch, channels[0], side, side), torch.randint(10, (batch,)))


def gpt(torch, depth, heads, width, context, vocabulary, batch):
    nn, F = torch.nn, torch.nn.functional

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.qkv, self.out = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.drop = nn.Dropout(0.1)
            up, down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
            self.mlp = nn.Sequential(nn.LayerNorm(width), up, nn.GELU(approximate="tanh"), down, nn.Dropout(0.1))

        def forward(self, x):
            parts = self.qkv(self.norm(x)).split(width, dim=2)
            q, k, v = (part.view(batch, context, heads, -1).transpose(1, 2) for part in parts)
            mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=0.1, is_causal=True)
            x = x + self.drop(self.out(mixed.transpose(1, 2).reshape(x.shape)))
            return x + self.mlp(x)

    class GPT(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens, self.places = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
            blocks = [Block() for _ in range(depth)]
            self.body = nn.Sequential(nn.Dropout(0.1), *blocks, nn.LayerNorm(width), nn.Linear(width, vocabulary))

        def forward(self, x):
            return self.body(self.tokens(x) + self.places(torch.arange(context))).flatten(0, 1)

    x, y = torch.randint(vocabulary, (batch, context)), torch.randint(vocabulary, (batch * context,))
    return training(torch, GPT(), "adam", x, y)


def lstm(torch, steps, inputs, hidden, batch):
    class Classifier(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.head = torch.nn.LSTM(inputs, hidden), torch.nn.Linear(hidden, 10)

        def forward(self, x):
            return self.head(self.lstm(x)[0][-1])

    return training(torch, Classifier(), "adam", torch.randn(steps, batch, inputs), torch.randint(10, (batch,)))


def pinn(torch, sizes, batch):
    """u'' + u = f at `batch` points."""
    model = layers(torch.nn, sizes, torch.nn.Tanh)

    def loss_of(points, f):
        t = points.detach().requires_grad_()
        u = model(t)
        (slope,) = torch.autograd.grad(u.sum(), t, create_graph=True)
        (curvature,) = torch.autograd.grad(slope.sum(), t, create_graph=True)
        return ((curvature + u - f) ** 2).mean()

    return training(torch, model, "adam", torch.rand(batch, 1), torch.rand(batch, 1), loss_of)


def per_sample(torch, sizes, batch):
    """Every sample's gradient, clipped to norm 1 and averaged, as private training does."""
    model = layers(torch.nn, sizes, torch.nn.ReLU)
    params = {name: param.detach() for name, param in model.named_parameters()}

    def loss_of(params, x, y):
        return torch.nn.functional.cross_entropy(torch.func.functional_call(model, params, (x[None],)), y[None])

    def step(x, y):
        grads = [g.flatten(1) for g in torch.func.vmap(torch.func.grad(loss_of), (None, 0, 0))(params, x, y).values()]
        norms = sum((g * g).sum(1) for g in grads).sqrt()
        return norms.mean(), [(g / norms.clamp(min=1)[:, None]).mean(0) for g in grads]

    return step, (torch.randn(batch, sizes[0]), torch.randint(sizes[-1], (batch,)))


def inference(torch, sizes):
    model = layers(torch.nn, sizes, torch.nn.Tanh).eval().requires_grad_(False)
    return (lambda x: model(x)), (torch.randn(1, sizes[0]),)


WORKLOADS = {
    "tiny": partial(mlp, sizes=(2, 16, 16, 2), batch=100, p=0.0, optimizer="sgd"),
    "small": partial(mlp, sizes=(784, 50, 10), batch=100, p=0.3, optimizer="sgd"),
    "wide": partial(mlp, sizes=(784, 1024, 1024, 10), batch=128, p=0.5, optimizer="adam"),
    "cnn": partial(cnn, side=28, channels=(1, 16, 32), kernel=3, batch=64),
    "gpt": partial(gpt, depth=4, heads=4, width=128, context=64, vocabulary=65, batch=12),
    "lstm": partial(lstm, steps=50, inputs=32, hidden=64, batch=32),
    "pinn": partial(pinn, sizes=(1, 32, 32, 32, 1), batch=256),
    "per-sample": partial(per_sample, sizes=(64, 64, 10), batch=64),
    "inference": partial(inference, sizes=(17, 64, 64, 1)),
}

# Other shapes of the same models, to see whether the speed is general.
OTHER_SHAPES = {
    "tabular": partial(mlp, sizes=(31, 100, 60, 7), batch=37, p=0.1, optimizer="adam"),
    "deep": partial(mlp, sizes=(200, 300, 300, 300, 300, 20), batch=500, p=0.2, optimizer="sgd"),
    "cnn-colour": partial(cnn, side=32, channels=(3, 12, 24, 48), kernel=5, batch=20),
    "gpt-narrow": partial(gpt, depth=2, heads=3, width=48, context=100, vocabulary=300, batch=5),
    "lstm-wide": partial(lstm, steps=20, inputs=100, hidden=200, batch=10),
}
