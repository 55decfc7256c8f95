"""`viz.summary`."""

import pytest

import tinygrad_lite as tl
from tinygrad_lite import nn, viz


def test_layers_shapes_and_counts():
    model = nn.Sequential(nn.Conv2d(4, 6, 3, stride=2, groups=2), nn.BatchNorm2d(6), nn.Flatten(), nn.Linear(54, 5))
    model[3].bias.requires_grad = False
    summary = viz.summary(model, tl.randn(2, 4, 7, 7))
    assert [(row.name, row.type, row.output_shapes, row.parameters, row.multiply_adds) for row in summary] == [
        ("", "Sequential", ((2, 5),), 401, 2484),
        ("0", "Conv2d", ((2, 6, 3, 3),), 114, 2 * 6 * 3 * 3 * 2 * 3 * 3),
        ("1", "BatchNorm2d", ((2, 6, 3, 3),), 12, 0),
        ("2", "Flatten", ((2, 54),), 0, 0),
        ("3", "Linear", ((2, 5),), 275, 2 * 54 * 5),
    ]
    assert (summary.parameters, summary.trainable, summary.multiply_adds) == (401, 396, 2484)
    assert "kernel_size=3, stride=2, groups=2" in str(summary)
    assert model[1].running_mean.tolist() == [0] * 6


@pytest.mark.parametrize(
    ("make", "shapes", "expected"),
    [
        (lambda: nn.LSTM(3, 5), [(7, 2, 3)], 7 * 2 * 4 * 5 * (3 + 5)),
        (lambda: nn.GRUCell(3, 5), [(2, 3), (2, 5)], 2 * 3 * 5 * (3 + 5)),
        (lambda: nn.MultiheadAttention(8, 2), [(5, 3, 8)] * 3, 4 * 15 * 8 * 8 + 2 * 3 * 5 * 5 * 8),
        (lambda: nn.ConvTranspose1d(2, 3, 4, stride=2), [(1, 2, 5)], 2 * 5 * 3 * 4),
    ],
)
def test_multiply_adds(make, shapes, expected):
    assert viz.summary(make(), *[tl.randn(shape) for shape in shapes]).multiply_adds == expected


def test_a_shared_layer_counts_once_and_names_stay_text():
    class Twice(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleDict({"<b>": nn.Linear(2, 2)})

        def forward(self, x, scale):
            return self.layers["<b>"](self.layers["<b>"](x)) * scale

    summary = viz.summary(Twice(), tl.ones(2), scale=2)
    assert (summary.parameters, [row.repeated for row in summary]) == (6, [False, False, True])
    assert len(viz.summary(Twice(), tl.ones(2), 2, depth=0)) == 1
    with pytest.raises(TypeError, match="nn.Module"):
        viz.summary(tl.ones(2))


def test_the_total_counts_all_of_a_model_that_defines_its_own_call():
    class Called(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = nn.Linear(2, 3), nn.Linear(3, 4)

        def __call__(self, x):
            return self.b(self.a(x)) @ tl.ones(4, 5)

    assert viz.summary(Called(), tl.ones(1, 2)).multiply_adds == 2 * 3 + 3 * 4 + 4 * 5
