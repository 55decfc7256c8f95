"""`.data = ...`, `Parameter(...)` and copies share values as in PyTorch, and threads lose none of their writes."""

import copy
import pickle
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tinygrad_lite as tl
from tinygrad_lite import nn, optim


def test_weights_tied_through_data_train_as_one():
    a, b = nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False)
    nn.init.ones_(a.weight)
    b.weight.data = a.weight.data
    optimizer = optim.SGD([a.weight, b.weight], lr=0.25)
    (a.weight.sum() + 2 * b.weight.sum()).backward()
    optimizer.step()
    assert a.weight.tolist() == b.weight.tolist() == [[0.25, 0.25], [0.25, 0.25]]
    assert (a.weight.grad[0, 0].item(), b.weight.grad[0, 0].item()) == (1, 2)


def test_a_parameter_made_from_a_view_shares_both_ways():
    a = nn.Parameter(tl.zeros(2, 3))
    turned = nn.Parameter(a.t())
    with tl.no_grad():
        a[0] += 1
        turned[0] += 10
    assert a.tolist() == turned.T.tolist() == [[11, 1, 1], [10, 0, 0]]
    assert isinstance(turned, nn.Parameter) and turned.is_leaf and repr(turned).startswith("Parameter")
    assert type(copy.deepcopy(turned)) is type(pickle.loads(pickle.dumps(turned))) is nn.Parameter


@pytest.mark.parametrize("make", [lambda: tl.zeros(2, 2), lambda: tl.zeros(4).view(2, 2), lambda: tl.zeros(3, 2)[1:]])
@pytest.mark.parametrize("holder", [nn.Parameter, nn.Buffer, tl.Tensor, copy.copy])
def test_a_write_to_the_data_reaches_its_holder_and_back(make, holder):
    data = make()
    held = holder(data)
    nn.init.ones_(data)
    with tl.no_grad():
        held[0] += 1
    assert held.tolist() == data.tolist() == [[2, 2], [1, 1]]


def test_a_parameter_of_a_temporary_is_a_plain_one():
    assert type(nn.Parameter(tl.zeros(2))) is nn.Parameter
    twice = nn.init.normal_(nn.Parameter(nn.Parameter(tl.zeros(2))))
    assert type(twice) is nn.Parameter
    stretched = nn.Parameter(tl.zeros(1).expand(2))
    with tl.no_grad():
        stretched[0] = 1
    assert type(stretched) is nn.Parameter and stretched.tolist() == [1, 0]


def test_an_einsum_that_only_rearranges_is_a_view():
    x = tl.ones(2, 2)
    tl.einsum("ii->i", x).zero_()
    tl.einsum("ij->ji", x)[0] += 1
    assert x.tolist() == [[1, 1], [2, 0]]


def test_a_snapshot_is_never_shared():
    layer = nn.Linear(1, 1)
    state = layer.state_dict()
    before = state["bias"].item()
    layer.bias.data = state["bias"]
    layer.bias.data += 1
    assert (state["bias"].item(), layer.bias.item()) == (before, np.float32(before) + 1)


def test_data_of_another_shape_from_the_same_values():
    w = tl.arange(6.0)
    head = w[:2]
    w.data = w.data[3:]
    w += 10
    assert (w.tolist(), head.tolist()) == ([13, 14, 15], [0, 1])


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2)])
def test_a_deep_copy_shares_within_itself_only(order):
    base = tl.zeros(3)
    originals = [base, base[1:], base[2:]]
    copies = dict(zip(order, copy.deepcopy([originals[i] for i in order]), strict=True))
    copies[2] += 1
    assert [each[-1].item() for each in copies.values()] == [1] * len(order) and not base.any()


def test_tensor_of_a_tuple_a_shape_or_a_tensor():
    x = tl.ones(2, 3, requires_grad=True)
    assert tl.Tensor((2, 3)).tolist() == tl.LongTensor((2, 3)).tolist() == [2, 3]
    assert tl.Tensor(x.shape).shape == tl.Tensor(x.shape[:1] + (3,)).shape == tl.Tensor(x[:].shape).shape == (2, 3)
    tl.Tensor(x).sum().backward()
    assert x.grad.tolist() == x.tolist()


