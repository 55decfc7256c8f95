"""Every layer, loss and function against PyTorch, on the samples that PyTorch tests itself with."""

import inspect
import random
import warnings

import numpy as np
import pytest
from table import sweeping

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")  # PyTorch's samples import it

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.common_modules import module_db

pytestmark = pytest.mark.filterwarnings(r"ignore:::torch\..*", "ignore::UserWarning")

MODULES = {info.module_cls.__name__: info for info in module_db if hasattr(nn, info.module_cls.__name__)}
ELSEWHERE = ("dropout", "dropout2d", "pad")
FUNCTIONS = {
    info.full_name: info
    for info in op_db
    if (name := info.name.removeprefix("nn.functional.")) != info.name and hasattr(F, name) and name not in ELSEWHERE
}
# Calls that PyTorch takes and we refuse on purpose, by what our message says. docs/pytorch.md gives the reasons.
REFUSED = (
    "would pair predictions with the wrong targets",
    "batch_norm takes (batch, channels, ...), not shape (0,)",
    "so the loss would always be 0",
    "needs dim, along which",
    "sparse and scale_grad_by_freq",
    "interpolate: mode must be one of",
    "grid_sample: mode is one of",
    "grid_sample takes images, not volumes",
)


def ours(value):
    """PyTorch's tensors, dtypes, layers and functions as ours, inside any containers."""
    if isinstance(value, torch.Tensor):
        return tl.tensor(value.detach().numpy(), requires_grad=value.requires_grad)
    if isinstance(value, torch.nn.utils.rnn.PackedSequence):
        return nn.utils.rnn.PackedSequence(*map(ours, value))
    if isinstance(value, torch.dtype):
        return getattr(tl, str(value).removeprefix("torch."))
    if isinstance(value, torch.nn.TransformerEncoderLayer):
        attention, mlp = value.self_attn, value.linear1
        sizes = attention.embed_dim, attention.num_heads, mlp.out_features, value.dropout.p, ours(value.activation)
        return nn.TransformerEncoderLayer(*sizes, 1e-5, attention.batch_first, value.norm_first, mlp.bias is not None)
    if inspect.isroutine(value):
        return getattr(F, value.__name__)
    if isinstance(value, dict):
        return {key: ours(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(ours, value))
    return value


def tensors_in(value):
    if isinstance(value, dict | list | tuple):
        return [x for item in (value.values() if isinstance(value, dict) else value) for x in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor | tl.Tensor) else []


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one.detach().numpy(), other.detach().numpy(), rtol=1e-7, atol=1e-9, strict=True)


def compare(function, theirs, args, kwargs, parameters=((), ())):
    """Values and gradients. Returns False for a call that we refuse on purpose."""
    inputs, expected = ours((args, kwargs)), tensors_in(theirs(*args, **kwargs))
    try:
        found = tensors_in(function(*inputs[0], **inputs[1]))
    except Exception as error:
        if any(reason in str(error) for reason in REFUSED):
            return False
        raise
    takes_labels = function in (F.nll_loss, F.cross_entropy) or hasattr(function, "ignore_index")
    if takes_labels and expected[0].isnan().all():
        assert not found[0].any()  # every label is ignored
        return True
    assert_same(found, expected)
    outputs = [(a, b) for a, b in zip(found, expected, strict=True) if b.requires_grad]
    leaves = zip([*tensors_in(inputs), *parameters[0]], [*tensors_in((args, kwargs)), *parameters[1]], strict=True)
    leaves = [(a, b) for a, b in leaves if b.requires_grad]
    if outputs:
        (found, expected), weights = zip(*outputs, strict=True), [torch.randn_like(b) for _, b in outputs]
        assert_same(
            tl.autograd.grad(found, [a for a, _ in leaves], ours(weights), materialize_grads=True),
            torch.autograd.grad(expected, [b for _, b in leaves], weights, materialize_grads=True),
        )
    return True


def separate(value):
    """Each use of a tensor as a leaf of its own, as `ours` makes it."""
    return torch.utils._pytree.tree_map_only(torch.Tensor, lambda x: x.detach().requires_grad_(x.requires_grad), value)


def some(samples, count):
    """A few of the lists have thousands of samples. The full sweep takes them all."""
    samples = list(samples)
    return samples if sweeping() or len(samples) <= count else random.Random(0).sample(samples, count)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(name):
    info, compared = FUNCTIONS[name], 0
    function = getattr(F, info.name.removeprefix("nn.functional."))
    dtype = torch.int64 if function is F.one_hot else torch.float64
    for sample in some(info.sample_inputs("cpu", dtype, requires_grad=dtype.is_floating_point), 150):
        args, kwargs = separate(((sample.input, *sample.args), sample.kwargs))
        if kwargs.get("dropout_p"):
            continue
        try:
            call = (
                (lambda weight, index, **kw: F.embedding(index, weight, **kw)) if function is F.embedding else function
            )
            compared += compare(call, info.op, args, kwargs)
        except Exception as error:
            error.add_note(sample.summary())
            raise
    assert compared or any(mode in name for mode in ("area", "bicubic"))


@pytest.mark.parametrize("name", [name for name, info in FUNCTIONS.items() if info.error_inputs_func])
def test_what_pytorch_refuses_we_refuse(name):
    info, accepted = FUNCTIONS[name], []
    function = getattr(F, info.name.removeprefix("nn.functional."))
    for wrong in info.error_inputs("cpu"):
        sample = wrong.sample_input
        try:
            function(*ours((sample.input, *sample.args)), **ours(sample.kwargs))
        except (RuntimeError, ValueError, TypeError, IndexError):
            continue
        accepted.append((sample.summary(), wrong.error_regex))
    assert not accepted


MODES = [(name, True) for name in MODULES] + [(name, False) for name in MODULES if MODULES[name].train_and_eval_differ]


@pytest.mark.parametrize(("name", "training"), MODES)
def test_module(name, training):
    torch.manual_seed(0)
    info, compared = MODULES[name], 0
    for sample in some(info.module_inputs_func(info, "cpu", torch.float64, requires_grad=True, training=training), 40):
        built, called = sample.constructor_input, sample.forward_input
        theirs = info.module_cls(*built.args, **built.kwargs).double().train(training)
        try:
            layer = getattr(nn, name)(*ours(built.args), **ours(built.kwargs)).double().train(training)
            assert list(layer.state_dict()) == list(theirs.state_dict())
            # The weights go there, change, and come back.
            theirs.load_state_dict({key: torch.tensor(x.numpy()) for key, x in layer.state_dict().items()})
            for parameter in theirs.parameters():
                parameter.data += 0.1 * torch.randn_like(parameter)
            layer.load_state_dict({key: x.numpy() for key, x in theirs.state_dict().items()})
            for module in (*layer.modules(), *theirs.modules()):
                for rate in ("p", "dropout"):
                    if isinstance(getattr(module, rate, None), float):
                        setattr(module, rate, 0.0)
            parameters = list(layer.parameters()), list(theirs.parameters())
            compared += compare(layer, theirs, *separate((called.args, called.kwargs)), parameters)
            assert_same(layer.buffers(), theirs.buffers())
            assert repr(layer) == repr(theirs).replace("NonDynamicallyQuantizable", "")
        except Exception as error:
            error.add_note(f"{theirs}, {sample.desc}, {[x.shape for x in tensors_in(called.args)]}")
            raise
    assert compared
