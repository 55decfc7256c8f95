"""A picture is exactly the real graph with groups merged, and a large one fits on a page."""

import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from viz.reading import boxes, leaf, titles

import tinygrad_lite as tl
from tinygrad_lite import nn, viz
from tinygrad_lite.engine.graph import LEAF, ancestors
from tinygrad_lite.recording.trace import EntryRole
from tinygrad_lite.viz.drawing import diagram_of, picture_of
from tinygrad_lite.viz.repeats import Run, find_runs
from tinygrad_lite.viz.text import listing_of


def ops_of(block):
    return [value for statement in block.statements for value in statement.ops]


def check_true(diagram):
    """Against the trace's ops and the engine's own nodes, and not the outline that made the boxes."""
    trace = diagram.trace
    homes = [(value, box) for box in diagram.boxes for block in box.blocks for value in ops_of(block)]
    home = dict(homes)
    assert len(home) == len(homes) and set(home) == {value for value in trace.values if value.op}
    nodes = {node for node in ancestors(trace.root.node) if node.op is not LEAF}
    assert nodes <= {value.node for value in home} or diagram.outlined.open_library
    sources = [(value, box) for box in diagram.boxes if not box.blocks for (value,) in box.results]
    assert len(dict(sources)) == len(sources)
    home |= sources
    links = set()
    for value in filter(lambda value: value.op, trace.values):
        for operand in (*value.inputs, *value.after):
            if operand in home:
                links.add((home[operand], home[value]))
            elif operand.role is not EntryRole.NUMBER:
                assert any(operand in tucked for tucked in home[value].tucked)
    drawn = {(arrow.tail, arrow.head) for arrow in diagram.arrows}
    assert {link for link in links if link[0] is not link[1]} <= drawn <= links
    for box in diagram.boxes:
        check_box(diagram, box, home)


def check_box(diagram, box, home):
    for block, results in zip(box.blocks, box.results, strict=False):
        assert set(results) <= set(ops_of(block))
        if block.group is not None:  # all of one call, and nothing else
            assert set(ops_of(block)) == {value for value in home if value.op and block.group in value.path}
    assert len({shape_of(block) for block in box.blocks}) <= 1
    # Each name in the title is that of a value which the first repetition makes or reads.
    if box.blocks:
        ops = ops_of(box.blocks[0])
        near = {*ops, *[operand for value in ops for operand in (*value.inputs, *value.after)]}
        near |= set(box.group.passed if box.group else ())
        words = set(re.findall(r"[\w.⁽⁾]+", diagram.title(box)))
        assert all(value in near for value, name in diagram.names.items() if name in words and value in home)
    assert len(set(diagram.names.values())) == len(diagram.names)
    for frame in box.frames:
        modules = {
            len([group for group in ops_of(turn)[0].path if group not in inner_calls(turn)])
            for loop in frame.blocks
            for turn in loop.children
        }
        assert not frame.times or len(modules) == 1


def inner_calls(turn):
    return {block.group for block in turn.walk()} | {statement.call for statement in turn.statements}


def shape_of(block):
    """The ops, the shapes, the settings and the wiring."""
    ops = ops_of(block)
    place = {value: number for number, value in enumerate(ops)}

    def operand(value):
        return (
            value.data.item() if value.role is EntryRole.NUMBER and value.size == 1 else place.get(value, value.shape)
        )

    layers = [group.module.extra_repr() for value in ops for group in value.path[-1:] if group.is_our_layer]
    return *[(value.op, value.shape, *map(operand, value.inputs)) for value in ops], *layers


class Residual(nn.Module):
    def __init__(self, body, style):
        super().__init__()
        self.body, self.style = body, style

    def forward(self, x):
        h = self.body(x)
        return [lambda: x + h, lambda: h + h, lambda: x + 0.5 * h, lambda: x + 0.25 * h][self.style]()


class Recurrence(nn.Module):
    def __init__(self, body, times, memory):
        super().__init__()
        self.body, self.times, self.memory = body, times, memory

    def forward(self, x):
        states = [x, x]
        for turn in range(self.times):
            first, second = self.body(states[-1]).chunk(2, -1)
            states.append(tl.cat([second, first], -1) * states[-self.memory] + x[turn % 2])
        return tl.stack(states).sum(0)


