"""Segments end to end, as if all of them had the same arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from dxm._data import labels, metadata
from dxm._data.labels import Labels
from dxm._data.repeats import item_keys, keys_of_texts
from dxm._store.arrays import LazyRows
from dxm._store.manifests import Encoding, Segment
from dxm._store.row_facts import read_metadata
from dxm._store.selections import Filled, InMemory, Joined

# Among a segment's columns, these say which item a row is. A modality's content has a digest of
# the raw item under "MODALITY.digest", or a hash of the features under "MODALITY.hash".
SOURCE = "row-source"
SOURCE_ID = "source-id"
PICTURE = "image.digest"
FILE = "image.file"


@dataclass(frozen=True)
class SegmentRows:
    """A row is a position among the segments. What a segment lacks reads as empty."""

    segments: Sequence[Segment]

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum([0, *(len(segment.ids) for segment in self.segments)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def spans(self) -> Iterator[tuple[Segment, slice]]:
        for place, segment in enumerate(self.segments):
            yield segment, slice(*self._starts[place : place + 2].tolist())

    def places(self, rows: np.ndarray) -> np.ndarray:
        """The position of each row's segment."""
        return np.searchsorted(self._starts, rows, side="right") - 1

    def narrowed(self, rows: np.ndarray) -> tuple["SegmentRows", np.ndarray]:
        """Only the segments that hold these rows, and the rows' positions among those."""
        places = self.places(rows)
        used, new_places = np.unique(places, return_inverse=True)
        fewer = SegmentRows([self.segments[place] for place in used])
        return fewer, rows - self._starts[places] + fewer._starts[new_places]

    def ids(self) -> LazyRows:
        return _joined([segment.ids for segment in self.segments])

    def groups(self) -> LazyRows:
        """A row that stands alone has its id."""
        return _joined([segment.groups or segment.ids for segment in self.segments])

    def splits(self) -> LazyRows:
        return _joined([InMemory(segment.read_splits()) for segment in self.segments])

    def origins(self) -> LazyRows:
        return _joined([s.origins or Filled(s.ids.shape, s.origin or "") for s in self.segments])

    def column(self, name: str) -> LazyRows:
        return _joined([s.columns.get(name) or Filled(s.ids.shape, "") for s in self.segments])

    def item_keys(self, modality: str) -> LazyRows:
        return _joined([s.item_keys.get(modality) or _own_keys(s) for s in self.segments])

    def absent(self, modality: str) -> LazyRows:
        parts = [
            s.absent.get(modality) or Filled(s.ids.shape, modality not in s.encodings)
            for s in self.segments
        ]
        return _joined(parts)

    @cached_property
    def encodings(self) -> dict[str, Encoding]:
        """One example of each encoding that any segment has."""
        return {key: one for segment in self.segments for key, one in segment.encodings.items()}

    @property
    def modalities(self) -> list[str]:
        return list(dict.fromkeys(m for segment in self.segments for m in segment.modalities))

    def vectors(self, key: str) -> LazyRows:
        width = self.encodings[key].vectors.shape[1]
        parts = [
            s.encodings[key].vectors if key in s.encodings else Filled((len(s.ids), width), 0.0)
            for s in self.segments
        ]
        return _joined(parts)

    def flags(self, key: str) -> LazyRows:
        parts = [
            s.encodings[key].flags if key in s.encodings else Filled(s.ids.shape, np.uint8(0))
            for s in self.segments
        ]
        return _joined(parts)

    def supports(self, key: str) -> LazyRows | None:
        """None if no segment has any."""
        stored = [s.encodings[key].supports if key in s.encodings else None for s in self.segments]
        widths = [array.shape[1] for array in stored if array]
        if not widths:
            return None
        pairs = zip(self.segments, stored, strict=True)
        return _joined([array or Filled((len(s.ids), widths[0]), 0.0) for s, array in pairs])

    def labels(self, rows: np.ndarray) -> Labels:
        """Of one row or more, under the classes that they have."""
        parts = [segment.read_labels()[inside] for segment, inside in self._parts(rows)]
        return labels.join(parts)[self._given_order(rows)].in_use()

    def metadata(self, rows: np.ndarray) -> pa.Table:
        """Of these rows, without the columns that are empty in all of them."""
        parts = list(self._parts(rows))
        tables = [read_metadata(segment.metadata, inside) for segment, inside in parts]
        table = metadata.join(tables, [len(inside) for _, inside in parts])
        if table is None:
            return pa.table({})
        return metadata.without_empty_columns(table.take(self._given_order(rows)))

    def _parts(self, rows: np.ndarray) -> Iterator[tuple[Segment, np.ndarray]]:
        places = self.places(rows)
        for place in np.unique(places):
            yield self.segments[place], rows[places == place] - self._starts[place]

    def _given_order(self, rows: np.ndarray) -> np.ndarray:
        """What puts the rows of ``_parts`` back in the order in which they were asked for."""
        return np.argsort(np.argsort(self.places(rows), kind="stable"))


def _joined(parts: Sequence[LazyRows]) -> LazyRows:
    return Joined(parts) if parts else Filled((0,), "")


def _own_keys(segment: Segment) -> LazyRows:
    """Keys that no other row has, since a segment's name is never used twice."""
    rows = np.arange(len(segment.ids))
    return InMemory(item_keys(keys_of_texts(np.array([segment.name])).repeat(len(rows)), rows))
