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
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model

from dxm._solvers.jit import IS_WIDE, PROCESSOR

REGISTER_BITS = 512 if IS_WIDE else 256
CACHE_LINE = 64
_HAS_MASKS = bool(PROCESSOR.get("avx2"))
_I32, _I64 = ir.IntType(32), ir.IntType(64)
_intrinsic = cast(Any, intrinsic)  # Numba's annotation keeps the context, which callers don't pass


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


class _OfFloats(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.count = REGISTER_BITS // dtype.bitwidth
        super().__init__(f"{type(self).__name__}({dtype})")

    @property
    def register(self) -> Any:
        element = ir.FloatType() if self.dtype.bitwidth == 32 else ir.DoubleType()
        return ir.VectorType(element, self.count)


class Lanes(_OfFloats):
    """A register of floats. A number that meets one is repeated in every lane."""

    def unify(self, typing_context: Any, other: Any) -> Any:
        return self if isinstance(other, types.Number) else None


class Part(_OfFloats):
    """Where a register starts in an array, and how many values are left from there."""


class Parts(types.SimpleIteratorType):
    def __init__(self, dtype: Any) -> None:
        super().__init__(f"Parts({dtype})", Part(dtype))


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, kind.register)


@register_model(Part)
class _PartModel(models.StructModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, [("start", types.int64), ("left", types.int64)])


@register_model(Parts)
class _PartsModel(models.StructModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        counter = types.EphemeralPointer(types.int64)
        super().__init__(manager, kind, [("start", counter), ("left", counter)])


def call(builder: Any, name: str, result: Any, *arguments: Any, **flags: Any) -> Any:
    """Call one of LLVM's own functions."""
    form = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, form, f"llvm.{name}")
    return builder.call(function, arguments, **flags)


def shuffled(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(_I32, len(lanes))(lanes))


def repeated(builder: Any, value: Any, count: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, count)(None), value, _I32(0))
    return shuffled(builder, single, single, [0] * count)


def _suffix(register: Any) -> str:
    return f"v{register.count}{register.element.intrinsic_name}"


def _converted(builder: Any, value: Any, element: Any) -> Any:
    """To another kind of float, or to integers, of which only the low bits are kept."""
    register = ir.VectorType(element, value.type.count)
    if isinstance(element, ir.IntType):
        return builder.trunc(builder.fptosi(value, ir.VectorType(_I32, register.count)), register)
    if value.type == register:
        return value
    widens = isinstance(element, ir.DoubleType)
    return builder.fpext(value, register) if widens else builder.fptrunc(value, register)


def _address(context: Any, builder: Any, kind: Any, array: Any, start: Any, count: int) -> Any:
    """A pointer to ``count`` of an array's values, and the type of those."""
    register = ir.VectorType(context.get_data_type(kind.dtype), count)
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [start])
    return builder.bitcast(first, register.as_pointer()), register


