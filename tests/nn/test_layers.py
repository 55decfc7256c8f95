"""The corners of the layers. Their ordinary values are in the table of ops."""

import math

import numpy as np
import pytest
import table

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn
from tinygrad_lite.compiler import Compiled
from tinygrad_lite.engine.graph import ancestors
from tinygrad_lite.nn.utils import rnn
from tinygrad_lite.ops.functions import SIGMOID, SQRT


def grad_of(function, values):
    x = tl.tensor(values, dtype=tl.float32, requires_grad=True)
    function(x).sum().backward()
    return x.grad


def test_every_function_has_a_row():
    table.rows()
    ours = {value.__name__ for value in vars(F).values() if callable(value) and ".nn." in value.__module__}
    assert not {name for name in ours if not {name, f"F.{name}"} & table.COVERED}


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.Linear(2, 1), (1, 2)),
        (lambda: nn.Conv1d(2, 1, 2), (1, 2, 3)),
        (lambda: nn.ConvTranspose2d(2, 1, 2), (1, 2, 3, 3)),
        (lambda: nn.BatchNorm1d(2), (3, 2)),
        (lambda: nn.GRU(2, 2), (3, 1, 2)),
        (lambda: nn.TransformerEncoderLayer(2, 1, 4), (3, 1, 2)),
    ],
)
def test_float64_data_meets_float32_weights(layer, shape):
    layer = layer()
    layer(tl.tensor(np.ones(shape)))[0].sum().backward()
    assert {p.grad.dtype for p in layer.parameters()} == {tl.float32}
    assert all(buffer.dtype != tl.float64 for buffer in layer.buffers())


@pytest.mark.parametrize(
    "function", [F.sigmoid, F.tanh, F.softplus, F.logsigmoid, F.gelu, F.silu, F.mish, F.elu, F.selu, nn.GELU("tanh")]
)
def test_activations_do_not_overflow(function):
    values = [-200.0, 200.0, -1e9, 1e9]
    assert function(tl.tensor(values)).isfinite().all() and grad_of(function, values).isfinite().all()


def test_inplace_writes_to_the_input():
    x = tl.tensor([-1.0, 1.0])
    assert nn.ReLU(inplace=True)(x).tolist() == [0, 1] and x.tolist() == [0, 1]
    x = tl.tensor([-1.0, 1.0])
    assert F.leaky_relu(x, 0.5, inplace=True) is x and x.tolist() == [-0.5, 1]
    assert grad_of(lambda x: F.relu(x * 2, inplace=True), [-1, 1]).tolist() == [0, 2]


def test_numpy_inputs_and_sizes():
    for layer in nn.Linear(3, 1), nn.Conv1d(2, 1, np.int64(2)), nn.LayerNorm(3), nn.BatchNorm1d(3), nn.Flatten():
        assert tl.is_tensor(layer(np.ones((2, 3))))
    assert nn.MaxPool1d(np.int64(2))(tl.ones(1, 4)).shape == (1, 2)
    with pytest.raises(TypeError, match="use tensor"):
        nn.MaxPool1d(2)(np.ones((1, 4)))


def test_a_layer_class_is_not_mistaken_for_its_function():
    with pytest.raises(TypeError, match=r"ReLU\(\)\(x\)"):
        nn.ReLU(tl.ones(2))


def test_softmax_guesses_dim_only_where_it_is_plain():
    assert nn.Softmax()(tl.zeros(3, 2)).tolist() == [[0.5, 0.5]] * 3
    with pytest.raises(TypeError, match="needs dim"):
        F.softmax(tl.zeros(2, 2, 2))


@pytest.mark.parametrize("size", [2, 5])
def test_pooling_sends_a_tie_to_the_first_and_keeps_a_nan(size):
    values, expected = np.ones((1, size, size)), np.zeros((1, size, size))
    expected[0, 0, 0] = 1
    assert grad_of(nn.MaxPool2d(size), values).tolist() == expected.tolist()
    values[0, 1, 0] = math.nan
    assert F.max_pool2d(tl.tensor(values), size).isnan().all()
    assert grad_of(nn.MaxPool2d(size), values).tolist() == np.isnan(values).tolist()


