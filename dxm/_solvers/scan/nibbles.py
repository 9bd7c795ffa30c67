"""Products of 8-bit queries with 4-bit codes, which take half the memory traffic of bytes.

A panel holds ``PANEL`` items, a word of eight features at a time: the first four in its bytes' low
halves, and the others in the high ones. A last word holds the item's scale, so that a scan reads
one stretch of memory from end to end, which the processor foresees best.
"""

from itertools import product
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES, VECTORS = 8, 4
PANEL = LANES * VECTORS
WORD_FEATURES = 8
#: The words whose products 16 bits can add up: 4 words × 4 features × 15 × 127 < 2¹⁵.
GROUP_WORDS = 4
GROUP_FEATURES = GROUP_WORDS * WORD_FEATURES

i8, i16, i32, i64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
BYTES = ir.VectorType(i8, 4 * LANES)
SHORTS = ir.VectorType(i16, 2 * LANES)
WORDS = ir.VectorType(i32, LANES)
FLOATS = ir.VectorType(ir.FloatType(), LANES)


def _lanes(builder: Any, vector: Any, lanes: Any) -> Any:
    chosen = list(lanes)
    return builder.shuffle_vector(vector, vector, ir.VectorType(i32, len(chosen))(chosen))


def _repeated(builder: Any, value: Any, kind: Any) -> Any:
    return _lanes(builder, builder.insert_element(kind(None), value, i32(0)), [0] * LANES)


def _neighbours_added(builder: Any, vector: Any) -> Any:
    even, odd = (_lanes(builder, vector, range(first, vector.type.count, 2)) for first in (0, 1))
    return builder.add(even, odd)


def _pair_products(context: Any, builder: Any, unsigned: Any, signed: Any) -> Any:
    """AVX2 has an instruction for this, which LLVM doesn't find by itself."""
    _, _, features = context.codegen().magic_tuple()
    if "+avx2" in features:
        form = ir.FunctionType(SHORTS, [BYTES, BYTES])
        function = cgutils.get_or_insert_function(builder.module, form, "llvm.x86.avx2.pmadd.ub.sw")
        return builder.call(function, [unsigned, signed])
    wide = ir.VectorType(i16, BYTES.count)
    products = builder.mul(builder.zext(unsigned, wide), builder.sext(signed, wide))
    return _neighbours_added(builder, products)


@cast(Any, intrinsic)
def panel_product(
    typing_context: Any, query: Any, panel: Any, n_groups: Any, out: Any, scales: Any, shift: Any
) -> Any:
    """Write one query's products with a panel, plus ``shift``, and its scales. All by address."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        query, panel, n_groups, out, scales, shift = arguments

        def at(address: Any, kind: Any, major: Any, step: int, offset: int) -> Any:
            place = builder.add(builder.mul(major, i64(step)), i64(offset))
            return builder.inttoptr(builder.add(address, place), kind.as_pointer())

        totals = [cgutils.alloca_once_value(builder, WORDS(None)) for _ in range(VECTORS)]
        with cgutils.for_range(builder, n_groups) as loop:
            shorts = [SHORTS(None)] * VECTORS
            for word, half, vector in product(range(GROUP_WORDS), range(2), range(VECTORS)):
                four = at(query, i32, loop.index, GROUP_FEATURES, WORD_FEATURES * word + 4 * half)
                asked = builder.bitcast(
                    _repeated(builder, builder.load(four, align=1), WORDS), BYTES
                )
                offset = 4 * (PANEL * word + LANES * vector)
                place = at(panel, SHORTS, loop.index, 4 * PANEL * GROUP_WORDS, offset)
                moved = builder.lshr(
                    builder.load(place, align=1), SHORTS([4 * half] * SHORTS.count)
                )
                codes = builder.and_(builder.bitcast(moved, BYTES), BYTES([15] * BYTES.count))
                products = _pair_products(context, builder, codes, asked)
                shorts[vector] = builder.add(shorts[vector], products)
            for total, part in zip(totals, shorts, strict=True):
                wide = builder.sext(part, ir.VectorType(i32, SHORTS.count))
                builder.store(
                    builder.add(builder.load(total), _neighbours_added(builder, wide)), total
                )
        for vector, total in enumerate(totals):
            sums = builder.sitofp(builder.load(total), FLOATS)
            shifted = builder.fadd(sums, _repeated(builder, shift, FLOATS))
            builder.store(shifted, at(out, FLOATS, i64(vector), 4 * LANES, 0), align=4)
            place = at(panel, FLOATS, n_groups, 4 * PANEL * GROUP_WORDS, 4 * LANES * vector)
            own = builder.load(place, align=4)
            builder.store(own, at(scales, FLOATS, i64(vector), 4 * LANES, 0), align=4)

    return types.void(*[types.int64] * 5, types.float32), generate
