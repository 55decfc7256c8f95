"""`watch` changes nothing, costs little, explains a NaN after the update, and shows what it saw."""

import gc
import html
import itertools
import sys
import tracemalloc
import types
import weakref

import pytest
from debug.planted import FAILURES, Case, interpreted

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import debug, nn, optim
from tinygrad_lite.debug.anomaly import detect_anomaly, is_anomaly_enabled, set_detect_anomaly
from tinygrad_lite.debug.curves import MOST_POINTS, Curve
from tinygrad_lite.debug.pacing import Pace
from tinygrad_lite.engine import graph


def small(*between):
    model = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), *between, nn.Linear(16, 2))
    x = tl.randn(32, 4)
    return model, optim.Adam(model.parameters(), 1e-2), x, (x[:, 0] > 0).long()


def train(model, optimizer, x, y, steps=1):
    for _ in range(steps):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
    return loss.detach()


def causes(run):
    return [finding.cause for finding in run.findings]


@pytest.mark.parametrize("compile", [None, interpreted])
@pytest.mark.parametrize("kind", ["CNN", "transformer"])
def test_watching_changes_no_bit(kind, compile):
    def outcome(how):
        case = Case(kind, "plain")
        how(case, 12, compile)
        return [*case.model.state_dict().values(), *[p.grad for p in case.model.parameters()], tl.get_rng_state()]

    assert all(map(tl.equal, outcome(Case.train), outcome(Case.watch)))


def test_the_users_code_runs_no_more_often_and_steps_go_on_replaying():
    model, optimizer, x, y = small()
    calls = []
    with model.register_forward_hook(lambda *_: calls.append(1)), debug.watch(model, optimizer):
        train(model, optimizer, x, y, 10)
    assert len(calls) == 10
    step = interpreted(lambda: train(model, optimizer, x, y))
    with debug.watch(model, optimizer) as run:
        for _ in range(200):
            step()
    assert step.replays >= 197 and run.steps == 200 and run.findings == []


@pytest.mark.parametrize("compile", [lambda step: step, interpreted])
def test_a_nan_is_explained_after_the_update(compile):
    model, optimizer, x, y = small(nn.Dropout(0.2))

    @compile
    def step(scale):
        optimizer.zero_grad()
        out = model(x)
        penalty = (out * scale).square().sum().sqrt()  # here
        (F.cross_entropy(out, y) + penalty).backward()
        optimizer.step()

    with debug.watch(model, optimizer) as run:
        for number in range(1, 60):
            step(tl.tensor(1e-3 * (number != 50)))
    assert model[0].weight.isnan().any()
    (finding,) = run.findings
    assert (finding.cause, finding.op, finding.step) == ("nan", "sqrt", 50) and finding.line.endswith("# here")


def test_a_nan_in_a_buffer_that_is_filled_row_by_row():
    layer, x = nn.Linear(4, 32), tl.randn(6, 8, 4)
    with debug.watch(layer) as run:
        buffer = tl.zeros(6, 8, 32)
        for row in range(6):
            buffer[row] = layer(x[row]).log()  # here
        buffer.sum().backward()
    assert run.findings[0].op == "log" and run.findings[0].line.endswith("# here")


def test_a_compiled_model_with_its_loss_outside():
    model, optimizer, x, y = small(nn.Dropout(0.2))
    model[0].bias.data[1:] = -20
    compiled = interpreted(model)
    for _ in range(4):
        train(compiled, optimizer, x, y)
    with debug.watch(model, optimizer) as run:
        train(compiled, optimizer, x, y, 10)
        with tl.no_grad():
            run.log(val_loss=F.cross_entropy(compiled(x), y))
    assert causes(run) == ["dead relu", "training mode"] and run.findings[0].layer == "model.0"


def test_a_gan_is_healthy_though_its_critic_gets_gradients_that_it_never_uses():
    generator = nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 2))
    critic = nn.Sequential(nn.Linear(2, 16), nn.LeakyReLU(), nn.Linear(16, 1))
    optimizers = [optim.Adam(model.parameters()) for model in (critic, generator)]
    with debug.watch() as both, debug.watch(generator, optimizers[1]) as one:
        for number in range(20):
            fake = generator(tl.randn(32, 4))
            losses = (
                lambda fake=fake: F.softplus(critic(fake.detach())).mean() + F.softplus(-critic(tl.rand(32, 2))).mean(),
                lambda fake=fake: F.softplus(-critic(fake)).mean(),
            )
            for optimizer, loss in zip(optimizers, losses, strict=True):
                optimizer.zero_grad()
                loss().backward()
                optimizer.step()
            if number % 10 == 0:
                with tl.no_grad():
                    generator(tl.randn(8, 4))
    assert (both.findings, both.steps, one.findings, one.steps) == ([], 40, [], 20)


