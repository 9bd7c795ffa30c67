"""The rows of an index that have one modality."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dxm._data.groups import first_rows, labels_of_groups, numbered
from dxm._data.labels import Labels, join
from dxm._store.manifests import Segment
from dxm._store.row_facts import read_metadata
from dxm._store.selections import Joined

#: What is shown of a query or a hit: its id, labels, metadata and preview, which may be None.
Card = dict[str, Any]


class Items:
    """Some segments end to end. A row is a position among them."""

    def __init__(self, segments: Sequence[Segment], modality: str) -> None:
        self.segments = [segment for segment in segments if modality in segment.encodings]
        self.modality = modality

    def __len__(self) -> int:
        return sum(len(segment.ids) for segment in self.segments)

    @cached_property
    def ids(self) -> list[str]:
        return [name for segment in self.segments for name in segment.ids.read()]

    @cached_property
    def absent(self) -> np.ndarray:
        """Which rows lack the modality. They keep their positions, but are no items."""
        marks = np.zeros(len(self), bool)
        for segment, start, stop in self._spans():
            if self.modality in segment.absent:
                marks[start:stop] = segment.absent[self.modality].read()
        return marks

    @cached_property
    def item_of_row(self) -> np.ndarray:
        """A group's equal rows are one item."""
        keys = np.arange(len(self))
        for segment, start, stop in self._spans():
            if self.modality in segment.item_keys:
                keys[start:stop] = segment.item_keys[self.modality].read()
        keys[self.absent] = np.flatnonzero(self.absent)  # or they would join a group's empty rows
        return numbered(keys)

    @cached_property
    def distinct_rows(self) -> np.ndarray:
        """The first row of each item."""
        rows = first_rows(self.item_of_row)
        return rows[~self.absent[rows]]

    @cached_property
    def labels(self) -> Labels:
        """By ``item_of_row``."""
        of_rows = join([segment.read_labels() for segment in self.segments])
        return labels_of_groups(of_rows, self.item_of_row)

    def _spans(self) -> Iterator[tuple[Segment, int, int]]:
        start = 0
        for segment in self.segments:
            yield segment, start, start + len(segment.ids)
            start += len(segment.ids)

    def vectors(self) -> np.ndarray:
        """Of each item."""
        joined = Joined([segment.encodings[self.modality].vectors for segment in self.segments])
        return joined.read() if len(self.distinct_rows) == len(self) else joined[self.distinct_rows]

    def as_queries(self, rows: Sequence[int], target: str) -> np.ndarray:
        parts = [segment.query_vectors(self.modality, target) for segment in self.segments]
        return Joined(parts)[list(rows)]

    def cards(self, rows: np.ndarray, with_metadata: bool = True) -> dict[int, Card]:
        rows = np.unique(rows)
        cards = {
            row: new_card(self.ids[row]) | {"labels": self.labels.names(self.item_of_row[row])}
            for row in rows.tolist()
        }
        for segment, start, stop in self._spans():
            inside = rows[(rows >= start) & (rows < stop)]
            if previews := segment.columns.get(f"{self.modality}.preview"):
                for row, preview in zip(inside, previews[inside - start], strict=True):
                    cards[row]["preview"] = preview
            if with_metadata and segment.metadata:
                table = read_metadata(segment.metadata, inside - start)
                for row, metadata in zip(inside, table.to_pylist(), strict=True):
                    cards[row]["metadata"] = metadata
        return cards


def new_card(name: str, preview: str | None = None) -> Card:
    return {"id": name, "labels": [], "metadata": {}, "preview": preview}
