"""Both forms of `weight_norm` and `spectral_norm` train as PyTorch's do, from its weights."""

import operator

import numpy as np
import pytest

import tinygrad_lite as tl

torch = pytest.importorskip("torch")

LAYERS = {
    "linear": lambda nn: nn.Linear(4, 3),
    "conv": lambda nn: nn.Conv1d(3, 2, 2),
    "transposed": lambda nn: nn.ConvTranspose1d(3, 2, 2),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("form", ["", "parametrizations."])
@pytest.mark.parametrize(
    ("name", "options"),
    [("weight_norm", {"dim": dim}) for dim in (0, 1, -1, None)]
    + [("spectral_norm", options) for options in ({}, {"n_power_iterations": 2, "dim": 1})],
)
def test_training(layer, form, name, options):
    def outputs(library, model):
        x, optimizer = (
            library.tensor(np.sin(np.arange(24.0)).reshape(2, 3, 4)),
            library.optim.SGD(model.parameters(), 0.1),
        )
        for training in (True, True, False, True):
            optimizer.zero_grad()
            (y := model.train(training)(x) * model(x * 2)).sin().mean().backward()
            optimizer.step()
            yield y.tolist()

    ours, theirs = (
        operator.attrgetter(form + name)(each.nn.utils)(LAYERS[layer](each.nn).double(), **options)
        for each in (tl, torch)
    )
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({key: value.numpy() for key, value in theirs.state_dict().items()})
    np.testing.assert_allclose(list(outputs(tl, ours)), list(outputs(torch, theirs)), atol=1e-10)
