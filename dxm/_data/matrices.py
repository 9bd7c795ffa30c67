"""Rows of features, dense or sparse."""

import hashlib
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from dxm._errors import InputError

Matrix = Any  # numpy.ndarray or scipy.sparse.csr_array, samples in rows
SPARSE_BELOW = 0.1  # the share of non-zeros under which the sparse layout is the faster
DENSE_VALUES = 1 << 21  # in a block that is made dense
#: Methods multiply up to four values, and float64 ends near 1e308 and 1e-308.
LARGEST_FEATURE = 1e50
SMALLEST_ROW = 1e-50


def as_matrix(
    values: Any, name: str, row_numbers: Sequence[int] | np.ndarray | None = None
) -> Matrix:
    """Finite float32 or float64 rows. ``values`` is never written to and seldom copied."""
    require_no_mask(values, name)
    try:
        matrix: Matrix = sparse.csr_array(values) if sparse.issparse(values) else np.asarray(values)
        if matrix.dtype == object:
            matrix = matrix.astype(np.float64)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not a table of numbers: {error}") from None
    if matrix.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {matrix.dtype}.")
    check_shape(matrix.shape, name)
    dtype = np.float32 if matrix.dtype == np.float32 else np.float64
    matrix = matrix.astype(dtype, copy=False)
    if sparse.issparse(matrix) and not (matrix.has_canonical_format and matrix.data.all()):
        matrix = matrix.copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    if not np.isfinite(entries(matrix)).all():
        cells = sparse.coo_array(matrix)
        bad = np.flatnonzero(~np.isfinite(cells.data))[0]
        row = cells.row[bad] if row_numbers is None else row_numbers[cells.row[bad]]
        value = "NaN" if np.isnan(cells.data[bad]) else "infinity"
        raise InputError(
            f"{name} holds {value} at row {row}, column {cells.col[bad]} "
            "(from 0). Fill the value in or remove the row."
        )
    return matrix


def require_no_mask(values: Any, name: str) -> None:
    """NumPy's conversions would use the values that lie under the mask."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise InputError(f"{name} has masked values. Fill them in, as with numpy.ma.filled.")


def as_features(
    values: Any, name: str, row_numbers: Sequence[int] | np.ndarray | None = None
) -> Matrix:
    """As ``as_matrix``, at a scale that methods can compute with, as any float32 is."""
    matrix = as_matrix(values, name, row_numbers)
    if matrix.dtype == np.float32:
        return matrix
    sizes = _largest_in_rows(matrix)
    is_huge = sizes > LARGEST_FEATURE
    is_tiny = (sizes > 0) & (sizes < SMALLEST_ROW)
    # A few tiny rows, such as an outlier's likelihoods, do no harm to the others.
    if not is_huge.any() and 2 * is_tiny.sum() <= np.count_nonzero(sizes):
        return matrix
    place = int(is_huge.argmax() if is_huge.any() else is_tiny.argmax())
    row = place if row_numbers is None else row_numbers[place]
    raise InputError(
        f"{name} is too {'large' if is_huge.any() else 'small'} to compute with: the largest "
        f"value in row {row} (from 0) has the size {sizes[place]:.3g}, and dxm takes "
        f"{SMALLEST_ROW:g} to {LARGEST_FEATURE:g}. Rescale the features, alike in training and "
        "in queries."
    )


def _largest_in_rows(matrix: Matrix) -> np.ndarray:
    if sparse.issparse(matrix):
        return abs(matrix).max(axis=1).toarray().ravel()
    return np.maximum(matrix.max(axis=1), -matrix.min(axis=1))


def check_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2 or not shape[1]:
        hint = " For one sample, use reshape(1, -1)." if len(shape) == 1 else ""
        raise InputError(
            f"{name} must be a matrix with a sample in each row, but its shape is {shape}.{hint}"
        )


def entries(matrix: Matrix) -> np.ndarray:
    return matrix.data if sparse.issparse(matrix) else matrix


def dense(matrix: Matrix) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def in_layout(matrix: Matrix, as_sparse: bool) -> Matrix:
    """Float64 in the given layout, so that how rows arrived can't change a bit of a result."""
    if as_sparse:
        return sparse.csr_array(matrix, dtype=np.float64)
    return np.ascontiguousarray(dense(matrix), np.float64)


def stack(parts: list[Matrix]) -> Matrix:
    if any(sparse.issparse(part) for part in parts):
        return sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
    return np.concatenate(parts)


def in_blocks(function: Callable[[Matrix], np.ndarray], rows: Matrix) -> np.ndarray:
    """``function(rows)``, for a function of each row alone that makes dense copies of its input."""
    n_rows, width = rows.shape
    step = max(DENSE_VALUES // width, 1)
    if n_rows <= step:
        return function(rows)
    first = function(rows[:step])
    result = np.empty((n_rows, first.shape[1]), first.dtype)
    result[:step] = first
    for start in range(step, n_rows, step):
        result[start : start + step] = function(rows[start : start + step])
    return result


def row_lengths(matrix: Matrix) -> np.ndarray:
    lengths = _plain_lengths(matrix)
    doubtful = np.flatnonzero(lengths < np.sqrt(np.finfo(lengths.dtype).tiny) * 1e8)
    if len(doubtful):  # their squares may have vanished
        rows = matrix[doubtful]
        sizes = _largest_in_rows(rows)
        lengths[doubtful] = sizes * _plain_lengths(divide_rows(rows, sizes))
    return lengths


def _plain_lengths(matrix: Matrix) -> np.ndarray:
    if sparse.issparse(matrix):
        return np.sqrt(matrix.power(2).sum(axis=1))
    return np.sqrt(np.einsum("ij,ij->i", matrix, matrix))


def divide_rows(matrix: Matrix, divisors: np.ndarray) -> Matrix:
    """Divide each row; one whose divisor is zero stays as it is."""
    divisors = np.where(divisors == 0, 1.0, divisors)
    if sparse.issparse(matrix):
        data = matrix.data / np.repeat(divisors, np.diff(matrix.indptr))
        return sparse.csr_array((data, matrix.indices.copy(), matrix.indptr.copy()), matrix.shape)
    return matrix / divisors[:, None]


def unit_rows(matrix: Matrix) -> Matrix:
    return divide_rows(matrix, row_lengths(matrix))


def row_digests(matrix: Matrix) -> np.ndarray:
    """Sixteen bytes that stand for each row's content."""
    if sparse.issparse(matrix):
        indices = matrix.indices.astype(np.int64)
        rows = (
            indices[start:stop].tobytes() + matrix.data[start:stop].tobytes()
            for start, stop in pairwise(matrix.indptr)
        )
    else:
        rows = ((row + 0).tobytes() for row in matrix)  # adding 0 turns -0.0 into 0.0
    return np.array([hashlib.sha256(row).digest()[:16] for row in rows], "S16")


def distinct_rows(digests: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One row of each content, ordered by content; and for every row, its place among those."""
    _, first, inverse = np.unique(digests, return_index=True, return_inverse=True)
    return first, inverse
