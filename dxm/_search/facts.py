"""What a segment says about its rows. A segment never changes, so each column is read once."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from dxm._data import texts
from dxm._data.labels import Labels
from dxm._store.manifests import Segment
from dxm._store.row_facts import read_metadata


class Facts:
    def __init__(self, segment: Segment) -> None:
        self.segment = segment
        self.keys = [column.name for column in segment.metadata]
        self._metadata: dict[str, pa.Array] = {}
        self._by_modality: dict[tuple[str, str], np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.segment.ids)

    @cached_property
    def ids(self) -> pa.Array:
        return texts.as_texts(self.segment.ids.read())

    @cached_property
    def id_hashes(self) -> np.ndarray:
        return np.fromiter(map(hash, self.ids.to_numpy(zero_copy_only=False)), np.int64, len(self))

    @cached_property
    def labels(self) -> Labels:
        return self.segment.read_labels()

    @cached_property
    def splits(self) -> pa.Array:
        return texts.as_texts(self.segment.read_splits())

    def column(self, key: str) -> pa.Array:
        """Of the metadata."""
        if key not in self._metadata:
            stored = self.segment.metadata[self.keys.index(key)]
            self._metadata[key] = read_metadata([stored], slice(None))[key].combine_chunks()
        return self._metadata[key]

    def absent(self, modality: str) -> np.ndarray | None:
        return self._of_modality("absent", modality)

    def item_keys(self, modality: str) -> np.ndarray | None:
        return self._of_modality("item_keys", modality)

    def _of_modality(self, field: str, modality: str) -> np.ndarray | None:
        stored = getattr(self.segment, field).get(modality)
        if stored is None:
            return None
        if (field, modality) not in self._by_modality:
            self._by_modality[field, modality] = stored.read()
        return self._by_modality[field, modality]
