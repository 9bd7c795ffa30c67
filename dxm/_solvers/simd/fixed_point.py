"""Products of integers: of 16 bits, up to twice as fast as float32's, and of 8 bits, four times.

No BLAS has this product, and Numba won't keep its sums in registers, so the inner block is
written in LLVM's vector instructions.
"""

from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from dxm._solvers.jit import IS_WIDE, PROCESSOR
from dxm._solvers.simd.registers import call, repeated, shuffled

IS_FAST = bool(PROCESSOR.get("avx512vnni" if IS_WIDE else "avx2"))
HAS_BYTES = IS_WIDE and IS_FAST  # without VNNI, 8 bits are no faster than 16
UNIT = 32767  # a vector of length 1; two of them have a product that fits in 32 bits
LANES, VECTORS, ROWS = (16, 4, 6) if IS_WIDE else (8, 2, 6)  # a block's sums fill the registers
PANEL = LANES * VECTORS  # atoms that are interleaved, a lane each


def _add_pairs(builder: Any, total: Any, row: Any, atoms: Any) -> Any:
    wide = ir.VectorType(ir.IntType(32), 2 * LANES)
    pairs = builder.bitcast(row, ir.VectorType(ir.IntType(16), 2 * LANES))
    terms = builder.mul(builder.sext(pairs, wide), builder.sext(atoms, wide))
    even = shuffled(builder, terms, terms, range(0, 2 * LANES, 2))
    odd = shuffled(builder, terms, terms, range(1, 2 * LANES, 2))
    return builder.add(total, builder.add(even, odd))


def add_fours(builder: Any, total: Any, row: Any, atoms: Any) -> Any:
    """To each lane, the products of its four bytes: the row's signed, and the atoms' not."""
    if IS_WIDE and PROCESSOR.get("avx512vnni"):
        return call(builder, "x86.avx512.vpdpbusd.512", total.type, total, atoms, row)
    octets, wide = (ir.VectorType(ir.IntType(bits), 4 * LANES) for bits in (8, 32))
    signed = builder.sext(builder.bitcast(row, octets), wide)
    terms = builder.mul(signed, builder.zext(builder.bitcast(atoms, octets), wide))
    for first in range(4):
        total = builder.add(total, shuffled(builder, terms, terms, range(first, 4 * LANES, 4)))
    return total


def block_product(n_rows: int, atom_bits: int, row_bits: int = 16) -> Any:
    """For kernels: writes the products of ``n_rows`` rows with one panel, all given by address.

    A lane holds two features of an atom, or four if the rows too have 8 bits. That needs VNNI, and
    the atoms' bytes are then unsigned.
    """
    i32, i64 = ir.IntType(32), ir.IntType(64)
    sums, floats = ir.VectorType(i32, LANES), ir.VectorType(ir.FloatType(), LANES)
    stored = sums if row_bits == 8 else ir.VectorType(ir.IntType(atom_bits), 2 * LANES)
    stored_bytes = stored.count * stored.element.width // 8
    accumulate = add_fours if row_bits == 8 else _add_pairs

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows, panel, n_groups, out, width, scale = arguments

        def at(address: Any, kind: Any, major: Any, step: Any, minor: Any, size: int) -> Any:
            offset = builder.mul(builder.add(builder.mul(major, step), minor), i64(size))
            return builder.inttoptr(builder.add(address, offset), kind.as_pointer())

        totals = {
            (r, v): cgutils.alloca_once_value(builder, sums(None))
            for r in range(n_rows)
            for v in range(VECTORS)
        }
        with cgutils.for_range(builder, n_groups) as loop:
            places = [
                at(panel, stored, loop.index, i64(VECTORS), i64(v), stored_bytes)
                for v in range(VECTORS)
            ]
            atoms = [builder.load(place, align=1) for place in places]
            for (r, v), total in totals.items():
                group = builder.load(at(rows, i32, i64(r), n_groups, loop.index, 4), align=1)
                row = repeated(builder, group, LANES)
                builder.store(accumulate(builder, builder.load(total), row, atoms[v]), total)
        for (r, v), total in totals.items():
            unscaled = builder.sitofp(builder.load(total), floats)
            values = builder.fmul(unscaled, repeated(builder, scale, LANES))
            builder.store(values, at(out, floats, i64(r), width, i64(v * LANES), 4), align=4)

    @cast(Any, intrinsic)  # Numba's annotation keeps the context, which callers don't pass
    def block(
        typing_context: Any, rows: Any, panel: Any, n_groups: Any, out: Any, width: Any, scale: Any
    ) -> Any:
        return types.void(*[types.int64] * 5, types.float32), generate

    return block
