"""L-BFGS finds minima, and carries on from a saved state."""

import pytest

import tinygrad_lite as tl
from tinygrad_lite import optim


def rosenbrock(start=(-1.2, 1.0), **options):
    w = tl.tensor(list(start), dtype=tl.float64, requires_grad=True)
    optimizer = optim.LBFGS([w], **options)

    def closure():
        optimizer.zero_grad()
        loss = (1 - w[0]) ** 2 + 100 * (w[1] - w[0] ** 2) ** 2
        loss.backward()
        return loss

    return w, optimizer, closure


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
def test_it_reaches_the_bottom_of_the_valley(search):
    w, optimizer, closure = rosenbrock(max_iter=200, line_search_fn=search)
    assert optimizer.step(closure).item() == pytest.approx(24.2)
    assert w.tolist() == pytest.approx([1, 1], abs=1e-4)


def test_a_search_never_ends_higher():
    _, optimizer, closure = rosenbrock(lr=1e4, max_iter=1, line_search_fn="strong_wolfe")
    losses = [optimizer.step(closure).item() for _ in range(10)]
    assert losses == sorted(losses, reverse=True) and losses[-1] < losses[0]


def test_it_resumes_from_a_file(tmp_path):
    w, optimizer, closure = rosenbrock(max_iter=5)
    optimizer.step(closure)
    tl.save(optimizer.state_dict(), tmp_path / "state")
    w2, resumed, closure2 = rosenbrock(w.tolist())
    resumed.load_state_dict(tl.load(tmp_path / "state"))
    optimizer.step(closure), resumed.step(closure2)
    assert w.tolist() == w2.tolist()


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="returns the loss"):
        rosenbrock()[1].step()
    with pytest.raises(ValueError, match="strong_wolfe"):
        rosenbrock(line_search_fn="armijo")
    with pytest.raises(ValueError, match="one group"):
        rosenbrock()[1].add_param_group({"params": [tl.ones(1)]})