@_intrinsic
def parts(typing_context: Any, like: Any, size: Any) -> Any:
    """The registers that cover ``size`` values, in the precision of an array or a type."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        state = context.make_helper(builder, signature.return_type)
        state.start = cgutils.alloca_once_value(builder, _I64(0))
        state.left = cgutils.alloca_once_value(builder, arguments[1])
        return state._getvalue()

    return Parts(like.dtype)(like, types.int64), generate


@lower_builtin("iternext", Parts)
@iternext_impl(RefType.UNTRACKED)
def _next_part(context: Any, builder: Any, signature: Any, arguments: Any, result: Any) -> None:
    kind = signature.args[0]
    state = context.make_helper(builder, kind, arguments[0])
    part = context.make_helper(builder, kind.yield_type)
    part.start, part.left = builder.load(state.start), builder.load(state.left)
    count = _I64(kind.yield_type.count)
    builder.store(builder.add(part.start, count, flags=["nsw"]), state.start)
    # LLVM can't count the turns of a saturating loop, and so doesn't unroll it.
    builder.store(call(builder, "usub.sat.i64", _I64, part.left, count), state.left)
    result.set_valid(builder.icmp_signed("!=", part.left, _I64(0)))
    result.yield_(part._getvalue())


@_intrinsic
def start_of(typing_context: Any, part: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_value(arguments[0], 0)

    return types.int64(part), generate


def _is_plain(kind: Any) -> bool:
    return isinstance(kind, types.Array) and kind.ndim == 1 and kind.layout == "C"


@infer_global(operator.getitem)
class _Read(AbstractTemplate):
    def generic(self, arguments: Any, keywords: Any) -> Any:
        array, part = arguments
        if _is_plain(array) and isinstance(part, Part):
            return Lanes(part.dtype)(array, part)
        return None


def _first_lanes(builder: Any, n: Any, count: int) -> Any:
    if IS_WIDE:  # masks have registers of their own, so the vector units needn't make them
        n = call(builder, "umin.i64", _I64, n, _I64(count))
        bits = builder.trunc(builder.not_(builder.shl(_I64(-1), n)), ir.IntType(count))
        return builder.bitcast(bits, ir.VectorType(ir.IntType(1), count))
    lane = ir.IntType(REGISTER_BITS // count)
    numbers = ir.VectorType(lane, count)(list(range(count)))
    return builder.icmp_signed("<", numbers, repeated(builder, builder.trunc(n, lane), count))


@lower_builtin(operator.getitem, types.Array, Part)
def _read(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array, kind = signature.args
    part = context.make_helper(builder, kind, arguments[1])
    address, stored = _address(context, builder, array, arguments[0], part.start, kind.count)
    mask = _first_lanes(builder, part.left, kind.count)

    def masked() -> Any:
        name = f"masked.load.{_suffix(stored)}.p0"
        return call(builder, name, stored, address, _I32(1), mask, stored(None))

    if _HAS_MASKS:
        return _converted(builder, masked(), kind.register.element)
    value = cgutils.alloca_once(builder, stored)
    with builder.if_else(builder.icmp_signed(">=", part.left, _I64(kind.count))) as (whole, last):
        with whole:
            builder.store(builder.load(address, align=1), value)
        with last:
            builder.store(masked(), value)
    return _converted(builder, builder.load(value), kind.register.element)


@infer_global(operator.setitem)
class _Write(AbstractTemplate):
    def generic(self, arguments: Any, keywords: Any) -> Any:
        array, part, _ = arguments
        if _is_plain(array) and isinstance(part, Part):
            return types.none(array, part, Lanes(part.dtype))
        return None


@lower_builtin(operator.setitem, types.Array, Part, Lanes)
def _write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array, part, value = arguments
    start = builder.extract_value(part, 0)
    address, stored = _address(context, builder, signature.args[0], array, start, value.type.count)
    builder.store(_converted(builder, value, stored.element), address, align=1)
    return context.get_dummy_value()


@lower_cast(types.Number, Lanes)
def _repeat(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    return repeated(builder, context.cast(builder, value, source, target.dtype), target.count)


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
    return lambda builder, value: call(builder, f"{name}.{_suffix(value.type)}", value.type, value)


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


@_intrinsic
def larger(typing_context: Any, left: Any, right: Any) -> Any:
    """Lane by lane. ``left`` may be a number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _larger(builder, *arguments)

    return right(right, right), generate


@_intrinsic
def rounded(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _lanewise("rint")(builder, *arguments)

    return value(value), generate


def _reduction(combine: Any) -> Any:
    @_intrinsic
    def reduce(typing_context: Any, register: Any) -> Any:
        if not isinstance(register, Lanes):  # Numba's first guess for a sum that starts at 0.0
            return None

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            [value] = arguments
            while (half := value.type.count // 2) > 0:
                lower = shuffled(builder, value, value, range(half))
                upper = shuffled(builder, value, value, range(half, 2 * half))
                value = combine(builder, lower, upper)
            return builder.extract_element(_converted(builder, value, ir.DoubleType()), _I32(0))

        return types.float64(register), generate

    return reduce


#: The sum of a register's lanes, and the largest of them.
total = _reduction(_arithmetic("fadd"))
largest = _reduction(_larger)


@_intrinsic
def put_totals(typing_context: Any, out: Any, start: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """``out[start:start + 4]`` becomes the totals of four registers, which share their shuffles."""
    if not isinstance(a, Lanes):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def fold(left: Any, right: Any, lower: list[int], distance: int) -> Any:
            upper = [lane + distance for lane in lower]
            halves = [shuffled(builder, left, right, lanes) for lanes in (lower, upper)]
            return builder.fadd(*halves)

        n = a.count
        # Each group of four lanes first gets one partial sum of each register.
        pairs = [g + lane for g in range(0, n, 4) for lane in (0, n, 1, n + 1)]
        fours = [g + lane for g in range(0, n, 4) for lane in (0, 1, n, n + 1)]
        sums = fold(fold(*arguments[2:4], pairs, 2), fold(*arguments[4:6], pairs, 2), fours, 2)
        while (half := sums.type.count // 2) >= 4:
            sums = fold(sums, sums, list(range(half)), half)
        address, stored = _address(context, builder, out, arguments[0], arguments[1], 4)
        builder.store(_converted(builder, sums, stored.element), address, align=1)

    return types.none(out, types.int64, a, a, a, a), generate


@_intrinsic
def lowest_bit(typing_context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.int64(types.int64), generate


@_intrinsic
def count_bits(typing_context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), generate
