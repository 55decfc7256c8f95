"""A table with one learned row for each token."""

from __future__ import annotations

from typing import Self

from ..engine.dispatch import apply
from ..engine.dtypes import DType
from ..engine.errors import OutOfRangeError, ShapeError
from ..engine.op import Kind, Op
from ..engine.primitives import zeros
from ..engine.state import no_grad
from ..engine.tensor import Tensor
from ..ops.arguments import Device, need_integer
from ..ops.checks import REQUIRE
from ..ops.create import as_tensor
from ..ops.index import ADD_AT, TAKE, positions
from . import init
from .module import Module, settings
from .parameter import Parameter, blank

# Row i of the table gets the sum of the gradients at all the places where token i stands.
EMBEDDING = Op(
    "embedding",
    lambda table, tokens: TAKE(table, tokens),
    (lambda g, out, table, tokens: ADD_AT(zeros(table.shape, like=g), g, tokens),),
    Kind.LINEAR,
    promotes=(0, 1),
    selects=True,
    adds_back=ADD_AT,
    composed=True,
    batch=lambda op, size, table, tokens: TAKE(table, positions(size, tokens.ndim - 1), tokens),
)


def _padding_row(padding_idx: int | None, rows: int, scale_grad_by_freq: bool, sparse: bool) -> int | None:
    if scale_grad_by_freq or sparse:
        raise NotImplementedError("embedding: sparse and scale_grad_by_freq are not supported; leave them out")
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise OutOfRangeError(f"embedding: padding_idx {padding_idx} lies outside the {rows} rows of the table")
    return None if padding_idx is None else padding_idx % rows


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` at the given positions. Row `padding_idx` gets no gradient.

    With `max_norm`, longer rows are first shortened to it, in the table itself.
    """
    need_integer("embedding", input := as_tensor(input))
    if weight.ndim != 2:
        raise ShapeError(f"embedding: the weight must be a matrix, not shape {weight.shape}")
    padding_idx = _padding_row(padding_idx, rows := len(weight), scale_grad_by_freq, sparse)
    message = (
        f"embedding: index {{}} is out of range for a table of {rows} rows; num_embeddings must exceed every index"
    )
    tokens = REQUIRE(input, (input >= 0) & (input < rows), message=message, error=OutOfRangeError).long()
    if max_norm is not None:
        with no_grad():
            used = weight[tokens[None]]
            norms = used.norm(norm_type, -1, keepdim=True)
            weight[tokens[None]] = used * (max_norm / (norms + 1e-7)).masked_fill(norms <= max_norm, 1)
    found = apply(EMBEDDING, weight, tokens)
    return found if padding_idx is None else found.where((tokens != padding_idx).unsqueeze(-1), found.detach())


class Embedding(Module):
    """Turns each integer into a learned vector. The vector of `padding_idx` starts at zero and is not trained."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = shape = num_embeddings, embedding_dim
        self.padding_idx = _padding_row(padding_idx, num_embeddings, scale_grad_by_freq, sparse)
        self.max_norm, self.norm_type = max_norm, norm_type
        if _weight is not None and _weight.shape != shape:
            raise ShapeError(f"Embedding: the weight must have shape {shape}, not {_weight.shape}")
        self.weight = Parameter(blank(*shape, device=device, dtype=dtype) if _weight is None else _weight, not _freeze)
        if _weight is None:
            self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
    ) -> Self:
        """A layer with this table, which by default is not trained further."""
        if embeddings.ndim != 2:
            raise ShapeError(f"from_pretrained takes a matrix, not shape {embeddings.shape}")
        rows, columns = embeddings.shape
        return cls(rows, columns, padding_idx, max_norm, norm_type, _weight=embeddings, _freeze=freeze)

    def reset_parameters(self) -> None:
        """Draw new starting values."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.data[self.padding_idx])

    def forward(self, input: Tensor) -> Tensor:
        return embedding(input, self.weight, self.padding_idx, self.max_norm, self.norm_type)

    def extra_repr(self) -> str:
        usual = {"padding_idx": None, "max_norm": None, "norm_type": 2}
        shown = [settings(self, name) for name, value in usual.items() if getattr(self, name) != value]
        return ", ".join([str(self.num_embeddings), str(self.embedding_dim), *shown])
