"""Products and sums of chosen rows of a dense matrix: the loops where the coder spends its time.

They are written in LLVM's instructions, because only the last register of a row then needs a mask.
With AVX2 a masked read takes a unit that could be multiplying. Rows are taken four at a time, the
last ones repeatedly, and so every array that is written must be ``padded``.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from dxm._solvers.jit import IS_WIDE
from dxm._solvers.simd.fixed_point import add_fours
from dxm._solvers.simd.instructions import ask_for
from dxm._solvers.simd.registers import (
    REGISTER_BITS,
    call,
    converted,
    operation,
    read,
    repeated,
    shuffled,
    suffix,
    write,
)

TILE_ROWS = 4 if IS_WIDE else 3  # the sums of more would spill from the registers
_I64 = ir.IntType(64)


class _Array:
    """An argument's address and shape."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array = context.make_array(kind)(context, builder, value)
        self.builder = builder
        self.data = array.data
        self.shape = cgutils.unpack_tuple(builder, array.shape)
        self.element = context.get_data_type(kind.dtype)
        self.register = ir.VectorType(self.element, REGISTER_BITS // kind.dtype.bitwidth)

    def row(self, number: Any) -> Any:
        return self.builder.gep(self.data, [self.builder.mul(number, self.shape[1])])

    def rows(self, ids: "_Array", first: Any, count: int) -> list[Any]:
        """The addresses of the rows ``ids[first : first + count]``, filled up with the last."""
        builder = self.builder
        last = builder.sub(ids.shape[0], _I64(1))
        addresses = []
        for i in range(count):
            place = call(builder, "smin.i64", _I64, builder.add(first, _I64(i)), last)
            number = builder.load(builder.gep(ids.data, [place]))
            addresses.append(self.row(builder.zext(number, _I64)))
        return addresses


def _defined(types_given: tuple[Any, ...], generate: Callable[..., None]) -> Any:
    """What an operation's typing returns, if ``generate`` takes a builder and the arguments."""
    if any(isinstance(kind, types.Array) and kind.layout != "C" for kind in types_given):
        return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        arguments = [
            _Array(context, builder, kind, value) if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, values, strict=True)
        ]
        generate(builder, *arguments)

    return types.void(*types_given), lower


def _for_registers(builder: Any, size: Any, count: int, turn: Callable[[Any, Any], None]) -> None:
    """``turn(start, None)`` for each whole register, then ``turn(start, left)`` for any rest."""
    whole = builder.and_(size, _I64(-count))
    with cgutils.for_range_slice(builder, _I64(0), whole, _I64(count)) as (start, _):
        turn(start, None)
    _keep_rolled(builder.function.blocks[-2].terminator)
    with builder.if_then(builder.icmp_signed("!=", whole, size)):
        turn(whole, builder.sub(size, whole))


def _keep_rolled(branch: Any) -> None:
    """The loops are short: unrolled, they would spend their time on the remainder."""
    module = branch.module
    loop = module.add_metadata([f"loop {len(module.metadata)}"])
    loop.operands = (loop, module.add_metadata(["llvm.loop.unroll.disable"]))
    branch.set_metadata("llvm.loop", loop)


def _add_product(builder: Any, total: Any, left: Any, right: Any) -> Any:
    if isinstance(total.type.element, ir.IntType):
        return add_fours(builder, total, left, right)
    return call(builder, f"fmuladd.{suffix(total.type)}", total.type, left, right, total)