def test_norms_beside_a_large_mean():
    x = tl.tensor([9999.0, 10001.0])
    for out in F.layer_norm(x, (2,)), nn.BatchNorm1d(1)(x[:, None]), nn.GroupNorm(1, 2)(x[None]):
        assert out.flatten().tolist() == pytest.approx([-1, 1], abs=1e-4)
    assert F.layer_norm(tl.tensor([-1000.0, 1000.0]).half(), (2,)).tolist() == [-1, 1]


NORMS = [lambda: nn.LayerNorm(2), lambda: nn.RMSNorm(2), lambda: nn.GroupNorm(1, 1), lambda: nn.InstanceNorm1d(1)]


@pytest.mark.parametrize("build", [*NORMS, lambda: nn.BatchNorm1d(1)])
@pytest.mark.parametrize("size", [3e20, 3e38])
def test_norms_of_numbers_whose_squares_overflow(build, size):
    layer, x = build(), tl.tensor([[[-size, size]]])
    fast = Compiled(layer.forward, fullgraph=True, native=False)
    with tl.no_grad():
        for out in layer(x), *[fast(x) for _ in range(5)]:
            assert out.flatten().tolist() == pytest.approx([-1, 1])
    assert fast.replays


@pytest.mark.parametrize("build", [*NORMS, lambda: nn.BatchNorm1d(1).eval()])
def test_a_sample_that_is_left_out_after_a_norm_sends_zero(build):
    layer = build()
    both = grad_of(lambda x: layer(x)[0, 0, 0], [[[1, 2]], [[math.nan, 1]]])
    assert both[0].isfinite().all() and not both[1].any()
    assert all(p.grad.isfinite().all() for p in layer.parameters())


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
@pytest.mark.parametrize("how", [lambda step: step, lambda step: Compiled(step, fullgraph=True, native=False)])
def test_nan_padding_that_is_left_out_does_not_reach_a_recurrent_layers_gradients(kind, how):
    layer, x, real = kind(2, 3), tl.randn(3, 2, 2), tl.tensor([[True, True], [True, False], [True, False]])[..., None]

    def gradients(x, real):
        x = x.clone().requires_grad_()
        return tl.autograd.grad(layer(x)[0].where(real, 0).sum(), [x, *layer.parameters()])

    expected, step = gradients(x, real), how(gradients)
    for _ in range(5):
        assert all(map(tl.allclose, step(x.where(real, math.nan), real), expected))


def test_a_query_that_is_left_out_sends_zero():
    layer, memory = nn.MultiheadAttention(2, 1), tl.randn(3, 2, requires_grad=True)
    for attend in F.scaled_dot_product_attention, lambda *inputs: layer(*inputs)[1]:
        found = grad_of(lambda x, attend=attend: attend(x, memory, memory)[0, 0], [[1, 2], [math.nan, 1]])
        assert found[0].isfinite().all() and not found[1].any() and memory.grad.isfinite().all()


def test_attention_can_learn_its_scale():
    x = tl.randn(3, 2, dtype=tl.float64)
    scale = tl.tensor(0.5, dtype=tl.float64, requires_grad=True)
    assert tl.autograd.gradcheck(lambda scale: F.scaled_dot_product_attention(x, x, x, scale=scale), scale)


def test_float16_attention_with_scores_beyond_its_range():
    x = tl.tensor([[1000.0, 0], [0, 1000.0]]).half()
    assert F.scaled_dot_product_attention(x, x, x).tolist() == x.tolist()
    out, weights = nn.MultiheadAttention(2, 1).half()(x, x, x)
    assert out.dtype == weights.dtype == tl.float16 and out.isfinite().all()


