"""Portable instructions that LLVM has, and that Numba has no name for."""

from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _choosing(instruction: str) -> Any:
    @cast(Any, intrinsic)
    def choose(typing_context: Any, one: Any, other: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            kind = arguments[0].type
            form = ir.FunctionType(kind, [kind, kind])
            function = builder.module.declare_intrinsic(instruction, [kind], form)
            return builder.call(function, arguments, fastmath=("nnan", "nsz"))

        return one(one, one), generate

    return choose


# For floats that are never NaN. A loop over Numba's own max and min doesn't vectorise.
larger = _choosing("llvm.maxnum")
smaller = _choosing("llvm.minnum")


def ask_for(builder: Any, address: Any) -> None:
    pointer, i32 = ir.IntType(8).as_pointer(), ir.IntType(32)
    form = ir.FunctionType(ir.VoidType(), [pointer, i32, i32, i32])
    function = cgutils.get_or_insert_function(builder.module, form, "llvm.prefetch.p0")
    to_read, every_cache, data = i32(0), i32(3), i32(1)
    builder.call(function, [builder.bitcast(address, pointer), to_read, every_cache, data])


@cast(Any, intrinsic)
def prefetch(typing_context: Any, address: Any) -> Any:
    """Ask for the memory at an address, which may be any, without waiting for it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        ask_for(builder, builder.inttoptr(arguments[0], ir.IntType(8).as_pointer()))

    return types.void(types.int64), generate
