"""Train a small GPT to write Shakespeare, one character at a time. The sizes are nanoGPT's for a CPU."""

import argparse
import math
from pathlib import Path

import pooch
from tqdm import trange

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn, optim

SHAKESPEARE = "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt"
SHA256 = "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"
LAYERS, HEADS, WIDTH, CONTEXT, BATCH, WARM_UP = 4, 4, 128, 64, 12, 100

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--text", help="a UTF-8 file to learn from; without it, Tiny Shakespeare (1 MB) is downloaded")
parser.add_argument("--steps", type=int, default=2000)
parser.add_argument("--length", type=int, default=400, help="characters to write at the end")
args = parser.parse_args()
tl.manual_seed(0)

try:
    text = Path(args.text or pooch.retrieve(SHAKESPEARE, SHA256)).read_text(encoding="utf-8-sig")
except (OSError, UnicodeDecodeError) as error:
    parser.error(f"cannot read {args.text or SHAKESPEARE} as UTF-8 text: {error}")
if len(text) < 10 * (CONTEXT + 1):
    parser.error(f"the text needs at least {10 * (CONTEXT + 1)} characters")
alphabet = sorted(set(text))
code = {character: number for number, character in enumerate(alphabet)}
tokens = tl.tensor([code[character] for character in text])
train, validation = tokens[: len(text) * 9 // 10], tokens[len(text) * 9 // 10 :]


class Block(nn.Module):
    """Each position gathers from those before it, and then thinks alone."""

    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH, bias=False), nn.LayerNorm(WIDTH, bias=False)
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * WIDTH, bias=False), nn.Linear(WIDTH, WIDTH, bias=False)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH, bias=False), nn.Linear(4 * WIDTH, WIDTH, bias=False)

    def forward(self, x):
        # From (batch, time, 3 * width) to three of (batch, heads, time, width / heads).
        q, k, v = self.qkv(self.norm1(x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4).unbind()
        gathered = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(gathered.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x))))


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.token, self.position = nn.Embedding(len(alphabet), WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.Sequential(*[Block() for _ in range(LAYERS)])
        self.norm = nn.LayerNorm(WIDTH, bias=False)
        nn.init.normal_(self.token.weight, std=0.02)
        nn.init.normal_(self.position.weight, std=0.02)

    def forward(self, tokens):
        x = self.token(tokens) + self.position(tl.arange(tokens.shape[1]))
        return F.linear(self.norm(self.blocks(x)), self.token.weight)  # the same table reads and writes


def loss_at(data, starts):
    """The loss of guessing each next character, in the windows that begin at `starts`."""
    windows = data[starts[:, None] + tl.arange(CONTEXT + 1)]
    return F.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())


def rate(step):
    """A warm-up, and then half a cosine wave from 1 down to 0.1."""
    if step < WARM_UP:
        return (step + 1) / WARM_UP
    return 0.55 + 0.45 * math.cos(math.pi * (step - WARM_UP) / max(args.steps - WARM_UP, 1))


model = GPT()
matrices, gains = ([p for p in model.parameters() if p.ndim == ndim] for ndim in (2, 1))
groups = [{"params": matrices, "weight_decay": 0.1}, {"params": gains, "weight_decay": 0.0}]
optimizer = optim.AdamW(groups, lr=1e-3, betas=(0.9, 0.99))
schedule = optim.lr_scheduler.LambdaLR(optimizer, rate)


@tl.compile
def step(starts):
    optimizer.zero_grad()
    loss = loss_at(train, starts)
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    return loss.detach()


for _ in (progress := trange(args.steps, disable=None)):
    progress.set_postfix_str(f"loss {step(tl.randint(len(train) - CONTEXT, (BATCH,))):.3f}", refresh=False)
    schedule.step()

with tl.no_grad():
    starts = tl.arange(0, len(validation) - CONTEXT, CONTEXT)
    loss = sum(loss_at(validation, some) * len(some) for some in starts.split(32)) / len(starts)
    print(f"validation loss: {loss:.3f}\n")

    written = [code.get("\n", 0)]
    for _ in range(args.length):
        logits = model(tl.tensor([written[-CONTEXT:]]))[0, -1]
        written.append(tl.multinomial((logits / 0.8).softmax(0), 1).item())
print("".join(alphabet[number] for number in written[1:]))
