"""Learning atoms in the unit ball."""

import numpy as np

from dxm._solvers import lasso
from dxm._solvers.jit import kernel
from dxm._solvers.lasso.screening import Dictionary

BATCH_ROWS = 256


@kernel
def _sweep(atoms: np.ndarray, gram: np.ndarray, products: np.ndarray) -> float:
    moved = 0.0
    for k in range(len(atoms)):
        if gram[k, k] > 0:
            atom = atoms[k] + (products[k] - gram[k] @ atoms) / gram[k, k]
            atom /= max(np.sqrt(atom @ atom), 1.0)
            moved = max(moved, np.abs(atom - atoms[k]).max())
            atoms[k] = atom
    return moved


def update_atoms(
    atoms: np.ndarray, gram: np.ndarray, products: np.ndarray, sweeps: int
) -> np.ndarray:
    """Lower ‖X − AD‖² over atoms in the unit ball, from AᵀA and AᵀX, an atom at a time.

    Each move is an exact minimisation, so the objective never rises, and enough sweeps reach the
    optimum. Atoms that no code uses stay as they are.
    """
    atoms, gram, products = (np.array(x, order="C") for x in (atoms, gram, products))
    for _ in range(sweeps):
        if _sweep(atoms, gram, products) < 1e-12:
            break
    return atoms


def learn_online(
    rows: np.ndarray, n_atoms: int, penalty: float, batches: int, rng: np.random.Generator
) -> np.ndarray:
    """Online dictionary learning (Mairal, Bach, Ponce and Sapiro) on unit rows."""
    # The noise tells apart atoms that start from the same row.
    starts = rows[np.resize(rng.permutation(len(rows)), n_atoms)]
    atoms = starts + rng.normal(0, 0.1 / np.sqrt(rows.shape[1]), starts.shape)
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    gram = np.zeros((n_atoms, n_atoms))
    products = np.zeros_like(atoms)
    for number in range(batches):
        batch = rows[rng.permutation(len(rows))[:BATCH_ROWS]]
        solution = lasso.solve(batch, Dictionary(atoms), lasso.penalised(penalty))
        codes = solution.codes.toarray()
        memory = number / (number + 2)  # early codes came from poor atoms
        gram = memory * gram + codes.T @ codes
        products = memory * products + codes.T @ batch
        atoms = update_atoms(atoms, gram, products, 1)
    return atoms
