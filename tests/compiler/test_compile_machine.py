"""A state machine changes things between calls, to a compiled trainer and to its eager twin alike.

The step is compiled whole, or reads its loss and so runs in pieces, or is a plain loop around a compiled model.
"""

import copy
import functools

import numpy as np
import pytest
from compiler.twins import assert_same, replays_of
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn, optim
from tinygrad_lite.compiler import Compiled

pytestmark = pytest.mark.filterwarnings("ignore:.*cannot be replayed whole")
OPTIMIZERS = [lambda params: optim.SGD(params, lr=0.05, momentum=0.9), lambda params: optim.Adam(params, lr=0.01)]


class Trainer:
    def __init__(self, make_optimizer, compile, style):
        tl.manual_seed(1)
        self.model = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.BatchNorm1d(5), nn.Dropout(0.3), nn.Linear(5, 2))
        self.model.double()
        self.opt = make_optimizer(self.model.parameters())
        self.settings = {"weight": 1.0, "smooth": False}
        self.saved, self.returned = self.model.state_dict(), []
        self.random_state = tl.get_rng_state()
        self.predict = compile(self.model, fullgraph=style == "whole")
        self.forward = self.predict if style == "loop" else self.model
        step = self.train_step if style == "whole" else self.logged_step
        self.step = step if style == "loop" else compile(step, fullgraph=style == "whole")
        self.losses = []

    def logged_step(self, x, y, noise):
        self.losses.append(self.train_step(x, y, noise).item())
        self.opt.param_groups[0]["lr"] *= 0.99
        return tl.tensor(self.losses[-1], dtype=tl.float64)

    def train_step(self, x, y, noise):
        self.opt.zero_grad()
        logits = self.forward(x + noise * tl.rand_like(x))
        loss = F.cross_entropy(logits, y, label_smoothing=0.1 * self.settings["smooth"]) * self.settings["weight"]
        loss.backward()
        self.opt.step()
        return loss

    def do(self, action):
        tl.set_rng_state(self.random_state)
        self.returned.append(action(self))
        self.random_state = tl.get_rng_state()

    def state(self):
        grads = [parameter.grad for parameter in self.model.parameters()]
        return self.model.state_dict(), self.opt.state_dict(), grads, self.returned[-6:], self.saved, self.random_state


class Twins(RuleBasedStateMachine):
    native, style = False, "whole"

    @initialize(make_optimizer=st.sampled_from(OPTIMIZERS))
    def start(self, make_optimizer):
        self.eager = Trainer(make_optimizer, lambda function, fullgraph: function, self.style)
        self.compiled = Trainer(make_optimizer, functools.partial(Compiled, native=self.native), self.style)
        self.rng = np.random.default_rng(0)
        self.train(4, 0.0, 4 if self.style == "whole" else 9)

    def both(self, action):
        self.eager.do(action)
        self.compiled.do(action)

    @rule(size=st.sampled_from([4, 7]), noise=st.sampled_from([0.0, 0.1, 1]), count=st.integers(1, 4))
    def train(self, size, noise, count):
        for _ in range(count):
            x, y = self.rng.normal(size=(size, 3)), self.rng.integers(2, size=size)
            self.both(lambda t, x=x, y=y: t.step(tl.tensor(x), tl.tensor(y), noise))

    @rule(grad=st.booleans(), count=st.integers(1, 4))
    def predict(self, grad, count):
        def action(trainer):
            with tl.set_grad_enabled(grad):
                out = trainer.predict(tl.tensor(x))
            if grad:
                (out**2).sum().backward()
            return out

        for _ in range(count):
            x = self.rng.normal(size=(4, 3))
            self.both(action)

    @rule(lr=st.floats(1e-4, 0.05), decay=st.sampled_from([0, 0.01]))
    def set_hyperparameters(self, lr, decay):
        self.both(lambda t: t.opt.param_groups[0].update(lr=lr, weight_decay=decay))

    @rule(weight=st.floats(0.5, 2), smooth=st.booleans())
    def change_settings(self, weight, smooth):
        self.both(lambda t: t.settings.update(weight=weight, smooth=smooth))

    @rule(training=st.booleans())
    def set_mode(self, training):
        self.both(lambda t: t.model.train(training) and None)

    @rule(p=st.sampled_from([0.0, 0.2, 0.5]))
    def set_rate(self, p):
        self.both(lambda t: setattr(t.model[3], "p", p))

    @rule(wanted=st.booleans())
    def freeze(self, wanted):
        self.both(lambda t: t.model[0].requires_grad_(wanted) and None)

    @rule()
    def save(self):
        self.both(lambda t: setattr(t, "saved", t.model.state_dict()))

    @rule()
    def load(self):
        self.both(lambda t: t.model.load_state_dict(t.saved) and None)

    @rule()
    def reload_optimizer(self):
        self.both(lambda t: t.opt.load_state_dict(copy.deepcopy(t.opt.state_dict())))

    @rule()
    def write_through_a_view(self):
        self.both(lambda t: t.model[4].weight.data[0].mul_(0.5))

    @rule()
    def replace_a_parameter(self):
        def action(trainer):
            trainer.model[4].bias = nn.Parameter(tl.randn(2, dtype=tl.float64))
            trainer.opt.add_param_group({"params": [trainer.model[4].bias]})

        self.both(action)

    @rule()
    def keep_a_gradient(self):
        self.both(lambda t: t.model[4].weight.grad)

    @invariant()
    def twins_agree(self):
        assert_same(self.compiled.state(), self.eager.state(), tolerance=1e-7)
        found = replays_of(self.compiled.predict if self.style == "loop" else self.compiled.step)
        assert sum(map(bool, found.values())) >= (1 if self.style == "whole" else 2)


class NativeTwins(Twins):
    native = True


class PiecewiseTwins(Twins):
    style = "pieces"


class LoopTwins(Twins):
    style = "loop"


class NativeLoopTwins(LoopTwins):
    native = True


def case_of(machine, steps, share):
    machine.TestCase.settings = settings(
        stateful_step_count=steps, max_examples=max(settings().max_examples // share, 2)
    )
    return machine.TestCase


TestTwins = case_of(Twins, 30, 1)
TestPiecewiseTwins = case_of(PiecewiseTwins, 30, 2)
TestLoopTwins = case_of(LoopTwins, 30, 2)
TestNativeTwins = case_of(NativeTwins, 20, 10)
TestNativeLoopTwins = case_of(NativeLoopTwins, 20, 10)
