"""Checks that spare a copy, or a table of all values, where a collection has many rows."""

import numpy as np


def is_every_row(rows: np.ndarray, n_rows: int) -> bool:
    """Whether these are 0, 1, 2, … up to the last of so many rows."""
    if rows.shape != (n_rows,) or rows.dtype.kind != "i" or not n_rows:
        return False
    return bool(rows[0] == 0 and rows[-1] == n_rows - 1 and (rows[1:] > rows[:-1]).all())


def repeated_keys(keys: np.ndarray) -> np.ndarray:
    """The keys that equal an earlier one. ``keys`` is sorted in place."""
    keys.sort()
    return keys[1:][keys[1:] == keys[:-1]]
