"""Train one network on several processes, each with its share of every batch.

mpiexec -n 2 python examples/data_parallel.py
"""

import argparse

import tinygrad_lite as tl
import tinygrad_lite.distributed as dist
import tinygrad_lite.nn.functional as F
from tinygrad_lite import datasets, nn, optim
from tinygrad_lite.utils.data import TensorDataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="a folder of IDX files, or mnist.npz; without it, the package's 1,000 digits")
parser.add_argument("--epochs", type=int, default=10)
args = parser.parse_args()
dist.init_process_group()
tl.manual_seed(0)

train, test = datasets.mnist(args.data)
loader = dist.ShardedLoader(TensorDataset(*train), batch_size=64, shuffle=True)

model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Dropout(0.3), nn.Linear(256, 10))
dist.replicate(model)
optimizer = optim.AdamW(model.parameters(), lr=0.003)
update = tl.compile(optimizer.step)


@tl.compile
def differentiate(images, labels):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(images), labels)
    loss.backward()
    return loss.detach()


for epoch in range(1, args.epochs + 1):
    total = tl.zeros(())
    for (images, labels), count in loader:
        total += count * differentiate(images, labels)
        dist.average_gradients(model.parameters(), count)  # between the compiled parts, and not inside one
        update()
    dist.all_reduce(total)
    if dist.get_rank() == 0:
        print(f"epoch {epoch}: loss {total / len(train.labels):.3f}")

if dist.get_rank() == 0:
    model.eval()
    with tl.no_grad():
        accuracy = (model(test.images).argmax(1) == test.labels).float().mean()
    print(f"test accuracy: {accuracy:.2%} with {dist.get_world_size()} ranks")
