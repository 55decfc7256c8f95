"""Rows for products and linear algebra."""

import numpy as np

import tinygrad_lite as tl
from table import Case, row
from tinygrad_lite.ops.products import linear


def sides(d, count):
    return d.shape(count, count, max_side=3)


@row("matmul")
def _(d):
    batch, (n, k, m) = d.shape(0, 2, max_side=3), d.shape(3, 3, min_side=0, max_side=3)
    left, right = d.choice((*d.broadcastable(batch), n, k), (k,)), d.choice((*d.broadcastable(batch), k, m), (k,))
    return Case(lambda a, b: tl.matmul(a, b), np.matmul, d.floats(left), d.floats(right))


@row("mm", "mv", "bmm", "dot", "outer", "trace")
def _(d):
    batch, n, k, m = sides(d, 4)
    return Case(
        lambda a, b: (
            *(tl.bmm(a, b), tl.mm(a[0], b[0]), tl.mv(a[0], b[0, :, 0])),
            *(tl.dot(a[0, 0], b[0, :, 0]), tl.outer(a[0, 0], b[0, 0]), tl.trace(a[0])),
        ),
        lambda a, b: (
            *(a @ b, a[0] @ b[0], a[0] @ b[0, :, 0]),
            *(a[0, 0] @ b[0, :, 0], np.outer(a[0, 0], b[0, 0]), np.trace(a[0])),
        ),
        *(d.floats((batch, n, k)), d.floats((batch, k, m))),
    )


@row("addmm", "tensordot")
def _(d):
    n, k, m = sides(d, 3)
    return Case(
        lambda c, a, b: (tl.addmm(c, a, b, beta=2, alpha=3), tl.tensordot(a, b, 1), tl.tensordot(a, a, ([0], [0]))),
        lambda c, a, b: (2 * c + 3 * a @ b, a @ b, a.T @ a),
        *(d.floats(d.broadcastable((n, m))), d.floats((n, k)), d.floats((k, m))),
    )


@row("cdist")
def _(d):
    (n, k, m), p = sides(d, 3), d.choice(2, 1)
    return Case(
        lambda a, b: tl.cdist(a, b, p),
        lambda a, b: np.array([[np.linalg.norm(u - v, p) for v in b] for u in a]),
        *(d.floats((n, k)), d.floats((m, k))),
    )


@row("the linear primitive")
def _(d):
    n, m = sides(d, 2)
    return Case(
        lambda x, w, b: (linear(x, w, b), linear(x, w)),
        lambda x, w, b: (x @ w.T + b, x @ w.T),
        *(d.floats((*d.shape(0, 2), n)), d.floats((m, n)), d.floats((m,))),
    )


@row("einsum")
def _(d):
    size = dict(zip("bijk", sides(d, 4), strict=True))
    equation = d.choice(
        *("bij,bjk->bik", "ij,jk", "ii", "iij->ji", "i,j->ij", "ij,ij->", "...ij,...j->...i", "ij,jk,kb->bi"),
        *("bi,ijk,bj->bk", "ij->j", ",i->i"),
    )
    operands = [d.floats([size[c] for c in text.replace("...", "b")]) for text in equation.split("->")[0].split(",")]
    return Case(lambda *xs: tl.einsum(equation, *xs), lambda *xs: np.einsum(equation, *xs), *operands)


def invertible(d):
    n = d.choice(2, 1, 3)
    return d.floats((*d.shape(0, 2, max_side=2), n, n), -1, 1) + np.diag(d.rng.choice([-4, 4], n))


@row("linalg.solve")
def _(d):
    a = invertible(d)
    n = a.shape[-1]
    b = d.floats(d.choice((*a.shape[:-2], n, 5), (n,), (n, 5)))
    return Case(lambda a, b: tl.linalg.solve(a, b), np.linalg.solve, a, b)


@row("linalg.inv")
def _(d):
    return Case(lambda a: tl.linalg.inv(a), np.linalg.inv, invertible(d))


@row("linalg.det")
def _(d):
    return Case(lambda a: tl.linalg.det(a), np.linalg.det, invertible(d))


