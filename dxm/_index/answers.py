"""From a request to its hits and their explanations, all from one snapshot."""

import unicodedata
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from dxm._data.matrices import Matrix, row_lengths
from dxm._data.texts import spellings
from dxm._errors import InputError
from dxm._estimator import supports
from dxm._estimator.encoding import supports_of
from dxm._estimator.hooks import Match, Side
from dxm._index.items import Card, Items, new_card
from dxm._index.ranker import Ranker
from dxm._index.request import NO_QUERY, SearchRequest
from dxm._index.snapshot import Snapshot
from dxm._index.weakness import Yardstick
from dxm._report.explanations import PARTS
from dxm._report.search_results import SearchResults


def answer(snapshot: Snapshot, request: SearchRequest) -> SearchResults:
    manifest = snapshot.manifest
    source, target = request.direction(list(manifest.modalities))
    items = snapshot.searched(target)
    if not len(items.distinct_rows):
        raise InputError(f"{snapshot.store.files} holds no {target} items to search.")
    among = snapshot.filter(target, request.where)
    queries = Queries(snapshot, request)
    count = request.top + bool(queries.themselves)
    best, scores = queries.ranker.top(queries.vectors, count, among)

    rows_by_query, scores_by_query = list(among.rows_at(best)), list(scores)
    if queries.themselves:
        for number, places in enumerate(best):
            others = np.flatnonzero(places != queries.themselves.get(number, -1))[: request.top]
            rows_by_query[number] = rows_by_query[number][others]
            scores_by_query[number] = scores_by_query[number][others]
    return SearchResults(
        source,
        target,
        manifest.method,
        manifest.synthetic,
        queries.cards,
        rows_by_query,
        scores_by_query,
        queries.are_weak(rows_by_query, scores_by_query),
        items.cards(np.concatenate(rows_by_query)),
        (snapshot.store.files.url, *request.files),
        queries.explanations(rows_by_query) if request.explain else None,
    )


class Queries:
    """A request's queries, as vectors."""

    def __init__(self, snapshot: Snapshot, request: SearchRequest) -> None:
        self.snapshot = snapshot
        self.source, self.target = request.direction(list(snapshot.manifest.modalities))
        self.cards: list[Card] = []
        #: By query: the position of the item that it is itself, if that is among those searched.
        self.themselves: dict[int, int] = {}
        #: Which of the queries are typed texts.
        self.typed = range(0)
        #: The queries that say nothing: their features are all zero, or their text is punctuation.
        self.blank: list[int] = []
        self._explains = request.explain
        self._vectors: list[np.ndarray] = []
        self._supports: list[np.ndarray] = []
        for items, rows in self._rows_named(request):
            self._add_rows(items, rows)
        if request.features is not None:
            self._add_features(request)
        if request.raw:
            self._add_raw(request)
        if not self.cards:
            raise InputError(NO_QUERY)

    @property
    def vectors(self) -> np.ndarray:
        return np.concatenate(self._vectors)

    @property
    def encoded_for(self) -> str | None:
        return None if self.source == self.target else self.target

    @property
    def ranker(self) -> Ranker:
        return self.snapshot.ranker(self.source, self.target)

    @property
    def yardstick(self) -> Yardstick:
        return self.snapshot.yardstick(self.source, self.target)

    def weak_bars(self) -> np.ndarray:
        """For each query, what ``Yardstick.fits`` must exceed for a hit to fit it well."""
        bars = np.empty(len(self.cards))
        rare = self.snapshot.models.rare_things(self.encoded_for) if self.typed else None
        if rare is None or len(self.typed) < len(bars):
            bars[:] = self.yardstick.bar_for_rows
        if rare is not None:
            bars[self.typed] = self.yardstick.bars_for_typed(self.vectors[self.typed], rare)
        bars[self.blank] = np.inf
        return bars

    def are_weak(self, rows: list[np.ndarray], scores: list[np.ndarray]) -> list[bool]:
        """For each query, whether none of its hits, which have these rows and scores, fits well."""
        answered = np.flatnonzero([len(own) for own in rows])
        first_rows = np.array([rows[number][:1] for number in answered])
        first_scores = np.array([scores[number][:1] for number in answered])
        fits = self.yardstick.fits(self.vectors[answered], first_rows, first_scores)
        best = np.full(len(rows), -np.inf)
        best[answered] = fits.ravel()
        return (best <= self.weak_bars()).tolist()

    def explanations(self, rows_by_query: list[np.ndarray]) -> list[list[dict[str, Any]]]:
        """For each query's hits. The request must have asked to ``explain``."""
        terms = self.ranker.terms
        if terms is None:  # a user's own score has no known parts
            return [[dict.fromkeys(PARTS) for _ in rows] for rows in rows_by_query]
        reasons_for = self.ranker.model.make_explainer()
        items, withdrawn = self.snapshot.searched(self.target), self.snapshot.withdrawn()

        def of_hits(query: Side, rows: np.ndarray) -> Iterator[dict[str, Any]]:
            vectors = items.vectors(rows)
            parts = dict.fromkeys(PARTS, np.zeros(len(rows)))
            parts |= {name: term(vectors)(query.vector[None])[0] for name, term in terms.items()}
            for rank, support in enumerate(items.supports(rows)):
                hit = Side(items.modality, vectors[rank], supports.atoms_in(support))
                shares = {name: float(values[rank]) for name, values in parts.items()}
                yield shares | withdrawn.hide(reasons_for(Match(query, hit)))

        found = []
        atoms = np.concatenate(self._supports)
        for vector, support, rows in zip(self.vectors, atoms, rows_by_query, strict=True):
            query = Side(self.source, vector, supports.atoms_in(support))
            found.append(list(of_hits(query, rows)) if len(rows) else [])
        return found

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
        if self._explains:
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
        if self._explains:
            self._supports.append(supports_of(embedding))


def _is_punctuation(text: str) -> bool:
    return all(unicodedata.category(character)[0] in "PZ" for character in text)
