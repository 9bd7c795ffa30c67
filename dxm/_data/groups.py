"""Groups: the rows that belong together, such as an image's five captions.

In memory a grouping is a number for each row, counted from 0.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dxm._data.labels import Labels
from dxm._errors import InputError


def numbered(keys: np.ndarray) -> np.ndarray:
    """A number for each distinct key, counted in the order in which they first occur."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def as_groups(values: Any, n_rows: int, name: str = "groups") -> np.ndarray:
    """From a user's vector of numbers or strings."""
    keys = np.asarray(values)
    if keys.shape not in ((n_rows,), (n_rows, 1)):
        raise InputError(
            f"{name} must have one value for each of {n_rows} rows, not shape {keys.shape}."
        )
    return numbered(keys.ravel().astype(str) if keys.dtype == object else keys.ravel())


def first_rows(groups: np.ndarray) -> np.ndarray:
    return np.unique(groups, return_index=True)[1]


def places_in_groups(groups: np.ndarray) -> np.ndarray:
    """For each row, how many earlier rows are in its group."""
    order = np.argsort(groups, kind="stable")
    counts = np.empty(len(groups), np.int64)
    counts[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return counts


def members_by_size(groups: np.ndarray) -> list[np.ndarray]:
    """For each size of group, a matrix with the rows of one such group in each line."""
    order = np.argsort(groups, kind="stable")
    sizes = np.bincount(groups)[groups[order]]
    return [order[sizes == size].reshape(-1, size) for size in np.unique(sizes)]


def merged(*groupings: np.ndarray) -> np.ndarray:
    """The finest grouping that parts no group of any of these."""
    n_rows = len(groupings[0])
    rows = np.tile(np.arange(n_rows), len(groupings))
    leaders = np.concatenate([first_rows(groups)[groups] for groups in map(numbered, groupings)])
    links = sparse.coo_array((np.ones(len(rows), bool), (rows, leaders)), shape=(n_rows, n_rows))
    return numbered(connected_components(links, directed=False)[1])


def are_independent(
    groups: np.ndarray | None, units: np.ndarray | None, splits: Iterable[np.ndarray]
) -> bool:
    """Whether each unit is just one group, which lies in one of the splits, given by their rows."""
    if units is None:
        return True
    if groups is None or len(np.unique(groups)) != len(np.unique(units)):
        return False
    in_splits = np.concatenate([np.unique(units[rows]) for rows in splits])
    return len(np.unique(in_splits)) == len(in_splits)


def labels_of_groups(labels: Labels, groups: np.ndarray) -> Labels:
    """Each group has every label that one of its rows has."""
    members = sparse.csr_array((np.ones(len(groups), bool), (groups, np.arange(len(groups)))))
    matrix = members @ labels.matrix
    matrix.sort_indices()
    return Labels(labels.classes, matrix)


@dataclass(frozen=True)
class DistinctRows:
    """One modality's queries or gallery items. Equal rows of one group count once."""

    #: The first row of each.
    rows: np.ndarray
    labels: Labels
    groups: np.ndarray

    @classmethod
    def of(
        cls,
        labels: Labels,
        groups: np.ndarray | None = None,
        keys: np.ndarray | None = None,
        absent: np.ndarray | None = None,
    ) -> "DistinctRows":
        """Rows with the same ``keys`` are one item, and ``absent`` ones are none."""
        every_row = np.arange(len(labels))
        groups = every_row if groups is None else groups
        if absent is not None:
            present = every_row[~absent]
            keys = None if keys is None or not len(present) else keys[present]
            found = cls.of(labels[present], groups[present], keys)
            return cls(present[found.rows], found.labels, found.groups)
        if keys is None:
            return cls(every_row, labels, groups)
        items = numbered(keys)
        rows = first_rows(items)
        return cls(rows, labels_of_groups(labels, items), groups[rows])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, part: slice) -> "DistinctRows":
        return DistinctRows(self.rows[part], self.labels[part], self.groups[part])

    def within(self, start: int, stop: int) -> "DistinctRows":
        """Those whose first row lies in a range."""
        return self[slice(*np.searchsorted(self.rows, [start, stop]))]
