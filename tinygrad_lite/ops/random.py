"""Random numbers.

A generator's whole state is one counter, held in a tensor. Each draw adds to it and hashes it into a key,
and the numbers are a pure function of that key. So a draw is an op like any other: a compiled step, which
replays ops, gets the very numbers that an eager one would, and saving the counter resumes a run.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from typing import Any, Self, Unpack

import numpy as np

from ..engine.dispatch import apply
from ..engine.dtypes import DType, float32, float64, int64
from ..engine.errors import DTypeError, ShapeError
from ..engine.graph import Array
from ..engine.op import Kind, Op, Shape, Value
from ..engine.primitives import ADD, DETACH
from ..engine.promotion import as_int, as_operand, import_data
from ..engine.state import WRITING
from ..engine.tensor import Tensor, wrap
from ..engine.writes import store
from .arguments import Device, Ints, check_device, need_float
from .create import Creation, chosen_dtype, finish, like, shape_of
from .precision import in_float32
from .shape import broadcast_shapes, stack

STEP = -0x61C8864680B583EB  # 2⁶⁴ divided by the golden ratio: odd, so the counter visits every value


WIDE_SHIFTS = tuple(map(np.uint64, (30, 27, 31)))
WIDE_FACTORS = tuple(map(np.uint64, (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)))


def scramble(counter: Any) -> Any:
    """SplitMix64's hash of 64 bits: neighbouring counters give unrelated keys."""
    z = np.uint64(counter)
    z = (z ^ (z >> WIDE_SHIFTS[0])) * WIDE_FACTORS[0]
    z = (z ^ (z >> WIDE_SHIFTS[1])) * WIDE_FACTORS[1]
    return np.int64(z ^ (z >> WIDE_SHIFTS[2]))


SHIFTS = tuple(map(np.uint32, (17, 11, 15, 8)))
FACTORS = tuple(map(np.uint32, (0xED5AD4BB, 0xAC4C1B51, 0x31848BAB)))
UNIT = np.float32(2.0**-24)


def uniform_at(key: Any, position: Any) -> Any:
    """The number in [0, 1) at a position of a key's stream: three rounds of shift, xor and multiply.

    It runs on arrays of positions here, and on one position at a time inside kernels. The casts keep it
    in 32 bits there, where sixteen fit in a vector register.
    """
    u32 = np.uint32
    x = u32(position + u32(key & 0xFFFFFFFF))
    x = u32((x ^ (x >> SHIFTS[0])) * FACTORS[0] ^ u32((key >> 32) & 0xFFFFFFFF))
    x = u32((x ^ (x >> SHIFTS[1])) * FACTORS[1])
    x = u32((x ^ (x >> SHIFTS[2])) * FACTORS[2])
    return np.float32(np.int32(x >> SHIFTS[3])) * UNIT


# The inverse of the normal distribution function at 1/2 + c is c P(t) / Q(t), where t⁸ = 1/4 - c². These are a
# least-squares fit, right to 2e-6. They need only arithmetic that every processor rounds alike, and no logarithm.
ABOVE = tuple(map(np.float32, (-2.6426146, 9.268381, -11.508074, 6.16751, 0.507053)))
BELOW = tuple(map(np.float32, (-0.48503873, -0.09559039, 0.6213544, 0.029881278)))
HALF = np.float32(0.5)


def normal_from(uniform: Any) -> Any:
    """The normal number that so large a share of all lie below. Like `uniform_at`, it also runs inside kernels."""
    c = (uniform - HALF) + HALF * UNIT
    t = np.sqrt(np.sqrt(np.sqrt((HALF - c) * (HALF + c))))
    above = (((ABOVE[0] * t + ABOVE[1]) * t + ABOVE[2]) * t + ABOVE[3]) * t + ABOVE[4]
    return c * above / ((((t + BELOW[0]) * t + BELOW[1]) * t + BELOW[2]) * t + BELOW[3])


BLOCK = np.arange(1 << 15, dtype=np.uint32)  # so many at a time, the temporaries stay in the cache


