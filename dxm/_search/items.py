"""The rows of an index that have one modality."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dxm._data.labels import Labels, join
from dxm._store.manifests import Segment
from dxm._store.selections import Joined

#: What is shown of a query or a hit: its id, its labels and its preview, which may be None.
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
    def labels(self) -> Labels:
        return join([segment.read_labels() for segment in self.segments])

    def vectors(self) -> np.ndarray:
        return Joined(
            [segment.encodings[self.modality].vectors for segment in self.segments]
        ).read()

    def as_queries(self, rows: Sequence[int], target: str) -> np.ndarray:
        parts = [segment.query_vectors(self.modality, target) for segment in self.segments]
        return Joined(parts)[list(rows)]

    def cards(self, rows: np.ndarray) -> dict[int, Card]:
        rows = np.unique(rows)
        cards = {
            row: {"id": self.ids[row], "labels": self.labels.names(row), "preview": None}
            for row in rows.tolist()
        }
        start = 0
        for segment in self.segments:
            stop = start + len(segment.ids)
            inside = rows[(rows >= start) & (rows < stop)]
            if previews := segment.columns.get(f"{self.modality}.preview"):
                for row, preview in zip(inside, previews[inside - start], strict=True):
                    cards[row]["preview"] = preview
            start = stop
        return cards
