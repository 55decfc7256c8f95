"""Separate two interleaved half-moons with a small network, and draw its decision boundary."""

import argparse

import matplotlib.pyplot as plt
from tqdm import trange

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn, optim

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=500)
parser.add_argument("--out", default="moons.png")
args = parser.parse_args()
tl.manual_seed(0)


def moons(count, noise=0.15):
    """Points near two arcs, the second turned upside down. The label says which."""
    angle, label = tl.rand(count) * tl.pi, tl.randint(2, (count,))
    arc = tl.stack([angle.cos(), angle.sin()], dim=1)
    points = tl.where(label[:, None] == 0, arc, tl.tensor([1.0, 0.5]) - arc)
    return points + noise * tl.randn(count, 2), label


points, labels = moons(300)
model = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 2))
optimizer = optim.AdamW(model.parameters(), lr=0.01, weight_decay=0.1)

for _ in trange(args.steps, disable=None):
    optimizer.zero_grad()
    F.cross_entropy(model(points), labels).backward()
    optimizer.step()

with tl.no_grad():
    new_points, new_labels = moons(10_000)
    accuracy = (model(new_points).argmax(1) == new_labels).float().mean()
    x, y = tl.meshgrid(tl.linspace(-1.6, 2.6, 200), tl.linspace(-1.1, 1.6, 200), indexing="xy")
    chance = model(tl.stack([x, y], dim=-1)).softmax(-1)[..., 1]
print(f"accuracy on new points: {accuracy:.2%}")

figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
shades = axes.contourf(x, y, chance, levels=tl.linspace(0, 1, 11), cmap="RdBu", alpha=0.45)
axes.contour(x, y, chance, levels=[0.5], colors="black")
axes.scatter(points[:, 0], points[:, 1], c=labels, cmap="RdBu", edgecolors="white", linewidths=0.5)
figure.colorbar(shades, label="predicted chance of the lower moon")
figure.savefig(args.out)
print("wrote", args.out)
