"""The corners of the losses. Their ordinary values are in the table of ops."""

import math

import numpy as np
import pytest

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn

INF, NAN = math.inf, math.nan
PAIRWISE = [F.mse_loss, F.l1_loss, F.huber_loss, F.smooth_l1_loss, F.binary_cross_entropy, F.kl_div]
OPTIONS = [{}, {"reduction": "sum"}, {"label_smoothing": 0.1}, {"weight": tl.tensor([1.0, 2.0])}]


def value_and_grad(function, values):
    x = tl.tensor(values, dtype=tl.float32, requires_grad=True)
    loss = function(x)
    loss.backward()
    return loss.item(), x.grad.tolist()


@pytest.mark.parametrize("loss", [*PAIRWISE, F.binary_cross_entropy_with_logits])
def test_a_loss_does_not_broadcast(loss):
    with pytest.raises(RuntimeError, match=r"\(4, 1\).*\(4,\)"):
        loss(tl.ones(4, 1), tl.ones(4))
    assert loss(tl.ones(1, 4), np.ones(4)).dtype == tl.float32
    with pytest.raises(ValueError, match="reduction"):
        loss(tl.ones(4), tl.ones(4), reduction="average")


@pytest.mark.parametrize("loss", [F.cross_entropy, F.nll_loss])
@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("label", [-1, 3])
def test_bad_labels(loss, reduction, label):
    def call(labels):
        return loss(tl.zeros(2, 3), labels, reduction=reduction)

    with pytest.raises(IndexError, match=f"label {label} is out of bounds"):
        call(tl.tensor([0, label]))
    with pytest.raises(IndexError, match=f"label {label} is out of bounds"):
        tl.vmap(call)(tl.tensor([[0, 0], [0, label]]))


@pytest.mark.parametrize(
    ("logits", "target", "message"),
    [
        ((4, 1), tl.zeros(4, dtype=tl.int64), "binary_cross_entropy_with_logits"),
        ((4, 1), tl.ones(4, 1), "binary_cross_entropy_with_logits"),
        ((4, 3), tl.zeros(4), r"\.long\(\)"),
        ((4, 3), tl.zeros(4, 1, dtype=tl.int64), r"\(4,\), not \(4, 1\)"),
        ((2, 5, 3), tl.zeros(2, 5, dtype=tl.int64), "flatten"),
    ],
)
def test_targets_that_do_not_fit(logits, target, message):
    with pytest.raises(RuntimeError, match=message):
        F.cross_entropy(tl.zeros(logits), target)


@pytest.mark.parametrize("labels", [np.array([1], "u1"), np.array([1], "i1"), [1], tl.tensor([1], dtype=tl.int32)])
def test_large_logits_and_any_integer_labels(labels):
    assert value_and_grad(lambda x: F.cross_entropy(x, labels), [[900, -900]]) == (1800, [[1, -1]])


@pytest.mark.parametrize("target", [tl.tensor([[1.0, 0, 0]]), tl.tensor([0])])
def test_no_probability_on_a_masked_logit(target):
    loss, grad = value_and_grad(lambda x: F.cross_entropy(x, target), [[0, 0, -INF]])
    assert loss == pytest.approx(math.log(2)) and grad == [[-0.5, 0.5, 0]]


@pytest.mark.parametrize("options", OPTIONS)
def test_every_target_ignored(options):
    assert value_and_grad(lambda x: F.cross_entropy(x, tl.tensor([-100]), **options), [[0, 0]]) == (0, [[0, 0]])


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("before", [lambda x: x, tl.sqrt, lambda x: x.log().reshape(-1, 2)])
@pytest.mark.parametrize("bad", [NAN, INF, -1, 0])
def test_an_ignored_row_sends_exactly_zero(options, before, bad):
    loss, grad = value_and_grad(lambda x: F.cross_entropy(before(x), tl.tensor([1]), **options), [[1, 2]])
    both = value_and_grad(lambda x: F.cross_entropy(before(x), tl.tensor([1, -100]), **options), [[1, 2], [bad, 1]])
    assert both == (loss, [*grad, [0, 0]])


def test_a_nan_that_counts_stays():
    loss, grad = value_and_grad(lambda x: F.cross_entropy(x, tl.tensor([0])), [[0, NAN]])
    assert math.isnan(loss) and np.isnan(grad).all()
    assert F.cross_entropy(tl.tensor([[0, NAN]]), tl.zeros(1, 2)).isnan()
    assert F.kl_div(tl.tensor([NAN]), tl.zeros(1)).isnan()


