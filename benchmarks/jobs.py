"""Time whole jobs, as people write them, beside PyTorch and JAX: `python benchmarks/jobs.py [job ...]`.

Each contender runs in a process of its own, from a cold start and an empty cache. The table gives the total, which
includes compiling, the pace of the last quarter, and the peak memory. A job yields after each step.
"""

import argparse
import itertools
import json
import random
import tempfile
import time
from functools import partial

from steps import duration, hardware, in_own_process, peak_megabytes, print_row
from workloads import layers

CONTENDERS = ("torch", "torch.compile", "jax.jit", "tl", "tl.compile")


def loop(torch, model, batches, loss_of=None):
    """The loop of every tutorial. Only the model is compiled."""
    opt, loss_of, losses = torch.optim.Adam(model.parameters()), loss_of or torch.nn.CrossEntropyLoss(), []
    for x, y in batches:
        opt.zero_grad()
        loss = loss_of(model(x), y)
        loss.backward()
        opt.step()
        losses.append(loss.item())
        yield


def repeated(*batch):
    return itertools.repeat(batch)


def tutorial(torch, compile):
    data = torch.utils.data.TensorDataset(torch.randn(5000, 93), torch.randint(7, (5000,)))
    loader = torch.utils.data.DataLoader(data, batch_size=64, shuffle=True)
    batches = (batch for _ in itertools.count() for batch in loader)
    return loop(torch, compile(layers(torch.nn, (93, 128, 64, 7), torch.nn.ReLU, 0.1)), batches)


def logged_step(torch, compile):
    """A compiled step that also draws its batch, reads its loss and steps a scheduler."""
    model, losses = layers(torch.nn, (30, 64, 64, 3), torch.nn.ReLU), []
    opt = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.ExponentialLR(opt, 0.9999)
    batches = repeated(torch.randn(64, 30), torch.randint(3, (64,)))

    @compile
    def step():
        x, y = next(batches)
        opt.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        opt.step()
        schedule.step()
        losses.append(loss.item())

    return (step() for _ in itertools.count())


def gru_lengths(torch, compile):
    class Classifier(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gru, self.head = torch.nn.GRU(16, 48, batch_first=True), torch.nn.Linear(48, 4)

        def forward(self, x):
            return self.head(self.gru(x)[0].mean(1))

    batches = [(torch.randn(16, length, 16), torch.randint(4, (16,))) for length in range(5, 45)]
    return loop(torch, compile(Classifier()), map(random.Random(0).choice, itertools.repeat(batches)))


def generate(torch, compile):
    """Texts of 100 tokens, from a context that grows to 64."""
    nn = torch.nn

    class Writer(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens, self.head = nn.Embedding(65, 64), nn.Linear(64, 65)
            self.blocks = nn.ModuleList(nn.TransformerEncoderLayer(64, 4, 256, batch_first=True) for _ in range(2))

        def forward(self, text):
            x, mask = self.tokens(text), nn.Transformer.generate_square_subsequent_mask(text.shape[1])
            for block in self.blocks:
                x = block(x, mask)
            return self.head(x[:, -1])

    model = compile(Writer().eval())
    while True:
        text = torch.zeros(1, 1, dtype=torch.long)
        for _ in range(100):
            with torch.no_grad():
                text = torch.cat([text, torch.multinomial(model(text[:, -64:]).softmax(-1), 1)], 1)
            yield


def resnet(torch, compile, widths, batch):
    nn = torch.nn

    def conv(inputs, outputs, size, stride=1):
        return [nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)]

    class Block(nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            stride = outputs // inputs
            self.body = nn.Sequential(*conv(inputs, outputs, 3, stride), nn.ReLU(), *conv(outputs, outputs, 3))
            self.short = nn.Sequential(*conv(inputs, outputs, 1, stride)) if stride > 1 else nn.Identity()

        def forward(self, x):
            return (self.body(x) + self.short(x)).relu()

    blocks = itertools.starmap(Block, itertools.pairwise(widths))
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 10)
    model = nn.Sequential(*conv(3, widths[0], 3), nn.ReLU(), *blocks, *head)
    return loop(torch, compile(model), repeated(torch.randn(batch, 3, 32, 32), torch.randint(10, (batch,))))


def separable(torch, compile):
    nn, blocks = torch.nn, []
    for inputs, outputs in itertools.pairwise((16, 32, 64, 128)):
        blocks += [
            nn.Conv2d(inputs, inputs, 3, 2, 1, groups=inputs),
            nn.ReLU(),
            nn.Conv2d(inputs, outputs, 1),
            nn.ReLU(),
        ]
    model = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), *blocks, nn.Flatten(), nn.Linear(2048, 10))
    return loop(torch, compile(model), repeated(torch.randn(32, 3, 32, 32), torch.randint(10, (32,))))


