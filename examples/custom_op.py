"""Write an op with its own derivative and a layer around it. Check the derivative, train the layer, and draw it."""

import argparse

from tqdm import trange

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn, optim, viz

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=300)
parser.add_argument("--out", default="custom_op.svg")
args = parser.parse_args()
tl.manual_seed(0)


class Snake(tl.autograd.Function):
    """x + sin²(a x) / a, an activation for periodic data (Ziyin, Hartwig and Ueda, 2020)."""

    @staticmethod
    def forward(ctx, x, a):
        ctx.save_for_backward(x, a)
        return x + (a * x).sin() ** 2 / a

    @staticmethod
    def backward(ctx, grad):
        x, a = ctx.saved_tensors
        wave = (2 * a * x).sin()
        by_x = 1 + wave
        by_a = x * wave / a - ((a * x).sin() / a) ** 2
        return grad * by_x, (grad * by_a).sum(0)  # every sample shares `a`


class SnakeLayer(nn.Module):
    """Snake with a frequency to learn for each feature."""

    def __init__(self, features):
        super().__init__()
        self.frequency = nn.Parameter(tl.ones(features))

    def forward(self, x):
        return Snake.apply(x, self.frequency)


# Each compares `backward` with finite differences, and raises if they disagree.
inputs = tl.randn(4, 3, requires_grad=True), (tl.rand(3) + 0.5).requires_grad_()
print("first derivatives are right:", tl.autograd.gradcheck(Snake.apply, inputs))
print("second derivatives are right:", tl.autograd.gradgradcheck(Snake.apply, inputs))

layer = SnakeLayer(1)
optimizer = optim.Adam(layer.parameters(), lr=0.01)
x = tl.tensor([[0.4], [0.9], [1.3]])
target = Snake.apply(x, tl.tensor([1.5]))
picture = viz.draw(lambda: F.mse_loss(layer(x), target), model=layer)  # before training, while there is a gradient

for _ in trange(args.steps, disable=None):
    optimizer.zero_grad()
    F.mse_loss(layer(x), target).backward()
    optimizer.step()
print(f"learned frequency: {layer.frequency.item():.4f} (the data has 1.5)")

picture.save(args.out)
print("wrote", args.out)
