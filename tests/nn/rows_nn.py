"""Rows for the layers and losses. The references are the definitions, written as loops or in plain NumPy."""

import math

import numpy as np
from table import Case, row

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def log_softmax(x, axis=-1):
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


def elu(x, alpha):
    return np.where(x > 0, x, alpha * np.expm1(x))


ACTIVATIONS = {
    "relu": ({}, lambda x: np.maximum(x, 0)),
    "relu6": ({}, lambda x: x.clip(0, 6)),
    "leaky_relu": ({"negative_slope": 0.2}, lambda x: np.maximum(x, 0.2 * x)),
    "elu": ({"alpha": 0.7}, lambda x: elu(x, 0.7)),
    "celu": ({"alpha": 0.7}, lambda x: 0.7 * elu(x / 0.7, 1)),
    "selu": ({}, lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772)),
    "hardtanh": ({"min_val": -2.0, "max_val": 3.0}, lambda x: x.clip(-2, 3)),
    "hardsigmoid": ({}, lambda x: (x / 6 + 0.5).clip(0, 1)),
    "hardswish": ({}, lambda x: x * (x / 6 + 0.5).clip(0, 1)),
    "gelu": ({}, lambda x: x * np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2)) / 2),
    "gelu: tanh": ({"approximate": "tanh"}, lambda x: x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))),
    "silu": ({}, lambda x: x * sigmoid(x)),
    "softplus": ({"beta": 2.0, "threshold": 5.0}, lambda x: np.where(x > 2.5, x, np.log1p(np.exp(2 * x)) / 2)),
    "mish": ({}, lambda x: x * np.tanh(np.log1p(np.exp(x)))),
    "logsigmoid": ({}, lambda x: np.log(sigmoid(x))),
    "softsign": ({}, lambda x: x / (1 + abs(x))),
    "tanhshrink": ({}, lambda x: x - np.tanh(x)),
    "softmax": ({"dim": 0}, lambda x: np.exp(log_softmax(x, 0))),
    "log_softmax": ({"dim": 0}, lambda x: log_softmax(x, 0)),
    "softmin": ({"dim": -1}, lambda x: np.exp(log_softmax(-x))),
}


def add_activation(name, options, reference):
    function = getattr(F, name.split(":")[0])
    row(f"F.{name}")(lambda d: Case(lambda x: function(x, **options), reference, d.floats(d.shape(1), -7, 7)))


for _name, _entry in ACTIVATIONS.items():
    add_activation(_name, *_entry)


@row("F.prelu")
def _(d):
    x = d.floats(d.shape(2, 3))
    slopes = d.floats(d.choice(1, x.shape[1]))
    return Case(lambda x, a: F.prelu(x, a), lambda x, a: np.where(x > 0, x, x * channels(a, x)), x, slopes)


@row("F.glu")
def _(d):
    return Case(lambda x: F.glu(x), lambda x: x[..., :2] * sigmoid(x[..., 2:]), d.floats((*d.shape(0, 2), 4)))


@row("F.linear")
def _(d):
    x, units = d.floats(d.shape(1)), d.integer(1, 3)
    weight, bias = d.floats((units, x.shape[-1])), d.floats(units)
    return Case(lambda *args: F.linear(*args), lambda x, w, b: x @ w.T + b, x, weight, bias)


@row("F.dropout", "F.dropout1d", "F.dropout2d")
def _(d):
    function, p = d.choice(F.dropout, F.dropout1d, F.dropout2d), d.choice(0.3, 0.5, 1.0)
    options = {"mask": d.choice("bernoulli", "exact"), "scale": d.choice("train", "eval")}

    def reference(x):
        tl.manual_seed(0)
        return x * function(tl.ones(x.shape, dtype=tl.float64), p, **options).numpy()

    return Case(lambda x: function(x, p, **options), reference, d.floats(d.shape(2, 3)))


@row("F.embedding")
def _(d):
    return Case(lambda w, i: F.embedding(i, w), lambda w, i: w[i], d.floats((4, 3)), d.integers(d.shape(), 0, 4))


@row("F.one_hot")
def _(d):
    return Case(lambda i: F.one_hot(i, 4), lambda i: np.eye(4, dtype=int)[i], d.integers(d.shape(), 0, 4), order=0)


# Windows


def channels(values, like):
    return values.reshape(-1, *[1] * (like.ndim - 2))


