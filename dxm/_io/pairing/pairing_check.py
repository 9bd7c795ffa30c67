"""Checking a pairing by the features, where two modalities share a space."""

import numpy as np

from dxm._data.matrices import dense, stack, unit_rows
from dxm._io.variable import Variable

SAMPLE = 200
FEWEST_FOUND = 8
WIDEST = 1 << 14  # wider rows are sparse counts, which the sample would make dense


def confirms_pairing(few: Variable, many: Variable, parents: np.ndarray) -> bool:
    """Whether most of a sample of the children in ``many`` lie nearest to their parent in ``few``.

    ``parents`` is the parent index, of shape (n_children,).
    """
    if few.shape[1:] != many.shape[1:] or not few.is_matrix or few.shape[1] > WIDEST:
        return False
    n_items = min(few.shape[0], SAMPLE)
    rows = np.flatnonzero(parents < n_items)[: 5 * SAMPLE]
    similarities = _centred(many, rows) @ _centred(few, np.arange(n_items)).T
    found = np.count_nonzero(similarities.argmax(axis=1) == parents[rows])
    chance = len(rows) / n_items
    return bool(found >= max(len(rows) / 2, 2 * chance, FEWEST_FOUND))


def in_runs(n_few: int, n_many: int) -> np.ndarray:
    """The parent index where each parent's children are consecutive: 0, 0, 1, 1, …."""
    return np.arange(n_many) // (n_many // n_few)


def _centred(variable: Variable, rows: np.ndarray) -> np.ndarray:
    values = dense(stack(list(variable.blocks(rows, variable.nan_rows(rows))))).astype(float)
    return unit_rows(values - values.mean(axis=0))
