"""Against PyTorch: combinations of options that its own samples leave out, starting weights and signatures."""

import inspect
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings(r"ignore:::torch\..*", "ignore::UserWarning")

MANY = settings(max_examples=6 * settings().max_examples)
flags = st.booleans()


def flat(value):
    return [x for item in value for x in flat(item)] if isinstance(value, tuple | list) else [value]


def results(lib, build, call, arrays):
    """Outputs, gradients and buffers, with the same made-up weights in either library."""
    rng, layer = np.random.default_rng(1), build(lib.nn).double()
    layer.load_state_dict({k: lib.tensor(rng.normal(size=p.shape)) for k, p in layer.named_parameters()}, strict=False)
    inputs = [lib.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    outputs = [out for out in flat(call(lib, layer, *inputs)) if out is not None]
    sum((out * lib.tensor(rng.normal(size=out.shape))).sum() for out in outputs).backward()
    grads = [x.grad for x in (*inputs, *layer.parameters()) if x.grad is not None]
    return repr(layer), [x.detach().numpy() for x in (*outputs, *grads, *layer.buffers())]


def agree(build, *arrays, call=lambda lib, layer, *inputs: layer(*inputs)):
    """Both give the same, or both refuse."""
    try:
        text, expected = results(torch, build, call, arrays)
    except (RuntimeError, ValueError):
        with pytest.raises((RuntimeError, ValueError)):
            results(tl, build, call, arrays)
        return
    shown, found = results(tl, build, call, arrays)
    assert shown == text.replace("NonDynamicallyQuantizable", "")
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-7, atol=1e-9, strict=True)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def options(**strategies):
    return st.fixed_dictionaries(strategies)


FILTERS = {"kernel_size": pairs(1, 3), "stride": pairs(1, 3), "dilation": pairs(1, 2), "groups": st.integers(1, 2)}
MODES = st.sampled_from(["zeros", "reflect", "replicate", "circular"])


@MANY
@given(options(**FILTERS, padding=pairs(0, 2) | st.sampled_from(["same", "valid"]), padding_mode=MODES), pairs(2, 6))
def test_convolution(chosen, size):
    agree(lambda nn: nn.Conv2d(4, 2, **chosen), normal(2, 4, *size))


@MANY
@given(options(**FILTERS, padding=pairs(0, 2), output_padding=pairs(0, 1), bias=flags), pairs(5, 6))
def test_transposed_convolution(chosen, size):
    agree(lambda nn: nn.ConvTranspose2d(4, 2, **chosen), normal(4, *size))


def test_output_size_of_a_transposed_convolution():
    agree(lambda nn: nn.ConvTranspose2d(1, 2, 3, 2, 1), normal(1, 1, 3, 3), call=lambda lib, f, x: f(x, [1, 2, 5, 6]))


WINDOWS = {"kernel_size": pairs(1, 5), "stride": pairs(1, 4), "padding": pairs(0, 1), "ceil_mode": flags}


@MANY
@given(options(**WINDOWS, dilation=pairs(1, 2), return_indices=flags), pairs(3, 9))
def test_max_pooling_with_many_ties(chosen, size):
    agree(lambda nn: nn.MaxPool2d(**chosen), normal(1, 2, *size).round())


@MANY
@given(options(**WINDOWS, count_include_pad=flags), pairs(1, 9))
def test_average_pooling(chosen, size):
    agree(lambda nn: nn.AvgPool2d(**chosen), normal(1, 2, *size))


@MANY
@given(pairs(1, 5), pairs(1, 9), flags)
def test_adaptive_max_pooling_with_many_ties(wanted, size, indices):
    agree(lambda nn: nn.AdaptiveMaxPool2d(wanted, indices), normal(1, 2, *size).round())


@MANY
@given(
    options(size=pairs(1, 30)) | options(scale_factor=st.sampled_from([0.5, 0.7, 1.1, 1.5, 2, 2.1, 3])),
    st.sampled_from(["nearest", "nearest-exact", "bilinear"]),
    pairs(2, 14),
)
def test_resizing(amount, mode, size):
    agree(lambda nn: nn.Upsample(**amount, mode=mode), normal(1, 1, *size))


@MANY
@given(
    st.sampled_from([("RNN", {"nonlinearity": "relu"}), ("GRU", {}), ("LSTM", {}), ("LSTM", {"proj_size": 2})]),
    options(num_layers=st.integers(1, 2), bias=flags, batch_first=flags, bidirectional=flags),
    st.permutations([4, 2, 1]),
)
def test_packed_sequences(kind, chosen, lengths):
    def call(lib, layer, x):
        tools = lib.nn.utils.rnn
        packed = tools.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        output, state = layer(packed, layer(packed)[1])
        return output.data, tools.pad_packed_sequence(output, padding_value=7), state

    agree(lambda nn: getattr(nn, kind[0])(2, 3, **kind[1], **chosen), normal(3, 5, 2), call=call)


