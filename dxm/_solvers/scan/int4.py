"""Products of 8-bit queries with 4-bit codes, which take half the memory traffic of bytes.

A panel holds ``PANEL`` items, a word of eight features at a time: the first four in its bytes' low
halves, and the others in the high ones. A last word holds the item's scale, so that a scan reads
one stretch of memory from end to end, which the processor foresees best.
"""

from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from dxm._solvers.simd.fixed_point import (
    LANES,
    SHORTS,
    SUMS_IN_SHORTS,
    WORDS,
    add_fours,
    add_shorts,
    add_twos,
)
from dxm._solvers.simd.registers import operation, repeated

PANEL = 32
VECTORS = PANEL // LANES
WORD_FEATURES = 8
#: The words whose products 16 bits can add up: 4 words × 4 features × 15 × 127 < 2¹⁵.
GROUP_WORDS = 4
GROUP_FEATURES = GROUP_WORDS * WORD_FEATURES
GROUP_BYTES = 4 * PANEL * GROUP_WORDS

i32, i64 = ir.IntType(32), ir.IntType(64)
FLOATS = ir.VectorType(ir.FloatType(), LANES)


def _group_sums(builder: Any, factors: list[tuple[Any, Any]]) -> Any:
    """Each lane's sum of products, for pairs of four codes and four of the query's bytes."""
    sums = WORDS(None)
    if SUMS_IN_SHORTS:
        shorts = SHORTS(None)
        for codes, asked in factors:
            shorts = add_twos(builder, shorts, asked, codes)
        return add_shorts(builder, sums, shorts)
    for codes, asked in factors:
        sums = add_fours(builder, sums, asked, codes)
    return sums


@operation
def panel_product(
    typing_context: Any, query: Any, panel: Any, n_groups: Any, out: Any, scales: Any, shift: Any
) -> Any:
    """Write one query's products with a panel, plus ``shift``, and its scales. All by address."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        query, panel, n_groups, out, scales, shift = arguments

        def at(address: Any, kind: Any, major: Any, step: int, offset: int) -> Any:
            place = builder.add(builder.mul(major, i64(step)), i64(offset))
            return builder.inttoptr(builder.add(address, place), kind.as_pointer())

        def factors(group: Any, vector: int, word: int, half: int) -> tuple[Any, Any]:
            four = at(query, i32, group, GROUP_FEATURES, WORD_FEATURES * word + 4 * half)
            both = at(panel, WORDS, group, GROUP_BYTES, 4 * (PANEL * word + LANES * vector))
            moved = builder.lshr(builder.load(both, align=1), WORDS([4 * half] * LANES))
            codes = builder.and_(moved, WORDS([0x0F0F0F0F] * LANES))
            return codes, repeated(builder, builder.load(four, align=1), LANES)

        totals = [cgutils.alloca_once_value(builder, WORDS(None)) for _ in range(VECTORS)]
        with cgutils.for_range(builder, n_groups) as loop:
            for vector, total in enumerate(totals):
                halves = product(range(GROUP_WORDS), range(2))
                sums = _group_sums(builder, [factors(loop.index, vector, *h) for h in halves])
                builder.store(builder.add(builder.load(total), sums), total)
        for vector, total in enumerate(totals):
            sums = builder.sitofp(builder.load(total), FLOATS)
            shifted = builder.fadd(sums, repeated(builder, shift, LANES))
            builder.store(shifted, at(out, FLOATS, i64(vector), 4 * LANES, 0), align=4)
            own = builder.load(
                at(panel, FLOATS, n_groups, GROUP_BYTES, 4 * LANES * vector), align=4
            )
            builder.store(own, at(scales, FLOATS, i64(vector), 4 * LANES, 0), align=4)

    return types.void(*[types.int64] * 5, types.float32), generate
