"""Batches of sequences that differ in length."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ...engine.errors import ShapeError
from ...engine.tensor import Tensor
from ...ops.create import as_tensor
from ...ops.index import positions
from ...ops.shape import cat, stack


class PackedSequence(NamedTuple):
    """Sequences without padding, longest first: the rows of step 0, then those of step 1, and so on."""

    data: Tensor
    batch_sizes: Tensor  # how many sequences reach each step
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(self, *targets: Any, **options: Any) -> PackedSequence:
        """The same sequences with `data.to(...)`."""
        return self._replace(data=self.data.to(*targets, **options))


def pad_sequence(
    sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Pad tensors of shape (length, ...) to the longest, and stack them as (length, batch, ...)."""
    sequences = list(sequences)
    if padding_side not in ("left", "right"):
        raise ValueError(f"pad_sequence: padding_side must be 'left' or 'right', not {padding_side!r}")
    rests = {sequence.shape[1:] for sequence in sequences}
    if len(rests) != 1:
        raise ShapeError(f"pad_sequence needs tensors that differ only in dim 0, but the rest are {sorted(rests)}")
    longest, order = max(map(len, sequences)), 1 if padding_side == "right" else -1
    filled = [cat([x, x.new_full((longest - len(x), *x.shape[1:]), padding_value)][::order]) for x in sequences]
    return stack(filled, 0 if batch_first else 1)


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Leave out the padding, so that a recurrent layer stops at each sequence's own end."""
    steps, counts = input.transpose(0, 1) if batch_first else input, as_tensor(lengths).long()
    if counts.shape != steps.shape[1:2] or not len(counts) or counts.min() < 1 or counts.max() > len(steps):
        raise ShapeError(
            f"pack_padded_sequence: shape {input.shape} with batch_first={batch_first} needs one length from 1 to "
            f"{len(steps)} for each sequence, not {counts.tolist()}"
        )
    order = None
    if not enforce_sorted:
        counts, order = counts.sort(descending=True, stable=True)
        steps = steps[:, order]
    elif (counts[1:] > counts[:-1]).any():
        raise ShapeError("pack_padded_sequence: the lengths must be in falling order, or pass enforce_sorted=False")
    present = positions(longest := int(counts[0]), 1) < counts
    return PackedSequence(steps[:longest][present], present.sum(1), order, None if order is None else order.argsort())


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack a list of tensors of shape (length, ...)."""
    return pack_padded_sequence(pad_sequence(sequences), list(map(len, sequences)), enforce_sorted=enforce_sorted)


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """The inverse of `pack_padded_sequence`: the padded batch in its first order, and the lengths."""
    data, sizes, _, order = sequence
    if total_length is not None and total_length < len(sizes):
        raise ShapeError(f"pad_packed_sequence: total_length={total_length} is less than the {len(sizes)} steps")
    present = positions(batch := int(sizes[0])) < sizes.unsqueeze(1)
    steps = data.new_full((total_length or len(sizes), batch, *data.shape[1:]), padding_value)
    steps[present.nonzero(as_tuple=True)] = data
    lengths = present.sum(0)
    if order is not None:
        steps, lengths = steps[:, order], lengths[order]
    return steps.transpose(0, 1) if batch_first else steps, lengths
