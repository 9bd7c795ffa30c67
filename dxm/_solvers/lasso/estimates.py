"""Correlations of chosen atoms from their bytes, which are a quarter as much to fetch as floats."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from dxm._solvers.jit import bare
from dxm._solvers.lasso.atoms import four_from
from dxm._solvers.lasso.packing import PackedRows, round_row
from dxm._solvers.simd.fixed_point import LANES, add_fours
from dxm._solvers.simd.operations import CACHE_LINE, aligned, put_totals
from dxm._solvers.simd.registers import Lanes, operation

FEWEST_FEATURES = 256  # shorter atoms don't repay rounding the residual in every pass
SMALLEST_STEP = 1e-30


class ByteRows(NamedTuple):
    """The bytes of ``PackedRows`` atoms, a row each. Without rows, nothing is estimated."""

    integers: np.ndarray
    steps: np.ndarray
    lows: np.ndarray
    errors: np.ndarray

    @classmethod
    def of(cls, atoms: PackedRows) -> "ByteRows":
        n_panels, n_groups, panel = atoms.panels.shape
        padding = -n_groups % (CACHE_LINE // 4)
        groups = aligned((n_panels, panel, n_groups + padding), np.int32)
        groups[:, :, :n_groups] = atoms.panels.swapaxes(1, 2)
        integers = groups.reshape(n_panels * panel, -1).view(np.uint8)
        return cls(integers, atoms.steps, atoms.lows, atoms.errors)


NO_BYTES = ByteRows(np.empty((0, 0), np.uint8), *np.empty((3, 0), np.float32))


@operation
def _products(typing_context: Any, atom: Any, residual: Any, n_registers: Any) -> Any:
    """A register whose total is the product of two rows of bytes, given by address."""
    floats = Lanes(types.float32)
    sums = ir.VectorType(ir.IntType(32), floats.count)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        atom, residual = (builder.inttoptr(address, sums.as_pointer()) for address in arguments[:2])
        total = cgutils.alloca_once_value(builder, sums(None))
        with cgutils.for_range(builder, arguments[2]) as loop:
            of_atom = builder.load(builder.gep(atom, [loop.index]), align=1)
            of_residual = builder.load(builder.gep(residual, [loop.index]), align=1)
            builder.store(add_fours(builder, builder.load(total), of_residual, of_atom), total)
        return builder.sitofp(builder.load(total), floats.register)

    return floats(types.int64, types.int64, types.int64), generate


@bare
def estimate(
    atoms: ByteRows,
    longest: float,
    ids: np.ndarray,
    residual: np.ndarray,
    integers: np.ndarray,
    out: np.ndarray,
    errors: np.ndarray,
) -> None:
    """As ``correlate``, with a bound on each one's error. ``integers`` is padded space."""
    rounded = round_row(residual, True, SMALLEST_STEP, integers)
    rows, asked = atoms.integers, integers.ctypes.data
    n_registers = rows.shape[1] // (4 * LANES)
    for i in range(0, len(ids), 4):
        four = four_from(ids, i)
        a = _products(rows[four[0]].ctypes.data, asked, n_registers)
        b = _products(rows[four[1]].ctypes.data, asked, n_registers)
        c = _products(rows[four[2]].ctypes.data, asked, n_registers)
        d = _products(rows[four[3]].ctypes.data, asked, n_registers)
        put_totals(out, i, a, b, c, d)
    for i, atom in enumerate(ids):
        out[i] = out[i] * rounded.step * atoms.steps[atom] + rounded.sum * atoms.lows[atom]
        errors[i] = (rounded.length + rounded.error) * atoms.errors[atom] + rounded.error * longest
