"""examples/gpt2.py against `transformers`."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import tinygrad_lite as tl

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
hub = pytest.importorskip("huggingface_hub")

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "gpt2.py")
PROMPT = "Dropout is a mask and a multiply, and its derivative is"


@pytest.fixture(scope="module")
def folder():
    """The first run downloads distilgpt2, 350 MB."""
    return hub.snapshot_download("distilbert/distilgpt2", allow_patterns=runpy.run_path(EXAMPLE)["FILES"])


def test_logits_and_greedy_text_match(folder, monkeypatch, capsys):
    example = runpy.run_path(EXAMPLE)
    model, tokenizer = example["load"](folder)
    theirs = transformers.GPT2LMHeadModel.from_pretrained(folder).eval()
    tokens = tokenizer.encode(PROMPT).ids
    with torch.no_grad(), tl.no_grad():
        np.testing.assert_allclose(
            model(tl.tensor(tokens)), theirs(torch.tensor([tokens])).logits[0], rtol=0, atol=1e-3
        )
        for _ in range(10):
            tokens.append(theirs(torch.tensor([tokens])).logits[0, -1].argmax().item())

    monkeypatch.setattr(sys, "argv", [EXAMPLE, PROMPT, "--model", folder, "--tokens", "10", "--top-k", "1"])
    example["main"]()
    assert capsys.readouterr().out == tokenizer.decode(tokens) + "\n"


@pytest.mark.parametrize(
    "settings",
    [
        {"activation_function": "relu", "n_inner": 10, "layer_norm_epsilon": 0.1},
        {"activation_function": "gelu", "tie_word_embeddings": False, "scale_attn_weights": False},
        {"scale_attn_by_inverse_layer_idx": True},
        {"activation_function": "mish"},
    ],
)
def test_other_settings_in_shards(settings, tmp_path):
    from tokenizers import Tokenizer, models

    sizes = {"vocab_size": 20, "n_positions": 8, "n_embd": 8, "n_layer": 3, "n_head": 2, "initializer_range": 0.5}
    theirs = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **settings)).eval()
    theirs.save_pretrained(tmp_path, max_shard_size="4KB")
    Tokenizer(models.BPE()).save(str(tmp_path / "tokenizer.json"))
    assert (tmp_path / "model.safetensors.index.json").exists()
    load, tokens = runpy.run_path(EXAMPLE)["load"], [3, 1, 4, 1, 5]
    if "mish" in settings.values():
        with pytest.raises(ValueError, match="activations"):
            load(tmp_path)
    else:
        expected = theirs(torch.tensor([tokens])).logits[0].tolist()
        np.testing.assert_allclose(load(tmp_path)[0](tl.tensor(tokens)).tolist(), expected, atol=1e-4)