def test_without_a_model_or_a_log_it_finds_them_and_the_validation():
    with debug.watch() as run:
        assert debug.watching() is run
        model, optimizer, x, y = small(nn.Dropout(0.2))
        train(model, optimizer, x, y, 10)
        with tl.no_grad():
            model(x[:8])  # here
    (finding,) = run.findings
    assert (finding.cause, finding.layer) == ("training mode", "model.2") and finding.line.endswith("# here")
    assert debug.watching() is None


def test_validation_without_no_grad_and_sampling_masks_by_hand():
    model, optimizer, x, y = small(nn.Dropout(0.2))
    with debug.watch(model, optimizer) as run:
        train(model, optimizer, x, y, 5)
        with tl.no_grad():
            run.log(val_loss=F.cross_entropy(sum(model(x[:8]) for _ in range(10)), y[:8]))
        train(model, optimizer, x, y, 5)
        assert run.findings == []
        run.log(val_loss=F.cross_entropy(model(x[:8]), y[:8]))
    assert causes(run) == ["training mode"]


def test_a_loss_that_is_made_anew_trains_nothing():
    model, optimizer, x, y = small()
    with debug.watch(model, optimizer) as run:
        for _ in range(3):
            tl.tensor(F.cross_entropy(model(x), y).item(), requires_grad=True).backward()
    assert causes(run) == ["not trained"]


@pytest.mark.parametrize("plant", ["negative biases", "rate of 3", "NaN in one batch", "gradient accumulation"])
def test_a_step_that_is_compiled_in_pieces(plant):
    def in_pieces(step):
        return interpreted(lambda x, y: tl.tensor(step(x, y).item()))

    watched = Case("MLP", plant)
    with pytest.warns(UserWarning, match="pieces"):
        run = watched.watch(20, in_pieces)
        (unwatched := Case("MLP", plant)).train(20, in_pieces)
    assert causes(run)[:1] == list(FAILURES.get(plant, ()))[:1] and all(finding.line for finding in run.findings)
    assert tl.allclose(watched.model.out.weight, unwatched.model.out.weight, 0, 0, equal_nan=True)


@pytest.mark.parametrize("count", [2, 3])
def test_each_of_several_models_that_take_turns_is_examined(count):
    for sick in range(count):
        runs = [small() for _ in range(count)]
        with debug.watch() as run:
            for step in range(100):
                if step == 10:
                    runs[sick][0][0].bias.data[:] = -20
                for each in runs:
                    train(*each)
        assert causes(run) == ["dead relu"]


def test_units_that_die_on_the_way():
    model, optimizer, x, y = small()
    with debug.watch(model, optimizer) as run:
        train(model, optimizer, x, y, 10)
        assert run.findings == []
        model[0].bias.data[:] = -20
        train(model, optimizer, x, y, 20)
    assert causes(run) == ["dead relu"] and run.findings[0].step > 10


@pytest.mark.parametrize(
    ("validation", "overfits"),
    [([1, 0.7, 0.5, 0.45, 0.5, 0.58, 0.66, 0.75], True), ([1, 0.7, 0.5, 0.45, 0.52, 0.44, 0.5, 0.47], False)],
)
@pytest.mark.parametrize("name", ["val_loss", "valid"])
def test_overfitting_is_more_than_noise(validation, overfits, name):
    with debug.watch(nn.Linear(1, 1)) as run:
        for epoch, loss in enumerate(validation):
            run.log(train_loss=0.5**epoch, test=0.9 - 0.5 ** (epoch + 1), **{name: loss})
    assert causes(run) == ["overfitting"] * overfits


def test_few_steps_are_sampled_and_memory_stays_level():
    model, optimizer, x, y = small()
    with debug.watch(model, optimizer) as run:
        train(model, optimizer, x, y, 600)
        tracemalloc.start()
        for _ in range(600):
            run.log(loss=train(model, optimizer, x, y))
        kept = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert kept < 200_000 and run._examiner.samples < 25


