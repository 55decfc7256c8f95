"""The few things that Numba has no Python spelling for, each as a line or two of LLVM."""

# mypy: allow-untyped-decorators

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

I64 = ir.IntType(64)
Emitter = tuple[Any, Callable[..., Any]]  # a Numba signature, and the function that emits the instructions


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
        room = cgutils.alloca_once(builder, ir.ArrayType(kind, count.literal_value))
        return builder.bitcast(room, kind.as_pointer())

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
def bits_of(typer: Any, x: Any) -> Emitter:
    return _emit(types.int32(types.float32), lambda builder, x: builder.bitcast(x, ir.IntType(32)))


@intrinsic
def from_bits(typer: Any, bits: Any) -> Emitter:
    return _emit(types.float32(types.int32), lambda builder, x: builder.bitcast(x, ir.FloatType()))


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
