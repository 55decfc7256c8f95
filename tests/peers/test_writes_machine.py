"""Views, clones, `.data`, parameters, copies and writes in any order, with PyTorch as the twin.

After each step every tensor has its twin's values. A write may be refused instead, and then changes nothing.
"""

import copy

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import tinygrad_lite as tl

torch = pytest.importorskip("torch")


def packed(library, x):
    """In order, as the result of an op always is here. In PyTorch it has its input's strides."""
    return x.clone(memory_format=library.contiguous_format)


def there_and_back(library, x):
    for _ in range(9):
        x = x.unsqueeze(0).transpose(0, -1).transpose(-1, 0)[0]
    return x


DERIVED = {
    "row": lambda library, x: x[-1],
    "tail": lambda library, x: x[1:],
    "every other": lambda library, x: x[..., ::2],
    "transpose": lambda library, x: x.transpose(0, -1),
    "reshape": lambda library, x: x.reshape(-1),
    "pairs": lambda library, x: x.reshape(-1, 2),
    "unsqueeze": lambda library, x: x[None],
    "diagonal": lambda library, x: x.diagonal(),
    "chunk": lambda library, x: x.chunk(2, -1)[0],
    "expand": lambda library, x: x.expand(2, *x.shape),
    "a long way": there_and_back,
    "detach": lambda library, x: x.detach(),
    "data": lambda library, x: x.data,
    "contiguous": lambda library, x: x.contiguous(),
    "clone": packed,
    "sum": lambda library, x: packed(library, x + 1),
    "rows": lambda library, x: packed(library, x[[0, -1]]),
    "to": lambda library, x: x.to(library.float32),
    "Tensor": lambda library, x: library.Tensor(x),
    "Parameter": lambda library, x: library.nn.Parameter(x.detach()),
    "frozen Parameter": lambda library, x: library.nn.Parameter(x, requires_grad=False),
    "Variable": lambda library, x: library.autograd.Variable(x.detach()),
    "copy": lambda library, x: copy.copy(x),
}

WRITES = {
    "add": lambda library, x: x.add_(1),
    "fill": lambda library, x: x.fill_(7),
    "row": lambda library, x: x.__setitem__(0, 3.0),
    "list": lambda library, x: x.__setitem__([-1], 4.0),
    "mask": lambda library, x: x.__setitem__(x > 5, -2.0),
    "copy": lambda library, x: x.copy_(x * 2),
    "data": lambda library, x: x.data.neg_(),
    "data and back": lambda library, x: setattr(x, "data", x.data.sub_(1)),
    "index_add_": lambda library, x: x.index_add_(0, library.tensor([0]), library.ones_like(x[:1])),
    "relu": lambda library, x: library.nn.ReLU(inplace=True)(x),
}

any_one = st.integers(0, 50)


class Twins(RuleBasedStateMachine):
    @initialize(side=st.sampled_from([2, 4, 12]))  # the engine treats small arrays differently
    def start(self, side):
        values = np.arange(side * side, dtype="f4").reshape(side, side)
        self.pairs = [(tl.tensor(values), torch.tensor(values))]

    def pick(self, number):
        return self.pairs[-1 - number % len(self.pairs)]

    @rule(number=any_one, how=st.sampled_from(list(DERIVED)), recording=st.booleans())
    def derive(self, number, how, recording):
        ours, theirs = self.pick(number)
        if how in ("Tensor", "copy") and theirs.requires_grad:
            return
        try:
            with torch.no_grad():
                twin = DERIVED[how](torch, theirs)
        except (RuntimeError, IndexError):
            return
        with tl.set_grad_enabled(recording):
            made = DERIVED[how](tl, ours)
        if twin.numel():
            self.pairs.append((made, twin) if made is not ours else (ours, theirs))

    @rule(number=any_one, how=st.sampled_from(list(WRITES)))
    def write(self, number, how):
        ours, theirs = self.pick(number)
        if not ours.ndim and how in ("row", "list", "index_add_"):
            return
        try:
            with tl.no_grad():
                WRITES[how](tl, ours)
        except RuntimeError as error:
            assert "expanded" in str(error)
            return
        with torch.no_grad():
            WRITES[how](torch, theirs)

    @rule(target_number=any_one, number=any_one, through_data=st.booleans())
    def assign_data(self, target_number, number, through_data):
        (ours, theirs), (source, twin) = self.pick(target_number), self.pick(number)
        if ours.is_leaf or ours.shape == source.shape:
            ours.data, theirs.data = (source.data, twin.data) if through_data else (source, twin)

    @rule(numbers=st.lists(any_one, min_size=2, max_size=3))
    def deepcopy(self, numbers):
        chosen = {id(pair[0]): pair for pair in map(self.pick, numbers) if pair[0].is_leaf}.values()
        # PyTorch unties Parameters here, and gives a lone view its old strides. See docs/pytorch.md.
        chosen = [(a, b) for a, b in chosen if type(b) is torch.Tensor and not b.requires_grad and b.is_contiguous()]
        self.pairs += zip(copy.deepcopy([a for a, _ in chosen]), copy.deepcopy([b for _, b in chosen]), strict=True)

    @rule(number=any_one)
    def forget(self, number):
        if len(self.pairs) > 1:
            del self.pairs[number % len(self.pairs)]

    @rule(number=any_one)
    def read(self, number):
        ours, theirs = self.pick(number)
        np.testing.assert_array_equal(ours.numpy(force=True), theirs.numpy(force=True), strict=True)

    @invariant()
    def shapes_agree(self):
        assert [tuple(ours.shape) for ours, _ in self.pairs] == [tuple(theirs.shape) for _, theirs in self.pairs]

    def teardown(self):
        """Values are read only now and then on the way, because reading brings a view up to date."""
        for number in range(len(getattr(self, "pairs", ()))):
            self.read(number)


