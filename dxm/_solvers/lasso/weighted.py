"""The lasso over a small dictionary, with a penalty for each sample and atom."""

import numpy as np

from dxm._solvers.lasso import working_set
from dxm._solvers.lasso.rounds import CERTIFIED, OPEN, Batch, Scale, advance
from dxm._solvers.lasso.screening import Shortlists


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
        ids=np.array(ids, np.int32, order="C"),
        values=np.array(np.take_along_axis(start * penalties, ids, axis=1), order="C"),
        sizes=np.count_nonzero(start, axis=1),
        levels=np.ones(n_rows),
        states=np.full(n_rows, OPEN),
        barred=np.empty((n_rows, 0), int),
    )
    everything = np.arange(n_atoms, dtype=np.int32)[None]
    lists = Shortlists(everything, np.zeros((1, n_atoms)), np.array([n_atoms]), np.zeros(1))
    norms = np.linalg.norm(atoms, axis=1)
    problem = working_set.penalised(1.0)
    buffer = np.empty(atoms.shape)
    scaled = buffer.view()
    scaled.flags.writeable = False
    codes = np.zeros(start.shape)
    for row, weights in enumerate(1 / penalties):
        np.multiply(atoms, weights[:, None], out=buffer)
        scale = Scale(norms * weights, 0.0, 0.0)
        advance(scaled, scale, problem, batch, np.array([row]), lists, True)
        size = batch.sizes[row]
        codes[row, batch.ids[row, :size]] = batch.values[row, :size]
    return codes / penalties, batch.states != CERTIFIED
