"""The rows of an index that have one modality."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dxm._data.groups import first_rows, labels_of_groups, numbered
from dxm._data.labels import Labels, join
from dxm._data.metadata import as_python
from dxm._estimator import supports
from dxm._index.cached_segment import CachedSegment, Preview
from dxm._store.manifests import Segment
from dxm._store.mapping import JoinedChunks

#: What is shown of a query or a hit: its id, labels, metadata and preview, which may be None.
Card = dict[str, Any]


class Items:
    """Some segments end to end. A row is a position among them.

    If they are ``resident``, cards come from whole columns in memory, and a preview is read only
    when it is shown. Otherwise a card's cells are read at once, and no others.
    """

    def __init__(
        self,
        segments: Sequence[Segment],
        modality: str,
        cached: Callable[[Segment], CachedSegment] = CachedSegment,
        resident: bool = False,
    ) -> None:
        self.parts = [cached(segment) for segment in segments if modality in segment.encodings]
        self.modality = modality
        self._resident = resident
        self._starts = np.cumsum([0, *map(len, self.parts)])
        self._vectors: dict[str | None, JoinedChunks] = {}

    def __len__(self) -> int:
        return int(self._starts[-1])

    def spans(self) -> Iterator[tuple[CachedSegment, int, int]]:
        edges = self._starts.tolist()
        return zip(self.parts, edges, edges[1:], strict=False)

    def locate(self, row: int) -> tuple[CachedSegment, int]:
        """The row's segment, and its position there."""
        place = self._starts.searchsorted(row, side="right") - 1
        return self.parts[place], int(row - self._starts[place])

    def row_at(self, part: CachedSegment, position: int) -> int | None:
        return int(self._starts[self.parts.index(part)]) + position if part in self.parts else None

    def id_of(self, row: int) -> str:
        part, position = self.locate(row)
        return str(part.ids[position].as_py())

    @cached_property
    def _by_hash(self) -> tuple[np.ndarray, np.ndarray]:
        """A dictionary of the ids would take as much memory as the scan's copies."""
        hashes = np.concatenate([np.empty(0, np.int64), *(part.id_hashes for part in self.parts)])
        order = np.argsort(hashes)
        return hashes[order], order

    def row_of(self, name: str) -> int | None:
        hashes, order = self._by_hash
        first, last = hashes.searchsorted(hash(name)), hashes.searchsorted(hash(name), "right")
        rows = [row for row in order[first:last].tolist() if self.id_of(row) == name]
        return max(rows, default=None)

    @cached_property
    def absent(self) -> np.ndarray:
        """Which rows lack the modality. They keep their positions, but are no items."""
        marks = np.zeros(len(self), bool)
        for part, start, stop in self.spans():
            if (lacking := part.absent(self.modality)) is not None:
                marks[start:stop] = lacking
        return marks

    @cached_property
    def has_groups(self) -> bool:
        return any(self.modality in part.segment.item_keys for part in self.parts)

    @cached_property
    def item_of_row(self) -> np.ndarray:
        """A group's equal rows are one item."""
        keys = np.arange(len(self))
        if not self.has_groups:
            return keys
        for part, start, stop in self.spans():
            if (own := part.item_keys(self.modality)) is not None:
                keys[start:stop] = own
        keys[self.absent] = np.flatnonzero(self.absent)  # or they would join a group's empty rows
        return numbered(keys)

    @cached_property
    def _first_rows(self) -> np.ndarray:
        return first_rows(self.item_of_row) if self.has_groups else self.item_of_row

    @cached_property
    def distinct_rows(self) -> np.ndarray:
        """The first row of each item."""
        rows = self._first_rows
        return rows[~self.absent[rows]] if self.absent.any() else rows

    def places(self, rows: np.ndarray | int) -> Any:
        """The positions of the rows' items among ``distinct_rows``."""
        return self.distinct_rows.searchsorted(self._first_rows[self.item_of_row[rows]])

    @cached_property
    def labels(self) -> Labels:
        """By ``item_of_row``."""
        of_rows = join([part.labels for part in self.parts])
        return labels_of_groups(of_rows, self.item_of_row) if self.has_groups else of_rows

    def vectors(self, rows: np.ndarray, target: str | None = None) -> np.ndarray:
        """Of these rows as gallery items or, given a ``target``, as queries for it."""
        if target not in self._vectors:
            arrays = [p.chunks(p.segment.query_vectors(self.modality, target)) for p in self.parts]
            self._vectors[target] = JoinedChunks(arrays)
        return self._vectors[target].take(rows)

    def supports(self, rows: np.ndarray) -> np.ndarray:
        """The strongest atoms of these rows' codes. They are zeros where none were kept."""
        found = np.zeros((len(rows), supports.WIDTH))
        for number, row in enumerate(rows.tolist()):
            part, position = self.locate(row)
            if stored := part.segment.encodings[self.modality].supports:
                chunk, offset = divmod(position, stored.chunk_rows)
                found[number] = part.chunks(stored)[chunk][offset]
        return found

    def cards(self, rows: np.ndarray) -> dict[int, Card]:
        rows = np.unique(rows)
        places = self._starts.searchsorted(rows, side="right") - 1
        positions = rows - self._starts[places]
        cards = {}
        for row, place, position in np.column_stack([rows, places, positions]).tolist():
            part = self.parts[place]
            card = cards[row] = new_card(part.ids[position].as_py())
            card["labels"] = self.labels.names(self.item_of_row[row])
            if self._resident:
                card["metadata"] = {
                    column.name: as_python(part.column(column.name)[position].as_py(), column.kind)
                    for column in part.metadata
                }
                card["preview"] = Preview.of(part.segment, self.modality, position)
        if not self._resident:
            for place in np.unique(places):
                inside = places == place
                some = [cards[row] for row in rows[inside].tolist()]
                self._read_into(some, self.parts[place], positions[inside])
        return cards

    def _read_into(self, cards: list[Card], part: CachedSegment, positions: np.ndarray) -> None:
        if previews := part.segment.columns.get(f"{self.modality}.preview"):
            for card, preview in zip(cards, previews[positions], strict=True):
                card["preview"] = preview
        for column in part.metadata:
            cells = column.read(positions).to_pylist()
            for card, cell in zip(cards, cells, strict=True):
                card["metadata"][column.name] = as_python(cell, column.kind)


def new_card(name: str, preview: str | None = None) -> Card:
    return {"id": name, "labels": [], "metadata": {}, "preview": preview}