def sine(torch, compile):
    class Sine(torch.nn.Module):
        def forward(self, x):
            return torch.sin(30 * x)

    model, batches = layers(torch.nn, (2, 64, 64, 64, 1), Sine), repeated(torch.rand(2048, 2), torch.rand(2048, 1))
    return loop(torch, compile(model), batches, torch.nn.MSELoss())


def embeddings(torch, compile):
    model = torch.nn.Sequential(torch.nn.Embedding(50_000, 64), torch.nn.Flatten(), torch.nn.Linear(512, 10))
    return loop(torch, compile(model), repeated(torch.randint(50_000, (256, 8)), torch.randint(10, (256,))))


def autoencoder(torch, compile):
    nn, images = torch.nn, torch.rand(64, 1, 28, 28)
    down = nn.Conv2d(1, 16, 3, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()
    up = nn.ConvTranspose2d(32, 16, 4, 2, 1), nn.ReLU(), nn.ConvTranspose2d(16, 1, 4, 2, 1), nn.Sigmoid()
    return loop(torch, compile(nn.Sequential(*down, *up)), repeated(images, images), nn.MSELoss())


def vae(torch, compile):
    nn, images = torch.nn, torch.rand(128, 784)

    class VAE(nn.Module):
        def __init__(self):
            super().__init__()
            self.encode, self.decode = layers(nn, (784, 400, 40), nn.ReLU), layers(nn, (20, 400, 784), nn.ReLU)

        def forward(self, x):
            mean, log_variance = self.encode(x).chunk(2, 1)
            return self.decode(mean + torch.randn_like(mean) * (log_variance / 2).exp()), mean, log_variance

    def loss_of(results, x):
        logits, mean, log_variance = results
        divergence = (mean**2 + log_variance.exp() - 1 - log_variance).sum() / 2
        return nn.functional.binary_cross_entropy_with_logits(logits, x, reduction="sum") + divergence

    return loop(torch, compile(VAE()), repeated(images, images), loss_of)


JOBS = {  # each with its number of steps
    "tutorial": (tutorial, 8000),
    "logged-step": (logged_step, 12000),
    "gru-lengths": (gru_lengths, 2000),
    "generate": (generate, 8000),
    "small-resnet": (partial(resnet, widths=(16, 16, 32, 64), batch=32), 120),
    "resnet-18": (partial(resnet, widths=(64, 64, 64, 128, 128, 256, 256, 512, 512), batch=16), 24),
    "separable": (separable, 400),
    "sine": (sine, 1500),
    "embeddings": (embeddings, 300),
    "autoencoder": (autoencoder, 500),
    "vae": (vae, 800),
}


def measure(name, contender, scale):
    start, (job, steps) = time.perf_counter(), JOBS[name]
    if contender == "jax.jit":
        job = partial(job)
        run = getattr(__import__("jax_jobs"), job.func.__name__)(**job.keywords)
    else:
        torch = __import__("torch" if contender.startswith("torch") else "tinygrad_lite")
        torch.manual_seed(0)
        run = job(torch, torch.compile if "compile" in contender else lambda function: function)
    ends = [time.perf_counter() for _ in itertools.islice(run, max(round(steps * scale), 8))]
    quarter = len(ends) // 4
    return {"total": ends[-1] - start, "step": (ends[-1] - ends[-1 - quarter]) / quarter, "memory": peak_megabytes()}


def from_a_cold_start(name, contender, scale):
    with tempfile.TemporaryDirectory() as cache:
        caches = {"TINYGRAD_LITE_CACHE": cache, "TORCHINDUCTOR_CACHE_DIR": cache}
        return in_own_process(__file__, name, contender, ["--scale", str(scale)], caches)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--only", nargs="+", default=CONTENDERS, choices=CONTENDERS, help="contenders")
    parser.add_argument("--scale", type=float, default=1.0, help="run this many times each job's steps")
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.inside:
        return print(json.dumps(measure(args.jobs[0], args.inside, args.scale)))
    print(hardware(), end="\n\n")
    against = "compiled against the better PyTorch", "against JAX", "eager against PyTorch"
    print_row(["job (total, step, memory)", *args.only, *against], head=True)
    for name in args.jobs:
        runs = {contender: from_a_cold_start(name, contender, args.scale) for contender in args.only}
        cells = [
            f"{r['total']:.1f} s, {duration(r['step'])}, {r['memory']:.0f} MB" if r else "–" for r in runs.values()
        ]
        steps = {contender: run["step"] for contender, run in runs.items() if run}
        peer = min((step for contender, step in steps.items() if contender.startswith("torch")), default=None)
        ours = steps.get("tl.compile")
        ratios = (peer, ours), (steps.get("jax.jit"), ours), (steps.get("torch"), steps.get("tl"))
        print_row([name, *cells, *[f"{a / b:.2f}×" if a and b else "–" for a, b in ratios]])
    return None


if __name__ == "__main__":
    main()
