"""Rows that lack a modality. They are kept as empty rows, beside a mask that marks them."""

import numpy as np
from scipy import sparse

from dxm._data.matrices import Matrix


def nan_rows(matrix: Matrix) -> np.ndarray:
    """Which rows are NaN throughout."""
    if sparse.issparse(matrix):
        cells = sparse.coo_array(matrix)
        counts = np.bincount(cells.row[np.isnan(cells.data)], minlength=matrix.shape[0])
        return counts == matrix.shape[1]
    marks = np.isnan(matrix[:, 0])
    marks[marks] = np.isnan(matrix[marks]).all(axis=1)
    return marks


def emptied(matrix: Matrix, marks: np.ndarray) -> Matrix:
    """With zeros in the marked rows, whatever they held. ``matrix`` is never written to."""
    if not marks.any():
        return matrix
    if not sparse.issparse(matrix):
        return np.where(marks[:, None], 0, matrix)
    rows = sparse.csr_array(matrix, copy=True)
    rows.data[np.repeat(marks, np.diff(rows.indptr))] = 0
    rows.eliminate_zeros()
    return rows


def spread(values: np.ndarray, places: np.ndarray, n_rows: int) -> np.ndarray:
    """``values`` in these places among so many rows, and zeros in the others."""
    rows = np.zeros((n_rows, *values.shape[1:]), values.dtype)
    rows[places] = values
    return rows
