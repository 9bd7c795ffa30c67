"""The strongest atoms of rows' sparse codes, which an index keeps so that it can explain a hit."""

import numpy as np
from scipy import sparse

from dxm._data.matrices import Matrix
from dxm._store.row_table import SUPPORT_WIDTH

KEPT_ATOMS = SUPPORT_WIDTH // 2
#: A row's support is the numbers of its atoms, and then their coefficients. Unused places are 0.
WIDTH = 2 * KEPT_ATOMS


def empty(n_rows: int) -> np.ndarray:
    return np.zeros((n_rows, WIDTH))


def of_codes(codes: Matrix) -> np.ndarray:
    """From codes of shape (n_rows, n_atoms) to supports of shape (n_rows, WIDTH)."""
    cells = sparse.coo_array(codes)
    order = np.lexsort((cells.col, -np.abs(cells.data), cells.row))
    rows = cells.row[order]
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
    kept = ranks < KEPT_ATOMS
    supports = empty(codes.shape[0])
    supports[rows[kept], ranks[kept]] = cells.col[order[kept]]
    supports[rows[kept], KEPT_ATOMS + ranks[kept]] = cells.data[order[kept]]
    return supports


def atoms_in(support: np.ndarray) -> dict[int, float]:
    """Each atom's coefficient, the strongest first."""
    pairs = zip(support[:KEPT_ATOMS].tolist(), support[KEPT_ATOMS:].tolist(), strict=True)
    return {int(atom): weight for atom, weight in pairs if weight}
