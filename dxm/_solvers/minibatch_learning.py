"""Online dictionary learning (Mairal, Bach, Ponce and Sapiro) on rough codes.

A step codes a batch, adds its sums to those of the earlier batches, and takes SliM2's dictionary
step on them. SliM2 itself starts from ``learn_online``, which does the same with certified codes.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from dxm._solvers.dictionary_learning import update_atoms
from dxm._solvers.greedy_descent import Descent, rough_sums

#: A batch counts as its step's number to this power, since early codes came from poor atoms.
FORGETTING = 3
TOLERANCE = 0.05  # of a rough coefficient, as a share of the penalty
CHANGES_AN_ATOM = 4  # the most that a rough code gets


class Learned(NamedTuple):
    atoms: np.ndarray  # (n_atoms, n_features), of unit length
    objective: np.ndarray  # (n_steps,): the mean over each batch, before its step
    n_used: int  # the atoms that any code has used


def learn(
    rows: np.ndarray | sparse.csr_array,
    n_atoms: int,
    penalty: float,
    positive: bool,
    batches: np.ndarray,
    rng: np.random.Generator,
) -> Learned:
    """Lower the mean of ½‖y − xD‖² + penalty·‖x‖₁. ``batches`` has each step's row numbers."""
    # The steps are in float32, so the rows and the penalty are brought to a size of about 1.
    scale = float(max(rows.max(), -rows.min())) or 1.0
    bound = np.float32(penalty / scale)
    lowest = np.float32(-np.inf) if positive else -bound
    descent = Descent(lowest, bound, np.float32(TOLERANCE * bound), CHANGES_AN_ATOM * n_atoms)

    def some_rows(chosen: np.ndarray) -> np.ndarray:
        part = rows[chosen] / scale
        dense = part if isinstance(part, np.ndarray) else part.toarray()
        return np.ascontiguousarray(dense, np.float32)

    def new_atoms(count: int) -> np.ndarray:
        """The noise tells apart atoms that start from the same row, or from an empty one."""
        starts = some_rows(rng.choice(rows.shape[0], count, replace=count > rows.shape[0]))
        return _unit(_unit(starts) + 0.1 * _unit(rng.standard_normal(starts.shape, np.float32)))

    atoms = new_atoms(n_atoms)
    gram = np.zeros((n_atoms, n_atoms), np.float32)
    products = np.zeros_like(atoms)
    objective = np.empty(len(batches))
    for step, chosen in enumerate(batches):
        sums, objective[step] = rough_sums(some_rows(chosen), atoms, descent)
        memory = (step / (step + 1)) ** FORGETTING
        gram = memory * gram + sums.gram
        products = memory * products + sums.products
        # An atom that is lengthened to 1 rebuilds as much with smaller coefficients.
        atoms = _unit(update_atoms(atoms, gram, products, 1))
        idle = np.flatnonzero((gram.diagonal() == 0) | ~atoms.any(axis=1))
        if len(idle):
            atoms[idle] = new_atoms(len(idle))
    n_used = int(np.count_nonzero(gram.diagonal()))
    return Learned(_unit(atoms.astype(np.float64)), objective * scale**2, n_used)


def _unit(rows: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)
