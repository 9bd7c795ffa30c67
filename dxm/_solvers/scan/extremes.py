"""``max`` and ``min`` for floats that are never NaN. A loop over Numba's own doesn't vectorise."""

from typing import Any, cast

from llvmlite import ir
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


larger = _choosing("llvm.maxnum")
smaller = _choosing("llvm.minnum")