def test_a_float16_lstm_counts_past_2048():
    layer = nn.LSTM(1, 1).half()
    for parameter in layer.parameters():
        nn.init.constant_(parameter, 20)
    first = tl.zeros(1, 1).half(), tl.full((1, 1), 2048).half()
    assert layer(tl.ones(8, 1).half(), first)[1][1].item() == 2056


@pytest.mark.parametrize("layer", [nn.LayerNorm, nn.BatchNorm1d, lambda n: nn.LSTM(n, n), lambda n: nn.GRU(n, n)])
def test_backward_does_not_run_the_forward_again(layer, monkeypatch):
    out, calls = layer(3)(tl.randn(4, 3))[0].sum(), []
    for op in SQRT, SIGMOID:
        monkeypatch.setattr(op, "forward", calls.append)
    out.backward()
    assert not calls


def test_the_graph_of_a_recurrent_layer_does_not_grow_with_time():
    layer = nn.LSTM(2, 2)
    assert len({len(ancestors(layer(tl.ones(steps, 1, 2))[0].grad_fn)) for steps in (2, 50)}) == 1


def test_a_write_to_one_result_of_a_cell_leaves_the_other():
    h, c = nn.LSTMCell(2, 2)(tl.ones(1, 2))
    before = c.tolist()
    h.zero_().detach_()
    assert c.tolist() == before and c.requires_grad


@pytest.mark.parametrize("momentum", [0.1, None])
def test_batch_norm_refuses_one_sample_and_changes_nothing(momentum):
    layer = nn.BatchNorm1d(3, momentum=momentum)
    with pytest.raises(ValueError, match="more than 1 value"):
        layer(tl.ones(1, 3))
    assert [buffer.tolist() for buffer in layer.buffers()] == [[0] * 3, [1] * 3, 0]
    assert tl.allclose(layer.eval()(tl.ones(1, 3)), tl.ones(1, 3))


def test_batch_norm_statistics():
    moving, average = nn.BatchNorm1d(1, momentum=0.5), nn.BatchNorm1d(1, momentum=None)
    for batch in ([[1.0], [3.0]], [[4.0], [8.0]]):
        for layer in moving, average:
            layer(tl.tensor(batch, requires_grad=True))
    assert [buffer.item() for buffer in moving.buffers()] == [3.5, 4.75, 2]
    assert [buffer.item() for buffer in average.buffers()] == [4, 5, 2]
    assert not moving.running_mean.requires_grad


def test_embedding():
    layer = nn.Embedding(3, 2, padding_idx=-1)
    out = layer(tl.tensor([[0, 2, 0]]))
    out.sum().backward()
    assert not out[0, 1].any() and layer.weight.grad.tolist() == [[2, 2], [0, 0], [0, 0]]
    for index in -1, 3:
        with pytest.raises(IndexError, match=f"index {index} is out of range"):
            layer(tl.tensor([0, index]))
    given = nn.Embedding.from_pretrained(tl.tensor([[3.0, 4.0], [6.0, 8.0]]), max_norm=1)
    assert given(tl.tensor(0)).tolist() == pytest.approx([0.6, 0.8]) and given.weight[1].tolist() == [6, 8]
    assert not given.weight.requires_grad


def test_a_query_that_sees_nothing_gives_zeros():
    x, mask = tl.randn(2, 3, requires_grad=True), tl.tensor([[True, True], [False, False]])
    out = F.scaled_dot_product_attention(x, x, x, mask)
    out.sum().backward()
    assert not out[1].any() and x.grad.isfinite().all()
    assert nn.MultiheadAttention(3, 1)(x, x, x, key_padding_mask=mask[0])[0].isfinite().all()