def _stream(name: str, number_at: Callable[[Any, Any], Any], scalar: str) -> Op:
    """One stream for each element of the key, which makes it work under vmap as it is."""

    def forward(key: Array, shape: Shape) -> Array:
        count, keys = math.prod(shape), key[..., None] if key.ndim else int(key)
        if count <= len(BLOCK):
            return number_at(keys, BLOCK[:count]).reshape(key.shape + shape)
        out = np.empty((*key.shape, count), float32)
        for start in range(0, count, len(BLOCK)):
            out[..., start : start + len(BLOCK)] = number_at(keys, BLOCK[: count - start] + np.uint32(start))
        return out.reshape(key.shape + shape)

    return Op(name, forward, kind=Kind.RANDOM, scalar=scalar)


KEY = Op("key", scramble, kind=Kind.ELEMENTWISE, scalar="scramble({0})")
UNIFORM = _stream("uniform", uniform_at, "uniform_at({0}, {position})")
MANY_NORMAL = _stream("normal", lambda *at: normal_from(uniform_at(*at)), "normal_from(uniform_at({0}, {position}))")
STREAMS = (UNIFORM, MANY_NORMAL)
MANY = 2048  # for fewer, NumPy's generator is quicker than forty calls on arrays


def _one_by_one(op: Op, size: int, *batches: Value, **options: Any) -> Value:
    return stack([op(*example, **options) for example in zip(*batches, strict=True)])


def from_numpy_generator(name: str, draw: Callable[..., Array]) -> Op:
    """An op for the distributions that NumPy already samples well, from a generator seeded with the key."""

    def forward(key: Array, *inputs: Array, **options: Any) -> Array:
        return draw(np.random.default_rng(int(key) % 2**64), *inputs, **options)

    return Op(name, forward, kind=Kind.RANDOM, promotes=(0, 1), batch=_one_by_one)


def _multinomial(rng: np.random.Generator, weights: Array, count: int, replacement: bool) -> Array:
    rows = weights.reshape(-1, weights.shape[-1]).astype(float64)
    if not np.isfinite(rows).all() or (rows < 0).any():
        raise ValueError("weights must be finite and not negative")
    if ((rows > 0).sum(-1) < (1 if replacement else count)).any():
        raise ValueError("a row has too few positive weights for that many samples")
    if replacement:
        # NumPy orders complex numbers by the real part first, so one search serves all the rows.
        edges, row = (rows / rows.max(-1, keepdims=True)).cumsum(-1), np.arange(len(rows))[:, None]
        darts = rng.random((len(rows), count))
        drawn = np.searchsorted((row + 1j * (edges / edges[:, -1:])).ravel(), row + 1j * darts, "right")
        drawn -= row * rows.shape[1]
    else:
        # A race: each position waits for a random time, at a rate that is its weight, and the first ones win.
        drawn = np.argsort(np.log(rng.standard_exponential(rows.shape)) - np.log(rows))[:, :count]
    return np.ascontiguousarray(drawn, int64).reshape(*weights.shape[:-1], count)


UNIFORM64 = from_numpy_generator("rand", lambda rng, shape: rng.random(shape))
NORMAL = from_numpy_generator("randn", lambda rng, shape, dtype: rng.standard_normal(shape, dtype))
INTEGERS = from_numpy_generator("randint", lambda rng, low, high, shape: rng.integers(low, high, shape))
PERMUTATION = from_numpy_generator("randperm", lambda rng, n: rng.permutation(n))
MULTINOMIAL = from_numpy_generator("multinomial", _multinomial)


