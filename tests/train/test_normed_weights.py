"""`weight_norm`, `spectral_norm` and `parametrize`. tests/peers compares their training with PyTorch's."""

import copy

import numpy as np
import pytest

import tinygrad_lite as tl
from tinygrad_lite import nn
from tinygrad_lite.nn.utils import parametrizations, parametrize

FORMS = [
    (nn.utils.weight_norm, nn.utils.remove_weight_norm),
    (nn.utils.spectral_norm, nn.utils.remove_spectral_norm),
    (parametrizations.weight_norm, parametrize.remove_parametrizations),
    (parametrizations.spectral_norm, parametrize.remove_parametrizations),
]


@pytest.mark.parametrize("norm", [nn.utils.weight_norm, parametrizations.weight_norm])
def test_weight_norm_starts_from_the_same_function(norm):
    layer, x = nn.Linear(4, 3), tl.randn(2, 4)
    before = layer(x)
    assert tl.allclose(norm(layer)(x), before, atol=1e-6)
    assert [each.shape for each in layer.parameters()] == [(3,), (3, 1), (3, 4)]


@pytest.mark.parametrize("norm", [nn.utils.spectral_norm, parametrizations.spectral_norm])
def test_the_largest_singular_value_becomes_1(norm):
    layer = norm(nn.Linear(4, 3), n_power_iterations=100)
    layer(tl.ones(4))
    assert np.linalg.norm(layer.weight.tolist(), 2) == pytest.approx(1, abs=1e-4)


def test_initialising_after_spectral_norm_reaches_the_parameter():
    layer = nn.utils.spectral_norm(nn.Linear(2, 1))
    nn.init.constant_(layer.weight, 2)
    layer.weight.data.mul_(2)
    assert layer.weight_orig.tolist() == [[4, 4]]


@pytest.mark.parametrize(("norm", "remove"), FORMS)
def test_removing_it_from_a_copy_keeps_the_function(norm, remove):
    layer, x = norm(nn.Linear(4, 3)).eval(), tl.randn(2, 4)
    plain = remove(copy.deepcopy(layer), "weight")
    assert (type(plain), sorted(plain.state_dict())) == (nn.Linear, ["bias", "weight"])
    assert tl.allclose(plain(x), layer(x))
    with pytest.raises(ValueError, match="has no"):
        remove(plain, "weight")


@pytest.mark.parametrize("norm", [norm for norm, _ in FORMS])
def test_a_compiled_step_follows_eager(norm, compiled_steps):
    def losses(wrap):
        tl.manual_seed(0)
        layer, x = norm(nn.Linear(4, 3)), tl.randn(2, 4)
        optimizer = tl.optim.SGD(layer.parameters(), 0.1)

        @wrap
        def step():
            optimizer.zero_grad()
            (loss := layer(x).square().mean()).backward()
            optimizer.step()
            return loss.detach()

        return [step().item() for _ in range(8)]

    assert losses(tl.compile) == pytest.approx(losses(lambda step: step), rel=1e-4)
    assert compiled_steps[0].replays


def test_a_users_parametrizations_stack():
    class Symmetric(nn.Module):
        def forward(self, x):
            return x + x.t()

    layer = nn.Linear(2, 2)
    weight = layer.weight
    for name, function in (("weight", Symmetric()), ("bias", nn.ReLU()), ("weight", nn.Tanh())):
        parametrize.register_parametrization(layer, name, function)
    assert tl.equal(layer(tl.eye(2)), (weight + weight.t()).tanh() + layer.parametrizations.bias.original.relu())
    parametrize.remove_parametrizations(layer, "weight", leave_parametrized=False)
    assert (layer.weight is weight, parametrize.is_parametrized(layer, "bias")) == (True, True)


@pytest.mark.parametrize("kind", [nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d])
@pytest.mark.parametrize("norm", [nn.utils.spectral_norm, parametrizations.spectral_norm])
def test_a_transposed_convolution_has_its_outputs_in_dim_1(norm, kind):
    u, _ = norm(kind(2, 5, 3)).buffers()
    assert u.shape == (5,)
