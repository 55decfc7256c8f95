"""The checker passes right engines, and gives each usual slip its name, however it is made."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from tinygrad_lite.course import check
from tinygrad_lite.course.slips import SLIPS

OURS, OTHER = [(Path(__file__).parent / name).read_text() for name in ("solutions.py", "other_solutions.py")]
WALK = """        for value in reversed(in_order(self)):
            for source, rule in value.inputs:
                source.grad += rule(value.grad)
"""
DROP, MASK = "x * Tensor(mask)", "(np.random.random(x.data.shape) >= p) / (1 - p)"
TAPE = "tape, make = [], Value.__init__\nValue.__init__ = lambda *args: make(*args) or tape.append(args[0])"
FIT = "sum_to(rule(tensor.grad), source.data.shape)"


def walk(body):
    return WALK, "".join(f"        {line}\n" for line in body.splitlines())


def queue(take, again=False):
    """A walk that does not wait for all of a value's users."""
    return walk(f"""todo, seen = [self], set()
while todo:
    value = todo.pop({take})
    if value not in seen or {again}:
        seen.add(value)
        for source, rule in value.inputs:
            source.grad += rule(value.grad)
            todo.append(source)""")


def checked(stage, source, old="", new=""):
    assert old in source
    np.random.seed(0)
    exec(compile(source.replace(old, new), "student.py", "exec"), work := {})
    return check(stage, work)


RIGHT = [
    *[(stage, source, "", "") for stage in (1, 5) for source in (OURS, OTHER)],
    # Slow, but right: follow each path by itself.
    (1, OURS, *walk("def send(v, g):\n    v.grad += g\n    [send(s, rule(g)) for s, rule in v.inputs]\nsend(self, 1)")),
    (1, OURS + TAPE, "reversed(in_order(self))", "[tape.pop() for _ in list(tape)]"),
    (4, OURS, "weight.grad[...] = 0", "weights[weights.index(weight)] = Tensor(weight.data)"),
    (3, OURS, "np.log(p[wanted == 1])", "np.log(p[wanted == 1] + 1e-12)"),
    (2, OURS, "np.full(self.data.shape, g)", "g * np.ones_like(self.data)"),
]
MISTAKES = {
    "gradient overwritten": [
        (1, OURS, "source.grad += rule", "source.grad = rule"),
        (1, OURS, "source.grad += rule(value.grad)", "source.grad = source.grad or rule(value.grad)"),
        (1, OURS, "+= rule(value.grad)", "= rule(value.grad) + (0 if source.inputs else source.grad)"),
        (1, OURS, "rule in value.inputs", "rule in dict(value.inputs).items()"),
        (1, OTHER, "self.take(g / np.cosh(self.data) ** 2)", "setattr(self, 'grad', g / np.cosh(self.data) ** 2)"),
        (1, OTHER, "other.take(self.data * g)", "other.grad = self.data * g"),
        (2, OURS, "source.grad += sum_to", "source.grad = sum_to"),
        (2, OTHER, "self.take(np.broadcast_to(g, self.data.shape))", "setattr(self, 'grad', g + 0 * self.data)"),
        (3, OTHER, 'left.take(np.einsum("ij,kj->ik", g, right.data))', "left.grad = g @ right.data.T"),
        (3, OTHER, "x.take(slope * g / y.size)", "x.grad = slope * g / y.size"),
        (5, OTHER, "x.take(g * factor)", "setattr(x, 'grad', g * factor)"),
    ],
    "wrong order": [
        (1, OURS, "reversed(in_order(self))", "in_order(self)"),
        (1, OURS, *queue(0)),
        (1, OURS, *queue(-1)),
        (1, OURS, *queue(0, again=True)),
        (1, OURS, *queue(-1, again=True)),
        (2, OURS, "reversed(order)", "order"),
        (2, OURS, "if tensor not in order:", "if tensor not in order and not order.setdefault(tensor):"),
    ],
    "chain rule left out": [
        (1, OURS, "g * (1 - t**2)", "1 - t**2"),
        (1, OURS, "rule(value.grad)", "rule(1.0)"),
        (2, OURS, "np.full(self.data.shape, g)", "np.ones(self.data.shape)"),
        (3, OURS, "g * (p - wanted)", "(p - wanted)"),
    ],
    "broadcast not summed": [
        (2, OURS, FIT, "rule(tensor.grad)"),
        (2, OURS, f"+= {FIT}", "= source.grad + rule(tensor.grad)"),
        (2, OURS, "np.sum(g, axis", "np.mean(g, axis"),
        (2, OURS, "if length == 1), keepdims=True)", "if length == 1))"),
        (2, OURS, "if length == 1)", "if False)"),
        (2, OTHER, "while np.ndim(g)", "if np.ndim(g)"),
        (2, OTHER, "g.sum(0)", "g[0]"),
        (2, OTHER, "g.sum(0)", "g.sum(-1)"),
    ],
    "missing transpose": [
        (3, OURS, "g @ b.data.T", "g @ b.data"),
        (3, OURS, "a.data.T @ g", "a.data @ g"),
        (3, OURS, "a.data.T @ g", "a.data.reshape(a.data.shape[::-1]) @ g"),
        (3, OURS, "a.data.T @ g", "g.T @ a.data"),
        (3, OTHER, "ij,kj->ik", "ij,jk->ik"),
    ],
    "factors swapped": [(3, OURS, "g @ b.data.T", "b.data.T @ g")],
    "only the diagonal": [(3, OURS, "p * (g - (g * p).sum(axis=1, keepdims=True))", "g * p * (1 - p)")],
    "overflow": [
        (3, OURS, " - scores.data.max(axis=1, keepdims=True)", ""),
        (3, OURS, "scores.data.max(axis=1, keepdims=True)", "scores.data.max()"),
    ],
    "gradient not cleared": [(4, OURS, "weight.grad[...] = 0", "pass"), (4, OTHER, "each.grad = None", "pass")],
    "step uphill": [(4, OURS, "weight.data -=", "weight.data +=")],
    "mask drawn again": [
        (5, OURS, DROP, f"Tensor(x.data * mask, (x, lambda g: g * {MASK}))"),
        (5, OURS, DROP, "Tensor(x.data * mask, (x, lambda g: dropout(Tensor(g), p, True).data))"),
        (5, OURS, DROP, "globals().update(last=mask) or Tensor(x.data * mask, (x, lambda g: g * last))"),
        (5, OTHER, "g * factor", "g * (rng.random(g.shape) > p if training else factor)"),
    ],
    "mask left out": [(5, OURS, DROP, f"Tensor(x.data * mask, (x, lambda g: {g}))") for g in ("g", "g / (1 - p)")],
    "dropout unscaled": [
        (5, OURS, ">= p) / (1 - p)", ">= p)"),
        (5, OURS, ">= p) / (1 - p)", ">= p) / p"),
        (5, OURS, ">= p) / (1 - p)", ">= p) * (1 - p)"),
        (5, OURS, ">= p) / (1 - p)", ">= p) * 2"),
        (5, OURS, DROP, "Tensor(x.data * mask, (x, lambda g: g * (mask > 0)))"),
        (5, OTHER, "if training else 1 - p", "if training else 1"),
    ],
    "wrong share dropped": [
        (5, OURS, ">= p)", "< p)"),
        (5, OURS, "random(x.data.shape)", "random()"),
        (5, OURS, "random.random(x", "random.normal(size=x"),
    ],
    "one mask for all": [
        (5, OURS, "random(x.data.shape)", "random(x.data.shape[-1])"),
        (5, OURS, "np.random.random", "np.random.default_rng(0).random"),
    ],
    "dropout in evaluation": [(5, OURS, "if not training", "if False")],
    None: [  # wrong, but none of the usual slips: no name is better than a false one
        (1, OURS, "1 - t**2", "1 - t"),
        (
            1,
            OURS,
            "g * other.data), (other, lambda g: g * self.data",
            "g * self.data), (other, lambda g: g * other.data",
        ),
        (1, OURS, "self.grad = 1.0", "pass"),
        (2, OURS, "g * (self.data > 0)", "g"),
        (2, OURS, "g * (self.data > 0)", "g * (g > 0)"),
        (2, OURS, "np.maximum(self.data, 0)", "np.abs(self.data)"),
        (2, OTHER, "g if self.grad is None else self.grad + g", "g if self.grad is None else self.grad.__iadd__(g)"),
        (3, OURS, "g @ b.data.T", "g * b.data.T"),
        (3, OURS, " / len(labels)", ""),
        (3, OURS, "e.sum(axis=1, keepdims=True)", "e.sum()"),
        (4, OURS, ").relu(), W2", "), W2"),
        (4, OURS, "matmul(x, W1)", "Tensor(x.data @ W1.data)"),
        (5, OURS, DROP, "Tensor(x.data * mask)"),
    ],
}


