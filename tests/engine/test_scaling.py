"""Memory kept and work done at ten times the size, counted in bytes and in calls, not on the clock."""

import contextlib
import copy
import ctypes
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import tinygrad_lite as tl
from tinygrad_lite import nn
from tinygrad_lite.utils.data import DataLoader, TensorDataset


def memory(work):
    """The bytes that the result of `work()` keeps, and the most that were in use on the way."""
    tracemalloc.start()
    try:
        result = work()  # noqa: F841
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def calls(work):
    count = 0

    def counter(frame, event, arg):
        nonlocal count
        count += event in ("call", "c_call")

    sys.setprofile(counter)
    try:
        work()
    finally:
        sys.setprofile(None)
    return count


def gradient_of_a_part(column):
    part = tl.zeros(len(column), requires_grad=True)
    (tl.cat([part, tl.zeros(1000 * len(column))]) * 2).sum().backward()
    return part.grad


def spent_loss(column):
    loss = (column[:3] * tl.ones(3, requires_grad=True)).sum()
    loss.backward()
    return loss


def as_state(column):
    layer = nn.Module()
    layer.register_buffer("column", column)
    return layer.state_dict()


COPIES = {
    "clone": tl.clone,
    "contiguous": lambda column: column.contiguous(),
    "deepcopy": copy.deepcopy,
    "pickle": lambda column: pickle.loads(pickle.dumps(column)),
    "tensor": tl.tensor,
    "to": lambda column: column.to(copy=True),
    "copy_": lambda column: tl.zeros(len(column)).copy_(column),
    "copy_ without a graph": tl.no_grad(lambda column: tl.zeros(len(column)).copy_(column)),
    "assignment": lambda column: (out := tl.zeros(len(column)), out.__setitem__(slice(None), column)),
    "numpy": lambda column: column.numpy(),
    "state_dict": as_state,
    "flip": lambda column: column.flip(0),
    "power of 1": lambda column: column**1,
    "a gradient": gradient_of_a_part,
    "a loss after backward": spent_loss,
}


@pytest.mark.parametrize("name", COPIES)
def test_a_copy_of_a_part_lets_the_whole_go(name):
    COPIES[name](tl.ones(100, 2)[:, 0])  # whatever loads on first use
    kept, _ = memory(lambda: COPIES[name](tl.ones(100, 10_000)[:, 0]))
    assert kept < 50_000  # of 4,000,000


READS = {
    "loader": lambda part: next(iter(DataLoader(TensorDataset(part), batch_size=8))),
    "rows": lambda part: part[tl.tensor([1, 2])],
    "list": lambda part: part[[1, 2], :5],
    "slice": lambda part: part[3:9] * 2,
    "index_select": lambda part: part.index_select(0, tl.tensor([1])),
    "gather": lambda part: part.gather(0, tl.tensor([[1]])),
    "embedding": lambda part: nn.functional.embedding(tl.tensor([1]), part),
    "element": lambda part: part.detach().T[3, 4].item(),
    "numpy": lambda part: part[3].numpy(),
    "write and read": lambda part: (part.__setitem__(0, 1.0), part[[1, 2]]),
}


@pytest.mark.parametrize("name", READS)
def test_reading_a_little_of_a_view_costs_little(name):
    table = tl.zeros(10_000, 100)
    table[:, 0] -= 1
    part = table[:8000]
    READS[name](part)
    assert memory(lambda: READS[name](part))[1] < 100_000  # of 3,200,000


TURNS = {
    "reshape": lambda h: h.view(-1).add_(1).view(1, -1),
    "transpose": lambda h: h.add_(1).T,
    "slide": lambda h: h.add_(1)[..., 1:],
    "index": lambda h: h[None].add_(1)[0],
    "detach": lambda h: h.detach().view(-1).add_(1).view(1, -1),
    "data": lambda h: h.T.data.add_(1),
    "without a graph": tl.no_grad(lambda h: h[:, 1:].add_(1)),
}


@pytest.mark.parametrize("name", TURNS)
def test_a_view_of_a_view_of_a_view_takes_linear_time(name):
    def loop(count):
        h = base = tl.zeros(1, 500)
        for _ in range(count):
            h = TURNS[name](h)
        assert base[0, -1].item() == h.flatten()[-1].item() == count

    assert calls(lambda: loop(400)) < 12 * calls(lambda: loop(40))


def test_gradients_pass_along_a_shortened_path():
    x, w = tl.arange(60.0).view(3, 20).clone().requires_grad_(), tl.tensor(2.0, requires_grad=True)
    h = base = x * 1
    for _ in range(18):
        h = h.T[1:].T
    h *= w
    (base.sum() + h[0, 0]).backward()
    assert x.grad.tolist() == [[1] * 18 + [4, 2], [1] * 18 + [2, 2], [1] * 18 + [2, 2]]
    assert w.grad.item() == x[:, 18:].sum().item() + 18


WAYS_OUT = [lambda x: x.numpy(), np.asarray, lambda x: x.detach().numpy(), lambda x: x[:900].numpy()]


def test_numpy_makes_one_copy_of_a_part_that_is_taken_again_and_again():
    table = tl.arange(1e6).view(1000, 1000)
    assert memory(lambda: [table[:, :100].numpy()[i] for i in range(50)])[1] < 500_000
    first, second = table[:100].numpy(), table[100:200].numpy()
    table[0] = -1
    assert (first[0, 0], second[0, 0], table[:100].numpy()[0, 0]) == (0, 1e5, -1)


