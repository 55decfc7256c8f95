"""What an op can declare beyond its maths. Every field has a default that is right for a plain op.

The rest of the library decides by these fields, and never by an op's name, its formula or the names of its options.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .op import Op


@dataclass(eq=False, slots=True, repr=False, kw_only=True)
class Contract:
    # Dtypes.

    # Which inputs are promoted to one dtype, and whether that dtype must be a float.
    promotes: tuple[int, int | None] = (0, None)
    floating: bool = False
    # True for an operator, which works in a wider dtype when an operand may not fit: `pixels < 256`.
    widens: bool = False

    # The backward pass.

    # In place of `rules`, for any number of inputs: one rule that returns all their gradients.
    joint_rule: Callable[..., Sequence[Any]] | None = None
    # False if the rules read only shapes. Such an op can be differentiated twice without `retain_graph`.
    reads_values: bool = True
    # True if the op can leave elements of an input out of its result (see unused.py).
    selects: bool = False
    # True if the rules only move, pick and add the gradient, though the op is not linear: max pooling.
    routes: bool = False
    # For an op that is no selection, but ignores part of its first input: `counts(*inputs, **options)` is true, after
    # broadcasting, for the elements that it does not ignore.
    counts: Callable[..., Any] | None = None
    # True if the joint rule takes `used=`, which is false for the elements of the result that were left out later.
    takes_used: bool = False
    # True if, in a plain `backward()`, the joint rule takes `walk=(totals, node)` and may deal with other nodes too.
    takes_walk: bool = False
    # The forward, but returning `(result, kept)`. On arrays, the joint rule gets `kept=` and need not compute it again.
    keeping: Callable[..., tuple[Any, Any]] | None = None
    # True for a user's `Function`: its rule is Python that takes only Tensors, and its first input is its result.
    opaque: bool = False

    # Views and writes.

    # True if the result is a window on the first input (see views.py).
    is_view: bool = False
    # For an op that changes part of its first input: the forward, done in place on that input.
    update: Callable[..., None] | None = None
    # For an op that reads part of its first input: the op that adds a gradient back into that part.
    adds_back: Op | None = None

    # `vmap`, the compiler and the export.

    # True if the forward, like a rule, uses only other ops. The compiler and the export can then work on those.
    composed: bool = False
    # The forward for one element, as Python source for the compiler's kernels.
    scalar: str | None = None
    # True if the result is the first input, and the op is there to raise an error when the others say so.
    checks: bool = False
    # True if the result's shape depends on the inputs' values.
    dynamic_shape: bool = False
    # `batch(op, size, *inputs, **options)` runs the op on inputs that all have one more, leading, dimension.
    # Most ops need none, because they count dimensions from the end.
    batch: Callable[..., Any] | None = None
    # For a layer: how many of its first inputs hold samples. If the weights are shared, it takes a whole batch.
    samples: int = 0

    # Words for people. Nothing is computed from them.

    # How to write the op in a formula; by default `name(a, b)`.
    formula: str | None = None
    # What to suggest when the forward fails.
    hint: str = ""

    # Derived, so that the engine asks one question where it would ask several.

    touches_part: bool = field(init=False)
    leaves_out: bool = field(init=False)

    def __post_init__(self) -> None:
        self.touches_part = bool(self.is_view or self.update or self.adds_back)
        self.leaves_out = bool(self.selects or self.counts)
