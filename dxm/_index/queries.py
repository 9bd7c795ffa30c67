"""A request's queries, as vectors."""

import unicodedata
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from dxm._data.matrices import Matrix, row_lengths
from dxm._data.texts import spellings
from dxm._errors import InputError
from dxm._estimator.encoding import supports_of
from dxm._index.items import Card, Items, new_card
from dxm._index.request import NO_QUERY, SearchRequest
from dxm._index.snapshot import Snapshot


@dataclass
class Queries:
    snapshot: Snapshot
    source: str
    target: str
    explains: bool
    cards: list[Card] = field(default_factory=list)
    #: By query: the position of the item that it is itself, if that is among those searched.
    themselves: dict[int, int] = field(default_factory=dict)
    #: Which of the queries are typed texts.
    typed: range = range(0)
    #: The queries that say nothing: their features are all zero, or their text is punctuation.
    blank: list[int] = field(default_factory=list)
    _vectors: list[np.ndarray] = field(default_factory=list)
    _supports: list[np.ndarray] = field(default_factory=list)

    @classmethod
    def of(cls, snapshot: Snapshot, request: SearchRequest, source: str, target: str) -> "Queries":
        queries = cls(snapshot, source, target, request.explain)
        for items, rows in queries._rows_named(request):
            queries._add_rows(items, rows)
        if request.features is not None:
            queries._add_features(request)
        if request.raw:
            queries._add_raw(request)
        if not queries.cards:
            raise InputError(NO_QUERY)
        return queries

    @property
    def vectors(self) -> np.ndarray:
        return np.concatenate(self._vectors)

    @property
    def supports(self) -> np.ndarray:
        """Only if it ``explains``."""
        return np.concatenate(self._supports)

    @property
    def encoded_for(self) -> str | None:
        return None if self.source == self.target else self.target

    def _rows_named(self, request: SearchRequest) -> list[tuple[Items, list[int]]]:
        """In runs of rows of the same items."""
        if not (request.rows or request.ids or request.all_rows):
            return []
        files = self.snapshot.store.files
        own = self.snapshot.asking(self.source)
        if not len(own):
            raise InputError(f"{files} holds no {own.modality} rows to use as queries.")
        for row in request.rows:
            if row >= len(own):
                raise InputError(f"There is no row {row}: {files} has rows 0 to {len(own) - 1}.")
        runs: list[tuple[Items, list[int]]] = [(own, [])]
        for items, row in [(own, row) for row in request.rows] + list(map(self._find, request.ids)):
            if items.absent[row]:
                raise InputError(
                    f"Row {row} of {files}, with the id {items.id_of(row)!r}, has no {self.source} "
                    "to search with. Choose another row, or another modality with --from."
                )
            if items is not runs[-1][0]:
                runs.append((items, []))
            runs[-1][1].append(row)
        if request.all_rows:
            runs.append((own, own.distinct_rows.tolist()))
        return [(items, rows) for items, rows in runs if rows]

    def _find(self, name: str) -> tuple[Items, int]:
        """A run's gallery is encoded as items only, which are not every method's queries."""
        own = self.snapshot.asking(self.source)
        places = [own]
        if self.snapshot.manifest.symmetric or self.source == self.target:
            places.append(self.snapshot.searched(self.source))
        for spelling, items in product(spellings(name), places):
            if (row := items.row_of(spelling)) is not None:
                return items, row
        files = self.snapshot.store.files
        raise InputError(f"{files} has no query with the id {name!r}. One is {own.id_of(0)!r}.")

    def _add_rows(self, items: Items, rows: list[int]) -> None:
        if self.source == self.target:
            searched = self.snapshot.searched(self.target)
            for number, row in enumerate(rows, len(self.cards)):
                if (there := searched.row_at(*items.locate(row))) is not None:
                    self.themselves[number] = int(searched.places(there))
        known = items.cards(np.array(rows))
        self.cards += [known[row] for row in rows]
        self._vectors.append(items.vectors(np.array(rows), self.encoded_for))
        if self.explains:
            self._supports.append(items.supports(np.array(rows)))

    def _add_features(self, request: SearchRequest) -> None:
        from dxm._io.queries import read_queries  # with every file format, so slow to import

        width = self.snapshot.manifest.modalities[self.source].features
        for names, features in read_queries(request.features, self.source, width):
            if not names:
                raise InputError("queries has no rows.")
            self._add_new([new_card(name) for name in names], features)

    def _add_raw(self, request: SearchRequest) -> None:
        first = len(self.cards)
        self._add_new(*self.snapshot.models.features(self.source, request.raw))
        if self.source == "text":
            self.typed = range(first, len(self.cards))
            texts = enumerate(map(str, request.raw), first)
            self.blank += [number for number, text in texts if _is_punctuation(text)]

    def _add_new(self, cards: list[Card], features: Matrix) -> None:
        self.blank += (len(self.cards) + np.flatnonzero(row_lengths(features) == 0)).tolist()
        self.cards += cards
        embedding = self.snapshot.models.embed(features, self.source, self.encoded_for)
        self._vectors.append(embedding.vectors)
        if self.explains:
            self._supports.append(supports_of(embedding))


def _is_punctuation(text: str) -> bool:
    return all(unicodedata.category(character)[0] in "PZ" for character in text)
