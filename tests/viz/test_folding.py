"""Large graphs fold to a page, and keep every connection."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from viz.reading import boxes, leaf, titles

import tinygrad_lite as tl
from tinygrad_lite import nn, viz
from tinygrad_lite.recording.subjects import trace_of
from tinygrad_lite.viz.diagram import Diagram
from tinygrad_lite.viz.drawing import picture_of
from tinygrad_lite.viz.repeats import Run, find_runs
from tinygrad_lite.viz.text import text_of


def transformer():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16), 12)
    x = tl.randn(5, 2, 8)
    return lambda: model(x).square().mean()


def recurrent(kind=nn.LSTM, **options):
    model, x = kind(3, 4, **options), tl.randn(100, 2, 3)
    return lambda: model(x)[0][-1].sum()


def cells():
    cell, inputs = nn.GRUCell(3, 4), tl.randn(100, 2, 3)

    def loss():
        h = None
        for x in inputs:
            h = cell(x, h)
        return h.sum()

    return loss


def assert_connected(diagram):
    """Each of the engine's own links lies within a box or has an arrow."""
    arrows = {(arrow.tail, arrow.head) for arrow in diagram.arrows}
    homes = {
        node: diagram.box_of[diagram.statements.head_for(value)]
        for value in diagram.trace.values
        if (node := value.node)
    }
    for node, home in homes.items():
        for parent in filter(None, node.parents):
            assert homes[parent] is home or (homes[parent], home) in arrows


@pytest.mark.parametrize("as_function", [True, False])
@pytest.mark.parametrize(("make", "repeats"), [(transformer, "×12"), (recurrent, "×100"), (cells, "×100")])
def test_big_models_read_on_one_page(make, repeats, as_function):
    loss = make()
    diagram = Diagram(trace_of(loss if as_function else loss(), None))
    assert_connected(diagram)
    picture = picture_of(diagram)
    assert repeats in str(picture) and repeats in picture.source
    assert len(boxes(picture)) <= 32
    height = int(picture.render("svg").split(b'height="')[1].split(b"pt")[0])
    assert height < 1800


def test_stacked_recurrent_layers_fold_too():
    diagram = Diagram(trace_of(recurrent(num_layers=2, bidirectional=True), None))
    assert_connected(diagram)
    assert len(diagram.boxes) <= 32


def test_depth_opens_modules_then_repeats_then_library_functions():
    loss = transformer()
    diagrams = [Diagram(trace_of(loss, None), depth) for depth in (0, 1, 2, 3, 4, 5, 6)]
    for diagram in diagrams:
        assert_connected(diagram)
    counts = [len(diagram.boxes) for diagram in diagrams]
    assert counts[0] == 4 and counts[1] < counts[2] < counts[3] <= counts[4] < counts[5] < counts[6]
    assert "×12" in text_of(diagrams[4]) and "×12" not in text_of(diagrams[5])


def test_a_vanishing_gradient_is_reported_from_first_to_last():
    def loss():
        h = x
        for _ in range(40):
            h = h * 0.5
        return h

    x = leaf(1)
    assert "rms 1.8e-12 first, 1 last" in str(viz.draw(loss))


def test_a_chain_of_100_000_ops_is_three_boxes():
    h = leaf(0.5)
    for _ in range(50_000):
        h = (h * 1.01).tanh()
    picture = viz.draw(h)
    assert sorted(titles(picture)) == ["h = tanh(t₁)", "param", "t₁ = param * 1.01"]
    assert "×50,000" in picture.source


def test_too_many_boxes_are_refused_before_layout():
    h = leaf(0.5)
    for _ in range(2001):
        h = h + 1
    with pytest.raises(ValueError, match="smaller depth"):
        viz.draw(h, depth=1).render()


@given(st.integers(0, 2**16), st.integers(1, 400), st.integers(1, 150))
def test_any_graph_folds_and_stays_connected(seed, length, leaves):
    rng = random.Random(seed)
    values = [leaf(0.1) for _ in range(leaves)]
    for _ in range(length):
        op, reach = rng.choice([tl.add, tl.mul, tl.maximum]), rng.choice([1, 3, len(values)])
        for _ in range(rng.choice([1, 1, 5])):
            values.append(op(values[-1], rng.choice(values[-reach:])))
    diagram = Diagram(trace_of(values[-1], None))
    assert_connected(diagram)
    assert len(diagram.boxes) <= 40
    assert picture_of(diagram).source


@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d", "adaptive_avg_pool2d", "conv2d", "conv_transpose2d"])
def test_a_function_for_images_is_one_box(name):
    x, second = tl.randn(1, 2, 4, 4, requires_grad=True), tl.randn(2, 2, 3, 3) if "conv" in name else 2
    shown = titles(viz.draw(lambda: getattr(nn.functional, name)(x, second)))
    assert [title.split("(")[0] for title in shown if "=" in title] == [f"out = {name}"]


def test_merged_boxes_stay_in_their_loop():
    def loss():
        rng, h = random.Random(0), x
        for _ in range(20):
            h = (h * 1.01).tanh()
        for _ in range(60):
            h = rng.choice([tl.sin, tl.cos, tl.atan, tl.erf, tl.sigmoid, tl.asinh])(h)
        return h

    x = leaf(0.5)
    diagram = Diagram(trace_of(loss, None))
    assert_connected(diagram)
    assert len(diagram.boxes) <= 32 and "×20" in text_of(diagram)


def test_piled_parameters_keep_their_names():
    text = str(viz.draw(recurrent(num_layers=2)))
    assert "8 parameters" in text and "weight_ih_l0ᵀ" in text and "weight_hh_l1ᵀ" in text


def test_a_large_compiled_step_keeps_its_kernels():
    from tinygrad_lite.compiler import Compiled

    model = nn.Sequential(*[nn.Sequential(nn.Linear(8, 8), nn.GELU()) for _ in range(12)])
    step = Compiled(lambda batch: model(batch).sum(), fullgraph=True, native=False)
    for _ in range(4):
        step(tl.ones(8, 8))
    text = str(viz.draw(step))
    assert "= kernel 1(" in text and "×1" in text and "batch" in text and "argument" not in text


def test_runs():
    assert find_runs("xabababy", 3) == [Run(1, 2, 3)]
    assert find_runs("aaaaabcbcbcbc", 3) == [Run(5, 2, 4), Run(0, 1, 5)]
    assert find_runs("abcdef", 1) == []
