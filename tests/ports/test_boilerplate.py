"""What scripts say about GPUs and mixed precision changes nothing, or is an error."""

import importlib

import numpy as np
import pytest

import tinygrad_lite as tl
from tinygrad_lite import nn
from tinygrad_lite.autograd import functional
from tinygrad_lite.utils.data import DataLoader, TensorDataset


def test_a_scaled_step_is_a_plain_step():
    w = tl.ones(1, requires_grad=True)
    optimizer, scaler = tl.optim.SGD([w], lr=0.5), tl.cuda.amp.GradScaler()
    with tl.autocast("cuda", dtype=tl.bfloat16), tl.autocast("cpu", enabled=False), tl.backends.cuda.sdp_kernel():
        loss = tl.cuda.amp.autocast(False)(lambda: (w * 3).sum())()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer), scaler.step(optimizer), scaler.update(), scaler.load_state_dict(scaler.state_dict())
    assert w.tolist() == [-0.5] and w.dtype != tl.bfloat16


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: tl.autocast("cpu"), "enabled=False"),
        (lambda: tl.GradScaler("cpu"), "enabled=False"),
        (lambda: tl.ones(1).to(tl.bfloat16), "bfloat16"),
        (lambda: tl.zeros(1, dtype=tl.bfloat16), "bfloat16"),
        (lambda: tl.ones(1).to(tl.device("cuda")), "CPU only"),
        (lambda: tl.set_default_device("cuda"), "CPU only"),
        (lambda: tl.cuda.FloatTensor(1), "CPU only"),
        (lambda: tl.ones(1).type(tl.cuda.FloatTensor), "CPU only"),
        (lambda: tl.sparse_coo_tensor([[0]], [1.0]), "zeros"),
        (lambda: nn.parallel.DistributedDataParallel(nn.Identity()), "average_gradients"),
        (lambda: importlib.import_module("tinygrad_lite.utils.model_zoo").load_url("x"), "fetch"),
        (lambda: tl.jit.trace(nn.Identity(), tl.ones(1)), "onnx"),
    ],
)
def test_using_what_is_absent_says_what_to_do(use, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        use()


def test_data_parallel_calls_its_module_and_keeps_pytorchs_names():
    layer, x = nn.Linear(2, 1), tl.ones(3, 2)
    assert list(nn.DataParallel(layer).state_dict()) == ["module.weight", "module.bias"]
    assert tl.equal(nn.DataParallel(tl.jit.script(layer))(x), layer(x))


def test_a_second_path_leads_to_the_same_module_and_hides_no_other():
    assert importlib.import_module("tinygrad_lite.cuda.amp") is tl.amp
    assert importlib.import_module("tinygrad_lite.nn.modules.linear").Linear is nn.modules.Linear is nn.Linear
    assert nn.linear.__name__ == "tinygrad_lite.nn.linear" and nn.modules.utils._pair(3) == (3, 3)
    assert tl.distributions.bernoulli.Bernoulli is tl.distributions.Bernoulli and tl.vision.datasets.folder.ImageFolder
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("tinygrad_lite.backends.nothing")


def test_every_export_exists():
    for module in (tl, nn, nn.functional, tl.utils.data, tl.distributions, tl.vision.transforms):
        assert [name for name in module.__all__ if not hasattr(module, name)] == []


def test_products_with_jacobians():
    x, v = tl.tensor([1.0, 2.0]), tl.tensor([3.0, -1.0])
    assert functional.vjp(lambda x: x.flip(0) * x[0], x, v)[1].tolist() == [4, 3]
    assert functional.jvp(lambda x: x.flip(0) * x[0], x, v)[1].tolist() == [5, 6]
    assert [each.tolist() for each in functional.vjp(tl.dot, (x, v))[1]] == [[3, -1], [1, 2]]
    x.requires_grad_()
    assert not functional.vjp(tl.exp, x, v)[1].requires_grad
    functional.vjp(tl.square, x, v, create_graph=True)[1].sum().backward()
    assert x.grad.tolist() == [6, -2]
    with pytest.raises(RuntimeError, match="single number"):
        functional.vjp(tl.exp, x)


def test_a_hard_gumbel_draw_is_one_hot_with_softmaxs_chances():
    tl.manual_seed(0)
    logits = tl.tensor([1.0, 3.0, 0.0]).log().requires_grad_()
    drawn = nn.functional.gumbel_softmax(logits.expand(4000, 3), hard=True)
    drawn[:, 0].sum().backward()
    assert drawn.unique().tolist() == [0, 1] and drawn.mean(0).tolist() == pytest.approx([0.25, 0.75, 0], abs=0.03)
    assert logits.grad[0] > 0 > logits.grad[1] and logits.grad[2] == 0


def test_an_averaged_model():
    from tinygrad_lite.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

    model = nn.BatchNorm1d(1)
    mean, moving = AveragedModel(model), AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.5), use_buffers=True)
    for value in (2, 4, 12):
        model.weight.data.fill_(value), model.running_mean.fill_(value)
        mean.update_parameters(model), moving.update_parameters(model)
    assert [each.state_dict()["module.weight"] for each in (mean, moving)] == [6, 7.5] and model.weight == 12
    assert (mean.module.running_mean, moving.module.running_mean, mean.n_averaged) == (12, 7.5, 3)


