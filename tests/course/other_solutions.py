"""Right answers in another style: closures that add to `.grad`, a count of users, float32, and the paper's dropout."""

import numpy as np

rng = np.random.default_rng(1)


class Tensor:
    def __init__(self, data, parents=(), push=None):
        self.data, self.grad, self.parents, self.push = np.asarray(data, np.float32), None, parents, push

    def take(self, g):
        while np.ndim(g) > self.data.ndim:
            g = g.sum(0)
        for axis in range(np.ndim(g)):
            if self.data.shape[axis] == 1:
                g = g.sum(axis, keepdims=True)
        self.grad = g if self.grad is None else self.grad + g

    def __add__(self, other):
        return Tensor(self.data + other.data, (self, other), lambda g: (self.take(g), other.take(g)))

    def __mul__(self, other):
        def push(g):
            self.take(other.data * g)
            other.take(self.data * g)

        return Tensor(self.data * other.data, (self, other), push)

    def tanh(self):
        return Tensor(np.tanh(self.data), (self,), lambda g: self.take(g / np.cosh(self.data) ** 2))

    def relu(self):
        return self * Tensor(self.data > 0)

    def sum(self):
        return Tensor(np.sum(self.data), (self,), lambda g: self.take(np.broadcast_to(g, self.data.shape)))

    def backward(self):
        users, stack = {}, [self]
        while stack:
            for parent in stack.pop().parents:
                users[parent] = users.get(parent, 0) + 1
                stack += [parent] * (users[parent] == 1)
        self.grad, ready = np.float32(1), [self]
        while ready:
            node = ready.pop(0)
            if node.push:
                node.push(node.grad)
            for parent in node.parents:
                users[parent] -= 1
                if users[parent] == 0:
                    ready.append(parent)


Value = Tensor


def matmul(left, right):
    def push(g):
        left.take(np.einsum("ij,kj->ik", g, right.data))
        right.take(np.einsum("ij,ik->kj", g, left.data))

    return Tensor(left.data.dot(right.data), (left, right), push)


def log_p(x):
    shifted = x.data - x.data.max(-1)[:, None]
    return shifted - np.logaddexp.reduce(shifted, -1)[:, None]


def softmax(x):
    rows = np.exp(log_p(x))
    jacobians = np.array([np.diag(row) - np.outer(row, row) for row in rows])
    return Tensor(rows, (x,), lambda g: x.take(np.einsum("ni,nij->nj", g, jacobians)))


def cross_entropy(x, y):
    def push(g):
        slope = np.exp(log_p(x))
        slope[np.arange(y.size), y] -= 1
        x.take(slope * g / y.size)

    return Tensor(-log_p(x)[np.arange(y.size), y].mean(), (x,), push)


def predict(weights, x):
    return weights[3] + matmul((weights[1] + matmul(x, weights[0])).relu(), weights[2])


def step(weights, loss, rate):
    for each in weights:
        each.grad = None
    loss.backward()
    for each in weights:
        each.data = each.data - each.grad * rate


def dropout(x, p, training):
    factor = rng.binomial(1, 1 - p, x.data.shape) if training else 1 - p
    return Tensor(x.data * factor, (x,), lambda g: x.take(g * factor))
