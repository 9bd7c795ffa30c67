"""Correlations in 16-bit fixed point, which AVX2 and VNNI multiply up to twice as fast as float32.

No BLAS has this product, and Numba won't keep its sums in registers, so the inner block is
written in LLVM's portable vector instructions.
"""

import math
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from dxm._solvers.jit import IS_WIDE, PROCESSOR, kernel, span

IS_FAST = bool(PROCESSOR.get("avx512vnni" if IS_WIDE else "avx2"))
UNIT = 32767  # a vector of length 1; two of them have a product that fits in 32 bits
# A block's sums fill the registers, and a group of panels half of the second cache.
LANES, VECTORS, ROWS, PANELS_IN_CACHE = (16, 4, 6, 8) if IS_WIDE else (8, 2, 6, 16)
PANEL = LANES * VECTORS  # atoms that are interleaved, two features at a time


def error_bound(n_features: int) -> float:
    """How far the product of two vectors of length 1 or less can be from the true one."""
    rounding = 0.5 * np.sqrt(n_features) / UNIT
    return 2 * rounding + rounding**2 + 2.0**-22


@kernel
def _interleave(atoms: np.ndarray, stride: int, scale: float, panels: np.ndarray) -> None:
    for i in range(-(-len(atoms) // stride)):
        atom, place = atoms[i * stride], panels[i // PANEL, :, i % PANEL]
        for f in span(0, len(atom)):
            place[f >> np.uint64(1), f & np.uint64(1)] = np.rint(atom[f] * scale)


def pack(atoms: np.ndarray, stride: int, longest: float) -> np.ndarray:
    """Every ``stride``-th atom, relative to the longest, in panels that are padded with zeros."""
    n_atoms, n_features = atoms[::stride].shape
    n_panels = math.ceil(n_atoms / PANEL)
    n_pairs = math.ceil(n_features / 2)
    panels = np.zeros((n_panels, n_pairs, PANEL, 2), np.int16)
    _interleave(atoms, stride, UNIT / longest, panels)
    return panels


def quantise(directions: np.ndarray) -> np.ndarray:
    """Unit rows, padded to whole blocks and to pairs of features."""
    extra_rows = -len(directions) % ROWS
    extra_features = directions.shape[1] % 2
    rounded = np.rint(directions * UNIT).astype(np.int16)
    return np.pad(rounded, ((0, extra_rows), (0, extra_features)))


def block_product(n_rows: int, atom_bits: int) -> Any:
    """For kernels: writes the products of ``n_rows`` rows with one panel, all given by address."""
    i16, i32, i64, f32 = ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType()
    pairs = ir.VectorType(i16, 2 * LANES)
    stored = ir.VectorType(ir.IntType(atom_bits), 2 * LANES)
    wide = ir.VectorType(i32, 2 * LANES)
    sums = ir.VectorType(i32, LANES)
    floats = ir.VectorType(f32, LANES)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows, panel, n_pairs, out, width, scale = arguments

        def at(address: Any, kind: Any, major: Any, step: Any, minor: Any, size: int) -> Any:
            offset = builder.mul(builder.add(builder.mul(major, step), minor), i64(size))
            return builder.inttoptr(builder.add(address, offset), kind.as_pointer())

        def pick(vector: Any, lanes: Any) -> Any:
            return builder.shuffle_vector(vector, vector, sums(list(lanes)))

        def repeated(value: Any, kind: Any) -> Any:
            return pick(builder.insert_element(kind(None), value, i32(0)), [0] * LANES)

        totals = {
            (r, v): cgutils.alloca_once_value(builder, sums(None))
            for r in range(n_rows)
            for v in range(VECTORS)
        }
        with cgutils.for_range(builder, n_pairs) as loop:
            size = LANES * atom_bits // 4
            places = [
                at(panel, stored, loop.index, i64(VECTORS), i64(v), size) for v in range(VECTORS)
            ]
            atoms = [builder.load(place, align=1) for place in places]
            for (r, v), total in totals.items():
                pair = builder.load(at(rows, i32, i64(r), n_pairs, loop.index, 4), align=2)
                row = builder.bitcast(repeated(pair, sums), pairs)
                terms = builder.mul(builder.sext(row, wide), builder.sext(atoms[v], wide))
                even = pick(terms, range(0, 2 * LANES, 2))
                odd = pick(terms, range(1, 2 * LANES, 2))
                both = builder.add(even, odd)
                builder.store(builder.add(builder.load(total), both), total)
        for (r, v), total in totals.items():
            unscaled = builder.sitofp(builder.load(total), floats)
            values = builder.fmul(unscaled, repeated(scale, floats))
            builder.store(values, at(out, floats, i64(r), width, i64(v * LANES), 4), align=4)

    @cast(Any, intrinsic)  # Numba's annotation keeps the context, which callers don't pass
    def block(
        typing_context: Any, rows: Any, panel: Any, n_pairs: Any, out: Any, width: Any, scale: Any
    ) -> Any:
        return types.void(*[types.int64] * 5, types.float32), generate

    return block


_block = block_product(ROWS, 16)


@kernel
def multiply(rows: np.ndarray, panels: np.ndarray, longest: float, out: np.ndarray) -> None:
    """Fill ``out``, which is float32 and has a column for each place in ``panels``."""
    n_pairs = panels.shape[1]
    width = out.shape[1]
    scale = np.float32(longest / UNIT**2)
    for first in range(0, len(panels), PANELS_IN_CACHE):
        for r in range(0, len(rows), ROWS):
            for p in range(first, min(first + PANELS_IN_CACHE, len(panels))):
                corner = out[r, p * PANEL :].ctypes.data
                _block(rows[r].ctypes.data, panels[p].ctypes.data, n_pairs, corner, width, scale)