def generated(rng, level):
    """A model whose neighbours are often nearly alike."""
    kind = rng.randrange(4 if level else 0, 8) if level else rng.randrange(4)
    if kind < 4:
        width = rng.choice([4, 6])
        makers = [lambda: nn.Linear(4, 4), nn.Tanh, lambda: nn.LeakyReLU(rng.choice([0.1, 0.2]))]
        return [*makers, lambda: nn.Sequential(nn.Linear(4, width), nn.Dropout(), nn.Linear(width, 4))][kind]()
    if kind == 4:
        return Residual(generated(rng, level - 1), rng.randrange(4))
    if kind == 5:
        return Recurrence(generated(rng, level - 1), rng.randrange(2, 6), rng.choice([1, 2]))
    seeds = [rng.randrange(1000)] * rng.randrange(1, 5) + [rng.randrange(1000) for _ in range(rng.randrange(3))]
    return nn.Sequential(
        *[Residual(generated(random.Random(s), level - 1), rng.choice([0, 0, 0, 1, 2, 3])) for s in seeds]
    )


@settings(max_examples=max(12, settings().max_examples))
@given(st.integers(0, 2**16), st.integers(1, 2), st.booleans())
def test_generated_models_are_drawn_truly_at_every_depth(seed, level, as_function):
    model, x = generated(random.Random(seed), level), tl.randn(2, 4, requires_grad=True)

    def loss():
        return model(x).square().mean()

    for depth in (None, *range(3 * level + 4)):
        diagram = diagram_of(loss if as_function else loss(), model, depth)
        check_true(diagram)
        assert " ops]" not in listing_of(diagram)


@settings(max_examples=10)
@given(st.integers(0, 2**16), st.integers(1, 100), st.integers(1, 40))
def test_any_graph_is_drawn_truly(seed, length, leaves):
    rng = random.Random(seed)
    values = [leaf(0.1) for _ in range(leaves)]
    for _ in range(length):
        op, reach = rng.choice([tl.add, tl.mul, tl.maximum]), rng.choice([1, 3, len(values)])
        for _ in range(rng.choice([1, 1, 5])):
            values.append(op(values[-1], rng.choice(values[-reach:])))
    diagram = diagram_of(values[-1])
    check_true(diagram)
    assert picture_of(diagram).source


def transformer():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16), 12)
    x = tl.randn(5, 2, 8)
    return lambda: model(x).square().mean()


def recurrent():
    model, x = nn.LSTM(3, 4), tl.randn(100, 2, 3)
    return lambda: model(x)[0][-1].sum()


def cells():
    cell, inputs = nn.GRUCell(3, 4), tl.randn(100, 2, 3)

    def loss():
        h = tl.zeros(2, 4, requires_grad=True)
        for x in inputs:
            h = cell(x, h)
        return h.sum()

    return loss


@pytest.mark.parametrize("as_function", [True, False])
@pytest.mark.parametrize(("make", "repeats"), [(transformer, "×12"), (cells, "×100"), (recurrent, "×100")])
def test_big_models_read_on_one_page(make, repeats, as_function):
    loss = make()
    diagram = diagram_of(loss if as_function else loss())
    picture = picture_of(diagram)
    assert repeats in str(picture) or (not as_function and "×11" in str(picture))  # no gradient goes to the input
    assert len(boxes(picture)) <= 32
    assert int(picture.render("svg").split(b'height="')[1].split(b"pt")[0]) < 1800


def test_depth_opens_modules_then_repeats_then_library_functions():
    loss = transformer()
    diagrams = [diagram_of(loss, None, depth) for depth in (0, 1, 2, 3, 4, 5, 6)]
    counts = [len(diagram.boxes) for diagram in diagrams]
    assert counts[0] == 4 and counts[1] < counts[2] < counts[3] <= counts[4] < counts[5] < counts[6]
    assert "×12" in listing_of(diagrams[4]) and "×12" not in listing_of(diagrams[5])


def test_the_encoder_feeds_only_the_cross_attention():
    model, src, tgt = nn.Transformer(8, 2, 2, 2, 16), tl.randn(5, 2, 8), tl.randn(5, 2, 8)
    mask = model.generate_square_subsequent_mask(5)
    diagram = diagram_of(lambda: model(src, tgt, tgt_mask=mask).sum(), None, 3)
    check_true(diagram)
    (memory,) = [box for box in diagram.boxes if diagram.title(box).startswith("memory =")]
    (reader,) = [diagram.title(arrow.head) for arrow in diagram.arrows if arrow.tail is memory]
    assert re.fullmatch(r"\S+ = multihead_attn\(\S+, memory, memory\)", reader.replace(", _ =", " ="))


def test_a_layer_of_another_size_is_no_repeat():
    model, x = nn.Sequential(nn.Linear(784, 64), *[nn.Linear(64, 64) for _ in range(9)]), tl.ones(1, 784)
    text = str(viz.draw(lambda: model(x).sum()))
    assert "×9" in text and "model.1…9" in text


