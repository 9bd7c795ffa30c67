"""Other splits of a stored data set, as selections of its rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from dxm._data import texts
from dxm._data.groups import merged, numbered
from dxm._data.matrices import Matrix
from dxm._data.repeats import Contents, originals, units_of
from dxm._store.arrays import LazyRows, rows_per_chunk
from dxm._store.row_table import RowTable, concat
from dxm._store.selections import Joined


@dataclass(frozen=True)
class _Prefixed(LazyRows):
    prefix: str
    texts: LazyRows

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.texts.shape

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        return self.prefix + self.texts.read(start, stop)


@dataclass(frozen=True, eq=False)
class Links:
    """How the rows of some splits, end to end, belong together."""

    #: For each row, the one that stands for it and for its copies in other splits.
    originals: np.ndarray
    #: A number for each row, which those share that must not be parted. None if all stand alone.
    units: np.ndarray | None

    @classmethod
    def of(cls, splits: Mapping[str, RowTable], are_independent: bool) -> "Links":
        """Unless the groups are known to be independent, this reads all features once."""
        parts = list(splits.values())
        whole = concat(parts)
        groups = whole.group_numbers()
        rows = positions(splits)
        if are_independent:
            return cls(np.concatenate(list(rows.values())), groups)
        contents = {
            modality: Contents.of(partial(_blocks, parts, modality)) for modality in whole.features
        }
        absent = {modality: marks.read() for modality, marks in whole.absent.items()}
        labels = whole.labels.read()
        n_classes = labels.shape[1]
        ids = texts.codes(whole.ids.read())
        first = originals(contents, ids, rows, np.diff(labels.indptr) > 0, n_classes)
        if (first != np.arange(len(first))).any():
            groups = numbered(first) if groups is None else merged(groups, first)
        return cls(first, units_of(contents, groups, n_classes, absent))

    @cached_property
    def distinct(self) -> np.ndarray:
        """The rows that are no copies, ascending."""
        return np.flatnonzero(self.originals == np.arange(len(self.originals)))

    @property
    def distinct_units(self) -> np.ndarray | None:
        return None if self.units is None else self.units[self.distinct]


def _blocks(parts: Sequence[RowTable], modality: str) -> Iterator[Matrix]:
    for part in parts:
        features = part.features[modality]
        step = rows_per_chunk(features.shape[1])
        for start in range(0, len(features), step):
            yield features[start : start + step]


def positions(splits: Mapping[str, RowTable]) -> dict[str, np.ndarray]:
    """The rows of each split, among all of them end to end."""
    ends = np.cumsum([len(entry.ids) for entry in splits.values()])
    return dict(zip(splits, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))


def joined(splits: Mapping[str, RowTable], in_use: np.ndarray) -> RowTable:
    """The splits end to end. The rows ``in_use`` have unique ids.

    Splits may each count their ids from the start. Mixed, those get their split's name.
    """
    whole = concat(list(splits.values()))
    if len(set(whole.ids.read()[in_use])) < len(in_use):
        whole.ids = Joined(tuple(_Prefixed(f"{name}/", one.ids) for name, one in splits.items()))
    return whole
