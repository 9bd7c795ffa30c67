"""Reading a score matrix a few queries at a time."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import rankdata

from dxm._data import texts
from dxm._data.matrices import dense, require_no_mask
from dxm._errors import InputError, warn
from dxm._io.addresses import pick
from dxm._io.formats.by_suffix import read_file
from dxm._io.formats.libsvm import widened
from dxm._io.scores.axes import Axis, AxisListing
from dxm._io.variable import ReadOptions, Variable
from dxm._metrics.grid import GIVEN, with_finite_fillers


def open_scores(scores: Any, reading: ReadOptions) -> Variable:
    """From ``FILE[:VARIABLE]``, or from a matrix or a data frame in memory."""
    if isinstance(scores, str | os.PathLike):
        variable = pick(scores, "scores", lambda path: read_file(path, reading))
    elif hasattr(scores, "columns") and hasattr(scores, "index"):
        ids, columns = texts.as_texts(list(map(str, scores.index))), list(map(str, scores.columns))
        variable = Variable("scores", "", scores.to_numpy(), columns=columns, ids=ids)
    else:
        require_no_mask(scores, "scores")
        is_sliced = isinstance(getattr(scores, "dtype", None), np.dtype)
        variable = Variable("scores", "", scores if is_sliced else np.asarray(scores))
    variable.check_usable()
    if not variable.is_numeric or len(variable.shape) != 2:
        raise InputError(
            f"{variable} is not a matrix of numbers, with a row for each query and a column for "
            f"each gallery item. Its shape is {variable.shape}."
        )
    return variable


@dataclass(frozen=True)
class ScoreMatrix:
    """Its rows are the distinct queries and its columns the distinct items, however stored."""

    variable: Variable
    rows: AxisListing
    columns: AxisListing
    are_distances: bool

    @classmethod
    def of(
        cls, variable: Variable, queries: Axis, items: Axis, transpose: bool, distances: bool
    ) -> "ScoreMatrix":
        row_names = None if variable.ids is None else variable.ids.to_pylist()
        column_names = variable.columns
        sides = ["rows", "columns"]
        if variable.first_index is not None:  # LIBSVM leaves out the last columns if they are zero
            lengths = (queries if transpose else items).lengths
            if width := next((n for n in lengths if n >= variable.shape[1]), None):
                variable = widened(variable, variable.first_index, width)
        _require_shape(variable, queries, items, transpose)
        if transpose:
            variable = variable.transposed()
            row_names, column_names = column_names, row_names
            sides.reverse()
        variable = variable.by_rows()
        n_rows, n_columns = variable.shape
        rows = queries.listing(n_rows, row_names, f"the {sides[0]} of {variable}")
        columns = items.listing(n_columns, column_names, f"the {sides[1]} of {variable}")
        _check_order(rows, columns, f"The {sides[0]} of {variable}")
        _check_order(columns, rows, f"The {sides[1]} of {variable}")
        return cls(variable, rows, columns, distances)

    def stored(self, positions: np.ndarray) -> np.ndarray:
        """Some rows with all of their columns, so that higher is closer."""
        values = np.array(dense(self.variable.take(positions)), np.float64)
        return -values if self.are_distances else values

    def scores(self, queries: np.ndarray) -> np.ndarray:
        """Minus infinity, as for an item that was never retrieved, ranks last."""
        positions = self.rows.positions[queries]
        values = self.stored(positions)[:, self.columns.positions]
        if len(bad := np.argwhere(np.isnan(values) | (values == np.inf))):
            row, column = bad[0]
            value = -values[row, column] if self.are_distances else values[row, column]
            raise InputError(
                f"{self.variable} has {value} for query {positions[row]} and item "
                f"{self.columns.positions[column]}, counted from 0. Every pair needs a score: "
                f"write {'inf' if self.are_distances else '-inf'} for one that should rank last."
            )
        return values

    def levels(self, queries: np.ndarray) -> np.ndarray:
        """Each query's order of the items, as whole numbers. Higher is closer."""
        rounded = GIVEN.rounded(with_finite_fillers(self.scores(queries)))
        return rankdata(rounded, "dense", axis=1).astype(np.int32)


def _check_order(listing: AxisListing, other: AxisListing, what: str) -> None:
    if other.is_reordered and not listing.is_named:
        raise InputError(
            f"{what} don't have the data set's ids, while the other side of the matrix is in "
            "another order than the split, so their order can't be told. Give both their ids."
        )
    if listing.is_misnamed:
        warn(f"{what} have names that are not the data set's ids, so they go by position.")


def _require_shape(variable: Variable, queries: Axis, items: Axis, transpose: bool) -> None:
    down, across = (items, queries) if transpose else (queries, items)
    n_rows, n_columns = variable.shape
    if n_rows in down.lengths and n_columns in across.lengths:
        return
    found = (
        f"{variable} has {n_rows:,} rows and {n_columns:,} columns, but its rows must be {down}, "
        f"and its columns {across}."
    )
    if n_rows in across.lengths and n_columns in down.lengths:
        remedy = "Drop --transpose" if transpose else "Pass --transpose"
        raise InputError(f"{found} It is transposed. {remedy}, or swap --from and --to.")
    raise InputError(f"{found} Check its shape against the split, and --gallery.")