class Block(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(before, after, 3, after // before, 1), nn.Conv2d(after, after, 3, 1, 1)
        self.shortcut = nn.Conv2d(before, after, 1, 2) if before != after else nn.Identity()

    def forward(self, x):
        return (self.conv2(self.conv1(x).relu()) + self.shortcut(x)).relu()


class Stage(nn.Sequential):
    pass


def test_a_resnet_shows_a_skip_connection_its_kernels_and_its_own_classes():
    stages = [Stage(Block(a, b), Block(b, b), Block(b, b)) for a, b in [(2, 2), (2, 4), (4, 8), (8, 16)]]
    model, x = nn.Sequential(*stages), tl.randn(1, 2, 8, 8)
    diagram = diagram_of(lambda: model(x).sum())
    check_true(diagram)
    text, source = listing_of(diagram), picture_of(diagram).source
    assert " + " in text and "conv2(" in text and "kernel_size=3, stride=2" in text and "Stage" in source


def test_objects_that_are_called_go_by_their_class():
    class Neuron:
        def __init__(self):
            self.w = [leaf(0.5) for _ in range(12)]

        def __call__(self, x):
            return sum(w * x for w in self.w).tanh()

    neurons = [Neuron() for _ in range(3)]
    source = viz.draw(lambda: sum(neuron(2.0) for neuron in neurons)).source
    assert "Neuron" in source and "__call__" not in source and "w[0" in source


def test_a_loop_says_which_rows_it_reads():
    assert "the last time: inputs[99]" in viz.draw(cells()).source.replace("&#93;", "]")


def test_a_vanishing_gradient_is_reported_from_first_to_last():
    def loss():
        h = x
        for _ in range(40):
            h = h * 0.5
        return h

    x = leaf(1)
    assert "rms 1.8e-12 first, 1 last" in str(viz.draw(loss))


def test_a_long_chain_is_three_boxes():
    h = leaf(0.5)
    for _ in range(5_000):
        h = (h * 1.01).tanh()
    picture = viz.draw(h)
    assert sorted(titles(picture)) == ["h = tanh(t₁)", "param", "t₁ = param * 1.01"]
    assert "×5,000" in picture.source


def test_too_many_boxes_are_refused_before_layout():
    h = leaf(0.5)
    for _ in range(2001):
        h = h + 1
    with pytest.raises(ValueError, match="smaller depth"):
        viz.draw(h, depth=1).render()


@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d", "adaptive_avg_pool2d", "conv2d", "conv_transpose2d"])
def test_a_function_for_images_is_one_box(name):
    x, second = tl.randn(1, 2, 4, 4, requires_grad=True), tl.randn(2, 2, 3, 3) if "conv" in name else 2
    shown = titles(viz.draw(lambda: getattr(nn.functional, name)(x, second)))
    assert [title for title in shown if "=" in title] == [f"out = {name}(x, {'second' if 'conv' in name else 2})"]


def test_loops_within_loops_say_where_each_input_comes_from():
    w = tl.randn(9, requires_grad=True)

    def loss():
        q, k, v = (part.exp().sin().cos() for part in w.chunk(3))
        h = q * k * v
        for _ in range(4):
            scores = tl.zeros(3)
            for i in range(3):
                h = h.tanh().sin()
                scores[i] = tl.dot(h, h)
            h = scores.softmax(0)
        return h.sum()

    check_true(diagram := diagram_of(loss))
    text = listing_of(diagram)
    assert "= q * k" in text and "= dot(" in text and re.search("at first, then the last h. or h", text)
    assert len([box for box in diagram.boxes if not box.blocks]) == 2  # w, and one for all the scores


def test_many_experts_take_three_columns():
    experts, x = nn.ModuleList(nn.Linear(9, 9 + i) for i in range(12)), tl.randn(9)
    svg = viz.draw(lambda: tl.cat([expert(x) for expert in experts]).sum(), direction="TB").render().decode()
    assert int(re.search(r'width="(\d+)pt', svg)[1]) < 1500


def test_a_convolution_names_only_its_unusual_settings():
    conv, x = nn.Conv2d(1, 1, 2, stride=2, bias=False), tl.randn(1, 1, 4, 4)
    assert viz.steps(lambda: conv(x))[0].forward == "out = conv2d(x, weight, stride=(2, 2))"


def test_runs():
    assert find_runs("xababababa", [1] * 10, 3) == [Run(1, 2, 9)]
    assert find_runs("aaaaabcbcbcbc", [1] * 13, 3) == [Run(5, 2, 8), Run(0, 1, 5)]
    assert find_runs("aab", [3, 3, 1], 3) == [Run(0, 1, 2)]
    assert find_runs("abcdef", [1] * 6, 1) == []
