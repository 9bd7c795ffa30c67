"""Other splits of a stored data set, as selections of its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dxm._store.arrays import LazyRows
from dxm._store.manifests import MetadataColumn, SplitEntry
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


def joined(splits: Mapping[str, SplitEntry]) -> SplitEntry:
    """The splits end to end, with the modalities that all of them have."""
    parts = list(splits.values())
    return SplitEntry(
        features=_shared([part.features for part in parts]),
        ids=_unique_ids(splits),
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


def _unique_ids(splits: Mapping[str, SplitEntry]) -> LazyRows:
    """Splits may each count their ids from the start. Mixed, those get their split's name."""
    ids = Joined([entry.ids for entry in splits.values()])
    if len(set(ids.read())) == len(ids):
        return ids
    return Joined([_Prefixed(f"{name}/", entry.ids) for name, entry in splits.items()])


def _joined_column(parts: Sequence[MetadataColumn]) -> MetadataColumn:
    values = Joined([part.values for part in parts])
    missing = _if_all_have([part.missing for part in parts])
    return parts[0].model_copy(update={"values": values, "missing": missing})
