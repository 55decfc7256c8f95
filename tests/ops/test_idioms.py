"""What everyday scripts do with tensors: dtypes, NumPy, Python's protocols, and the errors that they meet."""

import copy
import pickle

import numpy as np
import pytest

import tinygrad_lite as tl


def leaf(values):
    return tl.tensor(values, dtype=tl.float32, requires_grad=True)


FLOAT32_RESULTS = {
    "array on the left": lambda x: np.array([2.0, 3.0]) * x,
    "array on the right": lambda x: x - np.array([2.0, 3.0]),
    "integer array": lambda x: np.array([2, 3]) / x,
    "NumPy scalar on the left": lambda x: np.sqrt(4.0) * x,
    "NumPy scalar on the right": lambda x: x ** np.float64(2),
    "NumPy integer": lambda x: x + np.int64(2),
    "array @": lambda x: np.eye(2) @ x,
    "@ array": lambda x: x @ np.eye(2),
    "0-d float64 tensor": lambda x: x * tl.tensor(2.0, dtype=tl.float64),
    "int64 tensor": lambda x: x * tl.arange(2),
    "where": lambda x: tl.where(np.array([True, False]), x, np.zeros(2)),
    "np.exp": np.exp,
}


@pytest.mark.parametrize("name", FLOAT32_RESULTS)
def test_float32_stays_float32_and_in_the_graph(name):
    x = leaf([1, 1])
    result = FLOAT32_RESULTS[name](x)
    result.sum().backward()
    assert (result.dtype, x.grad.dtype) == (tl.float32, tl.float32)


def test_a_gradient_has_its_tensors_dtype():
    inputs = [tl.ones(2, 2, dtype=dtype, requires_grad=True) for dtype in (tl.float16, tl.float32, tl.float64)]
    result = (inputs[0] * 2) @ inputs[1] @ inputs[2]
    result.sum().backward()
    assert result.dtype == tl.float64
    assert [(x.grad.dtype, x.grad[0, 0].item()) for x in inputs] == [(tl.float16, 8), (tl.float32, 8), (tl.float64, 8)]


def test_numbers_that_do_not_fit_float16():
    x = tl.tensor([0.001], dtype=tl.float16)
    assert ((x * 100_000).dtype, (x * 100_000).item()) == (tl.float16, pytest.approx(100, rel=1e-3))
    assert ((x + 60_000) * 1e-8).item() == pytest.approx(6e-4, rel=1e-3)
    assert x == 0.001
    assert tl.ones(70_000).half().mean().item() == 1


def test_numbers_that_do_not_fit_an_integer_dtype():
    pixels = tl.tensor([1, 255], dtype=tl.uint8)
    assert ((pixels + -1).tolist(), (pixels + -1).dtype) == ([0, 254], tl.uint8)
    assert (pixels < 256).all() and not (pixels == -1).any()
    assert ((pixels + 1).tolist(), pixels.sum().item(), (pixels / 255).dtype) == ([2, 0], 256, tl.float32)


def test_a_list_is_float64_only_if_it_holds_float64_data():
    narrow = [0.5], [[1, 0.5]], [np.float32(1), 0.5], [tl.tensor(1), tl.tensor(0.5)], []
    wide = np.ones(1), [np.ones(1)], [tl.tensor(0.5), tl.tensor(0.5).double()]
    assert [tl.tensor(data).dtype for data in (*narrow, *wide)] == 5 * [tl.float32] + 3 * [tl.float64]


def test_the_default_dtype():
    tl.set_default_dtype(tl.float64)
    assert {x.dtype for x in (tl.tensor(1.0), tl.zeros(1), tl.rand(1), tl.arange(2) / 2)} == {tl.get_default_dtype()}
    assert tl.promote_types(tl.int64, tl.float16) == tl.float16