def test_older_spellings():
    x = tl.arange(4.0)
    assert x.new().resize_as_(x).tolist() == [0] * 4 and x.resize(2, 2).shape == (2, 2) and x.get_device() == -1
    assert x.resize_(3, 1).tolist() == [[0], [1], [2]] and x.resize_((2, 2)).tolist() == [[0, 1], [2, 0]]
    assert x.addmm_(tl.eye(2), tl.ger(tl.ones(2), tl.ones(2)), alpha=2).tolist() == x.tolist() == [[2, 3], [4, 2]]
    try:
        tl.set_default_tensor_type("torch.DoubleTensor")
        assert tl.ones(1).dtype == tl.float64
    finally:
        tl.set_default_tensor_type(tl.FloatTensor)
    assert tl.ones(1).dtype == tl.float32


def test_assert_close():
    tl.testing.assert_close({"a": [tl.ones(2) + 1e-6, 3]}, {"a": [tl.ones(2), 3]})
    for other in (tl.ones(2) + 1e-4, tl.ones(1), tl.ones(2).double(), tl.ones(2) * tl.nan, [tl.ones(2)] * 2):
        with pytest.raises(AssertionError):
            tl.testing.assert_close(tl.ones(2), other)


@pytest.mark.parametrize("collate_fn", [None, tl.tensor])
def test_a_dataset_may_fetch_a_whole_batch(collate_fn):
    class Negated(TensorDataset):
        def __getitems__(self, indices):
            return [-index for index in indices]

    loader = DataLoader(tl.utils.data.Subset(Negated(tl.zeros(9)), [7, 2, 4]), 2, collate_fn=collate_fn)
    assert [batch.tolist() for batch in loader] == [[-7, -2], [-4]]


class Foreign:
    """Another library's tensor."""

    def __init__(self, values):
        self.values = np.array(values, np.float32)
        self.shape, self.dtype, self.__dlpack__ = self.values.shape, self.values.dtype, self.values.__dlpack__

    def detach(self):
        return self

    def __array__(self, dtype=None, copy=None):
        return self.values


def test_samples_may_be_another_librarys_tensors():
    (x, y), *_ = DataLoader([(Foreign([1, 2]), 0), (Foreign([3, 4]), 1)], batch_size=2)
    assert isinstance(x, tl.Tensor) and x.tolist() == [[1, 2], [3, 4]] and y.tolist() == [0, 1]
    assert isinstance(TensorDataset(Foreign([1, 2]))[0][0], tl.Tensor)
