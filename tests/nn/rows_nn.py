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
    "threshold": ({"threshold": 0.5, "value": -3.0}, lambda x: np.where(x > 0.5, x, -3)),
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


@row("F.bilinear")
def _(d):
    inputs = [d.floats(shape) for shape in ((2, 3), (2, 2), (4, 3, 2), 4)]
    return Case(lambda *args: F.bilinear(*args), lambda x, y, w, b: np.einsum("ni,kij,nj->nk", x, w, y) + b, *inputs)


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


def channels(values, like):
    return values.reshape(-1, *[1] * (like.ndim - 2))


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


@row("F.instance_norm")
def _(d):
    x = d.floats((2, 2, 3, *d.shape(0, 2)))
    return Case(
        lambda x, w, b: F.instance_norm(x, weight=w, bias=b, eps=EPS),
        lambda x, w, b: standardized(x, tuple(range(2, x.ndim))) * channels(w, x) + channels(b, x),
        *(x, d.floats(2), d.floats(2)),
    )


@row("F.batch_norm: evaluation")
def _(d):
    def reference(x, *vectors):
        mean, variance, weight, bias = (channels(each, x) for each in vectors)
        return (x - mean) / np.sqrt(variance + EPS) * weight + bias

    inputs = d.floats((1, 2, *d.shape(0, 2))), d.floats(2), d.floats(2, 0.5, 2), d.floats(2), d.floats(2)
    return Case(lambda *inputs: F.batch_norm(*inputs, eps=EPS), reference, *inputs)


@row("F.layer_norm: no weight")
def _(d):
    x, shape, axes = with_last_dims(d)
    return Case(lambda x: F.layer_norm(x, shape, eps=EPS), lambda x: standardized(x, axes), x)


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


@row("F.binary_cross_entropy_with_logits: pos_weight")
def _(d):
    shape = d.shape(1)
    return Case(
        lambda z, y, w: F.binary_cross_entropy_with_logits(z, y, pos_weight=w),
        lambda z, y, w: np.mean(w * y * np.logaddexp(0, -z) + (1 - y) * np.logaddexp(0, z)),
        *(d.floats(shape), d.floats(shape, *PROBABILITY), d.floats(shape[-1:], 0.5, 2)),
    )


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


