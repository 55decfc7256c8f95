"""GPT-2: load its weights from Hugging Face, and continue a text.

It needs `pip install huggingface_hub tokenizers`. The first run downloads distilgpt2 (350 MB).
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn

FILES = ["config.json", "tokenizer.json", "model*.safetensors*"]  # the weights may be in shards, with an index
ACTIVATIONS: dict[str, Callable[..., tl.Tensor]] = {"gelu": F.gelu, "relu": F.relu, "silu": F.silu, "swish": F.silu}
ACTIVATIONS |= dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh"], lambda x: F.gelu(x, approximate="tanh"))


class Block(nn.Module):
    """The layers have the names that they have in the file."""

    def __init__(self, config, number):
        super().__init__()
        width, self.heads, eps = config["n_embd"], config["n_head"], config.get("layer_norm_epsilon", 1e-5)
        inner = config.get("n_inner") or 4 * width
        self.activation = ACTIVATIONS[config.get("activation_function", "gelu_new")]
        self.scale = (width / self.heads) ** -0.5 if config.get("scale_attn_weights", True) else 1.0
        self.scale /= number + 1 if config.get("scale_attn_by_inverse_layer_idx") else 1
        self.ln_1, self.ln_2 = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)
        self.attn = nn.ModuleDict({"c_attn": nn.Linear(width, 3 * width), "c_proj": nn.Linear(width, width)})
        self.mlp = nn.ModuleDict({"c_fc": nn.Linear(width, inner), "c_proj": nn.Linear(inner, width)})

    def forward(self, x, past):
        """`x` is (time, width). `past` holds the keys and values of earlier tokens, and gains those of `x`."""
        q, k, v = self.attn["c_attn"](self.ln_1(x)).unflatten(1, (3, self.heads, -1)).permute(1, 2, 0, 3).unbind()
        if past:
            k, v = tl.cat([past["k"], k], dim=1), tl.cat([past["v"], v], dim=1)
        past.update(k=k, v=v)
        visible = tl.ones(len(x), k.shape[1], dtype=tl.bool).tril(k.shape[1] - len(x))
        gathered = F.scaled_dot_product_attention(q, k, v, attn_mask=visible, scale=self.scale)
        x = x + self.attn["c_proj"](gathered.transpose(0, 1).flatten(1))
        return x + self.mlp["c_proj"](self.activation(self.mlp["c_fc"](self.ln_2(x))))


class GPT2(nn.Module):
    def __init__(self, config):
        super().__init__()
        width = config["n_embd"]
        self.wte, self.wpe = nn.Embedding(config["vocab_size"], width), nn.Embedding(config["n_positions"], width)
        self.h = nn.ModuleList([Block(config, number) for number in range(config["n_layer"])])
        self.ln_f = nn.LayerNorm(width, config.get("layer_norm_epsilon", 1e-5))
        self.lm_head = (
            None if config.get("tie_word_embeddings", True) else nn.Linear(width, config["vocab_size"], False)
        )

    def forward(self, tokens, cache=None):
        """The logits for the token after each of `tokens`. A `cache` has one dict for each block."""
        cache = cache or [{} for _ in self.h]
        seen = cache[0]["k"].shape[1] if cache[0] else 0
        x = self.wte(tokens) + self.wpe(tl.arange(seen, seen + len(tokens)))
        for block, past in zip(self.h, cache, strict=True):
            x = block(x, past)
        return F.linear(self.ln_f(x), (self.lm_head or self.wte).weight)


def load(name):
    """The model and its tokenizer, from a folder or from the hub."""
    folder = Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=FILES))
    config = json.loads((folder / "config.json").read_bytes())
    if config.get("model_type", "gpt2") != "gpt2" or config.get("activation_function", "gelu") not in ACTIVATIONS:
        raise ValueError(f"{name} is not a GPT-2 with one of the activations {', '.join(ACTIVATIONS)}")
    saved = {key.removeprefix("transformer."): value for key, value in tl.load(folder).items()}
    saved.setdefault("wte.weight", saved.get("lm_head.weight"))  # tied weights may be saved under either name
    if not tl.equal(saved.get("lm_head.weight", saved["wte.weight"]), saved["wte.weight"]):
        config["tie_word_embeddings"] = False
    model = GPT2(config)
    # GPT-2 stores the weight of a linear layer as (in, out), where nn.Linear has (out, in).
    wanted = model.state_dict().keys() & saved.keys()  # the file may also hold attention masks
    model.load_state_dict({key: saved[key].t() if ".c_" in key else saved[key] for key in wanted})
    return model.eval(), Tokenizer.from_buffer((folder / "tokenizer.json").read_bytes())


@tl.no_grad()
def generate(model, tokens, count, top_k):
    """Yield `count` more tokens, each drawn from the `top_k` likeliest."""
    cache: list[dict[str, tl.Tensor]] = [{} for _ in model.h]
    for _ in range(count):
        logits, candidates = model(tl.tensor(tokens), cache)[-1].topk(top_k)
        tokens = candidates[tl.multinomial(logits.softmax(0), 1)].tolist()  # the cache remembers the others
        yield tokens[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best way to understand a neural network is")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a GPT-2 on the hub, or a folder")
    parser.add_argument("--tokens", type=int, default=50)
    parser.add_argument("--top-k", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    try:
        model, tokenizer = load(args.model)
    except (OSError, ValueError, RuntimeError) as error:
        parser.error(str(error))
    tokens, limit = tokenizer.encode(args.prompt).ids, model.wpe.num_embeddings
    if not tokens or len(tokens) + args.tokens > limit:
        parser.error(f"the prompt must not be empty, and with the new tokens must fit in {limit}")
    tl.manual_seed(args.seed)
    print(args.prompt, end="", flush=True)
    stream = DecodeStream(skip_special_tokens=False)  # one character can span two tokens
    for token in generate(model, tokens, args.tokens, args.top_k):
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
