"""Looking changes nothing."""

import random
import types

import numpy as np
import pytest
from viz.reading import box, leaf

import tinygrad_lite as tl
from tinygrad_lite import debug, nn, optim, viz

LOOKS = {
    "draw": lambda loss, model: viz.draw(loss),
    "steps": lambda loss, model: viz.steps(loss),
    "explain_nan": lambda loss, model: debug.explain_nan(loss),
    "explain_grad": lambda loss, model: debug.explain_grad(loss, model[0].weight),
    "draw_network": lambda loss, model: viz.draw_network(model, tl.ones(3)),
}


def train(look, at):
    """Three steps of training that use every kind of state, with a look at the whole step before one of them."""
    tl.manual_seed(1), random.seed(1), np.random.seed(1)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 1))
    opt = optim.Adam(model.parameters(), lr=0.1)
    schedule = optim.lr_scheduler.StepLR(opt, 1, 0.5)
    own, numpy_rng, buffer = tl.Generator().manual_seed(2), np.random.default_rng(3), tl.zeros(2, 2)
    row = buffer[0]

    def step():
        opt.zero_grad()
        noise = random.random() + np.random.rand() + numpy_rng.random()
        loss = (model(tl.randn(5, 3, generator=own)) + noise).square().mean()
        loss.backward()
        opt.step()
        schedule.step()
        row.add_(1)
        model[2].train(not model[2].training)
        return loss

    seen = []
    for turn in range(3):
        if turn == at:
            look(step, model)
        seen.append([p.grad if p.grad is None else p.grad.tolist() for p in model.parameters()])
        seen += [[m.training for m in model.modules()], step().item(), buffer.tolist()]
    return seen, {name: value.tolist() for name, value in model.state_dict().items()}, tl.get_rng_state().item()


@pytest.mark.parametrize("at", [0, 2])
@pytest.mark.parametrize("look", LOOKS)
def test_training_goes_on_as_if_nobody_had_looked(look, at):
    assert train(LOOKS[look], at) == train(None, None)


def test_a_function_that_calls_backward_still_shows_its_gradients():
    w = tl.ones(100, requires_grad=True)

    def step():
        loss = (w * w).sum()
        loss.backward()
        return loss

    assert box(viz.draw(step), "w")[-1] == "rms 2"
    assert w.grad is None


def test_state_is_restored_when_the_function_raises():
    norm = nn.BatchNorm1d(2)
    x, state = tl.randn(4, 2), tl.get_rng_state()
    with pytest.raises(ZeroDivisionError):
        viz.draw(lambda: norm(x + tl.rand(1)).sum() * (1 / 0))
    assert norm.running_mean.tolist() == [0, 0]
    assert tl.get_rng_state() == state


def test_steps_of_a_tensor_leave_its_graph_and_hooks_alone():
    w, calls = tl.ones(100, requires_grad=True), []
    w.register_hook(calls.append)
    loss = (w * w).sum()
    steps = viz.steps(loss)
    assert steps[-1].total.tolist() == [2] * 100
    assert "hooks were not run" in str(steps)
    assert not calls and w.grad is None and loss.grad_fn.grad is None
    loss.backward()
    assert w.grad.tolist() == [2] * 100


def test_a_function_is_differentiated_with_its_hooks_and_inside_no_grad():
    w = leaf(3)

    def loss():
        h = w * 2
        h.register_hook(lambda g: -g)
        return h

    with tl.no_grad():
        assert box(viz.draw(loss), "w")[-1] == "-2"
        assert not tl.is_grad_enabled()


def test_the_arrays_of_a_step_cannot_be_written():
    w = leaf([1, 2])
    with pytest.raises(ValueError, match="read-only"):
        viz.steps((w * w).sum())[-1].operands["w"][0] = 5


def test_state_behind_a_module_or_a_method_is_restored():
    w = leaf(1)
    (w * 3).backward()

    class Trainer:
        def loss(self):
            w.grad = None
            return w * 2

    script = types.ModuleType("script")
    script.loss = lambda: trainer.loss()
    trainer = Trainer()
    viz.draw(lambda: script.loss())
    assert w.grad == 3
