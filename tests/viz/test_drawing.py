"""What `viz.draw` shows for graphs that fit on a page, and how a picture is saved."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from viz.reading import box, boxes, leaf, titles

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn, optim, viz
from tinygrad_lite.viz import figures, labels

AWKWARD = ["a->b", "runs\\", "<b>", '"', "</script>", "손실", "\\N", "a&amp;b", "x]]>", "{0}|$x"]


def test_a_scalar_graph_before_and_after_backward():
    w, x = leaf(2), tl.tensor(-3.0)
    z = w * x
    loss = z**2
    before = viz.draw(loss)
    assert sorted(titles(before)) == ["loss = z ** 2", "w", "x", "z = w * x"]
    assert box(before, "w") == ["value", "2"]
    assert "No gradients yet" in str(before)
    loss.backward()
    assert box(viz.draw(loss), "w") == ["value", "2", "grad", "36"]
    assert box(viz.draw(loss), "z = w * x") == ["value", "-6", "grad", "-12"]


def test_a_gradient_from_another_graph_is_not_shown():
    w = leaf(2)
    (w * 5).backward()
    assert box(viz.draw(w * 7), "w") == ["value", "2"]


def test_names_inside_forward_and_parameter_names_are_found():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(3, 4)

        def forward(self, x):
            z = self.fc(x)
            h = z.relu()
            h = h * 2
            return h.mean()

    net, batch = Net(), tl.randn(2, 3)
    assert set(titles(viz.draw(lambda: net(batch)))) == {
        *["batch", "fc.weight", "fc.bias", "z = batch @ fc.weightᵀ + fc.bias"],
        *["h₁ = relu(z)", "h₂ = h₁ * 2", "loss = mean(h₂)"],
    }
    assert {"fc.weight", "fc.bias", "batch"} < set(titles(viz.draw(net(batch))))


def test_two_models_keep_their_parameters_apart():
    encoder, decoder = nn.Linear(2, 2), nn.Linear(2, 2)
    assert {"encoder.weight", "decoder.weight"} < set(titles(viz.draw(decoder(encoder(tl.ones(1, 2))))))


@pytest.mark.parametrize("mask", ["bernoulli", "exact", "gaussian"])
def test_dropout_is_a_mask_and_a_multiply_even_on_the_input(mask):
    model = nn.Sequential(nn.Dropout(0.2, mask=mask), nn.Linear(100, 50), nn.Dropout(mask=mask))
    x = tl.rand(20, 100)
    found = titles(viz.draw(lambda: model(x).sum(), model=model))
    assert {"mask₁", "t₁ = x * mask₁", "mask₂", "t₃ = t₂ * mask₂"} < set(found)
    assert len(found) == 9


def test_exact_zeros_are_grey_and_nothing_else_is_written_as_zero():
    cells = labels.coloured(np.array([[0, 1e-9, 2.5]]), labels.BLUE)[0]
    assert [text for text, _ in cells] == ["0", "1.0e-9", "2.50"]
    assert [colour == labels.ZERO for _, colour in cells] == [True, False, False]


def test_large_tensors_show_statistics_and_say_what_was_released():
    w = tl.arange(200.0).requires_grad_()
    h = (w - 99).relu()
    loss = h.sum()
    assert box(viz.draw(lambda: (w - 99).relu().sum()), "w") == [
        *["(200,)", "value", "99.5 ± 57.7, 1% zero"],
        *["grad", "rms 0.707, 50% zero"],
    ]
    loss.backward()
    assert "released" in box(viz.draw(loss), "h = relu(t₁)")
    assert "backward() released the large arrays" in viz.draw(loss).source


def test_smaller_gradients_are_paler():
    blues = [int(labels.heat(10.0**power)[5:], 16) for power in range(-5, 4)]
    assert blues == sorted(set(blues), reverse=True)
    assert len({labels.heat(size) for size in (0, 1e-9, 1e-5, 0.8, 1e3, 1e9)}) == 6


def test_a_mask_of_minus_infinity_says_so():
    mask = tl.full((20, 20), -tl.inf).triu(1)
    assert "53% zero, 48% -inf" in str(viz.draw(mask))


def test_statistics_of_many_numbers_far_from_zero_or_from_one():
    noise = np.random.default_rng(0).standard_normal(200_000)
    for scale, shift in [(1, 0), (1, 1e4), (1e-30, 0), (1e30, 0)]:
        array = (noise * scale + shift).astype(np.float32)
        found, exact = figures.measured(array), array.astype(float)
        assert (found.spread, found.rms) == pytest.approx((exact.std(), np.sqrt(np.mean(exact**2))), rel=1e-4, abs=0)


def test_a_loss_of_probabilities_keeps_its_sigmoid():
    z, t = leaf([1, -1]), tl.tensor([1.0, 0.0])
    shown = titles(viz.draw(lambda: F.binary_cross_entropy(z.sigmoid(), t)))
    assert {"t₁ = sigmoid(z)", "loss = binary_cross_entropy(t₁, t)"} < set(shown)


def test_results_and_arguments_keep_their_places():
    gru, x, b = nn.GRU(2, 3), tl.randn(4, 1, 2), tl.randn(4, 1, 3)

    def loss():
        out, h = gru(x)
        r = out * h
        result = F.mse_loss(r, b)
        r += 1
        return result

    assert {"out, h = GRU(x)", "result = mse_loss(r, b)"} < set(titles(viz.draw(loss, depth=0)))


def test_an_index_shows():
    x, rows = leaf([[1, 2], [3, 4]]), tl.tensor([1, 0, 1])
    assert {"t₁ = x[rows, 1:]", "out = t₁[::2]"} < set(titles(viz.draw(lambda: x[rows, 1:][::2])))


@pytest.mark.parametrize("as_function", [True, False])
def test_several_results(as_function):
    w = leaf([1, 2])
    results = {"total": w.sum(), "more": [w * 2, None]}
    subject = (lambda: {"total": w.sum(), "more": [w * 2, None]}) if as_function else results
    assert sorted(titles(viz.draw(subject))) == ["out = w * 2", "total = sum(w)", "w"]


def test_a_step_with_two_losses_shows_each_backward_and_update():
    G, D = nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False)
    nn.init.constant_(G.weight, 3), nn.init.constant_(D.weight, 2)
    opt, z = optim.SGD(D.parameters(), lr=0.5), tl.ones(1, 1)

    def step():
        fake = G(z)
        d_loss = D(fake.detach()).sum()
        d_loss.backward()
        opt.step()
        g_loss = D(fake).sum()
        g_loss.backward()

    picture = viz.draw(step)
    assert {"d_loss.backward()", "opt.step()", "g_loss.backward()"} < set(titles(picture))
    weights = {texts[0]: texts[2:] for texts in boxes(picture) if texts[0].startswith(("D.", "G."))}
    assert weights == {
        "G.weight": ["value", "3", "grad", "0.5"],
        "D.weight₁": ["value", "2", "grad", "3"],
        "D.weight₂": ["value", "0.5", "grad", "3"],
    }


def test_an_update_follows_its_backward_through_clipping():
    w = leaf([3, 4])
    opt = optim.SGD([w], lr=0.5)

    def step():
        (w * w).sum().backward()
        nn.utils.clip_grad_norm_([w], 1.0)
        opt.step()

    picture = viz.draw(step)
    ends = [titles(picture).index(title) for title in ("loss.backward()", "opt.step()")]
    assert "n{} -> n{}".format(*ends) in picture.source and "clipping" in picture.source


def test_a_recording_shows_code_whose_effects_stay():
    w = leaf(2)
    with viz.Recording() as recording:
        loss = w * w
        loss.backward()
    assert w.grad == 4
    for _ in range(2):
        assert box(viz.draw(recording), "w") == ["value", "2", "grad", "4"]
    assert viz.steps(recording, depth=1)[-1].total == 4 == w.grad
    with pytest.raises(RuntimeError, match="nothing to show"):
        viz.draw(viz.Recording())


def test_direction():
    assert "rankdir=TB" in viz.draw(leaf(1) * 2, direction="TB").source
    with pytest.raises(ValueError, match="left to right"):
        viz.draw(leaf(1), direction="sideways")


def test_red_marks_only_the_origin_of_a_fault():
    x = leaf([1, -1])
    assert labels.RED not in viz.draw(lambda: x.exp().sum()).source
    picture = viz.draw(lambda: (x.log() * 2).sum())
    assert [texts[0] for texts in boxes(picture) if "NaN or inf starts here" in texts] == ["t₁ = log(x)"]


def test_bookkeeping_gets_no_box():
    W, v = leaf([[1, 2], [3, 4]]), leaf([1, 1])
    y = W.T @ v
    assert sorted(titles(viz.draw(y))) == ["W", "v", "y = Wᵀ @ v"]


def test_the_graph_of_a_gradient_is_ordinary_maths():
    x = leaf(0.5)
    (slope,) = tl.autograd.grad(x.sin() * 3, x, create_graph=True)
    assert sorted(titles(viz.draw(slope))) == ["slope = 3 * t₁", "t₁ = cos(x)", "x"]
    drawn = viz.draw(lambda: tl.autograd.grad(x.sin(), x, create_graph=True)[0])
    assert box(drawn, "x") == ["value", "0.5", "grad", "-0.479"]


def test_a_function_of_the_users_own_is_one_op():
    class Cube(tl.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x * x

        @staticmethod
        def backward(ctx, g):
            return 3 * g * ctx.saved_tensors[0] ** 2

    w = leaf(2)
    assert sorted(titles(viz.draw(lambda: Cube.apply(w)))) == ["loss = Cube(w)", "w"]
    (step,) = viz.steps(Cube.apply(w))
    assert (step.formula, step.total) == ("∂L/∂w = Cube.backward(∂L/∂L)", 12)


@pytest.mark.parametrize("tensor", [tl.tensor(1.0), tl.zeros(0, 3), leaf([1, 2]), tl.arange(3), tl.ones(9, 9) > 0])
def test_a_tensor_without_a_graph_is_one_box(tensor):
    assert titles(viz.draw(tensor)) == titles(viz.draw(lambda: tensor)) == ["tensor"]


@pytest.mark.parametrize("name", AWKWARD)
def test_names_are_shown_as_typed(name):
    weights = {name: leaf([1, 2])}
    assert sorted(titles(viz.draw(weights[name].sum()))) == sorted([name, f"loss = sum({name})"])


def test_the_same_graph_gives_the_same_dot():
    def source():
        tl.manual_seed(1)
        model = nn.Sequential(*[nn.Sequential(nn.Linear(3, 3), nn.Dropout()) for _ in range(9)])
        return viz.draw(lambda: F.mse_loss(model(tl.ones(2, 3)), tl.zeros(2, 3))).source

    assert source() == source()


@pytest.mark.parametrize(
    ("name", "start"), [("a.svg", b"<?xml"), ("a.PNG", b"\x89PNG"), ("a.pdf", b"%PDF"), ("a.dot", b"digraph")]
)
def test_the_extension_chooses_the_format(tmp_path, name, start):
    assert viz.draw(leaf(1) * 2).save(tmp_path / name).read_bytes().startswith(start)


def test_an_unknown_extension_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"\.svg, \.png"):
        viz.draw(leaf(1)).save(tmp_path / "a.jpg")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="only the Linux wheel has a Fontconfig of its own")
@pytest.mark.parametrize("settings", ["<fontconfig><from-the-future/></fontconfig>", None])
def test_the_wheel_renders_in_silence_but_for_real_errors(tmp_path, settings):
    pytest.importorskip("pygraphviz")
    if settings:
        (tmp_path / "fonts.conf").write_text(settings.replace("</f", f"<cachedir>{tmp_path}</cachedir></f"))
    code = "import sys, tinygrad_lite as tl; tl.viz.draw(tl.ones(1)).render(); print('done', file=sys.stderr)"
    env = os.environ | {"PATH": "", "FONTCONFIG_FILE": str(tmp_path / "fonts.conf")}
    said = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, check=True).stderr
    assert said == "done\n" if settings else "Cannot load default config" in said


def test_without_a_renderer_dot_and_text_still_work(tmp_path, monkeypatch):
    picture = viz.draw(leaf(1) * 2)
    assert "<svg" in picture._repr_svg_()
    monkeypatch.setattr(shutil, "which", lambda name: None)
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    (tmp_path / "a.svg").write_text("kept")
    with pytest.raises(viz.RendererMissing, match="pip install pygraphviz"):
        picture.save(tmp_path / "a.svg")
    assert (tmp_path / "a.svg").read_text() == "kept"
    assert picture.save(tmp_path / "a.dot").read_text("utf-8") == picture.source
    assert picture._repr_svg_() is None


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: viz.draw(nn.ReLU()), TypeError, "write lambda"),
        (lambda: viz.draw(3.0), TypeError, "not float"),
        (lambda: viz.draw(lambda: 3.0), TypeError, "must return the loss"),
        (lambda: viz.draw(leaf(1), depth=-1), ValueError, "depth"),
        (lambda: viz.draw(leaf(1), model="net"), TypeError, "nn.Module"),
    ],
)
def test_bad_arguments_are_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_compiled_step_shows_its_kernels():
    from tinygrad_lite.compiler import Compiled

    step = Compiled(lambda x, w: ((x * 2).tanh() + 1) @ w, fullgraph=True, native=False)
    for _ in range(4):
        step(tl.ones(8, 8), tl.ones(8, 8))
    picture = viz.draw(step)
    assert picture.source.count("subgraph cluster") == len(step.kernels) > 0
    assert any("tanh(" in title for title in titles(picture))


def test_a_compiled_training_step_has_three_phases():
    from tinygrad_lite.compiler import Compiled

    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 4))
    opt = optim.Adam(model.parameters())

    def train(batch):
        opt.zero_grad()
        loss = model(batch).square().sum()
        loss.backward()
        opt.step()
        return loss

    step = Compiled(train, fullgraph=True, native=False)
    for _ in range(4):
        step(tl.ones(8, 8))
    picture = viz.draw(step)
    text = str(picture)
    assert text.index("forward:") < text.index("backward:") < text.index("0.weight.grad") < text.index("update:")
    assert "batch" in text and "argument" not in text and "kernel" in picture.explorer().html()


def test_a_recording_may_end_with_a_write_to_a_row():
    with viz.Recording() as recording:
        rows = tl.zeros(30, 100)
        rows[3] = tl.ones(100) * 2
    assert "0 or 2, 97% zero" in str(viz.draw(recording)).splitlines()[-1]
