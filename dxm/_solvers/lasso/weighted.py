"""The lasso over a small dictionary, with a penalty for each sample and atom."""

import numpy as np

from dxm._solvers.lasso import working_set
from dxm._solvers.lasso.pool import Source
from dxm._solvers.lasso.rounds import CERTIFIED, ONLY_THESE, OPEN, Batch, advance
from dxm._solvers.lasso.shortlists import Shortlists
from dxm._solvers.lasso.workspace import new_workspace


def solve_weighted(
    samples: np.ndarray, atoms: np.ndarray, penalties: np.ndarray, start: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise ½‖y − xD‖² + Σⱼ penalties[j]·|xⱼ| for each row, from the codes ``start``.

    Returns the codes, and which are uncertified. Dividing an atom by its penalty turns this into
    a plain lasso with penalty 1.
    """
    n_rows, n_atoms = start.shape
    ids = np.argsort(start == 0, axis=1, kind="stable")
    batch = Batch(
        samples=np.array(samples, order="C"),
        residuals=np.array(samples - start @ atoms, order="C"),
        ids=np.array(ids, np.uint32, order="C"),
        values=np.array(np.take_along_axis(start * penalties, ids, axis=1), order="C"),
        sizes=np.count_nonzero(start, axis=1),
        levels=np.ones(n_rows),
        states=np.full(n_rows, OPEN),
        bounds=np.zeros(n_rows),
        are_rough=np.zeros(n_rows, bool),
        roots=np.empty((n_rows, 0), np.float32),
        have_roots=np.zeros(n_rows, bool),
        barred=np.empty((n_rows, 0), int),
    )
    everything = np.arange(n_atoms, dtype=np.uint32)[None]
    counts = np.array([n_atoms])
    lists = Shortlists(everything, np.zeros((1, n_atoms)), counts, np.zeros(1), counts)
    work = new_workspace(n_atoms + 1, *atoms.shape, rough=False)
    norms = np.linalg.norm(atoms, axis=1)
    problem = working_set.penalised(1.0)
    buffer = np.empty(atoms.shape)
    scaled = buffer.view()
    scaled.flags.writeable = False
    codes = np.zeros(start.shape)
    for row, weights in enumerate(1 / penalties):
        np.multiply(atoms, weights[:, None], out=buffer)
        source = Source(scaled, scaled, norms * weights, 0.0, 0.0)
        advance(source, problem, batch, np.array([row]), lists, ONLY_THESE, work)
        size = batch.sizes[row]
        codes[row, batch.ids[row, :size]] = batch.values[row, :size]
    return codes / penalties, batch.states != CERTIFIED
