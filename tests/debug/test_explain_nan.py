"""`explain_nan` blames the right op, on the right line."""

import pytest
from viz.reading import leaf

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn
from tinygrad_lite.debug import explain_nan


def masked_then_log(x):
    scores = x.masked_fill(x > 2, -tl.inf)
    p = scores.softmax(-1)
    return (p - 0.5).log().sum()  # here


def overflow_divided_and_logged(x):
    e = (x * 1000).exp()  # here
    p = e / e.sum()
    return p.log().sum()


def overflow_behind_a_zero(x):
    e = (x * 1000).exp()  # here
    small = 2 * (1 / e)
    return small.log().sum()


def overflow_hidden_from_the_loss(x):
    e = (x * 1000).exp()  # here
    return (1 / (1 + e)).sum()


def bad_element_left_out(x):
    logs = (x - 2.5).log()
    roots = (-x).sqrt()  # here
    return logs[2] + roots[0]


def bad_branch_not_chosen(x):
    safe = tl.where(x > 2, (x - 2).log(), 0)
    return (safe / (x - 1)).sum()  # here


def bad_row_not_used(x):
    rows = tl.stack([(-x).log(), x])
    rows = rows + tl.stack([x, (x * 2).acos()])  # here
    return (rows @ tl.ones(3, 2)).T.reshape(-1)[1]


def mask_by_multiplying(x):
    penalty = tl.full((3,), -tl.inf)
    return (x + (x > 2).float() * penalty).softmax(-1)[0]  # here


def log_of_a_masked_probability(x):
    p = x.masked_fill(x > 2, -tl.inf).softmax(-1)
    return p.log().sum()  # here


def label_is_masked(x):
    logits = x.masked_fill(x > 2, -tl.inf)
    return F.cross_entropy(logits[None], tl.tensor([2]))  # here


def length_of_zero(x):
    d = x - x.detach()
    total = (d * d).sum()
    return total.sqrt() * 2  # here


def harmless_root_beside_a_harmful_one(x):
    left_out = (x - 1).sqrt()[1:].sum()
    return left_out + (x / 3).asin().sum()  # here


@pytest.mark.parametrize(
    ("function", "op", "cause"),
    [
        (masked_then_log, "log", "forward"),
        (overflow_divided_and_logged, "exp", "forward"),
        (overflow_behind_a_zero, "exp", "forward"),
        (overflow_hidden_from_the_loss, "exp", "forward"),
        (bad_element_left_out, "sqrt", "forward"),
        (bad_branch_not_chosen, "div", "forward"),
        (bad_row_not_used, "acos", "forward"),
        (mask_by_multiplying, "mul", "forward"),
        (log_of_a_masked_probability, "log", "forward"),
        (label_is_masked, "cross_entropy", "forward"),
        (length_of_zero, "sqrt", "backward"),
        (harmless_root_beside_a_harmful_one, "asin", "backward"),
    ],
)
def test_the_culprit(function, op, cause):
    x = leaf([1, 2, 3])
    report = explain_nan(lambda: function(x))
    assert (report.op, report.cause) == (op, cause)
    assert report.line.startswith(__file__) and report.line.endswith("# here")
    assert report.line in str(report) and "Likely fix" in str(report)


def test_the_operands_at_the_bad_element():
    a, b = leaf([[1, 2], [3, 4]]), tl.tensor([5.0, 0.0])
    details = explain_nan(lambda: (a / b).sum()).details
    assert details == ["a / b = inf at [0, 1]", "a[0, 1] = 2", "b[1] = 0", "2 of 4 elements are affected"]


def test_bad_data_and_spoiled_weights_are_named():
    model, x = nn.Linear(2, 1), tl.tensor([[1, 2], [tl.nan, 4]])
    report = explain_nan(lambda: model(x).sum())
    assert report.cause == "input" and "x[1, 0] = NaN" in str(report)
    model.bias.data.fill_(tl.inf)
    assert "bias[0] = inf" in str(explain_nan(lambda: model(x[:1]).sum()))


def test_the_layer_is_named():
    model = nn.Sequential(nn.Identity(), nn.LayerNorm(2, eps=0))
    assert "in model.1 (LayerNorm)" in str(explain_nan(lambda: model(tl.ones(1, 2)).sum()))


def test_a_hook_can_be_the_cause():
    x = leaf([1])
    x.register_hook(lambda g: g / 0)
    assert explain_nan(lambda: x.sum()).op == "hook"


def test_nothing_to_report():
    x = leaf([0, 1])
    report = explain_nan(lambda: tl.where(x > 0, x * x.log(), 0).sum())
    assert not report and report.op is report.line is None
    assert str(report) == "No NaN or inf reaches the loss or any gradient."


def test_an_average_of_too_few_elements_says_so():
    x = leaf([1, 2])
    assert "empty selection" in explain_nan(lambda: x[x > 5].mean()).fix
    assert "batch of one" in explain_nan(lambda: x[:1].std()).fix
    assert "epsilon" in explain_nan(lambda: (x / 0).sum()).fix