def test_a_hand_written_training_loop():
    w, x = tl.zeros(2, requires_grad=True, device="cpu"), tl.tensor([[1.0, 0], [0, 1]]).to(tl.device("cpu"))
    for _ in range(40):
        loss = ((x @ w - tl.tensor([2.0, -1])) ** 2).mean()
        loss.backward()
        with tl.no_grad():
            w -= 0.5 * w.grad
            w.grad.zero_()
    assert (f"{loss:.3f}", w.is_leaf, w.tolist()) == ("0.000", True, [2, -1])


def test_numpy_functions_keep_numpys_meaning():
    x = tl.tensor([[1.0, 3.0], [5.0, 7.0]])
    assert (np.sum(x), np.mean(x), np.var(x), np.max(x, axis=1).tolist()) == (16, 4, 5, [3, 7])
    assert np.concatenate([x, x]).shape == (4, 2) and np.allclose(x, x) and np.mean([x.sum(), x.max()]) == 11.5
    assert np.shape(leaf([1, 2])) == (2,)
    np.testing.assert_array_equal(x, [[1, 3], [5, 7]])


@pytest.mark.parametrize("leave", [np.sum, np.cbrt, np.asarray, lambda a: tl.tensor([a * 3, a * 4])])
def test_a_gradient_is_not_lost_on_the_way_through_numpy(leave):
    with pytest.raises(RuntimeError, match="stack.*detach"):
        leave(leaf(2))


def test_python_protocols():
    x = tl.arange(6).view(2, 3)
    assert (len(x), x.size(), x.size(-1), x.dim(), x.numel(), x.element_size()) == (2, tl.Size([2, 3]), 3, 2, 6, 8)
    assert isinstance(x.shape, tl.Size) and tl.is_tensor(x) and not x.is_floating_point()
    assert (int(x[1, 1]), float(x[0, 1]), bool(x[0, 0]), "abc"[x[0, 2]], 4 in x) == (4, 1.0, False, "c", True)
    assert [row.tolist() for row in reversed(x)] == [[3, 4, 5], [0, 1, 2]]
    assert {x: 1}[x] == 1 and x != None  # noqa: E711
    assert x.is_contiguous() and not x.T.is_contiguous() and x.cpu() is x
    assert tl.equal(x, x.clone()) and not tl.equal(x, x.T) and tl.allclose(x / 3 * 3, x.float())
    assert tl.broadcast_shapes((2, 1), (3,)) == (2, 3)


def test_older_spellings():
    assert (tl.LongTensor([1, 2]).dtype, tl.FloatTensor(2, 3).shape, tl.Tensor([1]).dtype) == (
        *(tl.int64, (2, 3), tl.float32),
    )
    assert isinstance(tl.ones(1).type(tl.DoubleTensor), tl.DoubleTensor)
    assert tl.ones(1).type_as(tl.arange(1)).dtype == tl.int64


def test_repr():
    assert repr(leaf([1, 2.5])) == "tensor([1.0, 2.5], requires_grad=True)"
    assert repr(leaf(1) * 2) == "tensor(2., grad_fn=<mul>)"
    assert repr(tl.zeros(0, 2, dtype=tl.int8)) == "tensor([], size=(0, 2), dtype=int8)"
    assert "..." in repr(tl.zeros(10_000))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_gradients_attributes_and_sharing(duplicate):
    w = leaf([1, 2])
    w.name = "w"
    (w * w).sum().backward()
    first, second = duplicate([w, w])
    (first * 3).sum().backward()
    assert first is second and (first.name, first.grad.tolist(), w.grad.tolist()) == ("w", [5, 7], [2, 4])


@pytest.mark.parametrize("dtype", [tl.float32, tl.float64, tl.int64])
@pytest.mark.parametrize("descending", [False, True])
def test_long_sorts_are_stable_and_put_nan_last(dtype, descending):
    x = tl.randint(20, (2, 500)).to(dtype)
    x = x.masked_fill(x == 7, np.nan if x.is_floating_point() else 7)
    keys = np.nan_to_num(x.numpy(), nan=99) * (-1 if descending else 1)
    np.testing.assert_array_equal(x.argsort(descending=descending), np.argsort(keys, kind="stable"))
    np.testing.assert_array_equal(x.topk(40, largest=descending).values, x.sort(-1, descending).values[:, :40])


