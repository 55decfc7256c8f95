"""How long a picture and a page take, beside torchlens and torchview: `python benchmarks/pictures.py`.

Each time covers running the model, the layout and writing the file. Ours includes the backward pass; theirs do not.
The peers' columns need `pip install torch torchlens torchview` and Graphviz's `dot`.
"""

import importlib.util
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

import tinygrad_lite as tl
from tinygrad_lite import viz


def resnet18(lib):
    nn = lib.nn

    class BasicBlock(nn.Module):
        def __init__(self, before, after):
            super().__init__()
            stride = after // before
            self.conv1, self.bn1 = nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after)
            self.conv2, self.bn2 = nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after)
            self.downsample = None
            if stride > 1:
                self.downsample = nn.Sequential(nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after))

        def forward(self, x):
            out = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
            return (out + (x if self.downsample is None else self.downsample(x))).relu()

    stem = [nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    widths = [(64, 64), (64, 128), (128, 256), (256, 512)]
    stages = [nn.Sequential(BasicBlock(before, after), BasicBlock(after, after)) for before, after in widths]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]
    return nn.Sequential(*stem, *stages, *head), lib.randn(1, 3, 224, 224)


def gpt(lib, layers=12, width=768, vocabulary=50257, length=64):
    """By default, the sizes of GPT-2 small."""
    nn = lib.nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.ln_1, self.ln_2 = nn.LayerNorm(width), nn.LayerNorm(width)
            self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

        def forward(self, x):
            q, k, v = (part.unflatten(-1, (12, -1)).transpose(1, 2) for part in self.qkv(self.ln_1(x)).chunk(3, -1))
            y = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.proj(y.transpose(1, 2).flatten(2))
            return x + self.mlp(self.ln_2(x))

    class GPT(nn.Module):
        def __init__(self):
            super().__init__()
            self.wte, self.wpe = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
            self.h, self.ln_f = nn.Sequential(*[Block() for _ in range(layers)]), nn.LayerNorm(width)

        def forward(self, tokens):
            x = self.ln_f(self.h(self.wte(tokens) + self.wpe(lib.arange(length))))
            return nn.functional.linear(x, self.wte.weight)

    return GPT(), lib.randint(vocabulary, (1, length))


def seconds(function, runs=2):
    def once():
        start = time.perf_counter()
        function()
        return time.perf_counter() - start

    return min(once() for _ in range(runs))


def ours(model, x, path):
    return lambda: viz.draw(lambda: model(x).logsumexp(-1).mean()).save(path)


def theirs(make, folder):
    if not all(map(importlib.util.find_spec, ("torch", "torchlens", "torchview"))):
        return "-", "-"
    import torch
    import torchlens
    import torchview

    warnings.simplefilter("ignore")
    model, x = make(torch)
    saving = {"vis_outpath": str(folder / "lens"), "vis_save_only": True, "vis_fileformat": "svg"}
    view = seconds(lambda: torchview.draw_graph(model, input_data=x).visual_graph.pipe("svg"))
    return f"{seconds(lambda: torchlens.trace(model, x).draw(**saving)):.2f} s", f"{view:.2f} s"


def main(folder):
    print("| model | picture | torchlens | torchview | page | its size |\n| --- | --- | --- | --- | --- | --- |")
    for name, make in [("ResNet-18", resnet18), ("GPT-2 small, 64 tokens", gpt)]:
        model, x = make(tl)
        picture, page = (seconds(ours(model, x, folder / file)) for file in ("a.svg", "a.html"))
        size = (folder / "a.html").stat().st_size / 1e6
        print(f"| {name} | {picture:.2f} s | {' | '.join(theirs(make, folder))} | {page:.2f} s | {size:.1f} MB |")
    print("\n| layers of a narrow GPT | page | peak memory |\n| --- | --- | --- |")
    for layers in (6, 12, 24, 48):
        page = ours(*gpt(tl, layers, width=48, vocabulary=100, length=16), folder / "a.html")
        taken = seconds(page)
        tracemalloc.start()
        page()
        print(f"| {layers} | {taken:.2f} s | {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB |")
        tracemalloc.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
