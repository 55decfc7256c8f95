"""Solve a damped spring, u'' + 2 d u' + w² u = 0 with u(0) = 1 and u'(0) = 0, without any data.

The network is u(t), and the loss is how far it is from obeying the equation. The loss holds a second
derivative, so training takes a third.
"""

import argparse

import matplotlib.pyplot as plt
from tqdm import trange

import tinygrad_lite as tl
from tinygrad_lite import nn, optim

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=5000)
parser.add_argument("--out", default="pinn.png")
args = parser.parse_args()
tl.manual_seed(0)

DAMPING, FREQUENCY, END = 0.3, 2.0, 8.0
net = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1))
optimizer = optim.Adam(net.parameters(), lr=0.01, betas=(0.9, 0.99))
schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)


def solution(t):
    """Whatever the network says, this starts at 1 with slope 0."""
    return 1 + t.tanh() ** 2 * net(t - END / 2)


def exact(t):
    w = (FREQUENCY**2 - DAMPING**2) ** 0.5
    return (-DAMPING * t).exp() * ((w * t).cos() + DAMPING / w * (w * t).sin())


def derivative(u, t):
    """Each u depends on its own t alone, so the gradient of their sum holds every du/dt."""
    return tl.autograd.grad(u.sum(), t, create_graph=True)[0]


@tl.compile
def step():
    t = (tl.rand(128, 1) * END).requires_grad_()
    u = solution(t)
    speed = derivative(u, t)
    loss = (derivative(speed, t) + 2 * DAMPING * speed + FREQUENCY**2 * u).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.detach()


for _ in (progress := trange(args.steps, disable=None)):
    progress.set_postfix_str(f"loss {step():.1e}", refresh=False)
    schedule.step()

with tl.no_grad():
    t = tl.linspace(0, END, 400)[:, None]
    found, wanted = solution(t), exact(t)
print(f"largest error: {(found - wanted).abs().max():.1e}")

figure, (top, bottom) = plt.subplots(2, figsize=(7, 4.5), sharex=True, height_ratios=(2, 1), layout="constrained")
top.plot(t, wanted, color="lightgrey", linewidth=6, label="exact")
top.plot(t, found, label="network")
top.set(ylabel="u(t)")
top.legend()
bottom.plot(t, found - wanted)
bottom.set(xlabel="t", ylabel="error")
figure.savefig(args.out)
print("wrote", args.out)
