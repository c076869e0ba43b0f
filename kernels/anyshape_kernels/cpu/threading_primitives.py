"""What the tape needs of the machine and Numba does not offer: atomics, raw words and calls by address."""

import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

WORD = ir.IntType(64)
Words = types.CPointer(types.int64)


@intrinsic
def words_at(context: Any, address: Any) -> Any:
    return Words(types.int64), lambda context, builder, signature, args: builder.inttoptr(args[0], WORD.as_pointer())


@intrinsic
def address_of(context: Any, words: Any) -> Any:
    return types.int64(Words), lambda context, builder, signature, args: builder.ptrtoint(args[0], WORD)


@intrinsic
def stack_words(context: Any, count: Any) -> Any:
    """The address of `count` words that last until the calling function returns."""
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ptrtoint(
        builder.alloca(WORD, args[0]), WORD
    )


@intrinsic
def atomic_load(context: Any, words: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(builder.gep(args[0], [args[1]]), "seq_cst", 8)

    return types.int64(Words, types.int64), generate


def atomic_update(operation: str) -> Any:
    @intrinsic
    def update(context: Any, words: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.atomic_rmw(operation, builder.gep(args[0], [args[1]]), args[2], "seq_cst")

        return types.int64(Words, types.int64, types.int64), generate

    return update


atomic_add, atomic_swap = atomic_update("add"), atomic_update("xchg")


@intrinsic
def compare_and_swap(context: Any, words: Any, index: Any, expected: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(builder.gep(args[0], [args[1]]), args[2], args[3], "seq_cst"), 1)

    return types.boolean(Words, types.int64, types.int64, types.int64), generate


@intrinsic
def call(context: Any, function: Any, first: Any, second: Any, third: Any) -> Any:
    """Calls a C function of up to three word-sized arguments. It may ignore some, and need not give an int."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.call(
            builder.inttoptr(args[0], ir.FunctionType(ir.IntType(32), [WORD] * 3).as_pointer()), args[1:]
        )

    return types.int32(types.int64, types.int64, types.int64, types.int64), generate


@intrinsic
def pause(context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if platform.machine() == "x86_64":
            nothing = ir.FunctionType(ir.VoidType(), [])
            builder.call(cgutils.get_or_insert_function(builder.module, nothing, "llvm.x86.sse2.pause"), [])
        return context.get_dummy_value()

    return types.none(), generate
