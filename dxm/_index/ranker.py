"""The best items for encoded queries, by whichever way is fastest. All ways give the same."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dxm._estimator.gallery import Gallery, Hits, InMemoryGallery, grid_of
from dxm._estimator.tags import has_own_score, is_newer, is_symmetric
from dxm._estimator.terms import Scorer, Term
from dxm._forking import ForkSafeLock
from dxm._index.conditions import Filter
from dxm._index.items import Items
from dxm._index.quantised_gallery import Exact, QuantisedGallery, Scanner, quantised_blocks
from dxm._runtime.rows import ranges
from dxm._store.arrays import CHUNK_ROWS
from dxm.base import Method

#: Up to so many multiplications a query, scoring every item is quicker than a scan.
SCANNED_WORK = 1 << 22
RANKING_COST = 32  # ranking an item takes about as long as multiplying so many numbers
#: What a single search must ask for, to repay making the copies that are scanned.
SCANNED_QUERIES, SCANNED_SCORES = 64, 1 << 27
ITEMS_FOR_A_HIT = 32  # with fewer, a scan rules out too little

#: Users' code needn't be safe between threads, and tokenisers aren't.
one_at_a_time = ForkSafeLock()


@dataclass(frozen=True)
class Use:
    """Whether an index stays open for more searches, and the threads that one may take."""

    is_lasting: bool
    threads: int


class Ranker:
    """For one direction. ``within`` replaces the method's score, for queries that are items."""

    def __init__(
        self, model: Method, items: Items, source: str, within: Term | None, use: Use
    ) -> None:
        self._use = use
        self._scanner: Scanner | None = None
        self._lock = ForkSafeLock()
        self.model = model
        self._items = items
        self._direction = (source, items.modality)
        self._within = within
        self._rows = items.distinct_rows
        self._width = self.vectors(np.zeros(1, int)).shape[1]
        #: None for a score of a user's own, of which nothing is known.
        self.terms: dict[str, Term] | None = None
        if within:
            self.terms = {"pair": within}
        elif not has_own_score(type(model)):
            self.terms = model.score_terms(*self._direction)
        #: What says how well an item fits, if the score doesn't. A subclass's own score has none.
        self.absolute: Term | None = None
        cls = type(model)
        if self.terms and not within and not is_newer(cls, "score_terms", than="_absolute_term"):
            self.absolute = model._absolute_term(*self._direction)
        self._grid = grid_of(model)

    def vectors(self, places: np.ndarray) -> np.ndarray:
        return self._items.vectors(self._rows[places])

    def _scorer(self, places: np.ndarray) -> Scorer:
        vectors = self.vectors(places)
        if self._within:
            return self._within(vectors)
        return self.model.make_scorer(vectors, *self._direction)

    def scorer_of_some(self, places: np.ndarray) -> Scorer:
        """A user's own score may depend on the whole gallery, so that is what it is given."""
        if self.terms is not None:
            return self._scorer(places)

        def score(queries: np.ndarray) -> np.ndarray:
            with one_at_a_time:
                return self._in_memory.scores(queries)[:, places]

        return score

    @property
    def _is_quick_in_full(self) -> bool:
        return len(self._rows) * (self._width + RANKING_COST) <= SCANNED_WORK

    @cached_property
    def _in_memory(self) -> InMemoryGallery:
        every_item = np.arange(len(self._rows))
        if self.terms is None:
            return InMemoryGallery.of(self.model, self.vectors(every_item), *self._direction)
        return InMemoryGallery(self._scorer(every_item), len(every_item), self._grid)

    def _in_blocks(self, queries: np.ndarray) -> np.ndarray:
        """Every score, without a copy of the vectors."""
        scores = np.empty((len(queries), len(self._rows)))
        for start, stop in ranges(len(self._rows), CHUNK_ROWS):
            scores[:, start:stop] = self._scorer(np.arange(start, stop))(queries)
        return scores

    def top(self, queries: np.ndarray, count: int, among: Filter) -> Hits:
        """The positions of each query's best items among all items, and their scores."""
        if not len(among):
            return np.empty((len(queries), 0), int), np.empty((len(queries), 0))
        count = min(count, len(among))
        with one_at_a_time if self.terms is None else nullcontext():
            return self._gallery(len(queries), count, among).top(queries, count)

    def _gallery(self, n_queries: int, count: int, among: Filter) -> Gallery:
        if self.terms is None or self._is_quick_in_full:
            in_full = self._in_memory
        else:
            in_full = InMemoryGallery(self._in_blocks, len(self._rows), self._grid)
        if not among.is_all:
            in_full = replace(in_full, among=among.places)
        if not self._is_worth_scanning(n_queries, count):
            return in_full
        return QuantisedGallery(self._scanned(), among, Exact(self._scorer, self._grid), in_full)

    def _is_worth_scanning(self, n_queries: int, count: int) -> bool:
        has_few_items = self._is_quick_in_full or count * ITEMS_FOR_A_HIT > len(self._rows)
        if self.terms is None or has_few_items:
            return False
        is_large = n_queries >= SCANNED_QUERIES and n_queries * len(self._rows) >= SCANNED_SCORES
        return self._use.is_lasting or is_large

    def _scanned(self) -> Scanner:
        assert self.terms is not None
        with self._lock:
            if self._scanner is None:
                source, target = self._direction
                is_shared = self._within is None and is_symmetric(type(self.model))
                key = (None if is_shared else source, target, *self.terms)
                terms = list(self.terms.values())
                blocks = list(quantised_blocks(self._items, terms, key))
                self._scanner = Scanner(blocks, terms, self._use.threads)
            return self._scanner
