"""The thinned network."""

import pytest

import tinygrad_lite as tl
from tinygrad_lite import nn, viz


def test_the_faded_units_are_those_that_the_next_pass_drops():
    model = nn.Sequential(
        nn.Dropout(0.3), nn.Linear(6, 8), nn.Sigmoid(), nn.Dropout(0.5, mask="exact"), nn.Linear(8, 2)
    )
    x = tl.ones(4, 6)
    picture = viz.draw_network(model.eval(), x)
    assert not model.training
    thinned = model.train()[0](x)
    hidden = model[1:4](thinned)
    expected = ["".join("●" if unit else "×" for unit in layer[0].tolist()) for layer in (thinned, hidden)]
    assert [line.split()[2] for line in str(picture).splitlines()] == [*expected, "●●"]
    svg = picture.render().decode()
    assert svg.count(">×<") == "".join(expected).count("×")
    assert svg.count('class="edge"') == 2 * (6 * 8 + 8 * 2)


def test_wide_layers_show_their_first_units_and_their_count():
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 50), nn.Dropout(0.3, mask="exact"), nn.Linear(50, 10))
    picture = viz.draw_network(model, tl.ones(1, 28, 28))
    assert "784 units" in picture.source and "35 of 50" in picture.source
    assert picture.source.count(" -- ") == 2 * (12 * 12 + 12 * 10)


def test_other_models_are_refused():
    model = nn.Sequential(nn.Conv2d(1, 1, 2), nn.Flatten(), nn.Linear(4, 2))
    with pytest.raises(ValueError, match="MLP"):
        viz.draw_network(model, tl.ones(1, 1, 3, 3))
