"""Vector registers for kernels, which Numba has no type for.

The solver's loops are short, and LLVM's own vectoriser spends most of such a loop on its remainder.
Here the last register is masked instead:

    sums = 0.0
    for part in parts(left, size):
        sums += left[part] * right[part]
    return total(sums)

``array[part]`` reads a register, converted to the type of the array that made the parts, with zeros
beyond ``size``. Assigning to it writes a *whole* register, so such an array comes from ``padded``.
A comparison gives an integer with a bit for each lane.
"""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from dxm._solvers.simd.registers import (
    Lanes,
    call,
    converted,
    operation,
    parts,
    shuffled,
    start_of,
    suffix,
)

__all__ = [
    "CACHE_LINE",
    "aligned",
    "count_bits",
    "larger",
    "largest",
    "lowest_bit",
    "padded",
    "parts",
    "rounded",
    "start_of",
    "total",
]

CACHE_LINE = 64
_I32, _I64 = ir.IntType(32), ir.IntType(64)


def padded(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros whose rows start on a cache line, and have room for a register after their end."""
    size = np.dtype(dtype).itemsize
    n_lines = (shape[-1] * size // CACHE_LINE + 2) | 1  # if odd, rows don't collide in the cache
    return aligned((*shape[:-1], n_lines * CACHE_LINE // size), dtype)


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(n_bytes + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + n_bytes].view(dtype).reshape(shape)


def _define(function: Any, generate: Any, n_arguments: int = 2, result: Any = None) -> Any:
    """Let kernels call ``function`` on registers, or on a register and a number."""

    @infer_global(function)
    class Typing(AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            for kind in arguments:
                if isinstance(kind, Lanes):
                    return (result or kind)(*[kind] * n_arguments)
            return None

    @lower_builtin(function, *[Lanes] * n_arguments)
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return generate(builder, *arguments)

    return function


def _arithmetic(name: str) -> Any:
    return lambda builder, left, right: getattr(builder, name)(left, right, flags=["contract"])


def _lanewise(name: str) -> Any:
    return lambda builder, value: call(builder, f"{name}.{suffix(value.type)}", value.type, value)


def _greater(builder: Any, left: Any, right: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered(">", left, right), ir.IntType(left.type.count))
    return builder.zext(bits, _I64)


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


for _operator, _in_place, _instruction in [
    (operator.add, operator.iadd, "fadd"),
    (operator.sub, operator.isub, "fsub"),
    (operator.mul, operator.imul, "fmul"),
]:
    _define(_operator, _arithmetic(_instruction))
    _define(_in_place, _arithmetic(_instruction))
_define(operator.gt, _greater, result=types.int64)
_define(abs, _lanewise("fabs"), n_arguments=1)


@operation
def larger(typing_context: Any, left: Any, right: Any) -> Any:
    """Lane by lane. ``left`` may be a number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _larger(builder, *arguments)

    return right(right, right), generate


@operation
def rounded(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _lanewise("rint")(builder, *arguments)

    return value(value), generate


def _reduction(combine: Any) -> Any:
    @operation
    def reduce(typing_context: Any, register: Any) -> Any:
        if not isinstance(register, Lanes):  # Numba's first guess for a sum that starts at 0.0
            return None

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            [value] = arguments
            while (half := value.type.count // 2) > 0:
                lower = shuffled(builder, value, value, range(half))
                upper = shuffled(builder, value, value, range(half, 2 * half))
                value = combine(builder, lower, upper)
            return builder.extract_element(converted(builder, value, ir.DoubleType()), _I32(0))

        return types.float64(register), generate

    return reduce


#: The sum of a register's lanes, and the largest of them.
total = _reduction(_arithmetic("fadd"))
largest = _reduction(_larger)


@operation
def lowest_bit(typing_context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.int64(types.int64), generate


@operation
def count_bits(typing_context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), generate
