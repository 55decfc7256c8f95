"""`einsum`, as a sequence of diagonals, sums and matrix products."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence

from ..engine.dispatch import apply
from ..engine.errors import ShapeError
from ..engine.primitives import SUM
from ..engine.promotion import as_operand, result_dtype
from ..engine.tensor import Tensor
from .precision import in_float32
from .products import matmul
from .reduce import accumulator
from .shape import PERMUTE, diagonal, expand, permute, reshape

Term = tuple[Tensor, list[str]]  # an operand of einsum, and a label for each of its dimensions


def einsum(equation: str, *operands: Tensor | Sequence[Tensor]) -> Tensor:
    """Products and sums in Einstein's notation, such as `einsum("bij,bjk->bik", a, b)`."""
    return _einsum(equation, *(operands[0] if len(operands) == 1 and isinstance(operands[0], Sequence) else operands))


@in_float32
def _einsum(equation: str, *given: Tensor) -> Tensor:
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    if inputs.count(",") + 1 != len(given):
        raise ShapeError(f"einsum: {equation!r} has {inputs.count(',') + 1} operands, but got {len(given)}")
    dtype = result_dtype("einsum", given)
    tensors = [as_operand(tensor, dtype) for tensor in given]
    labels = [_labels(text, tensor.ndim) for text, tensor in zip(inputs.split(","), tensors, strict=True)]
    counts = Counter(label for each in labels for label in each)
    dots = sum(not label.isalpha() for label in counts)
    if not arrow:
        output = "..." + "".join(sorted(label for label in counts if counts[label] == 1 and label.isalpha()))
    wanted = _labels(output, len(output.replace("...", "")) + dots * ("..." in output))
    if len(set(wanted)) < len(wanted) or not set(wanted) <= set(counts):
        raise ShapeError(f"einsum: each label in the result of {equation!r} must be in an operand, and used once")
    terms = [_without_repeats(term) for term in zip(tensors, labels, strict=True)]
    while len(terms) > 1:
        terms = _contract_cheapest_pair(terms, wanted)
    tensor, found = _summed(terms[0], set(wanted))
    order = tuple(map(found.index, wanted))
    # As in PyTorch, an equation that only rearranges one operand gives a view: `einsum("ii->i", x).zero_()`.
    return permute(tensor, order) if len(given) == 1 else apply(PERMUTE, tensor, order=order)


def _labels(text: str, ndim: int) -> list[str]:
    """One label for each dimension. Those that `...` stands for are numbered from the right."""
    before, dots, after = text.partition("...")
    spare = ndim - len(before + after)
    if spare < 0 or (spare and not dots) or not all(letter.isalpha() for letter in before + after):
        raise ShapeError(f"einsum: {text!r} must have one letter for each of {ndim} dimensions")
    return [*before, *map(str, range(spare, 0, -1)), *after]


def _without_repeats(term: Term) -> Term:
    """A label that stands twice in one operand means its diagonal."""
    tensor, labels = term
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first = labels.index(repeated[0])
        second = labels.index(repeated[0], first + 1)
        if tensor.shape[first] != tensor.shape[second]:
            raise ShapeError(f"einsum: label {repeated[0]!r} has two sizes in shape {tensor.shape}")
        tensor = diagonal(tensor, 0, first, second)
        labels = [*[label for axis, label in enumerate(labels) if axis not in (first, second)], repeated[0]]
    return tensor, labels


def _summed(term: Term, needed: set[str]) -> Term:
    tensor, labels = term
    dims = tuple([dim for dim, label in enumerate(labels, -len(labels)) if label not in needed])
    kept = [label for label in labels if label in needed]
    return (apply(SUM, accumulator(tensor, None), dims=dims, keepdim=False) if dims else tensor), kept


def _contract_cheapest_pair(terms: list[Term], wanted: list[str]) -> list[Term]:
    """Replace two terms with their product, choosing the pair whose product is smallest."""
    sizes: dict[str, int] = {}
    for tensor, labels in terms:
        for label, size in zip(labels, tensor.shape, strict=True):
            if size != 1 != sizes.get(label, 1) != size:
                raise ShapeError(f"einsum: label {label!r} has sizes {sizes[label]} and {size}")
            sizes[label] = sizes.get(label, 1) if size == 1 else size
    options = []
    for i, j in itertools.combinations(range(len(terms)), 2):
        rest = terms[:i] + terms[i + 1 : j] + terms[j + 1 :]
        needed = {*wanted, *[label for _, labels in rest for label in labels]}
        cost = math.prod(sizes[label] for label in needed & {*terms[i][1], *terms[j][1]})
        options.append((cost, terms[i], terms[j], rest, needed))
    _, left, right, rest, needed = min(options, key=lambda option: option[0])
    left, right = _summed(left, needed | {*right[1]}), _summed(right, needed | {*left[1]})
    return [_product(left, right, needed, sizes), *rest]


def _product(left: Term, right: Term, needed: set[str], sizes: dict[str, int]) -> Term:
    """One batched matrix product: (batch, rows, inner) @ (batch, inner, columns)."""
    batch = [label for label in left[1] if label in right[1] and label in needed]
    inner = [label for label in left[1] if label in right[1] and label not in needed]
    rows = [label for label in left[1] if label not in right[1]]
    columns = [label for label in right[1] if label not in left[1]]
    sizes = sizes | {
        label: size
        for tensor, own in (left, right)
        for label, size in zip(own, tensor.shape, strict=True)
        if label in rows + columns
    }

    def grouped(term: Term, *groups: list[str]) -> Tensor:
        order = [label for group in groups for label in group]
        full = expand(permute(term[0], list(map(term[1].index, order))), [sizes[label] for label in order])
        return reshape(full, [math.prod(sizes[label] for label in group) for group in groups])

    product = matmul(grouped(left, batch, rows, inner), grouped(right, batch, inner, columns))
    labels = batch + rows + columns
    return reshape(product, [sizes[label] for label in labels]), labels
