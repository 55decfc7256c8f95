"""A convolutional network that reads 99% of MNIST's test digits, and a picture of some that it gets wrong.

Without --data or --download, it has only the package's 1,000 training digits, and does worse.
"""

import argparse

import matplotlib.pyplot as plt
from tqdm import tqdm

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import datasets, nn, optim
from tinygrad_lite.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="a folder of IDX files, or mnist.npz")
parser.add_argument("--download", action="store_true")
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--out", default="cnn.png")
args = parser.parse_args()
tl.manual_seed(0)

train, test = datasets.mnist(args.data, args.download)
loader = DataLoader(TensorDataset(*train), batch_size=100, shuffle=True)

model = nn.Sequential(
    nn.Unflatten(1, (1, 28, 28)),
    nn.Conv2d(1, 16, 5),  # 24 by 24
    nn.MaxPool2d(2),
    nn.ReLU(),
    nn.Conv2d(16, 32, 5),  # 8 by 8
    nn.MaxPool2d(2),
    nn.ReLU(),
    nn.Flatten(),
    nn.Dropout(0.25),
    nn.Linear(32 * 4 * 4, 128),
    nn.ReLU(),
    nn.Linear(128, 10),
)
optimizer = optim.AdamW(model.parameters())
schedule = optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.01, total_steps=args.epochs * len(loader))


@tl.compile
def step(images, labels):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
    return loss.detach()


for epoch in range(1, args.epochs + 1):
    for images, labels in (progress := tqdm(loader, f"epoch {epoch}", disable=None)):
        progress.set_postfix_str(f"loss {step(images, labels):.3f}", refresh=False)
        schedule.step()

model.eval()
with tl.no_grad():
    guesses = tl.cat([model(images).argmax(1) for images in test.images.split(500)])
wrong = (guesses != test.labels).nonzero()[:, 0].tolist()
print(f"test accuracy: {1 - len(wrong) / len(guesses):.2%}")

figure, grid = plt.subplots(3, 10, figsize=(10, 3.8), subplot_kw={"xticks": [], "yticks": []}, layout="constrained")
figure.suptitle(f"The first of {len(wrong)} mistakes in {len(guesses):,} digits")
for axes, index in zip(grid.flat, wrong, strict=False):
    axes.imshow(test.images[index].reshape(28, 28), cmap="gray_r")
    axes.set_title(f"{test.labels[index]} read as {guesses[index]}", fontsize=9)
figure.savefig(args.out)
print("wrote", args.out)