@pytest.mark.parametrize("solution", RIGHT, ids=range(len(RIGHT)))
def test_a_right_engine_passes(solution):
    verdict = checked(*solution)
    assert verdict and str(verdict) == f"Stage {solution[0]} passes." and verdict.picture is None


@pytest.mark.parametrize(
    ("slip", "mistake"),
    [pytest.param(slip, each, id=f"{slip} {n}") for slip, ways in MISTAKES.items() for n, each in enumerate(ways)],
)
def test_a_mistake_fails_under_its_name(slip, mistake):
    verdict = checked(*mistake)
    assert not verdict and verdict.slip == slip, str(verdict)
    assert verdict.picture or slip not in ("dropout unscaled", "mask drawn again")
    assert slip is None or (f"fails: {slip}." in str(verdict) and SLIPS[slip] in str(verdict))


def test_every_slip_is_tried():
    assert set(MISTAKES) == {*SLIPS, None}


def test_the_case_is_the_smallest_and_its_picture_and_code_are_true():
    stage, source, old, new = MISTAKES["gradient overwritten"][0]
    verdict = checked(stage, source, old, new)
    assert verdict.finding == "`a.grad` is 1, but nudging gives 2"
    exec(source.replace(old, new) + verdict.trial.code(), work := {})
    assert work["a"].grad == 1
    words = [each.text for each in ElementTree.fromstring(verdict.picture.render()).findall(".//{*}text")]
    a = work["a"].data
    assert words == ["a", "value", f"{a}", "gradient", "2", "yours", "1", "L = a + a", "value", f"{2 * a}"]
    assert verdict._repr_html_().count("<svg") == 1


def test_an_error_stays_text():
    verdict = checked(1, OURS, "t = math.tanh(self.data)", "raise KeyError('<b>')")
    assert "KeyError: '<b>'" in str(verdict) and "&lt;b&gt;" in verdict._repr_html_()


def test_there_are_five_stages():
    with pytest.raises(ValueError, match="1 to 5"):
        check(6, {})
