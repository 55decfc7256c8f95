"""Exported models give our results in ONNX Runtime, at any batch size, or the export is refused."""

import ast
import cProfile
import io
import itertools
import random
import re
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from table import rows, sample

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn
from tinygrad_lite.engine.op import Kind, Op
from tinygrad_lite.ops import factors, linalg
from tinygrad_lite.tree import leaves

onnx = pytest.importorskip("onnx", reason="needs the onnx extra")
runtime = pytest.importorskip("onnxruntime", reason="needs onnxruntime")

from tinygrad_lite.onnx import ExportError, export  # noqa: E402


def exported(model, args, **options):
    """The exported model, as a function that runs in ONNX Runtime."""
    export(model, args, file := io.BytesIO(), **options)
    onnx.checker.check_model(file.getvalue(), full_check=True)
    settings = runtime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    session = runtime.InferenceSession(file.getvalue(), settings, providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    return lambda *xs: session.run(None, {name: np.asarray(x.numpy()) for name, x in zip(names, xs, strict=True)})


def assert_same(run, model, *inputs):
    found = run(*inputs)
    for ours, theirs in zip(leaves(model(*[x.clone() for x in inputs])), found, strict=True):
        np.testing.assert_allclose(theirs, np.asarray(ours.detach().numpy()), rtol=1e-4, atol=1e-5, strict=True)


def check(model, make, **options):
    run = exported(model, make(2), **options)
    for n in 1, 3, 10, 37:
        assert_same(run, model.eval() if isinstance(model, nn.Module) else model, *make(n))


def floats(*shape):
    return lambda n: (tl.randn(n, *shape),)


def model_of(example):
    """The example's own model: its classes, its constants and the line that builds it."""
    source = ast.parse((Path(__file__).parents[2] / "examples" / f"{example}.py").read_text(encoding="utf-8"))
    source.body = [
        line
        for line in source.body
        if isinstance(line, ast.ClassDef)
        or (isinstance(line, ast.Assign) and ((name := ast.unparse(line.targets[0])) == "model" or name.isupper()))
    ]
    exec(compile(source, example, "exec"), names := {"tl": tl, "nn": nn, "F": F, "alphabet": "abcdefgh"})
    return names["model"]


@pytest.mark.parametrize(
    ("example", "make"),
    [("moons", floats(2)), ("cnn", floats(784)), ("char_gpt", lambda n: (tl.randint(8, (n, 12)),))],
)
def test_the_examples(example, make):
    check(model_of(example), make)


LAYERS = {
    "lstm": (lambda: nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True), floats(5, 3)),
    "gru": (lambda: nn.GRU(3, 6, batch_first=True), floats(4, 3)),
    "encoder": (
        lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2),
        floats(6, 8),
    ),
    "conv": (lambda: nn.Conv2d(4, 6, 3, 2, 2, 2, groups=2, padding_mode="reflect"), floats(4, 7, 8)),
    "transposed conv": (lambda: nn.ConvTranspose2d(2, 3, 3, 2, 1), floats(2, 4, 5)),
    "pools": (lambda: nn.Sequential(nn.MaxPool2d(5, 1, 2), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(2)), floats(2, 6, 6)),
    "upsample": (lambda: nn.Upsample(scale_factor=2, mode="bilinear"), floats(2, 3, 3)),
    "group norm": (lambda: nn.GroupNorm(2, 4), floats(4, 5)),
    "classic dropout": (lambda: nn.Dropout(0.4, scale="eval"), floats(4)),
    "embedding": (lambda: nn.Embedding(7, 3, padding_idx=0), lambda n: (tl.randint(7, (n, 2)),)),
    "compiled": (lambda: tl.compile(nn.Linear(3, 3)), floats(3)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    build, make = LAYERS[name]
    check(build(), make)


def kinds_of_nodes(model, *inputs):
    export(model, inputs, file := io.BytesIO())
    return " ".join(node.op_type for node in onnx.load_from_string(file.getvalue()).graph.node[:-1])


NATIVE = {
    "Conv Relu MaxPool Reshape Gemm Softmax": lambda: nn.Sequential(
        nn.Conv2d(2, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(24, 3), nn.Softmax(1)
    ),
    "ConvTranspose Clip GlobalAveragePool": lambda: nn.Sequential(
        nn.ConvTranspose2d(2, 4, 3, 2, 1, 1, groups=2), nn.ReLU6(), nn.AdaptiveAvgPool2d(1)
    ),
    "Resize LeakyRelu AveragePool": lambda: nn.Sequential(nn.Upsample(scale_factor=2), nn.LeakyReLU(), nn.AvgPool2d(3)),
}


@pytest.mark.parametrize("nodes", NATIVE)
def test_layers_become_the_formats_own_operators(nodes):
    assert kinds_of_nodes(model := NATIVE[nodes](), tl.randn(2, 2, 7, 8)) == nodes
    check(model, floats(2, 7, 8))


@pytest.mark.parametrize(
    ("kind", "build"),
    [
        ("BatchNormalization", lambda: nn.BatchNorm1d(4)),
        ("BatchNormalization", lambda: nn.BatchNorm1d(4, affine=False)),
        ("LayerNormalization", lambda: nn.LayerNorm((4, 3), bias=False)),
        ("InstanceNormalization", lambda: nn.GroupNorm(2, 4)),
        ("InstanceNormalization", lambda: nn.InstanceNorm1d(4, affine=True)),
        ("LSTM", lambda: nn.LSTM(3, 5, 2, batch_first=True, bidirectional=True)),
        ("GRU", lambda: nn.GRU(3, 5, batch_first=True, bidirectional=True)),
        ("RNN", lambda: nn.RNN(3, 5, nonlinearity="relu", bias=False, batch_first=True, bidirectional=True)),
    ],
)
def test_norms_and_recurrent_layers_stay_whole(kind, build):
    layer = build()
    layer.load_state_dict({name: tl.rand(x.shape).to(x.dtype) for name, x in layer.state_dict().items()})
    assert kind in kinds_of_nodes(layer, tl.randn(2, 4, 3)).split()
    check(layer, floats(4, 3))


@pytest.mark.parametrize("build", [nn.LSTM, nn.GRU, nn.RNN])
def test_the_length_of_a_sequence_may_be_the_free_size(build):
    check(build(3, 4, 2), floats(2, 3))


def test_a_window_may_slide_along_the_free_size_but_not_stride():
    check(nn.Conv1d(2, 3, 3, padding=1), lambda n: (tl.randn(1, 2, n),), dynamic_axes={"input": [2]})
    with pytest.raises(ExportError, match="strides along it"):  # sizes 5, 6 and 7 all give one window
        exported(lambda x: (y := F.max_pool1d(x, 4)) / y.shape[-1], tl.ones(1, 2, 8), dynamic_axes={"input": [2]})


def test_a_query_that_sees_no_key_gives_zeros():
    mask = tl.tensor([[True, False, True], [False] * 3, [True] * 3])
    check(lambda x: F.scaled_dot_product_attention(x, x, x, mask), floats(3, 4))


def test_the_edges_of_pooling_and_resizing():
    def every_way(x):
        for size, stride, padding, ceil in itertools.product([2, 3, 7], [1, 3], [0, 1], [False, True]):
            yield from [F.max_pool2d(x, size, stride, padding, gap, ceil) for gap in (1, 2) if size * gap < 7]
            yield from [F.avg_pool2d(x, size, stride, padding, ceil, *how) for how in ([True], [False], [False, 5])]
        for size, mode in itertools.product([(14, 24), (5, 11), (1, 8)], ["bilinear", "bicubic"]):
            yield from [F.interpolate(x, size, mode=mode, align_corners=corners) for corners in (False, True)]
        yield from [F.interpolate(x, size, mode=mode) for size in ((21, 8), 5) for mode in ("nearest", "nearest-exact")]
        yield F.conv2d(F.max_pool2d(x[0], 2), x[..., :2, :2], padding="same")

    x = tl.randn(2, 2, 7, 8)
    assert_same(exported(lambda x: list(every_way(x)), x, dynamic_axes={}), lambda x: list(every_way(x)), x)


def _written(x):
    out = tl.zeros(len(x), 6)
    out[:, 1::2] = x
    return out


def _through_many_views(x):
    h = x.clone()[:, 1:]
    for _ in range(12):
        h = h.unsqueeze(1).squeeze(1)
        h += 1
    return h


ACROSS_THE_BATCH = {
    "views": _through_many_views,
    "mean": lambda x: x - x.mean(0),
    "pairs": lambda x: (x @ x.T).flatten().mean() + tl.eye(len(x)),
    "rows": lambda x: x[tl.arange(len(x)), x.argmax(1)],
    "last": lambda x: x[-1] + x[len(x) - 1] + x.flip(0),
    "halves": lambda x: tl.cat([x, -x]).chunk(2)[1],
    "list": lambda x: x + tl.tensor([[1.0]] * len(x)),
    "write": _written,
    "sort": lambda x: x.sort(0),
    "gradient": tl.func.grad(lambda x: x.softmax(1)[:, 0].sum()),
    "vmap": tl.vmap(lambda row: row.outer(row)),
    "short cut": lambda x: x if len(x) == 1 else x + 0,
}


@pytest.mark.parametrize("name", ACROSS_THE_BATCH)
def test_numbers_that_follow_the_batch_size(name):
    check(ACROSS_THE_BATCH[name], floats(3))


CONFIG = SimpleNamespace(data=SimpleNamespace(batch_size=48))


def doubled_at_a_computed_size(x):
    return x * 2 if len(x) == 3 * CONFIG.data.batch_size + 7 else x


def _is_full(size):
    return size == CONFIG.data.batch_size


NOT_FREE = {
    "loop": lambda x: tl.stack([row * 2 for row in x]),
    "fixed": lambda x: x.reshape(2, 3),
    "root": lambda x: x * len(x) ** 0.5,
    "half": lambda x: x[: len(x) // 2],
    "first thousand": lambda x: x[:1000].mean(0),
    "chunks": lambda x: tl.cat([part - part.mean(0) for part in x.split(500)]),
    "large": lambda x: x * (2 if len(x) > 10_000 else 1),
    "one": lambda x: x * (2 if len(x) == 1 else 1),
    "a product": lambda x: doubled_at_a_computed_size(x),
    "one hundred": lambda x: x * 2 if len(x) == 100 else x,
    "a range": lambda x: x + (70 < len(x) < 80),
    "multiples": lambda x: x + (len(x) % 1000 == 0),
    "elements": lambda x: x + (x.numel() == 300),
    "a setting": lambda x: x + _is_full(len(x)),
    "above the largest": lambda x: x + (len(x) > 100_000),
    "table": lambda x: x + tl.tensor(list(range(len(x))))[:, None],
}


@pytest.mark.parametrize("name", NOT_FREE)
def test_what_does_not_follow_the_batch_size_is_refused(name):
    with pytest.raises(ExportError, match="batch size cannot be left free"):
        exported(NOT_FREE[name], tl.zeros(2, 3))
    assert_same(exported(NOT_FREE[name], tl.zeros(2, 3), dynamic_axes={}), NOT_FREE[name], tl.randn(2, 3))


def test_trying_a_large_batch_takes_no_memory():
    model = nn.Sequential(nn.Conv1d(4, 64, 1), nn.GELU(), nn.LayerNorm(64), nn.LSTM(64, 8, batch_first=True))
    tracemalloc.start()
    export(model, tl.ones(1, 4, 64), io.BytesIO())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e7  # at the largest size, one result would take 1e9 bytes


def test_squeeze_keeps_a_batch_of_one():
    assert exported(lambda x: x.sum(1, keepdim=True).squeeze(), tl.ones(1, 3))(tl.ones(1, 3))[0].tolist() == [3]


def test_the_batch_may_be_another_dimension():
    check(
        lambda x, h, scale, rnn=nn.RNN(3, 4): rnn(x * scale, h),  # noqa: B008
        lambda n: (tl.randn(5, n, 3), tl.randn(1, n, 4), tl.rand(3)),
        input_names=["x", "h"],
        dynamic_axes={"x": {1: "n"}, "h": [1]},
    )


def test_names_and_shapes_in_the_file(tmp_path):
    class Model(nn.Linear):
        def forward(self, x, *, shift, twice):
            return {"y": super().forward(x) + shift, "none": None, "x": tl.cat([x, x]) if twice else x}

    path = tmp_path / "m.onnx"
    export(Model(3, 2), np.ones((4, 3), "f"), path, {"shift": tl.tensor(1.0), "twice": True}, output_names=["y"])
    graph = onnx.load(path).graph
    ports = {
        port.name: [dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim]
        for port in (*graph.input, *graph.output)
    }
    assert ports == {"input_0": ["batch", 3], "input_1": [], "y": ["batch", 2], "output_1": [0, 3]}
    assert {"model.weight", "model.bias"} <= {weight.name for weight in graph.initializer}


def test_export_changes_nothing():
    class Model(nn.Sequential):
        def forward(self, x):
            self.calls += 1
            self[1].num_batches_tracked += 1
            self.last = x
            return super().forward(x.mul_(2))

    model, x = Model(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout()), tl.randn(8, 3)
    nn.Sequential.forward(model, x)
    model.calls, model[2].training = 0, False
    before = [each.tolist() for each in (x, tl.get_rng_state(), *model.state_dict().values())]
    run = exported(model, x)
    assert [each.tolist() for each in (x, tl.get_rng_state(), *model.state_dict().values())] == before
    assert (model.calls, [module.training for module in model.modules()]) == (0, [True, True, True, False])
    with tl.no_grad():
        assert_same(run, model.eval(), x[:1])


class Stateful(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.register_buffer("total", tl.zeros(3))
        self.step, self.calls, self.last, self.rng = step, 0, None, np.random.default_rng(0)

    def forward(self, x):
        self.calls += 1
        return self.step(self, x)


def _differences(self, x):
    before, self.last = x if self.last is None else self.last, x
    return x - before


def _cached(self, x):
    self.last = tl.arange(3.0).exp() if self.last is None else self.last
    return x * self.last


CHANGING = {
    "running sum": lambda self, x: x + self.total.add_(x.sum(0)),
    "written after use": lambda self, x: (x + self.total, self.total[:2].copy_(x[0, :2]))[0],
    "counter in a buffer": lambda self, x: x * (self.total.add_(1) > 100),
    "counter that Python reads": lambda self, x: x if self.total.add_(1)[0].item() < 100 else -x,
    "counter": lambda self, x: x if self.calls < 100 else -x,
    "first call": lambda self, x: x + (self.calls == 1),
    "last input": _differences,
    "numpy": lambda self, x: x + np.random.randn(3).astype("f"),
    "rare branch": lambda self, x: x if random.random() > 1e-9 else -x,
    "own generator": lambda self, x: x if self.rng.random() > 1e-9 else -x,
    "fresh generator": lambda self, x: x + np.random.default_rng().random(),
}


@pytest.mark.parametrize("name", CHANGING)
def test_a_model_that_changes_between_calls_is_refused(name):
    model = Stateful(CHANGING[name])
    with pytest.raises(ExportError, match="same on every call"):
        exported(model, tl.zeros(2, 3), dynamic_axes={})
    assert (model.calls, model.last, model.total.tolist()) == (0, None, [0, 0, 0])


@pytest.mark.parametrize(
    "step",
    [
        _cached,
        lambda self, x: (self.total.add_(x.sum(0)), x + 1)[1],
        lambda self, x: x + self.total.copy_(x.sum(0)),
        lambda self, x: x + np.random.default_rng(0).random(),
    ],
)
def test_state_that_no_later_call_depends_on_is_fine(step):
    check(Stateful(step), floats(3))


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (tl.lgamma, {}, ExportError, "op lgamma"),
        (lambda x: x[x > 0], {}, ExportError, "op nonzero"),
        (F.dropout, {}, ExportError, "random op"),
        (lambda x: x * x.max().item(), {}, ExportError, "reads a value"),
        (lambda x: x if x.sum() > 0 else -x, {}, ExportError, "reads a value"),
        (lambda x: (x, 3), {}, ExportError, "must return tensors"),
        (tl.relu, {"dynamic_axes": {"input": {0: "batch", 1: "time"}}}, ExportError, "only one size"),
        (tl.relu, {"dynamic_axes": {"x": [0]}}, ValueError, "the inputs are"),
        (tl.relu, {"dynamic_axes": {"input": [2]}}, ValueError, "no dimension"),
        (tl.relu, {"input_names": ["output"]}, ValueError, "must all differ"),
    ],
)
def test_a_refusal_names_its_cause_and_keeps_the_old_file(tmp_path, model, options, error, message):
    (path := tmp_path / "m.onnx").write_bytes(b"old")
    with pytest.raises(error, match=message):
        export(model, tl.ones(2, 3), path, **options)
    assert path.read_bytes() == b"old"


def test_any_op_may_work_on_weights_alone():
    matrix, mask = tl.randn(3, 3) + 3 * tl.eye(3), tl.tensor([True, False, True])
    check(lambda x: (x @ matrix.inverse())[:, mask] * matrix.max().item(), floats(3))


@pytest.mark.parametrize("token", [-1, 7])
def test_a_bad_token_still_fails(token):
    run = exported(nn.Embedding(7, 3), tl.tensor([0]))
    with pytest.raises(Exception, match="out of data bounds"):
        run(tl.tensor([1, token]))


@pytest.mark.parametrize(
    "function",
    [tl.atan2, tl.maximum, tl.remainder, tl.floor_divide, tl.logaddexp]
    + [lambda x, y, f=f: f(x) for f in (tl.expm1, tl.log1p, tl.sigmoid, tl.sign, tl.trunc, tl.nan_to_num, tl.isfinite)]
    + [lambda x, y: tl.stack([x, y]).softmax(0), lambda x, y: tl.stack([x, y]).amax(0)]
    + [lambda x, y: tl.stack([x, y]).argmin(0), lambda x, y: tl.stack([x, y]).argsort(0)],
)
def test_special_values(function):
    values = tl.tensor([0.0, -0.0, 1e-10, -1, 2.5, -200, 1e30, tl.inf, -tl.inf, tl.nan])
    x, y = [grid.flatten() for grid in tl.meshgrid(values, values, indexing="ij")]
    np.testing.assert_allclose(exported(function, (x, y))(x, y)[0], function(x, y).numpy(), rtol=1e-5, atol=1e-30)


SOLVERS = "|".join(
    op.name
    for op in (vars(linalg) | vars(factors)).values()
    if isinstance(op, Op) and not op.composed and op.kind is not Kind.LINEAR
)
NO_ONNX = f"random op|op ({SOLVERS}|bernoulli|.*gamma|erfinv|nextafter|cumprod|nonzero|repeat_interleave) "


@pytest.mark.parametrize("name", rows())
def test_every_row_of_the_op_table(name):
    for case in sample(name, 3):
        inputs = tuple([tl.tensor(x.astype("f") if x.dtype.kind == "f" else x) for x in case.inputs])
        function = case.function if inputs else lambda _, case=case: case.function()
        inputs = inputs or (tl.zeros(1),)
        try:
            run = exported(function, inputs, dynamic_axes={})
        except ExportError as error:
            assert re.search(NO_ONNX, str(error)) or not case.static
        else:
            assert_same(run, function, *inputs)


@pytest.mark.parametrize("turned", [False, True])
def test_weights_that_share_their_values(turned):
    model, x = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)), tl.randn(4, 3)
    model[1].weight.data = model[0].weight.data.t() if turned else model[0].weight.data
    nn.init.normal_(model[0].weight)
    file = io.BytesIO()
    export(model, x[:2], file)
    (found,) = runtime.InferenceSession(file.getvalue()).run(None, {"input": x.numpy()})
    np.testing.assert_allclose(found, model(x).detach().numpy(), atol=1e-5)


def test_a_program_that_is_being_profiled_can_export():
    model, x = nn.Linear(2, 2), tl.randn(3, 2)
    assert_same(cProfile.Profile().runcall(exported, model, x), model, x)


def test_a_constant_keeps_the_signs_of_its_zeros():
    zeros = tl.tensor([0.0, -0.0])
    check(lambda x: tl.atan2(zeros, -x.abs()), floats(2))