class Generator:
    """A stream of random numbers. Functions use the default one unless they are given another."""

    def __init__(self, device: Device = "cpu") -> None:
        check_device(device)
        self.counter = wrap(np.int64(0))
        self.manual_seed(0)

    def manual_seed(self, seed: int) -> Self:
        """Start the stream of this seed."""
        self._seed = as_int(seed)
        with np.errstate(over="ignore"):
            return self.set_state(import_data(scramble(self._seed % 2**64)))

    def seed(self) -> int:
        """Start from an unpredictable seed, and return it."""
        return self.manual_seed(int.from_bytes(os.urandom(7))).initial_seed()

    def initial_seed(self) -> int:
        """The last seed."""
        return self._seed

    def get_state(self) -> Tensor:
        """Where the stream is now."""
        return apply(DETACH, self.counter)

    def set_state(self, new_state: Tensor) -> Self:
        """Go back to a state from `get_state`."""
        if not isinstance(new_state, Tensor) or (new_state.shape, new_state.dtype) != ((), int64):
            raise DTypeError("a generator's state is the 0-d int64 tensor that get_state() returned")
        store(self.counter, apply(DETACH, new_state)._data, None)
        return self


default_generator = Generator()
default_generator.seed()


def manual_seed(seed: int) -> Generator:
    """Seed the default generator."""
    return default_generator.manual_seed(seed)


def initial_seed() -> int:
    """The default generator's last seed."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The default generator's state."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Put the default generator back to a state from `get_rng_state`."""
    default_generator.set_state(new_state)


def draw(op: Op, generator: Generator | None, *inputs: Tensor, **options: Any) -> Tensor:
    """Run a random op with the generator's next key. A draw that fails does not use the key up."""
    counter = (generator or default_generator).counter
    with WRITING:  # two threads must not get the same key
        advanced = apply(ADD, counter, wrap(np.int64(STEP)))
        result = apply(op, apply(KEY, advanced), *inputs, **options)
        store(counter, advanced._data, None)
    return result


def _float_dtype(name: str, options: Creation) -> DType:
    dtype = chosen_dtype(options)
    if dtype.kind != "f":
        raise DTypeError(f"{name} makes floats, not {dtype}; randint makes integers")
    return dtype


def rand(
    *sizes: Ints,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    **options: Unpack[Creation],
) -> Tensor:
    """Uniform numbers in [0, 1)."""
    dtype = _float_dtype("rand", options)
    values = draw(UNIFORM64 if dtype == float64 else UNIFORM, generator, shape=shape_of(sizes, size))
    if dtype.itemsize == 2:  # rounding to the nearest float16 could give 1
        values = (values * 2048).floor() / 2048
    return finish(as_operand(values, dtype), options)


def held_between(low: float, high: float, dtype: DType) -> tuple[float, float]:
    """The first and the last number of a float dtype from `low` up to but without `high`, or else the nearest."""
    largest = np.finfo(dtype).max
    if not -float(largest) <= low <= high <= float(largest):
        raise DTypeError(f"the range from {low} to {high} does not fit in {dtype}")
    nearest, last = dtype.type(low), dtype.type(high)
    with np.errstate(all="ignore"):
        first = nearest if float(nearest) >= low else np.nextafter(nearest, largest)
        last = last if float(last) < high else np.nextafter(last, -largest)
    return (float(first), float(last)) if first <= last else (float(nearest), float(nearest))


def uniform(shape: Shape, low: float, high: float, dtype: DType, generator: Generator | None) -> Tensor:
    """Uniform numbers from `low` up to but without `high`."""
    first, last = held_between(float(low), float(high), _float_dtype("uniform_", {"dtype": dtype}))
    shares = rand(shape, generator=generator, dtype=float64 if dtype == float64 else float32)
    values = as_operand((shares * (high / 2 - low / 2) + low / 2) * 2, dtype)  # in halves, the width cannot overflow
    # What rounds up to the open end goes to the other end, which rounding gave only half a share.
    return values.where((values >= first) & (values <= last), first)