def test_is_causal_needs_no_mask():
    model, x = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8), 2).eval(), tl.randn(5, 2, 4)
    out = model(x, is_causal=True)
    assert tl.equal(out, model(x, nn.Transformer.generate_square_subsequent_mask(5)))
    assert tl.allclose(out[:3], model(x[:3], is_causal=True), atol=1e-5)


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_a_packed_batch_equals_each_sequence_alone(kind):
    layer, sequences = kind(2, 3, 2, bidirectional=True), [tl.randn(length, 2) for length in (2, 4, 1, 4)]
    packed, last = layer(rnn.pack_sequence(sequences, enforce_sorted=False))
    outputs, lengths = rnn.pad_packed_sequence(packed, batch_first=True, total_length=5)
    assert lengths.tolist() == [2, 4, 1, 4]
    for i, sequence in enumerate(sequences):
        alone, state = layer(sequence)
        assert tl.allclose(outputs[i], F.pad(alone, (0, 0, 0, 5 - len(alone))), atol=1e-6)
        assert tl.allclose(
            last[1][:, i] if kind is nn.LSTM else last[:, i], state[1] if kind is nn.LSTM else state, atol=1e-6
        )


def test_pad_sequence():
    parts = [tl.tensor([1, 2]), tl.tensor([3])]
    assert rnn.pad_sequence(parts).tolist() == [[1, 3], [2, 0]]
    assert rnn.pad_sequence(parts, True, -100, "left").tolist() == [[1, 2], [-100, 3]]


X = tl.ones(2, 3, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Conv2d(1, 2, 3)(tl.ones(5, 8, 8)), "needs 1 input channels.*unsqueeze"),
        (lambda: nn.Conv2d(1, 2, 3)(tl.ones(5, 64)), "height, width"),
        (lambda: nn.Conv1d(3, 2, 5)(X), "larger than the input"),
        (lambda: nn.Conv1d(3, 2, 1)(X.byte()), "uint8"),
        (lambda: nn.Conv2d(2, 2, 3, stride=2, padding="same"), "stride"),
        (lambda: nn.Conv2d(3, 2, 3, groups=2), "divide"),
        (lambda: nn.ConvTranspose1d(3, 2, 2, 2)(X, output_size=[12]), "output_size"),
        (lambda: nn.MaxPool1d(2, padding=2)(X), "half"),
        (lambda: nn.BatchNorm1d(4)(X), r"\(3,\), not \(4,\)"),
        (lambda: nn.BatchNorm2d(3)(X), "4 dimensions"),
        (lambda: nn.LayerNorm(3)(X), "must end in"),
        (lambda: nn.LSTM(3, 2)(X), "input_size=3"),
        (lambda: nn.LSTM(4, 2)(X, tl.zeros(1, 3, 2)), r"\(1, 3, 2\) and \(1, 3, 2\)"),
        (lambda: nn.GRU(4, 2, batch_first=True)(X, tl.zeros(2, 1, 2)), "batch_first"),
        (lambda: nn.MultiheadAttention(4, 3), "multiple"),
        (lambda: nn.MultiheadAttention(4, 2)(X, X, X, tl.ones(2, 3).bool()), r"\(3, 2\), not \(2, 3\)"),
        (lambda: F.scaled_dot_product_attention(X, X, X, tl.ones(3, 3).long()), r"\.bool\(\)"),
        (lambda: F.interpolate(X, 2, mode="cubic"), "mode"),
        (lambda: nn.Embedding(2, 2, sparse=True), "not supported"),
        (lambda: rnn.pack_padded_sequence(X, [1, 2, 2]), "enforce_sorted"),
        (lambda: rnn.pack_padded_sequence(X, [3, 2, 2]), "from 1 to 2"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((RuntimeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("inplace", [False, True])
def test_clamping_activations_keep_integers(inplace):
    for layer, wanted in [(nn.Hardtanh(inplace=inplace), [-1, 0, 1]), (nn.ReLU6(inplace), [0, 0, 6])]:
        result = layer(tl.tensor([-3, 0, 9]))
        assert result.dtype == tl.int64 and result.tolist() == wanted
    assert F.hardtanh(tl.tensor([-3, 9]), -0.5, 2.5).tolist() == [-0.5, 2.5]
