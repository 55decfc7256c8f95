"""Solutions to the five notebooks. Each part replaces the cell with the stubs."""

# %% 1
import math

import numpy as np


def in_order(loss):
    """Each value after all those that it came from."""
    order = {}

    def visit(value):
        if value not in order:
            for source, _ in value.inputs:
                visit(source)
            order[value] = None

    visit(loss)
    return list(order)


class Value:
    def __init__(self, data, *inputs):
        self.data, self.grad, self.inputs = data, 0.0, inputs

    def __add__(self, other):
        return Value(self.data + other.data, (self, lambda g: g), (other, lambda g: g))

    def __mul__(self, other):
        return Value(self.data * other.data, (self, lambda g: g * other.data), (other, lambda g: g * self.data))

    def tanh(self):
        t = math.tanh(self.data)
        return Value(t, (self, lambda g: g * (1 - t**2)))

    def backward(self):
        self.grad = 1.0
        for value in reversed(in_order(self)):
            for source, rule in value.inputs:
                source.grad += rule(value.grad)


# %% 2
def sum_to(g, shape):
    g = np.sum(g, axis=tuple(range(np.ndim(g) - len(shape))))
    return np.sum(g, axis=tuple(axis for axis, length in enumerate(shape) if length == 1), keepdims=True)


class Tensor:
    def __init__(self, data, *inputs):
        self.data, self.inputs = np.array(data, dtype=float), inputs
        self.grad = np.zeros_like(self.data)

    def __add__(self, other):
        return Tensor(self.data + other.data, (self, lambda g: g), (other, lambda g: g))

    def __mul__(self, other):
        return Tensor(self.data * other.data, (self, lambda g: g * other.data), (other, lambda g: g * self.data))

    def relu(self):
        return Tensor(np.maximum(self.data, 0), (self, lambda g: g * (self.data > 0)))

    def sum(self):
        return Tensor(self.data.sum(), (self, lambda g: np.full(self.data.shape, g)))

    def backward(self):
        order = {}

        def visit(tensor):
            if tensor not in order:
                for source, _ in tensor.inputs:
                    visit(source)
                order[tensor] = None

        visit(self)
        self.grad = np.ones_like(self.data)
        for tensor in reversed(order):
            for source, rule in tensor.inputs:
                source.grad += sum_to(rule(tensor.grad), source.data.shape)


# %% 3
def matmul(a, b):
    return Tensor(a.data @ b.data, (a, lambda g: g @ b.data.T), (b, lambda g: a.data.T @ g))


def softmax(scores):
    e = np.exp(scores.data - scores.data.max(axis=1, keepdims=True))
    p = e / e.sum(axis=1, keepdims=True)
    return Tensor(p, (scores, lambda g: p * (g - (g * p).sum(axis=1, keepdims=True))))


def cross_entropy(scores, labels):
    p = softmax(scores).data
    wanted = np.eye(p.shape[1])[labels]
    return Tensor(-np.log(p[wanted == 1]).mean(), (scores, lambda g: g * (p - wanted) / len(labels)))


# %% 4
def predict(weights, x):
    W1, b1, W2, b2 = weights
    return matmul((matmul(x, W1) + b1).relu(), W2) + b2


def step(weights, loss, rate):
    loss.backward()
    for weight in weights:
        weight.data -= rate * weight.grad
        weight.grad[...] = 0


# %% 5
def dropout(x, p, training):
    if not training:
        return x
    mask = (np.random.random(x.data.shape) >= p) / (1 - p)
    return x * Tensor(mask)
