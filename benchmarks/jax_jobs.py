"""The jobs of `jobs.py` that one jitted step can do, in JAX with channels last. Each yields after every step.

A step that logs, and generation, are about Python around the model, and have no JAX version.
"""

import itertools
import random

import jax
import jax.numpy as jnp
import numpy as np
from jax_workloads import cross_entropy, dense, forward, labels, linear, normal, rng, stack_of, training

LAYOUT = ("NHWC", "HWIO", "NHWC")


def loop(params, loss_of, batches):
    step, _ = training(params, loss_of, "adam", None, None)
    return (step(x, y).item() for x, y in batches)


def filters(inputs, outputs, size):
    return normal(size, size, inputs, outputs, scale=(3 * inputs * size**2) ** -0.5), jnp.zeros(outputs)


def convolve(x, weight, stride=1):
    padding, groups = [(len(weight) // 2,) * 2] * 2, x.shape[-1] // weight.shape[2]
    return jax.lax.conv_general_dilated(x, weight, (stride,) * 2, padding, None, None, LAYOUT, groups)


def tutorial():
    x, y = rng.normal(size=(5000, 93)).astype(np.float32), rng.integers(7, size=5000, dtype=np.int32)
    rows = (each for _ in itertools.count() for each in np.split(rng.permutation(5000), range(64, 5000, 64)))

    def loss_of(params, x, y, key):
        return cross_entropy(forward(params, x, jax.nn.relu, 0.1, key), y)

    return loop(stack_of((93, 128, 64, 7)), loss_of, ((x[each], y[each]) for each in rows))


def gru_lengths():
    def loss_of(params, x, y, key):
        def cell(h, from_input):
            (r, z, n), (hr, hz, hn) = jnp.split(from_input, 3, -1), jnp.split(linear(params[1], h), 3, -1)
            n = jnp.tanh(n + jax.nn.sigmoid(r + hr) * hn)
            return (n + jax.nn.sigmoid(z + hz) * (h - n),) * 2

        outputs = jax.lax.scan(cell, jnp.zeros((16, 48)), linear(params[0], x).swapaxes(0, 1))[1]
        return cross_entropy(linear(params[2], outputs.mean(0)), y)

    batches = [(normal(16, length, 16), labels(4, 16)) for length in range(5, 45)]
    params = dense(16, 144), dense(48, 144), dense(48, 4)
    return loop(params, loss_of, map(random.Random(0).choice, itertools.repeat(batches)))


def resnet(widths, batch):
    """Its batch norms keep no running statistics, which spares JAX a little."""

    def new(inputs, outputs, size):
        return *filters(inputs, outputs, size), jnp.ones(outputs)

    def normed(layer, x, stride=1):
        return jax.nn.standardize(convolve(x, layer[0], stride), (0, 1, 2), epsilon=1e-5) * layer[2] + layer[1]

    def loss_of(params, x, y, key):
        x = jax.nn.relu(normed(params[0], x))
        for first, second, *short in params[1]:
            body = normed(second, jax.nn.relu(normed(first, x, 1 + len(short))))
            x = jax.nn.relu(body + (normed(short[0], x, 2) if short else x))
        return cross_entropy(linear(params[2], x.mean((1, 2))), y)

    blocks = [[new(a, b, 3), new(b, b, 3), *([new(a, b, 1)] if a < b else [])] for a, b in itertools.pairwise(widths)]
    params = new(3, widths[0], 3), blocks, dense(widths[-1], 10)
    return loop(params, loss_of, itertools.repeat((normal(batch, 32, 32, 3), labels(10, batch))))


def separable():
    def loss_of(params, x, y, key):
        x = convolve(x, params[0][0]) + params[0][1]
        for depthwise, pointwise in params[1]:
            x = jax.nn.relu(linear(pointwise, jax.nn.relu(convolve(x, depthwise[0], 2) + depthwise[1])))
        return cross_entropy(linear(params[2], x.reshape(32, -1)), y)

    blocks = [(filters(1, a, 3), dense(a, b)) for a, b in itertools.pairwise((16, 32, 64, 128))]
    params = filters(3, 16, 3), blocks, dense(2048, 10)
    return loop(params, loss_of, itertools.repeat((normal(32, 32, 32, 3), labels(10, 32))))


def sine():
    def loss_of(params, x, y, key):
        return ((forward(params, x, lambda x: jnp.sin(30 * x)) - y) ** 2).mean()

    return loop(stack_of((2, 64, 64, 64, 1)), loss_of, itertools.repeat((normal(2048, 2), normal(2048, 1))))


def embeddings():
    def loss_of(params, x, y, key):
        return cross_entropy(linear(params[1], params[0][x].reshape(256, -1)), y)

    batch = labels(50_000, 256, 8), labels(10, 256)
    return loop((normal(50_000, 64), dense(512, 10)), loss_of, itertools.repeat(batch))


def autoencoder():
    def loss_of(params, x, y, key):
        for weight, bias in params[:2]:
            x = jax.nn.relu(convolve(x, weight, 2) + bias)
        for (weight, bias), activation in zip(params[2:], (jax.nn.relu, jax.nn.sigmoid), strict=True):
            x = activation(jax.lax.conv_transpose(x, weight, (2, 2), "SAME", dimension_numbers=LAYOUT) + bias)
        return ((x - y) ** 2).mean()

    params = filters(1, 16, 3), filters(16, 32, 3), filters(32, 16, 4), filters(16, 1, 4)
    return loop(params, loss_of, itertools.repeat((jax.nn.sigmoid(normal(64, 28, 28, 1)),) * 2))


def vae():
    def loss_of(params, x, y, key):
        mean, log_variance = jnp.split(forward(params[0], x, jax.nn.relu), 2, 1)
        logits = forward(params[1], mean + jax.random.normal(key, mean.shape) * jnp.exp(log_variance / 2), jax.nn.relu)
        divergence = (mean**2 + jnp.exp(log_variance) - 1 - log_variance).sum() / 2
        return (jax.nn.softplus(logits) - y * logits).sum() + divergence

    params = stack_of((784, 400, 40)), stack_of((20, 400, 784))
    return loop(params, loss_of, itertools.repeat((jax.nn.sigmoid(normal(128, 784)),) * 2))
