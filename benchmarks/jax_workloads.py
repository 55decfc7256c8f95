"""The workloads of `workloads.py` in JAX: one jitted function each, with its state donated, and channels last."""

import jax
import jax.numpy as jnp
import numpy as np

rng = np.random.default_rng(0)


def normal(*shape, scale=1.0):
    return jnp.asarray(rng.normal(size=shape) * scale, jnp.float32)


def labels(classes, *shape):
    return jnp.asarray(rng.integers(classes, size=shape), jnp.int32)


def dense(inputs, outputs):
    return normal(inputs, outputs, scale=(3 * inputs) ** -0.5), jnp.zeros(outputs)


def stack_of(sizes):
    return [dense(*pair) for pair in zip(sizes, sizes[1:], strict=False)]


def linear(layer, x):
    return x @ layer[0] + layer[1]


def dropout(x, p, key, number):
    return jnp.where(jax.random.bernoulli(jax.random.fold_in(key, number), 1 - p, x.shape), x / (1 - p), 0) if p else x


def forward(params, x, activation, p=0.0, key=None):
    for number, layer in enumerate(params[:-1]):
        x = dropout(activation(linear(layer, x)), p, key, number)
    return linear(params[-1], x)


def cross_entropy(logits, y):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[..., None], -1).mean()


def training(params, loss_of, optimizer, x, y):
    def update(state, x, y):
        params, moments, count = state
        loss, grads = jax.value_and_grad(loss_of)(params, x, y, jax.random.fold_in(jax.random.key(0), count))
        count += 1
        if optimizer == "sgd":
            return (jax.tree.map(lambda p, g: p - 0.01 * g, params, grads), moments, count), loss
        m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, moments[0], grads)
        v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, moments[1], grads)
        rate, correction = 1e-3 / (1 - 0.9**count), 1 / (1 - 0.999**count)
        params = jax.tree.map(lambda p, m, v: p - rate * m / (jnp.sqrt(v * correction) + 1e-8), params, m, v)
        return (params, (m, v), count), loss

    update = jax.jit(update, donate_argnums=0)
    state = (
        params,
        () if optimizer == "sgd" else tuple(jax.tree.map(jnp.zeros_like, params) for _ in "mv"),
        jnp.int32(0),
    )

    def step(x, y):
        nonlocal state
        state, loss = update(state, x, y)
        return loss

    return step, (x, y)


def mlp(sizes, batch, p, optimizer):
    def loss_of(params, x, y, key):
        return cross_entropy(forward(params, x, jax.nn.relu, p, key), y)

    return training(stack_of(sizes), loss_of, optimizer, normal(batch, sizes[0]), labels(sizes[-1], batch))


def cnn(side, channels, kernel, batch):
    pairs = zip(channels, channels[1:], strict=False)
    filters = [(normal(kernel, kernel, a, b, scale=(3 * a * kernel**2) ** -0.5), jnp.zeros(b)) for a, b in pairs]
    head = dense(channels[-1] * (side >> len(filters)) ** 2, 10)

    def loss_of(params, x, y, key):
        for weight, bias in params[0]:
            x = jax.lax.conv_general_dilated(x, weight, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
            x = jax.nn.relu(x + bias)
            # Several times as fast as reduce_window, whose gradient is slow on the CPU.
            x = x.reshape(batch, x.shape[1] // 2, 2, x.shape[2] // 2, 2, -1).max((2, 4))
        return cross_entropy(linear(params[1], dropout(x.reshape(batch, -1), 0.5, key, 0)), y)

    return training((filters, head), loss_of, "adam", normal(batch, side, side, channels[0]), labels(10, batch))


def gpt(depth, heads, width, context, vocabulary, batch):
    def norm(layer, x):
        return jax.nn.standardize(x, epsilon=1e-5) * layer[0] + layer[1]

    def new_norm():
        return jnp.ones(width), jnp.zeros(width)

    def loss_of(params, x, y, key):
        tokens, places, blocks, last, head = params
        x = dropout(tokens[x] + places, 0.1, key, 0)
        for number, (first, qkv, out, second, up, down) in enumerate(blocks):
            parts = jnp.split(linear(qkv, norm(first, x)), 3, -1)
            q, k, v = (part.reshape(batch, context, heads, -1).swapaxes(1, 2) for part in parts)
            scores = jnp.where(jnp.tri(context, dtype=bool), q @ k.mT * q.shape[-1] ** -0.5, -jnp.inf)
            mixed = dropout(jax.nn.softmax(scores), 0.1, key, 3 * number + 1) @ v
            x += dropout(linear(out, mixed.swapaxes(1, 2).reshape(x.shape)), 0.1, key, 3 * number + 2)
            x += dropout(linear(down, jax.nn.gelu(linear(up, norm(second, x)))), 0.1, key, 3 * number + 3)
        return cross_entropy(linear(head, norm(last, x)), y)

    blocks = [
        (new_norm(), dense(width, 3 * width), dense(width, width), new_norm(), *stack_of((width, 4 * width, width)))
        for _ in range(depth)
    ]
    params = normal(vocabulary, width), normal(context, width), blocks, new_norm(), dense(width, vocabulary)
    return training(params, loss_of, "adam", labels(vocabulary, batch, context), labels(vocabulary, batch, context))


def lstm(steps, inputs, hidden, batch):
    def loss_of(params, x, y, key):
        def cell(state, from_input):
            i, f, g, o = jnp.split(from_input + linear(params[1], state[0]), 4, -1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

        (h, _), _ = jax.lax.scan(cell, (jnp.zeros((batch, hidden)),) * 2, linear(params[0], x))
        return cross_entropy(linear(params[2], h), y)

    params = dense(inputs, 4 * hidden), dense(hidden, 4 * hidden), dense(hidden, 10)
    return training(params, loss_of, "adam", normal(steps, batch, inputs), labels(10, batch))


def pinn(sizes, batch):
    def loss_of(params, t, f, key):
        slope = jax.grad(lambda t: forward(params, t, jnp.tanh).sum())
        curvature = jax.grad(lambda t: slope(t).sum())(t)
        return ((curvature + forward(params, t, jnp.tanh) - f) ** 2).mean()

    return training(stack_of(sizes), loss_of, "adam", normal(batch, 1), normal(batch, 1))


def per_sample(sizes, batch):
    @jax.jit
    def step(params, x, y):
        one = jax.grad(lambda params, x, y: cross_entropy(forward(params, x, jax.nn.relu), y))
        grads = [g.reshape(batch, -1) for g in jax.tree.leaves(jax.vmap(one, (None, 0, 0))(params, x, y))]
        norms = jnp.sqrt(sum((g * g).sum(1) for g in grads))
        return norms.mean(), [(g / jnp.maximum(norms, 1)[:, None]).mean(0) for g in grads]

    return step, (stack_of(sizes), normal(batch, sizes[0]), labels(sizes[-1], batch))


def inference(sizes):
    params = stack_of(sizes)
    return jax.jit(lambda x: forward(params, x, jnp.tanh)), (normal(1, sizes[0]),)