def test_numpys_warnings_do_not_leak():
    x = leaf([0, -1, 200])
    results = [x.log(), 1 / x, x.exp(), x.sqrt(), x * 1e300, x**-1.5, x.half() * 1e9, x[:0].mean(), x[:1].std()]
    sum(result.sum() for result in results).backward()
    assert x.grad.isnan().any() and tl.tensor([1e300], dtype=tl.float32).isinf()


M = tl.ones(2, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: M + tl.ones(2), r"add: shapes \(2, 3\) and \(2,\) do not broadcast.*unsqueeze"),
        (lambda: M @ M, r"matmul: shapes \(2, 3\) and \(2, 3\).*transpose"),
        (lambda: M.view(4), r"reshape: the 6 elements of shape \(2, 3\) cannot fill shape \(4,\)"),
        (lambda: M.sum(2), "sum: dim 2 is out of range for a 2-d tensor; use -2 to 1"),
        (lambda: tl.cat([M, M.T]), r"cat: shapes \(2, 3\) and \(3, 2\)"),
        (lambda: tl.stack(M), "list of tensors"),
        (lambda: M[2], r"\(2, 3\).*index 2 is out of bounds"),
        (lambda: M[M], r"float32 tensor; use .long\(\)"),
        (lambda: M.gather(1, tl.tensor([[-1]])), "negative"),
        (lambda: M.long().mean(), r"mean needs a float tensor, not int64; use .float\(\)"),
        (lambda: M.long().div_(2), "float32 result does not fit in int64"),
        (lambda: M & M, "bitwise_and is not defined for float32"),
        (lambda: M + [1, 2, 3], r"not list; tensor\(...\) converts"),
        (lambda: tl.sum([1, 2]), "sum takes a tensor, not list"),
        (lambda: tl.clone(np.ones(2)), "clone takes tensors, not ndarray"),
        (lambda: tl.where(M, M, M), "bool condition"),
        (lambda: tl.tensor([[1], [1, 2]]), "equal lengths"),
        (lambda: tl.tensor(["a"]), "real numbers"),
        (lambda: tl.tensor([300], dtype=tl.uint8), "do not fit in uint8"),
        (lambda: tl.tensor([1], requires_grad=True), "only float tensors"),
        (lambda: tl.zeros(2, device="cuda"), "CPU only"),
        (lambda: M.to("cuda:0"), "CPU only"),
        (lambda: M.cuda(), "CPU only"),
        (lambda: tl.zeros(2, colour="red"), "unsupported argument 'colour'"),
        (lambda: M[0].unsqueeze_(0), r"x = x.unsqueeze\(...\)"),
        (lambda: M.item(), r"one element, not shape \(2, 3\)"),
        (lambda: bool(M), r"\.any\(\) or \.all\(\)"),
        (lambda: M.sum().backward(), "does not require a gradient.*requires_grad=True"),
        (lambda: leaf([1, 2]).backward(), r"shape is \(2,\).*\.sum\(\)"),
        (lambda: tl.linalg.inv(tl.ones(2, 2)), "singular"),
        (lambda: tl.linalg.cholesky(-tl.eye(2)), "not positive definite"),
    ],
)
def test_errors_name_the_cause_and_the_fix(call, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        call()


def test_topk_breaks_ties_like_the_stable_sort():
    x = tl.tensor([[1.0] * 12, [0, 5, 2, 2, 2, 1, 0, 0, 0, float("nan"), 0, 0], list(range(12))])
    for rows in (x, x[2:]):
        for k, largest in ((1, True), (3, True), (1, False), (3, False)):
            assert tl.equal(rows.topk(k, largest=largest).indices, rows.argsort(descending=largest)[:, :k])