@row("F.cross_entropy: constant weights")
def _(d):
    x, labels, ignored = labelled(d, *d.shape(0, 2))
    reduction, smoothing, weight = d.choice("mean", "sum"), d.choice(0.2, 0, 1), d.choice([0.5, 1.0, 2.0], None)
    options = {"ignore_index": ignored, "reduction": reduction, "label_smoothing": smoothing}
    return Case(
        lambda x, y: F.cross_entropy(x, y, weight and tl.tensor(weight), **options),
        lambda x, y: nll(log_softmax(x, 1), y, np.array(weight or [1, 1, 1]), ignored, reduction, smoothing),
        *(x, labels),
        extremes=False,  # one log-probability may overflow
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


@row("F.scaled_dot_product_attention: learned mask, shared keys, dropout")
def _(d):
    (queries, keys), p = d.shape(2, 2, max_side=3), d.choice(0, 0.4)

    def reference(q, k, v, mask):
        tl.manual_seed(0)
        noise = F.dropout(tl.ones(2, queries, keys, dtype=tl.float64), p).numpy()
        return (np.exp(log_softmax(q @ k.mT * 0.7 + mask)) * noise) @ v

    inputs = [d.floats(shape) for shape in ((2, queries, 3), (keys, 3), (keys, 2), (queries, keys))]
    return Case(lambda *inputs: F.scaled_dot_product_attention(*inputs, p, scale=0.7), reference, *inputs)


def layer_case(d, layer, call, reference, x, **options):
    """The layer as a function of its input and its parameters."""
    names, weights = zip(*[(name, d.floats(p.shape, -1, 1)) for name, p in layer.named_parameters()], strict=True)

    def function(x, *weights):
        return call(
            lambda *args, **kw: tl.func.functional_call(layer, dict(zip(names, weights, strict=True)), args, kw), x
        )

    return Case(function, reference, x, *weights, **options)


def self_attention(x, w_in, b_in, w_out, b_out):
    heads = [part.reshape(*x.shape[:2], 2, 2).swapaxes(1, 2) for part in np.split(x @ w_in.T + b_in, 3, -1)]
    return attention(*heads, True).swapaxes(1, 2).reshape(x.shape) @ w_out.T + b_out


@row("nn.MultiheadAttention")
def _(d):
    layer, x = nn.MultiheadAttention(4, 2, batch_first=True), d.floats((*d.shape(2, 2, max_side=3), 4))
    return layer_case(
        d, layer, lambda f, x: f(x, x, x, is_causal=True)[0], self_attention, x, extremes=False
    )  # the scores are products of two inputs


@row("nn.TransformerEncoderLayer")
def _(d):
    def reference(x, *weights):
        w1, b1, w2, b2, scale1, shift1, scale2, shift2 = weights[4:]
        x = standardized(x + self_attention(x, *weights[:4]), -1) * scale1 + shift1
        return standardized(x + np.maximum(x @ w1.T + b1, 0) @ w2.T + b2, -1) * scale2 + shift2

    layer = nn.TransformerEncoderLayer(4, 2, 3, 0.0, layer_norm_eps=EPS, batch_first=True)
    x = d.floats((2, d.choice(2, 1, 3), 4))
    return layer_case(d, layer, lambda f, x: f(x, is_causal=True), reference, x, extremes=False)


def lstm_step(a, b, h, c):
    i, f, g, o = np.split(a + b, 4, -1)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def gru_step(a, b, h, c):
    (r, z, _), (*_, new), (*_, old) = (np.split(part, 3, -1) for part in (sigmoid(a + b), a, b))
    return (1 - z) * np.tanh(new + r * old) + z * h, c


def swept(step, x, h, c, w_ih, w_hh, b_ih=0, b_hh=0):
    outputs = []
    for inputs in x:
        h, c = step(inputs @ w_ih.T + b_ih, h @ w_hh.T + b_hh, h, c)
        outputs.append(h)
    return np.stack(outputs), h, c


def add_recurrent(name, step, **options):
    kind, states = getattr(nn, name.split(":")[0]), 2 if step is lstm_step else 1

    @row(f"nn.{name}")
    def _(d):
        directions, bias, (steps, batch) = d.choice(2, 1), d.choice(True, False), d.shape(2, 2, max_side=3)
        layer = kind(3, 2, bias=bias, bidirectional=directions == 2, **options)

        def call(f, x):  # the first state is made from x, so that its gradient is checked too
            first = x[0, :, :2].expand(directions, -1, -1), x[0, :, 1:].expand(directions, -1, -1)
            out, last = f(x, first if states == 2 else first[0])
            return out, *(last if states == 2 else [last])

        def reference(x, *weights):
            first, count = (x[0, :, :2], x[0, :, 1:]), len(weights) // directions
            ways = [
                swept(step, x[::way], *first, *weights[i * count :][:count])
                for i, way in enumerate((1, -1)[:directions])
            ]
            out = np.concatenate([found[0][::way] for found, way in zip(ways, (1, -1), strict=False)], -1)
            return out, *[np.stack([found[1 + i] for found in ways]) for i in range(states)]

        return layer_case(d, layer, call, reference, d.floats((steps, batch, 3)))


add_recurrent("RNN", lambda a, b, h, c: (np.tanh(a + b), c))
add_recurrent("RNN: relu", lambda a, b, h, c: (np.maximum(a + b, 0), c), nonlinearity="relu")
add_recurrent("LSTM", lstm_step)
add_recurrent("GRU", gru_step)