def _totals(builder: Any, four: list[Any]) -> Any:
    """The total of each of four registers, which share their shuffles."""

    def fold(left: Any, right: Any, lower: list[int], distance: int) -> Any:
        upper = [lane + distance for lane in lower]
        halves = [shuffled(builder, left, right, lanes) for lanes in (lower, upper)]
        return builder.fadd(*halves)

    n = four[0].type.count
    if isinstance(four[0].type.element, ir.IntType):
        four = [builder.sitofp(one, ir.VectorType(ir.FloatType(), n)) for one in four]
    # Each group of four lanes first gets one partial sum of each register.
    pairs = [g + lane for g in range(0, n, 4) for lane in (0, n, 1, n + 1)]
    fours = [g + lane for g in range(0, n, 4) for lane in (0, 1, n, n + 1)]
    sums = fold(fold(four[0], four[1], pairs, 2), fold(four[2], four[3], pairs, 2), fours, 2)
    while (half := sums.type.count // 2) >= 4:
        sums = fold(sums, sums, list(range(half)), half)
    return sums


def _multiply(
    lefts: list[Any], matrix: _Array, ids: _Array, size: Any, register: Any, outs: list[Any]
) -> None:
    """``outs[i][j]`` becomes the product of ``lefts[i]`` with ``matrix[ids[j]]``."""
    builder, are_bytes = matrix.builder, isinstance(register.element, ir.IntType)
    with cgutils.for_range_slice(builder, _I64(0), ids.shape[0], _I64(4)) as (first, _):
        rights = matrix.rows(ids, first, 4)
        # Rows of bytes are too short for the processor to foresee their ends.
        following = matrix.rows(ids, builder.add(first, _I64(4)), 4) if are_bytes else []
        sums = [[cgutils.alloca_once_value(builder, register(None)) for _ in rights] for _ in lefts]

        def turn(start: Any, left: Any) -> None:
            for row in following:
                ask_for(builder, builder.gep(row, [start]))
            factors = [read(builder, row, start, left, register) for row in lefts]
            for j, row in enumerate(rights):
                values = read(builder, row, start, left, register)
                for factor, four in zip(factors, sums, strict=True):
                    total = _add_product(builder, builder.load(four[j]), factor, values)
                    builder.store(total, four[j])

        _for_registers(builder, size, register.count, turn)
        for out, four in zip(outs, sums, strict=True):
            write(builder, out, first, _totals(builder, [builder.load(one) for one in four]))


@operation
def correlate(typing_context: Any, matrix: Any, ids: Any, vector: Any, out: Any) -> Any:
    """``out[i] = matrix[ids[i]] · vector``, in the vector's precision.

    Integers of 32 bits stand for four bytes each, as ``add_fours`` takes them.
    """

    def generate(builder: Any, matrix: _Array, ids: _Array, vector: _Array, out: _Array) -> None:
        _multiply([vector.data], matrix, ids, vector.shape[0], vector.register, [out.data])

    return _defined((matrix, ids, vector, out), generate)


@operation
def gram(typing_context: Any, matrix: Any, ids: Any, first: Any, out: Any) -> Any:
    """``out[i, j] = matrix[ids[first + i]] · matrix[ids[j]]``, in the precision of ``out``.

    Its tiles come straight from the matrix, where BLAS would copy the rows twice.
    """

    def generate(builder: Any, matrix: _Array, ids: _Array, first: Any, out: _Array) -> None:
        with cgutils.for_range_slice(builder, first, ids.shape[0], _I64(TILE_ROWS)) as (top, _):
            done = builder.sub(top, first)
            outs = [out.row(builder.add(done, _I64(i))) for i in range(TILE_ROWS)]
            lefts = matrix.rows(ids, top, TILE_ROWS)
            _multiply(lefts, matrix, ids, matrix.shape[1], out.register, outs)

    return _defined((matrix, ids, types.int64, out), generate)


@operation
def add_rows(
    typing_context: Any, matrix: Any, ids: Any, weights: Any, sign: Any, vector: Any
) -> Any:
    """``vector += sign · Σ weights[i] · matrix[ids[i]]``, in the vector's precision."""

    def generate(
        builder: Any, matrix: _Array, ids: _Array, weights: _Array, sign: Any, vector: _Array
    ) -> None:
        register, n_rows = vector.register, ids.shape[0]
        signs = converted(builder, repeated(builder, sign, 4), vector.element)
        with cgutils.for_range_slice(builder, _I64(0), n_rows, _I64(4)) as (first, _):
            rows = matrix.rows(ids, first, 4)
            four = read(builder, weights.data, first, builder.sub(n_rows, first), signs.type)
            four = builder.fmul(four, signs)
            factors = [shuffled(builder, four, four, [i] * register.count) for i in range(4)]

            def turn(start: Any, left: Any) -> None:
                total = read(builder, vector.data, start, left, register)
                for factor, row in zip(factors, rows, strict=True):
                    values = read(builder, row, start, left, register)
                    total = _add_product(builder, total, factor, values)
                write(builder, vector.data, start, total)

            _for_registers(builder, vector.shape[0], register.count, turn)

    return _defined((matrix, ids, weights, types.float64, vector), generate)