@row("linalg.slogdet", "logdet")
def _(d):
    return Case(
        lambda a: (*tl.linalg.slogdet(a), tl.logdet(a @ a)),
        lambda a: (*np.linalg.slogdet(a), np.log(np.linalg.det(a @ a))),
        invertible(d),
        extremes=False,
    )


@row("linalg.cholesky")
def _(d):
    upper = d.flag()
    return Case(
        lambda a: tl.linalg.cholesky(a @ a.mT, upper=upper),
        lambda a: np.linalg.cholesky(a @ a.mT, upper=upper),
        invertible(d),
        extremes=False,
    )


def matrix_norms(name, *orders):
    @row(name, "linalg.matrix_norm")
    def _(d):
        x, which, keep = d.floats(d.shape(2, 3, max_side=3)), d.choice(*orders), d.flag()
        return Case(
            lambda x: (tl.linalg.norm(x, which, (0, -1), keep), tl.linalg.matrix_norm(x, which), tl.linalg.norm(x)),
            lambda x: (np.linalg.norm(x, which, (0, -1), keep), np.linalg.norm(x, which, (-2, -1)), np.linalg.norm(x)),
            x,
        )


matrix_norms("linalg.norm", "fro", 1, -1, np.inf, -np.inf)
matrix_norms("linalg.norm: singular values", "nuc", 2, -2)


def spread_out(d):
    """Matrices of any shape whose singular values are far from 0 and from each other."""
    *batch, rows, columns = *d.shape(0, 1, max_side=2), *d.shape(2, 2, max_side=3)
    u, s, vt = np.linalg.svd(d.floats((*batch, rows, columns)), full_matrices=False)
    return (u * np.arange(s.shape[-1], 0, -1)) @ vt


@row("linalg.qr")
def _(d):
    a, mode = spread_out(d), d.choice("reduced", "complete")
    free = mode == "complete" and a.shape[-2] > a.shape[-1]  # the last columns of Q have no gradient
    return Case(lambda a: tl.linalg.qr(a, mode), lambda a: np.linalg.qr(a, mode), a, order=0 if free else 2)


@row("linalg.eigh", "linalg.eigvalsh")
def _(d):
    half = d.choice("L", "U")

    def reference(a):
        values, vectors = np.linalg.eigh(a @ a.mT)
        return values, vectors**2, values

    def function(a):
        values, vectors = tl.linalg.eigh(a @ a.mT, half)
        return values, vectors**2, tl.linalg.eigvalsh(a @ a.mT, half)

    a = spread_out(d)
    return Case(function, reference, a if a.shape[-2] <= a.shape[-1] else a.mT, extremes=False)


@row("linalg.svd", "linalg.svdvals")
def _(d):
    def parts(linalg, a):
        u, s, vt = linalg.svd(a, full_matrices=False)
        return u**2, s, vt**2, u @ vt, linalg.svdvals(a)

    return Case(lambda a: parts(tl.linalg, a), lambda a: parts(np.linalg, a), spread_out(d))


@row("linalg.svd: full")
def _(d):
    def function(a):
        u, _, vt = tl.linalg.svd(a)
        return u @ u.mT, vt.mT @ vt

    def reference(a):
        return [np.broadcast_to(np.eye(n), (*a.shape[:-2], n, n)) for n in a.shape[-2:]]

    return Case(function, reference, spread_out(d), order=0)


@row("linalg.solve_triangular")
def _(d):
    a, upper, unit = invertible(d), d.flag(), d.flag()

    def reference(a, b):
        half = np.triu(a, unit) if upper else np.tril(a, -unit)
        return np.linalg.solve(half + unit * np.eye(a.shape[-1]), b)

    return Case(
        lambda a, b: tl.linalg.solve_triangular(a, b, upper=upper, unitriangular=unit),
        reference,
        *(a, d.floats((a.shape[-1], 2))),
    )


@row("linalg.pinv: equal singular values", "pinverse")
def _(d):
    u, _, vt = np.linalg.svd(spread_out(d), full_matrices=False)
    return Case(lambda a: tl.linalg.pinv(a), np.linalg.pinv, u @ vt)
