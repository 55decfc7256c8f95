"""Lines that PyTorch scripts of all ages hold."""

import math

import pytest

import tinygrad_lite as tl
from tinygrad_lite import nn
from tinygrad_lite.autograd import Variable
from tinygrad_lite.backends import cudnn
from tinygrad_lite.compiler import Compiled
from tinygrad_lite.distributions import Categorical, Normal
from tinygrad_lite.utils.data.dataloader import DataLoader


def test_a_script_finds_no_gpu():
    tl.set_num_threads(1), tl.use_deterministic_algorithms(True), tl.set_float32_matmul_precision("high")
    tl.cuda.empty_cache()
    assert not (cudnn.is_available() or tl.backends.mps.is_available() or tl.accelerator.is_available())
    assert tl.accelerator.current_accelerator() is None and DataLoader is tl.utils.data.DataLoader


def test_variable_starts_a_graph():
    data = tl.ones(2)
    x = Variable(data, requires_grad=True)
    (x * x).sum().backward()
    assert x.grad.tolist() == [2, 2] and not data.requires_grad


@pytest.mark.parametrize("make", [tl.Tensor, tl.FloatTensor, tl.ones(1).new])
def test_old_constructors_tell_sizes_from_data(make):
    x = tl.ones(2, 3)
    assert make(x.size()).shape == make(2, 3).shape == (2, 3) and make([2, 3]).tolist() == [2, 3]
    assert x.size().numel() == 6 and x.long().new(2).dtype == tl.int64
    assert make(x.shape).shape == (2, 3) and make((2, 3)).tolist() == [2, 3]


def test_reshaping_in_place_keeps_the_graph():
    w = tl.ones(2, requires_grad=True)
    y = w * 3
    assert y.unsqueeze_(0).t_() is y and y.shape == (2, 1)
    y[0] = 0
    y.sum().backward()
    assert w.grad.tolist() == [0, 3]
    for refused in (w, tl.ones(2, 2)[0]):
        with pytest.raises(RuntimeError, match=r"x = x.unsqueeze\(...\)"):
            refused.unsqueeze_(0)


def test_they_replay():
    def step(x):
        y = (x * 2).unsqueeze_(0)
        chosen = Categorical(logits=y)
        drawn = chosen.log_prob(chosen.sample()) + Normal(y, 2.0).rsample()
        return drawn + nn.functional.relu(y).view(y.size()) + y.new(y.size())

    compiled = Compiled(step, fullgraph=True, native=False)
    for seed in range(6):
        x = tl.randn(3)
        tl.manual_seed(seed)
        expected = step(x)
        tl.manual_seed(seed)
        assert tl.allclose(compiled(x), expected)
    assert compiled.replays


def test_a_compiled_function_returns_sizes():
    compiled = Compiled(lambda x: (x + 1, x.size()), fullgraph=True, native=False)
    assert [compiled(tl.ones(2, 3))[1].numel() for _ in range(5)] == [6] * 5 and compiled.replays


def test_categorical():
    tl.manual_seed(0)
    weights = tl.tensor([[1.0, 3, 0], [0, 0, 2]], requires_grad=True)
    chosen = Categorical(weights)
    drawn = chosen.sample((4000,))
    assert drawn.float().mean(0).tolist() == pytest.approx([0.75, 2], abs=0.03)
    assert chosen.log_prob(tl.tensor([1, 2])).exp().tolist() == pytest.approx([0.75, 1])
    assert chosen.entropy().tolist() == pytest.approx([math.log(4) - 0.75 * math.log(3), 0])
    (chosen.log_prob(drawn).mean() + chosen.entropy().sum()).backward()
    assert weights.grad.isfinite().all() and Categorical(weights[0]).sample().shape == ()
    for bad in ([-1.0, 2], [0.0, 0]):
        with pytest.raises(RuntimeError, match="probs"):
            Categorical(tl.tensor(bad))


def test_normal():
    tl.manual_seed(0)
    loc, scale = tl.ones(1, requires_grad=True), tl.full((1,), 2.0, requires_grad=True)
    normal = Normal(loc, scale)
    drawn = normal.sample((4000,))
    assert not drawn.requires_grad and [drawn.mean().item(), drawn.std().item()] == pytest.approx([1, 2], abs=0.1)
    assert -normal.log_prob(drawn).mean().item() == pytest.approx(normal.entropy().item(), abs=0.05)
    assert normal.log_prob(loc).exp().item() == pytest.approx(1 / math.sqrt(8 * math.pi))
    (value := normal.rsample()).backward()
    assert loc.grad.item() == 1 and scale.grad.item() == pytest.approx((value.item() - 1) / 2, abs=1e-6)
    with pytest.raises(RuntimeError, match="scale"):
        Normal(0, -1)


def test_instance_norm_is_group_norm_with_a_group_for_each_channel():
    x = tl.randn(2, 3, 4, 5)
    expected = nn.GroupNorm(3, 3)(x)
    assert tl.allclose(nn.InstanceNorm2d(3, affine=True)(x), expected, atol=1e-5)
    assert tl.allclose(nn.InstanceNorm1d(3)(x[0].flatten(1)), expected[0].flatten(1), atol=1e-5)
    with pytest.raises(RuntimeError, match="4 channels"):
        nn.InstanceNorm2d(4)(x)


def test_to_takes_copy_by_position():
    x = tl.ones(2)
    assert x.to(tl.float32, True) is x and x.to("cpu", tl.float32, True, False) is x
    x.to(tl.float32, False, True).zero_()
    assert x.tolist() == [1, 1]
