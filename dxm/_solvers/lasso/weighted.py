"""The lasso over a small dictionary, with a penalty for each sample and atom."""

import numpy as np

from dxm._solvers.lasso import working_set
from dxm._solvers.lasso.batch import CERTIFIED, new_batch, row_lengths
from dxm._solvers.lasso.pricing import NO_BYTES, AtomSource
from dxm._solvers.lasso.rounds import ONLY_THESE, advance
from dxm._solvers.lasso.shortlists import Shortlists
from dxm._solvers.lasso.workspace import new_workspace


def solve_weighted(
    samples: np.ndarray, atoms: np.ndarray, penalties: np.ndarray, start: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise ½‖y − xD‖² + Σⱼ penalties[j]·|xⱼ| for each row, from the codes ``start``.

    Returns the codes, and which are uncertified. Dividing an atom by its penalty turns this into
    a plain lasso with penalty 1.
    """
    n_atoms = len(atoms)
    ids = np.argsort(start == 0, axis=1, kind="stable")
    problem = working_set.penalised(1.0)
    residuals = np.array(samples - start @ atoms, order="C")
    batch = new_batch(np.array(samples, order="C"), problem)._replace(
        residuals=residuals,
        misfits=row_lengths(residuals),
        ids=np.array(ids, np.uint32, order="C"),
        values=np.array(np.take_along_axis(start * penalties, ids, axis=1), order="C"),
        sizes=np.count_nonzero(start, axis=1),
    )
    everything = np.arange(n_atoms, dtype=np.uint32)[None]
    counts = np.array([n_atoms])
    lists = Shortlists(everything, np.zeros((1, n_atoms)), counts, np.zeros(1), counts)
    work = new_workspace(n_atoms + 1, *atoms.shape, in_float32=False)
    norms = np.linalg.norm(atoms, axis=1)
    buffer = np.empty(atoms.shape)
    scaled = buffer.view()
    scaled.flags.writeable = False
    codes = np.zeros(start.shape)
    for row, weights in enumerate(1 / penalties):
        np.multiply(atoms, weights[:, None], out=buffer)
        source = AtomSource(scaled, scaled, NO_BYTES, norms * weights, 0.0, 0.0)
        advance(source, problem, batch, np.array([row]), lists, ONLY_THESE, work)
        size = batch.sizes[row]
        codes[row, batch.ids[row, :size]] = batch.values[row, :size]
    return codes / penalties, batch.states != CERTIFIED
