"""Samples that are coded together, and what each keeps from one round to the next."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dxm._solvers.jit import bare, span
from dxm._solvers.lasso import inverse_root
from dxm._solvers.lasso.active_set import Problem
from dxm._solvers.lasso.atoms import dot
from dxm._solvers.lasso.workspace import Workspace
from dxm._solvers.simd.operations import CACHE_LINE

BATCH_ROWS = 1024
BATCH_VALUES = 1 << 23  # bounds a batch of very wide samples
OPEN, STALLED, CERTIFIED, OUT_OF_REACH = range(4)


class Batch(NamedTuple):
    """The samples of a batch and their codes so far, a row each."""

    samples: np.ndarray
    lengths: np.ndarray
    residuals: np.ndarray
    misfits: np.ndarray  # the residuals' lengths
    ids: np.ndarray
    values: np.ndarray
    sizes: np.ndarray
    levels: np.ndarray
    states: np.ndarray
    bounds: np.ndarray  # below the l1 norm of any code that meets ε
    are_float32: np.ndarray  # whether float32 will do to find the support
    roots: np.ndarray  # a float32 support's inverse root, which saves factorising it again
    have_roots: np.ndarray
    excluded: np.ndarray  # for each row, the atoms that it may not use, filled up with -1


def row_lengths(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))


def dense_blocks(samples: np.ndarray | sparse.csr_array) -> Iterator[tuple[slice, np.ndarray]]:
    """At least one block of rows, each a copy in float64."""
    step = min(max(BATCH_VALUES // samples.shape[1], 1), BATCH_ROWS)
    for start in range(0, max(samples.shape[0], 1), step):
        block = slice(start, start + step)
        part = samples[block]
        rows = part if isinstance(part, np.ndarray) else part.toarray()
        yield block, np.array(rows, float, order="C")


def new_batch(samples: np.ndarray, problem: Problem) -> Batch:
    """Zero codes without space to grow, none of them float32."""
    n, lengths = len(samples), row_lengths(samples)
    return Batch(
        samples=samples,
        lengths=lengths,
        residuals=samples.copy(),
        misfits=lengths.copy(),
        ids=np.empty((n, 0), np.uint32),
        values=np.empty((n, 0)),
        sizes=np.zeros(n, np.int64),
        levels=np.full(n, np.inf if problem.constrained else problem.penalty),
        states=np.where(lengths <= problem.epsilon, CERTIFIED, OPEN),
        bounds=np.zeros(n),
        are_float32=np.zeros(n, bool),
        roots=np.empty((n, 0), np.float32),
        have_roots=np.zeros(n, bool),
        excluded=np.empty((n, 0), int),
    )


def with_capacity(batch: Batch, capacity: int) -> Batch:
    shape, used = (len(batch.sizes), capacity), batch.sizes.max(initial=0)
    ids, values = np.empty(shape, np.uint32), np.empty(shape)
    ids[:, :used], values[:, :used] = batch.ids[:, :used], batch.values[:, :used]
    return batch._replace(ids=ids, values=values)


def with_root_capacity(batch: Batch, size: int) -> Batch:
    """Roots that were kept in less space are forgotten."""
    capacity = size * size + CACHE_LINE
    if capacity <= batch.roots.shape[1]:
        return batch
    n = len(batch.sizes)
    return batch._replace(roots=np.empty((n, capacity), np.float32), have_roots=np.zeros(n, bool))


def codes_of(batch: Batch, n_atoms: int) -> sparse.csr_array:
    width = batch.sizes.max(initial=0)
    used = np.arange(width) < batch.sizes[:, None]
    ids = batch.ids[:, :width][used].astype(np.int32)
    arrays = (batch.values[:, :width][used], ids, np.append(0, np.cumsum(batch.sizes)))
    return sparse.csr_array(arrays, shape=(len(used), n_atoms))


@bare
def _mark(batch: Batch, row: int, value: bool, marks: np.ndarray) -> None:
    for place in range(batch.sizes[row]):
        marks[batch.ids[row, place]] = value
    for atom in batch.excluded[row]:
        if atom >= 0:
            marks[atom] = value


@bare
def load(
    batch: Batch, row: int, ids: np.ndarray, values: np.ndarray, work: Workspace
) -> tuple[int, float]:
    """Pool a row's support and its shortlist. Returns their number, and the best new value."""
    n_places = batch.sizes[row]
    for place in range(n_places):
        work.pool[place], work.code[place] = batch.ids[row, place], batch.values[row, place]
        work.sign[place] = np.copysign(1.0, work.code[place])
    _mark(batch, row, True, work.is_pooled)
    best = 0.0
    for i, atom in enumerate(ids):
        is_new = not work.is_pooled[atom]
        work.pool[np.uint64(n_places)] = atom
        n_places += is_new
        if is_new and values[i] > best:
            best = values[i]
    _mark(batch, row, False, work.is_pooled)
    return n_places, best


@bare
def save(batch: Batch, row: int, size: int, work: Workspace) -> None:
    kept = 0
    for place in range(size):
        batch.ids[row, kept], batch.values[row, kept] = work.pool[place], work.code[place]
        kept += work.code[place] != 0.0
    batch.sizes[row] = kept
    residual = work.residual
    for f in span(0, len(residual)):
        batch.residuals[row, f] = residual[f]
    batch.misfits[row] = np.sqrt(dot(residual, residual, len(residual)))


@bare
def save_root(batch: Batch, row: int, size: int, work: Workspace) -> None:
    fits = size * size + CACHE_LINE <= batch.roots.shape[1]
    is_needed = work.is_float32 and batch.states[row] < CERTIFIED
    batch.have_roots[row] = is_needed and fits and size == batch.sizes[row]
    if batch.have_roots[row]:
        inverse_root.save(work.root, size, batch.roots[row])