def test_a_curve_of_a_million_numbers_is_small_and_true():
    curve = Curve()
    for step in range(1_000_000):
        curve.add(step, 2.0 * step)
    assert MOST_POINTS / 2 <= len(curve.points) <= MOST_POINTS
    assert all(value == 2 * step for step, value in curve.points)


def test_it_lets_go_of_the_engine_and_the_graphs_even_after_an_error():
    model, optimizer, x, y = small()
    next_order = graph.next_order
    with pytest.raises(KeyError), debug.watch(model, optimizer) as run:
        batch = x.clone() + 1
        train(model, optimizer, batch, y, 2)
        raise KeyError
    array = weakref.ref(batch._data)
    del batch
    gc.collect()
    train(model, optimizer, x, y)
    assert run.steps == 2 and graph.next_order is next_order and array() is None


def test_the_page_has_the_findings_and_the_curves_and_keeps_names_as_text(tmp_path):
    model, optimizer, x, y = small()
    model.add_module("<b>$x$", nn.Linear(2, 2))
    model[0].bias.data[1:] = -20
    with debug.watch(model, optimizer) as run:
        for _ in range(5):
            run.log(**{"train_loss": train(model, optimizer, x, y), "<script>": tl.nan})
    page = run.save(tmp_path / "run.html").read_text("utf-8")
    shown = ["dead relu", "train_loss", "activations", "gradient", "dead ReLUs", "update / weight", "&lt;b&gt;$x$"]
    assert all(text in page for text in shown) and "<script" not in page
    assert "15 of the 16 ReLUs" in html.unescape(run._repr_html_())
    assert run.save(tmp_path / "run.txt").read_text("utf-8") == f"{run}\n"
    with pytest.raises(ValueError, match="html"):
        run.save(tmp_path / "run.pdf")
    with pytest.raises(TypeError, match="mean"):
        run.log(accuracy=1, loss=x)
    assert "No backward pass" in debug.watch().save(tmp_path / "empty.html").read_text("utf-8")


def test_a_notebook_updates_while_training_runs(monkeypatch):
    shell = pytest.importorskip("IPython.core.interactiveshell").InteractiveShell
    published, clock = [], iter(range(0, 10**9, 100))
    notebook = shell.instance()
    try:
        notebook.kernel = None
        notebook.display_formatter.active_types = ["text/html"]
        monkeypatch.setattr(notebook.display_pub, "publish", lambda data, **more: published.append((data, more)))
        monkeypatch.setattr(sys.modules[debug.Run.__module__], "time", types.SimpleNamespace(monotonic=clock.__next__))
        model, optimizer, x, y = small()
        with debug.watch(model, optimizer):
            train(model, optimizer, x, y, 2)
            assert len(published) == 2
    finally:
        shell.clear_instance()
    assert [bool(more.get("update")) for _, more in published] == [False, True, True]
    assert "in 2 steps" in published[-1][0]["text/html"]


def test_detect_anomaly_raises_with_the_op_and_the_line():
    x = tl.zeros(3, requires_grad=True)

    def loss():
        return (x * x).sum().sqrt()  # here

    with detect_anomaly():
        with pytest.raises(RuntimeError, match=r"(?s)nan values.*derivative of sqrt.*# here"):
            loss().backward()
        (x + 1).log().sum().backward()
        with set_detect_anomaly(False):
            loss().backward()
        assert is_anomaly_enabled()
    with debug.watch():
        set_detect_anomaly(True)
    assert is_anomaly_enabled() and debug.watching() is None
    set_detect_anomaly(False)
    loss().backward()


def test_one_nan_in_a_large_weight_is_explained_on_its_own_step():
    model = nn.Linear(400, 400)
    optimizer = optim.SGD(model.parameters(), lr=1e-3)
    with debug.watch(model, optimizer) as run:
        for step in range(1, 21):
            if step == 18:
                model.weight.data[5, 7] = 0
            optimizer.zero_grad()
            (model(tl.randn(2, 400)).square().mean() + 1e-6 * model.weight.square().sqrt().sum()).backward()
            optimizer.step()
    assert (run.findings[0].cause, run.findings[0].step, run.findings[0].op) == ("nan", 18, "sqrt")


