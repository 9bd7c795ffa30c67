"""Products of integers: of 16 bits, up to twice as fast as float32's, and of 8 bits, four times.

No BLAS has this product, and Numba won't keep its sums in registers, so the inner block is
written in LLVM's vector instructions.
"""

from typing import Any, cast

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from dxm._solvers.jit import IS_WIDE, PROCESSOR, SETTINGS
from dxm._solvers.simd.registers import Lanes, call, operation, repeated, shuffled

# LLVM doesn't list the dot product among an Arm core's features, but knows that these have it.
_SDOT_CORES = ("apple-m", "neoverse-", "oryon", "ampere", "cortex-x", "cortex-a76", "cortex-a78")
_CORE = SETTINGS.CPU_NAME or binding.get_host_cpu_name()

HAS_SDOT = bool(PROCESSOR.get("dotprod", _CORE.startswith(_SDOT_CORES)))
HAS_VNNI = bool(PROCESSOR.get("avx512vnni" if IS_WIDE else "avxvnni"))
#: Whether one instruction adds four products of bytes to a sum of 32 bits.
HAS_DOT = HAS_VNNI or HAS_SDOT
#: Without that, x86 is fast only while it adds bytes' products in 16 bits: see ``RUN_FEATURES``.
SUMS_IN_SHORTS = bool(PROCESSOR.get("avx512bw" if IS_WIDE else "avx2")) and not HAS_VNNI
#: Whether products of such integers are faster than those of float32.
HAS_BYTES = HAS_DOT or SUMS_IN_SHORTS
HAS_WORDS = HAS_VNNI or SUMS_IN_SHORTS

#: Where ``SUMS_IN_SHORTS``, a sum takes half of each *run* of so many features: of every four, the
#: first two or the last two. It can't overflow if that half of the atom is at most 255 long, and
#: the row's positive entries there, like its negative ones, make a vector at most 128 long.
RUN_FEATURES = 64
#: The least of an atom's bytes. Arm multiplies two signed bytes, and x86 a signed and an unsigned.
LEAST_BYTE = -128 if HAS_SDOT else 0
UNIT = 32767  # a vector of length 1; two of them have a product that fits in 32 bits
LANES, VECTORS, ROWS = (16, 4, 6) if IS_WIDE else (8, 2, 6)  # a block's sums fill the registers
PANEL = LANES * VECTORS  # atoms that are interleaved, a lane each

WORDS = ir.VectorType(ir.IntType(32), LANES)
SHORTS = ir.VectorType(ir.IntType(16), 2 * LANES)
_BYTES = ir.VectorType(ir.IntType(8), 4 * LANES)


def _add_pairs(builder: Any, total: Any, row: Any, atoms: Any) -> Any:
    wide = ir.VectorType(ir.IntType(32), 2 * LANES)
    pairs = builder.bitcast(row, ir.VectorType(ir.IntType(16), 2 * LANES))
    terms = builder.mul(builder.sext(pairs, wide), builder.sext(atoms, wide))
    even = shuffled(builder, terms, terms, range(0, 2 * LANES, 2))
    odd = shuffled(builder, terms, terms, range(1, 2 * LANES, 2))
    return builder.add(total, builder.add(even, odd))


def add_fours(builder: Any, total: Any, row: Any, atoms: Any) -> Any:
    """To each lane, the products of its four bytes.

    The row's are signed, and the atoms' start at ``LEAST_BYTE``.
    """
    if HAS_VNNI:
        return call(builder, f"x86.avx512.vpdpbusd.{32 * LANES}", WORDS, total, atoms, row)
    if HAS_SDOT:
        return _add_by_sdot(builder, total, row, atoms)
    if SUMS_IN_SHORTS:
        return add_shorts(builder, total, add_twos(builder, SHORTS(None), row, atoms))
    wide = ir.VectorType(ir.IntType(32), 4 * LANES)
    signed = builder.sext(builder.bitcast(row, _BYTES), wide)
    terms = builder.mul(signed, builder.zext(builder.bitcast(atoms, _BYTES), wide))
    for first in range(4):
        total = builder.add(total, shuffled(builder, terms, terms, range(first, 4 * LANES, 4)))
    return total


