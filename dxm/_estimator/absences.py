"""Finding the training rows that lack a modality, in whatever form ``fit`` gets them."""

from collections.abc import Mapping
from typing import Any

import dask
import numpy as np
from scipy import sparse

from dxm._data.absent_rows import emptied, nan_rows
from dxm._errors import InputError
from dxm._store.arrays import LazyRows
from dxm._store.selections import Selection, WithAbsentRows

FEWEST_COMPLETE_ROWS = 2


def separated(rows: Any) -> tuple[Any, np.ndarray | None]:
    """The rows with the missing ones empty, and which those are, if any."""
    if isinstance(rows, WithAbsentRows):
        absent = rows.absent.read()
        return rows.source, absent if absent.any() else None
    matrix = _floats_in_memory(rows)
    if matrix is None:
        return rows, None
    absent = nan_rows(matrix)
    return (emptied(matrix, absent), absent) if absent.any() else (rows, None)


def _floats_in_memory(rows: Any) -> Any:
    """None for anything else, which is checked where it is read."""
    is_lazy = isinstance(rows, LazyRows) or dask.is_dask_collection(rows)
    if is_lazy or hasattr(rows, "chunks"):
        return None
    try:
        matrix = rows if sparse.issparse(rows) else np.asarray(rows)
    except (TypeError, ValueError, RuntimeError):
        return None
    is_matrix = matrix.ndim == 2 and matrix.shape[1] > 0
    return matrix if is_matrix and matrix.dtype.kind == "f" else None


def incomplete_rows(features: Any) -> np.ndarray | None:
    """Of a direct call to a user's ``fit``. None if no row lacks anything."""
    if not isinstance(features, Mapping):
        return None
    masks = [absent for _, absent in map(separated, features.values()) if absent is not None]
    if not masks:
        return None
    if len({np.shape(rows)[:1] for rows in features.values()}) > 1:
        raise InputError("Training rows come in pairs, but the modalities' row counts differ.")
    return np.logical_or.reduce(masks)


def some_rows(values: Any, chosen: np.ndarray) -> Any:
    """Of features, labels or groups."""
    if isinstance(values, Mapping):
        return {modality: some_rows(rows, chosen) for modality, rows in values.items()}
    if isinstance(values, LazyRows):
        return Selection(values, chosen)
    if sparse.issparse(values):
        return values.tocsr()[chosen]
    if isinstance(values, list | tuple):
        return [values[row] for row in chosen]
    return getattr(values, "iloc", values)[chosen]


def require_complete_rows(method: str, n_complete: int, n_rows: int) -> None:
    if n_complete < FEWEST_COMPLETE_ROWS:
        raise InputError(
            f"{method} learns only from rows that have every modality, and {n_complete} of the "
            f"{n_rows} training rows do. ksrsm, srsm and sm learn from the others too."
        )


def left_out_note(method: str, n_rows: int) -> str:
    return f"{method} left out {n_rows} training rows that lack a modality."
