"""The graph and the backward pass: depth, memory, modes, hooks and threads."""

import gc
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import tinygrad_lite as tl
from tinygrad_lite.engine.graph import Node, Released


def leaf(values):
    return tl.tensor(values, dtype=tl.float32, requires_grad=True)


@pytest.fixture
def no_collector():
    """Without the cycle collector, only what has no cycles is freed."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def live_nodes():
    return sum(type(thing) is Node for thing in gc.get_objects())


def test_a_chain_of_a_million_ops_differentiates_and_is_freed(no_collector):
    before = live_nodes()
    y = x = leaf(0)
    for _ in range(1_000_000):
        y = y + 1
    y.backward()
    assert (y.item(), x.grad.item()) == (1_000_000, 1)
    del x, y
    assert live_nodes() == before


def test_a_long_chain_of_views_catches_up_and_is_freed():
    x = leaf([[1, 2]])
    y = base = x * 1
    for _ in range(10_000):
        y = y.T.reshape(1, 2)
    base *= 3
    y.sum().backward()
    assert x.grad.tolist() == [[3, 3]]


def test_shared_results_are_visited_once():
    y = x = leaf(1)
    for _ in range(100):
        y = y + y
    y.backward()
    assert x.grad.item() == 2.0**100


class Exp(tl.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.result = x.exp()
        return ctx.result

    @staticmethod
    def backward(ctx, g):
        return g * ctx.result


def busy_step():
    x = leaf([[1, 2], [3, 4]])
    y = Exp.apply(x).sqrt()
    y.retain_grad()
    y[0] += y.T[1]
    x.data[0] = 0
    y.register_hook(lambda g: g * 2)
    y[1:].sum().backward(create_graph=True)
    tl.func.vmap(tl.func.hessian(lambda v: v.tanh().prod()))(x)


def test_there_are_no_reference_cycles(no_collector):
    busy_step()
    gc.collect()
    busy_step()
    gc.set_debug(gc.DEBUG_SAVEALL)
    gc.collect()
    gc.set_debug(0)
    found, gc.garbage[:] = [type(thing) for thing in gc.garbage], []
    assert found == []


def test_the_graph_does_not_keep_tensors_alive(no_collector):
    x = leaf([1])
    y = (middle := x * 2).exp()
    references = weakref.ref(x), weakref.ref(middle)
    del x, middle
    y.backward()
    assert [reference() for reference in references] == [None, None]


def test_backward_releases_large_arrays_and_keeps_small_ones():
    x = tl.ones(100_000, requires_grad=True)
    tracemalloc.start()
    loss = (x.exp().tanh() * 2)[1:].sum() * 3
    loss.backward()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 1.2 * x.numel() * 4  # x.grad
    total = loss.grad_fn.parents[0]
    assert isinstance(total.args[0], Released) and (total.out * 3, total.grad) == (loss.item(), 3)


def test_a_second_backward_needs_retain_graph():
    x = leaf(1)
    y = x * 2 * 5
    y.backward(retain_graph=True)
    y.backward()
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        (y + x).backward()
    assert x.grad.item() == 20


def test_gradients_accumulate_into_the_same_tensor():
    x = leaf([1])
    (x * 2).backward()
    first = x.grad
    (x * 3).backward()
    assert first is x.grad and first.item() == 5


def test_backward_with_inputs_and_grad_touch_only_what_they_name():
    a, b = leaf(2), leaf(3)
    middle = a * b
    loss = middle * middle
    assert [g.item() for g in tl.autograd.grad(loss, [middle, b], retain_graph=True)] == [12, 24]
    assert a.grad is b.grad is None
    loss.backward(inputs=[a])
    assert (a.grad.item(), b.grad) == (36, None)


def test_grad_of_an_unused_input():
    a, b = leaf(2), leaf([3, 4])
    loss = a * a
    with pytest.raises(RuntimeError, match="input 1.*allow_unused"):
        tl.autograd.grad(loss, [a, b])
    assert tl.autograd.grad(loss, b, allow_unused=True) == (None,)
    assert tl.autograd.grad(loss, b, materialize_grads=True)[0].tolist() == [0, 0]


def test_backward_from_several_outputs():
    x = leaf(2)
    y = x * x
    tl.autograd.backward([y, y * 3, y], [None, tl.tensor(2.0), None])
    assert x.grad.item() == 32


def test_hooks_and_retain_grad():
    x, seen = leaf([1, 2]), []
    y = x * 3
    y.retain_grad()
    y.register_hook(lambda g: g * 2)
    handle = x.register_hook(lambda g: seen.append(g.tolist()))
    (y + y).sum().backward(retain_graph=True)
    assert (y.grad.tolist(), x.grad.tolist()) == ([4, 4], [12, 12])
    handle.remove()
    y.sum().backward()
    assert seen == [[12, 12]]


def test_a_hook_must_keep_the_shape():
    x = leaf([1, 2])
    x.register_hook(lambda g: g.sum())
    with pytest.raises(RuntimeError, match=r"hook.*\(2,\)"):
        x.sum().backward()
    assert x.grad is None


def test_a_frozen_leaf_gets_no_gradient():
    a, b = leaf(2), leaf(3)
    loss = a * b
    a.requires_grad = False
    loss.backward()
    assert (a.grad, b.grad.item()) == (None, 2)


@pytest.mark.parametrize("decorator", [tl.no_grad, tl.no_grad(), tl.inference_mode, tl.inference_mode()])
def test_grad_mode_as_a_decorator(decorator):
    @decorator
    def modes():
        try:
            received = yield tl.is_grad_enabled()
            yield received, tl.is_grad_enabled()
        except KeyError:
            yield "caught", tl.is_grad_enabled()

    assert decorator(tl.is_grad_enabled)() is False
    steps = modes()
    assert [next(steps), tl.is_grad_enabled(), steps.send(1)] == [False, True, (1, False)]
    assert [steps.throw(KeyError()), list(steps)] == [("caught", False), []]


def test_grad_modes_nest_and_survive_errors():
    with pytest.raises(KeyError), tl.no_grad():
        with tl.enable_grad():
            assert (leaf(1) * 2).requires_grad
        assert not (leaf(1) * 2).requires_grad
        raise KeyError
    with tl.set_grad_enabled(False):
        assert not tl.is_grad_enabled()
    assert tl.is_grad_enabled()


def test_grad_mode_is_per_thread():
    with tl.no_grad(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: (leaf(0).log()).requires_grad).result()
        assert not tl.is_grad_enabled()


def test_threads_lose_no_gradient_and_share_no_random_numbers():
    w, start = leaf([1, 1]), threading.Barrier(4)

    def work(_):
        start.wait()
        return [((w * 1).sum().backward(), tl.rand(1, dtype=tl.float64).item())[1] for _ in range(300)]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            drawn = {number for numbers in pool.map(work, range(4)) for number in numbers}
    finally:
        sys.setswitchinterval(interval)
    assert (w.grad.tolist(), len(drawn)) == ([1200, 1200], 1200)
