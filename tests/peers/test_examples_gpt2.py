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