def window_at(place, size, stride, dilation):
    parts = zip(place, size, stride, dilation, strict=True)
    return (..., *[slice(i * step, i * step + gap * (width - 1) + 1, gap) for i, width, step, gap in parts])


def over_windows(x, reduce, size, stride, padding, dilation, fill=0):
    """`reduce` of each window, stacked behind the dimensions that it leaves."""
    x = np.pad(x, [(0, 0), (0, 0), *[(margin, margin) for margin in padding]], constant_values=fill)
    parts = zip(x.shape[2:], size, stride, dilation, strict=True)
    places = [(length - gap * (width - 1) - 1) // step + 1 for length, width, step, gap in parts]
    found = np.stack([reduce(x[window_at(place, size, stride, dilation)]) for place in np.ndindex(*places)], -1)
    return found.reshape(*found.shape[:-1], *places)


def geometry(d, channels=2):
    rank = d.choice(2, 1, 3)
    size, stride, dilation = ([d.choice(2, 1, *[3] * (rank < 3)) for _ in range(rank)] for _ in range(3))
    padding = [d.integer(0, width // 2) for width in size]
    lengths = [gap * (width - 1) + 1 + d.choice(2, 0, 1) for width, gap in zip(size, dilation, strict=True)]
    return d.floats((d.choice(2, 1), channels, *lengths)), rank, size, stride, padding, dilation


def full_weight(weight, groups):
    """Groups are a weight that is zero outside blocks on the diagonal."""
    full = np.zeros((len(weight), weight.shape[1] * groups, *weight.shape[2:]))
    for index, filters in enumerate(weight):
        start = index // (len(weight) // groups) * weight.shape[1]
        full[index, start : start + weight.shape[1]] = filters
    return full


@row("F.conv2d", "F.conv1d", "F.conv3d")
def _(d):
    groups = d.choice(1, 2)
    x, rank, size, *steps = geometry(d, 2 * groups)

    def reference(x, weight, bias):
        full = full_weight(weight, groups).reshape(4, -1)
        return over_windows(x, lambda patch: patch.reshape(len(x), -1) @ full.T + bias, size, *steps)

    conv = getattr(F, f"conv{rank}d")
    return Case(lambda *args: conv(*args, *steps, groups), reference, x, d.floats((4, 2, *size)), d.floats(4))


@row("F.conv_transpose2d", "F.conv_transpose1d", "F.conv_transpose3d")
def _(d):
    groups = d.choice(1, 2)
    x, rank, size, stride, padding, dilation = geometry(d)
    extra = [d.integer(0, step - 1) for step in stride]

    def reference(x, weight, bias):
        parts = zip(x.shape[2:], stride, size, dilation, extra, strict=True)
        out = np.zeros((len(x), 2 * groups, *[(n - 1) * s + g * (k - 1) + 1 + e for n, s, k, g, e in parts]))
        for place in np.ndindex(x.shape[2:]):
            out[window_at(place, size, stride, dilation)] += np.tensordot(
                x[..., *place], full_weight(weight, groups), 1
            )
        return out[..., *[slice(cut, -cut or None) for cut in padding]] + channels(bias, x)

    conv, options = getattr(F, f"conv_transpose{rank}d"), (stride, padding, extra, groups, dilation)
    return Case(lambda *args: conv(*args, *options), reference, x, d.floats((2, 2, *size)), d.floats(2 * groups))


def per_channel(reduce):
    return lambda patch: reduce(patch.reshape(*patch.shape[:2], -1), -1)


@row("F.max_pool2d", "F.max_pool1d", "F.max_pool3d")
def _(d):
    x, rank, *options = geometry(d)
    pool = getattr(F, f"max_pool{rank}d")
    return Case(lambda x: pool(x, *options), lambda x: over_windows(x, per_channel(np.max), *options, -np.inf), x)


@row("F.avg_pool2d", "F.avg_pool1d", "F.avg_pool3d")
def _(d):
    x, rank, *options, _ = geometry(d)
    pool, with_padding = getattr(F, f"avg_pool{rank}d"), d.flag()
    return Case(
        lambda x: pool(x, *options, count_include_pad=with_padding),
        lambda x: over_windows(x, per_channel(np.nanmean), *options, [1] * rank, 0 if with_padding else np.nan),
        x,
    )


@row("F.unfold")
def _(d):
    def reference(x):
        return over_windows(x, lambda patch: patch.reshape(2, -1), (2, 3), (2, 2), (1, 1), (1, 1)).reshape(2, 12, -1)

    return Case(lambda x: F.unfold(x, (2, 3), 1, 1, 2), reference, d.floats((2, 2, *d.shape(2, 2))))


def add_adaptive(kind, reduce):
    @row(*[f"F.adaptive_{kind}_pool{rank}d" for rank in (2, 1, 3)])
    def _(d):
        x = d.floats((1, 2, *d.shape(1, 3, max_side=5)))
        size, pool = tuple(d.choice(2, 1, 3) for _ in x.shape[2:]), getattr(F, f"adaptive_{kind}_pool{x.ndim - 2}d")

        def reference(x):
            out = np.empty((1, 2, *size))
            for place in np.ndindex(size):
                parts = zip(place, x.shape[2:], size, strict=True)
                bins = [slice(math.floor(i * n / m), math.ceil((i + 1) * n / m)) for i, n, m in parts]
                out[..., *place] = per_channel(reduce)(x[..., *bins])
            return out

        return Case(lambda x: pool(x, size), reference, x)


add_adaptive("max", np.max)
add_adaptive("avg", np.mean)


@row("F.interpolate")
def _(d):
    x, size = d.floats((1, 2, *d.shape(2, 2))), (d.choice(4, 1, 2), d.choice(8, 1, 2))
    rows, columns = (np.arange(count) * length // count for count, length in zip(size, x.shape[2:], strict=True))
    return Case(lambda x: F.interpolate(x, size), lambda x: x[..., rows[:, None], columns], x)


@row("F.interpolate: linear")
def _(d):
    x, size, corners = d.floats((1, 2, d.integer(2, 4))), d.integer(2, 7), d.flag()
    length = x.shape[-1]
    places = np.linspace(0, length - 1, size) if corners else (np.arange(size) + 0.5) * length / size - 0.5
    return Case(
        lambda x: F.interpolate(x, size, mode="linear", align_corners=corners),
        lambda x: np.apply_along_axis(lambda line: np.interp(places, range(length), line), -1, x),
        x,
    )


# Normalization. A large eps keeps groups of two elements smooth enough for differences.

EPS = 0.1


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + EPS)


def with_last_dims(d):
    x = d.floats(d.shape(1))
    shape = x.shape[d.integer(0, x.ndim - 1) :]
    return x, shape, tuple(range(-len(shape), 0))


@row("F.layer_norm")
def _(d):
    x, shape, axes = with_last_dims(d)
    inputs = x, d.floats(shape), d.floats(shape)
    return Case(
        lambda x, w, b: F.layer_norm(x, shape, w, b, EPS), lambda x, w, b: standardized(x, axes) * w + b, *inputs
    )


@row("F.rms_norm")
def _(d):
    x, shape, axes = with_last_dims(d)
    return Case(
        lambda x, w: F.rms_norm(x, shape, w, EPS),
        lambda x, w: x / np.sqrt((x**2).mean(axes, keepdims=True) + EPS) * w,
        x,
        d.floats(shape),
    )


@row("F.group_norm")
def _(d):
    x, groups = d.floats((2, 4, *d.shape(0, 2))), d.choice(2, 1, 4)

    def reference(x, weight, bias):
        return standardized(x.reshape(2, groups, -1), -1).reshape(x.shape) * channels(weight, x) + channels(bias, x)

    return Case(lambda x, w, b: F.group_norm(x, groups, w, b, EPS), reference, x, d.floats(4), d.floats(4))


@row("F.batch_norm")
def _(d):
    x = d.floats((3, 2, *d.shape(0, 2)))
    return Case(
        lambda x, w, b: F.batch_norm(x, None, None, w, b, True, eps=EPS),
        lambda x, w, b: standardized(x, (0, *range(2, x.ndim))) * channels(w, x) + channels(b, x),
        *(x, d.floats(2), d.floats(2)),
    )


@row("F.batch_norm: evaluation")
def _(d):
    return Case(
        lambda x, mean, variance: F.batch_norm(x, mean, variance, eps=EPS),
        lambda x, mean, variance: (x - channels(mean, x)) / np.sqrt(channels(variance, x) + EPS),
        *(d.floats((1, 2, *d.shape(0, 2))), d.floats(2), d.floats(2, 0.5, 2)),
    )


def unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


@row("F.normalize", "F.cosine_similarity", "F.pairwise_distance")
def _(d):
    shape = d.shape(2, 3, min_side=2)
    return Case(
        lambda a, b: (F.normalize(a), F.cosine_similarity(a, b), F.pairwise_distance(a, b)),
        lambda a, b: (unit(a), (unit(a) * unit(b)).sum(1), np.linalg.norm(a - b + 1e-6, axis=-1)),
        *(d.floats(shape), d.floats((1, *shape[1:]))),
    )


# Losses

REDUCE = {"mean": np.mean, "sum": np.sum, "none": np.asarray}
ANY, PROBABILITY = (-2, 2), (0.05, 0.95)


def huber(error, delta):
    return np.where(abs(error) < delta, error**2 / 2, delta * (abs(error) - delta / 2))


def bce(p, truth):
    return -truth * np.log(p) - (1 - truth) * np.log(1 - p)


LOSSES = {
    "mse_loss": ({}, lambda x, y: (x - y) ** 2, ANY, ANY),
    "l1_loss": ({}, lambda x, y: abs(x - y), ANY, ANY),
    "huber_loss": ({"delta": 1.5}, lambda x, y: huber(x - y, 1.5), ANY, ANY),
    "smooth_l1_loss": ({"beta": 1.5}, lambda x, y: huber(x - y, 1.5) / 1.5, ANY, ANY),
    "binary_cross_entropy": ({}, bce, PROBABILITY, PROBABILITY),
    "binary_cross_entropy_with_logits": ({}, lambda x, y: bce(sigmoid(x), y), ANY, PROBABILITY),
    "kl_div": ({}, lambda x, y: y * (np.log(y) - x), ANY, PROBABILITY),
    "kl_div: logs": ({"log_target": True}, lambda x, y: np.exp(y) * (y - x), ANY, ANY),
}


def add_loss(name, options, reference, *ranges):
    @row(f"F.{name}")
    def _(d):
        shape, reduction, loss = d.shape(), d.choice(*REDUCE), getattr(F, name.split(":")[0])
        return Case(
            lambda x, y: loss(x, y, reduction=reduction, **options),
            lambda x, y: REDUCE[reduction](reference(x, y)),
            *[d.floats(shape, *limits) for limits in ranges],
        )


for _name, _entry in LOSSES.items():
    add_loss(_name, *_entry)


def nll(log_probs, labels, weight, ignored, reduction, smoothing=0):
    log_probs, losses, total = np.moveaxis(log_probs, 1, -1), np.zeros(labels.shape), 0
    for place in np.ndindex(labels.shape):
        if (label := labels[place]) != ignored:
            truth = (1 - smoothing) * np.eye(3)[label] + smoothing / 3
            losses[place], total = -(weight * truth) @ log_probs[place], total + weight[label]
    return losses.sum() / (total or 1) if reduction == "mean" else REDUCE[reduction](losses)


def labelled(d, *rest):
    shape, ignored = (d.choice(4, 1), *rest), d.choice(-100, 1)
    labels = np.where(d.rng.random(shape) < 0.3, ignored, d.integers(shape, 0, 3))
    return d.floats((shape[0], 3, *rest)), labels, ignored


@row("F.cross_entropy")
def _(d):
    x, labels, ignored = labelled(d)
    return Case(
        lambda x, y: F.cross_entropy(x, y, ignore_index=ignored),
        lambda x, y: nll(log_softmax(x), y, np.ones(3), ignored, "mean"),
        *(x, labels),
    )


@row("F.cross_entropy: options")
def _(d):
    x, labels, ignored = labelled(d, *d.shape(0, 2))
    reduction, smoothing = d.choice(*REDUCE), d.choice(0.2, 0, 1)
    return Case(
        lambda x, y, w: F.cross_entropy(x, y, w, ignore_index=ignored, reduction=reduction, label_smoothing=smoothing),
        lambda x, y, w: nll(log_softmax(x, 1), y, w, ignored, reduction, smoothing),
        *(x, labels, d.floats(3, 0.5, 2)),
    )


@row("F.cross_entropy: probabilities")
def _(d):
    shape, reduction = (2, 3, *d.shape(0, 1)), d.choice(*REDUCE)
    return Case(
        lambda x, y: F.cross_entropy(x, y, reduction=reduction, label_smoothing=0.3),
        lambda x, y: REDUCE[reduction](-((0.7 * y + 0.1) * log_softmax(x, 1)).sum(1)),
        *(d.floats(shape), d.floats(shape, *PROBABILITY)),
    )


@row("F.nll_loss")
def _(d):
    (x, labels, ignored), reduction = labelled(d, *d.shape(0, 2)), d.choice(*REDUCE)
    return Case(
        lambda x, y: F.nll_loss(x, y, ignore_index=ignored, reduction=reduction),
        lambda x, y: nll(x, y, np.ones(3), ignored, reduction),
        *(x, labels),
    )


# Attention, and the layers that have no functional form


def attention(q, k, v, causal):
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    return np.exp(log_softmax(np.where(np.tri(*scores.shape[-2:]) + (not causal), scores, -np.inf))) @ v


@row("F.scaled_dot_product_attention")
def _(d):
    batch, (queries, keys), causal = d.shape(0, 2, max_side=2), d.shape(2, 2), d.flag()
    return Case(
        lambda *args: F.scaled_dot_product_attention(*args, is_causal=causal),
        lambda *args: attention(*args, causal),
        *[d.floats((*batch, *shape)) for shape in ((queries, 3), (keys, 3), (keys, 2))],
    )


def layer_case(d, layer, call, reference, x):
    """The layer as a function of its input and its parameters."""
    names, weights = zip(*[(name, d.floats(p.shape, -1, 1)) for name, p in layer.named_parameters()], strict=True)

    def function(x, *weights):
        return call(
            lambda *args, **kw: tl.func.functional_call(layer, dict(zip(names, weights, strict=True)), args, kw), x
        )

    return Case(function, reference, x, *weights)


def self_attention(x, w_in, b_in, w_out, b_out):
    heads = [part.reshape(*x.shape[:2], 2, 2).swapaxes(1, 2) for part in np.split(x @ w_in.T + b_in, 3, -1)]
    return attention(*heads, True).swapaxes(1, 2).reshape(x.shape) @ w_out.T + b_out


@row("nn.MultiheadAttention")
def _(d):
    layer, x = nn.MultiheadAttention(4, 2, batch_first=True), d.floats((*d.shape(2, 2, max_side=3), 4))
    return layer_case(d, layer, lambda f, x: f(x, x, x, is_causal=True)[0], self_attention, x)


@row("nn.TransformerEncoderLayer")
def _(d):
    def reference(x, *weights):
        w1, b1, w2, b2, scale1, shift1, scale2, shift2 = weights[4:]
        x = standardized(x + self_attention(x, *weights[:4]), -1) * scale1 + shift1
        return standardized(x + np.maximum(x @ w1.T + b1, 0) @ w2.T + b2, -1) * scale2 + shift2

    layer = nn.TransformerEncoderLayer(4, 2, 3, 0.0, layer_norm_eps=EPS, batch_first=True)
    return layer_case(d, layer, lambda f, x: f(x, is_causal=True), reference, d.floats((2, d.choice(2, 1, 3), 4)))


def lstm_step(a, b, h, c):
    i, f, g, o = np.split(a + b, 4, -1)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def gru_step(a, b, h, c):
    (r, z, _), (*_, new), (*_, old) = (np.split(part, 3, -1) for part in (sigmoid(a + b), a, b))
    return (1 - z) * np.tanh(new + r * old) + z * h, c


def add_recurrent(kind, step):
    def reference(x, w_ih, w_hh, b_ih, b_hh):
        h = c = np.zeros((x.shape[1], 2))
        outputs = []
        for inputs in x:
            h, c = step(inputs @ w_ih.T + b_ih, h @ w_hh.T + b_hh, h, c)
            outputs.append(h)
        return np.stack(outputs)

    @row(f"nn.{kind.__name__}")
    def _(d):
        return layer_case(d, kind(3, 2), lambda f, x: f(x)[0], reference, d.floats((*d.shape(2, 2, max_side=2), 3)))


add_recurrent(nn.RNN, lambda a, b, h, c: (np.tanh(a + b), c))
add_recurrent(nn.LSTM, lstm_step)
add_recurrent(nn.GRU, gru_step)