@pytest.mark.parametrize("size", [100, 2_000_000])
@pytest.mark.parametrize("part", [lambda x: x, lambda x: x[::3], lambda x: x[1:].detach()])
def test_a_library_that_ignores_read_only_spoils_no_later_numpy(size, part):
    x, spoilt = tl.zeros(3 * size), []
    for _ in range(6):
        spoilt.append(part(x).numpy())
        assert not spoilt[-1].any()
        ctypes.memset(spoilt[-1].ctypes.data, 1, 4)  # as a write to torch.from_numpy(...) does


def test_numpy_of_one_number_expanded():
    assert tl.ones(3).mean().expand(100).numpy().tolist() == [1] * 100


@pytest.mark.parametrize("way_out", WAYS_OUT)
def test_numpy_makes_one_copy_at_most(way_out):
    table = tl.zeros(1000, 1000)
    assert memory(lambda: [way_out(table)[i] for i in range(50)])[1] < 4_200_000
    assert memory(lambda: way_out(table).sum())[0] < 10_000
    for _ in range(4):  # a loop that keeps nothing soon stops copying
        way_out(table)
    assert memory(lambda: way_out(table)[0].sum())[1] < 100_000
    table[0] = 1
    assert way_out(table)[0, 0] == 1


@pytest.mark.parametrize("size", [3, 1000, 2_000_000])
def test_numpy_functions_that_ignore_read_only_reach_no_tensor(size):
    w, x = tl.ones(size, requires_grad=True), tl.ones(size)
    loss, clone = (w * x).sum(), x.clone()
    with pytest.raises(ValueError, match=r"\.numpy\(\)\.copy\(\)"):
        np.add.at(x.numpy(), [0], 4)
    with contextlib.suppress(ValueError):  # the newest NumPy refuses this itself
        np.add.at(np.asarray(x), [0], 4)
    loss.backward()
    assert w.grad[0].item() == clone.numpy()[0] == x.numpy()[0] == x[0].item() == 1


@pytest.mark.parametrize("write", ["a[0] = 1", "a += 1", "a[1:][0] = 1", "a.fill(1)", "a.sort()", "np.exp(a, out=a)"])
def test_a_write_to_the_result_of_numpy_names_the_fix(write):
    with pytest.raises(ValueError, match=r"\.numpy\(\)\.copy\(\)"):
        exec(write, {"a": tl.zeros(3).numpy(), "np": np})


def test_what_is_made_from_the_result_of_numpy_is_a_plain_array():
    a = tl.ones(3).numpy()
    for made in a + 1, a.copy(), a.astype(int), np.array(a), copy.deepcopy(a), pickle.loads(pickle.dumps(a)):
        assert type(made) is np.ndarray
    assert (repr(a), type(a.sum())) == ("array([1., 1., 1.], dtype=float32)", np.float32)


FREEING = """
import numpy as np, tinygrad_lite as tl
resident = lambda: int(open("/proc/self/statm").read().split()[1]) * 4096
w = tl.ones(300, 300, requires_grad=True)
for _ in range(3):
    (w @ w).tanh().sum().backward()
before = resident()
arrays = [np.ones(1_000_000) for _ in range(30)]
del arrays[:-1]
print(resident() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_what_other_code_frees_goes_back_to_the_system():
    assert int(subprocess.check_output([sys.executable, "-c", FREEING])) < 30_000_000  # of 240,000,000


FREEING_LATER = """
import numpy as np, tinygrad_lite as tl
resident = lambda: int(open("/proc/self/statm").read().split()[1]) * 4096
np.ones(2_000_000)  # once it has freed a block, glibc puts smaller ones on the heap
before = resident()
arrays = [np.ones(1_000_000) for _ in range(50)]
tl.ones(3, requires_grad=True).sum().backward()
del arrays
print(resident() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_backward_pass_does_not_hold_the_large_data_that_came_before_it():
    assert int(subprocess.check_output([sys.executable, "-c", FREEING_LATER])) < 30_000_000  # of 400,000,000


LAYOUTS = {
    "short axes": (lambda: tl.full((64, 64, 64, 2), 0.1), (0, 1, 2)),
    "channels first": (lambda: tl.full((5000, 2, 8, 8), 0.1), (0, 2, 3)),
    "turned": (lambda: tl.full((64, 64, 64, 2), 0.1).permute(3, 1, 0, 2), (1, 2, 3)),
    "with gaps": (lambda: tl.full((64, 64, 64, 3), 0.1)[..., :2], (0, 1, 2, 3)),
    "broadcast": (lambda: tl.full((2,), 0.1).expand(64, 64, 64, 2), (0, 1, 2, 3)),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_long_sum_is_accurate_in_any_layout(name):
    make, dims = LAYOUTS[name]
    np.testing.assert_allclose(make().mean(dims).numpy(), 0.1, rtol=1e-6)


def test_the_gradient_of_a_broadcast_bias_is_accurate():
    bias = tl.zeros(2, requires_grad=True)
    ((tl.zeros(64, 64, 64, 2) + bias) * 0.1).sum().backward()
    np.testing.assert_allclose(bias.grad.numpy(), 0.1 * 64**3, rtol=1e-6)


def test_a_sum_that_fits_survives_a_step_that_does_not():
    assert tl.tensor([3e38, 3e38, -3e38]).sum().item() == np.float32(3e38)


def test_a_limit_that_the_dtype_cannot_hold_does_not_wrap():
    pixels, limit = tl.tensor([100], dtype=tl.uint8), tl.tensor(300)
    assert [(pixels < limit).item(), (pixels == limit + 56).item(), (pixels > -limit).item()] == [True, False, True]
    assert ((pixels // limit).item(), (pixels % limit).item(), (pixels % limit).dtype) == (0, 100, tl.uint8)
    assert (tl.tensor([np.inf], dtype=tl.float16) > 1e5).item()