def _need_whole_numbers(name: str, low: int, high: int, dtype: DType) -> None:
    """Rounding would repeat some integers, and reach the open end."""
    exact = 2 ** (np.finfo(dtype).nmant + 1) if dtype.kind == "f" else None
    first, last = (
        (-exact, exact) if exact else (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    if low < first or high - 1 > last:
        raise DTypeError(f"{name}: not every integer from {low} to {high - 1} fits in {dtype}; use dtype=int64")


def randn(
    *sizes: Ints,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    **options: Unpack[Creation],
) -> Tensor:
    """Normal numbers with mean 0 and variance 1."""
    dtype = _float_dtype("randn", options)
    shape = shape_of(sizes, size)
    if dtype != float64 and math.prod(shape) >= MANY:
        values = draw(MANY_NORMAL, generator, shape=shape)
    else:
        values = draw(NORMAL, generator, shape=shape, dtype=float64 if dtype == float64 else float32)
    return finish(as_operand(values, dtype), options)


def randint(
    low: Any = 0,
    high: Any = None,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Creation],
) -> Tensor:
    """Integers from `low` up to but without `high`: `randint(high, size)` or `randint(low, high, size)`."""
    if size is None or high is None:
        low, high, size = 0, low, high if size is None else size
    if not isinstance(size, Sequence) or low >= high:
        raise ShapeError(f"randint needs low < high and a tuple of sizes, not {low}, {high} and {size}")
    dtype = chosen_dtype(options, int64)
    _need_whole_numbers("randint", low, high, dtype)
    values = draw(INTEGERS, generator, low=as_int(low), high=as_int(high), shape=shape_of([size]))
    return finish(as_operand(values, dtype), options)


def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Creation]) -> Tensor:
    """The integers from 0 to n - 1, shuffled."""
    dtype = chosen_dtype(options, int64)
    _need_whole_numbers("randperm", 0, n, dtype)
    return finish(as_operand(draw(PERMUTATION, generator, n=shape_of([n])[0]), dtype), options)


def rand_like(input: Tensor, *, generator: Generator | None = None, **options: Unpack[Creation]) -> Tensor:
    """`rand` with the shape and dtype of `input`."""
    return rand(input.shape, generator=generator, **like(input, options))


def randn_like(input: Tensor, *, generator: Generator | None = None, **options: Unpack[Creation]) -> Tensor:
    """`randn` with the shape and dtype of `input`."""
    return randn(input.shape, generator=generator, **like(input, options))


def randint_like(input: Tensor, low: int = 0, high: int | None = None, **options: Unpack[Creation]) -> Tensor:
    """`randint` with the shape and dtype of `input`."""
    return randint(low, high, input.shape, **like(input, options))


@in_float32
def _stretched(noise: Tensor, mean: float | Tensor, std: float | Tensor) -> Tensor:
    return noise * std + mean


def normal(
    mean: float | Tensor = 0.0,
    std: float | Tensor = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Creation],
) -> Tensor:
    """Normal numbers with the given means and standard deviations. They have no gradient."""
    tensors = [value for value in (mean, std) if isinstance(value, Tensor)]
    if not isinstance(std, Tensor) and std < 0:
        raise ValueError(f"normal: std cannot be negative, as {std} is")
    shape = broadcast_shapes(*[tensor.shape for tensor in tensors], size or ())
    noise = randn(shape, generator=generator, dtype=chosen_dtype(options, tensors[0].dtype if tensors else None))
    return finish(apply(DETACH, _stretched(noise, mean, std)), options)


def _probability(p: Array) -> Array:
    if not ((p >= 0) & (p <= 1)).all():
        raise ValueError("probabilities must lie between 0 and 1")
    return p


PROBABILITY = Op("bernoulli", _probability, kind=Kind.ELEMENTWISE)


def bernoulli(input: Tensor, p: float | None = None, *, generator: Generator | None = None) -> Tensor:
    """1 with the probability that `input` holds (or with probability `p`), and otherwise 0."""
    if p is None:
        need_float("bernoulli", input)
    chance = apply(PROBABILITY, input if p is None else as_operand(p, float32))
    return as_operand(rand(input.shape, generator=generator, dtype=float32) < chance, input.dtype)


def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """For each row of weights, `num_samples` positions drawn in proportion to them."""
    need_float("multinomial", input)
    if input.ndim not in (1, 2) or num_samples <= 0:
        raise ShapeError(f"multinomial takes 1-d or 2-d weights and num_samples > 0, not {input.shape}, {num_samples}")
    return draw(MULTINOMIAL, generator, input, count=as_int(num_samples), replacement=replacement)
