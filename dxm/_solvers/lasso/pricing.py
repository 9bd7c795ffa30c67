"""The correlations of a pool's atoms with the residual, each no more exactly than is needed."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from dxm._solvers.jit import bare, span
from dxm._solvers.lasso.active_set import usable_correlation
from dxm._solvers.lasso.atoms import Atoms, add_rows, correlate, dot, four_from
from dxm._solvers.lasso.packing import PackedRows, round_row
from dxm._solvers.lasso.workspace import Workspace
from dxm._solvers.simd.fixed_point import LANES, add_fours
from dxm._solvers.simd.operations import CACHE_LINE, aligned, parts, put_totals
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


class AtomSource(NamedTuple):
    """A dictionary as the kernels see it."""

    atoms: Atoms
    working: Atoms  # the same, or a float32 copy for a float32 workspace
    bytes: ByteRows
    norms: np.ndarray
    shortest: float
    longest: float


@bare
def price_support(
    source: AtomSource, sample: np.ndarray, size: int, ridge: float, work: Workspace
) -> None:
    """Compute the residual and the support's correlations, in the workspace's precision."""
    residual, in_float32 = work.residual, work.float32_residual
    for part in parts(in_float32, len(sample)):
        in_float32[part] = sample[part]
    add_rows(source.working, work.pool[:size], work.code, -1.0, in_float32)
    for part in parts(residual, len(sample)):
        residual[part] = in_float32[part]
    correlate(source.working, work.pool[:size], in_float32, work.correlation)
    _subtract_ridge(size, ridge, work)


@bare
def _subtract_ridge(size: int, ridge: float, work: Workspace) -> None:
    if ridge:
        for place in range(size):
            work.correlation[place] -= ridge * work.code[place]


@bare
def price_support_exactly(
    source: AtomSource, sample: np.ndarray, size: int, ridge: float, work: Workspace
) -> None:
    """Compute the residual and the support's correlations in float64."""
    residual = work.residual
    for part in parts(residual, len(sample)):
        residual[part] = sample[part]
    add_rows(source.atoms, work.pool[:size], work.code, -1.0, residual)
    correlate(source.atoms, work.pool[:size], residual, work.correlation)
    _subtract_ridge(size, ridge, work)


@bare
def price_others(
    source: AtomSource,
    size: int,
    n_places: int,
    bar: float,
    doubt: float,
    positive: bool,
    work: Workspace,
) -> None:
    """Correlate the places outside the support, well enough to tell whether any exceeds ``bar``.

    An estimate that falls short of it by more than the share ``doubt`` of its bound is believed.
    """
    others, correlation = work.pool[size:n_places], work.correlation[size:]
    in_float32 = work.float32_residual
    if not len(source.bytes.integers):
        correlate(source.working, others, in_float32, correlation)
        return
    errors = work.errors
    estimate(
        source.bytes, source.longest, others, in_float32, work.byte_residual, correlation, errors
    )
    n_sure = 0
    for i in span(0, len(others)):
        n_sure += usable_correlation(correlation[i], positive) - errors[i] > bar
        errors[i] *= doubt
    if not n_sure:
        _price_again(source.working, in_float32, size, n_places, bar, positive, work)


@bare
def _price_again(
    atoms: Atoms,
    residual: np.ndarray,
    size: int,
    n_places: int,
    bar: float,
    positive: bool,
    work: Workspace,
) -> None:
    """Correlate again the atoms outside the support whose errors might hide one above ``bar``."""
    others, correlation = work.pool[size:n_places], work.correlation[size:]
    count = 0
    for i in span(0, len(others)):
        if usable_correlation(correlation[i], positive) + work.errors[i] > bar:
            work.places[count], work.ids[count] = i, others[i]
            count += 1
    correlate(atoms, work.ids[:count], residual, work.values)
    for i in span(0, count):
        correlation[work.places[i]] = work.values[i]


@bare
def price_others_exactly(
    source: AtomSource, size: int, n_places: int, level: float, positive: bool, work: Workspace
) -> None:
    """Outside the support, correlate in float64 wherever float32 can't rule out ``level``."""
    residual, in_float32, n = work.residual, work.float32_residual, len(work.residual)
    for part in parts(in_float32, n):
        in_float32[part] = residual[part]
    error = (n + 4) * 2.0**-24 * source.longest * np.sqrt(dot(residual, residual, n))
    price_others(source, size, n_places, level, 1.0, positive, work)
    for part in parts(work.errors, n_places - size):
        work.errors[part] = error
    _price_again(source.atoms, residual, size, n_places, level, positive, work)
