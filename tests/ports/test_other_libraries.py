"""TensorBoard reads our logs, and einops works on our tensors."""

import copy

import numpy as np
import pytest

import tinygrad_lite as tl
from tinygrad_lite import nn


def test_tensorboard_reads_the_log(tmp_path):
    reading = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    pytest.importorskip("tensorboardX")
    model = nn.Linear(2, 3)
    with tl.utils.tensorboard.SummaryWriter(tmp_path) as writer:
        for step in tl.arange(3):
            writer.add_scalar("loss", model.bias.sum() * 0 + step / 2, global_step=step)
        writer.add_scalar("vector of one", tl.ones(1), 0)
        writer.add_scalars("pair", {"a": tl.tensor(1.5)}, 0)
        writer.add_histogram("weight", model.weight, 0)
        writer.add_image("image", tl.rand(3, 5, 7), 0)
        writer.add_images("images", tl.rand(2, 3, 5, 7), 0)
        writer.add_text("note", "héllo")
        writer.add_hparams({"lr": 0.1}, {"best": tl.tensor(2.0)}, run_name="tried")
        writer.add_embedding(model.weight, metadata=tl.arange(3))
        writer.add_graph(model, tl.ones(1, 2))
    log, pair, tried = (reading.EventAccumulator(str(tmp_path / name)).Reload() for name in ("", "pair/a", "tried"))
    assert [(event.step, event.value) for event in log.Scalars("loss")] == [(0, 0), (1, 0.5), (2, 1)]
    assert log.Histograms("weight")[0].histogram_value.sum == pytest.approx(model.weight.sum().item(), abs=1e-6)
    assert (log.Images("image")[0].height, log.Images("image")[0].width) == (5, 7) and log.Images("graph")
    assert log.Tensors("note/text_summary")[0].tensor_proto.string_val == ["héllo".encode()]
    assert pair.Scalars("pair")[0].value == 1.5 and tried.Scalars("best")[0].value == 2
    assert writer.log_dir == str(tmp_path) and model.weight.grad is None


CALLS = {
    "rearrange": lambda e, x: e.rearrange(x, "b (h p) w -> h (b w) p", p=2),
    "a list": lambda e, x: e.rearrange([x, x * 2], "n b h w -> b (n h) w"),
    "repeat": lambda e, x: e.repeat(x, "b h w -> b (h 2) w c", c=3),
    "einsum": lambda e, x: e.einsum(x, x, "b row w, b column w -> b row column"),
    "pack": lambda e, x: e.unpack(*e.pack([x, x[:, 0]], "b * w"), "b * w")[1],
    **{how: lambda e, x, how=how: e.reduce(x, "b h w -> h", how) for how in ("min", "max", "sum", "mean", "prod")},
}


@pytest.mark.parametrize("name", CALLS)
def test_einops_gives_numpys_values_and_right_gradients(name):
    einops = pytest.importorskip("tinygrad_lite.einops")
    values = np.random.default_rng(0).normal(size=(2, 4, 3))
    x = tl.tensor(values, requires_grad=True)
    np.testing.assert_allclose(CALLS[name](einops, x).detach(), CALLS[name](einops, values))
    assert tl.autograd.gradcheck(lambda x: CALLS[name](einops, x), (x,))


def test_einops_layers():
    einops = pytest.importorskip("tinygrad_lite.einops")
    model = nn.Sequential(einops.Rearrange("b (n d) -> b n d", d=2), einops.Reduce("b n d -> b d", "max"))
    assert copy.deepcopy(model)(tl.arange(6.0)[None]).tolist() == [[4, 5]]