@MANY
@given(
    options(bias=flags, add_bias_kv=flags, add_zero_attn=flags, batch_first=flags, kdim=st.sampled_from([4, 3])),
    st.sampled_from([(2, 3), (4, 2, 3)]),
    options(need_weights=flags, average_attn_weights=flags),
)
def test_attention_with_masks(chosen, mask_shape, asked):
    def call(lib, layer, *inputs):
        mask, padding = (lib.tensor((normal(*shape) > 0) & [False, True, True]) for shape in (mask_shape, (2, 3)))
        inputs = inputs if chosen["batch_first"] else [x.transpose(0, 1) for x in inputs]
        return layer(*inputs, padding, attn_mask=mask, **asked)

    inputs = normal(2, 2, 4), normal(2, 3, chosen["kdim"]), normal(2, 3, 4)
    agree(lambda nn: nn.MultiheadAttention(4, 2, **chosen), *inputs, call=call)


@pytest.mark.parametrize("name", ["ReLU", "ReLU6", "LeakyReLU", "PReLU", "ELU", "SELU", "Hardtanh", "Softplus"])
def test_activations_at_their_corners(name):
    agree(lambda nn: getattr(nn, name)(), np.array([-1.0, 0.0, 1.0, 6.0]))


@pytest.mark.parametrize("norm_type", [1, 2, 3.5, math.inf])
def test_clipping(norm_type):
    def call(lib, layer, x):
        layer(x).pow(2).sum().backward()
        return layer(x), lib.nn.utils.clip_grad_norm_(layer.parameters(), 0.5, norm_type)

    agree(lambda nn: nn.Linear(3, 2), normal(4, 3), call=call)


@pytest.mark.parametrize(
    "build",
    [
        lambda nn: nn.Linear(100, 400),
        lambda nn: nn.Conv2d(8, 400, 3, groups=2),
        lambda nn: nn.ConvTranspose1d(8, 400, 3),
        lambda nn: nn.Embedding(100, 20, padding_idx=0),
        lambda nn: nn.LSTM(10, 100, proj_size=20),
        lambda nn: nn.GRUCell(10, 150),
        lambda nn: nn.MultiheadAttention(400, 2, add_bias_kv=True, kdim=10),
        lambda nn: nn.TransformerEncoderLayer(400, 2, 400),
        lambda nn: nn.Transformer(400, 2, 1, 1, 400),
        lambda nn: nn.ModuleList([nn.BatchNorm1d(2), nn.GroupNorm(1, 2), nn.RMSNorm(2), nn.PReLU()]),
    ],
)
def test_starting_weights_have_pytorchs_distribution(build):
    from scipy.stats import ks_2samp

    torch.manual_seed(0)
    found, expected = build(nn).state_dict(), build(torch.nn).state_dict()
    assert list(found) == list(expected)
    for name, values in expected.items():
        one, other = found[name].numpy().ravel(), values.numpy().ravel()
        assert one.dtype == other.dtype
        assert ks_2samp(one, other).pvalue > 1e-4 if np.ptp(other) else (one == other).all(), name


LEFT_OUT = {"size_average", "reduce", "_stacklevel", "out"}
CHANGED = {"training", "error_if_nonfinite", "activation"}


def public(ours, theirs):
    return [(x, getattr(theirs, name)) for name, x in vars(ours).items() if callable(x) and hasattr(theirs, name)]


def test_argument_names_order_and_defaults():
    modules = (nn, torch.nn), (F, torch.nn.functional), (nn.init, torch.nn.init), (nn.utils, torch.nn.utils)
    checked = 0
    for ours, theirs in [pair for both in (*modules, (nn.utils.rnn, torch.nn.utils.rnn)) for pair in public(*both)]:
        if not ours.__module__.startswith("tinygrad_lite.nn") or ours in (nn.RNNBase, nn.utils.rnn.PackedSequence):
            continue
        try:
            found, expected = (inspect.signature(x).parameters for x in (ours, theirs))
        except ValueError:  # built into PyTorch, without a signature
            continue
        found = {name: p for name, p in found.items() if name != "old"}  # size_average and reduce
        if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in (*found.values(), *expected.values())):
            continue
        wanted = [name for name in expected if name not in LEFT_OUT and name not in ("min_value", "max_value")]
        assert [name for name in found if name in expected] == wanted, ours
        positional = [name for name, p in found.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
        assert all(a == b for a, b in zip(positional, expected, strict=False)), ours
        assert all(found[name].default == expected[name].default for name in wanted if name not in CHANGED), ours
        checked += 1
    assert checked > 120