def _add_by_sdot(builder: Any, total: Any, row: Any, atoms: Any) -> Any:
    """Two of Arm's registers make one here."""
    octets = ir.VectorType(ir.IntType(8), 16)
    halves = []
    for lanes in (range(4), range(4, 8)):
        sums, *factors = (shuffled(builder, one, one, lanes) for one in (total, atoms, row))
        factors = [builder.bitcast(factor, octets) for factor in factors]
        halves.append(call(builder, "aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, *factors))
    return shuffled(builder, halves[0], halves[1], range(LANES))


def add_twos(builder: Any, shorts: Any, row: Any, atoms: Any) -> Any:
    """As ``add_fours``, to each half of a lane."""
    unsigned, signed = builder.bitcast(atoms, _BYTES), builder.bitcast(row, _BYTES)
    name = "x86.avx512.pmaddubs.w.512" if IS_WIDE else "x86.avx2.pmadd.ub.sw"
    return builder.add(shorts, call(builder, name, SHORTS, unsigned, signed))


def add_shorts(builder: Any, total: Any, shorts: Any) -> Any:
    """To each lane, the two halves of that lane of ``shorts``."""
    ones = SHORTS([1] * SHORTS.count)
    name = "x86.avx512.pmaddw.d.512" if IS_WIDE else "x86.avx2.pmadd.wd"
    return builder.add(total, call(builder, name, WORDS, shorts, ones))


@operation
def larger_half(typing_context: Any, register: Any) -> Any:
    """The larger of two sums: that of the first two of every four lanes, and that of the others."""
    if not isinstance(register, Lanes):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        halves = [register.register.element(0)] * 2
        for lane in range(register.count):
            value = builder.extract_element(arguments[0], ir.IntType(32)(lane))
            half = lane % 4 // 2
            halves[half] = builder.fadd(halves[half], value)
        return builder.select(builder.fcmp_ordered(">", *halves), *halves)

    return register.dtype(register), generate


def block_product(n_rows: int, atom_bits: int, row_bits: int = 16) -> Any:
    """For kernels: writes the products of ``n_rows`` rows with one panel, all given by address.

    A lane holds a *group*: two features of an atom, or four if the rows too have 8 bits.
    """
    i32, i64 = ir.IntType(32), ir.IntType(64)
    floats = ir.VectorType(ir.FloatType(), LANES)
    stored = WORDS if row_bits == 8 else ir.VectorType(ir.IntType(atom_bits), 2 * LANES)
    stored_bytes = stored.count * stored.element.width // 8
    places = [(r, v) for r in range(n_rows) for v in range(VECTORS)]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows, panel, n_groups, out, width, scale = arguments

        def at(address: Any, kind: Any, major: Any, step: Any, minor: Any, size: int) -> Any:
            offset = builder.mul(builder.add(builder.mul(major, step), minor), i64(size))
            return builder.inttoptr(builder.add(address, offset), kind.as_pointer())

        def zeros(kind: Any) -> dict[tuple[int, int], Any]:
            return {place: cgutils.alloca_once_value(builder, kind(None)) for place in places}

        def add_groups(start: Any, stop: Any, add: Any, totals: dict[tuple[int, int], Any]) -> None:
            with cgutils.for_range(builder, stop, start) as loop:
                addresses = [
                    at(panel, stored, loop.index, i64(VECTORS), i64(v), stored_bytes)
                    for v in range(VECTORS)
                ]
                atoms = [builder.load(address, align=1) for address in addresses]
                for (r, v), total in totals.items():
                    group = builder.load(at(rows, i32, i64(r), n_groups, loop.index, 4), align=1)
                    row = repeated(builder, group, LANES)
                    builder.store(add(builder, builder.load(total), row, atoms[v]), total)

        totals = zeros(WORDS)
        if row_bits == 8 and SUMS_IN_SHORTS:
            run = i64(RUN_FEATURES // 4)
            with cgutils.for_range_slice(builder, i64(0), n_groups, run) as (start, _):
                stop = call(builder, "smin.i64", i64, builder.add(start, run), n_groups)
                shorts = zeros(SHORTS)
                add_groups(start, stop, add_twos, shorts)
                for place, total in totals.items():
                    both = builder.load(total), builder.load(shorts[place])
                    builder.store(add_shorts(builder, *both), total)
        else:
            add_groups(i64(0), n_groups, add_fours if row_bits == 8 else _add_pairs, totals)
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
