"""Labels in one form: named classes, and a sparse matrix of which rows have which."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dxm._data.row_numbers import is_every_row
from dxm._errors import InputError

NUMBER = re.compile(r"[+-]?\d+(\.\d*)?")


class LabelArray(np.ndarray):
    """A label vector or 0/1 matrix that remembers its data set's ``classes`` and their order."""

    classes: list[Any] | None = None

    def __array_finalize__(self, source: Any) -> None:
        self.classes = getattr(source, "classes", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        # What is computed from labels is no longer labels.
        return array[()] if return_scalar else array.view(np.ndarray)


@dataclass(frozen=True)
class Labels:
    """``matrix[i, c]`` says that row i is in ``classes[c]``. It may have several, or none."""

    classes: list[Any]
    matrix: sparse.csr_array

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    def __getitem__(self, rows: slice | np.ndarray) -> "Labels":
        if isinstance(rows, np.ndarray) and is_every_row(rows, len(self)):
            return self
        return Labels(self.classes, self.matrix[rows])

    @property
    def counts(self) -> np.ndarray:
        """How many labels each row has."""
        return np.diff(self.matrix.indptr)

    @property
    def sizes(self) -> np.ndarray:
        """How many rows each class has."""
        return np.bincount(self.matrix.indices, minlength=len(self.classes))

    @property
    def multilabel(self) -> bool:
        return bool((self.counts > 1).any())

    def names(self, row: int) -> list[str]:
        start = self.matrix.indptr[row]
        stop = self.matrix.indptr[row + 1]
        return [str(self.classes[column]) for column in self.matrix.indices[start:stop]]

    def under(self, classes: Sequence[Any]) -> "Labels":
        """The same labels in the columns of ``classes``, matched by name; others are dropped."""
        place = {str(name): column for column, name in enumerate(classes)}
        columns = np.array([place.get(str(name), -1) for name in self.classes], int)
        is_plain = self.matrix.dtype == bool and self.matrix.has_canonical_format
        if is_plain and np.array_equal(columns, np.arange(len(classes))):
            return Labels(list(classes), self.matrix)
        cells = self.matrix.tocoo()
        moved = columns[cells.col]
        kept = moved >= 0
        return _from_cells(cells.row[kept], moved[kept], len(self), classes)

    def in_use(self) -> "Labels":
        """Without the classes that no row has."""
        used = np.flatnonzero(self.sizes)
        return self.under([self.classes[column] for column in used])

    def public(self) -> LabelArray:
        """A vector where every row has one label, else a 0/1 matrix."""
        if len(self.classes) > 1 and (self.counts != 1).any():
            array = self.matrix.toarray().astype(np.uint8).view(LabelArray)
        else:
            columns = np.full(len(self), -1)
            columns[self.counts > 0] = self.matrix.indices
            names = np.array([*self.classes, ""])  # column -1 is the empty name
            array = names[columns].view(LabelArray)
        array.classes = self.classes
        return array

    @classmethod
    def none(cls, n_rows: int) -> "Labels":
        return cls([], sparse.csr_array((n_rows, 0), dtype=bool))

    @classmethod
    def from_sets(
        cls, sets: Sequence[Iterable[Any]], classes: Sequence[Any] | None = None
    ) -> "Labels":
        """From each row's labels. ``classes`` gives the order, if it holds them all."""
        cells = [(row, _plain(x)) for row, labels in enumerate(sets) for x in labels]
        cells = [(row, label) for row, label in cells if label is not None]
        if len({isinstance(label, str) for _, label in cells}) > 1:
            cells = [(row, str(label)) for row, label in cells]
        found = {label for _, label in cells}
        if not classes or not found.issubset(classes):
            classes = sort_classes(found)
        place = {name: column for column, name in enumerate(classes)}
        rows = np.array([row for row, _ in cells], int)
        columns = np.array([place[label] for _, label in cells], int)
        return _from_cells(rows, columns, len(sets), classes)


def _plain(label: Any) -> Any:
    """A label as a Python value, with 3.0 as 3; None if it stands for no label."""
    if isinstance(label, np.generic):
        label = label.item()
    if isinstance(label, float) and math.isfinite(label):
        return int(label) if label.is_integer() else label
    if isinstance(label, bytes):
        label = label.decode()
    if isinstance(label, str):
        return unicodedata.normalize("NFC", label) or None  # é has two encodings
    if isinstance(label, int):
        return label
    if label is None or str(label) in ("nan", "<NA>"):
        return None
    raise InputError(f"A label must be a finite number or a string, not {label!r}.")


def _from_cells(
    rows: np.ndarray, columns: np.ndarray, n_rows: int, classes: Sequence[Any]
) -> Labels:
    index = sparse.get_index_dtype(maxval=max(len(rows), n_rows))  # half the memory, if it fits
    cells = (np.ones(len(rows), bool), (rows.astype(index), columns.astype(index)))
    return Labels(list(classes), sparse.csr_array(cells, shape=(n_rows, len(classes))))


def sort_classes(names: Iterable[Any]) -> list[Any]:
    """Sorted, by value if all are numbers: "2" comes before "10"."""
    ordered = sorted(set(names))
    if all(isinstance(name, str) and NUMBER.fullmatch(name) for name in ordered):
        ordered.sort(key=float)
    return ordered


def as_labels(values: Any, name: str = "labels") -> Labels:
    """From a vector of numbers or strings, or a 0/1 matrix of two or more columns."""
    if isinstance(values, Labels):
        return values
    classes = values.classes if isinstance(values, LabelArray) else None
    forms = "a vector of numbers or strings, or a 0/1 matrix with a column for each class"
    try:
        array: Any = values if sparse.issparse(values) else np.asarray(values)
    except ValueError:
        raise InputError(f"{name} must be {forms}.") from None
    if array.ndim == 1 or (array.ndim == 2 and array.shape[1] == 1):
        vector = array.toarray() if sparse.issparse(array) else array
        return Labels.from_sets(vector.reshape(-1, 1).tolist(), classes)
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        raise InputError(f"{name} must be {forms}, not {array.dtype} of shape {array.shape}.")
    cells = sparse.coo_array(array)
    stray = np.flatnonzero((cells.data != 1) & (cells.data != 0))
    if len(stray):
        first = stray[0]
        raise InputError(
            f"{name} holds {cells.data[first]:.10g} at row {cells.row[first]}, column "
            f"{cells.col[first]} (from 0), but a label matrix holds only 0 and 1."
        )
    if classes is None or len(classes) != array.shape[1]:
        classes = list(range(array.shape[1]))
    ones = cells.data == 1
    return _from_cells(cells.row[ones], cells.col[ones], array.shape[0], classes)


def align(parts: Sequence[Labels]) -> list[Labels]:
    """The parts under one list of classes: their own if one holds them all, else sorted."""
    names = {str(name) for part in parts for name in part.classes}
    widest = max((part.classes for part in parts), key=len)
    classes = [str(name) for name in widest]
    if len(classes) != len(names):
        classes = sort_classes(names)
    return [part.under(classes) for part in parts]


def join(parts: Sequence[Labels]) -> Labels:
    aligned = align(parts)
    if len(aligned) == 1:
        return aligned[0]
    return Labels(aligned[0].classes, sparse.vstack([p.matrix for p in aligned], format="csr"))
