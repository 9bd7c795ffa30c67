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
from dxm._store.manifests import MetadataColumn, SplitEntry
from dxm._store.row_facts import group_numbers
from dxm._store.selections import Filled, Joined, Selection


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
    def of(cls, splits: Mapping[str, SplitEntry], are_independent: bool) -> "Links":
        """Unless the groups are known to be independent, this reads all features once."""
        parts = list(splits.values())
        groups = group_numbers(_if_all_have([part.groups for part in parts]))
        rows = positions(splits)
        if are_independent:
            return cls(np.concatenate(list(rows.values())), groups)
        contents = {
            modality: Contents.of(partial(_blocks, parts, modality))
            for modality in _shared([part.features for part in parts])
        }
        absent = {modality: marks.read() for modality, marks in _joined_masks(parts).items()}
        labels = Joined([part.labels for part in parts]).read()
        n_classes = labels.shape[1]
        ids = texts.codes(Joined([part.ids for part in parts]).read())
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


def _blocks(parts: Sequence[SplitEntry], modality: str) -> Iterator[Matrix]:
    for part in parts:
        features = part.features[modality]
        step = rows_per_chunk(features.shape[1])
        for start in range(0, len(features), step):
            yield features[start : start + step]


def positions(splits: Mapping[str, SplitEntry]) -> dict[str, np.ndarray]:
    """The rows of each split, among all of them end to end."""
    ends = np.cumsum([len(entry.ids) for entry in splits.values()])
    return dict(zip(splits, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))


def joined(splits: Mapping[str, SplitEntry], in_use: np.ndarray) -> SplitEntry:
    """The splits end to end, with the modalities that all of them have.

    The rows ``in_use`` have unique ids.
    """
    parts = list(splits.values())
    return SplitEntry(
        features=_shared([part.features for part in parts]),
        ids=_unique_ids(splits, in_use),
        labels=Joined([part.labels for part in parts]),
        columns=_shared([part.columns for part in parts]),
        groups=_if_all_have([part.groups for part in parts]),
        item_keys=_shared([part.item_keys for part in parts]),
        metadata=[_joined_column(same) for same in zip(*(p.metadata for p in parts), strict=True)],
        absent=_joined_masks(parts),
        unlabelled=sum(part.unlabelled for part in parts),
    )


def selected(whole: SplitEntry, rows: np.ndarray) -> SplitEntry:
    facts = whole.with_arrays(lambda _, array: Selection(array, rows))
    features: dict[str, LazyRows] = {
        modality: Selection(array, rows) for modality, array in whole.features.items()
    }
    unlabelled = int((np.diff(facts.labels.read().indptr) == 0).sum())
    return SplitEntry(**dict(facts), features=features, unlabelled=unlabelled)


def _shared(parts: Sequence[Mapping[str, LazyRows]]) -> dict[str, LazyRows]:
    names = [name for name in parts[0] if all(name in part for part in parts)]
    return {name: Joined([part[name] for part in parts]) for name in names}


def _joined_masks(parts: Sequence[SplitEntry]) -> dict[str, LazyRows]:
    """A split without gaps in a modality has no mask for it."""
    names = dict.fromkeys(name for part in parts for name in part.absent)
    return {
        name: Joined([part.absent.get(name, Filled(part.ids.shape, False)) for part in parts])
        for name in names
        if all(name in part.features for part in parts)
    }


def _if_all_have(parts: Sequence[LazyRows | None]) -> LazyRows | None:
    arrays = [part for part in parts if part is not None]
    return Joined(arrays) if len(arrays) == len(parts) else None


def _unique_ids(splits: Mapping[str, SplitEntry], in_use: np.ndarray) -> LazyRows:
    """Splits may each count their ids from the start. Mixed, those get their split's name."""
    ids = Joined([entry.ids for entry in splits.values()])
    if len(set(ids.read()[in_use])) == len(in_use):
        return ids
    return Joined([_Prefixed(f"{name}/", entry.ids) for name, entry in splits.items()])


def _joined_column(parts: Sequence[MetadataColumn]) -> MetadataColumn:
    values = Joined([part.values for part in parts])
    missing = _if_all_have([part.missing for part in parts])
    return parts[0].model_copy(update={"values": values, "missing": missing})