def test_dear_looks_are_few_but_never_stop():
    pace, looks = Pace(), []
    pace.step, pace.look = 5_000, 50_000
    while pace.next_look < 3000:
        looks.append(pace.next_look)
        pace.spent += pace.look
        pace.plan(pace.next_look, soon=False)
    assert len(looks) <= 7 and all(later <= 8 * earlier + 1 for earlier, later in itertools.pairwise(looks))


def test_a_warm_up_is_no_finding_where_looks_are_dear(monkeypatch):
    monkeypatch.setattr("tinygrad_lite.debug.pacing.FREE", 0)
    model, _, x, y = small()
    optimizer = optim.Adam(model.parameters())
    with debug.watch(model, optimizer) as run:
        for step in range(1, 40):
            optimizer.param_groups[0]["lr"] = 1e-7 * step
            train(model, optimizer, x, y, 1)
            assert run.findings == []


@pytest.mark.parametrize("compile", [lambda step: step, interpreted])
@pytest.mark.parametrize("pack", [lambda loss: loss, lambda loss: {"logits": tl.ones(2), "loss": loss}])
def test_a_loss_that_goes_back_up_gets_a_look_where_looks_are_dear(compile, pack, monkeypatch):
    monkeypatch.setattr("tinygrad_lite.debug.pacing.FREE", 0)
    model, optimizer, x, y = small()
    step = compile(lambda: pack(train(model, optimizer, x, y)))
    with debug.watch(model, optimizer) as run:
        for count in range(300):
            if count == 200:
                model[0].bias.data[:] = -50
            step()
    assert causes(run) == ["dead relu"] and run.findings[0].step < 240


@pytest.mark.parametrize("level", [lambda step: 1, lambda step: 0.99**step, lambda step: -step / 100])
def test_noise_in_a_loss_asks_for_no_look(level):
    pace, noise = Pace(), (0.1 * tl.randn(2000)).exp().tolist()
    for step, factor in enumerate(noise, 1):
        pace.glance(step, level(step) * factor, level(0))
    assert pace.next_look == 1


def test_a_teacher_that_no_optimizer_holds_is_not_meant_to_train():
    student, optimizer, x, _ = small()
    both = nn.ModuleList([student, teacher := nn.Linear(4, 2)])
    with debug.watch(both, optimizer) as run:
        for _ in range(10):
            train(student, optimizer, x, teacher(x).argmax(1))
    assert run.findings == []
    assert debug.check(lambda: F.mse_loss(student(x), teacher(x).detach()), model=both, optimizer=optimizer) == []


def test_saturation_is_no_finding_once_the_problem_is_solved():
    model, y = nn.Sequential(nn.Linear(12, 16), nn.Tanh(), nn.Linear(16, 2)), tl.arange(32) % 2
    x, optimizer = tl.randn(32, 12) + 6 * y[:, None] - 3, optim.Adam(model.parameters(), 2e-2)
    with debug.watch(model, optimizer) as run:
        train(model, optimizer, x, y, 100)
    assert (model[:2](x).abs() > 0.99).float().mean() > 0.95 and run.findings == []


def test_dropout_that_ignores_eval_in_a_compiled_model():
    class Stubborn(nn.Module):
        def forward(self, x):
            return F.dropout(x, 0.2, training=True)

    model, optimizer, x, y = small(Stubborn())
    compiled = interpreted(model)
    with debug.watch(model, optimizer) as run:
        train(compiled, optimizer, x, y, 20)
        model.eval()
        with tl.no_grad():
            run.log(val_loss=F.cross_entropy(compiled(x), y))
    assert causes(run) == ["training mode"]


@pytest.mark.parametrize("compile", [lambda step: step, interpreted])
def test_a_rate_that_leaps_in_mid_run_comes_before_the_units_that_it_kills(compile):
    model, optimizer, x, y = small(nn.Linear(16, 16), nn.ReLU())
    step = compile(lambda labels: train(model, optimizer, x, labels))
    with debug.watch(model, optimizer) as run:
        for count in range(200):
            optimizer.param_groups[0]["lr"] = 1e-3 if count < 100 else 10.0
            step(y ^ (tl.rand(32) < 0.1))
    assert causes(run)[0] == "learning rate"
