"""The few things that Numba has no Python spelling for, each as a line or two of LLVM."""

# mypy: allow-untyped-decorators

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

BYTE, I32, I64 = map(ir.IntType, (8, 32, 64))
Emitter = tuple[Any, Callable[..., Any]]  # a Numba signature, and the function that emits the instructions

inlined = njit(forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


def _emit(signature: Any, emit: Callable[..., Any]) -> Emitter:
    return signature, lambda context, builder, _, args: emit(builder, *args)


def _llvm(builder: Any, name: str, *args: Any) -> Any:
    kind = args[0].type
    function = ir.FunctionType(kind, [kind] * len(args))
    return builder.call(builder.module.declare_intrinsic(name, [kind], function), args)


@intrinsic
def no_aliases(typer: Any) -> Emitter:
    """Promise that what a kernel writes through one pointer it reaches through no other. Vectorising needs that."""

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        builder.function.attributes.add("noinline")  # or else it is compiled once more, inside Numba's wrapper
        for argument in builder.function.args[2:]:  # the first two are Numba's own
            if isinstance(argument.type, ir.PointerType):
                argument.add_attribute("noalias")
        return context.get_dummy_value()

    return types.none(), emit


@intrinsic
def select(typer: Any, condition: Any, a: Any, b: Any) -> Emitter:
    kind = typer.unify_types(types.unliteral(a), types.unliteral(b))
    return _emit(kind(types.boolean, kind, kind), lambda builder, *args: builder.select(*args))


@intrinsic(prefer_literal=True)
def scratch(typer: Any, like: Any, count: Any) -> Emitter:
    """Room on the stack for `count` values."""

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        kind = context.get_data_type(like)
        with builder.goto_entry_block():  # not `alloca_once`: it stores zeros, each one of which LLVM ponders
            room = builder.alloca(kind, count.literal_value)
            room.align = 64
        return room

    return types.CPointer(like)(like, count), emit


@intrinsic
def opaque(typer: Any, number: Any) -> Emitter:
    """The number itself, by way of an empty instruction that the optimiser cannot see through."""
    return _emit(
        types.int64(types.int64), lambda builder, x: builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", [x], False)
    )


@intrinsic
def running_sum(typer: Any, total: Any, value: Any) -> Emitter:
    return _emit(total(total, total), lambda builder, a, b: builder.fadd(a, b, flags=("reassoc",)))


@intrinsic
def running_amax(typer: Any, total: Any, value: Any) -> Emitter:
    return _emit(total(total, total), lambda builder, a, b: _llvm(builder, "llvm.maximum", a, b))


@intrinsic
def running_amin(typer: Any, total: Any, value: Any) -> Emitter:
    return _emit(total(total, total), lambda builder, a, b: _llvm(builder, "llvm.minimum", a, b))


@intrinsic
def multiply_add(typer: Any, a: Any, b: Any, c: Any) -> Emitter:
    return _emit(a(a, a, a), lambda builder, *args: _llvm(builder, "llvm.fmuladd", *args))


@intrinsic
def exact_multiply_add(typer: Any, a: Any, b: Any, c: Any) -> Emitter:
    """Rounded only once, even on a processor that has no instruction for it."""
    return _emit(a(a, a, a), lambda builder, *args: _llvm(builder, "llvm.fma", *args))


@intrinsic
def bits_of(typer: Any, x: Any) -> Emitter:
    kind, word = (types.int32, I32) if x == types.float32 else (types.int64, I64)
    return _emit(kind(x), lambda builder, x: builder.bitcast(x, word))


@intrinsic
def from_bits(typer: Any, bits: Any) -> Emitter:
    kind, number = (types.float32, ir.FloatType()) if bits == types.int32 else (types.float64, ir.DoubleType())
    return _emit(kind(bits), lambda builder, x: builder.bitcast(x, number))


@intrinsic(prefer_literal=True)
def tile(
    typer: Any,
    arrays: Any,
    entries: Any,
    adds: Any,
    zero: Any,
    lanes: Any,
    rows: Any,
    columns: Any,
    dots: Any,
    ragged: Any,
) -> Emitter:
    """A few rows by a few columns of a product, with one vector of sums for each. See direct.py.

    A vector holds neighbouring columns or, for `dots`, neighbouring terms. If those are `ragged`, some vectors overlap.
    """

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        number, width = context.get_value_type(zero), lanes.literal_value
        vector, along_terms = ir.VectorType(number, width), dots.literal_value
        name = f"v{width}{number.intrinsic_name}"
        left, right, out = (builder.inttoptr(at, BYTE.as_pointer()) for at in cgutils.unpack_tuple(builder, args[0]))
        row, column, first, stop = cgutils.unpack_tuple(builder, args[1])

        def word(entry: Any, index: int) -> Any:
            return builder.load(builder.gep(_word(builder, entry), [I64(index)]))

        def place(base: Any, offset: Any, kind: Any) -> Any:
            return builder.bitcast(builder.gep(base, [offset]), kind.as_pointer())

        def spread(x: Any) -> Any:
            blank = ir.VectorType(x.type, width)(ir.Undefined)
            return builder.shuffle_vector(
                builder.insert_element(blank, x, I64(0)), blank, ir.VectorType(I32, width)(None)
            )

        def llvm(function: str, result: Any, *xs: Any, **flags: Any) -> Any:
            kind = ir.FunctionType(result, [x.type for x in xs])
            return builder.call(
                cgutils.get_or_insert_function(builder.module, kind, f"llvm.{function}.{name}"), xs, **flags
            )

        lefts = [builder.gep(left, [word(row, 3 * i)]) for i in range(rows.literal_value)]
        rights = [builder.gep(right, [word(column, 3 * j)]) for j in range(columns.literal_value)]
        pairs = list(itertools.product(range(len(lefts)), range(len(rights))))
        sums = {pair: cgutils.alloca_once_value(builder, vector(None)) for pair in pairs}
        with cgutils.for_range_slice(builder, first, stop, I64(24)) as (term, _):

            @functools.cache  # each is loaded when it is first needed, so that the longer side takes one register
            def factor(side: int, index: int) -> Any:
                base, kind = (lefts, rights)[side][index], vector if side or along_terms else number
                x = builder.load(place(base, word(term, side), kind), align=1)
                if ragged.literal_value:
                    lane = ir.VectorType(I32, width)(list(range(width)))
                    is_new = builder.icmp_signed(">=", lane, spread(builder.trunc(word(term, 2), I32)))
                    return builder.select(is_new, x, vector(None))
                return x if kind is vector else spread(x)

            for i, j in sorted(pairs, key=lambda pair: pair[len(lefts) < len(rights)]):
                builder.store(llvm("fmuladd", vector, factor(0, i), factor(1, j), builder.load(sums[i, j])), sums[i, j])
        totals = [builder.load(sums[pair]) for pair in pairs]
        offsets = [builder.add(word(row, 3 * i + 1), word(column, 3 * j + 1)) for i, j in pairs]
        places = [place(out, offset, number if along_terms else vector) for offset in offsets]
        if along_terms:  # all are read before any is written, since a tile may hold a row or a column twice
            olds = [builder.select(builder.trunc(args[2], ir.IntType(1)), builder.load(at), number(0)) for at in places]
            totals = [
                llvm("vector.reduce.fadd", number, *xs, fastmath=("reassoc",)) for xs in zip(olds, totals, strict=True)
            ]
        for total, at in zip(totals, places, strict=True):
            builder.store(total, at, align=1)
        return context.get_dummy_value()

    return types.none(arrays, entries, adds, zero, lanes, rows, columns, dots, ragged), emit


# The runtime works on plain addresses of 64-bit words.


def _word(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, I64.as_pointer())


@intrinsic
def peek(typer: Any, address: Any) -> Emitter:
    return _emit(types.int64(types.int64), lambda builder, at: builder.load_atomic(_word(builder, at), "acquire", 8))


@intrinsic
def poke(typer: Any, address: Any, value: Any) -> Emitter:
    def emit(builder: Any, at: Any, value: Any) -> Any:
        builder.store_atomic(value, _word(builder, at), "release", 8)
        return value

    return _emit(types.int64(types.int64, types.int64), emit)


@intrinsic
def exchange(typer: Any, address: Any, expected: Any, value: Any) -> Emitter:
    """Store `value` if the word holds `expected`, in one indivisible step. Returns whether it did."""

    def emit(builder: Any, at: Any, expected: Any, value: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(_word(builder, at), expected, value, "acq_rel", "acquire"), 1)

    return _emit(types.boolean(types.int64, types.int64, types.int64), emit)


@intrinsic
def pause(typer: Any) -> Emitter:
    """Tell the processor that this is a waiting loop."""

    def emit(builder: Any) -> Any:
        instruction = {"x86_64": "pause", "aarch64": "isb", "arm64": "isb"}.get(
            binding.get_process_triple().split("-")[0], ""
        )
        builder.asm(ir.FunctionType(ir.VoidType(), []), instruction, "", [], side_effect=True)
        return I64(0)

    return _emit(types.int64(), emit)


@intrinsic
def call(typer: Any, address: Any, arguments: Any) -> Emitter:
    """Call the function at an address with a tuple of words."""

    def emit(builder: Any, at: Any, words: Any) -> Any:
        function = builder.inttoptr(at, ir.FunctionType(I64, [I64] * len(arguments)).as_pointer())
        return builder.call(function, cgutils.unpack_tuple(builder, words))

    return _emit(types.int64(types.int64, types.UniTuple(types.int64, len(arguments))), emit)


@intrinsic(prefer_literal=True)
def run_task(typer: Any, address: Any, count: Any) -> Emitter:
    """A task is a function's address and then `count` words. A C function ignores those beyond its own arguments."""

    def emit(builder: Any, at: Any, _: Any) -> Any:
        task = _word(builder, at)
        function, *words = [builder.load(builder.gep(task, [I64(i)])) for i in range(count.literal_value + 1)]
        return builder.call(builder.inttoptr(function, ir.FunctionType(I64, [I64] * len(words)).as_pointer()), words)

    return _emit(types.int64(types.int64, count), emit)
