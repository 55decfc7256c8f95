"""Attention: each query takes a mean of the values, weighted by how well it matches their keys."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..engine.dispatch import promote_and_apply
from ..engine.dtypes import DType, boolean
from ..engine.errors import DTypeError, ShapeError
from ..engine.op import Op, Value, named
from ..engine.primitives import KEEP, SUM
from ..engine.tensor import Tensor
from ..ops.arguments import Device
from ..ops.create import zeros
from ..ops.index import pad, positions
from ..ops.precision import in_float32
from ..ops.products import MATMUL, linear
from ..ops.reduce import SOFTMAX
from ..ops.shape import broadcast_shapes, cat
from . import init
from .dropout import check_options, dropout, is_dropping
from .linear import Linear
from .module import Module
from .parameter import blank


def _weights(query: Value, key: Value, *penalty: Value, scale: float) -> Value:
    """How much each query takes from each key. A query that may see no key takes nothing."""
    scores = MATMUL(query * scale, key.mT)
    return named("weights", SOFTMAX(scores + penalty[0] if penalty else scores, dims=(-1,)))


def _used_rows(x: Value, used: Value) -> Value:
    """x with zeros for the queries whose results were left out later, so that a NaN there goes no further."""
    return x if used is None else KEEP(x, SUM(used, dims=(-1,), keepdim=True))


def _weights_rule(
    g: Value, weights: Value, query: Value, key: Value, *penalty: Value, scale: float, used: Value = None
) -> list[Value]:
    to_scores = _used_rows(named("δ", weights * (g - SUM(g * weights, dims=(-1,), keepdim=True))), used)
    to_query = _used_rows(MATMUL(to_scores, key) * scale, used)
    return [to_query, MATMUL(to_scores.mT, _used_rows(query * scale, used)), *[to_scores for _ in penalty]]


def _attention(query: Value, key: Value, value: Value, *penalty: Value, scale: float) -> tuple[Value, Value]:
    weights = _weights(query, key, *penalty, scale=scale)
    return MATMUL(weights, value), weights


def _attention_rule(
    g: Value,
    out: Value,
    query: Value,
    key: Value,
    value: Value,
    *penalty: Value,
    scale: float,
    kept: Value = None,
    used: Value = None,
) -> list[Value]:
    weights = _weights(query, key, *penalty, scale=scale) if kept is None else kept
    to_weights = named("ĝ", MATMUL(g, value.mT))
    to_query, to_key, *to_penalty = _weights_rule(to_weights, weights, query, key, *penalty, scale=scale, used=used)
    return [to_query, to_key, MATMUL(_used_rows(weights, used).mT, g), *to_penalty]


# softmax(query @ key.mT * scale + penalty) @ value. The penalty is optional.
ATTENTION = Op(
    "attention",
    lambda *inputs, scale: _attention(*inputs, scale=scale)[0],
    joint_rule=_attention_rule,
    keeping=_attention,
    takes_used=True,
    floating=True,
    composed=True,
    hint="the leading (batch and head) dimensions must broadcast",
)
# Its first half, for when the weights are wanted, or dropout multiplies them by its mask.
ATTENTION_WEIGHTS = Op(
    "attention_weights",
    _weights,
    joint_rule=_weights_rule,
    takes_used=True,
    floating=True,
    composed=True,
    hint=ATTENTION.hint,
)


def _penalty(mask: Tensor, dtype: DType) -> Tensor:
    """What to add to the scores: -inf where a bool mask is true, or a float mask as it is."""
    if mask.dtype == boolean:
        return zeros((), dtype=dtype).masked_fill(mask, -math.inf)
    if mask.dtype.kind != "f":
        raise DTypeError(f"an attention mask is bool, or floats to add to the scores, not {mask.dtype}; use .bool()")
    return mask.to(dtype)


def causal_mask(queries: int, keys: int, dtype: DType) -> Tensor:
    return _penalty(positions(keys) > positions(queries, 1), dtype)


@in_float32
def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    penalties: Sequence[Tensor],
    p: float,
    scale: float | Tensor | None = None,
    need_weights: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """The mixed values, and on request the weights."""
    if isinstance(scale, Tensor):  # it may be learned
        query, scale = query * scale, 1.0
    options = {"scale": max(query.shape[-1], 1) ** -0.5 if scale is None else float(scale)}
    scores = (*broadcast_shapes(query.shape[:-2], key.shape[:-2]), query.shape[-2], key.shape[-2])
    penalty = [sum(penalties[1:], penalties[0])] if penalties else []
    if penalty and broadcast_shapes(penalty[0].shape, scores) != scores:
        raise ShapeError(f"attention: a mask of shape {penalty[0].shape} does not fit scores of shape {scores}")
    if not key.shape[-2]:  # softmax has no largest score to start from
        weights = query @ key.mT
    elif p or need_weights:
        weights = dropout(promote_and_apply(ATTENTION_WEIGHTS, (query, key, *penalty), options), p, training=True)
    else:
        return promote_and_apply(ATTENTION, (query, key, value, *penalty), options), None
    return weights @ value, weights if need_weights else None


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | Tensor | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT / sqrt(width)) @ value`, for shapes (..., positions, width).

    A bool mask is true where a query may look; a float mask is added to the scores. `dropout_p` applies in
    any mode. With `enable_gqa`, each head of keys and values (dim -3) serves several heads of queries.
    """
    shapes = f"query {query.shape}, key {key.shape} and value {value.shape}"
    if min(query.ndim, key.ndim, value.ndim) < 2 + enable_gqa:
        raise ShapeError(f"attention takes shapes (..., {'heads, ' * enable_gqa}positions, width), not {shapes}")
    if query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise ShapeError(f"attention: keys must be as wide as queries, and as many as values, unlike {shapes}")
    if enable_gqa:
        if query.shape[-3] % key.shape[-3] or query.shape[-3] % value.shape[-3]:
            raise ShapeError(f"attention: the heads of keys and values must divide those of queries, unlike {shapes}")
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    penalties = [causal_mask(query.shape[-2], key.shape[-2], query.dtype)] if is_causal else []
    if attn_mask is not None:
        penalties.append(_penalty(~attn_mask if attn_mask.dtype == boolean else attn_mask, query.dtype))
    return _attend(query, key, value, penalties, dropout_p, scale)[0]