def test_zero_probabilities_elsewhere_do_no_harm():
    assert value_and_grad(lambda p: F.nll_loss(p.log(), tl.tensor([1])), [[0, 1]]) == (0, [[0, -1]])
    assert value_and_grad(lambda p: F.kl_div(p.log(), tl.tensor([0, 1.0]), reduction="sum"), [0, 1]) == (0, [0, -1])


def test_float16_losses_can_count_large_batches():
    loss = F.cross_entropy(tl.zeros(100_000, 2, dtype=tl.float16), tl.zeros(100_000, dtype=tl.int64))
    assert loss.dtype == tl.float16 and loss.item() == pytest.approx(math.log(2), abs=1e-3)


@pytest.mark.parametrize(
    ("logit", "target", "expected"),
    [(0, 1, (math.log(2), -0.5)), (200, 0, (200, 1)), (-200, 0, (0, 0)), (INF, 1, (0, 0)), (-INF, 0, (0, 0))],
)
def test_bce_with_logits(logit, target, expected):
    loss = nn.BCEWithLogitsLoss()
    assert value_and_grad(lambda x: loss(x, tl.tensor(float(target))), logit) == pytest.approx(expected)


def test_bce_with_logits_keeps_the_digits_of_a_small_error():
    loss, grad = value_and_grad(lambda x: F.binary_cross_entropy_with_logits(x, tl.tensor(1.0)), 30)
    assert (loss, grad) == pytest.approx((math.exp(-30), -math.exp(-30)), rel=1e-6, abs=0)


def test_the_older_spellings_of_reduction():
    x, y = tl.tensor([1.0, 2.0]), tl.zeros(2)
    assert F.mse_loss(x, y, size_average=False) == nn.MSELoss(size_average=False)(x, y) == 5
    assert F.l1_loss(x, y, reduce=False, size_average=False).tolist() == [1, 2]
    assert F.l1_loss(x, y, reduce=True) == F.l1_loss(x, y, reduction="elementwise_mean") == 1.5
    with pytest.raises(TypeError, match="redution"):
        nn.CrossEntropyLoss(redution="sum")


def test_bce_when_certain():
    loss, grad = value_and_grad(lambda p: F.binary_cross_entropy(p, tl.tensor([1, 0.0]), reduction="sum"), [0, 1])
    assert loss == 200 and grad == pytest.approx([-1e12, 1e12])
    assert value_and_grad(lambda p: F.binary_cross_entropy(p, tl.tensor([0, 1.0])), [0, 1]) == (0, [0.5, -0.5])


@pytest.mark.parametrize(("p", "target", "message"), [(1.5, 1, "with_logits"), (NAN, 1, "nan"), (0.5, -1, "target")])
def test_bce_takes_probabilities(p, target, message):
    with pytest.raises(RuntimeError, match=message):
        F.binary_cross_entropy(tl.tensor([0.5, p]), tl.tensor([1.0, target]))


def test_huber_has_a_bounded_gradient_for_any_error():
    assert value_and_grad(lambda x: F.huber_loss(x, tl.zeros(3), "sum"), [1e9, -1e30, INF])[1] == [1, -1, 1]


def test_one_hot_checks_its_labels():
    assert F.one_hot(tl.tensor([2, 0])).tolist() == [[0, 0, 1], [1, 0, 0]]
    with pytest.raises(IndexError, match="label 2"):
        F.one_hot(tl.tensor([2]), 2)


def test_pytorchs_deprecated_positional_arguments_are_not_misread():
    with pytest.raises(TypeError):
        nn.MSELoss(False)
    with pytest.raises(TypeError):
        F.cross_entropy(tl.zeros(1, 2), tl.tensor([0]), None, False)


@pytest.mark.parametrize("shape", [(), (4,), (4, 2)])
@pytest.mark.parametrize("options", [{}, {"reduction": "sum"}, {"label_smoothing": 0.1, "ignore_index": 1}])
@pytest.mark.parametrize("weighted", [False, True])
def test_backward_through_vmap_of_cross_entropy_is_that_of_a_loop(shape, options, weighted):
    def loss(logits, labels):
        return F.cross_entropy(logits, labels, tl.tensor([1.0, 2.0, 0.5]) if weighted else None, **options)

    logits, labels = tl.randn(3, *shape[:1], 3, *shape[1:]), tl.randint(3, (3, *shape))
    logits[2] = math.nan  # an example that is left out
    logits.requires_grad_()
    looped = tl.stack([loss(*pair) for pair in zip(logits[:2], labels[:2], strict=True)])
    batched = tl.func.vmap(loss)(logits, labels)[:2]
    (got,), (wanted,) = (tl.autograd.grad(losses.square().sum(), logits) for losses in (batched, looped))
    np.testing.assert_allclose(got.numpy(), wanted.numpy(), rtol=1e-4, atol=1e-5)
