"""The strongest atoms of rows' sparse codes, which an index keeps so that it can explain a hit.

A method's vectors don't show its codes, so, like flags, they are announced on the side.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from scipy import sparse

from dxm._data.matrices import Matrix
from dxm._store.row_table import SUPPORT_WIDTH

KEPT_ATOMS = SUPPORT_WIDTH // 2
#: A row's support is the numbers of its atoms, and then their coefficients. Unused places are 0.
WIDTH = 2 * KEPT_ATOMS

_collector: ContextVar[np.ndarray | None] = ContextVar("supports", default=None)


@contextmanager
def collecting(n_rows: int) -> Iterator[np.ndarray]:
    """The supports that are announced while one block of rows is encoded."""
    collected = np.zeros((n_rows, WIDTH))
    token = _collector.set(collected)
    try:
        yield collected
    finally:
        _collector.reset(token)


@contextmanager
def of_distinct_rows(n_distinct: int, inverse: np.ndarray) -> Iterator[None]:
    """While only the distinct rows of a block are encoded. ``inverse`` has each row's."""
    outer = _collector.get()
    if outer is None:
        yield
        return
    with collecting(n_distinct) as inner:
        yield
    if len(outer) == len(inverse):
        outer[:] = inner[inverse]


def announce(codes: Matrix) -> None:
    collected = _collector.get()
    if collected is None or len(collected) != codes.shape[0]:
        return
    cells = sparse.coo_array(codes)
    order = np.lexsort((cells.col, -np.abs(cells.data), cells.row))
    rows = cells.row[order]
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
    kept = ranks < KEPT_ATOMS
    collected[:] = 0
    collected[rows[kept], ranks[kept]] = cells.col[order[kept]]
    collected[rows[kept], KEPT_ATOMS + ranks[kept]] = cells.data[order[kept]]


def atoms_in(support: np.ndarray) -> dict[int, float]:
    """Each atom's coefficient, the strongest first."""
    pairs = zip(support[:KEPT_ATOMS].tolist(), support[KEPT_ATOMS:].tolist(), strict=True)
    return {int(atom): weight for atom, weight in pairs if weight}