class MultiheadAttention(Module):
    """Several attentions side by side, each on its own projection of the inputs.

    Inputs are (positions, batch, features), or with `batch_first` (batch, positions, features).
    Here, as in PyTorch, a bool mask is true where a query may *not* look.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
            raise ValueError(f"embed_dim={embed_dim} must be a positive multiple of num_heads={num_heads}")
        check_options(dropout)
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.batch_first, self.add_zero_attn = dropout, batch_first, add_zero_attn

        def weight(wanted: bool, *shape: int) -> Any:
            return blank(*shape, device=device, dtype=dtype) if wanted else None

        joined = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = weight(joined, 3 * embed_dim, embed_dim)
        self.q_proj_weight = weight(not joined, embed_dim, embed_dim)
        self.k_proj_weight = weight(not joined, embed_dim, self.kdim)
        self.v_proj_weight = weight(not joined, embed_dim, self.vdim)
        self.in_proj_bias = weight(bias, 3 * embed_dim)
        self.bias_k, self.bias_v = weight(add_bias_kv, 1, 1, embed_dim), weight(add_bias_kv, 1, 1, embed_dim)
        self.out_proj = Linear(embed_dim, embed_dim, bias, dtype=dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for name, parameter in self.named_parameters():
            if name.endswith("_weight"):
                init.xavier_uniform_(parameter)
            elif name.endswith("bias"):
                init.zeros_(parameter)
            elif name.startswith("bias_"):
                init.xavier_normal_(parameter)

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> Sequence[Tensor]:
        weight, bias = self.in_proj_weight, self.in_proj_bias
        if weight is not None and query is key is value:
            return linear(query, weight, bias).chunk(3, -1)
        weights = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight) if weight is None else weight.chunk(3)
        return list(map(linear, (query, key, value), weights, [None] * 3 if bias is None else bias.chunk(3)))

    def _heads(self, x: Tensor) -> Tensor:
        """To (batch, heads, positions, head_dim), or the same without a batch."""
        x = x.unflatten(-1, (self.num_heads, self.head_dim))
        return x.transpose(-3, -2) if self.batch_first else x.movedim(0, -2)

    def _penalties(self, q: Tensor, k: Tensor, mask: Tensor | None, padding: Tensor | None) -> list[Tensor]:
        (*batch, heads, queries, _), keys, penalties = q.shape, k.shape[-2], []
        if mask is not None:
            allowed = [(queries, keys), (math.prod(batch) * heads, queries, keys)]
            if mask.shape not in allowed:
                raise ShapeError(f"attn_mask must have shape {allowed[0]} or {allowed[1]}, not {mask.shape}")
            penalties.append(_penalty(mask if mask.ndim == 2 else mask.reshape(*q.shape[:-1], keys), q.dtype))
        if padding is not None:
            if padding.shape != (*batch, keys):
                raise ShapeError(f"key_padding_mask must have shape {(*batch, keys)}, not {padding.shape}")
            penalties.append(_penalty(padding.reshape(*batch, 1, 1, keys), q.dtype))
        return penalties

    def _with_extra(self, x: Tensor, learned: Tensor | None) -> Tensor:
        """Keys or values, followed by the learned one and the zero one that every query may see."""
        if learned is not None:
            x = cat([x, learned.reshape(self.num_heads, 1, -1).expand(*x.shape[:-2], 1, -1)], -2)
        return pad(x, (0, 0, 0, 1)) if self.add_zero_attn else x

    def _check(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        batch, widths = slice(0, -2) if self.batch_first else slice(1, -1), (self.embed_dim, self.kdim, self.vdim)
        fits = query.ndim in (2, 3) and query.ndim == key.ndim and key.shape[:-1] == value.shape[:-1]
        if (
            not fits
            or query.shape[batch] != key.shape[batch]
            or tuple([x.shape[-1] for x in (query, key, value)]) != widths
        ):
            layout = "batch, positions" if self.batch_first else "positions, batch"
            raise ShapeError(
                f"MultiheadAttention with batch_first={self.batch_first} takes ({layout}, features), with {widths} "
                f"features and as many keys as values, not query {query.shape}, key {key.shape}, value {value.shape}"
            )

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | Any]:
        self._check(query, key, value)
        q, k, v = map(self._heads, self._project(query, key, value))
        penalties = self._penalties(q, k, attn_mask, key_padding_mask)
        if is_causal:
            penalties.append(causal_mask(q.shape[-2], k.shape[-2], q.dtype))
        if extra := (self.bias_k is not None) + self.add_zero_attn:
            k, v = self._with_extra(k, self.bias_k), self._with_extra(v, self.bias_v)
            penalties = [pad(penalty, (0, extra)) for penalty in penalties]
        p = self.dropout if is_dropping(self.training) else 0.0
        mixed, weights = _attend(q, k, v, penalties, p, need_weights=need_weights)
        output = self.out_proj((mixed.transpose(-3, -2) if self.batch_first else mixed.movedim(-2, 0)).flatten(-2))
        return output, weights.mean(-3) if weights is not None and average_attn_weights else weights