def test_sizes_stay_sizes_however_they_are_made():
    shape = tl.ones(2, 3).shape
    assert tl.Tensor((4,) + shape).shape == (4, 2, 3)  # noqa: RUF005
    assert tl.Tensor(shape * 2).shape == tl.Tensor(2 * shape).shape == (2, 3, 2, 3)
    assert tl.Tensor(np.prod(shape)).shape == tl.ones(1).new(np.int32(6)).shape == (6,)
    assert tl.LongTensor(*np.array(shape)).shape == (2, 3)


@pytest.mark.parametrize("make", [tl.Tensor, tl.FloatTensor, tl.ones(1).new])
@pytest.mark.parametrize("written", [0, 1])
def test_gradients_follow_a_write_to_a_tensor_of_a_tensor(make, written):
    x = tl.ones(2, 3, requires_grad=True)
    both = [y := (x * 2).T, make(y)]
    both[written].mul_(3)
    both[1 - written].sum().backward()
    assert (x.grad == 6).all() and (both[1 - written] == 6).all()


@pytest.mark.parametrize("shape", [(), (3,), (70_000,)])
def test_a_learning_rate_may_be_a_vector_of_one(shape):
    p = nn.Parameter(tl.ones(shape))
    p.sum().backward()
    optim.Adam([p], lr=tl.tensor([0.25])).step()
    assert tl.allclose(p, tl.full(shape, 0.75), atol=1e-4)


@pytest.fixture
def in_threads():
    """Runs `work(thread number)` in four threads that switch as often as they can."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(4) as pool:
        yield lambda work: list(pool.map(work, range(4)))
    sys.setswitchinterval(interval)


def add_to_row(out, i):
    out[i] += 1


OWN_ROWS = {
    "assignment": lambda out, i: out.__setitem__(i, tl.ones(out.shape[1:])),
    "list": lambda out, i: out.__setitem__([i], 1.0),
    "view": lambda out, i: out[i].fill_(1),
    "data": lambda out, i: out.data[i].add_(1),
    "+=": add_to_row,
    "index_add_": lambda out, i: out.T.index_add_(1, tl.tensor([i]), tl.ones(600, 1)),
    "mask": lambda out, i: out.__setitem__((tl.arange(200) == i)[:, None].expand(200, 600), 1.0),
}


@pytest.mark.parametrize("write", OWN_ROWS)
def test_threads_fill_their_own_rows(in_threads, write):
    out = tl.zeros(200, 600)
    in_threads(lambda thread: [OWN_ROWS[write](out, i) for i in range(thread, 200, 4)])
    assert (out == 1).all()


@pytest.mark.parametrize("add", [lambda x: x.add_(1), lambda x: add_to_row(x, slice(None)), lambda x: x.data.add_(1)])
def test_threads_add_to_the_same_elements(in_threads, add):
    total = tl.zeros(2000)
    in_threads(lambda thread: [add(total) for _ in range(100)])
    assert (total == 400).all()


def test_threads_write_gradients_into_one_buffer(in_threads):
    out, w = tl.zeros(100, 100), tl.ones(100, requires_grad=True)
    in_threads(lambda thread: [out.__setitem__(i, w * 2) for i in range(thread, 100, 4)])
    out.sum().backward()
    assert (w.grad == 200).all()


@pytest.mark.skipif(not hasattr(signal, "raise_signal"), reason="needs signals")
def test_ops_run_inside_an_op(tmp_path):
    """As when a signal handler saves a checkpoint, or somebody types into a debugger."""
    from tinygrad_lite.engine.dispatch import unary
    from tinygrad_lite.engine.op import Op

    model, x = nn.Linear(2, 2), tl.ones(2)

    def interrupted(array):
        signal.raise_signal(signal.SIGINT)
        return array / 0

    def handler(*ignored):
        x.add_((x + 1).sum())
        tl.save(model.state_dict(), tmp_path / "model.safetensors")

    before = signal.signal(signal.SIGINT, handler)
    try:
        result = unary(Op("interrupted", interrupted))(tl.ones(()))
    finally:
        signal.signal(signal.SIGINT, before)
    assert (result.item(), x.tolist()) == (np.inf, [5, 5])
    assert tl.equal(tl.load(tmp_path / "model.safetensors")["bias"], model.bias)
