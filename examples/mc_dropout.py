"""Monte-Carlo dropout: leave dropout on at test time, and average the predictions of many masks.

With enough masks the average matches what `.eval()` gives in one pass. Where the masks disagree, the model is unsure.
"""

import argparse
from dataclasses import replace

import matplotlib.pyplot as plt
from tqdm import trange

import tinygrad_lite as tl
from tinygrad_lite import datasets, experiments, nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=2000)
parser.add_argument("--samples", type=int, default=100)
parser.add_argument("--out", default="mc_dropout.png")
args = parser.parse_args()

data = datasets.sample_digits()
setup = replace(experiments.PRESETS["quick"], steps=args.steps, epochs=None, measurements=1)
run = experiments.train(setup, data, compiled=True)
images, labels = data.test

run.model.eval()
total, errors = 0, []
with tl.no_grad(), nn.utils.mc_dropout(run.model):
    for _ in trange(args.samples, desc="sampling masks", disable=None):
        total = total + run.model(images).softmax(1)
        errors.append(100 * (total.argmax(1) != labels).float().mean().item())
confidence, guesses = (total / args.samples).max(1)
doubtful = confidence.argsort()
one_pass = 100 * (1 - run.test[-1].accuracy)

print(
    f"test error: {errors[0]:.2f}% with one mask, {errors[-1]:.2f}% with {args.samples}, {one_pass:.2f}% with .eval()"
)
wrong, tenth = (guesses != labels)[doubtful].float(), len(labels) // 10
print(f"error on the least sure tenth: {wrong[:tenth].mean():.1%}; on the rest: {wrong[tenth:].mean():.1%}")

figure = plt.figure(figsize=(11, 4), layout="constrained")
halves = figure.add_gridspec(1, 2)
left, right = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
axes = left.subplots()
axes.plot(range(1, args.samples + 1), errors, label="average over masks")
axes.axhline(one_pass, color="black", linestyle="--", label="one pass with .eval()")
axes.set(xscale="log", xlabel="number of masks", ylabel="test error (%)")
axes.legend()
right.suptitle("The least sure digits")
for axes, index in zip(right.subplots(3, 5).flat, doubtful.tolist(), strict=False):
    axes.imshow(images[index].reshape(28, 28), cmap="gray_r")
    axes.set_title(f"{guesses[index]}? {confidence[index]:.0%} (is {labels[index]})", fontsize=9)
    axes.axis("off")
figure.savefig(args.out)
print("wrote", args.out)
