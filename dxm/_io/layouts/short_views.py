"""A view that lists only the samples that have it, made as long as its mask."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from dxm._data.gaps import spread
from dxm._io.request import Ambiguity, Answer
from dxm._io.variable import LazyArray, Variable


class _Spread(LazyArray):
    def __init__(self, view: Variable, present: np.ndarray) -> None:
        self._view = view
        self._present = present
        self._places = np.cumsum(present) - 1
        self.shape = (len(present), view.shape[1])
        self.dtype = view.values.dtype

    def __getitem__(self, key: Any) -> np.ndarray:
        rows = np.arange(self.shape[0])[key] if key is ... or isinstance(key, slice) else key
        listed = np.flatnonzero(self._present[rows])
        if not len(listed):
            return np.zeros((len(rows), self.shape[1]), self.dtype)
        return spread(self._view.take(self._places[rows[listed]]), listed, len(rows))


def sample_axes(view: Variable, present: np.ndarray) -> list[int]:
    """The axes that have a place for every sample, or for every one that has the view."""
    if not view.is_numeric or len(view.shape) not in (1, 2):
        return []
    lengths = {len(present)}
    if len(view.shape) == 2 and view.ids is None and view.metadata is None:
        lengths.add(int(present.sum()))
    axes = [0] if view.is_oriented else range(len(view.shape))
    return [axis for axis in axes if view.shape[axis] in lengths]


def full_length(view: Variable, present: np.ndarray, samples: str | None) -> Variable:
    axes = sample_axes(view, present)
    if len(axes) > 1 and samples:
        axes = [int(samples == "columns")]
    if all(view.shape[axis] == len(present) for axis in axes):
        return view
    if len(axes) > 1:
        raise Ambiguity(
            f"{view} is {view.shape[0]} × {view.shape[1]}, and {present.sum()} of {len(present)} "
            "samples have it, so it is ambiguous whether they are its rows or its columns.",
            Answer("If they are rows", samples="rows"),
            Answer("If they are columns", samples="columns"),
        )
    listed = view.transposed() if axes[0] else view
    values: Any = _Spread(listed, present)
    if sparse.issparse(view.values):
        placing = sparse.eye_array(len(present), dtype=view.values.dtype, format="csc")
        rows = listed.take(np.arange(listed.shape[0]))
        values = sparse.csr_array(placing[:, np.flatnonzero(present)] @ rows)
    # Having columns, even unnamed ones, says that its samples are rows.
    return replace(view, values=values, flipped=False, columns=view.columns or [])