TestTwins = Twins.TestCase
TestTwins.settings = settings(max_examples=30 * settings().max_examples, stateful_step_count=40)


RECORDED_VIEWS = ["row", "tail", "every other", "transpose", "reshape", "diagonal", "a long way", "detach", "Tensor"]
RECORDED_WRITES = {
    "scale": lambda library, x, value: x.mul_(2),
    "add": lambda library, x, value: x.add_(value),
    "copy": lambda library, x, value: x.copy_(value),
    "row": lambda library, x, value: x.__setitem__(0, value),
    "list": lambda library, x, value: x.__setitem__([-1], value),
    "index_add_": lambda library, x, value: x.index_add_(0, library.tensor([0]), x[:1] * 2),
    "data": lambda library, x, value: x.data.add_(1),
    "become a view": lambda library, x, value: library.nn.Parameter(x).data.add_(1),
}


class TwinGradients(RuleBasedStateMachine):
    """The same while the graph records. Then every tensor sends its twin's gradient to the one leaf."""

    @initialize(side=st.sampled_from([2, 4, 12]))
    def start(self, side):
        values = np.arange(side * side, dtype="f8").reshape(side, side)
        self.leaves = [library.tensor(values, requires_grad=True) for library in (tl, torch)]
        self.pairs = [[leaf * 1 for leaf in self.leaves], [leaf.detach() * 2 for leaf in self.leaves]]

    def pick(self, number):
        return self.pairs[-1 - number % len(self.pairs)]

    @rule(number=any_one, how=st.sampled_from([*RECORDED_VIEWS, "clone", "rows"]))
    def derive(self, number, how):
        ours, theirs = self.pick(number)
        if how != "diagonal" or theirs.ndim == 2:
            twin = DERIVED[how](torch, theirs)
            if twin.ndim and twin.numel():
                self.pairs.append([DERIVED[how](tl, ours), twin])

    @rule(number=any_one, other=any_one, how=st.sampled_from(list(RECORDED_WRITES)))
    def write(self, number, other, how):
        for library, x, source in zip((tl, torch), self.pick(number), self.pick(other), strict=True):
            _ = x.grad_fn  # until asked, PyTorch takes a view whose base has joined the graph for a leaf
            RECORDED_WRITES[how](library, x, source.mean())

    def teardown(self):
        for ours, theirs in getattr(self, "pairs", ()):
            np.testing.assert_allclose(ours.numpy(force=True), theirs.numpy(force=True), atol=1e-9)
            assert ours.requires_grad == theirs.requires_grad
            if theirs.requires_grad:
                weights = np.cos(np.arange(theirs.numel())).reshape(theirs.shape)
                (found,) = tl.autograd.grad(ours, self.leaves[0], tl.tensor(weights), retain_graph=True)
                (wanted,) = torch.autograd.grad(theirs, self.leaves[1], torch.tensor(weights), retain_graph=True)
                np.testing.assert_allclose(found.numpy(), wanted.numpy(), atol=1e-9)


TestTwinGradients = TwinGradients.TestCase
TestTwinGradients.settings = settings(max_examples=5 * settings().max_examples, stateful_step_count=25)
