"""Numba's types for a vector register and for a part of an array, with reading and writing."""

import operator
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model

from dxm._solvers.jit import IS_WIDE, PROCESSOR

REGISTER_BITS = 512 if IS_WIDE else 256
_HAS_MASKS = bool(PROCESSOR.get("avx2"))
_I32, _I64 = ir.IntType(32), ir.IntType(64)
operation = cast(Any, intrinsic)  # Numba's annotation keeps the context, which callers don't pass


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


class ArrayPart(_OfFloats):
    """Where a register starts in an array, and how many values are left from there."""


class Parts(types.SimpleIteratorType):
    def __init__(self, dtype: Any) -> None:
        super().__init__(f"Parts({dtype})", ArrayPart(dtype))


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, kind.register)


@register_model(ArrayPart)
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


def suffix(register: Any) -> str:
    return f"v{register.count}{register.element.intrinsic_name}"


def converted(builder: Any, value: Any, element: Any) -> Any:
    """To another kind of float, or to integers, of which only the low bits are kept."""
    register = ir.VectorType(element, value.type.count)
    if value.type == register:
        return value
    if isinstance(element, ir.IntType):
        return builder.trunc(builder.fptosi(value, ir.VectorType(_I32, register.count)), register)
    widens = isinstance(element, ir.DoubleType)
    return builder.fpext(value, register) if widens else builder.fptrunc(value, register)


def _first_lanes(builder: Any, n: Any, count: int) -> Any:
    if IS_WIDE:  # masks have registers of their own, so the vector units needn't make them
        n = call(builder, "umin.i64", _I64, n, _I64(count))
        bits = builder.trunc(builder.not_(builder.shl(_I64(-1), n)), ir.IntType(count))
        return builder.bitcast(bits, ir.VectorType(ir.IntType(1), count))
    lane = ir.IntType(REGISTER_BITS // count)
    numbers = ir.VectorType(lane, count)(list(range(count)))
    return builder.icmp_signed("<", numbers, repeated(builder, builder.trunc(n, lane), count))


def _address(builder: Any, data: Any, start: Any, count: int) -> tuple[Any, Any]:
    """A pointer to ``count`` values from ``start`` on, and the type of those."""
    stored = ir.VectorType(data.type.pointee, count)
    return builder.bitcast(builder.gep(data, [start]), stored.as_pointer()), stored


def read(builder: Any, data: Any, start: Any, left: Any, register: Any) -> Any:
    """A register of the values from ``start`` on, with zeros after ``left`` of them, if given."""
    address, stored = _address(builder, data, start, register.count)

    def masked() -> Any:
        mask = _first_lanes(builder, left, register.count)
        name = f"masked.load.{suffix(stored)}.p0"
        return call(builder, name, stored, address, _I32(1), mask, stored(None))

    if left is None:
        return converted(builder, builder.load(address, align=1), register.element)
    if _HAS_MASKS:
        return converted(builder, masked(), register.element)
    value = cgutils.alloca_once(builder, stored)
    with builder.if_else(builder.icmp_signed(">=", left, _I64(register.count))) as (whole, last):
        with whole:
            builder.store(builder.load(address, align=1), value)
        with last:
            builder.store(masked(), value)
    return converted(builder, builder.load(value), register.element)


def write(builder: Any, data: Any, start: Any, value: Any) -> None:
    """Store a whole register."""
    address, stored = _address(builder, data, start, value.type.count)
    builder.store(converted(builder, value, stored.element), address, align=1)


@operation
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


@operation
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
        if _is_plain(array) and isinstance(part, ArrayPart):
            return Lanes(part.dtype)(array, part)
        return None


@lower_builtin(operator.getitem, types.Array, ArrayPart)
def _read(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array, kind = signature.args
    data = context.make_array(array)(context, builder, arguments[0]).data
    start, left = (builder.extract_value(arguments[1], field) for field in range(2))
    return read(builder, data, start, left, kind.register)


@infer_global(operator.setitem)
class _Write(AbstractTemplate):
    def generic(self, arguments: Any, keywords: Any) -> Any:
        array, part, _ = arguments
        if _is_plain(array) and isinstance(part, ArrayPart):
            return types.none(array, part, Lanes(part.dtype))
        return None


@lower_builtin(operator.setitem, types.Array, ArrayPart, Lanes)
def _write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array, part, value = arguments
    data = context.make_array(signature.args[0])(context, builder, array).data
    write(builder, data, builder.extract_value(part, 0), value)
    return context.get_dummy_value()


@lower_cast(types.Number, Lanes)
def _repeat(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    return repeated(builder, context.cast(builder, value, source, target.dtype), target.count)
