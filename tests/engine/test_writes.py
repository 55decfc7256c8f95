"""No write changes a recorded gradient, none is lost, and a write to a part costs that part."""

import copy
import tracemalloc

import numpy as np
import pytest

import tinygrad_lite as tl


def leaf(values):
    return tl.tensor(values, dtype=tl.float32, requires_grad=True)


WRITES = {
    "in place": lambda t: t.mul_(10),
    "an element": lambda t: t.__setitem__((0, 0), 100.0),
    "a list of rows": lambda t: t.__setitem__([0], 100.0),
    "a mask": lambda t: t.__setitem__(t > 0, 100.0),
    "a row": lambda t: t[0].zero_(),
    "a transpose": lambda t: t.T[0].fill_(7),
    "a reshape": lambda t: t.view(-1)[:1].add_(1),
    "a diagonal": lambda t: t.diagonal().neg_(),
    "a piece": lambda t: t.chunk(2, 1)[0].exp_(),
    "data": lambda t: t.data[0].sub_(2),
    "new data": lambda t: setattr(t, "data", t.data * 2),
    "detach": lambda t: t.detach().copy_(tl.zeros(2)),
    "index_add_": lambda t: t.index_add_(0, tl.tensor([0]), tl.ones(1, 2)),
    "index_add_ on a view": lambda t: t.T.index_add_(1, tl.tensor([0]), tl.ones(2, 1)),
    "scatter_": lambda t: t.scatter_(1, tl.tensor([[0]]), 9.0),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("size", [2, 100])  # the graph treats small arrays differently
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_write_after_the_forward_pass_leaves_the_gradient_alone(write, size, create_graph):
    w, constant = leaf(np.full((size, 2), 3.0)), tl.full((size, 2), 2.0)
    result = (w * w * constant).sqrt()
    loss = result.sum() + (w[0] * constant.T[:, 0]).sum()
    for target in w, constant, result:
        before, view = target[0, 0].item(), target[:1]
        with tl.no_grad():
            WRITES[write](target)
        assert target[0, 0].item() != before
        assert view[0, 0].item() == (before if write == "new data" else target[0, 0].item())
    loss.backward(create_graph=create_graph)
    np.testing.assert_allclose(w.grad.numpy(force=True)[:2, 0], [2**0.5 + 2, 2**0.5], rtol=1e-6)


@pytest.mark.parametrize("way_in", [tl.from_numpy, tl.as_tensor, tl.tensor, tl.from_dlpack, tl.Tensor, lambda a: a])
def test_a_write_to_an_array_that_went_in_changes_nothing(way_in):
    array, w = np.array([3], "f4"), leaf([1])
    loss = (w * way_in(array)).sum()
    array[:] = 100
    loss.backward()
    assert w.grad.item() == 3


def test_a_write_to_an_index_array_changes_nothing():
    w, array, index = leaf([1, 2]), np.array([0]), tl.tensor([0])
    loss = w[array].sum() + w[index].sum()
    array[0] = index[0] = 1
    loss.backward()
    assert w.grad.tolist() == [2, 0]


@pytest.mark.parametrize("way_out", [tl.Tensor.numpy, np.asarray, np.asanyarray, np.ravel, np.squeeze])
def test_arrays_that_come_out_are_read_only_snapshots(way_out):
    x = tl.ones(3)
    array = way_out(x)
    with pytest.raises(ValueError, match="read-only"):
        array[0] = 5
    with pytest.raises(ValueError, match="WRITEABLE"):
        array.flags.writeable = True
    x[0] = 2
    assert (array.tolist(), x.tolist()) == ([1, 1, 1], [2, 1, 1])


def test_numpy_cannot_write_into_a_tensor():
    x = tl.ones(3)
    for attempt in (lambda: np.add(x, 1, out=x)), (lambda: np.add.at(x, 0, 1)), (lambda: np.copyto(x, 2)):
        with pytest.raises((TypeError, ValueError)):
            attempt()
    np.array(x)[0] = 5
    assert x.tolist() == np.from_dlpack(x).tolist() == [1, 1, 1]
    assert not np.shares_memory(np.from_dlpack(x), x.numpy())


def test_gradients_share_nothing():
    a, b, seed = leaf([1, 2]), leaf([3, 4]), tl.ones(2)
    (a + b).backward(seed)
    a.grad.mul_(0)
    seed[0] = 7
    b.grad[1] = 5
    assert (a.grad.tolist(), b.grad.tolist(), seed.tolist()) == ([0, 0], [1, 5], [7, 1])


COPIES = [tl.clone, tl.tensor, copy.deepcopy, lambda x: x**1, lambda x: x.flip(0), lambda x: x[[0, 1]]]


@pytest.mark.parametrize("copy_of", [*COPIES, lambda x: x.T.contiguous(), lambda x: x.T.reshape(-1).view(2, 2)])
def test_a_copy_and_its_source_are_independent(copy_of):
    x = tl.ones(2, 2)
    y = copy_of(x)
    y[0, 0] = 5
    x[1, 1] = 7
    assert (x.tolist(), y.tolist()) == ([[1, 1], [1, 7]], [[5, 1], [1, 1]])


BASES = {
    "in order": lambda: tl.ones(2, 3),
    "laid out by columns": lambda: tl.ones(3, 2).T * 1,
    "broadcast": lambda: tl.ones(()).expand(2, 3).clone(),
    "0-d": lambda: tl.ones(()) * 1,
    "empty": lambda: tl.ones(0, 3),
}


@pytest.mark.parametrize("base", BASES)
def test_whatever_the_layout_a_write_through_views_arrives(base):
    x = BASES[base]()
    x[None].view(-1).unsqueeze(0).contiguous().flatten().add_(1)
    assert x.tolist() == (BASES[base]() + 1).tolist()


def test_views_outlive_their_base_and_still_share():
    x = tl.zeros(2, 2)
    row, column = x[0], x[:, 0]
    del x
    row += 1
    assert column.tolist() == [1, 0]


def test_overlapping_source_and_target():
    x = tl.arange(100.0)
    x[0] = 0
    x[1:] = x[:-1]
    x[[2, 3]] = x[[3, 2]]
    assert x[:5].tolist() == [0, 0, 2, 1, 3]


def test_assigning_data_keeps_what_was_read_before():
    for w in leaf([1, 2]), tl.tensor([[1.0, 2.0]]).view(2).requires_grad_():
        old = w.data
        w.data = tl.zeros(2)
        assert (old.tolist(), w.tolist()) == ([1, 2], [0, 0])
        w.data = old
        w.data -= 1
        (w * w).sum().backward()
        assert (w.tolist(), w.grad.tolist()) == ([0, 1], [0, 2])


def test_a_write_inside_a_graph_reaches_the_views():
    x, w = leaf([1, 2]), leaf(3)
    y = x * 1
    first = y[:1]
    y *= w
    y[1] += first[0]
    (first.sum() + y[1]).backward()
    assert (x.grad.tolist(), w.grad.item()) == ([6, 3], 4)


def test_a_detached_tensor_starts_a_graph_of_its_own():
    x, w = leaf([1, 2]), leaf(3)
    y = x * 1
    cut = y.detach()
    cut[0] = w
    cut.view(1, 2).view(2).mul_(2)
    cut.sum().backward()
    assert (y.tolist(), w.grad.item(), x.grad) == ([6, 4], 2, None)


def made_in_no_grad(x):
    with tl.no_grad():
        return x[0]


REFUSED = {
    "leaf": lambda x, w: w.add_(1),
    "view of one": lambda x, w: w[0].zero_(),
    "expanded": lambda x, w: x[0].expand(3, 2).add_(1),
    "had to copy": lambda x, w: x.T.view(-1).zero_(),
    "made inside no_grad": lambda x, w: made_in_no_grad(x).add_(w),
    "does not fit in place": lambda x, w: x[0].add_(x),
    "cannot write values": lambda x, w: x.__setitem__(0, tl.zeros(3)),
    "out of bounds": lambda x, w: x.__setitem__([0, 2], 5.0),
    "index 2 is out": lambda x, w: x.index_add_(0, tl.tensor([0, 2]), x),
    "not NoneType": lambda x, w: x.copy_(None),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refused_write_changes_nothing(message):
    x, w = tl.ones(2, 2), leaf([1, 1])
    with pytest.raises(RuntimeError, match=message):
        REFUSED[message](x, w)
    assert (x.tolist(), w.tolist(), x.requires_grad) == ([[1, 1], [1, 1]], [1, 1], False)


def test_a_write_inside_vmap_reaches_the_batch():
    x = tl.zeros(2, 3)
    tl.vmap(lambda column, value: column.add_(value), in_dims=(1, 0))(x, tl.arange(3.0))
    assert x.tolist() == [[0, 1, 2], [0, 1, 2]]


ROWS = 60


class Spikes:
    """Counts the steps during which memory for a large part of the buffer was allocated."""

    def __init__(self, nbytes):
        self.limit, self.count = nbytes / 2, 0

    def __enter__(self):
        tracemalloc.start()
        self.before = 0
        return self

    def step(self, *ignored):
        now, peak = tracemalloc.get_traced_memory()
        self.count += peak - self.before > self.limit
        self.before = now
        tracemalloc.reset_peak()

    def __exit__(self, *error):
        tracemalloc.stop()


def add_to_row(buffer, i, row):
    buffer[i] += row


FILLS = {
    "assignment": lambda buffer, i, row: buffer.__setitem__(i, row),
    "slice": lambda buffer, i, row: buffer.__setitem__(slice(i, i + 1), row),
    "list": lambda buffer, i, row: buffer.__setitem__([i], row),
    "+=": add_to_row,
    "copy_": lambda buffer, i, row: buffer[i].copy_(row),
    "from the last row": lambda buffer, i, row: buffer.__setitem__(i, buffer[i - 1].tanh() * row),
    "from an element": lambda buffer, i, row: buffer.__setitem__(i, buffer[i - 1][:3][0] * row),
    "index_add_": lambda buffer, i, row: buffer.index_add_(0, tl.tensor([i]), row[None]),
    "index_copy_": lambda buffer, i, row: buffer.index_copy_(0, tl.tensor([i]), row[None]),
    "scatter_": lambda buffer, i, row: buffer.scatter_(0, tl.full((1, len(row)), i), row[None]),
}


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("mode", ["no gradient", "backward", "recorded backward"])
def test_filling_row_by_row_copies_the_buffer_only_a_few_times(fill, mode):
    buffer, w = tl.zeros(4000, 64), tl.ones(64, requires_grad=mode != "no gradient")
    with Spikes(buffer.numel() * 4) as spikes:
        for i in range(ROWS):
            row = w.exp()
            if row.requires_grad:
                row.register_hook(spikes.step)
            FILLS[fill](buffer, i, row)
            spikes.step()
        if buffer.requires_grad:
            buffer[1:].sum().backward(create_graph=mode == "recorded backward")
    assert spikes.count <= 5


def test_filling_through_data_with_views_alive_copies_only_a_few_times():
    w = tl.zeros(4000, 64, requires_grad=True)
    rows = [w.data[i] for i in range(ROWS)]
    with Spikes(w.numel() * 4) as spikes:
        for i, row in enumerate(rows):
            row += 1
            w.data[i] += 1
            spikes.step()
    assert spikes.count <= 2 and w.sum().item() == 2 * ROWS * 64


@pytest.mark.parametrize("read", [list, tl.unbind, lambda x: x.split(1), lambda x: [x[[i]] for i in range(len(x))]])
def test_the_backward_of_reading_row_by_row_copies_only_a_few_times(read):
    x, spikes = tl.ones(ROWS, 4000, requires_grad=True), Spikes(ROWS * 4000 * 4)
    rows = read(x.sqrt())
    for row in rows:
        row.register_hook(spikes.step)
    loss = sum(row.sum() for row in rows)
    with spikes:
        loss.backward()
    assert spikes.count <= 2 and (x.grad == 0.5).all()


def test_views_follow_requires_grad_and_keep_retain_grad():
    x = tl.ones(2)
    first = x[0]
    x.requires_grad_()
    part = (x * first)[1]
    part.retain_grad()
    part += 2
    (part * part).backward()
    assert (part.grad.item(), x.grad.tolist()) == (6, [6, 6])


def test_what_is_overwritten_gets_a_gradient_of_zero():
    x = leaf([0, 1])
    x.log().zero_().sum().backward()
    assert x.grad.tolist() == [0, 0]


def test_a_list_of_index_lists_is_refused_and_a_list_with_slices_is_a_tuple():
    x = tl.arange(4).view(2, 2)
    for key in [[0, 1], [1, 0]], [tl.tensor([0, 1]), tl.tensor([1, 0])]:
        with pytest.raises(IndexError, match="ambiguous"):
            x[key]
        with pytest.raises(IndexError, match="ambiguous"):
            x[key] = 0
    assert x[[slice(None), 1]].tolist() == [1, 3] and x[[tl.tensor(1), tl.tensor(1)]].shape == (2, 2)
