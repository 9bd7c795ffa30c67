"""The correlations of a pool's atoms with the residual, each no more exactly than is needed."""

from typing import NamedTuple

import numpy as np

from dxm._solvers.jit import bare, span
from dxm._solvers.lasso.active_set import usable_correlation
from dxm._solvers.lasso.atoms import Atoms, add_rows, correlate, dot
from dxm._solvers.lasso.packing import PackedRows, round_row
from dxm._solvers.lasso.workspace import Workspace
from dxm._solvers.simd.operations import CACHE_LINE, aligned, parts

FEWEST_FEATURES = 256  # shorter atoms don't repay rounding the residual in every pass
SMALLEST_STEP = 1e-30


class ByteRows(NamedTuple):
    """The bytes of ``PackedRows`` atoms, a row each. Without rows, nothing is estimated."""

    groups: np.ndarray  # of four bytes
    steps: np.ndarray
    lows: np.ndarray
    errors: np.ndarray

    @classmethod
    def of(cls, atoms: PackedRows) -> "ByteRows":
        n_panels, n_groups, panel = atoms.panels.shape
        padding = -n_groups % (CACHE_LINE // 4)
        groups = aligned((n_panels, panel, n_groups + padding), np.int32)
        groups[:, :, :n_groups] = atoms.panels.swapaxes(1, 2)
        return cls(groups.reshape(n_panels * panel, -1), atoms.steps, atoms.lows, atoms.errors)


NO_BYTES = ByteRows(np.empty((0, 0), np.int32), *np.empty((3, 0), np.float32))


@bare
def estimate(
    atoms: ByteRows,
    longest: float,
    ids: np.ndarray,
    residual: np.ndarray,
    integers: np.ndarray,
    groups: np.ndarray,
    out: np.ndarray,
    errors: np.ndarray,
) -> None:
    """As ``correlate``, with a bound on each one's error.

    ``integers`` is padded space for the residual's bytes, and ``groups`` is the same in fours.
    """
    rounded = round_row(residual, True, SMALLEST_STEP, integers)
    correlate(atoms.groups, ids, groups, out)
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
    if not len(source.bytes.groups):
        correlate(source.working, others, in_float32, correlation)
        return
    errors = work.errors
    integers, groups = work.byte_residual, work.byte_groups
    estimate(
        source.bytes, source.longest, others, in_float32, integers, groups, correlation, errors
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
