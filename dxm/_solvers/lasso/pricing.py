"""The correlations of a pool's atoms with the residual, each no more exactly than is needed."""

from typing import NamedTuple

import numpy as np

from dxm._solvers.jit import bare, span
from dxm._solvers.lasso.active_set import pull
from dxm._solvers.lasso.atoms import Atoms, add_rows, correlate, dot
from dxm._solvers.lasso.estimates import ByteRows, estimate
from dxm._solvers.lasso.workspace import Workspace
from dxm._solvers.simd.operations import parts


class Source(NamedTuple):
    """A dictionary as the kernels see it."""

    atoms: Atoms
    working: Atoms  # the same, or a float32 copy for a rough workspace
    bytes: ByteRows
    norms: np.ndarray
    shortest: float
    longest: float


@bare
def price_support(
    source: Source, sample: np.ndarray, size: int, ridge: float, work: Workspace
) -> None:
    """Compute the residual and the support's correlations, in the workspace's precision."""
    residual, rough = work.residual, work.rough_residual
    for part in parts(rough, len(sample)):
        rough[part] = sample[part]
    add_rows(source.working, work.pool[:size], work.code, -1.0, rough)
    for part in parts(residual, len(sample)):
        residual[part] = rough[part]
    correlate(source.working, work.pool[:size], rough, work.correlation)
    _subtract_ridge(size, ridge, work)


@bare
def _subtract_ridge(size: int, ridge: float, work: Workspace) -> None:
    if ridge:
        for place in range(size):
            work.correlation[place] -= ridge * work.code[place]


@bare
def price_support_exactly(
    source: Source, sample: np.ndarray, size: int, ridge: float, work: Workspace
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
    source: Source,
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
    rough = work.rough_residual
    if not len(source.bytes.integers):
        correlate(source.working, others, rough, correlation)
        return
    errors = work.errors
    estimate(source.bytes, source.longest, others, rough, work.byte_residual, correlation, errors)
    n_sure = 0
    for i in span(0, len(others)):
        n_sure += pull(correlation[i], positive) - errors[i] > bar
        errors[i] *= doubt
    if not n_sure:
        _price_again(source.working, rough, size, n_places, bar, positive, work)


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
    """For the places outside the support whose errors leave room for a pull above ``bar``."""
    others, correlation = work.pool[size:n_places], work.correlation[size:]
    count = 0
    for i in span(0, len(others)):
        if pull(correlation[i], positive) + work.errors[i] > bar:
            work.places[count], work.ids[count] = i, others[i]
            count += 1
    correlate(atoms, work.ids[:count], residual, work.values)
    for i in span(0, count):
        correlation[work.places[i]] = work.values[i]


@bare
def price_others_exactly(
    source: Source, size: int, n_places: int, level: float, positive: bool, work: Workspace
) -> None:
    """Outside the support, correlate in float64 wherever float32 can't rule out ``level``."""
    residual, rough, n = work.residual, work.rough_residual, len(work.residual)
    for part in parts(rough, n):
        rough[part] = residual[part]
    error = (n + 4) * 2.0**-24 * source.longest * np.sqrt(dot(residual, residual, n))
    price_others(source, size, n_places, level, 1.0, positive, work)
    for part in parts(work.errors, n_places - size):
        work.errors[part] = error
    _price_again(source.atoms, residual, size, n_places, level, positive, work)
