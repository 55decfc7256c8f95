"""Eager training steps of models that are mostly one kind of layer, beside PyTorch's: python benchmarks/layers.py"""

import timeit
from functools import partial

import torch
from workloads import WORKLOADS, training

import tinygrad_lite


def recurrent(torch, kind, steps, inputs, hidden, batch):
    layer, head = getattr(torch.nn, kind)(inputs, hidden), torch.nn.Linear(hidden, 10)

    def loss_of(x, y):
        return torch.nn.functional.cross_entropy(head(layer(x)[0][-1]), y)

    x, y = torch.randn(steps, batch, inputs), torch.randint(10, (batch,))
    return training(torch, torch.nn.ModuleList([layer, head]), "adam", x, y, loss_of)


def resnet(torch, channels=32, blocks=3, side=32, batch=32):
    nn = torch.nn

    def normed(inputs):
        return [nn.Conv2d(inputs, channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels)]

    class Block(nn.Sequential):
        def forward(self, x):
            return (x + super().forward(x)).relu()

    body = [Block(*normed(channels), nn.ReLU(), *normed(channels)) for _ in range(blocks)]
    model = nn.Sequential(*normed(3), nn.ReLU(), *body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10))
    return training(torch, model, "sgd", torch.randn(batch, 3, side, side), torch.randint(10, (batch,)))


def embedding(torch, rows=50_000, width=128, length=32, batch=256):
    nn = torch.nn
    model = nn.Sequential(nn.Embedding(rows, width), nn.Flatten(), nn.Linear(length * width, 10))
    return training(torch, model, "sgd", torch.randint(rows, (batch, length)), torch.randint(10, (batch,)))


MODELS = {
    "lstm": WORKLOADS["lstm"],
    "lstm-wide": partial(recurrent, kind="LSTM", steps=35, inputs=200, hidden=200, batch=20),
    "gru": partial(recurrent, kind="GRU", steps=50, inputs=32, hidden=64, batch=32),
    "resnet": resnet,
    "embedding": embedding,
    "gpt": WORKLOADS["gpt"],
}


def milliseconds(step, arguments):
    timer = timeit.Timer(lambda: step(*arguments).item())
    count, _ = timer.autorange()
    return 1000 * min(timer.repeat(5, count)) / count


if __name__ == "__main__":
    print("| model | PyTorch | eager | our speed |\n| --- | --- | --- | --- |")
    for name, build in MODELS.items():
        theirs, ours = (milliseconds(*build(library)) for library in (torch, tinygrad_lite))
        print(f"| {name} | {theirs:.3g} ms | {ours:.3g} ms | {theirs / ours:.2f}× |")
